"""Deploys that rename a job with `@after` or its upstream job, or take a follower away."""

from itertools import count

import pytest

from celery_mongobeat import InvalidJob, install
from celery_mongobeat.beat.deploys.mover import Mover
from celery_mongobeat.downstream import task
from celery_mongobeat.nodes.declarations import Move
from celery_mongobeat.ticks.reading import Rows
from tests.nodes import every, stepped_nodes
from tests.stage import Stage

MOVING = {"movingTo": {"$exists": True}}


@pytest.fixture
def nodes(mongo_url, redis_url, monkeypatch):
    with stepped_nodes(mongo_url, redis_url, monkeypatch) as stepped:
        yield stepped


@pytest.fixture
def stage(mongo_url):
    stage = Stage(mongo_url)
    yield stage
    stage.connection.close()
    stage.db.client.close()


def start(nodes, jobs):
    install(app := nodes.app(jobs))
    return nodes.start(app=app)


def format_of(nodes, name):
    return nodes.db.cron_lock.find_one({"_id": f"default:{name}"})["v"]


def test_each_run_is_followed_once_while_a_deploy_renames_its_job(nodes, stage):
    def release(etl, mail):
        after = f"@after {etl}"
        return {"report": every(after, 1), mail: every(after, 2), etl: every("@manual")}

    def is_followed_once(name, followers):
        tick = stage.run(name).tick
        sent = nodes.until_sent(len(followers))
        nodes.run(0)
        return sorted(sent + nodes.sent()) == [(job, tick, [n]) for job, n in sorted(followers.items())]

    old = start(nodes, release("etl", "mail"))
    nodes.client.register("stored", "ping", "@after etl", args=[3])
    nodes.client.pause("report")
    assert is_followed_once("etl", {"mail": 2, "stored": 3})

    start(nodes, release("load", "post"))
    nodes.until(lambda: nodes.client.job("report").runs_after == "load")
    nodes.client.resume("report", catchup="all")
    assert [job for job, _, _ in nodes.until_sent(1)] == ["report"]
    assert is_followed_once("etl", {"report": 1, "mail": 2, "stored": 3})
    assert nodes.names() == ["etl", "mail", "report", "stored"]

    nodes.db.cron_run.update_many({"status": None, "sendStatus": "sent"}, {"$set": {"status": "ok"}})
    nodes.stop(old)
    nodes.until(lambda: nodes.names() == ["load", "post", "report", "stored"])
    nodes.until(lambda: not nodes.db.cron_lock.find_one(MOVING))
    assert is_followed_once("load", {"report": 1, "post": 2, "stored": 3})
    assert [job.trouble for job in nodes.client.jobs()] == [None] * 4
    assert format_of(nodes, "etl") == 1


def move(stage, old, new):
    mover, now = Mover(stage.connection), stage.now()
    mover.move([(Rows(stage.connection).read([old])[old], Move(new, now))], [], now)
    mover.finish([old], now)


def owed(stage, name):
    for _ in range(2):
        task.pass_runs_on(stage.connection, "node", stage.now())
    return [run.run_id for run in Rows(stage.connection).read([name])[name].upstream.runs]


def test_a_job_that_moves_takes_the_runs_along_that_wait_for_it(stage, monkeypatch):
    stage.node()
    stage.declare("etl")
    stage.declare("report", "@after etl")
    assert owed(stage, "report") == []
    run = stage.run("etl")
    with monkeypatch.context() as dying:
        dying.setattr(task, "_look_at", lambda *args: False)
        task.pass_runs_on(stage.connection, "node", stage.now())
    move(stage, "report", "summary")
    assert owed(stage, "summary") == [run.run_id]

    stage.change("summary", upstream=stage.reader.row("summary").upstream._replace(runs=(), fetched=()))
    stage.db.cron_run.update_many({"status": "ok"}, {"$set": {"passOn": 1}})  # As a frozen node sees it.
    assert owed(stage, "summary") == []


def test_an_old_name_stands_for_its_job_until_another_takes_it(stage):
    stage.node()
    stage.store_job("first")
    stage.declare("etl", "@after first")
    move(stage, "etl", "load")
    with pytest.raises(InvalidJob, match="circle"):
        stage.client.update("first", schedule="@after etl")

    stage.store_job("etl")
    stage.store_job("report", "@after etl")
    assert owed(stage, "report") == []
    stage.client.unregister("etl")
    stage.run("load")
    assert (owed(stage, "report"), stage.client.job("report").trouble) == ([], "invalid")


def test_a_job_leaves_format_3_when_a_deploy_takes_its_last_follower_away(nodes, stage):
    def deploy(**jobs):
        nodes.stop(*nodes.running)
        start(nodes, {"etl": every("@yearly"), "other": every("@yearly", next(numbers)), **jobs})

    numbers = count()
    deploy(report=every("@after etl"))
    nodes.until(lambda: format_of(nodes, "etl") == 3)
    deploy(report=every("@after other"))
    nodes.until(lambda: (format_of(nodes, "etl"), format_of(nodes, "other")) == (1, 3))
    deploy()
    nodes.until(lambda: format_of(nodes, "other") == 1)

    tick = stage.run("other").tick
    deploy(report=every("@after other"))
    assert nodes.until_sent(1) == [("report", tick, [])]
