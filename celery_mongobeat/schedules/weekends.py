"""Whether a schedule ever ticks on a Saturday or a Sunday."""

from functools import lru_cache
from math import gcd

from .base import Schedule
from .clock import day_at, instant_at, is_weekend
from .combined import Several
from .cron import Cron
from .offsets import DAY
from .pattern import has_weekend_days
from .rule import Rule
from .simple import Interval

# A schedule whose ticks of this many different weeks all avoid the weekend does not do so by chance.
_WEEKS_TRIED = 400
# An interval that can avoid the weekend repeats each week, so only a change of the clocks moves it.
_WEEKS_TRIED_OF_INTERVAL = 54
_DAY_MICROS = DAY * 10**6


@lru_cache(maxsize=4096)
def ticks_on_weekends(schedule: Schedule, zone_name: str) -> bool:
    """An interval counts only if it does so from every anchor. `lands_on_weekends` asks about one anchor."""
    if isinstance(schedule, Several):
        return any(ticks_on_weekends(part, zone_name) for part in schedule.parts)
    if isinstance(schedule, Interval):  # Its ticks fall on times of the week that are this far apart.
        return gcd(schedule.micros, 7 * _DAY_MICROS) <= 2 * _DAY_MICROS
    if schedule.is_custom:  # Its days are not known before it runs.
        return True
    if isinstance(schedule, Cron) and schedule.zone_name == zone_name:
        return has_weekend_days(schedule.pattern.days)
    if isinstance(schedule, Rule) and schedule.zone_name == zone_name:
        weekdays = [day for day, _ in schedule.pattern.parts.byday]
        if weekdays and max(weekdays) < 5:
            return False
    return _finds_weekend(schedule, zone_name, 0, _WEEKS_TRIED)


def anchored_parts(schedule: Schedule) -> list[Interval]:
    """The intervals whose days depend on the anchor of their job's row."""
    parts = schedule.parts if isinstance(schedule, Several) else (schedule,)
    return [part for part in parts if isinstance(part, Interval)]


@lru_cache(maxsize=65_536)  # Each job has an anchor of its own.
def lands_on_weekends(interval: Interval, zone_name: str, anchor: int) -> bool:
    return _finds_weekend(interval, zone_name, anchor, _WEEKS_TRIED_OF_INTERVAL)


def _finds_weekend(schedule: Schedule, zone_name: str, anchor: int, weeks: int) -> bool:
    t = anchor
    for _ in range(weeks):
        if (tick := schedule.after(t, anchor)) is None:
            break
        if is_weekend(day := day_at(zone_name, tick // 1000)):
            return True
        saturday = next(filter(is_weekend, range(day, day + 7)))
        t = instant_at(zone_name, saturday * DAY) * 1000 - 1
    return False
