"""The maintenance task of `remove_after`: stored jobs go once they have been finished for that long."""

from ..store import Store
from ..ticks.claims import Swap
from ..ticks.rows import Row
from ..timing import MINUTE_MS
from .removal import unregistered

_ROWS_AT_A_TIME = 200
_REASON = "it was finished, and its remove_after had passed"


def has_finished_jobs(store: Store, now: int) -> bool:
    return bool(store.listing.finished_to_remove(now, 1))


def remove_finished(store: Store, node: str, now: int) -> bool:
    """Returns whether there is more. A row that is edited meanwhile waits for the next time."""
    names = store.listing.finished_to_remove(now, _ROWS_AT_A_TIME)
    rows = store.rows.read_within(names, _ROWS_AT_A_TIME).values()
    pairs = [(row, new) for row in rows if (new := _next_step(row, now)) != row]
    outcomes = zip(pairs, store.claims.swap(pairs, now), strict=True)
    written = [new for (_, new), outcome in outcomes if outcome is Swap.WON]
    if removed := [(row.name, "unregistered", _REASON) for row in written if not row.is_job]:
        store.history.record_changes(removed, now)
    return bool(written) and len(names) == _ROWS_AT_A_TIME


def _next_step(row: Row, now: int) -> Row:
    """The count starts when a node first finds the job finished, whichever release claimed its last tick."""
    wait_ms = row.definition and row.definition.remove_after_ms
    if not wait_ms or row.due_at is not None or row.paused:
        return row
    if row.remove_at is None:
        return row._replace(remove_at=now + wait_ms)
    if row.remove_at > now:
        return row
    if row.pending or row.requests or row.busy_until() > now:
        return row._replace(remove_at=now + min(wait_ms, MINUTE_MS))
    return unregistered(row, now)
