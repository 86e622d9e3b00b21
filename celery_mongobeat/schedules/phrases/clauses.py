"""A sentence as clauses, each with its own days and times. Their parts may come in any order."""

from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from .. import english
from ..offsets import DAY
from .days import ListedDays, read_days, read_months, read_ordinals
from .terms import Term
from .times import (
    DAY_PARTS,
    Clock,
    Marks,
    Window,
    read_instant,
    read_marks,
    read_start,
    read_step,
    read_times,
    read_windows,
)
from .tokens import MONTHS, WEEKDAYS, Misread, TokenStream
from .unknown import unknown_word

_PERIODS = {"daily": "day", "weekly": "week", "monthly": "month", "quarterly": "quarter", "yearly": "year"}
_COUNTS = {"once": 1, "twice": 2, "thrice": 3}


class Frequency(NamedTuple):
    """`every week`, `monthly`, `twice a day`."""

    period: str
    times: int | None = None


class Origin(NamedTuple):
    """An instant in UTC: a "one-off", the "first" tick of an interval, or where a "grid" is counted from."""

    kind: str
    instant: int


@dataclass
class Clause:
    """Each field is one part of the phrase, or None."""

    times: list[Clock] | None = None
    step: Fraction | None = None
    marks: Marks | None = None
    start: Clock | Marks | None = None
    windows: list[Window] | None = None
    day_part: str | None = None
    repeat: Frequency | None = None
    days: list[ListedDays] | None = None
    months: frozenset[int] | None = None
    except_days: list[ListedDays] | None = None
    except_times: list[Clock] | list[Window] | None = None
    positions: list[int] | None = None
    keeps_pace: bool | None = None
    origin: Origin | None = None
    #: For each part, what the user wrote, in the order in which it came.
    typed: dict[str, str] = field(default_factory=dict)

    @property
    def has_days(self) -> bool:
        return bool(self.days or self.repeat or self.day_part)

    @property
    def is_complete(self) -> bool:
        is_hourly = self.marks and (self.marks.step or self.repeat)
        return bool(self.step or is_hourly or (self.times and self.has_days))


def read_clauses(tokens: TokenStream, zone_name: str | None) -> list[Clause]:
    clauses = [Clause()]
    tokens.take("run", "runs", "repeat")
    while not tokens.is_at_end:
        has_comma = tokens.take(",", ":")
        if clauses[-1].is_complete and tokens.take("and also", "and"):
            clauses.append(Clause())
        start = tokens.position
        part, value = _read_part(tokens, zone_name)
        if rival := _rival(clauses[-1], part, value):
            if not (has_comma and clauses[-1].is_complete):
                problem = f"{tokens.typed(start)!r} does not go with {clauses[-1].typed[rival]!r}"
                raise Misread(problem, "mondays at 9am and fridays at 5pm")
            clauses.append(Clause())
        setattr(clauses[-1], part, value)
        clauses[-1].typed[part] = tokens.typed(start)
        # "Every evening" and "nightly" say how often, and also which half of the day an hour is in.
        if part == "repeat" and (word := tokens.peek(-1).removesuffix("ly")) in DAY_PARTS:
            clauses[-1].day_part = word
    return clauses


def _read_part(tokens: TokenStream, zone_name: str | None) -> tuple[str, object]:
    readers: list[tuple[str, Callable[[TokenStream], object]]] = [
        ("origin", lambda each: _origin(each) if zone_name == "UTC" else None),
        ("keeps_pace", _at_clock_changes),
        ("positions", _positions),
        ("except_times", lambda each: _except(each) and (each.attempt(read_windows) or read_times(each))),
        ("except_days", lambda each: _except(each) and _excepted_days(each)),
        ("step", read_step),
        ("repeat", _repeat),
        ("windows", read_windows),
        ("marks", read_marks),
        ("start", read_start),
        ("days", read_days),
        ("times", read_times),
        ("months", read_months),
        ("day_part", _day_part),
    ]
    for part, read in readers:
        if (value := tokens.attempt(read)) is not None:
            return part, value
    raise unknown_word(tokens)


def _rival(clause: Clause, part: str, value: object) -> str | None:
    """The part that the clause has already in place of this one."""
    step = value if isinstance(value, Fraction) else clause.step
    rivals = [part]
    # "Mondays at 9am every 2 weeks" stays one clause, and gets a refusal of its own.
    if (step or 0) < DAY:
        rivals += {"times": ["step", "marks"], "step": ["times"], "marks": ["times"]}.get(part, [])
    return next(filter(clause.typed.__contains__, rivals), None)


def _count(tokens: TokenStream) -> int | None:
    if word := tokens.take(*_COUNTS):
        return _COUNTS[word]
    number = tokens.number()
    return number if number and tokens.take("times") else None


def _repeat(tokens: TokenStream) -> Frequency | None:
    times = tokens.attempt(_count)
    if word := tokens.take(*_PERIODS, "nightly"):
        return Frequency(_PERIODS.get(word, "day"), times)
    if not (tokens.take("every", "on every", "on all", "all") or (times and tokens.take("a", "an", "per"))):
        return None
    if tokens.take("day of the week", "single day", *DAY_PARTS) or tokens.peek() in ("noon", "midnight"):
        return Frequency("day", times)
    period = tokens.take(*_PERIODS.values(), *["hour"] * bool(times))
    if period is None or (period, tokens.peek()) in (("week", "day"), ("month", "end")):
        return None
    if period == "day":
        tokens.take("of the month", "of the year", "of every month")
    return Frequency(period, times)


def _day_part(tokens: TokenStream) -> str | None:
    tokens.take("in the", "at")
    return tokens.take(*DAY_PARTS)


def _except(tokens: TokenStream) -> str | None:
    # "But" means "except" in "every day but Sunday", and not in "every hour, but only on Sundays".
    if tokens.peek() == "but" and tokens.peek(1) in (*WEEKDAYS, *MONTHS, "weekend", "the"):
        return tokens.take("but")
    return tokens.take("except for", "except", "but not", "other than", "apart from", "not")


def _excepted_days(tokens: TokenStream) -> list[ListedDays] | None:
    def days_or_months(each: TokenStream) -> list[ListedDays] | None:
        if (days := each.attempt(read_days)) is not None:
            return days
        start = each.position
        months = read_months(each)
        return None if months is None else [ListedDays(Term(months=months), each.typed(start), "named")]

    def another(each: TokenStream) -> list[ListedDays] | None:
        # After a comma, "in January" narrows the whole clause, as it does in a schedule's own words.
        return days_or_months(each) if each.take("and except", "and", "or", ", except") else None

    items: list[ListedDays] = []
    while (found := tokens.attempt(another if items else days_or_months)) is not None:
        items += found
    return items or None


def _positions(tokens: TokenStream) -> list[int] | None:
    numbers = read_ordinals(tokens) if tokens.take("but only the") else None
    return numbers if tokens.take("of these in the month") else None


def _at_clock_changes(tokens: TokenStream) -> bool | None:
    found = tokens.take(english.KEEPING_PACE, english.JUST_ONCE)
    return None if found is None else found == english.KEEPING_PACE


def _origin(tokens: TokenStream) -> Origin | None:
    if tokens.take("counted from midnight"):
        return Origin("grid", 0)
    kinds = {"counted from": "grid", "from": "first", "once , on": "one-off", "once on": "one-off"}
    words = tokens.take(*kinds)
    instant = read_instant(tokens) if words else None
    return None if words is None or instant is None else Origin(kinds[words], instant)
