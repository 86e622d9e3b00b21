"""`cron_lock` as nodes and operators use it: read rows, swap them, confirm what was claimed."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from bson import DatetimeMS
from pymongo import InsertOne, UpdateMany, UpdateOne
from pymongo.errors import BulkWriteError
from pymongo.read_concern import ReadConcern

from ..model.plan import WEEK
from ..model.rows import Item, Row, run_id
from .connection import FORMAT, NOW, Connection, Doc, duplicates
from .documents import changes, read_row

Swapped = Literal["won", "lost", "gone"]

_DOUBTS_KEPT = 32
_TALLY = ("sent", "ended", "skip", "lastSuccess", "runCount", "failCount", "skippedCount", "missedCount")


class Waking(NamedTuple):
    at: int
    pace: int
    name: str


def new_rev() -> int:
    """Random, so that a row that was deleted, or rolled back, never matches an old read.

    Take one for each statement. If two set the same, the second could bring back a revision that a claim
    has used up in between, and another node would win that claim again.
    """
    return secrets.randbits(63)


class Locks:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def read(self, names: Iterable[str], *, durable: bool = False) -> dict[str, Row]:
        """A row for each name. One that does not exist has no `rev`.

        With `durable`, without the writes that a failover could still undo.
        """
        db, rows = self._db, dict.fromkeys(names)
        locks = db.locks.with_options(read_concern=ReadConcern("majority")) if durable else db.locks
        with db.call():
            docs = list(locks.find({"_id": {"$in": list(map(db.key, rows))}}, batch_size=len(rows) + 1))
        found = {(name := db.name(doc["_id"])): read_row(name, doc) for doc in docs}
        return {name: found.get(name) or Row(name) for name in rows}

    def waking(self, until: int, limit: int) -> list[Waking]:
        """The first rows that want a look by then, from the index alone."""
        db = self._db
        with db.call():
            cursor = db.locks.find(
                {"ns": db.namespace, "wake": {"$gte": 0, "$lte": until}},
                {"wake": 1, "pace": 1},
                sort=[("wake", 1), ("pace", 1)],
                limit=limit,
                batch_size=limit,
            )
            return [Waking(doc["wake"], doc.get("pace") or 0, db.name(doc["_id"])) for doc in cursor]

    def unfinished(self, now: int, limit: int) -> list[str]:
        """Rows with a pending item that nobody owns any more."""
        db = self._db
        with db.call():
            cursor = db.locks.find(
                {"ns": db.namespace, "pending.until": {"$lte": now}}, {"_id": 1}, limit=limit
            )
            return [db.name(doc["_id"]) for doc in cursor]

    def swap(self, pairs: Sequence[tuple[Row, Row]], now: int) -> list[Swapped]:
        """Replace each row if it is still as it was read. This is the claim: MongoDB picks one winner.

        The upsert's filter names the revision that was read. If the row has moved on, the upsert tries to
        insert its `_id` again, and the duplicate key error tells row by row who lost.
        """
        if not pairs:
            return []
        rev, lost = new_rev(), set()
        writes = [self._write(old, new, rev, now) for old, new in pairs]
        with self._db.call():
            try:
                inserted = set(self._db.locks.bulk_write(writes, ordered=False).upserted_ids or ())
            except BulkWriteError as error:
                lost, inserted = duplicates(error), {each["index"] for each in error.details["upserted"]}
        return [
            "lost" if index in lost else "gone" if index in inserted and old.source == new.source else "won"
            for index, (old, new) in enumerate(pairs)
        ]

    def confirm(self, finished: Sequence[tuple[str, Item]]) -> None:
        """Clear and count finished items, or give back the unsent. Repeating this changes nothing."""
        db = self._db
        groups: dict[Item, list[str]] = defaultdict(list)
        for name, item in finished:
            groups[item].append(db.key(name))
        writes = [_settle(item, keys) for item, keys in groups.items()]
        places = [
            _give_up_place(db.key(name), run_id(db.namespace, name, item.id))
            for name, item in finished
            if item.overlap != "allow" and item.kind not in ("send", "sent")
        ]
        with db.call():
            if places:
                db.locks.bulk_write(places, ordered=False)
            if db.locks.bulk_write(writes, ordered=False).matched_count < len(finished):
                late = [
                    w for item, keys in groups.items() if item.kind == "sent" for w in _correct(item, keys)
                ]
                if late:
                    db.locks.bulk_write(late)

    def _write(self, old: Row, new: Row, rev: int, now: int) -> InsertOne[Doc] | UpdateOne:
        key, stamp = self._db.key(new.name), {"v": FORMAT, "ns": self._db.namespace}
        whole = old.source != new.source or old.source is None
        values, removed = changes(None if whole else old, new)
        values["rev"] = rev
        if old.rev is None:
            return InsertOne({"_id": key, **stamp, **values})
        if old.lease and not new.lease:
            removed["lease"] = 1
        sweep = {"expiresAt": DatetimeMS(max(now, new.busy_until()) + WEEK)}
        update: Doc = {"$set": values, "$setOnInsert": stamp}
        if old.source == new.source:
            stamp.update(sweep)  # For the scrap that an upsert leaves if the row is gone.
        elif new.is_job:
            removed.update(dict.fromkeys(("expiresAt", *(_TALLY if old.source else ())), 1))
        else:
            values.update(sweep)
        if removed:
            update["$unset"] = removed
        return UpdateOne({"_id": key, "rev": old.rev}, update, upsert=True)


def _last_send(item: Item, status: str) -> Doc:
    # `$max` compares documents field by field, so a late confirmation cannot hide a later one.
    return {"at": item.at, "tick": item.tick, "id": item.id, "status": status, "error": item.reason}


def _settle(item: Item, keys: list[str]) -> UpdateMany:
    rows, rev = {"_id": {"$in": keys}}, new_rev()
    if item.kind == "send":
        given_back = {"owner": None, "until": item.until, "tries": item.tries, "reason": item.reason}
        return UpdateMany(
            {**rows, "pending": {"$elemMatch": {"id": item.id, "owner": item.owner}}},
            {"$set": {"rev": rev, **{f"pending.$.{key}": value for key, value in given_back.items()}}},
        )
    update: Doc = {"$pull": {"pending": {"id": item.id}}, "$set": {"rev": rev}}
    if item.kind in ("skipped", "missed"):
        update["$inc"] = {f"{item.kind}Count": item.count_}
        update["$max"] = {
            "skip": {"at": item.at, "tick": item.tick, "status": item.kind, "reason": item.reason}
        }
    else:
        update["$inc"] = {"runCount" if item.kind == "sent" else "failCount": 1}
        update["$max"] = {"sent": _last_send(item, item.kind)}
    if item.kind == "unconfirmed":
        update["$push"] = {"doubted": {"$each": [item.id], "$slice": -_DOUBTS_KEPT}}
    # By id and not by owner: a node that wakes late and has sent knows better than the one that took over.
    return UpdateMany({**rows, "pending.id": item.id}, update)


def _correct(item: Item, keys: list[str]) -> list[UpdateMany]:
    """Another node has counted this send as unconfirmed, and now its first owner confirms it."""
    rows = {"_id": {"$in": keys}, "doubted": item.id}
    return [
        UpdateMany({**rows, "sent.id": item.id}, {"$set": {"sent": _last_send(item, "sent")}}),
        UpdateMany(rows, {"$pull": {"doubted": item.id}, "$inc": {"runCount": 1, "failCount": -1}}),
    ]


#: In a pipeline: bring the row to the nodes at once if work has been waiting for the lease or the place.
WAKE_IF_WAITING = {"$cond": ["$waiting", NOW, "$wake"]}


def _give_up_place(key: str, run: str) -> UpdateOne:
    freed = {"place": "$$REMOVE", "rev": new_rev(), "wake": WAKE_IF_WAITING}
    return UpdateOne({"_id": key, "place.run": run}, [{"$set": freed}])
