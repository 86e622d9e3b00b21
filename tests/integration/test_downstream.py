"""An upstream run's way to the jobs with `@after`, with a node that dies at each step."""

import pytest

from celery_mongobeat import InvalidJob, StoreUnavailable
from celery_mongobeat.beat.maintenance.probe import with_work
from celery_mongobeat.downstream.notices import Notices
from celery_mongobeat.downstream.task import pass_runs_on, signs_of_work
from celery_mongobeat.ticks.claims import Claims
from celery_mongobeat.ticks.reading import Rows
from tests.stage import MINUTE, Stage


@pytest.fixture(scope="module")
def shared_stage(mongo):
    stage = Stage(mongo.fresh_url(), guarded=True)
    yield stage
    stage.close()


@pytest.fixture
def stage(shared_stage):
    shared_stage.cleared().node()
    return shared_stage


def work(stage, later=0):
    for _ in range(5):
        if not with_work(stage.connection, {"it": signs_of_work(stage.connection, stage.now() + later)}):
            return
        pass_runs_on(stage.connection, "node", stage.now() + later)
    raise AssertionError("the task never runs out of work")


def row_of(stage, name):
    return Rows(stage.connection).read([name])[name]


def owed(stage, name):
    return [run.run_id for run in row_of(stage, name).upstream.runs]


@pytest.mark.parametrize(
    ("owner", "step"),
    [
        (Notices, "leave"),
        (Notices, "ask_for_a_look"),
        (Notices, "unmark"),
        (Claims, "swap"),
        (Notices, "cross_off"),
    ],
)
def test_each_good_run_reaches_each_downstream_job_once_wherever_a_node_dies(stage, monkeypatch, owner, step):
    stage.store_job("etl")
    for name in ("report", "mail"):
        stage.store_job(name, "@after etl")
    work(stage)
    good = [stage.run("etl", status).run_id for status in ("ok", "error", "ok")][::2]
    write = getattr(owner, step)

    def write_and_die(*args, **options):
        write(*args, **options)
        raise StoreUnavailable

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, write_and_die)
        with pytest.raises(StoreUnavailable):
            work(stage)
    work(stage)
    assert owed(stage, "report") == owed(stage, "mail") == good

    stage.change("report", upstream=row_of(stage, "report").upstream._replace(runs=()))  # As a claim does.
    stage.db.cron_run.update_many({"status": "ok"}, {"$set": {"passOn": 1}})  # As a frozen node sees them.
    work(stage)
    assert owed(stage, "report") == []


def test_a_new_job_runs_after_a_run_that_is_under_way_and_not_after_earlier_ones(stage):
    stage.store_job("etl")
    stage.run("etl")
    running = stage.start(stage.send("etl"))
    stage.store_job("report", "@after etl")
    work(stage)
    stage.end(running)
    work(stage)
    assert owed(stage, "report") == [running.run_id]
    assert stage.client.job("report").runs_after == "etl"


def test_a_tick_of_several_messages_is_followed_once_though_its_follower_catches_up(stage):
    stage.declare("etl")
    stage.store_job("report", "@after etl")
    work(stage)
    first = stage.run("etl")
    stage.end(stage.start(first._replace(id="another", run_id="of the second message")))
    for minutes, schedule_hash in enumerate(["current", "of no live node", "current", "current"]):
        stage.change("etl", schedule_hash=schedule_hash)
        work(stage, later=10 * minutes * MINUTE)
    assert owed(stage, "report") == [first.run_id]


def test_a_job_whose_upstream_job_is_an_orphan_reads_its_history_only_once_it_is_back(stage):
    stage.declare("etl")
    stage.store_job("report", "@after etl")
    work(stage)
    stage.change("etl", schedule_hash="of no live node")
    work(stage, later=10 * MINUTE)
    run = stage.run("etl")
    stage.db.cron_run.update_one({"_id": run.run_id}, {"$unset": {"passOn": 1}})
    work(stage, later=11 * MINUTE)
    assert "passOn" not in stage.db.cron_run.find_one({"_id": run.run_id})
    stage.change("etl", schedule_hash="current")
    work(stage, later=12 * MINUTE)
    assert owed(stage, "report") == [run.run_id]


def test_a_job_is_in_trouble_while_no_job_has_the_name_that_it_runs_after(stage):
    stage.store_job("report", "@after etl")
    work(stage)
    job = stage.client.job("report")
    assert (job.trouble, "no job has that name" in job.trouble_hint) == ("invalid", True)
    stage.store_job("etl")
    work(stage, later=MINUTE)
    job = stage.client.job("report")
    assert (job.state, job.trouble, job.next_run) == ("active", None, None)
    stage.client.unregister("etl")
    work(stage)
    assert stage.client.job("report").trouble == "invalid"


@pytest.mark.parametrize("is_removed", [False, True], ids=["a job", "its tombstone"])
def test_an_upstream_job_is_of_format_3_only_while_a_job_runs_after_it(stage, is_removed):
    stage.store_job("etl")
    for name in ("report", "mail"):
        stage.store_job(name, "@after etl")
    work(stage)
    if is_removed:
        stage.client.unregister("etl")
    stage.client.update("mail", schedule="1h")
    assert stage.db.cron_lock.find_one({"_id": "default:etl"})["v"] == 3
    stage.client.unregister("report")
    assert stage.db.cron_lock.distinct("v") == [1]


def test_a_circle_is_refused_and_one_that_slips_in_is_invalid(stage):
    stage.store_job("a", "@after c")
    stage.store_job("b", "@after a")
    with pytest.raises(InvalidJob, match="circle"):
        stage.store_job("c", "@after b")
    stage.store_job("c")
    with pytest.raises(InvalidJob, match="circle"):
        stage.client.update("c", schedule="@after a")
    stage.client.unregister("c")
    stage.declare("c", "@after b")
    work(stage)
    assert ["circle" in job.error for job in stage.client.jobs()] == [True] * 3
