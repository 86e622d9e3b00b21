"""What `start_at=now()` does to a new job, and at each restart."""

from datetime import timedelta

import pytest

from celery_mongobeat.control import definitions
from celery_mongobeat.jobs.declared import read_schedule
from celery_mongobeat.schedules import iso
from celery_mongobeat.ticks.owed_ticks import Owed
from celery_mongobeat.ticks.rows import Row

NOW = 1_800_000_012_345
HOUR, WEEK = 3_600_000, 604_800_000
WEEKLY = [
    {"schedule": timedelta(days=7)},
    {"schedule": "1w"},
    {"schedule": "every 7 days", "exclude": ["2001-01-01"]},
    {"schedule": [604_800, "0 0 29 2 *"]},
]


def declare(row, now, start_at, **entry):
    job = read_schedule({"job": {"task": "t", "start_at": iso(start_at), **entry}}, "UTC", guarded=True)[
        "job"
    ]
    job = job.settled("job", row.definition)
    return definitions.declare(row, job.definition, job.error, "", now, job.last_run)


@pytest.mark.parametrize("entry", WEEKLY, ids=str)
def test_a_new_interval_ticks_at_once_and_a_restart_neither_ticks_nor_starts_the_count_again(entry):
    start = NOW - 59_000
    row = declare(Row("job"), NOW, start, **entry)
    assert row.due_at == start
    sent = row._replace(watermark=start)
    for start_at in (start, NOW + HOUR - 5):
        assert declare(sent, NOW + HOUR, start_at, **entry).due_at == start + WEEK


@pytest.mark.parametrize("entry", WEEKLY, ids=str)
def test_an_older_start_waits_and_a_removed_job_repeats_no_tick(entry):
    assert declare(Row("job"), NOW, NOW - 61_000, **entry).due_at == NOW - 61_000 + WEEK
    assert declare(Row("job", watermark=NOW - 5), NOW, NOW - 5, **entry).due_at == NOW - 5 + WEEK


def test_a_short_interval_owes_one_tick_and_other_schedules_none():
    row = declare(Row("job"), NOW, NOW - 30_500, schedule=1, catchup="all")
    assert Owed(row, row.definition).first() == NOW - 500
    assert declare(Row("job"), NOW, NOW - 30_500, schedule="1s").due_at > NOW


def test_weeks_follow_a_start_that_someone_has_changed():
    chosen = NOW - NOW % HOUR - 24 * HOUR
    row = declare(Row("job"), NOW, chosen, schedule="1w")
    assert declare(row, NOW, chosen - HOUR, schedule="1w").due_at == chosen - HOUR + WEEK


def test_a_duration_that_the_release_stored_with_each_nodes_start_stays_on_its_grid():
    held = declare(Row("job"), NOW, NOW - 5, schedule="24h")
    assert declare(held, NOW + HOUR, NOW + HOUR - 5, schedule="1d").definition.schedule == "grid:1d"
