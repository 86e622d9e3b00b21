"""The parts of a phrase that say when in a day: times, steps, windows, and minutes past the hour.

A time is seconds since midnight. Each reader gives None if the cursor is not at its part.
"""

import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import NamedTuple

from ..durations import unit_size
from ..instants import to_ms
from ..offsets import DAY
from .tokens import MONTHS, WEEKDAYS, Misread, TokenStream

HOUR = 3600
DAY_PARTS = ("morning", "afternoon", "evening", "night")

_NOON = 12 * HOUR
_CLOCK = r"([0-9]{1,2})(?:[:.]([0-9]{2})(?::([0-9]{2}))?|([0-9]{2}))?(am|pm)?"
_UNITS = ("millisecond", "sec", "second", "minute", "hour", "day", "week", "d", "w")
_AFTER_AN_ORDINAL = ("day", "weekday", "weekend", "working", "week", "month", "year", "to", "last", "of")
_FRACTIONS = {"half": 30, "a quarter": 15, "quarter": 15}
#: The hours that each part of the day can mean.
_HOURS_OF = {
    "morning": range(12),
    "afternoon": range(12, 19),
    "evening": range(16, 24),
    "night": (*range(18, 24), *range(6)),
}


class Clock(NamedTuple):
    """A time of day as it was written."""

    time: int
    typed: str
    #: Whether it could as well be twelve hours away, as `9` and `9:30` could, and `09:30` and `9pm` not.
    is_open: bool = False
    has_minutes: bool = False
    has_am_or_pm: bool = False
    day_part: str | None = None


class Window(NamedTuple):
    """With both its ends. One that crosses midnight ends a day or more after 0."""

    start: int
    end: int


class Marks(NamedTuple):
    """Where in each hour, or in each minute."""

    minutes: frozenset[int] | None = None
    seconds: frozenset[int] | None = None
    #: Whether the words named the hour or the minute as what repeats, as in `at 20 past every hour`.
    step: int | None = None


def read_times(tokens: TokenStream) -> list[Clock] | None:
    is_announced = bool(tokens.take("at"))
    clocks = tokens.listed(_clock, "at")
    # Without "at", a number by itself is no time.
    if not clocks or not (is_announced or clocks[-1].has_minutes or clocks[-1].has_am_or_pm):
        return None
    return clocks


def times_of(clocks: list[Clock], day_part: str | None) -> set[int]:
    """`day_part` is one that the phrase names elsewhere, as in `every evening at 7`."""
    has_24_hours = any(
        not clock.is_open and not clock.has_am_or_pm and clock.time >= 13 * HOUR for clock in clocks
    )
    has_12_hours = any(clock.typed.endswith(("am", "pm")) for clock in clocks)
    times = set()
    for clock in clocks:
        if part := clock.day_part or day_part:
            times.add(_in_part(clock, part))
        elif clock.is_open and (has_12_hours or not (clock.has_minutes or has_24_hours)):
            raise _open(clock)
        elif clock.time == DAY:
            raise Misread(f"{clock.typed!r} may be the start of a day or its end", "every day at 00:00")
        else:
            times.add(clock.time)
    return times


def read_windows(tokens: TokenStream) -> list[Window] | None:
    return tokens.listed(_window) or None


def read_start(tokens: TokenStream) -> Clock | Marks | None:
    """`starting at midnight`, `starting at :05`."""
    if not tokens.take("starting", "beginning", "from"):
        return None
    tokens.take("at", "from")
    return tokens.attempt(read_marks) or _clock(tokens)


def read_step(tokens: TokenStream) -> Fraction | None:
    """`every 15 minutes`, in seconds. `every day` and `every week` are no steps: they name days."""
    if word := tokens.take("half hourly", "quarter hourly", "hourly", "minutely"):
        return Fraction({"half hourly": 1800, "quarter hourly": 900, "hourly": HOUR, "minutely": 60}[word])
    if not tokens.take("once every", "every"):
        return None
    if tokens.take("half hour", "half an hour"):
        return Fraction(1800)
    if tokens.take("quarter hour", "quarter of an hour"):
        return Fraction(900)
    if tokens.take("other hour", "second hour", "2nd hour"):
        return Fraction(2 * HOUR)
    if tokens.peek() == "second" and _continues_ordinal(tokens):
        return None
    unit = tokens.take("millisecond", "second", "minute", "hour")
    if unit and tokens.take("and a half"):
        return _seconds_in(unit) * 3 / 2
    lengths = [_seconds_in(unit)] if unit else []
    while (length := tokens.attempt(_next_length if lengths else _length)) is not None:
        lengths.append(length)
    return sum(lengths, Fraction()) if lengths else None


