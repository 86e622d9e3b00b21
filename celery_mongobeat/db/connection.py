"""The MongoDB client, and its time limits."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import pymongo
from bson.codec_options import CodecOptions, DatetimeConversion
from pymongo import MongoClient, ReadPreference, WriteConcern
from pymongo.collection import Collection
from pymongo.errors import PyMongoError
from pymongo.read_concern import ReadConcern

from ..errors import ConfigError
from ..runtime import SYSTEM, Runtime
from ..settings import Settings
from ..text import bounded, printable
from .errors import translated
from .indexes import Indexes
from .layout import INDEXES, LOCKS, NODES, RUNS, Doc
from .shard_clock import ServerTime, ShardClock

MAJORITY = WriteConcern("majority")
#: The server's clock, in a pipeline. On a sharded cluster it may be a round trip behind, and is never ahead.
NOW = ServerTime(at_latest=False)
#: The same, but never behind. For a time until which a worker counts on something.
NOW_AT_LATEST = ServerTime(at_latest=True)


_BUILD_SECONDS = 3600
_QUICK_BUILD_ROWS = 20_000


class ServerInfo(NamedTuple):
    wire_version: int


class Connection:
    """One namespace of one database. Building it does no I/O, and it is safe across threads and `fork`."""

    def __init__(self, settings: Settings, timeout_seconds: float, runtime: Runtime = SYSTEM) -> None:
        self.settings, self.runtime = settings, runtime
        self.timeout_seconds = timeout_seconds
        self.indexes = Indexes()
        self.has_tried_indexes = False  # A client tries to build them once.
        self._open: dict[int, dict[str, Collection[Doc]]] = {}
        self._server: ServerInfo | None = None
        self._is_sharded: bool | None = None
        self._shard_clock = ShardClock(runtime)
        # Older drivers look up an SRV name as soon as the client is built.
        if not settings.url.startswith("mongodb+srv://"):
            try:
                self._open[os.getpid()] = self._connect()
            except (PyMongoError, ValueError, TypeError, OSError) as error:
                # The driver quotes pieces of a malformed URL, which may be pieces of the password.
                hint = (
                    "check its form, and percent-encode the user and password"
                    if "@" in settings.url
                    else error
                )
                users_options = settings.client_options.keys() - {"retryWrites"}  # A node sets that itself.
                which = "mongobeat_url or mongobeat_client_options" if users_options else "mongobeat_url"
                raise ConfigError(f"{which} is invalid: {printable(bounded(str(hint)))}") from None

    @property
    def namespace(self) -> str:
        return self.settings.namespace

    @property
    def locks(self) -> Collection[Doc]:
        return self._collections()[LOCKS]

    @property
    def runs(self) -> Collection[Doc]:
        return self._collections()[RUNS]

    @property
    def nodes(self) -> Collection[Doc]:
        return self._collections()[NODES]

    def durable(self, collection: Collection[Doc]) -> Collection[Doc]:
        """For reads that leave out the writes that a failover could still undo."""
        return collection.with_options(read_concern=ReadConcern("majority"))

    def key(self, name: str) -> str:
        """A row's `_id`, which keeps it unique whatever happens to the indexes."""
        return f"{self.namespace}:{name}"

    def name(self, key: str) -> str:
        return key[len(self.namespace) + 1 :]

    def new_rev(self) -> int:
        """Random, so that a row that was deleted, or rolled back, never matches an old read.

        Take one for each statement. If two set the same, the second could bring back a revision that a claim
        has used up in between, and another node would win that claim again.
        """
        return self.runtime.random.getrandbits(63)

    @contextmanager
    def call(self, seconds: float | None = None) -> Iterator[None]:
        """Give the queries inside a time limit and their `NOW`, and turn the driver's errors into ours."""
        with (
            self._limited(seconds),
            self._shard_clock.in_pipelines(self.nodes) if self.is_sharded() else nullcontext(),
        ):
            yield

    @contextmanager
    def _limited(self, seconds: float | None = None) -> Iterator[None]:
        try:
            with pymongo.timeout(seconds or self.timeout_seconds):
                yield
        except PyMongoError as error:
            raise translated(error) from None

    def hello(self) -> Doc:
        with self._limited():
            return dict(self.locks.database.command("hello", codec_options=self.locks.codec_options))

    def server(self) -> ServerInfo:
        """What kind of server answers. Only the first call asks."""
        if self._server is None:
            hello = self.hello()
            self._server = ServerInfo(hello["maxWireVersion"])
        return self._server

    def is_sharded(self) -> bool:
        """Whether routers answer. The first call waits until the driver has found a server."""
        if self._is_sharded is None:
            with self._limited():
                client = self.locks.database.client
                # In this order: newer drivers read the options in an SRV name's records only as they connect.
                self._is_sharded = bool(client.is_mongos or client.options.load_balanced)
        return self._is_sharded

    def now(self) -> int:
        """The server's time."""
        if self.is_sharded():
            with self._limited():
                return self._shard_clock.read(self.nodes)
        return int(self.hello()["localTime"])

    def ensure_indexes(self, seconds: float = _BUILD_SECONDS) -> None:
        self.hello()  # Fail quickly if the server is away: a build that has begun may take long.
        with self.call(seconds):
            self.indexes.build(self._collections())

    def ensure_indexes_if_quick(self) -> None:
        """For a client, whose caller waits. A build over many rows is left to the nodes."""
        with self.call():
            if self.locks.estimated_document_count() <= _QUICK_BUILD_ROWS:
                self.ensure_indexes(self.timeout_seconds)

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
        return {name: database[name] for name in INDEXES}
