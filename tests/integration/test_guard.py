"""The guard, with Celery's tracer called in this process, so that a test decides when a message arrives."""

import gc
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import chain
from uuid import NAMESPACE_OID, uuid4, uuid5

import pytest
from celery import Celery, _state
from celery.app import trace
from celery.exceptions import Reject, SoftTimeLimitExceeded
from celery.signals import before_task_publish
from celery_once import QueueOnce
from celery_singleton import Singleton
from pymongo import MongoClient

from celery_mongobeat import Client, LeaseHeld, current_tick, install, lease, signals
from celery_mongobeat.runs.leases import Leases
from celery_mongobeat.runs.records import Attempt
from celery_mongobeat.ticks.headers import EARLIER
from celery_mongobeat.ticks.reading import Rows
from celery_mongobeat.worker.apps import worker_for
from celery_mongobeat.worker.lease_block import hold
from harness import Mongo, drain, wait_for
from tests.runs import AT, TICK, Commands, history, stamped, statuses

LOST_REPLY = {"writeConcernError": {"code": 64, "errmsg": "waiting for replication timed out"}}
ENDS = ["update", "bulkWrite"]


class Worker:
    """Has one task, which calls `body`."""

    def __init__(self, url, broker, *, installed=True, backend=None, **options):
        self.commands, self.starts, self.body = Commands(), [], lambda task: None
        self.broker = broker
        self.app = app = Celery("app", broker=broker, backend=backend, set_as_current=False)
        app.conf.mongobeat_url = url
        app.conf.mongobeat_client_options = {"appname": "worker", "event_listeners": [self.commands]}

        @app.task(name="task", bind=True, shared=False, **options)
        def task(task, *args):
            self.starts.append(task.request.retries)
            return self.body(task, *args)

        if installed:
            install(app)
        app.WorkController(pool_cls="threads")
        self.task = app.tasks["task"]
        self.db, self.outage = worker_for(app).db, worker_for(app).outage

    def receive(self, message):
        """Gives the task's state."""
        request = {"id": message["task_id"], "hostname": "w1", **message["headers"]}
        request["delivery_info"] = {"exchange": "", "routing_key": "celery"}
        tracer = trace.build_tracer("task", self.task, app=self.app)
        info = tracer(message["task_id"], message.get("args", ()), {}, request).info
        return info.state if info else "SUCCESS"

    def notices_recovery(self):
        wait_for(lambda: not self.outage.is_on, what="the probe to get through")

    def published(self):
        return [
            {"task_id": each.headers["id"], "headers": each.headers, "args": each.body[0]}
            for each in drain(self.broker)
        ]

    @contextmanager
    def running(self, message, body=None):
        """Keep a message in the middle of its task for the length of the block."""
        inside, leave, before = threading.Event(), threading.Event(), self.body

        def pause():
            self.body = before
            inside.set()
            assert leave.wait(60)

        self.body = lambda task, *args: body(task, pause) if body else pause()
        with ThreadPoolExecutor(1) as pool:
            state = pool.submit(self.receive, message)
            try:
                assert inside.wait(60)
                yield state
            finally:
                leave.set()


@pytest.fixture(autouse=True)
def _may_wait_for_results_afterwards(monkeypatch):
    """Building a worker forbids `result.get()` in the whole process."""
    monkeypatch.setattr(_state, "_task_join_will_block", False)


@pytest.fixture(scope="module")
def server():
    with Mongo() as server:
        yield server


@pytest.fixture
def url(server, monkeypatch, request):
    monkeypatch.setenv("MONGOBEAT_NAMESPACE", request.node.name[-100:])
    return server.database_url("guard")


@pytest.fixture
def make(url, redis_url):
    workers = []

    def make(broker=redis_url, **options):
        workers.append(Worker(url, broker, **options))
        return workers[-1]

    yield make
    for worker in workers:
        worker.db.close()
        worker.app.close()


@pytest.fixture
def client(url):
    with Client(url=url) as client:
        client.register("job", "task", "1d")
        yield client


@pytest.fixture
def db(url):
    with MongoClient(url, tz_aware=True) as mongo:
        yield mongo.get_default_database()


def with_lease(task, inside=lambda: None):
    with lease():
        inside()


def delay(message):
    return (datetime.fromisoformat(message["headers"]["eta"]) - datetime.now(UTC)).total_seconds()


