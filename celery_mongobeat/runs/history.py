"""`cron_run` as nodes and operators use it: the history."""

import uuid
from collections.abc import Iterable, Sequence

from bson import DatetimeMS
from pymongo import UpdateOne
from pymongo.errors import BulkWriteError

from ..db.connection import Connection
from ..db.errors import DUPLICATE, refused_writes
from ..db.layout import FORMAT, RUNS, TO_PASS_ON, Doc, successor
from ..db.many import delete_all, update_all
from ..db.pipelines import choose, date_in, number
from ..states import FAILED_RUNS, FAILED_SENDS, SendStatus
from ..ticks.rows import Batch, ClaimedSend, Row
from ..ticks.sends import run_id
from ..timing import DAY_MS, TOMBSTONE_MS
from .records import Position, Record
from .workers import Workers

_PURGE_STEP = 5000
_ERASED_AT_ONCE = 1000
_LATE_NODE_MS = DAY_MS  # A node that stood still for longer erases its own record, just after it writes it.
_MARK = ("v", "at", "status", "attempt", "retries", "begun", "aliveUntil", "keep")
_NEWEST_FIRST = [("at", -1), ("tick", -1)]
#: In a worker, in beat, and a job's newest tick missed. Once a worker has had a run, its word counts.
KINDS_OF_FAILURE: list[Doc] = [
    {"status": {"$in": list(FAILED_RUNS)}},
    {"sendStatus": {"$in": list(FAILED_SENDS)}, "status": {"$exists": False}},
    {"missedNewest": True},
]


