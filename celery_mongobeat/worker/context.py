"""What the code of a task is running inside: its tick, its leases and its guard.

Context variables belong to a thread, a greenlet or a coroutine, so no two runs share them.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

from ..celery_compat.tasks import worker_request, worker_task
from ..ticks.headers import Tick, read_tick_headers
from .execution import Execution
from .lease_handle import Run

#: The leases that this task holds, by name.
held: ContextVar[Mapping[str, Run]] = ContextVar("mongobeat_held", default=MappingProxyType({}))
#: The guard's record of this task.
guarding: ContextVar[Execution | None] = ContextVar("mongobeat_guarding", default=None)
#: Under `testing`: the tick to report. No lease then goes to MongoDB.
pretended: ContextVar[Tick | None] = ContextVar("mongobeat_pretended", default=None)
#: Under `testing`: the names of the leases that someone else is to seem to hold.
pretended_taken: ContextVar[frozenset[str]] = ContextVar("mongobeat_pretended_taken", default=frozenset())


def current_tick() -> Tick | None:
    """The tick that the running task was sent for, or None if no scheduler sent it. No I/O."""
    if (tick := pretended.get()) is not None:
        return tick
    task = worker_task()
    headers = None if task is None else read_tick_headers(worker_request(task))
    return headers.public() if headers else None


@contextmanager
def holding(run: Run) -> Iterator[Run]:
    token = held.set({**held.get(), run.name: run})
    try:
        yield run
    finally:
        held.reset(token)
