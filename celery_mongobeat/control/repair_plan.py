"""What `reset` makes of a row that is damaged, or ahead of MongoDB's clock. No I/O."""

from ..states import Source, Trigger
from ..ticks.rows import Row
from .definitions import with_times


def rewind(row: Row, now: int) -> Row:
    """Bring back to the present whatever a wrong clock, or a wrong last run, has put in the future."""
    if row.watermark <= now:
        return row
    spans = (
        span._replace(until=min(span.until, now)) if span.trigger == Trigger.SCHEDULE else span
        for span in row.backlog
    )
    rewound = row._replace(
        watermark=now,
        anchor=min(row.anchor, now),
        backlog=tuple(span for span in spans if span.first() is not None),
        ask_again_at=0,
        edit_priority_until=0,
        replaced_before=min(row.replaced_before, now),
    )
    return woken(rewound, now)


def woken(row: Row, now: int) -> Row:
    """Have the nodes plan the row afresh, though their own timers for it are far off."""
    row = with_times(row, now)
    return row._replace(wake_at=now) if row.source == Source.DECLARED else row
