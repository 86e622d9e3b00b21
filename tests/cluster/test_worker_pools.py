"""`install(app)` and `lease()` in each pool. The tests of a pool share one worker, and play beat's part."""

import gc
import os
import signal
from datetime import UTC, datetime

import pytest
from celery import Celery
from pymongo import MongoClient

from celery_mongobeat import Client
from harness import Cluster, wait_for
from tests.runs import AT, history, stamped, statuses

APP = """
    import os
    import signal
    import time

    import billiard
    from celery import Celery, Task, shared_task, signals

    import celery_mongobeat as mongobeat
    from harness import record

    app = Celery("app")
    app.conf.task_track_started = True
    if os.environ.get("SPAWN"):
        app.conf.worker_pool_start_method = "spawn"

        @signals.celeryd_after_setup.connect
        def spawn_without_that_setting(**_):
            billiard.set_start_method("spawn", force=True)
            os.environ["FORKED_BY_MULTIPROCESSING"] = "1"


    def start(task, **fields):
        tick, request = mongobeat.current_tick(), task.request
        record(event="start", id=request.id, retries=request.retries, job=tick and tick.job, **fields)


    @app.task(bind=True)
    def early(self):
        start(self)


    mongobeat.install(app)
    mongobeat.install(app)


    @signals.task_postrun.connect
    def handled(task_id, state, **_):
        record(event="handled", id=task_id, state=state)


    def broken(**_):
        raise RuntimeError("a broken receiver")


    def hear(signal, sender, task_id, **fields):
        record(event="signal", name=signal.name, id=task_id, **fields)


    for name in ("run_succeeded", "run_failed", "lease_lost"):
        getattr(mongobeat.signals, name).connect(broken)
        getattr(mongobeat.signals, name).connect(hear)


    class Custom(Task):
        def before_start(self, task_id, args, kwargs):
            record(event="hook", id=task_id, name="before_start")

        def __call__(self, *args, **kwargs):
            record(event="hook", id=self.request.id, name="call")
            return super().__call__(*args, **kwargs)

        def on_success(self, result, task_id, args, kwargs):
            record(event="hook", id=task_id, name="on_success")


    class Parent(Task):
        name = "app.parent"

        def run(self):
            start(self)


    class Child(Parent):
        name = "app.child"


    app.register_task(Parent())
    app.register_task(Child())


    @app.task(bind=True, base=Custom)
    def custom(self):
        start(self)


    @shared_task(bind=True)
    def shared(self):
        start(self)


    @signals.celeryd_after_setup.connect
    def define_late(**_):
        @app.task(bind=True, name="app.late")
        def late(self):
            start(self)


    if os.environ.get("FORKED_BY_MULTIPROCESSING"):
        define_late()


    @app.task(bind=True)
    def add(self, a, b):
        start(self, state=self.AsyncResult(self.request.id).state, tick=mongobeat.current_tick())
        return a + b


    @app.task(bind=True)
    def fails(self):
        start(self)
        raise ValueError("x" * 5000)


    @app.task
    def errback(request, error, traceback):
        record(event="errback", id=request.id)


    @app.task(bind=True, acks_late=True)
    def acked_late(self):
        start(self)


    @app.task(bind=True, max_retries=2)
    def retries(self, **options):
        start(self, tenant=(self.request.headers or {}).get("tenant"))
        if self.request.retries < 2:
            raise self.retry(countdown=0, **options)


    @app.task(bind=True, autoretry_for=(KeyError,), retry_kwargs={"max_retries": 1, "countdown": 0})
    def autoretries(self):
        start(self)
        raise KeyError("always")


    @app.task(bind=True)
    def replaced(self):
        start(self)
        return self.replace(add.s(1, 2))


    @app.task(bind=True)
    def sleeps(self):
        start(self)
        time.sleep(60)


    @app.task(bind=True)
    def hangs(self):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # As in a call that never returns to Python.
        start(self, process=os.getpid())
        time.sleep(600)


    @app.task(bind=True, acks_late=True, reject_on_worker_lost=True)
    def dies_once(self, marker):
        start(self)
        if not os.path.exists(marker):
            open(marker, "x").close()
            os.kill(os.getpid(), signal.SIGKILL)


    @app.task(bind=True)
    def holds(self, seconds):
        with mongobeat.lease() as run:
            start(self, token=run.token, scheduled_at=run.scheduled_at)
            return run.wait(seconds)
"""

POOLS = ["prefork", "threads", "solo", "gevent"]


