"""Cron strings and crontabs: by table, and against other implementations."""

import random
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise

import pytest
from celery import Celery
from celery.schedules import crontab
from croniter import croniter
from cronsim import CronSim

from celery_mongobeat.schedules import from_ms, iso, parse_instant, parse_schedule, to_ms, zone

START = parse_instant("2027-01-01", "UTC")  # a Friday
YEAR = 365 * 86_400_000


def ticks(value, count, start=START, zone_name="UTC"):
    schedule = parse_schedule(value, zone_name)
    found = []
    for _ in range(count):
        start = schedule.after(start, 0)
        found.append(start)
    assert schedule.count(found[0] - 1, found[-1], 0) == count
    for earlier, later in pairwise(found):
        assert (schedule.latest(later - 1, 0), schedule.latest(later, 0)) == (earlier, later)
    return found


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("@yearly", "2028-01-01 2029-01-01"),
        ("@annually", "2028-01-01 2029-01-01"),
        ("@monthly", "2027-02-01 2027-03-01"),
        ("@weekly", "2027-01-03 2027-01-10"),
        ("@daily", "2027-01-02 2027-01-03"),
        ("@midnight", "2027-01-02 2027-01-03"),
        ("@hourly", "2027-01-01T01:00 2027-01-01T02:00"),
        ("* * * * * */25", "2027-01-01T00:00:25 2027-01-01T00:00:50 2027-01-01T00:01"),
        ("5-5 * * * *", "2027-01-01T00:05 2027-01-01T01:05"),
        ("5-5/2 * * * *", "2027-01-01T00:05 2027-01-01T01:05"),
        ("59/15 * * * *", "2027-01-01T00:59 2027-01-01T01:59"),
        ("0 21-3/2 * * *", "2027-01-01T01:00 2027-01-01T03:00 2027-01-01T21:00 2027-01-01T23:00"),
        ("0 0 * * mon-mon", "2027-01-04 2027-01-11"),
        ("0 0 * * mon-1", "2027-01-04 2027-01-11"),
        ("0 0 * * 7", "2027-01-03 2027-01-10"),
        ("0 0 * * 7-0", "2027-01-03 2027-01-10"),
        ("0 0 * * 0-7", "2027-01-02 2027-01-03 2027-01-04"),
        ("0 0 * * 6-7", "2027-01-02 2027-01-03 2027-01-09"),
        ("0 0 * * sat-sun", "2027-01-02 2027-01-03 2027-01-09"),
        ("0 0 * * fri-mon", "2027-01-02 2027-01-03 2027-01-04 2027-01-08"),
        ("0 0 1 nov-feb *", "2027-02-01 2027-11-01 2027-12-01 2028-01-01"),
        ("0 0 1 jul-jul *", "2027-07-01 2028-07-01"),
        ("0 0 L * *", "2027-01-31 2027-02-28"),
        ("0 0 15,L 2 *", "2027-02-15 2027-02-28 2028-02-15 2028-02-29"),
        ("0 0 30-L * *", "2027-01-30 2027-01-31 2027-03-30"),
        ("0 0 * * fri#2", "2027-01-08 2027-02-12"),
        ("0 0 * * 7#5", "2027-01-31 2027-05-30"),
        ("0 0 * * 5L", "2027-01-29 2027-02-26"),
        ("0 0 * * friL", "2027-01-29 2027-02-26"),
        ("0 0 * * mon,fri#2", "2027-01-04 2027-01-08 2027-01-11 2027-01-18"),
        ("0 0 13 * fri", "2027-01-08 2027-01-13 2027-01-15"),
        ("0 0 13 * fri#2", "2027-01-08 2027-01-13 2027-02-12"),
        ("0 0 */2 * mon", "2027-01-03 2027-01-04 2027-01-05 2027-01-07"),
        ("0 0 1-31 * mon", "2027-01-02 2027-01-03"),
        ("0 0 30 2 mon", "2027-02-01 2027-02-08"),
        ("0 0 29 2 *", "2028-02-29 2032-02-29"),
        ("0 0 * 2 mon#5", "2044-02-29 2072-02-29 2112-02-29"),
        (crontab(0, 0, "fri", 13), "2027-08-13 2028-10-13"),
        (crontab(0, 0, "mon", 29, 2), "2044-02-29 2072-02-29 2112-02-29"),
    ],
)
def test_ticks(value, expected):
    expected = [iso(parse_instant(each, "UTC")) for each in expected.split()]
    assert [iso(tick) for tick in ticks(value, len(expected))] == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("* * * *", "has 4 fields"),
        ("*/5", "has 1 field,"),
        ("0 0 1 1 * 0 2027 1", "has 8 fields"),
        ("60 * * * *", "'60' is not a valid minute: use 0 to 59"),
        ("0 24 * * *", "'24' is not a valid hour"),
        ("0 0 0 * *", "'0' is not a valid day of month"),
        ("0 0 32W * *", "'32' is not a valid day of month"),
        ("0 0 1 13 *", "'13' is not a valid month"),
        ("0 0 1 mon *", "'mon' is not a valid month"),
        ("0 0 * * 8", "'8' is not a valid day of week"),
        ("0 0 * * L", "not a valid day of week"),
        ("0 0 * * fri#6", "#1 to #5"),
        ("0 0 * * fri#0", "#1 to #5"),
        ("0 9 24B * *", "23 working days at most"),
        ("0 9 22B 2 *", "never ticks"),
        ("1,,2 * * * *", "not a valid minute"),
        ("\u00b2 * * * *", "not a valid minute"),
        ("*/0 * * * *", "must be 1 to 60"),
        ("*/90 * * * *", "use a duration"),
        ("R * * * *", "jitter"),
        ("0 r(1-5) * * *", "jitter"),
        ("H/15 * * * *", "jitter"),
        ("@reboot", "unknown shortcut"),
        ("0 0 30 2 *", "never ticks"),
        ("0 0 31 4,6 *", "never ticks"),
        ("* 2 * 3 sun#2", "never ticks in America/New_York"),
    ],
)
def test_a_bad_expression_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_schedule(text, "America/New_York")


