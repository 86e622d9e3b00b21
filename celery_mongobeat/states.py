"""The named states and choices. Each value is the text that MongoDB, headers and JSON hold."""

from enum import StrEnum


class SendStatus(StrEnum):
    """What became of a tick in beat. `ticks/sends.py` has the transitions."""

    PENDING = "send"  # Claimed, and not yet known to have reached the broker.
    SENT = "sent"  # The broker has the message.
    SKIPPED = "skipped"  # Not sent, on purpose.
    MISSED = "missed"  # Not sent, because it was too late.
    UNCONFIRMED = "unconfirmed"  # The broker may or may not have the message.
    ERROR = "error"  # The message could not be made, or the broker refused it.


class RunStatus(StrEnum):
    """What became of a run in a worker."""

    QUEUED = "sent"  # Back on the broker, to start later.
    RUNNING = "running"
    RETRYING = "retrying"
    OK = "ok"
    ERROR = "error"
    ABORTED = "aborted"  # It lost its lease.
    LOST = "lost"  # Its worker stopped, or fell silent.
    SKIPPED = "skipped"


FAILED_SENDS = (SendStatus.ERROR, SendStatus.UNCONFIRMED)
FAILED_RUNS = (RunStatus.ERROR, RunStatus.ABORTED, RunStatus.LOST)

#: The reason of the pause that `pause_after_failures` makes.
FAILURE_PAUSE = "too many failures in a row"


class JobState(StrEnum):
    ACTIVE = "active"
    PAUSED = "paused"
    OVERDUE = "overdue"  # A tick has waited too long for a node to send it.
    ORPHANED = "orphaned"  # No live node declares it.
    FINISHED = "finished"  # It has no more ticks.
    INVALID = "invalid"


class Trouble(StrEnum):
    FAILING = "failing"  # Its latest result is a failure.
    MISSED = "missed"  # Its newest tick was too late to be sent.
    STALLED = "stalled"  # Its runs do not start, or one is slow.
    OVERDUE = "overdue"
    INVALID = "invalid"


class Source(StrEnum):
    """Where a row's job comes from. A row that is only a lease has no source."""

    DECLARED = "declared"
    STORED = "stored"
    REMOVED = "removed"  # The row is a tombstone.


class Trigger(StrEnum):
    SCHEDULE = "schedule"
    MANUAL = "manual"
    BACKFILL = "backfill"


class Overlap(StrEnum):
    ALLOW = "allow"
    SKIP = "skip"
    WAIT = "wait"
    REPLACE = "replace"


class Follow(StrEnum):
    """How far a run reaches."""

    TASK = "task"
    STEPS = "steps"  # All that continues its task: chains, chords, links and replacements.
    CHILDREN = "children"  # Also each task that it sends, and theirs.


class Catchup(StrEnum):
    LATEST = "latest"
    ALL = "all"
