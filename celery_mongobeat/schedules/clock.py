"""A zone's wall clock: where it changes, what it reads at an instant, and when it shows a reading.

Times here are whole seconds. A wall time is seconds since 1970-01-01 00:00 on the clock, and a day is days
since then.
"""

from collections.abc import Hashable, Iterator
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Protocol

from .offsets import DAY, Stretch, offsets_of, stretches
from .zones import zone

#: What is costly to work out is remembered for fixed blocks of time of this length.
BLOCK = 366 * DAY

_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001 (a wall time has no zone)
_EPOCH_DAY = _EPOCH.toordinal()
_SECOND = timedelta(seconds=1)
_PRESENT_YEARS = 55 * BLOCK, 62 * BLOCK  # 2025 to 2032.


class DaysOff(Hashable, Protocol):
    def __contains__(self, day: int, /) -> bool: ...


def day_of(value: date) -> int:
    return value.toordinal() - _EPOCH_DAY


def date_of(day: int) -> date:
    return date.fromordinal(day + _EPOCH_DAY)


def wall_of(reading: datetime) -> int:
    return day_of(reading) * DAY + reading.hour * 3600 + reading.minute * 60 + reading.second


def reading_of(wall: int) -> datetime:
    return _EPOCH + timedelta(seconds=wall)


def wall_at(zone_name: str, instant: int) -> int:
    return wall_of(datetime.fromtimestamp(instant, zone(zone_name)))


def day_at(zone_name: str, instant: int) -> int:
    """The day that an instant belongs to. A clock that is put back over midnight does not reopen a day."""
    reading = datetime.fromtimestamp(instant, zone(zone_name))
    day = day_of(reading)
    return day + 1 if reading.fold and instant >= instant_at(zone_name, (day + 1) * DAY) else day


def instant_at(zone_name: str, wall: int) -> int:
    """When the clock first shows a wall time, or jumps over it."""
    instant = wall - (zone(zone_name).utcoffset(reading_of(wall)) or timedelta()) // _SECOND
    if wall_at(zone_name, instant) == wall:
        return instant
    return list(stretches_in(zone_name, instant - DAY, instant + 1))[-1].begin


def stretches_in(zone_name: str, start: int, end: int) -> Iterator[Stretch]:
    """Cut `[start, end)` at each clock change."""
    begin = start
    offset = before = wall_at(zone_name, start) - start
    for block in range(start // BLOCK, end // BLOCK + 1):
        for change in _changes(zone_name, block):
            if start < change.begin <= end:
                yield Stretch(begin, change.begin, offset, before)
                begin, offset, before = change.begin, change.offset, offset
    yield Stretch(begin, end, offset, before)


def is_weekend(day: int) -> bool:
    return (day + 3) % 7 >= 5  # Day 0 is a Thursday.


@lru_cache(maxsize=1024)
def changing_hours(zone_name: str) -> frozenset[int]:
    """The hours of the day in which the zone's clocks skip or repeat a time, under today's rules."""
    hours: set[int] = set()
    for change in stretches_in(zone_name, *_PRESENT_YEARS):
        low, high = sorted((change.begin + change.offset_before, change.begin + change.offset))
        hours.update(wall // 3600 % 24 for wall in range(low, high, 60))
    return frozenset(hours)


@lru_cache(maxsize=16_384)
def _changes(zone_name: str, block: int) -> tuple[Stretch, ...]:
    tz = zone(zone_name)
    if tz.utcoffset(None) is not None:
        return ()
    start = max(block * BLOCK, (day_of(date.min) + 2) * DAY)
    end = min((block + 1) * BLOCK, (day_of(date.max) - 2) * DAY)
    return tuple(stretches(offsets_of(tz), start, end))[1:]
