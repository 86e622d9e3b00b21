"""Rules, lists and excluded days, by property: against dateutil and a plain day-by-day walk."""

import random
from bisect import bisect_right
from calendar import monthrange
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice, takewhile

import holidays
import pytest
from dateutil.rrule import rrulestr

from celery_mongobeat.schedules import from_ms, load_schedule, parse_schedule, to_ms, zone
from celery_mongobeat.schedules.instants import FIRST, LAST

DAY = 86_400_000
# Each date has a clock change: of an hour, of half an hour, at midnight, or from 23:00 to midnight.
CHANGES = [
    ("America/New_York", date(2027, 3, 14)),
    ("America/New_York", date(2027, 11, 7)),
    ("Australia/Lord_Howe", date(2024, 10, 6)),
    ("Australia/Lord_Howe", date(2024, 4, 7)),
    ("America/Havana", date(2024, 3, 10)),
    ("America/Havana", date(2024, 11, 3)),
    ("America/Sao_Paulo", date(2018, 2, 17)),
    ("America/Nuuk", date(2025, 3, 29)),
]


def local(tick, zone_name):
    return from_ms(tick).astimezone(zone(zone_name)).replace(tzinfo=None, fold=0)


def instants(wall, zone_name):
    """Each instant at which the clock shows this."""
    candidates = {to_ms(wall.replace(tzinfo=zone(zone_name), fold=fold)) for fold in (0, 1)}
    return sorted(tick for tick in candidates if local(tick, zone_name) == wall)


def first_instant(wall, zone_name):
    while not (found := instants(wall, zone_name)):
        wall = wall.replace(second=0, microsecond=0) + timedelta(minutes=1)
    return found[0]


def midnight(day, zone_name):
    return first_instant(datetime.combine(day, time()), zone_name)


def assert_ticks(schedule, ticks, low, high, rng, anchor=0):
    """`ticks` are all those in (low, high]."""
    ticks = sorted({tick for tick in ticks if low < tick <= high})
    assert list(takewhile(high.__ge__, schedule.walk(low, anchor, 1))) == ticks, schedule
    assert list(takewhile(low.__lt__, schedule.walk(high + 1, anchor, -1))) == ticks[::-1], schedule
    points = [rng.randint(low, high) for _ in range(5)]
    points += [tick + rng.choice([-1, 0, 1]) for tick in rng.sample(ticks, min(6, len(ticks)))]
    for t in points:
        index = bisect_right(ticks, t)
        if index < len(ticks):
            assert schedule.after(t, anchor) == ticks[index], (schedule, t)
        if index:
            assert schedule.latest(t, anchor) == ticks[index - 1], (schedule, t)
        end = min(high, rng.choice(points))
        if t >= low and (expected := max(0, bisect_right(ticks, end) - index)) <= 1001:
            assert schedule.count(t, end, anchor) == expected, (schedule, t, end)


def random_rule(rng):
    freq = rng.choice(["YEARLY", "MONTHLY", "MONTHLY", "WEEKLY", "WEEKLY", "DAILY", "HOURLY", "MINUTELY"])
    intervals = {"MINUTELY": [45, 97, 1500], "HOURLY": [1, 2, 5, 31]}.get(freq, [1, 1, 2, 3])
    parts = {"FREQ": [freq], "INTERVAL": [rng.choice(intervals)], "WKST": [rng.choice(["MO", "SU", "TH"])]}
    weekdays = rng.sample(["MO", "TU", "WE", "TH", "FR", "SA", "SU"], rng.randint(1, 5))
    days = [{}, {"BYDAY": weekdays}, {"BYMONTHDAY": rng.sample([1, 2, 14, 15, 28, 31, -1, -3], 3)}]
    if freq in ("MONTHLY", "YEARLY"):
        days += [{"BYDAY": [f"{rng.choice([1, 2, 4, -1, -2])}{day}" for day in weekdays]}, days[1] | days[2]]
    if freq == "YEARLY":
        days = [
            *days,
            {"BYWEEKNO": [1, 53, -1], "BYDAY": weekdays},
            {"BYYEARDAY": [60, -1]},
            {"BYEASTER": [-2]},
        ]
    parts |= rng.choice(days)
    if rng.random() < 0.3 and freq in ("DAILY", "WEEKLY"):
        parts["BYMONTH"] = rng.sample(range(1, 13), 6)
    if rng.random() < 0.6:
        parts["BYHOUR"] = rng.sample([0, 1, 2, 3, 23], 2)
    if rng.random() < 0.5 and freq != "MINUTELY":
        parts["BYMINUTE"] = rng.sample([0, 15, 30, 59], 2)
    if rng.random() < 0.3:
        parts["BYSETPOS"] = [rng.choice([1, -1]), rng.choice([2, -2, 3])]
    return freq, parts


