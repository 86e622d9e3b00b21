"""Takes a lease for a block of code, and records how the block ends."""

import socket
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ..errors import LeaseHeld, StoreUnavailable
from ..runs.records import Attempt, Outcome
from ..states import RunStatus, Trigger
from ..ticks.headers import MARK_ONLY
from . import context
from .endings import PutOff
from .execution import Execution
from .lease_handle import Run
from .received import ReceivedMessage, derived_run_id
from .worker import Worker

T = TypeVar("T")


@contextmanager
def hold(
    worker: Worker,
    name: str,
    received: ReceivedMessage | None = None,
    *,
    length_ms: int | None = None,
    default_ms: int | None = None,
    max_hold_ms: int | None = None,
    blocks: dict[str, Execution] | None = None,
) -> Iterator[Run]:
    """`received` is None outside a task. `blocks` has, for each lease, the task's last block that got it."""
    guard = context.guarding.get()
    attempt = _attempt(worker, name, received, guard)
    execution = Execution(worker, attempt, default_ms or worker.db.settings.lease_ms)
    if received is not None:
        execution.secrets = received.secrets
    # On the job's own name, the guard around the block has the start mark and records the outcome.
    records = guard is None or guard.attempt.job_name != name
    try:
        _acquire(
            execution, received, length_ms, max_hold_ms, {} if blocks is None else blocks, records=records
        )
    except BaseException:
        execution.finish(None)  # It may hold the lease, even if only the reply was lost.
        raise
    run = execution.run
    assert run is not None
    run._slot = guard.slot if guard else None

    def end(error: BaseException | None) -> None:
        if guard is not None and not records:
            guard.joined.remove(run)
            if run.aborted:
                guard.inner = run
        execution.end(None, error)

    if guard is not None and not records:
        guard.joined.append(run)
        if (reason := guard.abort_reason) is not None:
            run._abort(reason)
    try:
        execution.begin()
        with context.holding(run):
            yield run
    except BaseException as error:
        end(error)
        raise
    end(None)


def _acquire(
    execution: Execution,
    received: ReceivedMessage | None,
    length_ms: int | None,
    max_hold_ms: int | None,
    blocks: dict[str, Execution],
    *,
    records: bool,
) -> None:
    attempt = execution.attempt
    # If an earlier block of this task could not release the lease, this one takes it over.
    last = blocks.get(attempt.job_name)
    ended = [last.attempt.id] if last is not None and last.is_over else []
    answer = _twice(lambda: execution.acquire(length_ms, max_hold_ms, earlier=ended))
    refusal = answer.refusal(attempt)
    if execution.run is not None:
        blocks[attempt.job_name] = execution
    elif last is not None and answer.is_held_by(last.attempt):
        raise LeaseHeld(refusal)  # By another coroutine of this task, whose record this is.
    elif received is not None and answer.is_held_by_run_of(attempt):
        # A retry, or a redelivery, that came before its own run's last attempt let go.
        marked_by = (context.guarding.get() or execution).attempt.id  # Whatever the lease's name.
        earlier = [*received.earlier, marked_by + MARK_ONLY]
        while not received.put_off(execution.worker.runtime, attempt.job_name, earlier):
            pass
        raise PutOff(refusal)
    if records:
        _twice(lambda: execution.mark(once=False))
    if execution.run is None:
        execution.finish(Outcome(RunStatus.SKIPPED, reason=refusal))
        raise LeaseHeld(refusal)


def _twice(write: Callable[[], T]) -> T:
    try:
        return write()
    except StoreUnavailable:  # Under the same id, so it finds its own write if only the reply was lost.
        return write()


def _attempt(worker: Worker, name: str, received: ReceivedMessage | None, guard: Execution | None) -> Attempt:
    runtime = worker.runtime
    run_id = str(uuid.UUID(int=runtime.random.getrandbits(128), version=4))
    if received is None:
        return Attempt(runtime.random_id(), name, run_id, None, Trigger.MANUAL, None, 0, socket.gethostname())
    headers = received.headers
    task_run_id = guard.attempt.run_id if guard else headers.run_id if headers else received.task_id
    if received.recipient and not guard:
        task_run_id = derived_run_id(task_run_id, received.recipient)
    if headers is not None and headers.job_name == name:
        run_id = task_run_id if headers.step is None else headers.run_id  # A run's steps take turns at it.
    elif not received.is_eager:
        run_id = derived_run_id(name, task_run_id)
    return received.attempt(runtime, name, run_id)
