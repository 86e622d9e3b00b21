"""What the monitor reads and writes: the keys `check`, `stall` and `watch` of a row.

None of them changes `rev`, so the monitor never makes a claim lose.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from pymongo import ReturnDocument, UpdateOne
from pymongo.errors import BulkWriteError

from ..db.codec import Damaged
from ..db.connection import NOW, Connection
from ..db.errors import refused_writes
from ..db.layout import FORMAT, NEWEST_FORMAT, NOTED, RUNS, Doc
from ..runs.history import read_record
from ..states import FAILED_RUNS, RunStatus, SendStatus
from ..timing import CLOCK_STEP_MS, DAY_MS
from . import state_expressions
from .alerts.rules import Alert
from .schema import ALERT, ALERT_STATE, STALL
from .snapshot import ClusterSnapshot
from .stalls import KEEPS_DROPPING, Evidence, StallCheck
from .summaries import AlertState, Summary
from .trouble_queries import NoIndex, TroubleQueries, needing_index

_WINDOW = 5000  # The most rows that one step of a sweep looks at.
_USUAL_RUNS = 5
#: A row of a newer format shows as invalid, but it is for the nodes that can read it to watch.
_NOT_NEWER = {"v": {"$not": {"$gt": NEWEST_FORMAT}}}
_STARTED = [RunStatus.RUNNING, RunStatus.RETRYING, RunStatus.OK, *FAILED_RUNS]
#: What happened before one of these records says nothing of the job as it is.
_FRESH_START = {
    "$or": [{"status": {"$in": _STARTED}}, {"sendStatus": {"$in": ["paused", "resumed", "unregistered"]}}]
}
_UNSTARTED = {"$or": [{"status": RunStatus.QUEUED}, {"sendStatus": SendStatus.SENT, "status": None}]}
_DROPPED = {
    "$or": [{"status": RunStatus.SKIPPED}, {"sendStatus": {"$in": [SendStatus.SKIPPED, SendStatus.MISSED]}}]
}


class Step(NamedTuple):
    """One step of a sweep over rows."""

    names: list[str]
    after: str | None  # Where the next step starts. None at the end.


class MonitorQueries:
    def __init__(self, connection: Connection) -> None:
        self._db, self._troubles = connection, TroubleQueries(connection)
        self._clock = {"_id": f"clock:{connection.namespace}"}

    # Stalls.

    def due_checks(self, now: int, limit: int) -> list[str] | None:
        """None until the indexes are built, so that the monitor never scans."""
        db = self._db
        with db.call(), suppress(NoIndex), needing_index():
            where = {"ns": db.namespace, "check": {"$gte": 0, "$lte": now}, **_NOT_NEWER}
            hint = db.indexes.name_of(db.locks.name, "check")
            cursor = db.locks.find(where, {"_id": 1}, limit=limit, batch_size=limit + 1, hint=hint)
            return [db.name(doc["_id"]) for doc in cursor]
        return None

    def evidence(self, names: Sequence[str]) -> dict[str, Evidence]:
        db = self._db
        began = {"$ifNull": [{"$first": "$fresh.at"}, 0]}
        durations = [
            {"$match": {"status": RunStatus.OK}},
            *_newest(_USUAL_RUNS),
            {"$project": {"duration": 1}},
        ]
        pipeline: list[Doc] = [
            {"$match": {"_id": {"$in": list(map(db.key, names))}}},
            {"$project": {"ended.at": 1, "lease": 1}},
            _lookup("fresh", [{"$match": _FRESH_START}, *_newest(1), {"$project": {"at": 1}}]),
            _lookup("unstarted", _oldest(_UNSTARTED, 1), after=began),
            _lookup("dropped", _oldest(_DROPPED, KEEPS_DROPPING), after={"$max": [began, "$ended.at"]}),
            # Only a run that holds the lease is compared with the usual time.
            {"$set": {"leased": {"$cond": ["$lease", "$_id", ""]}}},
            _lookup("good", durations, job="leased"),
        ]
        with db.call():
            docs = list(db.locks.aggregate(pipeline, batchSize=len(names) + 1))
        return {
            db.name(doc["_id"]): Evidence(
                next((read_record(db, run) for run in doc["unstarted"]), None),
                tuple(read_record(db, run) for run in doc["dropped"]),
                max((run.get("duration", 0) for run in doc["good"]), default=0),
            )
            for doc in docs
        }

    def write_stall_checks(self, checks: Sequence[tuple[Summary, StallCheck]]) -> None:
        """Each only if no outcome has come since the row was read."""
        writes = []
        for summary, (stall, check_at) in checks:
            where: Doc = {"_id": self._db.key(summary.row.name)}
            if not summary.row.unreadable:
                where["check"] = summary.check_at
                # A claim since the read has left the earlier time in place, and counts on the check.
                where |= {} if stall else {"rev": summary.row.rev}
            writes.append(UpdateOne(where, _update(check=check_at, stall=stall and STALL.write(stall))))
        self._write(writes)

    # Alerts.

    def changed(self, snapshot: ClusterSnapshot, after: str | None) -> Step:
        """Jobs whose trouble is not what their alert state remembers, or for which it asks for a look."""
        fail_count = {"$ifNull": ["$failCount", 0]}
        differs = {"$ne": [state_expressions.trouble(snapshot), {"$ifNull": ["$watch.trouble", None]}]}
        reasons = [
            differs,
            "$watch.news",
            "$watch.damaged",  # Only Python can tell whether it still is.
            {"$and": ["$watch.paused", {"$not": ["$paused"]}]},
            {"$and": ["$paused", "$watch.trouble", "$watch.lookAtFailures"]},
            {"$lte": [{"$ifNull": ["$watch.lookAt", snapshot.now + 1]}, snapshot.now]},
            {"$and": ["$watch.lookAtFailures", {"$lte": ["$watch.lookAtFailures", fail_count]}]},
            # The job got the option while it was failing.
            {
                "$and": [
                    "$def.pauseAfter",
                    "$watch.trouble",
                    {"$ne": ["$def.pauseAfter", "$watch.pauseAfter"]},
                ]
            },
        ]
        where = {"_id": {"$gt": self._db.key(after or "")}, **_NOT_NEWER}
        step = self._step(self._troubles.read_index(NOTED, where, _window({"$or": reasons})))
        overdue = map(self._db.name, self._troubles.overdue_keys(snapshot, differs))
        return step._replace(names=list(dict.fromkeys([*step.names, *overdue])))

    def write_alert_states(self, changes: Sequence[tuple[Summary, AlertState | None, Alert | None]]) -> None:
        """Replace each alert state that is still as it was read. That claims the alert that goes with it.

        The alert stays on the row until it is in the outbox, so it outlives the node that has claimed it.
        """
        writes = []
        for summary, alert_state, alert in changes:
            where = {
                "_id": self._db.key(summary.row.name),
                "watch.id": summary.alert_state.id or {"$not": {"$type": "string"}},
                "watch.news": {"$exists": False},
                **_NOT_NEWER,
            }
            doc = alert_state and ALERT_STATE.write(alert_state) | (
                {"news": ALERT.write(alert)} if alert else {}
            )
            writes.append(UpdateOne(where, _update(watch=doc)))
        self._write(writes)

    def news(self, names: Sequence[str]) -> dict[str, Alert | None]:
        """The alerts that are claimed and still on their rows, by job. None for one that is damaged."""
        db = self._db
        where = {"_id": {"$in": list(map(db.key, names))}, "watch.news": {"$exists": True}}
        found: dict[str, Alert | None] = {}
        with db.call():
            # A claim that a failover can still undo may be made again, under another id.
            for doc in db.durable(db.locks).find(where, {"watch.news": 1}, batch_size=len(names) + 1):
                found[db.name(doc["_id"])] = None
                with suppress(Damaged):
                    found[db.name(doc["_id"])] = ALERT.read(doc["watch"]["news"])
        return found

    def drop_news(self, news: dict[str, Alert | None]) -> None:
        self._write(
            [
                UpdateOne(
                    {"_id": self._db.key(name), **({"watch.news.id": alert.id} if alert else {})},
                    {"$unset": {"watch.news": 1}},
                )
                for name, alert in news.items()
            ]
        )

    # MongoDB's clock.

    def note_time(self) -> int:
        """Keep the latest time that MongoDB's clock has shown. Returns how far behind that it is."""
        latest = {"v": FORMAT, "latest": {"$max": ["$latest", NOW]}, "noted": NOW}
        expiry = {"expiresAt": {"$toDate": {"$add": ["$latest", DAY_MS]}}}
        with self._db.call():
            doc = self._db.nodes.find_one_and_update(
                self._clock,
                [{"$set": latest}, {"$set": expiry}],
                upsert=True,
                return_document=ReturnDocument.AFTER,
            )
        assert doc is not None
        return _step_back(doc, doc["noted"])

    def stepped_back_ms(self) -> int:
        """0 once the clock has caught up, or a node has marked the jobs that wait for it."""
        with self._db.call():
            doc = self._db.nodes.find_one(self._clock, {"latest": 1, "now": NOW})
        return 0 if doc is None else _step_back(doc, doc["now"])

    def check_rows_ahead(self, after: str | None) -> Step:
        """Ask for a check of each job whose last tick lies in the future."""
        db = self._db
        where = {"_id": {"$gt": db.key(after or ""), "$lt": f"{db.namespace};"}, **_NOT_NEWER}
        pipeline: list[Doc] = [
            {"$match": where},
            {"$sort": {"_id": 1}},
            *_window({"$gt": ["$mark", NOW]}),
        ]
        with db.call():
            step = self._step(list(db.locks.aggregate(pipeline)))
            db.locks.update_many({"_id": {"$in": list(map(db.key, step.names))}}, {"$set": {"check": 0}})
        return step

    def accept_clock(self) -> None:
        with self._db.call():
            self._db.nodes.delete_one(self._clock)

    def _step(self, docs: list[Doc]) -> Step:
        if not docs:
            return Step([], None)
        after = self._db.name(docs[0]["last"]) if docs[0]["rows"] == _WINDOW else None
        return Step([self._db.name(key) for key in docs[0]["wanted"] if key], after)

    def _write(self, writes: list[UpdateOne]) -> None:
        if writes:
            with self._db.call():
                try:
                    self._db.locks.bulk_write(writes, ordered=False)
                except BulkWriteError as error:
                    refused_writes(error)  # It raises for an outage. One refused row holds up no other.


