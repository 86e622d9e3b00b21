"""Reads rows, and finds those that want a look."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pymongo.read_concern import ReadConcern

from ..db.connection import NOW, Connection
from ..db.layout import LOCKS, READABLE, Doc
from ..db.many import update_all
from ..timing import EDIT_PRIORITY_MS
from .rows import Row
from .schema import read_row

SMALL_ROW_BYTES = 8192
_ROW_BYTES = {"$bsonSize": "$$ROOT"}


class Waking(NamedTuple):
    at: int
    pace_ms: int
    name: str


class Poll(NamedTuple):
    unfinished: list[str]  # Rows with a send that nobody owns any more.
    waking: list[Waking]  # The first rows that want a look, soonest first.


class Rows:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def read(self, names: Iterable[str], *, durable: bool = False) -> dict[str, Row]:
        """A row for each name. One that does not exist has no `rev`.

        With `durable`, without the writes that a failover could still undo.
        """
        names = list(names)
        found = {name: read_row(name, doc) for name, doc in self._find(names, durable=durable).items()}
        return {name: found.get(name) or Row(name) for name in names}

    def read_within(self, names: Sequence[str], max_rows: int) -> dict[str, Row]:
        """Like `read`, but large rows come only as far as they fit into the bytes of `max_rows` small ones.

        The first large row always fits. Those that do not are left out of the result.
        """
        small = self._find(names, where={"$expr": {"$lte": [_ROW_BYTES, SMALL_ROW_BYTES]}})
        rows = {name: read_row(name, doc) for name, doc in small.items()}
        others = [name for name in names if name not in small]
        sizes = self._find(others, fields={"bytes": _ROW_BYTES})
        rows.update({name: Row(name) for name in others if name not in sizes})
        large, bytes_left = [], max_rows * SMALL_ROW_BYTES
        for name in filter(sizes.__contains__, others):
            if bytes_left > 0:
                large.append(name)
                bytes_left -= sizes[name]["bytes"]
        rows.update(self.read(large))
        return {name: rows[name] for name in names if name in rows}

    def poll(self, now: int, limit: int, *, waking_until: int | None) -> Poll:
        """Both kinds in one query, since an idle node does little else. Each has `limit` rows at most."""
        db = self._db
        pipeline: list[Doc] = [
            {"$match": {"ns": db.namespace, "pending.until": {"$lte": now}}},
            {"$limit": limit},
            {"$project": {"_id": 1}},
        ]
        if waking_until is not None:
            from_the_index_alone: list[Doc] = [
                {"$match": {"ns": db.namespace, "wake": {"$gte": 0, "$lte": waking_until}}},
                {"$sort": {"wake": 1, "pace": 1}},
                {"$limit": limit},
                {"$project": {"wake": 1, "pace": 1}},
            ]
            pipeline.append({"$unionWith": {"coll": LOCKS, "pipeline": from_the_index_alone}})
        with db.call():
            docs = list(db.locks.aggregate(pipeline, batchSize=2 * limit + 1))
        return Poll(
            unfinished=[db.name(doc["_id"]) for doc in docs if "wake" not in doc],
            waking=[_waking(db.name(doc["_id"]), doc) for doc in docs if "wake" in doc],
        )

    def take_edit_priority(self, names: Iterable[str]) -> None:
        """Ask the nodes to leave these rows alone for a moment. The new revision defeats claims under way."""
        db = self._db
        update = [{"$set": {"yieldUntil": {"$add": [NOW, EDIT_PRIORITY_MS]}, "rev": db.new_rev()}}]
        with db.call():
            update_all(db, db.locks, {"_id": {"$in": list(map(db.key, names))}, "v": READABLE}, update)

    def _find(
        self,
        names: Sequence[str],
        *,
        where: Doc | None = None,
        fields: Doc | None = None,
        durable: bool = False,
    ) -> dict[str, Doc]:
        if not names:
            return {}
        db = self._db
        locks = db.locks.with_options(read_concern=ReadConcern("majority")) if durable else db.locks
        with db.call():
            cursor = locks.find(
                {"_id": {"$in": list(map(db.key, names))}, **(where or {})}, fields, batch_size=len(names) + 1
            )
            return {db.name(doc["_id"]): doc for doc in cursor}


def _waking(name: str, doc: Doc) -> Waking:
    """A damaged value must not fail the page. The read of the whole row reports it."""
    wake, pace = doc["wake"], doc.get("pace")
    return Waking(wake if isinstance(wake, int) else 0, pace if isinstance(pace, int) else 0, name)
