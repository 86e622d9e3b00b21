"""Pools, `@after`, `@delay`, `@manual` and `run_at_once`, on two nodes and a worker."""

import itertools
import json

from celery_mongobeat import Client
from harness import wait_for

APP = """
    import time
    from celery import Celery
    import celery_mongobeat as mongobeat
    from harness import record

    app = Celery("app")
    app.conf.update(mongobeat_pools={"crm": 3}, task_ignore_result=True, result_expires=None)
    mongobeat.install(app)
    app.conf.beat_schedule = {
        "etl": {"task": "app.work", "schedule": "@manual"},
        "report": {"task": "app.work", "schedule": "@after etl", "pool": "crm"},
        "poll": {"task": "app.work", "schedule": "@delay 500ms"},
        "warm": {"task": "app.work", "schedule": "@yearly", "run_at_once": True},
    }

    @app.task(bind=True)
    def work(self, retries=0):
        tick = mongobeat.current_tick()
        about = {"job": tick.job, "tick": tick.scheduled_at.isoformat(), "retries": self.request.retries}
        record(event="start", **about)
        time.sleep(0.2)
        if self.request.retries < retries:
            raise self.retry(countdown=0.5)
        record(event="end", **about)
"""


def test_jobs_wait_for_slots_for_each_other_and_for_their_own_last_run(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    cluster.write_app(APP)
    cluster.worker(concurrency=8)
    doomed, _ = cluster.beat(), cluster.beat()
    with Client(url=mongo_url) as client:
        wait_for(lambda: len(client.nodes()) == 2 and len(list(client.jobs())) == 4, what="two nodes")
        names = [f"sync/{n}" for n in range(24)]
        sync = {"task": "app.work", "schedule": "@manual", "pool": "crm", "run_at_once": True}
        client.register_many({"name": name, "args": [int(n < 3)], **sync} for n, name in enumerate(names))
        wait_for(lambda: client.pools()[0].waiting > 10, what="a line")
        client.run_now("etl")
        wait_for(lambda: cluster.records(event="end", job="report"), what="the report")
        doomed.kill()
        client.rerun("etl", "2020-01-01T00:00:00Z")
        wait_for(lambda: len(cluster.records(event="end", job="report")) == 2, what="the rerun's report")
        wait_for(lambda: all(cluster.records(event="end", job=name) for name in names), what="every sync")
        wait_for(lambda: len(cluster.records(event="start", job="poll")) > 3, what="some polls")
        assert [job.name for job in client.jobs() if job.trouble or job.state != "active"] == []
        wait_for(lambda: client.pools()[0].running + client.pools()[0].queued == 0, what="free slots")

    status = json.loads(cluster.mongobeat("status", "--json").stdout)
    assert status["pools"] == [
        {"name": "crm", "size": 3, "running": 0, "queued": 0, "waiting": 0, "trouble": None}
    ]
    records = sorted(cluster.records(), key=lambda each: each["monotonic"])
    # A run holds its slot from its first start to its end, through its retry.
    pooled = [each for each in records if each["job"] in (*names, "report")]
    changes = [-1 if each["event"] == "end" else int(not each["retries"]) for each in pooled]
    assert max(itertools.accumulate(changes)) == 3

    def ticks(job):
        return [each["tick"] for each in cluster.records(event="end", job=job)]

    assert ticks("report") == ticks("etl")
    assert {len(ticks(job)) for job in (*names, "warm")} == {1}
    polls = [each for each in records if each["job"] == "poll"]
    assert [each["event"] for each in polls[:6]] == ["start", "end"] * 3
    assert all(
        start["monotonic"] - end["monotonic"] > 0.49
        for end, start in zip(polls[1::2], polls[2::2], strict=False)
    )