@pytest.mark.parametrize(
    ("installed", "overlap", "body", "before_the_end", "ends"),
    [
        pytest.param(True, None, None, [], [], id="another message"),
        pytest.param(True, "allow", None, ["findAndModify"], [2], id="the guard"),
        pytest.param(True, "skip", None, ["findAndModify"] * 2, [2], id="an exclusive run"),
        pytest.param(True, "skip", with_lease, ["findAndModify"] * 2, [2], id="lease() in an exclusive run"),
        pytest.param(True, "allow", with_lease, ["findAndModify"] * 2, [1, 2], id="lease() in the guard"),
        pytest.param(False, "allow", with_lease, ["findAndModify"] * 2, [2], id="lease() alone"),
    ],
)
def test_round_trips(make, server, installed, overlap, body, before_the_end, ends):
    """`ends` has the number of documents that each end writes. MongoDB 8 takes them in one trip."""
    worker = make(installed=installed)
    worker.body = body or worker.body
    for _ in range(2):  # A process asks once what the server can do.
        worker.commands.names.clear()
        message = stamped("job", overlap=overlap) if overlap else {"task_id": "id", "headers": {}}
        assert worker.receive(message) == "SUCCESS"
    is_8 = server.command("buildInfo")["versionArray"] >= [8]
    trips = [["bulkWrite"] if is_8 and documents > 1 else ["update"] * documents for documents in ends]
    assert worker.commands.names == [*before_the_end, *chain(*trips)]


def test_copies_that_race_each_other_and_beats_history_write_start_once(make, db, client):
    worker, gate = make(), threading.Barrier(5)

    def receive(message):
        gate.wait(60)
        return worker.receive(message)

    with ThreadPoolExecutor(4) as pool:
        for _ in range(25):
            message = stamped("job")
            states = pool.map(receive, [message] * 4)
            gate.wait(60)
            db.cron_run.update_one({"_id": message["task_id"]}, {"$set": {"sendStatus": "sent"}}, upsert=True)
            assert sorted(states) == ["IGNORED"] * 3 + ["SUCCESS"]
    assert len(worker.starts) == 25
    assert statuses(client, "job") == ["ok"] * 25


def test_a_copy_is_dropped_while_the_first_runs(make, client):
    worker, message = make(), stamped("job")
    with worker.running(message):
        assert worker.receive(message) == "IGNORED"
        assert statuses(client, "job") == ["running"]
    assert (worker.starts, worker.published()) == ([0], [])


def test_with_acks_late_a_copy_is_put_off_until_the_first_has_ended(make):
    worker, message = make(acks_late=True), stamped("job")
    with worker.running(message):
        copy, delays = message, []
        for _ in range(12):
            assert worker.receive(copy) == "IGNORED"
            (copy,) = worker.published()
            delays.append(delay(copy))
    assert delays[0] <= 1
    assert 15 < delays[-1] <= 30
    assert (copy["task_id"], copy["headers"]["retries"]) == (message["task_id"], 0)
    assert worker.receive(copy) == "IGNORED"
    assert (worker.starts, worker.published()) == ([0], [])


def test_a_heartbeat_that_lapsed_in_an_outage_gets_time_to_come_back(make, server, client):
    worker, message = make(acks_late=True), stamped("job", lease=0.6)
    with worker.running(message), ThreadPoolExecutor(1) as pool:
        with server.fail_point(failCommands=["update"], appName="worker", errorCode=8):
            wait_for(lambda: statuses(client, "job") == ["lost"], what="the lapse")
            marks = worker.commands.names.count("findAndModify")
            state = pool.submit(worker.receive, message)
            wait_for(lambda: worker.commands.names.count("findAndModify") > marks)
        assert state.result() == "IGNORED"
    assert (worker.starts, statuses(client, "job")) == ([0], ["ok"])


@pytest.mark.parametrize("acks_late", [True, False])
def test_a_run_that_celery_ends_from_outside_is_unfinished(make, client, acks_late):
    def shut_down(task):
        raise SystemExit(-241)

    worker, message = make(acks_late=acks_late), stamped("job", overlap="skip")
    worker.body = shut_down
    with pytest.raises(SystemExit):
        worker.receive(message)
    job = client.job("job")
    assert (job.last_status, job.fail_count, job.lease) == ("lost", 1, None)
    worker.body = lambda task: None
    assert worker.receive(message) == ("SUCCESS" if acks_late else "IGNORED")
    assert (statuses(client, "job"), client.job("job").fail_count) == (
        (["ok"], 0) if acks_late else (["lost"], 1)
    )