def read_marks(tokens: TokenStream) -> Marks | None:
    """`at :15 and :45`, `at 20 past`, `on the hour`, `at second 30 of minutes 0 to 5 of every hour`."""
    if tokens.take("on the minute"):
        return Marks(seconds=frozenset([0]))
    tokens.take("at", "in", "on")
    seconds = tokens.attempt(lambda each: _numbered(each, "second", "sec"))
    if seconds is not None:
        if tokens.take("of every minute", "of the minute", "past every minute"):
            return Marks(seconds=seconds, step=60)
        if tokens.peek() != "of" or tokens.peek(1) != "minute":
            return Marks(seconds=seconds)
        tokens.take("of")
    minutes = tokens.attempt(lambda each: _numbered(each, "minute"))
    if minutes is None:
        groups = tokens.listed(_past_the_hour, "at", "on")
        if not groups:
            return None
        minutes = frozenset().union(*groups)
    repeats = (
        tokens.take("of every hour", "every hour") or tokens.take("of the hour") or tokens.peek(-1) == "hour"
    )
    return Marks(minutes, seconds, HOUR if repeats else None)


def read_instant(tokens: TokenStream) -> int | None:
    """`14 January 2030 at 09:00`, as if in UTC. It is how a schedule's own words name an instant."""
    start, day = tokens.position, tokens.number()
    month, year = tokens.take(*MONTHS), tokens.number()
    time = tokens.take("at") and tokens.match(r"([0-9]{2}):([0-9]{2})(?::([0-9]{2})(?:\.([0-9]{3}))?)?")
    if not (day and month and year and time):
        return None
    hour, minute, second, ms = (int(each or 0) for each in time.groups())
    try:
        written = datetime(year, MONTHS.index(month) + 1, day, hour, minute, second, tzinfo=UTC)
    except ValueError:
        raise Misread(f"{tokens.typed(start)!r} is not a real time", "2030-01-07T09:00Z") from None
    return to_ms(written + timedelta(milliseconds=ms))


def _clock(tokens: TokenStream) -> Clock | None:
    start = tokens.position
    shift = tokens.attempt(_past_or_to) or 0
    if word := tokens.take("noon", "12 noon", "12:00 noon", "midnight", "12 midnight", "12:00 midnight"):
        time = (_NOON if word.endswith("noon") else 0) + shift
        return Clock(time % DAY, tokens.typed(start), has_am_or_pm=True)
    if re.fullmatch("20[2-9][0-9]", tokens.peek()) and tokens.peek(-1) != "at":  # It is more likely a year.
        return None
    match = tokens.match(_CLOCK)
    if match is None or _counts_something(tokens, is_bare=match[0].isdigit()):
        return None
    hour, minute, second, half = int(match[1]), int(match[2] or match[4] or 0), int(match[3] or 0), match[5]
    tokens.take("oclock")
    half = half or tokens.take("am", "pm")
    is_end_of_day = (hour, minute, second, half) == (24, 0, 0, None)
    if minute > 59 or second > 59 or not (1 <= hour <= 12 if half else hour < 24 or is_end_of_day):
        raise Misread(
            f"{tokens.typed(start)!r} is not a time of day", "every day at 9am", "every day at 21:30"
        )
    is_open = not half and 1 <= hour <= 12 and not match[1].startswith("0")
    if half:
        hour = hour % 12 + 12 * (half == "pm")
    typed = tokens.typed(start)
    part = tokens.take(*(f"in the {part}" for part in DAY_PARTS), "at night")
    time = hour * HOUR + minute * 60 + second + shift
    has_minutes = bool(match[2] or match[4]) and "." not in match[0]
    return Clock(
        time if time == DAY else time % DAY,
        typed,
        is_open,
        has_minutes,
        bool(half),
        part and part.split()[-1],
    )


def _counts_something(tokens: TokenStream, *, is_bare: bool) -> bool:
    """Whether the number before the cursor is that of `15 minutes`, `20 past` or `6 April`."""
    return is_bare and tokens.peek() in ("past", "times", *_UNITS, *MONTHS)


def _past_or_to(tokens: TokenStream) -> int | None:
    """The start of `half past nine` or of `10 minutes to noon`, as the seconds to add."""
    word = tokens.take(*_FRACTIONS)
    minutes = _FRACTIONS[word] if word else tokens.number()
    has_unit = word or tokens.take("minute")
    # Without a unit, "9 to 5" is a window.
    way = tokens.take("past", "after", *["to", "before"] * bool(has_unit))
    if minutes is None or minutes > 59 or way is None:
        return None
    return 60 * minutes * (1 if way in ("past", "after") else -1)


def _in_part(clock: Clock, part: str) -> int:
    for time in (clock.time, (clock.time + _NOON) % DAY)[: 1 + clock.is_open]:
        if time // HOUR in _HOURS_OF[part]:
            return time
    raise Misread(f"{clock.typed!r} is not in the {part}", "every morning at 7", "every day at 7pm")


