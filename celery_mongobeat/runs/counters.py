"""What the end of a run adds to its job's row: the counters, and the last run.

An end may be written twice, late, or after a node has called the run lost. The row lists the runs that it
has counted as failures, so all of these add up.
"""

from ..db.connection import NOW
from ..db.layout import Doc
from ..db.pipelines import REMOVE, choose, counted, equals, items, literal, number, set_if
from ..states import FAILED_RUNS, RunStatus, SendStatus, Trigger
from ..ticks.failures import FailureNote, live_failure_noted, request_failure_noted
from ..ticks.schema import FAILED_RUN_IDS, GIVEN_BACK_RUN_IDS, LAST_BACKFILL, REMOVED_AT
from .records import Attempt, Outcome

_FAILURES_KEPT = 32


def last_run_key(attempt: Attempt) -> str:
    """A backfill says nothing of how the job is doing, so its last run is kept apart."""
    return "ended" if attempt.is_live else LAST_BACKFILL


def is_of_this_job(attempt: Attempt) -> object:
    """False for a run that was sent before its job was removed. The name may be another job's by now."""
    is_sent_later = attempt.sent_at is None or {"$gt": [attempt.sent_at, number(f"${REMOVED_AT}")]}
    return {"$and": [is_sent_later, attempt.tick is None or {"$ne": ["$purged", True]}]}


def tallied(attempt: Attempt, started: object, ended: object, outcome: Outcome) -> Doc:
    """The stage that adds an outcome to the row."""
    key, has_failed = last_run_key(attempt), outcome.status in FAILED_RUNS
    is_live = attempt.is_live
    started_later = {"$gt": [number(f"${key}.started"), started]}
    counts = failure_counts(attempt.run_id, has_failed=has_failed)
    if is_live:
        counts["failuresInARow"] = _failures_in_a_row(attempt.run_id, outcome.status, started_later)
    if has_failed:
        counts |= _failure_noted(attempt, outcome, ended, counts.get("failuresInARow"))
    # A retry is published before its attempt's end is written. If it has recorded its outcome, keep that one.
    is_stale = {"$and": [equals(f"${key}.run", attempt.run_id), started_later]}
    values: Doc = {name: choose(is_stale, f"${name}", value) for name, value in counts.items()}
    if outcome.status == RunStatus.SKIPPED:
        values |= _skip(attempt, ended, outcome)
    elif outcome.status == RunStatus.OK or has_failed:
        # `$max` compares documents key by key, so the run that started last wins.
        last_run = choose(number(f"${key}.started"), f"${key}", None)
        values[key] = {"$max": [last_run, _last_run(attempt, started, ended, outcome)]}
    if outcome.status == RunStatus.OK and is_live:
        values["lastSuccess"] = {"$max": [number("$lastSuccess"), ended]}
    return {"$set": values | _check_settled(attempt, outcome)}


def run_given_back(attempt: Attempt, outcome: Outcome, rev: int) -> list[Doc]:
    """A scheduled run that its worker skips does not count towards `max_runs`, so the nodes plan again."""
    if outcome.status != RunStatus.SKIPPED or attempt.trigger != Trigger.SCHEDULE:
        return []
    this_run, runs = literal(attempt.run_id), items(f"${GIVEN_BACK_RUN_IDS}")
    is_owed = {
        "$and": [number("$countedRuns"), is_of_this_job(attempt), {"$not": [{"$in": [this_run, runs]}]}]
    }
    values = {"countedRuns": counted("$countedRuns", -1), "wake": NOW, "removeAt": REMOVE, "rev": rev}
    values[GIVEN_BACK_RUN_IDS] = {"$slice": [{"$concatArrays": [runs, [this_run]]}, -_FAILURES_KEPT]}
    return set_if(is_owed, values)


def failure_counts(run_id: str, *, has_failed: bool) -> Doc:
    """Count the run as a failure once, or take that back."""
    path, is_counted = f"${FAILED_RUN_IDS}", _is_counted(run_id)
    if has_failed:
        added = {"$slice": [{"$concatArrays": [items(path), [literal(run_id)]]}, -_FAILURES_KEPT]}
        run_ids, change = choose(is_counted, path, added), choose(is_counted, 0, 1)
    else:
        others = {"$filter": {"input": items(path), "cond": {"$ne": ["$$this", literal(run_id)]}}}
        run_ids, change = choose(is_counted, others, path), choose(is_counted, -1, 0)
    return {FAILED_RUN_IDS: run_ids, "failCount": counted("$failCount", change)}


def _failure_noted(attempt: Attempt, outcome: Outcome, at: object, in_a_row: object) -> Doc:
    note = FailureNote(attempt.run_id, 0, outcome.status, outcome.error, attempt.tick)
    if attempt.is_live:
        return live_failure_noted(note, at, in_a_row, {"$not": [_is_counted(attempt.run_id)]})
    return request_failure_noted(note._replace(id=attempt.request or attempt.run_id), at)


def _is_counted(run_id: str) -> Doc:
    return {"$in": [literal(run_id), items(f"${FAILED_RUN_IDS}")]}


def _failures_in_a_row(run_id: str, status: RunStatus, started_later: Doc) -> Doc:
    """Runs are in the order of their starts, so a late write neither ends a streak nor begins one."""
    path, is_counted, last_was_ok = (
        "$failuresInARow",
        _is_counted(run_id),
        equals("$ended.status", RunStatus.OK),
    )
    if status == RunStatus.OK:
        return choose(started_later, path, 0)
    if status in FAILED_RUNS:
        # A success that started later than this run has ended the streak already.
        after_success = choose(started_later, 0, 1)
        return choose(last_was_ok, after_success, counted(path, choose(is_counted, 0, 1)))
    # The last run was called lost, and goes on after all.
    return choose({"$and": [is_counted, equals("$ended.run", run_id)]}, counted(path, -1), path)


def _last_run(attempt: Attempt, started: object, ended: object, outcome: Outcome) -> Doc:
    """With the keys of `schema.LAST_RUN`, in its order."""
    return {
        "started": started,
        "at": ended,
        "run": literal(attempt.run_id),
        "status": outcome.status,
        "tick": literal(attempt.tick),
        "duration": literal(outcome.duration_ms),
        "error": literal(outcome.error),
        **({"unknownTask": literal(True)} if outcome.unknown_task else {}),
    }


def _skip(attempt: Attempt, at: object, outcome: Outcome) -> Doc:
    skip = {"tick": attempt.tick, "status": outcome.status, "reason": outcome.reason, "run": attempt.run_id}
    return {
        "skippedCount": counted("$skippedCount", choose(equals("$skip.run", attempt.run_id), 0, 1)),
        "skip": {"$mergeObjects": [{"at": at}, literal(skip)]},
    }


def _check_settled(attempt: Attempt, outcome: Outcome) -> Doc:
    """For the `$set` of an outcome: if no later run has been sent, there is nothing left to check."""
    has_run = outcome.status == RunStatus.OK or outcome.status in FAILED_RUNS
    if not has_run or attempt.tick is None or not attempt.is_live:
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
    # A slow run is no quicker because another has ended. Any other stall may be over, so a node looks now.
    another_is_slow = {"$and": ["$stall.run", {"$not": [equals("$stall.run", attempt.run_id)]}]}
    check = choose(another_is_slow, "$check", choose(has_later, choose("$stall", NOW, "$check"), REMOVE))
    return {"check": check, "stall": choose({"$or": [has_later, another_is_slow]}, "$stall", REMOVE)}
