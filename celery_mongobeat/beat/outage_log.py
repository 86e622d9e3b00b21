"""When this node could send nothing, and why. History gives that as the cause of the ticks it has missed."""

from collections import deque

from ..runtime import Runtime
from ..ticks.causes import Outage
from ..timing import SECOND_MS

_KEPT = 16


class OutageLog:
    """It keeps uptimes, since a node that starts in an outage does not know MongoDB's time yet."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._born = runtime, runtime.uptime()
        self._last_worked: dict[str, float] = {}
        self._open: dict[str, tuple[str, float]] = {}
        self._ended: deque[tuple[str, float, float]] = deque(maxlen=_KEPT)

    def note(self, part: str, failure: str | None) -> None:
        """An outage counts from when that part last worked, since it may take a timeout to notice."""
        if failure is not None:
            self._open.setdefault(part, (f"{part} {failure}", self._last_worked.get(part, self._born)))
            return
        self._last_worked[part] = uptime = self._runtime.uptime()
        if outage := self._open.pop(part, None):
            self._ended.append((*outage, uptime))

    def outages(self, now: int) -> list[Outage]:
        uptime = self._runtime.uptime()
        return [
            Outage(cause, now - int((uptime - since) * SECOND_MS), now - int((uptime - until) * SECOND_MS))
            for cause, since, until in (*self._ended, *((*each, uptime) for each in self._open.values()))
        ]
