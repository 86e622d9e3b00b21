"""Cron expressions, from text to a pattern and back.

croniter expands the fields. Each term is checked here first, so that an error names its field, and
is rewritten where croniter's reading is not cron's or differs between its versions.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from croniter import croniter

from .pattern import LAST_ONE, MOST_WORKING_DAYS, Days, Pattern

_SHORTCUTS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"


class Field(NamedTuple):
    position: int
    label: str
    low: int
    high: int
    names: str = ""

    @property
    def size(self) -> int:
        return self.high - self.low + 1


MINUTE = Field(0, "minute", 0, 59)
HOUR = Field(1, "hour", 0, 23)
MONTHDAY = Field(2, "day of month", 1, 31)
MONTH = Field(3, "month", 1, 12, _MONTHS)
WEEKDAY = Field(4, "day of week", 0, 6, _WEEKDAYS)
SECOND = Field(5, "second", 0, 59)
FIELDS = (MINUTE, HOUR, MONTHDAY, MONTH, WEEKDAY, SECOND)

_TERM = re.compile(r"(?:\*|(?P<start>[a-z0-9]+)(?:-(?P<end>[a-z0-9]+))?)(?:/(?P<step>[0-9]+))?")
_NTH = re.compile(r"(?P<day>[a-z0-9]+)#(?P<n>[0-9]+)|(?P<before>[a-z0-9]+)#?l|l(?P<behind>[0-9])")
_FROM_END_OR_NEAREST = re.compile(r"l(?:-(?P<back>[0-9]+))?[wb]?|(?P<day>[0-9]+)[wb]")


class _Parsed(NamedTuple):
    text: str
    values: tuple[int, ...]
    nth_weekdays: tuple[tuple[int, int], ...]
    nearest_workdays: tuple[int, ...]
    working_days: tuple[int, ...]


def parse_expression(text: str) -> tuple[str, Pattern]:
    """The normal spelling of a cron string or shortcut, and its pattern.

    This is the stored notation, in which a sixth field is the seconds. `dialects.py` reads what users write.
    """
    words = split_fields(text)
    if (lowered := " ".join(words)).startswith("@"):
        if lowered not in _SHORTCUTS:
            raise ValueError(f"unknown shortcut {text!r}: use one of {', '.join(_SHORTCUTS)}, or '@every 5m'")
        return lowered, parse_expression(_SHORTCUTS[lowered])[1]
    if len(words) not in (5, 6):
        raise ValueError(
            f"{text!r} has {len(words)} field{'s' * (len(words) != 1)}, and a cron expression has 5 "
            "(minute, hour, day of month, month, day of week), which 'seconds=30' may follow"
        )
    try:
        parsed = [_parse_field(field, word) for field, word in zip(FIELDS, words, strict=False)]
    except ValueError as error:
        raise ValueError(f"in {text!r}, {error}") from None
    minute, hour, monthday, month, weekday = parsed[:5]
    either = monthday.text != "*" and weekday.text != "*"
    pattern = Pattern(
        Days(
            month.values,
            monthday.values,
            weekday.values,
            weekday.nth_weekdays,
            either,
            monthday.nearest_workdays,
            monthday.working_days,
        ),
        hour.values,
        minute.values,
        parsed[5].values if len(parsed) == 6 else (0,),
        real_time=minute.text.startswith("*") or hour.text.startswith("*"),
    )
    return " ".join(each.text for each in parsed), pattern


def split_fields(text: str) -> list[str]:
    return re.sub(" ?, ?", ",", text.lower()).split()


def write_field(field: Field, values: Iterable[int], *, star: bool) -> str:
    """One spelling for a set of values, which Celery reads too. With ``star`` it starts with ``*``."""
    rest = set(values)
    terms = []
    if star:
        for step in range(1, field.size + 1):
            stepped = range(field.low, field.high + 1, step)
            if rest.issuperset(stepped):
                terms.append("*" if step == 1 else f"*/{step}")
                rest.difference_update(stepped)
                break
    for _, pairs in groupby(enumerate(sorted(rest)), key=lambda pair: pair[1] - pair[0]):
        run = [str(value) for _, value in pairs]
        terms += run if len(run) < 3 else [f"{run[0]}-{run[-1]}"]
    return ",".join(terms)


@lru_cache(maxsize=4096)
def _parse_field(field: Field, word: str) -> _Parsed:
    if word == "?" and field in (MONTHDAY, WEEKDAY):
        word = "*"
    texts, plain = [], []
    values: set[int] = set()
    nearest_workdays: set[int] = set()
    working_days: set[int] = set()
    nth_weekdays = set()
    for term in word.split(","):
        # croniter gets neither of these: it cannot mix "#" with plain weekdays or with a day of month.
        if field is MONTHDAY and (match := _FROM_END_OR_NEAREST.fullmatch(term)):
            text, day = _value(field, match["day"]) if match["day"] else _from_end(int(match["back"] or 0))
            suffix = term[-1].upper() if term[-1] in "wb" else ""
            if suffix == "B" and abs(day) > MOST_WORKING_DAYS:
                raise ValueError(
                    f"{term!r} never comes: a month has {MOST_WORKING_DAYS} working days at most"
                )
            texts.append(text + suffix)
            {"": values, "W": nearest_workdays, "B": working_days}[suffix].add(day)
        elif field is WEEKDAY and (match := _NTH.fullmatch(term)):
            name, weekday = _value(field, match["day"] or match["before"] or match["behind"])
            n = int(match["n"] or LAST_ONE)
            if n == 0 or n > 5:
                raise ValueError(f"{term!r} asks for week {n} of the month: use #1 to #5")
            texts.append(f"{name}L" if n == LAST_ONE else f"{name}#{n}")
            nth_weekdays.add((weekday % 7, n))
        else:
            text, rewritten = _rewrite(field, term)
            texts.append(text)
            plain.append(rewritten)
    if plain:
        values.update(_expand(field, ",".join(plain)))
    return _Parsed(
        ",".join(texts),
        tuple(sorted(values)),
        tuple(sorted(nth_weekdays)),
        tuple(sorted(nearest_workdays)),
        tuple(sorted(working_days)),
    )


def _from_end(days_back: int) -> tuple[str, int]:
    if days_back > 30:
        raise ValueError(f"'L-{days_back}' is before the first day of any month: use L-1 to L-30")
    return f"L-{days_back}" if days_back else "L", LAST_ONE - days_back


def _rewrite(field: Field, term: str) -> tuple[str, str]:
    """A term's normal spelling, and the spelling that every croniter reads as cron does."""
    if re.fullmatch(r"[rh](\(.*\))?(/.*)?", term):
        raise ValueError(
            f"the {field.label} {term!r} is random or hashed, which is not supported: "
            "give a fixed value, and spread the load with the jitter option"
        )
    match = _TERM.fullmatch(term)
    if match is None:
        raise ValueError(f"{term!r} is not a valid {field.label}: use *, a value, a-b, */n or a list of them")
    text, start, end = "*", field.low, field.high
    if match["start"]:
        text, start = _value(field, match["start"])
        if field is MONTHDAY and match["end"] == "l":
            text += "-L"
        elif match["end"]:
            name, end = _value(field, match["end"])
            text += f"-{name}"
        elif not match["step"]:
            end = start
    step = int(match["step"] or 1)
    if not 1 <= step <= field.size:
        raise ValueError(
            f"the step in {term!r} must be 1 to {field.size}, as it counts within the {field.label} field: "
            "for a longer gap, use a duration such as '90m'"
        )
    if match["step"]:
        text += f"/{step}"
    if start < end <= field.high:
        return text, f"{start}-{end}/{step}"
    # To croniter, equal ends mean every value, and its versions step differently through a range that wraps.
    if end < start:
        end += field.size
    listed = ((value - field.low) % field.size + field.low for value in range(start, end + 1, step))
    return text, ",".join(map(str, listed))


def _value(field: Field, word: str) -> tuple[str, int]:
    """The normal spelling and the number of one value. Sunday may be 7."""
    high = 7 if field is WEEKDAY else field.high
    if word.isdigit() and field.low <= int(word) <= high:
        return str(int(word)), int(word)
    names = field.names.split()
    for number, name in enumerate(names, field.low):
        if len(word) >= 3 and name.startswith(word):
            return name[:3], number
    or_name = f" or a name such as {names[1][:3]}" if names else ""
    raise ValueError(f"{word!r} is not a valid {field.label}: use {field.low} to {high}{or_name}")


def _expand(field: Field, word: str) -> Iterable[int]:
    words = ["*"] * len(FIELDS)
    words[field.position] = word
    values = croniter.expand(" ".join(words))[0][field.position]
    return range(field.low, field.high + 1) if "*" in values else map(int, values)
