"""Overrides, against MongoDB."""

import pytest

from celery_mongobeat import InvalidJob
from celery_mongobeat.schedules import from_ms
from tests.stage import HOUR, Stage


@pytest.fixture(scope="module")
def shared_stage(mongo):
    stage = Stage(mongo.fresh_url())
    yield stage
    stage.close()


@pytest.fixture
def stage(shared_stage):
    stage = shared_stage.cleared()
    stage.node()
    stage.declare("job", "@hourly")
    return stage


def test_the_ticks_to_come_are_the_codes_from_its_end_on(stage):
    end = (stage.now() // HOUR + 3) * HOUR
    job = stage.client.override("job", schedule="2999-01-01T00:00Z", until=from_ms(end))
    expected = [from_ms(end), from_ms(end + HOUR)]
    assert (job.next_run, job.override.until) == (expected[0], expected[0])
    assert stage.client.next_runs("job", 2) == expected
    assert [run.tick for run in stage.client.upcoming("5h", limit=2)] == expected


def test_one_that_the_nodes_could_not_follow_is_refused(stage):
    stage.declare("after", "@after job")
    with pytest.raises(InvalidJob, match=r"schedule: .*'job' after 'after' after 'job'"):
        stage.client.override("job", schedule="@after after")
    with pytest.raises(InvalidJob, match="has no pool 'crm'"):
        stage.client.override("job", pool="crm")
    assert stage.client.job("job").override is None


def test_reset_has_the_nodes_define_a_job_whose_override_is_damaged(stage):
    stage.client.override("job", jitter="1m")
    stage.db.cron_lock.update_one({}, {"$set": {"override.values": "[]"}})
    assert "override.values" in stage.client.job("job").error
    stage.client.reset("job")
    row = stage.reader.row("job")
    assert (row.override, row.schedule_hash, stage.db.cron_lock.find_one()["v"]) == (None, None, 1)
