"""Nodes that have the guard beside workers that lack it, and messages that the guard puts off."""

import pytest
from celery import Celery
from kombu import Exchange, Queue

from celery_mongobeat import Client
from celery_mongobeat.worker.apps import worker_for
from celery_mongobeat.worker.lease_block import hold
from harness import wait_for
from tests.runs import stamped, wait_for_survey

DEPLOY = """
    import os

    from celery import Celery

    import celery_mongobeat as mongobeat
    from harness import record

    app = Celery("app")
    app.conf.task_routes = {"routed": {"queue": "old"}}
    app.conf.beat_schedule = {
        name: {"task": task, "schedule": "200ms", "overlap": "skip", "options": options}
        for name, task, options in [
            ("unguarded", "routed", {}),
            ("guarded", "work", {"queue": "new"}),
            ("unserved", "work", {"queue": "nobody"}),
        ]
    }
    if not os.environ.get("WITHOUT_GUARD"):
        mongobeat.install(app)

    def work():
        record(job=mongobeat.current_tick().job)

    app.task(name="work")(work)
    app.task(name="routed")(work)
"""


def test_nodes_go_by_what_workers_record_queue_by_queue(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    cluster.write_app(DEPLOY)
    unguarded = cluster.worker("-Q", "old", name="same", env={"WITHOUT_GUARD": "1"})
    cluster.worker("-Q", "new")
    wait_for_survey(mongo_url)
    cluster.beat()
    with Client(url=mongo_url) as client:

        def warnings():
            return " ".join(text for node in client.nodes() for text in node.warnings)

        wait_for(lambda: "queues 'nobody', 'old' may reach no worker" in warnings(), what="the warning")
        assert len(cluster.records(job="unguarded")) > 5
        assert client.job("unguarded").skipped_count == 0
        assert client.job("guarded").last_success
        assert (client.job("unserved").run_count, client.job("unserved").skipped_count > 5) == (1, True)

        unguarded.terminate()
        cluster.worker("-Q", "old,nobody", name="same")
        wait_for(lambda: not warnings(), what="the warning to go")
        wait_for(lambda: client.job("unguarded").last_success, what="a recorded run")


PUT_OFF = """
    import os

    from celery import Celery
    from kombu import Exchange, Queue

    import celery_mongobeat as mongobeat
    from harness import record

    app = Celery("app")
    arguments = {"x-queue-type": "quorum"} if os.environ["CELERY_BROKER_URL"].startswith("amqp") else None
    jobs = Exchange("jobs", type="topic")
    app.conf.task_queues = [
        Queue("celery", jobs, "celery", queue_arguments=arguments),
        Queue("reports", jobs, "report.#", queue_arguments=arguments),
    ]
    app.conf.worker_prefetch_multiplier = 1
    mongobeat.install(app)

    @app.task(name="work", bind=True)
    def work(self, name):
        record(name=name, key=self.request.delivery_info["routing_key"])
"""


@pytest.mark.parametrize("broker", ["redis_url", "rabbitmq_url"])
def test_put_off_messages_return_to_their_queue_and_hold_up_no_other(cluster, mongo_url, broker, request):
    broker_url = request.getfixturevalue(broker)
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=broker_url)
    cluster.write_app(PUT_OFF)
    worker = cluster.worker("-Q", "reports", concurrency=1)
    with Celery(broker=broker_url, set_as_current=False) as app:
        app.conf.mongobeat_url = mongo_url
        route = {"exchange": Exchange("jobs", type="topic"), "routing_key": "report.daily"}
        route |= {"queue": Queue("reports"), "declare": [route["exchange"]]}
        with hold(worker_for(app), "job"):
            for _ in range(3):
                app.send_task("work", ["scheduled"], **route, **stamped("job", overlap="wait"))
            app.send_task("work", ["ordinary"], **route)
            wait_for(lambda: cluster.records(name="ordinary"), what="the ordinary task")
            worker.wait_until(lambda: worker.tail(200).count("Put off") >= 6, 60, "a second round")
            assert not cluster.records(name="scheduled")
        worker_for(app).db.close()
    wait_for(lambda: len(cluster.records(name="scheduled")) == 3, 60, "the runs that were put off")
    assert {each["key"] for each in cluster.records()} == {"report.daily"}  # Which `retry()` goes by.
