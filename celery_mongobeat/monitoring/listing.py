"""`cron_lock` as status reads it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..control.label_index import LabelIndex, having
from ..db.codec import Damaged
from ..db.connection import Connection
from ..db.layout import IS_JOB, NOTED, Doc, successor
from ..jobs.labels import Labels
from ..states import JobState, Source, Trouble
from ..text import describe
from ..ticks.results import Results
from ..ticks.rows import Row
from ..ticks.schema import RESULTS, damaged_row, read_row, unreadable_row
from . import state_expressions
from .schema import ALERT_STATE, STALL
from .snapshot import ClusterSnapshot
from .summaries import AlertState, Summary
from .trouble_queries import MAX_COUNTED, TroubleQueries

STATES = tuple(map(str, JobState))
DAMAGE = (TypeError, ValueError, OverflowError)  # What reading a row that was edited by hand may raise.
_WINDOW = 20_000  # The most rows that one query looks at.


class Filter(NamedTuple):
    prefix: str = ""
    after: str | None = None
    states: Sequence[str] = ()
    source: str | None = None
    search: str = ""  # Anywhere in the name or the description, in any letter case.
    troubled: bool = False
    or_failed: bool = False  # With `troubled`: also a paused or orphaned job whose last result is a failure.
    labels: Labels = ()


class Listing:
    def __init__(self, connection: Connection) -> None:
        self._db, self._troubles = connection, TroubleQueries(connection)

    def one(self, name: str, snapshot: ClusterSnapshot) -> Summary | None:
        """Also finds a row that is only a lease, and a tombstone."""
        found = self._listed([{"$match": {"_id": self._db.key(name)}}, _judged(snapshot)])
        return found[0] if found else None

    def some(self, names: Sequence[str], snapshot: ClusterSnapshot) -> list[Summary]:
        ids = {"_id": {"$in": list(map(self._db.key, names))}}
        return self._listed([{"$match": ids}, _judged(snapshot)]) if names else []

    def page(self, wanted: Filter, snapshot: ClusterSnapshot, limit: int) -> list[Summary]:
        """In name order."""
        if wanted.troubled and (troubled := self._troubled(wanted, snapshot, limit)) is not None:
            return troubled
        found: list[Summary] = []
        is_sparse = wanted.states or wanted.source or wanted.search or wanted.troubled or wanted.labels
        for ids in self._windows(wanted) if is_sparse else [self._range(wanted)]:
            found += self._listed(
                [
                    {"$match": _match(ids, wanted, snapshot)},
                    {"$sort": {"_id": 1}},
                    {"$limit": limit - len(found)},
                    _judged(snapshot),
                ]
            )
            if len(found) == limit:
                break
        return found

    def counts(self, wanted: Filter, snapshot: ClusterSnapshot) -> dict[str, int]:
        """The number of jobs in each state, and of those that are `failing`."""
        group = {
            "_id": state_expressions.state(snapshot),
            "jobs": {"$sum": 1},
            "failing": {"$sum": {"$toInt": state_expressions.FAILING}},
        }
        found: Counter[str] = Counter()
        for ids in self._windows(wanted):
            with self._db.call():
                for doc in self._db.locks.aggregate(
                    [{"$match": _match(ids, wanted, snapshot)}, {"$group": group}]
                ):
                    found.update({doc["_id"]: doc["jobs"], "failing": doc["failing"]})
        return {key: found[key] for key in (*STATES, "failing")}

    def has_more_rows_than(self, count: int) -> bool:
        with self._db.call():
            return self._db.locks.find_one({"_id": self._range(Filter())}, {"_id": 1}, skip=count) is not None

    def stored_names(self, prefix: str) -> Iterator[str]:
        db = self._db
        for ids in self._windows(Filter(prefix)):
            with db.call():
                docs = list(db.locks.find({"_id": ids, "source": Source.STORED}, {"_id": 1}))
            yield from (db.name(doc["_id"]) for doc in docs)

    def _range(self, wanted: Filter) -> Doc:
        start = self._db.key(wanted.prefix)
        ids = {"$gte": start, "$lt": successor(start)}
        return ids if wanted.after is None else {**ids, "$gt": self._db.key(wanted.after)}

    def _windows(self, wanted: Filter) -> Iterator[Doc]:
        """The range in pieces, so that no number of jobs takes a scan past the time limit of one call."""
        ids = self._range(wanted)
        if wanted.labels:
            yield from ({"$in": keys} for keys in LabelIndex(self._db).windows(wanted.labels, ids))
            return
        while True:
            with self._db.call():
                last = self._db.locks.find_one({"_id": ids}, {"_id": 1}, sort=[("_id", 1)], skip=_WINDOW - 1)
            if last is None:
                yield ids
                return
            yield {**ids, "$lte": last["_id"]}
            ids = {**ids, "$gt": last["_id"]}

    def _listed(self, pipeline: list[Doc]) -> list[Summary]:
        with self._db.call():
            docs = list(self._db.locks.aggregate(pipeline, batchSize=1001))
        return [self._read(doc) for doc in docs]

    def _troubled(self, wanted: Filter, snapshot: ClusterSnapshot, limit: int) -> list[Summary] | None:
        """From the indexes. None if so many jobs are overdue that a scan soon has its page."""
        overdue = self._troubles.overdue_keys(snapshot)
        if len(overdue) == MAX_COUNTED:
            return None
        ids, stages = self._range(wanted), [{"$limit": limit}, _judged(snapshot)]
        noted = self._troubles.read_index(NOTED, _match(ids, wanted, snapshot), stages)
        found = {summary.row.name: summary for summary in map(self._read, noted)}
        if overdue:
            match = _match({**ids, "$in": overdue}, wanted, snapshot)
            late = self._listed([{"$match": match}, {"$sort": {"_id": 1}}, *stages])
            found |= {summary.row.name: summary for summary in late}
        return [found[name] for name in sorted(found)[:limit]]

    def _read(self, doc: Doc) -> Summary:
        name = self._db.name(doc["_id"])
        row = read_row(name, doc)
        if row.unreadable:
            return _invalid(row)._replace(alert_state=_alert_state(doc))
        try:
            results = RESULTS.read(doc)
        except Damaged as damage:
            return _invalid(damaged_row(name, doc, damage))._replace(alert_state=_alert_state(doc))
        stall = None
        with suppress(Damaged):  # The next check writes it afresh.
            stall = STALL.read(doc["stall"]) if "stall" in doc else None
        trouble = doc["trouble"] and Trouble(doc["trouble"])
        state = JobState(doc["state"])
        return Summary(
            row, state, doc["failing"], results, trouble, stall, doc.get("check"), _alert_state(doc)
        )


def _alert_state(doc: Doc) -> AlertState:
    """Damage here costs a job its memory of alerts, and nothing else."""
    alert_state = doc.get("watch")
    if not isinstance(alert_state, dict) or not isinstance(alert_state.get("id"), str):
        return AlertState()
    try:
        return ALERT_STATE.read(alert_state)
    except Damaged:
        return AlertState(alert_state["id"])


def damaged(row: Row, error: Exception) -> Summary:
    """One bad row must not cost the operator the list of all the others."""
    return _invalid(unreadable_row(row.name, {"source": row.source}, f"cannot be read ({describe(error)})"))


def _invalid(row: Row) -> Summary:
    return Summary(row, JobState.INVALID, False, Results(), Trouble.INVALID)


def _match(ids: Doc, wanted: Filter, snapshot: ClusterSnapshot) -> Doc:
    tests: list[Doc] = []
    if wanted.states:
        tests.append({"$in": [state_expressions.state(snapshot), {"$literal": list(wanted.states)}]})
    if wanted.troubled:
        has_trouble = {"$ne": [state_expressions.trouble(snapshot), None]}
        tests.append({"$or": [has_trouble, state_expressions.FAILING]} if wanted.or_failed else has_trouble)
    match: Doc = {"_id": ids, **({"source": wanted.source} if wanted.source else IS_JOB)}
    match |= having(wanted.labels)
    if wanted.search:
        text = re.escape(wanted.search).replace("\0", r"\x00")
        places = [
            {"_id": {"$regex": f"(?is)^[^:]*:.*{text}"}},
            {"def.description": {"$regex": f"(?i){text}"}},
        ]
        match["$and"] = [{"$or": places}]
    return {**match, "$expr": {"$and": tests}} if tests else match


def _judged(snapshot: ClusterSnapshot) -> Doc:
    # Python is about to read the row, and sees for itself whether it is damaged.
    trouble = state_expressions.trouble(snapshot, is_damaged=False)
    return {
        "$set": {
            "state": state_expressions.state(snapshot),
            "failing": state_expressions.FAILING,
            "trouble": trouble,
        }
    }
