"""A job's definition, and the checks that a name and the job options go through."""

import difflib
import reprlib
import zlib
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime
from enum import StrEnum
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

from ..errors import InvalidJob
from ..schedules import (
    OptionError,
    Schedule,
    load_schedule,
    parse_duration,
    parse_instant,
    parse_schedule,
    parse_zone,
    to_ms,
)
from ..schedules.excluding import Excluding
from ..settings import lease_length, stall_length
from ..states import Catchup, Overlap
from ..text import MAX_ERROR, printable
from ..timing import HOUR_MS

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)

MAX_NAME = 1000
MAX_DESCRIPTION = 1000
MAX_RUNS = 10**12
MAX_FAILURES = 1000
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

    @property
    def parsed_schedule(self) -> Schedule:
        return load_schedule(self.schedule, self.timezone)

    @property
    def base_schedule(self) -> Schedule:
        """Before any days are excluded."""
        schedule = self.parsed_schedule
        return schedule.base if isinstance(schedule, Excluding) else schedule

    @property
    def format(self) -> int:
        """2 if a release that knows only format 1 would send the wrong ticks."""
        return 2 if self.max_runs is not None or self.parsed_schedule.is_new_format else 1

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


@lru_cache(maxsize=4096)
def shared(definition: Definition) -> Definition:
    """One object for equal definitions, of which there may be very many."""
    return definition


def choice(choices: type[E], value: object) -> E:
    """One of a few words, in any letter case."""
    word = value[:100].strip().lower() if isinstance(value, str) else None
    if word is None or word not in list(choices):
        raise ValueError(f"use {' or '.join(repr(str(each)) for each in choices)}, not {reprlib.repr(value)}")
    return choices(word)


def positive_duration(value: object) -> int:
    if (length := parse_duration(value)) <= 0:
        raise ValueError("use a duration above zero, or None for no limit")
    return length


def instant(value: object, zone: str) -> int:
    """An aware datetime, the start of a date in `zone`, or ISO 8601 text, in `zone` if it has no offset."""
    if isinstance(value, str):
        return parse_instant(value, zone)
    if isinstance(value, datetime):
        return to_ms(value)
    if isinstance(value, date):
        return parse_instant(value.isoformat(), zone)
    raise ValueError(f"use an aware datetime, a date or an ISO 8601 string, not {type(value).__name__}")


def whole_number(value: object, least: int, most: int) -> int:
    """Also as a form or a command line gives it, in text."""
    if isinstance(value, str) and len(value) < 100 and value.strip().isdecimal():
        value = int(value)
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or not least <= value <= most
        or value % 1
    ):
        raise ValueError(f"use a whole number from {least} to {most:,}")
    return int(value)


def _description(value: object) -> str | None:
    if not isinstance(value, str) or len(value) > MAX_DESCRIPTION:
        raise ValueError(f"use text of up to {MAX_DESCRIPTION:,} characters")
    value.encode()  # MongoDB cannot hold a lone surrogate.
    return value.replace("\r\n", "\n").strip() or None


#: Each option's field in Definition, and its parser. The zone and the exclusions go into the schedule.
_PARSERS: dict[str, tuple[str, Callable[[object, str], object]]] = {
    "overlap": ("overlap", lambda value, zone: choice(Overlap, value)),
    "lease_seconds": ("lease_ms", lambda value, zone: lease_length(value)),
    "max_hold": ("max_hold_ms", lambda value, zone: positive_duration(value)),
    "catchup": ("catchup", lambda value, zone: choice(Catchup, value)),
    "deadline": ("deadline_ms", lambda value, zone: positive_duration(value)),
    "jitter": ("jitter_ms", lambda value, zone: parse_duration(value)),
    "start_at": ("start_at", instant),
    "end_at": ("end_at", instant),
    "description": ("description", lambda value, zone: _description(value)),
    "max_runs": ("max_runs", lambda value, zone: whole_number(value, 1, MAX_RUNS)),
    "remove_after": ("remove_after_ms", lambda value, zone: positive_duration(value)),
    "stall_after": ("stall_after_ms", lambda value, zone: stall_length(value)),
    "alert_after": ("alert_after", lambda value, zone: whole_number(value, 1, MAX_FAILURES)),
    "pause_after_failures": (
        "pause_after_failures",
        lambda value, zone: whole_number(value, 1, MAX_FAILURES),
    ),
}
OPTION_FIELDS = {option: field for option, (field, _) in _PARSERS.items()}
_EXCLUSION = ("exclude", "if_excluded")
JOB_OPTIONS = frozenset({"timezone", *_EXCLUSION, *_PARSERS})


def invalid(name: str, field: str, problem: object) -> InvalidJob:
    shown = name if len(name) <= 200 else name[:200] + "…"
    field, problem = printable(field[:200]), printable(str(problem)[:MAX_ERROR])
    return InvalidJob(f"job {shown!r}: {field}: {problem}", field=field, problem=problem)


def checked(name: str, field: str, parse: Callable[..., T], *args: object) -> T:
    """Call a parser, and turn its complaint into one that names the job and the field."""
    try:
        return parse(*args)
    except OptionError as error:
        raise invalid(name, error.field, error) from None
    except (ValueError, TypeError, OverflowError) as error:
        raise invalid(name, field, error) from None


def check_name(name: object) -> str:
    if not isinstance(name, str):
        raise InvalidJob(f"a job's name is a string, not {type(name).__name__}", field="name")
    if not 0 < len(name) <= MAX_NAME or name.isspace():
        raise invalid(name, "name", f"use 1 to {MAX_NAME} characters, not all of them blank")
    checked(name, "name", name.encode)
    return name


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    by_fold = {other.casefold(): other for other in known}
    close = difflib.get_close_matches(word[: 2 * MAX_NAME].strip().casefold(), by_fold, n=1)
    return f"; did you mean {by_fold[close[0]]!r}?" if close else ""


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
        raise invalid(name, "task", "give the task's name, as a string")
    given, celery_options = _split_options(name, options, job_options)
    zone = (
        checked(name, "timezone", parse_zone, given.pop("timezone")) if "timezone" in given else default_zone
    )
    exclusion = {option: given.pop(option, None) for option in _EXCLUSION}
    values: dict[str, Any] = {}
    for option, value in given.items():
        field, parse = _PARSERS[option]
        values[field] = checked(name, option, parse, value, zone)
    if task_id := celery_options.get("task_id"):
        if isinstance(task_id, list | tuple | dict):
            raise invalid(name, "options", "its task_id must be a string")
        values["task_id"] = str(task_id)
    if schedule is None:
        raise invalid(name, "schedule", 'it is missing: give one, such as "0 2 * * *" or "5m"')
    parse_in_job = partial(parse_schedule, relative=relative, start_at=values.get("start_at"), **exclusion)
    schedule = checked(name, "schedule", parse_in_job, schedule, zone)
    definition = Definition(task, schedule.spec, zone, **values)
    if None not in (definition.start_at, definition.end_at) and values["end_at"] < values["start_at"]:
        raise invalid(name, "end_at", "it is before start_at")
    return shared(definition), celery_options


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