@pytest.mark.parametrize("seed", range(8))
def test_a_rule_has_dateutils_times_under_the_daylight_saving_rule(seed):
    rng = random.Random(seed)
    zone_name, change = CHANGES[seed]
    for _ in range(18):
        freq, parts = random_rule(rng)
        reach = timedelta(days={"YEARLY": 4000, "MONTHLY": 900, "WEEKLY": 400, "DAILY": 60}.get(freq, 6))
        start = datetime.combine(change, time(rng.choice([0, 2, 9]), 30, rng.choice([0, 7])))
        start -= timedelta(days=rng.randint(1, reach.days))
        if freq == "WEEKLY" and "BYSETPOS" in parts:  # dateutil counts in only a part of the first week.
            start -= timedelta(days=(start.weekday() - {"MO": 0, "TH": 3, "SU": 6}[parts["WKST"][0]]) % 7)
        text = f"DTSTART:{start:%Y%m%dT%H%M%S}\nRRULE:"
        text += ";".join(f"{name}={','.join(map(str, values))}" for name, values in parts.items())
        keeps_pace = parts["INTERVAL"] == [45] or (
            freq == "HOURLY" and parts["INTERVAL"] == [1] and "BYHOUR" not in parts
        )
        try:
            reference = rrulestr(text)
        except ValueError:  # INTERVAL never meets BYHOUR.
            with pytest.raises(ValueError, match="never ticks"):
                parse_schedule(text, zone_name)
            continue
        schedule = parse_schedule(text, zone_name)
        ticks = set()
        for wall in takewhile((start + 2 * reach + timedelta(days=2)).__gt__, reference):
            ticks.update(instants(wall, zone_name) if keeps_pace else [first_instant(wall, zone_name)])
        low, high = first_instant(start, zone_name) - DAY, first_instant(start + 2 * reach, zone_name)
        assert_ticks(schedule, ticks, low, high, rng)
        assert schedule.count(0, high, 0) == sum(tick <= high for tick in ticks)
        assert parse_schedule(schedule.text, zone_name) is schedule
        if ticks := sorted(tick for tick in ticks if tick <= high):
            kept = ticks[: rng.randint(1, len(ticks))]
            for end in (f"COUNT={len(kept)}", f"UNTIL={from_ms(kept[-1]):%Y%m%dT%H%M%SZ}"):
                ending = parse_schedule(f"{text};{end}", zone_name)
                assert_ticks(ending, kept, low, high, rng)
                assert ending.after(kept[-1], 0) is None


PARTS = [
    "30 2 * * *",
    "0,30 0-3,23 * * *",
    "*/20 * * * *",
    "10 */2 * * sat,sun",
    "30 1 * * fri-mon",
    "50m",
    "24h",
    timedelta(hours=7, milliseconds=1),
    timedelta(days=2),
    "FREQ=WEEKLY;BYDAY=SA,SU,WE;BYHOUR=1,23;BYMINUTE=30",
]


@pytest.mark.parametrize("seed", range(8))
def test_lists_and_excluded_days_agree_with_a_walk_from_day_to_day(seed):
    rng = random.Random(seed)
    zone_name, change = CHANGES[seed]
    middle = midnight(change, zone_name)
    anchor = middle - 25 * DAY + rng.randrange(DAY)
    for policy in ("skip", "earlier", "later") * 3:
        parts = rng.sample(PARTS, rng.choice([1, 1, 2, 3]))
        dates = {change + timedelta(days=offset) for offset in rng.sample(range(-3, 4), rng.randint(1, 4))}
        weekends = rng.random() < 0.4
        plain = set()
        for part in parts:
            single, tick = parse_schedule(part, zone_name), middle - 20 * DAY
            while (tick := single.after(tick, anchor)) < middle + 20 * DAY:
                plain.add(tick)

        ticks = []
        for tick in plain:
            wall = moved = local(tick, zone_name)
            while moved.date() in dates or (weekends and moved.weekday() >= 5):
                moved += timedelta(days=-1 if policy == "earlier" else 1)
            if moved == wall:
                ticks.append(tick)
            elif policy != "skip":
                ticks.append(first_instant(moved, zone_name))

        low, high = middle - 8 * DAY, middle + 8 * DAY
        assert_ticks(parse_schedule(parts, zone_name), plain, low, high, rng, anchor)
        exclude = [*dates, *["weekends"] * weekends]
        if policy == "skip" and weekends and parts == ["10 */2 * * sat,sun"]:
            continue  # It is refused, as it never ticks.
        schedule = parse_schedule(parts, zone_name, exclude=exclude, if_excluded=policy)
        assert_ticks(schedule, ticks, low, high, rng, anchor)
        assert load_schedule(schedule.spec, zone_name) is schedule
        options = {"exclude": schedule.exclude, "if_excluded": schedule.if_excluded}
        assert parse_schedule(schedule.text_in_job(zone_name, None), zone_name, **options) is schedule


