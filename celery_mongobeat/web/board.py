"""What the dashboard and the metrics read."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from ..client.base import connection_of
from ..client.client import Client
from ..client.health import Health
from ..client.reader import Reader
from ..client.reports import JobInfo
from .probe import Probe
from .timeline import RANGES, timeline

T = TypeVar("T")

MAX_TROUBLED = 5
#: Counting by state looks at every job, so the dashboard does without when there are more.
MAX_COUNTED_BY_STATE = 5000

_QUERY_SECONDS = 10
_REST = 20  # A read's result serves for this many times as long as the read took,
_MAX_AGE = 30  # and for this many seconds at most.
_MAX_CENSUS_AGE = 5  # One slow read, such as the first, must not hide new trouble for long.


class Census(NamedTuple):
    counts: dict[str, int] | None  # By state, and "failing".
    troubled: list[JobInfo]  # The first few, and one more if there is one.
    trouble_counts: dict[str, int]  # By kind of trouble.
    warnings: list[str]


class Paced(Generic[T]):
    """A costly read that all callers share, so that any number of open pages cost MongoDB little."""

    def __init__(self, read: Callable[[], T], max_age: float = _MAX_AGE) -> None:
        self._read, self._max_age = read, max_age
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
                self._last = (value, end + min(_REST * (end - start), self._max_age))
            return value

    def forget(self) -> None:
        self._generation += 1
        self._last = None


class Board:
    def __init__(self, app: Any, url: str | None, namespace: str | None) -> None:
        self.client = Client(app, url=url, namespace=namespace, timeout=_QUERY_SECONDS)
        db = connection_of(self.client)
        self.settings, self.reader, self.health = db.settings, Reader(db), Health(db)
        self.probe = Probe(self.reader.now).check
        self.counts = Paced(self.reader.counts)
        self.census = Paced(self._census, _MAX_CENSUS_AGE)
        self.timelines = {
            key: Paced(partial(timeline, self.client, self.reader, key)) for key in (None, *RANGES)
        }

    def forget(self) -> None:
        """After a change, so that whoever made it sees it."""
        self.counts.forget()
        self.census.forget()
        for paced in self.timelines.values():
            paced.forget()

    def _census(self) -> Census:
        reader = self.reader
        return Census(
            None if reader.has_more_rows_than(MAX_COUNTED_BY_STATE) else reader.counts(),
            list(reader.jobs(limit=MAX_TROUBLED + 1, troubled=True)),
            reader.trouble_counts(),
            reader.cluster.warnings(reader.snapshot()),
        )
