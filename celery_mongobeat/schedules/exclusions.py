"""The days that a job excludes, from what a user wrote. A day is days since 1970-01-01."""

import re
import reprlib
from bisect import bisect_right
from collections.abc import Iterable, Set
from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache

from . import english
from .clock import date_of, day_of, is_weekend
from .holiday_calendars import calendar_name, holidays_in
from .text import tidy

MAX_ENTRIES = 1000
MAX_CALENDARS = 10
#: For each value of `if_excluded`, the way in which a tick moves.
DIRECTIONS = {"skip": 0, "earlier": -1, "later": 1}

_YEARS = range(1900, 9001)
_DATE = r"([0-9]{4})(?:[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})|([0-9]{2})([0-9]{2}))"
_RANGE = re.compile(rf"{_DATE}(?: ?(?:/|\.\.|to) ?{_DATE})?")
_KINDS = "'weekends', 'holidays:US', a date such as '2030-12-24' or a range such as '2030-12-24/2030-12-31'"
_MOST_DATES_IN_WORDS = 5
_MAX_TEXT = 50 * MAX_ENTRIES


class OptionError(ValueError):
    """The fault lies in the job option `field`, and not in the schedule."""

    def __init__(self, problem: str, field: str = "exclude") -> None:
        super().__init__(problem)
        self.field = field


@dataclass(frozen=True, slots=True, eq=False)
class Exclusions:
    weekends: bool
    calendars: tuple[str, ...]
    #: The first and the last day of each range, in order. No two touch.
    ranges: tuple[tuple[int, int], ...]

    def __contains__(self, day: int) -> bool:
        if self.weekends and is_weekend(day):
            return True
        if self.ranges:
            index = bisect_right(self.ranges, day, key=lambda days: days[0])
            if index and day <= self.ranges[index - 1][1]:
                return True
        return any(day in holidays_in(name, date_of(day).year) for name in self.calendars)

    def nearest_allowed(self, day: int, step: int) -> int:
        """The day itself, or the first that is allowed when going by `step`."""
        while day in self:
            day += step
        return day

    def longest_run(self) -> int:
        """The most days in a row that the dates exclude, with the weekends between them."""
        longest, begin, end = 0, 0, None
        for first, last in self.ranges:
            if end is None or not (self.weekends and first - end <= 3 and _are_weekend(end + 1, first - 1)):
                begin = first
            longest, end = max(longest, last - begin + 1), last
        return longest

    @property
    def entries(self) -> tuple[str, ...]:
        """The normal spelling."""
        dates = (
            str(date_of(first)) if first == last else f"{date_of(first)}/{date_of(last)}"
            for first, last in self.ranges
        )
        return (*["weekends"] * self.weekends, *(f"holidays:{name}" for name in self.calendars), *dates)

    def words(self, word: str) -> str:
        names = [*["weekends"] * self.weekends, *(f"{name} holidays" for name in self.calendars)]
        for days in self.ranges[:_MOST_DATES_IN_WORDS]:
            names.append(" to ".join(english.day(date_of(day)) for day in dict.fromkeys(days)))
        if more := sum(last - first + 1 for first, last in self.ranges[_MOST_DATES_IN_WORDS:]):
            names.append(f"{more} more day{'s' * (more > 1)}")
        return english.listed(names, word)


def read_exclude(value: object) -> Exclusions:
    """From one entry or a list. Text may hold several, with commas or line ends between them."""
    items = [] if value is None else [value] if isinstance(value, str | date) else value
    if not isinstance(items, list | tuple | Set):
        raise OptionError(f"give a list of {_KINDS}, not {type(value).__name__}")
    entries: list[str] = []
    for item in items:
        if isinstance(item, datetime):
            raise OptionError(
                f"{item.isoformat()} has a time of day, and only whole days count: give its date()"
            )
        if not isinstance(item, str | date):
            raise OptionError(f"an entry is {_KINDS}, not {type(item).__name__}")
        if len(str(item)) > _MAX_TEXT:
            raise OptionError(f"the text is over {_MAX_TEXT} characters: give a list of {_KINDS}")
        entries += filter(str.strip, re.split(r"[,\r\n]+", str(item), maxsplit=MAX_ENTRIES + 1))
        if len(entries) > MAX_ENTRIES:
            raise OptionError(
                f"there may be {MAX_ENTRIES} entries at most: join neighbouring dates into ranges"
            )
    try:
        return _read_entries(tuple(entries))
    except ValueError as error:
        raise OptionError(str(error)) from None


def read_if_excluded(value: object) -> str:
    word = "skip" if value is None else value[:100].strip().lower() if isinstance(value, str) else ""
    if word not in DIRECTIONS:
        raise OptionError(f"use 'skip', 'earlier' or 'later', not {reprlib.repr(value)}", "if_excluded")
    return word


@lru_cache(maxsize=1024)
def _read_entries(entries: tuple[str, ...]) -> Exclusions:
    weekends, calendars, ranges = False, set(), []
    for entry in entries:
        text = tidy(entry, "an entry").lower()
        if text in ("weekends", "weekend"):
            weekends = True
        elif match := re.fullmatch(r"holidays? ?(?::(.*))?", text):
            calendars.add(calendar_name(match[1] or ""))
            if len(calendars) > MAX_CALENDARS:
                raise ValueError(f"there may be {MAX_CALENDARS} calendars of holidays at most")
        elif match := _RANGE.fullmatch(text):
            ranges.append(_range(text, [int(number) for number in match.groups() if number]))
        else:
            raise ValueError(f"{entry.strip()!r} is not {_KINDS}")
    return Exclusions(weekends, tuple(sorted(calendars)), _joined(ranges))


def _range(text: str, numbers: list[int]) -> tuple[int, int]:
    try:
        first, last = date(*numbers[:3]), date(*numbers[-3:])
    except ValueError as error:
        raise ValueError(f"{text!r} is not a real date ({error}): write year, month and day") from None
    if last < first:
        raise ValueError(f"{text!r} ends before it starts: put the earlier date first")
    if first.year not in _YEARS or last.year not in _YEARS:
        raise ValueError(f"{text!r} is not within the years 1900 to 9000: to end a job, use end_at")
    return day_of(first), day_of(last)


def _joined(ranges: Iterable[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    joined: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = joined[-1][0], max(last, joined[-1][1])
        else:
            joined.append((first, last))
    return tuple(joined)


def _are_weekend(first: int, last: int) -> bool:
    return is_weekend(first) and is_weekend(last)
