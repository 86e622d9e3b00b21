"""Records the ends that only a worker's main process sees: no task's code is there to tell of them.

That process runs the event loop, so every write goes to a thread and nothing here waits for MongoDB.
"""

import os
from functools import partial
from typing import Any

from billiard.exceptions import Terminated, TimeLimitExceeded

from ..celery_compat import consumer
from ..jobs.declared import is_guarded
from ..log import fields, logger
from ..runs.records import Attempt, Outcome, Record
from ..runs.start_marks import StartMarks
from ..runs.workflows.records import Workflows
from ..states import RunStatus
from ..text import bounded, describe
from ..ticks.headers import MARK_ONLY, is_for_another_recipient, our_headers
from ..timing import LATE_OUTCOME_MS, STEP_KEPT_MS
from .apps import received_message, sending_worker
from .broadcast import own_run
from .steps.first_task import as_step_outcome
from .steps.step import step_marks

_EXIT_SECONDS = 10
_EXIT_POLL_SECONDS = 0.05


def on_received(sender: Any, request: Any, **_: Any) -> None:
    """Receives `task_received`."""
    if not _is_ours(sender.app, task_request := consumer.request_of_received(request)):
        return
    message = _Message(sender.app, request.task, task_request)
    message.worker.outage.keep_probing()  # The pool's processes come and go.
    note = {"id": message.worker.runtime.random_id(), **consumer.pool_time_limits(sender)}
    consumer.attach_note(request, note | {"queue": consumer.queue_of_received(sender, request)})
    consumer.on_pool_failure(request, partial(_on_pool_failure, request))


def on_unknown(sender: Any, message: Any, name: str, **_: Any) -> None:
    """Receives `task_unknown`."""
    if _is_ours(sender.app, request := consumer.request_of_message(message, sender.hostname)):
        error = bounded(f"NotRegistered: the worker {sender.hostname} does not know the task {name!r}")
        _Message(sender.app, None, request).record(Outcome(RunStatus.ERROR, error=error, unknown_task=True))


def on_rejected(sender: Any, message: Any, exc: BaseException, **_: Any) -> None:
    """Receives `task_rejected`: for a serializer that the worker does not accept, for example."""
    if _is_ours(sender.app, request := consumer.request_of_message(message, sender.hostname)):
        _Message(sender.app, None, request).record(Outcome(RunStatus.ERROR, error=describe(exc)))


def on_revoked(sender: Any, request: Any, terminated: bool, expired: bool, **_: Any) -> None:
    """Receives `task_revoked`. The pool reports a task that was terminated, once it has ended."""
    if terminated or not _is_ours(sender.app, request):
        return
    reason = "its message expired" if expired else "its message was revoked"
    if request.retries:  # A run that has begun is never called skipped: some of its work may be done.
        outcome = Outcome(RunStatus.ABORTED, error=f"{reason} while it waited for a retry")
    else:
        outcome = Outcome(RunStatus.SKIPPED, reason=reason)
    _Message(sender.app, sender, request).record(outcome)


def _on_pool_failure(received: Any, error: BaseException) -> None:
    message = _Message(received.task.app, received.task, consumer.request_of_received(received))
    if not isinstance(error, consumer.PROCESS_ENDINGS):
        message.record(Outcome(RunStatus.ERROR, error=describe(error)))
    elif os.name == "posix" and received.worker_pid not in (None, os.getpid()):
        outcome = Outcome(RunStatus.LOST, error=_cause_of_death(error))
        message.worker.runtime.spawn("exit", partial(message.record_after_exit, received.worker_pid, outcome))


def _cause_of_death(error: BaseException) -> str:
    if isinstance(error, TimeLimitExceeded):
        return f"it reached its hard time limit: {describe(error)}"
    if isinstance(error, Terminated):
        return f"its worker terminated it: {describe(error)}"
    return f"its process ended: {describe(error)}"


