"""A schedule with excluded days, whose ticks are skipped or moved to another day."""

import json
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, takewhile

from .base import Schedule
from .clock import day_at, instant_at, stretches_in, wall_at
from .combined import Combined, merged
from .exclusions import DIRECTIONS, Exclusions, OptionError
from .instants import FIRST, LAST
from .offsets import DAY
from .weekends import anchored_parts, lands_on_weekends, ticks_on_weekends

# The most excluded days in a row. The planner goes through each of those days, and through each moved tick.
_LONGEST_SKIPPED, _LONGEST_MOVED, _LONGEST_MOVED_IF_FREQUENT = 3660, 92, 21
_FREQUENT_MS = 3_600_000
# Rare dates, such as a 29 February that is a Monday, come within 40 years.
_HORIZON_MS = 50 * 366 * DAY * 1000
# Up to this many ticks, going through them is cheaper than a search for the one that matters.
_FEW_TICKS = 16
_EXACT_DAYS = 366


#: In a spec and an export, the entry for weekends that are not excluded, but that no tick is moved onto.
#: Releases of format 2 read it as "weekends", and so get the same ticks. They never write it.
#: With an interval that has no start, it holds only for an anchor that avoids weekends. That is format 3.
SPARED_WEEKENDS = "weekend"


def excluding_spec(spec: str, days: Exclusions, if_excluded: str, *, spares_weekends: bool = False) -> str:
    entries = [*[SPARED_WEEKENDS] * spares_weekends, *days.entries]
    return "except:" + json.dumps([spec, entries, if_excluded], separators=(",", ":"))


def excluding(
    base: Schedule, listed: Exclusions, if_excluded: str, job_zone: str, *, spares_weekends: bool
) -> "Excluding":
    days = replace(listed, weekends=True) if spares_weekends else listed
    direction = DIRECTIONS[if_excluded]
    longest = _LONGEST_SKIPPED
    if direction:
        longest = _LONGEST_MOVED_IF_FREQUENT if base.period < _FREQUENT_MS else _LONGEST_MOVED
    if base.is_custom:
        raise OptionError(f"the ticks of {base.text} are not known ahead: leave the days out in its is_due")
    if days.longest_run() > longest:
        raise OptionError(
            f"with if_excluded {if_excluded!r}, this schedule may have {longest} excluded days in a row at "
            "most: use start_at, end_at or a pause"
        )
    if direction and base.period < 1000:
        raise OptionError("ticks that are under a second apart cannot be moved: use 'skip'", "if_excluded")
    return (Moving if direction else Skipping)(
        excluding_spec(base.spec, listed, if_excluded, spares_weekends=spares_weekends),
        base.text,
        base.period,
        base.with_days_off(listed),
        base.own_zone or job_zone,
        days,
        listed,
        direction,
        uses_zone=base.own_zone is None,
    )