@pytest.mark.parametrize(
    ("acks_late", "status", "again"), [(True, "sent", "SUCCESS"), (False, "error", "IGNORED")]
)
def test_a_rejected_message_comes_back_only_with_acks_late(make, client, acks_late, status, again):
    def reject(task):
        raise Reject("busy", requeue=True)

    worker, message = make(acks_late=acks_late), stamped("job")
    worker.body = reject
    assert worker.receive(message) == "REJECTED"
    assert statuses(client, "job") == [status]
    worker.body = lambda task: None
    assert worker.receive(message) == again


@pytest.mark.parametrize("overlap", ["allow", "skip"])
@pytest.mark.parametrize("lost", [1, 2])
def test_the_guard_knows_its_own_mark_when_the_reply_was_lost(make, server, client, overlap, lost):
    worker = make()
    with server.fail_point({"times": lost}, failCommands=["findAndModify"], **LOST_REPLY):
        state = worker.receive(stamped("job", overlap=overlap))
    if lost == 2:
        assert (state, worker.starts) == ("IGNORED", [])
        (later,) = worker.published()
        worker.notices_recovery()
        assert [worker.receive(later), worker.receive(later)] == ["SUCCESS", "IGNORED"]
    assert (worker.starts, statuses(client, "job")) == ([0], ["ok"])


def test_the_guard_knows_its_own_lease_when_the_reply_was_lost(make, server, client):
    worker = make()
    with server.fail_point(
        {"times": 1}, failCommands=["findAndModify"], namespace="guard.cron_lock", **LOST_REPLY
    ):
        assert worker.receive(stamped("job", overlap="skip")) == "SUCCESS"
    assert (statuses(client, "job"), client.job("job").lease) == (["ok"], None)


def test_with_the_broker_down_too_the_guard_keeps_the_message(make, server, own_redis, caplog):
    worker = make(broker=own_redis.url)
    own_redis.kill()
    worker.app.conf.update(task_publish_retry=False, broker_transport_options={"max_retries": 0})
    with ThreadPoolExecutor(1) as pool:
        with server.fail_point(failCommands=["findAndModify"], errorCode=8):
            state = pool.submit(worker.receive, stamped("job"))
            wait_for(lambda: "Cannot put off a run of 'job'" in caplog.text)
            assert worker.starts == []
        assert state.result() == "SUCCESS"


def test_waiting_for_mongodb_does_not_use_up_a_time_limit(make, server):
    worker = make(time_limit=4)
    server.freeze()
    try:
        began = time.monotonic()
        assert worker.receive(stamped("job")) == "IGNORED"
        assert time.monotonic() - began < 4
    finally:
        server.thaw()
    worker.notices_recovery()
    (later,) = worker.published()
    assert (worker.receive(later), worker.starts) == ("SUCCESS", [0])


@pytest.mark.parametrize(
    ("commands", "body", "state", "status"),
    [
        pytest.param(["findAndModify"], None, "SUCCESS", "ok", id="at the mark"),
        pytest.param(ENDS, None, "SUCCESS", "ok", id="at the outcome"),
        pytest.param(ENDS, with_lease, "FAILURE", "error", id="at the end of a lease() block"),
    ],
)
def test_a_soft_time_limit_strikes_only_the_tasks_own_code(
    make, server, client, commands, body, state, status
):
    def strike(number, frame):
        raise SoftTimeLimitExceeded

    def signal_soon(command):
        if next(iter(command)) in commands:
            worker.commands.before = lambda command: None
            threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1)).start()

    worker = make()
    worker.body, worker.commands.before = body or worker.body, signal_soon
    before = signal.signal(signal.SIGUSR1, strike)
    try:
        with server.fail_point({"times": 1}, failCommands=commands, blockConnection=True, blockTimeMS=2000):
            assert worker.receive(stamped("job")) == state
    finally:
        signal.signal(signal.SIGUSR1, before)
    wait_for(lambda: (statuses(client, "job"), client.job("job").lease) == ([status], None))
    assert worker.starts == [0]


