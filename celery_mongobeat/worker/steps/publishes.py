"""Shows the guard each message that a guarded task publishes."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from celery import signals

from ...celery_compat.canvas import cause_of_publish, on_chord_error, read_outgoing
from ...celery_compat.routing import fans_out, queues_reached
from ...ticks.headers import STEP
from .sending import SentTasks

#: The running task's app and id, and what it has sent. It outlasts the body, as Celery sends later.
sending: ContextVar[tuple[Any, str, SentTasks] | None] = ContextVar("mongobeat_sending", default=None)


def watch_publishes() -> None:
    """Only a worker does this, since a receiver slows every send of its process a little."""
    signals.before_task_publish.connect(_before_publish)
    signals.after_task_publish.connect(_after_publish)
    on_chord_error(_chord_failed)


def _before_publish(
    sender: str,
    body: Any,
    headers: dict[str, Any],
    exchange: Any,
    routing_key: str | None,
    declare: Iterable[Any] | None,
    **_: Any,
) -> None:
    if (current := sending.get()) is None:
        return
    app, task_id, sent = current
    message, queues = (
        read_outgoing(sender, headers, body),
        queues_reached(app, exchange, routing_key, declare or ()),
    )
    has_copies = len(queues) > 1 or fans_out(app, exchange)
    cause = cause_of_publish(has_own_id=message.id == task_id)
    sent.before_publish(message, cause, None if has_copies else queues, headers)


def _after_publish(headers: dict[str, Any], **_: Any) -> None:
    if (current := sending.get()) is not None:
        current[2].after_publish(headers.get(STEP))


def _chord_failed(body: str) -> None:
    if (current := sending.get()) is not None:
        current[2].unsent_chord_body = body
