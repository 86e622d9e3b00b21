"""A job's definition, and how one is made from what a user gives."""

import zlib
from collections.abc import Collection, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

from ..errors import InvalidJob
from ..schedules import (
    Schedule,
    load_schedule,
    parse_schedule,
    parse_zone,
)
from ..schedules.excluding import Excluding
from ..schedules.triggered import After, Delay
from ..states import Catchup, Follow, Overlap
from ..timing import HOUR_MS
from .celery_options import check_celery_options
from .checks import MAX_NAME, checked, invalid, suggestion
from .labels import Labels
from .options import FIELD_OPTIONS, JOB_OPTIONS, OPTION_OF_FIELD, Option
from .workflows import LAUNCHED

NEEDS_INSTALL = "it needs the worker guard: add celery_mongobeat.install(app) where the app is created"


class Definition(NamedTuple):
    """All that nodes must agree on about a job. Times are milliseconds since the epoch."""

    task: str
    schedule: str  # The schedule's stored form.
    timezone: str
    overlap: Overlap = Overlap.ALLOW
    lease_ms: int | None = None
    max_hold_ms: int | None = None
    catchup: Catchup = Catchup.LATEST
    deadline_ms: int | None = None
    jitter_ms: int = 0
    start_at: int | None = None
    end_at: int | None = None
    task_id: str | None = None
    description: str | None = None
    max_runs: int | None = None
    remove_after_ms: int | None = None
    stall_after_ms: int | None = None
    alert_after: int = 1
    pause_after_failures: int | None = None
    labels: Labels = ()
    pool: str | None = None
    run_at_once: bool = False
    follow: Follow = Follow.STEPS

    @property
    def parsed_schedule(self) -> Schedule:
        return load_schedule(self.schedule, self.timezone)

    @property
    def upstream(self) -> str | None:
        """The name of the job that this one runs after."""
        return schedule.upstream if isinstance(schedule := self.parsed_schedule, After) else None

    @property
    def overlap_in_force(self) -> Overlap:
        """The runs of a job with `@delay` never overlap."""
        is_delayed = self.overlap == Overlap.ALLOW and isinstance(self.parsed_schedule, Delay)
        return Overlap.WAIT if is_delayed else self.overlap

    @property
    def field_that_needs_guard(self) -> str | None:
        """What the job cannot do unless workers report the ends of its runs, if there is such a thing."""
        if self.overlap != Overlap.ALLOW:
            return "overlap"
        if self.pool is not None:
            return "pool"
        return "schedule" if isinstance(self.parsed_schedule, After | Delay) else None

    @property
    def base_schedule(self) -> Schedule:
        """Before any days are excluded."""
        schedule = self.parsed_schedule
        return schedule.base if isinstance(schedule, Excluding) else schedule

    @property
    def schedule_text(self) -> str:
        """What status shows: a spelling that gives a new job with these options the same ticks."""
        return self.parsed_schedule.text_in_job(self.timezone, self.start_at)

    @property
    def format(self) -> int:
        """The oldest format whose readers would send this job's ticks as they should."""
        return _format_of(self)

    def following(self, upstream: str) -> "Definition":
        """The same job, with `@after` that name."""
        return self._replace(schedule=parse_schedule(f"@after {upstream}", self.timezone).spec)

    def options_set(self) -> list[tuple[Option, Any]]:
        """The options that are not at their default, each with its field's value, in the fields' order."""
        fields = zip(self._fields, self, strict=True)
        known = ((OPTION_OF_FIELD[field], value) for field, value in fields if field in OPTION_OF_FIELD)
        return [(option, value) for option, value in known if value != option.default]

    def jitter_delay_ms(self, name: str) -> int:
        """How long after its tick this job is sent. Every node and release must give the same answer."""
        return (zlib.crc32(name.encode()) * self.jitter_ms) >> 32 if self.jitter_ms else 0

    def history_ms(self, longest_ms: int) -> int:
        """How long a run stays in history: about a thousand periods, and an hour at least."""
        return min(longest_ms, max(HOUR_MS, 1000 * self.parsed_schedule.period))

    def fingerprint(self) -> tuple[object, ...]:
        """What a schedule hash hashes. The order and the plain strings are the same in every release.

        A field that format 1 lacks counts only where it is set.
        """
        of_format_1 = (
            self.task,
            self.schedule,
            self.timezone,
            str(self.overlap),
            self.lease_ms,
            self.max_hold_ms,
            str(self.catchup),
            self.deadline_ms,
            self.jitter_ms,
            self.start_at,
            self.end_at,
            self.task_id,
        )
        later = list(zip(self._fields, self, strict=True))[len(of_format_1) :]
        return *of_format_1, *(pair for pair in later if pair[1] != self._field_defaults[pair[0]])


