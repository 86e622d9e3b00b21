"""What kinds of trouble a job can be in, since when, and what to tell whoever must mend it. No I/O.

`state_expressions.py` decides which kind a row is in, so that MongoDB can filter and count by it.
"""

import shlex
from typing import NamedTuple

from ..schedules import iso
from ..states import FAILED_RUNS, FAILED_SENDS, FAILURE_PAUSE, RunStatus, SendStatus, Trouble
from ..ticks.failures import FailureNote
from ..ticks.results import Results
from ..ticks.rows import Miss, Row
from ..timing import OVERDUE_MS
from .summaries import Summary

_FAILURES: dict[str, str] = {
    RunStatus.ERROR: "failed",
    RunStatus.ABORTED: "was aborted",
    RunStatus.LOST: "was lost",
}


class Failure(NamedTuple):
    at: int
    text: str
    is_in_beat: bool


def last_failure(results: Results) -> Failure | None:
    """The latest result, if it is a failure: a worker's, or a send's that came after it."""
    send, run = results.last_send, results.last_run
    if send and send.status in FAILED_SENDS and (run is None or send.claimed_at > run.started):
        return Failure(
            send.claimed_at, _with_cause(f"Its last tick {_not_sent(send.status)}", send.error), True
        )
    if run and run.status in FAILED_RUNS:
        return Failure(run.ended, _with_cause(f"Its last run {_FAILURES[run.status]}", run.error), False)
    return None


def describe_note(note: FailureNote) -> str:
    """The cause of a failure that may not be the job's latest result."""
    of_tick = "" if note.tick is None else f" for {iso(note.tick)}"
    if note.is_in_beat:
        text = f"The run{of_tick} {_not_sent(note.status)}"
    else:
        text = f"The run{of_tick} {_FAILURES.get(note.status, 'failed')}"
    return _with_cause(text, note.error)


def _is_unknown_task(results: Results) -> bool:
    return results.last_run is not None and results.last_run.unknown_task


def troubled_since(summary: Summary) -> int | None:
    """None for an invalid job that no node has looked at yet, since its row does not say."""
    row, alert_state = summary.row, summary.alert_state
    if summary.trouble is None:
        return None
    if summary.trouble == Trouble.STALLED and summary.stall:
        return summary.stall.since
    if summary.trouble == Trouble.MISSED and row.miss and alert_state.trouble != Trouble.MISSED:
        return row.miss.at
    if summary.trouble == Trouble.OVERDUE:
        waits = [send.claimed_at for send in row.pending] + ([] if row.due_at is None else [row.due_at])
        return min(waits) + OVERDUE_MS if waits else None
    is_unbroken = row.paused or alert_state.since > (summary.results.last_success or 0)
    if alert_state.trouble == summary.trouble and (is_unbroken or summary.trouble == Trouble.MISSED):
        return alert_state.since
    failure = last_failure(summary.results)
    return failure.at if failure and summary.trouble == Trouble.FAILING else None


def hint(summary: Summary, *, has_nodes: bool) -> str | None:
    """The cause, and the next step."""
    row, failure = summary.row, last_failure(summary.results)
    match summary.trouble:
        case Trouble.INVALID:
            return _invalid(row)
        case Trouble.OVERDUE:
            return _overdue(row, has_nodes)
        case Trouble.STALLED if summary.stall:
            return summary.stall.hint
        case Trouble.MISSED if row.miss:
            return _missed(row.name, row.miss)
        case Trouble.FAILING if row.paused:
            step = f"Mend the cause, then run: {command('resume', row.name)}"
            return f"{failure.text if failure else ''} It is paused after {FAILURE_PAUSE}. {step}".lstrip()
        case Trouble.FAILING if failure and _is_unknown_task(summary.results) and not failure.is_in_beat:
            return f"{failure.text} Check the task's name, and that the worker imports its module."
        case Trouble.FAILING if failure:
            return f"{failure.text} {look_at_log(row.name, is_in_beat=failure.is_in_beat)}"
    return None


def command(verb: str, name: str) -> str:
    """A command about one job, ready to paste into a shell."""
    return f"celery mongobeat {verb} {'-- ' if name.startswith('-') else ''}{shlex.quote(name)}"


def _not_sent(status: str) -> str:
    return "could not be sent" if status == SendStatus.ERROR else "may not have reached the broker"


def look_at_log(name: str, *, is_in_beat: bool) -> str:
    log = "beat's" if is_in_beat else "the worker's"
    return f"Look at {log} log, and run: {command('history', name)}"


def _missed(name: str, miss: Miss) -> str:
    ticks = "tick" if miss.in_a_row == 1 else f"last {miss.in_a_row:,} ticks, up to the one"
    text = _with_cause(f"Its {ticks} at {iso(miss.tick)} never ran", miss.reason)
    return f"{text} If the work is still wanted, run: {command('run-now', name)}"


def _invalid(row: Row) -> str:
    cause = _with_cause("It is invalid", (row.error or "").removeprefix(f"job {row.name!r}: "))
    if not row.unreadable:
        return f"{cause} Mend its definition."
    return cause if "upgrade mongobeat" in cause else f"{cause} Run: {command('reset', row.name)}"


def _overdue(row: Row, has_nodes: bool) -> str:
    if not has_nodes:
        return "No node is live, so its tick is not sent. Start beat with -S celery_mongobeat.Scheduler."
    cause = next((send.reason for send in row.pending if send.is_pending and send.reason), None)
    text = _with_cause("Its tick has waited for over a minute to be sent", cause)
    return f"{text} Look at the broker and at beat's log, and run: celery mongobeat health"


def _with_cause(text: str, cause: str | None) -> str:
    return f"{text}: {cause.rstrip('. ')}." if cause else f"{text}."
