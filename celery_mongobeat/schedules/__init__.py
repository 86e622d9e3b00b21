"""Tick arithmetic: when a schedule is due. No database and no scheduler; time is an argument.

Instants and durations are whole milliseconds, instants since the Unix epoch. Bad input raises
``ValueError`` with the cause and the fix; the caller adds the job and the field.
"""

from .base import Schedule
from .durations import format_duration, parse_duration
from .exclusions import OptionError
from .instants import from_ms, iso, parse_end, parse_instant, to_ms
from .parse import AsBefore, parse_schedule
from .stored import load_schedule
from .zones import parse_zone, zone

__all__ = [
    "AsBefore",
    "OptionError",
    "Schedule",
    "format_duration",
    "from_ms",
    "iso",
    "load_schedule",
    "parse_duration",
    "parse_end",
    "parse_instant",
    "parse_schedule",
    "parse_zone",
    "to_ms",
    "zone",
]
