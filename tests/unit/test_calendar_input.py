"""Rules, lists and excluded days as users write them: stored forms, refusals, words and warnings."""

import re
import subprocess
import sys
import time
from datetime import UTC, date, datetime, timedelta
from itertools import islice

import pytest
from celery.schedules import crontab, solar

from celery_mongobeat.schedules import (
    OptionError,
    from_ms,
    load_schedule,
    parse_instant,
    parse_schedule,
    zone,
)

BERLIN = "Europe/Berlin"
START = parse_instant("2030-01-01", BERLIN)
FORTNIGHT = "RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=TH;BYHOUR=7;BYMINUTE=15"


def ticks(value, count, **options):
    walk = parse_schedule(value, BERLIN, **options).walk(START - 1, START, 1)
    return ", ".join(f"{from_ms(tick).astimezone(zone(BERLIN)):%m-%d %H:%M}" for tick in islice(walk, count))


# Databases hold these specs: a change to one is a change of format.
@pytest.mark.parametrize(
    ("value", "options", "spec"),
    [
        ("0 9 lw,015w,l-2 * ?", {}, "cron:0 9 LW,15W,L-2 * *"),
        ("tz=asia/tokyo  @Daily", {}, "cron:CRON_TZ=Asia/Tokyo @daily"),
        (FORTNIGHT, {"start_at": START}, f"rrule:DTSTART:20300101T000000 {FORTNIGHT}"),
        ("freq=monthly;bymonthday=-1;byhour=9", {}, "rrule:RRULE:FREQ=MONTHLY;BYMONTHDAY=-1;BYHOUR=9"),
        (
            'DTSTART;TZID="asia/tokyo":20300101T0900 RRULE:FREQ=YEARLY;UNTIL=20400101;BYDAY=+2mo;WKST=SU',
            {},
            "rrule:DTSTART;TZID=Asia/Tokyo:20300101T090000 "
            "RRULE:FREQ=YEARLY;UNTIL=20400101T235959;WKST=SU;BYDAY=2MO",
        ),
        (("5m", crontab(0, 3), " ", "5 min"), {}, 'list:["crontab:0 3 * * *","grid:5m"]'),
        ([60, "24h"], {"start_at": 0}, 'list:["grid:1d","interval:60s from 1970-01-01T00:00:00.000Z"]'),
        (
            "@daily",
            {"exclude": [date(2030, 12, 26), "2030-12-24 / 2030-12-25", " Holidays: de-by", "WEEKENDS", ""]},
            'except:["cron:@daily",["weekends","holidays:DE-BY","2030-12-24/2030-12-26"],"skip"]',
        ),
        (
            "@daily",
            {"exclude": "2030-1-5\r\n20300107, weekend", "if_excluded": " Later"},
            'except:["cron:@daily",["weekends","2030-01-05","2030-01-07"],"later"]',
        ),
    ],
)
def test_stored_forms_that_need_format_2(value, options, spec):
    parsed = parse_schedule(value, BERLIN, **options)
    assert (parsed.spec, parsed.format) == (spec, 2)
    assert load_schedule(spec, BERLIN) is parsed is parse_schedule(parsed, BERLIN)
    text = parsed.text_in_job(BERLIN, None)
    assert parse_schedule(text, BERLIN, exclude=parsed.exclude, if_excluded=parsed.if_excluded) is parsed


@pytest.mark.parametrize(
    ("value", "spec"),
    [
        ("@every 1h30m", "interval:5400s"),
        ("CRON_TZ=UTC @every 5s", "interval:5s"),
        (["0 9 L-0 * *", "0 9 l * *"], "cron:0 9 L * *"),
        (timedelta(days=1), "interval:86400s"),
    ],
)
def test_what_format_1_can_hold_stays_in_it(value, spec):
    parsed = parse_schedule(value, BERLIN, start_at=START, exclude=[], if_excluded="later")
    assert (parsed.spec, parsed.format, parsed.exclude, parsed.if_excluded) == (spec, 1, (), None)


@pytest.mark.parametrize(
    "text",
    [
        f"DTSTART:20300101T000000\r\n{FORTNIGHT}\r\n",
        f"\n    {FORTNIGHT.lower()};\r    dtstart;value=date:20300101\n",
        f"DTSTART:20300101T000000\\n{FORTNIGHT[:20]}\r\n {FORTNIGHT[20:]}",
        f"DTSTART:20300101T000000 {FORTNIGHT.removeprefix('RRULE:')}",
        f"DTSTART:1975-01-14T00:00:00 {FORTNIGHT}",
    ],
)
def test_spellings_of_one_rule(text):
    assert ticks(text, 3) == "01-03 07:15, 01-17 07:15, 01-31 07:15"


