"""Beat's private connection to the broker.

Celery's own producer blocks for minutes on a dead or frozen broker, and retries by itself. This one gives up
within seconds, and a batch counts as sent only when the broker has answered for it.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import pymongo

from ..text import address, describe, printable
from .outage import Outage

_TIMEOUT = 3.0
_PAUSE = 0.5
_TRANSPORT_OPTIONS: dict[str, dict[str, object]] = {
    "redis": {"socket_timeout": _TIMEOUT, "socket_connect_timeout": _TIMEOUT, "retry_on_timeout": False},
    "amqp": {"confirm_publish": False},  # One commit for each batch takes the place of the confirms.
}


def broker_identity(app: Any) -> str:
    """The broker's address, with no secret and no options."""
    return address(app.connection_for_write().as_uri())


class Broker:
    def __init__(self, app: Any, node: str) -> None:
        self._app = app
        self._driver = app.connection_for_write().transport.driver_type
        self._outage = Outage("The broker", node)
        self._connection: Any = None
        self._attempts = 0
        self._not_before = 0.0
        self._blocked = False  # RabbitMQ is short of memory or disk, and reads nothing from this connection.
        self.producer: Any = None

    @property
    def problem(self) -> str | None:
        return self._outage.cause

    def ready(self) -> bool:
        """Whether the broker answers now. Asking before a claim keeps most failures away from a publish."""
        if time.monotonic() < self._not_before:
            return False
        if self._blocked and self._is_still_blocked():
            self._outage.begin("The broker is unavailable: it blocks publishers, for want of memory or disk")
            return False
        if self._connection is not None:
            try:
                self._probe()
                return True
            except Exception:  # It may only have dropped an idle connection.
                self.reset()
        try:
            self._connect()
            self._probe()
        except Exception as error:
            self.reset()
            self._attempts += 1
            self._not_before = time.monotonic() + _PAUSE
            self._outage.begin(f"The broker is unavailable: {printable(describe(error))}")
            return False
        self._outage.end()
        return True

    @property
    def buffers(self) -> bool:
        """Whether the messages of a batch reach the broker only at its end."""
        return self._driver == "amqp" or bool(getattr(self.producer, "supports_batch_publish", False))

    @contextmanager
    def batch(self) -> Iterator[None]:
        """If this exits without an error, the broker has every message that was published inside."""
        with ExitStack() as stack:
            stack.enter_context(_no_result_tracking(self._app.backend))
            stack.enter_context(_declaring_once(self.producer))
            if getattr(self.producer, "supports_batch_publish", False):
                # No flush halfway: its failure would look like a fault of the message at hand.
                stack.enter_context(self.producer.batch(max_size=sys.maxsize))
            yield
            if self._driver == "amqp":
                # A broker that has stopped reading would apply a commit when it goes on, however late, and
                # each repeat would add a copy. So it gets one only after it has answered behind the batch.
                self.producer.channel.tx_select()
                self.producer.channel.tx_commit()

    def give_up_batch(self) -> None:
        """A blocked connection is kept to hear of the end: a new one looks well until it publishes."""
        self.producer = None
        if not self._blocked:
            self.reset()

    def reset(self) -> None:
        self._blocked = False
        connection, self._connection, self.producer = self._connection, None, None
        if connection is not None:
            with suppress(Exception), self._limit():
                connection.collect(socket_timeout=_TIMEOUT)  # Unlike `close`, it awaits no reply.

    def _limit(self) -> AbstractContextManager[object]:
        """A time limit for one call. Kombu's MongoDB transport has no option for it."""
        return pymongo.timeout(_TIMEOUT) if self._driver == "mongodb" else nullcontext()

    def _connect(self) -> None:
        options = {**_TRANSPORT_OPTIONS.get(self._driver, {}), "max_retries": 0}
        connection = self._app.connection_for_write(connect_timeout=_TIMEOUT, transport_options=options)
        if len(connection.alt) > 1:  # Failover URLs: each failure moves on to the next.
            connection.switch(connection.alt[self._attempts % len(connection.alt)])
        self._connection = connection
        with self._limit():
            connection.ensure_connection(max_retries=0)
            if self._driver == "amqp" and (sock := getattr(connection.connection, "sock", None)):
                sock.settimeout(_TIMEOUT)
            channel = connection.default_channel
            if self._driver == "amqp":
                channel.tx_select()
                connection.connection.on_blocked = lambda reason: setattr(self, "_blocked", True)
                connection.connection.on_unblocked = lambda: setattr(self, "_blocked", False)
            self.producer = self._app.amqp.Producer(connection, auto_declare=False)
        if self._driver == "mongodb":
            # Around the publish alone: the user's own queries, in a `BeatLazyFunc`, may take their time.
            self.producer.publish = partial(self._publish_in_time, self.producer.publish)

    def _publish_in_time(self, publish: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        with self._limit():
            return publish(*args, **kwargs)

    def _is_still_blocked(self) -> bool:
        try:
            while self._blocked:
                self._connection.drain_events(timeout=0.01)
        except TimeoutError as error:
            if error.errno is None:  # With one, it is TCP that has given up.
                return True
        except Exception:  # The connection is gone. A new one will tell.
            pass
        self.reset()
        return False

    def _probe(self) -> None:
        channel = self.producer.channel
        with self._limit():
            if self._driver == "amqp":
                channel.tx_commit()
            elif self._driver == "redis":
                with channel.conn_or_acquire() as client:  # The pool that a publish uses.
                    client.ping()
            elif self._driver == "mongodb":
                channel.client.command("ping")


@contextmanager
def _no_result_tracking(backend: Any) -> Iterator[None]:
    """Beat never reads a result, but a Redis backend would subscribe to each one, and block if it is down."""
    backend.on_task_call = lambda producer, task_id: {}
    try:
        yield
    finally:
        del backend.on_task_call


@contextmanager
def _declaring_once(producer: Any) -> Iterator[None]:
    """Kombu copies a queue to find that it has declared it, which is a sixth of the cost of a send."""
    declare, seen = producer.maybe_declare, dict[int, object]()

    def maybe_declare(entity: object, *args: object, **kwargs: object) -> None:
        if id(entity) not in seen:
            declare(entity, *args, **kwargs)
            seen[id(entity)] = entity  # Kept, so that its id is not used again.

    producer.maybe_declare = maybe_declare
    try:
        yield
    finally:
        del producer.maybe_declare
