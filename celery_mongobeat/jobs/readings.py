"""Jobs whose text the releases of formats 1 and 2 read in another way.

Today's reading, or its refusal, is for new and changed jobs. A job that MongoDB holds in the earlier reading
keeps that, so that an upgrade stops no job and moves none. Rows do not record the text that made them, so
the text counts as unchanged if its earlier reading is what the row holds.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import InvalidJob
from ..schedules import AsBefore
from ..schedules.starts import differ_only_in_start, is_clock_reading
from .checks import instant, invalid
from .definition import Definition, define


class Earlier(NamedTuple):
    """The earlier reading of the fields that can have two."""

    schedule: str
    end_at: int | None
    #: The field and the problem, if today's reading is a refusal. The definition is then the earlier one.
    refusal: tuple[str, str] | None = None


def define_both_ways(
    name: str,
    task: object,
    schedule: object,
    options: Any,
    job_options: Mapping[str, Any],
    default_zone: str,
    *,
    relative: bool = False,
) -> tuple[Definition, Mapping[str, Any], Earlier | None]:
    """`define`, for a job that MongoDB may hold already. Only what `settle` makes of it may be stored."""

    def read(value: object) -> tuple[Definition, Mapping[str, Any]]:
        return define(name, task, value, options, job_options, default_zone, relative=relative)

    refusal = None
    try:
        definition, celery_options = read(schedule)
    except InvalidJob as error:
        try:
            definition, celery_options = read(_as_before(schedule))
        except InvalidJob:
            raise error from None
        refusal = str(error.field), error.problem
    spec, end_at = definition.schedule, definition.end_at
    if refusal is None and (definition.start_at is not None or definition.parsed_schedule.if_excluded):
        spec = read(_as_before(schedule))[0].schedule
    if end_at is not None:
        end_at = instant(job_options.get("end_at") or options["end_at"], definition.timezone)
    if refusal is None and (spec, end_at) == (definition.schedule, definition.end_at):
        return definition, celery_options, None
    return definition, celery_options, Earlier(spec, end_at, refusal)


def settle(name: str, definition: Definition, earlier: Earlier | None, held: Definition | None) -> Definition:
    """The reading that applies to a job whose row has the definition `held`. It may be a refusal."""
    if (
        held is not None
        and held.timezone == definition.timezone
        and _has_same_text(definition, earlier, held)
    ):
        has_same_end = earlier is not None and earlier.end_at == held.end_at
        return definition._replace(
            schedule=held.schedule, end_at=held.end_at if has_same_end else definition.end_at
        )
    if earlier is not None and earlier.refusal is not None:
        raise invalid(name, *earlier.refusal)
    return definition


def with_held_start(definition: Definition, held: Definition | None) -> Definition:
    """A declared `start_at=now()` differs at each start of a node, which must not restart an interval."""
    if held is None or not _start_at_process_start(definition, held):
        return definition
    assert definition.start_at is not None
    is_same = differ_only_in_start(definition.schedule, definition.start_at, held.schedule)
    return definition._replace(schedule=held.schedule) if is_same else definition


def differences(definition: Definition, earlier: Earlier | None) -> list[str]:
    """What the job does if it was stored in the earlier reading, and the way out."""
    if earlier is None:
        return []
    notes = []
    before = definition._replace(schedule=earlier.schedule)
    if earlier.refusal is not None or before.base_schedule != definition.base_schedule:
        notes.append(f"If an earlier release stored it, it keeps the ticks of {before.schedule_text!r}.")
        if earlier.refusal is None:
            notes.append(f"To count from start_at there too, write {definition.schedule_text!r}.")
    elif before != definition:
        notes.append(
            "If an earlier release stored it, a tick can be moved onto a weekend: add 'weekends' to exclude."
        )
    if earlier.end_at != definition.end_at:
        notes.append(
            "If an earlier release stored it, it ends as the day of end_at begins: give end_at a time of day."
        )
    return notes


def _as_before(schedule: object) -> object:
    return schedule if schedule is None or isinstance(schedule, AsBefore) else AsBefore(schedule)


def _has_same_text(definition: Definition, earlier: Earlier | None, held: Definition) -> bool:
    if held.schedule == definition.schedule:
        return True
    if earlier is not None and earlier.schedule == held.schedule:
        return definition.start_at == held.start_at or _start_at_process_start(definition, held)
    # Status spells a rule that mixes zones without the mix. Passed back, that is no change.
    ours, theirs = definition.parsed_schedule, held.parsed_schedule
    has_same_days = (ours.exclude, ours.if_excluded) == (theirs.exclude, theirs.if_excluded)
    return has_same_days and ours.text == held.schedule_text != theirs.text


def _start_at_process_start(one: Definition, other: Definition) -> bool:
    return is_clock_reading(one.start_at) and is_clock_reading(other.start_at)
