"""Schedules in English, and the words that read back: by table, and by property."""

import random
import re
from calendar import monthrange
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice, takewhile
from pathlib import Path

import pytest

from celery_mongobeat.schedules import english, parse_instant, parse_schedule, to_ms

BERLIN = "Europe/Berlin"
# The eves of both clock changes in Berlin and in Havana, where they come at midnight, and an ordinary day.
ORIGINS = [
    parse_instant(day, "UTC")
    for day in ("2030-03-30 20:00", "2030-10-26 20:00", "2030-03-10", "2030-11-03", "2031-01-15")
]


@pytest.mark.parametrize(
    ("phrase", "meant"),
    [
        # Times.
        ("Every Monday at 9 A.M.", "0 9 * * mon"),
        ("every noon", "0 12 * * *"),
        ("daily at 17", "0 17 * * *"),
        ("12am and 12pm every day", "0 0,12 * * *"),
        ("every day at 9am and 5:30pm", "0 9 * * * | 30 17 * * *"),
        ("every day at 06:30, noon and 18:00:15", "30 6 * * * | 0 12 * * * | 0 18 * * * seconds=15"),
        ("tue, thu 8.30am", "30 8 * * tue,thu"),
        ("daily at half past nine in the morning", "30 9 * * *"),
        ("daily at quarter to midnight", "45 23 * * *"),
        ("nightly at 2", "0 2 * * *"),
        ("every weeknight at 11", "0 23 * * mon-fri"),
        ("saturday afternoons at 3 o\u2019clock", "0 15 * * sat"),
        ("three times a day, at 8am, 1pm and 6pm", "0 8,13,18 * * *"),
        # Days of the week.
        ("Mon\u2013Fri at 7:15", "15 7 * * mon-fri"),
        ("mon/wed/fri 9:00", "0 9 * * mon,wed,fri"),
        ("saturday to monday at noon", "0 12 * * mon,sat,sun"),
        ("every day at 9am, between tuesday and thursday", "0 9 * * tue-thu"),
        ("twice a week on monday and thursday at 9am", "0 9 * * mon,thu"),
        ("weekdays at 9am, weekends at 11am", "0 9 * * mon-fri | 0 11 * * sat,sun"),
        ("every day at 9am and fridays at 5pm", "0 9 * * * | 0 17 * * fri"),
        # Exceptions.
        ("every day but saturday and sunday at 9am", "0 9 * * mon-fri"),
        ("every day at 9am except in december", "0 9 * jan-nov *"),
        ("every day except the 1st at 9am", "0 9 2-31 * *"),
        ("daily at 9am except december 25", "0 9 * jan-nov * | 0 9 1-24,26-31 dec *"),
        ("mondays at 9am except the first monday of the month", "0 9 * * mon#2,mon#3,mon#4,mon#5"),
        ("every hour except from 11pm to 5am", "0 6-22 * * *"),
        # Days of the month.
        ("the twenty-first of each month at nine am", "0 9 21 * *"),
        ("days 1-5 of the month at 9am", "0 9 1-5 * *"),
        ("the 25th to the last day of the month at 9am", "0 9 25-31 * *"),
        ("at the end of each month at 6pm", "0 18 L * *"),
        ("the third to last day of the month at 9am", "0 9 L-2 * *"),
        ("first and third Wednesday at 14:00", "0 14 * * wed#1,wed#3"),
        ("first monday and friday of the month at 9am", "0 9 * * mon#1,fri#1"),
        ("working day 3 of the month at 9am", "0 9 3B * *"),
        ("first weekday of the month at 9am", "0 9 1W * *"),
        ("the weekday nearest the 15th at 9am", "0 9 15W * *"),
        ("third working day of the month at 9am", "0 9 3B * *"),
        ("second-to-last business day of the month at 9am", "0 9 L-1B * *"),
        ("the 1st to 7th at 9am", "0 9 1-7 * *"),
        ("on the 1st, if that is a weekday, at 9am", "crontab(0 9 1 * mon-fri)"),
        ("second to last friday of every month at noon", "FREQ=MONTHLY;BYDAY=-2FR;BYHOUR=12;BYMINUTE=0"),
        (
            "2nd weekday of the month at 9am",
            "FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYHOUR=9;BYMINUTE=0;BYSETPOS=2",
        ),
        # Months and quarters.
        ("every year on december 25th at 6am", "0 6 25 dec *"),
        ("jan 1 and jul 1 at 9am", "0 9 1 jan,jul *"),
        ("weekdays from november to february at 7am", "0 7 * jan,feb,nov,dec mon-fri"),
        ("first monday in may and last monday in august at 9am", "0 9 * may mon#1 | 0 9 * aug monL"),
        ("quarterly on the 1st at 9am", "0 9 1 jan,apr,jul,oct *"),
        ("last working day of each quarter at 5pm", "0 17 LB mar,jun,sep,dec *"),
        ("15th of the second month of each quarter at 9am", "0 9 15 feb,may,aug,nov *"),
        ("last day of the year at 23:00", "0 23 L dec *"),
        # Steps.
        ("every five minutes", "@every 5m"),
        ("every hour", "@every 1h"),
        ("hourly", "0 * * * *"),
        ("every 15 minutes on the hour", "*/15 * * * *"),
        ("every 15 minutes starting at :05", "5,20,35,50 * * * *"),
        ("every 2 hours at :30", "30 */2 * * *"),
        ("at 15 and 45 minutes past the hour", "15,45 * * * *"),
        ("every 20 seconds on weekends", "* * * * sat,sun seconds=*/20"),
        ("every 8 hours starting at 2pm", "0 6,14,22 * * *"),
        ("every 10 min, 9-5pm, Mon-Fri", "*/10 9-16 * * mon-fri | 0 17 * * mon-fri"),
        ("every 90 minutes between 8:00 and 14:00", "0 8,11,14 * * * | 30 9,12 * * *"),
        ("hourly from 10pm to 2am on fridays", "0 22,23 * * fri | 0 0-2 * * sat"),
        ("every 3 hours from 6pm to midnight", "0 0,18,21 * * *"),
        # Zones.
        ("9am weekdays america/new_york", "CRON_TZ=America/New_York 0 9 * * mon-fri"),
        ("weekdays at 9am in New York time", "CRON_TZ=America/New_York 0 9 * * mon-fri"),
        ("every day at 5pm +05:30", "CRON_TZ=UTC+05:30 0 17 * * *"),
        ("weekdays at 9am UTC+2", "CRON_TZ=UTC+02:00 0 9 * * mon-fri"),
        ("mondays at 9am and fridays at 5pm GMT", "CRON_TZ=UTC 0 9 * * mon | CRON_TZ=UTC 0 17 * * fri"),
        ("TZ=Asia/Tokyo every friday the 13th at 9am", "crontab(0 9 13 * fri Asia/Tokyo)"),
    ],
)
def test_a_phrase_is_stored_as_another_notation(phrase, meant):
    parsed = parse_schedule(phrase, BERLIN)
    assert parsed is parse_schedule(meant, BERLIN), parsed.text
    assert parse_schedule(f"  {phrase.upper().replace(' ', '  ')}\r\n", BERLIN) is parsed
    assert parsed.warnings == ()
    assert_same_ticks(parse_schedule(parsed.words, BERLIN), parsed)


