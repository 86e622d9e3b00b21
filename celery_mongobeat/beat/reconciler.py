"""Walks a node's declared jobs, to define their rows, set their timers and bring back deleted ones."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice

from ..runtime import Runtime

_SWEEP_SECONDS = 5.0
_SWEEP_NAMES = 500


class Reconciler:
    """A full pass on request, as fast as the loop has room, and between passes a slow sweep."""

    def __init__(self, names: Sequence[str], runtime: Runtime) -> None:
        self._names, self._runtime = names, runtime
        self._pass: Iterator[str] | None = iter(names)
        self._again = False
        self._sweep = cycle(names)
        self._swept = self._runtime.uptime()

    @property
    def running(self) -> bool:
        return self._pass is not None and bool(self._names)

    def request(self) -> None:
        if self._pass is None:
            self._pass = iter(self._names)
        else:
            self._again = True

    def is_due(self) -> bool:
        return bool(self._names) and (self.running or self._runtime.uptime() - self._swept > _SWEEP_SECONDS)

    def take(self, limit: int) -> list[str]:
        if not self.is_due():
            return []
        self._swept = self._runtime.uptime()
        if self._pass is None:
            return list(islice(self._sweep, min(limit, _SWEEP_NAMES, len(self._names))))
        names = list(islice(self._pass, limit))
        if len(names) < limit:
            self._pass, self._again = iter(self._names) if self._again else None, False
        return names
