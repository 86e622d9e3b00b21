"""From a definition back to the arguments that make it, for `update` and for exports."""

from collections.abc import Mapping
from typing import Any

from ..schedules.starts import without_start
from ..states import Catchup
from .definition import Definition
from .options import JOB_OPTIONS
from .readings import define_both_ways, settle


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
        schedule = without_start(old.parsed_schedule, old.start_at, old.timezone)
    task, schedule = changes.get("task", old.task), changes.get("schedule", schedule)
    new, options, earlier = define_both_ways(name, task, schedule, options, kept | named, default_zone)
    # An update names `end_at` only to change it.
    earlier = earlier and earlier._replace(end_at=new.end_at)
    return settle(name, new, earlier, old), options


def written_options(definition: Definition) -> dict[str, object]:
    """The job options that are set, but for the zone, as JSON values that `define` reads back exactly."""
    written = {option.name: option.kind.write(value) for option, value in definition.options_set()}
    if definition.upstream is not None:  # There, the default is the other policy.
        written.pop("catchup", None)
        written |= {"catchup": str(Catchup.LATEST)} if definition.catchup == Catchup.LATEST else {}
    if (schedule := definition.parsed_schedule).exclude:
        written |= {"exclude": list(schedule.exclude), "if_excluded": schedule.if_excluded}
    return written
