"""A node's threads for alerts: a notifier for each receiver, and the pinger."""

from collections.abc import Callable

from ... import signals
from ...db.connection import Connection
from .notifier import Notifier
from .ping import Pinger
from .receivers import Receiver, SignalReceiver, url_receivers


class Notifiers:
    def __init__(self, db: Connection, node: str) -> None:
        """Raises `ConfigError` for a bad setting, and does no I/O."""
        self._db, self._node = db, node
        self._settings = db.settings
        self._receivers: list[Receiver] = [*url_receivers(self._settings.notify, db.settings.namespace)]
        self._started: dict[str, Notifier] = {}
        self._stop = db.runtime.event()

    def start(self, can_send: Callable[[], bool]) -> None:
        """`can_send` says whether this node is able to claim and send."""
        self.receivers()
        if url := self._settings.ping_url:
            self._db.runtime.spawn("ping", Pinger(self._db, self._node, url, can_send, self._stop).run)

    def receivers(self) -> list[str]:
        """The ids of those to whom an alert is owed. The app may connect to the signal at any time."""
        receivers = [*self._receivers, *([SignalReceiver()] if signals.job_alert.receivers else [])]
        for receiver in receivers:
            if receiver.id not in self._started:
                self._started[receiver.id] = notifier = Notifier(self._db, self._node, receiver, self._stop)
                self._db.runtime.spawn("alerts", notifier.run)
        return [receiver.id for receiver in receivers]

    def hurry(self) -> None:
        for notifier in list(self._started.values()):
            notifier.hurry()

    def stop(self) -> None:
        self._stop.set()
