"""Times as people read and type them."""

from datetime import datetime, timedelta

from ..schedules import format_duration, from_ms, parse_instant, zone
from ..schedules.combined import SEPARATOR
from ..schedules.instants import read_iso
from ..schedules.rule_set_text import is_event
from .common import plural

_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))


def in_zone(instant: datetime, zone_name: str | None) -> datetime:
    try:
        return instant.astimezone(zone(zone_name or "UTC"))
    except OverflowError:  # The last day of 9999 stands for "never", and east of Greenwich it has ended.
        return instant


def local(instant: datetime, zone_name: str | None, *, offset: bool = True) -> str:
    """ISO 8601, so that it can be pasted into another command."""
    there = in_zone(instant, zone_name)
    there = there if offset else there.replace(tzinfo=None)
    return there.isoformat(" ", "milliseconds" if there.microsecond else "seconds")


def rough(length: timedelta, *, words: bool = False) -> str:
    """In the largest unit that it has two of: `90s`, `47m`, or `47 minutes`."""
    seconds = abs(length.total_seconds())
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 2 * size), ("second", 1))
    amount = round(seconds / size)
    if amount == 0:
        return "under a second" if words else "<1s"
    return plural(amount, unit) if words else f"{amount}{unit[0]}"


def relative(instant: datetime, now: datetime, *, words: bool = False) -> str:
    length = rough(instant - now, words=words)
    return f"in {length}" if instant > now else f"{length} ago"


def when(instant: datetime | None, zone_name: str | None, now: datetime) -> str:
    return "" if instant is None else f"{local(instant, zone_name)}, {relative(instant, now, words=True)}"


def exact(length: timedelta) -> str:
    return format_duration(round(length.total_seconds() * 1000))


def took(ms: int) -> str:
    """A run's duration, to about three digits."""
    if ms < 1000:
        return f"{ms}ms"
    if ms < 10_000:
        return f"{ms / 1000:.1f}s"
    step = 1000 if ms < 3_600_000 else 60_000
    return format_duration(round(ms / step) * step)


def typed_schedule(text: str, zone_name: str) -> object:
    """On the command line, the time of a one-off job may leave out its offset, like any other."""
    if SEPARATOR in text and not is_event(text):
        return [typed_schedule(part, zone_name) for part in text.split(SEPARATOR)]
    try:
        read_iso(text)
    except ValueError:
        return text
    return from_ms(parse_instant(text, zone_name))
