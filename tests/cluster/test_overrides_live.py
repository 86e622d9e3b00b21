"""An override of a declared job, with real nodes."""

from celery_mongobeat import Client
from harness import wait_for
from tests.command_line import mongobeat, prose

APP = """
    import os
    from celery import Celery

    app = Celery("app")
    app.conf.beat_schedule = {"digest": {"task": "app.digest", "schedule": os.environ["SCHEDULE"]}}
"""


def test_it_outlives_a_deploy_and_ends_by_itself(cluster, mongo_url, redis_url):
    def run(line, **options):
        return prose(mongobeat(line, url=mongo_url, env={"LOGNAME": "ann"}, **options))

    def runs_again():
        before = client.job("digest").run_count
        wait_for(lambda: client.job("digest").run_count > before + 2, what="three more ticks")

    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    cluster.write_app(APP)
    old = cluster.beat(name="old", env={"SCHEDULE": "@yearly"})
    with Client(url=mongo_url, timeout=30) as client:
        wait_for(lambda: list(client.jobs("digest")), what="the job")
        assert "use override" in run("update digest --stall-after 1h", code=1)
        assert "needs the worker guard" in run("override digest --overlap skip", code=1)
        assert "(the code has @yearly), INC-42, by ann" in run(
            "override digest --schedule 200ms --reason INC-42"
        )
        runs_again()

        assert old.terminate() == 0
        cluster.beat(name="new", env={"SCHEDULE": "0 0 29 2 *"})
        wait_for(lambda: client.job("digest").override.changed_in_code, what="the deploy")
        runs_again()
        for status in (run("status"), run("status digest")):
            assert "(the code has 0 0 29 2 *)" in status
            assert "The code has changed the schedule of job 'digest'" in status

        assert "follows the code again: 0 0 29 2 *" in run("revert digest")
        assert "has no override" in run("revert digest")
        client.override("digest", schedule="@yearly", until="1s")

        def changes():
            return [entry.status for entry in client.history("digest", 1000) if entry.tick is None]

        wait_for(lambda: changes() == ["reverted", "overridden"] * 2, what="the override's end")
        assert (client.job("digest").override, client.job("digest").schedule) == (None, "0 0 29 2 *")
