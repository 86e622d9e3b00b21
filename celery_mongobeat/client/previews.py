"""What a schedule would do, with no server: for a settings form, and for users' tests."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Unpack

from ..control.definitions import redefine
from ..errors import InvalidJob
from ..jobs.checks import checked, instant, invalid
from ..jobs.definition import Definition, define
from ..jobs.types import JobOptions, ScheduleLike, Time
from ..schedules import from_ms, to_ms
from ..states import Source
from ..ticks.owed_ticks import Owed
from ..ticks.rows import Row
from .inputs import MAX_NEXT_RUNS

_NAME = "preview"
_NO_TICKS = "No tick is to come: check the schedule against start_at, end_at and exclude."


@dataclass(frozen=True, slots=True)
class Preview:
    #: In UTC, before jitter.
    ticks: list[datetime]
    #: What the schedule's author most likely meant otherwise, and how to write that.
    warnings: list[str]
    #: The schedule in English, with its excluded days.
    words: str
    #: These two as `JobInfo` would have them, however they were typed.
    schedule: str
    timezone: str


def preview(
    schedule: ScheduleLike, *, count: int = 5, after: Time | None = None, **job_options: Unpack[JobOptions]
) -> Preview:
    """The first ticks of a job that is registered at `after`, by default now. The default zone is UTC.

    Raises `InvalidJob` for a schedule or an option that `register` would refuse.
    """
    try:
        return _preview(schedule, count, after, job_options)
    except InvalidJob as error:  # There is no job for the message to name.
        raise InvalidJob(
            f"{error.field}: {error.problem}", field=error.field, problem=error.problem
        ) from None


def _preview(schedule: object, count: int, after: Time | None, job_options: JobOptions) -> Preview:
    if type(count) is not int or not 1 <= count <= MAX_NEXT_RUNS:
        raise invalid(_NAME, "count", f"use a whole number from 1 to {MAX_NEXT_RUNS}")
    definition, _ = define(_NAME, _NAME, schedule, None, job_options, "UTC")
    return preview_of(_NAME, definition, count, after)


def preview_of(name: str, definition: Definition, count: int, after: Time | None) -> Preview:
    """The same for a job that is defined already."""
    parsed = definition.parsed_schedule
    if parsed.is_custom:
        raise invalid(name, "schedule", "the ticks of one with its own is_due are not known ahead")
    now = to_ms(datetime.now(UTC))
    if after is not None:
        now = checked(name, "after", instant, after, definition.timezone)
    # The very steps of a registration, so that the two cannot differ.
    owed = Owed(redefine(Row(name, source=Source.STORED), definition, now), definition)
    if after is not None:
        owed.drop(now)  # A one-off that has just passed would run, but it is not after `after`.
    ticks: list[datetime] = []
    while len(ticks) < min(count, definition.max_runs or count) and (tick := owed.first()) is not None:
        ticks.append(from_ms(tick))
        owed.drop(tick)
    warnings = [*parsed.warnings, *([] if ticks or parsed.is_triggered else [_NO_TICKS])]
    return Preview(ticks, warnings, parsed.words, definition.schedule_text, definition.timezone)
