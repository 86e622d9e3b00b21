"""`cron_lock` as status reads it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..control.label_index import LabelIndex, having
from ..db.codec import Damaged
from ..db.connection import Connection
from ..db.layout import LASTING, Doc
from ..jobs.labels import Labels
from ..states import JobState, Source, Trouble
from ..text import describe
from ..ticks.failures import FAILURE_NOTE, FailureNote
from ..ticks.results import Results
from ..ticks.rows import Row
from ..ticks.schema import FAILED_REQUESTS, RESULTS, UNTOLD, damaged_row, read_row, unreadable_row
from . import state_expressions
from .counts import RESTING, Counts
from .schema import STALL, facts_of, read_alert_state
from .snapshot import ClusterSnapshot
from .summaries import Summary
from .trouble import troubled_since
from .trouble_queries import NoIndex, TroubleQueries, id_range, index, needing_index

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

    @property
    def is_sparse(self) -> bool:
        """Whether it leaves out jobs within its range of names."""
        return any(self._replace(prefix="", after=None, or_failed=False))


class _Index(NamedTuple):
    """One that holds rows in name order."""

    hint: Doc | None
    rows: Doc  # The filter that lets a query use it.


_NO_INDEX = _Index(None, {})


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
        ids = id_range(self._db, wanted.prefix, wanted.after)
        try:
            if (keys := self._candidates(ids, wanted, snapshot, limit)) is not None:
                return self._first(_match({**ids, "$in": keys}, wanted, snapshot), snapshot, limit)
            return self._scan(ids, wanted, snapshot, limit, _index_for(wanted))
        except NoIndex:  # A slow answer is better than none.
            return self._scan(ids, wanted, snapshot, limit, _NO_INDEX)

    def newest_troubled(self, snapshot: ClusterSnapshot, limit: int) -> list[Summary]:
        """The jobs whose trouble began last, that one first."""
        try:
            ids: Doc = {"$in": self._troubles.newest_keys(snapshot, limit)}
        except NoIndex:
            ids = id_range(self._db)
        found = self._listed(
            [
                {"$match": _match(ids, Filter(troubled=True), snapshot)},
                _judged(snapshot),
                # Trouble that the monitor has not noted yet is newer than any that it has.
                {
                    "$set": {
                        "_since": {"$cond": [{"$eq": ["$watch.kind", "$trouble"]}, "$watch.at", snapshot.now]}
                    }
                },
                {"$sort": {"_since": -1, "ended.at": -1, "_id": 1}},
                {"$limit": limit},
            ]
        )
        return sorted(found, key=lambda summary: -(troubled_since(summary) or snapshot.now))

    def counts(self, wanted: Filter, snapshot: ClusterSnapshot) -> dict[str, int]:
        """The number of jobs in each state, and of those that are `failing`.

        With any filter but a prefix, or before the indexes are built, it reads every job.
        """
        found = None
        if not wanted.is_sparse and wanted.after is None:
            with suppress(NoIndex):
                found = Counts(self._db).by_state(wanted.prefix, snapshot)
        found = self._count_by_scan(wanted, snapshot) if found is None else found
        return {key: found[key] for key in (*STATES, "failing")}

    def stored_names(self, prefix: str) -> Iterator[str]:
        db = self._db
        for ids in self._windows(id_range(db, prefix), _NO_INDEX):
            with db.call():
                docs = list(db.locks.find({"_id": ids, **LASTING, "source": Source.STORED}, {"_id": 1}))
            yield from (db.name(doc["_id"]) for doc in docs)

    def _candidates(
        self, ids: Doc, wanted: Filter, snapshot: ClusterSnapshot, limit: int
    ) -> list[str] | None:
        """Keys among which the page is, if the indexes of trouble or of declared jobs can tell."""
        troubles, states = self._troubles, set(wanted.states)
        if wanted.troubled or (states and states <= {JobState.OVERDUE, JobState.INVALID}):
            kinds = list(Trouble) if wanted.troubled else list(states)
            noted = {} if wanted.troubled and wanted.or_failed else {"watch.kind": {"$in": kinds}}
            return troubles.page_keys(ids, _match(ids, wanted, snapshot), noted, snapshot, limit)
        if wanted.source == Source.DECLARED or states == {JobState.ORPHANED}:
            db = self._db
            with db.call():
                where = {"ns": db.namespace, "source": Source.DECLARED, "_id": ids}
                with needing_index():
                    return [doc["_id"] for doc in db.locks.find(where, {"_id": 1}, hint=index("definers"))]
        return None

    def _scan(
        self, ids: Doc, wanted: Filter, snapshot: ClusterSnapshot, limit: int, through: _Index
    ) -> list[Summary]:
        found: list[Summary] = []
        for window in self._windows(ids, through, wanted.labels) if wanted.is_sparse else [ids]:
            match = _match(window, wanted, snapshot) | through.rows
            found += self._first(match, snapshot, limit - len(found), through.hint)
            if len(found) == limit:
                break
        return found

    def _first(
        self, match: Doc, snapshot: ClusterSnapshot, limit: int, hint: Doc | None = None
    ) -> list[Summary]:
        return self._listed(
            [{"$match": match}, {"$sort": {"_id": 1}}, {"$limit": limit}, _judged(snapshot)], hint
        )

    def _count_by_scan(self, wanted: Filter, snapshot: ClusterSnapshot) -> Counter[str]:
        group = {
            "_id": state_expressions.state(snapshot),
            "jobs": {"$sum": 1},
            "failing": {"$sum": {"$toInt": state_expressions.FAILING}},
        }
        found: Counter[str] = Counter()
        for ids in self._windows(id_range(self._db, wanted.prefix, wanted.after), _NO_INDEX, wanted.labels):
            with self._db.call():
                match = _match(ids, wanted, snapshot) | LASTING
                for doc in self._db.locks.aggregate([{"$match": match}, {"$group": group}]):
                    found.update({doc["_id"]: doc["jobs"], "failing": doc["failing"]})
        return found

    def _windows(self, ids: Doc, through: _Index, labels: Labels = ()) -> Iterator[Doc]:
        """The range in pieces, so that no number of jobs takes a scan past the time limit of one call."""
        if labels:
            yield from ({"$in": keys} for keys in LabelIndex(self._db).windows(labels, ids))
            return
        while True:
            with self._db.call(), needing_index():
                last = self._db.locks.find_one(
                    {"_id": ids, **through.rows},
                    {"_id": 1},
                    sort=[("_id", 1)],
                    skip=_WINDOW - 1,
                    hint=through.hint,
                )
            if last is None:
                yield ids
                return
            yield {**ids, "$lte": last["_id"]}
            ids = {**ids, "$gt": last["_id"]}

    def _listed(self, pipeline: list[Doc], hint: Doc | None = None) -> list[Summary]:
        options: Doc = {"hint": hint} if hint else {}
        with self._db.call(), needing_index():
            docs = list(self._db.locks.aggregate(pipeline, batchSize=1001, **options))
        return [self._read(doc) for doc in docs]

    def _read(self, doc: Doc) -> Summary:
        requests = doc[FAILED_REQUESTS] if isinstance(doc.get(FAILED_REQUESTS), list) else []
        return self._read_job(doc)._replace(
            alert_state=read_alert_state(doc.get("watch")),
            facts=facts_of(doc),
            is_orphaned=doc["orphaned"],
            untold=_note(doc[UNTOLD]) if UNTOLD in doc else None,
            untold_requests=tuple(
                _note(each) for each in requests if isinstance(each, dict) and "untold" in each
            ),
        )

    def _read_job(self, doc: Doc) -> Summary:
        name = self._db.name(doc["_id"])
        row = read_row(name, doc)
        if row.unreadable:
            return _invalid(row)
        try:
            results = RESULTS.read(doc)
        except Damaged as damage:
            return _invalid(damaged_row(name, doc, damage))
        stall = None
        with suppress(Damaged):  # The next check writes it afresh.
            stall = STALL.read(doc["stall"]) if "stall" in doc else None
        trouble = doc["trouble"] and Trouble(doc["trouble"])
        return Summary(row, JobState(doc["state"]), doc["failing"], results, trouble, stall, doc.get("check"))


def _note(doc: object) -> FailureNote:
    """A damaged note still says that something has failed."""
    try:
        return FAILURE_NOTE.read(doc)
    except Damaged:
        return FailureNote(str(doc.get("id")) if isinstance(doc, dict) else "", 0, "")


def _index_for(wanted: Filter) -> _Index:
    if wanted.labels:  # Their own index gives the keys.
        return _NO_INDEX
    if len(wanted.states) == 1 and wanted.states[0] in RESTING:
        return _Index(dict(index("resting")), RESTING[wanted.states[0]])
    return _Index(dict(index("jobs")), LASTING)


def damaged(row: Row, error: Exception) -> Summary:
    """One bad row must not cost the operator the list of all the others."""
    return _invalid(unreadable_row(row.name, {"source": row.source}, f"cannot be read ({describe(error)})"))


def _invalid(row: Row) -> Summary:
    return Summary(row, JobState.INVALID, False, Results(), Trouble.INVALID)


def _match(ids: Doc, wanted: Filter, snapshot: ClusterSnapshot) -> Doc:
    tests: list[Doc] = [state_expressions.IS_JOB]
    if wanted.states:
        tests.append({"$in": [state_expressions.state(snapshot), {"$literal": list(wanted.states)}]})
    if wanted.troubled:
        has_trouble = {"$ne": [state_expressions.trouble(snapshot), None]}
        tests.append({"$or": [has_trouble, state_expressions.FAILING]} if wanted.or_failed else has_trouble)
    match: Doc = {"_id": ids, **({"source": wanted.source} if wanted.source else {})}
    match |= having(wanted.labels)
    if wanted.search:
        text = re.escape(wanted.search).replace("\0", r"\x00")
        places = [
            {"_id": {"$regex": f"(?is)^[^:]*:.*{text}"}},
            {"def.description": {"$regex": f"(?i){text}"}},
        ]
        match["$and"] = [{"$or": places}]
    return {**match, "$expr": {"$and": tests}}


def _judged(snapshot: ClusterSnapshot) -> Doc:
    # Python is about to read the row, and sees for itself whether it is damaged.
    trouble = state_expressions.trouble(snapshot, is_damaged=False)
    return {
        "$set": {
            "state": state_expressions.state(snapshot),
            "failing": state_expressions.FAILING,
            "trouble": trouble,
            "orphaned": state_expressions.is_orphaned(snapshot),
        }
    }
