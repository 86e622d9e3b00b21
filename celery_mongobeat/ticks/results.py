"""What a row remembers of its job's results. Times are MongoDB's, in milliseconds."""

from typing import NamedTuple

from ..states import RunStatus, SendStatus


class LastSend(NamedTuple):
    """The last send that beat finished. The worker's result is kept apart, so neither hides the other."""

    claimed_at: int
    tick: int
    id: str
    status: SendStatus
    error: str | None = None


class LastRun(NamedTuple):
    """Of the runs that have ended, the one that started last."""

    started: int
    ended: int
    run_id: str
    status: RunStatus
    tick: int | None = None
    duration_ms: int | None = None
    error: str | None = None
    unknown_task: bool = False  # It failed because the worker does not know its task.


class LastSkip(NamedTuple):
    at: int
    tick: int | None
    status: SendStatus
    reason: str
    run_id: str | None = None


class Results(NamedTuple):
    last_send: LastSend | None = None
    last_run: LastRun | None = None
    last_skip: LastSkip | None = None
    last_success: int | None = None
    token: int | None = None
    run_count: int = 0
    fail_count: int = 0
    failures_in_a_row: int = 0  # Of runs, backfills apart.
    skipped_count: int = 0
    missed_count: int = 0
