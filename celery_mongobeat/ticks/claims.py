"""Replaces rows if nobody else has. This is the claim of a tick, and the write behind every edit."""

from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

from bson import DatetimeMS
from pymongo import InsertOne, UpdateMany, UpdateOne
from pymongo.errors import BulkWriteError

from ..db.connection import Connection
from ..db.errors import DUPLICATE, refused_writes
from ..db.layout import Doc
from ..errors import StoreUnavailable
from ..timing import TOMBSTONE_MS
from .rows import Damage, Row
from .schema import FORGOTTEN_KEYS, REMOVED_AT, UNSENT, UNTOLD, changes

#: A row as it was read, and as it should be.
Pair = tuple[Row, Row]


class Swap(Enum):
    WON = auto()
    LOST = auto()  # The row changed after it was read.
    GONE = auto()  # The row was deleted after it was read.
    UNKNOWN = auto()  # Only with `together`: it lost, or it won and someone has changed the row again.


class Refused(StoreUnavailable):
    """MongoDB is well, and will not take this one document."""


class Claims:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def swap(
        self, pairs: Sequence[Pair], now: int, *, guarded: bool = False, together: bool = False
    ) -> list[Swap | Refused]:
        """Replace each row if it is still as it was read. This is the claim: MongoDB picks one winner.

        The upsert's filter names the revision that was read. If the row has moved on, the upsert tries to
        insert its `_id` again, and the duplicate key error tells row by row who lost.

        With `guarded`, workers report each start, so a run that is claimed here is expected to.

        With `together`, rows that change alike share one statement. That is several times as fast, but it
        cannot always tell who won. So it suits only an edit that does no harm when it is made twice.
        On a sharded cluster it has no effect: while a chunk moves, such a statement can count a row twice.
        """
        if not pairs:
            return []
        if together and not self._db.is_sharded():
            return self._swap_together(pairs, now)
        rev = self._db.new_rev()
        details, refused = self._write([self._swap_one(old, new, rev, now, guarded) for old, new in pairs])
        inserted = {each["index"] for each in details["upserted"]}
        results: list[Swap | Refused] = []
        for index, (old, new) in enumerate(pairs):
            if index not in refused:
                results.append(Swap.GONE if index in inserted and old.source == new.source else Swap.WON)
            elif refused[index] == DUPLICATE:
                results.append(Swap.LOST)
            else:
                results.append(Refused(f"job {new.name!r}: MongoDB refused its row: {refused[index]}"))
        return results

    def _swap_one(self, old: Row, new: Row, rev: int, now: int, guarded: bool) -> InsertOne[Doc] | UpdateOne:
        key = self._db.key(new.name)
        if old.damage is not None:
            return UpdateOne(
                {"_id": key, "rev": {"$eq": old.damage.found_rev}},
                self._rewrite(old.damage, new, rev, now),
                upsert=True,
            )
        update = _update(old, new, rev, now)
        on_insert: Doc = {"ns": self._db.namespace, **({} if "v" in update["$set"] else {"v": new.format})}
        check = _check_at(old, new, self._db.settings.stall_ms, now) if guarded else None
        if check and old.source != new.source:  # A declared job may be due in the write that defines it.
            update["$set"]["check"] = check
            update["$unset"].pop("check", None)
        if old.rev is None:
            return InsertOne({"_id": key, **on_insert, **update["$set"]})
        if old.source == new.source:
            on_insert["expiresAt"] = _expiry(
                new, now
            )  # For the scrap that the upsert leaves of a deleted row.
            if check:
                update["$min"] = {"check": check}
        return UpdateOne({"_id": key, "rev": old.rev}, {**update, "$setOnInsert": on_insert}, upsert=True)

    def _rewrite(self, damage: Damage, new: Row, rev: int, now: int) -> Doc:
        """The update that sets every key of a damaged document."""
        values, removed = changes(None, new)
        values |= {"v": new.format, "ns": self._db.namespace, "rev": rev}
        if not new.is_job:
            values["expiresAt"] = _expiry(new, now)
        removed |= {key: 1 for key in damage.dropped_keys if key not in values}
        return {"$set": values, "$unset": removed}

    def _swap_together(self, pairs: Sequence[Pair], now: int) -> list[Swap | Refused]:
        db, rev = self._db, self._db.new_rev()
        groups: dict[object, list[Pair]] = defaultdict(list)
        for old, new in pairs:
            groups[_likeness(old, new)].append((old, new))
        writes = [
            UpdateMany(self._still_as_read([old for old, _ in alike]), _update(*alike[0], rev, now))
            for alike in groups.values()
        ]
        if self._write(writes)[0]["nMatched"] == len(pairs):
            return [Swap.WON] * len(pairs)
        keys = [db.key(old.name) for old, _ in pairs]
        with db.call():
            won = {doc["_id"] for doc in db.locks.find({"_id": {"$in": keys}, "rev": rev}, {"_id": 1})}
        return [Swap.WON if key in won else Swap.UNKNOWN for key in keys]

    def _still_as_read(self, rows: Sequence[Row]) -> Doc:
        keys, revs = [self._db.key(row.name) for row in rows], [row.rev for row in rows]
        if len(set(revs)) == 1:
            return {"_id": {"$in": keys}, "rev": revs[0]}
        own_rev = {"$arrayElemAt": [revs, {"$indexOfArray": [{"$literal": keys}, "$_id"]}]}
        return {"_id": {"$in": keys}, "$expr": {"$eq": ["$rev", own_rev]}}

    def _write(self, writes: Sequence[Any]) -> tuple[Doc, dict[int, str]]:
        """MongoDB's account of the writes, and its reason for each one that it refused."""
        with self._db.call():
            try:
                return self._db.locks.bulk_write(writes, ordered=False).bulk_api_result, {}
            except BulkWriteError as error:
                return dict(error.details), refused_writes(error)


