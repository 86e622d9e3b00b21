"""The kinds of value that a job option can have. A kind parses, stores and shows a value."""

from collections.abc import Callable
from datetime import date, datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

from ..db import codec
from ..schedules import format_duration, from_ms, iso, parse_duration, parse_end
from ..settings import flag, lease_length, pool_name, stall_length
from .checks import choice, instant, positive_duration, whole_number
from .labels import as_dict, parse_labels

MAX_DESCRIPTION = 1000


def _unchanged(value: Any) -> Any:
    return value


class OptionKind(NamedTuple):
    #: Stands for the value in a command's help.
    metavar: str
    #: Takes what a user gave and the job's zone, and returns the field's value or raises `ValueError`.
    parse: Callable[[Any, str], object] = lambda value, zone: value
    stored: codec.FieldType = codec.TEXT
    #: Turns the field's value into JSON that `parse` reads back exactly, for exports and forms.
    write: Callable[[Any], object] = _unchanged
    #: Turns the field's value into that of `JobInfo`.
    report: Callable[[Any], object] = _unchanged
    #: Its flag may be repeated, and its field in a form has a line for each item.
    is_list: bool = False
    #: Its flag takes no value.
    is_switch: bool = False


def one_of(choices: type[StrEnum]) -> OptionKind:
    return OptionKind("POLICY", lambda value, zone: choice(choices, value), codec.one_of(choices), str, str)


def count_up_to(most: int) -> OptionKind:
    return OptionKind("N", lambda value, zone: whole_number(value, 1, most), codec.NUMBER)


def _duration(parse: Callable[[object], int]) -> OptionKind:
    return OptionKind(
        "DURATION",
        lambda value, zone: parse(value),
        codec.TIME,
        format_duration,
        lambda length: timedelta(milliseconds=length) if length else None,
    )


def _description(value: object, zone: str) -> str | None:
    if not isinstance(value, str) or len(value) > MAX_DESCRIPTION:
        raise ValueError(f"use text of up to {MAX_DESCRIPTION:,} characters")
    value.encode()  # MongoDB cannot hold a lone surrogate.
    return value.replace("\r\n", "\n").strip() or None


def _end(value: object, zone: str) -> int:
    """A date includes its day."""
    value = value.isoformat() if isinstance(value, date) and not isinstance(value, datetime) else value
    return parse_end(value, zone) if isinstance(value, str) else instant(value, zone)


def _seconds(length: int) -> float:
    return length / 1000 if length % 1000 else length // 1000


DURATION = _duration(positive_duration)
DURATION_OR_ZERO = _duration(parse_duration)
STALL_LENGTH = _duration(stall_length)
LEASE_LENGTH = _duration(lease_length)._replace(metavar="SECONDS", report=_seconds)
TIME = OptionKind("TIME", instant, codec.TIME, iso, from_ms)
END_TIME = TIME._replace(parse=_end)
LABELS = OptionKind(
    "KEY=VALUE",
    lambda value, zone: parse_labels(value),
    codec.list_of(codec.TEXT),
    as_dict,
    as_dict,
    is_list=True,
)
POOL = OptionKind("NAME", lambda value, zone: pool_name(value))
SWITCH = OptionKind("", lambda value, zone: flag(value), codec.FLAG, is_switch=True)
DESCRIPTION = OptionKind("TEXT", _description)
