"""The editor's preview. It takes the steps of saving, short of the write, so that the two cannot differ."""

from ..client.inputs import end_of, zone_of
from ..control import definitions, overrides
from ..control.registration import read_registration
from ..jobs.definition import Definition
from ..schedules import from_ms, zone
from ..schedules.cron import Cron
from ..schedules.pattern import LAST_ONE, Pattern
from ..schedules.simple import Once
from ..states import Source
from ..ticks.owed_ticks import Owed
from ..ticks.rows import Row
from .coming import in_zone
from .inputs import Json

_TICKS = 5
_WEEK = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_NO_TICKS = "No tick is to come: check the schedule against Starts, Ends, Most runs and the excluded days."
_PAUSED = "The job is paused, and saving does not resume it."


def as_saved(name: str, fields: Json, stored: Row | None, default_zone: str, now: int) -> Row:
    """The row that changing or overriding `stored` would write, or without it, that of a new job."""
    if stored and stored.source == Source.DECLARED:
        changes = dict(fields)
        until = changes.pop("until", None)
        end = None if until is None else end_of(until, zone_of(stored), now)
        return overrides.override(stored, changes, now, until=end) if changes or end else stored
    if stored:
        return definitions.update(stored, fields, default_zone, now)
    return read_registration({**fields, "name": name}, default_zone).apply_if_in_time(Row(name), now)


def preview(row: Row, now: int) -> Json:
    job = row.definition
    assert job is not None
    until = row.override and row.override.until
    ticks = _ticks(
        row, None if row.rev is None else now
    )  # What a stored job owes from before is not to come.
    if until:
        ticks = [tick for tick in ticks if tick < until]
        ticks += _ticks(overrides.lift_ended(row, until), max(now, until - 1), len(ticks))
    has_ended = not (ticks or job.parsed_schedule.is_custom or job.parsed_schedule.is_triggered)
    warnings = [*job.parsed_schedule.warnings, *[_NO_TICKS] * has_ended, *[_PAUSED] * row.paused]
    if row.override and until:
        end = from_ms(until).astimezone(zone(job.timezone))
        words = row.override.declared.parsed_schedule.words
        warnings.append(f"The override ends at {end:%Y-%m-%d %H:%M}. The code's schedule then holds: {words}")
    return {
        "words": job.parsed_schedule.words,
        "warnings": warnings,
        "timezone": job.timezone,
        "coming": in_zone(list(map(from_ms, ticks)), job.timezone),
        "picked": _picked(job),
    }


def _ticks(row: Row, after: int | None, shown: int = 0) -> list[int]:
    """Those that follow the `shown` ones."""
    assert row.definition is not None
    owed, ticks = Owed(row, row.definition), list[int]()
    if after is not None:
        owed.drop(after)
    count = (_TICKS if row.runs_left is None else min(_TICKS, row.runs_left)) - shown
    while len(ticks) < count and (tick := owed.first()) is not None:
        ticks.append(tick)
        owed.drop(tick)
    return ticks


def _picked(job: Definition) -> Json | None:
    """The choices in the picker that make this very schedule, if any do."""
    schedule = job.base_schedule
    if isinstance(schedule, Once) and schedule.tick % 60_000 == 0:
        time = from_ms(schedule.tick).astimezone(zone(job.timezone))
        return {"often": "once", "date": time.date().isoformat(), "time": f"{time:%H:%M}"}
    if isinstance(schedule, Cron) and not schedule.own_zone:
        return _picked_pattern(schedule.pattern)
    return None


def _picked_pattern(pattern: Pattern) -> Json | None:
    days, hours, minutes = pattern.days, pattern.hours, pattern.minutes
    is_last = days.monthdays == (LAST_ONE,) and days._replace(monthdays=(1,)).is_plain
    if pattern.seconds != (0,) or len(days.months) < 12 or not (days.is_plain or is_last):
        return None
    any_weekday, any_monthday = len(days.weekdays) == 7, len(days.monthdays) == 31
    if len(hours) == 24 and any_weekday and any_monthday:
        if len(minutes) == 1:
            return {"often": "hourly", "minute": str(minutes[0])}
        is_even = minutes == tuple(range(0, 60, minutes[1])) and 60 % minutes[1] == 0
        return {"often": "minutes", "minutes": str(minutes[1])} if is_even else None
    if len(hours) > 1 or len(minutes) > 1:
        return None
    time = f"{hours[0]:02}:{minutes[0]:02}"
    if any_monthday and any_weekday:
        return {"often": "daily", "time": time}
    if any_monthday:
        from_monday = sorted(days.weekdays, key=lambda day: (day - 1) % 7)
        return {"often": "weekly", "weekdays": [_WEEK[day] for day in from_monday], "time": time}
    if any_weekday and len(days.monthdays) == 1:
        return {"often": "monthly", "monthday": "last" if is_last else str(days.monthdays[0]), "time": time}
    return None