@lru_cache(maxsize=4096)  # Each claim asks.
def _format_of(definition: Definition) -> int:
    of_options = (option.row_format for option, _ in definition.options_set())
    return max(definition.parsed_schedule.format, 3 if definition.task in LAUNCHED else 1, *of_options)


@lru_cache(maxsize=4096)
def shared(definition: Definition) -> Definition:
    """One object for equal definitions, of which there may be very many."""
    return definition


def define(
    name: str,
    task: object,
    schedule: object,
    options: object,
    job_options: Mapping[str, Any],
    default_zone: str,
    *,
    relative: bool = False,
) -> tuple[Definition, Mapping[str, Any]]:
    """Check a job. Returns its definition, and those of its `options` that belong to Celery."""
    if not isinstance(task, str) or len(task) > MAX_NAME or not task.strip() or not task.isprintable():
        raise invalid(name, "task", "give the task's name as a string, or a task, a signature or a workflow")
    given, celery_options = _split_options(name, options, job_options)
    check_celery_options(name, celery_options)
    zone = (
        checked(name, "timezone", parse_zone, given.pop("timezone")) if "timezone" in given else default_zone
    )
    for_schedule = {key: value for key, value in given.items() if key not in FIELD_OPTIONS}
    values: dict[str, Any] = {}
    for key, value in given.items():
        if option := FIELD_OPTIONS.get(key):
            values[option.field] = checked(name, key, option.kind.parse, value, zone)
    if task_id := celery_options.get("task_id"):
        if isinstance(task_id, list | tuple | dict):
            raise invalid(name, "options", "its task_id must be a string")
        values["task_id"] = str(task_id)
    if schedule is None:
        raise invalid(name, "schedule", 'it is missing: give one, such as "0 2 * * *" or "5m"')
    parse_in_job = partial(parse_schedule, relative=relative, start_at=values.get("start_at"), **for_schedule)
    schedule = checked(name, "schedule", parse_in_job, schedule, zone)
    if isinstance(schedule, After):
        values.setdefault("catchup", Catchup.ALL)
        if schedule.upstream == name:
            raise invalid(name, "schedule", "a job cannot run after itself: for that, use '@delay'")
    definition = Definition(task, schedule.spec, zone, **values)
    if None not in (definition.start_at, definition.end_at) and values["end_at"] < values["start_at"]:
        raise invalid(name, "end_at", "it is before start_at")
    return shared(definition), celery_options


def unknown_pool(name: str, definition: Definition, pools: Collection[str]) -> InvalidJob | None:
    if definition.pool is None or definition.pool in pools:
        return None
    hint = suggestion(definition.pool, pools) or ": add it there, with its size"
    return invalid(name, "pool", f"mongobeat_pools has no pool {definition.pool!r}{hint}")


def _split_options(
    name: str, options: object, job_options: Mapping[str, Any]
) -> tuple[dict[str, Any], Mapping[str, Any]]:
    options = options or {}
    if not isinstance(options, Mapping):
        raise invalid(name, "options", f"use a dict, not {type(options).__name__}")
    if not isinstance(options.get("headers") or {}, Mapping):
        raise invalid(name, "options", "its headers must be a dict")
    for key in job_options.keys() - JOB_OPTIONS:
        hint = suggestion(str(key), JOB_OPTIONS | {"task", "schedule", "args", "kwargs", "options"})
        raise invalid(name, str(key), f"unknown option{hint or '; those of Celery go inside options'}")
    given = {key: value for key, value in job_options.items() if value is not None}
    inner = JOB_OPTIONS.intersection(options)
    for key in inner:
        if options[key] is not None and given.setdefault(key, options[key]) != options[key]:
            raise invalid(name, key, "it has another value inside options: keep one of them")
    return given, {key: value for key, value in options.items() if key not in inner} if inner else options
