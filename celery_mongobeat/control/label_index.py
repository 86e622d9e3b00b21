"""Finds jobs by their labels, from the index that has each label's jobs in name order."""

from collections.abc import Iterator, Sequence
from typing import Any

from pymongo.errors import OperationFailure

from ..db.connection import Connection
from ..db.layout import LABELS_INDEX, Doc

_WINDOW = 1000
_BAD_VALUE = 2


def having(labels: Sequence[str]) -> Doc:
    """In a filter on rows: those that have all of the labels."""
    return {"def.labels": {"$all": list(labels)}} if labels else {}


class LabelIndex:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def windows(self, labels: Sequence[str], ids: Doc) -> Iterator[list[str]]:
        """In pieces and in order, the `_id`s within `ids` that may have all of the labels. `having` tells.

        Each piece comes from the label that gets furthest with it, so a common label costs a rare one little.
        """
        while True:
            pieces = [self._first(label, ids) for label in labels]
            keys = max(
                pieces, key=lambda keys: (True, -len(keys)) if len(keys) < _WINDOW else (False, keys[-1])
            )
            if keys:
                yield keys
            if len(keys) < _WINDOW:
                return
            ids = {**ids, "$gt": keys[-1]}

    def among(self, labels: Sequence[str], keys: Sequence[str]) -> list[str]:
        """Those of the `_id`s that have all of the labels."""
        with self._db.call():
            cursor = self._db.locks.find({"_id": {"$in": list(keys)}, **having(labels)}, {"_id": 1})
            return [doc["_id"] for doc in cursor]

    def _first(self, label: str, ids: Doc) -> list[str]:
        db = self._db

        def find(**options: Any) -> list[str]:
            where = {"ns": db.namespace, "def.labels": label, "_id": ids}
            options |= {"sort": [("_id", 1)], "limit": _WINDOW, "batch_size": _WINDOW + 1}
            return [doc["_id"] for doc in db.locks.find(where, {"_id": 1}, **options)]

        with db.call():
            try:  # Without the hint, a plan that was cached for a common label would scan for a rare one.
                return find(hint=LABELS_INDEX)
            except OperationFailure as error:
                if error.code != _BAD_VALUE:
                    raise
                return find()  # No node has built the index yet.
