"""The queries that take an upstream run from its record to the rows of its downstream jobs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from bson import DatetimeMS
from pymongo import UpdateOne
from pymongo.errors import BulkWriteError

from ..db.codec import Damaged
from ..db.connection import Connection
from ..db.errors import refused_writes
from ..db.layout import FORMAT, READABLE, TO_PASS_ON, Doc
from ..db.many import update_all
from ..states import RunStatus
from ..ticks.rows import Row, UpstreamRun, inbox_name
from ..ticks.schema import UPSTREAM_RUN
from ..ticks.sends import run_id
from ..timing import DAY_MS

_PASSED_ON = TO_PASS_ON + 1  # Greater, so that a repeated write of the record cannot bring the mark back.
_JOBS_AT_A_TIME = 1000
_RECENT_RUNS = 100
_CATCH_UP_SECONDS = 120  # For a read of a job's whole history. A shorter limit might end every try.
#: The further messages of a tick have records too, which only workers write. No job runs after those.
_OF_A_SEND: Doc = {"tick": {"$type": "number"}, "sendStatus": {"$exists": True}}


class DownstreamJob(NamedTuple):
    name: str
    since: int  # When it got its schedule. It runs after the runs that end from then on.
    inbox: str


def inbox_of(row: Row) -> str:
    return _inbox(row.name, row.upstream.inbox if row.upstream else None, row.anchor)


def _inbox(job_name: str, kept: str | None, since: int) -> str:
    """What a job's notices are left for. A move keeps it, and the time tells it from the name's next job."""
    return f"{kept or inbox_name(job_name)} {since}"


class Notices:
    """A notice is a document in `cron_node`, without the `ns` that would make it a node."""

    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def ended_runs(self, limit: int) -> list[tuple[str, UpstreamRun]]:
        """The marked runs that have ended well, each with its job's name."""
        db = self._db
        with db.call():
            # An outcome that a failover could still undo must start nothing.
            docs = list(db.durable(db.runs).find(self.has_ended(), sort=[("ended", 1)], limit=limit))
        return [
            (db.name(doc["job"]), UpstreamRun(doc["_id"], doc.get("tick") or doc["at"], doc["ended"]))
            for doc in docs
        ]

    def has_ended(self) -> Doc:
        return {"ns": self._db.namespace, "passOn": TO_PASS_ON, "status": RunStatus.OK}

    def mark_recent_runs(self, row: Row, since: int) -> None:
        """For a job that has just got a downstream job: its runs that were claimed without the mark.

        A run that is still on the row may have no record yet. Its node adds the rest to the one made here.
        """
        db, job = self._db, row.name
        of_job = {"job": db.key(job), **_OF_A_SEND}
        mark = {
            "$max": {"passOn": TO_PASS_ON, "expiresAt": DatetimeMS(since + DAY_MS)},
            "$setOnInsert": {"v": FORMAT},
        }
        on_row = [run_id(db.namespace, job, send.id) for send in row.pending if send.is_pending]
        with db.call():
            if on_row:
                db.runs.bulk_write([UpdateOne({"_id": run}, mark, upsert=True) for run in on_row])
            docs = db.runs.find(of_job, {"ended": 1}, sort=[("at", -1), ("tick", -1)], limit=_RECENT_RUNS)
            if runs := [doc["_id"] for doc in docs if doc.get("ended", since) >= since]:
                update_all(db, db.runs, {"_id": {"$in": runs}}, {"$max": {"passOn": TO_PASS_ON}})
        # A downstream job that has been an orphan may have many more to catch up on.
        with db.call(_CATCH_UP_SECONDS):
            unmarked = of_job | {"at": {"$gte": since}, "passOn": None}
            update_all(db, db.runs, unmarked, {"$set": {"passOn": TO_PASS_ON}})

    def take_from_renamed_jobs(self, names: Sequence[str]) -> None:
        """Jobs have these names now, so they no longer stand for the renamed jobs that once had them."""
        db = self._db
        where = {"ns": db.namespace, "otherNames": {"$in": list(names), "$exists": True}, "v": READABLE}
        with db.call():
            update_all(
                db, db.locks, where, {"$pullAll": {"otherNames": list(names)}, "$set": {"rev": db.new_rev()}}
            )

    def unmark(self, run_ids: Sequence[str]) -> None:
        with self._db.call():
            update_all(
                self._db, self._db.runs, {"_id": {"$in": list(run_ids)}}, {"$set": {"passOn": _PASSED_ON}}
            )

    def downstream_jobs(self, job: str) -> Iterator[list[DownstreamJob]]:
        """In pieces."""
        db, after = self._db, ""
        while True:
            where = {"ns": db.namespace, "upstream.name": job, "_id": {"$gt": after}, "v": READABLE}
            with db.call():
                fields = {"anchor": 1, "upstream.inbox": 1}
                docs = list(db.locks.find(where, fields, sort=[("_id", 1)], limit=_JOBS_AT_A_TIME))
            if docs:
                yield [_downstream_job(db.name(doc["_id"]), doc) for doc in docs]
            if len(docs) < _JOBS_AT_A_TIME:
                return
            after = docs[-1]["_id"]

    def leave(self, notices: Sequence[tuple[str, UpstreamRun]]) -> None:
        """Leave each run in that inbox, unless it has been left before."""
        db = self._db
        docs = [
            {
                "_id": self._key(inbox, run.run_id),
                "v": FORMAT,
                "waitsFor": db.key(inbox),
                **UPSTREAM_RUN.write(run),
                "expiresAt": DatetimeMS(run.ended + max(db.settings.history_ms, DAY_MS)),
            }
            for inbox, run in notices
        ]
        if docs:
            with db.call():
                try:
                    db.nodes.insert_many(docs, ordered=False)
                except BulkWriteError as error:
                    refused_writes(error)  # It raises for an outage. A duplicate is a repeat.

    def ask_for_a_look(self, names: Sequence[str], now: int) -> None:
        """The new revision defeats a node that has read a job's notices before the last was left."""
        db = self._db
        has_moved = {"ns": db.namespace, "otherNames": {"$in": list(names), "$exists": True}}
        where = {
            "$or": [{"_id": {"$in": list(map(db.key, names))}}, has_moved],
            "upstream.name": {"$type": "string"},
            "v": READABLE,
        }
        with db.call():
            update_all(db, db.locks, where, {"$min": {"upstream.lookAt": now}, "$set": {"rev": db.new_rev()}})

    def wanting_a_look(self, now: int, limit: int) -> list[str]:
        db = self._db
        with db.call():
            cursor = db.locks.find(
                self.look_wanted_by(now), {"_id": 1}, sort=[("upstream.lookAt", 1)], limit=limit
            )
            return [db.name(doc["_id"]) for doc in cursor]

    def look_wanted_by(self, time: int) -> Doc:
        where = {"ns": self._db.namespace, "upstream.name": {"$exists": True}, "v": READABLE}
        return {**where, "upstream.lookAt": {"$lte": time}}

    def waiting_in(self, inbox: str, limit: int) -> list[UpstreamRun]:
        """Oldest first."""
        db, runs = self._db, []
        with db.call():
            for doc in db.nodes.find(
                {"waitsFor": db.key(inbox)}, sort=[("ended", 1), ("_id", 1)], limit=limit
            ):
                with suppress(Damaged):
                    runs.append(UPSTREAM_RUN.read(doc))
        return runs

    def cross_off(self, fetched: Mapping[str, Sequence[str]], now: int) -> None:
        """By inbox, the runs that are on its job's row. Their notices stay for a day, to stop a repeat."""
        keys = [self._key(inbox, run) for inbox, run_ids in fetched.items() for run in run_ids]
        update: Doc = {"$unset": {"waitsFor": 1}, "$set": {"expiresAt": DatetimeMS(now + DAY_MS)}}
        if keys:
            with self._db.call():
                self._db.nodes.update_many({"_id": {"$in": keys}}, update)

    def _key(self, inbox: str, run: str) -> str:
        return f"after:{run}:{self._db.key(inbox)}"


def _downstream_job(name: str, doc: Doc) -> DownstreamJob:
    """A damaged row must not hold up the others."""
    since = anchor if isinstance(anchor := doc.get("anchor"), int) else 0
    kept = doc["upstream"].get("inbox") if isinstance(doc["upstream"], dict) else None
    return DownstreamJob(name, since, _inbox(name, kept, since))
