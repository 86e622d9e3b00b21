"""The schedules that need no calendar."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar, Self

from celery.schedules import schedule

from . import english
from .base import NO_PERIOD, Schedule
from .durations import format_duration, format_in_hours
from .instants import LAST, iso

_SHORTEST_GRID = 10


@dataclass(frozen=True, slots=True)
class Grid(Schedule):
    """Whole multiples of ``period`` since the epoch."""

    @classmethod
    def every(cls, ms: int) -> Self:
        text = format_duration(ms)
        if ms < _SHORTEST_GRID:
            raise ValueError(f"{text} is too short for a schedule: the shortest is {_SHORTEST_GRID}ms")
        return cls(f"grid:{text}", text, ms)

    @property
    def words(self) -> str:
        return english.sentence(english.grid(self.period))

    def text_in_job(self, zone_name: str, start_at: int | None) -> str:
        # In any other job, a duration that is written in days is refused or counts from `start_at`.
        return self.text if zone_name == "UTC" and start_at is None else format_in_hours(self.period)

    def after(self, t: int, anchor: int) -> int | None:
        tick = t - t % self.period + self.period
        return tick if tick <= LAST else None

    def latest(self, t: int, anchor: int) -> int | None:
        return t - t % self.period

    def count(self, start: int, end: int, anchor: int) -> int:
        return max(0, end // self.period - start // self.period)

    def _to_celery(self, app: Any) -> object:
        return schedule(timedelta(milliseconds=self.period), app=app)


@dataclass(frozen=True, slots=True)
class Interval(Schedule):
    """Celery's interval: the anchor plus one or more steps.

    The step is in microseconds, as in a ``timedelta``, and each tick is rounded down by itself,
    so that rounding never adds up.
    """

    micros: int

    @classmethod
    def every(cls, micros: int) -> Self:
        if micros < 1000:
            raise ValueError("the interval is too short: it must be 1ms (0.001 seconds) or more")
        seconds = f"{micros // 10**6}.{micros % 10**6:06}".rstrip("0").rstrip(".") + "s"
        shown = seconds if micros % 1000 else format_duration(micros // 1000)
        return cls(f"interval:{seconds}", f"every {shown}", micros // 1000, micros)

    @property
    def words(self) -> str:
        return english.sentence(english.every(self.micros))

    def after(self, t: int, anchor: int) -> int | None:
        tick = anchor + (self._passed(t, anchor) + 1) * self.micros // 1000
        return tick if tick <= LAST else None

    def latest(self, t: int, anchor: int) -> int | None:
        steps = self._passed(t, anchor)
        return anchor + steps * self.micros // 1000 if steps else None

    def count(self, start: int, end: int, anchor: int) -> int:
        return max(0, self._passed(end, anchor) - self._passed(start, anchor))

    def _passed(self, t: int, anchor: int) -> int:
        """The number of ticks up to the last microsecond of ``t``."""
        return max(0, ((t - anchor) * 1000 + 999) // self.micros)

    def _to_celery(self, app: Any) -> object:
        return schedule(timedelta(microseconds=self.micros), app=app)


@dataclass(frozen=True, slots=True)
class StartedInterval(Schedule):
    """An interval that holds its first tick. The parts of a list cannot all count from one anchor."""

    interval: Interval
    first: int

    @classmethod
    def of(cls, interval: Interval, first: int) -> Self:
        text = f"{interval.text} from {iso(first).replace('.000Z', 'Z')}"
        return cls(f"{interval.spec} from {iso(first)}", text, interval.period, interval, first)

    @property
    def format(self) -> int:
        return 2

    @property
    def words(self) -> str:
        return f"{self.interval.words}, from {english.instant(self.first)}"

    def after(self, t: int, anchor: int) -> int | None:
        return self.first if t < self.first else self.interval.after(t, self.first)

    def latest(self, t: int, anchor: int) -> int | None:
        tick = self.interval.latest(t, self.first)
        return self.first if tick is None and self.first <= t else tick

    def count(self, start: int, end: int, anchor: int) -> int:
        return self.interval.count(start, end, self.first) + (start < self.first <= end)


@dataclass(frozen=True, slots=True)
class Once(Schedule):
    tick: int

    @classmethod
    def at(cls, tick: int) -> Self:
        return cls(f"once:{iso(tick)}", f"once at {iso(tick).replace('.000Z', 'Z')}", NO_PERIOD, tick)

    @property
    def words(self) -> str:
        return f"Once, on {english.instant(self.tick)}"

    def after(self, t: int, anchor: int) -> int | None:
        return self.tick if t < self.tick else None

    def latest(self, t: int, anchor: int) -> int | None:
        return self.tick if self.tick <= t else None

    def count(self, start: int, end: int, anchor: int) -> int:
        return int(start < self.tick <= end)


@dataclass(frozen=True, slots=True)
class Custom(Schedule):
    """Stands for an object whose own ``is_due`` decides."""

    is_custom: ClassVar[bool] = True

    @classmethod
    def described(cls, description: str) -> Self:
        return cls(f"custom:{description}", description, NO_PERIOD)

    @property
    def words(self) -> str:
        return f"Whenever {self.text} says that it is due"

    def after(self, t: int, anchor: int) -> int | None:
        return None

    def latest(self, t: int, anchor: int) -> int | None:
        return None

    def count(self, start: int, end: int, anchor: int) -> int:
        return 0
