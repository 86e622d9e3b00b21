"""`preview` and `testing.ticks`, which need no server."""

from datetime import UTC, date, datetime, timedelta

import pytest
from celery.schedules import solar

from celery_mongobeat import InvalidJob, preview, testing


@pytest.mark.parametrize(
    ("schedule", "options", "expected"),
    [
        (
            "0 9 * * *",
            {"timezone": "Asia/Tokyo", "after": "2030-01-01 08:00"},
            "01 00:00, 02 00:00, 03 00:00",
        ),
        ("0 9 * * *", {"max_runs": 2}, "01 09:00, 02 09:00"),
        ("@daily", {"start_at": date(2030, 1, 5), "end_at": date(2030, 1, 6)}, "05 00:00, 06 00:00"),
        ("0 9 * * *", {"end_at": date(2030, 1, 2)}, "01 09:00, 02 09:00"),
        ("59 23 * * *", {"end_at": " 20300102", "timezone": "Asia/Tokyo"}, "01 14:59, 02 14:59"),
        ("0 9 * * *", {"end_at": "2030-01-02 00:00"}, "01 09:00"),
        ("0 9 * * *", {"start_at": "2030-01-02 08:00", "end_at": "2030-01-02"}, "02 09:00"),
        ("0 9 * * *", {"end_at": date.max, "timezone": "America/Lima"}, "01 14:00, 02 14:00, 03 14:00"),
        ("1d", {}, "02 00:00, 03 00:00, 04 00:00"),
        ("1d", {"start_at": "2030-01-05 09:00", "timezone": "Asia/Tokyo"}, "05 00:00, 06 00:00, 07 00:00"),
        ("2w", {"start_at": "2029-12-24 09:00"}, "07 09:00, 21 09:00, 04 09:00"),
        ("24h", {"start_at": "2030-01-05 09:00"}, "06 00:00, 07 00:00, 08 00:00"),
        ("0 9 * * *", {"start_at": "2030-01-04", "exclude": ["weekends"]}, "04 09:00, 07 09:00, 08 09:00"),
        ("0 9 * * sat", {"exclude": ["weekends"], "if_excluded": "earlier"}, "04 09:00, 11 09:00, 18 09:00"),
        (3600, {}, "01 01:07, 01 02:07, 01 03:07"),
        (timedelta(days=1), {"start_at": "2030-01-07 09:00"}, "07 09:00, 08 09:00, 09 09:00"),
        (timedelta(days=1), {"start_at": "2020-01-07 09:00"}, "01 09:00, 02 09:00, 03 09:00"),
        ([86_400, "0 0 8 * *"], {"start_at": "2030-01-07 09:00"}, "07 09:00, 08 00:00, 08 09:00"),
        ("RRULE:FREQ=WEEKLY;INTERVAL=2", {"start_at": "2030-01-03 07:15"}, "03 07:15, 17 07:15, 31 07:15"),
    ],
)
def test_the_ticks_honour_the_job_options(schedule, options, expected):
    options = {"count": 3, "after": "2030-01-01T00:07Z", **options}
    found = preview(schedule, **options)
    assert ", ".join(f"{tick:%d %H:%M}" for tick in found.ticks) == expected
    assert found.warnings == []
    assert testing.ticks(schedule, **options) == found.ticks


def test_a_one_off_that_has_just_passed_runs_and_an_older_one_gets_a_warning():
    passed = datetime.now(UTC).replace(microsecond=0) - timedelta(minutes=5)
    assert preview(passed, deadline="1h").ticks == [passed]
    for found in (preview(passed), preview(passed, deadline="1h", after=passed)):
        assert found.ticks == []
        assert "No tick is to come" in found.warnings[0]


def test_an_interval_that_starts_now_ticks_at_once():
    now = datetime.now(UTC).replace(microsecond=0)
    assert preview(timedelta(days=7), start_at=now, count=2).ticks == [now, now + timedelta(days=7)]


@pytest.mark.parametrize(
    ("schedule", "zone", "offers"),
    [
        ("1d", "America/Los_Angeles", ["@daily", "24h"]),
        ("1 week", "UTC", ["@weekly", "168h"]),
        ("2W", "UTC", ["@weekly", "336h"]),
        (["5m", "1d 12h"], "Europe/London", ["@daily", "36h"]),
    ],
)
def test_days_and_weeks_without_a_start_are_refused_with_the_other_spellings(schedule, zone, offers):
    with pytest.raises(InvalidJob, match="give start_at") as caught:
        preview(schedule, timezone=zone)
    for offer in offers:
        assert repr(offer) in caught.value.problem
        assert preview(offer, timezone=zone).ticks


@pytest.mark.parametrize(
    ("schedule", "options", "field"),
    [
        ("0 25 * * *", {}, "schedule"),
        (solar("sunset", 0, 0), {}, "schedule"),
        ("@daily", {"timezone": "Mars"}, "timezone"),
        ("@daily", {"exclude": ["mondays"]}, "exclude"),
        ("@daily", {"if_excluded": "never"}, "if_excluded"),
        ("@daily", {"max_run": 3}, "max_run"),
        ("@daily", {"count": 10_001}, "count"),
        ("@daily", {"after": "soon"}, "after"),
    ],
)
def test_a_refusal_names_its_field(schedule, options, field):
    with pytest.raises(InvalidJob) as caught:
        preview(schedule, **options)
    assert caught.value.field == field
    assert str(caught.value) == f"{field}: {caught.value.problem}"
