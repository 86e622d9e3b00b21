"""The line of jobs that wait for a slot. It is an index over their rows, in the order of their arrival."""

from collections.abc import Collection

from ..db.connection import Connection
from ..db.layout import READABLE, Doc
from ..db.many import update_all


class Line:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def first(self, pool: str, count: int, without: Collection[str] = ()) -> list[str]:
        """The names of the jobs that have waited longest."""
        db = self._db
        where = self._waiting_for(pool) | {"_id": {"$nin": list(map(db.key, without))}}
        order = [("poolWait.since", 1), ("_id", 1)]
        with db.call():
            cursor = db.locks.find(where, {"_id": 1}, sort=order, limit=count, batch_size=count + 1)
            return [db.name(doc["_id"]) for doc in cursor]

    def length(self, pool: str) -> int:
        with self._db.call():
            return self._db.locks.count_documents(self._waiting_for(pool))

    def wake_jobs_of_other_pools(self, known: Collection[str], now: int) -> None:
        """A job whose pool is gone gets no turn, so a node must read its row to find it invalid."""
        db = self._db
        where = self._waiting_for({"$nin": list(known)}) | {"v": READABLE}
        with db.call():
            update_all(db, db.locks, where, {"$set": {"wake": now, "rev": db.new_rev()}})

    def _waiting_for(self, pool: str | Doc) -> Doc:
        return {"ns": self._db.namespace, "poolWait.pool": pool, "poolWait.since": {"$gte": 0}}
