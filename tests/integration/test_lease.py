"""`lease()` against a real MongoDB. An app stands for a worker: each has its own connections."""

import asyncio
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pytest
from celery import Celery, _state
from celery.exceptions import Ignore
from pymongo import MongoClient

from celery_mongobeat import Client, LeaseHeld, LeaseLost, StoreUnavailable, lease, signals
from celery_mongobeat.runs.leases import Leases
from celery_mongobeat.runs.outcomes import Outcomes
from celery_mongobeat.runs.records import Attempt, Outcome
from celery_mongobeat.runs.start_marks import StartMarks
from celery_mongobeat.worker import late_writes
from celery_mongobeat.worker.apps import worker_for
from harness import Mongo, wait_for
from tests.runs import AT, Commands, history, stamped, statuses

#: The write is applied, and the reply says nothing of it.
LOST_REPLY = {"writeConcernError": {"code": 64, "errmsg": "waiting for replication timed out"}}
ENDS = ["update", "bulkWrite"]


@pytest.fixture(scope="module")
def server():
    with Mongo() as server:
        yield server


@pytest.fixture
def url(server, monkeypatch, request):
    monkeypatch.setenv("MONGOBEAT_NAMESPACE", request.node.name[:100])
    return server.database_url("leases")


@pytest.fixture
def commands():
    return Commands()


@pytest.fixture
def app(url, commands, monkeypatch):
    app = Celery("app", set_as_current=False)
    app.conf.mongobeat_url = url
    app.conf.mongobeat_client_options = {"appname": "holder", "event_listeners": [commands]}
    monkeypatch.setattr(_state._tls, "current_app", app)
    yield app
    worker_for(app).db.close()


@pytest.fixture
def elsewhere(url):
    """Calls a function in a task of another worker."""
    other = Celery("other", set_as_current=False)
    other.conf.mongobeat_url = url

    @other.task(shared=False, lazy=False)
    def task(function):
        return function()

    with ThreadPoolExecutor(8) as pool:
        yield lambda function: pool.submit(task, function)
    worker_for(other).db.close()


@pytest.fixture
def client(url):
    with Client(url=url) as client:
        yield client


@pytest.fixture
def rows(url):
    with MongoClient(url) as mongo:
        yield mongo.get_default_database().cron_lock


@pytest.fixture
def heard():
    """The worker's signals, each of which also has a receiver that raises."""
    heard = []

    def hear(signal, **fields):
        heard.append((signal.name.removeprefix("mongobeat."), fields))

    def fail(**fields):
        raise RuntimeError("a broken receiver")

    with ExitStack() as stack:
        for signal in (signals.run_succeeded, signals.run_failed, signals.lease_lost):
            for receiver in (fail, hear):
                signal.connect(receiver)
                stack.callback(signal.disconnect, receiver)
        yield heard


def take(name="job"):
    """The token, or None if the lease is held."""
    with suppress(LeaseHeld), lease(name) as run:
        return run.token
    return None


EARLIER_THREADS = set()


@pytest.fixture(scope="module", autouse=True)
def _note_earlier_threads():
    """A worker of another module may still be trying to write to a server that has gone."""
    EARLIER_THREADS.update(threading.enumerate())


def late_writers():
    return sum(each.name == "mongobeat-late" for each in set(threading.enumerate()) - EARLIER_THREADS)


def row(rows, app, name="job"):
    return rows.find_one({"_id": worker_for(app).db.key(name)})


def test_one_of_many_gets_a_new_lease(elsewhere, client):
    start, refused = threading.Barrier(8), threading.Barrier(8)

    def race(name):
        start.wait(60)
        try:
            with lease(name):
                refused.wait(60)
                return 1
        except LeaseHeld:
            refused.wait(60)
            return 0

    for name in map(str, range(10)):
        racers = [elsewhere(lambda name=name: race(name)) for _ in range(8)]
        assert sum(racer.result() for racer in racers) == 1
        assert sorted(statuses(client, name)) == ["ok", *["skipped"] * 7]
        job = client.job(name)
        assert (job.run_count, job.skipped_count, job.fail_count, job.last_status) == (1, 7, 0, "ok")


def test_holders_never_overlap_and_their_tokens_grow(elsewhere):
    events = []

    def compete():
        while len(events) < 100:
            with suppress(LeaseHeld), lease("job") as run:
                events.append(run.token)
                time.sleep(0.001)
                events.append(run.token)

    for racer in [elsewhere(compete) for _ in range(4)]:
        racer.result()
    assert events[::2] == events[1::2] == sorted(set(events))


