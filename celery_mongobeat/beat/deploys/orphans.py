"""A job that nodes have run without. When it is declared again, it waits for its next tick. No I/O."""

from collections.abc import Container

from ...control.definitions import with_times, with_unsent
from ...states import Catchup, SendStatus, Source
from ...ticks.misses import UNDECLARED
from ...ticks.owed_ticks import Owed
from ...ticks.rows import Row


def marked(row: Row, live_schedule_hashes: Container[str | None], now: int) -> Row:
    """Note that a node is live without the job. That tells its absence from an outage of all nodes."""
    if row.source != Source.DECLARED or row.schedule_hash in live_schedule_hashes or row.orphaned_at:
        return row
    return row._replace(orphaned_at=now, pool_wait=None)  # No node could use its turn.


def is_marked(row: Row) -> bool:
    """A node of 0.1.0 leaves the mark when it declares the job again. Its claims show that it has."""
    return row.orphaned_at > 0 and row.watermark <= max(row.orphaned_at, row.resumed_at)


def declared_again(row: Row, back_at: int, now: int) -> Row:
    """The ticks that were due before `back_at`, when this node came, are missed."""
    definition, row = row.definition, row._replace(orphaned_at=0)
    if definition is None or definition.catchup == Catchup.ALL or row.paused:
        return row
    owed, limit = Owed(row, definition), back_at - definition.jitter_delay_ms(row.name)
    row = with_unsent(row, SendStatus.MISSED, owed.cut(limit), UNDECLARED, now)
    owed.advance(limit)  # An `is_due` of the app's own counts from the watermark.
    return with_times(row._replace(watermark=owed.watermark, backlog=(*owed.aside, *row.requests)), now)
