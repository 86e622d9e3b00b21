"""Finds the jobs that are in trouble, from indexes that hold few rows while all is well."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from pymongo.errors import OperationFailure

from ..db.connection import Connection
from ..db.layout import GRAVE, LOCKS, NOTED, Doc, PartialIndex
from ..states import Source, Trouble
from ..timing import OVERDUE_MS
from . import state_expressions
from .snapshot import ClusterSnapshot

#: A count stops here, so that it stays quick when every job is in trouble.
MAX_COUNTED = 10_000
_NAMED = 10
_BAD_VALUE = 2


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


class Tally(NamedTuple):
    jobs: int = 0
    names: tuple[str, ...] = ()  # The first few.


class TroubleQueries:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def grave(self, snapshot: ClusterSnapshot) -> dict[Trouble, Tally]:
        """The jobs that do not run at all. Those that are failing are the ones whose task no worker knows."""
        found = self._tallies(GRAVE, snapshot)
        with self._db.call():
            docs = list(self._db.locks.aggregate([*self._overdue(snapshot), _tally(Trouble.OVERDUE)]))
        return found | {Trouble.OVERDUE: self._read(docs[0]) if docs else Tally()}

    def failing(self, snapshot: ClusterSnapshot) -> Tally:
        return self._tallies(NOTED, snapshot)[Trouble.FAILING]

    def overdue_keys(self, snapshot: ClusterSnapshot, wanted: object = True) -> list[str]:
        """The `_id` of up to `MAX_COUNTED` overdue jobs, less those for which `wanted` is false."""
        with self._db.call():
            cursor = self._db.locks.aggregate(self._overdue(snapshot, wanted), batchSize=MAX_COUNTED + 1)
            return [doc["_id"] for doc in cursor]

    def read_index(self, index: PartialIndex, where: Doc, stages: Sequence[Doc]) -> list[Doc]:
        """Run the stages on those rows of a partial index that match, in name order."""
        db = self._db
        match = {"$and": [{"ns": db.namespace}, index.rows, where]}
        pipeline: list[Doc] = [{"$match": match}, {"$sort": {"_id": 1}}, *stages]
        with db.call():
            with suppress(NoIndex), needing_index():
                hint = db.indexes.name_of(db.locks.name, index.name)
                return list(db.locks.aggregate(pipeline, hint=hint, batchSize=1001))
            # A slow answer is better than none.
            return list(db.locks.aggregate(pipeline, batchSize=1001))

    def _tallies(self, index: PartialIndex, snapshot: ClusterSnapshot) -> dict[Trouble, Tally]:
        stages: list[Doc] = [
            {"$project": {"trouble": state_expressions.trouble(snapshot)}},
            {"$match": {"trouble": {"$ne": None}}},
            {"$limit": MAX_COUNTED},
            _tally("$trouble"),
        ]
        found = {doc["_id"]: self._read(doc) for doc in self.read_index(index, {}, stages)}
        return {kind: found.get(kind, Tally()) for kind in Trouble}

    def _overdue(self, snapshot: ClusterSnapshot, wanted: object = True) -> list[Doc]:
        """A late tick is in one of three indexes: of waking rows, of declared jobs, or of pending sends."""
        late = snapshot.now - OVERDUE_MS
        sources: list[Doc] = [
            {"wake": {"$gte": 0, "$lte": late}},
            {"source": Source.DECLARED, "due": {"$lt": late}},
            {"pending.until": {"$exists": True}, "pending.at": {"$lt": late}},
        ]
        is_overdue = {"$eq": [state_expressions.trouble(snapshot), Trouble.OVERDUE]}
        rest: list[Doc] = [{"$limit": MAX_COUNTED}, {"$project": {"wanted": {"$and": [wanted]}}}]
        first, *others = (
            [{"$match": {"ns": self._db.namespace, **where, "$expr": is_overdue}}, *rest] for where in sources
        )
        unions: list[Doc] = [{"$unionWith": {"coll": LOCKS, "pipeline": stages}} for stages in others]
        once: list[Doc] = [{"$match": {"wanted": True}}, {"$group": {"_id": "$_id"}}, {"$limit": MAX_COUNTED}]
        return [*first, *unions, *once]

    def _read(self, doc: Doc) -> Tally:
        return Tally(doc["jobs"], tuple(map(self._db.name, doc["keys"])))


def _tally(kind: str) -> Doc:
    return {"$group": {"_id": kind, "jobs": {"$sum": 1}, "keys": {"$minN": {"input": "$_id", "n": _NAMED}}}}
