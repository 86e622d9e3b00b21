"""Other apps, brokers, schedulers, workers and indexes that a node finds in its namespace."""

import os
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from celery.beat import PersistentScheduler
from click.testing import CliRunner
from redis import Redis

from celery_mongobeat import Client, ConfigError, JobExists, Scheduler, install
from celery_mongobeat.cli import mongobeat
from celery_mongobeat.client.base import connection_of
from celery_mongobeat.client.health import Health
from celery_mongobeat.db.layout import INDEXES
from celery_mongobeat.runs.workers import Workers
from celery_mongobeat.ticks.reading import Rows
from tests.nodes import every, stepped_nodes

JOBS = {"ping": every("50ms")}


@pytest.fixture
def nodes(mongo_url, redis_url, monkeypatch):
    with stepped_nodes(mongo_url, redis_url, monkeypatch) as stepped:
        yield stepped


def health(nodes):
    return Health(connection_of(nodes.client))


def as_of_0_1_0(nodes, node):
    """Leave only what a live node of that release would."""
    heartbeat = nodes.db.cron_node.find_one({"_id": nodes.membership(node).id})
    nodes.stop(node)
    nodes.db.cron_node.delete_many({})
    nodes.db.cron_node.insert_one(heartbeat | {"version": "0.1.0", "seen": heartbeat["seen"] + 3_600_000})


def test_a_namespace_belongs_to_the_first_app_that_has_a_name(nodes):
    for name in ("__main__", "shop", None):
        nodes.start(name=name)
    with pytest.raises(ConfigError, match=r"'shop', and this app is 'blog'.*mongobeat_namespace.*adopt"):
        nodes.start(JOBS, name="blog")
    assert (nodes.names(), len(nodes.client.nodes())) == ([], 3)
    nodes.start(name="blog", mongobeat_namespace="blog")


def test_nodes_of_the_last_release_keep_their_app_and_their_broker(nodes, redis):
    as_of_0_1_0(nodes, nodes.start())
    with pytest.raises(ConfigError, match="belongs to the app 'shop'"):
        nodes.start(name="blog")
    staging, production = nodes.start(broker=redis.fresh_url()), nodes.start()
    nodes.run(0)
    assert [nodes.membership(node).stands_by for node in (staging, production)] == [True, False]


def test_a_damaged_or_lost_record_comes_back(nodes):
    nodes.start()
    record = nodes.db.cron_node.find_one("namespace:default", {"rev": 0})
    for damage in ({"$set": {"key": 5, "apps": "shop", "rev": "x"}}, {"$unset": {"key": 1, "marker": 1}}):
        nodes.db.cron_node.update_one({"_id": record["_id"]}, damage)
        nodes.membership(nodes.running[0])._namespace._timer.hurry()
        nodes.until(lambda: nodes.db.cron_node.find_one(record["_id"], {"rev": 0}) == record)


def test_a_node_on_another_broker_stands_by_and_in_the_end_replaces_it(nodes, redis, monkeypatch):
    other = redis.fresh_url()
    production = nodes.start(JOBS)
    staging = nodes.start({"ping": every("70ms"), "extra": every("1h")}, broker=other)
    nodes.until_sent(3)
    nodes.run(0.2, staging)
    assert (nodes.sent(other), [job.schedule for job in nodes.client.jobs()]) == ([], ["50ms"])
    (problem,) = health(nodes).of_cluster().problems
    assert f"{nodes.membership(staging).id} stands by" in problem
    nodes.kill(production)
    assert health(nodes).of_host(nodes.client.nodes()[0].host).problems == []

    nodes.until_sent(2, broker=other)
    production = nodes.start(JOBS)
    nodes.until(lambda: nodes.membership(staging).stands_by)
    assert not nodes.membership(production).stands_by
    nodes.stop(production)

    marker = nodes.db.cron_node.find_one("namespace:default")["marker"]
    monkeypatch.setattr("celery_mongobeat.beat.deploys.namespace_keeper.REPLACE_BROKER_MS", 100)
    nodes.until(lambda: nodes.db.cron_node.find_one("namespace:default")["marker"] not in (marker, None))
    production = nodes.start(JOBS)
    nodes.run(0)
    assert [nodes.membership(node).stands_by for node in (staging, production)] == [False, True]


def test_brokers_are_told_apart_by_a_marker_and_not_by_their_address(nodes, redis, redis_url, monkeypatch):
    def standing_by():
        return [node for node in nodes.running if nodes.membership(node).stands_by]

    def flush():
        with Redis.from_url(redis_url) as broker:
            broker.flushdb()

    by_name = redis_url.replace("127.0.0.1", "localhost")
    first, second = nodes.start(JOBS), nodes.start(JOBS, broker=by_name)
    assert nodes.membership(first)._me.broker != nodes.membership(second)._me.broker
    assert standing_by() == []

    flush()
    nodes.start(JOBS, broker=by_name)
    nodes.until(lambda: standing_by() == [])
    with monkeypatch.context() as same_address:
        address = nodes.membership(first)._me.broker
        same_address.setattr("celery_mongobeat.beat.publish.connected.address", lambda uri: address)
        staging = nodes.start(JOBS, broker=redis.fresh_url())
    nodes.run(0)
    assert standing_by() == [staging]

    # With the broker's data, every node that knew the marker is gone too.
    nodes.stop(*nodes.running)
    flush()
    nodes.start(JOBS), nodes.start(JOBS, broker=by_name)
    assert standing_by() == []


