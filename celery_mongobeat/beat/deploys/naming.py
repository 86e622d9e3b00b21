"""Gives a node's entries their names and their readings, both of which depend on what MongoDB holds."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from ...db.connection import Connection
from ...jobs.declared import Declared, with_keyed_names
from ...jobs.definition import Definition
from ...nodes.namespace import NamespaceRecord
from ...nodes.namespace_records import NamespaceRecords
from ...states import Source
from ...ticks.reading import Rows
from ..held_schedules import settled_jobs
from .own_jobs import OwnJobs, identity_of
from .queries import DeployQueries
from .ranking import digest_of_definition
from .upgrade_renames import as_0_1_0_read_it, identify_renamed_jobs


def name_jobs(
    db: Connection, entries: Mapping[str, Declared], calls: Sequence[str], record: NamespaceRecord, now: int
) -> OwnJobs:
    """`calls` is what `spell_calls` makes of the entries."""
    rows = Rows(db).read({job.unnamed.task for job in entries.values() if job.unnamed})
    stored = {name for name, row in rows.items() if row.source == Source.STORED and not row.unreadable}
    jobs = with_keyed_names(entries, record.digest, stored)
    if jobs.keys() != entries.keys():
        NamespaceRecords(db).copy_key(record)
    call_of = dict(zip(jobs, calls, strict=True))

    def identity(name: str, definition: Definition) -> str:
        return identity_of(digest_of_definition(definition, None), record.digest(call_of[name]), record)

    if jobs:
        identify_renamed_jobs(db, jobs, identity)
    settled = settled_jobs(db, jobs, partial(_held_under_other_names, db, jobs, identity))
    return OwnJobs(settled, call_of, record, now)


def _held_under_other_names(
    db: Connection,
    jobs: Mapping[str, Declared],
    identity: Callable[[str, Definition], str],
    names: Sequence[str],
) -> dict[str, Definition]:
    """A job keeps the earlier reading of its schedule when it gets another name."""
    queries, earlier = DeployQueries(db), {}
    for name in names:
        if jobs[name].earlier and (definition := as_0_1_0_read_it(jobs[name])):
            earlier[name] = definition
    identities = {name: identity(name, definition) for name, definition in earlier.items()}
    tasks = {name: entry.task for name in names if (entry := jobs[name].unnamed)}
    found = queries.with_identities(identities.values(), None) if identities else []
    found += queries.named_after(set(tasks.values())) if tasks else []
    rows = Rows(db).read(name for name in found if name not in jobs)
    by_identity = {row.declaration.identity for row in rows.values() if row.declaration}
    by_task = {
        row.declared_definition for row in rows.values() if row.name.partition("(")[0] in tasks.values()
    }
    held = {
        name: definition
        for name, definition in earlier.items()
        if identities[name] in by_identity or (name == tasks.get(name) and definition in by_task)
    }
    for name in tasks:
        if (entry := jobs[name].unnamed) and (row := rows.get(entry.former_name)) and row.declared_definition:
            held[name] = row.declared_definition
    return held
