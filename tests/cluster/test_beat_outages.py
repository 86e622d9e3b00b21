"""Beat outlives its servers, says so once, and sends again when they are back."""

import time
from contextlib import contextmanager

import pytest
from pymongo import MongoClient

from celery_mongobeat import Client
from harness import Port, wait_for
from harness.beats import (
    SLACK,
    account,
    open_gate,
    publishes,
    queued_ticks,
    tells_of_outage,
    wait_until_confirmed,
    write_app,
)

APP = """
    app.conf.beat_schedule = {
        "latest": every("200ms"),
        "all": every("200ms", catchup="all"),
        "deadline": every("200ms", catchup="all", deadline="1s"),
    }
    app.conf.mongobeat_heartbeat_file = ME + ".alive"
"""
# The node stops between making the messages of its first batch and publishing them.
BATCH = """
    from celery_mongobeat.beat.sender import Sender

    app.conf.beat_schedule.update(x=once(), y=once(), z=once())
    publish = Sender._publish

    def wait_and_publish(self, letters):
        if letters and not os.path.exists("gate"):
            record(event="middle")
            while not os.path.exists("gate"):
                time.sleep(0.01)
        return publish(self, letters)

    Sender._publish = wait_and_publish
"""
JOBS = ("latest", "all", "deadline")


def wait_for_turns(cluster, beat, count):
    file = cluster.folder / f"{beat.name}.alive"
    beat.wait_until(file.exists, 60, "the heartbeat file")
    for _ in range(count):
        touched = file.stat().st_mtime_ns
        beat.wait_until(lambda then=touched: file.stat().st_mtime_ns > then, 10 + SLACK, "a heartbeat")


def outage(cluster, beat, server, fault):
    """Hold a fault over some turns of the loop, and check what the node says and does."""
    start = len(beat.log())
    with fault:
        beat.wait_until(lambda: tells_of_outage(beat.log()[start:], server), 60, "the outage in the log")
        began, published = time.monotonic(), len(cluster.records(event="publish"))
        wait_for_turns(cluster, beat, 2)
        wait_for(lambda: time.monotonic() - began > 2, what="ticks to pass their deadline")
        assert len(cluster.records(event="publish")) == published
    publishes(cluster, timeout=5 + SLACK, job="latest")
    beat.wait_until(lambda: f"{server} is back" in beat.log()[start:], 60, "the recovery in the log")
    log = beat.log()[start:]
    assert log[: log.index(f"{server} is back")].count("No tick is sent until") == 1
    assert 1 <= log.count(f"{server} is back") <= log.count(f"{server} is unavailable")
    publishes(cluster, 3, job="latest")


@contextmanager
def frozen(server):
    server.freeze()
    try:
        yield
    finally:
        server.thaw()


@contextmanager
def killed(server):
    server.kill()
    yield
    server.start()


@contextmanager
def stopped(rabbitmq):
    rabbitmq.ctl("stop_app")
    try:
        yield
    finally:
        rabbitmq.ctl("start_app")


def stop_and_account(beat, mongo_url, broker_url):
    client = Client(url=mongo_url)
    wait_until_confirmed(client, *JOBS)
    assert beat.terminate() == 0
    assert "Traceback" not in beat.log()
    queued = queued_ticks(broker_url)
    return client, queued


def test_mongodb_down_at_the_start_then_frozen_then_killed(cluster, own_mongo, redis_url):
    url = own_mongo.fresh_url()
    cluster.env.update(MONGOBEAT_URL=url, CELERY_BROKER_URL=redis_url)
    write_app(cluster, APP)
    own_mongo.kill()
    beat = cluster.beat()
    outage(cluster, beat, "MongoDB", killed(own_mongo))
    with MongoClient(url) as mongo:
        locks = mongo.get_default_database().cron_lock
        wait_for(lambda: "wake" in locks.index_information(), 10 + SLACK, "the indexes")
    outage(cluster, beat, "MongoDB", frozen(own_mongo))
    outage(cluster, beat, "MongoDB", killed(own_mongo))

    client, queued = stop_and_account(beat, url, redis_url)
    assert set(queued.values()) == {1}
    fates = {job: set(account(client, queued, job, 200).values()) for job in JOBS}
    assert fates == {"latest": {"sent", "missed"}, "all": {"sent"}, "deadline": {"sent", "missed"}}
    reasons = {job: {entry.reason for entry in client.history(job, limit=1000)} for job in JOBS}
    assert "MongoDB was unavailable, and a later tick was already due" in reasons["latest"]
    assert "MongoDB was unavailable, and it was not sent within its deadline" in reasons["deadline"]
    assert "Could not create the indexes" not in beat.log()


