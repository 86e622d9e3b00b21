"""Counts the jobs in each state without reading them.

Indexes count the jobs that are paused and those that are finished, and the rest are active. Few jobs are in
any other state. Those are read, and moved from the count that they were in.
"""

from collections import Counter

from ..db.connection import Connection
from ..db.layout import LASTING, Doc
from ..states import JobState, Source
from ..timing import OVERDUE_MS
from . import state_expressions
from .snapshot import ClusterSnapshot
from .trouble_queries import MAX_COUNTED, TroubleQueries, id_range, index, needing_index

#: In a filter, for the index `resting`.
RESTING: dict[str, Doc] = {
    JobState.PAUSED: {**LASTING, "paused": True},
    JobState.FINISHED: {**LASTING, "paused": None, "due": None},
}
#: Up to this many jobs, their total is counted key by key.
_FEW = 20_000
_PLAIN_STATE = {
    "$cond": [
        "$paused",
        JobState.PAUSED,
        {"$cond": [{"$isNumber": "$due"}, JobState.ACTIVE, JobState.FINISHED]},
    ]
}


class Counts:
    def __init__(self, connection: Connection) -> None:
        self._db, self._troubles = connection, TroubleQueries(connection)

    def by_state(self, prefix: str, snapshot: ClusterSnapshot) -> Counter[str]:
        """And under "failing", the jobs whose latest result is a failure. Raises `NoIndex`."""
        db, troubles, ids = self._db, self._troubles, id_range(self._db, prefix)
        found = Counter(
            {state: self._count({"_id": ids, **where}, "resting") for state, where in RESTING.items()}
        )
        found[JobState.ACTIVE] = self._total(ids, is_namespace=not prefix) - found.total()
        unsettled = troubles.unsettled(snapshot)
        found["failing"] = troubles.count_failed(ids, unsettled)
        undeclared = {
            "ns": db.namespace,
            "source": Source.DECLARED,
            "roster": {"$nin": snapshot.schedule_hashes},
        }
        keys = list({*unsettled, *troubles.invalid_keys(), *troubles.keys_in_any([undeclared])})
        is_uncounted = {"$and": [state_expressions.FAILING, {"$in": ["$_id", {"$literal": unsettled}]}]}
        group = {
            "_id": {"was": _PLAIN_STATE, "is": state_expressions.state(snapshot)},
            "jobs": {"$sum": 1},
            "failing": {"$sum": {"$toInt": is_uncounted}},
        }
        match = {
            "_id": {**ids, "$in": keys},
            "$expr": {"$and": [state_expressions.IS_JOB, {"$not": ["$expiresAt"]}]},
        }
        with db.call():
            for doc in db.locks.aggregate([{"$match": match}, {"$group": group}]):
                found.subtract({doc["_id"]["was"]: doc["jobs"]})
                found.update({doc["_id"]["is"]: doc["jobs"], "failing": doc["failing"]})
        if len(unsettled) >= MAX_COUNTED:  # Too many to read. A tick that has waited this long is overdue.
            late = {"ns": db.namespace, "wake": {"$gte": 0, "$lte": snapshot.now - OVERDUE_MS}, "_id": ids}
            more = max(self._count(late, "wake") - found[JobState.OVERDUE], 0)
            found.update({JobState.OVERDUE: more, JobState.ACTIVE: -more})
        return +found  # A job that changes between two of these reads must not make a count negative.

    def _total(self, ids: Doc, *, is_namespace: bool) -> int:
        """MongoDB knows a collection's size. So count the jobs or all other rows, whichever are fewer."""
        jobs = {"_id": ids, **LASTING}
        if is_namespace and (total := self._count(jobs, "jobs", _FEW)) < _FEW:
            return total
        if is_namespace:
            with self._db.call():
                rows = self._db.locks.estimated_document_count()
            outside = [{"_id": {"$lt": ids["$gte"]}, **LASTING}, {"_id": {"$gte": ids["$lt"]}, **LASTING}]
            half = rows // 2 + 1
            others = self._count({}, "ttl", half) + sum(self._count(where, "jobs", half) for where in outside)
            if others < half:
                return rows - others
        return self._count(jobs, "jobs")

    def _count(self, where: Doc, index_name: str, limit: int | None = None) -> int:
        options: Doc = {"limit": limit} if limit else {}
        with self._db.call(), needing_index():
            return self._db.locks.count_documents(where, hint=index(index_name), **options)
