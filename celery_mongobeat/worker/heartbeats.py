"""The two threads of a run. They are apart, so that a slow heartbeat never makes a renewal late."""

from ..db.connection import Connection
from ..errors import StoreUnavailable
from ..runs.leases import Leases
from ..runs.records import Attempt
from ..runs.start_marks import StartMarks
from ..runtime import Event
from ..timing import HEARTBEAT_RETRY_MS, LEASE_WATCH_MS
from .run import Run


def own_deadline(asked: float, length_ms: int) -> float:
    """The uptime at which a holder stops trusting its lease.

    It counts from before the request, so it is earlier than the server's. The rest is for clock drift.
    """
    return asked + length_ms * 0.98 / 1000 - 0.002


def keep_lease(
    db: Connection, attempt: Attempt, run: Run, length_ms: int, renewed: float, done: Event
) -> None:
    """Renew every third of the length. In between, ask whether someone has released or replaced the run."""
    uptime, third, pause = db.runtime.uptime, length_ms / 3000, 0.0
    while True:
        renew_at, look_at = renewed + third, min(run._limit, uptime() + LEASE_WATCH_MS / 1000)
        if done.wait(max(min(renew_at, look_at) - uptime(), pause)) or run.aborted:
            return
        asked, pause = uptime(), 0.0
        try:
            if look_at < renew_at and asked < renew_at:
                holds = Leases(db).still_holds(attempt)
            elif holds := Leases(db).renew(attempt, length_ms):
                renewed = asked
                run._extend(own_deadline(asked, length_ms))
        except StoreUnavailable:
            pause = min(HEARTBEAT_RETRY_MS / 1000, third / 3)
            continue
        if not holds and not done.is_set():
            run._abort("it was released, replaced or deleted")


def keep_mark(db: Connection, attempt: Attempt, length_ms: int, done: Event) -> None:
    """Show every third of the length that the run's worker is alive."""
    third = pause = length_ms / 3000
    while not done.wait(pause):
        try:
            StartMarks(db).heartbeat(attempt, length_ms)
            pause = third
        except StoreUnavailable:
            pause = min(HEARTBEAT_RETRY_MS / 1000, third)
