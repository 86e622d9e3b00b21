"""Finds rows for operators and for the end of pauses, each time from an index."""

from collections.abc import Iterator, Sequence

from ..db.connection import Connection
from ..db.layout import LASTING, READABLE, REMOVABLE, Doc, successor
from ..errors import JobNotFound
from ..jobs.checks import suggestion
from ..jobs.labels import Labels
from ..states import Source
from ..ticks.rows import Row
from ..ticks.schema import PAUSES_STAND, read_row
from .label_index import LabelIndex, having

_WINDOW = 1000


class ControlQueries:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def jobs_under(self, prefix: str, labels: Labels = ()) -> Iterator[list[Row]]:
        """In pieces, and for an edit that leaves the arguments alone."""
        ids = self._ids(prefix)
        if labels:
            for keys in LabelIndex(self._db).windows(labels, ids):
                rows = self._read({"_id": {"$in": keys}, **having(labels)}, len(keys))
                yield [row for row in rows if row.is_job and not row.unreadable]
            return
        while rows := self._read({"_id": ids}, _WINDOW, sort={"_id": 1}):
            yield [row for row in rows if row.is_job and not row.unreadable]
            ids = {**ids, "$gt": self._db.key(rows[-1].name)}

    def with_ended_pauses(self, now: int, limit: int) -> list[str]:
        db = self._db
        with db.call():
            cursor = db.locks.find(self.pause_ends_by(now), {"_id": 1}, limit=limit, batch_size=limit + 1)
            return [db.name(doc["_id"]) for doc in cursor]

    def without_arguments(self, names: Sequence[str]) -> dict[str, Row]:
        """The rows of these names, for an edit that leaves the arguments alone."""
        found = self._read({"_id": {"$in": list(map(self._db.key, names))}}, len(names)) if names else []
        return {name: Row(name) for name in names} | {row.name: row for row in found}

    def with_other_names(self, names: Sequence[str]) -> list[Row]:
        where = {"ns": self._db.namespace, "otherNames": {"$in": list(names), "$exists": True}}
        return self._read(where, len(names) + _WINDOW) if names else []

    def has_follower(self, names: Sequence[str]) -> bool:
        """Whether a job that is no orphan runs after one of these names."""
        where = {"ns": self._db.namespace, "upstream.name": {"$in": list(names)}, "orphanedAt": None}
        with self._db.call():
            return self._db.locks.find_one(where, {"_id": 1}) is not None

    def purged_among(self, names: Sequence[str]) -> list[str]:
        db = self._db
        with db.call():
            where = {"_id": {"$in": list(map(db.key, names))}, "purged": True, "source": Source.REMOVED}
            return [db.name(doc["_id"]) for doc in db.locks.find(where, {"_id": 1})]

    def finished_to_remove(self, now: int, limit: int) -> list[str]:
        """Finished jobs with `remove_after`, whose `remove_at` has come or is not set yet."""
        db = self._db
        with db.call():
            return [
                db.name(doc["_id"]) for doc in db.locks.find(self.removable_by(now), {"_id": 1}, limit=limit)
            ]

    def removable_by(self, time: int) -> Doc:
        return {"ns": self._db.namespace, **REMOVABLE, "v": READABLE, "removeAt": {"$not": {"$gt": time}}}

    def _names_near(self, name: str, limit: int) -> list[str]:
        """The neighbours of a name in the index, and of its other letter cases, as candidates for a hint."""
        db, names = self._db, []
        low, high = db.key(""), successor(db.key(""))
        with db.call():
            for key in {db.key(each) for each in (name, name.strip().lower(), name.strip().capitalize())}:
                for bounds, order in (({"$gte": key, "$lt": high}, 1), ({"$gte": low, "$lt": key}, -1)):
                    cursor = db.locks.find({"_id": bounds, **LASTING}, {"_id": 1}, sort=[("_id", order)])
                    names += [db.name(doc["_id"]) for doc in cursor.limit(limit)]
        return names

    def not_found(self, name: str) -> JobNotFound:
        hint = suggestion(name, self._names_near(name, 100))
        return JobNotFound(f"there is no job {name!r} in namespace {self._db.namespace!r}{hint}")

    def stored_waking(
        self, prefix: str, after: int, until: int, limit: int, labels: Labels = ()
    ) -> list[Row]:
        """The first stored jobs that want a look in `(after, until]`."""
        where = {"ns": self._db.namespace, "wake": {"$gte": max(after + 1, 0), "$lte": until}}
        return self._read(
            {**where, **self._selected(prefix, labels), "source": Source.STORED}, limit, sort={"wake": 1}
        )

    def declared_due(self, prefix: str, until: int, limit: int, labels: Labels = ()) -> list[Row]:
        """Also the declared jobs whose override ends by then, since the code's schedule may be due."""
        where: Doc = {"ns": self._db.namespace, "source": Source.DECLARED}
        where["$or"] = [{"due": {"$lte": until}}, {"override.until": {"$lte": until}}]
        return self._read({**where, **self._selected(prefix, labels)}, limit, sort={"due": 1})

    def resuming(self, prefix: str, until: int, limit: int, labels: Labels = ()) -> list[Row]:
        """Rows with a pause that ends by then."""
        return self._read({**self.pause_ends_by(until), **self._selected(prefix, labels)}, limit)

    def pause_ends_by(self, time: int) -> Doc:
        return {"ns": self._db.namespace, "pauses.until": {"$lte": time}, "hold": PAUSES_STAND}

    def _ids(self, prefix: str) -> Doc:
        start = self._db.key(prefix)
        return {"$gte": start, "$lt": successor(start)}

    def _selected(self, prefix: str, labels: Labels) -> Doc:
        return ({"_id": self._ids(prefix)} if prefix else {}) | having(labels)

    def _read(self, where: Doc, limit: int, sort: Doc | None = None) -> list[Row]:
        """The rows come with empty arguments, since the real ones may be large."""
        db = self._db
        emptied = {"$cond": [{"$eq": [{"$type": "$call"}, "string"]}, "", "$call"]}
        order = [{"$sort": sort}] if sort else []
        pipeline: list[Doc] = [{"$match": where}, *order, {"$limit": limit}, {"$set": {"call": emptied}}]
        with db.call():
            docs = list(db.locks.aggregate(pipeline, batchSize=limit + 1))
        return [read_row(db.name(doc["_id"]), doc) for doc in docs]