@dataclass(frozen=True, slots=True)
class Excluding(Combined):
    base: Schedule = field(repr=False)
    zone_name: str
    #: The days on which nothing ticks, and those of them that the job's `exclude` names.
    days: Exclusions = field(compare=False, repr=False)
    listed: Exclusions = field(compare=False, repr=False)
    direction: int = field(repr=False)

    @property
    def format(self) -> int:
        return max(3 if self._depends_on_anchor else 2, self.base.format)

    @property
    def spares_weekends(self) -> bool:
        return self.days.weekends and not self.listed.weekends

    @property
    def _depends_on_anchor(self) -> bool:
        return self.spares_weekends and bool(anchored_parts(self.base))

    @property
    def is_cron(self) -> bool:
        return self.base.is_cron

    @property
    def own_zone(self) -> str | None:
        return self.base.own_zone

    @property
    def exclude(self) -> tuple[str, ...]:
        return self.listed.entries

    @property
    def if_excluded(self) -> str:
        return next(word for word, direction in DIRECTIONS.items() if direction == self.direction)

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.base.warnings

    def text_in_job(self, zone_name: str, start_at: int | None) -> str:
        return self.base.text_in_job(zone_name, start_at)

    def _day_of(self, t: int) -> int:
        return day_at(self.zone_name, min(max(t, FIRST), LAST) // 1000)

    def _start_of(self, day: int) -> int:
        return instant_at(self.zone_name, day * DAY) * 1000

    def _base_from(self, day: int, anchor: int, step: int) -> Iterator[int]:
        """The base's ticks from that day on, or from that day back."""
        return self._base_beyond(
            self._start_of(day) - 1 if step > 0 else self._start_of(day + 1), anchor, step
        )

    def _base_beyond(self, t: int, anchor: int, step: int) -> Iterator[int]:
        """Only ticks that have a day: a grid goes on past the ends of the calendar."""
        ticks = self.base.walk(min(max(t, FIRST - 1), LAST), anchor, step)
        return takewhile(range(FIRST, LAST).__contains__, ticks)


@dataclass(frozen=True, slots=True)
class Skipping(Excluding):
    @property
    def words(self) -> str:
        return f"{self.base.words}; except on {self.days.words('and')}"

    def walk(self, t: int, anchor: int, step: int) -> Iterator[int]:
        ticks = self._base_beyond(t, anchor, step)
        skipped, skipping_since = 0, 0
        while (tick := next(ticks, None)) is not None:
            day = self._day_of(tick)
            if day not in self.days:
                skipped = 0
                yield tick
                continue
            skipped, skipping_since = skipped + 1, skipping_since if skipped else tick
            if abs(tick - skipping_since) > _HORIZON_MS:
                return
            if skipped % _FEW_TICKS == 0:
                ticks = self._base_from(self.days.nearest_allowed(day, step), anchor, step)

    def rough_count(self, start: int, end: int, anchor: int) -> int:
        """Day by day for a year. Before that, the same share of ticks is taken to be skipped."""
        last_day = self._day_of(end)
        first_day = max(self._day_of(start), last_day - _EXACT_DAYS)
        allowed = 0
        for is_excluded, group in groupby(range(first_day, last_day + 1), self.days.__contains__):
            if not is_excluded:
                run = list(group)
                low, high = self._start_of(run[0]) - 1, self._start_of(run[-1] + 1) - 1
                allowed += self.base.rough_count(max(low, start), min(high, end), anchor)
        edge = self._start_of(first_day) - 1
        if edge <= start:
            return allowed
        older, recent = self.base.rough_count(start, edge, anchor), self.base.rough_count(edge, end, anchor)
        return allowed + (older * allowed // recent if recent else older)


@dataclass(frozen=True, slots=True)
class Moving(Excluding):
    """An allowed day and the excluded days whose ticks it takes are a group. Groups follow one another."""

    @property
    def words(self) -> str:
        side = "before" if self.direction < 0 else "after"
        day = f"weekday {side}" if self.spares_weekends else f"day {side}"
        if self._depends_on_anchor:
            day = f"day {side}, which is a weekday if all its ticks are"
        return f"{self.base.words}; moved from {self.listed.words('and')} to the nearest allowed {day}"

    @property
    def warnings(self) -> tuple[str, ...]:
        if self.days.weekends or ticks_on_weekends(self.base, self.zone_name):
            return self.base.warnings
        never = "may never tick" if anchored_parts(self.base) else "never ticks"
        warning = (
            f"{self.text!r} {never} on a weekend, but an earlier release stored this job, "
            "so a tick can be moved onto one. To stop that, add 'weekends' to exclude."
        )
        return (*self.base.warnings, warning)

    def rough_count(self, start: int, end: int, anchor: int) -> int:
        return self.base.rough_count(start, end, anchor)

    def walk(self, t: int, anchor: int, step: int) -> Iterator[int]:
        intervals = anchored_parts(self.base) if self.spares_weekends else ()
        if any(lands_on_weekends(each, self.zone_name, anchor) for each in intervals):
            return replace(self, days=self.listed)._walk(t, anchor, step)
        return self._walk(t, anchor, step)

    def _walk(self, t: int, anchor: int, step: int) -> Iterator[int]:
        ticks = self._base_from(self._group(self._day_of(t))[::step][0], anchor, step)
        tick = next(ticks, None)
        while tick is not None:
            group = self._group(self._day_of(tick))
            target = group[0] if self.direction < 0 else group[-1]
            few: list[int] = []
            while tick is not None and len(few) <= _FEW_TICKS and (day := self._day_of(tick)) in group:
                few.append(self._moved(tick, target - day))
                tick = next(ticks, None)
            if len(few) <= _FEW_TICKS:
                moved = iter(sorted(few)[::step])
            else:
                walks = [walk for day in group for walk in self._moved_walks(day, target, t, anchor, step)]
                moved = merged(walks, step)
                ticks = self._base_from(group[::step][-1] + step, anchor, step)
                tick = next(ticks, None)
            for each in moved:
                if (each - t) * step > 0:
                    yield (t := each)

    def _group(self, day: int) -> range:
        target = self.days.nearest_allowed(day, self.direction)
        farthest = self.days.nearest_allowed(target - self.direction, -self.direction) + self.direction
        return range(min(target, farthest), max(target, farthest) + 1)

    def _moved(self, tick: int, days: int) -> int:
        """The same time of day: the first if the clocks repeat it, and their jump if they skip it."""
        if not days:
            return tick
        wall = wall_at(self.zone_name, tick // 1000) + days * DAY
        instant = instant_at(self.zone_name, wall)
        return instant * 1000 + (tick % 1000 if wall_at(self.zone_name, instant) == wall else 0)

    def _moved_walks(self, day: int, target: int, t: int, anchor: int, step: int) -> Iterator[Iterator[int]]:
        """A day's ticks that land beyond `t`. They keep their order only between two clock changes."""

        def move(tick: int) -> int:
            return self._moved(tick, target - day)

        start, end = self._start_of(day) // 1000, self._start_of(day + 1) // 1000
        for stretch in stretches_in(self.zone_name, start, end):
            instants = range(stretch.begin * 1000, stretch.end * 1000)
            edge = instants.start + bisect_left(instants, t + (step > 0), key=move)
            ticks = self.base.walk(edge - (step > 0), anchor, step)
            yield map(move, takewhile(instants.__contains__, ticks))
