"""Reads a row that is damaged, for `reset`, keeping every field that can still be read."""

from collections.abc import Callable, Sequence
from copy import deepcopy

from ..db.codec import Damaged
from ..db.connection import Connection
from ..db.layout import FORMAT, NEWEST_FORMAT, ROW_FORMATS, Doc
from ..jobs.arguments import plain_call
from ..jobs.schema import DEFINITION
from ..states import Source
from ..ticks.rows import Damage, Row
from ..ticks.schema import RESULTS, ROW, read_row

#: Results that only ever move forward, so that one from the future would hide all that follow.
_TIMED_RESULTS = ("sent", "ended", "skip", "lastSuccess")


class Repair:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def read(self, names: Sequence[str]) -> dict[str, Row]:
        """What can be kept of each row, with its `damage`. A row of a newer format stays unreadable.

        A stored job's row has no definition, or no arguments, if those are beyond repair.
        """
        return {name: self._read(name) for name in names}

    def _read(self, name: str) -> Row:
        with self._db.call():
            doc = self._db.locks.find_one({"_id": self._db.key(name)})
        if doc is None:
            return Row(name)
        if type(version := doc.get("v")) is int and version > NEWEST_FORMAT:
            return read_row(name, doc)
        return _DamagedDocument(doc, self._db.now()).readable_row(name, self._db.namespace)


class _DamagedDocument:
    def __init__(self, doc: Doc, now: int) -> None:
        self._found, self._doc, self._now = doc, deepcopy(doc), now
        self._notes: list[str] = []

    def readable_row(self, name: str, namespace: str) -> Row:
        doc = self._doc
        if doc.get("v") not in ROW_FORMATS or doc["v"] is True:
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
        dropped_keys = tuple(self._found.keys() - doc.keys())
        return row._replace(damage=Damage(tuple(self._notes), self._found.get("rev"), dropped_keys))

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
        if any(key not in doc and key in self._found for key in ("def", "override")):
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
