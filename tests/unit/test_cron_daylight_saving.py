"""Clock changes: by table, and against a walk through real time."""

import random
from bisect import bisect_right
from datetime import timedelta

import pytest
from celery.schedules import crontab

from celery_mongobeat.schedules import from_ms, parse_instant, parse_schedule, zone

MINUTE, DAY = 60_000, 86_400_000
NEW_YORK, LORD_HOWE, HAVANA = "America/New_York", "Australia/Lord_Howe", "America/Havana"


@pytest.mark.parametrize(
    ("value", "zone_name", "start", "expected"),
    [
        ("30 2 * * *", NEW_YORK, "2024-03-10", "10 03:00-0400, 11 02:30-0400"),
        (crontab(30, 2), NEW_YORK, "2024-03-10", "10 03:00-0400, 11 02:30-0400"),
        ("0,30 2,3 * * *", NEW_YORK, "2024-03-10", "10 03:00-0400, 10 03:30-0400, 11 02:00-0400"),
        ("30 2 * * * seconds=*", NEW_YORK, "2024-03-10", "10 03:00-0400, 11 02:30-0400"),
        ("*/30 2 * * *", NEW_YORK, "2024-03-10", "11 02:00-0400, 11 02:30-0400"),
        ("30 * * * *", NEW_YORK, "2024-03-10 01:00", "10 01:30-0500, 10 03:30-0400"),
        ("30 1 * * *", NEW_YORK, "2024-11-03", "03 01:30-0400, 04 01:30-0500"),
        ("30 1 * * *", NEW_YORK, "2024-11-03 01:10-05:00", "04 01:30-0500"),
        ("30 0-23 * * *", NEW_YORK, "2024-11-03 00:45", "03 01:30-0400, 03 02:30-0500"),
        ("@hourly", NEW_YORK, "2024-11-03", "03 01:00-0400, 03 01:00-0500, 03 02:00-0500"),
        (crontab(30), NEW_YORK, "2024-11-03 00:45", "03 01:30-0400, 03 01:30-0500"),
        (crontab("0,30", 1), NEW_YORK, "2024-11-03", "03 01:00-0400, 03 01:30-0400, 04 01:00-0500"),
        (crontab("*/30", 1), NEW_YORK, "2024-11-03", "03 01:00-0400, 03 01:30-0400, 03 01:00-0500"),
        ("15 2 * * *", LORD_HOWE, "2024-10-06", "06 02:30+1100, 07 02:15+1100"),
        ("45 * * * *", LORD_HOWE, "2024-04-07 01:00", "07 01:45+1100, 07 01:45+1030, 07 02:45+1030"),
        ("@daily", HAVANA, "2024-03-09 12:00", "10 01:00-0400, 11 00:00-0400"),
        ("@daily", HAVANA, "2024-11-02 12:00", "03 00:00-0400, 04 00:00-0500"),
        ("0 12 * * *", "Pacific/Apia", "2011-12-29", "29 12:00-1000, 31 00:00+1400, 31 12:00+1400"),
    ],
)
def test_ticks_at_a_clock_change(value, zone_name, start, expected):
    schedule = parse_schedule(value, zone_name)
    tick = parse_instant(start, zone_name)
    for each in expected.split(", "):
        tick = schedule.after(tick, 0)
        assert f"{from_ms(tick).astimezone(zone(zone_name)):%d %H:%M%z}" == each


def walk(readings, minutes, hours, weekdays, real_time):
    """What a cron daemon that looks at the clock every minute would fire."""

    def matches(wall):
        return wall.minute in minutes and wall.hour in hours and wall.isoweekday() % 7 in weekdays

    reached = readings[0][1]
    for instant, wall in readings[1:]:
        due = real_time and matches(wall)
        while not real_time and reached < wall:
            reached += timedelta(minutes=1)
            due = due or matches(reached)
        if due:
            yield instant


def random_field(rng, size, likely):
    if rng.random() < 0.3:
        step = rng.choice([1, 1, 2, 7])
        return f"*/{step}", set(range(0, size, step))
    values = {rng.choice([*likely, rng.randrange(size)]) for _ in range(rng.randint(1, 3))}
    return ",".join(map(str, values)), values


@pytest.mark.parametrize(
    ("zone_name", "date"),
    [
        (NEW_YORK, "2024-03-10"),
        (NEW_YORK, "2024-11-03"),
        ("Europe/Dublin", "2024-03-31"),  # its winter is the saving time, with a negative sign
        ("Europe/Dublin", "2024-10-27"),
        (LORD_HOWE, "2024-04-07"),  # by half an hour
        (LORD_HOWE, "2024-10-06"),
        (HAVANA, "2024-03-10"),  # at midnight
        (HAVANA, "2024-11-03"),
        ("America/Santiago", "2024-04-07"),  # back into the day before
        ("America/Santiago", "2024-09-08"),
        ("Pacific/Chatham", "2024-04-07"),  # at a quarter to the hour
        ("Antarctica/Troll", "2024-10-27"),  # by two hours
        ("Pacific/Apia", "2011-12-31"),  # a whole day skipped
        ("Pacific/Kwajalein", "1969-10-01"),  # 23 hours repeated
    ],
)
def test_after_latest_and_count_agree_with_a_walk_through_real_time(zone_name, date):
    middle = parse_instant(date, "UTC")
    local = [
        (t, from_ms(t).astimezone(zone(zone_name))) for t in range(middle - 4 * DAY, middle + 4 * DAY, MINUTE)
    ]
    change = next(t for t, dt in local if dt.utcoffset() != local[0][1].utcoffset())
    readings = [(t, dt.replace(tzinfo=None)) for t, dt in local]
    first, last = readings[0][0], readings[-1][0]
    rng = random.Random(zone_name + date)
    for _ in range(16):
        minute, minutes = random_field(rng, 60, [0, 15, 30, 45, 59])
        hour, hours = random_field(rng, 24, [23, 0, 1, 2, 3])
        weekday, weekdays = rng.choice([("*", range(7)), random_field(rng, 7, [5, 6, 0, 1])])
        text = f"{minute} {hour} * * {weekday}"
        expected = list(walk(readings, minutes, hours, weekdays, "*" in minute + hour))
        schedule = parse_schedule(rng.choice([text, crontab(minute, hour, weekday)]), zone_name)
        assert schedule.count(first, last, 0) == len(expected), text

        near = [change + rng.randint(-150, 150) * MINUTE for _ in range(15)]
        far = [rng.randrange(first + 1, last) for _ in range(10)]
        some_ticks = rng.sample(expected, min(5, len(expected)))
        for t in (each - early for each in (change, *near, *far, *some_ticks) for early in (0, 1)):
            passed = bisect_right(expected, t)
            after, latest = schedule.after(t, 0), schedule.latest(t, 0)
            assert after == expected[passed] if passed < len(expected) else after > last, (text, t)
            assert latest == expected[passed - 1] if passed else latest <= first, (text, t)
            assert schedule.count(first, t, 0) == passed, (text, t)
            assert schedule.count(t, last, 0) == len(expected) - passed, (text, t)
