"""Reads and changes a namespace's record."""

import secrets
from collections.abc import Callable
from contextlib import suppress

from pymongo.errors import DuplicateKeyError

from ..db.codec import Damaged
from ..db.connection import Connection
from ..db.layout import FORMAT, Doc, successor
from ..states import Source
from .namespace import NAMESPACE_RECORD, NamespaceRecord

#: A node or an import leaves nearly every stored job with a last tick, so a few rows are enough to tell.
_ROWS_SAMPLED = 20


class NamespaceRecords:
    """The document is in `cron_node`. It never expires, and lacks the `ns` that would make it a node."""

    def __init__(self, connection: Connection) -> None:
        self._db, self._id = connection, f"namespace:{connection.namespace}"
        self._key_copy = {"_id": f":key:{connection.namespace}"}  # No job's `_id` starts with a colon.

    def read(self) -> NamespaceRecord:
        """For a namespace that has none, a blank record with a new key."""
        doc = self._find() or {}
        return _readable(doc, self._blank(doc))

    def update(
        self, change: Callable[[NamespaceRecord], NamespaceRecord], last_known: NamespaceRecord | None = None
    ) -> NamespaceRecord:
        """Apply the change, again if someone else was first. A lost record comes back as `last_known`."""
        while True:
            doc = self._find() or {}
            record = change(_readable(doc, last_known or self._blank(doc)))
            values = NAMESPACE_RECORD.write(record)
            if all(doc.get(key) == value for key, value in values.items()):
                return record
            where = {"_id": self._id, "rev": {"$eq": doc.get("rev")}}
            update = {"$set": {**values, "v": FORMAT, "rev": self._db.new_rev()}}
            with self._db.call(), suppress(DuplicateKeyError):
                self._db.nodes.update_one(where, update, upsert=True)
                return record

    def copy_key(self, record: NamespaceRecord) -> None:
        """Where jobs' names depend on the key, keep it with their rows too. A backup may lack `cron_node`."""
        with self._db.call(), suppress(DuplicateKeyError):
            self._db.locks.update_one(self._key_copy, {"$set": {"v": FORMAT, "key": record.key}}, upsert=True)

    def has_traces_of_0_1_0(self) -> bool:
        """Whether a node or an import of that release, which keeps no record, has written here."""
        db, start = self._db, self._db.key("")
        sample: list[Doc] = [
            {"$match": {"_id": {"$gte": start, "$lt": successor(start)}}},
            {"$limit": _ROWS_SAMPLED},
            {"$match": {"claimed": True}},
            {"$project": {"_id": 1}},
            {"$limit": 1},
        ]
        with db.call():
            return bool(
                db.nodes.find_one({"ns": db.namespace}, {"_id": 1})
                or db.locks.find_one({"ns": db.namespace, "source": Source.DECLARED}, {"_id": 1})
                or list(db.locks.aggregate(sample))
            )

    def _blank(self, doc: Doc) -> NamespaceRecord:
        if not isinstance(key := doc.get("key"), str):
            with self._db.call():
                key = (self._db.locks.find_one(self._key_copy) or {}).get("key")
        return NamespaceRecord(key if isinstance(key, str) else secrets.token_hex(32))

    def _find(self) -> Doc | None:
        with self._db.call():
            return self._db.nodes.find_one({"_id": self._id})


def default_timezone(db: Connection) -> str:
    """For a new job that names no zone: that of the settings, or else that of the nodes."""
    if not db.settings.has_own_timezone and (recorded := NamespaceRecords(db).read().timezone):
        return recorded
    return db.settings.timezone


def _readable(doc: Doc, default: NamespaceRecord) -> NamespaceRecord:
    """A value that is missing or damaged is taken from `default`, so that it never stops a node."""
    defaults = NAMESPACE_RECORD.write(default)
    values = defaults | doc
    while True:
        try:
            return NAMESPACE_RECORD.read(values)
        except Damaged as damage:
            key = damage.path.partition(".")[0]
            values[key] = defaults[key]
