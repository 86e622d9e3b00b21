"""Cron ticks: a pattern of wall-clock times, mapped to instants through a zone's clock changes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self

from celery.schedules import crontab

from .base import Schedule
from .expression import HOUR, MINUTE, MONTH, MONTHDAY, WEEKDAY, write_field
from .instants import FIRST, LAST
from .offsets import DAY, offsets_of, stretches
from .pattern import LAST_ONE, Pattern
from .zones import zone

_FIRST, _LAST = FIRST // 1000, LAST // 1000
# The calendar repeats after 400 years, so a search that has found nothing by then never will.
_HORIZON = 146_097 * DAY
# An offset is under a day, so this much real time, centred on a wall time, holds its instants.
_WINDOW = 2 * DAY


@dataclass(frozen=True, slots=True)
class Cron(Schedule):
    is_cron: ClassVar[bool] = True

    zone_name: str
    pattern: Pattern = field(compare=False, repr=False)

    @classmethod
    def of(cls, spec: str, text: str, pattern: Pattern, zone_name: str, *, uses_zone: bool = True) -> Self:
        period = pattern.mean_gap()
        if period is None:
            raise ValueError(f"{text!r} never ticks, as none of its months has such a day: correct the date")
        return cls(spec, text, period, zone_name, pattern, uses_zone=uses_zone)

    def after(self, t: int, anchor: int) -> int | None:
        return _first_from(self.pattern, self.zone_name, t // 1000 + 1)

    def latest(self, t: int, anchor: int) -> int | None:
        return _last_before(self.pattern, self.zone_name, t // 1000 + 1)

    def count(self, start: int, end: int, anchor: int) -> int:
        return _count(self.pattern, self.zone_name, start // 1000 + 1, end // 1000 + 1)

    def _to_celery(self, app: Any) -> object:
        pattern, days = self.pattern, self.pattern.days
        if pattern.seconds != (0,) or days.either or days.nth_weekdays or LAST_ONE in days.monthdays:
            return Schedule._to_celery(self, app)
        # A star in the hour or minute means something at a clock change, so it is not added for looks.
        star = pattern.real_time
        equivalent = crontab(
            minute=write_field(MINUTE, pattern.minutes, star=star and len(pattern.minutes) > 1),
            hour=write_field(HOUR, pattern.hours, star=star and len(pattern.hours) > 1),
            day_of_month=write_field(MONTHDAY, days.monthdays, star=len(days.monthdays) == MONTHDAY.size),
            month_of_year=write_field(MONTH, days.months, star=len(days.months) == MONTH.size),
            day_of_week=write_field(WEEKDAY, days.weekdays, star=len(days.weekdays) == WEEKDAY.size),
            app=app,
        )
        equivalent.tz = zone(self.zone_name)
        return equivalent


class _Span(NamedTuple):
    """The wall times ``[low, high)``, which fire at one offset and not before the instant ``begin``."""

    low: int
    high: int
    offset: int
    begin: int

    def tick(self, wall: int) -> int:
        return max(wall - self.offset, self.begin) * 1000


def _spans(pattern: Pattern, zone_name: str, start: int, end: int) -> Iterator[_Span]:
    """The wall times that fire in the seconds ``[start, end)``. This is the daylight-saving rule."""
    # From a day earlier, because start may lie in the repeat that follows a change.
    for stretch in stretches(offsets_of(zone(zone_name)), start - DAY, end):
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
def _first_from(pattern: Pattern, zone_name: str, start: int) -> int | None:
    start = max(start, _FIRST)
    limit = min(start + _HORIZON, _LAST)
    while start < limit:
        end = min(start + _WINDOW, limit)
        for span in _spans(pattern, zone_name, start, end):
            if (wall := pattern.first(span.low, span.high)) is not None:
                return span.tick(wall)
        if (wall := pattern.first(end - DAY, limit + DAY)) is None:
            break
        start = max(end, wall - DAY)
    return None


@lru_cache(maxsize=8192)
def _last_before(pattern: Pattern, zone_name: str, end: int) -> int | None:
    end = min(end, _LAST)
    limit = max(end - _HORIZON, _FIRST)
    while end > limit:
        start = max(end - _WINDOW, limit)
        for span in reversed(list(_spans(pattern, zone_name, start, end))):
            if (wall := pattern.last(span.low, span.high)) is not None:
                return span.tick(wall)
        if (wall := pattern.last(limit - DAY, start + DAY)) is None:
            break
        end = min(start, wall + DAY)
    return None


@lru_cache(maxsize=8192)
def _count(pattern: Pattern, zone_name: str, start: int, end: int) -> int:
    start, end = max(start, _FIRST), min(end, _LAST)
    if end <= start:
        return 0
    total = 0
    for span in _spans(pattern, zone_name, start, end):
        # Skipped wall times all land on the span's first instant, where they are one tick.
        second = span.begin + span.offset + 1
        total += min(1, pattern.count(span.low, second)) + pattern.count(max(span.low, second), span.high)
    return total
