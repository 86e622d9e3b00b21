"""Checks the values that users give for a job, and words the refusals."""

import difflib
import reprlib
from collections.abc import Callable, Iterable
from datetime import date, datetime
from enum import StrEnum
from typing import TypeVar

from ..errors import InvalidJob
from ..schedules import (
    OptionError,
    parse_duration,
    parse_instant,
    to_ms,
)
from ..text import MAX_ERROR, printable

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)
MAX_NAME = 1000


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
