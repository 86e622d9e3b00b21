"""Every kind of schedule: its stored form, and the ticks of those that need no calendar."""

import random
from dataclasses import FrozenInstanceError
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from celery import Celery
from celery.schedules import BaseSchedule, crontab, schedule, solar

from celery_mongobeat.schedules import from_ms, iso, load_schedule, parse_instant, parse_schedule

BERLIN = "Europe/Berlin"
NOW = parse_instant("2027-01-05T07:00:01.234Z", "UTC")


@pytest.fixture
def app():
    return Celery(set_as_current=False)


class Duck:
    def __init__(self):
        self.calls = 0
        self.made = datetime.now(UTC)

    def is_due(self, last_run_at):
        self.calls += 1
        return True, 5

    def __repr__(self):
        return f"<Duck {id(self):#x} {vars(self)}>"


class Drifting(crontab):
    def remaining_estimate(self, last_run_at):
        self.minute = {(minute + 1) % 60 for minute in self.minute}
        return super().remaining_estimate(last_run_at)


class Late(schedule):
    def now(self):
        return super().now() - timedelta(hours=1)


class Zoned(crontab):
    tz = ZoneInfo("Asia/Tokyo")


class Nightly(crontab):
    def __init__(self):
        super().__init__(minute=0, hour=3)


def with_attributes(value, **attributes):
    vars(value).update(attributes)
    return value


# Databases hold these specs: a change to one is a change of format.
STORED = [
    ("\t0  02 * JANUARY Monday-FRI\n", "cron:0 2 * jan mon-fri", "0 2 * jan mon-fri"),
    ("0 0 1, 15,l * ?", "cron:0 0 1,15,L * *", "0 0 1,15,L * *"),
    ("0 0 * * l5,Tues#2", "cron:0 0 * * 5L,tue#2", "0 0 * * 5L,tue#2"),
    ("0 9 * * MON  Seconds = 0,30", "cron:0 9 * * mon 0,30", "0 9 * * mon seconds=0,30"),
    ("Weekdays at 6 PM", "cron:0 18 * * mon-fri", "0 18 * * mon-fri"),
    (" @Daily", "cron:@daily", "@daily"),
    ("90 Min", "grid:1h30m", "1h30m"),
    ("1 h 30 m 5 s", "grid:1h30m5s", "1h30m5s"),
    ("10ms", "grid:10ms", "10ms"),
    (30, "interval:30s", "every 30s"),
    (30.0, "interval:30s", "every 30s"),
    (1 / 3, "interval:0.333333s", "every 0.333333s"),
    (timedelta(hours=1), "interval:3600s", "every 1h"),
    (timedelta(days=365_000), "interval:31536000000s", "every 365000d"),
    (schedule(0.25), "interval:0.25s", "every 250ms"),
    (crontab(), "crontab:* * * * *", "crontab(* * * * *)"),
    (crontab("*/10"), "crontab:*/10 * * * *", "crontab(*/10 * * * *)"),
    (crontab("*/30,7", 2), "crontab:*/30,7 2 * * *", "crontab(*/30,7 2 * * *)"),
    (crontab({32, 0}, [9], "Mon-Fri", "*/2"), "crontab:0,32 9 */2 * 1-5", "crontab(0,32 9 */2 * 1-5)"),
    (crontab("0,32", "9", range(1, 6), "1-31/2"), "crontab:0,32 9 */2 * 1-5", "crontab(0,32 9 */2 * 1-5)"),
    (Nightly(), "crontab:0 3 * * *", "crontab(0 3 * * *)"),
    (
        with_attributes(crontab(0, 3), tz=ZoneInfo("Asia/Tokyo")),
        "crontab:0 3 * * * Asia/Tokyo",
        "crontab(0 3 * * * Asia/Tokyo)",
    ),
    ("2027-01-05 08:00+01:00", "once:2027-01-05T07:00:00.000Z", "once at 2027-01-05T07:00:00Z"),
    ("20270105t070000z", "once:2027-01-05T07:00:00.000Z", "once at 2027-01-05T07:00:00Z"),
    (from_ms(NOW), "once:2027-01-05T07:00:01.234Z", "once at 2027-01-05T07:00:01.234Z"),
]
CUSTOM = [
    (Duck(), "Duck()"),
    (Drifting(0, {4, 3}), "Drifting(0 3,4 * * *)"),
    (Zoned(0), "Zoned(0 * * * *)"),
    (Late(5), "Late()"),
    (schedule(60, relative=True), "schedule(every 1m, relative)"),
    (schedule(60, nowfun=lambda: from_ms(NOW)), "schedule(every 1m, nowfun)"),
    (crontab(0, nowfun=lambda: from_ms(NOW)), "crontab(0 * * * *, nowfun)"),
    (with_attributes(crontab(0), is_due=Duck().is_due), "crontab(0 * * * *)"),
    (solar("sunset", -37, 144.9), "solar(sunset, -37.0, 144.9)"),
]