def _step_back(doc: Doc, now: int) -> int:
    latest = doc.get("latest")
    return latest - now if isinstance(latest, int) and latest - now > CLOCK_STEP_MS else 0


def _window(is_wanted: Doc) -> list[Doc]:
    wanted = {"$push": {"$cond": [is_wanted, "$_id", "$$REMOVE"]}}
    group = {"_id": None, "rows": {"$sum": 1}, "last": {"$max": "$_id"}, "wanted": wanted}
    return [{"$limit": _WINDOW}, {"$group": group}]


def _update(**values: object) -> Doc:
    """Set the keys, and remove those whose value is None."""
    kept = {key: value for key, value in values.items() if value is not None}
    removed = dict.fromkeys(values.keys() - kept.keys(), 1)
    return {operator: keys for operator, keys in (("$set", kept), ("$unset", removed)) if keys}


def _lookup(name: str, stages: Sequence[object], *, after: object = 0, job: str = "_id") -> Doc:
    join = {"from": RUNS, "localField": job, "foreignField": "job", "as": name}
    return {"$lookup": {**join, "let": {"after": after}, "pipeline": stages}}


def _newest(count: int) -> list[Doc]:
    return [{"$sort": {"at": -1}}, {"$limit": count}]


def _oldest(where: Doc, count: int) -> list[Doc]:
    return [
        {"$match": {**where, "$expr": {"$gt": ["$at", "$$after"]}}},
        {"$sort": {"at": 1}},
        {"$limit": count},
    ]
