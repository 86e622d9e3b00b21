"""Finds the rows of other releases, and carries along what a row's revision does not guard."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from pymongo import UpdateOne

from ...db.codec import Damaged
from ...db.connection import Connection
from ...db.layout import READABLE, Doc, successor
from ...db.many import delete_all, update_groups
from ...nodes.declarations import DECLARATION, Declaration
from ...states import Source
from ...ticks.rows import MAX_OTHER_NAMES
from ...ticks.schema import RESULTS

_SCAN_SECONDS = 60  # For work that grows with the declared jobs, on a thread of its own.


class DeclaredRow(NamedTuple):
    name: str
    schedule_hash: str
    watermark: int
    has_declaration: bool


class DeployQueries:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def with_identities(self, identities: Collection[str], own_release: str | None) -> list[str]:
        """The rows, in name order, to which other releases have given one of these identities."""
        where = {"ns": self._db.namespace, "declaration.identity": {"$in": list(identities)}}
        return sorted(self._names({**where, "declaration.release": {"$ne": own_release}}))

    def named_after(self, tasks: Collection[str]) -> list[str]:
        """The declared jobs that are named as 0.1.0 named an unnamed entry for one of these tasks."""
        starts = [self._db.key(f"{task}(") for task in tasks]
        ranges = [{"_id": {"$gte": start, "$lt": successor(start)}} for start in starts]
        return self._names({"$or": ranges, "source": Source.DECLARED})

    def unmarked_orphans(self, live_schedule_hashes: Collection[str | None]) -> list[str]:
        where = {"ns": self._db.namespace, "source": Source.DECLARED, "v": READABLE}
        unmarked = {"roster": {"$nin": list(live_schedule_hashes)}, "orphanedAt": {"$exists": False}}
        return self._names(where | unmarked, _SCAN_SECONDS)

    def has_declarations(self) -> bool:
        """Whether a node newer than 0.1.0 has defined a job."""
        where = {"ns": self._db.namespace, "source": Source.DECLARED, "declaration.release": {"$gt": ""}}
        with self._db.call():
            return self._db.locks.find_one(where, {"_id": 1}) is not None

    def declared_rows(self) -> list[DeclaredRow]:
        db, fields = self._db, {"roster": 1, "mark": 1, "declaration.identity": 1}
        where = {"ns": db.namespace, "source": Source.DECLARED, "mark": {"$type": "number"}}
        with db.call(_SCAN_SECONDS):
            return [
                DeclaredRow(db.name(doc["_id"]), str(doc.get("roster")), doc["mark"], "declaration" in doc)
                for doc in db.locks.find(where, fields, batch_size=10_000)
            ]

    def give_declarations(self, declarations: Mapping[str, Declaration]) -> None:
        """To those of the rows that still have none."""
        db = self._db
        writes = [
            UpdateOne(
                {"_id": db.key(name), "source": Source.DECLARED, "declaration": None},
                {"$set": {"declaration": DECLARATION.write(declaration), "rev": db.new_rev()}},
            )
            for name, declaration in declarations.items()
        ]
        if writes:
            with db.call():
                db.locks.bulk_write(writes, ordered=False)

    def note_other_names(self, names: Mapping[str, str]) -> None:
        """By the name of a row, the name that this release has for its job."""
        db, rev = self._db, self._db.new_rev()
        writes = [
            UpdateOne(
                {"_id": db.key(name), "source": Source.DECLARED, "otherNames": {"$ne": other}},
                {
                    "$push": {"otherNames": {"$each": [other], "$slice": -MAX_OTHER_NAMES}},
                    "$set": {"rev": rev},
                },
            )
            for name, other in names.items()
        ]
        with db.call():
            db.locks.bulk_write(writes, ordered=False)

    def copy_results(self, new_names: Mapping[str, str]) -> None:
        """Give each new row the old one's counters, last outcomes and stall. A repeat does no harm."""
        db, writes = self._db, []
        with db.call():
            docs = db.locks.find(
                {"_id": {"$in": list(map(db.key, new_names))}},
                dict.fromkeys((*RESULTS.keys, "stall", "check"), 1),
            )
            for doc in docs:
                with suppress(Damaged):
                    RESULTS.read(doc)
                    new_key = db.key(new_names[db.name(doc.pop("_id"))])
                    writes += [UpdateOne({"_id": new_key}, {"$max": doc})] if doc else []
            if writes:
                db.locks.bulk_write(writes, ordered=False)

    def move_history(self, new_names: Mapping[str, str]) -> None:
        db = self._db
        with db.call(_SCAN_SECONDS):
            # Mostly there is none, and this read then spares the writes.
            if db.runs.find_one({"job": {"$in": list(map(db.key, new_names))}}, {"_id": 1}):
                moves = [
                    ({"job": db.key(old)}, {"$set": {"job": db.key(new)}}) for old, new in new_names.items()
                ]
                update_groups(db, db.runs, moves)

    def erase(self, revisions: Mapping[str, int | None]) -> None:
        """Delete rows that are still as they were read, and the lists of declared jobs that name them."""
        db, start = self._db, f"roster:{self._db.key('')}"
        rows = [{"_id": db.key(name), "rev": rev} for name, rev in revisions.items()]
        lists = {"_id": {"$gte": start, "$lt": successor(start)}}
        with db.call():
            db.nodes.delete_many({**lists, "jobs": {"$elemMatch": {"0": {"$in": list(revisions)}}}})
            delete_all(db, db.locks, {"$or": rows})

    def _names(self, where: Doc, seconds: float | None = None) -> list[str]:
        db = self._db
        with db.call(seconds):
            return [db.name(doc["_id"]) for doc in db.locks.find(where, {"_id": 1}, batch_size=10_000)]
