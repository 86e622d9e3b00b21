"""A row, a link or a worker that is damaged, slow or dead holds up no other job."""

import itertools
import time
from datetime import UTC, datetime, timedelta

from pymongo import MongoClient

from celery_mongobeat import Client
from harness import wait_for
from harness.beats import SLACK, publishes, queued_ticks, write_app
from harness.link import Link

OWED = {"task": "ping", "schedule": timedelta(days=9000), "last_run_at": datetime(2000, 1, 1, tzinfo=UTC)}
PULSE = 'app.conf.beat_schedule = {"pulse": every("500ms")}'
ROW_KEYS = (
    *("rev", "source", "def", "call", "error", "paused", "anchor", "mark", "claimed", "hold", "due", "wake"),
    *(
        "pace",
        "waiting",
        "pending",
        "backlog",
        "lease",
        "place",
        "revoked",
        "cutoff",
        "sent",
        "ended",
        "skip",
    ),
    *("runCount", "failCount", "skippedCount", "missedCount", "doubted", "v", "def.schedule", "def.timezone"),
)


def longest_silence(cluster):
    times = [line["monotonic"] for line in cluster.records(event="publish", job="pulse")]
    return max(later - earlier for earlier, later in itertools.pairwise(times))


def jobs_sent(cluster, since=0):
    return {line["job"] for line in cluster.records(event="publish") if line["monotonic"] > since}


def test_damaged_row_goes_on_or_is_invalid_and_the_others_never_notice(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url, GUARD="1")
    write_app(cluster, PULSE)
    client = Client(url=mongo_url)
    damage = {f"{key} {value!r}": (key, value) for key in ROW_KEYS for value in (None, "text", {"a": [1]})}
    del damage["def.schedule 'text'"], damage["def.timezone 'text'"], damage["call 'text'"]
    client.register_many({"name": name, "task": "ping", "schedule": "2s"} for name in [*damage, "refused"])
    with MongoClient(mongo_url) as mongo:
        database = mongo.get_default_database()
        for name, (key, value) in damage.items():
            database.cron_lock.update_one({"_id": f"default:{name}"}, {"$set": {key: value}})
        database.command(
            "collMod",
            "cron_lock",
            validator={"$or": [{"_id": {"$ne": "default:refused"}}, {"claimed": None}]},
        )
    beat = cluster.beat()
    publishes(cluster, 4, job="pulse")
    since = time.monotonic()

    def unexplained():
        sent = jobs_sent(cluster, since)
        jobs = [client.job(name) for name in damage if name not in sent]
        return [
            j.name for j in jobs if not (j.state == "invalid" and damage[j.name][0].split(".")[0] in j.error)
        ]

    publishes(cluster, 8, job="pulse")
    wait_for(lambda: not unexplained(), 30, "each damaged job to be sent or invalid", every=1)
    assert longest_silence(cluster) < 1 + SLACK
    assert "unavailable" not in beat.log()
    assert "job 'refused': MongoDB refused its row" in beat.log()


def test_large_rows_on_a_narrow_link_all_go_out_beside_a_frequent_job(cluster, mongo, mongo_url, redis_url):
    client = Client(url=mongo_url, timeout=30)
    client.register_many({"name": f"large{n}", "args": ["x" * 200_000], **OWED} for n in range(100))
    with Link(mongo.port, bytes_per_second=4_000_000) as link:
        cluster.env.update(MONGOBEAT_URL=link.url(mongo_url), CELERY_BROKER_URL=redis_url)
        write_app(cluster, PULSE)
        beat = cluster.beat()
        wait_for(lambda: len(jobs_sent(cluster)) == 101, what="every job", every=0.25)
        publishes(cluster, job="pulse")
        assert beat.terminate() == 0
    assert longest_silence(cluster) < 2 + SLACK
    assert "unavailable" not in beat.log()
    assert set(queued_ticks(redis_url).values()) == {1}


