"""What the loop knows of a broker."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from ...celery_compat.publishing import Message
from ...ticks.receipts import Receipts
from .delivery import Delivery


class PublishStatus(Enum):
    #: The broker has the message.
    ACCEPTED = "accepted"
    #: The broker said no to this message. A repeat may help.
    REFUSED = "refused"
    #: The broker does not have the message, and no repeat can help.
    REJECTED = "rejected"
    #: The broker may have the message.
    UNANSWERED = "unanswered"
    #: The broker does not have the message, through no fault of the message.
    NOT_TRIED = "not tried"


class PublishResult(NamedTuple):
    """What became of one message. The reason holds no secret."""

    status: PublishStatus
    reason: str | None = None
    #: Of an unanswered message: its session's receipts will show whether the broker has it.
    receipts_will_tell: bool = False


class Publisher(ABC):
    """Beat's own way to the broker. Any thread may call it, and waits until the last call has ended."""

    #: The broker's address, with no secret and no options.
    identity: str = ""
    #: Why nothing can be sent, until `ready` finds that it can.
    problem: str | None = None
    #: How long the broker takes to answer.
    round_trip_ms: float = 0.0
    #: What `sent` means on this transport, if that is less than "the broker has the message".
    caveat: str | None = None
    #: What a tick gets here without the guard. It may drop when `ready` finds that the user lacks a right.
    delivery: Delivery = Delivery.NEVER_TWO
    #: How often the broker was found to have gone back to an older copy of its data, markers included.
    rollbacks: int = 0
    #: About how many messages one exchange with the broker carries.
    messages_at_once: int = 1000

    @property
    @abstractmethod
    def session(self) -> str | None:
        """The session for new claims, which `ready` opens. None if the broker keeps none."""

    @abstractmethod
    def close_session(self, session: str) -> Receipts | None:
        """End any node's session, and read it. None if that has to be tried again later. Never raises."""

    @abstractmethod
    def end_sessions(self) -> None:
        """When the node leaves with all its sends confirmed: remove the receipts that nobody will need."""

    def scopes(self, messages: Sequence[Message]) -> list[str] | None:
        """If the broker drops a repeat of each of these tasks: where and by what. Never raises."""
        return None

    @abstractmethod
    def ready(self) -> bool:
        """Whether the broker takes writes now. Asking before a claim keeps most failures from a publish.

        It takes one round trip, and connects if need be. A slow attempt to connect goes on after it has
        returned False. For a moment after a failure it returns False without asking.
        """

    @abstractmethod
    def deliver(self, messages: Sequence[Message], seconds: float) -> list[PublishResult]:
        """Publish the messages, and say what became of each, in order. Never raises.

        After `seconds` it starts no further exchange with the broker, and the rest are not tried. An
        exchange that has begun is finished, and waits `BROKER_CALL_MS` at most for each answer.
        """

    @abstractmethod
    def put_marker(self, name: str, life_ms: int) -> bool:
        """Put a marker into the broker, or renew it. False if that cannot be done. Never raises.

        It vanishes after `life_ms`, which must be the same at each renewal, and when the broker loses its
        data. The name is up to 100 letters, digits, dots and hyphens.
        """

    @abstractmethod
    def has_marker(self, name: str) -> bool | None:
        """Whether the marker is in the broker. On RabbitMQ, asking renews it. Never raises.

        None if the transport or the user's rights allow no markers, or if there is a `problem`.
        """

    @abstractmethod
    def depth(self, queue: str) -> int | None:
        """How many messages wait in the queue. None if the broker does not say. Never raises."""

    @abstractmethod
    def close(self) -> None:
        """Drop the connection, without waiting for the broker."""
