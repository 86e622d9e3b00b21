"""The maintenance task of `remove_after`: stored jobs go once they have been finished for that long."""

from collections.abc import Sequence

from ..db.connection import Connection
from ..nodes.registry import Nodes
from ..runs.history import History
from ..runs.records import Record
from ..states import RunStatus
from ..ticks.rows import Row
from ..timing import MINUTE_MS
from .change import Change
from .editor import Editor, changed
from .queries import ControlQueries
from .removal import unregistered

_ROWS_AT_A_TIME = 200
_RECORDS_READ = 20
_LONGEST_RECHECK_MS = 10 * MINUTE_MS


def remove_finished(db: Connection, node: str, now: int) -> bool:
    """Returns whether there is more."""
    queries = ControlQueries(db)
    # Rows first: a send leaves its row only when it is in history, so one of the two reads has it.
    if not (names := queries.finished_to_remove(now, _ROWS_AT_A_TIME)):
        return False
    rows = queries.without_arguments(names)
    records = History(db).recent([name for name in names if rows[name].remove_at is not None], _RECORDS_READ)
    guarded = any(each.guarded for each in Nodes(db).live(now))

    def next_step(row: Row, now: int) -> Change:
        return _next_step(row, records.get(row.name, ()), now, guarded=guarded)

    results = Editor(db, clock=lambda: now).edit(names, next_step, retry=False, read=lambda _: dict(rows))
    return bool(changed(results)) and len(names) == _ROWS_AT_A_TIME


def _next_step(row: Row, newest_first: Sequence[Record], now: int, *, guarded: bool) -> Change:
    """The wait starts when a node first finds the job finished, or later when its last run ends."""
    wait_ms = row.definition and row.definition.remove_after_ms
    if not wait_ms or row.due_at is not None or row.paused:
        return Change(row)
    if row.remove_at is None:
        return Change(row._replace(remove_at=now + wait_ms))
    if row.remove_at > now:
        return Change(row)
    run = _unfinished_run(newest_first, guarded=guarded)
    if run or row.pending or row.requests or row.busy_until() > now:
        # Any number of jobs may wait for a worker, so each is asked about less often as time passes.
        patience_ms = min((now - run.at) // 4, _LONGEST_RECHECK_MS) if run else 0
        return Change(row._replace(remove_at=now + max(min(wait_ms, MINUTE_MS), patience_ms)))
    last_end = max((record.ended for record in newest_first if isinstance(record.ended, int)), default=0)
    if last_end + wait_ms > now:
        return Change(row._replace(remove_at=last_end + wait_ms))
    return Change(unregistered(row, now), "unregistered", "it was finished, and its remove_after had passed")


def _unfinished_run(newest_first: Sequence[Record], *, guarded: bool) -> Record | None:
    """Without the guard, a run that is sent stays so for ever. One that a later run has overtaken is lost."""
    may_be_queued = guarded
    for record in newest_first:
        if record.status == "unregistered":  # What follows is of an earlier job of this name.
            return None
        is_queued = record.status == RunStatus.QUEUED and (may_be_queued or record.attempt is not None)
        if is_queued or record.status in (RunStatus.RUNNING, RunStatus.RETRYING):
            return record
        may_be_queued = may_be_queued and record.started is None
    return None
