"""What the other schedulers' entries have in common, and how one becomes a job."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from celery import beat

from ..control.imports import Arrival, DeclaredArrival, StoredArrival
from ..control.registration import Registration, read_registration
from ..errors import InvalidJob, MongobeatError
from ..jobs.checks import invalid
from ..jobs.declared import Declared, entry_name, is_guarded, read_schedule, spelled
from ..jobs.definition import define
from ..jobs.option_kinds import MAX_DESCRIPTION
from ..schedules import Schedule, from_ms, parse_zone, to_ms
from ..schedules.simple import Interval
from ..text import describe

_CLEANUP = "celery.backend_cleanup"


class SourceError(MongobeatError):
    """The source as a whole cannot be read."""


class Item(NamedTuple):
    """One entry of a source. It is to be stored, or refused, or with None left out on purpose."""

    content: Arrival | MongobeatError | None
    place: str = ""  # Where it is in the source, if its name may not be enough to find it.
    remark: str = ""  # What the operator should know about it.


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
    description: str | None = None
    unknown_fields: tuple[str, ...] = ()  # Of the old scheduler's entry. They are not carried over.


class ForeignEntry(NamedTuple):
    name: str
    #: The time from which the old scheduler counts.
    last_run: datetime | None
    #: Called only if the entry is to be stored, so a declared job may have a schedule that cannot be.
    details: Callable[[], Details] | None
    enabled: bool | None = True  # None if the old scheduler has no such switch.
    #: Why the old scheduler would not run it again, if the app does not declare it.
    obsolete: str = ""


class ImportSource(NamedTuple):
    description: str
    total: int
    entries: Iterable[ForeignEntry | Item]
    warning: str = ""
    dropped: str = "how often each entry has run"  # What no entry takes along.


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
    # The old scheduler knows an unnamed entry by Celery's name for it.
    names = {job.unnamed.former_name if job.unnamed else name: name for name, job in declared.items()}
    for entry in source.entries:
        if isinstance(entry, Item):
            yield entry
            continue
        try:
            if (name := names.get(entry_name(entry.name))) is not None:
                yield _declared(name, entry, declared[name], zone, replace)
            elif entry.name == _CLEANUP:
                yield _left_out(entry.name, "Celery adds it by itself where the result backend needs it")
            elif entry.obsolete or entry.details is None:
                yield _left_out(entry.name, entry.obsolete)
            else:
                details = entry.details()
                yield Item(_stored(entry, details, zone, to_ms(now), replace), remark=_losses(entry, details))
        except Exception as error:
            yield unreadable(entry.name, error)


def _left_out(name: str, reason: str) -> Item:
    return Item(None, remark=f"job {name!r} is left out: {reason}")


def _declared(name: str, entry: ForeignEntry, job: Declared, zone: str, replace: bool) -> Item:
    if job.definition is None:
        raise InvalidJob(f"its entry in beat_schedule must be mended first: {job.error}")
    remarks = ["it was disabled there, so it arrives paused"] if entry.enabled is False else []
    # The old scheduler may hold what could not be stored here, such as a solar schedule.
    with suppress(MongobeatError):
        if entry.details is not None and (differences := _differences(entry.details(), job, zone)):
            remarks.append(f"beat_schedule decides, so these are not carried over: its {differences}")
    if entry.last_run is None and entry.enabled is not False:
        return _left_out(
            name, "; ".join(["the app declares it, and it has no last run to carry over", *remarks])
        )
    last_tick = None if entry.last_run is None else to_ms(entry.last_run)
    paused = None if entry.enabled is None else not entry.enabled
    arrival = DeclaredArrival(name, job.definition, last_tick, paused, replace)
    return Item(arrival, remark=f"job {name!r} is declared: {'; '.join(remarks)}" if remarks else "")


def _differences(details: Details, job: Declared, zone: str) -> str:
    """What someone has set in the old scheduler, and the code does not say."""
    assert job.definition is not None
    definition, (args, kwargs, options) = job.definition, job.call
    theirs = dict(details.options) if isinstance(details.options, Mapping) else {}
    headers = {key: each for key, each in theirs.pop("headers", {}).items() if key != "periodic_task_name"}
    theirs |= {"headers": headers} if headers else {}
    ours = {"expires": options.get("expire_seconds"), **options}
    ticks = define("", definition.task, details.schedule, None, {}, details.timezone or zone)[
        0
    ].parsed_schedule
    own_ticks = definition.base_schedule
    differs = {
        "task": details.task != definition.task,
        "schedule": ticks.spec != own_ticks.spec,
        "time zone": ticks.uses_zone and (details.timezone or zone) != definition.timezone,
        "arguments": spelled((details.args or (), details.kwargs or {})) != spelled((args, kwargs)),
        "options": any(spelled(each) != spelled(ours.get(key)) for key, each in theirs.items()),
        "start": details.start_at is not None and to_ms(details.start_at) != definition.start_at,
        "end": (details.end_at or details.expires) is not None and definition.end_at is None,
        "limit of runs": (details.runs_left is not None or details.max_runs) and not definition.max_runs,
        "description": details.description and details.description.strip() != definition.description,
    }
    return ", ".join(part for part, is_different in differs.items() if is_different)


def _losses(entry: ForeignEntry, details: Details) -> str:
    lost = [f"its field {field!r}" for field in details.unknown_fields]
    if len(details.description or "") > MAX_DESCRIPTION:
        lost.append(f"its description after {MAX_DESCRIPTION:,} characters")
    return f"job {entry.name!r}: not carried over: {', '.join(lost)}" if lost else ""


def _stored(entry: ForeignEntry, details: Details, zone: str, now: int, replace: bool) -> StoredArrival:
    end = details.end_at if details.expires is None else from_ms(to_ms(details.expires) - 1)

    def registration(schedule: object) -> Registration:
        job = {key: getattr(details, key) for key in ("task", "args", "kwargs", "options")}
        job |= {"name": entry.name, "schedule": schedule, "paused": not entry.enabled, "replace": replace}
        job |= {"timezone": details.timezone, "start_at": details.start_at, "end_at": end}
        job |= {"max_runs": details.max_runs, "description": (details.description or "")[:MAX_DESCRIPTION]}
        return read_registration(job, zone)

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
