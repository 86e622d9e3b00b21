"""Which queues a message reaches, as far as the app's own settings tell."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from celery.app.routes import MapRoute
from kombu import Queue

_ROUTE_OPTIONS = ("queue", "exchange", "routing_key")
#: With quorum queues, Celery sends a message with a countdown here, and puts the delay in front of its key.
_DELAYING_EXCHANGE, _DELAY_BITS = "celery_delayed_27", 28


def queue_name(queue: Any) -> str:
    """Each process makes up its own name for a `Broadcast` queue. Only the alias is the same in all."""
    return str(queue.alias or queue.name)


def bound_queues(queues: Iterable[Any], exchange: str, routing_key: str) -> list[Any]:
    """Those of the queues that take what is published to a named exchange with that key."""
    return [
        queue
        for queue in queues
        if any(_matches(each, exchange, routing_key) for each in (queue, *queue.bindings))
    ]


def queues_reached(
    app: Any, exchange: Any, routing_key: str | None, declared: Iterable[Any] = ()
) -> list[str]:
    """For a message as Celery hands it to kombu. Empty if the app does not know the exchange."""
    if not (exchange := getattr(exchange, "name", exchange)):
        return [routing_key] if routing_key else []
    if exchange == _DELAYING_EXCHANGE:
        key = (routing_key or "").split(".", _DELAY_BITS)[-1]
        exchanges = {queue.exchange.name for queue in app.amqp.queues.values() if queue.exchange}
        return sorted({name for each in exchanges if each for name in queues_reached(app, each, key)})
    known = [*app.amqp.queues.values(), *(each for each in declared if isinstance(each, Queue))]
    return sorted(set(map(queue_name, bound_queues(known, exchange, routing_key or ""))))


def fans_out(app: Any, exchange: Any) -> bool:
    if not (name := getattr(exchange, "name", exchange)):
        return False
    known = [
        exchange,
        *(each.exchange for queue in app.amqp.queues.values() for each in (queue, *queue.bindings)),
    ]
    return any(getattr(each, "type", None) == "fanout" and each.name == name for each in known)


def has_only_fixed_routes(app: Any) -> bool:
    """Whether `task_routes` is a table. A router that is a function may hang, or answer anew each time."""
    return all(type(router) is MapRoute for router in app.amqp.router.routes)


def fixed_queues(app: Any, task_name: str, options: Mapping[str, Any]) -> list[str]:
    """Where `apply_async` would send the task. Only for an app that `has_only_fixed_routes`."""
    task = app.tasks.get(task_name)
    given = {key: options.get(key) or getattr(task, key, None) for key in _ROUTE_OPTIONS}
    route = app.amqp.router.route({key: value for key, value in given.items() if value}, task_name)
    queue, exchange, routing_key = map(route.get, _ROUTE_OPTIONS)
    if queue is not None and not (exchange and routing_key):
        return [queue_name(queue)]
    return queues_reached(app, exchange, routing_key, [queue])


def _matches(binding: Any, exchange: str, routing_key: str) -> bool:
    if not binding.exchange or binding.exchange.name != exchange:
        return False
    if binding.exchange.type == "topic":
        return _fits_topic((binding.routing_key or "").split("."), routing_key.split("."))
    return bool(binding.exchange.type == "fanout" or binding.routing_key == routing_key)


def _fits_topic(pattern: Sequence[str], words: Sequence[str]) -> bool:
    """AMQP's rule: `*` stands for one word, and `#` for any number."""
    if not pattern:
        return not words
    if pattern[0] == "#":
        return any(_fits_topic(pattern[1:], words[start:]) for start in range(len(words) + 1))
    return bool(words) and pattern[0] in ("*", words[0]) and _fits_topic(pattern[1:], words[1:])
