"""Lets Celery make a message without sending it.

Making a message runs users' code, which may hang. Delivering it waits for the broker. With a
`CapturingProducer` between the two, each can happen on a thread of its own.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kombu import Producer, Queue


@dataclass(slots=True)
class Message:
    """What one publish would have handed to the broker. Delivering it does not change it."""

    body: bytes | str
    content_type: str
    content_encoding: str
    headers: dict[str, Any] = field(default_factory=dict)
    properties: dict[str, Any] = field(default_factory=dict)
    exchange: str = ""
    routing_key: str = ""
    priority: int | None = 0
    #: Kombu's queues and exchanges that must exist before the message is published.
    declare: tuple[Any, ...] = ()
    #: False for an event, such as the `task-sent` that Celery publishes after a task.
    is_task: bool = True
    #: If set, the broker takes the message only while this session is open, and puts `entry` on a receipt.
    session: str | None = None
    entry: str = ""

    def prepared_for(self, channel: Any) -> Any:
        """The message as that channel's `basic_publish` takes it."""
        # Some transports write into the properties.
        properties = dict(self.properties)
        return channel.prepare_message(
            self.body, self.priority, self.content_type, self.content_encoding, self.headers, properties
        )


class CapturingProducer(Producer):  # type: ignore[misc]
    """A producer that keeps what is published through it, and does no I/O. For one thread at a time."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._messages: list[Message] = []
        self._to_declare: list[Any] = []
        self._is_event = False
        # Celery asks this connection for its error classes. It opens only if users' code uses `channel`.
        super().__init__(app.connection_for_write(), auto_declare=False)

    def take(self) -> list[Message]:
        """Return what was published since the last call, in order."""
        messages, self._messages = self._messages, []
        return messages

    @functools.cached_property
    def connection(self) -> Any:
        # `send_task` reads this just before it tells the result backend about the task. Loading the backend
        # may fail or hang, so it happens here, inside the publish, and not when the producer is made.
        _ignore_capturing_producers(self._app.backend.__class__)
        return self.__connection__

    def maybe_declare(self, entity: Any, *args: object, **kwargs: object) -> None:
        """Declare it along with the next message."""
        self._to_declare.append(entity)

    def publish(self, body: Any, *args: Any, **options: Any) -> None:
        self._is_event = isinstance(body, dict) and "type" in body and "clock" in body
        options["retry"] = False  # Nothing here fails that a retry would cure.
        super().publish(body, *args, **options)

    def _publish(
        self,
        body: bytes | str,
        priority: int | None,
        content_type: str,
        content_encoding: str,
        headers: dict[str, Any],
        properties: dict[str, Any],
        routing_key: str,
        mandatory: bool,
        immediate: bool,
        exchange: str,
        declare: list[Any],
        *limits: object,
    ) -> None:
        if isinstance(properties.get("reply_to"), Queue):
            properties["reply_to"] = properties["reply_to"].name
        entities = tuple(filter(None, (*self._to_declare, *declare)))
        self._to_declare.clear()
        self._messages.append(
            Message(
                body,
                content_type,
                content_encoding,
                dict(headers),  # `after_task_publish` receivers get the original, too late to change it.
                properties,
                exchange or "",
                routing_key or "",
                priority,
                entities,
                is_task=not self._is_event,
            )
        )


@functools.cache
def call_before_real_publishes(hook: Callable[[], None]) -> None:
    """From now on, and on the publishing thread. A `CapturingProducer` does not call it."""
    original = Producer._publish

    @functools.wraps(original)
    def publish(*args: Any, **kwargs: Any) -> Any:
        hook()
        return original(*args, **kwargs)

    Producer._publish = publish


@functools.cache
def _ignore_capturing_producers(backend_class: Any) -> None:
    """Keep a result backend from preparing for results that beat never reads.

    Redis's would subscribe to each one, and block if it is down. The rpc backend would declare a queue.
    Each thread may have a backend of its own, so the class is changed, once and for good. For any other
    producer it does what it did.
    """
    original = backend_class.on_task_call

    @functools.wraps(original)
    def on_task_call(backend: object, producer: object, task_id: str) -> object:
        return {} if isinstance(producer, CapturingProducer) else original(backend, producer, task_id)

    backend_class.on_task_call = on_task_call
