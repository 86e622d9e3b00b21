"""What nodes tell each other about themselves."""

from typing import NamedTuple

from ..db.codec import FLAG, NUMBER, TEXT, TIME, Codec, Key, list_of
from ..text import bounded
from ..timing import SILENCE_MS


class PoolSize(NamedTuple):
    name: str
    size: int


class NodeHeartbeat(NamedTuple):
    """A node's own account of itself. Times are MongoDB's, in milliseconds."""

    id: str
    host: str
    started: int
    seen: int
    skew_ms: int
    version: str
    app: str
    broker: str
    schedule_hash: str
    definitions_written: int  # When this grows, the other nodes look at their declared jobs again.
    guarded: bool
    lease_ms: int
    warnings: tuple[str, ...]
    problem: str | None = None  # Why it can claim or send nothing.
    hung_jobs: tuple[str, ...] = ()  # Jobs whose code hangs on this node, for the others to leave alone.
    deploy: int = 0
    unnamed: tuple[str, ...] = ()  # See `unnamed.digests`.
    delivery: str | None = None  # What a tick gets without the guard. Nodes of 0.1.0 do not say.
    pools: tuple[PoolSize, ...] = ()  # As in its settings.

    @property
    def problem_sentence(self) -> str:
        return bounded(f"Node {self.id} sends nothing. {self.problem}")

    def is_live(self, now: int) -> bool:
        return now - self.seen < SILENCE_MS


_POOL_SIZE = Codec(PoolSize, {"name": Key("name", TEXT), "size": Key("size", NUMBER)})
NODE_HEARTBEAT = Codec(
    NodeHeartbeat,
    {
        "_id": Key("id", TEXT),
        "host": Key("host", TEXT),
        "started": Key("started", TIME),
        "seen": Key("seen", TIME),
        "skew": Key("skew_ms", NUMBER),
        "version": Key("version", TEXT),
        "app": Key("app", TEXT),
        "broker": Key("broker", TEXT),
        "roster": Key("schedule_hash", TEXT),
        "revision": Key("definitions_written", NUMBER),
        "guarded": Key("guarded", FLAG),
        "lease": Key("lease_ms", NUMBER),
        "warnings": Key("warnings", list_of(TEXT)),
        "problem": Key("problem", TEXT, None),
        "hung": Key("hung_jobs", list_of(TEXT), ()),
        "delivery": Key("delivery", TEXT, None),
        "pools": Key("pools", list_of(_POOL_SIZE.kind), ()),
        "deploy": Key("deploy", NUMBER, 0),
        "unnamed": Key("unnamed", list_of(TEXT), ()),
    },
)
