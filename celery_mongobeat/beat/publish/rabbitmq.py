"""RabbitMQ, through py-amqp. An exchange takes two round trips: one to offer messages, one to commit them.

A broker that has stopped reading would apply a commit when it goes on, however late, and each repeat would
add a copy. So it gets one only after it has answered behind the messages. Until then it has none of them.

RabbitMQ refuses a message by closing its channel. So each route has a channel and a transaction of its own.
A queue that answers nothing holds up only its own channel too. The receipt is part of the transaction.
"""

import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from amqp.exceptions import AMQPError, RecoverableConnectionError

from ...celery_compat import transports
from ...celery_compat.amqp_channels import (
    Channel,
    ConfirmChannel,
    TransactionChannel,
    is_about_a_publish,
)
from ...celery_compat.publishing import Message
from ...runtime import Runtime
from ...ticks.receipts import Receipts, doubtful_receipt, receipt
from .base import PublishResult, PublishStatus
from .connected import (
    ACCEPTED,
    CALL_SECONDS,
    SESSION_CLOSED,
    UNANSWERED,
    ConnectedPublisher,
    PendingPublish,
    Unavailable,
    mark,
)
from .rabbitmq_queues import OwnQueues, receipt_message

#: RabbitMQ closes a connection that has been silent for two to three times as long.
_HEARTBEAT_SECONDS = 9
_MAX_CHANNELS = 100
_MAX_REMEMBERED_ROUTES = 1000
_CONNECTION_FORCED, _ACCESS_REFUSED, _NOT_FOUND, _PRECONDITION_FAILED = 320, 403, 404, 406
_MAX_EXPIRATION_DIGITS = 11  # RabbitMQ's limit is ten years, in milliseconds.
_SIZE_LIMIT = re.compile(r"larger than .*max size (\d+)")
_BLOCKED = "it blocks publishers, for want of memory or disk"
_FULL = PublishResult(
    PublishStatus.REFUSED, "RabbitMQ did not take the message: its queue is full or unavailable"
)
_PARTLY_FULL = PublishResult(
    PublishStatus.UNANSWERED, "RabbitMQ did not take all the messages for a full queue"
)
_SILENT = PublishResult(PublishStatus.UNANSWERED, "RabbitMQ is well, but the message's queue does not answer")
_STILL_SILENT = _SILENT._replace(status=PublishStatus.REFUSED)
#: No queue has this routing key, and the message is rolled back as well.
_PROBE = Message(b"", "application/data", "binary", routing_key="mongobeat.probe")


@dataclass(frozen=True, eq=False)
class _Group:
    """Messages on one route, in order."""

    route: Hashable
    session: str | None
    publishes: list[PendingPublish]