class Pool:
    def __init__(self, name, mongo_url, redis_url):
        self.name = name
        self.cluster = Cluster(
            {"MONGOBEAT_URL": mongo_url, "CELERY_BROKER_URL": redis_url, "CELERY_RESULT_BACKEND": redis_url}
        )
        self.cluster.write_app(APP)
        self.app = Celery(broker=redis_url, backend=redis_url, set_as_current=False)
        self.client = Client(url=mongo_url)
        self.rows = MongoClient(mongo_url).get_default_database().cron_lock
        spawns = name == "spawn"
        self.worker = self.cluster.worker(
            pool="prefork" if spawns else name,
            concurrency=2,
            env={"SPAWN": "1"} if spawns else {},
            wait=False,
        )

    def send(self, task, message, *args, **options):
        return self.app.send_task(
            f"app.{task}", args, **{**message, "headers": {**message["headers"]}}, **options
        )

    def events(self, event, message, field):
        return [line[field] for line in self.cluster.records(event=event, id=message["task_id"])]

    def handled(self, message, count):
        """The states in which the tracer left that many messages of this id."""
        self.worker.wait_until(lambda: len(self.events("handled", message, "state")) >= count, 90, "the task")
        return sorted(self.events("handled", message, "state"))

    def close(self):
        gc.collect()  # A result unsubscribes when it is collected, which needs Redis.
        self.cluster.close()
        self.client.close()
        self.rows.database.client.close()
        self.app.backend.result_consumer.stop()
        self.app.close()


@pytest.fixture(scope="module")
def started():
    pools = {}
    yield pools
    for pool in pools.values():
        pool.close()


@pytest.fixture(params=POOLS)
def name(request):
    return request.param


@pytest.fixture
def pool(name, started, mongo, redis):
    if name not in started:
        started[name] = Pool(name, mongo.fresh_url(), redis.fresh_url())
    return started[name]


@pytest.fixture(autouse=True)
def cluster(pool):
    """So that a failure prints the worker's log."""
    return pool.cluster


@pytest.mark.parametrize("name", [*POOLS, "spawn"])
def test_a_repeated_message_starts_nothing_whatever_the_task(pool):
    tasks = ["early", "custom", "shared", "late"]
    if pool.name != "spawn":  # Where Celery itself does not know what `register_task` was given.
        tasks += ["parent", "child"]
    messages = {task: stamped(task) for task in tasks}
    for task, message in messages.items():
        for _ in range(3):
            pool.send(task, message)
    for task, message in messages.items():
        assert pool.handled(message, 3) == ["IGNORED", "IGNORED", "SUCCESS"], task
        assert pool.events("start", message, "job") == [task]
        assert statuses(pool.client, task) == ["ok"]
    assert pool.events("hook", messages["custom"], "name") == ["before_start", "call", "on_success"]


def test_other_messages_run_as_they_always_did(pool):
    message = {**stamped("none"), "headers": {}}
    for _ in range(2):
        pool.send("custom", message)
    assert pool.handled(message, 2) == ["SUCCESS", "SUCCESS"]
    assert pool.events("start", message, "job") == [None, None]
    assert sorted(pool.events("hook", message, "name")) == sorted(["before_start", "call", "on_success"] * 2)
    assert pool.events("signal", message, "name") == []
    plain = {**stamped("none"), "headers": {}}
    assert pool.send("add", plain, 1, 2).get(60) == 3
    assert pool.events("start", plain, "state") == ["STARTED"]


def test_a_run_is_tracked_stored_recorded_and_signalled(pool):
    message = stamped("adds")
    assert pool.send("add", message, 1, 2).get(60) == 3
    assert pool.events("start", message, "state") == ["STARTED"]
    assert "trigger='schedule'" in pool.events("start", message, "tick")[0]
    assert "previous=datetime.datetime(2026, 1, 5, 0, 0," in pool.events("start", message, "tick")[0]
    pool.handled(message, 1)
    (entry,) = history(pool.client, "adds")
    assert (entry.status, entry.tick, entry.task_id) == ("ok", AT, message["task_id"])
    assert entry.worker == "worker1@localhost"
    (heard,) = pool.cluster.records(event="signal", id=message["task_id"])
    assert (
        heard.items()
        >= {"name": "mongobeat.run_succeeded", "job": "adds", "tick": str(AT), "result": 3}.items()
    )


