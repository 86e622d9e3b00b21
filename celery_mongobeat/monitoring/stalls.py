"""Decides from a job's history whether its runs have stopped starting, or one of them is slow. No I/O.

A guarded node's claim notes on the row when to check, and the run's outcome removes that note. So a job is
examined only if its time comes. That proves nothing yet: the run may be a long one, or its worker may be of a
release that leaves the note alone.
"""

from typing import NamedTuple

from ..runs.records import Record
from ..runs.workflows.state import WaitingStep
from ..schedules import format_duration, iso
from ..schedules.triggered import Delay
from ..states import JobState, Overlap, RunStatus, Trigger
from ..ticks.rows import POOL_DEADLINE, Lease, Row
from ..ticks.spans import span_of
from ..timing import CLOCK_STEP_MS, MINUTE_MS, SECOND_MS, STALL_RECHECK_MS
from .summaries import Stall, Summary
from .trouble import command

#: A run is far past its usual time when it has taken this many times as long as the longest of the last few.
FAR_PAST = 3
#: Ticks keep being dropped once history has this many records of that in a row.
KEEPS_DROPPING = 3
#: How many good runs make the usual time. A run that holds up nothing is slow only beside that many.
USUAL_RUNS = 5
_LONGEST_RECHECK_MS = 10 * MINUTE_MS


class Progress(NamedTuple):
    """How far checks have come in a job's history, so that none reads an outage's records again."""

    began: int  # The time of the latest record that is a start, a pause or a resume.
    settled: int  # No record from `began` up to this time is of a run that has yet to start.


class Evidence(NamedTuple):
    """What history holds after the job's last start, pause or resume."""

    unstarted: Record | None = None  # The oldest run that was sent and has not started.
    dropped: tuple[Record, ...] = ()  # The oldest ticks that were skipped or missed after the last run ended.
    running: Record | None = None  # Of the runs under way, the one that started first.
    durations: tuple[int, ...] = ()  # Of the last few runs that ended well. Only read while one is under way.
    progress: Progress | None = None
    step: WaitingStep | None = None  # Of a run under way, one that no worker has taken up in time.


class StallCheck(NamedTuple):
    stall: Stall | None = None
    check_at: int | None = None
    progress: Progress | None = None


def examine(summary: Summary, evidence: Evidence, default_stall_ms: int, now: int) -> StallCheck:
    row = summary.row
    if row.definition is None or row.paused or summary.state in (JobState.ORPHANED, JobState.INVALID):
        return StallCheck()
    stall_ms = row.definition.stall_after_ms or default_stall_ms
    unstarted = _never_started(row, evidence, stall_ms, now)
    # Each of these is a stall from its `since` on, unless a run starts or ends before then.
    coming = [
        stall
        for stall in (
            _behind_the_clock(row, now),
            unstarted,
            _waiting_step(row, evidence.step, stall_ms),
            _slow_run(summary, evidence, stall_ms, now),
        )
        if stall
    ]
    if stall := next((stall for stall in coming if stall.since <= now), None):
        # History forgets, so the oldest record that it still has may be younger than the stall.
        since = min(stall.since, summary.stall.since) if summary.stall else stall.since
        # Any number of jobs may wait for a worker. A run that starts or ends brings its job's check forward.
        wait_ms = min((now - since) // 10, _LONGEST_RECHECK_MS) if stall is unstarted else 0
        return StallCheck(
            stall._replace(since=since), now + max(wait_ms, STALL_RECHECK_MS), evidence.progress
        )
    times = [stall.since for stall in coming]
    times += [max(send.claimed_at + stall_ms, now + STALL_RECHECK_MS) for send in row.pending]
    times += [now + max(stall_ms, STALL_RECHECK_MS)] if evidence.running else []
    return StallCheck(None, min(times, default=None), evidence.progress)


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
        of_eta = f" of its eta, {iso(run.eta)}" if run.eta and run.eta > run.at else ""
        return Stall(
            max(run.at, run.eta or 0) + stall_ms,
            f"The run sent at {iso(run.at)} has not started within {format_duration(stall_ms)}{of_eta}. "
            "Look for a worker that takes its queue, has a free slot, and calls install(app). "
            f"If its message was purged, run: {command('rerun', row.name)} {iso(run.tick or run.at)}",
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


def _waiting_step(row: Row, step: WaitingStep | None, stall_ms: int) -> Stall | None:
    return step and Stall(
        step.since + stall_ms,
        f"Its step {step.task} has waited in the queue {step.queue!r} since {iso(step.since)}. "
        f"Look for a worker that takes that queue. To end the run instead: {command('release', row.name)}",
    )


def _slow_run(summary: Summary, evidence: Evidence, stall_ms: int, now: int) -> Stall | None:
    row, run, known = summary.row, evidence.running, summary.stall
    lease = row.lease if row.is_leased(now) else None
    if known and known.run_id and known.run_id in (lease and lease.run_id, run and run.id):
        return known
    usual_ms = max(evidence.durations, default=0)
    slow_ms = max(stall_ms, FAR_PAST * usual_ms)
    usual = format_duration(max(round(usual_ms, -3), SECOND_MS))
    though = f", though a run usually takes up to {usual}" if usual_ms else ""
    if lease and (held_up_at := _held_up_at(summary, lease, evidence)) is not None:
        return Stall(
            max(lease.since + slow_ms, held_up_at),
            f"Its ticks are held up by a run on {lease.worker} that started at {iso(lease.since)}{though}. "
            f"If it hangs, run: {command('release', row.name)}",
            lease.run_id,
        )
    if run is None or run.started is None or len(evidence.durations) < USUAL_RUNS:
        return None
    is_scheduled = run.trigger == Trigger.SCHEDULE and run.tick is not None
    if (next_tick := _tick_after(row, run.tick or 0 if is_scheduled else run.started)) is None:
        return None
    return Stall(
        max(run.started + slow_ms, next_tick),
        f"A run on {run.worker} that started at {iso(run.started)} has not ended{though}. "
        "If it hangs, end it on that worker. The option max_hold limits a run's time.",
        run.id,
    )


def _held_up_at(summary: Summary, lease: Lease, evidence: Evidence) -> int | None:
    """From when on the lease's holder keeps another run from going."""
    row, skip = summary.row, summary.results.last_skip
    if row.waits_for_lease or evidence.unstarted or (skip and skip.at > lease.since):
        return lease.since
    if row.definition is None or row.definition.overlap == Overlap.ALLOW:
        return None
    return _tick_after(row, lease.since if lease.is_backfill or lease.tick is None else lease.tick)


def _tick_after(row: Row, time: int) -> int | None:
    """When the job's first tick after that time comes. None if there is none, or nobody knows."""
    assert row.definition is not None
    schedule = row.definition.parsed_schedule
    if isinstance(schedule, Delay) and row.runs_left != 0:  # It would have come, had the run ended at once.
        return time + schedule.period
    if schedule.is_custom or schedule.is_triggered or row.runs_left == 0:
        return row.watermark if row.ever_claimed and row.watermark > time else None
    tick = span_of(row.definition, row.anchor, time).first()
    return None if tick is None else tick + row.definition.jitter_delay_ms(row.name)
