"""Where a zone changes its clocks. ``zoneinfo`` does not list that, so it is found by probing.

Times here are whole seconds.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple

DAY = 86_400
_SECOND = timedelta(seconds=1)

OffsetAt = Callable[[int], int]


class Stretch(NamedTuple):
    """The instants ``[begin, end)``, which share one offset from UTC."""

    begin: int
    end: int
    offset: int
    offset_before: int


def offsets_of(tz: tzinfo) -> OffsetAt:
    def offset_at(instant: int) -> int:
        return (datetime.fromtimestamp(instant, tz).utcoffset() or timedelta()) // _SECOND

    return offset_at


def stretches(offset_at: OffsetAt, start: int, end: int) -> Iterator[Stretch]:
    """Cut ``[start, end)`` at each clock change."""
    begin = probe = start
    offset = before = offset_at(start)
    while probe < end:
        # No zone has changed its clocks and changed them back within a day.
        ahead = min(probe + DAY, end)
        if offset_at(ahead) != offset:
            ahead = probe + bisect_left(range(probe, ahead), True, key=lambda t: offset_at(t) != offset)
            yield Stretch(begin, ahead, offset, before)
            begin, before, offset = ahead, offset, offset_at(ahead)
        probe = ahead
    yield Stretch(begin, end, offset, before)
