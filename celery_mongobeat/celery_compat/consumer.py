"""What a worker's main process knows of a message, from its arrival until the pool is done with it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from billiard.exceptions import Terminated, TimeLimitExceeded, WorkerLostError
from celery.app.task import Context

_NOTE = "mongobeat"
#: What the pool reports when the task's process has ended, or is being ended.
PROCESS_ENDINGS = (TimeLimitExceeded, WorkerLostError, Terminated, SystemExit, KeyboardInterrupt)


def request_of_message(message: Any, hostname: str) -> Any:
    """The request that the task would have seen, for a message that Celery has turned away."""
    headers = dict(message.headers or {})
    if "task" not in headers:  # Protocol 1 has the id in the body.
        with suppress(Exception):
            headers = {**message.payload, **headers}
    return Context(headers, hostname=hostname, delivery_info=message.delivery_info)


def request_of_received(received: Any) -> Any:
    """The same for the `celery.worker.request.Request` that `task_received` gives."""
    return Context(received.request_dict)


def attach_note(received: Any, note: Mapping[str, Any]) -> None:
    """Tell the task's process something. In a header, it would travel on with a retry."""
    received.request_dict["properties"] = {**received.request_dict["properties"], _NOTE: note}


def read_note(request: Any) -> Mapping[str, Any]:
    return (request.properties or {}).get(_NOTE) or {}


def queue_of_received(consumer: Any, received: Any) -> str | None:
    """RabbitMQ says to which consumer it has delivered a message, and so from which queue."""
    tag = (received.message.delivery_info or {}).get("consumer_tag")
    return next((name for name, each in consumer.task_consumer._active_tags.items() if each == tag), None)


def queues_by_worker(app: Any) -> dict[str, list[str]] | None:
    """Ask every worker on the broker for its queues, which takes a second. None without remote control."""
    with app.connection_for_write() as connection:
        if not (app.conf.worker_enable_remote_control and connection.supports_exchange_type("fanout")):
            return None
        connection.ensure_connection(max_retries=1)
        answers = app.control.inspect(connection=connection).active_queues() or {}
    return {
        name: [str(queue.get("alias") or queue["name"]) for queue in queues]
        for name, queues in answers.items()
        if isinstance(queues, list)
    }


def pool_time_limits(consumer: Any) -> dict[str, float | None]:
    """From the worker's command line or settings. The pool enforces them, and tells no task."""
    return {name: getattr(consumer.controller, name) for name in ("time_limit", "soft_time_limit")}


def on_pool_failure(received: Any, tell: Callable[[BaseException], None]) -> None:
    """Call `tell` if the pool, and not the task, reports an error. It may be called twice.

    No signal serves: `task_failure` is not sent for a message that is requeued.
    """
    own_on_timeout, own_on_failure = received.on_timeout, received.on_failure

    def on_timeout(soft: bool, timeout: float) -> Any:
        if not soft:
            tell(TimeLimitExceeded(timeout))
        return own_on_timeout(soft, timeout)

    def on_failure(exc_info: Any, *args: Any, **options: Any) -> Any:
        if not options.get("return_ok"):  # With it, the tracer has returned and the task's process knows.
            tell(getattr(exc_info.exception, "exc", exc_info.exception))  # billiard may have wrapped it.
        return own_on_failure(exc_info, *args, **options)

    received.on_timeout, received.on_failure = on_timeout, on_failure
