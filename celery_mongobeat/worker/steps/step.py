"""The attempt at a step: it starts once, shares its run's lease, and may be the one that ends the run."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from celery.exceptions import Ignore

from ...celery_compat.canvas import UNLOCK, is_in_a_chord
from ...errors import LeaseLost, StoreUnavailable
from ...runs.admission import Action, Admission
from ...runs.leases import Leases
from ...runs.records import Attempt, Outcome
from ...runs.workflows.records import Workflows
from ...runs.workflows.state import LEASE_GONE, REACHED_MAX_HOLD, Step, Terms, Workflow
from ...runs.workflows.steps import StepMarks
from ...states import FAILED_RUNS, Follow, Overlap, RunStatus
from ...ticks.headers import TickHeaders
from ...timing import LATE_OUTCOME_MS, STEP_KEPT_MS
from ..execution import Execution
from ..heartbeats import keep_lease, own_deadline
from ..lease_handle import Run
from ..received import ReceivedMessage
from ..worker import Worker
from .first_task import as_step_outcome
from .sending import SentTasks

_START = Admission(Action.START)


class StepExecution(Execution):
    """Its attempt's `run_id` is the step's id, under which it has its start mark."""

    def __init__(
        self, worker: Worker, received: ReceivedMessage, headers: TickHeaders, arrived: float
    ) -> None:
        assert headers.step is not None
        of_run = received.attempt(worker.runtime, headers.job_name, headers.run_id)
        attempt = of_run._replace(run_id=headers.step.id, mark_kept_ms=STEP_KEPT_MS)
        super().__init__(worker, attempt, headers.lease_ms or worker.db.settings.lease_ms)
        self._time_limits = [arrived + limit for limit in received.time_limits_seconds]
        self._headers, self._of_run, self._workflows = headers, of_run, Workflows(worker.db)
        self._marks: StepMarks = step_marks(worker, received)
        is_exclusive = headers.overlap != Overlap.ALLOW
        self._terms = Terms(
            self.length_ms, is_exclusive, headers.max_hold_ms, of_run.mark_kept_ms, headers.pool
        )
        self._polls = received.task_name == UNLOCK
        self._sent: SentTasks | None = None
        self._joined_at: float | None = None  # The uptime, once the step is a part of an open run.
        self._follows = True
        self._is_in_a_chord = False

    # Before the body.

    def join(self, earlier: Sequence[str]) -> Admission:
        """Once it has its start mark. So whoever ends the run either sees this step, or is seen by it."""
        with self._db.call(self.patience_seconds(1.0)):
            workflow = self._workflows.join(self._of_run.run_id, self._terms)
            if workflow is not None and self._must_retake_lease(workflow):
                if workflow.is_first_at_work:
                    return Admission(Action.PUT_OFF, "its run's first task has yet to get the lease again")
                if (refusal := self._retake_lease(earlier)) is not None:
                    return refusal
                workflow = self._workflows.reopen(workflow, self.attempt.id) or workflow
            if workflow is None or workflow.record.status == RunStatus.OK:
                self._follows = False  # No run waits for it, so it is a task like any other.
                return _START
            reason = self._share_lease(workflow)
        # `chord_unlock` is what calls the errbacks of a chord whose members were refused.
        return _START if reason is None or self._polls else Admission(Action.ABORT, reason)

    @property
    def _pool_attempt(self) -> Attempt | None:
        """The slot is the run's, and only for as long as the run lasts."""
        return None if self.flag is None else self._of_run

    def watch_sends(self, task: Any, headers: TickHeaders) -> SentTasks:
        of_run = headers if self._follows else headers._replace(follow=Follow.TASK)
        self._sent = SentTasks(self.worker, task, of_run, f"{self.attempt.run_id}:{self.attempt.retries}")
        self._is_in_a_chord = is_in_a_chord(task.request)
        return self._sent

    def give_up(self, reason: str) -> None:
        """The step fails in Celery, so that its chord ends and its errbacks are called."""
        self.flag = Run(self.attempt.job_name, 0, self.attempt.tick, runtime=self._runtime)
        self.flag._abort(reason)
        error = self.flag._error()
        self.end(None, error)
        raise error

    def begin(self) -> None:
        self._began_at = self._runtime.uptime()
        self._runtime.spawn("step", self._keep_alive)

    def _must_retake_lease(self, workflow: Workflow) -> bool:
        """Whether the run was given up as failed, or its lease has gone with its first task."""
        if self._polls:
            return False
        if workflow.is_closed:
            return workflow.record.status in FAILED_RUNS and workflow.aborted is None
        return workflow.may_lack_its_lease and not workflow.may_share_lease(
            Leases(self._db).holder_for_run(self._of_run)
        )

    def _retake_lease(self, earlier: Sequence[str]) -> Admission | None:
        if not self._terms.is_exclusive:
            return None
        attempt, replaceable = self._of_run, self._headers.overlap == Overlap.REPLACE
        answer = Leases(self._db).acquire(
            attempt, self.length_ms, self.length_ms, earlier=earlier, replaceable=replaceable, resumes=True
        )
        if answer.is_held_by(attempt):
            return None
        if replaceable and answer.replaced_before > (attempt.tick or 0):
            return Admission(Action.ABORT, "a later tick replaced it")
        return Admission(Action.PUT_OFF, answer.refusal(attempt))

    def _share_lease(self, workflow: Workflow) -> str | None:
        """Sets the abort flag up. Returns why the run is aborted, if it is."""
        asked = self._marked_at  # The lease must not outlast the step's heartbeat, by which it is found lost.
        if (token := self._workflows.keep_alive(workflow)) is None:
            return _why_aborted(workflow)
        expires = own_deadline(asked, self.length_ms) if self._terms.is_exclusive else float("inf")
        if self._runtime.uptime() >= expires:
            raise StoreUnavailable("MongoDB is unavailable: it took longer to answer than the lease lasts")
        self.flag = Run(
            self.attempt.job_name,
            token,
            self.attempt.tick,
            runtime=self._runtime,
            expires=expires,
            limit=self._runtime.uptime() + workflow.time_left_ms / 1000,
            on_abort=self._announce_abort,
        )
        self.run, self._joined_at = self.flag if self._terms.is_exclusive else None, asked
        return None

    # During the body.

    def _keep_alive(self) -> None:
        if self.flag is None or self._joined_at is None:
            self._keep_mark()
            return
        keep_lease(self.flag, self.length_ms, self._joined_at, self._mark_done, self._renew, self._may_go_on)
        if not self._mark_done.is_set() and (reason := self.abort_reason) is not None:
            with suppress(StoreUnavailable):  # A node finds out too, and so does the step's end.
                self._workflows.abort(self._of_run.run_id, reason)
                self._workflows.after_step(self._of_run.run_id, RunStatus.ABORTED)

    def _renew(self) -> bool:
        self._marks.heartbeat(self.attempt, self.length_ms)
        workflow = self._workflows.read(self._of_run.run_id)
        if workflow is None or workflow.is_closed:
            return self._outlives(workflow)
        return self._workflows.keep_alive(workflow) is not None or self._stop(workflow)

    def _may_go_on(self) -> bool:
        workflow = self._workflows.read(self._of_run.run_id)
        if workflow is None or workflow.is_closed:
            return self._outlives(workflow)
        if workflow.aborted is not None:
            return self._stop(workflow)
        return not self._terms.is_exclusive or Leases(self._db).holder_for_run(self._of_run) is not None

    def _stop(self, workflow: Workflow) -> bool:
        """Abort with the run's reason. By MongoDB's clock, `max_hold` comes just before the flag's limit."""
        if self.flag is not None and not self._mark_done.is_set():
            self.flag._abort(_why_aborted(workflow))
        return False

    def _outlives(self, workflow: Workflow | None) -> bool:
        """Whether to go on though the run was purged, or ended while this step was taken for lost."""
        return not self._terms.is_exclusive and (workflow is None or workflow.aborted is None)

    # After the body.

    def outcome_of(self, error: BaseException | None, lost: LeaseLost | None) -> Outcome:
        outcome = super().outcome_of(error, lost)
        has_continued = self._sent is not None and self._sent.has_continued
        if (
            outcome.status == RunStatus.OK
            and isinstance(error, Ignore)
            and self._is_in_a_chord
            and not has_continued
        ):
            return Outcome(RunStatus.ERROR, error="it raised Ignore, so its chord never gets to its body")
        return outcome

    @property
    def _reserve_for_ms(self) -> int | None:
        return 0  # A retry adds its countdown, which gives the time at which the step is due again.

    def finish(self, outcome: Outcome | None) -> None:
        aborted = self.abort_reason if outcome and self.note_end_of_body()[1] and not self._polls else None
        self._mark_done.set()
        self._stop_holding()
        self._news = None
        if outcome is not None and self._started is not None:
            self._write(
                partial(self._record, as_step_outcome(outcome), aborted), LATE_OUTCOME_MS, in_parts=True
            )

    def _record(self, outcome: Outcome, aborted: str | None) -> None:
        sent, run_id = self._sent, self._of_run.run_id
        if sent is not None:
            sent.write()
            outcome = outcome._replace(unfollowed=sent.unfollowed)
        if not self._follows:  # Its job may have been purged.
            outcome = outcome._replace(error=None, traceback=None)
        if aborted is not None:
            self._workflows.abort(run_id, aborted)
        self._marks.finish(self.attempt, outcome, is_detached=sent is not None and sent.is_detached)
        self._news = self._workflows.after_step(run_id, outcome.status)


def step_marks(worker: Worker, received: ReceivedMessage) -> StepMarks:
    headers = received.headers
    assert headers is not None
    assert headers.step is not None
    return StepMarks(worker.db, headers.run_id, Step(headers.step.id, received.task_name, headers.step.queue))


def _why_aborted(workflow: Workflow) -> str:
    return workflow.aborted or (REACHED_MAX_HOLD if workflow.time_left_ms <= 0 else LEASE_GONE)
