"""Which readings of a wall clock match a recurrence rule.

dateutil can only go through a rule from its start, and searches to the year 9999 for one that never comes.
So it is asked only which days of one year the BY parts allow. INTERVAL and BYSETPOS are arithmetic here.
"""

from array import array
from bisect import bisect_left
from calendar import isleap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import MAXYEAR, date, datetime
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple, Self

from dateutil import rrule

from .clock import date_of, day_of, reading_of
from .offsets import DAY
from .rule_text import UNITS, Parts

_HOUR = 3600


class _DayFilter(NamedTuple):
    months: tuple[int, ...]
    weeks: tuple[int, ...]
    yeardays: tuple[int, ...]
    monthdays: tuple[int, ...]
    easter: tuple[int, ...]
    weekdays: tuple[tuple[int, int], ...]
    week_start: int


class Year(NamedTuple):
    days: Sequence[int]
    times: list[Sequence[int]]  # For each of the days, its seconds in order.


@dataclass(frozen=True, slots=True, eq=False)
class RulePattern:
    #: With what the rule leaves out filled in from its start.
    parts: Parts
    start: int
    real_time: bool

    @classmethod
    def of(cls, parts: Parts, start: int) -> Self:
        first, unit = reading_of(start), parts.unit
        # As with a star in a cron string: a rule that ticks every hour or more often keeps its pace.
        real_time = unit * parts.interval <= _HOUR and not (unit == _HOUR and parts.byhour)
        if not parts.names_days:
            if parts.freq == "WEEKLY":
                parts = parts._replace(byday=((first.weekday(), 0),))
            elif parts.freq == "MONTHLY":
                parts = parts._replace(bymonthday=(first.day,))
            elif parts.freq == "YEARLY":
                parts = parts._replace(bymonthday=(first.day,), bymonth=parts.bymonth or (first.month,))
        parts = parts._replace(
            byhour=parts.byhour or ((first.hour,) if unit > _HOUR else tuple(range(24))),
            byminute=parts.byminute or ((first.minute,) if unit > 60 else tuple(range(60))),
            bysecond=parts.bysecond or ((first.second,) if unit > 1 else tuple(range(60))),
        )
        return cls(parts, start, real_time)

    def matches(self, low: int, high: int, step: int) -> Iterator[int]:
        low = max(low, self.start)
        for year, first, end in self._years(low, high, step):
            for index in range(first, end)[::step]:
                midnight, times = year.days[index] * DAY, year.times[index]
                within = range(bisect_left(times, low - midnight), bisect_left(times, high - midnight))
                for position in within[::step]:
                    yield midnight + times[position]

    def count(self, low: int, high: int) -> int:
        low, total = max(low, self.start), 0
        for year, first, end in self._years(low, high, 1):
            if first < end:
                last_times = year.times[end - 1]
                total += sum(map(len, year.times[first:end]))
                total -= bisect_left(year.times[first], low - year.days[first] * DAY)
                total -= len(last_times) - bisect_left(last_times, high - year.days[end - 1] * DAY)
        return total

    def in_year(self, number: int) -> Year:
        return _year(self, number)

    def _years(self, low: int, high: int, step: int) -> Iterator[tuple[Year, int, int]]:
        """Each year that touches `[low, high)`, with the range of its days that do."""
        first, last = low // DAY, (high - 1) // DAY
        if low < high:
            for number in range(date_of(first).year, date_of(last).year + 1)[::step]:
                year = self.in_year(number)
                yield year, bisect_left(year.days, first), bisect_left(year.days, last + 1)


@lru_cache(maxsize=2048)
def _year(pattern: RulePattern, year: int) -> Year:
    found = _daily_or_finer(pattern, year) if pattern.parts.unit <= DAY else _weekly_or_coarser(pattern, year)
    return Year(array("i", found), list(found.values()))


def _daily_or_finer(pattern: RulePattern, year: int) -> dict[int, Sequence[int]]:
    parts = pattern.parts
    by_phase = _times_by_phase(
        parts.byhour, parts.byminute, parts.bysecond, parts.unit, parts.interval, parts.bysetpos
    )
    origin, per_day, interval = pattern.start // parts.unit, DAY // parts.unit, parts.interval
    days = _allowed_days(parts, year)
    return {day: times for day in days if (times := by_phase.get((origin - day * per_day) % interval))}


