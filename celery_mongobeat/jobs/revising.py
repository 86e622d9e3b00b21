"""From a definition back to the arguments that make it, for `update` and for exports."""

from collections.abc import Mapping
from typing import Any

from ..schedules import Schedule
from ..schedules.combined import Several
from ..schedules.rule import Rule
from ..schedules.rule_text import with_start
from ..schedules.simple import StartedInterval
from .definition import Definition, define
from .options import JOB_OPTIONS


def revise(
    name: str, old: Definition, changes: Mapping[str, Any], default_zone: str
) -> tuple[Definition, Mapping[str, Any]]:
    """`define` for a job that keeps all that `changes` does not name. None is an option's default."""
    options = changes.get("options", {"task_id": old.task_id})
    kept: dict[str, Any] = {"timezone": old.timezone, **written_options(old)}
    for option in JOB_OPTIONS.intersection(options if isinstance(options, Mapping) else ()):
        kept.pop(option, None)
    named = {key: value for key, value in changes.items() if key not in ("task", "schedule", "options")}
    schedule: object = old.base_schedule
    if old.start_at is not None and changes.get("start_at", old.start_at) is not None:
        parts = schedule.parts if isinstance(schedule, Several) else (old.base_schedule,)
        schedule = [_without_start(part, old.start_at, old.timezone) for part in parts]
    task, schedule = changes.get("task", old.task), changes.get("schedule", schedule)
    return define(name, task, schedule, options, kept | named, default_zone)


def written_options(definition: Definition) -> dict[str, object]:
    """The job options that are set, but for the zone, as JSON values that `define` reads back exactly."""
    written = {option.name: option.kind.write(value) for option, value in definition.options_set()}
    if (schedule := definition.parsed_schedule).exclude:
        written |= {"exclude": list(schedule.exclude), "if_excluded": schedule.if_excluded}
    return written


def _without_start(schedule: Schedule, start_at: int, zone: str) -> object:
    """A rule or an interval that took its start from `start_at` follows a change of that."""
    if isinstance(schedule, StartedInterval) and schedule.first == start_at:
        return schedule.interval
    if isinstance(schedule, Rule):
        bare = schedule.parts._replace(start=None, own_zone=None)
        if with_start(bare, start_at, zone) == schedule.parts:
            return str(bare)
    return schedule
