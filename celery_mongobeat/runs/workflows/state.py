"""What is known of a workflow, and how its run stands. No I/O. Times are MongoDB's, in milliseconds."""

from collections.abc import Mapping
from typing import NamedTuple

from ...states import FAILED_RUNS, RunStatus
from ...timing import START_MARK_MIN_MS
from ..records import Attempt, Outcome, Record

REACHED_MAX_HOLD = "it reached max_hold"
LEASE_GONE = "it was released, replaced or deleted"
#: In a run's counts: the steps of a declared workflow that Celery has not sent yet.
PENDING = "pending"
WAITING = (RunStatus.QUEUED, RunStatus.RETRYING)
OPEN = (RunStatus.RUNNING, *WAITING)


class Terms(NamedTuple):
    """What a run has started under. Each step's message carries them, so any step can open the workflow."""

    length_ms: int  # Of its lease, and of a heartbeat.
    is_exclusive: bool  # It holds its job's lease.
    max_hold_ms: int | None = None
    kept_ms: int = START_MARK_MIN_MS  # How long the steps' start marks outlast it.
    pool: str | None = None


class Step(NamedTuple):
    """A task that a run has sent, and follows."""

    id: str
    task: str
    queue: str
    delay_ms: int = 0  # Its countdown.


class Workflow(NamedTuple):
    """A run's record, once the run has steps."""

    record: Record
    terms: Terms
    now: int
    holder: str  # Of the lease, which all the steps share.
    rev: int = 0  # Grows when a step starts, so that nobody ends the run by what they saw before.
    is_closed: bool = False
    aborted: str | None = None  # Why.
    aborted_at: int = 0
    held_until: int = 0  # Its first task fell silent, and may trust the lease until then.
    planned: int = 0  # How many steps a declared workflow has.
    is_stalled: bool = False
    counted_at: int = 0  # When a node last counted the steps of a large run.
    is_first_lost: bool = False  # It was handed over for a first task that had died or fallen silent.
    is_restarted: bool = False  # Its first task has had an earlier attempt, which may have sent steps.

    @property
    def attempt(self) -> Attempt:
        """That of its first task, which stands for the run on its record."""
        return self.record.as_attempt()._replace(mark_kept_ms=self.terms.kept_ms, pool=self.terms.pool)

    @property
    def time_left_ms(self) -> float:
        limit_ms = self.terms.max_hold_ms
        return float("inf") if limit_ms is None else (self.record.started or 0) + limit_ms - self.now

    @property
    def has_lost_its_first_task(self) -> bool:
        """Whether that task is gone, and has not handed the run over to its steps."""
        record = self.record
        if record.is_handed_over or record.status in WAITING:
            return False
        return record.ended is not None or (record.status == RunStatus.LOST and record.alive_until is None)

    @property
    def is_first_at_work(self) -> bool:
        record = self.record
        return not (record.is_handed_over or record.status in WAITING or self.has_lost_its_first_task)

    @property
    def may_lack_its_lease(self) -> bool:
        """Whether the lease may have gone with an attempt at the first task. That does not abort the run."""
        if not self.terms.is_exclusive or self.aborted is not None or self.time_left_ms <= 0:
            return False
        if self.record.is_handed_over:
            return self.is_first_lost
        return self.is_restarted or not self.is_first_at_work

    def may_share_lease(self, holder: str | None) -> bool:
        """Not the lease of an attempt that has ended without a hand-over, which is about to be released."""
        is_ending = holder == self.record.attempt and not (
            self.record.is_handed_over or self.is_first_at_work
        )
        return holder == self.holder and not is_ending


class WaitingStep(NamedTuple):
    task: str
    queue: str
    since: int


class StepFailure(NamedTuple):
    at: int
    outcome: Outcome


class StepSummary(NamedTuple):
    counts: Mapping[str, int]  # By status, without Celery's own helpers.
    running: int = 0
    waiting: int = 0
    polling: int = 0  # Open `chord_unlock` tasks. They are in neither of the two above.
    unfollowed: int = 0
    is_detached: bool = False  # A chain or a chord goes on through a task that is not followed.
    failure: StepFailure | None = None  # The first.


class Standing(NamedTuple):
    outcome: Outcome
    is_over: bool
    counts: Mapping[str, int]


def standing_of(workflow: Workflow, steps: StepSummary) -> Standing:
    is_over, outcome = _is_over(workflow, steps), Outcome(RunStatus.RUNNING)
    if steps.failure and (workflow.aborted is None or steps.failure.at < workflow.aborted_at):
        outcome = steps.failure.outcome
    elif workflow.aborted is not None:
        outcome = Outcome(RunStatus.ABORTED, error=f"LeaseLost: the run is aborted: {workflow.aborted}")
    elif is_over:
        outcome = Outcome(RunStatus.OK)
    counts = dict(steps.counts)
    if is_over and workflow.aborted is not None:  # A worker refuses each of these when it comes.
        refused = sum(counts.pop(status, 0) for status in WAITING)
        counts[RunStatus.ABORTED] = counts.get(RunStatus.ABORTED, 0) + refused
    elif not is_over and outcome.status not in FAILED_RUNS:
        counts[PENDING] = workflow.planned - sum(counts.values())
    return Standing(outcome, is_over, {str(status): count for status, count in counts.items() if count > 0})


def _is_over(workflow: Workflow, steps: StepSummary) -> bool:
    is_at_work = steps.running or not workflow.record.is_handed_over or workflow.now < workflow.held_until
    if workflow.aborted is not None:
        # A step that hangs on has seen its abort flag by now, since it could renew the lease no more.
        return not is_at_work or workflow.now >= workflow.aborted_at + workflow.terms.length_ms
    # `chord_unlock` polls for ever if a member is lost, or is with workers that never report.
    awaits_chord = steps.polling and not (steps.failure or steps.is_detached)
    return not (is_at_work or steps.waiting or awaits_chord)
