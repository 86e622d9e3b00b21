"""The record of a broker's marker and its losses, and the search for the runs that a loss took."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from bson import DatetimeMS

from ...db.connection import Connection
from ...db.layout import FORMAT, Doc, successor
from ...db.many import update_all
from ...states import SendStatus, Trigger
from ...ticks.plan import MAX_CATCHUP
from ...timing import LOSS_MARKER_MS
from .plan import Loss, LostRun, queue_key

_LOSSES_KEPT = 8
_ROWS_PER_PAGE = 1000
_UNSTARTED = {"sendStatus": SendStatus.SENT, "status": {"$exists": False}}


class BrokerRecord(NamedTuple):
    marker: str
    renewed_at: int
    losses: tuple[Loss, ...]  # Those whose runs are not all dealt with.


class BrokerRecords:
    """One document in `cron_node` for each broker's address. With no `ns`, no release takes it for a node."""

    def __init__(self, db: Connection, broker: str) -> None:
        self._db = db
        self.name = f"losses.{hashlib.sha256(broker.encode(errors='replace')).hexdigest()[:12]}"
        self._where = {"_id": f"broker:{db.key(self.name)}"}

    def read(self) -> BrokerRecord | None:
        with self._db.call():
            return _record(self._db.nodes.find_one(self._where))

    def begin(self, marker: str, now: int) -> None:
        """The marker is in the broker. What was sent before now is not covered."""
        doc = {"v": FORMAT, "marker": marker, "since": now, **_renewal(now)}
        with self._db.call():
            self._db.nodes.replace_one(self._where, doc, upsert=True)

    def renew(self, now: int) -> None:
        self._update({"$set": _renewal(now)})

    def note_drained(self, queues: Iterable[str], now: int) -> None:
        self._update({"$max": {f"drained.{queue_key(queue)}": now for queue in queues}})

    def note_loss(self, now: int) -> None:
        """It keeps `drained` as it is now, since a broker that has lost its data has only empty queues."""
        loss = {"at": now, "drained": "$drained"}
        losses = {"$concatArrays": [{"$ifNull": ["$losses", []]}, [loss]]}
        self._update([{"$set": {"losses": {"$slice": [losses, -_LOSSES_KEPT]}}}])

    def end_loss(self, loss: Loss) -> None:
        self._update({"$pull": {"losses": {"at": loss.at}}})

    def _update(self, update: Doc | list[Doc]) -> None:
        with self._db.call():
            self._db.nodes.update_one(self._where, update)


def _renewal(now: int) -> Doc:
    return {"renewed": now, "expiresAt": DatetimeMS(now + LOSS_MARKER_MS)}


def _record(doc: Doc | None) -> BrokerRecord | None:
    """A damaged record counts as none, and is begun afresh."""
    if doc is None:
        return None
    try:
        losses = tuple(
            Loss(int(each["at"]), int(doc["since"]), {k: int(v) for k, v in each.get("drained", {}).items()})
            for each in doc.get("losses", ())
        )
        return BrokerRecord(str(doc["marker"]), int(doc["renewed"]), losses)
    except (AttributeError, KeyError, TypeError, ValueError):
        return None


class LostRuns:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def suspect_jobs(self, loss: Loss) -> Iterator[list[str]]:
        """In pages: the jobs that wait for a run's outcome, or have been sent since. It reads every row."""
        db, after = self._db, self._db.key("")
        while True:
            with db.call():
                where = {"_id": {"$gt": after, "$lt": successor(db.key(""))}}
                is_suspect = {"$or": [{"$isNumber": "$check"}, {"$gte": ["$sent.at", loss.at]}]}
                docs = list(
                    db.locks.find(where, {"suspect": is_suspect}, sort=[("_id", 1)], limit=_ROWS_PER_PAGE)
                )
            if not docs:
                return
            yield [db.name(doc["_id"]) for doc in docs if doc["suspect"]]
            after = docs[-1]["_id"]

    def of_job(self, name: str, since: int, loss: Loss) -> list[LostRun]:
        """Oldest first. Queues keep their order, so a run from before one that started had left."""
        db = self._db
        where = {"job": db.key(name), "at": {"$gt": since, "$lt": loss.at}, "sendStatus": SendStatus.SENT}
        with db.call():
            cursor = db.runs.find(where, sort=[("at", -1), ("tick", -1)], limit=MAX_CATCHUP, batch_size=16)
            docs = list(takewhile(lambda doc: "started" not in doc or "resentAt" in doc, cursor))
        return [
            LostRun(
                doc["_id"],
                doc["tick"],
                Trigger(doc["trigger"]),
                doc.get("request", ""),
                doc.get("by"),
                doc.get("expires"),
                doc["at"],
            )
            for doc in reversed(docs)
            if "status" not in doc
            and doc.get("resentAt", 0) < loss.at
            # A node of 0.1.0 does not record which request a run belongs to.
            and (doc["trigger"] == Trigger.SCHEDULE or "request" in doc)
        ]

    def has_later_send(self, name: str, loss: Loss) -> bool:
        db = self._db
        where = {"job": db.key(name), "at": {"$gte": loss.at}, "trigger": Trigger.SCHEDULE}
        with db.call():
            return db.runs.find_one(where | {"sendStatus": SendStatus.SENT}, {"_id": 1}) is not None

    def note_resent(self, runs: Sequence[LostRun], now: int) -> None:
        with self._db.call():
            update_all(self._db, self._db.runs, _ids(runs), {"$set": {"resentAt": now}})

    def note_dropped(self, name: str, runs: Sequence[LostRun], status: SendStatus, reason: str) -> None:
        """They were counted as sent. If a worker still holds one and starts it, its word counts."""
        db = self._db
        with db.call():
            values = {"sendStatus": status, "sendReason": reason}
            count = update_all(db, db.runs, _ids(runs) | _UNSTARTED, {"$set": values})
            counters = {"runCount": {"$gte": count}, f"{status}Count": {"$not": {"$type": "string"}}}
            db.locks.update_one(
                {"_id": db.key(name), **counters}, {"$inc": {"runCount": -count, f"{status}Count": count}}
            )


def _ids(runs: Sequence[LostRun]) -> Doc:
    return {"_id": {"$in": [run.run_id for run in runs]}}
