"""Why a task publishes a message, and what the message is. `before_task_publish` tells neither."""

import sys
from collections.abc import Callable, Mapping
from datetime import datetime
from enum import Enum, auto
from functools import wraps
from types import FrameType
from typing import Any, NamedTuple

from celery.backends.base import Backend
from celery.utils.time import maybe_make_aware

CHORD, UNLOCK = "celery.chord", "celery.chord_unlock"
#: Celery's tasks that only pass work on. To users, they are no steps.
HELPERS = ("celery.accumulate", CHORD, UNLOCK, "celery.chunks", "celery.group")

_TRACER = ("celery.app.trace", "trace_task")
#: What the tracer calls after a task's body, to send its links, its chain and its chord's body.
_AFTER_THE_BODY = ("apply_async", "_dispatch_callbacks_and_chain", "mark_as_done")
_ERRBACKS = ("celery.backends.base", "_call_task_errbacks")
_REPLACES = ("celery.app.task", "replace")
_CONTINUES = frozenset(
    {("celery.app.task", "add_to_chord")}
    | {("celery.app.builtins", name) for name in ("group", "chord", "chunks", "unlock_chord")}
)


class Cause(Enum):
    CONTINUATION = auto()  # A link, the rest of a chain, a chord's body, or a replacement.
    CHILD = auto()  # The task's own code sends it.
    RESEND = auto()  # It is the task's own message again: a retry, or a message that is put off.
    ERRBACK = auto()


class Outgoing(NamedTuple):
    task: str
    id: str
    eta: float | None  # On the wall clock.
    leads_on: bool  # A chain or a chord goes on after it.
    has_siblings: bool  # It is one of a group.


def read_outgoing(task: str, headers: Mapping[str, Any], body: Any) -> Outgoing:
    """Protocol 2 has the options in the headers and the body's third part. Protocol 1 has all in the body."""
    options, embedded = (body, body) if isinstance(body, Mapping) else (headers, body[2])
    eta = options.get("eta")
    return Outgoing(
        task,
        str(options["id"]),
        eta=maybe_make_aware(datetime.fromisoformat(eta)).timestamp() if eta else None,
        leads_on=any(embedded.get(key) for key in ("chain", "chord")),
        has_siblings=bool(options.get("group") or options.get("taskset")),
    )


def is_in_a_chord(request: Any) -> bool:
    """Of a member that is a chain, only the last task has the chord as its own."""
    return bool(request.chord) or any(task.get("options", {}).get("chord") for task in request.chain or ())


def on_chord_error(receiver: Callable[[str], None]) -> None:
    """Calls `receiver` with the body's task when Celery gives a chord up, for which it has no signal."""
    give_up = Backend.chord_error_from_stack
    if getattr(give_up, "receiver", None) is receiver:
        return

    @wraps(give_up)
    def tell_and_give_up(backend: Any, callback: Any, exc: BaseException | None = None) -> Any:
        receiver(str(callback.get("task")))
        return give_up(backend, callback, exc)

    vars(tell_and_give_up)["receiver"] = receiver
    Backend.chord_error_from_stack = tell_and_give_up


def cause_of_publish(*, has_own_id: bool) -> Cause:
    """Read from the stack, up to the tracer. `has_own_id` if the message has the running task's id."""
    frame: FrameType | None = sys._getframe(1)
    calls: list[tuple[object, str]] = []
    while frame is not None and (call := (frame.f_globals.get("__name__"), frame.f_code.co_name)) != _TRACER:
        calls.append(call)
        frame = frame.f_back
    if _ERRBACKS in calls:
        return Cause.ERRBACK
    if _REPLACES in calls or (frame is not None and calls[-1][1] in _AFTER_THE_BODY):
        return Cause.CONTINUATION
    if has_own_id:
        return Cause.RESEND
    return Cause.CHILD if _CONTINUES.isdisjoint(calls) else Cause.CONTINUATION
