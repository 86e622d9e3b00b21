"""Which rows a node looks at next."""

import heapq
import zlib
from collections import defaultdict
from collections.abc import Iterable
from random import Random

from ..ticks.reading import Waking

_OTHERS_SHARE_MS = 2000  # How far back in its lane another node's share goes.
#: A node takes the rows of a page this long in groups, and gives other nodes a head start on their shares.
_CROWDED_PAGE = 50
_GROUP_MS, _OTHERS_HEAD_START_MS = 50, 100
_UNFINISHED, _TIMER, _FOUND, _LARGE = range(4)

#: A class of paces, and where its rows came from.
_Lane = tuple[int, int]


class DueQueue:
    """Timers for the jobs that this node declares, and the last page that the index gave.

    It only sets an order, so it needs to be neither complete nor shared. Due rows queue in lanes by their
    pace, and the lanes take turns: however long a burst of hourly jobs lasts, it holds up no frequent job,
    nor the other way round. In a lane each node starts with its own share of the names, so that nodes
    seldom collide. It then helps with the rest, in an order of its own.
    """

    def __init__(self, random: Random) -> None:
        self._random = random
        self._timers: list[Waking] = []
        self._timer_of: dict[str, int] = {}
        self._found: list[Waking] = []
        self._lanes: dict[_Lane, list[tuple[float, str]]] = defaultdict(list)
        self._large: set[str] = set()
        self._last: _Lane = (-1, 0)
        self._rank, self._nodes = 0, 1
        #: Roughly how much of this node's share of the last page it has not taken yet.
        self.share_left = 0

    @property
    def timers(self) -> int:
        return len(self._timer_of)

    def share(self, rank: int, nodes: int) -> None:
        self._rank, self._nodes = rank, nodes

    def set(self, name: str, at: int, pace_ms: int) -> None:
        """Look at this row then, unless a look is planned for earlier."""
        if at < self._timer_of.get(name, at + 1):
            self._timer_of[name] = at
            heapq.heappush(self._timers, Waking(at, pace_ms, name))
            if len(self._timers) > 2 * len(self._timer_of) + 1000:
                self._timers = sorted(t for t in self._timers if self._timer_of.get(t.name) == t.at)

    def put_back(self, name: str, now: int) -> None:
        """Rows that were too large for a batch wait in a lane of their own, where they hold up no other."""
        if name not in self._large:
            self._large.add(name)
            heapq.heappush(self._lanes[0, _LARGE], (now, name))

    def found(self, page: Iterable[Waking]) -> None:
        """Replace the last page."""
        rows = list(page)
        self._found = sorted(map(self._grouped, rows) if len(rows) >= _CROWDED_PAGE else rows)
        self.share_left = len(self._found) // self._nodes
        for lane in [lane for lane in self._lanes if lane[1] == _FOUND]:
            del self._lanes[lane]

    def unfinished(self, names: Iterable[str]) -> None:
        """Replace the rows with a send to take over."""
        self._lanes.pop((0, _UNFINISHED), None)
        for name in names:
            self._queue(Waking(0, 0, name), _UNFINISHED)

    def next_time(self) -> int | None:
        if self._lanes:
            return 0
        return min((heap[0].at for heap in (self._timers, self._found) if heap), default=None)

    def take(self, now: int, limit: int) -> list[str]:
        """The next due rows, the frequent ones first."""
        while self._timers and self._timers[0].at <= now:
            timer = heapq.heappop(self._timers)
            if self._timer_of.get(timer.name) == timer.at:
                del self._timer_of[timer.name]
                self._queue(timer, _TIMER)
        while self._found and self._found[0].at <= now:
            self._queue(heapq.heappop(self._found), _FOUND)
        taken: dict[str, _Lane] = {}
        while self._lanes and len(taken) < limit:
            # From where the last batch stopped, since a batch may hold fewer names than there are lanes.
            lanes = sorted(self._lanes)
            self._last = lane = next((lane for lane in lanes if lane > self._last), lanes[0])
            queue = self._lanes[lane]
            for _ in range(min(len(queue), max(1, (limit - len(taken)) // len(lanes)))):
                name = heapq.heappop(queue)[1]
                taken[name] = lane
                if lane[1] == _LARGE:
                    self._large.remove(name)
                self.share_left -= lane[1] == _FOUND
            if not queue:
                del self._lanes[lane]
        return sorted(taken, key=taken.__getitem__)

    def _grouped(self, waking: Waking) -> Waking:
        """Of rows that fall due one after the other, every node would otherwise read and claim each alone."""
        if self._timer_of.get(waking.name) == waking.at:
            return waking  # Its timer brings it on time anyway, so it would be read twice.
        wait_ms = -waking.at % _GROUP_MS + (0 if self._is_mine(waking.name) else _OTHERS_HEAD_START_MS)
        return waking._replace(at=waking.at + wait_ms) if wait_ms else waking

    def _is_mine(self, name: str) -> bool:
        return self._nodes == 1 or zlib.crc32(name.encode()) % self._nodes == self._rank

    def _queue(self, waking: Waking, origin: int) -> None:
        is_mine = self._is_mine(waking.name)
        place = waking.at + (0 if is_mine else _OTHERS_SHARE_MS * (1 + self._random.random()))
        heapq.heappush(self._lanes[int(waking.pace_ms).bit_length(), origin], (place, waking.name))
