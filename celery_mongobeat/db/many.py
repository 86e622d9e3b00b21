"""Changes to many rows or runs. Call them inside `Connection.call`.

A router sends a statement for many documents to every shard, and does not notice a chunk that moves
meanwhile. The statement then misses that chunk, or changes it twice. Reads, and statements that name one
`_id`, follow the chunk. So on a sharded cluster each document gets a statement of its own.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from pymongo import DeleteOne, UpdateMany, UpdateOne
from pymongo.collection import Collection

from .connection import Connection
from .layout import Doc

_AT_A_TIME = 1000


def update_all(db: Connection, collection: Collection[Doc], where: Doc, update: Doc | list[Doc]) -> int:
    """Returns how many documents it has changed."""
    if not db.is_sharded():
        return collection.update_many(where, update).modified_count
    return sum(
        collection.bulk_write([UpdateOne(one, update) for one in some], ordered=False).modified_count
        for some in _one_by_one(collection, where)
    )


def update_groups(db: Connection, collection: Collection[Doc], groups: Sequence[tuple[Doc, Doc]]) -> None:
    """`update_all` for each filter and its update. Without shards, that takes one round trip."""
    if not db.is_sharded():
        collection.bulk_write([UpdateMany(where, update) for where, update in groups], ordered=False)
        return
    for where, update in groups:
        update_all(db, collection, where, update)


def delete_all(db: Connection, collection: Collection[Doc], where: Doc) -> None:
    if not db.is_sharded():
        collection.delete_many(where)
        return
    for some in _one_by_one(collection, where):
        collection.bulk_write([DeleteOne(one) for one in some], ordered=False)


def _one_by_one(collection: Collection[Doc], where: Doc) -> Iterator[list[Doc]]:
    """A filter for each document that matches. It keeps the tests, since the document may change first."""
    with collection.find(where, {"_id": 1}, batch_size=_AT_A_TIME) as cursor:
        while some := [where | {"_id": doc["_id"]} for doc in islice(cursor, _AT_A_TIME)]:
            yield some
