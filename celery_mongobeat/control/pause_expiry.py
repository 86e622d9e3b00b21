"""The maintenance task that lifts pauses whose `until` has come."""

from ..db.connection import Connection
from ..log import fields, logger
from ..ticks.rows import Row
from .change import Change
from .editor import Editor, changed
from .pauses import lift_ended
from .queries import ControlQueries

_ROWS_PER_STEP = 500
_MAX_FOUND = 10_000  # More than a step takes, since damaged rows stay at the head of the index.


def lift_ended_pauses(db: Connection, node: str, now: int) -> bool:
    """Returns whether there are more."""
    queries, editor = ControlQueries(db), Editor(db, clock=lambda: now)
    names = queries.with_ended_pauses(now, _MAX_FOUND)
    for start in range(0, len(names), _ROWS_PER_STEP):
        step = names[start : start + _ROWS_PER_STEP]
        if lifted := changed(editor.edit(step, _lifted, retry=False, read=queries.without_arguments)):
            for name in (each.old.name for each in lifted):
                logger.info("A pause of job %r has ended.", name, extra=fields(name, node=node))
            return start + _ROWS_PER_STEP < len(names)
    return False


def _lifted(row: Row, now: int) -> Change:
    lifted = lift_ended(row, now)
    reasons = [each.reason for each in row.pauses if each.reason and each not in lifted.pauses]
    return Change(lifted, "resumed", ", ".join([*reasons, "the pause reached its end"]))