def test_far_servers_make_ticks_late_and_never_stop_them(cluster, mongo, mongo_url, redis, redis_url):
    client = Client(url=mongo_url)
    with Link(mongo.port) as to_mongo, Link(redis.port) as to_broker:
        cluster.env.update(MONGOBEAT_URL=to_mongo.url(mongo_url), CELERY_BROKER_URL=to_broker.url(redis_url))
        cluster.env.update(GUARD="1")
        write_app(cluster, PULSE)
        beat = cluster.beat()
        publishes(cluster, job="pulse")
        to_mongo.rtt_seconds, to_broker.rtt_seconds = 0.45, 0.7
        client.register_many({"name": f"job{n}", **OWED} for n in range(400))
        wait_for(
            lambda: sum(job.run_count for job in client.jobs(prefix="job")) == 400, 90, "every job", every=1
        )
        assert beat.terminate() == 0
    queued = queued_ticks(redis_url)
    assert set(queued.values()) == {1}
    assert len({job for job, _ in queued}) == 401


def test_mongodb_too_busy_for_a_whole_batch_gets_it_in_parts(cluster, mongo_url, redis_url):
    client = Client(url=mongo_url)
    client.register_many({"name": f"job{n}", **OWED} for n in range(200))
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    write_app(
        cluster,
        """
        from celery_mongobeat import StoreUnavailable
        from celery_mongobeat.runs.history import History

        write = History.write

        def write_or_time_out(self, batch, node):
            if len(batch) > 40:
                record(event="timeout")
                raise StoreUnavailable("MongoDB is unavailable: operation exceeded time limit")
            return write(self, batch, node)

        History.write = write_or_time_out
        """,
    )
    cluster.beat()
    wait_for(lambda: sum(job.run_count for job in client.jobs()) == 200, what="every job", every=0.5)
    assert cluster.records(event="timeout")
    assert set(queued_ticks(redis_url).values()) == {1}


def test_runs_of_a_dead_worker_are_recorded_by_one_node_and_delay_no_tick(
    cluster, mongo, mongo_url, redis_url
):
    client = Client(url=mongo_url)
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url, GUARD="1")
    write_app(
        cluster,
        """
        app.conf.mongobeat_lease_seconds = 4
        app.conf.beat_schedule = {"pulse": every("500ms", options={"queue": "unserved"})}

        @app.task(name="long")
        def long():
            record(event="long")
            time.sleep(600)
        """,
    )
    worker = cluster.worker(concurrency=60, wait=False)
    with Link(mongo.port, rtt_seconds=0.04) as link:
        beats = [cluster.beat(env={"MONGOBEAT_URL": link.url(mongo_url)}) for _ in range(2)]
        client.register_many({**OWED, "name": f"job{n}", "task": "long"} for n in range(60))
        wait_for(lambda: len(cluster.records(event="long")) == 60, what="every run to start")
        worker.kill()
        wait_for(lambda: sum(beat.log().count("Lost a run") for beat in beats) >= 60, what="the lost runs")
        assert sorted(beat.log().count("Lost a run") for beat in beats) == [0, 60]
        assert longest_silence(cluster) < 1 + SLACK
    assert {(job.last_status, job.fail_count) for job in client.jobs(prefix="job")} == {("lost", 1)}


def test_operator_far_away_wins_against_a_busy_job(cluster, mongo, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    write_app(cluster, "")
    near, now = Client(url=mongo_url), datetime.now(UTC)
    near.register("busy", "ping", "1m")
    near.backfill("busy", now - timedelta(days=60), now)
    cluster.beat(loglevel="WARNING")
    publishes(cluster, 100, job="busy")
    with Link(mongo.port, rtt_seconds=0.03) as link:
        far = Client(url=link.url(mongo_url))
        far.job("busy")
        for edit in (far.pause, far.resume, far.unregister):
            began = time.monotonic()
            edit("busy")
            assert time.monotonic() - began < 2 + SLACK
    assert list(near.jobs()) == []


def test_highest_deploy_defines_a_job_though_an_old_node_starts_later(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    write_app(cluster, 'app.conf.beat_schedule = {"report": every(os.environ["EVERY"])}')
    client = Client(url=mongo_url)
    new = cluster.beat(name="new", env={"MONGOBEAT_DEPLOY": "12", "EVERY": "300ms"})
    publishes(cluster, job="report")
    cluster.beat(name="old", env={"MONGOBEAT_DEPLOY": "9", "EVERY": "400ms"})
    wait_for(lambda: len(client.nodes()) == 2, what="the old node")
    publishes(cluster, 15, job="report")
    assert "300ms" in client.job("report").schedule
    assert "changed" not in {entry.status for entry in client.history("report", limit=1000)}
    assert new.terminate() == 0
    wait_for(lambda: "400ms" in client.job("report").schedule, what="the old node to take over")
