"""A costly read that all callers share, so that any number of open pages cost MongoDB little."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_REST = 20  # A read's result serves for this many times as long as the read took.


class Paced(Generic[T]):
    def __init__(self, read: Callable[[], T], max_age_seconds: float) -> None:
        self._read, self._max_age_seconds = read, max_age_seconds
        self._lock = threading.Lock()
        self._last: tuple[T, float] | None = None  # The result, and when its read began.
        self._good_until = 0.0
        self._last_took = 0.0
        self._generation = 0

    def get(self) -> T:
        return self.get_with_age()[0]

    def get_with_age(self) -> tuple[T, int]:
        """The age is in milliseconds, as it was when this was called."""
        asked_at = time.monotonic()
        with self._lock:
            if (last := self._last) and time.monotonic() < self._good_until:
                return last[0], max(round((asked_at - last[1]) * 1000), 0)
            generation, start = self._generation, time.monotonic()
            value = self._read()
            end = time.monotonic()
            # One slow read only shows a short outage, after which the news matters most.
            usual, self._last_took = min(end - start, self._last_took), end - start
            # A read that began before a change may not have seen it.
            if generation == self._generation:
                self._last, self._good_until = (value, start), end + min(_REST * usual, self._max_age_seconds)
            return value, 0

    def forget(self) -> None:
        self._generation += 1
        self._last = None
