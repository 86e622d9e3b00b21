"""A job that someone asks to store, checked and ready for its row. No I/O."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import InvalidJob
from ..jobs.arguments import encode_call
from ..jobs.checks import check_name, checked, instant, invalid
from ..jobs.definition import Definition, define
from ..ticks.rows import Row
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

    def apply(self, row: Row, now: int) -> Row:
        return definitions.register(
            row,
            self.definition,
            self.arguments,
            now,
            replace=self.replace,
            paused=self.paused,
            last_run=self.last_run,
        )


def read_registration(job: object, default_zone: str) -> Registration:
    if not isinstance(job, Mapping):
        raise InvalidJob(f"a job is a dict with a name, a task and a schedule, not {type(job).__name__}")
    name = check_name(job.get("name"))
    job_options: dict[str, Any] = {key: job[key] for key in job.keys() - _KEYS}
    definition, options = define(
        name, job.get("task"), job.get("schedule"), job.get("options"), job_options, default_zone
    )
    definitions.check_storable(name, definition)
    for flag in ("replace", "paused"):
        if job.get(flag) not in (None, True, False):
            raise invalid(name, flag, "use True or False")
    last_run = job.get("last_run_at")
    return Registration(
        name,
        definition,
        encode_call(name, job.get("args"), job.get("kwargs"), options),
        bool(job.get("replace")),
        bool(job.get("paused")),
        None if last_run is None else checked(name, "last_run_at", instant, last_run, definition.timezone),
    )
