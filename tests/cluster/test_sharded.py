"""Two shards, behind two routers whose clocks differ by more than a lease lasts."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import accumulate

import pytest
from redis import Redis

from celery_mongobeat import LeaseHeld, install
from celery_mongobeat.db.connection import Connection
from celery_mongobeat.runs.leases import Leases
from celery_mongobeat.runs.records import Attempt
from celery_mongobeat.runs.start_marks import StartMarks
from celery_mongobeat.runs.workflows.state import Step
from celery_mongobeat.runs.workflows.steps import Steps
from celery_mongobeat.settings import load_settings
from celery_mongobeat.states import SendStatus
from celery_mongobeat.ticks.confirmations import Confirmations
from celery_mongobeat.ticks.rows import ClaimedSend, Row
from celery_mongobeat.ticks.schema import UNSENT
from celery_mongobeat.ticks.sends import Send
from celery_mongobeat.worker.lease_block import hold
from celery_mongobeat.worker.worker import Worker
from harness import wait_for
from harness.beats import account, milliseconds, write_app
from harness.sharded import COLLECTIONS, ShardedCluster
from tests.nodes import every, stepped_nodes

SKEW_SECONDS = 120
PERIOD_MS = 500
APP = """
    mongobeat.install(app)

    @app.task(name="note")
    def note(*args):
        tick = mongobeat.current_tick()
        record(event="ran", job=tick.job, tick=round(tick.scheduled_at.timestamp() * 1000))

    @app.task(name="work")
    def work():
        record(event="began", job=mongobeat.current_tick().job)
        while not os.path.exists("go"):
            time.sleep(0.05)
        time.sleep(0.2)
        record(event="ended", job=mongobeat.current_tick().job)

    @signals.task_postrun.connect
    def handled(**_):
        record(event="handled")
