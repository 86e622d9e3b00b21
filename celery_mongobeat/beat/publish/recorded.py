"""The brokers whose calls are first written down, and then made together: Redis, MongoDB and SQS."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Generic, Self, TypeVar

from ...celery_compat import transports
from ...celery_compat.publishing import Message
from ...celery_compat.transports import Call, RecordingChannel
from .base import Delivery, Verdict
from .connected import ACCEPTED, NOT_TRIED, UNANSWERED, ConnectedBroker, Parcel

Channel = TypeVar("Channel", bound=RecordingChannel)


class Answers:
    """Judges parcels, when `with` ends, by the answers to their calls.

    A message has one call for each queue that its exchange routes it to.
    """

    def __init__(self, calls: list[tuple[Parcel | None, Call]]) -> None:
        self._needed = Counter(parcel for parcel, _ in calls if parcel is not None)
        self._unanswered: Counter[Parcel] = Counter()
        self._taken: Counter[Parcel] = Counter()
        self._refusals: dict[Parcel, Delivery] = {}

    def expect(self, parcels: Iterable[Parcel]) -> None:
        """A call for each of these is about to be made."""
        self._unanswered.update(parcels)

    def add(self, parcel: Parcel, refusal: Delivery | None) -> None:
        self._unanswered[parcel] -= 1
        if refusal is None:
            self._taken[parcel] += 1
        else:
            self._refusals[parcel] = refusal

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for parcel, needed in self._needed.items():
            refusal = self._refusals.get(parcel, NOT_TRIED)
            if self._taken[parcel] == needed:
                parcel.delivery = ACCEPTED
            elif self._taken[parcel] or self._unanswered[parcel]:  # One of its queues may have it.
                parcel.delivery = UNANSWERED._replace(reason=refusal.reason)
            else:
                parcel.delivery = refusal


class RecordedBroker(ConnectedBroker, Generic[Channel]):
    _channel: Channel

    @abstractmethod
    def _make(self, calls: list[tuple[Parcel | None, Call]], until: float) -> None:
        """Make the calls, and judge their parcels. A call without a parcel carries no message."""

    @abstractmethod
    def _blame(self, error: Exception) -> Verdict | None:
        """The verdict on a message whose declaration or routing raised this. None if the broker is down."""

    def _use(self, opened: Any) -> None:
        self._channel = opened

    def _exchange(self, parcels: list[Parcel], until: float) -> None:
        self._channel.forget_routes()
        calls: list[tuple[Parcel | None, Call]] = []
        # Each entity is tried once in an exchange. The value is the refusal, if there was one.
        declared: dict[Any, Delivery | None] = {}
        for index, parcel in enumerate(parcels):
            # Declaring and routing may ask the broker. What is prepared by then still goes out.
            if index and self._runtime.uptime() >= until:
                break
            refusal = None
            for entity in self._undeclared(parcel.message):
                if entity not in declared:
                    declared[entity] = self._declare(entity, calls)
                refusal = refusal or declared[entity]
            if refusal := refusal or self._record(parcel, calls):
                parcel.delivery = refusal
        if calls:
            self._make(calls, until)

    def _undeclared(self, message: Message) -> list[Any]:
        if message.exchange and not message.declare:
            # Celery declares nothing for a broadcast. Kombu then takes its exchange for a direct one, and
            # puts the message where no worker looks.
            message = replace(message, declare=transports.broadcast_exchanges(self._app, message.exchange))
        return super()._undeclared(message)

    def _declare(self, entity: Any, calls: list[tuple[Parcel | None, Call]]) -> Delivery | None:
        try:
            calls += [(None, call) for call in self._call(self._channel.declare, entity)]
        except Exception as error:
            return self._refusal(error)
        if transports.stays_declared(entity):
            self._declared.add(hash(entity))
        return None

    def _record(self, parcel: Parcel, calls: list[tuple[Parcel | None, Call]]) -> Delivery | None:
        try:
            own = self._call(self._channel.publish, parcel.message)
        except Exception as error:
            return self._refusal(error)
        calls += [(parcel, call) for call in own]
        return None if own else self._without_calls(parcel)

    def _call(self, method: Any, argument: Any) -> list[Call]:
        """Call the channel, which may ask the broker."""
        calls: list[Call] = method(argument)
        return calls

    def _without_calls(self, parcel: Parcel) -> Delivery:
        message = parcel.message
        if not message.is_task:  # Nobody listens for events.
            return ACCEPTED
        route = f"exchange {message.exchange!r} with routing key {message.routing_key!r}"
        return Delivery(Verdict.REFUSED, self._reason(LookupError(f"no queue is bound to {route}")))

    def _refusal(self, error: Exception) -> Delivery:
        if (verdict := self._blame(error)) is None:
            raise error
        return Delivery(verdict, self._reason(error))
