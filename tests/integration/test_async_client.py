"""`AsyncClient` has the calls of `Client`, and none of them holds up the loop."""

import asyncio
import inspect
import multiprocessing

import pytest

from celery_mongobeat import AsyncClient, Client, ConfigError, InvalidJob, JobNotFound, StoreUnavailable

CALLS = [name for name in dir(Client) if not name.startswith("_") and name != "acting_as"]


@pytest.mark.parametrize("name", CALLS)
def test_each_call_of_the_client_is_there_with_its_signature_and_docstring(name):
    own, clients = getattr(AsyncClient, name), getattr(Client, name)
    assert (inspect.signature(own), own.__doc__) == (inspect.signature(clients), clients.__doc__)
    is_iterated = "Iterator" in str(inspect.signature(clients).return_annotation)
    assert inspect.isasyncgenfunction(own) if is_iterated else inspect.iscoroutinefunction(own)


def test_calls_give_results_and_errors_and_name_their_actor(mongo_url):
    names = [f"job/{number:03}" for number in range(450)]

    async def use():
        async with AsyncClient(url=mongo_url, timeout=30, actor="service") as jobs:
            await jobs.register_many({"name": name, "task": "work", "schedule": "1h"} for name in names)
            assert [job.name async for job in jobs.jobs()] == names
            assert [job.name async for job in jobs.jobs(after=names[0], limit=2)] == names[1:3]
            await asyncio.gather(jobs.acting_as("ann").pause(names[0]), jobs.pause(names[1]))
            assert [(await jobs.job(name)).pauses[0].by for name in names[:2]] == ["ann", "service"]
            with pytest.raises(JobNotFound):
                await jobs.job("nobody")
            with pytest.raises(InvalidJob, match="unknown state"):
                await anext(jobs.jobs(state="asleep"))

    asyncio.run(use())


def test_a_missing_url_raises_at_the_first_call():
    jobs = AsyncClient()
    with pytest.raises(ConfigError, match="mongobeat_url is not set"):
        asyncio.run(jobs.nodes())


def test_the_loop_and_its_executor_go_on_while_calls_wait_for_a_frozen_server(own_mongo):
    async def use():
        jobs = AsyncClient(url=own_mongo.fresh_url(), timeout=120)
        await jobs.register("job", "work", "1h")
        own_mongo.freeze()
        # More than the loop's own executor has threads.
        waiting = [asyncio.create_task(jobs.job("job")) for _ in range(40)]
        waiting.append(asyncio.ensure_future(anext(jobs.jobs())))
        await asyncio.sleep(0)
        assert await asyncio.wait_for(asyncio.to_thread(str, "free"), 30) == "free"
        with pytest.raises(StoreUnavailable):
            await AsyncClient(url=own_mongo.fresh_url(), timeout=0.2).nodes()
        assert not any(call.done() for call in waiting)

        own_mongo.thaw()
        assert {job.name for job in await asyncio.gather(*waiting)} == {"job"}
        await jobs.close()

    asyncio.run(use())


def test_a_client_that_has_been_used_works_after_a_fork(mongo_url):
    jobs = AsyncClient(url=mongo_url, timeout=30)
    asyncio.run(jobs.register("job", "work", "1h"))
    child = multiprocessing.get_context("fork").Process(
        target=lambda: asyncio.run(jobs.pause("job")), daemon=True
    )
    child.start()
    child.join(60)
    assert (child.exitcode, asyncio.run(jobs.job("job")).paused) == (0, True)
    asyncio.run(jobs.close())
