"""The product's connection to a real `mongod`, with virtual time for the server's clock.

Each request crosses a simulated link, and the real server does it at the virtual moment of its arrival.
"""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from bson import DatetimeMS
from pymongo import InsertOne, MongoClient, UpdateMany, UpdateOne, WriteConcern
from pymongo.collection import Collection
from pymongo.command_cursor import CommandCursor
from pymongo.cursor import Cursor
from pymongo.errors import NetworkTimeout

from celery_mongobeat.db.connection import Connection
from celery_mongobeat.db.layout import Doc
from celery_mongobeat.db.shard_clock import ServerTime
from celery_mongobeat.settings import Settings
from simulator.network import Link, NoAnswer

#: A crash of `mongod` itself is not simulated, so no write needs to wait for the journal.
_NO_JOURNAL = WriteConcern(w=1)
_NO_LIMIT_SECONDS = 3600.0
_BATCH_CALLS = ("bulk_write", "insert_many")
_PUBLIC_METHOD = re.compile(r"[A-Z]\w*\.[a-z]\w*")

#: When the innermost `pymongo.timeout` of this thread runs out, in the scheduler's seconds.
_deadline: ContextVar[float] = ContextVar("deadline", default=float("inf"))


def virtual_timeout(seconds_now: Callable[[], float]) -> Callable[[float], Any]:
    """Stands in for `pymongo.timeout`. As there, an inner block can only shorten the limit."""

    @contextmanager
    def timeout(seconds: float) -> Iterator[None]:
        token = _deadline.set(min(_deadline.get(), seconds_now() + seconds))
        try:
            yield
        finally:
            _deadline.reset(token)

    return timeout


class Database:
    """A round's own database. Reading it through `direct` takes no virtual time, and meets no fault."""

    def __init__(self, settings: Settings, direct: Connection) -> None:
        self.settings, self.direct = settings, direct
        direct.ensure_indexes()
        self.collections = {
            name: collection.with_options(write_concern=_NO_JOURNAL)
            for name, collection in direct._collections().items()
        }
        self.client: MongoClient[Doc] = direct.locks.database.client
        self.hello = {"maxWireVersion": direct.hello()["maxWireVersion"], "isWritablePrimary": True}

    def drop(self) -> None:
        self.client.drop_database(self.direct.locks.database.name)
        self.direct.close()


class SimulatedConnection(Connection):
    def __init__(self, database: Database, link: Link, timeout_seconds: float) -> None:
        self.database, self.link = database, link
        super().__init__(database.settings, timeout_seconds, link.process)

    def close(self) -> None:
        """The real client is the round's."""

    def is_sharded(self) -> bool:
        return False

    def _connect(self) -> dict[str, Any]:
        return {name: _Remote(self, real) for name, real in self.database.collections.items()}

    def request(self, method: str, real: Callable[..., Any], args: Any, options: Any) -> Any:
        scheduler, request = self.link.network.scheduler, _Request(self.key(""))
        args, options = request.copy(args), request.copy(options)

        def apply(share: float) -> Any:
            request.set_clock(int(scheduler.now_ms))
            if share < 1 and method in _BATCH_CALLS:
                return real(args[0][: 1 + int(share * (len(args[0]) - 1))], *args[1:], **options)
            reply = real(*args, **options)
            return iter(list(reply)) if isinstance(reply, Cursor | CommandCursor) else reply

        seconds = min(_deadline.get() - scheduler.seconds, _NO_LIMIT_SECONDS)
        try:
            if seconds <= 0:
                self.link.process.sleep(0)
                raise NoAnswer("the time limit had passed")
            return self.link.exchange(f"{_caller()} ({method})", apply, seconds, request.jobs)
        except NoAnswer as error:
            raise NetworkTimeout(str(error)) from None


class _Remote:
    """A collection, a database or a client, whose every method is a request across the link."""

    def __init__(self, connection: SimulatedConnection, real: Any) -> None:
        self._connection, self._real = connection, real

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._real, name)
        if name in ("database", "client"):
            return _Remote(self._connection, value)
        if name == "find":
            return partial(_Query, self._connection, value)
        if not callable(value):
            return value

        def request(*args: Any, **options: Any) -> Any:
            if "write_concern" in options:
                options["write_concern"] = _NO_JOURNAL
            real = self._hello if name == "command" and args[0] == "hello" else value
            return self._connection.request(name, real, args, options)

        return request

    def __getitem__(self, collection: str) -> "_Remote":
        return _Remote(self._connection, self._connection.database.collections[collection])

    def with_options(self, **options: object) -> "_Remote":
        """On one server that never fails over, every read concern sees the same."""
        assert isinstance(self._real, Collection)
        return self

    def _hello(self, *args: object, **options: object) -> Doc:
        now_ms = int(self._connection.link.network.scheduler.now_ms)
        return {**self._connection.database.hello, "localTime": DatetimeMS(now_ms)}


class _Query:
    """Like a cursor, it asks when it is first read. All of its documents come in one reply."""

    def __init__(self, connection: SimulatedConnection, find: Any, *args: Any, **options: Any) -> None:
        self._connection, self._find, self._args, self._options = connection, find, args, options
        self._documents: Iterator[Doc] | None = None

    def limit(self, count: int) -> "_Query":
        self._options["limit"] = count
        return self

    def __iter__(self) -> "_Query":
        return self

    def __next__(self) -> Doc:
        if self._documents is None:
            self._documents = self._connection.request("find", self._find, self._args, self._options)
        return next(self._documents)


class _Request:
    """Copies a request's arguments as they are sent, and finds the jobs that it names and each `$$NOW`."""

    def __init__(self, key_prefix: str) -> None:
        self._key_prefix = key_prefix
        self.jobs: set[str] = set()
        self._now: Doc = {}  # It stands wherever `$$NOW` stood.

    def set_clock(self, now_ms: int) -> None:
        self._now["$literal"] = DatetimeMS(now_ms)

    def copy(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            if value == "$$NOW":
                return self._now
            if value.startswith(self._key_prefix):
                self.jobs.add(value[len(self._key_prefix) :])
        elif kind is dict or kind is ServerTime:
            assert "$currentDate" not in value, "the simulator knows the server's clock only as $$NOW"
            return {key: each if type(each) is int else self.copy(each) for key, each in value.items()}
        elif kind is list or kind is tuple:
            return kind(map(self.copy, value))
        elif kind in (UpdateOne, UpdateMany, InsertOne):
            return self._copy_write(value)
        return value

    def _copy_write(self, write: Any) -> Any:
        twin = object.__new__(type(write))  # `copy.copy` takes four times as long.
        for slot in _slots(type(write)):
            setattr(twin, slot, getattr(write, slot))
        twin._doc = self.copy(write._doc)
        if isinstance(getattr(write, "_filter", None), Mapping):
            twin._filter = self.copy(write._filter)
        return twin


@cache
def _slots(kind: type) -> list[str]:
    return [slot for base in kind.__mro__ for slot in getattr(base, "__slots__", ())]


def _caller() -> str:
    """The store's public method that makes the request, such as `Claims.swap`."""
    frame = sys._getframe(2)
    while not _PUBLIC_METHOD.fullmatch(frame.f_code.co_qualname):
        assert frame.f_back is not None
        frame = frame.f_back
    return frame.f_code.co_qualname
