"""What an override does to a declared job's row."""

import pytest
from celery.schedules import crontab, schedule

from celery_mongobeat import InvalidJob
from celery_mongobeat.control import definitions
from celery_mongobeat.control.overrides import changed_in_code, lift_ended, override, revert
from celery_mongobeat.jobs.overriding import shown
from celery_mongobeat.schedules import iso
from celery_mongobeat.ticks.rows import Row
from tests.planning import DAY, MINUTE, T, confirmed, declare, definition, job, look, sends

HOURLY = declare(Row("job"), "@hourly", T, jitter=0, alert_after=3)


class Custom(schedule):
    def is_due(self, last_run_at):
        return False, 5


def test_it_changes_the_ticks_and_the_format_until_it_is_reverted():
    row = override(HOURLY, {"schedule": "10m"}, T + 1)
    assert (row.format, row.wake_at, row.definition.alert_after) == (3, T + 1, 3)
    row = look(row, T + 10 * MINUTE)
    assert sends(row) == [("send", 10 * MINUTE, 1)]
    row = revert(confirmed(row), T + 11 * MINUTE)
    assert (row.format, row.definition, row.due_at) == (1, HOURLY.definition, T + 60 * MINUTE)
    assert revert(row, T + DAY) is row


@pytest.mark.parametrize("declared", [90, crontab(0, 2), Custom(5), "@daily", ["0 8 * * *", "2h"]])
def test_an_option_alone_moves_no_tick(declared):
    before = declare(Row("job"), declared, T)
    row = override(before, {"stall_after": "1h"}, T + 1)
    assert row.definition == before.definition._replace(stall_after_ms=60 * MINUTE)
    assert (row.anchor, row.watermark, row.due_at) == (before.anchor, before.watermark, before.due_at)


def test_it_outlives_a_deploy_whose_other_changes_apply():
    row = override(HOURLY, {"schedule": "30 9 * * *", "alert_after": None}, T)
    assert changed_in_code(declare(row, "@hourly", T, alert_after=3, max_hold="1h").override) == ()
    row = declare(row, "@daily", T + 1, timezone="Asia/Tokyo", alert_after=3)
    assert row.definition == definition("30 9 * * *", timezone="Asia/Tokyo")
    assert changed_in_code(row.override) == ("schedule",)
    assert shown(row.override.declared, ["schedule", "alert_after"]) == {
        "schedule": "@daily",
        "alert_after": 3,
    }
    assert changed_in_code(override(row, {"schedule": "30 9 * * *"}, T + 2).override) == ()


def test_another_call_adds_to_it_and_the_same_one_changes_nothing():
    row = override(HOURLY, {"schedule": "10m"}, T, reason="INC-42", by="ann", until=T + DAY)
    assert override(row, {"schedule": "10m"}, T + 1, by="bob") is row
    row = override(row, {"exclude": ["weekends"]}, T + 1, by="bob")
    assert row.definition == definition("10m", exclude=["weekends"], alert_after=3)
    assert (row.override.reason, row.override.by, row.override.until) == ("INC-42", "bob", T + DAY)


def test_the_codes_tick_at_its_end_is_sent_however_late_a_node_looks():
    row = override(HOURLY, {"schedule": "@yearly"}, T, until=T + 120 * MINUTE)
    assert lift_ended(row, T + 120 * MINUTE - 1) is row
    now = T + 150 * MINUTE
    assert sends(look(lift_ended(row, now), now)) == [("send", 120 * MINUTE, 1)]


@pytest.mark.parametrize("mend", [revert, lambda row, now: override(row, {"end_at": None}, now)])
def test_one_that_no_longer_fits_the_code_makes_the_job_invalid_until_it_is_mended(mend):
    row = override(HOURLY, {"end_at": iso(T + DAY)}, T)
    row = declare(row, "@hourly", T, start_at=iso(T + 2 * DAY))
    assert "before start_at; its override no longer fits" in row.error
    row = mend(row, T)
    assert (row.error, row.due_at) == (None, T + 2 * DAY)


def test_a_revert_does_not_hide_that_the_entry_is_invalid():
    row = definitions.declare(override(HOURLY, {"jitter": "1m"}, T), None, "bad entry", "new", T, None)
    assert revert(row, T).error == "bad entry"
    with pytest.raises(InvalidJob, match="bad entry; mend its entry"):
        override(row, {"jitter": "2m"}, T)


@pytest.mark.parametrize(
    ("row", "changes", "cause"),
    [
        (job(), {"jitter": "1m"}, "change it with update"),
        (HOURLY, {"kwargs": {}}, "kwargs: .* change this in the code"),
        (HOURLY, {"schedule": Custom(5)}, "own is_due"),
        (HOURLY, {"jiter": "1m"}, "did you mean 'jitter'"),
        (HOURLY, {}, "name what to override"),
    ],
)
def test_a_refusal_names_the_way_out(row, changes, cause):
    with pytest.raises(InvalidJob, match=cause):
        override(row, changes, T)
