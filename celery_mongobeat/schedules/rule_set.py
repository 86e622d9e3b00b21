"""Recurrence sets: the ticks of each RRULE and RDATE, less those of each EXRULE and EXDATE."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import lru_cache
from itertools import filterfalse
from typing import Self

from . import english
from .base import NO_PERIOD
from .clock import date_of, day_at, day_of, instant_at, reading_of, wall_at
from .combined import Combined, merged
from .instants import FIRST, LAST, RULES_AS_OF
from .offsets import DAY
from .rule import Rule
from .rule_pattern import RulePattern, Year
from .rule_set_text import SetParts, read_set
from .rule_text import Stamp
from .utc_starts import ZoneReadings, two_readings
from .zones import parse_zone

_MOST_DATES_IN_WORDS = 5
# A rule whose ticks are all excluded for this long is taken to have none.
_LONGEST_EXCLUDED = 50 * 366 * DAY


@dataclass(frozen=True, slots=True)
class RuleSet(Combined):
    zone_name: str
    parts: SetParts = field(compare=False, repr=False)
    #: Each RRULE that has ticks left, without those of the EXRULEs and of the days that EXDATE names.
    rules: tuple[Rule, ...] = field(compare=False, repr=False)
    #: The instants of RDATE that are left, in order, and those of EXDATE.
    dates: tuple[int, ...] = field(compare=False, repr=False)
    exdates: frozenset[int] = field(compare=False, repr=False)

    @classmethod
    def of(cls, parts: SetParts, job_zone: str) -> Self:
        zone_name = parse_zone(parts.own_zone or job_zone)

        def instant(stamp: Stamp) -> int:
            return 1000 * (stamp.wall if stamp.is_utc else instant_at(zone_name, stamp.wall))

        exrules = tuple(Rule.of(parts.started(rule), zone_name) for rule in parts.exrules)
        exdays = frozenset(parts.exdays)
        rules = [_thinned(Rule.of(parts.started(rule), zone_name), exrules, exdays) for rule in parts.rules]
        # An event that has no rule comes at its start, besides its other dates.
        stamps = parts.dates if parts.rules or parts.start is None else (parts.start, *parts.dates)
        dates = {
            tick
            for tick in map(instant, stamps)
            if day_at(zone_name, tick // 1000) not in exdays
            and all(rule.after(tick - 1, 0) != tick for rule in exrules)
        }
        return cls(
            f"ruleset:{parts}",
            str(parts),
            min((rule.period for rule in rules), default=NO_PERIOD),
            zone_name,
            parts,
            tuple(filter(_has_ticks, rules)),
            tuple(sorted(dates)),
            frozenset(map(instant, parts.exdates)),
            uses_zone=not parts.own_zone,
        )

    @property
    def format(self) -> int:
        return 3

    @property
    def own_zone(self) -> str | None:
        return None if self.uses_zone else self.zone_name

    @property
    def readings(self) -> ZoneReadings | None:
        return two_readings(self, self.parts.start, self.zone_name, _in_utc)

    @property
    def words(self) -> str:
        parts = self.parts
        added = [Rule.of(parts.started(rule), self.zone_name).phrase for rule in parts.rules]
        added += _on_dates(list(map(self._moment, self.dates)))
        taken = [Rule.of(parts.started(rule), self.zone_name).phrase for rule in parts.exrules]
        days = [english.day(date_of(day)) for day in parts.exdays]
        taken += _on_dates([*days, *map(self._moment, sorted(self.exdates))])
        return english.sentence("; except ".join(["; and ".join(added), *taken]), self.own_zone)

    def text_in_job(self, zone_name: str, start_at: int | None) -> str:
        return readings.in_job_zone if (readings := self.readings) else self.text

    def rough_count(self, start: int, end: int, anchor: int) -> int:
        dates = max(0, bisect_right(self.dates, end) - bisect_right(self.dates, start))
        return dates + sum(rule.count(start, end, anchor) for rule in self.rules)

    def walk(self, t: int, anchor: int, step: int) -> Iterator[int]:
        dates = self.dates
        beyond = dates[bisect_right(dates, t) :] if step > 0 else dates[: bisect_left(dates, t)][::-1]
        ticks = merged([beyond, *(rule.walk(t, anchor, step) for rule in self.rules)], step)
        return filterfalse(self.exdates.__contains__, ticks)

    def _moment(self, tick: int) -> str:
        return english.moment(reading_of(wall_at(self.zone_name, tick // 1000)))


@dataclass(frozen=True, slots=True, eq=False)
class _Thinned(RulePattern):
    """A rule's wall times less the excluded ones, a year at a time, so that no search visits those."""

    whole: RulePattern
    exrules: tuple[Rule, ...]
    exdays: frozenset[int]

    def in_year(self, number: int) -> Year:
        return _thinned_year(self, number)


