"""Two shards, behind two routers whose clocks differ by more than a lease lasts."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from pymongo import MongoClient
from redis import Redis

from celery_mongobeat import LeaseHeld, install
from celery_mongobeat.db.connection import Connection
from celery_mongobeat.runs.leases import Leases
from celery_mongobeat.runs.records import Attempt
from celery_mongobeat.settings import load_settings
from celery_mongobeat.worker.lease_block import hold
from celery_mongobeat.worker.worker import Worker
from harness import wait_for
from harness.beats import account, milliseconds, write_app
from harness.sharded import ShardedCluster
from tests.nodes import every, stepped_nodes

SKEW_SECONDS = 120
PERIOD_MS = 500
APP = """
    mongobeat.install(app)

    @app.task(name="note")
    def note(*args):
        tick = mongobeat.current_tick()
        record(event="ran", job=tick.job, tick=round(tick.scheduled_at.timestamp() * 1000))

    @signals.task_postrun.connect
    def handled(**_):
        record(event="handled")
"""


@pytest.fixture(scope="module")
def sharded():
    with (
        ShardedCluster(SKEW_SECONDS) as servers,
        MongoClient(servers.routers[0].url) as router,
    ):
        for collection in ("cron_lock", "cron_run"):  # As docs/sharding.md says.
            router.app[collection].create_index([("_id", "hashed")])
            router.admin.command("shardCollection", f"app.{collection}", key={"_id": "hashed"})
        yield servers


def move_a_chunk(router, collection):
    uuid = router.config.collections.find_one(f"app.{collection}")["uuid"]
    chunk = router.config.chunks.find_one({"uuid": uuid, "shard": "east"})
    router.admin.command("moveChunk", f"app.{collection}", bounds=[chunk["min"], chunk["max"]], to="west")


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
        for _ in range(2):
            install(app := nodes.app(declared))
            nodes.start(app=app)
        nodes.until(lambda: broker.llen("sent") >= 16)
        router = nodes.db.client
        for collection in ("cron_lock", "cron_run"):
            counts = router.app[collection].aggregate([{"$collStats": {"count": {}}}])
            assert {each["shard"] for each in counts if each["count"]} == {"east", "west"}
        claim = {"update": "cron_lock", "updates": [{"q": {"_id": "x", "rev": 1}, "u": {"$set": {"rev": 2}}}]}
        assert len(router.app.command("explain", claim)["queryPlanner"]["winningPlan"]["shards"]) == 1

        with ThreadPoolExecutor() as pool:
            moved = pool.submit(lambda: [move_a_chunk(router, each) for each in ("cron_lock", "cron_run")])
            nodes.until(moved.done)
            moved.result()
        before = broker.llen("sent")
        nodes.until(lambda: broker.llen("sent") >= before + 8)
        # A statement for many rows can miss one whose chunk is moving. A node then confirms it from history.
        nodes.until(lambda: not nodes.db.cron_lock.find_one({"pending.0": {"$exists": True}}))
        nodes.stop(*nodes.running)

        messages = broker.lrange("sent", 0, -1)
        headers = [json.loads(message)["headers"] for message in messages]
        sent = Counter((each["mongobeat_job"], milliseconds(each["mongobeat_tick"])) for each in headers)
        assert set(sent.values()) == {1}
        for job in (*stored, *declared):
            assert set(account(nodes.client, sent, job, PERIOD_MS).values()) == {"sent"}

        newest = Counter(list(sent)[:16])
        broker.lpush("celery", *messages[:16] * 2)
        worker.wait_until(lambda: len(cluster.records(event="handled")) == 32, 90, "every copy")
        assert Counter((line["job"], line["tick"]) for line in cluster.records(event="ran")) == newest


def test_routers_with_different_clocks_agree_on_who_holds_a_lease(sharded):
    right, ahead = (Connection(load_settings(url=each.database_url("app")), 30) for each in sharded.routers)
    with closing(right), closing(ahead):
        assert ahead.now() - right.now() > (SKEW_SECONDS - 30) * 1000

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
