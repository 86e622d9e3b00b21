"""Why a tick was still unsent when it was missed, as far as the node knows. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from .rows import Row


class Outage(NamedTuple):
    """A time in which this node could send nothing. Times are MongoDB's, in milliseconds."""

    cause: str  # Such as "the broker was unavailable".
    since: int
    until: int


def with_cause(reason: str, row: Row, due_at: int, outages: Sequence[Outage]) -> str:
    """`reason` names the rule by which a tick is missed. This puts in front of it what held the tick up."""
    if row.pool_wait is not None:  # It was not ready to be sent. Its deadline's reason names the pool.
        return reason
    if row.waits_for_lease:
        return f"it waited for the last run to end, and {reason}"
    cause = next((each.cause for each in outages if each.since <= due_at <= each.until), None)
    return reason if cause is None else f"{cause}, and {reason}"
