"""The removal of a job, as a function from row to row. No I/O."""

from ..states import Source
from ..ticks.rows import Row, Upstream
from .definitions import with_upstream_runs_skipped
from .pauses import SKIP_REASON, lift_ended, with_owed_skipped


def unregistered(row: Row, now: int) -> Row:
    """Leave a tombstone. Deleting the row would let a slow node's upsert bring it back."""
    row = lift_ended(row, now)
    reason = SKIP_REASON if row.paused else "the job was unregistered"
    stopped = with_upstream_runs_skipped(with_owed_skipped(row, now, reason, now), reason, now)
    return Row(
        row.name,
        row.rev,
        Source.REMOVED,
        watermark=stopped.watermark,
        ever_claimed=row.ever_claimed,
        pending=tuple(send.cancel() for send in stopped.pending),
        cancels=row.cancels,  # The cancelled messages may still be in the broker.
        # The jobs that run after this one must learn of its end, and go on if it is registered again.
        downstream_seen_at=row.downstream_seen_at,
        upstream=None if row.downstream_seen_at is None else Upstream("", now),
        lease=row.lease,
        revoked_holder=row.revoked_holder,
    )


def purged(tombstone: Row) -> Row:
    """A node would write the tombstone's sends to history, under the job's name."""
    return tombstone._replace(is_purged=True, pending=())
