"""Replaces rows if nobody else has: the claim of a tick, and every edit."""

from collections.abc import Sequence
from enum import Enum, auto

from bson import DatetimeMS
from pymongo import InsertOne, UpdateOne
from pymongo.errors import BulkWriteError

from ..db.connection import Connection
from ..db.errors import DUPLICATE, refused_writes
from ..db.layout import Doc
from ..errors import StoreUnavailable
from ..timing import TOMBSTONE_MS
from .rows import Row
from .schema import FORGOTTEN_KEYS, changes


class Swap(Enum):
    WON = auto()
    LOST = auto()  # The row changed after it was read.
    GONE = auto()  # The row was deleted after it was read.


class Refused(StoreUnavailable):
    """MongoDB is well, and will not take this one document."""


class Claims:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def swap(
        self, pairs: Sequence[tuple[Row, Row]], now: int, *, guarded: bool = False
    ) -> list[Swap | Refused]:
        """Replace each row if it is still as it was read. This is the claim: MongoDB picks one winner.

        The upsert's filter names the revision that was read. If the row has moved on, the upsert tries to
        insert its `_id` again, and the duplicate key error tells row by row who lost.

        With `guarded`, workers report each start, so a run that is claimed here is expected to.
        """
        if not pairs:
            return []
        rev = self._db.new_rev()
        writes = [self._swap_one(old, new, rev, now, guarded) for old, new in pairs]
        with self._db.call():
            try:
                details, refused = self._db.locks.bulk_write(writes, ordered=False).bulk_api_result, {}
            except BulkWriteError as error:
                details, refused = dict(error.details), refused_writes(error)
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
        on_insert: Doc = {"v": new.format, "ns": self._db.namespace}
        is_same_job = old.source == new.source
        values, removed = changes(old if is_same_job and old.source else None, new)
        values["rev"] = rev
        if old.rev is None:
            return InsertOne({"_id": key, **on_insert, **values})
        if new.format != old.format:
            values["v"] = on_insert.pop("v")
        if old.lease and not new.lease:
            removed["lease"] = 1
        if old.paused != new.paused:
            removed["stall"] = 1
        expiry = DatetimeMS(max(now, new.busy_until()) + TOMBSTONE_MS)
        if is_same_job:
            on_insert["expiresAt"] = expiry  # For the scrap that the upsert leaves if the row is gone.
        elif new.is_job:
            removed.update(dict.fromkeys(("expiresAt", *(FORGOTTEN_KEYS if old.source else ())), 1))
        else:
            values["expiresAt"] = expiry
        update = {"$set": values, "$setOnInsert": on_insert, **({"$unset": removed} if removed else {})}
        if guarded and is_same_job and (check := _check_at(old, new, self._db.settings.stall_ms, now)):
            update["$min"] = {"check": check}
        return UpdateOne({"_id": key, "rev": old.rev}, update, upsert=True)


def _check_at(old: Row, new: Row, default_stall_ms: int, now: int) -> int | None:
    """When to check on a guarded node's claim, if it took a tick or found the job's last run in its way.

    The claim sets a row's `check`, and not the confirmation, because a quick run ends before its send is
    confirmed and must still find the key to remove. So a stall is found without a write of its own.
    """
    if new.definition is None or not (len(new.pending) > len(old.pending) or new.waits_for_lease):
        return None
    return now + (new.definition.stall_after_ms or default_stall_ms)
