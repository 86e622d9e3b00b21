"""The attempt at the task that a node has sent. If it sends steps, its end hands the run over to them."""

from functools import partial
from typing import Any

from ...celery_compat.canvas import HELPERS
from ...jobs.workflows import WORKFLOWS, steps_of
from ...runs.leases import Leases
from ...runs.records import LeaseAnswer, Mark, Outcome
from ...runs.workflows.records import Workflows
from ...runs.workflows.state import WAITING, Terms
from ...runs.workflows.steps import Steps
from ...states import Follow, Overlap, RunStatus
from ...ticks.headers import TickHeaders
from ...timing import LATE_OUTCOME_MS
from ..execution import Execution
from .sending import SentTasks


class FirstTask(Execution):
    _sent: SentTasks | None = None
    _task_name: str | None = None
    _planned = 0
    _mark: Mark | None = None

    def mark(self, **options: Any) -> Mark:
        self._mark = super().mark(**options)
        return self._mark

    def acquire(self, length_ms: int | None, max_hold_ms: int | None, **options: Any) -> LeaseAnswer:
        """The steps that an earlier attempt has sent may hold the lease. They go on sharing it."""
        if self._mark is None or (holder := self._mark.record.steps_holder) is None:
            return super().acquire(length_ms, max_hold_ms, **options)
        with self._db.call(self.patience_seconds(1.0)):
            Leases(self._db).pass_on(self.attempt._replace(id=holder), self.attempt.id)
            answer = super().acquire(length_ms, max_hold_ms, **options)
            if answer.is_held_by(self.attempt):
                Workflows(self._db).note_lease_of_first_task(self.attempt)
        return answer

    def watch_sends(self, task: Any, headers: TickHeaders) -> SentTasks:
        """Once the run may start."""
        request, attempt = task.request, self.attempt
        of_run = headers._replace(
            run_id=attempt.run_id, overlap=self.overlap, lease_ms=self.length_ms, max_hold_ms=self.max_hold_ms
        )
        self._sent = SentTasks(self.worker, task, of_run, f"{attempt.run_id}:{attempt.retries}")
        self._task_name = task.name
        if task.name in WORKFLOWS and task.name in HELPERS and headers.follow != Follow.TASK:
            self._planned = sum(1 for _ in steps_of(task.name, request.kwargs))
        return self._sent

    def let_go_for_what_follows(self, request: Any, follow: str) -> None:
        """After the body. A link or a chain that is no part of the run may want the lease."""
        following = len(request.callbacks or ()) + bool(request.chain) + bool(request.chord)
        if self._sent is None or self._has_steps or not following:
            return
        if follow == Follow.TASK:
            self.release()
        elif following == 1:
            self._sent.before_letting_go = self.release

    def finish(self, outcome: Outcome | None) -> None:
        sent = self._sent
        if outcome is None or sent is None:
            super().finish(outcome)
            return
        outcome = outcome._replace(unfollowed=sent.unfollowed)
        if not self._has_steps:
            super().finish(outcome)
        elif outcome.status in WAITING and not sent.goes_on_as_step:  # Its own message comes back.
            self._write(sent.write, LATE_OUTCOME_MS)
            if self.run is not None:
                self._lease_done.set()  # A renewal under its old id would fail, and abort the run.
                leave = partial(Workflows(self._db).leave_lease_to_steps, self.attempt, self._terms)
                self._write(leave, self.length_ms)
            super().finish(outcome)
        else:
            reason = self.abort_reason if self.note_end_of_body()[1] else None
            self._mark_done.set()
            self._stop_holding()
            self._news = None
            self._write(partial(self._hand_over, sent, outcome, reason), LATE_OUTCOME_MS, in_parts=True)

    @property
    def _has_steps(self) -> bool:
        return bool(self._sent and self._sent.followed) or bool(self._mark and self._mark.record.has_steps)

    @property
    def _terms(self) -> Terms:
        is_exclusive, pool = self.overlap != Overlap.ALLOW, self.attempt.pool
        return Terms(self.length_ms, is_exclusive, self.max_hold_ms, self.attempt.mark_kept_ms, pool)

    def _hand_over(self, sent: SentTasks, outcome: Outcome, aborted: str | None) -> None:
        sent.write()
        name = self._task_name
        if sent.goes_on_as_step:
            name, outcome = None, Outcome(RunStatus.OK, unfollowed=outcome.unfollowed)
        db, attempt, outcome = self._db, self.attempt, as_step_outcome(outcome)
        workflows = Workflows(db)
        Steps(db).end_first(attempt, name, outcome, is_detached=sent.is_detached)
        workflows.hand_over(attempt, self._terms, outcome, planned=self._planned)
        if aborted is not None:
            workflows.abort(attempt.run_id, aborted)
        self._news = workflows.after_step(attempt.run_id, outcome.status)


def as_step_outcome(outcome: Outcome) -> Outcome:
    """A run that has begun is never skipped. If one of its tasks does not run, the work is not done."""
    if outcome.status != RunStatus.SKIPPED:
        return outcome
    return outcome._replace(status=RunStatus.ERROR, error=outcome.reason, reason=None)
