"""The collections, the format numbers of their documents, and their indexes."""

from typing import Any, NamedTuple

from pymongo import IndexModel

from ..states import FAILED_RUNS, FAILED_SENDS, RunStatus, Source

Doc = dict[str, Any]

#: The format of every document, but for the rows of jobs that use something which needs a later one.
FORMAT = 1
NEWEST_FORMAT = 3
ROW_FORMATS = list(range(FORMAT, NEWEST_FORMAT + 1))
READABLE = {"$in": ROW_FORMATS}  # In a filter, on a row's `v`.
#: As the `passOn` of a run's record: if it ends well, the jobs with `@after` its job must hear of it.
TO_PASS_ON = 1
LOCKS, RUNS, NODES = "cron_lock", "cron_run", "cron_node"


class PartialIndex(NamedTuple):
    """Some of the rows, in name order. MongoDB keeps it up, whichever release writes them."""

    name: str
    rows: Doc


_STOPPED: list[Doc] = [
    {"error": {"$exists": True}},
    {"v": {"$gt": 2}},  # An index keeps its definition, which nodes of 0.1.0 build too.
    {"stall": {"$exists": True}},
    {"ended.unknownTask": True},
]
#: The rows whose job may not be running at all.
GRAVE = PartialIndex("grave", {"$or": [*_STOPPED, {"watch.damaged": True}]})
#: Those, the rows with a failure, and the rows whose trouble the nodes remember.
NOTED = PartialIndex(
    "noted",
    {
        "$or": [
            *_STOPPED,
            {"ended.status": {"$in": list(FAILED_RUNS)}},
            {"sent.status": {"$in": list(FAILED_SENDS)}},
            {"watch": {"$exists": True}},
        ]
    },
)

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
        IndexModel(
            ["ns", "due", "paused", "removeAt"],
            name="removal",
            partialFilterExpression={"def.removeAfter": {"$exists": True}, "source": "stored"},
        ),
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
        IndexModel("expiresAt", name="ttl", expireAfterSeconds=0, sparse=True),
        IndexModel(
            ["ns", "poolWait.pool", "poolWait.since", "_id"],
            name="poolLine",
            partialFilterExpression={"poolWait.since": {"$gte": 0}},
        ),
        IndexModel(["ns", "upstream.name", "_id"], name="upstream", partialFilterExpression=_HAS_UPSTREAM),
        IndexModel(["ns", "upstream.lookAt"], name="upstreamLook", partialFilterExpression=_HAS_UPSTREAM),
        IndexModel(["ns", "check"], name="check", partialFilterExpression={"check": {"$gte": 0}}),
        *(
            IndexModel(["ns", "_id"], name=name, partialFilterExpression=rows)
            for name, rows in (GRAVE, NOTED)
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
        IndexModel("expiresAt", name="ttl", expireAfterSeconds=0),
    ],
}


#: In a filter: the rows of jobs, and not tombstones or names that only a lease has used.
IS_JOB = {"$or": [{"source": {"$exists": True, "$ne": Source.REMOVED}}, {"v": {"$gt": NEWEST_FORMAT}}]}


def successor(prefix: str) -> str:
    """The first string after all those that start with the prefix."""
    prefix = prefix.rstrip("\U0010ffff")
    code = ord(prefix[-1]) + 1
    return prefix[:-1] + chr(0xE000 if code == 0xD800 else code)
