"""Asks in one query which maintenance tasks have work, so that an idle node costs MongoDB next to nothing."""

from collections.abc import Mapping, Sequence

from ...db.connection import Connection
from ...db.layout import Doc

#: A collection, and a filter on it that an index can answer.
Sign = tuple[str, Doc]


def with_work(db: Connection, signs: Mapping[str, Sequence[Sign]]) -> set[str]:
    """The names of the tasks for which some document matches one of their signs."""
    branches: list[tuple[str, list[Doc]]] = [
        (collection, [{"$match": where}, {"$limit": 1}, {"$replaceWith": {"task": name}}])
        for name, of_task in signs.items()
        for collection, where in of_task
    ]
    if not branches:
        return set()
    (collection, first), *others = branches
    unions: list[Doc] = [{"$unionWith": {"coll": other, "pipeline": stages}} for other, stages in others]
    with db.call():
        return {doc["task"] for doc in db.locks.database[collection].aggregate([*first, *unions])}
