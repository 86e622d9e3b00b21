"""Users' code that hangs in beat holds up no other job, and no other node."""

import itertools
import time

import psutil
import pytest

from celery_mongobeat import Client
from harness import wait_for
from harness.beats import (
    SLACK,
    gated_beat,
    open_gate,
    publishes,
    queued_ticks,
    wait_at_gate,
    wait_until_confirmed,
    write_app,
)

KINDS = ("is_due", "lazy", "router", "receiver", "apply_async")

APP = """
    import contextvars, ctypes
    from celery import Task
    from celery.beat import BeatLazyFunc

    shop, local = contextvars.ContextVar("shop"), threading.local()
    shop.set("north")
    local.tenant = "north"

    def query(kind):
        if os.path.exists(kind):
            record(event="hang", kind=kind)
            if os.environ.get("IN_C"):  # A signal does not interrupt this, so Python runs no handler.
                mutex, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
                libc.pthread_mutex_lock(mutex), libc.pthread_mutex_lock(mutex)
            while os.path.exists(kind):
                time.sleep(0.05)

    def context():
        record(event="context", shop=shop.get(None), tenant=getattr(local, "tenant", None))

    class Asks(schedule):
        def is_due(self, last_run_at):
            query("is_due")
            return super().is_due(last_run_at)

    class Locks(Task):
        def apply_async(self, *args, **options):
            query("apply_async")
            return super().apply_async(*args, **options)

    @app.task(name="locked", base=Locks)
    def locked(): ...

    app.conf.task_routes = [lambda name, *args, **kwargs: query("router") if name == "routed" else None]

    @signals.before_task_publish.connect
    def before(headers, **_):
        if headers["mongobeat_job"] == "receiver":
            query("receiver")

    @mongobeat.signals.tick_sent.connect
    def after(job, **_):
        if job == "tick_sent":
            query("tick_sent")

    app.conf.beat_schedule = {
        "good": every("500ms", args=[BeatLazyFunc(context)]),
        "is_due": every(Asks(1)),
        "lazy": every("1s", args=[BeatLazyFunc(query, "lazy")]),
        "router": every("1s", task="routed"),
        "receiver": every("1s"),
        "apply_async": every("1s", task="locked"),
        "tick_sent": every("1s"),
    }
"""


