"""The release names an unnamed entry by its arguments. Its job keeps that name until the release is gone.

So does a job that is renamed in the same deploy.
"""

from itertools import pairwise

import pytest

from celery_mongobeat.beat.deploys.mover import Mover
from harness import release_env
from harness.beats import write_app
from tests.nodes import stepped_nodes

SECRET = "hunter2-api-key"
ENTRIES = f"""
app.add_periodic_task("100ms", app.signature("sync", [{SECRET!r}]), catchup="all")
app.add_periodic_task("100ms", app.signature("report", [{SECRET!r}, ME]), catchup="all")
for region in ("eu", "us"):
    app.add_periodic_task("1h", app.signature("purge", [{SECRET!r}, region]))
app.add_periodic_task("100ms", app.signature("charge"), name=f"charge by {{ME}}", catchup="all")
"""


@pytest.fixture
def nodes(mongo_url, redis_url, monkeypatch):
    with stepped_nodes(mongo_url, redis_url, monkeypatch) as stepped:
        yield stepped


def test_an_upgrade_and_a_rollback_keep_each_tick_and_pause_and_erase_the_old_name(nodes, cluster):
    def pauses():
        return [
            (job.name.partition("#")[0], job.pauses[0].reason) for job in nodes.client.jobs(state="paused")
        ]

    cluster.env.update(MONGOBEAT_URL=nodes.mongo_url, CELERY_BROKER_URL=nodes.broker_url)
    write_app(cluster, ENTRIES)
    old = cluster.beat(name="old", env=release_env())
    sent = nodes.until_sent(2)
    old_names, paused = nodes.names(), f"purge({SECRET!r}, 'eu')"
    nodes.client.pause(paused, reason="audit")

    app = nodes.app(name="app")
    exec(ENTRIES, {"app": app, "ME": "new"})
    new = nodes.start(app=app)
    old.freeze()
    sent += nodes.sent() + nodes.until_sent(4)
    old.thaw()
    assert nodes.names() == old_names

    assert old.terminate() == 0
    nodes.until(lambda: SECRET not in nodes.dump())
    nodes.until(lambda: nodes.names()[0] == "charge by new")
    assert [name.partition("#")[0] for name in nodes.names()[1:]] == ["purge ", "purge ", "report", "sync"]
    assert pauses() == [("purge ", "audit")]
    sent += nodes.sent() + nodes.until_sent(4)
    for task in ("sync", "report", "charge"):
        ticks = sorted(tick for job, tick, _ in sent if job.startswith(task))
        assert {later - earlier for earlier, later in pairwise(ticks)} == {100}

    # A run that was queued before the move writes the old name again.
    nodes.db.cron_run.insert_one({"job": f"default:sync({SECRET!r})", "at": 1})
    Mover(new._db).erase(nodes.membership(new).own.former_names, 0)
    assert SECRET not in nodes.dump()

    old.restart()
    nodes.until(lambda: pauses() == [(paused, "audit")] and "sync" not in nodes.names())
    nodes.until(lambda: [name for name in nodes.names() if "charge" in name] == ["charge by old"])
    nodes.stop(new)
    sent += nodes.sent() + nodes.until_sent(4)
    ticks = [tick for job, tick, _ in sent if job.startswith("sync")]
    assert len(ticks) == len(set(ticks))
    assert "Traceback" not in old.log()
