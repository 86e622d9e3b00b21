"""Schedules in English. The phrases come from parsed fields, so that they cannot contradict the ticks.

Users paste these words back. `phrases` must then read them to the same ticks, or refuse them.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from itertools import groupby

from .clock import changing_hours
from .instants import from_ms
from .pattern import Days, Pattern, is_even

# Not from `calendar`, whose names follow the locale.
WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905

#: The two things that a schedule can do with a time that the clocks skip or repeat.
KEEPING_PACE = "keeping pace when the clocks change"
JUST_ONCE = "just once when the clocks change"

_UNIT_MICROS = {"day": 86_400 * 10**6, "hour": 3600 * 10**6, "minute": 60 * 10**6, "second": 10**6}
MOST_TIMES_LISTED = 12


def sentence(phrase: str, zone_name: str | None = None) -> str:
    return phrase[0].upper() + phrase[1:] + (f" ({zone_name} time)" if zone_name else "")


def listed(items: Iterable[object], word: str = "and") -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} {word} {last}" if others else last


def ordinal(number: int) -> str:
    """`2nd`, and from the end `last` or `2nd to last`."""
    if number < 0:
        return "last" if number == -1 else f"{ordinal(-number)} to last"
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"


def ordinals(numbers: Iterable[int], word: str = "and") -> str:
    ordered = sorted(numbers)
    return listed(
        [*_ranges({n: ordinal(n) for n in ordered if n > 0}), *(ordinal(n) for n in ordered if n < 0)], word
    )


def weekdays(plain: Iterable[int], nth: Iterable[tuple[int, int]], within: str, word: str = "and") -> str:
    """Sunday is 0. `nth` has pairs of weekday and n, which count `within` the month or the year."""
    names = _ranges({(day - 1) % 7: WEEKDAYS[day] for day in plain})
    names += [f"the {ordinal(n)} {WEEKDAYS[day]} of the {within}" for day, n in nth]
    return listed(names, word)


def months(numbers: Iterable[int]) -> str:
    return listed(_ranges({number: MONTHS[number - 1] for number in numbers}))


def numbered(unit: str, numbers: Sequence[int]) -> str:
    return f"{unit}{'s' * (len(numbers) > 1)} {listed(_ranges({n: str(n) for n in numbers}))}"


def day(value: date) -> str:
    return f"{value.day} {MONTHS[value.month - 1]} {value.year}"


def moment(value: datetime) -> str:
    fraction = f".{value.microsecond // 1000:03}" if value.microsecond else ""
    time = _clock(value.hour, value.minute, value.second, with_seconds=bool(fraction))
    return f"{day(value)} at {time}{fraction}"


def instant(ms: int) -> str:
    return f"{moment(from_ms(ms))} UTC"


def joined(sentences: Iterable[str]) -> str:
    first, *others = sentences
    return "; and ".join([first, *(words[0].lower() + words[1:] for words in others)])


def every(micros: int) -> str:
    if micros < 10**6:
        return "every millisecond" if micros == 1000 else f"every {micros / 1000:g} milliseconds"
    days, rest = divmod(micros, _UNIT_MICROS["day"])
    if not rest:  # "Every day" would promise a time of day, and this moves when the clocks change.
        return "every 24 hours" if days == 1 else f"every {days} days of 24 hours"
    parts = []
    for unit, size in _UNIT_MICROS.items():
        amount, micros = divmod(micros, size)
        number = f"{amount}.{micros:06}".rstrip("0") if unit == "second" and micros else str(amount)
        if number != "0":
            parts.append(f"{number} {unit}{'s' * (number != '1')}")
    return "every " + (parts[0].removeprefix("1 ") if len(parts) == 1 else listed(parts))


def grid(ms: int) -> str:
    origin = "midnight UTC" if 86_400_000 % ms == 0 else instant(0)
    return f"{every(ms * 1000)}, counted from {origin}"


def on_the_clock(phrase: str) -> str:
    """By itself, "every 5 minutes" is an interval, which counts from the job's start."""
    if phrase == "every minute":
        return "every minute, on the minute"
    if match := re.fullmatch(r"every (?:\d+ )?(second|minute)s?", phrase):
        return f"{phrase}, starting on the {'hour' if match[1] == 'minute' else 'minute'}"
    return phrase


def cron(pattern: Pattern, zone_name: str) -> str:
    hours, minutes, seconds = pattern.hours, pattern.minutes, pattern.seconds
    if pattern.real_time and len(minutes) == len(seconds) == 1 and 3 < len(hours) < 24 and is_even(hours, 24):
        time = f"every {hours[1]} hours starting at {_clock(0, minutes[0], seconds[0])}"
    else:
        time = times(hours, minutes, seconds)
    remark = at_clock_changes(time, hours, minutes, pattern.real_time, zone_name)
    return on_the_clock(", ".join(filter(None, [on_days(pattern.days, time), remark])))


def on_days(days: Days, time: str) -> str:
    """The words for the times of day, followed by those for the days and the months."""
    in_month = _days(days) or "every day" * _is_list_of_times(time)
    in_months = f"in {months(days.months)}" if len(days.months) < 12 else ""
    return ", ".join(filter(None, [f"{time} {in_month}".strip(), in_months]))