@pytest.mark.parametrize("name", ["own_redis", "rabbitmq", "own_mongo"])
def test_broker_lost_in_the_middle_of_a_batch_then_frozen(cluster, mongo_url, name, request):
    broker = request.getfixturevalue(name)
    broker_url = broker.fresh_url() + ("?journal=true" if name == "own_mongo" else "")
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=broker_url)
    write_app(cluster, APP + BATCH)
    beat = cluster.beat()
    wait_for(lambda: cluster.records(event="middle"), what="the middle of the first batch")

    @contextmanager
    def lost():
        with stopped(broker) if name == "rabbitmq" else killed(broker):
            open_gate(cluster)
            yield

    outage(cluster, beat, "The broker", lost())
    assert beat.log().count("Sending due task x ") == 2  # The first batch was given back, and repeated.
    outage(cluster, beat, "The broker", frozen(broker))

    client, queued = stop_and_account(beat, mongo_url, broker_url)
    # MongoDB as a broker keeps no receipts, so a publish that the freeze catches stays in doubt.
    in_doubt = {"unconfirmed"} if name == "own_mongo" else set()
    assert set(account(client, queued, "all", 200).values()) - in_doubt == {"sent"}
    assert set(account(client, queued, "latest", 200).values()) - in_doubt == {"sent", "missed"}
    assert set(queued.values()) == {1}
    assert sorted(job for job, _ in queued.elements() if job not in JOBS) == ["x", "y", "z"]
    assert [(client.job(job).run_count, client.job(job).fail_count) for job in "xyz"] == [(1, 0)] * 3


def test_rabbitmq_that_blocks_publishers_is_an_outage_and_gets_no_copies(cluster, mongo_url, rabbitmq):
    broker_url = rabbitmq.fresh_url()
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=broker_url)
    write_app(cluster, APP)
    beat = cluster.beat()
    publishes(cluster, 3)

    def warnings():
        return "".join(text for node in Client(url=mongo_url).nodes() for text in node.warnings)

    @contextmanager
    def short_of_memory():
        rabbitmq.ctl("set_vm_memory_high_watermark", "0.000001")
        try:
            yield
            wait_for(lambda: "blocks publishers" in warnings(), what="a warning in status")
        finally:
            rabbitmq.ctl("set_vm_memory_high_watermark", "0.6")

    outage(cluster, beat, "The broker", short_of_memory())
    wait_for(lambda: not warnings(), what="the warning to go")

    client, queued = stop_and_account(beat, mongo_url, broker_url)
    assert set(queued.values()) == {1}
    assert set(account(client, queued, "all", 200).values()) == {"sent"}


def test_result_backend_that_is_down_delays_nothing(cluster, mongo_url, redis_url):
    port = Port()
    cluster.env.update(
        MONGOBEAT_URL=mongo_url,
        CELERY_BROKER_URL=redis_url,
        CELERY_RESULT_BACKEND=f"redis://127.0.0.1:{port}/0",
    )
    write_app(cluster, APP)
    beat = cluster.beat()
    publishes(cluster, 15)
    client, queued = stop_and_account(beat, mongo_url, redis_url)
    port.release()
    assert set(account(client, queued, "all", 200).values()) == {"sent"}
    assert "ERROR" not in beat.log()


def test_deleted_row_and_dropped_database_come_back(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    write_app(cluster, 'app.conf.beat_schedule = {"often": every("50ms"), "rare": every("@yearly")}')
    beats = [cluster.beat(), cluster.beat()]
    wait_for(lambda: len(Client(url=mongo_url).nodes()) == 2, what="two nodes")
    with MongoClient(mongo_url) as mongo:
        locks = mongo.get_default_database().cron_lock

        def whole():
            return locks.count_documents({"source": "declared"}) == 2 and "wake" in locks.index_information()

        wait_for(whole, what="the rows")
        locks.delete_one({"_id": "default:rare"})
        wait_for(whole, 5 + SLACK, "the row of a job that is not due")
        for _ in range(5):
            locks.delete_one({"_id": "default:often"})
            publishes(cluster, 3)
        mongo.drop_database(locks.database)
        publishes(cluster, 5)
        wait_for(whole, what="the rows and indexes")
    for beat in beats:
        assert beat.terminate() == 0
    assert "The row of a declared job was deleted" in beats[0].log() + beats[1].log()
    assert set(queued_ticks(redis_url).values()) == {1}