def test_tokens_grow_across_a_lost_row_and_a_step_back_of_the_clock(app, rows):
    first = take()
    rows.delete_one({"_id": row(rows, app)["_id"]})
    assert take() > first
    rows.update_one({"_id": row(rows, app)["_id"]}, {"$set": {"token": first + 3_600_000}})
    assert take() == first + 3_600_001


def test_the_heartbeat_renews_every_third_and_keeps_others_out(app, commands, elsewhere, client):
    renewals = []
    commands.before = lambda command: (
        command.get("update") == "cron_lock" and renewals.append(time.monotonic())
    )
    with lease("job", seconds=2.4) as run:
        wait_for(lambda: len(renewals) >= 4, what="four renewals")
        assert elsewhere(take).result() is None
        assert not run.aborted
        assert statuses(client, "job") == ["running", "skipped"]
        job = client.job("job")
        assert (job.last_status, job.lease.token) == ("running", run.token)
    gaps = [later - earlier for earlier, later in pairwise(renewals[:4])]
    assert 0.5 < sum(gaps) / 3 < 1.1
    assert run.aborted  # For whoever kept the object.
    assert elsewhere(take).result() > run.token


def test_a_refusal_is_ignore_to_celery_and_skipped_in_history(app, elsewhere, client, heard):
    @app.task(shared=False, autoretry_for=(Exception,))
    def task():
        with lease("job"):
            raise AssertionError("it got the lease")

    with lease("job"):
        assert elsewhere(lambda: task.apply().state).result() == "IGNORED"
        assert heard == []
    skipped = history(client, "job")[1]
    assert (skipped.status, skipped.error) == ("skipped", None)
    assert "the lease 'job' is held by" in skipped.reason
    assert issubclass(LeaseHeld, Ignore)


def test_outcomes_are_recorded_and_signalled(app, client, heard):
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    with lease("job") as run:
        assert run.wait(0.2) is False
        assert run.scheduled_at is None
    error = ValueError("mongodb://user:hunter2@db/ \ud800" + "x" * 100_000)
    with pytest.raises(ValueError, match="hunter2"), lease("job"):
        raise error

    ok, failed = history(client, "job")
    assert (ok.status, ok.trigger, ok.error) == ("ok", "manual", None)
    assert before <= ok.started_at <= ok.ended_at - timedelta(milliseconds=200)
    assert 200 <= ok.duration_ms <= (datetime.now(UTC) - before) / timedelta(milliseconds=1)
    assert (failed.status, len(failed.error)) == ("error", 1000)
    assert failed.error.startswith("ValueError: mongodb://user:**@db/")
    job = client.job("job")
    assert (job.last_status, job.last_error, job.run_count, job.fail_count) == ("error", failed.error, 2, 1)
    assert abs(job.last_success - ok.ended_at) < timedelta(seconds=3)
    about = {"sender": "job", "job": "job", "tick": None, "task_id": None}
    assert heard == [("run_succeeded", {**about, "result": None}), ("run_failed", {**about, "error": error})]


@pytest.mark.parametrize("name", ["$rev", "a.b", "$$NOW", "экспорт 日本", "a\0b", "x" * 1000], ids=range(6))
def test_a_name_and_an_error_stay_text(app, client, elsewhere, name):
    with suppress(KeyError), lease(name):
        assert elsewhere(lambda: take(name)).result() is None
        raise type("$lease", (KeyError,), {})
    assert [(entry.job, entry.error) for entry in history(client, name)] == [(name, "$lease"), (name, None)]
    assert client.job(name).last_error == "$lease"


def test_the_name_defaults_to_the_job_then_the_task(app, client):
    def name():
        with lease() as run:
            return run.name, run.scheduled_at

    one, two, none = (app.task(name=each, shared=False)(name) for each in ("one", "two", "none"))
    app.conf.beat_schedule = {
        "only": {"task": "one", "schedule": 5},
        "a": {"task": "two", "schedule": 5},
        "b": {"task": "two", "schedule": 5},
    }
    assert [task.apply().get() for task in (one, two, none)] == [
        ("only", None),
        ("two", None),
        ("none", None),
    ]
    assert one() == ("only", None)
    message = stamped("b")
    assert two.apply(**message).get() == ("b", AT)
    (entry,) = history(client, "b")
    assert (entry.tick, entry.trigger, entry.task_id) == (AT, "schedule", message["task_id"])


