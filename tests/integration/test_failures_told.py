"""Each way in which work fails or does not happen is told, also if it is over before a node looks."""

from contextlib import closing
from datetime import timedelta

import pytest

from celery_mongobeat.control import definitions
from celery_mongobeat.control.remove_after import remove_finished
from celery_mongobeat.jobs.declared import read_schedule
from celery_mongobeat.monitoring.alerts.messages import compose
from celery_mongobeat.monitoring.monitor import Monitor
from celery_mongobeat.schedules import from_ms, to_ms
from celery_mongobeat.states import SendStatus
from celery_mongobeat.ticks.reading import Rows
from celery_mongobeat.ticks.sends import Send
from tests.stage import HOUR, MINUTE, Stage
from tests.watching import events, look, problems, row, serve, trouble

DAY = 24 * HOUR


@pytest.fixture(scope="module")
def shared_stage(mongo):
    with closing(Stage(mongo.fresh_url(), guarded=True)) as stage:
        yield stage


@pytest.fixture
def stage(shared_stage):
    shared_stage.cleared().node()
    return shared_stage


def daily(stage, name="job", *, owed=0, **options):
    """Its last `owed` ticks have passed, the newest three hours ago."""
    newest = from_ms(stage.now() - 3 * HOUR).replace(second=0, microsecond=0)
    last_run = newest - timedelta(days=owed)
    stage.store_job(name, f"{newest.minute} {newest.hour} * * *", last_run_at=last_run, **options)
    return newest


def finish(stage, attempt, status="ok", **fields):
    return stage.end(stage.start(attempt), status, **fields)


def must_pause(stage):
    return Rows(stage.connection).read(["job"])["job"].must_pause


@pytest.mark.parametrize("ending", ["tick", "request"])
def test_a_missed_tick_is_trouble_until_a_later_one_is_sent_or_a_run_is_requested(stage, ending):
    tick = daily(stage, owed=1, deadline="1h")
    assert serve(stage) == []
    assert trouble(stage) == "missed"
    (alert,) = look(stage)
    assert (alert.trouble, alert.predicate) == ("missed", "has missed a tick")
    assert "not sent within its deadline" in alert.message
    assert "celery mongobeat run-now job" in alert.message
    assert [(entry.status, entry.tick) for entry in stage.client.failures()] == [("missed", tick)]
    assert "job 'job' has missed a tick" in problems(stage)
    assert (trouble(stage), events(stage, 20 * MINUTE)) == ("missed", [])
    if ending == "tick":
        assert len(serve(stage, later=21 * HOUR + MINUTE)) == 1
    else:
        stage.client.run_now("job")
    assert trouble(stage) is None
    assert events(stage) == [("recovered", "missed")]


def test_ticks_that_give_way_to_a_newer_one_are_no_trouble(stage):
    daily(stage, "latest", owed=3), daily(stage, "in time", owed=3, deadline="4h", catchup="all")
    for name in ("latest", "in time"):
        assert len(serve(stage, name)) == 1
        assert (stage.client.job(name).missed_count, trouble(stage, name)) == (2, None)
    assert (events(stage), stage.client.failures()) == ([], [])


def test_misses_in_a_row_count_towards_alert_after_without_the_guard_too(stage):
    stage.node(guarded=False)
    daily(stage, owed=2, deadline="1h", alert_after=3)
    serve(stage)
    assert (trouble(stage), events(stage)) == ("missed", [])
    serve(stage, later=DAY)
    (alert,) = look(stage)
    assert "last 3 ticks" in alert.message


def test_the_miss_of_a_last_tick_fails_health_only_with_failing(stage):
    stage.store_job("job", from_ms(stage.now() + MINUTE), deadline="1m")
    serve(stage, later=HOUR)
    for _ in ("before the monitor has seen it", "and after"):
        assert (problems(stage), stage.health.of_job("job")) == ("", [])
        assert "has missed a tick" in problems(stage, failing=True)
        look(stage)


def test_what_is_stored_of_a_miss_holds_no_word_that_the_last_release_takes_for_damage(stage):
    daily(stage, "one", owed=1, deadline="1h"), daily(stage, "two", owed=1, deadline="1h")
    serve(stage, "one"), serve(stage, "two")
    assert compose(look(stage), "default").title == "mongobeat: 2 jobs missed a tick"
    assert not {"trouble", "told"} & row(stage, "one")["watch"].keys()
    assert stage.db.cron_node.distinct("trouble") == ["stalled"]


