"""A node that dies or freezes at each step of a send, and writes that are applied but not acknowledged."""

import signal
import time
from collections import Counter

import psutil
import pytest
from pymongo import MongoClient

from celery_mongobeat import Client
from harness import drain, wait_for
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

WINDOWS = ("claimed", "published", "recorded", "frozen")

# Each node but the survivor declares one job, named like itself, and fails before one step of its send.
APP = f"""
    from celery_mongobeat.beat.sender import Sender
    from celery_mongobeat.ticks.confirmations import Confirmations
    from celery_mongobeat.runs.history import History

    def fail_before(owner, method, number):
        original = getattr(owner, method)

        def failing(self, batch, *args):
            if batch:
                setattr(owner, method, original)
                record(event="fault")
                signal.pthread_kill(threading.get_ident(), number)
            return original(self, batch, *args)

        setattr(owner, method, failing)

    FAULTS = {{
        "claimed": (Sender, "send", signal.SIGKILL),
        "published": (History, "write", signal.SIGKILL),
        "recorded": (Confirmations, "write", signal.SIGKILL),
        "frozen": (Sender, "send", signal.SIGSTOP),
    }}
    if ME in FAULTS:
        fail_before(*FAULTS[ME])
    app.conf.beat_schedule = {{name: once(args=[name]) for name in ([ME] if ME in FAULTS else {WINDOWS})}}

    @signals.task_postrun.connect
    def handled(**_):
        record(event="handled")
"""


def fail_in_each_window(cluster):
    """Returns the nodes once the survivor has dealt with what the others left."""
    write_app(cluster, APP)
    nodes = {name: gated_beat(cluster, name) for name in WINDOWS}
    nodes["survivor"] = gated_beat(cluster, "survivor", "later")
    wait_at_gate(cluster, *nodes.values())
    open_gate(cluster)
    wait_for(lambda: len(cluster.records(event="fault")) == len(WINDOWS), what="every fault")
    open_gate(cluster, "later")
    client = Client(url=cluster.env["MONGOBEAT_URL"])
    wait_until_confirmed(client, *WINDOWS)
    assert [nodes[name].returncode for name in WINDOWS] == [-signal.SIGKILL] * 3 + [None]
    return client, nodes


def outcome(client, name):
    job = client.job(name)
    return [entry.status for entry in client.history(name)], job.last_status, job.run_count, job.fail_count


