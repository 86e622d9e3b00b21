"""Kombu's connections, and the channels of the transports that only imitate AMQP: Redis, MongoDB and SQS.

Those channels make one call to their server for each message. Here they write the call down instead, so
that a broker can make many in one round trip. Kombu still decides what each call holds.
"""

import itertools
import socket
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, Self

from kombu.common import Broadcast

from .publishing import Message

#: The classes of kombu's own that the publishers reach into.
_TESTED_CLASSES = (
    "kombu.transport.redis.Channel",
    "kombu.transport.redis.SentinelChannel",
    "kombu.transport.mongodb.Channel",
    "kombu.transport.SQS.Channel",
    "kombu.transport.pyamqp.Connection",
)


def has_tested_internals(transport: Any) -> bool:
    """False for a subclass of kombu's channel too: it may publish at once where kombu's would be recorded."""
    inner = getattr(transport, "Connection", None) or getattr(transport, "Channel", None)
    return inner is not None and f"{inner.__module__}.{inner.__qualname__}" in _TESTED_CLASSES


def failover_connection(app: Any, turn: int, **options: Any) -> Any:
    """An unopened connection to the one of the app's broker URLs whose turn it is."""
    connection = app.connection_for_write(**options)
    if len(connection.alt) < 2:
        return connection
    url = connection.alt[turn % len(connection.alt)]
    if "://" in url:
        # Kombu's `switch` would mix this URL with the first one, and with the first one's options.
        return app.connection_for_write(url, **options)
    connection.switch(url)
    return connection


def abandon(connection: Any) -> None:
    """Close a connection without waiting for the broker to agree."""
    # Kombu makes its argument the default of every socket in the process for a moment, so pass the same.
    connection.collect(socket_timeout=socket.getdefaulttimeout())


def declare(entity: Any, channel: Any, *, nowait: bool = False) -> None:
    """Declare a queue or an exchange, without learning how many messages it holds."""
    bound = entity(channel)
    bound.on_declared = None
    bound.declare(nowait=nowait)


def expires(entity: Any) -> bool:
    """Whether the broker removes this queue when nobody has used it for some time."""
    arguments = getattr(entity, "queue_arguments", None) or {}
    return bool(getattr(entity, "expires", None)) or "x-expires" in arguments


def stays_declared(entity: Any) -> bool:
    return bool(entity.can_cache_declaration) and not expires(entity)


def broadcast_exchanges(app: Any, name: str) -> tuple[Any, ...]:
    """The exchange of that name, if it belongs to one of the app's `Broadcast` queues."""
    queues = list(app.amqp.queues.values())  # Another thread may add a queue.
    return tuple(
        {each.exchange for each in queues if isinstance(each, Broadcast) and each.exchange.name == name}
    )


def publish(message: Message, channel: Any) -> None:
    channel.basic_publish(
        message.prepared_for(channel), exchange=message.exchange, routing_key=message.routing_key
    )


class RecordedCommand(NamedTuple):
    """A call that a channel would have made on its client library."""

    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    #: The MongoDB collection or the SQS client that it was meant for.
    target: Any = None


class _Recorder:
    """Stands in for a client, and for a Redis pipeline."""

    def __init__(self, calls: list[RecordedCommand], target: Any = None) -> None:
        self._calls, self._target = calls, target

    def __getattr__(self, method: str) -> Callable[..., None]:
        def record(*args: Any, **kwargs: Any) -> None:
            self._calls.append(RecordedCommand(method, args, kwargs, self._target))

        setattr(self, method, record)
        return record

    def pipeline(self, *args: object, **kwargs: object) -> nullcontext[Self]:
        return nullcontext(self)

    def execute(self) -> None:
        pass


class _SendRecorder:
    """Stands in for an SQS client, whose calls other than a send go through."""

    def __init__(self, calls: list[RecordedCommand], client: Any) -> None:
        self._client, self.send_message = client, _Recorder(calls, client).send_message

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)


def _delivery_tags() -> Iterator[str]:
    """UUIDs that differ in a count. Kombu's own cost a system call each, which lets another thread cut in."""
    start = str(uuid.uuid4())[:-12]
    return (f"{start}{number:012x}" for number in itertools.count())


