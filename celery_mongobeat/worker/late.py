"""Writes that MongoDB missed. One thread repeats them, however many an outage leaves."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from weakref import WeakKeyDictionary

from ..errors import StoreUnavailable
from ..store import Store
from .run import uptime

MAX_WRITES = 10_000
_PAUSE_SECONDS = 0.5


class _Queue:
    def __init__(self) -> None:
        self._writes: deque[tuple[Callable[[], None], float]] = deque()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, write: Callable[[], None], until: float) -> bool:
        with self._lock:
            if len(self._writes) >= MAX_WRITES:
                return False
            self._writes.append((write, until))
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._work, name="mongobeat-late", daemon=True)
                self._thread.start()
        return True

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._writes:
                    self._thread = None
                    return
                write, until = self._writes.popleft()
            try:
                if uptime() < until:
                    write()
            except StoreUnavailable:
                with self._lock:  # To the back, so that a write that is refused for good holds up no other.
                    self._writes.append((write, until))
                time.sleep(_PAUSE_SECONDS)


#: By process id too, as a fork copies the queue and its lock but not its thread.
_queues: WeakKeyDictionary[Store, dict[int, _Queue]] = WeakKeyDictionary()


def write_later(store: Store, write: Callable[[], None], seconds: float) -> bool:
    """Repeat a write until it is answered, for `seconds` at most. False if too many are waiting."""
    return _queues.setdefault(store, {}).setdefault(os.getpid(), _Queue()).add(write, uptime() + seconds)
