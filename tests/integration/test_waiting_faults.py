"""Pools, `@after` and `@delay` where a node dies, a message is lost or a deploy changes the job."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from celery_mongobeat import StoreUnavailable
from celery_mongobeat.beat.deploys.orphans import marked
from celery_mongobeat.beat.pool_turns import PoolTurns
from celery_mongobeat.beat.resending.plan import LostRun, plan
from celery_mongobeat.control import definitions, pauses
from celery_mongobeat.control.removal import unregistered
from celery_mongobeat.downstream.notices import Notices
from celery_mongobeat.downstream.task import pass_runs_on
from celery_mongobeat.jobs.definition import define
from celery_mongobeat.nodes.heartbeat import PoolSize
from celery_mongobeat.pools.slots import Slots
from celery_mongobeat.runs.history import History
from celery_mongobeat.runs.outcomes import Outcomes
from celery_mongobeat.runs.records import Attempt, Outcome
from celery_mongobeat.runs.start_marks import StartMarks
from celery_mongobeat.states import Catchup, Overlap, RunStatus, SendStatus, Source, Trigger
from celery_mongobeat.ticks.plan import decide
from celery_mongobeat.ticks.reading import Rows
from celery_mongobeat.ticks.rows import ClaimedSend, PoolWait, UpstreamRun
from celery_mongobeat.ticks.sends import run_id
from celery_mongobeat.ticks.takeover import PlanContext
from celery_mongobeat.worker.lease_handle import Run
from celery_mongobeat.worker.pool_slot import _keep
from harness import wait_for
from tests.stage import HOUR, MINUTE, Stage


@pytest.fixture(scope="module")
def shared_stage(mongo):
    stage = Stage(mongo.fresh_url(), guarded=True)
    yield stage
    stage.close()


@pytest.fixture
def stage(shared_stage):
    shared_stage.cleared().node(pools=(PoolSize("crm", 1),))
    return shared_stage


def row_of(stage, name):
    return Rows(stage.connection).read([name])[name]


def context_at(now):
    return PlanContext(now, "claim", now + 5000, "default", 5 * MINUTE, 24 * HOUR, guarded=True)


def pool_turns(stage, sizes):
    clock = SimpleNamespace(now=stage.connection.now, round_trip_ms=1)
    return PoolTurns(stage.connection, SimpleNamespace(pool_sizes=sizes, clock=clock))


def store(stage, name, schedule, **options):
    definition, _ = define(name, "task", schedule, {}, options, "UTC")
    stage.edit(
        name,
        lambda row, now: definitions.register(
            row, definition, "[[],{},{}]", now, replace=True, paused=False, last_run=None
        ),
    )
    return row_of(stage, name)


def put_in_line(stage, *names):
    for place, name in enumerate(names):
        store(stage, name, "@yearly", pool="crm")
        stage.change(name, pool_wait=PoolWait("crm", place + 1), wake_at=None)


def sent_again(row, now, *lost):
    return plan(row, lost, now, has_later_send=False, cron_deadline_ms=None)


def pass_on(stage):
    for _ in range(3):
        pass_runs_on(stage.connection, "node", stage.now())


def test_a_job_with_more_lost_runs_than_its_pool_has_slots_sends_them_one_at_a_time(stage):
    row, now = store(stage, "sync", "@yearly", pool="crm", catchup="all"), stage.now()
    row = sent_again(row, now, *(LostRun(str(age), now - age, Trigger.SCHEDULE) for age in (9000, 4000))).row
    new = decide(row, context_at(now), max_sends=20).row
    assert [send.owner for send in new.pending] == ["claim", ""]
    assert pool_turns(stage, {"crm": 1}).take_slots([(row, new)], [new], context_at(now)) == set()


def test_a_damaged_row_at_the_head_of_the_line_is_passed_over_at_once(stage):
    put_in_line(stage, "damaged", "sound")
    stage.db.cron_lock.update_one({"_id": "default:damaged"}, {"$set": {"mark": "text"}})
    turns = pool_turns(stage, {"crm": 1})
    assert turns.give_turns() == {"damaged"}
    turns.take_slots([], [row_of(stage, "damaged")], context_at(stage.now()))
    assert turns.give_turns() == {"sound"}


def test_a_job_that_a_deploy_drops_leaves_the_line(stage):
    put_in_line(stage, "sync")
    assert marked(row_of(stage, "sync")._replace(source=Source.DECLARED), (), stage.now()).pool_wait is None


@pytest.mark.parametrize(("sizes", "is_woken"), [({}, True), ({"renamed": 1}, True), ({"crm": 1}, False)])
def test_nodes_look_at_a_job_that_waits_for_a_pool_that_is_gone(stage, sizes, is_woken):
    put_in_line(stage, "sync")
    pool_turns(stage, sizes).give_turns()
    assert (row_of(stage, "sync").wake_at is not None) == is_woken


def test_the_late_end_of_an_attempt_leaves_the_slot_of_its_redelivery(stage):
    stage.store_job("sync")
    first, slots = stage.send("sync")._replace(pool="crm", acks_late=True), Slots(stage.connection)
    stage.start(first, alive_for=1)
    second, marks = first._replace(id="second"), StartMarks(stage.connection)
    wait_for(lambda: marks.mark(second, HOUR, take_lapsed=True).record.attempt == "second", what="the lapse")
    assert slots.hold("crm", first.run_id, "sync", HOUR)
    stage.end(first, "aborted")
    assert slots.take("crm", 1, [("other", "job")], "claim", HOUR) == set()
    Outcomes(stage.connection).finish(second, 0, stage.now(), Outcome(RunStatus.OK))
    assert slots.take("crm", 1, [("other", "job")], "claim", HOUR) == {"other"}


@pytest.mark.parametrize(("status", "held"), [("ok", 0), ("retrying", 1)])
def test_a_renewal_that_lands_after_the_runs_end_does_not_keep_the_slot(stage, status, held):
    stage.store_job("sync")
    attempt = stage.start(stage.send("sync")._replace(pool="crm"))
    stage.end(attempt, status)
    waits = iter([False, True])
    done_during_the_renewal = SimpleNamespace(wait=lambda _: next(waits), is_set=lambda: True)
    _keep(stage.connection, attempt, Run("sync", 0, None), HOUR, done_during_the_renewal)
    assert len(Slots(stage.connection).read(["crm"])[0].live_slots(stage.now())) == held


def test_cancel_frees_the_slot_of_a_run_that_it_stops(stage):
    store(stage, "sync", "@manual", pool="crm")
    run, slots = stage.client.run_now("sync").task_id, Slots(stage.connection)
    turn = context_at(stage.now())._replace(pool_turns={"sync"})
    stage.edit("sync", lambda row, now: decide(row, turn, max_sends=1).row)
    assert slots.take("crm", 1, [(run, "sync")], "claim", HOUR) == {run}
    assert stage.client.cancel("sync") == 1
    assert slots.take("crm", 1, [("other", "job")], "next", HOUR) == {"other"}


def test_a_run_under_way_is_followed_though_the_first_node_to_mark_it_dies(stage, monkeypatch):
    stage.store_job("etl")
    attempt = stage.start(stage.send("etl"))
    stage.store_job("report", "@after etl")

    def die(*_):
        raise StoreUnavailable

    monkeypatch.setattr(Notices, "mark_recent_runs", die)
    with pytest.raises(StoreUnavailable):
        pass_on(stage)
    monkeypatch.undo()
    pass_on(stage)
    stage.end(attempt)
    pass_on(stage)
    assert [run.run_id for run in row_of(stage, "report").upstream.runs] == [attempt.run_id]


def test_a_run_that_was_claimed_before_its_job_had_a_follower_is_followed(stage):
    stage.store_job("etl")
    stage.store_job("report", "@after etl")
    send, unmarked = stage.claim("etl"), row_of(stage, "etl")
    pass_on(stage)
    History(stage.connection).write((ClaimedSend(unmarked, send.owner, send.published()),), "node")
    run = run_id("default", "etl", send.id)
    stage.end(stage.start(Attempt("first", "etl", run, send.tick, "schedule", run, 0, "worker")))
    pass_on(stage)
    assert [each.run_id for each in row_of(stage, "report").upstream.runs] == [run]


def test_a_lost_run_of_a_job_with_a_delay_still_runs_alone(stage):
    row, now = store(stage, "poll", "@delay 30s"), stage.now()
    [send] = sent_again(row, now, LostRun("lost", now - 1000, Trigger.SCHEDULE)).row.pending
    assert send.overlap == Overlap.WAIT


def test_the_deadline_of_a_lost_run_does_not_count_the_time_that_its_upstream_run_took(stage):
    row, now = store(stage, "report", "@after etl", deadline="30m"), stage.now()
    lost = LostRun("lost", now - 2 * HOUR, Trigger.SCHEDULE, "etl's run", sent_at=now - MINUTE)
    assert sent_again(row, now, lost).again == [lost]
    assert sent_again(row, now + HOUR, lost).again == []


def test_an_interval_that_replaces_a_long_delay_counts_from_the_last_tick(stage):
    stage.declare("poll", "@delay 1d")
    stage.edit("poll", lambda row, now: decide(row, context_at(now), max_sends=1).row)
    stage.declare("poll", timedelta(minutes=5))
    assert 4 * MINUTE < row_of(stage, "poll").due_at - stage.now() <= 5 * MINUTE


def owing_a_run(row, ended):
    return row._replace(upstream=row.upstream._replace(runs=(UpstreamRun("run", ended - 10, ended),)))


def test_the_catchup_of_one_resume_does_not_hold_for_a_later_pause(stage):
    row, now = store(stage, "report", "@after etl"), stage.now()
    row = pauses.resume(pauses.pause(row, now), now + 1, catchup=Catchup.ALL)
    row = pauses.lift_ended(pauses.pause(row, now + 10, until=now + 100), now + 100)
    decided = decide(owing_a_run(row, now + 50), context_at(now + 200), max_sends=5).row
    assert [send.status for send in decided.pending] == [SendStatus.SKIPPED]


def test_owed_runs_are_recorded_when_the_job_follows_another_or_is_removed(stage):
    now = stage.now()
    row = owing_a_run(store(stage, "report", "@after etl"), now)
    other, _ = define("report", "task", "@after load", {}, {}, "UTC")
    for changed in (definitions.redefine(row, other, now), unregistered(row, now)):
        assert [(send.status, send.tick) for send in changed.pending] == [(SendStatus.SKIPPED, now - 10)]