@pytest.mark.parametrize(
    ("phrase", "at_fault"),
    [
        ("bi-weekly", "bi weekly"),
        ("bimonthly at 9am", "bimonthly"),
        ("every other monday at 9am", "other"),
        ("every second tuesday at 9am", "every second tuesday"),
        ("every 2 weeks on monday at 9am", "every 2 weeks"),
        ("every 2 days at 9am", "every 2 days"),
        ("every 3 months", "every 3 months"),
        ("three times a day", "three times a day"),
        ("twice a day at 8am", "twice a day"),
        ("every evening", "every evening"),
        ("every monday", "every monday"),
        ("every day", "every day"),
        ("at 9am", "at 9am"),
        ("weekly at 9am", "weekly"),
        ("monthly on monday at 9am", "on monday"),
        ("daily at 9", "9"),
        ("daily at 9:30 and 11pm", "9:30"),
        ("every morning at 7pm", "7pm"),
        ("friday night at 1am", "at 1am"),
        ("daily at 13pm", "13pm"),
        ("daily at 9:75", "9:75"),
        ("daily at 24:00", "24:00"),
        ("hourly from 9:00 to 5:00", "5:00"),
        ("hourly from 8 to 10pm", "8"),
        ("hourly from 10pm to 2am on the 1st", "window"),
        ("every 7 minutes on weekdays", "every 7 minutes"),
        ("every 15 minutes from 9am", "from 9am"),
        ("every day from 9am to 5pm", "from 9am to 5pm"),
        ("the 32nd at 9am", "32nd"),
        ("every 31 april at 9am", "31 april"),
        ("6 april at 9am", "6 april"),
        ("15th and last working day of the month at 9am", "15th and last working day"),
        ("weekdays at 9am except holidays", "holidays"),
        ("mondays except mondays at 9am", "except mondays"),
        ("every hour except at 3am on sundays", "on sundays"),
        ("mondays at 9am and fridays at 5pm in january", "in january"),
        ("mondays at 9am; fridays at 5pm UTC", "zone"),
        ("weekdays at 9am EST", "EST"),
        ("weekdays at 9am Europe/Berln", "Europe/Berln"),
        ("every mondey at 9am", "mondey"),
        ("every day at 9am please", "please"),
        ("tomorrow at 9am", "tomorrow"),
        ("every day at", "at"),
        ("mondays at 9am every 2 weeks", "every 2 weeks"),
        ("weekdays at 9am, every 15 minutes", "every 15 minutes"),
        ("every 5 minutes from 9am to noon and hourly from 1pm to 5pm on weekdays", "on weekdays"),
        ("every 2 hours on the 1st at 9am on mondays", "at 9am"),
        ("every day at 9am from monday", "monday"),
        ("every day at 9am from 1 june", "june"),
        ("every day at 9am from june", "from"),
        ("every hour but only on mondays", "but"),
        ("every hour but from 9am to 5pm", "but"),
        ("friday, the 13th at 9am", "friday, the 13th"),
        ("every 2nd day in may at 9am", "every 2nd day"),
        ("every 6 april 2030", "2030"),
        ("every second on the 2nd weekday", "more than the 50"),
    ],
)
def test_a_refusal_names_the_word_and_offers_what_works(phrase, at_fault):
    with pytest.raises(ValueError, match="is not a schedule") as caught:
        parse_schedule(phrase, BERLIN)
    problem, offers = str(caught.value).partition("is not a schedule: ")[2].split(" Write it like ")
    assert at_fault in problem
    assert [parse_schedule(offer, BERLIN) for offer in re.findall("'(.*?)'", offers)]