@pytest.mark.parametrize("policy", ["skip", "earlier", "later"])
@pytest.mark.parametrize("value", ["24h", "5m", "@daily"])
def test_a_search_stops_at_the_ends_of_the_calendar(value, policy):
    schedule = parse_schedule(value, "Pacific/Auckland", exclude="weekends", if_excluded=policy)
    assert schedule.latest(FIRST - 9 * DAY, 0) is schedule.after(LAST + 9 * DAY, 0) is None
    assert abs(schedule.after(FIRST - 9 * DAY, 0) - FIRST) < 5 * DAY
    assert abs(schedule.latest(LAST + 9 * DAY, 0) - LAST) < 5 * DAY


def test_the_last_working_day_of_each_month_for_years():
    closed = holidays.financial_holidays("NYSE")
    ticks = []
    for year in range(2020, 2032):
        for month in range(1, 13):
            day = date(year, month, monthrange(year, month)[1])
            while day.weekday() >= 5 or day in closed:
                day -= timedelta(days=1)
            ticks.append(first_instant(datetime.combine(day, time(17)), "America/New_York"))
    options = {"exclude": ["weekends", "holidays:NYSE"], "if_excluded": "earlier"}
    schedule = parse_schedule("0 17 L * *", "America/New_York", **options)
    assert_ticks(schedule, ticks, ticks[0] - 1, ticks[-1], random.Random(0))
    assert first_instant(datetime.fromisoformat("2021-05-28 17:00"), "America/New_York") in ticks


@pytest.mark.parametrize("field", ["LW", "1W", "15W", "31W", "L-2", "L-30", "L-3W"])
def test_days_from_the_end_and_nearest_weekdays(field):
    ticks = []
    for year in range(2024, 2031):
        for month in range(1, 13):
            length = monthrange(year, month)[1]
            name = field.removesuffix("W")
            day = length + int(name[1:] or 0) if name[0] == "L" else int(name)
            if 1 <= day <= length:
                if field.endswith("W") and date(year, month, day).weekday() == 5:
                    day += 2 if day == 1 else -1
                elif field.endswith("W") and date(year, month, day).weekday() == 6:
                    day += -2 if day == length else 1
                ticks.append(to_ms(datetime(year, month, day, 9, tzinfo=UTC)))
    assert_ticks(parse_schedule(f"0 9 {field} * *", "UTC"), ticks, ticks[0] - 1, ticks[-1], random.Random(0))


