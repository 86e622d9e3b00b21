"""The collections, the format numbers of their documents, and their indexes."""

from typing import Any, NamedTuple

from pymongo import IndexModel

from ..states import FAILED_RUNS, FAILED_SENDS, RunStatus, SendStatus, Source

Doc = dict[str, Any]

#: The format of every document, but for the rows of jobs that use something which needs a later one.
FORMAT = 1
NEWEST_FORMAT = 3
ROW_FORMATS = list(range(FORMAT, NEWEST_FORMAT + 1))
READABLE = {"$in": ROW_FORMATS}  # In a filter, on a row's `v`.
#: As the `passOn` of a run's record: if it ends well, the jobs with `@after` its job must hear of it.
TO_PASS_ON = 1
LOCKS, RUNS, NODES = "cron_lock", "cron_run", "cron_node"


class Fact(NamedTuple):
    """Something about a row that decides its trouble. The monitor notes it in `watch.saw`."""

    name: str
    path: str
    holds: Doc  # These two are conditions on the path, in a filter.
    does_not_hold: object = None
    is_trouble: bool = True  # If not, it matters only to a row that the monitor watches already.


FACTS = (
    Fact("error", "error", {"$type": "string"}),
    Fact("stall", "stall", {"$type": "object"}),
    Fact("miss", "miss", {"$type": "object"}),
    Fact("failedRun", "ended.status", {"$in": list(FAILED_RUNS)}, {"$in": [RunStatus.OK, None]}),
    Fact("failedSend", "sent.status", {"$in": list(FAILED_SENDS)}, {"$in": [SendStatus.SENT, None]}),
    Fact("unknownTask", "ended.unknownTask", {"$eq": True}),
    Fact("paused", "paused", {"$eq": True}, is_trouble=False),
    Fact("pauseAfter", "def.pauseAfter", {"$type": "number"}, is_trouble=False),
    Fact("removed", "source", {"$eq": Source.REMOVED}, {"$in": [Source.DECLARED, Source.STORED]}, False),
)
#: Each of these is replaced whole. While `watch.eachResult` is set, the monitor marks the one it has `seen`.
RESULT_KEYS = ("ended", "sent", "miss")
_WATCHED = {"watch.kind": {"$type": "string"}}
#: The rows that have changed since the monitor last reviewed them, in a way that may change their trouble.
#: MongoDB keeps this up whichever release writes a row, so no writer has to tell the monitor.
_UNREVIEWED: list[Doc] = [
    *({f.path: f.holds, f"watch.saw.{f.name}": None, **({} if f.is_trouble else _WATCHED)} for f in FACTS),
    *({f.path: f.does_not_hold, f"watch.saw.{f.name}": True} for f in FACTS),
    *({"watch.eachResult": True, key: {"$type": "object"}, f"{key}.seen": None} for key in RESULT_KEYS),
    *({key: {"$exists": True}} for key in ("untold", "watch.news")),
    *({key: True} for key in ("mustPause", "failedRequests.untold", "watch.damaged")),
    {"watch": {"$exists": True}, "watch.kind": None},  # A node of 0.1.0 has written it.
    {"v": {"$gt": 3}},  # An index keeps its definition, so this stays when there is a newer format.
]
#: In a filter, for the indexes `jobs` and `resting`: tombstones and rows that are only a lease expire.
LASTING = {"expiresAt": None}
#: In a filter, for the index `removable`.
REMOVABLE = {"def.removeAfter": {"$exists": True}, "source": Source.STORED, "due": None, "paused": None}

LABELS_INDEX = [("ns", 1), ("def.labels", 1), ("_id", 1)]
_HAS_UPSTREAM = {"upstream.name": {"$exists": True}}

