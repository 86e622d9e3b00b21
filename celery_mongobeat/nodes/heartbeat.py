"""What nodes tell each other about themselves."""

from enum import IntEnum
from typing import NamedTuple

from ..db.codec import FLAG, NUMBER, TEXT, TIME, Codec, Key, list_of
from ..text import bounded
from ..timing import SILENCE_MS


class PoolSize(NamedTuple):
    name: str
    size: int
    since: int = 0  # When a node of the namespace first had this size for the pool.


class BrokerMatch(IntEnum):
    """How a node knows its broker for the one that the namespace has recorded. The surest nodes work."""

    NONE = 0
    ADDRESS = 1
    MARKER = 2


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
    #: A keyed digest of its declared jobs. Unlike the schedule hash, it covers their arguments.
    release: str = ""
    problem_since: int = 0
    broker_match: int = 0  # A `BrokerMatch`.
    stands_by: bool = False  # It leaves all work to the nodes on the namespace's broker.
    missing_indexes: tuple[str, ...] = ()  # A sentence for each that MongoDB will not build.

    @property
    def is_of_0_1_0(self) -> bool:
        return self.version == "0.1.0"

    @property
    def concerns(self) -> tuple[str, ...]:
        """What makes the cluster unhealthy, though this node is well."""
        standby = (
            f"Node {self.id} stands by, since its broker, {self.broker}, is not that of the nodes that work. "
            "If you are moving to that broker, stop those nodes. If not, give it another mongobeat_namespace."
        )
        return (bounded(standby),) * self.stands_by + self.missing_indexes

    def could_send_within(self, duration_ms: int, now: int) -> bool:
        return self.problem is None or now - self.problem_since < duration_ms

    @property
    def problem_sentence(self) -> str:
        return bounded(f"Node {self.id} sends nothing. {self.problem}")

    def is_live(self, now: int) -> bool:
        return now - self.seen < SILENCE_MS


POOL_SIZE = Codec(
    PoolSize, {"name": Key("name", TEXT), "size": Key("size", NUMBER), "since": Key("since", TIME, 0)}
)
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
        "pools": Key("pools", list_of(POOL_SIZE.kind), ()),
        "deploy": Key("deploy", NUMBER, 0),
        "unnamed": Key("unnamed", list_of(TEXT), ()),
        "release": Key("release", TEXT, ""),
        "problemSince": Key("problem_since", TIME, 0),
        "brokerMatch": Key("broker_match", NUMBER, 0),
        "standsBy": Key("stands_by", FLAG, False),
        "missingIndexes": Key("missing_indexes", list_of(TEXT), ()),
    },
)
