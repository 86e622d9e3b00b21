"""Cron strings as users write them, in the stored notation of `expression.py`.

Five fields mean the same everywhere. Other schedulers add a sixth or a seventh, each in its own place, so
such a string is taken only if that leaves no doubt.
"""

import re
from typing import NamedTuple

from . import english
from .expression import parse_expression, split_fields

_SUFFIX = re.compile(r"(.*?) sec(?:ond)?s? ?= ?(.*)", re.IGNORECASE)
_YEARS = re.compile(r"\*(?:/[0-9]+)?|(?:19[7-9][0-9]|2[01][0-9]{2})(?:[-,/][0-9]+)*")
_NUMBERED_WEEKDAY = re.compile(r"(?<![#/0-9])[0-9]")  # A digit after `#` or `/` is no weekday.


class _Reading(NamedTuple):
    """One way to tell which field is which."""

    name: str
    five: list[str]
    seconds: str | None = None
    years: str = "*"

    @property
    def stored(self) -> str:
        return " ".join([*self.five, *filter(None, [self.seconds])])


def read_cron(text: str, prefix: str, *, seconds_last: bool) -> str:
    """The stored notation. A rewrite gets the `prefix` that named its zone.

    With `seconds_last`, six fields are known to be in it already.
    """
    if match := _SUFFIX.fullmatch(text):
        five, seconds = split_fields(match[1]), split_fields(match[2])
        if len(five) != 5 or len(seconds) != 1:
            raise ValueError(f"in {text!r}, seconds= must follow five fields, as in '0 9 * * mon seconds=30'")
        return parse_expression(" ".join(five + seconds))[0]
    fields = split_fields(text)
    if seconds_last or len(fields) not in (6, 7) or text.startswith("@"):
        return parse_expression(text)[0]
    valid = _valid_readings(text, fields)
    choices = [each for reading in valid for each in _weekday_counts(reading)]
    if choices != valid or len(set(map(_meaning, choices))) > 1:
        what = f"read {len(fields)} fields" if len(valid) > 1 else "number the weekdays"
        offers = "; ".join(f"{each.name}, write {_rewrite(each, prefix)}" for each in choices)
        raise ValueError(f"{text!r} is ambiguous, as schedulers {what} differently: {offers}")
    if valid[0].years != "*":
        raise ValueError(
            f"{text!r} names years, which a cron string cannot: write {_rewrite(valid[0], prefix)}"
        )
    return parse_expression(valid[0].stored)[0]


def plain_spelling(stored: str) -> str:
    """Five fields, and the seconds as a suffix."""
    fields = stored.split()
    return f"{' '.join(fields[:5])} seconds={fields[5]}" if len(fields) == 6 else stored


def _valid_readings(text: str, fields: list[str]) -> list[_Reading]:
    """Seconds last comes first, so that a string on which all agree is stored as it always was."""
    years = fields[6] if len(fields) == 7 else "*"
    first = None if fields[0] == "0" else fields[0]
    readings = [
        _Reading(
            "for the seconds last" if len(fields) == 6 else "for the seconds sixth",
            fields[:5],
            fields[5],
            years,
        ),
        _Reading("for the seconds first (Spring, Quartz)", fields[1:6], first, years),
    ]
    # AWS wants `?` in one day field. People write `*` for it, but with that in both, nothing speaks of AWS.
    days = {fields[2], fields[4]}
    if len(fields) == 6 and days & {"?", "*"} and days != {"*"} and _YEARS.fullmatch(fields[5]):
        readings.append(_Reading("for the year last (AWS)", fields[:5], None, fields[5]))
    faults = list(map(_fault, readings))
    if all(faults):
        causes = "; ".join(f"{each.name}, {fault}" for each, fault in zip(readings, faults, strict=True))
        raise ValueError(
            f"{text!r} has {len(fields)} fields, and no reading of them is valid ({causes}): "
            "write five fields, and the seconds as in '0 9 * * mon seconds=30'"
        )
    return [each for each, fault in zip(readings, faults, strict=True) if not fault]


def _fault(reading: _Reading) -> str | None:
    if not _YEARS.fullmatch(reading.years):
        return f"{reading.years!r} is not a valid year"
    try:
        pattern = parse_expression(reading.stored)[1]
    except ValueError as error:
        return str(error).removeprefix(f"in {reading.stored!r}, ").partition(":")[0]
    return None if pattern.mean_gap() else "none of its months has such a day"


def _weekday_counts(reading: _Reading) -> list[_Reading]:
    """`?` comes from Quartz and AWS, where Sunday is 1. Spring takes it too, and there Monday is 1."""
    *others, weekday = reading.five
    if "?" not in others or not _NUMBERED_WEEKDAY.search(weekday):
        return [reading]
    counts = []
    for sunday, name in ((1, "Sunday as 1 (Quartz, AWS)"), (0, "Monday as 1")):
        if sunday == 0 or "0" not in _NUMBERED_WEEKDAY.findall(weekday):
            counts.append(
                reading._replace(name=f"{reading.name} and {name}", five=[*others, _named(weekday, sunday)])
            )
    return counts


def _named(weekday: str, sunday: int) -> str:
    weekday = re.sub(r"\bl([0-9])", r"\1l", weekday.replace("0-7", "0-6"))
    return _NUMBERED_WEEKDAY.sub(
        lambda digit: english.WEEKDAYS[(int(digit[0]) - sunday) % 7][:3].lower(), weekday
    )


def _meaning(reading: _Reading) -> object:
    pattern = parse_expression(reading.stored)[1]
    return pattern.days, pattern.hours, pattern.minutes, pattern.seconds, reading.years


def _rewrite(reading: _Reading, prefix: str) -> str:
    text = repr(prefix + plain_spelling(parse_expression(reading.stored)[0]))
    if reading.years == "*":
        return text
    if match := re.fullmatch(r"([0-9]{4})(?:-([0-9]{4}))?", reading.years):
        return f"{text} with start_at {match[1]}-01-01 and end_at {match[2] or match[1]}-12-31"
    return f"{text} with start_at and end_at, in one job for each run of years"
