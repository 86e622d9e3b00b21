"""Checks the arguments of `register`, and stores jobs in bulk."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from . import edits
from .calls import encode_call
from .errors import InvalidJob, MongobeatError, StoreUnavailable
from .jobs import Definition, check_name, checked, define, instant, invalid
from .rows import Row
from .store import Store

_KEYS = frozenset(
    {"name", "task", "schedule", "args", "kwargs", "options", "replace", "paused", "last_run_at"}
)


class Registration(NamedTuple):
    name: str
    definition: Definition
    call: str
    replace: bool
    paused: bool
    last_run: int | None

    def apply(self, row: Row, now: int) -> Row:
        return edits.register(
            row,
            self.definition,
            self.call,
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
    if definition.ticks.is_custom:
        raise invalid(
            name, "schedule", "one with its own is_due cannot be stored: declare it in beat_schedule"
        )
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


Edit = Callable[[Row, int], Row]


def edit_rows(
    store: Store, wanted: Sequence[tuple[str, Edit]], *, dry_run: bool = False
) -> list[tuple[Row, Row] | MongobeatError]:
    """Apply each edit to its row, again if someone else got there first. Gives the row before and after."""
    results: dict[int, tuple[Row, Row] | MongobeatError] = {}
    left = list(range(len(wanted)))
    patience = time.monotonic() + store.connection.timeout
    # An edit that seems to be made already may rest on a write that timed out and will be rolled back. So
    # the first read is durable. A lost swap has waited for the majority, and later reads can be the freshest.
    durable = True
    while left:
        rows = store.locks.read((wanted[index][0] for index in left), durable=durable)
        durable = False
        now = store.connection.now()  # After the read, so that it is past every tick that the row shows.
        swaps: dict[int, tuple[Row, Row]] = {}
        for index in left:
            name, edit = wanted[index]
            if (row := rows.pop(name, None)) is None:
                continue  # The name came twice. Its second edit waits for the first.
            try:
                if row.unreadable:
                    raise InvalidJob(row.error)
                if (new := edit(row, now)) != row:
                    swaps[index] = row, new
                else:
                    results[index] = row, row
            except MongobeatError as error:
                results[index] = error
        outcomes = ["won"] * len(swaps) if dry_run else store.locks.swap(list(swaps.values()), now)
        results.update(
            pair for pair, outcome in zip(swaps.items(), outcomes, strict=True) if outcome == "won"
        )
        before, left = len(left), [index for index in left if index not in results]
        if len(left) < before:
            patience = time.monotonic() + store.connection.timeout
        elif time.monotonic() > patience:
            raise StoreUnavailable(
                f"job {wanted[left[0]][0]!r} kept changing, and nothing was written: try again"
            )
    return [results[index] for index in range(len(wanted))]