def test_the_length_comes_from_the_call_then_the_job_then_the_setting(app, client, monkeypatch):
    monkeypatch.setenv("MONGOBEAT_LEASE_SECONDS", "70")
    app.conf.beat_schedule = {"declared": {"task": "t", "schedule": 5, "lease_seconds": 80}}
    client.register("stored", "t", "1d", lease_seconds=90)

    def length(name, **options):
        with lease(name, **options):
            held = client.job(name).lease
            return (held.expires_at - held.acquired_at).total_seconds()

    assert [length(name) for name in ("other", "declared", "stored")] == [70, 80, 90]
    assert [length("stored", seconds=each) for each in (60, "60", " 1 Minute", timedelta(minutes=1))] == [
        60
    ] * 4


def test_only_a_row_that_is_no_job_is_swept(app, client, rows):
    client.register("stored", "t", "1d")
    assert take("stored")
    assert take("other")
    assert "expiresAt" not in row(rows, app, "stored")
    assert row(rows, app, "other")["expiresAt"].replace(tzinfo=UTC) > datetime.now(UTC) + timedelta(days=89)


def test_a_row_of_a_newer_format_is_left_alone(app, rows):
    newer = {"_id": worker_for(app).db.key("job"), "v": 99, "rev": 1}
    rows.insert_one(newer)
    with pytest.raises(StoreUnavailable, match="upgrade"):
        take()
    assert row(rows, app) == newer


def test_nesting_gives_the_same_run_and_costs_nothing(app, client, commands):
    with lease("job") as outer:
        commands.names.clear()
        with lease("job") as inner:
            assert inner is outer
        assert commands.names == []
        with lease("other") as other, lease("job") as again:
            assert other is not outer
            assert again is outer
        assert not outer.aborted
        assert client.job("job").lease.token == outer.token
    assert statuses(client, "job") == statuses(client, "other") == ["ok"]


def test_coroutines_do_not_share_a_lease(app):
    async def hold():
        with lease("job"):
            await asyncio.sleep(0)

    async def both():
        return await asyncio.gather(hold(), hold(), return_exceptions=True)

    @app.task(shared=False)
    def task():
        return asyncio.run(both())

    first, second = task.apply(**stamped("job")).get()
    assert (first, type(second)) == (None, LeaseHeld)


@pytest.mark.parametrize("source", ["call", "declared", "stored"])
def test_max_hold_aborts_a_hung_run_and_lets_its_lease_lapse(app, client, elsewhere, heard, source):
    if source == "declared":
        app.conf.beat_schedule = {"job": {"task": "t", "schedule": 5, "max_hold": 0.3}}
    elif source == "stored":
        client.register("job", "t", "1d", max_hold=0.3)
    began = time.monotonic()
    with lease("job", seconds=1.5, max_hold=0.3 if source == "call" else None) as run:
        assert run.wait(60) is True
        assert time.monotonic() - began >= 0.3
        with pytest.raises(LeaseLost, match="max_hold"):
            run.check()
        if source == "call":
            wait_for(lambda: elsewhere(take).result(), what="the lease to lapse", every=0.3)
    assert statuses(client, "job")[0] == "aborted"
    assert client.job("job").fail_count == 1
    assert [fields["reason"] for name, fields in heard if name == "lease_lost"] == ["it reached max_hold"]
    assert isinstance(heard[-1][1]["error"], LeaseLost)


def test_release_aborts_the_holder_who_keeps_the_lease_until_it_exits(app, client, elsewhere, heard):
    with lease("job") as run:
        assert client.release("job") is True
        assert run.wait(20) is True  # Long before the first renewal.
        assert elsewhere(take).result() is None
    assert elsewhere(take).result() > run.token
    assert statuses(client, "job") == ["aborted", "released", "skipped", "ok"]
    assert [name for name, _ in heard] == ["lease_lost", "run_failed", "run_succeeded"]


def test_a_released_holder_cannot_renew(app, client, elsewhere):
    with lease("job", seconds=1.5) as run:
        client.release("job")
        wait_for(lambda: elsewhere(take).result(), 20, "the lease to lapse", every=0.3)
        assert run.aborted


