"""Notices that MongoDB's clock has stepped back, and finds the jobs that wait for it."""

from pymongo import ReturnDocument

from ..db.connection import NOW, Connection
from ..db.layout import FORMAT, Doc
from ..db.many import update_all
from ..timing import CLOCK_STEP_MS, DAY_MS
from .monitor_queries import NOT_NEWER
from .trouble_queries import id_range

_WINDOW = 5000  # The most rows that one step of the sweep looks at.


class ClockSteps:
    def __init__(self, connection: Connection) -> None:
        self._db, self._key = connection, {"_id": f"clock:{connection.namespace}"}

    def note_time(self, seen: int) -> int:
        """Keep the latest time that the clock has shown, which may be `seen`. Returns its step back."""
        latest = {"v": FORMAT, "latest": {"$max": ["$latest", NOW, seen]}, "noted": NOW}
        expiry = {"expiresAt": {"$toDate": {"$add": ["$latest", DAY_MS]}}}
        with self._db.call():
            doc = self._db.nodes.find_one_and_update(
                self._key,
                [{"$set": latest}, {"$set": expiry}],
                upsert=True,
                return_document=ReturnDocument.AFTER,
            )
        assert doc is not None
        return _step_back(doc, doc["noted"])

    def stepped_back_ms(self) -> int:
        """0 once the clock has caught up, or a node has marked the jobs that wait for it."""
        with self._db.call():
            doc = self._db.nodes.find_one(self._key, {"latest": 1, "now": NOW})
        return 0 if doc is None else _step_back(doc, doc["now"])

    def check_rows_ahead(self, after: str | None) -> str | None:
        """Ask for a check of each job whose last tick lies in the future. Returns where to go on."""
        db = self._db
        ahead = {"$push": {"$cond": [{"$gt": ["$mark", NOW]}, "$_id", "$$REMOVE"]}}
        pipeline: list[Doc] = [
            {"$match": {"_id": id_range(db, after=after), **NOT_NEWER}},
            {"$sort": {"_id": 1}},
            {"$limit": _WINDOW},
            {"$group": {"_id": None, "rows": {"$sum": 1}, "last": {"$max": "$_id"}, "ahead": ahead}},
        ]
        with db.call():
            if (step := next(db.locks.aggregate(pipeline), None)) is None:
                return None
            update_all(
                db, db.locks, {"_id": {"$in": list(filter(None, step["ahead"]))}}, {"$set": {"check": 0}}
            )
        return db.name(step["last"]) if step["rows"] == _WINDOW else None

    def accept(self) -> None:
        with self._db.call():
            self._db.nodes.delete_one(self._key)


def _step_back(doc: Doc, now: int) -> int:
    latest = doc.get("latest")
    return latest - now if isinstance(latest, int) and latest - now > CLOCK_STEP_MS else 0
