"""The documents of a run's steps, in `cron_run`. Each write can be repeated.

A step's document is its start mark. It has no `job` and no `ns`, so history does not list it, and no release
takes it for a run.
"""

from collections.abc import Collection, Sequence

from pymongo.errors import BulkWriteError

from ...celery_compat.canvas import CHORD, HELPERS, UNLOCK
from ...db.connection import NOW, Connection
from ...db.errors import DUPLICATE, StoreRefuses, refused_writes
from ...db.layout import FORMAT, Doc
from ...db.many import update_all
from ...db.pipelines import REMOVE, choose, counted, date_in, equals, literal
from ...states import FAILED_RUNS, RunStatus
from ...text import bounded
from ...timing import STEP_KEPT_MS
from ..records import UNFOLLOWED, Attempt, Outcome
from ..start_marks import StartMarks, closed, kept_for, was_begun
from .state import OPEN, WAITING, Step, StepFailure, StepSummary, WaitingStep

_PER_WRITE, _WRITES_PER_CALL, _EXPIRY_SECONDS = 500, 20, 1.0


class StepMarks(StartMarks):
    """The start marks of one step. An attempt's `run_id` is the step's id here."""

    def __init__(self, connection: Connection, run_id: str, step: Step) -> None:
        super().__init__(connection)
        self._identity = {"stepOf": literal(run_id), "task": literal(step.task), "queue": literal(step.queue)}

    def finish(self, attempt: Attempt, outcome: Outcome, *, is_detached: bool = False) -> None:
        where = {"_id": attempt.run_id, "attempt": attempt.id}
        with self._db.call():
            self._db.runs.update_one(where, [{"$set": _ended(attempt, outcome, is_detached=is_detached)}])

    def _record_of(self, attempt: Attempt, is_own: Doc, alive_for_ms: int) -> Doc:
        return {
            **self._identity,
            **kept_for(attempt, alive_for_ms),
            "v": FORMAT,
            "since": NOW,
            "attempt": literal(attempt.id),
            "worker": literal(attempt.worker),
            "begun": was_begun(is_own),
        }