def test_a_count_from_1970_is_exact_for_cron_strings_and_rules():
    end = to_ms(datetime(2030, 1, 1, tzinfo=UTC))
    weekdays = sum((day + 3) % 7 < 5 for day in range(end // DAY))
    for value in ("30 2 * * mon-fri", "FREQ=DAILY;BYDAY=MO,TU,WE,TH,FR;BYHOUR=9"):
        assert parse_schedule(value, "America/New_York").count(0, end, 0) == weekdays
    assert parse_schedule("* * * * * *", "Europe/Berlin").count(0, end, 0) == end // 1000


@pytest.mark.parametrize(
    ("value", "options", "per_week"),
    [
        (["0 9 * * *", "0 9,17 * * mon-fri"], {}, 12),
        ("0 9 * * *", {"exclude": "weekends"}, 5),
        ("10ms", {"exclude": "weekends"}, 5 * DAY // 10),
        ("0 9 * * *", {"exclude": "weekends", "if_excluded": "later"}, 5),
    ],
)
def test_a_long_count_of_a_combined_schedule_is_exact_for_a_catch_up_and_close_beyond(
    value, options, per_week
):
    schedule = parse_schedule(value, "UTC", **options)
    end = 3000 * 7 * DAY
    newest = list(islice(schedule.walk(end + 1, 0, -1), 1003))
    assert [schedule.count(tick, end, 0) for tick in newest[998:]] == [998, 999, 1000, 1001, 1002]
    counts = [schedule.count(end - weeks * 7 * DAY, end, 0) for weeks in (1, 50, 221, 1000, 3000)]
    assert counts[:2] == [per_week, 50 * per_week]
    assert counts == sorted(counts)
    assert counts[-1] == pytest.approx(3000 * per_week, rel=0.01)


@pytest.mark.parametrize(("field", "index"), [("1B", 0), ("3B", 2), ("21B", 20), ("LB", -1), ("L-2B", -3)])
@pytest.mark.parametrize("exclude", [[], ["holidays:US", "2030-03-01/2030-03-12"]])
def test_working_days_are_monday_to_friday_less_the_excluded_ones(field, index, exclude):
    closed = holidays.country_holidays("US")

    def is_off(day):
        return day.weekday() >= 5 or (
            exclude and (day in closed or date(2030, 3, 1) <= day <= date(2030, 3, 12))
        )

    ticks = []
    for year in range(2028, 2033):
        for month in range(1, 13):
            days = [date(year, month, day) for day in range(1, monthrange(year, month)[1] + 1)]
            working = [day for day in days if not is_off(day)]
            ticks += [
                first_instant(datetime.combine(day, time(9)), "Asia/Tokyo") for day in working[index:][:1]
            ]
    for value in (f"0 9 {field} * *", [f"0 9 {field} 1-6 *", f"0 9 {field} 7-12 *"]):
        for policy in ("skip", "earlier"):
            schedule = parse_schedule(value, "Asia/Tokyo", exclude=exclude, if_excluded=policy)
            assert_ticks(schedule, ticks, ticks[0] - 1, ticks[-1], random.Random(0))
            assert schedule.format == 3


@pytest.mark.parametrize(
    ("value", "day"),
    [
        ("0 9 * * fri", 7),
        ("0 9 4 1 mon-fri", 5),  # The 4th of January is a Saturday in other years.
        ("0 9,10 * * mon-fri", 7),
        ("FREQ=MONTHLY;BYDAY=1FR;BYHOUR=9", 7),
        (["0 9 * * fri", "0 9 * * thu"], 7),
        (["0 9 * * fri", "0 9 * * sun"], 5),
        ("every 7d from 2029-12-28T09:00Z", 7),
        ("every 8d from 2029-12-27T09:00Z", 5),
        ("2030-01-04T09:00Z", 7),
    ],
)
def test_a_schedule_that_never_ticks_on_a_weekend_is_never_moved_onto_one(value, day):
    schedule = parse_schedule(value, "UTC", exclude="2030-01-04", if_excluded="later")  # A Friday.
    assert from_ms(schedule.after(midnight(date(2030, 1, 4), "UTC"), 0)).day == day
    assert (schedule.exclude, schedule.format) == (("2030-01-04",), 2)


@pytest.mark.parametrize(
    ("value", "first_seen", "days", "row_format"),
    [
        (timedelta(days=7), "2029-12-28T09:00", [7, 11, 18], 3),
        (timedelta(days=14), "2029-12-21T09:00", [7, 18, 1], 3),
        (timedelta(hours=84), "2029-12-28T21:00", [1, 7, 8], 3),  # Tuesdays and Fridays.
        (timedelta(days=7), "2029-12-29T09:00", [5, 12, 19], 3),  # Its own Saturdays stay.
        ([timedelta(days=7), "0 9 * * fri"], "2029-12-26T09:00", [28, 2, 7], 3),
        ([timedelta(days=7), "0 9 * * fri"], "2029-12-30T09:00", [5, 6, 11], 3),
        (timedelta(days=8), "2029-12-27T09:00", [5, 12, 20], 2),
    ],
    ids=str,
)
def test_an_interval_without_a_start_spares_weekends_if_its_anchor_does(value, first_seen, days, row_format):
    spec = parse_schedule(value, "UTC", exclude="2030-01-04", if_excluded="later").spec  # A Friday.
    schedule, anchor = load_schedule(spec, "UTC"), to_ms(datetime.fromisoformat(first_seen + "Z"))
    ticks = list(islice(schedule.walk(anchor, anchor, 1), 3))
    assert ([from_ms(tick).day for tick in ticks], schedule.format) == (days, row_format)
    assert [schedule.latest(tick - 1, anchor) for tick in ticks[1:]] == ticks[:-1]
