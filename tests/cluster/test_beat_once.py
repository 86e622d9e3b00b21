"""Several nodes, and each tick once."""

import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from celery_mongobeat import Client
from harness import wait_for
from harness.beats import (
    account,
    gated_beat,
    milliseconds,
    open_gate,
    publishes,
    queued_ticks,
    wait_at_gate,
    wait_until_confirmed,
    write_app,
)

APP = """
    import logging

    app.conf.beat_schedule = {
        "latest": every("50ms"),
        "all": every("100ms", catchup="all"),
        "interval": every(0.2),
        "cron": every("* * * * * *"),
    }

    class Lines(logging.Handler):
        def emit(self, line):
            if "Sending due task" in line.getMessage():
                record(event="line", job=line.job, tick=line.tick, node=line.node)

    logging.getLogger("celery.beat").addHandler(Lines())
"""
PERIODS = {"latest": 50, "all": 100, "interval": 200, "cron": 1000, "stored": 100}


def start_three(cluster, mongo_url, broker_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=broker_url)
    write_app(cluster, APP)
    beats = [
        gated_beat(cluster, name, skew=skew) for name, skew in (("true", 0), ("fast", 90), ("slow", -90))
    ]
    wait_at_gate(cluster, *beats)
    client = Client(url=mongo_url)
    client.register("stored", "ping", "100ms")
    open_gate(cluster)
    wait_for(lambda: len(client.nodes()) == 3, what="three nodes")
    return client, beats


def stop_and_account(cluster, client, broker_url, beats):
    for beat in beats:
        assert beat.terminate() == 0
    for beat in beats:
        assert "Traceback" not in beat.log()
    queued = queued_ticks(broker_url)
    assert [tick for tick, copies in queued.items() if copies > 1] == []
    assert len(queued) > 300
    for line in cluster.records(event="publish"):
        assert line["time"] * 1000 >= milliseconds(line["tick"]), f"sent early: {line}"
    fates = {job: account(client, queued, job, period) for job, period in PERIODS.items()}
    assert "missed" not in fates["all"].values()
    return queued, Counter(fate for of_job in fates.values() for fate in of_job.values())


def test_each_tick_goes_once_with_wrong_clocks_a_killed_node_and_a_frozen_one(cluster, mongo_url, broker_url):
    client, (true, fast, slow) = start_three(cluster, mongo_url, broker_url)
    skews = sorted(node.clock_skew_ms for node in client.nodes())
    assert skews == pytest.approx([-90_000, 0, 90_000], abs=3000)
    publishes(cluster, 100)

    true.kill()
    fast.freeze()
    frozen = time.monotonic()
    publishes(cluster, 100, process="slow")
    wait_for(lambda: time.monotonic() - frozen > 6, what="the frozen node's claims to lapse")
    wait_until_confirmed(client, *PERIODS)
    fast.thaw()
    publishes(cluster, 50)
    assert slow.terminate() == 0
    publishes(cluster, 50, process="fast")
    wait_until_confirmed(client, *PERIODS)

    queued, fates = stop_and_account(cluster, client, broker_url, [fast, slow])
    assert set(fates) <= {"sent", "missed", "unconfirmed"}
    lines = cluster.records(event="line")
    logged = Counter((line["job"], milliseconds(line["tick"])) for line in lines)
    # A node logs a tick before it publishes, so one that is taken over has a line from each node.
    interrupted = {
        (line["job"], milliseconds(line["tick"])) for line in lines if line["process"] in ("true", "fast")
    }
    repeated = {tick for tick, count in logged.items() if count > 1}
    assert repeated <= interrupted
    assert len(repeated) < len(logged) / 4
    assert logged.keys() >= queued.keys()
    assert len(logged) - len(queued) <= fates["unconfirmed"]
    assert all(f":{line['pid']}:" in line["node"] for line in lines)