@pytest.mark.parametrize(
    ("installed", "overlap"), [(True, "skip"), (True, "allow"), (False, "allow"), (False, None)], ids=str
)
def test_a_retry_that_meets_its_own_runs_lease_is_put_off(make, client, installed, overlap):
    def retry_early(task, pause):
        with lease("job"):
            retry = task.retry(countdown=0, throw=False)
            pause()
            raise retry

    def work(task):
        with lease("job"):
            done.append(task.request.retries)

    worker, done = make(installed=installed), []
    worker.body = work
    first = stamped("job", overlap=overlap) if overlap else {"task_id": "by hand", "headers": {}}
    with worker.running(first, retry_early) as state:
        (retry,) = worker.published()
        for attempts in (1, 2):
            assert worker.receive(retry) == "IGNORED"
            (retry,) = worker.published()
            assert len(retry["headers"][EARLIER].split()) == attempts
    assert (state.result(), done) == ("RETRY", [])
    assert worker.receive(retry) == "SUCCESS"
    (entry,) = history(client, "job")
    assert (done, entry.status, entry.retries, client.job("job").skipped_count) == ([1], "ok", 1, 0)


def test_a_retry_that_is_put_off_on_another_lease_runs_even_if_it_caught_the_refusal(make):
    def retry_early(task, pause):
        with lease("ledger"):
            retry = task.retry(countdown=0, throw=False)
            pause()
            raise retry

    def work(task):
        with suppress(LeaseHeld), lease("ledger"):
            done.append(task.request.retries)

    worker, done = make(), []
    worker.body = work
    with worker.running(stamped("job"), retry_early):
        assert (worker.receive(*worker.published()), done) == ("SUCCESS", [])
    (later,) = worker.published()
    assert ([worker.receive(later), worker.receive(later)], done) == (["SUCCESS", "IGNORED"], [1])


def test_a_message_put_off_in_the_body_leaves_the_jobs_lease_to_its_attempt(make, client):
    def linger(task, pause):
        with lease() as run:
            with suppress(LeaseHeld), lease("ledger"):
                pass
            pause()
            assert not run.aborted

    worker, message = make(), stamped("job", overlap="skip")
    earlier = Attempt(
        "a", "ledger", str(uuid5(NAMESPACE_OID, f"ledger:{message['task_id']}")), 0, "", None, 0, ""
    )
    Leases(worker.db).acquire(earlier, 60_000, 0, earlier=(), replaceable=False)
    with worker.running(message, linger) as state:
        token = client.job("job").lease.token
        assert worker.receive(*worker.published()) == "IGNORED"
        assert client.job("job").lease.token == token
    assert (state.result(), worker.receive(*worker.published())) == ("SUCCESS", "SUCCESS")


def test_a_redelivery_that_meets_its_own_runs_lease_is_put_off_with_its_own_arguments(make):
    def work(task, depth=0):
        return task(depth - 1) if depth else with_lease(task)

    worker, message = make(installed=False, acks_late=True), stamped("job")
    worker.body = work
    with worker.running(message, with_lease):
        assert worker.receive({**message, "args": [3]}) == "IGNORED"
    (later,) = worker.published()
    assert (later["args"], worker.receive(later)) == ([3], "SUCCESS")


def test_a_retry_that_fails_before_its_first_attempt_is_recorded_stays_a_failure(make, client):
    def retry_early(task, pause):
        retry = task.retry(countdown=0, throw=False)
        pause()
        raise retry

    worker = make()
    worker.body = lambda task: 1 / 0
    with worker.running(stamped("job"), retry_early):
        time.sleep(0.002)
        assert worker.receive(*worker.published()) == "FAILURE"
    job = client.job("job")
    assert (statuses(client, "job"), job.last_status, job.fail_count) == (["error"], "error", 1)


@pytest.mark.parametrize("own_id", [False, True])
def test_a_child_that_was_given_all_headers_is_no_copy(make, own_id):
    def parent(task):
        task.apply_async(headers=task.request.headers)
        raise task.retry(countdown=0)

    worker, ticks = make(), []
    worker.body = parent
    message = stamped("job") | ({"task_id": "from the entry"} if own_id else {})
    assert worker.receive(message) == "RETRY"
    worker.body = lambda task: ticks.append(current_tick() and current_tick().job)
    child, retry = worker.published()
    assert [worker.receive(each) for each in (child, retry, retry)] == ["SUCCESS", "SUCCESS", "IGNORED"]
    assert ticks == [None, "job"]


