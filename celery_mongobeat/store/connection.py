"""The MongoDB client, its time limits and its indexes."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pymongo
from bson.codec_options import CodecOptions, DatetimeConversion
from pymongo import IndexModel, MongoClient, ReadPreference, WriteConcern
from pymongo.collection import Collection
from pymongo.errors import BulkWriteError, PyMongoError
from pymongo.read_concern import ReadConcern

from ..errors import ConfigError, StoreUnavailable
from ..settings import Settings
from ..text import bounded, printable

Doc = dict[str, Any]

FORMAT = 1
LOCKS, RUNS, NODES = "cron_lock", "cron_run", "cron_node"
MAJORITY = WriteConcern("majority")
NOW = {"$toLong": "$$NOW"}  # The server's clock, in a pipeline.

_DUPLICATE_KEY = 11000
_BUILD_SECONDS = 3600
_INDEXES = {
    LOCKS: [
        IndexModel(["ns", "wake", "pace", "_id"], name="wake", partialFilterExpression={"wake": {"$gte": 0}}),
        IndexModel(
            ["ns", "pending.until"],
            name="pending",
            partialFilterExpression={"pending.until": {"$exists": True}},
        ),
        IndexModel("expiresAt", name="ttl", expireAfterSeconds=0, sparse=True),
    ],
    RUNS: [
        IndexModel(["job", "at", "tick"], name="history"),
        IndexModel(
            ["ns", "aliveUntil"], name="alive", partialFilterExpression={"aliveUntil": {"$exists": True}}
        ),
        IndexModel("expiresAt", name="ttl", expireAfterSeconds=0),
    ],
    NODES: [IndexModel("ns", name="namespace"), IndexModel("expiresAt", name="ttl", expireAfterSeconds=0)],
}


def duplicates(error: BulkWriteError) -> set[int]:
    """Which writes of an unordered bulk met an existing `_id`. Other errors prove nothing, and are raised."""
    errors = error.details["writeErrors"]
    if error.details["writeConcernErrors"] or any(each["code"] != _DUPLICATE_KEY for each in errors):
        raise error
    return {each["index"] for each in errors}


class Connection:
    def __init__(self, settings: Settings, timeout: float) -> None:
        self.settings = settings
        self.namespace = settings.namespace
        self.timeout = timeout
        self._open: dict[int, dict[str, Collection[Doc]]] = {}
        self._prefix = f"{settings.namespace}:"
        # Older drivers look up an SRV name as soon as the client is built.
        if not settings.url.startswith("mongodb+srv://"):
            try:
                self._collections()
            except (PyMongoError, ValueError, TypeError, OSError) as error:
                # The driver quotes pieces of a malformed URL, which may be pieces of the password.
                hint = (
                    "check its form, and percent-encode the user and password"
                    if "@" in settings.url
                    else error
                )
                which = (
                    "mongobeat_url or mongobeat_client_options"
                    if settings.client_options
                    else "mongobeat_url"
                )
                raise ConfigError(f"{which} is invalid: {printable(bounded(str(hint)))}") from None

    @property
    def locks(self) -> Collection[Doc]:
        return self._collections()[LOCKS]

    @property
    def runs(self) -> Collection[Doc]:
        return self._collections()[RUNS]

    @property
    def nodes(self) -> Collection[Doc]:
        return self._collections()[NODES]

    def key(self, name: str) -> str:
        """A row's `_id`, which keeps it unique whatever happens to the indexes."""
        return self._prefix + name

    def name(self, key: str) -> str:
        return key[len(self._prefix) :]

    @contextmanager
    def call(self, seconds: float | None = None) -> Iterator[None]:
        """Put a time limit on the queries inside, and turn the driver's errors into ours."""
        try:
            with pymongo.timeout(seconds or self.timeout):
                yield
        except PyMongoError as error:
            raise StoreUnavailable(f"MongoDB is unavailable: {_cause(error)}") from None

    def hello(self) -> Doc:
        with self.call():
            return dict(self.locks.database.command("hello", codec_options=self.locks.codec_options))

    def now(self) -> int:
        """The server's time."""
        return int(self.hello()["localTime"])

    def ensure_indexes(self, seconds: float = _BUILD_SECONDS) -> None:
        self.hello()  # Fail quickly if the server is away: a build that has begun may take long.
        with self.call(seconds):
            for name, indexes in _INDEXES.items():
                self._collections()[name].create_indexes(indexes)

    def close(self) -> None:
        if collections := self._open.pop(os.getpid(), None):
            # Closing ends the sessions on the server, which would hold up an exit during an outage.
            closer = threading.Thread(target=collections[LOCKS].database.client.close, daemon=True)
            closer.start()
            closer.join(1)

    def _collections(self) -> dict[str, Collection[Doc]]:
        # A client cannot cross a fork, so each process has its own. No lock either, as a fork could copy it
        # held; of two threads' clients one is dropped before it has connected.
        pid = os.getpid()
        return self._open.get(pid) or self._open.setdefault(pid, self._connect())

    def _connect(self) -> dict[str, Collection[Doc]]:
        options = {"appname": "mongobeat", **self.settings.client_options, "connect": False}
        client: MongoClient[Doc] = MongoClient(self.settings.url, **options)
        # Whatever the URL says: a claim that a failover can undo would let a tick go out twice.
        database = client.get_database(
            self.settings.database or client.get_default_database("celery").name,
            CodecOptions(datetime_conversion=DatetimeConversion.DATETIME_MS),
            ReadPreference.PRIMARY,
            MAJORITY,
            ReadConcern("local"),
        )
        return {name: database[name] for name in _INDEXES}


def _cause(error: PyMongoError) -> str:
    """The driver's message without its dump of the topology, or of the documents, which hold arguments."""
    if isinstance(error, BulkWriteError):
        errors = error.details["writeConcernErrors"] + error.details["writeErrors"]
        text = next((each["errmsg"] for each in errors if each["code"] != _DUPLICATE_KEY), "a write failed")
    else:
        text = str(error)
    for tail in (" (configured timeouts", ", Timeout:", ", full error:", ", Topology Description"):
        text = text.partition(tail)[0]
    return printable(bounded(text))