def test_without_install_each_tick_gets_exactly_one_message_on_redis(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    client, nodes = fail_in_each_window(cluster)

    assert "delivery -> exactly one message for each tick" in nodes["survivor"].log()
    assert {node.delivery for node in client.nodes()} == {"exactly-one"}
    # The node that wakes late finds its session closed.
    assert nodes["frozen"].terminate() == 0
    assert [outcome(client, name) for name in WINDOWS] == [(["sent"], "sent", 1, 0)] * 4
    queued = Counter(message.headers["mongobeat_job"] for message in drain(redis_url))
    assert queued == dict.fromkeys(WINDOWS, 1)


def test_with_install_a_doubtful_send_is_taken_over_in_time_and_starts_once(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url, GUARD="1")
    client, nodes = fail_in_each_window(cluster)

    resent = cluster.records(event="publish", process="survivor")
    assert sorted(line["job"] for line in resent) == ["claimed", "frozen"]
    last_fault = cluster.records(event="fault")[-1]["monotonic"]
    assert max(line["monotonic"] for line in resent) - last_fault < 10 + SLACK
    assert nodes["frozen"].terminate() == 0

    cluster.worker(wait=False)
    wait_for(lambda: len(cluster.records(event="handled")) == 4, what="the worker to handle four messages")
    assert Counter(line["job"] for line in cluster.records(event="start")) == dict.fromkeys(WINDOWS, 1)
    assert [outcome(client, name) for name in WINDOWS] == [(["ok"], "ok", 1, 0)] * 4


def test_silence_during_an_outage_does_not_cost_a_node_its_claim_at_once(cluster, own_mongo, redis_url):
    cluster.env.update(MONGOBEAT_URL=own_mongo.fresh_url(), CELERY_BROKER_URL=redis_url, GUARD="1")
    write_app(cluster, APP)
    owner, survivor = gated_beat(cluster, "claimed"), gated_beat(cluster, "survivor", "later")
    wait_at_gate(cluster, owner, survivor)
    open_gate(cluster)
    owner.wait()
    open_gate(cluster, "later")
    wait_for(lambda: cluster.records(event="publish"), what="the survivor's own sends")
    own_mongo.freeze()
    survivor.wait_for_log("MongoDB is unavailable")
    (fault,) = cluster.records(event="fault")
    wait_for(lambda: time.monotonic() > fault["monotonic"] + 5.5, what="the claim to lapse")
    back = time.monotonic()
    own_mongo.thaw()

    # An owner that lives was cut off as well, and needs this time to confirm.
    (resent,) = wait_for(lambda: cluster.records(event="publish", job="claimed"), what="the repeat")
    assert resent["monotonic"] - back > 3


def test_node_that_acts_on_an_old_read_sends_nothing_even_if_the_row_is_gone(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    write_app(
        cluster,
        """
        from celery_mongobeat.ticks.claims import Claims

        app.conf.beat_schedule = {"often": every("100ms")}
        swap = Claims.swap

        def stall_and_swap(self, pairs, now, **options):
            claims = any(row.watermark > old.watermark for old, row in pairs)
            if ME == "slow" and claims and os.path.exists("stall"):
                os.remove("stall")
                signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)
            return swap(self, pairs, now, **options)

        Claims.swap = stall_and_swap
        """,
    )
    slow, quick = cluster.beat(name="slow"), cluster.beat(name="quick")
    wait_for(lambda: len(Client(url=mongo_url).nodes()) == 2, what="two nodes")
    publishes(cluster)
    for delete in (False, True):
        quick.freeze()
        open_gate(cluster, "stall")
        wait_for(lambda: psutil.Process(slow.pid).status() == psutil.STATUS_STOPPED, what="a stalled claim")
        quick.thaw()
        publishes(cluster, 5, process="quick")
        if delete:
            assert quick.terminate() == 0
            with MongoClient(mongo_url) as mongo:
                mongo.get_default_database().cron_lock.delete_many({})
        slow.thaw()
        publishes(cluster, 5)
    assert slow.terminate() == 0
    assert set(queued_ticks(redis_url).values()) == {1}


@pytest.mark.parametrize("guard", ["", "1"], ids=["alone", "installed"])
def test_write_that_is_applied_without_an_answer_costs_no_tick(cluster, own_mongo, redis_url, guard):
    url = own_mongo.database_url("shop")
    cluster.env.update(MONGOBEAT_URL=url, CELERY_BROKER_URL=redis_url, GUARD=guard)
    write_app(cluster, 'app.conf.mongobeat_client_options = {"appname": "node"}')
    client = Client(url=url)
    beat = cluster.beat()
    wait_for(client.nodes, what="the node")
    # For a send, a node updates cron_lock to claim, inserts into cron_run, and updates cron_lock again.
    steps = {
        "claim": ({"times": 1}, "update", "shop.cron_lock"),
        "history": ({"times": 1}, "insert", "shop.cron_run"),
        "confirm": ({"skip": 1}, "update", "shop.cron_lock"),
    }
    for step, (mode, command, collection) in steps.items():
        client.register(step, "ping", "@yearly")
        outages = beat.log().count("no answer")
        with own_mongo.fail_point(
            mode,
            failCommands=[command],
            namespace=collection,
            appName="node",
            writeConcernError={"code": 64, "errmsg": "no answer"},
        ):
            task_id = client.run_now(step).task_id
            wait_for(
                lambda before=outages: beat.log().count("no answer") > before, what=f"the {step} to fail"
            )
        wait_until_confirmed(client, step)
        wait_for(
            lambda: beat.log().count("back after") == beat.log().count("is unavailable"), what="recovery"
        )

        assert [message.headers["id"] for message in drain(redis_url)] == [task_id], step
        assert outcome(client, step) == (["sent"], "sent", 1, 0), step