def test_a_replacement_that_was_given_all_headers_is_no_copy(make):
    worker = make()
    worker.body = lambda task: task.replace(task.s().set(headers=task.request.headers))
    assert worker.receive(stamped("job")) == "IGNORED"
    worker.body = lambda task: None
    assert worker.receive(*worker.published()) == "SUCCESS"


@pytest.mark.parametrize("overlap", ["skip", "wait", "replace"])
def test_a_run_that_finds_the_lease_held_follows_its_policy(make, client, overlap):
    worker = make()
    with worker.running(stamped("job", overlap=overlap)):
        second = stamped("job", overlap=overlap, tick=TICK + 1)
        assert worker.receive(second) == "IGNORED"
    later = worker.published()
    assert [worker.receive(each) for each in later] == ([] if overlap == "skip" else ["SUCCESS"])
    assert worker.receive(second) == "IGNORED"
    assert statuses(client, "job") == ["ok", "skipped" if overlap == "skip" else "ok"]
    assert client.job("job").skipped_count == (overlap == "skip")


@pytest.mark.parametrize("error", [SystemExit(), Reject(requeue=True)], ids=["lost", "requeued"])
def test_a_redelivery_of_a_run_that_had_begun_waits_and_is_not_skipped(make, client, error):
    def die(task):
        raise error

    worker, message = make(acks_late=True), stamped("job", overlap="skip")
    worker.body = die
    with suppress(SystemExit):
        worker.receive(message)
    worker.body = lambda task: None
    with worker.running(stamped("job", overlap="skip", tick=TICK + 1)):
        for _ in range(2):
            assert worker.receive(message) == "IGNORED"
            (message,) = worker.published()
    assert (worker.receive(message), statuses(client, "job")) == ("SUCCESS", ["ok", "ok"])


def test_a_replaced_run_is_skipped_if_queued_and_aborted_if_between_attempts(make, client, db):
    worker = make()
    worker.body = lambda task: task.retry(countdown=0)
    assert worker.receive(stamped("job", overlap="replace")) == "RETRY"
    db.cron_lock.update_one({"_id": worker.db.key("job")}, {"$set": {"cutoff": TICK + 2}})
    assert worker.receive(*worker.published()) == "IGNORED"
    assert worker.receive(stamped("job", overlap="replace", tick=TICK + 1)) == "IGNORED"
    job = client.job("job")
    assert (worker.starts, statuses(client, "job")) == ([0], ["aborted", "skipped"])
    assert (job.fail_count, job.skipped_count) == (1, 1)


def test_a_run_that_is_put_off_behind_a_later_one_holds_back_further_ticks(make, client):
    worker, late = make(), stamped("job", overlap="wait", lease=60)
    with worker.running(stamped("job", overlap="wait", tick=TICK + 1)):
        assert worker.receive(late) == "IGNORED"
    row = Rows(worker.db).read(["job"])["job"]
    assert (row.lease, row.reservation.run_id) == (None, late["task_id"])
    assert worker.receive(*worker.published()) == "SUCCESS"
    assert Rows(worker.db).read(["job"])["job"].busy_until() == 0


@pytest.mark.parametrize("how", ["retry", "redelivery"])
def test_under_skip_only_a_run_that_has_begun_holds_back_further_ticks(make, client, how):
    def stop(task):
        raise task.retry(countdown=0) if how == "retry" else SystemExit

    def reservation():
        return Rows(worker.db).read(["job"])["job"].reservation

    worker, message = make(acks_late=True), stamped("job", overlap="skip", lease=60)
    worker.body = stop
    with suppress(SystemExit):
        worker.receive(message)
    (message,) = worker.published() or [message]
    worker.body = lambda task: None
    # Its place has lapsed, and the next tick has had it.
    worker.db.locks.update_one({"_id": worker.db.key("job")}, {"$unset": {"place": 1}})
    with worker.running(stamped("job", overlap="skip", tick=TICK + 1)):
        assert worker.receive(stamped("job", overlap="skip", tick=TICK + 2)) == "IGNORED"
        assert reservation() is None
        assert worker.receive(message) == "IGNORED"
    assert reservation().run_id == message["task_id"]
    assert (worker.receive(*worker.published()), reservation()) == ("SUCCESS", None)


