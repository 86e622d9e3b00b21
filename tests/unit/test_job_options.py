"""What `start_at`, `max_runs`, exclusions and a one-off's time do to a row, and which format holds it."""

from datetime import UTC, date, datetime, timedelta

import pytest
from celery.schedules import crontab

from celery_mongobeat import InvalidJob, JobOptions
from celery_mongobeat.control import definitions
from celery_mongobeat.control.removal import unregistered
from celery_mongobeat.control.requests import run_now
from celery_mongobeat.jobs.declared import read_schedule, schedule_hash_of
from celery_mongobeat.jobs.options import JOB_OPTIONS
from celery_mongobeat.schedules import iso, to_ms
from celery_mongobeat.ticks.rows import Row
from celery_mongobeat.ticks.spans import span_of
from tests.planning import (
    DAY,
    MINUTE,
    SECOND,
    T,
    confirmed,
    declare,
    definition,
    job,
    look,
    register,
    running,
    sends,
)

HOUR = 60 * MINUTE
DAILY = timedelta(days=1)


def update(row, now=T, **changes):
    return definitions.update(row, changes, "UTC", now)


def ticks(row, count=2):
    span, found = span_of(row.definition, row.anchor, row.watermark), []
    while len(found) < count and (tick := span.first()) is not None:
        found.append(tick - T)
        span = span.starting_after(tick)
    return found


@pytest.mark.parametrize("make", [register, declare])
@pytest.mark.parametrize(
    ("schedule", "start", "expected"),
    [
        (DAILY, 9 * DAY + HOUR, [9 * DAY + HOUR, 10 * DAY + HOUR]),
        (DAILY, -9 * DAY + HOUR, [HOUR, DAY + HOUR]),
        (DAILY, DAY, [DAY, 2 * DAY]),
        (1 / 3, 1234, [1234, 1567]),
        ("1h", MINUTE, [HOUR, 2 * HOUR]),
    ],
)
def test_start_at_anchors_a_new_interval_and_no_grid(make, schedule, start, expected):
    assert ticks(make(Row("job"), schedule, T, start_at=iso(T + start))) == expected


def test_an_interval_follows_its_start_and_keeps_its_ticks_through_other_changes():
    row = job(DAILY, start_at=iso(T + 9 * DAY + HOUR))
    assert ticks(update(row, start_at=iso(T + 2 * HOUR))) == [2 * HOUR, DAY + 2 * HOUR]
    assert ticks(update(row, start_at=None)) == [HOUR, DAY + HOUR]
    released = row._replace(anchor=T + 5)
    assert ticks(update(released, description="d", end_at="2090-01-01")) == ticks(released)
    assert ticks(update(job(DAILY), T + HOUR, exclude=["2090-01-01"])) == [DAY, 2 * DAY]


def test_a_declared_interval_that_starts_with_each_node_keeps_counting():
    row = declare(Row("job"), DAILY, T, start_at=iso(T))
    row = look(row, T)
    assert declare(row, DAILY, T + HOUR, start_at=iso(T + HOUR - 5)).due_at == T + DAY


def test_a_date_is_the_start_of_that_day_in_the_jobs_zone():
    made = definition("1h", timezone="Asia/Tokyo", start_at=date(2030, 1, 2), end_at=date(2030, 1, 3))
    assert made == definition("1h", timezone="Asia/Tokyo", start_at="2030-01-02", end_at="2030-01-03")
    assert made.start_at == to_ms(datetime(2030, 1, 1, 15, tzinfo=UTC))


@pytest.mark.parametrize("schedule", ["RRULE:FREQ=WEEKLY;INTERVAL=2", [DAILY, "0 8 1 * *"], DAILY], ids=str)
@pytest.mark.parametrize(
    "change",
    [
        {"start_at": "2031-02-03 10:00Z"},
        {"exclude": None},
        {"exclude": ["2031-01-01"]},
        {"if_excluded": "earlier"},
        {"timezone": "Asia/Tokyo"},
        {"description": "d"},
    ],
    ids=str,
)
def test_an_update_gives_what_registering_the_same_arguments_would(schedule, change):
    options = {"start_at": "2030-01-07 09:00Z", "exclude": ["weekends"], "if_excluded": "later"}
    assert update(job(schedule, **options), **change).definition == definition(schedule, **options | change)


