"""Stores and removes jobs. `Client` documents each call."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from ..control import definitions
from ..control.editor import BULK, Edit, Editor, Event, batches
from ..control.imports import Arrival
from ..control.registration import Registration, read_registration
from ..control.removal import unregistered
from ..control.requests import requested_runs
from ..errors import InvalidJob, MongobeatError, StoreUnavailable
from ..jobs.definition import invalid
from ..states import Source
from ..store import Store
from ..ticks.rows import Row
from .reading import make_filter
from .reports import RegisterResult


class _Tally:
    """What has become of a list of jobs so far."""

    def __init__(self) -> None:
        self.failures: dict[str, Exception] = {}
        self.has_nameless = False
        self._counts: Counter[str] = Counter()

    def add(self, name: str, outcome: str | MongobeatError) -> None:
        if isinstance(outcome, MongobeatError):
            outcome.__context__ = None  # Tracebacks would keep each refused entry's arguments in memory.
            self.failures[name] = outcome.with_traceback(None)
        else:
            self._counts[outcome] += 1

    def result(self) -> RegisterResult:
        counts = {
            outcome: self._counts[outcome] for outcome in ("created", "replaced", "unchanged", "removed")
        }
        return RegisterResult(**counts, failures=self.failures)


class Registrar:
    def __init__(self, store: Store, editor: Editor) -> None:
        self._store, self._editor = store, editor

    def register(self, job: Mapping[str, Any], if_version: str | None = None) -> str:
        """Says whether the job was created, replaced or unchanged."""
        registration = read_registration(job, self._store.settings.timezone)
        if if_version is not None:
            registration = registration._replace(replace=True)
        (outcome,) = self._store_jobs([(registration.name, _if_at(if_version, registration.apply))])
        if isinstance(outcome, MongobeatError):
            raise outcome
        return outcome

    def update(self, name: str, changes: Mapping[str, Any], if_version: str | None = None) -> bool:
        """Returns whether anything changed."""
        zone = self._store.settings.timezone
        old, new = self._editor.edit(
            name, _if_at(if_version, lambda row, now: definitions.update(row, changes, zone, now))
        )
        self._editor.record(_events(old, new))
        return old != new

    def register_many(self, jobs: Iterable[Mapping[str, Any]]) -> RegisterResult:
        tally = _Tally()
        self._store_all(self._checked(jobs, tally), tally)
        return tally.result()

    def sync(
        self, prefix: str, jobs: Iterable[Mapping[str, Any]], allow_empty: bool = False
    ) -> RegisterResult:
        if prefix is None:
            raise InvalidJob("prefix must be text", field="prefix")
        make_filter(prefix=prefix)  # Refuses a bad one before anything is written.
        tally, listed = _Tally(), dict[str, int]()
        self._store_all(_listed_once(self._checked(jobs, tally), prefix, listed, tally), tally)
        if not listed and not allow_empty:
            if not tally.failures:
                problem = (
                    f"the list is empty, which removes every job under {prefix!r}: pass allow_empty=True"
                )
                raise InvalidJob(problem, field="jobs")
            if not any(name.startswith(prefix) for name in tally.failures):
                return tally.result()  # The prefix is most likely the wrong one.
        if tally.has_nameless:  # Any of the jobs that seem to be missing from the list may be that entry's.
            return tally.result()
        names = self._store.listing.stored_names(prefix)
        unlisted = (name for name in names if name not in listed and name not in tally.failures)
        while chunk := list(islice(unlisted, BULK)):
            for name, outcome in zip(chunk, self._remove(chunk, _removed_if_stored, False), strict=True):
                tally.add(name, outcome)
        return tally.result()

    def take(self, arrivals: Sequence[Arrival], *, dry_run: bool = False) -> list[str | MongobeatError]:
        """Import up to `BULK` jobs. Says of each whether it was created, replaced or unchanged."""
        return self._store_jobs([(each.name, each.apply) for each in arrivals], dry_run=dry_run)

    def unregister(self, name: str, purge: bool = False, if_version: str | None = None) -> None:
        old, _ = self._editor.edit(name, _if_at(if_version, self._removed), leases_too=purge)
        self._close_histories([old], purge)

    def unregister_many(self, names: Sequence[str], *, purge: bool = False) -> dict[str, MongobeatError]:
        """Remove up to `BULK` jobs, and return the refusals. A name that is no job is passed over."""
        outcomes = zip(names, self._remove(names, self._removed, purge), strict=True)
        return {name: outcome for name, outcome in outcomes if isinstance(outcome, MongobeatError)}

    def _checked(self, jobs: Iterable[object], tally: _Tally) -> Iterator[Registration]:
        for position, job in enumerate(jobs, 1):
            try:
                yield read_registration(job, self._store.settings.timezone)
            except InvalidJob as error:
                name = job.get("name") if isinstance(job, Mapping) else None
                if not name or not isinstance(name, str):
                    name, tally.has_nameless = f"#{position}", True
                tally.add(name, error)

    def _store_all(self, jobs: Iterable[Registration], tally: _Tally) -> None:
        for batch in batches(jobs, lambda job: len(job.arguments)):
            for job, outcome in zip(
                batch, self._store_jobs([(job.name, job.apply) for job in batch]), strict=True
            ):
                tally.add(job.name, outcome)

    def _remove(self, names: Sequence[str], edit: Edit, purge: bool) -> list[str | MongobeatError]:
        results = self._editor.edit_many([(name, edit) for name in names])
        self._close_histories(
            [each[0] for each in results if isinstance(each, tuple) and each[0] != each[1]], purge
        )
        return [
            each if isinstance(each, MongobeatError) else "absent" if each[0] == each[1] else "removed"
            for each in results
        ]

    def _removed(self, row: Row, now: int) -> Row:
        if row.source == Source.DECLARED and any(
            node.schedule_hash == row.schedule_hash for node in self._store.nodes.live(now)
        ):
            raise InvalidJob(
                f"job {row.name!r} is declared by a live node: remove it from beat_schedule, or pause it"
            )
        return unregistered(row, now) if row.is_job else row

    def _close_histories(self, removed: Sequence[Row], purge: bool) -> None:
        if purge:
            self._store.history.purge([row.name for row in removed])
        else:
            self._editor.record([(row.name, "unregistered", _dropped_requests(row)) for row in removed])

    def _store_jobs(
        self, wanted: Sequence[tuple[str, Edit]], *, dry_run: bool = False
    ) -> list[str | MongobeatError]:
        """Says of each job whether it was created, replaced or unchanged."""
        results = self._editor.edit_many(wanted, dry_run=dry_run)
        outcomes = [each if isinstance(each, MongobeatError) else _outcome(*each) for each in results]
        if not dry_run:
            pairs = [each for each in results if isinstance(each, tuple)]
            events = [event for pair in pairs for event in _events(*pair)]
            if self._editor.actor:  # Without a name, the entry would only slow a bulk registration down.
                events += [
                    (new.name, "registered", None) for old, new in pairs if new.is_job and not old.is_job
                ]
            self._editor.record(events)
            if "created" in outcomes:
                self._build_indexes()
        return outcomes

    def _build_indexes(self) -> None:
        """While the collection is small. A user without the privilege leaves it to the nodes."""
        if not self._store.connection.has_tried_indexes:
            self._store.connection.has_tried_indexes = True
            with suppress(StoreUnavailable):
                self._store.connection.ensure_indexes_if_quick()


def _listed_once(
    jobs: Iterable[Registration], prefix: str, listed: dict[str, int], tally: _Tally
) -> Iterator[Registration]:
    """The jobs of a sync. `listed` gets each name, with a hash by which a second entry is known to differ."""
    for job in jobs:
        content = hash((job.definition, job.arguments))
        if not job.name.startswith(prefix):
            tally.add(job.name, invalid(job.name, "name", f"it does not start with the prefix {prefix!r}"))
        elif listed.setdefault(job.name, content) != content:
            tally.add(
                job.name, invalid(job.name, "name", "an earlier entry has it too, and differs: keep one")
            )
        else:
            yield job._replace(replace=True)


def _if_at(version: str | None, edit: Edit) -> Edit:
    def checked_edit(row: Row, now: int) -> Row:
        definitions.check_version(row, version)
        return edit(row, now)

    return checked_edit


def _removed_if_stored(row: Row, now: int) -> Row:
    return unregistered(row, now) if row.source == Source.STORED else row


def _outcome(old: Row, new: Row) -> str:
    return "unchanged" if old == new else "replaced" if old.is_job else "created"


def _events(old: Row, new: Row) -> list[Event]:
    if (
        old.definition
        and new.definition
        and (old.definition, old.arguments) != (new.definition, new.arguments)
    ):
        return [(new.name, "changed", definitions.difference(old.definition, new.definition))]
    return []


def _dropped_requests(row: Row) -> str | None:
    runs = requested_runs(row)
    return f"requested runs that were dropped: {runs:,}" if runs else None