def test_a_run_keeps_its_place_for_its_retrys_countdown(make, client):
    worker, message = make(), stamped("job", overlap="skip", lease=60)
    worker.body = lambda task: task.retry(countdown=3600, exc=KeyError("k"))
    assert worker.receive(message) == "RETRY"
    row = Rows(worker.db).read(["job"])["job"]
    assert (row.lease, row.reservation.run_id) == (None, message["task_id"])
    assert 3_630_000 < row.reservation.until - worker.db.now() <= 3_660_000
    (entry,) = history(client, "job")
    assert (entry.status, entry.error, client.job("job").fail_count) == ("retrying", "KeyError: 'k'", 0)
    worker.body = lambda task: None
    assert worker.receive(*worker.published()) == "SUCCESS"
    assert Rows(worker.db).read(["job"])["job"].busy_until() == 0


def test_a_lease_inside_the_guard_gives_one_record(make, client):
    def hang(task):
        with lease(max_hold=0.05) as run:
            run.wait(60)

    worker = make()
    worker.body = with_lease
    with worker.running(stamped("job"), with_lease):
        assert worker.receive(stamped("job", tick=TICK + 1)) == "IGNORED"
    worker.body = hang
    assert worker.receive(stamped("job", tick=TICK + 2)) == "SUCCESS"
    job = client.job("job")
    assert statuses(client, "job") == ["ok", "skipped", "aborted"]
    assert (job.last_status, job.fail_count, job.skipped_count) == ("aborted", 1, 1)


def test_a_task_that_catches_the_refusal_ends_well(make, client):
    def polite(task):
        with suppress(LeaseHeld):
            with_lease(task)

    worker = make()
    worker.body = polite
    with worker.running(stamped("job"), with_lease):
        assert worker.receive(stamped("job", tick=TICK + 1)) == "SUCCESS"
    assert statuses(client, "job") == ["ok", "ok"]


@pytest.mark.parametrize(
    ("setting", "acks_late", "kept"),
    [
        ("30d", False, timedelta(days=30)),
        ("1s", False, timedelta(minutes=125)),
        ("1s", True, timedelta(1, 300)),
    ],
)
def test_a_record_is_kept_as_history_says_but_outlives_its_run(
    make, db, monkeypatch, setting, acks_late, kept
):
    monkeypatch.setenv("MONGOBEAT_HISTORY", setting)
    message = stamped("job")
    assert make(acks_late=acks_late).receive(message) == "SUCCESS"
    record = db.cron_run.find_one({"_id": message["task_id"]})
    assert abs(record["expiresAt"] - datetime.now(UTC) - kept) < timedelta(minutes=1)


def test_a_worker_without_a_url_ends_at_its_start_unless_mongobeat_is_off(monkeypatch):
    app = Celery("app", set_as_current=False)
    install(app)
    with pytest.raises(SystemExit, match="mongobeat_url is not set"):
        app.WorkController(pool_cls="threads")
    monkeypatch.setenv("MONGOBEAT_ENABLED", "false")
    app.WorkController(pool_cls="threads")


def test_a_mark_outlasts_twice_the_visibility_timeout(make, db):
    worker, message = make(), stamped("job", lease=1)
    worker.app.conf.broker_transport_options = {"visibility_timeout": 12 * 3600}
    assert worker.receive(message) == "SUCCESS"
    record = db.cron_run.find_one({"_id": message["task_id"]})
    assert record["keep"] >= datetime.fromtimestamp(record["ended"] / 1000, UTC) + timedelta(days=1)


@pytest.mark.parametrize("overlap", ["allow", "skip"])
@pytest.mark.parametrize("purged", ["before the start", "during the run"])
def test_a_late_run_does_not_undo_a_purge(make, client, db, overlap, purged):
    worker, message = make(), stamped("job", overlap=overlap)

    def body(task):
        if purged == "during the run":
            client.unregister("job", purge=True)
        raise ValueError("about ada")

    worker.body = body
    if purged == "before the start":
        client.unregister("job", purge=True)
    assert worker.receive(message) == "FAILURE"
    record = db.cron_run.find_one({"_id": message["task_id"]})
    assert {"job", "error", "traceback"}.isdisjoint(record)
    assert "ada" not in str(db.cron_lock.find_one({"_id": worker.db.key("job")}))
    assert worker.receive(message) == "IGNORED"


