"""`lease()`: one holder at a time, across the cluster."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from celery import current_app

from ..celery_compat.tasks import innermost_task, worker_request, worker_task
from ..errors import InvalidJob, LeaseHeld
from ..jobs.checks import check_name, checked, positive_duration
from ..jobs.declared import read_schedule
from ..jobs.definition import Definition
from ..schedules import to_ms
from ..settings import lease_length
from ..ticks.headers import read_tick_headers
from . import context
from .apps import received_message, sending_worker, worker_for
from .execution import Execution
from .lease_block import hold
from .lease_handle import Run

Duration = float | timedelta | str


class _Declarations(NamedTuple):
    by_name: Mapping[str, Definition]
    by_task: Mapping[str, str | None]  # None if several jobs run the task.


_declarations: WeakKeyDictionary[Any, _Declarations] = WeakKeyDictionary()
#: For each request, the last block that got each lease.
_blocks: WeakKeyDictionary[Any, dict[str, Execution]] = WeakKeyDictionary()


@contextmanager
def lease(
    name: str | None = None, *, seconds: Duration | None = None, max_hold: Duration | None = None
) -> Iterator[Run]:
    """Hold a lease for the length of the block, and record how the block ends.

    `name` defaults to the job that sent the task; for a task called by hand, to the one declared job that
    runs it, else the task's name. A step joins its run's lease, unless its task is another declared job's.
    `seconds` and `max_hold` default to the job's options.

    Raises `LeaseHeld` if someone else holds it, and `StoreUnavailable` if MongoDB does not say.
    Inside a block that holds the same lease, it gives the same run.
    """
    task = innermost_task()
    app = task.app if task is not None else current_app._get_current_object()
    name = _default_name(task, app) if name is None else check_name(name)
    length_ms = None if seconds is None else checked(name, "seconds", lease_length, seconds)
    max_hold_ms = None if max_hold is None else checked(name, "max_hold", positive_duration, max_hold)
    if name in context.pretended_taken.get():
        raise LeaseHeld(f"the lease {name!r} is held")
    if (run := context.held.get().get(name)) is not None:
        yield run
    elif (tick := context.pretended.get()) is not None:
        with context.holding(Run(name, 1, to_ms(tick.scheduled_at))) as run:
            yield run
    else:
        with _hold(app, name, length_ms, max_hold_ms) as run:
            yield run


def _hold(app: Any, name: str, length_ms: int | None, max_hold_ms: int | None) -> AbstractContextManager[Run]:
    task, declared = worker_task(), _declared(app).by_name.get(name)
    request = None if task is None else worker_request(task)
    received = None if task is None else received_message(task.app, task, request)
    if received is not None and received.headers and received.headers.step and not context.guarding.get():
        received = replace(received, headers=None)  # Without the guard, a step is no part of its run.
    # A job's lease is on the job's row. Any other is shared by the workers of this app's own namespace.
    if received is not None and received.headers is not None and received.headers.job_name == name:
        worker = sending_worker(app, received)
    else:
        worker = worker_for(app)
    return hold(
        worker,
        name,
        received,
        length_ms=length_ms,
        default_ms=declared.lease_ms if declared else None,
        max_hold_ms=max_hold_ms or (declared.max_hold_ms if declared else None),
        blocks=None if request is None else _blocks.setdefault(request, {}),
    )


def _default_name(task: Any, app: Any) -> str:
    if (tick := context.current_tick()) is not None and not _is_step_of_its_own(app):
        return tick.job
    if task is None:
        raise InvalidJob("lease() needs a name when it is used outside a task")
    return _declared(app).by_task.get(task.name) or str(task.name)


def _is_step_of_its_own(app: Any) -> bool:
    """Whether the running task is a step that keeps the lease that it has when it is called by hand."""
    task = worker_task()
    headers = None if task is None else read_tick_headers(worker_request(task))
    if headers is None or headers.step is None:
        return False
    its_job = _declared(app).by_task.get(task.name)
    return context.guarding.get() is None or its_job not in (None, headers.job_name)


def _declared(app: Any) -> _Declarations:
    if app not in _declarations:
        zone = worker_for(app).db.settings.timezone
        jobs = read_schedule(app.conf.beat_schedule or {}, zone, guarded=True)
        by_name = {name: job.definition for name, job in jobs.items() if job.definition}
        by_task: dict[str, str | None] = {}
        for name, definition in by_name.items():
            by_task[definition.task] = None if definition.task in by_task else name
        _declarations[app] = _Declarations(by_name, by_task)
    return _declarations[app]