def assert_same_ticks(one, other):
    for origin in ORIGINS if one is not other else ():
        ticks = [list(islice(each.walk(origin, 1234, 1), 40)) for each in (one, other)]
        # A frequent schedule's first ticks end before the clocks change, so those of each hour are tried too.
        hours = range(origin, origin + 10 * 3_600_000, 1_800_000)
        hourly = [[each.after(t - 1, 1234) for t in hours] for each in (one, other)]
        assert (ticks[0], hourly[0]) == (ticks[1], hourly[1]), (other.text, other.words)


def spoken(style, minute_of_day):
    hour, minute = divmod(minute_of_day % 1440, 60)
    twelve = f"{hour % 12 or 12}{f':{minute:02}' * bool(minute)}{style}{'ap'[hour >= 12]}m"
    return f"{hour:02}:{minute:02}" if style is None else twelve


def random_days(rng):
    """Words for some days, a test for those days, and whether they are plain days of the week."""
    names = [english.WEEKDAYS[(day + 1) % 7] for day in range(7)]
    a, b = rng.sample(range(7), 2)
    n, low, month = rng.randint(1, 4), rng.randint(1, 20), rng.randint(1, 12)

    def left(day):
        return monthrange(day.year, day.month)[1] - day.day

    def weekdays_so_far(day):
        return sum(day.replace(day=each).weekday() < 5 for each in range(1, day.day + 1)) * (
            day.weekday() < 5
        )

    nth, in_month = english.ordinal(n), english.MONTHS[month - 1]
    plain = [
        ("every day", lambda day: True),
        ("on weekends", lambda day: day.weekday() > 4),
        (f"on {names[a]}s and {names[b][:3]}", lambda day: day.weekday() in (a, b)),
        (f"{names[a]} through {names[b]}", lambda day: (day.weekday() - a) % 7 <= (b - a) % 7),
        (f"on weekdays except {names[a]}", lambda day: day.weekday() < 5 and day.weekday() != a),
    ]
    others = [
        (
            f"on the {english.ordinal(low)} and last day of every month",
            lambda day: day.day == low or not left(day),
        ),
        (f"on days {low}-{low + n} of the month", lambda day: low <= day.day <= low + n),
        (f"on the {nth} {names[a]} of the month", lambda day: (day.weekday(), (day.day + 6) // 7) == (a, n)),
        (
            f"on the 2nd to last {names[a]} of the month",
            lambda day: (day.weekday(), left(day) // 7) == (a, 1),
        ),
        (f"on the {nth} working day of each month", lambda day: weekdays_so_far(day) == n),
        (f"on {names[a]}s in {in_month}", lambda day: (day.weekday(), day.month) == (a, month)),
        (f"every {low} {in_month}", lambda day: (day.day, day.month) == (low, month)),
        ("on the last day of each quarter", lambda day: day.month % 3 == 0 and not left(day)),
        (f"on the {nth} day of each quarter", lambda day: day.month % 3 == 1 and day.day == n),
        ("on weekdays except the last day of the month", lambda day: day.weekday() < 5 and left(day) > 0),
    ]
    is_plain = rng.random() < 0.4
    return *rng.choice(plain if is_plain else others), is_plain


@pytest.mark.parametrize("seed", range(3))
def test_random_phrases_tick_as_they_say_and_so_do_their_words(seed):
    rng = random.Random(seed)
    first, last = date(2030, 1, 1), date(2030, 12, 31)
    year = [first + timedelta(days=number) for number in range(-1, 365)]
    low, high = (to_ms(datetime.combine(day, time(), UTC)) for day in (first, last))
    for _ in range(50):
        days, is_on, is_plain = random_days(rng)
        style = rng.choice([None, "", " "])
        if rng.random() < 0.5:
            minutes = [rng.randrange(24) * 60 + rng.choice([0, 0, 30, 7]) for _ in range(rng.randint(1, 3))]
            times = "at " + english.listed(spoken(style, each) for each in minutes)
        else:
            step, start = rng.choice([15, 20, 45, 60, 90, 120]), rng.randrange(0, 1200, 30)
            end = start + rng.randrange(30, 360 if is_plain else 240, 30) + 300 * is_plain
            minutes = range(start, end + 1, step)
            times = f"every {step} minutes from {spoken(style, start)} to {spoken(style, end)}"
        phrase = f"{times} {days}" if rng.random() < 0.5 or "except" in days else f"{days}, {times}"
        midnights = [to_ms(datetime.combine(day, time(), UTC)) for day in year if is_on(day)]
        expected = {midnight + minute * 60_000 for midnight in midnights for minute in minutes}
        ticks = takewhile(high.__gt__, parse_schedule(phrase, "UTC").walk(low - 1, 0, 1))
        assert list(ticks) == sorted(tick for tick in expected if low <= tick < high), phrase

        parsed = parse_schedule(phrase + rng.choice(["", "", " America/Havana"]), BERLIN)
        assert_same_ticks(parse_schedule(parsed.words, BERLIN), parsed)


def random_cron(rng):
    fields = [
        ["*", "0", "0", "30", "*/5", "*/25", "0,30", "5-10", "0-59", "10-50/20"],
        ["*", "*", "2", "9-17", "*/2", "*/5", "0-23", "0-22/2", "1-3,22", "0-10,12,14-20", "0,1"],
        ["*", "*", "*", "1", "1,15", "1-7", "L", "L-2", "LW", "1W", "15W", "3B", "1,LB", "*/2"],
        ["*", "*", "*", "3", "3,10", "*/3", "oct-mar"],
        ["*", "*", "*", "sun", "mon-fri", "sat,sun", "sun#2", "0L", "mon,fri#1"],
        ["", "", "", "", "seconds=30", "seconds=*", "seconds=*/20", "seconds=5-7"],
    ]
    text = " ".join(map(rng.choice, fields)).strip()
    if "=" not in text and rng.random() < 0.2:
        return f"crontab({text})"
    return rng.choice(["", "", "CRON_TZ=America/Havana ", "CRON_TZ=EST ", "CRON_TZ=+05:30 "]) + text


@pytest.mark.parametrize("seed", range(3))
def test_the_words_of_a_cron_string_are_accepted_and_give_its_ticks(seed):
    rng = random.Random(seed)
    for _ in range(60):
        try:
            parsed = parse_schedule([random_cron(rng) for _ in range(rng.choice([1, 1, 1, 2]))], BERLIN)
        except ValueError as error:
            assert "never ticks" in str(error)  # noqa: PT017 (only a few of the random strings are refused)
            continue
        if len(parsed.words) <= 1000:
            assert_same_ticks(parse_schedule(parsed.words, BERLIN), parsed)


@pytest.mark.parametrize(
    "value",
    [
        "15m",
        "7m",
        "24h",
        "336h",
        "500ms",
        60,
        1,
        5400.5,
        0.25,
        86_400,
        604_800,
        90_000,
        "2030-06-01T10:00:00.5+02:00",
        "every 90m from 2030-01-07T09:00Z",
    ],
)
def test_the_words_of_a_schedule_without_a_calendar_are_that_schedule(value):
    parsed = parse_schedule(value, BERLIN)
    assert parse_schedule(parsed.words, "Asia/Kathmandu") == parsed


def test_the_words_of_rules_and_excluded_days_are_refused_or_give_the_same_ticks():
    rng, accepted = random.Random(0), 0
    for _ in range(250):
        parts = [
            "FREQ=" + rng.choice(["SECONDLY", "MINUTELY", "HOURLY", "DAILY", "WEEKLY", "MONTHLY", "YEARLY"]),
            rng.choice(
                [
                    "",
                    "",
                    "BYDAY=SU",
                    "BYDAY=MO,TU,WE,TH,FR",
                    "BYDAY=-1SU,2MO",
                    "BYMONTHDAY=1,-1",
                    "BYYEARDAY=-1,3",
                ]
            ),
            rng.choice(["", "", "", "BYMONTH=3,10", "BYSETPOS=-1", "BYMONTHDAY=31", "COUNT=9", "INTERVAL=2"]),
            rng.choice(["", "BYHOUR=2", "BYHOUR=0,1,2,3"]),
            rng.choice(["", "", "BYMINUTE=0,30", "BYMINUTE=15", "BYSECOND=30"]),
        ]
        start = rng.choice(
            ["", "", "DTSTART:20300101T023000 ", "DTSTART;TZID=America/Havana:19700101T000000 "]
        )
        options = rng.choice(
            [{}] * 6 + [{"exclude": "weekends"}, {"exclude": "2030-03-31", "if_excluded": "later"}]
        )
        try:
            parsed = parse_schedule(start + ";".join(parts), BERLIN, **options)
            again = parse_schedule(parsed.words, BERLIN)
        except ValueError:
            continue
        assert_same_ticks(again, parsed)
        accepted += 1
    assert accepted > 20


def test_any_jumble_of_known_words_is_a_schedule_or_a_plain_refusal():
    words = (
        "every at on of the and , to from between except in month day weekday working last 2nd second 1 15 "
        "9am 10:30 :15 noon hour minutes monday friday april quarter yearly hourly twice a past starting ; "
        "night UTC once counted midnight half if that is"
    )
    rng, accepted = random.Random(0), 0
    seeds = ["every day at 9am", "every 15 minutes on weekdays", "last friday of the month at noon", "hourly"]
    for _ in range(1500):
        phrase = rng.choice(seeds).split()
        for _ in range(rng.randint(1, 4)):
            phrase.insert(rng.randint(0, len(phrase)), rng.choice(words.split()))
        try:
            accepted += bool(parse_schedule(" ".join(phrase), "UTC"))
        except ValueError as error:
            assert re.search("[Ww]rite|give|use|fields", str(error)), phrase  # noqa: PT017 (most are refused)
    assert 0 < accepted < 150


def test_the_manuals_phrases_are_stored_or_refused_as_it_says():
    page = (Path(__file__).parents[2] / "docs/schedules.md").read_text()

    def rows(heading):
        lines = page.partition(heading)[2].partition("\n\n")[0].splitlines()[2:]
        assert lines
        return [[cell.replace("\\|", "|") for cell in line.split(" | ")] for line in lines]

    for phrase, text in rows("| Phrase | Is stored as |"):
        assert parse_schedule(phrase.strip("|` "), BERLIN).text == text.strip("|` ")
    for phrases, _ in rows("| Refused | Since |"):
        for phrase in re.findall("`(.*?)`", phrases):
            with pytest.raises(ValueError, match="is not a schedule"):
                parse_schedule(phrase, BERLIN)
    around = {
        "Times": "every day at {}",
        "Steps": "{} on weekdays",
        "Windows": "hourly {}",
        "A zone": "daily at 9am {}",
    }
    around |= {"Months": "at 9am on the 1st {}", "Exceptions": "hourly {}"}
    for part, examples in rows("| Part | Can be |"):
        for example in re.findall("`(.*?)`", examples):
            whole = around.get(part.strip("| ").partition(",")[0], "{} at 9am")
            whole = {"every evening at 7": "{}", "every 6 April": "{} at 9am"}.get(example, whole)
            assert parse_schedule(whole.format(example), BERLIN).is_cron or "second to last" in example
