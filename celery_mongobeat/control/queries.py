"""Finds rows for operators and for the end of pauses, each time from an index, and changes many at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pymongo import UpdateMany
from pymongo.errors import BulkWriteError

from ..db.connection import Connection
from ..db.errors import refused_writes
from ..db.layout import Doc, successor
from ..states import Source
from ..ticks.rows import Row
from ..ticks.schema import PAUSES_STAND, changes, read_row

_WINDOW = 1000


class ControlQueries:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def jobs_under(self, prefix: str) -> Iterator[list[Row]]:
        """In pieces, and for an edit that leaves the arguments alone."""
        ids = self._ids(prefix)
        while rows := self._read({"_id": ids}, _WINDOW, sort={"_id": 1}):
            yield [row for row in rows if row.is_job and not row.unreadable]
            ids = {**ids, "$gt": self._db.key(rows[-1].name)}

    def swap_alike(self, pairs: Sequence[tuple[Row, Row]]) -> set[str]:
        """`Claims.swap` for edits that keep the definition and lease, with one statement for equal changes.

        Returns the names that surely won. One that a node has changed again at once may be missing.
        """
        groups: dict[object, list[tuple[Row, Row]]] = defaultdict(list)
        for old, new in pairs:
            change = tuple(
                None if before == after else (after,) for before, after in zip(old, new, strict=True)
            )
            groups[change, old.ask_again_at, bool(old.pauses)].append((old, new))
        if not groups:
            return set()
        db, rev = self._db, self._db.new_rev()
        names = {old.name for old, _ in pairs}
        with db.call():
            try:
                result = db.locks.bulk_write(
                    [self._swap(each, rev) for each in groups.values()], ordered=False
                )
                if result.matched_count == len(names):
                    return names
            except BulkWriteError as error:
                refused_writes(error)  # It raises for an outage. The caller meets a refusal again.
            where = {"_id": {"$in": list(map(db.key, names))}, "rev": rev}
            return {db.name(doc["_id"]) for doc in db.locks.find(where, {"_id": 1})}

    def _swap(self, alike: Sequence[tuple[Row, Row]], rev: int) -> UpdateMany:
        ids, revs = [self._db.key(old.name) for old, _ in alike], [old.rev for old, _ in alike]
        where: Doc = {"_id": {"$in": ids}, "rev": revs[0]}
        if len(set(revs)) > 1:
            own_rev = {"$arrayElemAt": [revs, {"$indexOfArray": [{"$literal": ids}, "$_id"]}]}
            where = {"_id": {"$in": ids}, "$expr": {"$eq": ["$rev", own_rev]}}
        values, removed = changes(*alike[0])
        return UpdateMany(where, {"$set": {**values, "rev": rev}, **({"$unset": removed} if removed else {})})

    def with_ended_pauses(self, now: int, limit: int) -> list[str]:
        db = self._db
        with db.call():
            cursor = db.locks.find(self._pause_ends_by(now), {"_id": 1}, limit=limit, batch_size=limit + 1)
            return [db.name(doc["_id"]) for doc in cursor]

    def named(self, names: Sequence[str]) -> list[Row]:
        """For an edit that leaves the arguments alone."""
        return self._read({"_id": {"$in": list(map(self._db.key, names))}}, len(names))

    def stored_waking(self, prefix: str, after: int, until: int, limit: int) -> list[Row]:
        """The first stored jobs that want a look in `(after, until]`."""
        where = {"ns": self._db.namespace, "wake": {"$gte": max(after + 1, 0), "$lte": until}}
        return self._read({**where, **self._named(prefix), "source": Source.STORED}, limit, sort={"wake": 1})

    def declared_due(self, prefix: str, until: int, limit: int) -> list[Row]:
        where = {"ns": self._db.namespace, "source": Source.DECLARED, "due": {"$lte": until}}
        return self._read({**where, **self._named(prefix)}, limit, sort={"due": 1})

    def resuming(self, prefix: str, until: int, limit: int) -> list[Row]:
        """Rows with a pause that ends by then."""
        return self._read({**self._pause_ends_by(until), **self._named(prefix)}, limit)

    def _pause_ends_by(self, time: int) -> Doc:
        return {"ns": self._db.namespace, "pauses.until": {"$lte": time}, "hold": PAUSES_STAND}

    def _ids(self, prefix: str) -> Doc:
        start = self._db.key(prefix)
        return {"$gte": start, "$lt": successor(start)}

    def _named(self, prefix: str) -> Doc:
        return {"_id": self._ids(prefix)} if prefix else {}

    def _read(self, where: Doc, limit: int, sort: Doc | None = None) -> list[Row]:
        """The rows come with empty arguments, since the real ones may be large."""
        db = self._db
        emptied = {"$cond": [{"$eq": [{"$type": "$call"}, "string"]}, "", "$call"]}
        order = [{"$sort": sort}] if sort else []
        pipeline: list[Doc] = [{"$match": where}, *order, {"$limit": limit}, {"$set": {"call": emptied}}]
        with db.call():
            docs = list(db.locks.aggregate(pipeline, batchSize=limit + 1))
        return [read_row(db.name(doc["_id"]), doc) for doc in docs]