INDEXES = {
    LOCKS: [
        IndexModel(["ns", "wake", "pace", "_id"], name="wake", partialFilterExpression={"wake": {"$gte": 0}}),
        IndexModel(
            ["ns", "pending.until"],
            name="pending",
            partialFilterExpression={"pending.until": {"$exists": True}},
        ),
        IndexModel(["ns", "removeAt"], name="removable", partialFilterExpression=REMOVABLE),
        IndexModel(
            ["ns", "pauses.until"], name="pauses", partialFilterExpression={"pauses.until": {"$exists": True}}
        ),
        IndexModel(
            ["ns", "due", "source"], name="declared", partialFilterExpression={"source": Source.DECLARED}
        ),
        IndexModel(LABELS_INDEX, name="labels", partialFilterExpression={"def.labels": {"$exists": True}}),
        IndexModel(
            ["ns", "declaration.identity", "declaration.release"],
            name="identity",
            partialFilterExpression={"declaration.identity": {"$exists": True}},
        ),
        IndexModel(
            ["ns", "otherNames"], name="otherNames", partialFilterExpression={"otherNames": {"$exists": True}}
        ),
        IndexModel("expiresAt", name="ttl", expireAfterSeconds=0, sparse=True),
        IndexModel(
            ["ns", "poolWait.pool", "poolWait.since", "_id"],
            name="poolLine",
            partialFilterExpression={"poolWait.since": {"$gte": 0}},
        ),
        IndexModel(["ns", "upstream.name", "_id"], name="upstream", partialFilterExpression=_HAS_UPSTREAM),
        IndexModel(["ns", "upstream.lookAt"], name="upstreamLook", partialFilterExpression=_HAS_UPSTREAM),
        IndexModel(["ns", "check"], name="check", partialFilterExpression={"check": {"$gte": 0}}),
        # For status and the monitor. A claim changes no key of these, unless it is the job's last. None
        # starts with `_id`, or MongoDB would weigh it for each claim.
        IndexModel(["expiresAt", "_id"], name="jobs", partialFilterExpression=LASTING),
        IndexModel(
            ["paused", "_id", "due", "expiresAt"],
            name="resting",
            partialFilterExpression={**LASTING, "$or": [{"paused": True}, {"due": None}]},
        ),
        IndexModel(
            ["ns", "roster", "watch.orphaned", "source", "_id"],
            name="definers",
            partialFilterExpression={"source": Source.DECLARED},
        ),
        IndexModel(["ns", "_id", "v"], name="unreviewed", partialFilterExpression={"$or": _UNREVIEWED}),
        IndexModel(
            ["ns", "watch.kind", "watch.grave", "watch.at", "_id"],
            name="watched",
            partialFilterExpression={"watch.kind": {"$exists": True}},
        ),
        IndexModel(
            ["watch.listed", "_id", "watch.kind", "watch.failed"],
            name="troubled",
            partialFilterExpression={"watch.listed": True},
        ),
    ],
    RUNS: [
        IndexModel(["job", "at", "tick"], name="history"),
        IndexModel(
            ["ns", "ended"],
            name="passOn",
            partialFilterExpression={"passOn": TO_PASS_ON, "status": RunStatus.OK},
        ),
        IndexModel(
            ["at", "tick", "_id", "job", "status"],
            name="failedRuns",
            partialFilterExpression={"status": {"$in": list(FAILED_RUNS)}},
        ),
        IndexModel(
            ["at", "tick", "_id", "job", "sendStatus"],
            name="failedSends",
            partialFilterExpression={"sendStatus": {"$in": list(FAILED_SENDS)}},
        ),
        IndexModel(
            ["at", "tick", "_id", "job", "missedNewest"],
            name="missedTicks",
            partialFilterExpression={"missedNewest": True},
        ),
        IndexModel(
            ["ns", "aliveUntil"], name="alive", partialFilterExpression={"aliveUntil": {"$exists": True}}
        ),
        IndexModel(
            ["ns", "flow.lookAt"], name="workflows", partialFilterExpression={"flow.lookAt": {"$gte": 0}}
        ),
        IndexModel(
            ["stepOf", "status", "since"], name="steps", partialFilterExpression={"stepOf": {"$exists": True}}
        ),
        IndexModel("expiresAt", name="ttl", expireAfterSeconds=0),
    ],
    NODES: [
        IndexModel("ns", name="namespace"),
        IndexModel(
            ["waitsFor", "ended", "_id"],
            name="notices",
            partialFilterExpression={"waitsFor": {"$exists": True}},
        ),
        IndexModel(
            ["outbox", "owed", "at"], name="outbox", partialFilterExpression={"outbox": {"$exists": True}}
        ),
        IndexModel("incidentJobs", name="incidents", sparse=True),
        IndexModel("expiresAt", name="ttl", expireAfterSeconds=0),
    ],
}


def successor(prefix: str) -> str:
    """The first string after all those that start with the prefix."""
    prefix = prefix.rstrip("\U0010ffff")
    code = ord(prefix[-1]) + 1
    return prefix[:-1] + chr(0xE000 if code == 0xD800 else code)
