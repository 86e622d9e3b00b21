"""Which rows a node looks at next."""

import heapq
import random
import zlib
from collections.abc import Iterable

from ..store.locks import Waking

_YIELD = 2000  # How far back in the queue another node's share goes.


class Agenda:
    """Timers for the jobs that this node declares, and the last page that the index gave.

    It only sets an order, so it needs to be neither complete nor shared. When more is due than one batch
    holds, a frequent job goes before a rare one, and each node starts with its own share of the names, so
    that nodes seldom collide. It then helps with the rest, in an order of its own.
    """

    def __init__(self) -> None:
        self._timers: list[Waking] = []
        self._timer_of: dict[str, int] = {}
        self._found: list[Waking] = []
        self._ready_timers: list[tuple[float, str]] = []
        self._ready_found: list[tuple[float, str]] = []
        self._rank, self._nodes = 0, 1

    def share(self, rank: int, nodes: int) -> None:
        self._rank, self._nodes = rank, nodes

    def set(self, name: str, at: int, pace: int) -> None:
        """Look at this row then, unless a look is planned for earlier."""
        if at < self._timer_of.get(name, at + 1):
            self._timer_of[name] = at
            heapq.heappush(self._timers, Waking(at, pace, name))
            if len(self._timers) > 2 * len(self._timer_of) + 1000:
                self._timers = sorted(t for t in self._timers if self._timer_of.get(t.name) == t.at)

    def found(self, page: Iterable[Waking]) -> None:
        self._found, self._ready_found = sorted(page), []

    def next_time(self) -> int | None:
        if self._ready_timers or self._ready_found:
            return 0
        return min((heap[0].at for heap in (self._timers, self._found) if heap), default=None)

    def take(self, now: int, limit: int) -> list[str]:
        while self._timers and self._timers[0].at <= now:
            timer = heapq.heappop(self._timers)
            if self._timer_of.get(timer.name) == timer.at:
                del self._timer_of[timer.name]
                heapq.heappush(self._ready_timers, self._queued(timer))
        while self._found and self._found[0].at <= now:
            heapq.heappush(self._ready_found, self._queued(heapq.heappop(self._found)))
        names: dict[str, None] = {}
        timers, found = self._ready_timers, self._ready_found
        while len(names) < limit and (timers or found):
            queue = timers if timers and (not found or timers[0] < found[0]) else found
            names[heapq.heappop(queue)[1]] = None
        return list(names)

    def _queued(self, waking: Waking) -> tuple[float, str]:
        mine = self._nodes == 1 or zlib.crc32(waking.name.encode()) % self._nodes == self._rank
        return waking.at + waking.pace + (0 if mine else _YIELD * (1 + random.random())), waking.name
