"""Recurrence rules: a pattern of wall times, cut off by COUNT and UNTIL."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile
from typing import Self

from . import english
from .base import NO_PERIOD
from .clock import instant_at, reading_of, wall_at
from .instants import LAST
from .offsets import DAY
from .rule_pattern import RulePattern
from .rule_text import UNITS, Parts, Stamp, read_rule
from .utc_starts import ZoneReadings, two_readings
from .wall_schedule import WallSchedule, count_ticks
from .zones import parse_zone

_UNIT_NAMES = dict(zip(UNITS, ("second", "minute", "hour", "day", "week", "month", "year"), strict=True))
_PERIOD_SAMPLE = 364 * DAY


@dataclass(frozen=True, slots=True)
class Rule(WallSchedule):
    pattern: RulePattern = field(compare=False, repr=False)
    parts: Parts = field(compare=False, repr=False)
    #: No tick comes before `start` or after `until`.
    start: int = field(compare=False, repr=False)
    until: int = field(compare=False, repr=False)
    #: What COUNT counts. In a recurrence set, `pattern` is this less what the set takes out.
    counted: RulePattern = field(compare=False, repr=False)

    @classmethod
    def of(cls, parts: Parts, job_zone: str) -> Self:
        zone_name = parse_zone(parts.own_zone or job_zone)
        wall = parts.start.wall if parts.start else 0
        if parts.start and parts.start.is_utc:
            start, wall = wall, wall_at(zone_name, wall)
        else:
            start = instant_at(zone_name, wall)
        until = LAST // 1000
        if parts.until and parts.until.wall < until:
            until = parts.until.wall if parts.until.is_utc else instant_at(zone_name, parts.until.wall)
        pattern = RulePattern.of(parts, wall)
        ticks = pattern.count(wall, wall + _PERIOD_SAMPLE)
        period = _PERIOD_SAMPLE * 1000 // ticks if ticks > 1 else NO_PERIOD
        spec, uses_zone = f"rrule:{parts}", not parts.own_zone
        return cls(
            spec,
            str(parts),
            period,
            zone_name,
            pattern,
            parts,
            start * 1000,
            until * 1000,
            pattern,
            uses_zone=uses_zone,
        )

    @property
    def format(self) -> int:
        return 2

    @property
    def words(self) -> str:
        return english.sentence(self.phrase, self.own_zone)

    @property
    def phrase(self) -> str:
        """The words without the zone."""
        recurrence = _recurrence(self.pattern.parts, self.zone_name)
        return english.on_the_clock(", ".join([*recurrence, *self._bounds()]))

    @property
    def readings(self) -> ZoneReadings | None:
        return two_readings(self, self.parts.start, self.zone_name, _in_utc)

    def text_in_job(self, zone_name: str, start_at: int | None) -> str:
        return readings.in_job_zone if (readings := self.readings) else self.text

    def after(self, t: int, anchor: int) -> int | None:
        return next(self.walk(t, anchor, 1), None)

    def latest(self, t: int, anchor: int) -> int | None:
        return next(self.walk(t + 1, anchor, -1), None)

    def count(self, start: int, end: int, anchor: int) -> int:
        return WallSchedule.count(self, max(start, self.start - 1), self.cut_off(end), anchor)

    def walk(self, t: int, anchor: int, step: int) -> Iterator[int]:
        if step < 0:
            ticks = WallSchedule.walk(self, self.cut_off(t - 1) + 1, anchor, step)
            return takewhile(lambda tick: tick >= self.start, ticks)
        ticks = WallSchedule.walk(self, max(t, self.start - 1), anchor, step)
        return takewhile(lambda tick: self.cut_off(tick) == tick, ticks)

    def cut_off(self, t: int) -> int:
        """`t`, or the rule's end if that is earlier."""
        t = min(t, self.until)
        # COUNT may last for centuries, so its end is looked for only about as far as `t`.
        reach_ms = DAY * 1000
        while self.parts.limit is not None:
            if (
                last := _last_counted(self.counted, self.zone_name, self.start, self.parts.limit, reach_ms)
            ) is not None:
                return min(t, last)
            if self.start + reach_ms > t:
                break
            reach_ms += reach_ms // 2
        return t

    def _bounds(self) -> Iterator[str]:
        parts = self.parts
        # A rule needs a start to have a zone of its own. One in 1970 from which nothing counts says no more.
        is_only_for_zone = (
            parts.own_zone and parts.start == Stamp(0) and parts.interval == 1 and not parts.limit
        )
        if parts.start and not is_only_for_zone:
            yield f"from {english.moment(reading_of(self.pattern.start))}"
        if parts.until:
            yield f"until {english.moment(reading_of(parts.until.wall))}{' UTC' * parts.until.is_utc}"
        if parts.limit:
            yield "once" if parts.limit == 1 else f"{parts.limit} times{' at most' * bool(parts.until)}"