class History:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def write(self, batch: Batch, node: str) -> dict[str, str]:
        """Record finished sends. It can be repeated, and a worker's outcome is in other keys, so it stays.

        Returns MongoDB's reason for each job whose record it refuses.
        """
        finished = [claimed for claimed in batch if not claimed.send.is_pending]
        if not finished:
            return {}
        docs = [self._document(claimed, node) for claimed in finished]
        refused: dict[int, str] = {}
        with self._db.call():
            try:
                self._db.runs.insert_many(docs, ordered=False)
            except BulkWriteError as error:
                refused = refused_writes(error)
            if existing := [index for index, reason in refused.items() if reason == DUPLICATE]:
                try:
                    self._db.runs.bulk_write([_merge(docs[index]) for index in existing], ordered=False)
                except BulkWriteError as error:
                    refused |= {existing[index]: reason for index, reason in refused_writes(error).items()}
        return {finished[index].row.name: reason for index, reason in refused.items() if reason != DUPLICATE}

    def record_changes(
        self, events: Sequence[tuple[str, str, str | None]], now: int, by: str | None = None
    ) -> None:
        """Record changes to jobs: the name, what happened, and the details."""
        db, expires = self._db, DatetimeMS(now + self._db.settings.history_ms)
        docs = [
            {
                "_id": str(uuid.UUID(int=db.runtime.random.getrandbits(128), version=4)),
                "v": FORMAT,
                "job": db.key(name),
                "at": now,
                "expiresAt": expires,
            }
            | {"sendStatus": status, "sendReason": reason}
            | ({"by": by} if by else {})
            for name, status, reason in events
        ]
        with db.call():
            db.runs.insert_many(docs, ordered=False)

    def keep_start_marks(self, runs: Sequence[str], until: int) -> None:
        """Before runs are sent again: make their start marks outlast any copy of the message."""
        update = {
            "$max": dict.fromkeys(("keep", "expiresAt"), DatetimeMS(until)),
            "$setOnInsert": {"v": FORMAT},
        }
        with self._db.call():
            self._db.runs.bulk_write(
                [UpdateOne({"_id": run}, update, upsert=True) for run in runs], ordered=False
            )

    def get(self, runs: Iterable[str]) -> dict[str, Record]:
        with self._db.call():
            cursor = self._db.runs.find({"_id": {"$in": list(runs)}, "job": {"$type": "string"}})
            return {doc["_id"]: read_record(self._db, doc) for doc in cursor}

    def of_job(
        self, name: str, limit: int, before: Position | None = None, *, failures_only: bool = False
    ) -> list[Record]:
        """Newest first."""
        db = self._db
        where = {
            "job": db.key(name),
            **_older_than(before),
            **({"$or": KINDS_OF_FAILURE} if failures_only else {}),
        }
        with db.call():
            docs = list(db.runs.find(where, sort=_NEWEST_FIRST, limit=limit + 1))
            # The index does not order records of equal time and tick, and the page may end among them.
            if len(docs) > limit and (edge := _time_and_tick(docs[-1])) == _time_and_tick(docs[-2]):
                docs = [doc for doc in docs if _time_and_tick(doc) != edge]
                docs += db.runs.find({"$and": [where, edge]})
        return self._newest(docs, limit)

    def failures(
        self,
        prefix: str,
        since: int | None,
        before: Position | None,
        limit: int,
        *,
        among: Sequence[str] | None = None,
    ) -> list[Record]:
        """Across jobs, newest first. Each kind of failure has an index that holds nothing else."""
        db, start = self._db, self._db.key(prefix)
        tests = [{"job": {"$gte": start, "$lt": successor(start)}}, _older_than(before)]
        tests += [] if since is None else [{"at": {"$gte": since}}]
        tests += [] if among is None else [{"job": {"$in": list(among)}}]  # The keys of the jobs' rows.
        order, docs = [*_NEWEST_FIRST, ("_id", -1)], list[Doc]()
        with db.call():
            for kind in KINDS_OF_FAILURE:
                docs += db.runs.find({"$and": [kind, *tests]}, sort=order, limit=limit)
        return self._newest(docs, limit)

    def _newest(self, docs: Sequence[Doc], limit: int) -> list[Record]:
        records = {doc["_id"]: read_record(self._db, doc) for doc in docs}.values()
        return sorted(records, key=lambda record: Position.of(record).sort_key(), reverse=True)[:limit]

    def recent(self, names: Sequence[str], limit: int) -> dict[str, list[Record]]:
        """Each job's newest records, in one round trip. The history index ends each lookup at `limit`."""
        db = self._db
        newest = [{"$sort": dict(_NEWEST_FIRST)}, {"$limit": limit}]
        lookup = {"from": RUNS, "localField": "_id", "foreignField": "job", "pipeline": newest, "as": "runs"}
        pipeline: list[Doc] = [
            {"$match": {"_id": {"$in": list(map(db.key, names))}}},
            {"$project": {"_id": 1}},
            {"$lookup": lookup},
        ]
        with db.call():
            docs = list(db.locks.aggregate(pipeline))
        return {db.name(doc["_id"]): [read_record(db, run) for run in doc["runs"]] for doc in docs}

    def lapsed(self, now: int, limit: int) -> list[Record]:
        """Runs whose heartbeat has stopped, and that have not been counted as lost yet."""
        db = self._db
        with db.call():
            cursor = db.runs.find(self.lapsed_by(now), limit=limit)
            return [read_record(db, doc) for doc in cursor]

    def lapsed_by(self, time: int) -> Doc:
        """A run that lives on in its steps is lost only if one of those is."""
        where = {"ns": self._db.namespace, "aliveUntil": {"$lt": time}, "v": FORMAT}
        return where | {"flow.handedOver": {"$ne": True}}

    def purge(self, names: Sequence[str], rows: Sequence[Row] = ()) -> None:
        """Erase history. A record stays, stripped of names, while a message or a node may still come to it.

        It is marked `purged`, so that no run and no send which is still under way writes a name or an error
        to it. `rows` are the jobs' rows from before the purge, with the sends that nodes have yet to record.
        """
        db = self._db
        of_jobs = {"job": {"$in": list(map(db.key, names))}}
        self._bar_records(rows)
        self._keep_marks_of_queued_runs(of_jobs)
        self._erase_all(of_jobs)

    def _bar_records(self, rows: Sequence[Row]) -> None:
        db = self._db
        kept = {key: {"$max": [f"${key}", date_in(TOMBSTONE_MS)]} for key in ("keep", "expiresAt")}
        writes = [
            UpdateOne(
                {"_id": run_id(db.namespace, row.name, send.id)},
                [{"$set": {"v": FORMAT, "purged": True, "at": {"$max": ["$at", send.claimed_at]}, **kept}}],
                upsert=True,
            )
            for row in rows
            for send in row.pending
        ]
        for start in range(0, len(writes), _PURGE_STEP):
            with db.call():
                db.runs.bulk_write(writes[start : start + _PURGE_STEP], ordered=False)

    def _erase_all(self, where: Doc) -> None:
        """In parts, each with a time limit of its own."""
        db = self._db
        # Another node may have taken a send over, and the first can then still wake and record it.
        of_a_send = choose("$node", {"$toDate": {"$add": [number("$at"), _LATE_NODE_MS]}}, None)
        keep = {"$max": ["$keep", of_a_send]}
        strip = dict.fromkeys(_MARK, 1) | {"keep": keep, "expiresAt": keep, "purged": {"$literal": True}}
        while True:
            with db.call():
                docs = list(db.runs.find(where, {"flow.closed": 1}, limit=_ERASED_AT_ONCE))
            if not docs:
                return
            if with_steps := [doc["_id"] for doc in docs if "flow" in doc]:
                self._erase_all({"stepOf": {"$in": with_steps}})
            part = {"_id": {"$in": [doc["_id"] for doc in docs]}, **where}
            with db.call():
                update_all(db, db.runs, part | {"$expr": {"$gt": [keep, date_in(0)]}}, [{"$project": strip}])
                delete_all(db, db.runs, part)

    def _keep_marks_of_queued_runs(self, of_jobs: Doc) -> None:
        """A guarded worker would write such a run's record afresh, with the job's name."""
        db = self._db
        if not Workers(db).step_coverage().tasks:
            return
        queued = of_jobs | {"sendStatus": SendStatus.SENT, "status": {"$exists": False}}
        with db.call():
            runs = [doc["_id"] for doc in db.runs.find(queued, {"_id": 1}, limit=_PURGE_STEP)]
            update_all(db, db.runs, {"_id": {"$in": runs}}, [{"$set": {"keep": date_in(TOMBSTONE_MS)}}])

    def _document(self, claimed: ClaimedSend, node: str) -> Doc:
        db, name, definition, send = self._db, claimed.row.name, claimed.row.definition, claimed.send
        kept_ms = definition.history_ms(db.settings.history_ms) if definition else db.settings.history_ms
        doc = {
            "_id": run_id(db.namespace, name, send.id),
            "v": FORMAT,
            "job": db.key(name),
            "at": send.claimed_at,
            "tick": send.tick,
            "trigger": send.trigger,
            "sendStatus": send.status,
            "node": node,
            "expiresAt": DatetimeMS(send.claimed_at + kept_ms),
        }
        if send.reason:
            doc["sendReason"] = send.reason
        if claimed.row.downstream_seen_at is not None:
            doc["passOn"] = TO_PASS_ON
        if send.by:
            doc["by"] = send.by
        if send.request and not send.is_app_failure:
            doc["request"] = send.request
        if send.expires:
            doc["expires"] = send.expires
        if send.eta:
            doc["eta"] = send.eta
        if send.status == SendStatus.MISSED and claimed.row.miss and claimed.row.miss.tick == send.tick:
            doc["missedNewest"] = True
        if send.first_tick is not None:
            doc.update(first=send.first_tick, count=send.tick_count)
        if definition and definition.task_id:
            doc["taskId"] = definition.task_id
        return doc


