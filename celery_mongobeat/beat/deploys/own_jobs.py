"""The jobs that this node declares, under the names that they have in MongoDB. No I/O."""

from collections.abc import Mapping
from functools import cache

from ...jobs.declared import Declared, schedule_hash_of, spelled
from ...nodes.declarations import Declaration, Sighting
from ...nodes.namespace import NamespaceRecord
from .ranking import digest_of_definition, digest_of_schedule


def spell_calls(entries: Mapping[str, Declared]) -> list[str]:
    """Each entry's task and arguments as text. It calls their `__repr__`, so it is for beat's own thread."""
    return [spelled((job.definition.task, *job.call)) if job.definition else "" for job in entries.values()]


def identity_of(definition_digest: str, call_digest: str, record: NamespaceRecord) -> str:
    return record.digest(definition_digest + call_digest)


class OwnJobs:
    def __init__(
        self, jobs: Mapping[str, Declared], calls: Mapping[str, str], record: NamespaceRecord, now: int
    ) -> None:
        self.jobs, self.key, self.declared_at = jobs, record.key, now
        self.schedule_hash = schedule_hash_of(jobs)
        digest = cache(record.digest)
        call_digests = [digest(calls[name]) if job.definition else "" for name, job in jobs.items()]
        self.release = digest(repr((self.schedule_hash, sorted(zip(self.jobs, call_digests, strict=True)))))

        @cache  # Thousands of jobs may be alike.
        def declaration(definition: str, schedule: str, call: str) -> Declaration:
            identity, sightings = identity_of(definition, call, record), (Sighting(definition, now),)
            return Declaration(self.schedule_hash, self.release, schedule, call, identity, sightings)

        self.declarations = {
            name: declaration(
                digest_of_definition(job.definition, job.error), digest_of_schedule(job.definition), call
            )
            for (name, job), call in zip(self.jobs.items(), call_digests, strict=True)
        }
        #: The names that 0.1.0 gave to unnamed entries, each with the entry's name now.
        self.former_names = {job.unnamed.former_name: name for name, job in self.jobs.items() if job.unnamed}
        #: Rows under another name that this node serves for now, each with the name of its entry.
        self.aliases: dict[str, str] = {}
        #: Each entry under its name and every alias that it has had, since a send under one may be in flight.
        self.served = dict(self.jobs)
        self.to_look_at: set[str] = set()  # The poller takes them from here.
        #: For the name in an `@after`, all the names of that job, as far as a deploy has needed them.
        self.upstream_names: dict[str, tuple[str, ...]] = {}
        self._alias_of: dict[str, str] = {}
        self._record = record

    def identities(self, name: str) -> list[str]:
        """Those that the entry has in any release. One that has renamed its upstream job gives it another."""
        declaration, definition = self.declarations[name], self.jobs[name].definition
        if definition is None or not self.upstream_names:
            return [declaration.identity]
        others = map(definition.following, self.upstream_names.get(definition.upstream or "", ()))
        found = (
            identity_of(digest_of_definition(each, None), declaration.call, self._record) for each in others
        )
        return list(dict.fromkeys((declaration.identity, *found)))

    def entry_name(self, row_name: str) -> str | None:
        """The entry that this node serves on a row, if any."""
        return row_name if row_name in self.jobs else self.aliases.get(row_name)

    def alias_of(self, name: str) -> str | None:
        return self._alias_of.get(name)

    def serve_as(self, name: str, alias: str | None) -> None:
        """From now on, serve an entry on the row `alias`, or with None on its own."""
        if (last := self._alias_of.pop(name, None)) is not None:
            del self.aliases[last]
        if alias is not None:
            self._alias_of[name], self.aliases[alias], self.served[alias] = alias, name, self.jobs[name]