class Steps:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def add(self, run_id: str, steps: Sequence[Step]) -> None:
        """Count the steps as owed. One that a worker has started already has its document."""
        now = self._db.now()
        docs = [
            {"_id": step.id, "v": FORMAT, "stepOf": run_id, "status": RunStatus.QUEUED}
            | {"task": step.task, "queue": step.queue, "since": now + step.delay_ms}
            for step in steps
        ]
        with self._db.call():
            try:
                self._db.runs.insert_many(docs, ordered=False)
            except BulkWriteError as error:
                for reason in set(refused_writes(error).values()) - {DUPLICATE}:
                    raise StoreRefuses(f"MongoDB refused the record of a step: {reason}") from None

    def end_unsent(self, step: Step, error: str | None) -> None:
        """For a step whose publish has failed. Without an `error`, the run can do without it."""
        where = {"_id": step.id, "attempt": {"$exists": False}}
        with self._db.call():
            if error is None:
                self._db.runs.delete_one(where)
            else:
                values = {"status": RunStatus.ERROR, "error": literal(error), "since": NOW}
                self._db.runs.update_one(where, [{"$set": values}])

    def fail_chord(self, run_id: str, step_id: str, body: str) -> None:
        """Celery has given a chord up. If a member has failed too, that is the run's error."""
        error = f"the chord's body, {body}, was not sent. The worker's log has the cause"
        values = {"v": FORMAT, "stepOf": literal(run_id), "task": CHORD, "ofChord": True, "since": NOW}
        values |= {"status": RunStatus.ERROR, "error": literal(error), "expiresAt": date_in(STEP_KEPT_MS)}
        with self._db.call():
            self._db.runs.update_one({"_id": step_id}, [{"$set": values}], upsert=True)

    def erase_errors(self, run_id: str) -> None:
        with self._db.call():
            update_all(self._db, self._db.runs, {"stepOf": run_id}, {"$unset": {"error": 1, "traceback": 1}})

    def end_first(self, attempt: Attempt, task: str | None, outcome: Outcome, *, is_detached: bool) -> None:
        """Record the run's first task like a step. Without its name, `task`, it is not counted as one."""
        values = _ended(attempt._replace(mark_kept_ms=STEP_KEPT_MS), outcome, is_detached=is_detached)
        values |= {"v": FORMAT, "stepOf": literal(attempt.run_id), "first": True, "task": literal(task)}
        with self._db.call():
            self._db.runs.update_one({"_id": f"{attempt.run_id}/first"}, [{"$set": values}], upsert=True)

    def lose_lapsed(self, run_id: str) -> None:
        where = {"stepOf": run_id, "status": RunStatus.RUNNING, "$expr": {"$lt": ["$aliveUntil", NOW]}}
        error = choose("$worker", {"$concat": ["its worker, ", "$worker", ", stopped answering"]}, REMOVE)
        values = {"status": RunStatus.LOST, "error": error, "aliveUntil": REMOVE, "since": NOW}
        with self._db.call():
            update_all(self._db, self._db.runs, where, [{"$set": values}])

    def unfollow_waiting(self, run_id: str, queues: Collection[str]) -> None:
        """Stop waiting for the steps in these queues, since a worker that never reports may take them."""
        db, limit = self._db, _PER_WRITE * _WRITES_PER_CALL
        waiting = {"status": {"$in": list(WAITING)}, "queue": {"$in": list(queues)}}
        # Only the message that the step waits for may start it, and no copy of the one before its retry.
        retries = choose(equals("$status", RunStatus.RETRYING), counted("$retries", 1), "$retries")
        with db.call():
            cursor = db.runs.find({"stepOf": run_id, **waiting}, {"_id": 1}, limit=limit, batch_size=limit)
            ids = [doc["_id"] for doc in cursor]
        for start in range(0, len(ids), _PER_WRITE):
            with db.call():
                part = {"_id": {"$in": ids[start : start + _PER_WRITE]}, **waiting}
                update_all(db, db.runs, part, [{"$set": {"status": UNFOLLOWED, "retries": retries}}])

    def expire(self, run_id: str, ended: int, kept_ms: int) -> bool:
        """The run is over, so the marks need only outlast any copy of their messages.

        Returns whether it got through them all. If not, the next call goes on.
        """
        db, until = self._db, date_in(kept_ms)
        values = [{"$set": {"expiresAt": until, "keep": until, "runEnded": ended}}]
        left = {"stepOf": run_id, "runEnded": {"$ne": ended}}
        stop_at, limit = db.runtime.uptime() + _EXPIRY_SECONDS, _PER_WRITE * _WRITES_PER_CALL
        with db.call():
            ids = [doc["_id"] for doc in db.runs.find(left, {"_id": 1}, limit=limit, batch_size=limit)]
        for start in range(0, len(ids), _PER_WRITE):
            if start and db.runtime.uptime() > stop_at:
                return False
            with db.call():
                update_all(db, db.runs, {"_id": {"$in": ids[start : start + _PER_WRITE]}}, values)
        return len(ids) < limit

    def has_any(self, run_id: str, statuses: Sequence[str]) -> bool:
        where = {"stepOf": run_id, "status": {"$in": list(statuses)}, "task": {"$ne": UNLOCK}}
        with self._db.call():
            return self._db.runs.find_one(where, {"_id": 1}) is not None

    def longest_waiting(self, run_id: str, since: int) -> WaitingStep | None:
        """A step that has been due since before then. A queue that is moving has none."""
        waiting = {"stepOf": run_id, "status": {"$in": list(WAITING)}, "since": {"$lte": since}}
        taken_up = {"stepOf": run_id, "status": {"$in": list(RunStatus)}, "since": {"$gt": since}}
        taken_up |= {"started": {"$gt": since}, "task": {"$ne": UNLOCK}}
        with self._db.call():
            if self._db.runs.find_one(waiting, {"_id": 1}) is None:
                return None
            moving = self._db.runs.distinct("queue", taken_up)
            doc = self._db.runs.find_one(waiting | {"queue": {"$nin": moving}}, sort=[("since", 1)])
        return WaitingStep(doc.get("task", ""), doc.get("queue", ""), doc["since"]) if doc else None

    def summary(self, run_id: str, *, with_first: bool) -> StepSummary:
        """Without `with_first`, the first task is at work again, and its last end counts no more."""
        where: Doc = {"stepOf": run_id, **({} if with_first else {"first": {"$ne": True}})}
        kind = {
            "status": "$status",
            "polls": {"$eq": ["$task", UNLOCK]},
            "counts": {"$not": [{"$in": [{"$ifNull": ["$task", None]}, [None, *HELPERS]]}]},
        }
        sums = {
            "count": {"$sum": 1},
            "unfollowed": {"$sum": "$unfollowed"},
            "detached": {"$max": "$detached"},
        }
        with self._db.call():
            groups = list(self._db.runs.aggregate([{"$match": where}, {"$group": {"_id": kind, **sums}}]))

        def total(statuses: Sequence[str], **wanted: bool) -> int:
            matching = (each for each in groups if each["_id"].items() >= wanted.items())
            return sum(each["count"] for each in matching if each["_id"].get("status") in statuses)

        return StepSummary(
            counts={status: total([status], counts=True) for status in RunStatus},
            running=total([RunStatus.RUNNING], polls=False),
            waiting=total(WAITING, polls=False),
            polling=total(OPEN, polls=True),
            unfollowed=sum(each["unfollowed"] for each in groups) + total([UNFOLLOWED]),
            is_detached=any(each["detached"] for each in groups) or total([UNFOLLOWED]) > 0,
            failure=self._first_failure(where) if total(FAILED_RUNS) else None,
        )

    def _first_failure(self, where: Doc) -> StepFailure | None:
        with self._db.call():
            failed = where | {"status": {"$in": list(FAILED_RUNS)}}
            doc = self._db.runs.find_one(failed, sort=[("ofChord", 1), ("since", 1)])
        if doc is None:
            return None
        error = (
            doc.get("error") if doc.get("first") else bounded(f"step {doc.get('task')}: {doc.get('error')}")
        )
        outcome = Outcome(RunStatus(doc["status"]), error=error, traceback=doc.get("traceback"))
        return StepFailure(doc.get("since", 0), outcome)


def _ended(attempt: Attempt, outcome: Outcome, *, is_detached: bool) -> Doc:
    """`since` is when the step got its status. For one that comes back, it is when that is due."""
    values = closed(attempt, outcome, NOW) | {"since": {"$add": [NOW, outcome.reserve_for_ms or 0]}}
    return values | ({"detached": True} if is_detached else {})
