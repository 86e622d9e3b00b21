"""Writes that no task waits for. One thread repeats them, however many an outage leaves."""

import os
import threading
from collections import deque
from collections.abc import Callable

from ..db.errors import StoreRefuses
from ..errors import StoreUnavailable
from ..log import logger
from ..runtime import Runtime
from ..timing import HEARTBEAT_RETRY_MS

MAX_WRITES = 10_000


class LateWrites:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._queues: dict[int, _Queue] = {}  # By process id: a fork copies a queue, but not its thread.

    def add(self, write: Callable[[], None], seconds: float) -> bool:
        """Repeat a write until it is answered, for `seconds` at most. False if too many are waiting."""
        queue = self._queues.setdefault(os.getpid(), _Queue(self._runtime))
        return queue.add(write, self._runtime.uptime() + seconds)


class _Queue:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._writes: deque[tuple[Callable[[], None], float]] = deque()
        self._lock = threading.Lock()  # Never held while anything waits.
        self._has_thread = False

    def add(self, write: Callable[[], None], until: float) -> bool:
        with self._lock:
            if len(self._writes) >= MAX_WRITES:
                return False
            self._writes.append((write, until))
            had_thread, self._has_thread = self._has_thread, True
        if not had_thread:
            self._runtime.spawn("late", self._work)
        return True

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._writes:
                    self._has_thread = False
                    return
            if not self._try_each():
                self._runtime.sleep(HEARTBEAT_RETRY_MS / 1000)

    def _try_each(self) -> bool:
        """Whether all went through. A write that fails goes to the back, so that it holds up no other."""
        all_written = True
        for _ in range(len(self._writes)):
            write, until = self._writes.popleft()
            try:
                if self._runtime.uptime() < until:
                    write()
            except StoreUnavailable as error:
                self._writes.append((write, until))
                all_written = False
                if not isinstance(error, StoreRefuses):
                    break
            except Exception:
                logger.exception("Cannot record the end of a run.")
        return all_written