@pytest.mark.parametrize("failure", ["run", "send"])
@pytest.mark.parametrize(("alert_after", "failures", "is_told"), [(1, 1, True), (2, 1, False), (2, 2, True)])
def test_failures_alert_though_a_good_run_follows_before_any_look(
    stage, failure, alert_after, failures, is_told
):
    stage.store_job("job", alert_after=alert_after)
    for _ in range(2):
        for _ in range(failures):
            stage.run("job", "error", error="boom") if failure == "run" else stage.send(
                "job", "error", reason="boom"
            )
        stage.run("job")
    alerts = look(stage)
    assert [(alert.event, "boom" in alert.message) for alert in alerts] == [("trouble", True)] * is_told
    assert events(stage) == [("recovered", "failing")] * is_told
    assert events(stage) == []


def test_an_alert_has_its_jobs_labels(stage):
    stage.store_job("job", labels={"team": "billing"})
    stage.run("job", "error")
    assert compose(look(stage), "default").body.startswith("Job 'job' (team=billing) is failing.")


def test_a_failure_alerts_though_its_job_is_removed_before_any_look(stage):
    stage.store_job("job")
    stage.run("job", "error")
    stage.client.unregister("job")
    assert events(stage) + events(stage) == [("trouble", "failing"), ("closed", "failing")]


def test_failures_that_a_worker_of_the_last_release_counts_reach_alert_after(stage):
    stage.store_job("job", alert_after=3)
    for expected in ([], [], [("trouble", "failing")]):
        stage.run("job", "error")
        stage.db.cron_lock.update_many({}, {"$unset": {"untold": 1}})
        assert events(stage) == expected


def test_an_alert_that_the_last_release_has_raised_is_not_raised_again(stage):
    stage.store_job("job")
    watch = {"id": "a", "trouble": "failing", "since": 5, "told": "failing", "episodes": 1}
    stage.db.cron_lock.update_many({}, {"$set": {"watch": watch}})
    stage.run("job", "error")
    assert (trouble(stage), events(stage), trouble(stage)) == ("failing", [], "failing")
    assert row(stage)["watch"].items() >= (watch | {"id": row(stage)["watch"]["id"]}).items()
    stage.run("job")
    assert events(stage) == [("recovered", "failing")]


def test_a_failure_and_a_recovery_that_the_last_release_has_told_are_not_told_again(stage):
    stage.store_job("job")
    stage.run("job", "error"), stage.run("job")
    stage.db.cron_lock.update_many(
        {}, {"$set": {"watch": {"id": "a", "episodes": 1, "lookAt": stage.now() + HOUR}}}
    )
    assert events(stage) == events(stage) == []


def test_a_backfill_alerts_once_for_each_request_and_leaves_the_job_well(stage):
    newest = daily(stage, pause_after_failures=1)
    stage.run("job")
    stage.client.backfill("job", newest - timedelta(days=5), newest - timedelta(days=2))
    first, *others = serve(stage)
    finish(stage, first, "error", error="boom")
    (alert,) = look(stage)
    assert (alert.predicate, alert.backfill_tick) == ("has a failed backfill", first.tick)
    assert "boom" in alert.message
    for attempt in others:
        finish(stage, attempt, "error")
    assert len(others) == 2
    assert events(stage) == []
    stage.client.rerun("job", newest - timedelta(days=9))
    serve(stage, outcome=lambda send: send.failed("it cannot be serialized"))
    (alert,) = look(stage)
    assert "could not be sent" in alert.message
    job = stage.client.job("job")
    assert (job.last_status, job.paused, trouble(stage), events(stage)) == ("ok", False, None, [])


def test_a_run_that_catches_up_after_a_pause_counts_as_scheduled(stage):
    daily(stage, owed=3, overlap="wait", pause_after_failures=1, paused=True)
    stage.client.resume("job", catchup="all")
    (attempt,) = serve(stage)
    finish(stage, attempt, "error", error="boom")
    assert (trouble(stage), stage.client.job("job").last_status) == ("failing", "error")
    assert events(stage) == [("paused", "failing")]
    assert serve(stage) == []
    stage.client.resume("job")
    assert [each.tick for each in serve(stage)] == [attempt.tick + DAY]


@pytest.mark.parametrize("failure", ["run", "send"])
def test_the_failure_that_reaches_the_limit_asks_for_the_pause_and_no_success_undoes_that(stage, failure):
    def fail():
        stage.run("job", "error", error="boom") if failure == "run" else stage.send(
            "job", "error", reason="boom"
        )
        return must_pause(stage)

    stage.store_job("job", pause_after_failures=2)
    assert not fail()
    stage.run("job")
    assert [fail(), fail()] == [False, True]
    stage.run("job")
    (alert,) = look(stage)
    assert (alert.event, "boom" in alert.message) == ("paused", True)
    assert (stage.client.job("job").paused, trouble(stage), must_pause(stage)) == (True, "failing", False)
    stage.client.resume("job")
    assert not fail()