@pytest.mark.parametrize(("value", "spec", "text"), STORED, ids=[spec for _, spec, _ in STORED])
def test_stored_form(value, spec, text):
    parsed = parse_schedule(value, BERLIN)
    assert (parsed.spec, parsed.text, parsed.is_custom) == (spec, text, False)
    assert parsed.is_cron == spec.startswith("cron")
    assert parsed.uses_zone == (parsed.is_cron and "Tokyo" not in spec)
    assert load_schedule(spec, BERLIN) is parsed is parse_schedule(text, BERLIN)
    assert parsed.format == 1


@pytest.mark.parametrize(("value", "text"), CUSTOM, ids=[text for _, text in CUSTOM])
def test_a_custom_schedule_is_inert_and_keeps_its_spec_as_it_runs(value, text):
    parsed = parse_schedule(value, BERLIN)
    assert (parsed.spec, parsed.text, parsed.is_custom, parsed.is_cron) == (
        f"custom:{text}",
        text,
        True,
        False,
    )
    assert (parsed.after(NOW, 0), parsed.latest(NOW, 0), parsed.count(0, NOW, 0)) == (None, None, 0)
    value.is_due(from_ms(NOW))
    assert parse_schedule(value, BERLIN) == parsed == load_schedule(parsed.spec, BERLIN)


@pytest.mark.parametrize(
    ("value", "custom"),
    [(60, True), (timedelta(hours=1), True), (crontab(), False), (schedule(5), False), ("5m", False)],
)
def test_an_entrys_relative_applies_where_celery_applies_it(value, custom):
    assert parse_schedule(value, BERLIN, relative=True).is_custom == custom


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("5", "ambiguous"),
        ("1M", "ambiguous"),
        ("3 months", "cron"),
        ("9ms", "shortest is 10ms"),
        ("-5m", "negative"),
        ("", "not a schedule"),
        ("daily", "not a schedule.*@daily"),
        ("2027-01-05 07:00", "naive"),
        ("2027-01-05", "naive"),
        ("2027-13-05T07:00Z", "not a real date"),
        (datetime.fromisoformat("2027-01-05T07:00"), "naive"),
        (0, "too short"),
        (-5, "too short"),
        (0.0009, "too short"),
        (float("nan"), "finite"),
        (float("inf"), "finite"),
        (schedule(), "finite"),
        (crontab(minute=[]), "minute is empty"),
        (crontab, "is a class"),
        (True, "bool is not a schedule"),
        (None, "NoneType is not a schedule"),
        ({"minute": 5}, "dict is not a schedule"),
        pytest.param("1," * 500 + "1 * * * *", "1000 characters", id="long"),
    ],
)
def test_a_bad_schedule_is_refused_with_its_cause(value, cause):
    with pytest.raises(ValueError, match=cause):
        parse_schedule(value, BERLIN)


@pytest.mark.parametrize("spec", ["lunar:full", "interval:soon", ""])
def test_an_unknown_stored_form_is_refused(spec):
    with pytest.raises(ValueError, match="unknown stored schedule"):
        load_schedule(spec, BERLIN)


def test_equal_schedules_share_one_immutable_object():
    shared = parse_schedule(crontab(0, 3), BERLIN)
    assert parse_schedule(crontab("0", [3]), BERLIN) is shared
    assert parse_schedule(crontab(0, 3), "UTC") != shared
    with pytest.raises(FrozenInstanceError):
        shared.spec = ""


def test_a_duration_ticks_on_the_epoch_grid_whatever_the_zone_and_anchor():
    daily = parse_schedule("24h", BERLIN)
    assert iso(daily.after(NOW, NOW)) == "2027-01-06T00:00:00.000Z"
    assert iso(daily.latest(NOW, NOW)) == "2027-01-05T00:00:00.000Z"
    assert parse_schedule("100ms", BERLIN).count(NOW, NOW + 30 * 86_400_000, NOW) == 25_920_000


