"""RedBeat's recurrence rules, where one of our schedules has the very same ticks.

RedBeat stores a rule's start with a fixed offset from UTC, so its rules know no daylight saving.
"""

from collections import deque
from datetime import datetime, timedelta
from typing import Any

from ..schedules import parse_zone
from .entries import Details

MAX_COUNT = 100_000

_YEARLY, _MONTHLY, _WEEKLY, _DAILY, _HOURLY, _MINUTELY, _SECONDLY = range(7)
_SECONDS = {_WEEKLY: 604_800, _DAILY: 86_400, _HOURLY: 3600, _MINUTELY: 60, _SECONDLY: 1}
_CRON_PARTS = ("bymonth", "bymonthday", "byweekday", "byhour", "byminute", "bysecond")
_OTHER_PARTS = ("bysetpos", "byyearday", "byeaster", "byweekno")


def from_rrule(found: Details) -> Details:
    """Raises ValueError for a rule that has no equivalent."""
    rule: Any = found.schedule
    parts = {part: values for part in (*_CRON_PARTS, *_OTHER_PARTS) if (values := _listed(rule, part))}
    start = rule.dtstart
    found = found._replace(start_at=start, end_at=rule.until)
    if rule.count == 1:
        if (only := next(iter(rule.rrule), None)) is None:
            raise ValueError("the rrule has no occurrence")
        return found._replace(schedule=only, start_at=None, end_at=None)
    if not parts and rule.freq in _SECONDS:
        step = timedelta(seconds=_SECONDS[rule.freq] * rule.interval)
        found = found._replace(schedule=step, anchor=start - step)
    else:
        found = found._replace(schedule=_cron(rule, parts, start), timezone=parse_zone(start.tzinfo))
    if rule.count is not None:
        if not 0 < rule.count <= MAX_COUNT:
            raise ValueError(f"the rrule's count is not from 1 to {MAX_COUNT}: use until instead")
        found = found._replace(end_at=next(iter(deque(rule.rrule, maxlen=1)), start))
    return found


def _listed(rule: Any, part: str) -> list[int]:
    value = getattr(rule, part)
    values = [] if value is None else value if isinstance(value, list | tuple) else [value]
    return [int(getattr(each, "weekday", each)) for each in values]


def _cron(rule: Any, parts: dict[str, list[int]], start: datetime) -> str:
    obstacles = [part for part in _OTHER_PARTS if part in parts]
    if rule.interval != 1:
        obstacles.append(f"interval={rule.interval}")
    if "bymonthday" in parts and "byweekday" in parts:
        obstacles.append("both bymonthday and byweekday")
    if min(parts.get("bymonthday", [1])) < -1:
        obstacles.append("a bymonthday below -1")
    if obstacles:
        raise ValueError(
            f"no schedule has the ticks of this rrule, with its {' and '.join(obstacles)}: "
            "register the nearest, or declare the job with the rrule in beat_schedule"
        )
    # A field that is finer than the frequency, and not given, comes from the start.
    implied = {
        "bysecond": (rule.freq < _SECONDLY, start.second),
        "byminute": (rule.freq < _MINUTELY, start.minute),
        "byhour": (rule.freq < _HOURLY, start.hour),
    }
    if "bymonthday" not in parts and "byweekday" not in parts:
        implied["byweekday"] = rule.freq == _WEEKLY, start.weekday()
        implied["bymonthday"] = rule.freq <= _MONTHLY, start.day
        implied["bymonth"] = rule.freq == _YEARLY, start.month
    fields = {part: [value] for part, (applies, value) in implied.items() if applies} | parts
    if "byweekday" in fields:  # From Monday as 0 to Sunday as 0.
        fields["byweekday"] = [(day + 1) % 7 for day in fields["byweekday"]]
    order = ["byminute", "byhour", "bymonthday", "bymonth", "byweekday"]
    if fields.get("bysecond") != [0]:
        order.append("bysecond")
    return " ".join(
        ",".join("L" if value == -1 else str(value) for value in fields.get(part, ())) or "*"
        for part in order
    )
