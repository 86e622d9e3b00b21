"""Joins the guard to Celery in the process that runs a task."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import Token
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from celery import states
from celery.exceptions import Ignore, SoftTimeLimitExceeded

from ..celery_compat import tasks
from ..celery_compat.task_locks import free_lock
from ..errors import LeaseHeld
from ..ticks.headers import EXCHANGE, PUT_OFF_HEADERS, ROUTING_KEY, is_for_another_recipient, our_headers
from .apps import received_message, sending_worker
from .endings import PutOff
from .execution import Execution
from .guard import Dropped, admit, run_body
from .steps import publishes
from .steps.first_task import FirstTask


class _Admitted(NamedTuple):
    execution: Execution
    handling: BaseException | None  # What the caller of Celery's tracer was handling, if anything.
    sending: Token[Any]
    result: object = None


#: By request: the runs under way. After the body, Celery still sends their links and stores their result.
_admitted: WeakKeyDictionary[Any, _Admitted] = WeakKeyDictionary()


def guard_task(task: Any) -> None:
    if not tasks.is_wrapped(task):
        tasks.wrap(task, lambda request: bool(our_headers(request)), _guarded)
        tasks.edit_resent_headers(task, _headers_of_a_retry)
        publishes.watch_publishes()


def after_task(task: Any, retval: object, state: str | None, **_: Any) -> None:
    """Receives `task_postrun`. Only here is it known whether Celery could store the result."""
    admitted = _admitted.pop(task.request, None) if _admitted else None
    if admitted is None:
        return
    publishes.sending.reset(admitted.sending)
    if admitted.execution.is_over:
        return
    # Celery sends the signal from a `finally`. An error of the backend is then still on its way up.
    error = None if sys.exception() is admitted.handling else sys.exception()
    if error is None and state == states.FAILURE:
        error = retval if isinstance(retval, BaseException) else RuntimeError("Celery reports a failure")
    if _never_ran(admitted.result):
        error = TypeError(
            f"the task {task.name!r} is an `async def`, which Celery does not await: it never ran"
        )
    admitted.execution.end_task(admitted.result, error)


def _guarded(task: Any, body: Callable[[], Any]) -> Any:
    request = task.request
    _restore_first_route(request)
    received = received_message(task.app, task, request)
    if is_for_another_recipient(request, received.recipient):
        raise Ignore
    try:
        execution = admit(sending_worker(task.app, received), received)
        assert received.headers is not None
        sending = publishes.sending.set((task.app, request.id, execution.watch_sends(task, received.headers)))
        _admitted[request] = admitted = _Admitted(execution, sys.exception(), sending)
        result = run_body(execution, body)
    except (Dropped, LeaseHeld) as refusal:
        if isinstance(refusal, Dropped) and refusal.run_is_over:
            free_lock(task, request, only_if_own=True)  # Beat's repeat may have taken it anew.
        elif not isinstance(refusal, Dropped | PutOff):
            free_lock(task, request, only_if_own=False)
        raise
    _admitted[request] = admitted._replace(result=result)
    if isinstance(execution, FirstTask):
        with suppress(SoftTimeLimitExceeded):
            execution.let_go_for_what_follows(request, received.headers.follow)
    return result


def _restore_first_route(request: Any) -> None:
    """`retry()` goes the way that its message came, which must not depend on whether that was put off."""
    if EXCHANGE in (headers := our_headers(request)):
        route = {"exchange": headers[EXCHANGE], "routing_key": headers.get(ROUTING_KEY)}
        request.delivery_info = {**(request.delivery_info or {}), **route}


def _never_ran(result: Any) -> bool:
    if inspect.iscoroutine(result):
        return inspect.getcoroutinestate(result) == inspect.CORO_CREATED
    return inspect.isasyncgen(result)


def _headers_of_a_retry(request: Any, headers: dict[str, Any]) -> dict[str, Any]:
    """`retry(headers=...)` would drop ours. Those of a message that was put off end with that message."""
    if not (ours := our_headers(request)):
        return headers
    return {key: value for key, value in {**headers, **ours}.items() if key not in PUT_OFF_HEADERS}
