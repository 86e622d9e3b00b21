"""How a schedule depends on its job's `start_at`."""

import re

from .base import Schedule
from .combined import Several
from .durations import format_duration
from .excluding import Excluding
from .instants import iso
from .offsets import DAY
from .rule import Rule
from .rule_set import RuleSet
from .rule_set_text import set_with_start
from .rule_text import with_start
from .simple import Interval, StartedInterval

_MINUTE_MS = 60_000


def tick_at_creation(schedule: Schedule, start_at: int | None, anchor: int, now: int) -> int | None:
    """The tick that a new interval job sends at once, as `start_at=now()` has passed when it is stored."""
    if start_at is None or not now - _MINUTE_MS <= start_at <= now:
        return None
    if not any(isinstance(part, Interval | StartedInterval) for part in _parts(schedule)):
        return None
    tick = schedule.latest(now, anchor)
    return tick if tick is not None and tick >= start_at else None


def is_clock_reading(start_at: int | None) -> bool:
    """People choose whole minutes. Any other `start_at` comes from `now()`."""
    return start_at is not None and start_at % _MINUTE_MS != 0


def differ_only_in_start(spec: str, start_at: int, other_spec: str) -> bool:
    """Whether two specs would be equal, had the intervals in them started at the same time."""
    pattern = ' from [^"\\\\]+'.join(map(re.escape, spec.split(f" from {iso(start_at)}")))
    return re.fullmatch(pattern, other_spec) is not None


def without_start(schedule: Schedule, start_at: int, zone_name: str) -> list[object]:
    """The parts as a job gives them. One that took its start from `start_at` follows a change of that."""
    if isinstance(schedule, StartedInterval) and schedule.first == start_at and schedule.period >= DAY * 1000:
        return [format_duration(schedule.period)]  # By itself, it was a duration in days.
    return [_without_start(part, start_at, zone_name) for part in _parts(schedule)]


def _parts(schedule: Schedule) -> tuple[Schedule, ...]:
    base = schedule.base if isinstance(schedule, Excluding) else schedule
    return base.parts if isinstance(base, Several) else (base,)


def _without_start(part: Schedule, start_at: int, zone_name: str) -> object:
    if isinstance(part, StartedInterval) and part.first == start_at:
        return part.interval
    if isinstance(part, Rule):
        rule = part.parts._replace(start=None, own_zone=None)
        if with_start(rule, start_at, zone_name) == part.parts:
            return str(rule)
    if isinstance(part, RuleSet):
        rules = part.parts._replace(start=None, own_zone=None)
        if set_with_start(rules, start_at, zone_name) == part.parts:
            return str(rules)
    return part