class RabbitPublisher(ConnectedPublisher):
    _keeps_sessions = True

    def __init__(self, app: Any, runtime: Runtime) -> None:
        super().__init__(app, runtime)
        self._blocked = False  # RabbitMQ is short of memory or disk, and reads nothing from this connection.
        #: Routes whose queue has turned a message away.
        self._limited: set[Hashable] = set()
        #: Routes that were in use when RabbitMQ closed the whole connection. They go alone, and last.
        self._suspects: set[Hashable] = set()

    def _transport_options(self) -> dict[str, Any]:
        return {"confirm_publish": False}

    def _new_connection(self, **options: Any) -> Any:
        connection = super()._new_connection(**options)
        # Others wait for a frozen node's connection to close. The loop's probes count as its heartbeats.
        connection.heartbeat = _HEARTBEAT_SECONDS
        return connection

    def _open(self, connection: Any) -> Any:
        return connection.ensure_connection(max_retries=0).connection

    def _use(self, opened: Any) -> None:
        self._amqp = opened
        self._amqp.sock.settimeout(CALL_SECONDS)
        self._amqp.on_blocked = lambda reason: setattr(self, "_blocked", True)
        self._amqp.on_unblocked = lambda: setattr(self, "_blocked", False)
        self._idle: list[TransactionChannel] = []
        self._probe_publishes = True
        self._was_blocked = False
        self._own = OwnQueues(opened, partial(self._wait, unless_blocked=True), self._runtime)
        #: Routes whose queue has not answered, each with the channel that still waits for it.
        self._silent: dict[Hashable, Channel] = {}

    def close(self) -> None:
        self._blocked = False
        self._lose_session(self.session)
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
        return self._own.put_marker(name, life_ms)

    def _has_marker(self, name: str) -> bool | None:
        return self._own.has_marker(name)

    def _depth(self, queue: str) -> int | None:
        return self._own.depth(queue)

    def _open_session(self, session: str) -> bool:
        return self._own.open_session(session)

    def _end_session(self, session: str, *, keep_receipts: bool) -> None:
        self._own.end_session(session, keep_receipts=keep_receipts)

    def _close_session(self, session: str) -> Receipts | None:
        return self._own.close_session(session)

    def _exchange(self, publishes: list[PendingPublish], until: float) -> None:
        self._forget_answered_silences()
        groups: dict[tuple[Hashable, str | None], list[PendingPublish]] = {}
        for pending in publishes:
            groups.setdefault((_route(pending.message), pending.message.session), []).append(pending)
        waiting = [_Group(route, session, members) for (route, session), members in groups.items()]
        while waiting:
            if self._connection is None:
                self._connect()
            if waiting := [group for group in waiting if self._may_go(group)]:
                going = self._next_groups(waiting)
                waiting = self._send(going) + [group for group in waiting if group not in going]
            if self._runtime.uptime() >= until:
                break

    def _may_go(self, group: _Group) -> bool:
        """If not, this judges its messages."""
        if group.session is not None and group.session not in self._own.open_sessions:
            mark(group.publishes, SESSION_CLOSED)
        elif group.route in self._silent:
            mark(group.publishes, _STILL_SILENT)
        else:
            return True
        return False

    def _forget_answered_silences(self) -> None:
        answered = {channel for channel in self._silent.values() if not channel.waits}
        self._silent = {route: each for route, each in self._silent.items() if each not in answered}
        for channel in answered:
            channel.close()

    def _next_groups(self, waiting: list[_Group]) -> list[_Group]:
        """The first group of each route, for as many routes as there are channels."""
        limit = max(min(_MAX_CHANNELS, (self._amqp.channel_max - len(self._silent)) // 2 - 1), 1)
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
            self._wait_for_queues(list(channels.values()), unless_blocked=True)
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
            elif channel.waits:
                self._silent[group.route] = channel
                mark(offered[group].publishes, _STILL_SILENT)
            elif not offered[group].publishes:
                channel.rollback()  # It may hold a receipt.
            else:
                ready[offered[group]] = channel
                entities = filter(transports.stays_declared, group.publishes[0].message.declare)
                self._declared.update(map(hash, entities))
        self._commit(ready)
        silent = self._silent.values()
        self._idle += [each for each in channels.values() if each.error is None and each not in silent]
        return again

    def _offer(self, group: _Group, channel: TransactionChannel) -> _Group:
        """Write the group's declarations and messages, and return those that could be written."""
        written: list[PendingPublish] = []
        undeclared = self._undeclared(group.publishes[0].message)
        # The receipt comes first: a channel that dies halfway through its commit must not cause a repeat.
        self._write_receipt(channel, group, group.publishes, receipt)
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
        if len(written) < len(group.publishes):
            self._write_receipt(channel, group, set(group.publishes).difference(written), doubtful_receipt)
        channel.ask()
        return replace(group, publishes=written)

    def _write_receipt(
        self,
        channel: Channel,
        group: _Group,
        publishes: Iterable[PendingPublish],
        words: Callable[[Iterable[str]], str],
    ) -> None:
        if group.session is not None:
            channel.publish(receipt_message(group.session, words(each.message.entry for each in publishes)))
            self._sessions.count_receipt(group.session)

    def _commit(self, ready: dict[_Group, TransactionChannel]) -> None:
        # A commit that a full queue turns down does not say which messages it took. Confirms do, so for such
        # a queue the offer was only a check, and the messages are published again.
        committed = {group: channel for group, channel in ready.items() if not self._is_limited(group)}
        limited = {group: ConfirmChannel(self._amqp) for group in ready if group not in committed}
        numbers: dict[PendingPublish, int] = {}
        try:
            for group, channel in committed.items():
                mark(group.publishes, UNANSWERED)
                channel.commit()
            for group, confirming in limited.items():
                ready[group].rollback()
                self._write_receipt(confirming, group, group.publishes, doubtful_receipt)
                for pending in group.publishes:
                    pending.result = UNANSWERED
                    confirming.publish(pending.message, mandatory=_needs_a_queue(pending.message))
                    numbers[pending] = confirming.count
            self._wait_for_queues([*ready.values(), *limited.values()], unless_blocked=False)
        finally:  # What the broker has answered holds, even if the connection broke before the rest.
            for group, channel in committed.items():
                self._judge_commit(group, channel)
            for group, confirming in limited.items():
                self._judge_confirms(group, numbers, confirming)
        used: dict[_Group, Channel] = {**committed, **limited}
        for group, each in used.items():
            if each.waits:
                self._silent[group.route] = each
                mark([pending for pending in group.publishes if pending.result is UNANSWERED], _SILENT)
            elif group in limited:
                each.close()
        self._take_back_receipts(committed)

    def _take_back_receipts(self, committed: Iterable[_Group]) -> None:
        """If this node dies before it has recorded a failure, a receipt must not pass for a success."""
        failed = {group: [p for p in group.publishes if p.result is not ACCEPTED] for group in committed}
        if failed := {group: publishes for group, publishes in failed.items() if publishes and group.session}:
            channel = self._channel()
            for group, publishes in failed.items():
                self._write_receipt(channel, group, publishes, doubtful_receipt)
            channel.commit()
            self._wait([channel], unless_blocked=False)
            self._idle += [channel] if channel.error is None else []

    def _judge_commit(self, group: _Group, channel: TransactionChannel) -> None:
        if channel.error is None:
            for pending in group.publishes if not channel.waits else ():
                if pending.result is UNANSWERED:
                    pending.result = self._taken(pending.message, channel)
        elif channel.error.reply_code != _PRECONDITION_FAILED:
            mark(group.publishes, PublishResult(PublishStatus.UNANSWERED, self._reason(channel.error)))
        else:  # A policy limits the queue, which its declaration did not show.
            _remember(self._limited, group.route)
            first, *others = group.publishes
            mark(group.publishes, _PARTLY_FULL if others else _turned_away(first.message))

    def _judge_confirms(
        self, group: _Group, numbers: dict[PendingPublish, int], channel: ConfirmChannel
    ) -> None:
        for pending in filter(numbers.__contains__, group.publishes):
            if (taken := channel.taken.get(numbers[pending])) is not None:
                message = pending.message
                pending.result = self._taken(message, channel) if taken else _turned_away(message)
            elif channel.error is not None:
                pending.result = PublishResult(PublishStatus.UNANSWERED, self._reason(channel.error))

    def _taken(self, message: Message, channel: Channel) -> PublishResult:
        if not channel.has_returned(message):
            return ACCEPTED
        self._forget_declarations(message)  # Somebody has deleted the queue. A repeat declares it again.
        key, exchange = message.routing_key, message.exchange
        lack = f"bound to exchange {exchange!r} with routing key {key!r}" if exchange else repr(key)
        return PublishResult(PublishStatus.REFUSED, f"RabbitMQ has no queue {lack}")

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

    def _wait_for_queues(self, channels: list[Channel], *, unless_blocked: bool) -> None:
        """Raise if RabbitMQ does not answer. If only some queues do not, their channels still wait."""
        try:
            self._wait(channels, unless_blocked=unless_blocked, seconds=CALL_SECONDS * 2 / 3)
        except TimeoutError:
            witness = self._channel()
            witness.ask()
            try:
                self._wait([witness, *channels], unless_blocked=unless_blocked, seconds=CALL_SECONDS / 3)
            except TimeoutError:
                if witness.waits or self._blocked:
                    raise
            self._idle.append(witness)

    def _wait(
        self, channels: Iterable[Channel], *, unless_blocked: bool, seconds: float = CALL_SECONDS
    ) -> None:
        until = self._runtime.uptime() + seconds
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
    """The delayed-message plugin returns every message as unroutable, though it routes it later."""
    if not (message.is_task and message.exchange):
        return message.is_task
    exchanges = (getattr(entity, "exchange", entity) for entity in message.declare)
    is_delayed = any(getattr(exchange, "type", None) == "x-delayed-message" for exchange in exchanges)
    return not (is_delayed or "x-delay" in message.headers)


def _turned_away(message: Message) -> PublishResult:
    """A named exchange may route to several queues, of which the others have taken it."""
    return _FULL._replace(status=PublishStatus.UNANSWERED) if message.exchange else _FULL


def _size_bytes(message: Message) -> int:
    return len(message.body.encode() if isinstance(message.body, str) else message.body)


def _remember(routes: set[Hashable], route: Hashable) -> None:
    if len(routes) >= _MAX_REMEMBERED_ROUTES:
        routes.pop()
    routes.add(route)