@pytest.fixture
def client(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    write_app(cluster, APP)
    return Client(url=mongo_url)


def longest_silence(cluster, job):
    times = [line["monotonic"] for line in cluster.records(event="publish", job=job)]
    return max(later - earlier for earlier, later in itertools.pairwise(times))


def test_each_kind_of_hang_is_an_error_with_its_place_and_ends_with_the_hang(cluster, client):
    beat = cluster.beat()
    for kind in KINDS:
        publishes(cluster, job=kind)
    assert {(line["shop"], line["tenant"]) for line in cluster.records(event="context")} == {
        ("north", "north")
    }

    for kind in (*KINDS, "tick_sent"):
        (cluster.folder / kind).touch()
    for kind in KINDS:
        job = wait_for(lambda kind=kind: (job := client.job(kind)).last_status == "error" and job, what=kind)
        assert "hangs at" in job.last_error
        assert "app.py:" in job.last_error
        assert "in query" in job.last_error
    publishes(cluster, 6, job="good")
    assert longest_silence(cluster, "good") < 5 + SLACK
    beat.wait_for_log("Job 'tick_sent': a receiver of its signal hangs at")
    publishes(cluster, 2, job="tick_sent")  # A receiver holds up no tick, not even of its own job.
    assert sorted(line["kind"] for line in cluster.records(event="hang")) == sorted((*KINDS, "tick_sent"))
    assert psutil.Process(beat.pid).num_threads() < len(KINDS) + 20
    assert {line["shop"] for line in cluster.records(event="context")} == {"north"}

    for kind in KINDS:
        (cluster.folder / kind).unlink()
    for kind in KINDS:
        publishes(cluster, 2, job=kind)
        wait_for(lambda kind=kind: client.job(kind).last_status == "sent", what=f"{kind} to recover")
    assert cluster.records(event="context")[-1]["tenant"] == "north"
    assert beat.terminate() == 0


def test_hang_stays_on_its_node_and_sigterm_ends_that_node(cluster, client, redis_url):
    cluster.env.update(GUARD="1", IN_C="1")
    beats = {name: cluster.beat(name=name) for name in ("one", "two")}
    wait_for(lambda: len(client.nodes()) == 2, what="two nodes")
    publishes(cluster, job="lazy")
    # Only a tick that is requested, so that no second one can reach the other node before the news does.
    client.pause("lazy")
    wait_until_confirmed(client, "lazy")
    (cluster.folder / "lazy").touch()
    client.run_now("lazy")
    wait_for(lambda: client.job("lazy").last_status == "error", what="the error")
    publishes(cluster, 6, job="good")
    client.resume("lazy")
    publishes(cluster, 10, job="good")
    (hang,) = cluster.records(event="hang")

    began = time.monotonic()
    assert beats[hang["process"]].terminate() == 0
    assert time.monotonic() - began < 10
    assert len(client.nodes()) == 1
    assert set(queued_ticks(redis_url).values()) == {1}


def test_is_due_that_raises_is_one_error_in_history(cluster, client):
    write_app(
        cluster,
        """
        class Broken(schedule):
            def is_due(self, last_run_at):
                record(event="asked")
                raise KeyError("no such shop")

        app.conf.beat_schedule = {"broken": every(Broken(1))}
        """,
    )
    cluster.beat()
    wait_for(lambda: len(cluster.records(event="asked")) >= 2, what="a second question")
    wait_until_confirmed(client, "broken")
    (entry,) = client.history("broken")
    assert (entry.status, entry.error) == ("error", "schedule: its is_due raised KeyError: 'no such shop'")


def test_slow_is_due_is_heard_and_shares_its_schedule_and_app_beside_a_hang(cluster, client):
    write_app(
        cluster,
        """
        from celery import current_app
        from celery.beat import BeatLazyFunc

        class Slow(schedule):
            def is_due(self, last_run_at):
                record(event="asked", app=current_app.main, behind=time.time() - self.now().timestamp())
                time.sleep(2.2 if len(asked) < 2 else 0.2)
                asked.append(None)
                return super().is_due(last_run_at)

        asked, shared = [], Slow(1)
        app.conf.beat_schedule = {
            "hung": once(args=[BeatLazyFunc(time.sleep, 600)]),
            "one": every(shared),
            "two": every(shared),
        }
        """,
    )
    cluster.beat()
    for job in ("one", "two"):
        publishes(cluster, 4, job=job)
    asked = cluster.records(event="asked")
    assert {line["app"] for line in asked} == {"app"}
    assert max(line["behind"] for line in asked) < 2 + SLACK


def test_slow_receiver_holds_up_neither_a_tick_nor_the_end(cluster, client):
    write_app(
        cluster,
        """
        app.conf.beat_schedule = {"good": every("500ms"), **{f"job{n}": once() for n in range(200)}}

        @mongobeat.signals.tick_sent.connect
        def slowly(**_):
            record(event="heard")
            time.sleep(0.3)
        """,
    )
    beat = cluster.beat()
    wait_for(lambda: len(cluster.records(event="heard")) >= 10, what="some signals")
    publishes(cluster, 3, job="good")
    began = time.monotonic()
    assert beat.terminate() == 0
    assert time.monotonic() - began < 10
    assert longest_silence(cluster, "good") < 1 + SLACK


def test_node_with_slow_code_gives_ticks_back_before_another_gives_them_up(cluster, client, redis_url):
    write_app(
        cluster,
        """
        from celery.beat import BeatLazyFunc

        slowly = BeatLazyFunc(lambda: record(event="slow") or time.sleep(1.2) if ME == "slow" else None)
        app.conf.beat_schedule = {f"job{n}": once(args=[slowly]) for n in range(300)}
        """,
    )
    beats = [gated_beat(cluster, "slow"), gated_beat(cluster, "quick", "later")]
    wait_at_gate(cluster, *beats)
    open_gate(cluster)
    wait_for(lambda: cluster.records(event="slow"), what="a slow send")
    open_gate(cluster, "later")
    wait_for(lambda: sum(job.run_count for job in client.jobs()) == 300, what="every send", every=0.5)
    assert list(queued_ticks(redis_url).values()) == [1] * 300
