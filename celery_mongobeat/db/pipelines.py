"""Pieces of update pipelines, which test and change one document at once, on the server's clock.

Values go in through `literal`, since a name may start with a dollar sign. Stored values are read through
`number` and `items`, so that a damaged field never makes MongoDB refuse a write.
"""

from typing import Any

from pymongo import ReturnDocument
from pymongo.collection import Collection
from pymongo.errors import DuplicateKeyError

from .connection import NOW, Connection
from .layout import Doc

REMOVE = "$$REMOVE"

_LARGEST = 2**62  # Any two such numbers add up to a 64-bit integer.


def literal(value: object) -> Doc:
    return {"$literal": value}


def literal_or_absent(value: object) -> object:
    return REMOVE if value is None else literal(value)


def equals(path: str, value: object) -> Doc:
    return {"$eq": [path, literal(value)]}


def choose(test: object, then: object, otherwise: object) -> Doc:
    return {"$cond": [test, then, otherwise]}


def number(path: str) -> Doc:
    """A stored count or time. One that is absent, negative or no number reads as 0."""
    is_sound = {"$and": [{"$isNumber": path}, {"$gte": [path, 0]}, {"$lt": [path, _LARGEST]}]}
    return choose(is_sound, {"$toLong": path}, 0)


def items(path: str) -> Doc:
    return choose({"$isArray": path}, path, [])


def counted(path: str, change: object) -> Doc:
    """A counter after a change. It never goes below 0."""
    return {"$max": [{"$add": [number(path), change]}, 0]}


def date_in(ms: int) -> Doc:
    return {"$toDate": {"$add": [NOW, ms]}}


def set_if(test: object, values: Doc) -> list[Doc]:
    """Stages that set all of the values, or none."""
    chosen = {key: choose("$_go", value, f"${key}") for key, value in values.items()}
    return [{"$set": {"_go": test}}, {"$set": {**chosen, "_go": REMOVE}}]


def upsert(collection: Collection[Doc], key: str, update: Doc | list[Doc], fields: Doc | None = None) -> Doc:
    """Returns the document as the update has left it."""

    def write() -> Any:
        return collection.find_one_and_update(
            {"_id": key}, update, fields, upsert=True, return_document=ReturnDocument.AFTER
        )

    try:
        return dict(write())
    except DuplicateKeyError:  # Someone made the document at this moment, which decides nothing.
        return dict(write())


def server_clock(db: Connection, collection: Collection[Doc], key: str, new_document: Doc) -> object:
    """The time, for a pipeline on this document, by which something is given and runs out.

    On a sharded cluster `NOW` is an estimate. So the document's shard first writes its own time on it.
    That is after the holder began to count, and never in the future, so nothing can pass on before the
    holder's own deadline.
    """
    if not db.is_sharded():
        return NOW
    with db.call():
        upsert(collection, key, {"$currentDate": {"clock": True}, "$setOnInsert": new_document}, {"_id": 1})
    return {"$toLong": {"$ifNull": ["$clock", NOW]}}