@pytest.mark.parametrize(
    ("value", "options", "expected"),
    [
        ("FREQ=DAILY;COUNT=2", {"start_at": START + 1}, "01-01 00:00, 01-02 00:00"),
        ("FREQ=DAILY;BYHOUR=9;UNTIL=20300102", {}, "01-01 09:00, 01-02 09:00"),
        ("FREQ=MONTHLY;BYDAY=MO,1WE;BYHOUR=9", {}, "01-02 09:00, 01-07 09:00, 01-14 09:00"),
        ("DTSTART;TZID=Asia/Tokyo:20300101T090000 FREQ=DAILY;COUNT=1", {}, "01-01 01:00"),
        ("DTSTART:20300101T000000 FREQ=SECONDLY;INTERVAL=5400", {}, "01-01 00:00, 01-01 01:30, 01-01 03:00"),
        # Monday in Tokyo is still Sunday in Berlin.
        ("CRON_TZ=Asia/Tokyo 0 7 * * mon", {"exclude": "weekends"}, "01-06 23:00, 01-13 23:00, 01-20 23:00"),
        ("2030-01-01T09:00+01:00", {"exclude": "holidays:DE", "if_excluded": "later"}, "01-02 09:00"),
        ("0 9 5-7 1 *", {"exclude": "holidays:de-by"}, "01-05 09:00, 01-07 09:00, 01-05 09:00"),
        (
            timedelta(days=2),
            {"start_at": START + 2 * 86_400_000, "exclude": "weekends", "if_excluded": "earlier"},
            "01-03 00:00, 01-04 00:00, 01-07 00:00",
        ),
    ],
)
def test_ticks(value, options, expected):
    assert ticks(value, 3, **options) == expected


