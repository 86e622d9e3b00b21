"""The schedules whose ticks no calendar knows: `@after NAME`, `@delay 30s` and `@manual`."""

import re
from dataclasses import dataclass
from typing import ClassVar

from . import english
from .base import NO_PERIOD, Schedule
from .durations import format_duration, parse_duration

_TEXT = re.compile(r"\s*@(after|delay|manual)\b(.*)", re.IGNORECASE | re.DOTALL)
_MAX_NAME = 1000
_SHORTEST_DELAY_MS = 10


@dataclass(frozen=True, slots=True)
class Triggered(Schedule):
    """It has no ticks of its own. `ticks/triggered.py` makes them from what happens to runs."""

    is_triggered: ClassVar[bool] = True

    @property
    def format(self) -> int:
        return 3

    def after(self, t: int, anchor: int) -> int | None:
        return None

    def latest(self, t: int, anchor: int) -> int | None:
        return None

    def count(self, start: int, end: int, anchor: int) -> int:
        return 0


@dataclass(frozen=True, slots=True)
class After(Triggered):
    upstream: str  # The name of the job that this one runs after.

    @property
    def words(self) -> str:
        return f"After each run of {self.upstream!r} that ends well"


@dataclass(frozen=True, slots=True)
class Delay(Triggered):
    """Its period is the delay."""

    @property
    def words(self) -> str:
        delay = english.every(self.period * 1000).removeprefix("every ")
        return f"At once, and then {delay if delay[0].isdigit() else f'1 {delay}'} after each run has ended"


@dataclass(frozen=True, slots=True)
class Manual(Triggered):
    @property
    def words(self) -> str:
        return "Only when someone asks for a run"


def read_triggered(value: object) -> Triggered | None:
    """The schedule that a text stands for, if it is one of these three."""
    if isinstance(value, Triggered):
        return value
    if not isinstance(value, str) or not (match := _TEXT.fullmatch(value)):
        return None
    kind, rest = match[1].lower(), match[2].strip()
    if kind == "after":
        if not 0 < len(rest) <= _MAX_NAME:
            raise ValueError("give the name of the job that this one runs after, as in '@after etl'")
        rest.encode()  # MongoDB cannot hold a lone surrogate.
        return After(f"triggered:@after {rest}", f"@after {rest}", NO_PERIOD, rest)
    if kind == "delay":
        if not rest or (delay_ms := parse_duration(rest)) < _SHORTEST_DELAY_MS:
            raise ValueError(f"give a delay of {_SHORTEST_DELAY_MS}ms or more, as in '@delay 30s'")
        text = f"@delay {format_duration(delay_ms)}"
        return Delay(f"triggered:{text}", text, delay_ms)
    if rest:
        raise ValueError("nothing may follow '@manual'")
    return Manual("triggered:@manual", "@manual", NO_PERIOD)