def test_a_late_release_leaves_the_next_holder_alone(app, client, elsewhere):
    holding, leave = threading.Event(), threading.Event()

    def succeed():
        with lease("job") as run:
            holding.set()
            leave.wait(60)
            return run.token, run.aborted

    with lease("job") as first:
        client.release("job", force=True)
        successor = elsewhere(succeed)
        assert holding.wait(60)
        assert first.wait(20)
    held = client.job("job").lease
    leave.set()
    assert successor.result() == (held.token, False)
    assert held.token > first.token
    assert client.job("job").last_status == "ok"


def test_with_mongodb_frozen_the_flag_turns_within_the_lease(app, server, client, heard):
    with lease("job", seconds=1.5) as run:
        server.freeze()
        try:
            frozen = time.monotonic()
            # Asked after the clock is read, so that no delay of this thread can fail the test.
            while (now := time.monotonic()) and not run.aborted:
                assert now < frozen + 1.5
                time.sleep(0.005)
        finally:
            server.thaw()
        assert run.wait(60)
    assert run.aborted
    wait_for(lambda: statuses(client, "job") == ["aborted"], what="the outcome")
    assert [name for name, _ in heard] == ["lease_lost", "run_failed"]


def test_a_holder_that_is_cut_off_is_aborted_before_another_gets_in(app, server, elsewhere):
    def follow():
        with suppress(LeaseHeld), lease("job"):
            return [run.aborted]

    stall = {"appName": "holder", "failCommands": ["update"], "blockConnection": True, "blockTimeMS": 3000}
    with lease("job", seconds=1.5) as run, server.fail_point(**stall):
        assert wait_for(lambda: elsewhere(follow).result(), every=0.01) == [True]


def test_a_short_outage_aborts_nothing(app, server, commands):
    refuse = {
        "appName": "holder",
        "failCommands": ["update"],
        "namespace": "leases.cron_lock",
        "errorCode": 8,
    }
    with server.fail_point({"times": 1}, **refuse), lease("job", seconds=2.4) as run:
        assert run.wait(2.6) is False


def test_a_lease_that_ran_out_before_its_reply_is_not_entered(app, server, client):
    slow = {
        "appName": "holder",
        "failCommands": ["findAndModify"],
        "blockConnection": True,
        "blockTimeMS": 300,
    }
    with (
        server.fail_point(**slow),
        pytest.raises(StoreUnavailable, match="longer"),
        lease("job", seconds=0.2),
    ):
        pass
    assert client.job("job").lease is None


def test_a_slow_start_mark_does_not_hold_up_the_heartbeat(app, server):
    slow = {"failCommands": ["findAndModify"], "namespace": "leases.cron_run", "blockConnection": True}
    with server.fail_point({"times": 1}, **slow, blockTimeMS=2000), lease("job", seconds=1.8) as run:
        assert not run.aborted


@pytest.mark.parametrize("collection", ["cron_lock", "cron_run"])
def test_a_lost_reply_at_the_start_changes_nothing(app, server, client, commands, collection):
    lose = {"failCommands": ["findAndModify"], "namespace": f"leases.{collection}", **LOST_REPLY}
    with server.fail_point({"times": 1}, **lose), lease("job") as run:
        assert client.job("job").lease.token == run.token
    assert commands.names.count("findAndModify") == 3
    assert (statuses(client, "job"), client.job("job").run_count) == (["ok"], 1)


def test_a_lease_whose_replies_were_all_lost_is_given_back(app, server, client):
    with server.fail_point(failCommands=["findAndModify"], **LOST_REPLY), pytest.raises(StoreUnavailable):
        take()
    job = client.job("job")
    assert (job.run_count, job.lease) == (1, None)


def test_an_end_that_is_written_twice_counts_once(app, server, client, commands):
    with server.fail_point({"times": 2}, failCommands=ENDS, appName="holder", **LOST_REPLY):
        with pytest.raises(KeyError), lease("job"):
            raise KeyError
        wait_for(lambda: not late_writers(), what="the last write")
    assert sum(name in ENDS for name in commands.names) >= 3
    job = client.job("job")
    assert (statuses(client, "job"), job.fail_count, job.lease) == (["error"], 1, None)


