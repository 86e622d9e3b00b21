"""The brokers whose calls are first written down, and then made together: Redis, MongoDB and SQS."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Generic, Self, TypeVar

from ...celery_compat import transports
from ...celery_compat.publishing import Message
from ...celery_compat.transports import RecordedCommand, RecordingChannel
from .base import PublishResult, PublishStatus
from .connected import ACCEPTED, NOT_TRIED, UNANSWERED, ConnectedPublisher, PendingPublish

Channel = TypeVar("Channel", bound=RecordingChannel)


class Answers:
    """Judges publishes, when `with` ends, by the answers to their calls.

    A message has one call for each queue that its exchange routes it to.
    """

    def __init__(self, calls: list[tuple[PendingPublish | None, RecordedCommand]]) -> None:
        self._needed = Counter(pending for pending, _ in calls if pending is not None)
        self._unanswered: Counter[PendingPublish] = Counter()
        self._taken: Counter[PendingPublish] = Counter()
        self._refusals: dict[PendingPublish, PublishResult] = {}

    def expect(self, publishes: Iterable[PendingPublish]) -> None:
        """A call for each of these is about to be made."""
        self._unanswered.update(publishes)

    def add(self, pending: PendingPublish, refusal: PublishResult | None) -> None:
        self._unanswered[pending] -= 1
        if refusal is None:
            self._taken[pending] += 1
        else:
            # A doubt about one of its queues outweighs a refusal by another.
            if self._refusals.get(pending, NOT_TRIED).status is not PublishStatus.UNANSWERED:
                self._refusals[pending] = refusal

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for pending, needed in self._needed.items():
            refusal = self._refusals.get(pending, NOT_TRIED)
            if self._taken[pending] == needed:
                pending.result = ACCEPTED
            elif self._taken[pending] or self._unanswered[pending]:  # One of its queues may have it.
                pending.result = UNANSWERED._replace(reason=refusal.reason)
            else:
                pending.result = refusal


class RecordedPublisher(ConnectedPublisher, Generic[Channel]):
    _channel: Channel

    @abstractmethod
    def _make(self, calls: list[tuple[PendingPublish | None, RecordedCommand]], until: float) -> None:
        """Make the calls, and judge their publishes. A call without a publish carries no message."""

    @abstractmethod
    def _blame(self, error: Exception) -> PublishStatus | None:
        """The status of a message whose declaration or routing raised this. None if the broker is down."""

    def _use(self, opened: Any) -> None:
        self._channel = opened

    def _exchange(self, publishes: list[PendingPublish], until: float) -> None:
        self._channel.forget_routes()
        calls: list[tuple[PendingPublish | None, RecordedCommand]] = []
        # Each entity is tried once in an exchange. The value is the refusal, if there was one.
        declared: dict[Any, PublishResult | None] = {}
        for index, pending in enumerate(publishes):
            # Declaring and routing may ask the broker. What is prepared by then still goes out.
            if index and self._runtime.uptime() >= until:
                break
            refusal = None
            for entity in self._undeclared(pending.message):
                if entity not in declared:
                    declared[entity] = self._declare(entity, calls)
                refusal = refusal or declared[entity]
            if refusal := refusal or self._record(pending, calls):
                pending.result = refusal
        if calls:
            self._make(calls, until)

    def _undeclared(self, message: Message) -> list[Any]:
        if message.exchange and not message.declare:
            # Celery declares nothing for a broadcast. Kombu then takes its exchange for a direct one, and
            # puts the message where no worker looks.
            message = replace(message, declare=transports.broadcast_exchanges(self._app, message.exchange))
        return super()._undeclared(message)

    def _declare(
        self, entity: Any, calls: list[tuple[PendingPublish | None, RecordedCommand]]
    ) -> PublishResult | None:
        try:
            calls += [(None, call) for call in self._call(self._channel.declare, entity)]
        except Exception as error:
            return self._refusal(error)
        if transports.stays_declared(entity):
            self._declared.add(hash(entity))
        return None

    def _record(
        self, pending: PendingPublish, calls: list[tuple[PendingPublish | None, RecordedCommand]]
    ) -> PublishResult | None:
        try:
            own = self._call(self._channel.publish, pending.message)
        except Exception as error:
            return self._refusal(error)
        calls += [(pending, call) for call in own]
        return None if own else self._without_calls(pending)

    def _call(self, method: Any, argument: Any) -> list[RecordedCommand]:
        """Call the channel, which may ask the broker."""
        calls: list[RecordedCommand] = method(argument)
        return calls

    def _without_calls(self, pending: PendingPublish) -> PublishResult:
        message = pending.message
        if not message.is_task:  # Nobody listens for events.
            return ACCEPTED
        route = f"exchange {message.exchange!r} with routing key {message.routing_key!r}"
        return PublishResult(
            PublishStatus.REFUSED, self._reason(LookupError(f"no queue is bound to {route}"))
        )

    def _refusal(self, error: Exception) -> PublishResult:
        if (status := self._blame(error)) is None:
            raise error
        return PublishResult(status, self._reason(error))
