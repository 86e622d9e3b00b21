"""The key `flow` of a run's record: opens it, keeps the run alive, ends it. Each write can be repeated."""

from collections.abc import Sequence

from pymongo import ReturnDocument

from ...db.connection import NOW, NOW_AT_LATEST, Connection
from ...db.layout import Doc
from ...db.pipelines import REMOVE, choose, counted, equals, literal, literal_or_absent, number, set_if
from ...pools.slots import Slots
from ...states import FAILED_RUNS, RunStatus
from ...timing import WORKFLOW_HELD_MS, WORKFLOW_LOOK_MS
from ..history import read_record
from ..leases import Leases
from ..outcomes import Outcomes
from ..records import Attempt, Outcome
from ..start_marks import StartMarks, closed
from .state import OPEN, Standing, Terms, Workflow, standing_of
from .steps import Steps

_IS_OPEN = {"flow": {"$exists": True}, "flow.closed": {"$ne": True}}
_RECOUNT_MS_PER_STEP = 2
_WITH_NOW: Doc = {"record": "$$ROOT", "now": NOW}


class Workflows:
    def __init__(self, connection: Connection) -> None:
        self._db, self._steps, self._outcomes = connection, Steps(connection), Outcomes(connection)

    def read(self, run_id: str) -> Workflow | None:
        return next(iter(self.find({"_id": run_id, "flow": {"$exists": True}})), None)

    def find(self, where: Doc, *, sort: str | None = None, limit: int = 0) -> list[Workflow]:
        with self._db.call():
            cursor = self._db.runs.find(where, _WITH_NOW, sort=(sort and [(sort, 1)]) or None, limit=limit)
            return [self._read(doc["record"], doc["now"]) for doc in cursor]

    def join(self, run_id: str, terms: Terms) -> Workflow | None:
        """For a step that starts. It may be ahead of the task that sent it, so it opens the workflow too.

        None if the run has ended well without steps, or is no longer on record.
        """
        has_ended_well = {"$and": ["$ended", {"$not": [{"$in": ["$status", list(FAILED_RUNS)]}]}]}
        may_open = {"$or": ["$flow", {"$in": ["$status", list(OPEN)]}, {"$not": [has_ended_well]}]}
        rev = counted("$flow.rev", choose("$flow.aborted", 0, 1))
        stages = set_if(may_open, {"flow": _opened(terms, {"rev": rev})})
        return self._update({"_id": run_id, "job": {"$exists": True}, "attempt": {"$exists": True}}, stages)

    def hand_over(
        self, attempt: Attempt, terms: Terms, outcome: Outcome, *, planned: int = 0, fell_silent: bool = False
    ) -> None:
        """The run's first task has ended, and the run lasts for as long as its steps do."""
        values: Doc = {"handedOver": True, "firstLost": outcome.status == RunStatus.LOST, "planned": planned}
        values["heldUntil"] = {"$add": [NOW_AT_LATEST, terms.length_ms]} if fell_silent else 0
        where = {"_id": attempt.run_id, "attempt": attempt.id, "job": {"$exists": True}}
        alive_until = {"$add": [NOW, max(terms.length_ms, WORKFLOW_HELD_MS)]}
        stages = [{"$set": {"flow": _opened(terms, values), "ended": REMOVE, "aliveUntil": alive_until}}]
        if workflow := self._update(where | {"flow.closed": {"$ne": True}}, stages):
            self.keep_alive(workflow, WORKFLOW_HELD_MS)
        elif self.read(attempt.run_id) is None:  # Its job was purged, so there is no run to follow.
            self._steps.erase_errors(attempt.run_id)
            self._outcomes.finish_on_row(attempt, 0, 0, outcome)

    def end_dead_attempt(self, attempt: Attempt, started: int, ended: int, outcome: Outcome) -> None:
        """For a first task whose process has died.

        One write decides between this and a step's `join`. Either the step keeps the lease, or it sees that
        the attempt has ended and takes the lease anew.
        """
        where = {"_id": attempt.run_id, "attempt": attempt.id}
        if self._update(where, set_if({"$not": ["$flow"]}, closed(attempt, outcome, ended))):
            self.take_over(attempt, outcome)
        else:
            self._outcomes.finish(attempt, started, ended, outcome)

    def take_over(self, gone: Attempt, outcome: Outcome, *, fell_silent: bool = False) -> None:
        """Hand the run over for a first task that is gone. The steps that it has sent are still the run's."""
        workflow = self.read(gone.run_id)
        if workflow is not None and workflow.attempt.id == gone.id and not workflow.record.is_handed_over:
            self._steps.end_first(workflow.attempt, None, outcome, is_detached=False)
            self.hand_over(workflow.attempt, workflow.terms, outcome, fell_silent=fell_silent)
            self.after_step(gone.run_id, outcome.status)

    def leave_lease_to_steps(self, attempt: Attempt, terms: Terms) -> None:
        """For a first task whose message comes back. Its end would release the lease under its steps."""
        holder = f"{attempt.id}/steps"
        flow = _opened(terms, {"holder": literal(holder)})
        where: Doc = {"_id": attempt.run_id, "attempt": attempt.id}
        where |= {"job": {"$exists": True}, "flow.closed": {"$ne": True}}
        if self._update(where, [{"$set": {"flow": flow}}]):
            Leases(self._db).pass_on(attempt, holder)

    def note_lease_of_first_task(self, attempt: Attempt) -> None:
        """It has taken the lease back from its steps."""
        self._update({"_id": attempt.run_id, "attempt": attempt.id}, [{"$unset": "flow.holder"}])

    def reopen(self, workflow: Workflow, holder: str) -> Workflow | None:
        """A step has taken the lease as `holder`. If the run was given up as failed, it goes on."""
        values: Doc = {"flow.closed": False, "flow.lookAt": NOW, "flow.rev": counted("$flow.rev", 1)}
        stages = set_if("$flow.closed", values | {"ended": REMOVE, "duration": REMOVE})
        stages.append({"$set": {"flow.holder": literal(holder)}})
        return self._update({"_id": workflow.record.id, "flow": {"$exists": True}}, stages)

    def keep_alive(self, workflow: Workflow, at_least_ms: int = 0) -> int | None:
        """The run's heartbeat, from a step at work or from a node while steps wait.

        Returns the lease's token, or 0 if the run takes no lease. None if the run must stop.
        """
        if workflow.aborted is not None or workflow.is_closed or workflow.time_left_ms <= 0:
            return None
        length_ms = max(workflow.terms.length_ms, at_least_ms)
        if workflow.record.is_handed_over:  # Until then, a heartbeat says that its first task is alive.
            StartMarks(self._db).heartbeat(workflow.attempt, length_ms)
            if workflow.terms.pool is not None:
                Slots(self._db).keep_queued(workflow.terms.pool, workflow.record.id, length_ms)
        return (
            Leases(self._db).renew_for_run(workflow.attempt, length_ms) if workflow.terms.is_exclusive else 0
        )

    def abort(self, run_id: str, reason: str) -> Workflow | None:
        """No further step starts. The first reason stays."""
        values = {"flow.aborted": literal(reason), "flow.abortedAt": NOW_AT_LATEST}
        return self._update({"_id": run_id, **_IS_OPEN}, set_if({"$not": ["$flow.aborted"]}, values))

    def release(self, job: str) -> bool:
        """Abort the job's runs that have steps. Returns whether there was one."""
        db = self._db
        where = {"ns": db.namespace, "flow.lookAt": {"$gte": 0}, "job": db.key(job), **_IS_OPEN}
        found = self.find(where)
        for each in found:
            if workflow := self.abort(each.record.id, "it was released"):
                self.settle(workflow)
        return bool(found)

    def after_step(self, run_id: str, status: RunStatus) -> RunStatus | None:
        """Like `settle`, and quick for a step whose end changes nothing, as most of a large chord's do."""
        workflow = self.read(run_id)
        if workflow is not None and workflow.is_closed:
            # A step that was taken for lost has ended after all. With a lease, it would have been aborted.
            is_news = workflow.record.status == RunStatus.LOST and status == RunStatus.OK
            may_reopen = is_news and not (workflow.terms.is_exclusive or workflow.aborted)
            workflow = self.reopen(workflow, workflow.holder) if may_reopen else None
        if workflow is None:
            return None
        has_failed = status in FAILED_RUNS or workflow.aborted is not None
        if not (has_failed and workflow.record.status == RunStatus.RUNNING):
            awaited: Sequence[str] = OPEN if workflow.aborted is None else [RunStatus.RUNNING]
            if not workflow.record.is_handed_over or self._steps.has_any(run_id, awaited):
                return None
        return self.settle(workflow)

    def take_turn_to_count(self, workflow: Workflow) -> bool:
        """Whether a node should read every step now. The larger the run, the less often it does."""
        wait_ms = sum((workflow.record.steps or {}).values()) * _RECOUNT_MS_PER_STEP
        if wait_ms <= WORKFLOW_LOOK_MS:
            return True
        if workflow.now < workflow.counted_at + wait_ms:
            return False
        self._update({"_id": workflow.record.id, **_IS_OPEN}, [{"$set": {"flow.countedAt": NOW}}])
        return True

    def may_have_changed(self, workflow: Workflow) -> bool:
        """Whether `settle` might end the run, or give it another status. It reads two steps at most."""
        record = workflow.record
        if workflow.aborted is not None or not self._steps.has_any(record.id, OPEN):
            return True
        return self._steps.has_any(record.id, FAILED_RUNS) != (record.status in FAILED_RUNS)

    def settle(self, workflow: Workflow) -> RunStatus | None:
        """Bring the record and the job's row in line with the steps. Returns the run's status, if new."""
        record = workflow.record
        steps = self._steps.summary(record.id, with_first=record.is_handed_over)
        standing = standing_of(workflow, steps)
        counts = {"steps": literal(standing.counts), "unfollowed": steps.unfollowed or REMOVE}
        status, where = standing.outcome.status, {"_id": record.id, **_IS_OPEN}
        if status == RunStatus.OK and self._has_unseen_step(record.id):
            return None  # That step's worker settles the run.
        if standing.is_over:
            return status if self._close(workflow, standing, counts) and status != record.status else None
        # While the first task is at work, its own start mark is the status, unless a step has failed.
        is_news = status != record.status and (record.is_handed_over or record.status == RunStatus.RUNNING)
        if not is_news:
            if (standing.counts, steps.unfollowed) != (record.steps, record.unfollowed):
                self._update(where, [{"$set": counts}])
            return None
        # The row goes first, so that a crash in between repeats this.
        self._outcomes.note(workflow.attempt, record.started or 0, standing.outcome)
        said = {key: literal_or_absent(getattr(standing.outcome, key)) for key in ("error", "traceback")}
        if self._update(where | {"status": record.status}, [{"$set": counts | said | {"status": status}}]):
            return status
        if (newer := self.read(record.id)) is not None and newer.is_closed:
            self.finish_closing(newer)  # Its outcome must be the last word on the row.
        return None

    def finish_closing(self, workflow: Workflow) -> None:
        """`lookAt` goes last, so that a node goes on after a crash, or with a large run's steps."""
        record = workflow.record
        outcome = Outcome(RunStatus(record.status), record.duration_ms, record.error)
        attempt = workflow.attempt._replace(id=workflow.holder)
        self._outcomes.finish_on_row(attempt, record.started or 0, record.ended or workflow.now, outcome)
        is_done = self._steps.expire(record.id, record.ended or 0, workflow.terms.kept_ms)
        unset = ["flow.stalled", *["flow.lookAt"] * is_done]
        self._update({"_id": record.id, "flow.closed": True}, [{"$unset": unset}])

    def _has_unseen_step(self, run_id: str) -> bool:
        """A summary is no snapshot, and misses a step whose status changes behind the scan.

        The open steps go first, since one of them may fail between the two queries.
        """
        return self._steps.has_any(run_id, OPEN) or self._steps.has_any(run_id, FAILED_RUNS)

    def _close(self, workflow: Workflow, standing: Standing, counts: Doc) -> bool:
        values = closed(workflow.attempt, standing.outcome, NOW) | counts
        values |= {"duration": {"$subtract": [NOW_AT_LATEST, number("$started")]}, "flow.closed": True}
        values["flow.handedOver"] = True
        where: Doc = {"_id": workflow.record.id, "attempt": workflow.record.attempt, **_IS_OPEN}
        where["$expr"] = {"$eq": [number("$flow.rev"), workflow.rev]}
        if (done := self._update(where, [{"$set": values}])) is not None:
            self.finish_closing(done)
        return done is not None

    def _update(self, where: Doc, stages: Sequence[Doc]) -> Workflow | None:
        with self._db.call():
            doc = self._db.runs.find_one_and_update(
                where, [*stages, {"$set": {"asked": NOW}}], return_document=ReturnDocument.AFTER
            )
        return self._read(doc, doc["asked"]) if doc and "flow" in doc else None

    def _read(self, doc: Doc, now: int) -> Workflow:
        get = doc["flow"].get
        length_ms = get("length", self._db.settings.lease_ms)
        return Workflow(
            read_record(self._db, doc),
            Terms(length_ms, get("exclusive", False), get("maxHold"), get("kept", length_ms), get("pool")),
            now,
            holder=get("holder") or doc.get("attempt", ""),
            rev=get("rev", 0),
            is_closed=get("closed", False),
            aborted=get("aborted"),
            aborted_at=get("abortedAt", 0),
            held_until=get("heldUntil", 0),
            planned=get("planned", 0),
            is_stalled=get("stalled") is not None,
            counted_at=get("countedAt", 0),
            is_first_lost=get("firstLost", False),
            is_restarted=bool(doc.get("begun")),
        )


def _opened(terms: Terms, values: Doc) -> Doc:
    """`flow` with these values. What it has already of the terms stays."""
    first = {"length": terms.length_ms, "exclusive": terms.is_exclusive, "maxHold": terms.max_hold_ms}
    looked_at = choose(equals("$flow.closed", True), {}, {"lookAt": {"$add": [NOW, WORKFLOW_LOOK_MS]}})
    return {
        "$mergeObjects": [
            literal(first | {"kept": terms.kept_ms, "pool": terms.pool}),
            looked_at,
            "$flow",
            values,
        ]
    }