def read_record(db: Connection, doc: Doc) -> Record:
    get = doc.get
    by_worker = "status" in doc
    status = doc["status"] if by_worker else get("sendStatus", "")
    was_sent = by_worker or status in (SendStatus.SENT, SendStatus.UNCONFIRMED)
    return Record(
        id=doc["_id"],
        job_name=db.name(get("job", "")),
        at=get("at", 0),
        status=status,
        tick=get("tick"),
        trigger=get("trigger"),
        task_id=get("taskId", doc["_id"]) if was_sent else None,
        node=get("node"),
        worker=get("worker"),
        started=get("started"),
        ended=get("ended"),
        duration_ms=get("duration"),
        error=get("error") if by_worker else get("sendReason") if status == SendStatus.ERROR else None,
        reason=get("reason") if by_worker else None if status == SendStatus.ERROR else get("sendReason"),
        traceback=get("traceback"),
        tick_count=get("count", 1),
        first_tick=get("first"),
        retries=get("retries", 0),
        attempt=get("attempt"),
        alive_until=get("aliveUntil"),
        by=get("by"),
        send_status=get("sendStatus"),
        request=get("request", ""),
        eta=get("eta"),
        steps=get("steps"),
        unfollowed=get("unfollowed", 0),
        has_steps="flow" in doc,
        is_handed_over=bool(get("flow", {}).get("handedOver")),
        steps_holder=get("flow", {}).get("holder"),
    )


def _time_and_tick(doc: Doc) -> Doc:
    return {"at": doc.get("at"), "tick": doc.get("tick")}


def _older_than(position: Position | None) -> Doc:
    if position is None:
        return {}
    at, tick, record_id = position
    later_tick = {"$type": "number"} if tick is None else {"$gt": tick}
    not_older = [{"at": at, "tick": later_tick}, {"at": at, "tick": tick, "_id": {"$gte": record_id}}]
    return {"at": {"$lte": at}, "$nor": not_older}


def _merge(doc: Doc) -> UpdateOne:
    """A fast worker, or another node, has made the document first. Nothing takes back a `sent`."""
    values: Doc = {key: {"$literal": value} for key, value in doc.items() if key != "_id"}
    if "passOn" in doc:  # A node may have passed the run on already.
        values["passOn"] = {"$max": ["$passOn", doc["passOn"]]}
    values.setdefault("sendReason", "$$REMOVE")
    values["expiresAt"] = {"$max": ["$keep", doc["expiresAt"]]}
    # A purge bars the sends from before it. A later one is that of a new job of the same name.
    is_barred = {"purged": True, "at": {"$gte": doc["at"]}}
    where = {"_id": doc["_id"], "sendStatus": {"$ne": SendStatus.SENT}, "$nor": [is_barred]}
    return UpdateOne(where, [{"$set": values | {"purged": "$$REMOVE"}}])
