"""What the dashboard and the metrics read, beyond `Admin`."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

from ..client.admin import Admin
from ..client.reader import make_filter
from ..client.reporting import history_entry
from ..client.reports import HistoryEntry, JobInfo
from ..model.facts import Listed
from ..store.recent import recent_runs

T = TypeVar("T")

MAX_TROUBLED = 5

_PROBE_SECONDS = 2
_QUERY_SECONDS = 10
_REST = 20  # A scan's result serves for this many times as long as the scan took,
_MAX_AGE = 30  # and for this many seconds at most.


class Census(NamedTuple):
    counts: dict[str, int]  # By state, and "failing".
    troubled: list[JobInfo]  # The first few.
    has_more: bool


class Measured(NamedTuple):
    job: JobInfo
    failing: bool
    lateness: int  # In milliseconds.


class Paced(Generic[T]):
    """A costly read that all callers share, so that any number of open pages cost MongoDB little."""

    def __init__(self, read: Callable[[], T]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._last: tuple[T, float] | None = None
        self._generation = 0

    def get(self) -> T:
        with self._lock:
            if (last := self._last) and time.monotonic() < last[1]:
                return last[0]
            generation, start = self._generation, time.monotonic()
            value = self._read()
            end = time.monotonic()
            # A read that began before a change may not have seen it.
            if generation == self._generation:
                self._last = (value, end + min(_REST * (end - start), _MAX_AGE))
            return value

    def forget(self) -> None:
        self._generation += 1
        self._last = None


class Board(Admin):
    def __init__(self, app: Any, url: str | None, namespace: str | None) -> None:
        super().__init__(app, url=url, namespace=namespace, timeout=_QUERY_SECONDS)
        self.census = Paced(self._census)

    def probe(self) -> None:
        """Fail quickly if MongoDB is away. The queries that follow may then take their time."""
        with self._store.connection.call(_PROBE_SECONDS):
            self.now()

    def recent(self, names: Sequence[str], limit: int) -> dict[str, list[HistoryEntry]]:
        """The start of each job's `history`."""
        found, now = recent_runs(self._store.connection, names, limit), self._store.connection.now()
        return {name: [history_entry(record, now) for record in found.get(name, ())] for name in names}

    def measured(
        self, limit: int, *, source: str | None = None, troubled: bool = False, **filters: Any
    ) -> list[Measured]:
        """The first jobs that match, in name order. `filters` are prefix, state, after and search."""
        wanted = make_filter(**filters)._replace(source=source, troubled=troubled)

        def each() -> Iterator[Measured]:
            for page, scene in self._pages(wanted, limit):
                for listed, job in zip(page, self._describe(page, scene), strict=True):
                    yield Measured(job, listed.failing, _lateness(listed, scene.now))

        return list(islice(each(), limit))

    def _census(self) -> Census:
        counts = self.counts()
        any_troubled = counts["failing"] or counts["overdue"] or counts["invalid"]
        troubled = self.measured(MAX_TROUBLED + 1, troubled=True) if any_troubled else []
        return Census(counts, [each.job for each in troubled[:MAX_TROUBLED]], len(troubled) > MAX_TROUBLED)


def _lateness(listed: Listed, now: int) -> int:
    """How long the oldest tick that is due, jitter included, has waited to be sent."""
    if listed.state in ("paused", "invalid"):
        return 0
    row = listed.row
    waits = [item.at for item in row.pending if item.kind == "send"]
    return now - min([now, *waits, *([] if row.due is None else [row.due])])
