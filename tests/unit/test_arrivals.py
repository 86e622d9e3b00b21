"""What an import does to a row: which tick is the next to be sent."""

import pytest

from celery_mongobeat import InvalidJob, JobExists
from celery_mongobeat.control import definitions
from celery_mongobeat.control.imports import MAX_AHEAD_MS, DeclaredArrival, StoredArrival
from celery_mongobeat.control.pauses import resume
from celery_mongobeat.control.registration import read_registration
from celery_mongobeat.control.removal import unregistered
from celery_mongobeat.ticks.rows import Row

HOUR = 3_600_000
DAY = 24 * HOUR
MIDNIGHT = 20_000 * DAY
NOON = MIDNIGHT + 12 * HOUR


def job(schedule="0 8 * * *", **fields):
    return read_registration({"name": "job", "task": "t", "schedule": schedule, **fields}, "UTC")


def imported(last_tick, row=None, now=NOON, foreign=True, **fields):
    return StoredArrival(job(**fields), last_tick, foreign=foreign).apply(row or Row("job"), now)


def adopted(last_tick, row=None, schedule=86400):
    return DeclaredArrival("job", job(schedule).definition, last_tick).apply(row or Row("job"), NOON)


def test_a_tick_between_the_old_beat_and_the_new_is_owed():
    assert imported(MIDNIGHT - 16 * HOUR + 5).due_at == MIDNIGHT + 8 * HOUR


def test_a_tick_that_a_fast_clock_sent_early_is_not_sent_again():
    tick = MIDNIGHT + 8 * HOUR
    assert imported(tick + 5, now=tick - 30_000).due_at == tick + DAY
    assert adopted(NOON + 30_000, schedule="10s").due_at == NOON + 40_000


@pytest.mark.parametrize("arrive", [imported, adopted])
def test_a_last_run_far_ahead_is_refused(arrive):
    with pytest.raises(InvalidJob, match="in the future"):
        arrive(NOON + MAX_AHEAD_MS + 1)


@pytest.mark.parametrize("arrive", [imported, adopted])
def test_an_older_import_never_undoes_a_newer(arrive):
    row = arrive(NOON - HOUR)
    assert arrive(NOON - DAY, row) == row
    assert arrive(NOON - HOUR, row) == row
    assert arrive(NOON - 1, row).watermark == NOON - 1


def test_unregistering_does_not_let_an_import_repeat_a_tick():
    gone = unregistered(imported(MIDNIGHT + 8 * HOUR), NOON)
    again = imported(MIDNIGHT - DAY, gone)
    assert again.due_at == imported(MIDNIGHT - DAY, again).due_at == MIDNIGHT + DAY + 8 * HOUR


def test_an_import_does_not_fire_the_time_that_a_job_was_paused_here():
    row = resume(job(paused=True).apply(Row("job"), MIDNIGHT), NOON)
    assert imported(MIDNIGHT - DAY, row) == row


@pytest.mark.parametrize("last_tick", [MIDNIGHT, MIDNIGHT + HOUR])
def test_a_schedule_changed_in_the_source_after_a_rehearsal_owes_none_of_the_old_ticks(last_tick):
    rehearsed = imported(MIDNIGHT, now=MIDNIGHT)
    row = imported(last_tick, rehearsed, schedule=86400, replace=True)
    assert (row.due_at, row.backlog) == (last_tick + DAY, ())


def test_a_schedule_edited_in_an_export_does_not_fire_for_the_past():
    row = imported(MIDNIGHT + 8 * HOUR)
    edited = imported(row.watermark, row, foreign=False, schedule="0 10 * * *", replace=True)
    assert edited.due_at == MIDNIGHT + DAY + 10 * HOUR


def test_a_job_disabled_in_the_source_after_a_rehearsal_is_paused():
    rehearsed = imported(MIDNIGHT)
    with pytest.raises(JobExists, match="its pause"):
        imported(MIDNIGHT + 1, rehearsed, paused=True)
    row = imported(MIDNIGHT + 1, rehearsed, paused=True, replace=True)
    assert (row.paused, row.wake_at) == (True, None)


def test_a_declared_job_that_a_node_has_only_seen_takes_its_old_cadence():
    seen = definitions.declare(Row("job"), job(86400).definition, None, "roster", NOON - 5, None)
    row = adopted(MIDNIGHT, seen)
    assert (row.due_at, row.schedule_hash) == (MIDNIGHT + DAY, "roster")


def test_ticks_set_aside_here_and_sent_by_the_source_are_no_longer_owed():
    row = definitions.redefine(adopted(MIDNIGHT, schedule="0 8 * * *"), job("@daily").definition, NOON - HOUR)
    assert row.due_at == MIDNIGHT + 8 * HOUR
    assert adopted(NOON, row).due_at == MIDNIGHT + DAY


def test_a_stored_job_does_not_take_the_last_run_of_a_declared_one():
    with pytest.raises(JobExists, match="both stored and declared"):
        adopted(NOON, imported(MIDNIGHT))


def test_a_declared_job_that_was_disabled_is_paused_and_an_operator_has_the_last_word():
    def arrive(row, paused, replace=False):
        return DeclaredArrival("job", job().definition, None, paused, replace).apply(row, NOON)

    disabled = arrive(Row("job"), True)
    assert disabled.paused
    assert arrive(disabled, True) == arrive(disabled, None, replace=True) == disabled
    for row, paused in ((disabled, False), (resume(disabled, NOON), True)):
        with pytest.raises(JobExists, match="would change its pause"):
            arrive(row, paused)
        assert arrive(row, paused, replace=True).paused == paused
