"""Jobs that nodes disagree about, and jobs that are broken or slow."""

from collections import Counter

import pytest
from kombu import Connection, Queue
from pymongo import MongoClient

from celery_mongobeat import Client, JobExists
from harness import drain, wait_for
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


def test_newest_node_defines_a_job_and_an_orphan_catches_up(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    write_app(
        cluster,
        """
        app.conf.beat_schedule = {"shared": every("70ms" if ME == "new" else "100ms")}
        if ME != "old":
            app.conf.beat_schedule["added"] = every("100ms", catchup="all")
        """,
    )
    client = Client(url=mongo_url)
    old, new, back = cluster.beat(name="old"), gated_beat(cluster, "new"), gated_beat(cluster, "back", "back")
    publishes(cluster, 3)
    open_gate(cluster)
    publishes(cluster, 3, job="added")
    wait_for(lambda: client.job("shared").schedule == "70ms", what="the new node to define the job")

    # The definer is no leader: the old node claims on the new schedule.
    new.freeze()
    ticks = publishes(cluster, 5, job="shared", process="old")
    assert {milliseconds(line["tick"]) % 70 for line in ticks[2:]} == {0}
    new.thaw()
    assert new.terminate() == 0
    wait_for(lambda: client.job("shared").schedule == "100ms", what="the old node to define the job again")
    orphan = client.job("added")
    assert orphan.state == "orphaned"
    publishes(cluster, 5, job="shared")
    assert client.job("added").run_count == orphan.run_count

    open_gate(cluster, "back")
    publishes(cluster, 10, job="added")
    wait_until_confirmed(client, "added")
    assert (back.terminate(), old.terminate()) == (0, 0)
    messages = drain(redis_url)
    queued = Counter(
        (m.headers["mongobeat_job"], milliseconds(m.headers["mongobeat_tick"])) for m in messages
    )
    assert set(queued.values()) == {1}
    assert set(account(client, queued, "added", 100).values()) == {"sent"}
    changes = [entry for entry in client.history("shared", limit=10_000) if entry.status == "changed"]
    assert len(changes) == 2


def test_bad_jobs_are_reported_and_the_others_run(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    write_app(
        cluster,
        """
        from celery.beat import BeatLazyFunc
        from celery.schedules import BaseSchedule

        class Broken(BaseSchedule):
            def is_due(self, last_run_at):
                record(event="asked")
                raise KeyError("calendar")

        app.conf.beat_schedule = {
            "good": every("100ms"),
            "never": every("0 0 30 2 *"),
            "typo": every("1s", jiter=5),
            "unguarded": every("1s", overlap="skip"),
            "broken": every(Broken()),
            "unserializable": once(args=[object()]),
            "lazy": once(args=[BeatLazyFunc(lambda: 1 / 0)]),
            "late": once(deadline="1s"),
            "both": every("100ms", args=["declared"]),
            "future": every("100ms"),
        }

        @mongobeat.signals.tick_sent.connect
        @mongobeat.signals.tick_skipped.connect
        def hear(signal, job, tick, task_id, reason=None, **_):
            record(event=signal.name, job=job, tick=tick, task_id=task_id, reason=reason)
            raise RuntimeError("a bad receiver")
        """,
    )
    client = Client(url=mongo_url)
    client.register("both", "ping", "100ms", args=["stored"])
    future = {"_id": "default:future", "ns": "default", "v": 99, "rev": 1, "source": "declared", "wake": 1}
    with MongoClient(mongo_url) as mongo:
        locks = mongo.get_default_database().cron_lock
        locks.insert_one(future)
        locks.database.cron_node.drop_indexes()
        locks.database.cron_node.create_index("host", name="namespace")
        beat = cluster.beat()
        publishes(cluster, 5, job="both")
        beat.wait_for_log("Could not create the indexes")
        client.run_now("broken")
        wait_for(lambda: len(cluster.records(event="asked")) >= 2, what="a second call of is_due")
        assert locks.find_one("default:future") == future

    invalid = {job.name: job.error for job in client.jobs() if job.state == "invalid"}
    for name, cause in {"never": "schedule", "typo": "'jitter'", "unguarded": "install(app)"}.items():
        assert cause in invalid[name]
        assert beat.log().count(invalid[name]) == 1
    assert beat.log().count("Could not create the indexes") == 1
    warnings = client.nodes()[0].warnings
    causes = ("index namespace of cron_node", "is stored", "KeyError", "upgrade mongobeat")
    for warning, cause in zip(sorted(warnings), causes, strict=True):
        assert cause in warning
        assert beat.log().count(warning) == 1
    for name, cause in {"unserializable": "not JSON serializable", "lazy": "ZeroDivisionError"}.items():
        job = client.job(name)
        assert (job.last_status, job.run_count, job.fail_count, job.pending) == ("error", 0, 1, ())
        assert cause in job.last_error
    with pytest.raises(JobExists):
        client.register("good", "ping", "1s")

    client.unregister("both")
    wait_for(lambda: "both" in [job.name for job in client.jobs()], what="the entry to take the freed name")
    publishes(cluster, 3, job="both")
    assert beat.terminate() == 0
    messages = drain(redis_url)
    assert {message.headers["mongobeat_job"] for message in messages} == {"good", "both", "broken"}
    assert list(dict.fromkeys(m.body[0][0] for m in messages if m.body[0])) == ["stored", "declared"]
    heard = cluster.records(event="mongobeat.tick_sent")
    assert sorted((line["task_id"], milliseconds(line["tick"])) for line in heard) == sorted(
        (message.headers["id"], milliseconds(message.headers["mongobeat_tick"])) for message in messages
    )
    (skipped,) = cluster.records(event="mongobeat.tick_skipped", job="late")
    assert (skipped["task_id"], skipped["reason"]) == (None, "it was not sent within its deadline")


def test_message_that_rabbitmq_refuses_costs_no_other_of_its_batch(cluster, mongo_url, rabbitmq_url):
    with Connection(rabbitmq_url) as connection:
        Queue("different", queue_arguments={"x-max-length": 5}, channel=connection.channel()).queue_declare()
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=rabbitmq_url)
    write_app(
        cluster,
        """
        from kombu import Exchange, Queue

        quorum = Queue("quorum", Exchange("quorum"), queue_arguments={"x-queue-type": "quorum"})
        app.conf.task_queues = [Queue("celery"), quorum]
        app.conf.broker_transport_options = {"confirm_publish": True}
        app.conf.beat_schedule = {
            "a": once(),
            "b header": once(options={"headers": {"odd": object()}}),
            "c queue": once(options={"queue": "different"}),
            "d exchange": once(options={"exchange": "missing", "routing_key": "x"}),
            "e": once(),
            "f": once(options={"queue": "quorum"}),
        }
        """,
    )
    client = Client(url=mongo_url)
    cluster.beat()
    wait_for(lambda: sum(job.run_count + job.fail_count for job in client.jobs()) == 6, what="every outcome")
    errors = {job.name: job.last_error for job in client.jobs() if job.last_status == "error"}
    assert errors.keys() == {"b header", "c queue", "d exchange"}
    assert "x-max-length" in errors["c queue"]
    assert "missing" in errors["d exchange"]
    assert sorted(job for job, _ in queued_ticks(rabbitmq_url).elements()) == ["a", "e"]
    assert len(drain(rabbitmq_url, "quorum")) == 1


@pytest.mark.parametrize(("seconds", "jobs"), [(0.15, 70), (2.1, 5)])
def test_slow_node_keeps_only_what_it_can_publish_in_time(cluster, mongo_url, redis_url, seconds, jobs):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    write_app(
        cluster,
        f"""
        from celery.beat import BeatLazyFunc

        slowly = BeatLazyFunc(lambda: record(event="slow") or time.sleep({seconds}) if ME == "slow" else None)
        app.conf.beat_schedule = {{f"job{{n}}": once(args=[slowly]) for n in range({jobs})}}
        """,
    )
    client = Client(url=mongo_url)
    beats = [gated_beat(cluster, "slow"), gated_beat(cluster, "quick", "later")]
    wait_at_gate(cluster, *beats)
    open_gate(cluster)
    wait_for(lambda: cluster.records(event="slow"), what="a slow send")
    open_gate(cluster, "later")
    wait_for(lambda: sum(job.run_count for job in client.jobs()) == jobs, what="every send", every=0.25)

    assert list(queued_ticks(redis_url).values()) == [1] * jobs
    assert "Could not confirm" not in beats[1].log()
    if seconds < 2:  # Calls that take longer are left behind, and the node goes on with the next.
        assert cluster.records(event="publish", process="quick")


def test_slow_arguments_do_not_use_up_the_time_limit_of_a_mongodb_broker(cluster, mongo_url):
    cluster.env.update(CELERY_BROKER_URL=mongo_url)
    write_app(
        cluster,
        """
        from celery.beat import BeatLazyFunc

        app.conf.beat_schedule = {"slow": once(args=[BeatLazyFunc(time.sleep, 3.1)])}
        """,
    )
    beat = cluster.beat()
    wait_for(lambda: cluster.records(event="publish"), what="the send")
    assert beat.terminate() == 0
    assert list(queued_ticks(mongo_url).values()) == [1]
