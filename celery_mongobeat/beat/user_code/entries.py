"""Celery's `ScheduleEntry`, as subclasses and receivers expect to find it."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from celery import beat
from celery.schedules import crontab, maybe_schedule

from ...jobs.arguments import decode_call
from ...jobs.declared import ENTRY_KEYS, Declared
from ...jobs.options import JOB_OPTIONS
from ...schedules import AsBefore, parse_schedule, parse_zone
from ...states import Source
from ...ticks.rows import Row


class _Created(datetime):
    """The `last_run_at` of an entry that was given none. It is the host's time, so no tick counts from it."""


class Entry(beat.ScheduleEntry):  # type: ignore[misc]
    """A stock entry raises on a schedule in text, and on job options. This one keeps them."""

    def __init__(
        self,
        name: Any = None,
        task: Any = None,
        last_run_at: datetime | None = None,
        total_run_count: int | None = None,
        schedule: Any = None,
        args: Any = (),
        kwargs: Any = None,
        options: Any = None,
        relative: bool = False,
        app: Any = None,
        **job_options: Any,
    ) -> None:
        super().__init__(
            name, task, last_run_at or _Created.now(UTC), total_run_count, None, args, kwargs, options
        )
        self.app, self.schedule = (
            app,
            maybe_schedule(schedule, relative, app=app) if _is_celerys(schedule) else schedule,
        )
        self.__dict__.update(job_options)

    def is_due(self) -> Any:
        return _as_celerys(self.schedule, vars(self), self.app).is_due(self.last_run_at)

    def default_now(self) -> Any:
        return self.schedule.now() if hasattr(self.schedule, "now") else datetime.now(UTC)

    def __reduce__(self) -> Any:
        return *super().__reduce__(), {key: value for key, value in vars(self).items() if key != "app"}


def make_entry(entry_class: Any, name: Any, given: Mapping[str, Any], app: Any) -> Any:
    """An entry of the scheduler's own class, which may know nothing of this package."""
    if entry_class is Entry:
        return Entry(**{**given, "name": name, "app": app})
    fields = {key: value for key, value in given.items() if key not in JOB_OPTIONS}
    schedule = _as_celerys(given.get("schedule"), given, app)
    entry = entry_class(**{**fields, "schedule": schedule, "name": name, "app": app})
    vars(entry).update({key: given[key] for key in JOB_OPTIONS.intersection(given)})
    if not _is_celerys(given.get("schedule")):
        entry.schedule = given.get("schedule")
    if given.get("last_run_at") is None:
        entry.last_run_at = _Created.now(UTC)
    return entry


def fields_of(entry: Any) -> Any:
    """What an entry says about its job. A subclass's own attributes are no job options."""
    if not isinstance(entry, beat.ScheduleEntry):
        return entry
    fields = {
        k: v for k, v in vars(entry).items() if type(entry) is Entry or k in ENTRY_KEYS or k in JOB_OPTIONS
    }
    if isinstance(entry.last_run_at, _Created):
        del fields["last_run_at"]
    return fields


def entry_for(scheduler: Any, row: Row, declared: Mapping[str, Declared]) -> Any:
    """A fresh entry for one call: the schedule of the job's definer, with this node's task and arguments."""
    definition, app = row.definition, scheduler.app
    assert definition is not None
    own = declared.get(row.name) if row.source == Source.DECLARED else None
    task, schedule = definition.task if own is None else own.entry["task"], None
    args, kwargs, options = decode_call(row.arguments or "") if own is None else own.call
    if own and own.definition and own.definition.schedule == definition.schedule:
        schedule = own.entry["schedule"]
        if definition.parsed_schedule.is_custom:
            schedule = maybe_schedule(schedule, bool(own.entry.get("relative")), app=app)
        elif isinstance(schedule, crontab) and str(schedule.tz) != definition.timezone:
            schedule = None  # It has the app's zone, which Sentry's monitor would take for the job's.
    if not hasattr(schedule, "is_due"):
        schedule = definition.parsed_schedule.celery(app)
    fields = {"app": app, "name": row.name, "task": task, "schedule": schedule}
    fields |= {"args": args, "kwargs": kwargs, "options": options}
    if own is not None and isinstance(own.original, beat.ScheduleEntry):
        return copy_of(own.original, fields)
    if scheduler.Entry is not Entry:
        return scheduler.Entry(**fields)
    entry = object.__new__(Entry)  # The constructor would cost a burst a tenth of its time.
    entry.__dict__ = fields
    return entry


def copy_of(entry: Any, changes: Mapping[str, Any]) -> Any:
    """`copy.copy` would call the constructor of a subclass with only Celery's own arguments."""
    twin = object.__new__(type(entry))
    twin.__dict__ = {**vars(entry), **changes}
    return twin


def _is_celerys(schedule: object) -> bool:
    return isinstance(schedule, int | float | timedelta) or hasattr(schedule, "is_due")


def _as_celerys(schedule: Any, fields: Mapping[str, Any], app: Any) -> Any:
    if _is_celerys(schedule):
        return schedule
    zone = fields.get("timezone") or (app and app.timezone) or "UTC"
    # MongoDB may hold a job whose text would be refused as new.
    return parse_schedule(AsBefore(schedule), parse_zone(zone)).celery(app)