@pytest.mark.parametrize("overlap", ["allow", "wait"])
def test_cancel_stops_each_message_of_a_requested_tick_that_has_not_started(make, client, overlap):
    def requested():
        cancels = Rows(worker.db).read(["job"])["job"].cancels
        return stamped("job", overlap=overlap, trigger="manual", cancels=cancels)

    def retries_once(task):
        if not task.request.retries:
            raise task.retry(countdown=0)

    worker = make()
    begun, waiting, scheduled = requested(), requested(), stamped("job", overlap=overlap)
    worker.body = retries_once
    assert worker.receive(begun) == "RETRY"
    worker.body = lambda task: None
    client.cancel("job")
    states = [worker.receive(each) for each in (waiting, *worker.published(), scheduled, requested())]
    assert states == ["IGNORED", *["SUCCESS"] * 3]
    skipped = [entry.reason for entry in history(client, "job") if entry.status == "skipped"]
    assert (skipped, worker.starts) == (["its request was cancelled"], [0, 1, 0, 0])


@pytest.mark.parametrize("is_registered_again", [False, True])
def test_a_cancel_outlasts_the_removal_of_its_job(make, client, is_registered_again):
    worker, waiting = make(), stamped("job", trigger="manual")
    client.cancel("job")
    client.unregister("job")
    if is_registered_again:
        client.register("job", "task", "@yearly")
    assert (worker.receive(waiting), worker.starts) == ("IGNORED", [])


def test_a_run_of_a_removed_job_does_not_count_against_a_new_one(make, client):
    def body(task):
        client.unregister("job")
        client.register("job", "task", "1d")
        raise ValueError

    worker = make()
    worker.body = body
    assert worker.receive(stamped("job", overlap="skip")) == "FAILURE"
    job = client.job("job")
    assert (job.fail_count, job.trouble, job.lease) == (0, None, None)


def test_only_the_first_message_of_an_outage_waits_for_mongodb(make, server, client):
    worker = make()
    with server.fail_point(failCommands=["findAndModify"], appName="worker", errorCode=8):
        assert worker.receive(stamped("job")) == "IGNORED"
        threads = set()
        worker.commands.before = lambda command: threads.add(threading.current_thread().name)
        assert {worker.receive(stamped("job")) for _ in range(20)} == {"IGNORED"}
        assert wait_for(lambda: threads) == {"mongobeat-probe"}
    worker.notices_recovery()
    put_off = worker.published()
    assert delay(put_off[-1]) - delay(put_off[1]) > 2.5  # They do not all come back within the second.
    assert [worker.receive(each) for each in put_off] == ["SUCCESS"] * 21


def test_a_row_that_cannot_be_written_puts_off_no_other_job(make, db, caplog):
    worker = make()
    db.cron_lock.insert_one({"_id": worker.db.key("newer"), "v": 99, "rev": 1})
    assert [worker.receive(stamped(job, overlap="skip")) for job in ("newer", "job")] == [
        "IGNORED",
        "SUCCESS",
    ]
    assert "upgrade mongobeat" in caplog.text
    assert "unavailable" not in caplog.text


@pytest.mark.parametrize("code", [59, 115, 13, 8])
def test_a_server_that_refuses_bulk_write_gets_outcomes_and_releases(make, server, client, caplog, code):
    worker = make()
    with server.fail_point(failCommands=["bulkWrite"], errorCode=code):
        assert [worker.receive(stamped("job", overlap="skip")) for _ in range(2)] == ["SUCCESS"] * 2
        assert (statuses(client, "job"), client.job("job").lease) == (["ok", "ok"], None)
    assert worker.commands.names.count("bulkWrite") <= 1
    assert "recorded later" not in caplog.text


def test_a_message_of_another_namespace_is_guarded_there_with_one_warning(make, url, client, caplog):
    worker, namespace = make(), str(uuid4())
    worker.body = with_lease
    with Client(url=url, namespace=namespace) as theirs:
        theirs.register("job", "task", "1d")
        for overlap in ("skip", "allow"):
            message = stamped("job", overlap=overlap, namespace=namespace)
            assert [worker.receive(message), worker.receive(message)] == ["SUCCESS", "IGNORED"]
        assert (statuses(theirs, "job"), theirs.job("job").last_status) == (["ok", "ok"], "ok")
    worker_for(worker.app, namespace).db.close()
    assert (statuses(client, "job"), client.job("job").last_status) == ([], None)
    assert caplog.text.count(namespace) == 1


