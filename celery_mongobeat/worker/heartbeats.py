"""The two threads of a run. They are apart, so that a slow heartbeat never makes a renewal late."""

from collections.abc import Callable

from ..errors import StoreUnavailable
from ..runs.workflows.state import LEASE_GONE
from ..runtime import Event, Runtime
from ..timing import HEARTBEAT_RETRY_MS, LEASE_WATCH_MS
from .lease_handle import Run


def own_deadline(asked: float, length_ms: int) -> float:
    """The uptime at which a holder stops trusting its lease.

    It counts from before the request, so it is earlier than the server's. The rest is for clock drift.
    """
    return asked + length_ms * 0.98 / 1000 - 0.002


def keep_lease(
    run: Run,
    length_ms: int,
    renewed: float,
    done: Event,
    renew: Callable[[], bool],
    still_holds: Callable[[], bool],
) -> None:
    """Renew every third of the length. In between, ask whether someone has released or replaced the run."""
    uptime, third, pause = run._runtime.uptime, length_ms / 3000, 0.0
    while True:
        renew_at, look_at = renewed + third, min(run._limit, uptime() + LEASE_WATCH_MS / 1000)
        if done.wait(max(min(renew_at, look_at) - uptime(), pause)) or run.aborted:
            return
        asked, pause = uptime(), 0.0
        try:
            if look_at < renew_at and asked < renew_at:
                holds = still_holds()
            elif holds := renew():
                renewed = asked
                run._extend(own_deadline(asked, length_ms))
        except StoreUnavailable:
            pause = min(HEARTBEAT_RETRY_MS / 1000, third / 3)
            continue
        if not holds and not done.is_set():
            run._abort(LEASE_GONE)


def keep_mark(
    runtime: Runtime, length_ms: int, limit: float, done: Event, heartbeat: Callable[[], None]
) -> bool:
    """Show every third of the length that the run's worker is alive. True if `limit` came first."""
    third = pause = length_ms / 3000
    while not done.wait(max(0, min(pause, limit - runtime.uptime()))):
        if runtime.uptime() >= limit:
            return True
        try:
            heartbeat()
            pause = third
        except StoreUnavailable:
            pause = min(HEARTBEAT_RETRY_MS / 1000, third)
    return False
