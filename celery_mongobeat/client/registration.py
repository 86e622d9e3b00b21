"""Checks the arguments of `register`, and stores jobs in bulk."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import InvalidJob, MongobeatError, StoreUnavailable
from ..model import edits
from ..model.calls import encode_call
from ..model.jobs import Definition, check_name, checked, define, instant, invalid
from ..model.rows import Row
from ..store import Store

_REPLICATION_SECONDS = 0.01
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
#: The row before and after, or the refusal.
Edited = tuple[Row, Row] | MongobeatError


def edit_rows(store: Store, wanted: Sequence[tuple[str, Edit]], *, dry_run: bool = False) -> list[Edited]:
    """Apply each edit to its row, again if someone else got there first."""
    results: dict[int, Edited] = {}
    left = list(range(len(wanted)))
    patience = time.monotonic() + store.connection.timeout
    while left:
        rows = store.locks.read(wanted[index][0] for index in left)
        now = store.connection.now()  # After the read, so that it is past every tick that the row shows.
        swaps: dict[int, tuple[Row, Row]] = {}
        idle: dict[int, tuple[Row, Edited]] = {}
        for index in left:
            name, edit = wanted[index]
            if (row := rows.pop(name, None)) is None:
                continue  # The name came twice. Its second edit waits for the first.
            if change := _change(result := _apply(edit, row, now)):
                swaps[index] = change
            else:
                idle[index] = row, result
        outcomes = ["won"] * len(swaps) if dry_run else store.locks.swap(list(swaps.values()), now)
        results.update(
            pair for pair, outcome in zip(swaps.items(), outcomes, strict=True) if outcome == "won"
        )
        # An edit that writes nothing may rest on a write that timed out, which a failover can still undo.
        # Its answer stands only if it is the same without such writes.
        durable = store.locks.read((row.name for row, _ in idle.values()), durable=True) if idle else {}
        for index, (row, result) in idle.items():
            kept = durable[row.name]
            if kept.rev == row.rev or not _change(_apply(wanted[index][1], kept, now)):
                results[index] = result
        before, left = len(left), [index for index in left if index not in results]
        if len(left) < before:
            patience = time.monotonic() + store.connection.timeout
        elif time.monotonic() > patience:
            raise StoreUnavailable(f"job {wanted[left[0]][0]!r} did not settle in time: try again")
        elif idle:
            time.sleep(_REPLICATION_SECONDS)
    return [results[index] for index in range(len(wanted))]


def _apply(edit: Edit, row: Row, now: int) -> Edited:
    try:
        return InvalidJob(row.error) if row.unreadable else (row, edit(row, now))
    except MongobeatError as error:
        return error


def _change(result: Edited) -> tuple[Row, Row] | None:
    return result if isinstance(result, tuple) and result[0] != result[1] else None
