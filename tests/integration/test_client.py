"""The changes that `Client` makes, on a real MongoDB."""

import dataclasses
import multiprocessing
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from celery.schedules import crontab, schedule, solar
from pymongo import MongoClient

from celery_mongobeat import Client, InvalidJob, JobExists, JobNotFound, StoreUnavailable
from harness import ReplicaSet

LATER = datetime(2100, 1, 1, tzinfo=UTC)


@pytest.fixture
def database(mongo_url):
    with MongoClient(mongo_url) as connection:
        yield connection.get_default_database()


def dump(database):
    return [list(database[name].find()) for name in ("cron_lock", "cron_run")]


def test_a_job_comes_back_with_its_arguments_and_options(client):
    args = [datetime.now(UTC), Decimal("1.10"), uuid.uuid4()]
    kwargs = {"a.b": {"$set": "$rev"}}
    job = client.register(
        "job",
        "app.task",
        "0 8 * * mon",
        args=args,
        kwargs=kwargs,
        options={"queue": "slow"},
        timezone="asia/tokyo",
        overlap="wait",
        catchup="all",
        lease_seconds=30,
        max_hold="1h",
        deadline=60,
        jitter=timedelta(seconds=5),
        start_at=LATER,
        end_at=LATER + timedelta(days=30),
    )
    assert job == client.job("job")
    assert (job.args, job.kwargs, job.options) == (args, kwargs, {"queue": "slow"})
    assert (job.timezone, job.overlap, job.catchup, job.lease_seconds) == ("Asia/Tokyo", "wait", "all", 30)
    assert [each.total_seconds() for each in (job.max_hold, job.deadline, job.jitter)] == [3600, 60, 5]
    assert client.next_runs("job", 99) == [datetime(2100, 1, day, 23, tzinfo=UTC) for day in (3, 10, 17, 24)]
    with pytest.raises(dataclasses.FrozenInstanceError):
        job.name = "other"


@pytest.mark.parametrize(
    ("when", "gap"),
    [
        (90, timedelta(seconds=90)),
        (timedelta(hours=5), timedelta(hours=5)),
        (schedule(0.25), timedelta(seconds=0.25)),
        (crontab(minute=0, hour=3), timedelta(days=1)),
        ("@Weekly", timedelta(days=7)),
        ("1h 30m", timedelta(minutes=90)),
    ],
    ids=str,
)
def test_every_kind_of_schedule_is_stored(client, when, gap):
    client.register("job", "app.task", when)
    first, second = client.next_runs("job", 2)
    assert second - first == gap
    assert client.register_many([{"name": "job", "task": "app.task", "schedule": when}]).unchanged == 1


def test_a_stored_crontab_keeps_celerys_and(client):
    client.register("job", "app.task", crontab(minute=0, hour=0, day_of_month=13, day_of_week="fri"))
    assert {(tick.day, tick.weekday()) for tick in client.next_runs("job")} == {(13, 4)}


def test_last_run_at_carries_a_cadence_over(client):
    last = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=1)
    job = client.register("job", "app.task", timedelta(days=1), last_run_at=last)
    assert job.next_run == last + timedelta(days=1)


@pytest.mark.parametrize(
    "name", ["a.b", "$where", "請求/月次", "a:b", " padded ", "nul\0", "x" * 1000], ids=len
)
def test_any_text_is_a_name(client, name):
    client.register(name, "app.task", "1h")
    client.pause(name)
    assert [(job.name, job.state) for job in client.jobs(prefix=name[:2])] == [(name, "paused")]
    assert [entry.job for entry in client.history(name)] == [name]


def test_namespaces_do_not_see_each_other(client, mongo_url):
    client.register("job", "app.task", "1h")
    with Client(url=mongo_url, namespace="defaul", timeout=30) as other:
        assert list(other.jobs()) == []
        other.register("job", "other.task", "1m")
        other.unregister("job", purge=True)
    assert client.job("job").task == "app.task"


def test_the_same_definition_and_a_refused_call_change_nothing(client, database):
    client.register("job", "app.task", 60, kwargs={"a": 1, "b": 2})
    before = dump(database)
    client.register("job", "app.task", timedelta(minutes=1), kwargs={"b": 2, "a": 1}, paused=True)
    client.resume("job")
    refusals = [
        (JobExists, lambda: client.register("job", "app.task", 61)),
        (InvalidJob, lambda: client.register("job", "app.task", "1M", replace=True)),
        (InvalidJob, lambda: client.register("job", "app.task", 60, args=[object()], replace=True)),
        (InvalidJob, lambda: client.register("new", "app.task", solar("sunset", 0, 0))),
        (InvalidJob, lambda: client.backfill("job", LATER, LATER + timedelta(days=1))),
        (JobNotFound, lambda: client.pause("new")),
        (JobNotFound, lambda: client.run_now("new")),
        (JobNotFound, lambda: client.unregister("new", purge=True)),
        (JobNotFound, lambda: client.release("new", force=True)),
    ]
    for error, call in refusals:
        with pytest.raises(error):
            call()
    assert dump(database) == before


