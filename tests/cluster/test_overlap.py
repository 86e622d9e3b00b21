"""Overlap policies with two nodes and two workers. The tasks' own journal is the judge."""

from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from celery_mongobeat import Client
from harness import Cluster, drain, wait_for
from tests.runs import history, wait_for_survey

APP = """
    import time

    from celery import Celery

    import celery_mongobeat as mongobeat
    from harness import record

    app = Celery("app")
    mongobeat.install(app)
    app.conf.beat_schedule = {
        name: {"task": f"app.{task}", "schedule": "250ms", "overlap": overlap, "lease_seconds": 9, **more}
        for name, task, overlap, more in [
            ("allow", "works", "allow", {}),
            ("skip", "works", "skip", {}),
            ("wait", "works", "wait", {}),
            ("wait for all", "works", "wait", {"catchup": "all"}),
            ("replace", "hangs", "replace", {"schedule": "1s"}),
            ("skip retries", "retries", "skip", {}),
            ("wait retries", "retries", "wait", {}),
            ("skip queued", "works", "skip", {"options": {"queue": "skip"}, "lease_seconds": 600}),
            ("wait queued", "works", "wait", {"options": {"queue": "wait"}, "lease_seconds": 600}),
            ("place lapses", "works", "skip", {"options": {"queue": "lapses"}, "lease_seconds": 1}),
            ("replace queued", "works", "replace", {"options": {"queue": "replace"}, "schedule": "1s"}),
        ]
    }


    def note(event, **fields):
        tick = mongobeat.current_tick()
        record(event=event, job=tick.job, tick=tick.scheduled_at, **fields)


    @app.task
    def works():
        note("start")
        time.sleep(0.6)
        note("end")


    @app.task
    def hangs():
        with mongobeat.lease() as run:
            note("start", token=run.token)
            run.wait(600)
            time.sleep(0.2)  # Clearing up, which the next run must wait for.
            note("end")


    @app.task(bind=True)
    def retries(self):
        if not self.request.retries:
            note("start")
            raise self.retry(countdown=0.8)
        note("end")
"""

PERIOD = timedelta(milliseconds=250)
RUNNING = ["allow", "skip", "wait", "wait for all", "replace", "skip retries", "wait retries"]


@pytest.fixture(scope="module")
def cluster(mongo, redis):
    """After its nodes have run for a while and left."""
    with Cluster({"MONGOBEAT_URL": mongo.fresh_url(), "CELERY_BROKER_URL": redis.fresh_url()}) as cluster:
        cluster.write_app(APP)
        for worker in [cluster.worker(concurrency=8, wait=False) for _ in range(2)]:
            worker.wait_for_log("ready.")
        wait_for_survey(cluster.env["MONGOBEAT_URL"])
        nodes = [cluster.beat(), cluster.beat()]
        for node in nodes:
            node.wait_for_log("Sending due task")
        for job in RUNNING:
            nodes[0].wait_until(lambda job=job: len(cluster.records(event="end", job=job)) >= 4, 120, job)
        for node in nodes:
            node.terminate()
        yield cluster


@pytest.fixture(scope="module")
def client(cluster):
    with Client(url=cluster.env["MONGOBEAT_URL"]) as client:
        yield client


def ticks(cluster, job, event="start"):
    return [datetime.fromisoformat(line["tick"]) for line in cluster.records(job=job, event=event)]


def takes_turns(cluster, job):
    lines = cluster.records(job=job)
    return all(
        (start["event"], end["event"], start["tick"]) == ("start", "end", end["tick"])
        for start, end in zip(lines[::2], lines[1::2], strict=False)
    )


def test_allow_overlaps(cluster):
    assert not takes_turns(cluster, "allow")


@pytest.mark.parametrize("job", RUNNING[1:])
def test_exclusive_runs_take_turns_in_order_through_their_retries(cluster, job):
    assert takes_turns(cluster, job)
    started = ticks(cluster, job)
    assert started == sorted(set(started))


@pytest.mark.parametrize("job", ["skip", "skip retries", "wait", "wait retries"])
def test_every_tick_is_started_or_recorded_with_its_reason(cluster, client, job):
    started = ticks(cluster, job)
    unsent = [entry for entry in history(client, job) if entry.status in ("skipped", "missed")]
    assert all(entry.reason for entry in unsent)
    accounted = started + [entry.first_tick + n * PERIOD for entry in unsent for n in range(entry.count)]
    in_range = sorted(tick for tick in accounted if tick <= started[-1])
    assert {later - earlier for earlier, later in pairwise(in_range)} == {PERIOD}
    info = client.job(job)
    assert (info.skipped_count > 0, info.fail_count) == (job.startswith("skip"), 0)
    assert info.last_success is not None


def test_wait_with_catchup_all_drops_no_tick(cluster):
    assert {later - earlier for earlier, later in pairwise(ticks(cluster, "wait for all"))} == {PERIOD}


def test_replace_aborts_each_run_for_the_next(cluster, client):
    ended = ticks(cluster, "replace", "end")[:3]
    recorded = {entry.tick: entry.status for entry in history(client, "replace")}
    assert [recorded[tick] for tick in ended] == ["aborted"] * 3
    tokens = [line["token"] for line in cluster.records(job="replace", event="start")]
    assert tokens == sorted(set(tokens))


@pytest.mark.parametrize("overlap", ["skip", "wait"])
def test_a_queued_run_counts(cluster, client, overlap):
    assert len(drain(cluster.env["CELERY_BROKER_URL"], overlap)) == 1
    job = client.job(f"{overlap} queued")
    assert (job.run_count, job.last_status, job.skipped_count > 0) == (1, "sent", overlap == "skip")


def test_a_queued_run_keeps_its_place_for_the_length_of_a_lease(cluster, client):
    sent = [entry.at for entry in history(client, "place lapses") if entry.status == "sent"]
    assert len(sent) >= 2
    assert all(later - earlier >= timedelta(seconds=1) for earlier, later in pairwise(sent))


def test_of_queued_runs_that_were_replaced_only_the_last_starts(cluster, client):
    cluster.worker("-Q", "replace")

    def outcomes():
        found = [entry.status for entry in history(client, "replace queued") if entry.task_id]
        return found if {"sent", "running"}.isdisjoint(found) else None

    *earlier, last = wait_for(outcomes, what="the queue to be worked off")
    assert (set(earlier), last) == ({"skipped"}, "ok")
    assert len(ticks(cluster, "replace queued")) == 1
