"""`cron_lock` as status reads it. A job's state is worked out here, once, for filters and counts alike."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..model.facts import FAILURES, Ended, Listed, Sent, Skip
from ..model.rows import Row
from ..text import describe
from .connection import FORMAT, Connection, Doc
from .documents import Shape, read_row

STATES = ("active", "paused", "overdue", "orphaned", "finished", "invalid")
OVERDUE = 60_000
DAMAGE = (TypeError, ValueError, OverflowError)  # What reading a row that was edited by hand may raise.
_WINDOW = 20_000  # The most rows that one query looks at.

_SENT = Shape(Sent, "at tick id status error")
_ENDED = Shape(Ended, "started at run status tick duration error")
_SKIP = Shape(Skip, "at tick status reason run")
_IS_JOB = {"$or": [{"source": {"$in": ["declared", "stored"]}}, {"v": {"$gt": FORMAT}}]}
#: The latest result is a failure, whether beat's or a worker's.
_FAILING = {
    "$or": [
        {"$in": ["$ended.status", list(FAILURES)]},
        {
            "$and": [
                {"$in": ["$sent.status", ["error", "unconfirmed"]]},
                {"$gt": ["$sent.at", "$ended.started"]},
            ]
        },
    ]
}


class Moment(NamedTuple):
    """What a state depends on, besides the row."""

    now: int
    rosters: Sequence[str]  # Of the live nodes.


class Filter(NamedTuple):
    prefix: str = ""
    after: str | None = None
    states: Sequence[str] = ()
    source: str | None = None
    search: str = ""  # Anywhere in the name, in any letter case.
    troubled: bool = False  # Only jobs that are failing, overdue or invalid.


class Listing:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def one(self, name: str, moment: Moment) -> Listed | None:
        """Also finds a row that is only a lease, and a tombstone."""
        found = self._listed([{"$match": {"_id": self._db.key(name)}}, _judged(moment)])
        return found[0] if found else None

    def page(self, wanted: Filter, moment: Moment, limit: int) -> list[Listed]:
        """In name order."""
        found: list[Listed] = []
        is_sparse = wanted.states or wanted.source or wanted.search or wanted.troubled
        for ids in self._windows(wanted) if is_sparse else [self._range(wanted)]:
            found += self._listed(
                [
                    {"$match": _match(ids, wanted, moment)},
                    {"$sort": {"_id": 1}},
                    {"$limit": limit - len(found)},
                    _judged(moment),
                ]
            )
            if len(found) == limit:
                break
        return found

    def counts(self, wanted: Filter, moment: Moment) -> dict[str, int]:
        """The number of jobs in each state, and of those that are `failing`."""
        group = {"_id": _state(moment), "jobs": {"$sum": 1}, "failing": {"$sum": {"$toInt": _FAILING}}}
        found: Counter[str] = Counter()
        for ids in self._windows(wanted):
            with self._db.call():
                for doc in self._db.locks.aggregate(
                    [{"$match": _match(ids, wanted, moment)}, {"$group": group}]
                ):
                    found.update({doc["_id"]: doc["jobs"], "failing": doc["failing"]})
        return {key: found[key] for key in (*STATES, "failing")}

    def names_near(self, name: str, limit: int) -> list[str]:
        """The neighbours of a name in the index, and of its other letter cases, as candidates for a hint."""
        db, names = self._db, []
        low, high = db.key(""), _successor(db.key(""))
        with db.call():
            for key in {db.key(each) for each in (name, name.strip().lower(), name.strip().capitalize())}:
                for bounds, order in (({"$gte": key, "$lt": high}, 1), ({"$gte": low, "$lt": key}, -1)):
                    cursor = db.locks.find({"_id": bounds, **_IS_JOB}, {"_id": 1}, sort=[("_id", order)])
                    names += [db.name(doc["_id"]) for doc in cursor.limit(limit)]
        return names

    def _range(self, wanted: Filter) -> Doc:
        start = self._db.key(wanted.prefix)
        ids = {"$gte": start, "$lt": _successor(start)}
        return ids if wanted.after is None else {**ids, "$gt": self._db.key(wanted.after)}

    def _windows(self, wanted: Filter) -> Iterator[Doc]:
        """The range in pieces, so that no number of jobs takes a scan past the time limit of one call."""
        ids = self._range(wanted)
        while True:
            with self._db.call():
                last = self._db.locks.find_one({"_id": ids}, {"_id": 1}, sort=[("_id", 1)], skip=_WINDOW - 1)
            if last is None:
                yield ids
                return
            yield {**ids, "$lte": last["_id"]}
            ids = {**ids, "$gt": last["_id"]}

    def _listed(self, pipeline: list[Doc]) -> list[Listed]:
        with self._db.call():
            docs = list(self._db.locks.aggregate(pipeline, batchSize=1001))
        return [self._read(doc) for doc in docs]

    def _read(self, doc: Doc) -> Listed:
        row = read_row(self._db.name(doc["_id"]), doc)
        if row.unreadable:
            return _invalid(row)
        try:
            return Listed(
                row,
                doc["state"],
                doc["failing"],
                _SENT.read(doc.get("sent")),
                _ENDED.read(doc.get("ended")),
                _SKIP.read(doc.get("skip")),
                doc.get("lastSuccess"),
                doc.get("token"),
                *(int(doc.get(key, 0)) for key in ("runCount", "failCount", "skippedCount", "missedCount")),
            )
        except DAMAGE as error:
            return damaged(row, error)


def damaged(row: Row, error: Exception) -> Listed:
    """One bad row must not cost the operator the list of all the others."""
    problem = f"job {row.name!r}: its row cannot be read ({describe(error)})"
    return _invalid(Row(row.name, row.rev, row.source, error=problem, unreadable=True))


def _invalid(row: Row) -> Listed:
    return Listed(row, "invalid", False, None, None, None, None, None, 0, 0, 0, 0)


def _match(ids: Doc, wanted: Filter, moment: Moment) -> Doc:
    if wanted.search:
        text = re.escape(wanted.search).replace("\0", r"\x00")
        ids = {**ids, "$regex": f"(?is)^[^:]*:.*{text}"}
    tests: list[Doc] = []
    if wanted.states:
        tests.append({"$in": [_state(moment), {"$literal": list(wanted.states)}]})
    if wanted.troubled:
        tests.append({"$or": [_FAILING, {"$in": [_state(moment), ["overdue", "invalid"]]}]})
    match = {"_id": ids, **({"source": wanted.source} if wanted.source else _IS_JOB)}
    return {**match, "$expr": {"$and": tests}} if tests else match


def _judged(moment: Moment) -> Doc:
    return {"$set": {"state": _state(moment), "failing": _FAILING}}


def _state(moment: Moment) -> Doc:
    late = moment.now - OVERDUE
    # `wake` is when the lease was released, from which the nodes get their minute.
    turn = {"$max": ["$lease.until", "$place.until", "$wake"]}
    waits_its_turn = {"$and": ["$waiting", {"$gt": [turn, late]}]}
    unclaimed = {"$and": [{"$lt": [{"$ifNull": ["$due", late]}, late]}, {"$not": [waits_its_turn]}]}
    unsent = {"$lt": [{"$ifNull": [{"$min": "$pending.at"}, late]}, late]}
    undeclared = {"$not": [{"$in": ["$roster", {"$literal": list(moment.rosters)}]}]}
    orphaned = {"$and": [{"$eq": ["$source", "declared"]}, undeclared]}
    cases = {
        # Taking a bad entry out of the app must end the alarm, though its row keeps the error.
        "invalid": {"$or": [{"$and": ["$error", {"$not": [orphaned]}]}, {"$ne": ["$v", FORMAT]}]},
        "paused": "$paused",
        "orphaned": orphaned,
        "overdue": {"$or": [unclaimed, unsent]},
        "finished": {"$and": ["$source", {"$not": [{"$isNumber": "$due"}]}]},
    }
    branches = [{"case": case, "then": state} for state, case in cases.items()]
    return {"$switch": {"branches": branches, "default": "active"}}


def _successor(prefix: str) -> str:
    """The first string after all those that start with the prefix."""
    prefix = prefix.rstrip("\U0010ffff")
    code = ord(prefix[-1]) + 1
    return prefix[:-1] + chr(0xE000 if code == 0xD800 else code)
