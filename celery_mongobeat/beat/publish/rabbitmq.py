"""RabbitMQ, through py-amqp. An exchange takes two round trips: one to offer messages, one to commit them.

A broker that has stopped reading would apply a commit when it goes on, however late, and each repeat would
add a copy. So it gets one only after it has answered behind the messages. Until then it has none of them.

RabbitMQ refuses a message by closing its channel. So each route has a channel and a transaction of its own.
"""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from amqp.exceptions import AMQPError, RecoverableConnectionError

from ...celery_compat import transports
from ...celery_compat.amqp_channels import (
    Channel,
    ConfirmChannel,
    QueueChannel,
    TransactionChannel,
    is_about_a_publish,
)
from ...celery_compat.publishing import Message
from ...runtime import Runtime
from .base import PublishResult, PublishStatus
from .connected import (
    ACCEPTED,
    CALL_SECONDS,
    UNANSWERED,
    ConnectedPublisher,
    PendingPublish,
    Unavailable,
    mark,
)

_MAX_CHANNELS = 100
_MAX_REMEMBERED_ROUTES = 1000
_CONNECTION_FORCED, _ACCESS_REFUSED, _NOT_FOUND, _PRECONDITION_FAILED = 320, 403, 404, 406
_MAX_EXPIRATION_DIGITS = 11  # RabbitMQ's limit is ten years, in milliseconds.
_SIZE_LIMIT = re.compile(r"larger than .*max size (\d+)")
_BLOCKED = "it blocks publishers, for want of memory or disk"
_FULL = PublishResult(
    PublishStatus.REFUSED, "RabbitMQ did not take the message: its queue is full or unavailable"
)
#: No queue has this routing key, and the message is rolled back as well.
_PROBE = Message(b"", "application/data", "binary", routing_key="mongobeat.probe")


@dataclass(frozen=True, eq=False)
class _Group:
    """Messages on one route, in order."""

    route: Hashable
    publishes: list[PendingPublish]


