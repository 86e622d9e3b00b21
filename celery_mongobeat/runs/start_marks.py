"""The start mark: the keys of a run's record by which only one copy of its message starts.

Each write can be repeated, since its reply may be lost.
"""

from collections.abc import Sequence

from ..db.connection import NOW, Connection
from ..db.layout import FORMAT, Doc
from ..db.pipelines import REMOVE, choose, date_in, equals, literal, literal_or_absent, set_if, upsert
from ..states import RunStatus
from .history import read_record
from .records import Attempt, Mark, Outcome

_OUTCOME_KEYS = ("ended", "duration", "error", "traceback", "reason")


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
        may_resume = [is_own, equals("$status", RunStatus.QUEUED)]
        if attempt.acks_late:
            may_resume.append(equals("$status", RunStatus.LOST))
        if take_lapsed:
            may_resume.append({"$and": [equals("$status", RunStatus.RUNNING), {"$lt": ["$aliveUntil", NOW]}]})
        values = {
            **self._record_of(attempt, is_own, alive_for_ms),
            **dict.fromkeys(_OUTCOME_KEYS, REMOVE),
            "status": RunStatus.RUNNING,
            "retries": attempt.retries,
            "started": NOW,
            "aliveUntil": {"$add": [NOW, alive_for_ms]},
        }
        return self._write(attempt, set_if(_may_start(attempt, may_resume) if once else True, values))

    def heartbeat(self, attempt: Attempt, alive_for_ms: int) -> None:
        """Show that the attempt's worker is alive, even if it was already taken for lost."""
        alive = {"status": RunStatus.RUNNING, "error": REMOVE, "aliveUntil": {"$add": [NOW, alive_for_ms]}}
        with self._db.call():
            self._db.runs.update_one(
                {"_id": attempt.run_id, "attempt": attempt.id, "ended": {"$exists": False}},
                [{"$set": alive | _kept_for(attempt, alive_for_ms)}],
            )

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
            doc = upsert(self._db.runs, attempt.run_id, [{"$set": first | _kept_for(attempt, 0)}])
        return str(doc["recipient"])

    def probe(self) -> None:
        """Return only if MongoDB takes writes: a primary without a majority answers `hello`."""
        with self._db.call():
            self._db.runs.find_one_and_update({"_id": "no run has this id"}, {"$set": {"v": FORMAT}})

    def _record_of(self, attempt: Attempt, is_own: Doc, alive_for_ms: int) -> Doc:
        """Beat may not have written the record yet, so the worker gives it every key that it needs."""
        db, kept = self._db, _kept_for(attempt, alive_for_ms)
        was_cut_off = {
            "$and": [{"$in": ["$status", [RunStatus.RUNNING, RunStatus.LOST]]}, {"$not": [is_own]}]
        }
        history_ends = choose("$job", None, date_in(db.settings.history_ms))
        return {
            "v": {"$ifNull": ["$v", FORMAT]},
            "ns": literal(db.namespace),
            "job": literal(db.key(attempt.job_name)),
            "at": {"$ifNull": ["$at", NOW]},
            "tick": literal(attempt.tick),
            "trigger": literal(attempt.trigger),
            "taskId": REMOVE if attempt.task_id == attempt.run_id else literal(attempt.task_id),
            "attempt": literal(attempt.id),
            "worker": literal(attempt.worker),
            "begun": choose({"$or": [was_cut_off, {"$isNumber": "$duration"}]}, True, "$begun"),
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
        "error": literal_or_absent(outcome.error),
        "traceback": literal_or_absent(outcome.traceback),
        "reason": literal_or_absent(outcome.reason),
        "aliveUntil": REMOVE,
        **_kept_for(attempt, outcome.reserve_for_ms or 0),
    }


def _may_start(attempt: Attempt, may_resume: list[Doc]) -> Doc:
    is_next_retry = {"$lt": [choose({"$isNumber": "$retries"}, "$retries", -1), attempt.retries]}
    return {"$or": [is_next_retry, {"$and": [equals("$retries", attempt.retries), {"$or": may_resume}]}]}


def _is_one_of(attempt_ids: list[str]) -> Doc:
    return {"$in": ["$attempt", literal(attempt_ids)]}


def _kept_for(attempt: Attempt, busy_for_ms: int) -> Doc:
    """`keep` is the time before which neither a purge nor a short history may remove the mark."""
    until = date_in(busy_for_ms + attempt.mark_kept_ms)
    return {key: {"$max": [f"${key}", until]} for key in ("keep", "expiresAt")}
