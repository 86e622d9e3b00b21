"""Lets each scheduled run start once, under its overlap policy. `runs/admission.py` makes the choice."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from celery.exceptions import Ignore, SoftTimeLimitExceeded

from ..errors import LeaseHeld, StoreUnavailable
from ..log import fields, logger
from ..runs.admission import CANCEL_REASON, Action, Admission, decide, has_begun
from ..runs.records import Outcome
from ..states import Overlap, RunStatus
from ..text import printable
from ..ticks.headers import MARK_ONLY, TickHeaders
from ..timing import LAPSE_GRACE_MS, QUICK_FAILURE_MS
from . import context
from .execution import Execution
from .received import ReceivedMessage, put_off_seconds
from .steps.first_task import FirstTask
from .steps.step import StepExecution
from .worker import Worker


class Dropped(Ignore):  # type: ignore[misc]
    """The message is a copy."""

    def __init__(self, run_is_over: bool) -> None:
        super().__init__(run_is_over)
        self.run_is_over = run_is_over


def admit(worker: Worker, received: ReceivedMessage) -> FirstTask | StepExecution:
    """Return if the run may start. Raise `Ignore` if the message is a copy, is skipped, or was put off.

    Raise `LeaseLost` for a step of a run that is aborted.
    """
    headers, runtime, earlier = received.headers, worker.runtime, list(received.earlier)
    assert headers is not None
    arrived, may_repeat = runtime.uptime(), True
    while True:
        # A new attempt each time: a put-off message that failed may have gone out, naming the last one.
        begin = FirstTask.for_guard if headers.step is None else StepExecution
        execution = begin(worker, received, headers, arrived)
        execution.secrets = received.secrets
        try:
            if _carry_out(_ask(worker, execution, headers, earlier), execution, len(earlier)):
                return execution
            may_repeat = False
        except (StoreUnavailable, SoftTimeLimitExceeded) as error:
            # A lost reply is worth one more try, as long as that leaves the body most of its time.
            quick = min([QUICK_FAILURE_MS / 1000, *(limit / 8 for limit in received.time_limits_seconds)])
            may_repeat = may_repeat and runtime.uptime() - arrived < quick and not worker.outage.is_on
            if not may_repeat:
                worker.outage.note(error)
                execution.withdraw_mark_later()
                extra = fields(headers.job_name, headers.tick)
                log = logger.warning if worker.outage.refusals.is_news(error) else logger.debug
                log("Put off a run of %r: %s", headers.job_name, error, extra=extra)
            if execution.run is not None or execution.slot is not None:
                execution.finish(None)
        except BaseException:
            execution.finish(None)  # Or a lease that it has just got would be renewed for ever.
            raise
        earlier.append(execution.attempt.id)
        at_least_seconds = worker.outage.countdown_seconds
        if not may_repeat and received.put_off(runtime, headers.job_name, earlier, at_least_seconds):
            raise Ignore
        may_repeat = False


def run_body(execution: Execution, body: Callable[[], Any]) -> Any:
    """Run the body of an admitted run. If it returns, the caller must call `execution.end_task`."""
    token = context.guarding.set(execution)
    try:
        execution.begin()
        with context.holding(execution.run) if execution.run else nullcontext():
            result = body()
        execution.note_end_of_body()
    except BaseException as error:
        execution.end_task(None, error)
        raise
    finally:
        context.guarding.reset(token)
    return result


def _ask(worker: Worker, execution: Execution, headers: TickHeaders, earlier: list[str]) -> Admission:
    """Write the start mark, and take the lease and the pool's slot if the run needs them."""
    worker.outage.raise_if_on()
    marks = [each.removesuffix(MARK_ONLY) for each in earlier]
    mark = execution.mark(earlier=marks)
    decision = decide(execution.attempt, execution.overlap, mark)
    while decision.action is Action.TAKE_LAPSED_MARK:
        # After an outage every heartbeat has lapsed. Give a worker that is alive the time to say so.
        worker.runtime.sleep(min(LAPSE_GRACE_MS / 1000, execution.patience_seconds()))
        mark = execution.mark(earlier=marks, take_lapsed=True)
        decision = decide(execution.attempt, execution.overlap, mark)
    is_new = mark.record.attempt == execution.attempt.id and not has_begun(execution.attempt, mark)
    if is_new and headers.cancels is not None and execution.is_cancelled(headers.cancels):
        return Admission(Action.SKIP, CANCEL_REASON)
    if decision.action is Action.START and isinstance(execution, StepExecution):
        decision = execution.join(earlier)
    if decision.action is Action.TAKE_LEASE:
        replaceable = execution.overlap == Overlap.REPLACE
        resumes = execution.overlap == Overlap.SKIP and has_begun(execution.attempt, mark)
        answer = execution.acquire(
            headers.lease_ms, None, earlier=earlier, replaceable=replaceable, resumes=resumes
        )
        decision = decide(execution.attempt, execution.overlap, mark, answer)
    if decision.action is Action.START and not execution.hold_slot(put_off_seconds(len(earlier) + 1)):
        return Admission(
            Action.PUT_OFF, f"its slot of the pool {headers.pool!r} has lapsed, and none is free"
        )
    return decision


def _carry_out(decision: Admission, execution: Execution, times_put_off: int) -> bool:
    """True to start, and False to put the message off."""
    job, reason = execution.attempt.job_name, decision.reason
    extra = fields(job, execution.attempt.tick)
    match decision.action:
        case Action.START:
            return True
        case Action.DROP:
            logger.info("Dropped a copy of a run of %r.", job, extra=extra)
            raise Dropped(decision.run_is_over)
        case Action.PUT_OFF:
            reserve_for_ms = execution.length_ms + round(put_off_seconds(times_put_off + 1) * 1000)
            execution.finish(
                Outcome(RunStatus.QUEUED, reason=f"it waits, as {reason}", reserve_for_ms=reserve_for_ms)
            )
            logger.info("Put off a run of %r: %s.", job, printable(reason), extra=extra)
            return False
        case Action.ABORT:
            execution.give_up(reason)
        case _:
            execution.finish(Outcome(RunStatus.SKIPPED, reason=reason))
            logger.info("Skipped a run of %r: %s.", job, printable(reason), extra=extra)
    raise LeaseHeld(reason)
