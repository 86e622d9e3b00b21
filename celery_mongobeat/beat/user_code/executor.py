"""Runs users' code where stock beat would, and goes on without it when it hangs.

Apps keep things in the thread that imported them, such as Django's connections or Flask's context. So users'
code runs on the thread that calls `Scheduler.tick`, one call at a time, and the loop runs on another. Python
cannot end a call that hangs. Such a call keeps its thread, and a stand-in thread with a copy of the context
variables makes the calls behind it.
"""

import contextvars
import math
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from ...celery_compat.frames import innermost_app_frame
from ...runtime import Event, Runtime
from ...timing import SECOND_MS, USER_CODE_WAIT_MS

T = TypeVar("T")

MAX_ABANDONED_CALLS = 256
_WAIT_SECONDS = USER_CODE_WAIT_MS / SECOND_MS
#: Jobs often hang together, as on one database. After the first, the others get only this long.
_SHORT_WAIT_SECONDS = 0.05
_SHORT_WAIT_LASTS_SECONDS = 5.0


class UserCall(Generic[T]):
    """One call of a job's code. It is done, still running, or was never begun."""

    value: T
    error: BaseException | None = None
    has_begun = is_done = False
    began = 0.0
    thread = 0

    def __init__(self, job: str, purpose: str, function: Callable[[], T]) -> None:
        self.job, self.purpose, self.function = job, purpose, function

    def describe_hang(self) -> str:
        frame = sys._current_frames().get(self.thread)
        place = None if frame is None else innermost_app_frame(traceback.walk_stack(frame))
        return f"{self.purpose} hangs" + (f" at {place}" if place else "")


class _Request:
    def __init__(
        self, calls: Sequence[UserCall[Any]], seconds: float, ends_at: float, settled: Event
    ) -> None:
        self.calls, self.seconds, self.ends_at, self.settled = deque(calls), seconds, ends_at, settled
        self.deadline: float | None = None


class Executor:
    def __init__(self, runtime: Runtime, prepare_stand_in: Callable[[], object]) -> None:
        self._runtime, self._prepare_stand_in = runtime, prepare_stand_in
        self._lock = threading.Lock()  # Never held while waiting, or in users' code.
        self._requests: deque[_Request] = deque()
        self._runner: object | None = None  # Stands for the thread that takes the next call.
        self._current: UserCall[Any] | None = None
        self._host_is_idle = False
        self._host_runner: object | None = None
        self._wake_host = runtime.event()
        self._context = contextvars.copy_context()
        self._short_wait_until = 0.0
        self._abandoned_calls: tuple[UserCall[Any], ...] = ()

    @property
    def abandoned_calls(self) -> dict[str, UserCall[Any]]:
        """By job, the calls that were abandoned and have not returned."""
        return {call.job: call for call in self._abandoned_calls if not call.is_done}

    @property
    def is_full(self) -> bool:
        """Whether so many calls hang, each on a thread, that no more are made."""
        return (
            len(self._abandoned_calls) >= MAX_ABANDONED_CALLS
            and len(self.abandoned_calls) >= MAX_ABANDONED_CALLS
        )

    def has_abandoned_call(self, job: str) -> bool:
        return any(call.job == job and not call.is_done for call in self._abandoned_calls)

    @property
    def host_is_stuck(self) -> bool:
        return self._host_runner is not None and self._host_runner is not self._runner

    def host(self, work: Callable[[], T]) -> T:
        """Do the work on another thread, and lend this one to users' code until it is done."""
        self._context, self._host_is_idle = contextvars.copy_context(), True
        ended: list[bool] = []

        def work_and_wake() -> T:
            try:
                return work()
            finally:
                ended.append(True)
                self._wake_host.set()

        future = self._runtime.submit("loop", work_and_wake)
        try:
            while not ended:
                self._wake_host.wait()
                self._wake_host.clear()
                if self._host_runner is not None:
                    self._serve(self._host_runner)
        finally:
            self._host_is_idle = False
        return future.result()

    def run(self, calls: Sequence[UserCall[Any]], seconds: float, wait_seconds: float = math.inf) -> None:
        """Make the calls in order. Begin none after `seconds`, nor one of a job with an abandoned call.

        A call that is running after `wait_seconds` is left behind, however recently it began.
        """
        if not calls:
            return
        request = _Request(calls, seconds, self._runtime.uptime() + wait_seconds, self._runtime.event())
        with self._lock:
            self._requests.append(request)
        self._supervise()
        while not request.settled.wait(_SHORT_WAIT_SECONDS):
            self._supervise()

    def _supervise(self) -> None:
        """Leave behind a call that takes too long, and see that some thread serves the requests."""
        with self._lock:
            now, current = self._runtime.uptime(), self._current
            limit = _SHORT_WAIT_SECONDS if now < self._short_wait_until else _WAIT_SECONDS
            is_out_of_time = any(now > request.ends_at for request in self._requests)
            if current and not current.is_done and (now - current.began > limit or is_out_of_time):
                self._abandoned_calls = (*self.abandoned_calls.values(), current)
                self._runner = self._current = None
                if now - current.began > _WAIT_SECONDS:
                    self._short_wait_until = now + _SHORT_WAIT_LASTS_SECONDS
            elif current is None and self._abandoned_calls:
                self._abandoned_calls = tuple(self.abandoned_calls.values())
            if self._runner is not None or not self._requests:
                return
            runner = self._runner = object()
            if use_host := self._host_is_idle:
                self._host_is_idle, self._host_runner = False, runner
        if use_host:
            self._wake_host.set()
        else:
            self._runtime.spawn("stand-in", lambda: self._context.copy().run(self._stand_in, runner))

    def _stand_in(self, runner: object) -> None:
        self._prepare_stand_in()
        self._serve(runner)

    def _serve(self, runner: object) -> None:
        while (call := self._next_call(runner)) is not None:
            try:
                call.value = call.function()
            except (Exception, SystemExit) as error:
                call.error = error
            call.is_done = True

    def _next_call(self, runner: object) -> UserCall[Any] | None:
        with self._lock:
            while self._runner is runner and self._requests:
                request, now = self._requests[0], self._runtime.uptime()
                request.deadline = request.deadline or now + request.seconds
                if not request.calls or now > min(request.deadline, request.ends_at) or self.is_full:
                    self._requests.popleft().settled.set()
                    continue
                call = request.calls.popleft()
                if not self.has_abandoned_call(call.job):
                    call.has_begun, call.began, call.thread = True, now, threading.get_ident()
                    self._current = call
                    return call
            if self._runner is runner:
                self._runner = self._current = None
            if self._host_runner is runner:
                self._host_runner, self._host_is_idle = None, True
            return None
