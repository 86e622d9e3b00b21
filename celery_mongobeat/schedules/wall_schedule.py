"""Ticks that follow a wall clock: its readings, mapped to instants through a zone's clock changes."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, Protocol

from .base import Schedule
from .clock import BLOCK, stretches_in
from .instants import FIRST, LAST
from .offsets import DAY

_FIRST, _LAST = FIRST // 1000, LAST // 1000
# The calendar repeats after 400 years, so a search that has found nothing by then never will.
_HORIZON = 146_097 * DAY
# An offset is under a day, so this much real time, centred on a wall time, holds its instants.
_WINDOW = 2 * DAY


class WallTimes(Hashable, Protocol):
    """The readings of a clock that match. Each method looks at the wall times `[low, high)`."""

    @property
    def real_time(self) -> bool:
        """Whether a time that the clocks repeat ticks twice, and one that they skip does not tick."""

    def matches(self, low: int, high: int, step: int) -> Iterator[int]:
        """Oldest first if `step` is 1, and newest first if it is -1."""

    def count(self, low: int, high: int) -> int: ...


@dataclass(frozen=True, slots=True)
class WallSchedule(Schedule):
    zone_name: str
    pattern: WallTimes = field(compare=False, repr=False)

    @property
    def own_zone(self) -> str | None:
        return None if self.uses_zone else self.zone_name

    def after(self, t: int, anchor: int) -> int | None:
        return _first_from(self.pattern, self.zone_name, t // 1000 + 1)

    def latest(self, t: int, anchor: int) -> int | None:
        return _last_before(self.pattern, self.zone_name, t // 1000 + 1)

    def count(self, start: int, end: int, anchor: int) -> int:
        return count_ticks(self.pattern, self.zone_name, start, end)

    def walk(self, t: int, anchor: int, step: int) -> Iterator[int]:
        pattern, zone_name = self.pattern, self.zone_name
        while True:
            if step > 0:
                tick = _first_from(pattern, zone_name, t // 1000 + 1)
            else:
                tick = _last_before(pattern, zone_name, (t - 1) // 1000 + 1)
            if tick is None:
                return
            yield (t := tick)
            # A search for each tick would cost ten times as much as listing the block next to this one.
            second = tick // 1000
            low, high = (second + 1, second + BLOCK) if step > 0 else (second - BLOCK, second)
            for span in list(_spans(pattern, zone_name, max(low, _FIRST), min(high, _LAST)))[::step]:
                for wall in pattern.matches(span.low, span.high, step):
                    if (tick := span.tick(wall)) != t:
                        yield (t := tick)


def count_ticks(pattern: WallTimes, zone_name: str, start: int, end: int) -> int:
    """The number of ticks in ``(start, end]``."""
    low, high = max(start // 1000 + 1, _FIRST), min(end // 1000 + 1, _LAST)
    # Whole blocks come from the cache, so that a second count over decades costs next to nothing.
    return sum(
        _count(pattern, zone_name, max(low, edge), min(high, edge + BLOCK))
        for edge in range(low - low % BLOCK, high, BLOCK)
    )


class _Span(NamedTuple):
    """The wall times ``[low, high)``, which fire at one offset and not before the instant ``begin``."""

    low: int
    high: int
    offset: int
    begin: int

    def tick(self, wall: int) -> int:
        return max(wall - self.offset, self.begin) * 1000


def _spans(pattern: WallTimes, zone_name: str, start: int, end: int) -> Iterator[_Span]:
    """The wall times that fire in the seconds ``[start, end)``. This is the daylight-saving rule."""
    # From a day earlier, because start may lie in the repeat that follows a change.
    for stretch in stretches_in(zone_name, start - DAY, end):
        begin = max(stretch.begin, start)
        if begin >= stretch.end:
            continue
        low = begin + stretch.offset
        if not pattern.real_time:
            # Go on from what the clock read before it changed: that leaves out
            # the times that it repeats, and takes in those that it skipped.
            reached = stretch.begin + stretch.offset_before
            low = reached if begin == stretch.begin else max(low, reached)
        yield _Span(low, stretch.end + stretch.offset, stretch.offset, begin)


@lru_cache(maxsize=8192)
def _first_from(pattern: WallTimes, zone_name: str, start: int) -> int | None:
    start = max(start, _FIRST)
    limit = min(start + _HORIZON, _LAST)
    while start < limit:
        end = min(start + _WINDOW, limit)
        for span in _spans(pattern, zone_name, start, end):
            if (wall := next(pattern.matches(span.low, span.high, 1), None)) is not None:
                return span.tick(wall)
        if (wall := next(pattern.matches(end - DAY, limit + DAY, 1), None)) is None:
            break
        start = max(end, wall - DAY)
    return None


@lru_cache(maxsize=8192)
def _last_before(pattern: WallTimes, zone_name: str, end: int) -> int | None:
    end = min(end, _LAST)
    limit = max(end - _HORIZON, _FIRST)
    while end > limit:
        start = max(end - _WINDOW, limit)
        for span in reversed(list(_spans(pattern, zone_name, start, end))):
            if (wall := next(pattern.matches(span.low, span.high, -1), None)) is not None:
                return span.tick(wall)
        if (wall := next(pattern.matches(limit - DAY, start + DAY, -1), None)) is None:
            break
        end = min(start, wall + DAY)
    return None


@lru_cache(maxsize=8192)
def _count(pattern: WallTimes, zone_name: str, start: int, end: int) -> int:
    total = 0
    for span in _spans(pattern, zone_name, start, end):
        low = span.low
        if low < span.begin + span.offset:
            # Skipped wall times all land on the span's first instant, where they are one tick.
            low = span.begin + span.offset + 1
            total += min(1, pattern.count(span.low, low))
        total += pattern.count(low, span.high)
    return total
