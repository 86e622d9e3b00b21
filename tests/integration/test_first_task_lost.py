"""A run's first task that has sent a step, and then dies or is put back. Celery's tracer is called here."""

# ruff: noqa: F811

import pytest
from celery.exceptions import Reject

from celery_mongobeat import lease
from celery_mongobeat.runs.leases import Leases
from celery_mongobeat.runs.outcomes import Outcomes
from celery_mongobeat.runs.records import Attempt, Outcome
from celery_mongobeat.runs.start_marks import StartMarks
from celery_mongobeat.runs.workers import Workers
from celery_mongobeat.runs.workflows.maintenance import look_after_workflows
from celery_mongobeat.runs.workflows.records import Workflows
from celery_mongobeat.states import RunStatus
from celery_mongobeat.worker.steps.first_task import FirstTask
from tests.integration.test_guard import (  # noqa: F401
    _may_wait_for_results_afterwards,
    client,
    make,
    server,
    url,
)
from tests.runs import TICK, history, stamped

HOUR = 3_600_000


class Run:
    """Its first task sends one step, whose id is the same each time, as that of a link or a chain is."""

    def __init__(self, worker, client, monkeypatch):
        self.worker, self._client, self._monkeypatch = worker, client, monkeypatch
        self.first, self.steps_done = stamped("job", overlap="skip"), 0
        self.first["headers"]["mongobeat_follow"] = "children"
        Workers(worker.db).record_tasks(["task"], ["celery"])
        worker.body = self.body

    def body(self, task, *is_step):
        if is_step:
            self.steps_done += 1
        else:
            task.apply_async([True], task_id="step")

    def send_step_and_die(self):
        """Its threads stop, and it writes nothing more. Returns the step's message."""

        def die(execution, outcome):
            execution._mark_done.set()
            execution._lease_done.set()

        with self._monkeypatch.context() as patch:
            patch.setattr(FirstTask, "finish", die)
            self.worker.receive(self.first)
        (step,) = self.worker.published()
        return step

    def record_death(self):
        """As the worker's main process does."""
        record = StartMarks(self.worker.db).marked(self.first["task_id"])
        lost = Outcome(RunStatus.LOST, error="its process ended")
        Workflows(self.worker.db).end_dead_attempt(record.as_attempt(), record.started, record.started, lost)

    def let_a_node_look(self):
        look_after_workflows(self.worker.db, "node", self.worker.db.now() + HOUR)

    def deliver(self, *messages):
        """These, and then all that they publish."""
        for _ in range(4):
            for message in messages:
                self.worker.receive(message)
            messages = self.worker.published()
        assert not messages

    def expect_a_good_end(self):
        (entry,), job = history(self._client, "job"), self._client.job("job")
        assert (entry.status, entry.error, entry.steps) == ("ok", None, {"ok": 2})
        assert (job.lease, job.fail_count) == (None, 0)


@pytest.fixture
def run(make, client, monkeypatch):
    return Run(make(acks_late=True), client, monkeypatch)


@pytest.mark.parametrize("order", ["step, first", "step, node, first", "first, step"])
def test_a_step_that_comes_after_its_sender_has_died_runs_once(run, order):
    messages = {"step": run.send_step_and_die(), "first": run.first}
    run.record_death()
    for turn in order.split(", "):
        run.let_a_node_look() if turn == "node" else run.worker.receive(messages[turn])
    run.deliver(*run.worker.published())
    run.expect_a_good_end()
    assert run.steps_done == 1


def test_a_step_waits_for_a_lease_that_another_run_has_taken_meanwhile(run):
    step, worker = run.send_step_and_die(), run.worker
    run.record_death()
    other = Attempt("other", "job", "other", TICK + 1, "schedule", None, 0, "w2")
    assert Leases(worker.db).acquire(other, HOUR, HOUR).is_held_by(other)
    for _ in range(2):
        worker.receive(step)
        run.let_a_node_look()
        (step,) = worker.published()
    assert run.steps_done == 0
    Outcomes(worker.db).release(other)
    run.deliver(step, run.first)
    run.expect_a_good_end()
    assert run.steps_done == 1


def test_a_step_that_comes_between_a_redeliverys_mark_and_its_lease_waits(run, monkeypatch):
    step, acquire = run.send_step_and_die(), FirstTask.acquire
    run.record_death()

    def after_the_step(*args, **kwargs):
        run.worker.receive(step)
        return acquire(*args, **kwargs)

    monkeypatch.setattr(FirstTask, "acquire", after_the_step)
    run.deliver(run.first)
    run.expect_a_good_end()
    assert run.steps_done == 1


@pytest.mark.parametrize("death_is_recorded", ["before the step", "during the step"])
def test_a_redelivery_shares_the_lease_of_a_step_that_is_at_work(run, client, death_is_recorded):
    step, tokens = run.send_step_and_die(), []

    def hold(task, pause):
        with lease() as held:
            tokens.append(held.token)
            pause()

    if death_is_recorded == "before the step":
        run.record_death()
    with run.worker.running(step, hold):
        if death_is_recorded == "during the step":
            run.record_death()
        assert run.worker.receive(run.first) == "SUCCESS"
        assert [client.job("job").lease.token] == tokens
    run.deliver(*run.worker.published())
    run.expect_a_good_end()


def test_a_step_renews_the_lease_while_a_redelivery_waits_for_it(run):
    step, workflows = run.send_step_and_die(), Workflows(run.worker.db)
    with run.worker.running(step):
        # Its first task has only fallen silent, so it may still trust the lease.
        run.worker.db.runs.update_one({"_id": run.first["task_id"]}, {"$set": {"aliveUntil": 1}})
        assert run.worker.receive(run.first) == "IGNORED"
        assert workflows.keep_alive(workflows.read(run.first["task_id"]))


def test_a_first_task_that_goes_back_to_its_queue_leaves_the_lease_to_its_steps(run, client):
    def send_and_reject(task, pause):
        run.body(task)
        pause()
        raise Reject(requeue=True)

    first_attempt = run.worker.running(run.first, send_and_reject)
    state = first_attempt.__enter__()
    with run.worker.running(*run.worker.published()):
        first_attempt.__exit__(None, None, None)
        assert (state.result(), client.job("job").lease is None) == ("REJECTED", False)
        assert run.worker.receive(run.first) == "SUCCESS"
    run.deliver(*run.worker.published())
    run.expect_a_good_end()


def test_a_step_at_work_gives_the_reason_for_which_its_run_was_aborted(run):
    step, errors = run.send_step_and_die(), []

    def hold(task, *args):
        with lease() as held:
            Workflows(run.worker.db).abort(run.first["task_id"], "it reached max_hold")
            assert held.wait(60)
            errors.append(str(held._error()))

    run.worker.body = hold
    run.worker.receive(step)
    assert errors == ["the lease 'job' is lost: it reached max_hold"]