def test_a_copy_leaves_a_stored_failure_alone(pool):
    message, errback = stamped("fails"), pool.app.signature("app.errback")
    pool.send("fails", message, link_error=errback)
    pool.handled(message, 1)
    pool.send("fails", message, link_error=errback)
    assert pool.handled(message, 2) == ["FAILURE", "IGNORED"]
    assert pool.app.backend.get_task_meta(message["task_id"], cache=False)["status"] == "FAILURE"
    assert len(pool.events("errback", message, "id")) == 1
    assert pool.events("signal", message, "name") == ["mongobeat.run_failed"]
    (entry,) = history(pool.client, "fails")
    assert (entry.status, entry.error) == ("error", "ValueError: " + "x" * 987 + "…")


def test_a_copy_of_a_finished_acks_late_run_starts_nothing(pool):
    message = stamped("acked_late")
    for count in (1, 2):
        pool.send("acked_late", message)
        states = pool.handled(message, count)
    assert (states, pool.events("start", message, "retries")) == (["IGNORED", "SUCCESS"], [0])


@pytest.mark.parametrize("headers", [None, {"tenant": "b"}], ids=["retry", "retry with headers"])
def test_each_retry_starts_once_and_is_the_same_run(pool, headers):
    job = f"retries {headers}"
    message = stamped(job, overlap="skip")
    message["headers"]["tenant"] = "a"
    for _ in range(2):
        result = pool.send("retries", message, kwargs={"headers": headers} if headers else {})
    result.get(90)
    wait_for(lambda: pool.events("signal", message, "name"), what="the outcome")
    starts = pool.cluster.records(event="start", id=message["task_id"])
    later = "b" if headers else "a"
    assert [(each["retries"], each["job"], each["tenant"]) for each in starts] == [
        (0, job, "a"),
        (1, job, later),
        (2, job, later),
    ]
    assert [(entry.status, entry.retries) for entry in history(pool.client, job)] == [("ok", 2)]
    assert pool.events("signal", message, "name") == ["mongobeat.run_succeeded"]


def test_autoretry_ends_in_one_failure(pool):
    message = stamped("autoretries")
    pool.send("autoretries", message)
    assert pool.handled(message, 2) == ["FAILURE", "RETRY"]
    assert pool.events("signal", message, "error") == ["'always'"]
    assert [(entry.status, entry.retries) for entry in history(pool.client, "autoretries")] == [("error", 1)]


def test_a_replacement_runs_and_is_no_skip(pool):
    message = stamped("replaced")
    assert pool.send("replaced", message).get(60) == 3
    assert pool.handled(message, 2) == ["IGNORED", "SUCCESS"]
    assert statuses(pool.client, "replaced") == ["ok"]


def test_links_and_chains_follow_once(pool):
    message, link, step = stamped("linked"), stamped("link"), stamped("step")
    follow = [pool.app.signature("app.add", (10,), task_id=each["task_id"]) for each in (link, step)]
    for _ in range(2):
        pool.send("add", message, 1, 2, link=follow[0], chain=[follow[1]])
    assert pool.handled(message, 2) == ["IGNORED", "SUCCESS"]
    for each in (link, step):
        assert pool.app.AsyncResult(each["task_id"]).get(60) == 13
        assert pool.events("start", each, "job") == ["linked"]


@pytest.mark.parametrize(
    ("name", "limit", "error", "status"),
    [
        ("prefork", "soft_time_limit", "SoftTimeLimitExceeded", "error"),
        ("prefork", "time_limit", "TimeLimitExceeded", "lost"),
        ("gevent", "time_limit", "TimeLimitExceeded", "lost"),
    ],
)
def test_time_limits_end_a_run_and_free_its_lease(pool, limit, error, status):
    result = pool.send("sleeps", stamped(limit, overlap="skip", lease=2), **{limit: 2})
    assert type(result.get(90, propagate=False)).__name__ == error
    wait_for(lambda: statuses(pool.client, limit) == [status], what=status)
    wait_for(lambda: pool.client.job(limit).lease is None, what="the lease to go")


