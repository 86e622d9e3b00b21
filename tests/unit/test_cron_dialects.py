"""Cron strings of six and seven fields, which other schedulers read in other ways."""

import re

import pytest

from celery_mongobeat.schedules import AsBefore, parse_schedule


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("0 30 9 * * mon", "30 9 * * mon"),
        ("15 30 9 * * 1", "30 9 * * 1 seconds=15"),
        ("0 0/5 * * * ?", "0/5 * * * *"),
        ("0 0 0 * * *", "0 0 * * *"),
        ("0 15 10 ? * MON-FRI", "15 10 * * mon-fri"),
        ("0 15 10 ? * fri#3 *", "15 10 * * fri#3"),
        ("0 0 12 * * ? *", "0 12 * * *"),
        ("0 9 * * mon 30", "0 9 * * mon seconds=30"),
        ("* * * * * */10", "* * * * * seconds=*/10"),
        ("* * * * * *", "* * * * * seconds=*"),
        ("CRON_TZ=Asia/Tokyo 0 30 9 * * mon", "CRON_TZ=Asia/Tokyo 30 9 * * mon"),
        ("0 9 ? * 2", "0 9 * * 2"),
    ],
)
def test_a_string_with_one_meaning_is_taken(text, meant):
    parsed = parse_schedule(text, "UTC")
    assert (parsed.text, parsed.warnings) == (meant, ())
    assert parse_schedule(meant, "UTC") is parsed


@pytest.mark.parametrize(
    ("text", "rewrites"),
    [
        ("0 0 9 * * *", ["0 0 9 * * seconds=*", "0 9 * * *", "0 0 9 * *"]),
        ("*/10 * * * * *", ["*/10 * * * * seconds=*", "* * * * * seconds=*/10"]),
        ("30 0 9 * * 1", ["30 0 9 * * seconds=1", "0 9 * * 1 seconds=30"]),
        ("0 18 ? * MON-FRI *", ["0 18 * * mon-fri seconds=*", "0 18 * * mon-fri"]),
        ("30 9 * * mon *", ["30 9 * * mon seconds=*", "30 9 * * mon"]),
        ("0 0 12 ? * 2-6", ["0 12 * * mon-fri", "0 12 * * tue-sat"]),
        ("0 15 10 ? * 6L *", ["15 10 * * friL", "15 10 * * satL"]),
        ("0 15 10 ? * 6#3", ["15 10 * * fri#3", "15 10 * * sat#3"]),
        ("0 0 12 ? * 0", ["0 12 * * sun"]),
        ("0 12 * * ? 2030-2032", ["0 12 * * *"]),
        (
            "CRON_TZ=Asia/Tokyo 0 0 12 ? * 1",
            ["CRON_TZ=Asia/Tokyo 0 12 * * sun", "CRON_TZ=Asia/Tokyo 0 12 * * mon"],
        ),
    ],
)
def test_any_other_is_refused_with_a_rewrite_for_each_reading(text, rewrites):
    with pytest.raises(ValueError, match=r"ambiguous|names years") as caught:
        parse_schedule(text, "UTC")
    assert re.findall("write '(.*?)'", str(caught.value)) == rewrites
    assert [parse_schedule(each, "UTC").text for each in rewrites] == rewrites


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 0 12 * * ? 2030", "start_at 2030-01-01 and end_at 2030-12-31"),
        (
            "0 61 25 * * *",
            "seconds last, '61' is not a valid hour.*seconds first.*'61' is not a valid minute",
        ),
        ("0 9 * * seconds=30", "must follow five fields"),
        ("0 0 9 * * * seconds=30", "must follow five fields"),
        ("0 9 * * * seconds=60", "'60' is not a valid second"),
    ],
)
def test_a_wrong_one_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_schedule(text, "UTC")


def test_the_earlier_reading_has_the_seconds_last_and_a_spelling_of_today():
    held = parse_schedule(AsBefore("0 18 ? * 2 *"), "UTC")
    assert (held.spec, held.text) == ("cron:0 18 * * 2 *", "0 18 * * 2 seconds=*")
    assert parse_schedule(held.text, "UTC") is held