"""


@pytest.fixture(scope="module")
def sharded():
    with ShardedCluster(SKEW_SECONDS) as servers:
        servers.shard_collections("app")
        right, ahead = (router.command("hello")["localTime"] for router in servers.routers)
        assert (ahead - right).total_seconds() >= SKEW_SECONDS
        yield servers


@pytest.fixture(autouse=True)
def _each_shard_has_a_chunk(sharded):
    """An earlier test may have moved one away. With all chunks on one shard, a router broadcasts nothing."""
    for collection in COLLECTIONS:
        if len({chunk["shard"] for chunk in sharded.chunks(f"app.{collection}")}) == 1:
            move_a_chunk(sharded, collection)


@pytest.fixture
def connections(sharded):
    """Through the router with the true time, and through the fast one."""
    urls = (router.database_url("app") for router in sharded.routers)
    right, ahead = (Connection(load_settings(url=url, namespace="direct"), 30) for url in urls)
    with closing(right), closing(ahead):
        yield right, ahead


def move_a_chunk(sharded, collection):
    sharded.move(f"app.{collection}", sharded.chunks(f"app.{collection}")[0])


@contextmanager
def chunk_moves_under_an_update(sharded, collection):
    """The chunk's old shard holds the block's first update up, until the chunk has left."""
    name = f"app.{collection}"
    shard = sharded.shards[sharded.chunks(name)[0]["shard"]]
    hang = {"configureFailPoint": "hangDuringBatchUpdate"}
    before = shard.command(hang | {"mode": "alwaysOn", "data": {"nss": name}})["count"]

    def move():
        try:
            shard.command(
                {"waitForFailPoint": "hangDuringBatchUpdate", "timesEntered": before + 1, "maxTimeMS": 20_000}
            )
            move_a_chunk(sharded, collection)
        finally:
            shard.command(hang | {"mode": "off"})

    with ThreadPoolExecutor() as pool:
        moved = pool.submit(move)
        yield
        moved.result()


def test_each_tick_is_sent_once_and_starts_once_while_chunks_move(sharded, cluster, redis_url, monkeypatch):
    right, ahead = (router.database_url("app") for router in sharded.routers)
    cluster.env.update(MONGOBEAT_URL=ahead, CELERY_BROKER_URL=redis_url)
    write_app(cluster, APP)
    worker = cluster.worker(wait=False)
    ticking = {"task": "note", "schedule": f"{PERIOD_MS}ms", "catchup": "all", "options": {"queue": "sent"}}
    stored, declared = (
        [f"stored {n}" for n in range(4)],
        {f"declared {n}": every(None, n) | ticking for n in range(4)},
    )

    with stepped_nodes(right, redis_url, monkeypatch) as nodes, Redis.from_url(redis_url) as broker:
        nodes.client.register_many({"name": name, **ticking} for name in stored)
        for url in (right, ahead):
            install(app := nodes.app(declared, mongobeat_url=url))
            nodes.start(app=app)
        nodes.until(lambda: broker.llen("sent") >= 16)
        router = nodes.db.client
        for collection in COLLECTIONS:
            counts = router.app[collection].aggregate([{"$collStats": {"count": {}}}])
            assert {each["shard"] for each in counts if each["count"]} == {"east", "west"}
        claim = {"update": "cron_lock", "updates": [{"q": {"_id": "x", "rev": 1}, "u": {"$set": {"rev": 2}}}]}
        assert len(router.app.command("explain", claim)["queryPlanner"]["winningPlan"]["shards"]) == 1

        with ThreadPoolExecutor() as pool:
            moved = pool.submit(lambda: [move_a_chunk(sharded, each) for each in COLLECTIONS])
            nodes.until(moved.done)
            moved.result()
        before = broker.llen("sent")
        nodes.until(lambda: broker.llen("sent") >= before + 8)
        nodes.until(lambda: not nodes.db.cron_lock.find_one({"pending.0": {"$exists": True}}))
        nodes.stop(*nodes.running)

        messages = broker.lrange("sent", 0, -1)
        headers = [json.loads(message)["headers"] for message in messages]
        sent = Counter((each["mongobeat_job"], milliseconds(each["mongobeat_tick"])) for each in headers)
        assert set(sent.values()) == {1}
        assert max(tick for _, tick in sent) <= time.time() * 1000
        for job in (*stored, *declared):
            assert set(account(nodes.client, sent, job, PERIOD_MS).values()) == {"sent"}

        newest = Counter(list(sent)[:16])
        broker.lpush("celery", *messages[:16] * 2)
        worker.wait_until(lambda: len(cluster.records(event="handled")) == 32, 90, "every copy")
        assert Counter((line["job"], line["tick"]) for line in cluster.records(event="ran")) == newest


def test_routers_with_different_clocks_agree_on_who_holds_a_lease(connections):
    right, ahead = connections
    with hold(Worker(right), "job", length_ms=60_000) as run:
        with pytest.raises(LeaseHeld), hold(Worker(ahead), "job"):
            pass
        assert not run.aborted
    with hold(Worker(ahead), "job") as later:
        assert later.token > run.token

    # A holder that dies behind the fast router does not keep its lease for the skew as well.
    dead, heir = (Attempt(name, "job", name, None, "manual", None, 0, name) for name in ("dead", "heir"))
    assert Leases(ahead).acquire(dead, 500, 0).is_held_by(dead)
    assert Leases(ahead).renew(dead, 500)
    wait_for(lambda: Leases(right).acquire(heir, 500, 0).is_held_by(heir), 30, "the lease to lapse")


def test_a_pool_keeps_its_size_and_loses_no_run(sharded, cluster, redis_url, monkeypatch):
    urls = [router.database_url("app") for router in sharded.routers]
    cluster.env.update(CELERY_BROKER_URL=redis_url, MONGOBEAT_NAMESPACE="pooled")
    write_app(cluster, APP)
    workers = [cluster.worker(env={"MONGOBEAT_URL": url}, wait=False) for url in urls]
    for worker in workers:
        worker.wait_for_log("ready.")
    monkeypatch.setenv("MONGOBEAT_NAMESPACE", "pooled")
    names = [f"job {n:02}" for n in range(12)]

    with stepped_nodes(urls[0], redis_url, monkeypatch) as nodes:
        # A slot is shorter than the skew, so by the fast router's clock each has lapsed at once.
        job = {"task": "work", "schedule": datetime.now(UTC), "pool": "crm", "lease_seconds": 60}
        for url in urls:
            install(app := nodes.app(mongobeat_url=url, mongobeat_pools={"crm": 3}))
            nodes.start(app=app)
        assert not nodes.client.register_many({"name": name, **job} for name in names).failures
        nodes.until(lambda: len(cluster.records(event="began")) >= 3)
        nodes.until(lambda: nodes.client.pools()[0].waiting <= 9 and nodes.client.pools()[0].running >= 3)
        move_a_chunk(sharded, "cron_lock")
        nodes.run(1)
        (pool,) = nodes.client.pools()
        assert (pool.running, pool.queued, pool.waiting) == (3, 0, 9)

        (cluster.folder / "go").touch()
        nodes.until(lambda: len(cluster.records(event="handled")) >= len(names))
        for name in names:
            assert [entry.status for entry in nodes.client.history(name) if entry.tick] == ["ok"]

    assert sorted(line["job"] for line in cluster.records(event="began")) == names
    changes = [{"began": 1, "ended": -1}.get(line["event"], 0) for line in cluster.records()]
    assert max(accumulate(changes)) == 3


def test_a_fast_router_makes_no_live_run_look_dead_and_no_dead_one_live(connections):
    right, ahead = connections
    first, copy = (Attempt(name, "job", "live", 1, "schedule", None, 0, name) for name in ("first", "copy"))
    StartMarks(right).mark(first, 60_000)
    assert StartMarks(ahead).mark(copy, 60_000, take_lapsed=True).record.attempt == "first"

    first, copy = (attempt._replace(run_id="dead") for attempt in (first, copy))
    StartMarks(ahead).mark(first, 100)
    wait_for(
        lambda: StartMarks(right).mark(copy, 100, take_lapsed=True).record.attempt == "copy", 30, "a lapse"
    )


def test_a_user_who_may_not_read_statistics_has_the_shards_time_too(sharded, connections):
    with sharded.routers[1].fail_point(failCommands=["aggregate"], errorCode=13):
        assert connections[1].now() <= time.time() * 1000


def test_a_change_to_many_runs_misses_none_while_their_chunk_moves(sharded, connections):
    db = connections[0]
    Steps(db).add("run", [Step(f"step {n}", "task", "queue") for n in range(20)])
    with chunk_moves_under_an_update(sharded, "cron_run"):
        Steps(db).expire("run", 1, 60_000)
    assert db.runs.count_documents({"stepOf": "run", "expiresAt": {"$exists": True}}) == 20


def test_a_confirmation_misses_no_row_while_its_chunk_moves(sharded, connections):
    db, names = connections[0], [f"unsent {n}" for n in range(20)]
    pending = {"pending": [{"id": "1", "owner": "claim"}]}
    db.locks.insert_many({"_id": db.key(name), **pending} for name in names)
    failed = Send("1", SendStatus.ERROR, 1, 1, reason="refused")
    with chunk_moves_under_an_update(sharded, "cron_lock"):
        assert not Confirmations(db).write([ClaimedSend(Row(name), "claim", failed) for name in names])
    # A node that later takes a missed send over would confirm it. Nobody would count the failure again.
    assert db.locks.count_documents({"failCount": 1, f"{UNSENT}.count": 1}) == len(names)