@pytest.mark.parametrize(
    "order", [("skip", "wait", "wait"), ("wait", "skip", "wait")], ids=["in order", "overtaken"]
)
def test_the_messages_of_a_fanned_out_tick_take_turns_and_each_starts_once(make, client, order):
    worker = make()
    first, *others = (stamped("job", overlap=overlap) for overlap in order)
    with worker.running(first):
        assert [worker.receive(each) for each in others] == ["IGNORED"] * 2
    assert [worker.receive(each) for each in worker.published()] == ["SUCCESS"] * 2
    assert [worker.receive(each) for each in (first, *others)] == ["IGNORED"] * 3
    assert [(entry.status, entry.tick) for entry in history(client, "job")] == [("ok", AT)] * 3
    assert Rows(worker.db).read(["job"])["job"].busy_until() == 0


async def never_awaited():
    pass


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited", "ignore:Exception raised outside body")
@pytest.mark.parametrize(
    ("backend", "result", "error"),
    [
        ("works", object, "EncodeError"),
        ("fails", int, "ConnectionError: the backend is away"),
        ("works", never_awaited, "`async def`"),
        (None, never_awaited, "`async def`"),
    ],
    ids=["not serializable", "backend down", "async def", "async def without a backend"],
)
def test_a_body_that_returns_is_no_success_until_celery_agrees(make, client, backend, result, error):
    def store_result(*args, **kwargs):
        raise ConnectionError("the backend is away")

    worker, heard = make(backend="cache+memory://" if backend else None), []
    worker.body = lambda task: result()
    if backend == "fails":
        worker.task.backend.mark_as_done = store_result

    def hear(signal, **_):
        heard.append(signal.name)

    for each in (signals.run_succeeded, signals.run_failed):
        each.connect(hear)
    worker.receive(stamped("job", overlap="skip"))
    job, (entry,) = client.job("job"), history(client, "job")
    assert (job.last_status, job.last_success, job.lease, heard) == (
        "error",
        None,
        None,
        ["mongobeat.run_failed"],
    )
    assert error in entry.error
    gc.collect()


def test_a_failure_has_its_traceback_until_a_retry_succeeds(make, client):
    def connect(task):
        try:
            raise OSError("amqp://user:hunter2@broker")
        except OSError as error:
            raise task.retry(countdown=0, exc=error) from None

    worker = make()
    worker.body = connect
    assert worker.receive(stamped("job")) == "RETRY"
    (entry,) = history(client, "job")
    assert "in connect" in entry.traceback
    assert entry.traceback.endswith("OSError: amqp://user:**@broker\n")
    assert "hunter2" not in entry.traceback
    worker.body = lambda task: None
    assert worker.receive(*worker.published()) == "SUCCESS"
    assert history(client, "job")[0].traceback is None


def test_the_lease_is_free_before_a_link_is_sent(make, client):
    def look(**_):
        held.append(client.job("job").lease)

    worker, held, message = make(), [], stamped("job", overlap="skip")
    message["headers"]["callbacks"] = [worker.task.s()]
    before_task_publish.connect(look)
    assert (worker.receive(message), held, statuses(client, "job")) == ("SUCCESS", [None], ["ok"])
    before_task_publish.disconnect(look)


@pytest.mark.parametrize("base", [Singleton, QueueOnce])
def test_a_task_class_that_locks_when_it_publishes_is_never_left_locked(
    make, server, redis_url, base, monkeypatch
):
    def send(message):
        """As beat does. Gives what reached the broker."""
        worker.task.apply_async(**message)
        return worker.published()

    monkeypatch.setattr("celery_singleton.backends._backend", None)  # It keeps the first URL that it meets.
    worker = make(base=base, once={"graceful": True})
    worker.app.conf.ONCE = {"backend": "celery_once.backends.Redis", "settings": {"url": redis_url}}
    monkeypatch.setattr("celery_once.backends.redis.redis", None)

    first = stamped("job")
    (message,) = send(first)
    with server.fail_point(failCommands=["findAndModify"], errorCode=8):
        assert worker.receive(message) == "IGNORED"
    (put_off,) = worker.published()
    assert send(stamped("job")) == []
    worker.notices_recovery()
    assert worker.receive(put_off) == "SUCCESS"

    with hold(worker_for(worker.app), "job"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(worker.receive, *send(stamped("job", overlap="skip"))).result() == "IGNORED"
    if base is Singleton:  # Beat repeats a send whose run has ended.
        assert worker.receive(*send(first)) == "IGNORED"
    assert (worker.receive(*send(stamped("job"))), len(worker.starts)) == ("SUCCESS", 2)