def every_step(seconds: int) -> str:
    """People say `every 90 minutes`, where an interval's words have hours and minutes."""
    return (
        f"every {seconds // 60} minutes"
        if seconds > 60 and seconds % 3600 and not seconds % 60
        else every(seconds * 10**6)
    )


def time_of_day(time: int) -> str:
    return _clock(time // 3600, time // 60 % 60, time % 60)


def at_clock_changes(
    time: str, hours: Sequence[int], minutes: Sequence[int], real_time: bool, zone_name: str
) -> str:
    """Empty, unless the words for the times would read back to other ticks when the clocks change."""
    implied = not _is_list_of_times(time) and (is_even(hours, 24) or is_even(minutes, 60))
    if real_time == implied or changing_hours(zone_name).isdisjoint(hours):
        return ""
    return KEEPING_PACE if real_time else JUST_ONCE


def times(hours: Sequence[int], minutes: Sequence[int], seconds: Sequence[int]) -> str:
    """Every combination of these as a time of day."""
    hour_runs = _runs(hours)
    is_hourly = len(minutes) == len(seconds) == 1
    if is_hourly and len(hour_runs) == 1 and 3 < len(hours) < 24:
        first, last = (_clock(hour, minutes[0], seconds[0]) for hour in (hours[0], hours[-1]))
        return f"every hour from {first} to {last}"
    is_few = len(hours) * len(minutes) * len(seconds) <= (MOST_TIMES_LISTED if is_hourly else 4)
    if is_few or (is_hourly and any(len(run) == 1 for run in hour_runs)):
        return "at " + listed(_clock(h, m, s) for h in hours for m in minutes for s in seconds)
    if tuple(seconds) == (0,):
        pace = _pace("minute", minutes)
        phrase = pace or f"at {numbered('minute', minutes)} of every hour"
    else:
        pace = _pace("second", seconds)
        phrase = pace or f"at {numbered('second', seconds)}"
        if len(minutes) < 60:
            phrase += f" {'in' if pace else 'of'} {numbered('minute', minutes)} of every hour"
        elif not pace:
            phrase += " of every minute"
    if len(hours) == 24:
        return phrase
    if pace and len(hour_runs) == len(hours) and len(_runs(minutes)) == 1:
        phrase = pace  # The spans name the minutes.
    spans = []
    for run in hour_runs:
        first = _clock(run[0], minutes[0], seconds[0], with_seconds=len(seconds) > 1)
        spans.append(f"from {first} to {_clock(run[-1], minutes[-1], seconds[-1])}")
    return f"{phrase} {listed(spans)}"


def _is_list_of_times(phrase: str) -> bool:
    return phrase.removeprefix("at ")[:1].isdigit()


def _days(days: Days) -> str:
    """Empty if every day of a month matches."""
    any_date, any_weekday = set(days.monthdays) >= set(range(1, 32)), len(days.weekdays) == 7
    if (any_date or any_weekday) if days.either else (any_date and any_weekday):
        return ""
    if any_date:
        return f"on {weekdays(days.weekdays, days.nth_weekdays, 'month')}"
    left_out = set(range(-31, 0)).difference(days.monthdays)
    is_only_from_end = len(left_out) + len(days.monthdays) == 31 and not days.either
    if 0 < len(left_out) < 15 and is_only_from_end and not (days.nearest_workdays or days.working_days):
        base = "every day" if any_weekday else f"on {weekdays(days.weekdays, days.nth_weekdays, 'month')}"
        return f"{base} except the {ordinals(left_out)} day of the month"
    dates = [f"the {ordinals(days.monthdays)} day"] if days.monthdays else []
    dates += [
        {1: "the first weekday", -1: "the last weekday"}.get(
            n, f"the weekday nearest to the {ordinal(n)} day"
        )
        for n in days.nearest_workdays
    ]
    dates += [f"the {ordinal(n)} working day" for n in sorted(days.working_days, key=lambda n: (n < 0, n))]
    by_date = f"on {listed(dates)} of the month"
    if any_weekday:
        return by_date
    if days.either:
        return f"{by_date}, and also on {weekdays(days.weekdays, days.nth_weekdays, 'month')}"
    return f"{by_date}, if that is {weekdays(days.weekdays, days.nth_weekdays, 'month', 'or')}"


def _pace(unit: str, values: Sequence[int]) -> str | None:
    """`every 5 minutes`, if the gap is the same all round the dial."""
    if not is_even(values, 60):
        return None
    return f"every {unit}" if values[1] == 1 else f"every {values[1]} {unit}s"


def _clock(hour: int, minute: int, second: int, *, with_seconds: bool = False) -> str:
    return f"{hour:02}:{minute:02}" + (f":{second:02}" if second or with_seconds else "")


def _runs(numbers: Iterable[int]) -> list[list[int]]:
    groups = groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0])
    return [[number for _, number in pairs] for _, pairs in groups]


def _ranges(names: dict[int, str]) -> list[str]:
    """The names in the order of their numbers, with three or more in a row as a range."""
    result = []
    for run in _runs(names):
        result += [names[n] for n in run] if len(run) < 3 else [f"{names[run[0]]} to {names[run[-1]]}"]
    return result