@pytest.mark.parametrize(
    "before", [Row("job"), job("@yearly", T - DAY), job("@yearly", T - 1)], ids=["new", "old", "fresh"]
)
@pytest.mark.parametrize(
    ("ago", "options", "status"),
    [
        (0, {}, "send"),
        (MINUTE - 1, {}, "send"),
        (MINUTE, {}, "missed"),
        (HOUR, {"deadline": "2h"}, "send"),
        (5 * SECOND, {"deadline": "2s"}, "missed"),
    ],
)
def test_a_one_off_that_has_just_passed_runs_once(before, ago, options, status):
    row = look(register(before, iso(T - ago), T, **options), T)
    assert sends(row) == [(status, -ago, 1)]
    if status == "send":
        done = confirmed(row)
        for between in (done, unregistered(done, T + 1), register(done, "@yearly", T + 1)):
            again = look(register(between, iso(T - ago), T + 2, deadline="3h"), T + 3)
            assert not any(send.is_pending for send in again.pending)


@pytest.mark.parametrize("catchup", ["latest", "all"])
def test_max_runs_counts_scheduled_runs_alone(catchup):
    row, sent = run_now(job("1m", max_runs=3, catchup=catchup), "request", T), []
    for minutes in (1, 5, 9, 20):
        row = look(row, T + minutes * MINUTE)
        sent += [send.tick - T for send in row.pending if send.is_pending and send.trigger == "schedule"]
        row = confirmed(row)
    assert sent == [n * MINUTE for n in ((1, 5, 9) if catchup == "latest" else (1, 2, 3))]
    assert (row.runs_left, row.due_at, row.wake_at, row.backlog) == (0, None, None, ())
    assert unregistered(row, T + DAY).pending == ()


def test_a_skipped_tick_uses_no_run():
    row = look(running(job("1m", max_runs=1, overlap="skip"), T + HOUR), T + MINUTE)
    assert (sends(row), row.runs_left) == ([("skipped", MINUTE, 1)], 1)


def test_a_higher_limit_goes_on_from_now_and_another_life_counts_afresh():
    spent = confirmed(look(job("1m", max_runs=1), T + MINUTE))
    raised = update(spent, T + HOUR, max_runs=3)
    assert (raised.runs_left, raised.due_at, raised.backlog) == (2, T + HOUR + MINUTE, ())
    assert update(spent, T + HOUR, schedule="5m").due_at is None
    for row in (update(spent, T + HOUR, max_runs=None), unregistered(spent, T + HOUR)):
        assert register(row, "1m", T + HOUR, max_runs=1).runs_left == 1


@pytest.mark.parametrize(
    ("schedule", "options", "expected"),
    [
        ("0 8 * * *", {"description": "d", "remove_after": "1d", "exclude": [], "if_excluded": "later"}, 1),
        (DAILY, {"start_at": date(2030, 1, 1)}, 1),
        ("@every 90m", {}, 1),
        ([crontab()], {}, 1),
        ("0 8 * * *", {"max_runs": 1}, 2),
        ("0 8 * * *", {"exclude": ["weekends"]}, 2),
        ("0 8 LW * *", {}, 2),
        ("CRON_TZ=Asia/Tokyo 0 8 * * *", {}, 2),
        ("RRULE:FREQ=DAILY;BYHOUR=8", {}, 2),
        (["1h", "25m"], {}, 2),
    ],
    ids=str,
)
def test_format_2_is_for_jobs_that_a_reader_of_format_1_would_get_wrong(schedule, options, expected):
    assert job(schedule, **options).format == expected


def test_a_row_stays_in_format_2_while_it_owes_ticks_of_such_a_schedule():
    row = register(job(["1h", "25m"]), "@yearly", T + HOUR)
    assert (row.format, look(row, T + HOUR).format) == (2, 1)


def test_each_option_changes_the_schedule_hash_only_where_it_is_set():
    def schedule_hash(**options):
        return schedule_hash_of(
            read_schedule({"job": {"task": "t", "schedule": "1h", **options}}, "UTC", guarded=True)
        )

    options = {"description": "d", "max_runs": 2, "remove_after": "1d", "exclude": "weekends"}
    assert schedule_hash(**dict.fromkeys(options)) == schedule_hash()
    assert len(definition("1h").fingerprint()) == 12
    assert len({schedule_hash(), *(schedule_hash(**{key: value}) for key, value in options.items())}) == 5
    assert schedule_hash(options=options) == schedule_hash(**options)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("exclude", ["someday"]),
        ("if_excluded", "never"),
        ("max_runs", 1.5),
        ("max_runs", True),
        ("description", "\ud800"),
    ],
    ids=ascii,
)
def test_a_refusal_names_the_option_at_fault(field, value):
    with pytest.raises(InvalidJob) as refusal:
        definition("1h", **{field: value})
    assert refusal.value.field == field


def test_every_option_has_a_type():
    assert JobOptions.__annotations__.keys() >= JOB_OPTIONS
