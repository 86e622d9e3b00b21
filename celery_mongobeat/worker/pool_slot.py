"""A run's slot in its pool, as the run's worker holds it."""

from functools import partial

from ..db.connection import Connection
from ..errors import StoreUnavailable
from ..pools.slots import Slots
from ..runs.history import History
from ..runs.records import Attempt
from ..runs.workflows.state import WAITING
from ..runtime import Event
from ..timing import HEARTBEAT_RETRY_MS
from .heartbeats import own_deadline
from .lease_handle import Run


def hold_slot(db: Connection, attempt: Attempt, length_ms: int, waits_for_ms: int, done: Event) -> Run | None:
    """Start the run's slot, and renew it until `done`. None if the run has none, and none is free.

    Like a lease, the result is aborted before the slot can pass on, even if MongoDB is out of reach.
    """
    asked = db.runtime.uptime()
    if not _hold(db, attempt, length_ms, waits_for_ms):
        return None
    slot = Run(attempt.job_name, 0, attempt.tick, runtime=db.runtime, expires=own_deadline(asked, length_ms))
    if slot.aborted:
        raise StoreUnavailable("MongoDB is unavailable: it took longer to answer than the slot lasts")
    db.runtime.spawn("slot", partial(_keep, db, attempt, slot, length_ms, done))
    return slot


def _keep(db: Connection, attempt: Attempt, slot: Run, length_ms: int, done: Event) -> None:
    """It goes on after the slot was lost: while the task still runs, it should count if there is room."""
    third = pause = length_ms / 3000
    while not done.wait(pause):
        asked = db.runtime.uptime()
        try:
            if _hold(db, attempt, length_ms, 0):
                slot._extend(own_deadline(asked, length_ms))
            else:
                slot._abort("its slot had lapsed")
            pause = third
            if done.is_set():
                _free_if_ended(db, attempt)
        except StoreUnavailable:
            pause = min(HEARTBEAT_RETRY_MS / 1000, third / 3)


def _free_if_ended(db: Connection, attempt: Attempt) -> None:
    """The renewal may have landed after the run's end, and so have taken the slot again."""
    assert attempt.pool is not None
    record = History(db).get([attempt.run_id]).get(attempt.run_id)
    if record is None or (record.ended is not None and record.status not in WAITING):
        Slots(db).free(attempt.pool, [attempt.run_id])


def _hold(db: Connection, attempt: Attempt, length_ms: int, waits_for_ms: int) -> bool:
    assert attempt.pool is not None
    return Slots(db).hold(
        attempt.pool, attempt.run_id, attempt.job_name, length_ms, waits_for_ms=waits_for_ms
    )
