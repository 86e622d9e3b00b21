"""Delivers the outbox to one receiver. Each has its own notifier, so one that is down delays no other."""

from ...db.connection import Connection
from ...errors import StoreUnavailable
from ...log import fields, logger
from ...nodes.registry import Nodes
from ...runtime import Event
from ...timing import MESSAGE_GAP_MS, MONITOR_MS, SECOND_MS
from .incidents import Incidents
from .outbox import Outbox
from .receivers import PagerReceiver, Receiver, Undelivered
from .rules import Alert

_MAX_ALERTS = 10_000  # In one message.
#: Another node takes a receiver over after this long. It is above the gap, so that the gap holds for all.
_TURN_MS = MESSAGE_GAP_MS + 3 * SECOND_MS
_LONGEST_RETRY_MS = 30 * SECOND_MS
#: A node knows of the alerts that it posts. For those of a node that has died, it asks this often.
_IDLE_MS = 10 * SECOND_MS


class Notifier:
    """An alert leaves the outbox after its receiver has it. A node that dies in between causes a repeat."""

    def __init__(self, db: Connection, node: str, receiver: Receiver, stop: Event) -> None:
        self._db, self._node, self._receiver, self._stop = db, node, receiver, stop
        self._delivered: list[Alert] = []  # And not yet taken out of the outbox.
        self._failures = 0
        self._idle_until = float("-inf")  # The outbox was empty, and is left alone until this uptime.

    def hurry(self) -> None:
        """Any thread may say that there is an alert."""
        self._idle_until = float("-inf")

    def run(self) -> None:
        wait_ms = 0
        while not self._stop.wait(wait_ms / 1000):
            try:
                wait_ms = self.step() if self._db.runtime.uptime() >= self._idle_until else MONITOR_MS
            except StoreUnavailable:  # The loop logs an outage.
                wait_ms = MONITOR_MS
            except Exception:  # A thread that ended here would end this node's alerts without a word.
                logger.exception("The delivery of alerts failed.", extra=fields(node=self._node))
                wait_ms = _LONGEST_RETRY_MS

    def step(self) -> int:
        """Deliver what is owed, if it is this node's turn. Returns how long to wait before the next step."""
        outbox, receiver = Outbox(self._db), self._receiver
        self._cross_off()
        # Ahead of the read, so that no `hurry` is undone.
        self._idle_until = self._db.runtime.uptime() + _IDLE_MS / SECOND_MS
        is_owed = True
        try:
            is_owed = bool(outbox.owed_to(receiver.id, 1))
        finally:
            if is_owed:
                self.hurry()
        if not is_owed or not self._take_turn():
            return MONITOR_MS
        if receiver.gap_ms and not self._failures:
            # Jobs that fail together are seldom all found in one look.
            self._stop.wait((MONITOR_MS + SECOND_MS) / 1000)
        if not (alerts := outbox.owed_to(receiver.id, _MAX_ALERTS)) or not self._take_turn():
            return MONITOR_MS
        if (error := self._deliver(alerts)) is not None:
            return self._failed(error)
        if self._failures:
            logger.info("Alerts reach %s again.", receiver.label, extra=fields(node=self._node))
        self._failures, self._delivered = 0, alerts
        self._cross_off()
        return max(receiver.gap_ms - MONITOR_MS - SECOND_MS, 0)

    def _deliver(self, alerts: list[Alert]) -> BaseException | None:
        receiver = self._receiver
        deliver = (
            Incidents(self._db, receiver).deliver if isinstance(receiver, PagerReceiver) else receiver.deliver
        )
        delivery = self._db.runtime.submit("delivery", lambda: deliver(alerts))
        while not delivery.done.wait(_TURN_MS / 3000):
            try:
                self._take_turn()
            except StoreUnavailable:  # The other nodes cannot take it either.
                continue
        return delivery.error()

    def _failed(self, error: BaseException) -> int:
        if not self._failures:
            cause = error if isinstance(error, Undelivered) else type(error).__name__
            text = "Could not deliver alerts to %s: %s. They are kept, and tried again."
            logger.error(text, self._receiver.label, cause, extra=fields(node=self._node))
        self._failures += 1
        # The longest wait outlasts this node's turn, so that a node with a better link gets to try.
        return min(MONITOR_MS << min(self._failures - 1, 8), _LONGEST_RETRY_MS)

    def _cross_off(self) -> None:
        if self._delivered:
            Outbox(self._db).delivered(self._delivered, self._receiver.id)
            self._delivered = []

    def _take_turn(self) -> bool:
        now = self._db.now()
        return Nodes(self._db).claim_task(f"notify-{self._receiver.id}", self._node, now, _TURN_MS)
