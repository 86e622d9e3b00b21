"""How often a node does something, and how much it takes on at once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..runtime import Runtime
from ..ticks.reading import SMALL_ROW_BYTES
from ..ticks.rows import Row
from ..timing import BATCH_MS, SECOND_MS

MAX_BATCH = 250
_FIRST_BATCH = 64
#: A step that is slow at this size is slow for another reason, and a smaller batch would only starve jobs.
_SMALLEST_BATCH = 32
_ROUND_TRIPS_PER_STEP = 4


class Every:
    """A timer that is due at first."""

    def __init__(self, runtime: Runtime, every_ms: float) -> None:
        self._runtime, self.every_ms = runtime, every_ms
        self._last: float | None = None

    def seconds_left(self) -> float:
        return 0 if self._last is None else self._last + self.every_ms / SECOND_MS - self._runtime.uptime()

    def is_due(self) -> bool:
        """If so, it starts again."""
        if self.seconds_left() > 0:
            return False
        self._last = self._runtime.uptime()
        return True

    def hurry(self) -> None:
        self._last = None


@dataclass
class Timing:
    count: int = 0


class BatchSizer:
    """The size of batch that one step gets through in about `BATCH_MS`, well within a claim's ownership."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.size = _FIRST_BATCH

    def slow_down(self) -> None:
        self.size = max(_SMALLEST_BATCH, self.size // 4)

    @contextmanager
    def timing(self, round_trip_ms: float) -> Iterator[Timing]:
        """Time a step. Its round trips do not count, since a smaller batch would need as many."""
        timing, began = Timing(), self._runtime.uptime()
        try:
            yield timing
        except Exception:
            self.slow_down()
            raise
        if timing.count:
            took_ms = (self._runtime.uptime() - began) * SECOND_MS - _ROUND_TRIPS_PER_STEP * round_trip_ms
            fits = max(_SMALLEST_BATCH, int(timing.count * BATCH_MS / max(took_ms, 1)))
            grown = min(max(self.size, fits), 4 * self.size, MAX_BATCH)
            self.size = grown if took_ms <= BATCH_MS else min(self.size, fits)


def weight(rows: Iterable[Row]) -> int:
    """A row with large arguments counts as several."""
    return sum(1 + len(row.arguments or "") // SMALL_ROW_BYTES for row in rows)