def test_a_job_without_more_ticks_is_not_paused(stage):
    stage.store_job("job", from_ms(stage.now() + MINUTE), pause_after_failures=1)
    finish(stage, *serve(stage, later=MINUTE), "error")
    assert events(stage) == [("trouble", "failing")]
    assert (stage.client.job("job").state, must_pause(stage)) == ("finished", False)


def test_a_slow_run_stalls_its_job_as_soon_as_the_next_tick_has_come(stage):
    next_tick = to_ms(daily(stage, owed=1, overlap="skip")) + DAY
    run = stage.hold(stage.start(*serve(stage), alive_for=2 * DAY), length=2 * DAY)
    assert events(stage, 10 * MINUTE) == events(stage, 20 * HOUR) == []
    assert events(stage, next_tick - stage.now()) == [("trouble", "stalled")]
    stage.end(run)
    assert trouble(stage) is None


@pytest.mark.parametrize("good_runs", [4, 5])
def test_where_runs_may_overlap_one_is_slow_only_beside_five_good_ones(stage, good_runs):
    stage.store_job("job", "1m")
    stage.change("job", anchor=0, due_at=stage.now() + DAY, wake_at=None)  # So that it is never overdue.
    slow = stage.start(stage.send("job"))
    for _ in range(good_runs):
        stage.run("job", duration=3 * MINUTE)
    assert events(stage, 8 * MINUTE) == []
    if good_runs == 4:
        assert events(stage, 30 * MINUTE) == []
        return
    (alert,) = look(stage, 10 * MINUTE)
    assert "usually takes up to 3m" in alert.message
    stage.run("job")
    assert (trouble(stage), events(stage, 11 * MINUTE)) == ("stalled", [])
    stage.end(slow)
    assert events(stage, 11 * MINUTE) == [("recovered", "stalled")]


def test_a_run_that_waits_for_its_eta_is_no_stall(stage):
    stage.store_job("job")
    stage.send("job", eta=stage.now() + HOUR)
    assert events(stage, HOUR + 4 * MINUTE) == []
    (alert,) = look(stage, HOUR + 6 * MINUTE)
    assert "within 5m of its eta" in alert.message


@pytest.mark.parametrize("has_tombstone", [False, True])
def test_a_declared_job_that_is_due_when_first_seen_gets_its_check(stage, has_tombstone):
    if has_tombstone:
        stage.store_job("job"), stage.client.unregister("job")
    job = read_schedule({"job": {"task": "t", "schedule": "7d"}}, "UTC", guarded=True)["job"]

    def declared_and_claimed(old, now):
        new = definitions.declare(old, job.definition, None, "current", now, None)
        return new._replace(pending=(Send(str(now), SendStatus.PENDING, now, now),))

    stage.edit("job", declared_and_claimed)
    assert row(stage)["check"] == row(stage)["pending"][0]["at"] + 5 * MINUTE


def test_a_job_that_a_deploy_takes_out_and_brings_back_is_closed_and_told_again(stage):
    stage.declare("job")
    stage.run("job", "error")
    assert events(stage) == [("trouble", "failing")]
    stage.node(schedule_hash="next")
    assert (trouble(stage), events(stage)) == (None, [])
    assert events(stage, 2 * MINUTE) == [("closed", "failing")]
    stage.node()
    assert (trouble(stage), events(stage)) == ("failing", [("trouble", "failing")])


def test_remove_after_waits_for_the_last_run_and_counts_from_its_end(stage):
    def is_there(later):
        remove_finished(stage.connection, "node", stage.now() + later)
        return bool(list(stage.client.jobs()))

    stage.store_job("job", end_at="2020-01-01", remove_after="1m")
    attempt = stage.send("job")
    assert [is_there(0), is_there(HOUR)] == [True, True]
    stage.start(attempt)
    assert is_there(2 * HOUR)
    stage.end(attempt, "retrying")
    assert is_there(3 * HOUR)
    finish(stage, attempt._replace(id="second", retries=1))
    stage.change("job", remove_at=0)
    assert [is_there(MINUTE // 2), is_there(MINUTE + 1)] == [True, False]

    stage.node(guarded=False)  # Nobody will ever report on the run.
    stage.store_job("job", end_at="2020-01-01", remove_after="1m")
    stage.send("job")
    assert [is_there(0), is_there(HOUR)] == [True, False]


def test_a_monitor_has_work_only_when_a_row_has_changed(stage):
    monitor = Monitor(stage.connection, "web-1", list)
    stage.store_job("job")
    assert monitor.has_work(stage.now())  # Its first survey.
    monitor._surveyed_at = float("inf")
    for status in ("error", "ok"):
        assert not monitor.has_work(stage.now())
        stage.run("job", status)
        assert monitor.has_work(stage.now())
        assert len(look(stage, monitor=monitor)) == 1
        stage.run("job", status)
