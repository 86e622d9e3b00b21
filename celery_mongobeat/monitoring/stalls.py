"""Decides from a job's history whether its runs have stopped starting. No I/O.

A guarded node's claim notes on the row when to check, and the run's outcome removes that note. So a job is
examined only if its time comes. That proves nothing yet: the run may be a long one, or its worker may be of a
release that leaves the note alone.
"""

from typing import NamedTuple

from ..runs.records import Record
from ..schedules import format_duration, iso
from ..states import JobState, RunStatus
from ..ticks.rows import POOL_DEADLINE, Row
from ..timing import CLOCK_STEP_MS, SECOND_MS, STALL_RECHECK_MS
from .summaries import Stall, Summary
from .trouble import command

#: A run is far past its usual time when it has taken this many times as long as the longest of the last few.
FAR_PAST = 3
#: Ticks keep being dropped once history has this many records of that in a row.
KEEPS_DROPPING = 3


class Evidence(NamedTuple):
    """What history holds after the job's last start, pause or resume."""

    unstarted: Record | None = None  # The oldest run that was sent and has not started.
    dropped: tuple[Record, ...] = ()  # The oldest ticks that were skipped or missed after the last run ended.
    usual_ms: int = 0  # The longest of the last few runs that ended well.


class StallCheck(NamedTuple):
    stall: Stall | None = None
    check_at: int | None = None


def examine(summary: Summary, evidence: Evidence, default_stall_ms: int, now: int) -> StallCheck:
    row = summary.row
    if row.definition is None or row.paused or summary.state in (JobState.ORPHANED, JobState.INVALID):
        return StallCheck()
    stall_ms = row.definition.stall_after_ms or default_stall_ms
    # Each of these is a stall from its `since` on, unless a run starts before then.
    coming = [
        stall
        for stall in (
            _behind_the_clock(row, now),
            _never_started(row, evidence, stall_ms, now),
            _behind_a_run(summary, evidence, stall_ms, now),
        )
        if stall
    ]
    if stall := next((stall for stall in coming if stall.since <= now), None):
        # History forgets, so the oldest record that it still has may be younger than the stall.
        since = min(stall.since, summary.stall.since) if summary.stall else stall.since
        return StallCheck(stall._replace(since=since), now + STALL_RECHECK_MS)
    times = [stall.since for stall in coming]
    times += [max(send.claimed_at + stall_ms, now + STALL_RECHECK_MS) for send in row.pending]
    return StallCheck(None, min(times, default=None))


def _behind_the_clock(row: Row, now: int) -> Stall | None:
    assert row.definition is not None
    # A job that is not due again before the clock has caught up loses nothing.
    harmless_ms = max(row.definition.parsed_schedule.period, CLOCK_STEP_MS)
    if not row.ever_claimed or row.due_at is None or row.watermark - now <= harmless_ms:
        return None
    return Stall(
        now,
        f"Its last tick, {iso(row.watermark)}, lies in the future, so it waits. "
        f"Look at MongoDB's clock. If that is right, run: {command('reset', row.name)}",
    )


def _never_started(row: Row, evidence: Evidence, stall_ms: int, now: int) -> Stall | None:
    run, dropped = evidence.unstarted, evidence.dropped
    if run is not None and (run.attempt is None or not row.is_leased(now)):
        return Stall(
            run.at + stall_ms,
            f"The run sent at {iso(run.at)} has not started within {format_duration(stall_ms)}. "
            "Look for a worker that takes its queue, has a free slot, and calls install(app).",
        )
    dropped = tuple(each for each in dropped if not (each.reason or "").startswith(POOL_DEADLINE))
    if row.is_leased(now) or row.pool_wait or not dropped:
        return None
    step = f"Run: {command('history', row.name)}"
    # A message that a worker dropped, as it does with one that has expired, was sent and never started.
    if run := next((each for each in dropped if each.task_id and each.status == RunStatus.SKIPPED), None):
        text = f"The run sent at {iso(run.at)} never started: {run.reason}."
        return Stall(run.at + stall_ms, f"{text} {step}")
    if len(dropped) >= KEEPS_DROPPING:
        text = f"Since {iso(dropped[0].at)} its ticks keep being {dropped[-1].status}: {dropped[-1].reason}."
        return Stall(dropped[0].at + stall_ms, f"{text} {step}")
    return None


def _behind_a_run(summary: Summary, evidence: Evidence, stall_ms: int, now: int) -> Stall | None:
    row, skip = summary.row, summary.results.last_skip
    if row.lease is None or not row.is_leased(now):
        return None
    if not (row.waits_for_lease or evidence.unstarted or (skip and skip.at > row.lease.since)):
        return None
    usual = format_duration(max(round(evidence.usual_ms, -3), SECOND_MS))
    return Stall(
        row.lease.since + max(stall_ms, FAR_PAST * evidence.usual_ms),
        f"Its ticks are held up by a run on {row.lease.worker} that started at {iso(row.lease.since)}"
        + (f", though a run usually takes up to {usual}" if evidence.usual_ms else "")
        + f". If it hangs, run: {command('release', row.name)}",
    )