class RabbitPublisher(ConnectedPublisher):
    def __init__(self, app: Any, runtime: Runtime) -> None:
        super().__init__(app, runtime)
        self._blocked = False  # RabbitMQ is short of memory or disk, and reads nothing from this connection.
        #: Routes whose queue has turned a message away.
        self._limited: set[Hashable] = set()
        #: Routes that were in use when RabbitMQ closed the whole connection. They go alone, and last.
        self._suspects: set[Hashable] = set()

    def _transport_options(self) -> dict[str, Any]:
        return {"confirm_publish": False}

    def _open(self, connection: Any) -> Any:
        return connection.ensure_connection(max_retries=0).connection

    def _use(self, opened: Any) -> None:
        self._amqp = opened
        self._amqp.sock.settimeout(CALL_SECONDS)
        self._amqp.on_blocked = lambda reason: setattr(self, "_blocked", True)
        self._amqp.on_unblocked = lambda: setattr(self, "_blocked", False)
        self._idle: list[TransactionChannel] = []
        self._confirming: ConfirmChannel | None = None
        self._probe_publishes = True
        self._was_blocked = False

    def close(self) -> None:
        self._blocked = False
        super().close()

    def _keeps_connection(self, error: Exception) -> bool:
        """A blocked connection is kept, to hear of the end."""
        return self._blocked

    def _probe(self) -> None:
        if self._was_blocked:
            self._listen()
            # A connection that was blocked holds half an exchange, so `ready` has to replace it.
            raise Unavailable(_BLOCKED)
        channel = self._channel()
        if self._probe_publishes:  # RabbitMQ blocks a connection only once it publishes.
            channel.publish(_PROBE)
        channel.rollback()
        self._wait([channel], unless_blocked=True)
        if channel.error is None:
            self._idle.append(channel)
        elif channel.error.reply_code == _ACCESS_REFUSED:  # The user may still write to named exchanges.
            self._probe_publishes = False
        else:
            raise channel.error

    def _put_marker(self, name: str, life_ms: int) -> bool:
        channel = QueueChannel(self._amqp)
        channel.declare(f"mongobeat.marker.{name}", life_ms=life_ms)
        self._wait([channel], unless_blocked=True)
        channel.close()
        return channel.error is None

    def _has_marker(self, name: str) -> bool | None:
        channel = QueueChannel(self._amqp)
        channel.look_for(f"mongobeat.marker.{name}")
        self._wait([channel], unless_blocked=True)
        channel.close()
        if channel.error is None:
            return True
        # A queue whose cluster member is down is not found either, in other words.
        return False if "no queue" in channel.error.reply_text else None

    def _exchange(self, publishes: list[PendingPublish], until: float) -> None:
        routes: dict[Hashable, list[PendingPublish]] = {}
        for pending in publishes:
            routes.setdefault(_route(pending.message), []).append(pending)
        waiting = [_Group(route, members) for route, members in routes.items()]
        while waiting:
            if self._connection is None:
                self._connect()
            groups = self._next_groups(waiting)
            waiting = self._send(groups) + [group for group in waiting if group not in groups]
            if self._runtime.uptime() >= until:
                break

    def _next_groups(self, waiting: list[_Group]) -> list[_Group]:
        """The first group of each route, for as many routes as there are channels."""
        limit = max(min(_MAX_CHANNELS, self._amqp.channel_max - 1), 1)
        firsts: dict[Hashable, _Group] = {}
        for group in waiting:
            if group.route not in self._suspects and len(firsts) < limit:
                firsts.setdefault(group.route, group)
        return list(firsts.values()) or waiting[:1]

    def _send(self, groups: list[_Group]) -> list[_Group]:
        """Make one exchange, and return the groups that need another."""
        channels = {group: self._channel() for group in groups}
        try:
            offered = {group: self._offer(group, channel) for group, channel in channels.items()}
            self._wait(channels.values(), unless_blocked=True)
        except TimeoutError:
            self._listen()
            raise
        except AMQPError as error:
            if error.reply_code in (0, _CONNECTION_FORCED):
                raise
            return self._after_hang_up(channels, error)
        again: list[_Group] = []
        ready: dict[_Group, TransactionChannel] = {}
        for group, channel in channels.items():
            self._suspects.discard(group.route)
            if channel.error is not None:
                again += self._after_refusal(offered[group], channel.error)
            elif offered[group].publishes:
                ready[offered[group]] = channel
                entities = filter(transports.stays_declared, group.publishes[0].message.declare)
                self._declared.update(map(hash, entities))
        self._commit(ready)
        self._idle += [channel for channel in channels.values() if channel.error is None]
        return again

    def _offer(self, group: _Group, channel: TransactionChannel) -> _Group:
        """Write the group's declarations and messages, and return those that could be written."""
        written: list[PendingPublish] = []
        undeclared = self._undeclared(group.publishes[0].message)
        for pending in group.publishes:
            try:
                while undeclared:
                    transports.declare(undeclared[0], channel.raw, nowait=True)
                    undeclared.pop(0)
                channel.publish(pending.message, mandatory=_needs_a_queue(pending.message))
                written.append(pending)
            except (OSError, RecoverableConnectionError):
                raise
            except Exception as error:  # Such as FrameSyntaxError, for a header that AMQP cannot carry.
                pending.result = PublishResult(PublishStatus.REJECTED, self._reason(error))
        channel.ask()
        return replace(group, publishes=written)

    def _commit(self, ready: dict[_Group, TransactionChannel]) -> None:
        # A commit that a full queue turns down does not say which messages it took. Confirms do, so for such
        # a queue the offer was only a check, and the messages are published again.
        limited = [group for group in ready if self._is_limited(group)]
        if limited and (self._confirming is None or self._confirming.error is not None):
            self._confirming = ConfirmChannel(self._amqp)
        confirming = self._confirming
        committed: list[_Group] = []
        numbers: dict[PendingPublish, int] = {}
        try:
            for group, channel in ready.items():
                if group in limited:
                    channel.rollback()
                else:
                    mark(group.publishes, UNANSWERED)
                    channel.commit()
                    committed.append(group)
            for pending in (pending for group in limited for pending in group.publishes):
                assert confirming is not None
                pending.result = UNANSWERED
                confirming.publish(pending.message, mandatory=_needs_a_queue(pending.message))
                numbers[pending] = confirming.count
            self._wait([*ready.values(), *filter(None, [confirming])], unless_blocked=False)
        finally:  # What the broker has answered holds, even if the connection broke before the rest.
            for group in committed:
                self._judge_commit(group, ready[group])
            if confirming is not None:
                self._judge_confirms(numbers, confirming)

    def _judge_commit(self, group: _Group, channel: TransactionChannel) -> None:
        if channel.error is None:
            for pending in group.publishes if not channel.waits else ():
                pending.result = self._taken(pending.message, channel)
        elif channel.error.reply_code != _PRECONDITION_FAILED:
            mark(group.publishes, PublishResult(PublishStatus.UNANSWERED, self._reason(channel.error)))
        else:  # A policy limits the queue, which its declaration did not show.
            _remember(self._limited, group.route)
            unknown = PublishResult(
                PublishStatus.UNANSWERED, "RabbitMQ did not take all the messages for a full queue"
            )
            mark(group.publishes, _FULL if len(group.publishes) == 1 else unknown)

    def _judge_confirms(self, numbers: dict[PendingPublish, int], channel: ConfirmChannel) -> None:
        for pending, number in numbers.items():
            if (taken := channel.taken.pop(number, None)) is not None:
                pending.result = self._taken(pending.message, channel) if taken else _FULL
            elif channel.error is not None:
                pending.result = PublishResult(PublishStatus.UNANSWERED, self._reason(channel.error))
        channel.returned.clear()

    def _taken(self, message: Message, channel: Channel) -> PublishResult:
        if channel.returned and message.properties.get("correlation_id") in channel.returned:
            self._forget_declarations(message)  # Somebody has deleted the queue. A repeat declares it again.
            return PublishResult(PublishStatus.REFUSED, f"RabbitMQ has no queue {message.routing_key!r}")
        return ACCEPTED

    def _after_refusal(self, group: _Group, error: Any) -> list[_Group]:
        """RabbitMQ has none of the group. Judge the messages that are to blame, and return the others."""
        if not group.publishes:
            return []
        publishes, code = group.publishes, error.reply_code
        # Codes 403 to 406 refuse the message itself, as for a queue declared differently.
        status = (
            PublishStatus.REJECTED
            if _ACCESS_REFUSED <= code <= _PRECONDITION_FAILED
            else PublishStatus.REFUSED
        )
        refusal = PublishResult(status, self._reason(error))
        if is_about_a_publish(error):
            if code == _NOT_FOUND and self._forget_declarations(publishes[0].message):
                return [group]  # Somebody has deleted the exchange.
            if limit := _SIZE_LIMIT.search(error.reply_text or ""):
                small = [each for each in publishes if _size_bytes(each.message) <= int(limit[1])]
                if len(small) < len(publishes):
                    mark(set(publishes).difference(small), refusal)
                    return [replace(group, publishes=small)] if small else []
            if code not in (_ACCESS_REFUSED, _NOT_FOUND) and (half := len(publishes) // 2):
                return [
                    replace(group, publishes=publishes[:half]),
                    replace(group, publishes=publishes[half:]),
                ]
        mark(publishes, refusal)
        return []

    def _after_hang_up(self, channels: dict[_Group, TransactionChannel], error: Any) -> list[_Group]:
        """For some faults, such as an exchange of an unknown type, RabbitMQ closes the whole connection."""
        self.close()
        for group, channel in channels.items():
            if channel.waits:
                _remember(self._suspects, group.route)
        groups = list(channels)
        return groups if len(groups) > 1 else self._after_refusal(groups[0], error)

    def _forget_declarations(self, message: Message) -> bool:
        known = self._declared.intersection(map(hash, message.declare))
        self._declared -= known
        return bool(known)

    def _is_limited(self, group: _Group) -> bool:
        arguments = (getattr(each, "queue_arguments", None) for each in group.publishes[0].message.declare)
        overflows = (str((each or {}).get("x-overflow")) for each in arguments)
        return group.route in self._limited or any(each.startswith("reject-publish") for each in overflows)

    def _channel(self) -> TransactionChannel:
        return self._idle.pop() if self._idle else TransactionChannel(self._amqp)

    def _wait(self, channels: Iterable[Channel], *, unless_blocked: bool) -> None:
        until = self._runtime.uptime() + CALL_SECONDS
        try:
            for channel in channels:
                while channel.waits:
                    if self._blocked and unless_blocked:
                        raise Unavailable(_BLOCKED)
                    self._amqp.drain_events(timeout=max(until - self._runtime.uptime(), 0.001))
        finally:
            self._was_blocked = self._blocked

    def _listen(self) -> None:
        """Read what RabbitMQ has said meanwhile, and raise if that leaves the connection blocked."""
        try:
            while True:
                self._amqp.drain_events(timeout=0.01)
        except Exception as error:
            # A timeout with a number is TCP giving up. Then the connection is gone, and a new one will tell.
            if not isinstance(error, TimeoutError) or error.errno is not None:
                self._blocked = False
        if self._blocked:
            self._was_blocked = True
            raise Unavailable(_BLOCKED)


def _route(message: Message) -> Hashable:
    """What RabbitMQ may refuse a message for, apart from its size."""
    expiration = str(message.properties.get("expiration") or 0)
    odd_expiration = len(expiration) > _MAX_EXPIRATION_DIGITS or not expiration.isdigit()
    user = str(message.properties.get("user_id"))
    return str(message.exchange), str(message.routing_key), message.declare, user, odd_expiration


def _needs_a_queue(message: Message) -> bool:
    """A named exchange may rightly route to no queue: a broadcast with no worker, or a delayed message."""
    return message.is_task and not message.exchange


def _size_bytes(message: Message) -> int:
    return len(message.body.encode() if isinstance(message.body, str) else message.body)


def _remember(routes: set[Hashable], route: Hashable) -> None:
    if len(routes) >= _MAX_REMEMBERED_ROUTES:
        routes.pop()
    routes.add(route)
