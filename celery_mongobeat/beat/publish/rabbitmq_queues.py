"""The queues that mongobeat keeps in RabbitMQ: one for each marker, and two for each session.

A session is open while its owner's connection holds an exclusive queue. Its receipts are in a second queue,
which outlasts the connection and expires by itself. The first message there is transient, so a restart of the
broker or of the queue drops it, as does a purge or a policy's limit. While it is there, none is missing.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ...celery_compat.amqp_channels import Channel, QueueChannel
from ...celery_compat.publishing import Message
from ...runtime import Runtime
from ...ticks.receipts import Receipts
from ...timing import RECEIPTS_KEPT_MS

_OPENING = "opened"
_RESOURCE_LOCKED = 405
#: RabbitMQ removes a closed connection's exclusive queues while its channels still do their last commit.
_LAST_COMMIT_SECONDS = 0.25


def receipt_message(session: str, receipt: str) -> Message:
    return Message(receipt.encode(), "text/plain", "binary", routing_key=_receipts_queue(session))


class OwnQueues:
    """On one connection. Each call raises only if the broker is down."""

    def __init__(self, amqp: Any, wait: Callable[[Iterable[Channel]], None], runtime: Runtime) -> None:
        self._amqp, self._wait, self._runtime = amqp, wait, runtime
        #: The sessions that this connection holds open.
        self.open_sessions: set[str] = set()
        self._silent: dict[str, Channel] = {}  # Queues that have not said how long they are.

    def put_marker(self, name: str, life_ms: int) -> bool:
        with self._channel() as channel:
            channel.declare(_marker_queue(name), life_ms=life_ms)
        return channel.error is None

    def has_marker(self, name: str) -> bool | None:
        with self._channel() as channel:
            channel.look_for(_marker_queue(name))
        if channel.error is None:
            return True
        return False if _is_absent(channel.error) else None

    def depth(self, queue: str) -> int | None:
        """Of one of the app's queues. None if it has a consumer, whose messages RabbitMQ does not count."""
        if queue in self._silent and self._silent[queue].waits:
            return None
        if answered := self._silent.pop(queue, None):
            answered.close()
        try:
            with self._channel() as channel:
                channel.look_for(queue)
        except TimeoutError:  # If it is the broker that is down, the next call finds out.
            self._silent[queue] = channel
        return None if channel.consumers else channel.messages

    def open_session(self, session: str) -> bool:
        """It reads the first message back, which shows that the user has all the rights that it takes."""
        try:
            with self._channel() as channel:
                channel.declare(_receipts_queue(session), life_ms=RECEIPTS_KEPT_MS)
                channel.declare_exclusive(_owner_queue(session))
                channel.read_up_to(receipt_message(session, _OPENING), keep=True)
        except TimeoutError:  # A policy may drop the message. If the broker is down, the next call finds out.
            channel.close()
        if channel.error is None and not channel.waits:
            self.open_sessions.add(session)
            return True
        self._delete(_owner_queue(session), _receipts_queue(session))
        return False

    def end_session(self, session: str, *, keep_receipts: bool) -> None:
        owner = [_owner_queue(session)] if session in self.open_sessions else []
        self.open_sessions.discard(session)
        self._delete(*owner, *([] if keep_receipts else [_receipts_queue(session)]))

    def close_session(self, session: str) -> Receipts | None:
        """None while another connection holds it open, or reads it."""
        if session in self.open_sessions:
            self.end_session(session, keep_receipts=True)
        with self._channel() as channel:
            channel.look_for(_owner_queue(session))
        if channel.error is None or channel.error.reply_code == _RESOURCE_LOCKED:
            return None
        if not _is_absent(channel.error):
            return Receipts()
        self._runtime.sleep(_LAST_COMMIT_SECONDS)
        with self._channel() as channel:
            channel.read_up_to(receipt_message(session, f"read.{self._runtime.random_id()}"), keep=False)
        if channel.error is not None:
            return None if "exclusive use" in channel.error.reply_text else Receipts()
        return Receipts(channel.bodies, is_complete=channel.bodies[0] == _OPENING)

    def _delete(self, *queues: str) -> None:
        if queues:
            with self._channel() as channel:
                for queue in queues:
                    channel.delete(queue)

    @contextmanager
    def _channel(self) -> Iterator[QueueChannel]:
        """When `with` ends, the broker has answered all that was asked."""
        channel = QueueChannel(self._amqp)
        yield channel
        self._wait([channel])
        channel.close()


def _is_absent(error: Any) -> bool:
    """A queue whose cluster member is down is not found either, in other words."""
    return "no queue" in error.reply_text


def _marker_queue(name: str) -> str:
    return f"mongobeat.marker.{name}"


def _owner_queue(session: str) -> str:
    return f"mongobeat.owner.{session}"


def _receipts_queue(session: str) -> str:
    return f"mongobeat.receipts.{session}"
