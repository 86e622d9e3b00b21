"""A job that someone asks to store, checked and ready for its row. No I/O."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from ..errors import InvalidJob
from ..jobs.arguments import encode_call
from ..jobs.checks import check_name, checked, instant, invalid
from ..jobs.definition import Definition
from ..jobs.readings import Earlier, define_both_ways, settle
from ..jobs.workflows import spelled_out
from ..schedules import format_duration, iso
from ..ticks.rows import Row
from ..timing import SECOND_MS
from . import definitions

_KEYS = frozenset(
    {"name", "task", "schedule", "args", "kwargs", "options", "replace", "paused", "last_run_at"}
)


class Registration(NamedTuple):
    name: str
    definition: Definition
    arguments: str
    replace: bool
    paused: bool
    last_run: int | None
    earlier: Earlier | None = None
    #: If the job names no zone: reads it again in that of the job which it replaces.
    in_zone: "Callable[[str], Registration] | None" = None

    def settled(self, row: Row) -> "Registration":
        """With the reading of its text that applies to this row. Raises `InvalidJob` if that is a refusal."""
        job = self
        if self.in_zone and row.definition and row.definition.timezone != self.definition.timezone:
            job = self.in_zone(row.definition.timezone)
        definition = settle(self.name, job.definition, job.earlier, row.definition)
        return self._replace(definition=definition, earlier=None, in_zone=None)

    def apply(self, row: Row, now: int) -> Row:
        return definitions.register(
            row,
            self.settled(row).definition,
            self.arguments,
            now,
            replace=self.replace,
            paused=self.paused,
            last_run=self.last_run,
        )

    def apply_if_in_time(self, row: Row, now: int) -> Row:
        """Refuses a new one-off job that would never run. An import takes those, since they may have run."""
        schedule = self.definition.parsed_schedule
        if not row.is_job and self.last_run is None and schedule.after(now, now) is None:
            tick, grace_ms = (
                schedule.latest(now, now),
                self.definition.deadline_ms or definitions.ONE_OFF_GRACE_MS,
            )
            if tick is not None and now - tick >= grace_ms and schedule.latest(tick - 1, now) is None:
                late = format_duration((now - tick) // SECOND_MS * SECOND_MS)
                advice = "give a time that is still to come, or a deadline longer than that to run it late"
                raise invalid(self.name, "schedule", f"its time, {iso(tick)}, passed {late} ago: {advice}")
        return self.apply(row, now)


def read_registration(job: object, default_zone: str, *, keeps_zone: bool = False) -> Registration:
    """With `keeps_zone`, a job that exists stays in its zone unless `job` names one."""
    if not isinstance(job, Mapping):
        raise InvalidJob(f"a job is a dict with a name, a task and a schedule, not {type(job).__name__}")
    name = check_name(job.get("name"))
    job = spelled_out(name, job)
    job_options: dict[str, Any] = {key: job[key] for key in job.keys() - _KEYS}
    definition, options, earlier = define_both_ways(
        name, job.get("task"), job.get("schedule"), job.get("options"), job_options, default_zone
    )
    definitions.check_storable(name, definition)
    for flag in ("replace", "paused"):
        if job.get(flag) not in (None, True, False):
            raise invalid(name, flag, "use True or False")
    last_run = job.get("last_run_at")
    names_zone = job.get("timezone") is not None or (job.get("options") or {}).get("timezone") is not None
    return Registration(
        name,
        definition,
        encode_call(name, job.get("args"), job.get("kwargs"), options),
        bool(job.get("replace")),
        bool(job.get("paused")),
        None if last_run is None else checked(name, "last_run_at", instant, last_run, definition.timezone),
        earlier,
        partial(read_registration, dict(job)) if keeps_zone and not names_zone else None,
    )
