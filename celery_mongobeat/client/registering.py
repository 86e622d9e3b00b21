"""The client's calls that store and remove jobs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, TypeVar, Unpack

from ..control import definitions
from ..control.editor import BULK, batches
from ..control.registration import Registration, read_registration
from ..control.stored_jobs import defining, remove_jobs, removing, store_jobs
from ..db.connection import Connection
from ..errors import InvalidJob, MongobeatError
from ..jobs.checks import invalid
from ..jobs.task_signatures import TaskSignatures
from ..jobs.types import JobChanges, JobOptions, JobSpec, ScheduleLike
from ..monitoring.listing import Listing
from ..nodes.namespace_records import default_timezone
from ..runs.history import History
from ..states import Source
from ..ticks.rows import Row
from .reader import make_filter
from .reading import ReadingCalls
from .reports import JobInfo, RegisterResult

T = TypeVar("T")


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


class _Registrations:
    """Reads the jobs of one call. It asks MongoDB for the nodes' zone only when a sound job needs it."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._zone: str | None = None

    def read(self, job: object) -> Registration:
        registration = read_registration(job, self._zone or self._db.settings.timezone, keeps_zone=True)
        if registration.in_zone is None or self._zone is not None:
            return registration
        self._zone = default_timezone(self._db)
        return registration if self._zone == registration.definition.timezone else self.read(job)


class RegisteringCalls(ReadingCalls):
    def register(
        self,
        /,
        name: str,
        task: object,
        schedule: ScheduleLike,
        *,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        replace: bool = False,
        paused: bool = False,
        last_run_at: datetime | None = None,
        if_version: str | None = None,
        **job_options: Unpack[JobOptions],
    ) -> JobInfo:
        """Store a job. The same definition again changes nothing, so every process may call this at boot.

        `task` is a name, a task, a signature, a chain, a group or a chord.

        Another definition raises `JobExists`, unless `replace`, which keeps the pause, the lease and the
        history. `paused` and `last_run_at` apply to a new job only. Without `timezone`, a job keeps its zone.

        `if_version` replaces only the job of that `JobInfo.version`, and otherwise raises `JobChanged`.
        """
        job = {"name": name, "task": task, "schedule": schedule, **job_options}
        job |= {"args": args, "kwargs": kwargs, "options": options}
        job |= {"replace": replace, "paused": paused, "last_run_at": last_run_at}
        registration = _Registrations(self._db).read(job)
        TaskSignatures(self._app).check(name, registration.definition.task, registration.arguments)
        if if_version is not None:
            registration = registration._replace(replace=True)
        (outcome,) = store_jobs(
            self._editor, [(registration.name, _if_at(if_version, registration.apply_if_in_time))]
        )
        if isinstance(outcome, MongobeatError):
            raise outcome
        return self.job(name)

    def update(
        self, /, name: str, *, if_version: str | None = None, **changes: Unpack[JobChanges]
    ) -> JobInfo:
        """Change only what is named, in one atomic write. None brings back an option's default."""
        zone = default_timezone(self._db) if "timezone" in changes else self._db.settings.timezone

        def update(row: Row, now: int) -> Row:
            row = definitions.update(row, changes, zone, now)
            if changes.keys() & {"task", "args", "kwargs"} and row.definition and row.arguments:
                TaskSignatures(self._app).check(name, row.definition.task, row.arguments)
            return row

        self._editor.edit_job(name, _if_at(if_version, defining(update, self._editor)))
        return self.job(name)

    def register_many(self, jobs: Iterable[JobSpec]) -> RegisterResult:
        """`register` for dicts of its arguments, in bulk. It stores the good ones and reports the others."""
        tally = _Tally()
        self._store_all(self._checked(jobs, tally), tally)
        return tally.result()

    def sync(self, prefix: str, jobs: Iterable[JobSpec], *, allow_empty: bool = False) -> RegisterResult:
        """Make the stored jobs whose names start with `prefix` equal to `jobs`: create, replace and remove.

        Pauses stay, and a refused entry leaves its job as it was. Nothing is removed before the whole list
        has been read, or if an entry has no name.
        """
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
        names = Listing(self._db).stored_names(prefix)
        unlisted = (name for name in names if name not in listed and name not in tally.failures)
        while chunk := list(islice(unlisted, BULK)):
            for name, outcome in zip(
                chunk, remove_jobs(self._editor, chunk, only=Source.STORED), strict=True
            ):
                tally.add(name, outcome)
        return tally.result()

    def unregister(self, name: str, purge: bool = False, *, if_version: str | None = None) -> None:
        """Remove a stored or orphaned job and erase its arguments. `purge` erases its history too."""
        remove = removing(self._editor, purge=purge)
        edited = self._editor.edit_job(name, _if_at(if_version, remove), leases_too=purge)
        if purge:
            History(self._db).purge([name], [edited.old])

    def _checked(self, jobs: Iterable[object], tally: _Tally) -> Iterator[Registration]:
        signatures, registrations = TaskSignatures(self._app), _Registrations(self._db)
        for position, job in enumerate(jobs, 1):
            try:
                registration = registrations.read(job)
                signatures.check(registration.name, registration.definition.task, registration.arguments)
                yield registration
            except InvalidJob as error:
                name = job.get("name") if isinstance(job, Mapping) else None
                if not name or not isinstance(name, str):
                    name, tally.has_nameless = f"#{position}", True
                tally.add(name, error)

    def _store_all(self, jobs: Iterable[Registration], tally: _Tally) -> None:
        for batch in batches(jobs, lambda job: len(job.arguments)):
            outcomes = store_jobs(self._editor, [(job.name, job.apply_if_in_time) for job in batch])
            for job, outcome in zip(batch, outcomes, strict=True):
                tally.add(job.name, outcome)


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


def _if_at(version: str | None, edit: Callable[[Row, int], T]) -> Callable[[Row, int], T]:
    def checked_edit(row: Row, now: int) -> T:
        definitions.check_version(row, version)
        return edit(row, now)

    return checked_edit
