"""What the other schedulers' entries have in common, and how one becomes a job."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from celery import beat

from ..control.imports import DeclaredArrival, StoredArrival
from ..control.registration import Registration, read_registration
from ..errors import InvalidJob, MongobeatError
from ..jobs.checks import invalid
from ..jobs.declared import Declared, entry_name, is_guarded, read_schedule
from ..schedules import Schedule, from_ms, parse_zone, to_ms
from ..schedules.simple import Interval
from ..text import describe
from .loading import Item

_CLEANUP = "celery.backend_cleanup"


class SourceError(MongobeatError):
    """The source as a whole cannot be read."""


class Details(NamedTuple):
    """An entry's definition. Datetimes are aware."""

    task: object
    schedule: object
    args: object = None
    kwargs: object = None
    options: object = None
    timezone: str | None = None  # None for the app's.
    start_at: datetime | None = None
    end_at: datetime | None = None
    expires: datetime | None = None  # Unlike `end_at`, nothing runs from then on, not even an earlier tick.
    anchor: datetime | None = None  # Of an interval that does not count from its last run.
    due_at: datetime | None = None  # The old scheduler sends it then, whatever its last run.
    runs_left: int | None = None  # Of an entry that runs once: 0 or 1.
    max_runs: int | None = None
    counted_runs: int = 0


class ForeignEntry(NamedTuple):
    name: str
    #: The time from which the old scheduler counts.
    last_run: datetime | None
    #: Called only if the entry is to be stored, so a declared job may have a schedule that cannot be.
    details: Callable[[], Details] | None
    enabled: bool = True
    #: Why the old scheduler would not run it again, if the app does not declare it.
    obsolete: str = ""


class ImportSource(NamedTuple):
    description: str
    total: int
    entries: Iterable[ForeignEntry | Item]
    warning: str = ""


def unreadable(name: str, error: Exception) -> Item:
    """One entry's failure. Old schedulers store whatever they are given, so it may be any error."""
    return Item(error if isinstance(error, InvalidJob) else invalid(name, "entry", describe(error)))


def load_declared(app: Any, zone: str) -> dict[str, Declared]:
    """The jobs that beat would declare, with the app loaded as beat loads it."""
    app.loader.import_default_modules()
    app.finalize()
    defaults = beat.Scheduler(app, lazy=True)
    defaults.install_default_entries(app.conf.beat_schedule or {})
    entries = {**defaults.schedule, **(app.conf.beat_schedule or {})}
    return read_schedule(entries, zone, guarded=is_guarded(app))


def convert(
    source: ImportSource, app: Any, declared: Mapping[str, Declared], now: datetime, *, replace: bool
) -> Iterator[Item]:
    # Not `mongobeat_timezone`: the old scheduler knew only the app's.
    zone = parse_zone(app.conf.timezone or app.timezone)
    for entry in source.entries:
        if isinstance(entry, Item):
            yield entry
            continue
        try:
            if (name := entry_name(entry.name)) in declared:
                yield _declared(name, entry, declared[name])
            elif entry.name == _CLEANUP:
                yield _left_out(entry.name, "Celery adds it by itself where the result backend needs it")
            elif entry.obsolete or entry.details is None:
                yield _left_out(entry.name, entry.obsolete)
            else:
                yield Item(_stored(entry, entry.details(), zone, to_ms(now), replace))
        except Exception as error:
            yield unreadable(entry.name, error)


def _left_out(name: str, reason: str) -> Item:
    return Item(None, remark=f"job {name!r} is left out: {reason}")


def _declared(name: str, entry: ForeignEntry, job: Declared) -> Item:
    job = job.settled(name, None)
    if job.definition is None:
        raise InvalidJob(f"its entry in beat_schedule must be mended first: {job.error}")
    disabled = "" if entry.enabled else "; it was disabled there and will run here, unless you pause it"
    if entry.last_run is None:
        return _left_out(name, f"the app declares it, and it has no last run to carry over{disabled}")
    remark = disabled and f"job {name!r} is declared, so only its last run is carried over{disabled}"
    return Item(DeclaredArrival(name, job.definition, to_ms(entry.last_run)), remark=remark)


def _stored(entry: ForeignEntry, details: Details, zone: str, now: int, replace: bool) -> StoredArrival:
    end = details.end_at if details.expires is None else from_ms(to_ms(details.expires) - 1)

    def registration(schedule: object) -> Registration:
        job = {key: getattr(details, key) for key in ("task", "args", "kwargs", "options")}
        job |= {"name": entry.name, "schedule": schedule, "paused": not entry.enabled, "replace": replace}
        job |= {"timezone": details.timezone, "start_at": details.start_at, "end_at": end}
        return read_registration({**job, "max_runs": details.max_runs}, zone)

    job = registration(details.schedule)
    ticks, start_at, end_at = job.definition.parsed_schedule, job.definition.start_at, job.definition.end_at
    last_run = now if entry.last_run is None else to_ms(entry.last_run)
    mark, anchor = _place(ticks, details, last_run, start_at)
    if details.runs_left is not None:
        if details.runs_left == 0:
            tick = ticks.latest(last_run, anchor)
            mark, tick = last_run, last_run if tick is None else tick
        elif (tick := ticks.after(max(mark, (start_at or 0) - 1), anchor)) is None:
            raise invalid(
                entry.name,
                "schedule",
                "it has one run left, and no tick for it: register it with a time to come",
            )
        job = registration(from_ms(tick))
    if details.expires is not None and end_at is not None and end_at < now:
        mark = max(mark, end_at)  # What it still owes has expired with it.
    arrival = StoredArrival(job, mark, anchor, foreign=True, counted_runs=details.counted_runs)
    if entry.last_run is None:  # The mark depends on the time of the import, so a repeat must not apply it.
        return arrival._replace(job=job._replace(last_run=mark), last_tick=None)
    return arrival


def _place(ticks: Schedule, details: Details, last_run: int, start_at: int | None) -> tuple[int, int]:
    """The watermark and the anchor with which the next tick is the one that the old scheduler would send."""
    due_at = None if details.due_at is None else to_ms(details.due_at)
    anchor = last_run if details.anchor is None else to_ms(details.anchor)
    if isinstance(ticks, Interval) and details.anchor is None:
        if start_at is not None and start_at > (last_run + ticks.period if due_at is None else due_at):
            due_at = start_at  # Overdue by then, so it runs at its start and counts from there.
        if due_at is not None:
            anchor = due_at - ticks.period
    owed = None if due_at is None else ticks.latest(due_at, anchor)
    return last_run if owed is None else min(last_run, owed - 1), anchor
