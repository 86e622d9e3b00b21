"""What a tick gets without the guard. It depends on the node's broker, and on its user's rights there."""

from enum import StrEnum


class Delivery(StrEnum):
    EXACTLY_ONE = "exactly-one"
    EXACTLY_ONE_ON_FIFO = "exactly-one-on-fifo"
    NEVER_TWO = "never-two"

    @property
    def words(self) -> str:
        return _WORDS[self]


_WORDS = {
    Delivery.EXACTLY_ONE: "exactly one message for each tick",
    Delivery.EXACTLY_ONE_ON_FIFO: "exactly one message for each tick on FIFO queues, and never two on others",
    Delivery.NEVER_TWO: "never two messages for a tick, and one in flight at a fault may be unconfirmed",
}