def _in_utc(text: str) -> Rule:
    return Rule.of(read_rule(text), "UTC")


@lru_cache(maxsize=8192)
def _last_counted(pattern: RulePattern, zone_name: str, start: int, limit: int, reach_ms: int) -> int | None:
    """Tick number `limit`, if it comes within `reach_ms` of the start."""

    def ticks_up_to(t: int) -> int:
        return count_ticks(pattern, zone_name, start - 1, t)

    seconds = range(start, start + reach_ms, 1000)
    if ticks_up_to(seconds[-1]) < limit:
        return None
    return seconds[bisect_left(seconds, limit, key=ticks_up_to)]


def _recurrence(parts: Parts, zone_name: str) -> Iterator[str]:
    unit = _UNIT_NAMES[parts.freq]
    yield f"every {unit}" if parts.interval == 1 else f"every {parts.interval} {unit}s"
    if parts.wkst and (parts.freq == "WEEKLY" or parts.byweekno):
        yield f"with weeks that start on {english.WEEKDAYS[(parts.wkst + 1) % 7]}"
    if parts.bymonth:
        yield f"in {english.months(parts.bymonth)}"
    if parts.byweekno:
        yield f"in the {english.ordinals(parts.byweekno)} week of the year"
    yield from _days(parts)
    if parts.unit >= DAY:
        yield (time := english.times(parts.byhour, parts.byminute, parts.bysecond))
        if remark := english.at_clock_changes(time, parts.byhour, parts.byminute, False, zone_name):
            yield remark
    else:
        for name, values, size, length in (
            ("hour", parts.byhour, 24, 3600),
            ("minute", parts.byminute, 60, 60),
            ("second", parts.bysecond, 60, 1),
        ):
            if length >= parts.unit and len(values) < size:
                yield f"only in {english.numbered(name, values)}"
            elif length < parts.unit and (name, values) != ("second", (0,)):
                yield f"at {english.numbered(name, values)}"
    if parts.bysetpos:
        yield f"but only the {english.ordinals(parts.bysetpos)} of these in the {unit}"


def _days(parts: Parts) -> Iterator[str]:
    """A day must meet every one of these, so all but the first are conditions."""
    for index, name in enumerate(
        filter(parts._asdict().get, ("byyearday", "bymonthday", "byeaster", "byday"))
    ):
        word = "or" if index else "and"
        if name == "byday":
            plain = [(day + 1) % 7 for day, n in parts.byday if not n]
            nth = [((day + 1) % 7, n) for day, n in parts.byday if n]
            phrase = english.weekdays(plain, nth, "month" if parts.counts_in_month else "year", word)
        elif name == "byeaster":
            phrase = english.listed(
                (f"Easter Sunday{f' {n:+} days' * bool(n)}" for n in parts.byeaster), word
            )
        else:
            within = "year" if name == "byyearday" else "month"
            phrase = f"the {english.ordinals(getattr(parts, name), word)} day of the {within}"
        yield f"{'if that is' if index else 'on'} {phrase}"
