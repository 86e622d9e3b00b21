"""Whether a schedule ever ticks on a Saturday or a Sunday."""

from functools import lru_cache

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


@lru_cache(maxsize=4096)
def ticks_on_weekends(schedule: Schedule, zone_name: str) -> bool:
    if isinstance(schedule, Several):
        return any(ticks_on_weekends(part, zone_name) for part in schedule.parts)
    if isinstance(schedule, Interval) or schedule.is_custom:  # Its days are not known before it runs.
        return True
    if isinstance(schedule, Cron) and schedule.zone_name == zone_name:
        return has_weekend_days(schedule.pattern.days)
    if isinstance(schedule, Rule) and schedule.zone_name == zone_name:
        weekdays = [day for day, _ in schedule.pattern.parts.byday]
        if weekdays and max(weekdays) < 5:
            return False
    t = 0
    for _ in range(_WEEKS_TRIED):
        if (tick := schedule.after(t, 0)) is None:
            break
        if is_weekend(day := day_at(zone_name, tick // 1000)):
            return True
        saturday = next(filter(is_weekend, range(day, day + 7)))
        t = instant_at(zone_name, saturday * DAY) * 1000 - 1
    return False