def _open(clock: Clock) -> Misread:
    hour, minute = clock.time // HOUR % 12 or 12, clock.time // 60 % 60
    time = f"{hour}:{minute:02}" if minute else str(hour)
    return Misread(f"{clock.typed!r} may be am or pm", f"every day at {time}am", f"every day at {time}pm")


def _window(tokens: TokenStream) -> Window | None:
    begin = tokens.position
    opening = tokens.take("from", "between", "starting at", "starting from")
    first = _clock(tokens)
    if first is None or not tokens.take("to", *["and"] * (opening == "between")):
        return None
    last = _clock(tokens)
    if last is None or not (opening or last.has_minutes or last.has_am_or_pm):
        return None
    start, end = _ends(_in_own_part(first), _in_own_part(last))
    if start in (end, DAY):
        raise Misread(f"{tokens.typed(begin)!r} ends where it starts", "every 15 minutes from 9am to 5pm")
    return Window(start, end if end > start else end + DAY)


def _in_own_part(clock: Clock) -> Clock:
    if clock.day_part is None:
        return clock
    return clock._replace(time=_in_part(clock, clock.day_part), is_open=False, has_am_or_pm=True)


def _ends(first: Clock, last: Clock) -> tuple[int, int]:
    start, end = first.time, last.time or DAY * (first.time > 0)
    if first.is_open and last.has_am_or_pm:
        # "9 to 5pm" starts at 9am, and "1 to 5pm" at 1pm. "8 to 10pm" may start at either.
        earlier = [time for time in (start % _NOON, start % _NOON + _NOON) if time < end]
        if not earlier or (len(earlier) > 1 and earlier[0] >= 6 * HOUR):
            raise _open(first)
        return earlier[-1], end
    is_on_12_hours = first.has_am_or_pm or (first.is_open and not last.has_minutes)
    # "9:00 to 5:00" is more likely a day's work than twenty hours.
    if last.is_open and (is_on_12_hours or end < start < 13 * HOUR):
        raise _open(last)
    return start, end


def _continues_ordinal(tokens: TokenStream) -> bool:
    """Whether "second" at the cursor is that of `every second Tuesday`."""
    after = tokens.peek(1)
    if after in (",", "and"):
        return tokens.peek(2) in ("3rd", "4th", "5th", "last")
    return after in WEEKDAYS or after in _AFTER_AN_ORDINAL


def _seconds_in(unit: str) -> Fraction:
    return Fraction(unit_size(unit) or 0, 1000)


def _length(tokens: TokenStream) -> Fraction | None:
    amount = tokens.match(r"[0-9]{1,9}(?:\.[0-9]{1,9})?")
    unit = tokens.take(*_UNITS)
    if amount is None or unit is None:
        return None
    if unit == "day":
        tokens.take("of 24 hour")
    return Fraction(amount[0]) * _seconds_in(unit)


def _next_length(tokens: TokenStream) -> Fraction | None:
    tokens.take("and", ",")
    length = _length(tokens)
    return None if tokens.peek() in ("past", "after") else length


def _numbered(tokens: TokenStream, *units: str) -> frozenset[int] | None:
    """`minutes 0, 5 to 10 and 30`."""

    def run(each: TokenStream) -> range | None:
        first = each.number()
        last = each.number() if each.take("to") else first
        return None if first is None or last is None or last < first else range(_mark(first), _mark(last) + 1)

    runs = tokens.listed(run) if tokens.take(*units) else []
    return frozenset().union(*runs) if runs else None


def _past_the_hour(tokens: TokenStream) -> set[int] | None:
    if match := tokens.match(":([0-9]{2})"):
        tokens.take("past the hour", "past every hour", "past")
        return {_mark(int(match[1]))}
    if tokens.take(
        "the top of the hour", "the top of every hour", "top of every hour", "top of the hour", "the hour"
    ):
        return {0}
    if tokens.take("the half hour", "half hour"):
        return {30}

    def amount(each: TokenStream) -> int | None:
        word = each.take(*_FRACTIONS)
        return _FRACTIONS[word] if word else each.number()

    amounts = tokens.listed(amount)
    is_fraction = tokens.peek(-1) == "quarter"
    tokens.take("minute")
    way = tokens.take("past", "after", "to", "before")
    names_hour = tokens.take("the hour", "every hour")
    is_of_a_time = not names_hour and tokens.attempt(_clock) is not None
    if not amounts or way is None or is_of_a_time or not (way == "past" or names_hour or is_fraction):
        return None
    return {_mark(each) if way in ("past", "after") else -_mark(each) % 60 for each in amounts}


def _mark(number: int) -> int:
    if number > 59:
        raise Misread(f"'{number}' is not from 0 to 59", "every hour at :15 and :45")
    return number