def test_a_parsed_schedule_takes_other_exclusions():
    parsed = parse_schedule("@daily", BERLIN, exclude="weekends", if_excluded="later")
    changed = parse_schedule(parsed, BERLIN, exclude="2030-01-01")
    assert (changed.exclude, changed.if_excluded) == (("2030-01-01",), "later")
    assert parse_schedule(parsed, BERLIN, exclude=[]).spec == "cron:@daily"


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (FORTNIGHT, "give start_at"),
        ("FREQ=DAILY", "time of day comes from its start"),
        ("RRULE:BYDAY=MO", "needs FREQ"),
        ("FREQ=DAILY;BYHOUR=24", "'24' is not valid in BYHOUR"),
        ("FREQ=DAILY;INTERVAL=0", "not valid in INTERVAL"),
        ("FREQ=DAILY;COUNT=1000001", "1 to 1000000"),
        ("FREQ=MONTHLY;BYMONTHDAY=0", "but not 0"),
        ("FREQ=WEEKLY;BYDAY=2TH", "needs FREQ=MONTHLY"),
        ("FREQ=MONTHLY;BYDAY=6TH", "never comes"),
        ("FREQ=DAILY;FREQ=WEEKLY", "FREQ twice"),
        ("FREQ=DAILY;COLOUR=RED", "not a part"),
        ("DTSTART:20300230T000000 FREQ=DAILY", "not a real time"),
        ("DTSTART:tomorrow FREQ=DAILY", "give DTSTART once"),
        ("DTSTART:20300101 FREQ=DAILY;UNTIL=20290101", "never ticks"),
        ("0 9 L-31 * *", "L-1 to L-30"),
        ("0 9 30W 2 *", "never ticks"),
        ("CRON_TZ=Mars/Olympus 0 9 * * *", "unknown time zone"),
        ("CRON_TZ=UTC 5m", "1 field"),
        ("@every 5", "without a unit"),
        ("crontab(minute=0, hour=3)", "five fields"),
        ([], "empty"),
        (["5m", "0 25 * * *"], "item 2 of the list.*hour"),
        (["5m", "FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30;BYHOUR=0"], "never ticks"),
        ([["5m"]], "another list"),
        (["5m", solar("sunset", 0, 0)], "custom schedule"),
        (["5m"] * 51, "50 schedules"),
        (date(2030, 1, 1), "no time of day"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_schedule_is_refused_with_its_cause(value, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        parse_schedule(value, BERLIN)
    assert not isinstance(caught.value, OptionError)


@pytest.mark.parametrize(
    "rule",
    [
        "FREQ=SECONDLY;BYMONTH=2;BYMONTHDAY=30",
        "FREQ=MINUTELY;INTERVAL=2;BYMINUTE=1",
        "FREQ=DAILY;INTERVAL=7;BYDAY=MO",
        "FREQ=WEEKLY;BYDAY=MO,TU,WE,TH,FR,SA,SU;BYSETPOS=8",
        "FREQ=YEARLY;BYEASTER=0;BYDAY=MO",
    ],
)
def test_a_rule_that_never_comes_is_refused_within_a_second(rule):
    began = time.process_time()
    with pytest.raises(ValueError, match="never ticks"):
        parse_schedule(f"DTSTART:20300101T000000 {rule}", BERLIN)
    assert time.process_time() - began < 1


@pytest.mark.parametrize(
    ("value", "exclude", "if_excluded", "field", "cause"),
    [
        ("@daily", ["mondays"], None, "exclude", "'mondays' is not 'weekends'"),
        ("@daily", ["01/02/2030"], None, "exclude", "a date such as"),
        ("@daily", ["2030-02-30"], None, "exclude", "not a real date"),
        ("@daily", ["2030-02-03/2030-02-01"], None, "exclude", "ends before"),
        ("@daily", ["2030-01-01/2041-01-01"], None, "exclude", "3660 excluded"),
        ("5m", ["2030-01-01/2030-01-22"], "earlier", "exclude", "21 excluded"),
        (
            "@daily",
            ["2030-06-01/2030-08-02", "2030-08-05/2030-10-01", "weekends"],
            "later",
            "exclude",
            "92 excluded",
        ),
        ("@daily", ["2030-01-01"] * 1001, None, "exclude", "1000 entries"),
        ("@daily", [datetime(2030, 1, 1, tzinfo=UTC)], None, "exclude", "time of day"),
        ("@daily", {"weekends": True}, None, "exclude", "not dict"),
        ("@daily", [5], None, "exclude", "not int"),
        ("@daily", ["holidays"], None, "exclude", "holidays:US"),
        ("@daily", ["holidays:XX"], None, "exclude", "no country or market"),
        ("@daily", ["holidays:US-ZZ"], None, "exclude", "not a subdivision of US.*CA"),
        ("0 9 * * sat", ["weekends"], None, "exclude", "every tick"),
        ("0 9 25 12 *", ["holidays:DE"], None, "exclude", "every tick"),
        ("2027-01-02T09:00Z", ["weekends"], None, "exclude", "every tick"),
        (solar("sunset", 0, 0), ["weekends"], None, "exclude", "is_due"),
        ("@daily", None, "nearest", "if_excluded", "'skip', 'earlier' or 'later'"),
        ("100ms", ["weekends"], "later", "if_excluded", "under a second"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_exclusion_names_its_option(value, exclude, if_excluded, field, cause):
    with pytest.raises(OptionError, match=cause) as caught:
        parse_schedule(value, BERLIN, exclude=exclude, if_excluded=if_excluded)
    assert caught.value.field == field


@pytest.mark.parametrize(
    "spec", ["list:[]", "list:[1]", "list:{", 'except:["grid:5m",[],"skip"]', "except:5"]
)
def test_a_damaged_stored_form_is_refused(spec):
    with pytest.raises(ValueError, match="unknown stored schedule"):
        load_schedule(spec, BERLIN)


def test_only_holidays_need_their_package():
    program = """if True:
        import sys
        sys.modules["holidays"] = None
        from celery_mongobeat.schedules import load_schedule, parse_schedule
        print(parse_schedule("@daily", "UTC", exclude="weekends").exclude)
        load_schedule('except:["cron:@daily",["holidays:US"],"skip"]', "UTC")
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "('weekends',)\n"
    assert "install mongobeat with its [holidays] extra" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("* * * * *", "Every minute, on the minute"),
        ("@hourly", "At minute 0 of every hour"),
        ("@daily", "At 00:00 every day"),
        ("*/15 9-17 * * mon-fri", "Every 15 minutes from 09:00 to 17:45 on Monday to Friday"),
        ("*/25 * * * *", "At minutes 0, 25 and 50 of every hour"),
        ("5 9-17 * 1-3 *", "Every hour from 09:05 to 17:05, in January to March"),
        ("* * * * * seconds=*/10", "Every 10 seconds, starting on the minute"),
        ("0 18 * * mon seconds=*", "Every second from 18:00:00 to 18:00:59 on Monday"),
        ("0 9 * * fri#2,5L", "At 09:00 on the last Friday of the month and the 2nd Friday of the month"),
        ("0 9 13 * fri", "At 09:00 on the 13th day of the month, and also on Friday"),
        ("0 9 1-31 * fri", "At 09:00 every day"),
        (crontab(0, 9, "fri,sun", 13), "At 09:00 on the 13th day of the month, if that is Friday or Sunday"),
        ("CRON_TZ=Asia/Tokyo 0 9 LW * *", "At 09:00 on the last weekday of the month (Asia/Tokyo time)"),
        ("0 9 L-2 * *", "At 09:00 on the 3rd to last day of the month"),
        ("500ms", "Every 500 milliseconds, counted from midnight UTC"),
        ("24h", "Every 24 hours, counted from midnight UTC"),
        (timedelta(days=1), "Every 24 hours"),
        ("every 90 minutes 9am-6pm mon-fri", "Every 90 minutes from 09:00 to 18:00 on Monday to Friday"),
        ("every 30 minutes from 10pm to 2am", "Every 30 minutes from 22:00 to 02:00"),
        (["0 9 * * *", "30 17 * * *"], "At 09:00 and 17:30 every day"),
        ("*/5 * * * *", "Every 5 minutes, starting on the hour"),
        ("30 */2 * * *", "Every 2 hours starting at 00:30"),
        ("0 0-23 * * *", "At minute 0 of every hour, just once when the clocks change"),
        ("0 9 3B,LB * *", "At 09:00 on the 3rd working day and the last working day of the month"),
        ("168h", "Every 7 days of 24 hours, counted from 1 January 1970 at 00:00 UTC"),
        (5400.5, "Every 1 hour, 30 minutes and 0.5 seconds"),
        ("2030-01-07T10:00+01:00", "Once, on 7 January 2030 at 09:00 UTC"),
        (["0 9 * * mon", "5m"], "At 09:00 on Monday; and every 5 minutes, counted from midnight UTC"),
        (
            f"DTSTART:20300101 {FORTNIGHT}",
            "Every 2 weeks, on Thursday, at 07:15, from 1 January 2030 at 00:00",
        ),
        (
            "FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYHOUR=9;BYSETPOS=-1",
            "Every month, on Monday to Friday, at 09:00, but only the last of these in the month",
        ),
        (
            "DTSTART:20300131T091500 FREQ=HOURLY;INTERVAL=5;BYDAY=SU;COUNT=3",
            "Every 5 hours, on Sunday, at minute 15, from 31 January 2030 at 09:15, 3 times",
        ),
    ],
)
def test_words(value, words):
    assert parse_schedule(value, BERLIN).words == words


def test_words_name_the_excluded_days():
    exclude = ["weekends", "holidays:US", "2030-12-24/2030-12-31"]
    days = "weekends, US holidays and 24 December 2030 to 31 December 2030"
    assert parse_schedule("@daily", BERLIN, exclude=exclude).words == f"At 00:00 every day; except on {days}"
    moved = parse_schedule("@monthly", BERLIN, exclude=exclude, if_excluded="later")
    assert moved.words.endswith(f"; moved from {days} to the nearest allowed day after")


@pytest.mark.parametrize(
    ("value", "meant"),
    [
        ("CRON_TZ=UTC 0 9 L * mon-fri", ["CRON_TZ=UTC 0 9 LW * *"]),
        ("0 0 */2 * mon", ["crontab(0 0 */2 * mon)"]),
        (["5m", "0 0 1-7 * */2"], ["crontab(0 0 1-7 * */2)"]),
    ],
)
def test_a_string_that_likely_means_something_else_says_how_to_write_that(value, meant):
    (warning,) = parse_schedule(value, BERLIN, exclude="2030-01-01").warnings
    assert re.findall("write '(.*?)'", warning) == meant
    assert [parse_schedule(each, BERLIN).warnings for each in meant] == [()] * len(meant)


def test_ordinary_schedules_get_no_warning():
    for value in (
        *("*/5 * * * *", "0 9 * * mon-fri", "0 0 */2 * *", "0 0 1,15 * ?", "0 9 LW * *", "@daily", "5m"),
        *("* * * * * *", "* * * * * */10", "* 9-17 * * * seconds=*", "0 9 * * * seconds=5"),
        *("*/5 * * * * 0,30", crontab(0, 0, 5, 13), 30),
    ):
        assert parse_schedule(value, BERLIN).warnings == (), value
