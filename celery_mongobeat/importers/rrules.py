"""RedBeat's recurrence rules. One becomes a one-off, an interval or a cron string where that has the same
ticks, since every release can send those, and otherwise an RRULE.

RedBeat stores a rule's start with a fixed offset from UTC, so its rules know no daylight saving.
"""

import re
from collections import deque
from datetime import datetime, timedelta
from typing import Any

from ..schedules import parse_zone
from .entries import Details

_MAX_COUNT_WALKED = 100_000

_YEARLY, _MONTHLY, _WEEKLY, _DAILY, _HOURLY, _MINUTELY, _SECONDLY = range(7)
_SECONDS = {_WEEKLY: 604_800, _DAILY: 86_400, _HOURLY: 3600, _MINUTELY: 60, _SECONDLY: 1}
_CRON_PARTS = ("bymonth", "bymonthday", "byweekday", "byhour", "byminute", "bysecond")
_OTHER_PARTS = ("bysetpos", "byyearday", "byeaster", "byweekno")


def from_rrule(found: Details) -> Details:
    rule: Any = found.schedule
    parts = {part: values for part in (*_CRON_PARTS, *_OTHER_PARTS) if (values := _listed(rule, part))}
    start = rule.dtstart
    found = found._replace(start_at=start, end_at=rule.until)
    if rule.count == 1:
        if (only := next(iter(rule.rrule), None)) is None:
            raise ValueError("the rrule has no occurrence: delete the entry")
        return found._replace(schedule=only, start_at=None, end_at=None)
    if rule.count is not None and rule.count < 1:
        raise ValueError("the rrule's count is below 1, so it has no occurrence: delete the entry")
    is_interval = not parts and rule.freq in _SECONDS
    if (rule.count or 0) > _MAX_COUNT_WALKED or not (is_interval or _fits_cron(rule, parts)):
        # dateutil writes UNTIL without its zone, and `end_at` has it already.
        text = re.sub(r";UNTIL=\w+", "", str(rule.rrule))
        return found._replace(schedule=text, timezone=parse_zone(start.tzinfo))
    if is_interval:
        step = timedelta(seconds=_SECONDS[rule.freq] * rule.interval)
        found = found._replace(schedule=step, anchor=start - step)
    else:
        found = found._replace(schedule=_cron(rule, parts, start), timezone=parse_zone(start.tzinfo))
    if rule.count is not None:
        found = found._replace(end_at=next(iter(deque(rule.rrule, maxlen=1)), start))
    return found


def _listed(rule: Any, part: str) -> list[int]:
    value = getattr(rule, part)
    values = [] if value is None else value if isinstance(value, list | tuple) else [value]
    return [int(getattr(each, "weekday", each)) for each in values]


def _fits_cron(rule: Any, parts: dict[str, list[int]]) -> bool:
    return (
        rule.interval == 1
        and parts.keys().isdisjoint(_OTHER_PARTS)
        and not ("bymonthday" in parts and "byweekday" in parts)
        and min(parts.get("bymonthday", [1])) >= -1
    )


def _cron(rule: Any, parts: dict[str, list[int]], start: datetime) -> str:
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
    *five, seconds = (
        ",".join("L" if value == -1 else str(value) for value in fields.get(part, ())) or "*"
        for part in (*order, "bysecond")
    )
    return " ".join(five if seconds == "0" else [*five, f"seconds={seconds}"])
