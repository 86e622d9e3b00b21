"""A row together with what the monitor knows of its job. Times are MongoDB's, in milliseconds."""

from typing import NamedTuple

from ..states import JobState, Trouble
from ..ticks.results import Results
from ..ticks.rows import Row


class Stall(NamedTuple):
    since: int
    hint: str  # The cause, and the next step.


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
    #: Look again at this time, or at this `fail_count`, even if the trouble stays the same.
    look_at: int | None = None
    look_at_failures: int | None = None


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