@pytest.mark.parametrize("overlap", ["allow", "skip"])
def test_a_lease_is_renewed_until_it_is_released(pool, overlap):
    job = f"holds {overlap}"
    pool.client.register(job, "app.holds", "1d", lease_seconds=3)
    message = stamped(job, overlap=overlap, lease=3)
    result = pool.send("holds", message, 90)
    (token,) = wait_for(lambda: pool.events("start", message, "token"), what="the start")
    first = pool.client.job(job).lease
    assert (first.token, pool.events("start", message, "scheduled_at")) == (token, [str(AT)])
    wait_for(lambda: pool.client.job(job).lease.expires_at > first.expires_at, what="a renewal")
    if pool.name != "solo":
        second = stamped(job, overlap=overlap, lease=3)
        pool.send("holds", second, 0)
        assert pool.handled(second, 1) == ["IGNORED"]
        assert statuses(pool.client, job) == ["running", "skipped"]
    assert pool.client.release(job)
    assert result.get(60) is True
    pool.handled(message, 1)
    info = pool.client.job(job)
    assert (info.last_status, info.fail_count, info.lease) == ("aborted", 1, None)
    wait_for(lambda: len(pool.events("signal", message, "name")) == 2, what="both signals")
    assert sorted(pool.events("signal", message, "name")) == ["mongobeat.lease_lost", "mongobeat.run_failed"]


def ended(pool, job, status):
    """The job's one record. Leases last minutes here, so no lapsed heartbeat can be what ends it."""
    wait_for(lambda: statuses(pool.client, job) == [status], what=f"{job} to be {status}")
    wait_for(lambda: pool.client.job(job).lease is None, what="the release")
    return history(pool.client, job)[0]


@pytest.mark.parametrize("name", ["prefork", "gevent"])
def test_a_message_that_never_reaches_its_task_is_recorded(pool):
    messages = {job: stamped(job) for job in ("typo", "pickled", "expired", "revoked", "retry expired")}
    for job in messages:
        pool.client.register(job, "app.early", "1d")
    past = datetime(2020, 1, 1, tzinfo=UTC)
    pool.send("eraly", messages["typo"])
    pool.send("early", messages["pickled"], serializer="pickle")
    pool.send("early", messages["expired"], expires=past)
    pool.send("early", messages["retry expired"], expires=past, retries=1)
    revoked = messages["revoked"]["task_id"]
    wait_for(lambda: pool.app.control.revoke(revoked, reply=True, limit=1), what="the worker to listen")
    pool.send("early", messages["revoked"])

    assert "does not know the task 'app.eraly'" in ended(pool, "typo", "error").error
    row = wait_for(lambda: pool.rows.find_one({"_id": "default:typo", "ended": {"$exists": True}}))
    assert (row["ended"]["unknownTask"], row["failuresInARow"]) == (True, 1)
    assert "ContentDisallowed" in ended(pool, "pickled", "error").error
    assert ended(pool, "expired", "skipped").reason == "its message expired"
    assert ended(pool, "revoked", "skipped").reason == "its message was revoked"
    assert "waited for a retry" in ended(pool, "retry expired", "aborted").error

    # A copy that reaches a worker with the task still starts, and a later one that does not changes nothing.
    pool.send("early", messages["typo"])
    pool.handled(messages["typo"], 1)
    pool.send("eraly", messages["typo"])
    pool.send("eraly", stamped("pickled"))
    wait_for(lambda: statuses(pool.client, "pickled") == ["error"] * 2, what="the write after the copy's")
    assert (statuses(pool.client, "typo"), pool.client.job("typo").fail_count) == (["ok"], 0)


@pytest.mark.parametrize(
    ("name", "how", "error"),
    [
        ("prefork", "time limit", "hard time limit"),
        ("prefork", "kill", "SIGKILL"),
        ("prefork", "terminate", "terminated"),
        ("spawn", "time limit", "hard time limit"),
    ],
)
def test_a_run_whose_process_is_killed_is_lost_at_once(pool, how, error):
    pool.client.register(how, "app.hangs", "1d")
    message = stamped(how, overlap="skip")
    pool.send("hangs", message, time_limit=4 if how == "time limit" else None)
    (process,) = wait_for(lambda: pool.events("start", message, "process"), what="the start")
    if how == "kill":
        os.kill(process, signal.SIGKILL)
    elif how == "terminate":
        pool.app.control.revoke(message["task_id"], terminate=True, signal="KILL")
    assert error in ended(pool, how, "lost").error
    with pytest.raises(ProcessLookupError):
        os.kill(process, 0)


@pytest.mark.parametrize("name", ["prefork"])
def test_a_message_that_is_requeued_when_its_process_dies_need_not_wait_for_the_lease(pool):
    pool.client.register("dies", "app.dies_once", "1d")
    message = stamped("dies", overlap="skip")
    pool.send("dies_once", message, str(pool.cluster.folder / "died"))
    ended(pool, "dies", "ok")
    pool.handled(message, 1)
    assert (pool.events("start", message, "retries"), pool.client.job("dies").fail_count) == ([0, 0], 0)
