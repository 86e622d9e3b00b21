"""Publishes a received message again, so that it comes back later through the queue that it came from."""

from collections.abc import Mapping
from typing import Any

from amqp.exceptions import AccessRefused, PreconditionFailed
from kombu import Exchange, Queue

from .routing import bound_queues
from .tasks import publish

#: A holding queue has one delay, since RabbitMQ expires only the message at the head of a queue.
_DELAYS_SECONDS = (1, 2, 3, 5, 8, 15, 30)
_HOLDING_QUEUE_KEPT_MS = 3_600_000  # After its last use.
#: RabbitMQ drops a message whose headers show that it has expired from the same queue before.
_DEATH_HEADERS = ("x-death", "x-first-death-", "x-last-death-")


def source_queue(app: Any, request: Any, named: str | None) -> Any:
    """The queue through which a message came, or None. `named` is the broker's own word on that."""
    queues, info = app.amqp.queues.consume_from, request.delivery_info or {}
    exchange, routing_key = info.get("exchange"), info.get("routing_key") or ""
    if name := named or (None if exchange else routing_key):
        return queues[name] if name in queues else Queue(name)
    only_one = list(queues.values()) if len(queues) == 1 else []
    return next(iter(bound_queues(queues.values(), exchange or "", routing_key) or only_one), None)


def publish_later(
    task: Any, request: Any, queue: Any, headers: Mapping[str, Any], seconds: float, *, fans_out: bool
) -> None:
    """With `fans_out` it goes through the queue's exchange, and so to every other queue of that too."""
    signature = task.signature_from_request(request, queue=queue)
    options = signature.options
    own = {k: v for k, v in (options.get("headers") or {}).items() if not k.startswith(_DEATH_HEADERS)}
    options["headers"] = {**own, **headers}
    if queue is None:
        publish(task, signature.set(countdown=seconds))
        return
    if task.app.connection_for_write().transport.driver_type == "amqp":
        # A worker holds a message with a countdown in its prefetch, which RabbitMQ 4 does not let grow.
        exchange = request.delivery_info["exchange"] if fans_out else ""
        holding = _holding_queue(queue, exchange, seconds)
        if _declare(task.app, holding):
            publish(task, signature.set(**_straight_to(holding.name)))
            return
    if fans_out:
        # Celery declares no `Broadcast` queue. On Redis, kombu takes an undeclared exchange for direct.
        signature.set(declare=[queue.exchange] if queue.exchange else [])
    else:
        signature.set(**_straight_to(queue.name))
    publish(task, signature.set(countdown=seconds))


def _straight_to(name: str) -> dict[str, Any]:
    """Options that go past the app's routers, the queue's bindings and Celery's delayed delivery."""
    queue = Queue(name, Exchange("", "direct"), name)
    return {"queue": queue, "exchange": "", "routing_key": name, "exchange_type": "direct", "declare": []}


def _holding_queue(queue: Any, exchange: str, seconds: float) -> Any:
    """A queue with no consumer, whose messages expire into `queue`, or into the exchange if one is named."""
    delay = max(each for each in _DELAYS_SECONDS if each <= max(seconds, 1))
    arguments = {
        "x-message-ttl": delay * 1000,
        "x-expires": _HOLDING_QUEUE_KEPT_MS,
        "x-dead-letter-exchange": exchange,
        "x-dead-letter-routing-key": "" if exchange else queue.name,
    }
    if (queue.queue_arguments or {}).get("x-queue-type") == "quorum":  # As safe as the queue itself.
        arguments |= {"x-queue-type": "quorum", "x-overflow": "reject-publish"}
        arguments["x-dead-letter-strategy"] = "at-least-once"
    return Queue(f"{exchange or queue.name}.mongobeat-put-off.{delay}s", queue_arguments=arguments)


def _declare(app: Any, queue: Any) -> bool:
    """False if the broker does not let this user. That closes the channel, so the channel is a new one."""
    with app.producer_or_acquire() as producer:
        connection = producer.connection
        try:
            with connection.ensure_connection(max_retries=1).channel() as channel:
                queue(channel).queue_declare()
        except (AccessRefused, PreconditionFailed):
            return False
        except connection.connection_errors:
            connection.collect()  # The next try connects afresh.
            raise
    return True
