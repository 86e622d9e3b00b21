"""With the guard, what Redis loses in a restart is sent again, and nothing else is."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from pymongo import MongoClient

from celery_mongobeat import Client
from celery_mongobeat.beat.resending.plan import queue_key
from harness import Redis, drain, wait_for
from harness.beats import write_app


def test_runs_that_redis_lost_start_once_and_a_purged_one_does_not(cluster, mongo_url):
    with Redis() as redis, MongoClient(mongo_url) as mongo, Client(url=mongo_url) as client:
        cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis.url, GUARD="1")
        write_app(
            cluster,
            """
            from celery_mongobeat.beat.resending import detector

            detector._CHECK_MS = 200
            """,
        )
        beat, nodes = cluster.beat(), mongo.get_default_database().cron_node
        wait_for(lambda: nodes.find_one({"marker": {"$exists": True}}), what="the marker")

        def send(name, *, manually=False, **options):
            soon = datetime.now(UTC) + timedelta(days=manually, seconds=0.2)
            client.register(name, "ping", soon, options=options)
            if manually:
                client.run_now(name)
            wait_for(lambda: client.job(name).last_status == "sent", what=f"{name} to be sent")

        send("purged")
        drain(redis.url)
        purged_at = client.history("purged")[0].at.timestamp() * 1000
        wait_for(lambda: nodes.find_one({f"drained.{queue_key('celery')}": {"$gt": purged_at}}))
        with redis.client() as connection:  # The queue must never look drained again.
            connection.lpush("celery", "lost with the rest")
        send("scheduled")
        send("manual", manually=True)
        send("expired", expires=0.5)
        redis.kill()
        redis.start()
        beat.wait_for_log("The broker has lost its data")
        cluster.worker(wait=False)

        wait_for(lambda: all(client.job(name).last_status == "ok" for name in ("scheduled", "manual")))
        wait_for(lambda: nodes.find_one({"losses": []}), what="the loss to be dealt with")
        assert Counter(line["job"] for line in cluster.records(event="start")) == {
            "scheduled": 1,
            "manual": 1,
        }
        assert Counter(line["job"] for line in cluster.records(event="publish")) == {
            "purged": 1,
            "expired": 1,
            "scheduled": 2,
            "manual": 2,
        }
        assert client.job("scheduled").run_count == 1
        assert [client.history(name)[0].status for name in ("purged", "expired")] == ["sent", "missed"]
