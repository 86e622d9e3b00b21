"""How often a node does something, and how much it takes on at once."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ..runtime import Runtime
from ..ticks.reading import SMALL_ROW_BYTES
from ..ticks.rows import Row
from ..timing import BATCH_MS, SECOND_MS

USUAL_BATCH = 250
_LARGEST_BATCH = 1500
_ROWS_PER_MS_OF_ROUND_TRIP = 40
_FIRST_BATCH = 64
#: A step that is slow at this size is slow for another reason, and a smaller batch would only starve jobs.
_SMALLEST_BATCH = 32
_ROUND_TRIPS_PER_STEP = 4
_GROWTH = 4
#: A job with a shorter period could miss a tick while it waits for a large batch.
_FREQUENT_MS = 5 * SECOND_MS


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


class BatchLimit:
    """The most rows that a batch may have.

    Each batch waits for MongoDB several times, so a node that is far away gets through a burst sooner in
    large ones. It takes those only while its claims are quick, and while it serves no frequent job.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._serves_frequent_job_until = 0.0
        self.rows = USUAL_BATCH

    def note_claim(self, claimed: Sequence[Row], took_ms: float, round_trip_ms: float) -> None:
        uptime = self._runtime.uptime()
        if any(0 < row.pace_ms < _FREQUENT_MS for row in claimed):
            self._serves_frequent_job_until = uptime + 2 * _FREQUENT_MS / SECOND_MS
        fits = len(claimed) * min(BATCH_MS / max(took_ms - round_trip_ms, 1), _GROWTH)
        pays = min(USUAL_BATCH + _ROWS_PER_MS_OF_ROUND_TRIP * round_trip_ms, _LARGEST_BATCH)
        may_grow = uptime >= self._serves_frequent_job_until
        self.rows = max(USUAL_BATCH, int(min(fits, pays))) if may_grow else USUAL_BATCH


class BatchSizer:
    """The size of batch that one step gets through in about `BATCH_MS`, well within a claim's ownership."""

    def __init__(self, runtime: Runtime, limit: BatchLimit) -> None:
        self._runtime, self._limit = runtime, limit
        self._size = _FIRST_BATCH

    @property
    def size(self) -> int:
        return min(self._size, self._limit.rows)

    def slow_down(self) -> None:
        self._size = max(_SMALLEST_BATCH, self.size // 4)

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
            grown = min(max(self.size, fits), _GROWTH * self.size)
            self._size = grown if took_ms <= BATCH_MS else min(self.size, fits)


def weight(rows: Iterable[Row]) -> int:
    """A row with large arguments counts as several."""
    return sum(1 + len(row.arguments or "") // SMALL_ROW_BYTES for row in rows)
