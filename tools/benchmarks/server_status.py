"""What MongoDB says of its own work. Counts are the whole server's, so nothing else may use it meanwhile."""

import operator
import time
from typing import Any, NamedTuple, Self

from pymongo import MongoClient

_OPERATIONS = ("insert", "query", "update", "delete", "getmore", "command")
_WRITES = ("inserted", "updated", "deleted")


class Counts(NamedTuple):
    seconds: float
    operations: float  # MongoDB counts each statement of a bulk write as one.
    documents: float  # Inserted, changed or deleted.

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(*map(operator.sub, self, other))

    def over(self, seconds: float) -> "Counts":
        """At the same rates, for another length of time."""
        return Counts(*(count * seconds / self.seconds for count in self))


class Stored(NamedTuple):
    """The bytes of an average document."""

    document: float  # As BSON. On disk it is compressed, by a factor that depends on what it holds.
    indexes: float  # Its share of the index files, without their free space.


class ServerStatus:
    def __init__(self, url: str) -> None:
        self._client = MongoClient(url)
        self._database = self._client.get_default_database()
        self._own_operations = 0

    def counts(self) -> Counts:
        status = self._status()
        return Counts(
            time.monotonic(),
            sum(status["opcounters"][kind] for kind in _OPERATIONS) - self._own_operations,
            sum(status["metrics"]["document"][kind] for kind in _WRITES),
        )

    def connections(self) -> int:
        return self._status()["connections"]["current"]

    def index_keys(self, collection: str) -> dict[str, int]:
        """By index, the keys inserted and removed so far. Only the storage engine counts them."""
        return {
            name: index["cursor"]["insert calls"] + index["cursor"]["remove calls"]
            for name, index in self._storage(collection)["indexDetails"].items()
        }

    def stored(self, collection: str) -> Stored:
        self._own_operations += 1
        self._client.admin.command("fsync")  # The files grow only at a checkpoint.
        storage = self._storage(collection)
        files = [index["block-manager"] for index in storage["indexDetails"].values()]
        used = sum(file["file size in bytes"] - file["file bytes available for reuse"] for file in files)
        return Stored(storage["size"] / storage["count"], used / storage["count"])

    def _status(self) -> dict[str, Any]:
        self._own_operations += 1
        return self._client.admin.command("serverStatus")

    def _storage(self, collection: str) -> dict[str, Any]:
        self._own_operations += 1
        (stats,) = self._database[collection].aggregate([{"$collStats": {"storageStats": {}}}])
        return stats["storageStats"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._client.close()
