"""What pauses, requests and a reset do to a row."""

import pytest

from celery_mongobeat import InvalidJob
from celery_mongobeat.control.pauses import lift_ended, pause, pauses_of, resume, with_reason
from celery_mongobeat.control.removal import unregistered
from celery_mongobeat.control.repair_plan import rewind
from celery_mongobeat.control.requests import backfill, cancel, requested_runs, rerun
from celery_mongobeat.schedules import iso
from celery_mongobeat.states import Catchup
from celery_mongobeat.ticks.rows import MAX_BACKFILL, MAX_PAUSES, Row
from tests.planning import DAY, MINUTE, SECOND, T, confirmed, declare, job, look, register, sends


def reasons(row):
    return [each.reason for each in pauses_of(row)]


def test_the_ticks_of_a_pause_are_one_skipped_span_with_those_it_found_owed():
    row = look(pause(job(), T + 2500), T + MINUTE)
    assert row.pending == ()
    row = look(resume(row, T + MINUTE + 10), T + 61 * SECOND)
    assert sends(row) == [("skipped", MINUTE, 60), ("send", 61 * SECOND, 1)]
    assert (row.pending[0].first_tick, row.pending[0].reason) == (T + SECOND, "the job was paused")


@pytest.mark.parametrize("end", [resume, unregistered])
def test_a_one_off_that_passes_during_a_pause_is_skipped(end):
    assert sends(end(pause(job(iso(T + MINUTE)), T), T + DAY)) == [("skipped", MINUTE, 1)]


def test_a_change_of_schedule_during_a_pause_loses_no_tick():
    row = look(register(pause(job("10s"), T), "1m", T + 35 * SECOND), T + 2 * MINUTE)
    assert (row.pending, row.wake_at) == ((), None)
    assert sends(resume(row, T + 2 * MINUTE)) == [("skipped", 2 * MINUTE, 5)]


def test_pauses_stack_by_reason():
    row = pause(pause(job(), T, reason="Unpaid", by="ann"), T + 1, reason="maintenance")
    assert pause(row, T + 2, reason="unpaid", by="bob") is row
    assert resume(row, T + 2, lifts=with_reason("other")) is row
    left = resume(row, T + MINUTE, lifts=with_reason("MAINTENANCE"), catchup=Catchup.ALL)
    assert (reasons(left), look(left, T + MINUTE).pending) == (["Unpaid"], ())
    assert not resume(left, T + MINUTE, lifts=with_reason("unpaid")).paused
    assert reasons(resume(row, T + MINUTE)) == []


def test_a_pause_without_details_outlasts_one_that_is_stacked_on_it():
    row = pause(job()._replace(paused=True), T, reason="maintenance", until=T + 5)
    assert (
        reasons(resume(row, T + 1, lifts=with_reason("maintenance")))
        == reasons(lift_ended(row, T + 5))
        == [None]
    )


def test_pauses_are_bounded():
    row = job()
    for number in range(MAX_PAUSES):
        row = pause(row, T, reason=str(number))
    with pytest.raises(InvalidJob, match="16 pauses"):
        pause(row, T, reason="one more")


@pytest.mark.parametrize("make", [register, declare])
@pytest.mark.parametrize("until", [3 * MINUTE - 1, 3 * MINUTE])
def test_a_tick_from_until_on_is_sent_however_late_the_pause_is_lifted(make, until):
    row = pause(make(Row("job"), "1m", T), T, until=T + until)
    assert lift_ended(row, T + until - 1) is row
    now = T + 3 * MINUTE + 20 * SECOND
    row = lift_ended(look(row, now), now)
    assert row.wake_at <= now
    assert sends(look(row, now)) == [("skipped", 2 * MINUTE, 2), ("send", 3 * MINUTE, 1)]


def test_pausing_again_moves_the_end():
    row = pause(pause(job(), T, reason="a", until=T + 5), T + 1, reason="a", until=T + 9)
    assert [(each.at, each.until) for each in row.pauses] == [(T, T + 9)]
    with pytest.raises(InvalidJob, match="until: it has passed"):
        pause(row, T + 2, until=T + 2)


@pytest.mark.parametrize(
    ("catchup", "expected"),
    [
        (Catchup.LATEST, [("skipped", 2 * MINUTE, 2), ("send", 3 * MINUTE, 1)]),
        (Catchup.ALL, [("send", n * MINUTE, 1) for n in (1, 2, 3)]),
    ],
)
def test_catching_up_ignores_the_jobs_deadline(catchup, expected):
    now = T + 3 * MINUTE + 30 * SECOND
    row = look(resume(pause(job("1m", deadline=1), T), now, catchup=catchup, by="ann"), now)
    assert (sends(row), row.pending[-1].by, row.due_at) == (expected, "ann", T + 4 * MINUTE)


def test_catching_up_leaves_out_the_ticks_of_an_earlier_pause():
    row = pause(pause(job("1m"), T, reason="unpaid"), T + 150 * SECOND, reason="maintenance")
    row = resume(row, T + 160 * SECOND, lifts=with_reason("unpaid"))
    row = resume(row, T + 3 * MINUTE, lifts=with_reason("maintenance"), catchup=Catchup.ALL)
    assert sends(look(row, T + 3 * MINUTE)) == [("skipped", 2 * MINUTE, 2), ("send", 3 * MINUTE, 1)]


def test_catching_up_is_bounded():
    row = resume(pause(job(), T), T + 2 * DAY, catchup=Catchup.ALL)
    assert requested_runs(row) == MAX_BACKFILL
    assert row.pending[0].tick_count == 2 * DAY // SECOND - MAX_BACKFILL


def test_catching_up_stays_within_max_runs():
    row = resume(pause(job("1m", max_runs=2), T), T + 3 * MINUTE, catchup=Catchup.ALL)
    assert (requested_runs(row), row.runs_left, row.due_at) == (2, 0, None)


def test_cancel_drops_requests_and_keeps_owed_ticks_and_claimed_runs():
    row = look(backfill(job("1m"), T - 5 * MINUTE, T, "r", T), T, max_sends=2)
    row = register(row, "1h", T + 70 * SECOND)
    assert requested_runs(row) == 3
    row = cancel(row, T + 70 * SECOND)
    assert len(row.pending) == 2
    assert sends(look(confirmed(row), T + 70 * SECOND)) == [("send", MINUTE, 1)]


def test_a_rerun_takes_any_past_instant():
    (send,) = look(rerun(job("1h"), T - 12_345, "r", T, by="ann"), T).pending
    assert (send.tick, send.trigger, send.by) == (T - 12_345, "backfill", "ann")
    for tick, cause in ((T + 1, "still to come"), (-1, "before 1970")):
        with pytest.raises(InvalidJob, match=cause):
            rerun(job(), tick, "r", T)


@pytest.mark.parametrize("make", [register, declare])
@pytest.mark.parametrize("schedule", [60, "* * * * *"])
def test_a_row_that_is_ahead_ticks_again_once_it_is_rewound(make, schedule):
    row = rewind(make(Row("job"), schedule, T, last_run=T + DAY), T)
    assert row.wake_at <= T + MINUTE
    assert sends(look(row, T + MINUTE)) == [("send", MINUTE, 1)]
    assert rewind(row, T + 1) is row