def _thinned(rule: Rule, exrules: tuple[Rule, ...], exdays: frozenset[int]) -> Rule:
    whole = rule.pattern
    if not exrules and not exdays:
        return rule
    if exrules and len(whole.parts.bysecond) > 1:
        raise ValueError(
            "beside an EXRULE, an RRULE may tick once a minute at most: "
            "leave the times out with BYHOUR and BYDAY, or the days with the exclude option"
        )
    return replace(rule, pattern=_Thinned(whole.parts, whole.start, whole.real_time, whole, exrules, exdays))


def _has_ticks(rule: Rule) -> bool:
    """A rule with nothing left would be searched for centuries, for each tick of the others."""
    if not isinstance(rule.pattern, _Thinned):
        return rule.after(FIRST, 0) is not None
    first = rule.pattern.start
    horizon = min(max(first, RULES_AS_OF // 1000) + _LONGEST_EXCLUDED, LAST // 1000)
    return next(rule.pattern.matches(first, horizon, 1), None) is not None


@lru_cache(maxsize=2048)
def _thinned_year(pattern: _Thinned, number: int) -> Year:
    excluded = [_times_by_day(rule, number) for rule in pattern.exrules]
    # Most days share their sequences of times, so each difference is worked out once.
    known: dict[tuple[int, int], Sequence[int]] = {}
    left = {}
    for day, times in zip(*pattern.whole.in_year(number), strict=True):
        # The longest first: where that leaves nothing, the others cost nothing.
        for taken in sorted((by_day.get(day, ()) for by_day in excluded), key=len, reverse=True):
            if not (times and taken):
                break
            if (key := (id(times), id(taken))) not in known:
                known[key] = _difference(times, taken)
            times = known[key]
        if times and day not in pattern.exdays:
            left[day] = times
    return Year(array("i", left), list(left.values()))


def _difference(times: Sequence[int], taken: Sequence[int]) -> Sequence[int]:
    """By search, as `taken` may have each second of the day."""
    return array("i", [time for time in times if taken[bisect_right(taken, time) - 1] != time])


def _times_by_day(rule: Rule, number: int) -> dict[int, Sequence[int]]:
    """A rule's times in one year, as far as its UNTIL or COUNT."""
    beyond_year = min(LAST, (day_of(date(number, 12, 31)) + 2) * DAY * 1000)
    last_day, last_time = divmod(wall_at(rule.zone_name, rule.cut_off(beyond_year) // 1000), DAY)
    by_day = {day: times for day, times in zip(*rule.pattern.in_year(number), strict=True) if day <= last_day}
    if last_day in by_day:
        by_day[last_day] = by_day[last_day][: bisect_right(by_day[last_day], last_time)]
    return by_day


def _on_dates(names: list[str]) -> list[str]:
    more = len(names) - _MOST_DATES_IN_WORDS
    rest = [f"{more} more date{'s' * (more > 1)}"] if more > 0 else []
    return [f"on {english.listed([*names[:_MOST_DATES_IN_WORDS], *rest])}"] if names else []


def _in_utc(text: str) -> RuleSet:
    return RuleSet.of(read_set(text), "UTC")
