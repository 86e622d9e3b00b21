"""Recurrence sets: as calendars write them, and against dateutil."""

import random
import re
from datetime import datetime, timedelta
from itertools import islice, takewhile

import pytest
from dateutil.rrule import rrulestr

from celery_mongobeat.schedules import AsBefore, from_ms, load_schedule, parse_schedule, to_ms, zone

BERLIN = "Europe/Berlin"
START = "DTSTART;TZID=Europe/Berlin:20300107T090000"  # A Monday.
EVENT = f"""
    BEGIN:VCALENDAR
    BEGIN:VTIMEZONE
    DTSTART:19700329T020000
    RRULE:FREQ=YEARLY;BYMONTH=3;BYDAY=-1SU
    END:VTIMEZONE
    BEGIN:VEVENT
    SUMMARY:Stand-up | RRULE:FREQ=HOURLY
    {START}
    DTEND;TZID=Europe/Berlin:20300107T091500
    RRULE:FREQ=WEEKLY;BYD
     AY=MO,WE
    EXDATE;TZID=Europe/Berlin:20300109T090000
    END:VEVENT
    END:VCALENDAR
"""


def ticks(value, count=3, zone_name=BERLIN, **options):
    walk = parse_schedule(value, zone_name, **options).walk(0, 0, 1)
    return ", ".join(f"{from_ms(tick).astimezone(zone(BERLIN)):%d %H:%M}" for tick in islice(walk, count))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            f"{START}\r\nRRULE:FREQ=DAILY\r\nEXDATE:20300108T080000Z,2030010\r\n 9T080000Z\r\n",
            "07 09:00, 10 09:00, 11 09:00",
        ),
        (f"{START} RRULE:FREQ=DAILY EXDATE;TZID=Asia/Tokyo:20300108T170000", "07 09:00, 09 09:00, 10 09:00"),
        (f"{START} RRULE:FREQ=HOURLY;BYHOUR=9,10 EXDATE;VALUE=DATE:20300108", "07 09:00, 07 10:00, 09 09:00"),
        (f"exdate:20300107t090000 rrule:freq=daily;count=3 {START}", "08 09:00, 09 09:00"),
        (f"{START}\\nRRULE:FREQ=WEEKLY\\nRDATE;VALUE=DATE:20300105", "05 09:00, 07 09:00, 14 09:00"),
        (f"{START} RDATE;VALUE=PERIOD:20300110T120000Z/PT1H", "07 09:00, 10 13:00"),
        (
            f"{START} RRULE:INTERVAL=1;FREQ=MINUTELY EXRULE:FREQ=MINUTELY;BYDAY=MO,TU",
            "09 00:00, 09 00:01, 09 00:02",
        ),
        (f"{START} RRULE:FREQ=DAILY EXRULE:FREQ=DAILY;COUNT=400", "11 09:00, 12 09:00, 13 09:00"),
        (
            f"{START} RRULE:FREQ=WEEKLY RRULE:FREQ=WEEKLY;BYDAY=TU EXRULE:FREQ=WEEKLY",
            "08 09:00, 15 09:00, 22 09:00",
        ),
        (EVENT, "07 09:00, 14 09:00, 16 09:00"),
        (EVENT.replace("\n    ", "\r\n"), "07 09:00, 14 09:00, 16 09:00"),
    ],
    ids=range(11),
)
def test_a_set_as_calendars_write_it(text, expected):
    assert ticks(text, zone_name="America/Lima") == expected
    parsed = parse_schedule(text, BERLIN)
    assert parse_schedule(parsed.text, BERLIN) is load_schedule(parsed.spec, BERLIN) is parsed
    assert parsed.format == 3


def test_the_stored_form_and_the_words():
    text = (
        "RRULE:FREQ=WEEKLY EXDATE:20300121 RDATE:20300110T120000Z EXRULE:FREQ=MONTHLY EXDATE:20300114T090000"
    )
    parsed = parse_schedule(text, BERLIN, start_at=to_ms(datetime(2030, 1, 7, 9, tzinfo=zone(BERLIN))))
    assert parsed.spec == (
        "ruleset:DTSTART:20300107T090000 RRULE:FREQ=WEEKLY EXRULE:FREQ=MONTHLY RDATE:20300110T120000Z "
        "EXDATE:20300114T090000 EXDATE;VALUE=DATE:20300121"
    )
    assert parsed.words == (
        "Every week, on Monday, at 09:00, from 7 January 2030 at 09:00; and on 10 January 2030 at 13:00; "
        "except every month, on the 7th day of the month, at 09:00, from 7 January 2030 at 09:00; "
        "except on 21 January 2030 and 14 January 2030 at 09:00"
    )


def test_one_rule_in_an_event_needs_no_new_format():
    assert parse_schedule(re.sub(".*EXDATE.*", "", EVENT), BERLIN).format == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("RRULE:FREQ=DAILY RRULE:FREQ=WEEKLY", "give start_at"),
        (f"{START} EXDATE:20300108T090000", "nothing to tick on"),
        (f"{START} RRULE:FREQ=WEEKLY EXRULE:FREQ=DAILY", "never ticks"),
        (f"{START} RRULE:FREQ=SECONDLY EXRULE:FREQ=DAILY", "once a minute at most"),
        (f"{START} RRULE:FREQ=DAILY EXDATE:20300230T090000", "not a real time for EXDATE"),
        (f"{START} RRULE:FREQ=DAILY EXDATE;TZID=Mars:20300108T090000", "unknown time zone"),
        (f"{START} RRULE:FREQ=DAILY EXDATE;COLOUR=RED", "not a list of times"),
        ("RDATE;VALUE=DATE:20300108", "takes it from DTSTART"),
        (START + " RRULE:FREQ=DAILY" * 21, "20 lines"),
        (f"{START} RDATE:" + ",".join(f"{year}0101" for year in range(2030, 3031)), "1000 dates"),
        (f"{START} RDATE:" + "20300101," * 6000, "50000 characters"),
        (EVENT * 2, "several events"),
        (re.sub(".*(RRULE| AY=).*", "", EVENT), "does not repeat"),
    ],
    ids=range(13),
)
def test_a_bad_set_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_schedule(text, BERLIN)


