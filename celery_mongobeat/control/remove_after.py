"""The maintenance task of `remove_after`: stored jobs go once they have been finished for that long."""

from ..db.connection import Connection
from ..ticks.rows import Row
from ..timing import MINUTE_MS
from .change import Change
from .editor import Editor, changed
from .queries import ControlQueries
from .removal import unregistered

_ROWS_AT_A_TIME = 200


def has_finished_jobs(db: Connection, now: int) -> bool:
    return bool(ControlQueries(db).finished_to_remove(now, 1))


def remove_finished(db: Connection, node: str, now: int) -> bool:
    """Returns whether there is more."""
    queries = ControlQueries(db)
    names = queries.finished_to_remove(now, _ROWS_AT_A_TIME)
    results = Editor(db, clock=lambda: now).edit(
        names, _next_step, retry=False, read=queries.without_arguments
    )
    return bool(changed(results)) and len(names) == _ROWS_AT_A_TIME


def _next_step(row: Row, now: int) -> Change:
    """The wait starts when a node first finds the job finished."""
    wait_ms = row.definition and row.definition.remove_after_ms
    if not wait_ms or row.due_at is not None or row.paused:
        return Change(row)
    if row.remove_at is None:
        return Change(row._replace(remove_at=now + wait_ms))
    if row.remove_at > now:
        return Change(row)
    if row.pending or row.requests or row.busy_until() > now:
        return Change(row._replace(remove_at=now + min(wait_ms, MINUTE_MS)))
    return Change(unregistered(row, now), "unregistered", "it was finished, and its remove_after had passed")