def test_each_tick_goes_once_through_an_election_and_the_loss_of_a_primary(cluster, replica_set, redis_url):
    client, beats = start_three(cluster, replica_set.fresh_url(), redis_url)
    publishes(cluster, 100)
    replica_set.step_down()
    publishes(cluster, 100)
    try:
        replica_set.primary().kill()
        replica_set.primary()
        publishes(cluster, 150)
    finally:
        replica_set.start()
    wait_until_confirmed(client, *PERIODS)

    _, fates = stop_and_account(cluster, client, redis_url, beats)
    assert set(fates) <= {"sent", "missed", "unconfirmed"}


def test_restart_of_all_nodes_neither_resets_an_interval_nor_repeats_a_tick(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    write_app(cluster, 'app.conf.beat_schedule = {"hour": every(3600), "often": every(0.3), "once": once()}')
    client = Client(url=mongo_url)
    first, second = cluster.beat(), gated_beat(cluster, "second", skew=90)
    publishes(cluster, 3, job="often")
    next_run = client.job("hour").next_run
    assert first.terminate() == 0
    assert client.nodes() == []

    open_gate(cluster)
    publishes(cluster, 3, job="often")
    assert client.job("hour").next_run == next_run
    assert second.terminate() == 0

    queued = queued_ticks(redis_url)
    assert set(queued.values()) == {1}
    assert Counter(job for job, _ in queued if job != "often") == {"once": 1}
    account(client, queued, "often", 300)


def test_burst_is_shared_without_a_repeat_and_sigterm_finishes_what_is_claimed(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    write_app(
        cluster,
        """
        app.conf.beat_schedule = {f"job{n}": once() for n in range(2000)}

        @signals.before_task_publish.connect
        def stop_in_the_middle_of_a_batch(sent=[], **_):
            sent.append(1)
            if ME == "quitter" and len(sent) == 70:
                os.kill(os.getpid(), signal.SIGTERM)
        """,
    )
    client = Client(url=mongo_url)
    quitter = gated_beat(cluster, "quitter", "first", loglevel="WARNING")
    others = [gated_beat(cluster, name, loglevel="WARNING") for name in ("one", "two")]
    open_gate(cluster, "first")
    assert quitter.wait() == 0
    jobs = list(client.jobs())
    queued = queued_ticks(redis_url)
    assert 70 < len(queued) < 2000
    assert sum(job.run_count for job in jobs) == len(queued)
    assert [job.name for job in jobs if job.pending and job.pending[0].node] == []

    wait_at_gate(cluster, *others)
    open_gate(cluster)
    wait_for(lambda: len(cluster.records(event="publish")) >= 2000, 120, "the rest", every=0.5)
    for beat in others:
        assert beat.terminate() == 0
    queued += queued_ticks(redis_url)
    assert sorted(job for job, _ in queued.elements()) == sorted(f"job{n}" for n in range(2000))
    assert {(job.run_count, job.fail_count) for job in client.jobs()} == {(1, 0)}


def test_frequent_stored_job_is_served_during_a_burst_of_more_than_a_page(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    write_app(
        cluster,
        """
        from celery_mongobeat.beat import pacing, poller

        poller._PAGE, pacing.USUAL_BATCH, pacing._LARGEST_BATCH = 100, 20, 20

        @signals.before_task_publish.connect
        def slowly(**_):
            time.sleep(0 if os.path.exists("gate") else 0.05)
        """,
    )
    client = Client(url=mongo_url)
    client.register("pulse", "ping", "4s")
    beat = cluster.beat(loglevel="WARNING")
    publishes(cluster, job="pulse")
    owed = {"task": "ping", "schedule": timedelta(days=9000), "last_run_at": datetime(2000, 1, 1, tzinfo=UTC)}
    client.register_many({"name": f"job{n}", **owed} for n in range(700))

    # The index lists the burst first, so these come from the node's own timer.
    publishes(cluster, 3, job="pulse")
    assert len(cluster.records(event="publish")) < 550
    open_gate(cluster)
    wait_for(lambda: len({line["job"] for line in cluster.records(event="publish")}) == 701, what="the rest")
    assert beat.terminate() == 0
    queued = queued_ticks(redis_url)
    assert set(queued.values()) == {1}
    assert len({job for job, _ in queued}) == 701
