"""AMQP channels that do not wait for each answer, so that many of them share one round trip.

py-amqp waits after each request, and raises one channel's error at whoever waits on another.
"""

from typing import Any

from amqp import spec
from amqp.exceptions import ChannelError, error_for_code

from .publishing import Message

#: What a frame needs besides a message's properties.
_HEADER_FRAME_BYTES = 20


class Channel:
    """Requests are written at once. Answers arrive while somebody calls the connection's `drain_events`."""

    def __init__(self, connection: Any) -> None:
        #: Why the broker has closed this channel. It has then ignored everything that was written later.
        self.error: Any = None
        #: The exchange, routing key and correlation id of each mandatory message that reached no queue.
        self._returned: set[tuple[str, str, str | None]] = set()
        self._unanswered = 0
        self._frame_bytes = connection.frame_max
        self.raw = connection.Channel(connection)
        self.raw._callbacks[spec.Channel.Close] = self._on_close
        self.raw._callbacks[spec.Basic.Return] = self._on_return
        self.raw.send_method(spec.Channel.Open, "s", ("",))

    @property
    def waits(self) -> bool:
        return self._unanswered > 0 and self.error is None

    def publish(self, message: Message, *, mandatory: bool = False) -> None:
        """Any error but the connection's is raised before a byte is written, as for an unwritable header."""
        content = message.prepared_for(self.raw)
        properties = content._serialize_properties()
        if len(properties) + _HEADER_FRAME_BYTES > self._frame_bytes:  # The broker would hang up.
            raise ValueError(f"the headers do not fit the broker's frames of {self._frame_bytes} bytes")
        content._serialize_properties = lambda: properties
        arguments = (0, message.exchange, message.routing_key, mandatory, False)
        self.raw.send_method(spec.Basic.Publish, "Bssbb", arguments, content)

    def has_returned(self, message: Message) -> bool:
        key = (message.exchange, message.routing_key, message.properties.get("correlation_id"))
        return key in self._returned

    def forget_returns(self) -> None:
        self._returned.clear()

    def close(self) -> None:
        """Without waiting. The broker drops an open transaction, and puts back what the channel has read."""
        if self.error is None:
            self.raw.send_method(spec.Channel.Close, "BsBB", (200, "", 0, 0))

    def _request(self, method: object, *arguments: object) -> None:
        self._unanswered += 1
        self.raw.send_method(method, *arguments)

    def _on_answer(self, *details: object) -> None:
        self._unanswered -= 1

    def _on_close(self, code: int, text: str, class_id: int, method_id: int) -> None:
        self.error = error_for_code(code, text, (class_id, method_id), ChannelError)
        self.raw.send_method(spec.Channel.CloseOk)
        self.raw.collect()

    def _on_return(self, code: int, text: str, exchange: str, routing_key: str, content: Any) -> None:
        self._returned.add((exchange, routing_key, content.properties.get("correlation_id")))


class TransactionChannel(Channel):
    """The broker checks each message as it reads it, and passes none on before the commit."""

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        for answer in (spec.Tx.SelectOk, spec.Tx.CommitOk, spec.Tx.RollbackOk):
            self.raw._callbacks[answer] = self._on_answer
        self.ask()

    def ask(self) -> None:
        """Ask for an answer, which shows that the broker has read everything before it."""
        self._request(spec.Tx.Select)

    def commit(self) -> None:
        self.forget_returns()
        self._request(spec.Tx.Commit)

    def rollback(self) -> None:
        self._request(spec.Tx.Rollback)


class QueueChannel(Channel):
    """For the queues that mongobeat keeps for itself. Close it after use."""

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        #: What `read_up_to` has read, oldest first.
        self.bodies: list[str] = []
        self._last, self._keeps_last = b"", True
        #: The counts of the queue that was last declared or looked for.
        self.messages: int | None = None
        self.consumers = 0
        self.raw._callbacks[spec.Queue.DeclareOk] = self._on_declared
        for answer in (spec.Queue.DeleteOk, spec.Basic.ConsumeOk):
            self.raw._callbacks[answer] = self._on_answer
        self.raw._callbacks[spec.Basic.Deliver] = self._on_delivery
        self.raw.auto_decode = False

    def declare(self, queue: str, *, life_ms: int) -> None:
        """A durable queue, which the broker removes when nobody has used it for that long."""
        self._declare(queue, {"x-expires": life_ms, "x-queue-type": "classic"}, durable=True)

    def declare_exclusive(self, queue: str) -> None:
        """The broker removes it when this connection closes."""
        self._declare(queue, {"x-queue-type": "classic"}, exclusive=True)

    def look_for(self, queue: str) -> None:
        """The broker closes the channel if there is no such queue, or if it is another connection's."""
        self._declare(queue, {}, passive=True)

    def delete(self, queue: str) -> None:
        self._request(spec.Queue.Delete, "Bsbbb", (0, queue, False, False, False))

    def read_up_to(self, last: Message, *, keep: bool) -> None:
        """Publish a message, and read its queue as far as that. The others all stay in the queue.

        The broker closes the channel if another is reading, since each would see only a part.
        """
        assert isinstance(last.body, bytes)
        self._last, self._keeps_last = last.body, keep
        no_local, no_ack, exclusive, no_wait = False, False, True, False
        arguments = (0, last.routing_key, "", no_local, no_ack, exclusive, no_wait, None)
        self._request(spec.Basic.Consume, "BssbbbbF", arguments)
        self._unanswered += 1
        self.publish(last)

    def _declare(
        self,
        queue: str,
        arguments: dict[str, Any],
        *,
        passive: bool = False,
        durable: bool = False,
        exclusive: bool = False,
    ) -> None:
        auto_delete = no_wait = False
        flags = (passive, durable, exclusive, auto_delete, no_wait)
        self._request(spec.Queue.Declare, "BsbbbbbF", (0, queue, *flags, arguments))

    def _on_declared(self, queue: str, messages: int, consumers: int) -> None:
        self.messages, self.consumers = messages, consumers
        self._on_answer()

    def _on_delivery(self, consumer: str, number: int, *details: Any) -> None:
        body = bytes(details[-1].body)
        self.bodies.append(body.decode(errors="replace"))
        if body == self._last:
            self._on_answer()
            if not self._keeps_last:
                self.raw.send_method(spec.Basic.Ack, "Lb", (number, False))


class ConfirmChannel(Channel):
    """The broker passes each message on at once, and says of each whether its queues took it."""

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        #: How many messages were published. The latest has this number.
        self.count = 0
        #: For each number that the broker has answered for, whether it took the message.
        self.taken: dict[int, bool] = {}
        self._open: set[int] = set()
        self.raw._callbacks[spec.Basic.Ack] = lambda number, all_before: self._on(number, all_before, True)
        self.raw._callbacks[spec.Basic.Nack] = lambda number, all_before: self._on(number, all_before, False)
        self.raw.send_method(spec.Confirm.Select, "b", (True,))

    def publish(self, message: Message, *, mandatory: bool = False) -> None:
        super().publish(message, mandatory=mandatory)
        self.count += 1
        self._open.add(self.count)
        self._unanswered = len(self._open)

    def _on(self, number: int, all_before: bool, taken: bool) -> None:
        numbers = [each for each in self._open if each <= number] if all_before else [number]
        self.taken.update(dict.fromkeys(numbers, taken))
        self._open.difference_update(numbers)
        self._unanswered = len(self._open)


def is_about_a_publish(error: Any) -> bool:
    return bool(error.method_sig == spec.Basic.Publish)
