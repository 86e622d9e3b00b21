"""The start mark: the keys of a run's record by which only one copy of its message starts.

Each write can be repeated, since its reply may be lost.
"""

from collections.abc import Sequence

from ..db.connection import NOW, NOW_AT_LATEST, Connection
from ..db.layout import FORMAT, Doc
from ..db.pipelines import REMOVE, choose, date_in, equals, literal, literal_or_absent, number, set_if, upsert
from ..states import RunStatus
from .history import read_record
from .records import UNFOLLOWED, Attempt, Mark, Outcome, Record

_TEXT_KEYS = ("error", "traceback", "reason")
_OUTCOME_KEYS = ("ended", "duration", *_TEXT_KEYS)
#: The heartbeat of the task that has this mark. Once a run is handed over, its heartbeat is its steps'.
_HAS_LAPSED = {"$and": [{"$lt": ["$aliveUntil", NOW]}, {"$not": ["$flow.handedOver"]}]}
#: Of a run that is lost. It may have lost a step, and then its first task must not start again.
_FIRST_TASK_IS_LOST = {"$or": [{"$not": ["$flow"]}, "$flow.firstLost", _HAS_LAPSED]}
#: The first task's process is known to be dead, or its own deadline for the lease has passed.
_HAS_LET_GO = {"$and": ["$flow.firstLost", {"$lte": ["$flow.heldUntil", NOW]}]}
#: When a first task starts again. Its steps stay the run's, and those at work go on renewing its lease.
_FLOW_AFRESH = {
    **{key: f"$flow.{key}" for key in ("length", "exclusive", "maxHold", "kept", "pool")},
    "lookAt": NOW,
    "holder": choose(
        {"$or": ["$flow.closed", "$flow.aborted"]},
        REMOVE,
        {"$ifNull": ["$flow.holder", choose(_HAS_LET_GO, "$attempt", REMOVE)]},
    ),
}


class StartMarks:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def mark(
        self,
        attempt: Attempt,
        alive_for_ms: int,
        *,
        once: bool = True,
        earlier: Sequence[str] = (),
        take_lapsed: bool = False,
    ) -> Mark:
        """Mark the start of an attempt. With `once`, unless another has: the record tells whose mark it is.

        `earlier` are attempts of this same message that gave up before the task's body. With `take_lapsed`,
        an attempt whose heartbeat has stopped gives way too.
        """
        is_own = _is_one_of([attempt.id, *earlier])
        may_resume = [is_own, equals("$status", RunStatus.QUEUED), equals("$status", UNFOLLOWED)]
        if attempt.acks_late:
            may_resume.append({"$and": [equals("$status", RunStatus.LOST), _FIRST_TASK_IS_LOST]})
        if take_lapsed:
            may_resume.append({"$and": [equals("$status", RunStatus.RUNNING), _HAS_LAPSED]})
        values = {
            **self._record_of(attempt, is_own, alive_for_ms),
            **dict.fromkeys(_OUTCOME_KEYS, REMOVE),
            "status": RunStatus.RUNNING,
            "retries": attempt.retries,
            "started": NOW,
            "flow": choose("$flow", _FLOW_AFRESH, REMOVE),
            "aliveUntil": {"$add": [NOW_AT_LATEST, alive_for_ms]},
        }
        return self._write(attempt, set_if(_may_start(attempt, may_resume) if once else True, values))

    def heartbeat(self, attempt: Attempt, alive_for_ms: int) -> None:
        """Show that the attempt's worker is alive, even if it was already taken for lost.

        Every heartbeat of a run comes through here: its first task's, and later those for its steps.
        """
        was_taken_for_lost = {"$and": [equals("$status", RunStatus.LOST), _HAS_LAPSED]}
        alive = {
            "status": choose(was_taken_for_lost, RunStatus.RUNNING, "$status"),
            "error": choose(was_taken_for_lost, REMOVE, "$error"),
            "aliveUntil": {"$max": [number("$aliveUntil"), {"$add": [NOW_AT_LATEST, alive_for_ms]}]},
        }
        with self._db.call():
            self._db.runs.update_one(
                {"_id": attempt.run_id, "attempt": attempt.id, "ended": {"$exists": False}},
                [{"$set": alive | kept_for(attempt, alive_for_ms)}],
            )

    def withdraw(self, attempt: Attempt) -> None:
        """The attempt has given up before the task's body, and its message is back in the broker."""
        where = {"_id": attempt.run_id, "attempt": attempt.id, "status": RunStatus.RUNNING}
        with self._db.call():
            self._db.runs.update_one(where, [{"$set": {"status": RunStatus.QUEUED, "aliveUntil": REMOVE}}])

    def abort(self, attempt: Attempt, error: str) -> bool:
        """Call a run aborted whose task goes on. It sends no more heartbeats. False if it has ended."""
        values = {
            "status": RunStatus.ABORTED,
            "aliveUntil": REMOVE,
            **_unless_purged({"error": literal(error)}),
        }
        where = {"_id": attempt.run_id, "attempt": attempt.id, "ended": {"$exists": False}}
        with self._db.call():
            return self._db.runs.update_one(where, [{"$set": values}]).matched_count == 1

    def marked(self, run_id: str) -> Record | None:
        """The record, if a worker has marked it."""
        with self._db.call():
            doc = self._db.runs.find_one({"_id": run_id, "started": {"$exists": True}})
        return read_record(self._db, doc) if doc else None

    def close_unstarted(self, attempt: Attempt, earlier: Sequence[str], outcome: Outcome) -> Mark:
        """Record why a message never reached the guard, unless a copy of it has started.

        The record names the retry before this one, so a copy that reaches another worker can still start.
        """
        is_own = _is_one_of([attempt.id, *earlier])
        values = {
            **closed(attempt, outcome, NOW),
            **self._record_of(attempt, is_own, 0),
            "retries": attempt.retries - 1 if attempt.retries else REMOVE,
        }
        may_start = _may_start(attempt, [is_own, equals("$status", RunStatus.QUEUED)])
        return self._write(attempt, set_if(may_start, values))

    def first_recipient(self, attempt: Attempt, recipient: str) -> str:
        """Of those that a broadcast has reached, the one that asked first."""
        first = {
            "v": {"$ifNull": ["$v", FORMAT]},
            "recipient": {"$ifNull": ["$recipient", literal(recipient)]},
        }
        with self._db.call():
            doc = upsert(self._db.runs, attempt.run_id, [{"$set": first | kept_for(attempt, 0)}])
        return str(doc["recipient"])

    def is_cancelled(self, attempt: Attempt, cancels: int) -> bool:
        """Whether `cancel` was called on the job since its row had that count."""
        where = {"_id": self._db.key(attempt.job_name), "cancels": {"$gt": cancels}}
        with self._db.call():
            return self._db.locks.find_one(where, {"_id": 1}) is not None

    def probe(self) -> None:
        """Return only if MongoDB takes writes: a primary without a majority answers `hello`."""
        with self._db.call():
            self._db.runs.find_one_and_update({"_id": "no run has this id"}, {"$set": {"v": FORMAT}})

    def _record_of(self, attempt: Attempt, is_own: Doc, alive_for_ms: int) -> Doc:
        """Beat may not have written the record yet, so the worker gives it every key that it needs."""
        db, kept = self._db, kept_for(attempt, alive_for_ms)
        history_ends = choose({"$or": ["$job", "$purged"]}, None, date_in(db.settings.history_ms))
        names = {
            "ns": literal(db.namespace),
            "job": literal(db.key(attempt.job_name)),
            "tick": literal(attempt.tick),
            "trigger": literal(attempt.trigger),
            "taskId": REMOVE if attempt.task_id == attempt.run_id else literal(attempt.task_id),
            "worker": literal(attempt.worker),
        }
        return {
            "v": {"$ifNull": ["$v", FORMAT]},
            **_unless_purged(names),
            "at": {"$ifNull": ["$at", NOW]},
            "attempt": literal(attempt.id),
            "begun": was_begun(is_own),
            "keep": kept["keep"],
            "expiresAt": {"$max": [kept["expiresAt"], history_ends]},
        }

    def _write(self, attempt: Attempt, stages: list[Doc]) -> Mark:
        with self._db.call():
            doc = upsert(self._db.runs, attempt.run_id, [*stages, {"$set": {"asked": NOW}}])
        return Mark(read_record(self._db, doc), doc["asked"], bool(doc.get("begun")))