def test_a_client_without_an_app_takes_the_zone_of_the_nodes(nodes, mongo_url):
    client, daily = nodes.client, "0 8 * * *"
    client.register("early", "t", daily)
    nodes.stop(nodes.start(timezone="America/New_York"))

    client.register("early", "t", daily)
    client.register("new", "t", daily)
    client.register("tokyo", "t", daily, timezone="Asia/Tokyo")
    client.register("tokyo", "t", "0 9 * * *", end_at="2090-01-01 00:00", replace=True)
    assert (
        client.sync(
            "", [{"name": job.name, "task": "t", "schedule": daily} for job in client.jobs()]
        ).replaced
        == 1
    )
    Client(nodes.app(timezone="Europe/Paris")).register("with an app", "t", daily)
    words = ["register", "once", "t", "2090-01-01 08:00", "--url", mongo_url]
    CliRunner().invoke(mongobeat, words, obj=SimpleNamespace(app=nodes.app()), catch_exceptions=False)

    assert {job.name: job.timezone for job in client.jobs()} == {
        "early": "UTC",
        "new": "America/New_York",
        "once": "America/New_York",
        "tokyo": "Asia/Tokyo",
        "with an app": "Europe/Paris",
    }
    assert client.next_runs("once") == [datetime(2090, 1, 1, 13, tzinfo=UTC)]
    with pytest.raises(JobExists):
        client.register("early", "t", daily, timezone="America/New_York")
    nodes.start(timezone="Europe/Berlin")
    nodes.run(0)
    assert client.update("new", timezone=None).timezone == "Europe/Berlin"


@pytest.mark.parametrize("case", ["fresh", "a day old", "another zone", "garbled", "namespace in use"])
def test_the_first_start_goes_on_from_stock_beats_file_if_that_can_be_trusted(nodes, tmp_path, case):
    def app(**more):
        made = nodes.app({"weekly": every(timedelta(days=7), **more)})
        for argument in (1, 2):
            made.add_periodic_task(timedelta(days=7), made.signature("unnamed", [argument]))
        return made

    path, stock_app = str(tmp_path / "celerybeat-schedule"), app()
    stock_app.conf.timezone = "Asia/Tokyo" if case == "another zone" else None
    for entry in stock_app.conf.beat_schedule.values():
        entry["last_run_at"] = datetime.now(UTC) - timedelta(days=7, minutes=1)
    PersistentScheduler(stock_app, schedule_filename=path).close()
    for file in tmp_path.iterdir():
        if case == "garbled":
            file.write_bytes(b"\xff" * 100)
        os.utime(file, (time.time() - 86_500 * (case == "a day old"),) * 2)
    if case == "namespace in use":
        nodes.stop(nodes.start())

    nodes.start(app=app(), schedule_file=path)
    nodes.until(lambda: len(nodes.names()) == 3)
    nodes.run(0)
    assert len(nodes.sent()) == (3 if case == "fresh" else 0)


def test_an_equal_index_is_used_under_any_name_and_a_clashing_one_is_named(nodes):
    locks = nodes.db.cron_lock
    check = next(index.document for index in INDEXES["cron_lock"] if index.document["name"] == "check")
    locks.create_index(
        list(check["key"].items()), name="ours", partialFilterExpression=check["partialFilterExpression"]
    )
    locks.create_index("expiresAt", expireAfterSeconds=0, sparse=True)
    nodes.db.cron_run.create_index("expiresAt", name="plain")

    node = nodes.start(JOBS)
    (problem,) = nodes.until(lambda: health(nodes).of_cluster().problems)

    assert (
        problem
        == 'The index ttl of cron_run cannot be built, since the index "plain" is in its way: drop that one.'
    )
    assert health(nodes).of_host(nodes.client.nodes()[0].host).problems == []
    for name, indexes in INDEXES.items():
        assert len(nodes.db[name].index_information()) == 1 + len(indexes)

    nodes.db.cron_run.drop_index("plain")
    node._node[0]._maintenance.check_indexes_soon()
    nodes.until(lambda: not health(nodes).of_cluster().problems)


@pytest.mark.parametrize(
    ("key", "is_refused"),
    [
        *(
            (f"MONGOBEAT_{name}", True)
            for name in ("ENABLE", "NAMESPCE", "NAMESPACES", "DATABSAE", "DATEBASE")
        ),
        ("mongobeat_enabled", True),
        ("MONGOBEAT_URI", False),  # The real one is set.
        *((f"MONGOBEAT_{name}", False) for name in ("NAMSPCE", "HISTROY", "PORT")),
    ],
)
def test_a_slip_in_a_setting_that_says_where_a_node_works_ends_it(nodes, monkeypatch, key, is_refused):
    monkeypatch.setenv(key, "false")
    if is_refused:
        with pytest.raises(ConfigError, match=f"{key} is unknown, and MONGOBEAT_[A-Z]+ is not set"):
            Scheduler(nodes.app())
        monkeypatch.setenv(key, " ")
    Scheduler(nodes.app()).close()


def test_overlap_holds_from_a_workers_start_and_not_from_the_nodes_next_heartbeat(nodes):
    install(app := nodes.app({"job": every("1h", overlap="skip")}))
    membership = nodes.membership(nodes.start(app=app))
    db = connection_of(nodes.client)
    rows = list(Rows(db).read(["job"]).values())
    assert membership.workers.unreported(rows, membership.declared) == {"job"}
    Workers(db).announce("worker", {"celery"})
    assert membership.workers.unreported(rows, membership.declared) == set()
