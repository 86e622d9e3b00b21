"""Real nodes and a real worker: each way in which a job stops shows, and is told once."""

from contextlib import ExitStack, closing

from pymongo import WriteConcern

from celery_mongobeat import Client
from harness import wait_for
from tests.command_line import mongobeat, prose
from tests.receivers import TOKEN, Mailbox, Webhook
from tests.stage import Stage

APP = """
    import os
    from datetime import UTC, datetime, timedelta
    from pathlib import Path

    from celery import Celery

    import celery_mongobeat
    from harness import record

    LONG_AGO = datetime.now(UTC) - timedelta(days=1001)

    app = Celery("app")
    celery_mongobeat.install(app)

    @app.task(name="work")
    def work(needs="."):
        Path(needs).stat()

    @celery_mongobeat.signals.job_alert.connect
    def note(job, event, trouble, **_):
        record(job=job, alert=event, trouble=trouble)

    app.conf.beat_schedule = {
        "well": {"task": "work", "schedule": "1s"},
        "breaks": {"task": "work", "schedule": "1s", "args": [os.environ["NEEDED"]]},
        "gives-up": {"task": "work", "schedule": "1s", "args": ["/none"], "overlap": "wait",
                     "pause_after_failures": 1},
        "typo": {"task": "wrok", "schedule": "1s"},
        "unheard": {"task": "work", "schedule": "1s", "options": {"queue": "nobody"}, "stall_after": "2s"},
        "later": {"task": "work", "schedule": "1s", "options": {"countdown": 600}, "stall_after": "1s"},
        "missed": {"task": "work", "schedule": "1000d", "deadline": "1h", "last_run_at": LONG_AGO},
        "differs": {"task": "work", "schedule": os.environ.get("RARELY", "@yearly")},
    }
"""


def test_trouble_and_recovery_are_told_once_by_two_nodes(cluster, mongo_url, redis_url):
    with ExitStack() as stack:
        hook, hung, mailbox = (stack.enter_context(closing(kind())) for kind in (Webhook, Webhook, Mailbox))
        client = stack.enter_context(Client(url=mongo_url, timeout=30))
        hung.awake.clear()
        needed = cluster.folder / "needed"
        cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url, NEEDED=str(needed))
        cluster.env["MONGOBEAT_NOTIFY"] = f"{hung.url} {hook.url} {mailbox.url}"
        cluster.env["MONGOBEAT_PING_URL"] = f"http://{hook.address}/{TOKEN}"
        cluster.write_app(APP)
        cluster.worker()
        beats = [cluster.beat(loglevel="DEBUG"), cluster.beat(loglevel="DEBUG", env={"RARELY": "@monthly"})]

        def told():
            return sorted((each["job"], each["alert"], each["trouble"]) for each in cluster.records())

        begun = [
            ("breaks", "trouble", "failing"),
            ("gives-up", "paused", "failing"),
            ("missed", "trouble", "missed"),
            ("typo", "trouble", "failing"),
            ("unheard", "trouble", "stalled"),
        ]
        wait_for(lambda: told() == begun and hook.posts, timeout=60, what="five alerts")
        health = prose(mongobeat("health", url=mongo_url, code=1))
        assert [name in health for name in ("'typo'", "'unheard'", "'breaks'")] == [True, True, False]
        assert "'breaks'" in prose(mongobeat("health --failing", url=mongo_url, code=1))
        mongobeat("health --node", url=mongo_url)
        wait_for(lambda: "disagree on job 'differs'" in prose(mongobeat("status", url=mongo_url)))

        needed.touch()
        wait_for(lambda: "'breaks' has recovered" in hook.text() and len(mailbox.mails) > 1, timeout=60)
        wait_for(lambda: "'unheard' is stalled" in hook.text(), timeout=60)
        assert told() == sorted([*begun, ("breaks", "recovered", None)])
        assert [hook.text().count(f"Job '{job}' ") for job, *_ in begun] == [2, 1, 1, 1, 1]
        assert len(hook.posts) <= 3
        assert hung.tries
        assert hook.gets
        assert client.job("well").trouble is client.job("later").trouble is None
        # Its pause came before any other claim.
        assert [entry.status for entry in client.history("gives-up") if entry.task_id] == ["error"]
        assert TOKEN not in "".join(beat.tail(10**6) for beat in beats)


def test_a_primary_without_a_majority_is_unhealthy(replica_set):
    with closing(Stage(replica_set.fresh_url())) as stage, ExitStack() as stack:
        stage.node(silent_for=10_000)
        assert not stage.reader.cluster.warnings(stage.reader.snapshot())
        primary = replica_set.primary()
        for member in replica_set.members:
            if member is not primary:
                stack.enter_context(member.fail_point(name="stopReplProducer"))
        nodes = stage.db.cron_node.with_options(write_concern=WriteConcern(1))

        def announce_and_probe():
            nodes.update_many({}, {"$inc": {"seen": 10_000}})
            return stage.health.of_host("web-1").problems

        (problem,) = wait_for(announce_and_probe)
        assert "majority" in problem
        assert stage.health.of_cluster().problems == stage.status().warnings == [problem]
        stack.close()
        wait_for(lambda: not stage.health.of_cluster().problems)
