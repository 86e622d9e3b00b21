"""A job's state and its trouble, as expressions on its row. Lists, filters and counts all use these.

They are worked out on each read. So an edit shows at once, and so does a tick that no node is there to send.
"""

from collections.abc import Sequence

from ..db.layout import NEWEST_FORMAT, ROW_FORMATS, Doc
from ..states import FAILED_RUNS, FAILED_SENDS, FAILURE_PAUSE, JobState, Source, Trouble
from ..timing import OVERDUE_MS
from .snapshot import ClusterSnapshot

#: The latest result is a failure, whether beat's or a worker's.
FAILING = {
    "$or": [
        {"$in": ["$ended.status", list(FAILED_RUNS)]},
        {
            "$and": [
                {"$in": ["$sent.status", list(FAILED_SENDS)]},
                {"$gt": ["$sent.at", "$ended.started"]},
            ]
        },
    ]
}
#: Not a tombstone, nor a name that only a lease has used. A `source` of null is damage, and must show.
IS_JOB = {
    "$or": [
        {"$and": [{"$ne": [{"$type": "$source"}, "missing"]}, {"$ne": ["$source", Source.REMOVED]}]},
        {"$gt": ["$v", NEWEST_FORMAT]},
    ]
}
# A node of 0.1.0 leaves `miss` on the row when it sends a later tick.
_HAS_MISSED = {"$and": ["$miss.tick", {"$gt": ["$miss.tick", "$sent.tick"]}]}


def state(snapshot: ClusterSnapshot) -> Doc:
    cases = {
        JobState.INVALID: _is_invalid(snapshot),
        JobState.PAUSED: "$paused",
        JobState.ORPHANED: is_orphaned(snapshot),
        JobState.OVERDUE: _is_late(snapshot),
        JobState.FINISHED: {"$and": ["$source", {"$not": [{"$isNumber": "$due"}]}]},
    }
    return _first(list(zip(cases.values(), cases, strict=True)), JobState.ACTIVE)


def trouble(snapshot: ClusterSnapshot, *, is_damaged: object = "$watch.damaged") -> Doc:
    """Null for a job that is well, or that someone has stopped on purpose."""
    # Once an operator adds a pause of their own, they know.
    paused_itself = {"$eq": ["$pauses.reason", [FAILURE_PAUSE]]}
    # With no node live, nobody knows which jobs the app still declares.
    is_dropped = is_orphaned(snapshot) if snapshot.schedule_hashes else False
    cases: list[tuple[object, object]] = [
        ({"$not": [IS_JOB]}, None),
        ({"$or": [_is_invalid(snapshot), is_damaged]}, Trouble.INVALID),
        ("$paused", {"$cond": [paused_itself, Trouble.FAILING, None]}),
        (is_dropped, None),
        (_is_late(snapshot), Trouble.OVERDUE),
        ("$stall.hint", Trouble.STALLED),
        (_HAS_MISSED, Trouble.MISSED),
        (FAILING, Trouble.FAILING),
    ]
    return _first(cases, None)


def is_grave(trouble: Doc) -> Doc:
    """As `Summary.is_grave`."""
    cases: list[tuple[object, object]] = [
        ({"$eq": ["$$trouble", Trouble.FAILING]}, "$ended.unknownTask"),
        ({"$eq": ["$$trouble", Trouble.MISSED]}, {"$isNumber": "$due"}),
    ]
    return {"$let": {"vars": {"trouble": trouble}, "in": _first(cases, "$$trouble")}}


def _first(cases: Sequence[tuple[object, object]], default: object) -> Doc:
    return {
        "$switch": {"branches": [{"case": case, "then": then} for case, then in cases], "default": default}
    }


def _is_invalid(snapshot: ClusterSnapshot) -> Doc:
    # Taking a bad entry out of the app must end the alarm, though its row keeps the error.
    has_error = {"$and": ["$error", {"$not": [is_orphaned(snapshot)]}]}
    return {"$or": [has_error, {"$not": [{"$in": ["$v", ROW_FORMATS]}]}]}


def is_orphaned(snapshot: ClusterSnapshot) -> Doc:
    undeclared = {"$not": [{"$in": ["$roster", {"$literal": list(snapshot.schedule_hashes)}]}]}
    return {"$and": [{"$eq": ["$source", Source.DECLARED]}, undeclared]}


def _is_late(snapshot: ClusterSnapshot) -> Doc:
    late = snapshot.now - OVERDUE_MS
    # `wake` is when the lease was released, from which the nodes get their minute.
    free_at = {"$max": ["$lease.until", "$place.until", "$wake"]}
    waits_its_turn = {"$and": ["$waiting", {"$gt": [free_at, late]}]}
    unclaimed = {
        "$and": [
            {"$lt": [{"$ifNull": ["$due", late]}, late]},
            {"$not": [waits_its_turn]},
            {"$not": ["$poolWait"]},
        ]
    }
    unsent = {"$lt": [{"$ifNull": [{"$min": "$pending.at"}, late]}, late]}
    return {"$or": [unclaimed, unsent]}
