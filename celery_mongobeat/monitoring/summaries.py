"""A row together with what the monitor knows of its job. Times are MongoDB's, in milliseconds."""

from typing import NamedTuple

from ..states import JobState, Trouble
from ..ticks.failures import FailureNote
from ..ticks.results import Results
from ..ticks.rows import Row


class Stall(NamedTuple):
    since: int
    hint: str  # The cause, and the next step.
    run_id: str | None = None  # The run that is slow, if that is the cause.


class Review(NamedTuple):
    """The row as the monitor last reviewed it. The indexes of `db/layout.py` are built on these."""

    facts: frozenset[str] = frozenset()
    is_orphaned: bool = False
    is_failed: bool = False  # It is a job, and its latest result is a failure.
    is_grave: bool = False  # Its trouble fails `health`.
    wants_each_result: bool = False  # Another result may change something, though the facts stay the same.


class AlertState(NamedTuple):
    """What the nodes last saw of a job's trouble, and what they have told of it."""

    id: str = ""  # Random for each write. Empty if the row has none.
    trouble: Trouble | None = None
    since: int = 0  # When that trouble, or the calm, began.
    told: Trouble | None = None  # An alert has gone out for this, and none yet for its end.
    episodes: int = 0  # Such alerts, since the job was last well for long.
    is_paused: bool = False  # By `pause_after_failures`.
    is_damaged: bool = False  # MongoDB cannot tell that by itself.
    pause_after_failures: int | None = None  # The option as it was.
    look_at: int | None = None  # Look again at this time, even if nothing changes.
    look_at_failures: int | None = None  # The `fail_count` from which there is something new to decide.
    review: Review | None = None  # None if a node of 0.1.0 has written the state.
    told_as: tuple[str, ...] = ()  # The `job_digest` of each earlier name under which `told` has gone out.


class Summary(NamedTuple):
    """A row, with what has happened to its job."""

    row: Row
    state: JobState
    failing: bool  # Its latest result is a failure. That holds while the next run is queued or running.
    results: Results
    trouble: Trouble | None = None
    stall: Stall | None = None
    check_at: int | None = None  # When a node should see whether its runs start.
    alert_state: AlertState = AlertState()
    facts: frozenset[str] = frozenset()  # The names of those of `FACTS` that hold.
    is_orphaned: bool = False  # Even if its state is another.
    untold: FailureNote | None = None  # A failure that is owed an alert.
    untold_requests: tuple[FailureNote, ...] = ()  # The first failure of each such backfill.

    @property
    def is_grave(self) -> bool:
        """Whether its trouble fails `health`. A job's own errors do not, nor the miss of its last tick."""
        if self.trouble == Trouble.FAILING:
            return self.results.last_run is not None and self.results.last_run.unknown_task
        return self.row.due_at is not None if self.trouble == Trouble.MISSED else self.trouble is not None
