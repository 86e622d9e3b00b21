"""When the end of a job's trouble is told, if no node declares the job."""

from celery_mongobeat.monitoring.alerts.rules import AlertKind, Streak, judge
from celery_mongobeat.monitoring.summaries import AlertState, Summary
from celery_mongobeat.states import JobState, Source, Trouble
from celery_mongobeat.ticks.results import Results
from celery_mongobeat.ticks.rows import Row

TOLD = AlertState("id", Trouble.INVALID, told=Trouble.INVALID, episodes=1)


def next_alert(orphaned_until):
    """The job is mended at time 0. As on a node, it is reviewed only when its watch asks for that."""
    alert_state, now = TOLD, 0
    while True:
        state = JobState.ORPHANED if now < orphaned_until else JobState.ACTIVE
        summary = Summary(Row("job", 1, Source.DECLARED), state, False, Results(), alert_state=alert_state)
        alert_state, event, *_ = judge(summary, Streak(), now)
        if event:
            return event, now
        now = alert_state.look_at


def test_a_job_that_a_deploy_declares_again_recovers_without_the_wait_for_an_orphan():
    assert next_alert(orphaned_until=1000) == (AlertKind.RECOVERED, 10_000)


def test_an_orphan_is_closed_after_a_minute():
    assert next_alert(orphaned_until=3_600_000) == (AlertKind.CLOSED, 60_000)