def _update(old: Row, new: Row, rev: int, now: int) -> Doc:
    """The update that turns one row into the other."""
    is_same_job = old.source == new.source
    values, removed = changes(old if is_same_job and old.source else None, new)
    values["rev"] = rev
    if new.format != old.format:
        values["v"] = new.format
    if old.lease and not new.lease:
        removed["lease"] = 1
    if old.paused != new.paused:
        removed["stall"] = 1
    if new.resumed_at > old.resumed_at or (old.must_pause and not new.must_pause):
        removed.update(dict.fromkeys(("failuresInARow", UNSENT, "mustPause"), 1))
    if new.is_purged and not old.is_purged:  # They hold the job's last errors.
        removed.update(dict.fromkeys((*FORGOTTEN_KEYS, UNTOLD), 1))
    if not is_same_job and new.is_job:
        removed.update(dict.fromkeys(("expiresAt", *(FORGOTTEN_KEYS if old.source else ())), 1))
    elif not is_same_job:
        values["expiresAt"] = _expiry(new, now)
    if old.is_job and not new.is_job:
        values[REMOVED_AT] = now
    return {"$set": values, **({"$unset": removed} if removed else {})}


def _likeness(old: Row, new: Row) -> object:
    """Equal for pairs that have the same `_update`. It is quicker to work out than that."""
    changed = tuple(None if before == after else (after,) for before, after in zip(old, new, strict=True))
    return changed, old.ask_again_at, bool(old.pauses), old.format, new.format


def _expiry(row: Row, now: int) -> DatetimeMS:
    return DatetimeMS(max(now, row.busy_until()) + TOMBSTONE_MS)


def _check_at(old: Row, new: Row, default_stall_ms: int, now: int) -> int | None:
    """When to check on a guarded node's claim, if it took a tick or found the job's last run in its way.

    The claim sets a row's `check`, and not the confirmation, because a quick run ends before its send is
    confirmed and must still find the key to remove. So a stall is found without a write of its own.
    """
    if new.definition is None or not (len(new.pending) > len(old.pending) or new.waits_for_lease):
        return None
    return now + (new.definition.stall_after_ms or default_stall_ms)
