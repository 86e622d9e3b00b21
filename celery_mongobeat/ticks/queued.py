"""Requested runs between their claim and their start, which a row lists if workers have the guard. No I/O.

A backfill keeps only a few runs in the broker, so that it neither floods a queue nor outruns `cancel`.
"""

from collections.abc import Container
from typing import NamedTuple

from ..timing import MINUTE_MS, SECOND_MS
from .rows import QueuedRun, Row

#: How many of a job's backfill runs may wait for a worker.
WINDOW = 5
_MAX_LISTED = 64
#: A run that has waited this long may have been lost with its queue.
_PATIENCE_MS = 5 * MINUTE_MS
_MIN_WAIT_MS, _MAX_WAIT_MS = 20, 2 * SECOND_MS


class RunProgress(NamedTuple):
    """Run ids. A run that is in neither is still waiting."""

    started: Container[str] = ()  # Or it is over for another reason that gives no run back.
    never_run: Container[str] = ()  # Skipped, missed or cancelled.
    #: By name: the jobs whose workers may lack the guard, so that nobody can tell a run's start.
    unmarked_jobs: Container[str] = ()


def with_run(row: Row, run: QueuedRun) -> Row:
    return row._replace(queued_runs=(*row.queued_runs, run)[-_MAX_LISTED:])


def settled(row: Row, progress: RunProgress, now: int) -> Row:
    """Take off the runs that wait no more. One that never ran does not count towards `max_runs`."""
    if not row.queued_runs:
        return row
    if row.name in progress.unmarked_jobs and not row.requests:
        return row._replace(queued_runs=())
    waiting, given_back, is_overtaken = list[QueuedRun](), 0, False
    for run in reversed(row.queued_runs):
        if run.run_id in progress.never_run:
            given_back += run.is_counted
        elif run.run_id in progress.started:
            is_overtaken = True
        elif is_overtaken and now - run.at > _PATIENCE_MS:  # It stays listed, for `cancel`.
            waiting.append(run._replace(in_window=False))
        else:
            waiting.append(run)
    return with_runs_given_back(row._replace(queued_runs=tuple(reversed(waiting))), given_back)


def with_runs_given_back(row: Row, runs: int) -> Row:
    if not runs or not row.counted_runs:
        return row
    return row._replace(counted_runs=max(0, row.counted_runs - runs), remove_at=None)


def has_waited_long(row: Row, now: int) -> bool:
    return any(now - run.at > _PATIENCE_MS for run in row.queued_runs)


def wait_ms(row: Row, progress: RunProgress, now: int) -> int:
    """How long until a node looks again whether a backfill may go on, or 0 if it may now.

    Nobody will ever start a lost message. So one more run goes out after a while, to find out whether workers
    are taking any. That while doubles each time, which keeps the queue short if they are not.
    """
    window = [run for run in row.queued_runs if run.in_window]
    if len(window) < WINDOW or row.name in progress.unmarked_jobs:
        return 0
    age_ms = now - window[-1].at
    if age_ms > _PATIENCE_MS * 2 ** (len(window) - WINDOW):
        return 0
    return min(max(age_ms // 2, _MIN_WAIT_MS), _MAX_WAIT_MS)