def _weekly_or_coarser(pattern: RulePattern, year: int) -> dict[int, Sequence[int]]:
    parts = pattern.parts

    def period_of(day: int) -> int:
        if parts.freq == "WEEKLY":
            return (day + 3 - parts.wkst) // 7  # Day 0 is a Thursday.
        when = date_of(day)
        return when.year if parts.freq == "YEARLY" else when.year * 12 + when.month

    days = _allowed_days(parts, year)
    if parts.freq == "WEEKLY" and parts.bysetpos and year < MAXYEAR:  # A week can lie in two years.
        days = _allowed_days(parts, year - 1)[-6:] + days + _allowed_days(parts, year + 1)[:6]
    times = _times_of_day(parts.byhour, parts.byminute, parts.bysecond)
    origin = period_of(pattern.start // DAY)
    if not parts.bysetpos:
        return {day: times for day in days if (period_of(day) - origin) % parts.interval == 0}
    chosen: dict[int, list[int]] = defaultdict(list)
    this_year = range(day_of(date(year, 1, 1)), day_of(date(year, 12, 31)) + 1)
    for period, group in groupby(days, period_of):
        if (period - origin) % parts.interval == 0:
            members = list(group)
            for index in _positions(parts.bysetpos, len(members) * len(times)):
                if (day := members[index // len(times)]) in this_year:
                    chosen[day].append(times[index % len(times)])
    return dict(chosen)


@lru_cache(maxsize=1024)
def _positions(bysetpos: tuple[int, ...], size: int) -> list[int]:
    return sorted({n - 1 if n > 0 else size + n for n in bysetpos if abs(n) <= size})


@lru_cache(maxsize=256)
def _times_of_day(
    hours: tuple[int, ...], minutes: tuple[int, ...], seconds: tuple[int, ...]
) -> Sequence[int]:
    if len(hours) * len(minutes) * len(seconds) == DAY:
        return range(DAY)
    return array("i", [h * _HOUR + m * 60 + s for h in hours for m in minutes for s in seconds])


@lru_cache(maxsize=64)
def _times_by_phase(
    hours: tuple[int, ...],
    minutes: tuple[int, ...],
    seconds: tuple[int, ...],
    unit: int,
    interval: int,
    bysetpos: tuple[int, ...],
) -> dict[int, Sequence[int]]:
    """A day's times, by the number of units from its midnight to the first one that INTERVAL picks."""
    times = _times_of_day(hours, minutes, seconds)
    if unit == UNITS["SECONDLY"] and len(times) == DAY and not bysetpos:
        return {phase: times[phase::interval] for phase in range(min(interval, DAY))}
    by_phase: dict[int, array[int]] = defaultdict(lambda: array("i"))
    for number, group in groupby(times, lambda time: time // unit):
        members = list(group)
        chosen = [members[index] for index in _positions(bysetpos, len(members))] if bysetpos else members
        by_phase[number % interval].extend(chosen)
    return dict(by_phase)


def _allowed_days(parts: Parts, year: int) -> list[int]:
    months = parts.bymonth or (tuple(range(1, 13)) if parts.counts_in_month else ())
    allowed = _DayFilter(
        months, parts.byweekno, parts.byyearday, parts.bymonthday, parts.byeaster, parts.byday, parts.wkst
    )
    new_year = day_of(date(year, 1, 1))
    return [new_year + day for day in _expand(allowed, year if parts.byeaster else _LIKE_YEARS[_kind(year)])]


def _kind(year: int) -> tuple[int, bool, bool]:
    """Years of one kind have the same calendar. The year before numbers the first days' week."""
    return date(year, 1, 1).weekday(), isleap(year), isleap(year - 1)


_LIKE_YEARS = {_kind(year): year for year in range(2001, 2029)}


@lru_cache(maxsize=4096)
def _expand(allowed: _DayFilter, year: int) -> Sequence[int]:
    """The days of the year, from 0, that the filter allows."""
    new_year = datetime(year, 1, 1)  # noqa: DTZ001 (a wall time has no zone)
    weekdays = allowed.weekdays or tuple((day, 0) for day in range(7))
    days: set[int] = set()
    # Given both `MO` and `2TH`, dateutil wants a day to be both. So each sort is asked for by itself.
    for is_numbered in {bool(n) for _, n in weekdays}:
        rule = rrule.rrule(
            rrule.YEARLY,
            new_year,
            interval=MAXYEAR,  # The rule ends after this one year.
            wkst=allowed.week_start,
            bymonth=allowed.months or None,
            byweekno=allowed.weeks or None,
            byyearday=allowed.yeardays or None,
            bymonthday=allowed.monthdays or None,
            byeaster=allowed.easter or None,
            byweekday=[rrule.weekday(day, n or None) for day, n in weekdays if bool(n) == is_numbered],
        )
        days.update((each - new_year).days for each in rule)
    return array("h", sorted(days))