def test_an_end_that_mongodb_missed_is_written_later_with_its_true_time(app, server, client, heard):
    with server.fail_point(failCommands=ENDS, appName="holder", errorCode=8):
        assert take()
        ended = datetime.now(UTC)
        assert [name for name, _ in heard] == ["run_succeeded"]
        time.sleep(1.5)
    wait_for(lambda: client.job("job").lease is None, what="the release")
    job = client.job("job")
    assert job.last_status == "ok"
    assert job.last_success == history(client, "job")[0].ended_at < ended + timedelta(seconds=1.4)


def test_one_thread_and_a_bounded_queue_hold_the_ends_of_an_outage(app, server, client, monkeypatch, caplog):
    monkeypatch.setattr(late_writes, "MAX_WRITES", 10)
    wait_for(lambda: not late_writers())
    names = list(map(str, range(15)))
    with server.fail_point(failCommands=ENDS, appName="holder", errorCode=13):
        assert all(map(take, names))
        assert late_writers() == 1
    wait_for(lambda: not late_writers(), what="the queue to drain")
    recorded = sum(statuses(client, name) == ["ok"] for name in names)
    assert 10 <= recorded == 15 - caplog.text.count("too many are waiting") < 15


def test_a_release_is_given_up_once_the_lease_would_have_run_out(app, server):
    with server.fail_point(failCommands=["findAndModify", *ENDS], appName="holder", errorCode=13):
        with pytest.raises(StoreUnavailable), lease("job", seconds=2):
            pass
        assert late_writers() == 1
        wait_for(lambda: not late_writers(), 20, "the thread to give up")


def test_a_second_block_takes_over_what_the_first_could_not_release(app, server):
    @app.task(shared=False)
    def task():
        return take(), take()

    with server.fail_point(failCommands=ENDS, appName="holder", errorCode=8):
        first, second = task.apply(**stamped("job")).get()
    assert second > first


def test_a_request_that_lands_late_does_not_shorten_the_lease(app, rows):
    work, attempt = Leases(worker_for(app).db), Attempt("a", "job", "run", None, "manual", None, 0, "w")
    until = work.acquire(attempt, 60_000, 0, earlier=(), replaceable=False).lease.until
    work.acquire(attempt, 1000, 0, earlier=(), replaceable=False)
    assert work.renew(attempt, 1000)
    assert row(rows, app)["lease"]["until"] == until


def test_a_lost_run_that_ends_while_it_is_counted_is_no_failure(app, client, commands):
    connection, attempt = worker_for(app).db, Attempt("a", "job", "run", None, "manual", None, 0, "w")
    assert take()
    record = StartMarks(connection).mark(attempt, 1).record

    def end_it_and_another(command):
        if command.get("update") == "cron_lock":
            commands.before = lambda command: None
            Outcomes(connection).finish(attempt, record.started, record.started + 1, Outcome("ok"))
            wait_for(lambda: connection.now() > record.started)
            take()

    commands.before = end_it_and_another
    assert Outcomes(connection).lose(record) is False
    assert (statuses(client, "job"), client.job("job").fail_count) == (["ok"] * 3, 0)


def test_a_lease_outlives_an_election(replica_set):
    app = Celery("app", set_as_current=False)
    app.conf.mongobeat_url = replica_set.fresh_url()
    replica_set.primary()

    @app.task(shared=False)
    def task():
        with lease("job", seconds=30) as run:
            replica_set.step_down()
            assert not run.wait(2.5)
            return run.token

    with Client(app, timeout=30) as client:
        client.register("job", "t", "1d")
        assert task()
        wait_for(lambda: (client.job("job").last_status, client.job("job").lease) == ("ok", None))
    worker_for(app).db.close()


def test_the_examples_in_the_manual_work(app, rows, capsys):
    docs = Path(__file__).parents[2] / "docs"
    page = "".join((docs / name).read_text(encoding="utf-8") for name in ("leases.md", "signals.md"))
    scope = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), scope)
    try:
        reports = rows.database.reports
        reports.insert_one({"_id": "daily", "fence": 0})
        with lease("job") as stale:
            assert scope["save"](reports, stale, 1)
        with suppress(KeyError), lease("job") as run:
            assert scope["save"](reports, run, 2)
            assert not scope["save"](reports, stale, 3)
            raise KeyError("k")
        assert (reports.find_one()["total"], capsys.readouterr().out) == (
            2,
            "job failed for None: KeyError('k')\n",
        )
        scope["reindex"](["home"])
        assert capsys.readouterr().out == "Indexing home\n"
    finally:
        signals.run_failed.disconnect(scope["alert"])