class RecordingChannel:
    """Takes over a channel that nobody else uses. A subclass says which of its calls are written down."""

    def __init__(self, channel: Any) -> None:
        self.channel = channel
        self._calls: list[RecordedCommand] = []
        self._tables: dict[str, list[Any]] = {}
        self._read_table = channel.get_table
        channel.get_table = self._table
        # A declaration counts the queue's messages, which costs a round trip, for nobody to read.
        channel._size = lambda queue: 0
        channel._next_delivery_tag = _delivery_tags().__next__

    def declare(self, entity: Any) -> list[RecordedCommand]:
        """Declare a queue or an exchange, and return the calls that this still takes."""
        declare(entity, self.channel)
        return []

    def publish(self, message: Message) -> list[RecordedCommand]:
        """Return the calls that publish the message: none if its exchange routes it to no queue."""
        try:  # Not through `_recording`, which would add a tenth to each message of a burst.
            publish(message, self.channel)
            return self._calls.copy()
        finally:
            self._calls.clear()

    def forget_routes(self) -> None:
        """Workers bind queues as they start, so an exchange's bindings are read again for each batch."""
        self._tables.clear()

    def _table(self, exchange: str) -> list[Any]:
        if exchange not in self._tables:
            self._tables[exchange] = self._stored_table(exchange)
        # This channel's own bindings may not have reached the server yet.
        return [*self._tables[exchange], *self.channel.state.exchanges.get(exchange, {}).get("table", ())]

    def _stored_table(self, exchange: str) -> list[Any]:
        return list(self._read_table(exchange))

    @contextmanager
    def _recording(self) -> Iterator[list[RecordedCommand]]:
        calls: list[RecordedCommand] = []
        try:
            yield calls
            calls += self._calls
        finally:
            self._calls.clear()


class RedisChannel(RecordingChannel):
    def __init__(self, channel: Any) -> None:
        super().__init__(channel)
        #: It knows the app's `global_keyprefix`, and so do its pipelines.
        self.client = channel._create_client()
        #: Kombu prefixes only the commands that it uses itself. This client prefixes none.
        self.plain_client = _plain_redis_client(self.client)
        self.key_prefix: str = channel.global_keyprefix or ""
        self._recorder = self._current = nullcontext[Any](_Recorder(self._calls))
        channel.conn_or_acquire = lambda client=None: nullcontext(client) if client else self._current

    def declare(self, entity: Any) -> list[RecordedCommand]:
        if expires(entity):  # Kombu binds such a queue with a script, and needs the reply to load it.
            with self._directly():
                return super().declare(entity)
        with self._recording() as calls:
            declare(entity, self.channel)
        return calls

    def depth(self, queue: str) -> int:
        with self._directly():
            return int(type(self.channel)._size(self.channel, queue))

    def follow_master(self) -> None:
        """Ask the sentinels for the master. If it has changed, the next command goes to the new one."""
        self.client.connection_pool.get_master_address()

    def _stored_table(self, exchange: str) -> list[Any]:
        with self._directly():
            return super()._stored_table(exchange)

    @contextmanager
    def _directly(self) -> Iterator[None]:
        self._current = nullcontext(self.client)
        try:
            yield
        finally:
            self._current = self._recorder


def _plain_redis_client(client: Any) -> Any:
    import redis  # Only the apps that use Redis have it.

    return redis.Redis(connection_pool=client.connection_pool)


class MongoChannel(RecordingChannel):
    def __init__(self, channel: Any) -> None:
        super().__init__(channel)
        self.routing = channel.routing
        channel.messages = _Recorder(self._calls, channel.messages)
        self._broadcast = channel.broadcast

    def publish(self, message: Message) -> list[RecordedCommand]:
        # Only for the publish: declaring a broadcast queue reads this collection.
        self.channel.broadcast = _Recorder(self._calls, self._broadcast)
        try:
            return super().publish(message)
        finally:
            self.channel.broadcast = self._broadcast


class SqsChannel(RecordingChannel):
    def __init__(self, channel: Any) -> None:
        super().__init__(channel)
        self._client = channel.sqs
        channel.sqs = lambda queue=None: _SendRecorder(self._calls, self._client(queue=queue))

    @property
    def predefined_queues(self) -> list[str]:
        """Each may have credentials and a region of its own."""
        return list(self.channel.predefined_queues or ())

    def ask(self, predefined_queue: str | None) -> None:
        """Make one call of a kind that kombu makes too, and that the app's credentials therefore allow."""
        if predefined_queue is None:
            self._client().list_queues(QueueNamePrefix=self.channel.queue_name_prefix, MaxResults=1)
        else:
            self._client(queue=predefined_queue).get_queue_attributes(
                QueueUrl=self.channel.predefined_queues[predefined_queue]["url"],
                AttributeNames=["ApproximateNumberOfMessages"],
            )

    def broadcasts(self, message: Message) -> bool:
        return bool(self.channel.supports_fanout and self.channel.typeof(message.exchange).type == "fanout")

    def forget_queue(self, url: str) -> None:
        """Have kombu look the queue up again, and create it if somebody has deleted it."""
        cache = self.channel._queue_cache
        for name in [name for name, known in cache.items() if known == url]:
            del cache[name]