def _is_ours(app: Any, request: Any) -> bool:
    return bool(our_headers(request)) and is_guarded(app)


class _Message:
    def __init__(self, app: Any, task: Any, request: Any) -> None:
        self._request, self._received = request, received_message(app, task, request)
        assert self._received.headers is not None
        self._headers, self.worker = self._received.headers, sending_worker(app, self._received)
        self._attempt = self._received.attempt(
            self.worker.runtime, self._headers.job_name, self._headers.run_id
        )

    def record(self, outcome: Outcome) -> None:
        if is_for_another_recipient(self._request, self._received.recipient):
            return
        write = partial(self._write, outcome, self.worker.runtime.uptime())
        if not self.worker.late_writes.add(write, LATE_OUTCOME_MS / 1000):
            job, extra = self._headers.job_name, fields(self._headers.job_name, self._headers.tick)
            logger.warning("The end of %r is not recorded, as too many are waiting.", job, extra=extra)

    def record_after_exit(self, pid: int, outcome: Outcome) -> None:
        """The record frees the run's lease. The pool reports a time limit before it kills the holder."""
        runtime = self.worker.runtime
        deadline = runtime.uptime() + _EXIT_SECONDS
        while _exists(pid):
            if runtime.uptime() > deadline:
                return  # The process records its own end, or its heartbeat lapses.
            runtime.sleep(_EXIT_POLL_SECONDS)
        self.record(outcome)

    def _write(self, outcome: Outcome, happened_at: float) -> None:
        db, received = self.worker.db, self._received
        if outcome.error is not None:
            outcome = outcome._replace(error=received.secrets.hide(outcome.error))
        if self._headers.step is not None:
            self._write_step(self._headers.step.id, as_step_outcome(outcome))
            return
        attempt, _ = own_run(db, self._attempt, self._headers.overlap, received.recipient)
        record = self._marked_by_dead_process(StartMarks(db), attempt, outcome)
        age_ms = round((self.worker.runtime.uptime() - happened_at) * 1000)
        if record is None:
            self.worker.outcomes.finish_unstarted(attempt, self._earlier, outcome, age_ms)
        elif record.is_handed_over:
            return
        elif record.has_steps:  # They go on, and keep the lease.
            Workflows(db).take_over(record.as_attempt(), outcome)
        elif record.ended is None or record.status == RunStatus.LOST:
            # Also if it has ended as lost: this may be a repeat, of which only the first half was written.
            started = record.started or 0
            ended = max(db.now() - age_ms, started)
            outcome = outcome._replace(duration_ms=ended - started, traceback=record.traceback)
            attempt = attempt._replace(id=record.attempt or "", sent_at=record.at)
            Workflows(db).end_dead_attempt(attempt, started, ended, outcome)

    def _write_step(self, step_id: str, outcome: Outcome) -> None:
        marks = step_marks(self.worker, self._received)
        attempt = self._attempt._replace(run_id=step_id, mark_kept_ms=STEP_KEPT_MS)
        if (record := self._marked_by_dead_process(marks, attempt, outcome)) is None:
            marks.close_unstarted(attempt, self._earlier, outcome)
        elif record.ended is None:
            marks.finish(attempt._replace(id=record.attempt or ""), outcome)
        Workflows(self.worker.db).after_step(self._headers.run_id, outcome.status)

    def _marked_by_dead_process(self, marks: StartMarks, attempt: Attempt, outcome: Outcome) -> Record | None:
        record = marks.marked(attempt.run_id) if outcome.status == RunStatus.LOST else None
        marked_by = (record and record.attempt) or ""
        return (
            record if marked_by.startswith(self._received.id) and marked_by not in ("", attempt.id) else None
        )

    @property
    def _earlier(self) -> list[str]:
        return [each.removesuffix(MARK_ONLY) for each in self._received.earlier]


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:  # No such process, or its id has gone to another user's.
        return False
    return True