def test_an_unknown_name_suggests_the_nearest(client):
    client.register("invoices", "app.task", "1h")
    with pytest.raises(JobNotFound, match="did you mean 'invoices'"):
        client.pause("Invoice")


def test_replace_keeps_the_pause_and_history_shows_each_change(client):
    client.register("job", "app.task", "1h")
    client.pause("job")
    job = client.register("job", "app.task", "2h", args=[1], replace=True)
    assert (job.state, job.schedule, job.args) == ("paused", "2h", [1])
    client.resume("job")
    client.unregister("job")
    history = client.history("job")
    assert sorted(entry.status for entry in history) == ["changed", "paused", "resumed", "unregistered"]
    assert "schedule from 1h to 2h" in [entry.reason for entry in history]


def test_unregister_erases_the_arguments_and_purge_the_history(client, database):
    client.register("job", "app.task", "1h", args=["confidential"])
    client.unregister("job")
    assert "confidential" not in repr(dump(database))
    assert list(client.jobs()) == []
    assert client.history("job")
    client.unregister("job", purge=True)
    assert client.history("job") == []


def test_only_a_tombstone_is_ever_swept(client, database):
    client.register("job", "app.task", "1h")
    client.unregister("job")
    assert "expiresAt" in database.cron_lock.find_one()
    client.register("job", "app.task", "1h", paused=True)
    assert "expiresAt" not in database.cron_lock.find_one()


def test_register_many_stores_the_good_and_names_the_bad(client):
    client.register("taken", "app.task", "1h")
    good = [{"name": f"job-{n:04}", "task": "app.task", "schedule": "1h"} for n in range(2100)]
    bad = [{**good[0], "name": "taken", "schedule": "2h"}, {**good[0], "name": "odd", "jiter": 1}, None]
    result = client.register_many(iter([*bad, good[0], *good, {**good[1], "args": [1], "replace": True}]))
    assert (result.created, result.unchanged, result.replaced) == (2100, 1, 1)
    assert {name: type(error) for name, error in result.failures.items()} == {
        "taken": JobExists,
        "odd": InvalidJob,
        "#3": InvalidJob,
    }
    assert [job.name for job in client.jobs(prefix="job-")] == [job["name"] for job in good]


def test_concurrent_registers_of_one_name_give_one_job(client):
    def attempt(n):
        jobs = [{"name": f"job-{k}", "task": "app.task", "schedule": "1h", "args": [n]} for k in range(50)]
        return client.register_many(jobs)

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(attempt, range(8)))
    for job in client.jobs():
        assert [n for n, result in enumerate(results) if job.name not in result.failures] == job.args
    assert sum(result.created for result in results) == 50


def test_a_client_works_on_both_sides_of_a_fork(client):
    client.register("before", "app.task", "1h")
    child = multiprocessing.get_context("fork").Process(target=client.register, args=("child", "app.task", 5))
    child.start()
    child.join(60)
    assert [job.name for job in client.jobs()] == ["before", "child"]


def test_requests_show_as_pending_until_a_node_sends_them(client):
    client.register("job", "app.task", "@daily", timezone="America/New_York", paused=True)
    result = client.run_now("job")
    assert (result.acquired, result.reason, uuid.UUID(result.task_id).version) == (True, None, 5)
    assert client.backfill("job", datetime(2020, 3, 1, tzinfo=UTC), datetime(2020, 4, 1, tzinfo=UTC)) == 31
    pending = {send.trigger: send for send in client.job("job").pending}
    assert (pending["manual"].count, pending["backfill"].count) == (1, 31)
    assert pending["backfill"].tick == datetime(2020, 3, 1, 5, tzinfo=UTC)


def test_building_a_client_needs_no_server_and_a_call_keeps_its_timeout(own_mongo):
    own_mongo.freeze()
    with Client(url=own_mongo.fresh_url(), timeout=0.5) as client:
        began = time.monotonic()
        with pytest.raises(StoreUnavailable):
            client.register("job", "app.task", "1h")
        assert time.monotonic() - began < 5


def test_a_pause_that_a_failover_could_undo_is_never_reported_as_done():
    with ReplicaSet() as servers, Client(url=(url := f"{servers.fresh_url()}&w=1"), timeout=60) as patient:
        patient.register("job", "app.task", "1h")
        patient.register("paused", "app.task", "1h", paused=True)
        primary = servers.primary()
        first, second = (member for member in servers.members if member is not primary)
        with (
            first.fail_point(name="stopReplProducer"),
            second.fail_point(name="stopReplProducer"),
            Client(url=url, timeout=1) as client,
        ):
            for _ in range(2):  # The second call finds the first one's write on the primary.
                with pytest.raises(StoreUnavailable):
                    client.pause("job")
            for call in (client.resume, client.pause):  # Here the majority still sees the old pause.
                with pytest.raises(StoreUnavailable):
                    call("paused")
        patient.pause("job")
        assert patient.job("job").state == "paused"
