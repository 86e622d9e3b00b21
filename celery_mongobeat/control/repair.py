"""Rewrites a row that is damaged, keeping every field that can still be read."""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

from bson import DatetimeMS

from ..db.codec import Damaged
from ..db.connection import Connection
from ..db.layout import FORMAT, NEWEST_FORMAT, Doc
from ..jobs.arguments import plain_call
from ..jobs.schema import DEFINITION
from ..states import Source
from ..ticks.rows import Row
from ..ticks.schema import RESULTS, ROW, changes, read_row
from ..timing import TOMBSTONE_MS

#: Results that only ever move forward, so that one from the future would hide all that follow.
_TIMED_RESULTS = ("sent", "ended", "skip", "lastSuccess")


class RepairPlan(NamedTuple):
    """What can be kept of a document."""

    row: Row  # A stored job's has no definition, or no arguments, if those are beyond repair.
    notes: tuple[str, ...]  # What was wrong, and what became of it.
    found: Doc  # For `Repair.write` alone, like the next.
    dropped_keys: tuple[str, ...]


class Repair:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def salvage(self, name: str) -> tuple[RepairPlan | None, int]:
        """With the server's time. A row of a newer format stays unreadable."""
        with self._db.call():
            doc = self._db.locks.find_one({"_id": self._db.key(name)})
        now = self._db.now()
        if doc is None:
            return None, now
        if type(version := doc.get("v")) is int and version > NEWEST_FORMAT:
            return RepairPlan(read_row(name, doc), (), doc, ()), now
        return _Planner(doc, now).salvage(name, self._db.namespace), now

    def write(self, salvage: RepairPlan, row: Row, now: int) -> bool:
        """Put `row` in the document's place, unless that has changed since it was read."""
        db = self._db
        values, removed = changes(None, row)
        values |= {"v": row.format, "ns": db.namespace, "rev": db.new_rev()}
        if not row.is_job:
            values["expiresAt"] = DatetimeMS(max(now, row.busy_until()) + TOMBSTONE_MS)
        removed |= {key: 1 for key in salvage.dropped_keys if key not in values}
        is_unchanged = {"$eq": [{"$ifNull": ["$rev", None]}, {"$literal": salvage.found.get("rev")}]}
        with db.call():
            where = {"_id": db.key(row.name), "$expr": is_unchanged}
            return db.locks.update_one(where, {"$set": values, "$unset": removed}).matched_count == 1


class _Planner:
    def __init__(self, doc: Doc, now: int) -> None:
        self._found, self._doc, self._now = doc, deepcopy(doc), now
        self._notes: list[str] = []

    def salvage(self, name: str, namespace: str) -> RepairPlan:
        doc = self._doc
        if doc.get("v") not in (FORMAT, NEWEST_FORMAT) or doc["v"] is True:
            self._notes.append("Its field v was not a format number, and is set again.")
        if doc.get("ns") != namespace:
            self._notes.append("Its field ns was not its namespace, and is set again.")
        if "source" not in doc and "def" in doc and "expiresAt" not in doc:
            self._notes.append(f"Its field source is missing: {self._mend('source')}.")
        self._mend_all(_read_row)
        self._mend_all(RESULTS.read)
        self._drop_future_results()
        if "source" in doc and doc["source"] != Source.REMOVED:
            self._mend_job()
        # The table alone, since `read_row` refuses a stored job that lacks its definition.
        row = read_row(name, {**doc, "v": FORMAT, "ns": namespace})
        row = ROW.read(doc, name=name)._replace(pauses=()) if row.unreadable else row
        return RepairPlan(row, tuple(self._notes), self._found, tuple(self._found.keys() - doc.keys()))

    def _mend_all(self, read: Callable[[Doc], object]) -> None:
        while (damage := _damage(read, self._doc)) is not None:
            outcome = self._mend(*damage.path.split(".")[:2])
            self._notes.append(f"Its field {damage.path} {damage.problem}: {outcome}.")

    def _mend(self, key: str, inner: str = "") -> str:
        """Change the document so that this damage is gone, and say how."""
        doc = self._doc
        if key == "def" and inner and _is_option(inner) and inner in doc[key]:
            del doc[key][inner]
            return "that option is back at its default"
        if key in ("pending", "backlog", "pauses") and isinstance(items := doc[key], list):
            doc[key] = [item for item in items if _damage(_read_row, {"rev": 0, key: [item]}) is None]
            return f"{len(items) - len(doc[key])} of its {len(items)} entries are dropped"
        replacements = {
            "rev": (0, "it is set again"),
            "source": (Source.STORED if "call" in doc else Source.DECLARED, "it is set again"),
            "paused": (True, "the job is paused until you resume it"),
            "mark": (self._now, "the job goes on from now, and earlier ticks are not sent"),
            "anchor": (self._now, "an interval counts from now"),
        }
        if key in replacements:
            doc[key], outcome = replacements[key]
            return outcome
        del doc[key]
        return "it is cleared"

    def _drop_future_results(self) -> None:
        for key in _TIMED_RESULTS:
            value = self._doc.get(key)
            time = value["at"] if isinstance(value, dict) else value
            if time is not None and time > self._now:
                del self._doc[key]
                self._notes.append(f"Its field {key} lay in the future: it is cleared.")

    def _mend_job(self) -> None:
        doc = self._doc
        if "def" not in doc and "def" in self._found:
            doc.pop("roster", None)  # So that a node that declares the job defines it again.
        if "mark" not in doc:  # That would read as 1970, from which every tick is owed.
            self._notes.append(f"Its field mark is missing: {self._mend('mark')}.")
        try:
            if "call" in doc:
                plain_call(doc["call"])
        except ValueError:
            self._notes.append(f"Its field call is not the JSON of a call: {self._mend('call')}.")


def _read_row(doc: Doc) -> Row:
    return ROW.read(doc, name="")


def _damage(read: Callable[[Doc], object], doc: Doc) -> Damaged | None:
    try:
        read(doc)
    except Damaged as damage:
        return damage
    return None


def _is_option(key: str) -> bool:
    return key in DEFINITION.keys and key not in ("task", "schedule", "timezone")