@pytest.mark.parametrize(
    ("text", "zone_name", "years", "count"),
    [
        ("* * * * * *", "America/New_York", 1, 365 * 86_400),
        ("* * * * *", "Australia/Lord_Howe", 10, 3650 * 1440),
        ("30 2 * * *", "America/New_York", 10, 3650),
        ("0 0 29 2 *", "Europe/Berlin", 100, 24),
    ],
)
def test_count_over_years(text, zone_name, years, count):
    assert parse_schedule(text, zone_name).count(START, START + years * YEAR, 0) == count


@pytest.mark.parametrize("zone_name", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_ticks_stop_at_the_ends_of_the_calendar(zone_name):
    daily = parse_schedule("@daily", zone_name)
    first, last = to_ms(datetime.min.replace(tzinfo=UTC)), to_ms(datetime.max.replace(tzinfo=UTC))
    assert (daily.latest(first, 0), daily.after(last, 0)) == (None, None)
    assert (from_ms(daily.after(first, 0)).year, from_ms(daily.latest(last, 0)).year) == (1, 9999)


def random_field(rng, low, high, *, star_step=True, wrap=False):
    def term():
        a, b = rng.sample(range(low, high + 1), 2)
        if not wrap:
            a, b = sorted((a, b))
        # cronsim reads a stepped range of one value as running to the field's end.
        return rng.choice([f"{a}", f"{a}", f"{a}-{b}", f"{a}-{b}/{rng.randint(1, min(5, abs(b - a)))}"])

    if rng.random() < 0.4:
        return f"*/{rng.randint(2, 6)}" if star_step and rng.random() < 0.4 else "*"
    return ",".join(term() for _ in range(rng.randint(1, 3)))


@pytest.mark.parametrize("zone_name", ["UTC", "America/New_York", "Europe/Berlin", "America/Santiago"])
def test_strings_agree_with_cronsim(zone_name):
    rng = random.Random(zone_name)
    for _ in range(150):
        # cronsim joins the day fields with AND when one is "*/n".
        monthday, weekday = (
            random_field(rng, 1, 28, star_step=False),
            random_field(rng, 0, 7, star_step=False),
        )
        if rng.random() < 0.2:
            monthday = "L"
        if rng.random() < 0.2:
            weekday = f"{rng.randint(0, 6)}{rng.choice(['L', '#1', '#3', '#4'])}"
        minute, hour, month = (random_field(rng, *ends) for ends in ((0, 59), (0, 23), (1, 12)))
        text = f"{minute} {hour} {monthday} {month} {weekday}"
        start = START + rng.randrange(4 * YEAR)
        expected = [to_ms(dt) for dt in islice(CronSim(text, from_ms(start).astimezone(zone(zone_name))), 15)]
        assert ticks(text, 15, start, zone_name) == expected, text


def test_seconds_agree_with_croniter():
    rng = random.Random(3)
    for _ in range(100):
        text = f"{random_field(rng, 0, 59)} {random_field(rng, 0, 23)} * * *"
        seconds = random_field(rng, 0, 59)
        start = START + rng.randrange(YEAR // 1000) * 1000
        walk = croniter(f"{text} {seconds}", from_ms(start))
        text += f" seconds={seconds}"
        assert ticks(text, 20, start) == [to_ms(walk.get_next(datetime)) for _ in range(20)], text


@pytest.mark.parametrize("zone_name", ["UTC", "Asia/Kolkata"])
def test_crontabs_agree_with_celery(zone_name):
    app = Celery(set_as_current=False)
    app.conf.timezone = zone_name
    rng = random.Random(zone_name)
    for _ in range(150):
        fields = [
            random_field(rng, *ends, wrap=True) for ends in ((0, 59), (0, 23), (0, 6), (1, 28), (1, 12))
        ]
        start = START + rng.randrange(4 * YEAR)
        found = ticks(crontab(*fields), 8, start, zone_name)
        for last, tick in pairwise([start, *found]):
            now = from_ms(last).astimezone(app.timezone)
            theirs = crontab(*fields, app=app, nowfun=lambda now=now: now)
            assert theirs.remaining_estimate(now) == timedelta(milliseconds=tick - last), fields
