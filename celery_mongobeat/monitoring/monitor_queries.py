"""What the monitor reads and writes to claim alerts: a row's `watch`, and the notes that failures leave.

No write here changes `rev`, so the monitor never makes a claim lose.
"""

from collections.abc import Sequence
from contextlib import suppress

from pymongo import UpdateOne
from pymongo.errors import BulkWriteError

from ..db.codec import Damaged
from ..db.connection import Connection
from ..db.errors import refused_writes
from ..db.layout import NEWEST_FORMAT, Doc
from ..ticks.schema import FAILED_REQUESTS, UNTOLD
from . import state_expressions
from .alerts.rules import Alert
from .schema import CALM, read_alert, write_alert, write_alert_state
from .snapshot import ClusterSnapshot
from .summaries import AlertState, Summary
from .trouble_queries import TroubleQueries

#: A row of a newer format shows as invalid, but it is for the nodes that can read it to watch.
NOT_NEWER = {"v": {"$not": {"$gt": NEWEST_FORMAT}}}


class MonitorQueries:
    def __init__(self, connection: Connection) -> None:
        self._db, self._troubles = connection, TroubleQueries(connection)

    def changed(self, limit: int) -> list[str]:
        """The jobs that a write may have brought into trouble, or out of it. Raises `NoIndex`."""
        return list(map(self._db.name, self._troubles.unreviewed(limit, NOT_NEWER)))

    def reviews_due(self, snapshot: ClusterSnapshot) -> list[Doc]:
        """Filters for the rows whose time for another review has come, or whose definer has come or gone."""
        calm = {"ns": self._db.namespace, "watch.kind": CALM, "watch.grave": False}
        filters = [{**calm, "watch.at": {"$lte": snapshot.now}}, *self._troubles.definer_changes(snapshot)]
        return [where | NOT_NEWER for where in filters]

    def due(self, snapshot: ClusterSnapshot) -> list[str]:
        return list(map(self._db.name, self._troubles.keys_in_any(self.reviews_due(snapshot))))

    def overdue_changes(self, snapshot: ClusterSnapshot) -> list[str]:
        """The jobs that have become overdue, or are no longer."""
        differs = {"$ne": [state_expressions.trouble(snapshot), "$watch.kind"]}
        return list(map(self._db.name, self._troubles.overdue_keys(snapshot, differs)))

    def write_alert_states(self, changes: Sequence[tuple[Summary, AlertState | None, Alert | None]]) -> None:
        """Replace each alert state that is still as it was read. That claims the alert that goes with it.

        The alert stays on the row until it is in the outbox, so it outlives the node that has claimed it.
        """
        writes = []
        for summary, alert_state, alert in changes:
            where = {
                "_id": self._db.key(summary.row.name),
                "watch.id": summary.alert_state.id or {"$not": {"$type": "string"}},
                "watch.news": {"$exists": False},
                **NOT_NEWER,
            }
            doc = alert_state and write_alert_state(alert_state) | (
                {"news": write_alert(alert)} if alert else {}
            )
            writes.append(
                UpdateOne(where, update_of(watch=doc, **({UNTOLD: None} if summary.untold else {})))
            )
        write_rows(self._db, writes)

    def mark_results_seen(self, summaries: Sequence[Summary]) -> None:
        """Each result only if it is still the one that was reviewed."""
        writes = []
        for row, results in ((each.row, each.results) for each in summaries):
            run, send, miss = results.last_run, results.last_send, row.miss
            read = {
                "ended": run and {"ended.run": run.run_id, "ended.at": run.ended},
                "sent": send and {"sent.id": send.id, "sent.status": send.status},
                "miss": miss and {"miss.tick": miss.tick},
            }
            writes += [
                UpdateOne({"_id": self._db.key(row.name), **where}, {"$set": {f"{key}.seen": True}})
                for key, where in read.items()
                if where
            ]
        write_rows(self._db, writes)

    def mark_requests_told(self, summaries: Sequence[Summary]) -> None:
        write_rows(
            self._db,
            [
                UpdateOne(
                    {"_id": self._db.key(summary.row.name), f"{FAILED_REQUESTS}.id": note.id},
                    {"$unset": {f"{FAILED_REQUESTS}.$.untold": 1}},
                )
                for summary in summaries
                for note in summary.untold_requests
            ],
        )

    def news(self, names: Sequence[str]) -> dict[str, Alert | None]:
        """The alerts that are claimed and still on their rows, by job. None for one that is damaged."""
        db = self._db
        where = {"_id": {"$in": list(map(db.key, names))}, "watch.news": {"$exists": True}}
        found: dict[str, Alert | None] = {}
        with db.call():
            # A claim that a failover can still undo may be made again, under another id.
            for doc in db.durable(db.locks).find(where, {"watch.news": 1}, batch_size=len(names) + 1):
                found[db.name(doc["_id"])] = None
                with suppress(Damaged):
                    found[db.name(doc["_id"])] = read_alert(doc["watch"]["news"])
        return found

    def drop_news(self, news: dict[str, Alert | None]) -> None:
        write_rows(
            self._db,
            [
                UpdateOne(
                    {"_id": self._db.key(name), **({"watch.news.id": alert.id} if alert else {})},
                    {"$unset": {"watch.news": 1}},
                )
                for name, alert in news.items()
            ],
        )


def write_rows(db: Connection, writes: list[UpdateOne]) -> None:
    if writes:
        with db.call():
            try:
                db.locks.bulk_write(writes, ordered=False)
            except BulkWriteError as error:
                refused_writes(error)  # It raises for an outage. One refused row holds up no other.


def update_of(**values: object) -> Doc:
    """Set the keys, and remove those whose value is None."""
    kept = {key: value for key, value in values.items() if value is not None}
    removed = dict.fromkeys(values.keys() - kept.keys(), 1)
    return {operator: keys for operator, keys in (("$set", kept), ("$unset", removed)) if keys}
