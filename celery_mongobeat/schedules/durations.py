"""Durations, to and from text."""

import re
from datetime import timedelta
from fractions import Fraction
from functools import lru_cache

from .text import tidy

_SIZES = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_SPELLINGS = {
    "w": "w wk wks week weeks",
    "d": "d day days",
    "h": "h hr hrs hour hours",
    "m": "m min mins minute minutes",
    "s": "s sec secs second seconds",
    "ms": "ms msec msecs milli millis millisecond milliseconds",
}
_UNITS = {word: _SIZES[unit] for unit, words in _SPELLINGS.items() for word in words.split()}
_CALENDAR_UNITS = {"mo", "mos", "mon", "mons", "month", "months", "y", "yr", "yrs", "year", "years"}
_LONGEST = 36_500 * _SIZES["d"]

_NUMBER = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER}) ?([^\W\d_]+)(?:,? (?:and )?(?=[0-9.])|,(?=[0-9]))?", re.IGNORECASE)
_EXAMPLES = "such as '30s', '5 minutes' or '1h30m'"


def parse_duration(value: object) -> int:
    """Milliseconds, from seconds, a ``timedelta`` or text: 0 to 36,500 days."""
    exact: float
    if isinstance(value, str):
        exact = _read(tidy(value, "a duration"))
    elif isinstance(value, timedelta):
        exact = value / timedelta(milliseconds=1)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        exact = value * 1000
    else:
        raise ValueError(
            f"a duration is a number of seconds, a timedelta or text {_EXAMPLES}, not {type(value).__name__}"
        )
    if exact < 0:
        raise ValueError("a duration cannot be negative")
    if exact > _LONGEST:
        raise ValueError(f"the duration is too long: the limit is {format_duration(_LONGEST)} (100 years)")
    if exact != exact:
        raise ValueError("nan is not a duration: give a number of seconds")
    if 0 < exact < 1:
        raise ValueError("the duration is too short: the smallest step is 1ms")
    return round(exact)


def format_duration(ms: int) -> str:
    """The shortest exact text in days and smaller units, such as ``1h30m``."""
    if ms < 0:
        return "-" + format_duration(-ms)
    return _format(ms, ("d", "h", "m", "s", "ms"))


def format_in_hours(ms: int) -> str:
    """Like `format_duration`, but a day is ``24h``."""
    return _format(ms, ("h", "m", "s", "ms"))


def unit_size(word: str) -> int | None:
    """The milliseconds in a unit, such as ``min`` or ``hours``."""
    return _UNITS.get(word.lower())


def _format(ms: int, units: tuple[str, ...]) -> str:
    parts = []
    for unit in units:
        amount, ms = divmod(ms, _SIZES[unit])
        if amount:
            parts.append(f"{amount}{unit}")
    return "".join(parts) or "0s"


@lru_cache(maxsize=1024)
def _read(text: str) -> int:
    if re.fullmatch(_NUMBER, text):
        raise ValueError(f"{text!r} is ambiguous without a unit: write '{text}s', '{text}m' or '{text}h'")
    if re.match(r"- ?[0-9.]", text):
        raise ValueError(f"{text!r} is negative, which a duration cannot be")
    total = Fraction(0)
    seen: set[int] = set()
    position = 0
    while position < len(text) or not seen:
        part = _PART.match(text, position)
        if part is None:
            raise ValueError(f"{text!r} is not a duration: give each number a unit, {_EXAMPLES}")
        number, word = part.groups()
        # After a smaller unit than months, as in "1H30M", a capital M can only be minutes.
        if word == "M" and not seen:
            raise ValueError(
                f"{text!r} is ambiguous, as M may be minutes or months: write '{number}m' for minutes, "
                "or use a cron schedule such as '@monthly'"
            )
        size = _unit(word, text)
        if size in seen:
            raise ValueError(f"{text!r} has the unit {word!r} twice: give each unit once")
        seen.add(size)
        total += Fraction(number) * size
        position = part.end()
    if total.denominator != 1:
        raise ValueError(f"{text!r} is not a whole number of milliseconds: the smallest step is 1ms")
    return int(total)


def _unit(word: str, text: str) -> int:
    if word.lower() in _CALENDAR_UNITS:
        raise ValueError(
            f"{text!r} has no fixed length, as months and years vary: give days, "
            "or use a cron schedule such as '@monthly' or '0 0 1 */3 *'"
        )
    if word.lower() not in _UNITS:
        raise ValueError(f"{text!r} has the unknown unit {word!r}: use ms, s, m, h, d or w")
    return _UNITS[word.lower()]
