"""A job's definition, and the checks that a name and the job options go through."""

import difflib
import zlib
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from ..errors import InvalidJob
from ..schedules import (
    Schedule,
    load_schedule,
    parse_duration,
    parse_instant,
    parse_schedule,
    parse_zone,
    to_ms,
)
from ..settings import lease_length
from ..text import printable

T = TypeVar("T")

MAX_NAME = 1000
NEEDS_INSTALL = "it needs the worker guard: add celery_mongobeat.install(app) where the app is created"


class Definition(NamedTuple):
    """All that nodes must agree on about a job. Times and durations are milliseconds."""

    task: str
    schedule: str  # The schedule's stored form.
    timezone: str
    overlap: str = "allow"
    lease: int | None = None
    max_hold: int | None = None
    catchup: str = "latest"
    deadline: int | None = None
    jitter: int = 0
    start_at: int | None = None
    end_at: int | None = None
    task_id: str | None = None

    @property
    def ticks(self) -> Schedule:
        return load_schedule(self.schedule, self.timezone)

    def offset(self, name: str) -> int:
        """How long after its tick this job is sent. Every node and release must give the same answer."""
        return (zlib.crc32(name.encode()) * self.jitter) >> 32 if self.jitter else 0

    def retention(self, history: int) -> int:
        """How long a run stays in history."""
        return min(history, max(3_600_000, 1000 * self.ticks.period))


@lru_cache(maxsize=4096)
def shared(definition: Definition) -> Definition:
    """One object for equal definitions, of which there may be very many."""
    return definition


def _choice(*words: str) -> Callable[[object, str], str]:
    def parse(value: object, zone: str) -> str:
        word = str(value).strip().lower()
        if word not in words:
            raise ValueError(f"use {' or '.join(map(repr, words))}, not {value!r}")
        return word

    return parse


def positive_duration(value: object) -> int:
    if (length := parse_duration(value)) <= 0:
        raise ValueError("use a duration above zero, or None for no limit")
    return length


def instant(value: object, zone: str) -> int:
    """An aware datetime, or ISO 8601 text, which is in `zone` if it has no offset."""
    if isinstance(value, str):
        return parse_instant(value, zone)
    if isinstance(value, datetime):
        return to_ms(value)
    raise ValueError(f"use an aware datetime or an ISO 8601 string, not {type(value).__name__}")


#: Each option but `timezone`, with its field in Definition and its parser.
_PARSERS: dict[str, tuple[str, Callable[[object, str], object]]] = {
    "overlap": ("overlap", _choice("allow", "skip", "wait", "replace")),
    "lease_seconds": ("lease", lambda value, zone: lease_length(value)),
    "max_hold": ("max_hold", lambda value, zone: positive_duration(value)),
    "catchup": ("catchup", _choice("latest", "all")),
    "deadline": ("deadline", lambda value, zone: positive_duration(value)),
    "jitter": ("jitter", lambda value, zone: parse_duration(value)),
    "start_at": ("start_at", instant),
    "end_at": ("end_at", instant),
}
JOB_OPTIONS = frozenset({"timezone", *_PARSERS})


def invalid(name: str, field: str, problem: object) -> InvalidJob:
    shown = name if len(name) <= 200 else name[:200] + "…"
    return InvalidJob(f"job {shown!r}: {printable(field)}: {printable(str(problem))}")


def checked(name: str, field: str, parse: Callable[..., T], *args: object) -> T:
    """Call a parser, and turn its complaint into one that names the job and the field."""
    try:
        return parse(*args)
    except (ValueError, TypeError, OverflowError) as error:
        raise invalid(name, field, error) from None


def check_name(name: object) -> str:
    if not isinstance(name, str):
        raise InvalidJob(f"a job's name is a string, not {type(name).__name__}")
    if not 0 < len(name) <= MAX_NAME or name.isspace():
        raise invalid(name, "name", f"use 1 to {MAX_NAME} characters, not all of them blank")
    checked(name, "name", name.encode)
    return name


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    by_fold = {other.casefold(): other for other in known}
    close = difflib.get_close_matches(word.strip().casefold(), by_fold, n=1)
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
    if not isinstance(task, str) or not task.strip() or len(task) > MAX_NAME or not task.isprintable():
        raise invalid(name, "task", "give the task's name, as a string")
    given, celery_options = _split_options(name, options, job_options)
    zone = (
        checked(name, "timezone", parse_zone, given.pop("timezone")) if "timezone" in given else default_zone
    )
    values: dict[str, Any] = {}
    for option, value in given.items():
        field, parse = _PARSERS[option]
        values[field] = checked(name, option, parse, value, zone)
    if celery_options.get("task_id"):
        values["task_id"] = str(celery_options["task_id"])
    if not isinstance(schedule, Schedule):
        if schedule is None:
            raise invalid(name, "schedule", 'it is missing: give one, such as "0 2 * * *" or "5m"')
        schedule = checked(name, "schedule", lambda: parse_schedule(schedule, zone, relative=relative))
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
