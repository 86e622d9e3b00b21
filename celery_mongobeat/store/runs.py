"""`cron_run` as nodes and operators use it: the history."""

import uuid
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bson import DatetimeMS
from pymongo import UpdateOne
from pymongo.errors import BulkWriteError

from ..model.facts import Record
from ..model.rows import Item
from .connection import FORMAT, Connection, Doc, duplicates

_PURGE_STEP = 5000
_MARK = ("v", "at", "status", "attempt", "retries", "begun", "aliveUntil", "keep")
_NEWEST_FIRST = [("at", -1), ("tick", -1)]


class Entry(NamedTuple):
    """A finished item on its way into history."""

    name: str
    item: Item
    run: str
    expires: int
    task_id: str | None = None  # If the job sets its own.


class Runs:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def write(self, entries: Sequence[Entry], node: str) -> None:
        """Record what beat did. Repeatable, and a worker's outcome is in other keys, so it stays."""
        docs = [self._document(entry, node) for entry in entries]
        with self._db.call():
            try:
                self._db.runs.insert_many(docs, ordered=False)
            except BulkWriteError as error:
                self._db.runs.bulk_write([_merge(docs[index]) for index in duplicates(error)], ordered=False)

    def note(self, events: Sequence[tuple[str, str, str | None]], now: int) -> None:
        """Record changes to jobs: the name, what happened, and the details."""
        db, expires = self._db, DatetimeMS(now + self._db.settings.history)
        docs = [
            {"_id": str(uuid.uuid4()), "v": FORMAT, "job": db.key(name), "at": now, "expiresAt": expires}
            | {"sendStatus": status, "sendReason": reason}
            for name, status, reason in events
        ]
        with db.call():
            db.runs.insert_many(docs, ordered=False)

    def keep(self, runs: Sequence[str], until: int) -> None:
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
            cursor = self._db.runs.find({"_id": {"$in": list(runs)}, "job": {"$exists": True}})
            return {doc["_id"]: read_record(self._db, doc) for doc in cursor}

    def history(self, name: str, limit: int) -> list[Record]:
        db = self._db
        with db.call():
            cursor = db.runs.find({"job": db.key(name)}, sort=_NEWEST_FIRST, limit=limit)
            return [read_record(db, doc) for doc in cursor]

    def lapsed(self, now: int, limit: int) -> list[Record]:
        """Runs whose heartbeat has stopped, and that have not been counted as lost yet."""
        db = self._db
        with db.call():
            cursor = db.runs.find({"ns": db.namespace, "aliveUntil": {"$lt": now}, "v": FORMAT}, limit=limit)
            return [read_record(db, doc) for doc in cursor]

    def purge(self, names: Sequence[str]) -> None:
        """Erase history. A start mark stays, stripped of names, while a copy of its message may come."""
        db = self._db
        of_jobs = {"job": {"$in": list(map(db.key, names))}}
        strip: list[Doc] = [{"$project": dict.fromkeys(_MARK, 1) | {"expiresAt": "$keep"}}]
        while True:
            with db.call():
                runs = [doc["_id"] for doc in db.runs.find(of_jobs, {"_id": 1}, limit=_PURGE_STEP)]
                if not runs:
                    return
                db.runs.update_many({"_id": {"$in": runs}, "$expr": {"$gt": ["$keep", "$$NOW"]}}, strip)
                db.runs.delete_many({"_id": {"$in": runs}, **of_jobs})

    def _document(self, entry: Entry, node: str) -> Doc:
        item = entry.item
        doc = {
            "_id": entry.run,
            "v": FORMAT,
            "job": self._db.key(entry.name),
            "at": item.at,
            "tick": item.tick,
            "trigger": item.trigger,
            "sendStatus": item.kind,
            "node": node,
            "expiresAt": DatetimeMS(entry.expires),
        }
        if item.reason:
            doc["sendReason"] = item.reason
        if item.first is not None:
            doc.update(first=item.first, count=item.count_)
        if entry.task_id:
            doc["taskId"] = entry.task_id
        return doc


def read_record(db: Connection, doc: Doc) -> Record:
    get = doc.get
    by_worker = "status" in doc
    status = doc["status"] if by_worker else doc["sendStatus"]
    was_sent = by_worker or status in ("sent", "unconfirmed")
    return Record(
        id=doc["_id"],
        job=db.name(get("job", "")),
        at=doc["at"],
        status=status,
        tick=get("tick"),
        trigger=get("trigger"),
        task_id=get("taskId", doc["_id"]) if was_sent else None,
        node=get("node"),
        worker=get("worker"),
        started=get("started"),
        ended=get("ended"),
        duration=get("duration"),
        error=get("error") if by_worker else get("sendReason") if status == "error" else None,
        reason=get("reason") if by_worker else None if status == "error" else get("sendReason"),
        ticks=get("count", 1),
        first=get("first"),
        retries=get("retries", 0),
        attempt=get("attempt"),
        alive_until=get("aliveUntil"),
    )


def _merge(doc: Doc) -> UpdateOne:
    """A fast worker, or another node, has made the document first. Nothing takes back a `sent`."""
    values: Doc = {key: {"$literal": value} for key, value in doc.items() if key != "_id"}
    values.setdefault("sendReason", "$$REMOVE")
    values["expiresAt"] = {"$max": ["$keep", doc["expiresAt"]]}
    return UpdateOne({"_id": doc["_id"], "sendStatus": {"$ne": "sent"}}, [{"$set": values}])
