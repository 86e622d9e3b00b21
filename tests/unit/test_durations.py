import random
from datetime import timedelta

import pytest

from celery_mongobeat.schedules import format_duration, parse_duration

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000


@pytest.mark.parametrize(
    ("value", "ms"),
    [
        (0, 0),
        (30, 30_000),
        (0.001, 1),
        (1.001, 1001),
        (timedelta(hours=1, milliseconds=5), HOUR + 5),
        ("0s", 0),
        ("100ms", 100),
        ("100 MS", 100),
        ("5 Minutes", 5 * MINUTE),
        ("90 min", 90 * MINUTE),
        ("1h 30m", 90 * MINUTE),
        ("1H30M", 90 * MINUTE),
        ("1.5h", 90 * MINUTE),
        (".5s", 500),
        ("1 hour, 30 minutes", 90 * MINUTE),
        ("1 hour and 30 minutes", 90 * MINUTE),
        ("\t1 \t h\u00a030  m\r\n", 90 * MINUTE),
        ("2 weeks", 14 * DAY),
        ("36500d", 36_500 * DAY),
    ],
)
def test_durations_as_people_type_them(value, ms):
    assert parse_duration(value) == ms


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("5", "ambiguous without a unit"),
        (" 1.5 ", "ambiguous without a unit"),
        ("1M", "minutes or months"),
        ("1 month", "cron"),
        ("2y", "cron"),
        ("5 parsecs", "unknown unit 'parsecs'"),
        ("1h30", "give each number a unit"),
        ("1,5h", "not a duration"),
        ("1h,", "not a duration"),
        ("", "not a duration"),
        ("5m 5min", "twice"),
        ("1.5ms", "whole number of milliseconds"),
        (0.0001, "too short"),
        ("-5s", "negative"),
        (-1, "negative"),
        (timedelta(seconds=-1), "negative"),
        (float("nan"), "nan"),
        (float("inf"), "limit is 36500d"),
        ("36501d", "limit is 36500d"),
        pytest.param(10**400, "limit is 36500d", id="huge number"),
        pytest.param("9" * 900 + "s", "limit is 36500d", id="huge text"),
        pytest.param("1s" * 501, "1000 characters", id="long text"),
        (True, "not bool"),
        (None, "not NoneType"),
    ],
)
def test_a_bad_duration_is_refused_with_its_cause(value, cause):
    with pytest.raises(ValueError, match=cause):
        parse_duration(value)


@pytest.mark.parametrize(
    ("ms", "text"), [(0, "0s"), (1500, "1s500ms"), (90 * MINUTE, "1h30m"), (14 * DAY + 1000, "14d1s")]
)
def test_format(ms, text):
    assert format_duration(ms) == text


def test_a_formatted_duration_parses_back():
    rng = random.Random(1)
    for _ in range(1000):
        ms = rng.randrange(10 ** rng.randint(1, 12))
        assert parse_duration(format_duration(ms)) == ms
