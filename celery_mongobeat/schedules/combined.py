"""Schedules that are made of others, and the first of them: a list."""

import heapq
import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby, islice
from typing import Self

from .base import Schedule
from .clock import DaysOff
from .list_words import list_words

#: Between the parts of a list, in its text.
SEPARATOR = "|"
#: A count is exact up to this many ticks, which is more than a catch-up sends.
EXACT_TICKS = 1100


@dataclass(frozen=True, slots=True)
class Combined(Schedule):
    """Ticks that no formula counts. A subclass gives `walk` and `rough_count`."""

    def after(self, t: int, anchor: int) -> int | None:
        return _nearest(self, t, anchor, 1)

    def latest(self, t: int, anchor: int) -> int | None:
        return _nearest(self, t + 1, anchor, -1)

    def count(self, start: int, end: int, anchor: int) -> int:
        """Exact for the newest `EXACT_TICKS`. Older ticks are taken to merge as often as those do."""
        last = self.latest(end, anchor)
        if last is None or last <= start:
            return 0
        for size in (4, 64, EXACT_TICKS):
            newest = _newest(self, last, anchor, size)
            if len(newest) < size or newest[0] <= start:
                return len(newest) - bisect_right(newest, start)
        edge = newest[0] - 1
        older = self.rough_count(start, edge, anchor)
        return EXACT_TICKS + older * EXACT_TICKS // max(EXACT_TICKS, self.rough_count(edge, last, anchor))


@lru_cache(maxsize=8192)
def _nearest(schedule: Combined, t: int, anchor: int, step: int) -> int | None:
    return next(schedule.walk(t, anchor, step), None)


@lru_cache(maxsize=64)
def _newest(schedule: Combined, last: int, anchor: int, size: int) -> list[int]:
    """Oldest first. The planner counts many times up to the same tick, as it looks for where to cut."""
    return list(islice(schedule.walk(last + 1, anchor, -1), size))[::-1]


def merged(walks: Iterable[Iterable[int]], step: int) -> Iterator[int]:
    """Several walks as one, with each instant once."""
    return (tick for tick, _ in groupby(heapq.merge(*walks, reverse=step < 0)))


@dataclass(frozen=True, slots=True)
class Several(Combined):
    """The ticks of all its parts."""

    parts: tuple[Schedule, ...] = field(repr=False)

    @staticmethod
    def spec_of(specs: Iterable[str]) -> str:
        return "list:" + json.dumps(list(specs), separators=(",", ":"))

    @classmethod
    def of(cls, parts: tuple[Schedule, ...]) -> Self:
        text = f" {SEPARATOR} ".join(part.text for part in parts)
        period = max(1, round(1 / sum(1 / part.period for part in parts)))
        uses_zone = any(part.uses_zone for part in parts)
        return cls(cls.spec_of(part.spec for part in parts), text, period, parts, uses_zone=uses_zone)

    @property
    def format(self) -> int:
        return max(2, *(part.format for part in self.parts))

    @property
    def is_cron(self) -> bool:
        return all(part.is_cron for part in self.parts)

    @property
    def own_zone(self) -> str | None:
        zones = {part.own_zone for part in self.parts}
        return zones.pop() if len(zones) == 1 else None

    @property
    def words(self) -> str:
        return list_words(self.parts)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(warning for part in self.parts for warning in part.warnings)

    def text_in_job(self, zone_name: str, start_at: int | None) -> str:
        return f" {SEPARATOR} ".join(part.text_in_job(zone_name, start_at) for part in self.parts)

    def with_days_off(self, days_off: DaysOff) -> Schedule:
        return replace(self, parts=tuple(part.with_days_off(days_off) for part in self.parts))

    def rough_count(self, start: int, end: int, anchor: int) -> int:
        return sum(part.rough_count(start, end, anchor) for part in self.parts)

    def walk(self, t: int, anchor: int, step: int) -> Iterator[int]:
        return merged((part.walk(t, anchor, step) for part in self.parts), step)
