"""The server's time, as a node knows it."""

import time
from collections.abc import Callable

_STEP = 2000


class ServerClock:
    """The last reading plus monotonic time since. The host's wall clock plays no part."""

    def __init__(self) -> None:
        self._offset: float | None = None
        self.stepped_back: tuple[int, int] | None = None  # When that was noticed, and by how much.

    def exact(self) -> float:
        assert self._offset is not None
        return time.monotonic() * 1000 + self._offset

    def now(self) -> int:
        return int(self.exact())

    def skew(self) -> int:
        """How far the host's wall clock is ahead."""
        return int(time.time() * 1000) - self.now()

    def sync(self, read: Callable[[], int]) -> None:
        asked = time.monotonic() * 1000
        reading = read()
        # The server read its clock at some moment of the round trip. The low bound is never early.
        low, high = reading - time.monotonic() * 1000, reading + 1 - asked
        if self._offset is not None and self._offset > high + _STEP:
            self.stepped_back = reading, int(self._offset - high)
        # A slow answer says little, so an estimate that it does not contradict is kept.
        self._offset = self._offset if self._offset is not None and low <= self._offset <= high else low
