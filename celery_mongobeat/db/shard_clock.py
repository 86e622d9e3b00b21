"""The one clock of a sharded cluster: that of the shard with `cron_node`.

`$$NOW` and `hello` give the router's time there. Routers run beside the apps, and a driver picks any of them
for a request. Behind a fast one, a node would send early, and take live nodes and runs for dead.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from bson import Int64
from pymongo import ReturnDocument, WriteConcern
from pymongo.collection import Collection
from pymongo.errors import OperationFailure

from ..runtime import Runtime
from ..timing import ANNOUNCE_MS, SECOND_MS
from .errors import StoreRefuses, translated
from .layout import FORMAT, Doc

_NO_SUCH_DATABASE = 26
_DRIFT = 0.001  # The most by which two machines' clocks differ in pace.


class _Bounds(NamedTuple):
    """A process knows the shard's time only to within a round trip."""

    earliest: float
    latest: float


_time_of_call: ContextVar[_Bounds | None] = ContextVar("time_of_call", default=None)


class ServerTime(Mapping[str, object]):
    """An expression for the time, in milliseconds, whose value is settled when the driver encodes it.

    It is `$$NOW`, but within `ShardClock.in_pipelines` it is the shard's time at the start of that block.
    """

    def __init__(self, *, at_latest: bool) -> None:
        self._at_latest = at_latest

    def __getitem__(self, key: str) -> object:
        if key != "$toLong":
            raise KeyError(key)
        if (time := _time_of_call.get()) is None:
            return "$$NOW"
        return Int64(time.latest if self._at_latest else time.earliest)

    def __iter__(self) -> Iterator[str]:
        return iter(["$toLong"])

    def __len__(self) -> int:
        return 1


class ShardClock:
    """Its last reading, plus the uptime since. The caller sets the time limit, and translates errors."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        #: The uptime of the last reading, and how far the clock is ahead of the uptime.
        #: They are one value, since threads share it.
        self._known: tuple[float, _Bounds] | None = None

    def read(self, nodes: Collection[Doc]) -> int:
        asked = self._uptime_ms()
        reading = _reading(nodes)
        answered = self._uptime_ms()
        lead = _Bounds(reading - answered, reading + 1 - asked)
        if self._known is not None:
            # A slow answer says little, so what it does not contradict is kept.
            read_at, old = self._known
            drift = abs(answered - read_at) * _DRIFT
            both = _Bounds(max(lead.earliest, old.earliest - drift), min(lead.latest, old.latest + drift))
            lead = both if both.earliest <= both.latest else lead
        self._known = answered, lead
        return reading

    @contextmanager
    def in_pipelines(self, nodes: Collection[Doc]) -> Iterator[None]:
        if self._known is None or self._uptime_ms() - self._known[0] > ANNOUNCE_MS:
            self.read(nodes)
        assert self._known is not None
        uptime, lead = self._uptime_ms(), self._known[1]
        token = _time_of_call.set(_Bounds(uptime + lead.earliest, uptime + lead.latest))
        try:
            yield
        finally:
            _time_of_call.reset(token)

    def _uptime_ms(self) -> float:
        return self._runtime.uptime() * SECOND_MS


def _reading(nodes: Collection[Doc]) -> int:
    for read in (_from_statistics, _from_a_write):
        try:
            if (time := read(nodes)) is not None:
                return time
        except OperationFailure as error:
            if error.code == _NO_SUCH_DATABASE:
                break
            if not isinstance(translated(error), StoreRefuses):
                raise
    # Nothing is stored yet, or this user may only read. So no decision of another process rests on it.
    return int(nodes.database.command("hello", codec_options=nodes.codec_options)["localTime"])


def _from_statistics(nodes: Collection[Doc]) -> int | None:
    """Should someone shard `cron_node` too, all processes pick the same shard."""
    shards = [each for each in nodes.aggregate([{"$collStats": {}}]) if "localTime" in each]
    return int(min(shards, key=lambda each: each.get("shard", ""))["localTime"]) if shards else None


def _from_a_write(nodes: Collection[Doc]) -> int:
    """For a user who lacks the privilege `collStats`."""
    update = {"$currentDate": {"clock": True}, "$setOnInsert": {"v": FORMAT}}
    doc = nodes.with_options(write_concern=WriteConcern(1)).find_one_and_update(
        {"_id": "shard-clock"}, update, upsert=True, return_document=ReturnDocument.AFTER
    )
    assert doc is not None
    return int(doc["clock"])
