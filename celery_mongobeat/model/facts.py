"""What is recorded about runs and nodes. Times are the server's, in milliseconds."""

from typing import NamedTuple

from .rows import Row

SILENCE = 15_000  # A node that has not been seen for this long is not live.
FAILURES = ("error", "aborted", "lost")


class Sent(NamedTuple):
    """Beat's last word on a job. The worker's is kept apart, so that neither overwrites the other."""

    at: int
    tick: int
    id: str
    status: str
    error: str | None = None


class Ended(NamedTuple):
    """Of the runs that have ended, the one that started last."""

    started: int
    at: int
    run: str
    status: str
    tick: int | None = None
    duration: int | None = None
    error: str | None = None


class Skip(NamedTuple):
    at: int
    tick: int | None
    status: str
    reason: str
    run: str | None = None


class Listed(NamedTuple):
    """A row, with what has happened to its job."""

    row: Row
    state: str
    failing: bool  # Its latest result is a failure. That holds while the next run is queued or running.
    sent: Sent | None
    ended: Ended | None
    skip: Skip | None
    last_success: int | None
    token: int | None
    runs: int
    failures: int
    skipped: int
    missed: int


class Record(NamedTuple):
    """One document of history: a run, a span of unsent ticks, or a change to the job."""

    id: str
    job: str
    at: int
    status: str
    tick: int | None = None
    trigger: str | None = None
    task_id: str | None = None
    node: str | None = None
    worker: str | None = None
    started: int | None = None
    ended: int | None = None
    duration: int | None = None
    error: str | None = None
    reason: str | None = None
    ticks: int = 1
    first: int | None = None
    retries: int = 0
    attempt: str | None = None
    alive_until: int | None = None


class Attempt(NamedTuple):
    """One execution of a task's body."""

    id: str
    job: str
    run: str
    tick: int | None
    trigger: str
    task_id: str | None
    retries: int
    worker: str


class Outcome(NamedTuple):
    """How an attempt ended: ok, error, aborted, lost, skipped, retrying, or sent if it is queued again."""

    status: str
    duration: int | None = None
    error: str | None = None
    reason: str | None = None
    #: For a run that comes back, how long it keeps its place.
    place_for: int | None = None


class Presence(NamedTuple):
    """A node's own account of itself."""

    id: str
    host: str
    started: int
    seen: int
    skew: int
    version: str
    app: str
    broker: str
    roster: str
    revision: int  # Grows when the node has written definitions.
    guarded: bool
    lease: int
    warnings: tuple[str, ...]

    def is_live(self, now: int) -> bool:
        return now - self.seen < SILENCE
