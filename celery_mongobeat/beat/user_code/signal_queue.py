"""Sends `tick_sent` and `tick_skipped` from a thread of their own, so that no receiver holds up a tick."""

import threading
from collections import deque
from collections.abc import Callable

from ...log import fields, logger
from ...runtime import Runtime
from .executor import Executor, UserCall

_MAX_WAITING = 50_000
_MAX_AT_ONCE = 1000
_STEP_SECONDS = 0.25


class SignalQueue:
    """Any thread adds. A receiver that hangs holds up only the later signals of its own job."""

    def __init__(self, runtime: Runtime, prepare_thread: Callable[[], object]) -> None:
        self._runtime, self._executor = runtime, Executor(runtime, prepare_thread)
        self._waiting: deque[UserCall[object]] = deque()
        self._lock = threading.Lock()  # Never held while waiting, or in users' code.
        self._idle = runtime.event()
        self._idle.set()
        self._has_overflowed = False
        self._reported_hangs: set[str] = set()

    def add(self, job: str, send: Callable[[], object]) -> None:
        if len(self._waiting) >= _MAX_WAITING:
            if not self._has_overflowed:
                self._has_overflowed = True
                logger.error("The receivers are %d signals behind, so they will miss some.", _MAX_WAITING)
            return
        with self._lock:
            self._waiting.append(UserCall(job, "a receiver of its signal", send))
            was_idle = self._idle.is_set()
            self._idle.clear()
        if was_idle:
            self._runtime.spawn("signals", self._send_all)

    def flush(self, seconds: float) -> None:
        """When the node stops: give the receivers this long to catch up."""
        self._idle.wait(seconds)

    def _send_all(self) -> None:
        while calls := self._take():
            self._executor.run(calls, _STEP_SECONDS)
            self._waiting.extendleft(call for call in reversed(calls) if not call.has_begun)
            self._report_hangs()
            if not any(call.has_begun for call in calls):
                self._runtime.sleep(_STEP_SECONDS)

    def _take(self) -> list[UserCall[object]]:
        """The next signals. Those of a job whose receiver hangs go to the back, in their order."""
        hung = self._executor.abandoned_calls
        with self._lock:
            if not self._waiting:
                self._idle.set()
            if hung:
                in_order = sorted(self._waiting, key=lambda call: call.job in hung)
                self._waiting.clear()
                self._waiting.extend(in_order)
            return [self._waiting.popleft() for _ in range(min(len(self._waiting), _MAX_AT_ONCE))]

    def _report_hangs(self) -> None:
        hung = self._executor.abandoned_calls
        for job in hung.keys() - self._reported_hangs:
            logger.error("Job %r: %s", job, hung[job].describe_hang(), extra=fields(job))
        self._reported_hangs = set(hung)
