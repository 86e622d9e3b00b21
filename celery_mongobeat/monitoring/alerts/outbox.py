"""Alerts on their way to the receivers. They are in `cron_node`, without the `ns` that would make a node."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from bson import DatetimeMS
from pymongo.errors import BulkWriteError

from ...db.codec import Damaged
from ...db.connection import Connection
from ...db.errors import refused_writes
from ...db.layout import FORMAT, Doc
from ...timing import ALERT_KEPT_MS
from ..schema import read_alert, write_alert
from .rules import Alert


class Outbox:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def post(self, alerts: Sequence[Alert], receivers: Sequence[str]) -> list[Alert]:
        """Returns those that were not there yet. A delivered alert stays for a day, to stop a repeat."""
        if not alerts:
            return []
        owed = {"v": FORMAT, "outbox": self._db.namespace, "owed": list(receivers)}
        docs = [
            {
                "_id": _key(alert),
                **write_alert(alert),
                **owed,
                "expiresAt": DatetimeMS(alert.at + ALERT_KEPT_MS),
            }
            for alert in alerts
        ]
        refused: dict[int, str] = {}
        with self._db.call():
            try:
                self._db.nodes.insert_many(docs, ordered=False)
            except BulkWriteError as error:
                refused = refused_writes(error)
        return [alert for index, alert in enumerate(alerts) if index not in refused]

    def owed_to(self, receiver: str, limit: int) -> list[Alert]:
        """Oldest first."""
        return self._find({"owed": receiver}, limit)

    def posted(self) -> list[Alert]:
        """All alerts of the last day, delivered or not. Oldest first."""
        return self._find({}, 0)

    def has_undelivered(self, before: int) -> bool:
        with self._db.call():
            where = {"outbox": self._db.namespace, "owed": {"$gt": ""}, "at": {"$lt": before}}
            return self._db.nodes.find_one(where, {"_id": 1}) is not None

    def delivered(self, alerts: Sequence[Alert], receiver: str) -> None:
        with self._db.call():
            self._db.nodes.update_many(
                {"_id": {"$in": list(map(_key, alerts))}}, {"$pull": {"owed": receiver}}
            )

    def erase_delivered(self, job_names: Collection[str]) -> None:
        where = {"outbox": self._db.namespace, "owed": [], "name": {"$in": list(job_names)}}
        with self._db.call():
            self._db.nodes.delete_many(where)

    def _find(self, where: Doc, limit: int) -> list[Alert]:
        db, alerts = self._db, []
        with db.call():
            for doc in db.nodes.find({"outbox": db.namespace, **where}, sort=[("at", 1)], limit=limit):
                with suppress(Damaged):
                    alerts.append(read_alert(doc))
        return alerts


def _key(alert: Alert) -> str:
    return f"alert:{alert.id}"
