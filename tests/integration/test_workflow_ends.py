"""What may end a run that has steps."""

import pytest

from celery_mongobeat.runs.records import Outcome
from celery_mongobeat.runs.workers import Workers
from celery_mongobeat.runs.workflows import steps as step_records
from celery_mongobeat.runs.workflows.maintenance import look_after_workflows
from celery_mongobeat.runs.workflows.records import Workflows
from celery_mongobeat.runs.workflows.state import Step, Terms
from celery_mongobeat.runs.workflows.steps import StepMarks, Steps
from celery_mongobeat.states import RunStatus
from tests.stage import HOUR, Stage


@pytest.fixture
def stage(mongo_url):
    stage = Stage(mongo_url)
    stage.store_job("etl")
    yield stage
    stage.close()


def hand_over(stage, attempt, outcome):
    Steps(stage.connection).end_first(attempt, "etl", outcome, is_detached=False)
    Workflows(stage.connection).hand_over(attempt, Terms(HOUR, is_exclusive=False), outcome)


@pytest.mark.parametrize("status", ["running", "error"])
def test_a_run_is_not_ok_by_a_summary_that_has_missed_a_step(stage, monkeypatch, status):
    attempt, steps = stage.start(stage.send("etl")), Steps(stage.connection)
    hand_over(stage, attempt, Outcome(RunStatus.OK))
    without_the_step = steps.summary(attempt.run_id, with_first=True)
    steps.add(attempt.run_id, [Step("step", "load", "celery")])
    stage.db.cron_run.update_one({"_id": "step"}, {"$set": {"status": status}})
    workflows = Workflows(stage.connection)
    with monkeypatch.context() as patch:
        patch.setattr(Steps, "summary", lambda *args, **kwargs: without_the_step)
        workflows.settle(workflows.read(attempt.run_id))
    workflows.settle(workflows.read(attempt.run_id))
    assert workflows.read(attempt.run_id).record.status == status


def test_a_large_run_is_counted_seldom_and_its_steps_expire_in_parts(stage, monkeypatch):
    def look():
        look_after_workflows(stage.connection, "node", stage.now() + HOUR)
        return stage.client.history("etl")[0]

    def set_status(new, **where):
        stage.db.cron_run.update_many({"task": "load", **where}, {"$set": {"status": new}})

    monkeypatch.setattr("celery_mongobeat.runs.workflows.records._RECOUNT_MS_PER_STEP", HOUR)
    monkeypatch.setattr(step_records, "_PER_WRITE", 2)
    monkeypatch.setattr(step_records, "_EXPIRY_SECONDS", -1)
    attempt = stage.start(stage.send("etl"))
    Steps(stage.connection).add(attempt.run_id, [Step(f"s{n}", "load", "celery") for n in range(4)])
    hand_over(stage, attempt, Outcome(RunStatus.OK))
    assert look().steps == look().steps == {"ok": 1, "sent": 4}
    set_status("ok", _id="s0")
    assert look().steps == {"ok": 1, "sent": 4}
    set_status("error", _id="s1")
    assert look().status == "error"
    set_status("ok", status="sent")
    assert look().ended_at
    assert stage.db.cron_run.count_documents({"runEnded": {"$exists": True}}) == 2
    look(), look()
    assert stage.db.cron_run.count_documents({"expiresAt": None}) == 0
    assert stage.db.cron_run.count_documents({"flow.lookAt": {"$exists": True}}) == 0


def test_a_run_stops_waiting_for_a_step_whose_queue_has_got_a_worker_without_the_guard(stage):
    def after_a_survey():
        Workers(stage.connection).record_survey({"old@host": ["old"]}, [])
        look_after_workflows(stage.connection, "node", stage.now() + HOUR)
        run = stage.client.history("etl")[0]
        return run.status, run.steps, run.unfollowed

    attempt, step = stage.start(stage.send("etl")), Step("step", "load", "old")
    Steps(stage.connection).add(attempt.run_id, [step])
    hand_over(stage, attempt, Outcome(RunStatus.OK))
    assert after_a_survey() == ("running", {"ok": 1, "sent": 1}, 0)
    stage.db.cron_node.update_one({"others.name": "old@host"}, {"$inc": {"others.$.since": -HOUR}})
    assert after_a_survey() == ("ok", {"ok": 1}, 1)
    at_a_guarded_worker = attempt._replace(id="guarded", run_id=step.id)
    mark = StepMarks(stage.connection, attempt.run_id, step).mark(at_a_guarded_worker, HOUR)
    assert mark.record.attempt == "guarded"


def test_a_step_that_is_unfollowed_while_it_waits_for_a_retry_starts_for_that_and_for_no_copy(stage):
    attempt, step = stage.start(stage.send("etl")), Step("step", "load", "old")
    marks, first = StepMarks(stage.connection, attempt.run_id, step), attempt._replace(run_id=step.id)
    marks.mark(first, HOUR)
    marks.finish(first, Outcome(RunStatus.RETRYING, 5))
    Steps(stage.connection).unfollow_waiting(attempt.run_id, ["old"])
    assert marks.mark(first._replace(id="copy"), HOUR).record.attempt == first.id
    assert marks.mark(first._replace(id="retry", retries=1), HOUR).record.attempt == "retry"


def test_a_first_task_that_fails_after_a_purge_leaves_no_error(stage):
    attempt = stage.start(stage.send("etl"))
    stage.client.unregister("etl", purge=True)
    hand_over(stage, attempt, Outcome(RunStatus.ERROR, error="Ada is overdrawn", traceback="Ada"))
    assert "Ada" not in repr(list(stage.db.cron_run.find()))
