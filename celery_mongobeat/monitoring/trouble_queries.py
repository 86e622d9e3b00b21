"""Finds and counts the jobs that are in trouble, at a cost that does not grow with their number.

The monitor notes each job's trouble on its row, and indexes hold those notes. A note is out of date for a
moment after a change, and for as long as no node is live. Indexes find such rows as well: they are
*unsettled*, and are judged afresh on each read.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from bson import MaxKey, MinKey
from pymongo.errors import OperationFailure

from ..db.connection import Connection
from ..db.layout import INDEXES, LOCKS, Doc, successor
from ..states import Source, Trouble
from ..timing import OVERDUE_MS
from . import state_expressions
from .snapshot import ClusterSnapshot

#: A count stops here, so that it stays quick when every job is in trouble.
MAX_COUNTED = 10_000
_NAMED = 10
_BAD_VALUE = 2
_KEYS = {index.document["name"]: list(index.document["key"].items()) for index in INDEXES[LOCKS]}


class NoIndex(Exception):
    """A query's hint names an index that no node has built yet."""


@contextmanager
def needing_index() -> Iterator[None]:
    try:
        yield
    except OperationFailure as error:
        if error.code == _BAD_VALUE and "hint" in str(error):
            raise NoIndex from None
        raise


def index(name: str) -> list[tuple[str, int]]:
    """For a hint. By its keys, an index is found under whatever name an operator has built it."""
    return _KEYS[name]


def id_range(db: Connection, prefix: str = "", after: str | None = None) -> Doc:
    start = db.key(prefix)
    ids = {"$gte": start, "$lt": successor(start)}
    return ids if after is None else {**ids, "$gt": db.key(after)}


class Tally(NamedTuple):
    jobs: int = 0
    names: tuple[str, ...] = ()  # The first few.