def closed(attempt: Attempt, outcome: Outcome, ended_at: object) -> Doc:
    """The keys of a record whose attempt has ended."""
    return {
        "status": outcome.status,
        "ended": ended_at,
        "duration": literal_or_absent(outcome.duration_ms),
        **_unless_purged({key: literal_or_absent(getattr(outcome, key)) for key in _TEXT_KEYS}),
        **({"unfollowed": {"$max": ["$unfollowed", outcome.unfollowed]}} if outcome.unfollowed else {}),
        "aliveUntil": REMOVE,
        **kept_for(attempt, outcome.reserve_for_ms or 0),
    }


def was_begun(is_own: Doc) -> Doc:
    """For a new mark: whether an earlier attempt may have entered the task's body."""
    was_cut_off = {"$and": [{"$in": ["$status", [RunStatus.RUNNING, RunStatus.LOST]]}, {"$not": [is_own]}]}
    return choose({"$or": [was_cut_off, {"$isNumber": "$duration"}]}, True, "$begun")


def _unless_purged(values: Doc) -> Doc:
    return {key: choose("$purged", REMOVE, value) for key, value in values.items()}


def _may_start(attempt: Attempt, may_resume: list[Doc]) -> Doc:
    is_next_retry = {"$lt": [choose({"$isNumber": "$retries"}, "$retries", -1), attempt.retries]}
    return {"$or": [is_next_retry, {"$and": [equals("$retries", attempt.retries), {"$or": may_resume}]}]}


def _is_one_of(attempt_ids: list[str]) -> Doc:
    return {"$in": ["$attempt", literal(attempt_ids)]}


def kept_for(attempt: Attempt, busy_for_ms: int) -> Doc:
    """`keep` is the time before which neither a purge nor a short history may remove the mark."""
    until = date_in(busy_for_ms + attempt.mark_kept_ms)
    return {key: {"$max": [f"${key}", until]} for key in ("keep", "expiresAt")}
