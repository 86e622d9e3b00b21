"""What `reset` makes of a row that is damaged, or ahead of MongoDB's clock. No I/O."""

from typing import NamedTuple

from ..errors import InvalidJob
from ..schedules import iso
from ..states import Source, Trigger
from ..ticks.rows import Delayed, Row
from .definitions import with_times
from .removal import unregistered


class RepairPlan(NamedTuple):
    row: Row
    changes: tuple[str, ...]  # A sentence for each thing that was wrong. Without any, the row is as it was.
    may_repeat_until: int | None = None  # The ticks up to this may have been sent, and are sent again.


def plan_repair(found: Row, now: int, *, force: bool) -> RepairPlan:
    """With `force`, a stored job that is beyond repair is unregistered."""
    row, may_repeat_until = found._replace(damage=None), None
    changes = list(found.damage.notes if found.damage else ())
    if row.watermark > now:
        changes.append(f"Its last tick, {iso(row.watermark)}, lay in the future: the job goes on from now.")
        if row.ever_claimed:
            may_repeat_until = row.watermark
            changes.append("Ticks up to that time may have been sent already, and are sent again.")
        row = rewind(row, now)
    if row.source == Source.STORED and None in (row.definition, row.arguments):
        if not force:
            part = "definition" if row.definition is None else "call"
            raise InvalidJob(
                f"job {row.name!r}: its {part} is beyond repair: "
                "reset it with force, which removes the job and keeps its history, and register it again"
            )
        changes.append("It was beyond repair, and is unregistered: register it again.")
        row = unregistered(row, now)
    mended = woken(row, now)
    is_forgotten = row.source == Source.STORED and row.wake_at is None and mended.wake_at is not None
    if not changes and (is_forgotten or mended.due_at != row.due_at):
        changes.append("The time of its next tick was wrong, and is set again.")
    return RepairPlan(mended if changes else found, tuple(changes), may_repeat_until)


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
        delayed=Delayed(),
        ask_again_at=0,
        edit_priority_until=0,
        replaced_before=min(row.replaced_before, now),
    )
    return woken(rewound, now)


def woken(row: Row, now: int) -> Row:
    """Have the nodes plan the row afresh, though their own timers for it are far off."""
    row = with_times(row, now)
    return row._replace(wake_at=now) if row.source == Source.DECLARED else row
