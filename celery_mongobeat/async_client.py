"""`AsyncClient`: the calls of `Client` for asyncio. Each runs the call of a `Client` on a thread."""

import asyncio
import contextvars
import functools
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from itertools import islice
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from .client.client import Client

P = ParamSpec("P")
T = TypeVar("T")

#: As many as the driver has connections, so that in an outage a call seldom waits for others to time out.
_MAX_THREADS = 100
_ITEMS_PER_STEP = 200


@functools.cache
def _threads(pid: int) -> ThreadPoolExecutor:
    """By process, since threads do not survive a fork.

    Not the loop's own executor: it has only a few threads, and the loop looks up host names on them. Calls
    that wait for a frozen MongoDB would stop the service's other connections.
    """
    return ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="mongobeat")


async def _on_a_thread(call: Callable[[], T], context: contextvars.Context) -> T:
    return await asyncio.get_running_loop().run_in_executor(_threads(os.getpid()), context.run, call)


def _awaited(
    call: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @functools.wraps(call)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await _on_a_thread(lambda: call(self._client, *args, **kwargs), contextvars.copy_context())

    return method


def _iterated(
    call: Callable[Concatenate[Client, P], Iterator[T]],
) -> Callable[Concatenate["AsyncClient", P], AsyncIterator[T]]:
    @functools.wraps(call)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        context = contextvars.copy_context()
        items = await _on_a_thread(lambda: call(self._client, *args, **kwargs), context)
        while step := await _on_a_thread(lambda: list(islice(items, _ITEMS_PER_STEP)), context):
            for item in step:
                yield item

    return method


def _with_arguments_of(
    build: Callable[P, Client],
) -> Callable[[Callable[..., None]], Callable[Concatenate["AsyncClient", P], None]]:
    return functools.wraps(Client.__init__)


class AsyncClient:
    """`Client` for asyncio: await each call, and use `async for` over `jobs()`. No call blocks the loop.

    One client serves any number of tasks and loops. A call that is cancelled goes on in its thread, so its
    change may still be made.
    """

    @_with_arguments_of(Client)
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._client = Client(*args, **kwargs)

    register = _awaited(Client.register)
    update = _awaited(Client.update)
    register_many = _awaited(Client.register_many)
    sync = _awaited(Client.sync)
    unregister = _awaited(Client.unregister)
    override = _awaited(Client.override)
    revert = _awaited(Client.revert)

    pause = _awaited(Client.pause)
    resume = _awaited(Client.resume)
    pause_many = _awaited(Client.pause_many)
    resume_many = _awaited(Client.resume_many)
    run_now = _awaited(Client.run_now)
    rerun = _awaited(Client.rerun)
    backfill = _awaited(Client.backfill)
    cancel = _awaited(Client.cancel)
    reset = _awaited(Client.reset)
    release = _awaited(Client.release)

    jobs = _iterated(Client.jobs)
    job = _awaited(Client.job)
    nodes = _awaited(Client.nodes)
    pools = _awaited(Client.pools)
    history = _awaited(Client.history)
    failures = _awaited(Client.failures)
    upcoming = _awaited(Client.upcoming)
    next_runs = _awaited(Client.next_runs)

    close = _awaited(Client.close)

    def acting_as(self, name: str | None) -> Self:
        """As `Client.acting_as`. It does no I/O, so it is not awaited."""
        other = copy(self)
        other._client = self._client.acting_as(name)
        return other

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()
