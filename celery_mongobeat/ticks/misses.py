"""Notes on a row that its job's newest tick was missed, in the claim that finds it so. No I/O."""

from ..jobs.definition import Definition
from ..states import SendStatus, Trigger
from .rows import Miss, Row
from .sends import Send
from .spans import span_of

#: The reason for the ticks of a time in which the app did not have the job. Nobody wanted those.
UNDECLARED = "no live node declared the job"


def with_miss_noted(row: Row, definition: Definition, horizon: int) -> Row:
    """`row` is as the planner has left it. The job's ticks up to `horizon` have come."""
    miss = row.miss
    for send in row.pending:
        if (miss and send.tick <= miss.tick) or send.reason == UNDECLARED:
            continue
        if send.is_pending and send.is_live:
            miss = None
        elif send.status is SendStatus.MISSED and _is_newest(send, row, definition, horizon):
            in_a_row = send.tick_count + (miss.in_a_row if miss else 0)
            miss = Miss(send.tick, send.claimed_at, in_a_row, send.reason or "")
    return row if miss is row.miss else row._replace(miss=miss)


def _is_newest(send: Send, row: Row, definition: Definition, horizon: int) -> bool:
    """A tick that gave way to a later one is no trouble, as long as the job goes on with that one."""
    if send.trigger != Trigger.SCHEDULE or any(each.tick > send.tick for each in row.pending):
        return False
    is_custom = definition.parsed_schedule.is_custom  # Its ticks are known only once they are claimed.
    return is_custom or span_of(definition, row.anchor, send.tick).last(horizon) is None
