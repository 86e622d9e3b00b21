"""What is recorded about runs. Times are MongoDB's, in milliseconds."""

from collections.abc import Mapping
from typing import NamedTuple

from ..states import RunStatus
from ..ticks.rows import Lease
from ..ticks.sends import is_live_run
from ..timing import START_MARK_MIN_MS

#: The status of a step that its run has stopped waiting for. A guarded worker may still start it.
UNFOLLOWED = "unfollowed"


class Record(NamedTuple):
    """One document of history: a run, a span of unsent ticks, or a change to the job."""

    id: str
    job_name: str
    at: int
    status: str  # A `RunStatus` once a worker has had the run, else a `SendStatus` or the kind of change.
    tick: int | None = None
    trigger: str | None = None
    task_id: str | None = None
    node: str | None = None
    worker: str | None = None
    started: int | None = None
    ended: int | None = None
    duration_ms: int | None = None
    error: str | None = None
    reason: str | None = None
    traceback: str | None = None
    tick_count: int = 1
    first_tick: int | None = None
    retries: int = 0
    attempt: str | None = None
    alive_until: int | None = None
    by: str | None = None  # Who made the change, or requested the run.
    send_status: str | None = None
    request: str = ""  # Of a backfill.
    eta: int | None = None  # No worker starts its message before this.
    steps: Mapping[str, int] | None = None  # By status.
    unfollowed: int = 0  # Tasks that the run has sent, and does not follow.
    has_steps: bool = False
    is_handed_over: bool = False  # Its first task has ended, and it lasts for as long as its steps do.
    steps_holder: str | None = None  # The id under which its steps hold the lease. No first task goes by it.

    @property
    def is_live(self) -> bool:
        return is_live_run(self.trigger, self.request)

    def as_attempt(self) -> "Attempt":
        """The attempt that has the run's start mark, for a node or a step that writes in its place."""
        attempt = Attempt(
            self.attempt or "", self.job_name, self.id, self.tick, self.trigger or "", None, 0, ""
        )
        return attempt._replace(request=self.request, sent_at=self.at or None)


class Position(NamedTuple):
    """A record's place in history, which is ordered by these three. A change has no tick, and comes first."""

    at: int
    tick: int | None
    id: str

    @classmethod
    def of(cls, record: Record) -> "Position":
        return cls(record.at, record.tick, record.id)

    def sort_key(self) -> tuple[int, bool, int, str]:
        return self.at, self.tick is not None, self.tick or 0, self.id


class Attempt(NamedTuple):
    """One execution of a task's body."""

    id: str
    job_name: str
    run_id: str
    tick: int | None
    trigger: str
    task_id: str | None
    retries: int
    worker: str
    acks_late: bool = False
    mark_kept_ms: int = START_MARK_MIN_MS  # How long its start mark outlasts it.
    pool: str | None = None
    request: str = ""  # Of a backfill.
    sent_at: int | None = None  # When its run was claimed. Its start mark tells.

    @property
    def is_live(self) -> bool:
        return is_live_run(self.trigger, self.request)


class Mark(NamedTuple):
    """MongoDB's answer to a start mark. The mark is the caller's if the record names the caller's attempt."""

    record: Record
    now: int
    has_begun: bool  # An earlier attempt of this run may have entered the task's body.


class LeaseAnswer(NamedTuple):
    """MongoDB's answer to a request for a lease."""

    lease: Lease | None
    token: int = 0
    replaced_before: int = 0
    max_hold_ms: int | None = None
    is_purged: bool = False  # The row is the tombstone of a job whose history was erased.

    def is_held_by(self, attempt: Attempt) -> bool:
        return self.lease is not None and self.lease.holder == attempt.id

    def is_held_by_run_of(self, attempt: Attempt) -> bool:
        return self.lease is not None and self.lease.run_id == attempt.run_id

    def is_held_by_sibling_of(self, attempt: Attempt) -> bool:
        """By another message of the same tick, which beat has fanned out."""
        return self.lease is not None and self.lease.takes_turns and self.lease.tick == attempt.tick

    def refusal(self, attempt: Attempt) -> str:
        return (
            f"the lease {attempt.job_name!r} is held by {self.lease.worker if self.lease else 'another run'}"
        )


class Outcome(NamedTuple):
    """How an attempt ended."""

    status: RunStatus
    duration_ms: int | None = None
    error: str | None = None
    reason: str | None = None
    #: For a run that comes back, how long it keeps its reservation.
    reserve_for_ms: int | None = None
    traceback: str | None = None
    unknown_task: bool = False
    unfollowed: int = 0
