"""Which readings of a wall clock match a cron schedule. Nothing here knows of time zones.

A wall time is seconds since 1970-01-01 00:00 on that clock, and a day is days since then.
"""

from bisect import bisect_left
from calendar import monthrange
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from .clock import DaysOff
from .offsets import DAY

_EPOCH = date(1970, 1, 1).toordinal()
# In 28 years, each month of a four-year leap cycle starts once on every weekday.
_CYCLE_DAYS = 28 * 365 + 7
_LENGTHS = {month: [monthrange(year, month)[1] for year in range(2001, 2005)] for month in range(1, 13)}

# In place of a day of the month, or of the n in "nth weekday": the last one. -2 is the day before it.
LAST_ONE = -1
MOST_WORKING_DAYS = 23


def is_even(values: Sequence[int], size: int) -> bool:
    """Whether there are several values from 0, with the same gap all round a dial of that size."""
    return len(values) > 1 and list(values) == list(range(0, size, values[1])) and size % values[1] == 0


class Times(NamedTuple):
    """Every combination of these, as a time of day."""

    hours: tuple[int, ...]
    minutes: tuple[int, ...]
    seconds: tuple[int, ...]


def combinations(times: Iterable[int]) -> Iterator[Times]:
    """Seconds since midnight, as the fields of as few cron strings as this finds."""
    seconds_of: dict[int, list[int]] = defaultdict(list)
    for time in sorted(times):
        seconds_of[time // 60].append(time % 60)
    minutes_of: dict[tuple[int, tuple[int, ...]], list[int]] = defaultdict(list)
    for minute, seconds in seconds_of.items():
        minutes_of[minute // 60, tuple(seconds)].append(minute % 60)
    hours_of: dict[tuple[tuple[int, ...], tuple[int, ...]], list[int]] = defaultdict(list)
    for (hour, same_seconds), minutes in minutes_of.items():
        hours_of[tuple(minutes), same_seconds].append(hour)
    return (Times(tuple(hours), *rest) for rest, hours in hours_of.items())


class Days(NamedTuple):
    """A rule for dates. Sunday is weekday 0."""

    months: tuple[int, ...]
    monthdays: tuple[int, ...]
    weekdays: tuple[int, ...]
    #: Pairs of weekday and n.
    nth_weekdays: tuple[tuple[int, int], ...] = ()
    #: Whether one of day of month and day of week is enough.
    either: bool = False
    #: Days of the month that stand for the Monday to Friday nearest to them, within the month.
    nearest_workdays: tuple[int, ...] = ()
    #: Each n stands for the month's nth Monday to Friday that is not one of `days_off`.
    working_days: tuple[int, ...] = ()
    days_off: DaysOff = ()

    @property
    def is_plain(self) -> bool:
        """Whether three sets of numbers, which must all match, say it all."""
        is_special = self.either or self.nth_weekdays or self.nearest_workdays or self.working_days
        return not (is_special or self.monthdays[0] < 0)


@dataclass(frozen=True, slots=True, eq=False)
class Pattern:
    """Dates and times of day. Each tuple is sorted."""

    days: Days
    hours: tuple[int, ...]
    minutes: tuple[int, ...]
    seconds: tuple[int, ...]
    #: Whether the hour or minute field starts with ``*``, which decides what a clock change does.
    real_time: bool

    def mean_gap(self) -> int | None:
        """The mean milliseconds between matches, or None if no date ever matches."""
        matches = _days_per_cycle(self.days) * self._per_day
        return _CYCLE_DAYS * DAY * 1000 // matches if matches else None

    def matches(self, low: int, high: int, step: int) -> Iterator[int]:
        """The matches in ``[low, high)``, newest first if ``step`` is -1."""
        per_day = self._per_day
        for day in _matching_days(self.days, low // DAY, (high - 1) // DAY, step):
            midnight = day * DAY
            first = self._before(low - midnight) if low > midnight else 0
            end = self._before(high - midnight) if high < midnight + DAY else per_day
            for index in range(first, end)[::step]:
                yield midnight + self._time(index)

    def count(self, low: int, high: int) -> int:
        """The number of matches in ``[low, high)``."""
        if high <= low:
            return 0
        whole_days = _count_days(self.days, low // DAY, high // DAY - 1)
        return whole_days * self._per_day - self._earlier_that_day(low) + self._earlier_that_day(high)

    @property
    def _per_day(self) -> int:
        return len(self.hours) * len(self.minutes) * len(self.seconds)

    def _earlier_that_day(self, wall: int) -> int:
        today = date.fromordinal(wall // DAY + _EPOCH)
        matches = today.month in self.days.months and wall // DAY in _in_month(
            self.days, today.year, today.month
        )
        return self._before(wall % DAY) if matches else 0

    def _before(self, time: int) -> int:
        """How many of a day's matches come before that second of the day."""
        index, on_a_match = 0, True
        for values, value in (
            (self.hours, time // 3600),
            (self.minutes, time // 60 % 60),
            (self.seconds, time % 60),
        ):
            index *= len(values)
            if on_a_match:
                index += bisect_left(values, value)
                on_a_match = value in values
        return index

    def _time(self, index: int) -> int:
        """The second of the day of a day's match with that index."""
        index, second = divmod(index, len(self.seconds))
        hour, minute = divmod(index, len(self.minutes))
        return self.hours[hour] * 3600 + self.minutes[minute] * 60 + self.seconds[second]


def _months(days: Days, first: int, last: int, step: int) -> Iterator[tuple[int, ...]]:
    """The matching days of each month that touches the days ``first`` to ``last``."""
    start, end = date.fromordinal(first + _EPOCH), date.fromordinal(last + _EPOCH)
    for index in range(start.year * 12 + start.month - 1, end.year * 12 + end.month)[::step]:
        if index % 12 + 1 in days.months:
            yield _in_month(days, index // 12, index % 12 + 1)


def _matching_days(days: Days, first: int, last: int, step: int) -> Iterator[int]:
    for month in _months(days, first, last, step):
        yield from month[bisect_left(month, first) : bisect_left(month, last + 1)][::step]


def _count_days(days: Days, first: int, last: int) -> int:
    return sum(
        bisect_left(month, last + 1) - bisect_left(month, first) for month in _months(days, first, last, 1)
    )


@lru_cache(maxsize=1024)
def _days_per_cycle(days: Days) -> int:
    lengths = Counter(length for month in days.months for length in _LENGTHS[month])
    return sum(
        times * len(_monthdays(days, weekday, length))
        for length, times in lengths.items()
        for weekday in range(7)
    )


@lru_cache(maxsize=4096)
def _in_month(days: Days, year: int, month: int) -> tuple[int, ...]:
    eve = date(year, month, 1).toordinal() - _EPOCH - 1
    first_weekday, length = monthrange(year, month)
    off = tuple(day for day in range(1, length + 1) if eve + day in days.days_off) if days.days_off else ()
    return tuple([eve + monthday for monthday in _monthdays(days, first_weekday, length, off)])


@lru_cache(maxsize=1024)
def has_weekend_days(days: Days) -> bool:
    return any(
        (first_weekday + monthday - 1) % 7 >= 5
        for length in {length for month in days.months for length in _LENGTHS[month]}
        for first_weekday in range(7)
        for monthday in _monthdays(days, first_weekday, length)
    )


@lru_cache(maxsize=4096)
def _monthdays(days: Days, first_weekday: int, length: int, off: tuple[int, ...] = ()) -> tuple[int, ...]:
    def dates_of(weekday: int) -> range:
        return range((weekday - first_weekday - 1) % 7 + 1, length + 1, 7)  # monthrange counts from Monday

    def counted(monthdays: tuple[int, ...]) -> set[int]:
        return {day if day > 0 else length + 1 + day for day in monthdays if abs(day) <= length}

    by_date = counted(days.monthdays)
    if days.nearest_workdays or days.working_days:
        workdays = [each for each in range(1, length + 1) if (first_weekday + each - 1) % 7 < 5]
        for day in counted(days.nearest_workdays):
            by_date.add(min((abs(each - day), each) for each in workdays)[1])
        working = [each for each in workdays if each not in off]
        by_date.update(working[n - (n > 0)] for n in days.working_days if abs(n) <= len(working))
    by_weekday = {day for weekday in days.weekdays for day in dates_of(weekday)}
    for weekday, n in days.nth_weekdays:
        by_weekday.update(dates_of(weekday)[-1:] if n == LAST_ONE else dates_of(weekday)[n - 1 : n])
    return tuple(sorted(by_date | by_weekday if days.either else by_date & by_weekday))
