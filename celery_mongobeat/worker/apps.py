"""Gives the guard and `lease()` their `Worker` and their `ReceivedMessage`, from Celery's request."""

import socket
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from kombu.common import Broadcast

from ..celery_compat.consumer import read_note
from ..celery_compat.put_off import publish_later, source_queue
from ..db.connection import Connection
from ..jobs.secrets import SecretArguments
from ..log import logger
from ..settings import load_settings
from ..ticks.headers import EARLIER, EXCHANGE, RECIPIENT, ROUTING_KEY, earlier_attempts, read_tick_headers
from ..timing import MONGO_CALL_MS, VISIBILITY_TIMEOUT_MS
from .received import ReceivedMessage
from .worker import Worker

#: By namespace. The app's own is also under None.
_workers: WeakKeyDictionary[Any, dict[str | None, Worker]] = WeakKeyDictionary()


def worker_for(app: Any, namespace: str | None = None, *, warn: bool = True) -> Worker:
    """`namespace` is that of the node that sent a message. Its run and its job's row are there."""
    workers = _workers.setdefault(app, {})
    if None not in workers:
        workers.setdefault(None, Worker(Connection(load_settings(app), MONGO_CALL_MS / 1000)))
    own = workers[None]
    if namespace in (None, own.db.settings.namespace):
        return own
    if namespace not in workers:
        db = Connection(replace(own.db.settings, namespace=str(namespace)), MONGO_CALL_MS / 1000)
        other = Worker(db, own.outage)
        if workers.setdefault(namespace, other) is other and warn:
            logger.warning(
                "This worker has mongobeat_namespace %r, and got a task from a node that has %r. It runs "
                "such tasks, and records them in the node's namespace. Give both the same one, or a queue "
                "each.",
                own.db.settings.namespace,
                namespace,
            )
    return workers[namespace]


def sending_worker(app: Any, received: ReceivedMessage) -> Worker:
    """The one for the namespace that sent the message. If the main process has seen it, that has warned."""
    return worker_for(app, received.headers.namespace if received.headers else None, warn=not received.id)


def received_message(app: Any, task: Any, request: Any) -> ReceivedMessage:
    """`task` is None if the app does not know it."""
    note, queue = read_note(request), _fanout_queue(app, request)
    worker_name = str(request.hostname or socket.gethostname())
    # Each worker makes up its own name for a `Broadcast` queue. Workers may share any other.
    recipient = None if queue is None else worker_name if isinstance(queue, Broadcast) else str(queue.name)

    def publish_again(earlier: Sequence[str], countdown: float) -> None:
        headers = {EARLIER: " ".join(earlier), **({RECIPIENT: recipient} if recipient else {})}
        if queue is None and (info := request.delivery_info or {}).get("exchange"):
            headers |= {EXCHANGE: info["exchange"], ROUTING_KEY: info.get("routing_key") or ""}
        source = queue or source_queue(app, request, note.get("queue"))
        publish_later(task, request, source, headers, countdown, fans_out=queue is not None)

    return ReceivedMessage(
        headers=read_tick_headers(request),
        task_id=request.id,
        worker_name=worker_name,
        publish_again=publish_again,
        retries=int(request.retries or 0),
        acks_late=task is not None and bool(task.acks_late),
        earlier=earlier_attempts(request),
        time_limits_seconds=() if task is None else _time_limits(task, request, note),
        visibility_timeout_ms=_visibility_timeout_ms(app),
        id=note.get("id", ""),
        recipient=recipient,
        is_eager=bool(request.is_eager),
        task_name=str(getattr(task, "name", None) or request.get("task", "")),
        secrets=SecretArguments.of_task(task, request.args, request.kwargs),
    )


def _fanout_queue(app: Any, request: Any) -> Any:
    """The queue through which the message came, if its exchange gives every queue a copy."""
    if exchange := (request.delivery_info or {}).get("exchange"):
        for queue in app.amqp.queues.consume_from.values():
            exchanges = [queue.exchange, *(binding.exchange for binding in queue.bindings)]
            if any(each and each.name == exchange and each.type == "fanout" for each in exchanges):
                return queue
    return None


def _time_limits(task: Any, request: Any, note: Any) -> list[float]:
    sent = request.timelimit or (None, None)
    limits = [
        limit or getattr(task, name) or note.get(name) or task.app.conf[f"task_{name}"]
        for name, limit in zip(("time_limit", "soft_time_limit"), sent, strict=True)
    ]
    return [float(limit) for limit in limits if limit]


def _visibility_timeout_ms(app: Any) -> int:
    seconds = (app.conf.broker_transport_options or {}).get("visibility_timeout")
    return round(float(seconds) * 1000) if seconds else VISIBILITY_TIMEOUT_MS