def random_rule(rng, start):
    parts = [
        rng.choice(
            ["FREQ=DAILY", "FREQ=DAILY;INTERVAL=3", "FREQ=WEEKLY", "FREQ=MONTHLY", "FREQ=HOURLY;INTERVAL=6"]
        ),
        rng.choice(["", "", "BYDAY=MO,TH,SU", "BYDAY=SA,SU", "BYMONTHDAY=1,15,-1"]),
        rng.choice(["", "", "BYHOUR=9,15"]),
        rng.choice(
            [
                "",
                "",
                f"COUNT={rng.randint(1, 60)}",
                f"UNTIL={start + timedelta(hours=rng.randrange(3000)):%Y%m%dT%H%M%SZ}",
            ]
        ),
    ]
    return ";".join(filter(None, parts))


@pytest.mark.parametrize("zone_name", ["UTC", BERLIN, "Australia/Sydney"])
def test_a_set_has_dateutils_ticks(zone_name):
    rng = random.Random(zone_name)
    for _ in range(25):
        start = datetime(2030, 9, 1, 9, tzinfo=zone(zone_name)) + timedelta(days=rng.randrange(60))
        lines = [f"DTSTART;TZID={zone_name}:{start:%Y%m%dT%H%M%S}"]
        lines += [f"RRULE:{random_rule(rng, start)}" for _ in range(rng.randint(1, 3))]
        lines += [f"EXRULE:{random_rule(rng, start)}" for _ in range(rng.randint(0, 2))]
        for name in ("RDATE", "EXDATE"):
            times = (start + timedelta(hours=6 * rng.randrange(-4, 100)) for _ in range(rng.randint(1, 20)))
            lines.append(f"{name}:" + ",".join(f"{from_ms(to_ms(each)):%Y%m%dT%H%M%SZ}" for each in times))
        text = "\n".join(lines)
        low, high = to_ms(start - timedelta(days=2)), to_ms(start + timedelta(days=200))
        # Lines of their own, since dateutil never returns from a set whose rules are all excluded.
        found = {}
        for line in lines[1:]:
            alone = rrulestr(
                f"{lines[0]}\n{line.replace('EXRULE', 'RRULE').replace('EXDATE', 'RDATE')}", forceset=True
            )
            found.setdefault(line.startswith("EX"), set()).update(takewhile(high.__ge__, map(to_ms, alone)))
        expected = sorted(found[False] - found[True])
        if expected:
            assert list(map(to_ms, islice(rrulestr(text), len(expected)))) == expected
            schedule = parse_schedule(text, "Asia/Tokyo")
            assert list(takewhile(high.__ge__, schedule.walk(low, 0, 1))) == expected, text
            assert list(schedule.walk(high + 1, 0, -1)) == expected[::-1], text
            assert schedule.count(low, high, 0) == len(expected), text


@pytest.mark.parametrize(
    ("rule", "zone_name"),
    [
        ("DTSTART:20300101T020000Z RRULE:FREQ=MONTHLY", "America/Chicago"),
        ("DTSTART:20300128T200000Z RRULE:FREQ=MONTHLY", "Asia/Tokyo"),
        ("DTSTART:20300101T080000Z RRULE:FREQ=DAILY", BERLIN),
        ("DTSTART:19700101T080000Z RRULE:FREQ=WEEKLY", BERLIN),
        ("DTSTART:20300101T080000Z RRULE:FREQ=DAILY;BYHOUR=9", "Asia/Tokyo"),
        ("DTSTART:20300101T080000Z RRULE:FREQ=DAILY EXDATE:20300102T080000Z", BERLIN),
    ],
)
def test_a_start_in_utc_in_another_zone_is_refused_with_both_spellings(rule, zone_name):
    def first(schedule):
        return list(islice(schedule.walk(0, 0, 1), 700))

    with pytest.raises(ValueError, match="ambiguous") as caught:
        parse_schedule(rule, zone_name)
    in_utc, local = (
        parse_schedule(each, zone_name) for each in re.findall("write '(.*?)'", str(caught.value))
    )
    held = parse_schedule(AsBefore(rule), zone_name)
    assert first(in_utc) == first(parse_schedule(rule, "UTC"))
    assert first(local) == first(held) != first(in_utc)
    assert held.text_in_job(zone_name, None) == local.text


@pytest.mark.parametrize(
    ("rule", "zone_name"),
    [
        ("DTSTART:20300110T020000Z RRULE:FREQ=MONTHLY", "Asia/Tokyo"),
        ("DTSTART:20300101T020000Z RRULE:FREQ=HOURLY", BERLIN),
        ("DTSTART:20300101T080000Z RRULE:FREQ=DAILY;COUNT=20", BERLIN),
    ],
)
def test_a_start_in_utc_is_taken_where_the_zone_makes_no_difference(rule, zone_name):
    assert ticks(rule, 30, zone_name) == ticks(rule, 30, "UTC")
    assert parse_schedule(rule, zone_name).text_in_job(zone_name, None) == rule
