"""The signals that beat owes the app. They wait here, so that a slow receiver holds up no tick."""

from collections import deque
from collections.abc import Callable

from ...log import logger
from .executor import Executor, UserCall

_MAX_WAITING = 50_000
_MAX_AT_ONCE = 1000


class Signals:
    """Any thread adds. The loop's thread sends."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._waiting: deque[UserCall[object]] = deque()
        self._has_overflowed = False

    def add(self, job: str, send: Callable[[], object]) -> None:
        if len(self._waiting) < _MAX_WAITING:
            self._waiting.append(UserCall(job, "a receiver of its signal", send))
        elif not self._has_overflowed:
            self._has_overflowed = True
            logger.error("The receivers are %d signals behind, so they will miss some.", _MAX_WAITING)

    def send_some(self, seconds: float) -> bool:
        """Returns whether more can be sent at once. Those of a job whose code hangs wait for it."""
        calls = [self._waiting.popleft() for _ in range(min(len(self._waiting), _MAX_AT_ONCE))]
        self._executor.run(calls, seconds)
        self._waiting.extendleft(call for call in reversed(calls) if not call.has_begun)
        return bool(self._waiting) and any(call.has_begun for call in calls)