class TroubleQueries:
    """A key is a row's `_id`. Most methods raise `NoIndex` until a node has built the indexes."""

    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def tallies(self, snapshot: ClusterSnapshot, *, only_grave: bool = False) -> dict[Trouble, Tally]:
        """With `only_grave`, only the jobs that do not run at all. It answers without the indexes too."""
        trouble = state_expressions.trouble(snapshot)
        counts = state_expressions.is_grave(trouble) if only_grave else trouble
        try:
            was_counted = "$watch.grave" if only_grave else "$watch.listed"
            unsettled = self.unsettled(snapshot, {"$or": [counts, was_counted]})
            noted = {kind: self._noted_tally(kind, only_grave, unsettled) for kind in Trouble}
            ids: Doc = {"$in": unsettled}
        except NoIndex:  # A slow answer is better than none.
            noted, ids = dict.fromkeys(Trouble, Tally()), id_range(self._db)
        for doc in self._aggregate([{"$match": {"_id": ids, "$expr": counts}}, _tally(trouble)]):
            first, second = noted[Trouble(doc["_id"])], self._read(doc)
            noted[Trouble(doc["_id"])] = Tally(first.jobs + second.jobs, first.names + second.names)
        return {
            kind: Tally(min(jobs, MAX_COUNTED), tuple(sorted(names)[:_NAMED]))
            for kind, (jobs, names) in noted.items()
        }

    def newest_keys(self, snapshot: ClusterSnapshot, limit: int) -> list[str]:
        """The `limit` jobs whose trouble began last are among these."""
        unsettled = self.unsettled(snapshot, state_expressions.trouble(snapshot))
        # Those whose note is stale may be well by now, so the index must give others in their place.
        well = {"$and": ["$watch.listed", {"$not": [state_expressions.trouble(snapshot)]}]}
        where = self._noted(list(Trouble), False, self.unreviewed(MAX_COUNTED, {"$expr": well}))
        stages: list[Doc] = [{"$match": where}, {"$sort": {"watch.at": -1}}, {"$limit": limit}, _KEY]
        return [*unsettled, *(doc["_id"] for doc in self._aggregate(stages, "watched"))]

    def page_keys(
        self, ids: Doc, match: Doc, noted: Doc, snapshot: ClusterSnapshot, limit: int
    ) -> list[str] | None:
        """The first `limit` rows that match are among these, if all that match are listed or unsettled.

        `noted` narrows down the listed ones. None if so many are overdue that a scan soon has its page.
        """
        others = self._changed_by_time(snapshot)
        if len(others) >= MAX_COUNTED:
            return None
        where = {"watch.listed": True, **noted, **match}
        listed = self._aggregate(
            [{"$match": where}, {"$sort": {"_id": 1}}, {"$limit": limit}, _KEY], "troubled"
        )
        return [*others, *self.unreviewed(limit, match, ids), *(doc["_id"] for doc in listed)]

    def count_failed(self, ids: Doc, but: Sequence[str]) -> int:
        """The jobs whose latest result the monitor has found to be a failure."""
        where = {"watch.listed": True, "_id": {**ids, "$nin": but}, "watch.failed": True}
        with self._db.call(), needing_index():
            return self._db.locks.count_documents(where, hint=index("troubled"))

    def invalid_keys(self) -> list[str]:
        stages: list[Doc] = [{"$match": self._noted([Trouble.INVALID])}, {"$limit": MAX_COUNTED}, _KEY]
        return [doc["_id"] for doc in self._aggregate(stages, "watched")]

    def unsettled(self, snapshot: ClusterSnapshot, wanted: object = True) -> list[str]:
        """Of the rows that have changed, only those for which the expression `wanted` is true."""
        changed = self.unreviewed(MAX_COUNTED, {"$expr": wanted})
        return list(dict.fromkeys([*changed, *self._changed_by_time(snapshot)]))

    def unreviewed(self, limit: int, where: Doc, ids: Doc | None = None) -> list[str]:
        """In name order.

        MongoDB cannot tell that a query implies this index's long filter, and would read all of the index.
        So the query gives the bounds itself.
        """
        db, ids = self._db, ids or id_range(self._db)
        low, high = max(ids["$gte"], ids.get("$gt", "")), ids["$lt"]
        if low >= high:
            return []
        with db.call(), needing_index():
            cursor = db.locks.find(
                where,
                {"_id": 1},
                hint=index("unreviewed"),
                min={"ns": db.namespace, "_id": low, "v": MaxKey() if low == ids.get("$gt") else MinKey()},
                max={"ns": db.namespace, "_id": high, "v": MinKey()},
                sort=index("unreviewed"),
                limit=limit,
                batch_size=limit + 1,
            )
            return [doc["_id"] for doc in cursor]

    def overdue_keys(self, snapshot: ClusterSnapshot, wanted: object = True) -> list[str]:
        """Up to `MAX_COUNTED` jobs that are overdue or noted so, less those for which `wanted` is false."""
        return self.keys_in_any(self._overdue(snapshot), wanted)

    def definer_changes(self, snapshot: ClusterSnapshot) -> list[Doc]:
        """Filters for the declared jobs that have lost their last live node, or gained one."""
        declared = {"ns": self._db.namespace, "source": Source.DECLARED}
        return [
            {**declared, "roster": {"$nin": snapshot.schedule_hashes}, "watch.orphaned": False},
            {**declared, "roster": {"$in": snapshot.schedule_hashes}, "watch.orphaned": True},
        ]

    def keys_in_any(self, filters: Sequence[Doc], wanted: object = True) -> list[str]:
        """Each filter reads an index of its own, and all share one round trip."""
        rest: list[Doc] = [{"$limit": MAX_COUNTED}, {"$match": {"$expr": wanted}}, _KEY]
        first, *others = ([{"$match": where}, *rest] for where in filters)
        unions: list[Doc] = [{"$unionWith": {"coll": LOCKS, "pipeline": stages}} for stages in others]
        once: list[Doc] = [{"$group": {"_id": "$_id"}}, {"$limit": MAX_COUNTED}]
        return [doc["_id"] for doc in self._aggregate([*first, *unions, *once])]

    def _changed_by_time(self, snapshot: ClusterSnapshot) -> list[str]:
        """The rows whose trouble may begin or end without a write."""
        return self.keys_in_any([*self._overdue(snapshot), *self.definer_changes(snapshot)])

    def _overdue(self, snapshot: ClusterSnapshot) -> list[Doc]:
        """A late tick is in one of three indexes: of waking rows, of declared jobs, or of pending sends."""
        late = snapshot.now - OVERDUE_MS
        sources: list[Doc] = [
            {"wake": {"$gte": 0, "$lte": late}},
            {"source": Source.DECLARED, "due": {"$lt": late}},
            {"pending.until": {"$exists": True}, "pending.at": {"$lt": late}},
        ]
        is_overdue = {"$eq": [state_expressions.trouble(snapshot), Trouble.OVERDUE]}
        found = [{"ns": self._db.namespace, **where, "$expr": is_overdue} for where in sources]
        return [*found, self._noted([Trouble.OVERDUE])]

    def _noted(self, kinds: Sequence[Trouble], only_grave: bool = False, but: Sequence[str] = ()) -> Doc:
        return {
            "ns": self._db.namespace,
            "watch.kind": {"$in": kinds},
            "watch.grave": {"$in": [True] if only_grave else [False, True]},
            **({"_id": {"$nin": but}} if but else {}),
        }

    def _noted_tally(self, kind: Trouble, only_grave: bool, unsettled: Sequence[str]) -> Tally:
        where = self._noted([kind], only_grave, unsettled)
        docs = self._aggregate([{"$match": where}, {"$limit": MAX_COUNTED}, _tally(None)], "watched")
        return self._read(docs[0]) if docs else Tally()

    def _aggregate(self, pipeline: list[Doc], index_name: str | None = None) -> list[Doc]:
        hint: Doc = {"hint": dict(index(index_name))} if index_name else {}
        with self._db.call(), needing_index():
            return list(self._db.locks.aggregate(pipeline, batchSize=MAX_COUNTED + 1, **hint))

    def _read(self, doc: Doc) -> Tally:
        return Tally(doc["jobs"], tuple(map(self._db.name, doc["keys"])))


_KEY = {"$project": {"_id": 1}}


def _tally(kind: object) -> Doc:
    return {"$group": {"_id": kind, "jobs": {"$sum": 1}, "keys": {"$minN": {"input": "$_id", "n": _NAMED}}}}
