"""What a node does for the runs that have steps, since no worker is there while those wait in a queue.

It renews their leases, finds steps that are lost or that nobody takes up, and ends a run whose last worker
died before it could.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress

from ...db.connection import NOW, Connection
from ...db.errors import StoreRefuses
from ...db.layout import Doc
from ...states import RunStatus
from ...ticks.reading import Rows
from ...timing import WORKFLOW_HELD_MS, WORKFLOW_LOOK_MS
from ..records import Outcome, Record
from ..workers import Workers
from .records import Workflows
from .state import LEASE_GONE, REACHED_MAX_HOLD, WaitingStep, Workflow
from .steps import Steps

_PER_STEP = 50
_STEP_SECONDS = 1.0


def workflows_due(db: Connection, now: int) -> Doc:
    return {"ns": db.namespace, "flow.lookAt": {"$gte": 0, "$lte": now}}


def look_after_workflows(db: Connection, node: str, now: int) -> bool:
    """A step of the maintenance task. Returns whether there is more to do."""
    end = db.runtime.uptime() + _STEP_SECONDS
    due = Workflows(db).find(workflows_due(db, now), sort="flow.lookAt", limit=_PER_STEP)
    rows = Rows(db).read(sorted({each.record.job_name for each in due}))
    shared = Workers(db).long_shared() if due else ()
    for each in due:
        run, definition = each.record.id, rows[each.record.job_name].definition
        with db.call():  # First, or a run whose writes are refused would stay ahead of the others.
            later = [{"$set": {"flow.lookAt": {"$add": [NOW, WORKFLOW_LOOK_MS]}}}]
            db.runs.update_one({"_id": run, "flow.lookAt": {"$exists": True}}, later)
        with suppress(StoreRefuses):
            _look_after(db, run, (definition and definition.stall_after_ms) or db.settings.stall_ms, shared)
        if db.runtime.uptime() > end:
            return True
    return len(due) == _PER_STEP


def stalled_steps(db: Connection, jobs: Sequence[str]) -> dict[str, WaitingStep]:
    """For each of these jobs that has one, the step that has waited longest beyond `stall_after`."""
    where = {"ns": db.namespace, "flow.lookAt": {"$gte": 0}, "flow.stalled": {"$exists": True}}
    with db.call():
        docs = db.runs.find(where | {"job": {"$in": list(map(db.key, jobs))}}, {"job": 1, "flow.stalled": 1})
        found = [(db.name(doc["job"]), WaitingStep(**doc["flow"]["stalled"])) for doc in docs]
    return dict(sorted(found, key=lambda each: -each[1].since))


def _look_after(db: Connection, run_id: str, stall_ms: int, shared: Collection[str]) -> None:
    workflows, steps = Workflows(db), Steps(db)
    steps.lose_lapsed(run_id)
    if (workflow := workflows.read(run_id)) is not None and workflow.has_lost_its_first_task:
        workflows.take_over(
            workflow.attempt, _last_word(workflow.record), fell_silent=workflow.record.ended is None
        )
        workflow = workflows.read(run_id)
    if workflow is None:
        return
    if workflow.is_closed:
        workflows.finish_closing(workflow)
        return
    if workflow.time_left_ms <= 0:
        workflow = workflows.abort(run_id, REACHED_MAX_HOLD)
    elif (
        workflow.record.is_handed_over
        and workflows.keep_alive(workflow, WORKFLOW_HELD_MS) is None
        and not workflow.may_lack_its_lease  # Its next step then takes the lease anew.
    ):
        workflow = workflows.abort(run_id, LEASE_GONE)
    if workflow is None:
        return
    if workflows.take_turn_to_count(workflow) or workflows.may_have_changed(workflow):
        if shared:
            steps.unfollow_waiting(run_id, shared)
        waiting = None if workflow.aborted else steps.longest_waiting(run_id, workflow.now - stall_ms)
        _note_stall(db, workflow, waiting)
        workflows.settle(workflow)


def _last_word(record: Record) -> Outcome:
    if record.status == RunStatus.SKIPPED:  # The first task's redelivery has expired, or was revoked.
        return Outcome(RunStatus.ERROR, error=record.reason)
    return Outcome(RunStatus(record.status), error=record.error, traceback=record.traceback)


def _note_stall(db: Connection, workflow: Workflow, waiting: WaitingStep | None) -> None:
    """The monitor examines a job when its row's `check` has come."""
    if waiting is None and not workflow.is_stalled:
        return
    note = {"$set": {"flow.stalled": waiting._asdict()}} if waiting else {"$unset": {"flow.stalled": 1}}
    row = {"_id": db.key(workflow.record.job_name), "stall": {"$exists": waiting is None}}
    with db.call():
        db.runs.update_one({"_id": workflow.record.id, "flow.lookAt": {"$exists": True}}, note)
        db.locks.update_one(row, {"$min": {"check": workflow.now}})