def test_an_interval_does_not_drift():
    fast = parse_schedule(0.0015, BERLIN)
    assert fast.after(NOW + 3 * 10**11 - 1, NOW) == NOW + 3 * 10**11
    assert fast.count(NOW, NOW + 3 * 10**11, NOW) == 2 * 10**11


def test_an_interval_that_ends_after_the_calendar_has_no_tick():
    assert parse_schedule(timedelta.max, BERLIN).after(NOW, NOW) is None


@pytest.mark.parametrize(
    ("value", "ticks"),
    [
        ("70ms", range(NOW - NOW % 70 - 700, NOW + 2000, 70)),
        (0.05, range(NOW + 50, NOW + 2000, 50)),
        (0.001, range(NOW + 1, NOW + 2000)),
        (0.033333, [NOW + k * 33_333 // 1000 for k in range(1, 60)]),
        (from_ms(NOW + 100), [NOW + 100]),
    ],
)
def test_after_latest_and_count_agree_with_a_list_of_ticks(value, ticks):
    parsed = parse_schedule(value, BERLIN)
    rng = random.Random(2)
    for t in range(NOW - 100, NOW + 400):
        end = t + rng.randint(-50, 500)
        assert parsed.after(t, NOW) == min((tick for tick in ticks if tick > t), default=None)
        assert parsed.latest(t, NOW) == max((tick for tick in ticks if tick <= t), default=None)
        assert parsed.count(t, end, NOW) == sum(t < tick <= end for tick in ticks)


@pytest.mark.parametrize(
    ("value", "ms"), [("5m", 300_000), (2.5, 2500), ("*/10 * * * *", 600_000), ("0,1 0 * * *", 43_200_000)]
)
def test_period_is_the_mean_gap(value, ms):
    assert parse_schedule(value, BERLIN).period == ms


def test_a_crontab_keeps_the_zone_that_was_set_on_it():
    tokyo = with_attributes(crontab(0, 3), tz=ZoneInfo("Asia/Tokyo"))
    assert iso(parse_schedule(tokyo, BERLIN).after(NOW, 0)) == "2027-01-05T18:00:00.000Z"


def test_a_crontab_does_not_keep_the_zone_of_the_app_that_it_was_built_for(app):
    app.conf.timezone = "Asia/Tokyo"
    value = crontab(0, 3, app=app)
    before = parse_schedule(value, BERLIN)
    assert value.tz == ZoneInfo("Asia/Tokyo")  # reading it stores it on the instance
    assert parse_schedule(value, BERLIN) is before
    assert iso(before.after(NOW, 0)) == "2027-01-06T02:00:00.000Z"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("*/15 9-17 * * mon-fri", crontab("*/15", "9-17", "1-5")),
        ("@monthly", crontab(0, 0, day_of_month=1)),
        ("0 0 * * 7 seconds=0", crontab(0, 0, 0)),
        (crontab(0, 0, 5, 13), crontab(0, 0, 5, 13)),
        ("5m", schedule(300)),
        (1.5, schedule(1.5)),
    ],
)
def test_the_celery_equivalent(app, value, expected):
    parsed = parse_schedule(value, BERLIN)
    equivalent = parsed.celery(app)
    assert type(equivalent) is type(expected)
    assert equivalent == expected
    assert equivalent.app is app
    assert parsed.celery(app) is equivalent
    assert parsed.celery(Celery(set_as_current=False)) is not equivalent


def test_sentry_reads_the_expression_and_the_zone(app):
    from sentry_sdk.integrations.celery.beat import _get_monitor_config

    equivalent = parse_schedule("*/15 9-17 * * mon-fri", BERLIN).celery(app)
    assert _get_monitor_config(equivalent, app, "job") == {
        "schedule": {"type": "crontab", "value": "*/15 9-17 * * 1-5"},
        "timezone": BERLIN,
    }


@pytest.mark.parametrize("value", ["0 0 L * *", "0 0 * * fri#2", "0 0 1 * mon", "0 0 1 * * seconds=30"])
def test_what_a_crontab_cannot_say_is_not_passed_off_as_one(app, value):
    equivalent = parse_schedule(value, BERLIN).celery(app)
    assert isinstance(equivalent, BaseSchedule)
    assert not isinstance(equivalent, crontab)
    assert repr(equivalent) == f"<schedule: {value}>"
    equivalent.nowfun = lambda: from_ms(NOW)
    assert equivalent.is_due(from_ms(NOW) - timedelta(days=40)).is_due
    assert not equivalent.is_due(from_ms(NOW)).is_due
