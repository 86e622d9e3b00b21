"""What claims and outcomes add to their own writes, so that a stall is found without a write of its own.

A row's `check` is when the watch should see whether its runs start. The claim sets it, and not the
confirmation, because a quick run ends before its send is confirmed and must still find the key to remove.
"""

from ..db.layout import Doc
from ..model.rows import Row
from ..model.runs import Attempt, Outcome
from ..states import FAILED_RUNS, RunStatus, SendStatus, Trigger


def check_at(old: Row, new: Row, default_stall_ms: int, now: int) -> int | None:
    """When to check on a guarded node's claim, if it took a tick or found the job's last run in its way."""
    if new.definition is None or not (len(new.pending) > len(old.pending) or new.waits_for_lease):
        return None
    return now + (new.definition.stall_after_ms or default_stall_ms)


def settled_by(attempt: Attempt, outcome: Outcome) -> Doc:
    """For the `$set` of an outcome: if no later run has been sent, there is nothing left to check."""
    has_run = outcome.status == RunStatus.OK or outcome.status in FAILED_RUNS
    if not has_run or attempt.tick is None or attempt.trigger == Trigger.BACKFILL:
        return {}
    is_later = {
        "$and": [{"$eq": ["$$this.kind", SendStatus.PENDING]}, {"$gt": ["$$this.tick", attempt.tick]}]
    }
    pending = {"$cond": [{"$isArray": "$pending"}, "$pending", []]}
    has_later = {
        "$or": [
            {"$gt": ["$sent.tick", attempt.tick]},
            {"$anyElementTrue": [{"$map": {"input": pending, "in": is_later}}]},
        ]
    }
    return {key: {"$cond": [has_later, f"${key}", "$$REMOVE"]} for key in ("check", "stall")}
