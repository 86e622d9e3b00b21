"""From what a user wrote to a shared ``Schedule``."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

from .base import Schedule
from .celery_types import interval_spec, object_spec
from .combined import SEPARATOR, Several
from .cron import Cron
from .excluding import SPARED_WEEKENDS, Excluding, excluding_spec
from .exclusions import DIRECTIONS, OptionError, read_exclude, read_if_excluded
from .instants import FIRST, RULES_AS_OF, to_ms
from .notations import KINDS, Setting, started, text_specs
from .rule import Rule
from .rule_set import RuleSet
from .rule_set_text import is_event
from .simple import Interval, Once
from .stored import CACHE_SIZE, MAX_PARTS, is_single, load_schedule
from .triggered import read_triggered
from .weekends import ticks_on_weekends

_FAR_AHEAD = to_ms(datetime(2080, 1, 1, tzinfo=UTC))


@dataclass(frozen=True, slots=True)
class AsBefore:
    """A job's ``schedule`` value, to be read as the releases of formats 1 and 2 read it.

    They took the last of six cron fields as the seconds, counted every duration from 1970, ran a rule that
    starts in UTC on the job's clock, and moved ticks onto weekends. A stored form still means all that.
    """

    value: object
    #: Whether it comes from an export, whose ``exclude`` is in the stored form too.
    is_exported: bool = False


def parse_schedule(
    value: object,
    zone_name: str,
    *,
    relative: bool = False,
    start_at: int | None = None,
    exclude: object = None,
    if_excluded: object = None,
) -> Schedule:
    """The schedule that a job's ``schedule`` value stands for, in the job's zone.

    As in Celery, ``relative`` applies to a number or a ``timedelta`` only. ``start_at`` is the start of a
    rule that has none, and the first tick of a duration in days, and of an interval in a list or with
    excluded days. An interval by itself keeps its format-1 spec, and counts from its row's anchor.

    A ``Schedule`` keeps its own ``exclude`` and ``if_excluded`` where none is given. A fault in one of these
    two raises ``OptionError``.
    """
    as_before = spares_weekends = False
    if isinstance(value, AsBefore):
        if value.is_exported and isinstance(exclude, list) and exclude[1:] and exclude[0] == SPARED_WEEKENDS:
            spares_weekends, exclude = True, exclude[1:]
        as_before, value = True, value.value
    if isinstance(value, Excluding):
        exclude = value.exclude if exclude is None else exclude
        if_excluded = value.if_excluded if if_excluded is None else if_excluded
        value = value.base
    if triggered := read_triggered(
        value[0] if isinstance(value, list | tuple) and len(value) == 1 else value
    ):
        if exclude:
            raise OptionError(f"{triggered.text!r} follows no calendar, so it has no days to exclude")
        return triggered
    specs = list(dict.fromkeys(_specs(value, Setting(zone_name, start_at, as_before), relative)))
    if len(specs) > MAX_PARTS:
        raise ValueError(
            f"its phrases take {len(specs)} cron strings, and a list may have {MAX_PARTS} at most"
        )
    days, policy = read_exclude(exclude), read_if_excluded(if_excluded)
    has_exclusions = bool(days.weekends or days.calendars or days.ranges)
    if start_at is not None and (len(specs) > 1 or has_exclusions):
        specs = [started(spec, start_at) for spec in specs]
    spec = specs[0] if len(specs) == 1 else Several.spec_of(sorted(set(specs)))
    base = _load_ticking(spec, zone_name)
    if not as_before:
        _refuse_mixed_zones(base)
    if not has_exclusions:
        return base
    if DIRECTIONS[policy] and not days.weekends and not as_before:
        spares_weekends = not ticks_on_weekends(base, base.own_zone or zone_name)
    return _load_ticking(excluding_spec(spec, days, policy, spares_weekends=spares_weekends), zone_name)


def _refuse_mixed_zones(schedule: Schedule) -> None:
    for part in schedule.parts if isinstance(schedule, Several) else (schedule,):
        if isinstance(part, Rule | RuleSet) and (readings := part.readings):
            # Only the first line differs, and the rest may be too long for a message.
            in_utc, local = (text if len(text) < 200 else text.partition(" ")[0] for text in readings)
            raise ValueError(
                f"the rule is ambiguous, as it starts in UTC and runs in {part.zone_name}, where its ticks "
                f"differ: to repeat it in UTC, write {in_utc!r}; in {part.zone_name}, write {local!r}"
            )


@lru_cache(maxsize=CACHE_SIZE)
def _load_ticking(spec: str, zone_name: str) -> Schedule:
    schedule = load_schedule(spec, zone_name)
    if isinstance(schedule, Cron) and schedule.after(RULES_AS_OF, 0) is None:
        raise ValueError(
            f"{schedule.text!r} never ticks in {schedule.zone_name}, as the clocks skip all of its times: "
            "choose another hour"
        )
    if isinstance(schedule, Rule) and schedule.after(FIRST, 0) is None:
        raise ValueError(
            f"{schedule.text!r} never ticks, as no time from its start to its end matches all of its parts: "
            "check the days, INTERVAL and UNTIL"
        )
    if isinstance(schedule, RuleSet) and schedule.after(FIRST, 0) is None:
        raise ValueError("the set never ticks: check its RRULE and RDATE against its EXRULE and EXDATE")
    if isinstance(schedule, Several):
        for part in schedule.parts:
            _load_ticking(part.spec, zone_name)
    if isinstance(schedule, Excluding) and _is_all_excluded(schedule):
        raise OptionError(
            f"every tick of {schedule.text!r} is on an excluded day: "
            "exclude less, or set if_excluded to 'earlier' or 'later'"
        )
    return schedule


def _is_all_excluded(schedule: Excluding) -> bool:
    base = schedule.base
    parts = base.parts if isinstance(base, Several) else (base,)
    # An interval's days depend on its anchor, which is not known yet.
    if any(isinstance(part, Interval) for part in parts) or schedule.after(RULES_AS_OF, 0) is not None:
        return False
    # Past ticks excuse only a schedule that ends: a calendar of holidays does not reach far back.
    return base.after(_FAR_AHEAD, 0) is not None or schedule.latest(RULES_AS_OF, 0) is None


def _specs(value: object, setting: Setting, relative: bool) -> Iterator[str]:
    """The spec of each part of a list, or of the one schedule."""
    if isinstance(value, Several):
        value = value.parts
    elif isinstance(value, str) and SEPARATOR in value and not is_event(value):
        value = value.split(SEPARATOR, MAX_PARTS)
    if not isinstance(value, list | tuple):
        yield from _part_specs(value, setting, relative)
        return
    if len(value) > MAX_PARTS:
        raise ValueError(f"a list may have {MAX_PARTS} schedules at most")
    parts = [(n, part) for n, part in enumerate(value, 1) if not isinstance(part, str) or part.strip()]
    if not parts:
        raise ValueError("the list is empty: give one schedule at least")
    for number, part in parts:
        try:
            if isinstance(part, list | tuple):
                raise ValueError("a list cannot hold another list: put all the schedules into one")
            if triggered := read_triggered(part):
                raise ValueError(f"{triggered.text!r} cannot be in a list: give it a job of its own")
            specs = _part_specs(part, setting, relative)
            if len(parts) > 1 and not all(map(is_single, specs)):
                raise ValueError("a custom schedule cannot be in a list: give it a job of its own")
        except ValueError as error:
            raise ValueError(f"item {number} of the list: {error}") from None
        yield from specs


def _part_specs(value: object, setting: Setting, relative: bool) -> tuple[str, ...]:
    """Only a phrase can have more than one."""
    if isinstance(value, str):
        return text_specs(value, setting)
    if isinstance(value, Schedule):
        return (value.spec,)
    if isinstance(value, (int, float, timedelta)) and not isinstance(value, bool):
        return (interval_spec(value, relative=relative),)
    if isinstance(value, datetime):
        return (Once.at(to_ms(value)).spec,)
    if isinstance(value, date):
        raise ValueError(f"the date {value} has no time of day: give an aware datetime")
    if isinstance(value, type):
        raise ValueError(f"{value.__name__} is a class: call it, to make a schedule")
    if callable(getattr(value, "is_due", None)):
        return (object_spec(value),)
    raise ValueError(f"{type(value).__name__} is not a schedule: give {KINDS}")
