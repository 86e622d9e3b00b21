"""What a task sees of its lease."""

import logging
import threading
from collections.abc import Callable, MutableMapping
from datetime import datetime
from typing import Any

from ..errors import LeaseLost
from ..log import fields, logger
from ..runs.workflows.state import REACHED_MAX_HOLD
from ..runtime import SYSTEM, Runtime
from ..schedules import from_ms


class _Log(logging.LoggerAdapter[logging.Logger]):
    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        """The plain adapter throws the caller's `extra` away."""
        return msg, {**kwargs, "extra": {**(self.extra or {}), **(kwargs.get("extra") or {})}}


class Run:
    """A held lease. `aborted` turns true before anyone else can acquire it, and then stays true."""

    #: The name of the lease.
    name: str
    #: Greater for every later holder. Pass it to any system that must refuse a stale one.
    token: int
    #: The tick that the task was sent for, or None if it was called by hand.
    scheduled_at: datetime | None
    #: A logger whose records carry `job` and `tick`.
    log: "logging.LoggerAdapter[logging.Logger]"

    def __init__(
        self,
        name: str,
        token: int,
        tick: int | None,
        *,
        runtime: Runtime = SYSTEM,
        expires: float = float("inf"),
        limit: float = float("inf"),
        on_abort: Callable[[str], None] = lambda reason: None,
    ) -> None:
        self.name, self.token = name, token
        self.scheduled_at = None if tick is None else from_ms(tick)
        self.log = _Log(logger.getChild("run"), fields(name, tick))
        self._expires, self._limit, self._on_abort = expires, limit, on_abort
        self._reason: str | None = None
        self._slot: Run | None = None  # Of a run in a pool. It must stop when that is lost, too.
        self._runtime, self._event = runtime, runtime.event()
        self._lock = threading.RLock()  # Never held while anything waits.

    @property
    def aborted(self) -> bool:
        """Whether the run must stop. It needs neither MongoDB nor a turn of the heartbeat's thread."""
        with self._lock:
            now = self._runtime.uptime()
            late = self._reason is None and now >= min(self._expires, self._limit)
        if late:
            self._abort(REACHED_MAX_HOLD if now >= self._limit else "the lease could not be renewed in time")
        elif self._slot is not None and self._slot.aborted:
            self._abort("its slot in the pool could not be renewed in time")
        return self._reason is not None

    def check(self) -> None:
        """Raise `LeaseLost` if the run is aborted."""
        if self.aborted:
            raise self._error()

    def wait(self, seconds: float) -> bool:
        """Sleep, but no longer than until the run is aborted. Returns `aborted`."""
        end = self._runtime.uptime() + seconds
        while not self.aborted and (now := self._runtime.uptime()) < end:
            slot_expires = end if self._slot is None else self._slot._expires
            self._event.wait(min(end, self._expires, self._limit, slot_expires, now + 60) - now)
        return self.aborted

    def _error(self) -> LeaseLost:
        if not self.token:  # It is only the abort flag of a run that takes no lease.
            return LeaseLost(f"the run of {self.name!r} is aborted: {self._reason}")
        return LeaseLost(f"the lease {self.name!r} is lost: {self._reason}")

    def _extend(self, expires: float) -> None:
        """Only while the old deadline holds: someone may have seen it pass."""
        with self._lock:
            if self._runtime.uptime() < self._expires:
                self._expires = max(self._expires, expires)

    def _abort(self, reason: str) -> None:
        with self._lock:
            first, self._reason = self._reason is None, self._reason or reason
        if first:
            self._event.set()
            self._on_abort(reason)
