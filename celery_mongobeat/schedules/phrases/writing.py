"""A clause in the notations that have a stored form: cron strings where they can say it, and else rules."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import product

from ..cron import ZONE_PREFIX
from ..durations import format_in_hours
from ..expression import HOUR, MINUTE, MONTH, MONTHDAY, SECOND, Field, write_field
from ..instants import iso
from ..offsets import DAY
from ..pattern import Times, combinations, is_even
from ..rule_text import DAY_CODES
from .clauses import Clause
from .meaning import clause_days, clause_times
from .terms import ALL_MONTHS, EACH_WEEKDAY, Date, Nth, Term, day_after
from .tokens import MONTHS, WEEKDAYS, Misread


def write_clause(clause: Clause, zone_name: str | None) -> Iterable[str]:
    if text := _without_clock(clause):
        return [text]
    times = clause_times(clause)
    terms = clause_days(clause, times)
    # What a window has left at midnight belongs to the days after those that the phrase names.
    late = {time - DAY for time in times if time >= DAY}
    groups = [(terms, {time for time in times if time < DAY})]
    if late and _merged(later := list(map(day_after, terms))) != _merged(terms):
        groups.append((later, late))
    else:
        groups[0][1].update(late)
    return (
        text
        for days, day_times in groups
        for term in _merged(days)
        for combination in combinations(day_times)
        for text in _written(term, combination, clause, zone_name)
    )


def _without_clock(clause: Clause) -> str | None:
    """An interval, a duration or a one-off time, none of which depends on a zone."""
    parts, origin = set(clause.typed), clause.origin
    if origin and origin.kind == "one-off" and parts == {"origin"}:
        return iso(origin.instant)
    is_every = clause.typed.get("step", "").startswith(("every", "each", "once"))
    if parts == {"repeat"} and clause.repeat == ("hour", 1):
        return "@every 1h"
    if clause.step is not None and is_every and parts <= {"step", "origin"}:
        ms = clause.step * Fraction(1000)
        if ms % 1 or not ms:
            raise Misread(f"{clause.typed['step']!r} is not 1ms or a multiple of it", "every 5 minutes")
        length = format_in_hours(int(ms))
        if origin is None:
            return f"@every {length}"
        if origin.kind == "first":
            return f"@every {length} from {iso(origin.instant)}"
        if origin == ("grid", 0) and ("midnight" not in clause.typed["origin"] or DAY * 1000 % ms == 0):
            return length
    if origin:
        problem = f"{clause.typed['origin']!r} does not go with the rest"
        raise Misread(
            problem, "every 15 minutes, counted from midnight UTC", "every 90m from 2030-01-07T09:00Z"
        )
    return None


def _merged(terms: Iterable[Term]) -> list[Term]:
    """As few terms as one cron string each can hold, in an order that does not depend on the phrase's."""
    by_weekday: dict[int, set[Nth]] = defaultdict(set)
    by_date: dict[tuple[int, frozenset[Nth] | None], set[Date]] = defaultdict(set)
    for term in terms:
        for month in term.months:
            if term.dates is None:
                by_weekday[month].update(term.weekdays or EACH_WEEKDAY)
            else:
                by_date[month, term.weekdays].update(term.dates)
    months: dict[tuple[frozenset[Date] | None, frozenset[Nth] | None], set[int]] = defaultdict(set)
    for month, found in by_weekday.items():
        months[None, None if found >= EACH_WEEKDAY else frozenset(found)].add(month)
    for (month, weekdays), dates in by_date.items():
        months[frozenset(dates), weekdays].add(month)
    merged = [Term(dates, weekdays, frozenset(each)) for (dates, weekdays), each in months.items()]
    return sorted(merged, key=lambda term: [sorted(part or ()) for part in term])


def _written(term: Term, times: Times, clause: Clause, zone_name: str | None) -> Iterator[str]:
    positions = {each for each in term.dates or () if each.kind == "weekday" and abs(each.n) > 1}
    counts_back = any(each.n < -1 for each in term.weekdays or ())
    dates = term.dates and term.dates - positions
    has_both = term.dates is not None and term.weekdays is not None
    needs_rule = counts_back or (has_both and times.seconds != (0,))
    if (positions and has_both) or (needs_rule and any(each.kind != "day" for each in dates or ())):
        problem = f"{clause.typed['days']!r} counts days in two ways at once"
        raise Misread(problem, "second working day of the month at 9am", "every friday the 13th at 9am")
    if positions:
        numbers = ",".join(str(each.n) for each in sorted(positions))
        monday_to_friday = Term(None, frozenset(Nth(day, 0) for day in range(1, 6)), term.months)
        # BYSETPOS counts ticks, and not days, so each time of day needs a rule of its own.
        for hour, minute, second in product(*times):
            rule = _rule(monday_to_friday, Times((hour,), (minute,), (second,)), zone_name)
            yield f"{rule};BYSETPOS={numbers}"
    if needs_rule:
        yield _rule(term, times, zone_name)
    elif dates != frozenset():
        yield _cron(term._replace(dates=dates), times, clause, zone_name)


def _cron(term: Term, times: Times, clause: Clause, zone_name: str | None) -> str:
    # A star makes a schedule keep its pace when the clocks change. Steps get one, and named times do not.
    is_paced = clause.times is None if clause.keeps_pace is None else clause.keeps_pace
    hour_star, minute_star = (
        is_paced and is_even(*each) for each in ((times.hours, 24), (times.minutes, 60))
    )
    if clause.keeps_pace and not (hour_star or minute_star):
        hour_star = times.hours[0] == 0
        minute_star = not hour_star
        if minute_star and times.minutes[0] != 0:
            raise Misread(f"{clause.typed['keeps_pace']!r} needs a step", "every 2 hours starting at 00:30")
    fields = [
        write_field(MINUTE, times.minutes, star=minute_star),
        write_field(HOUR, times.hours, star=hour_star),
        "*" if term.dates is None else _dates(term.dates),
        "*" if term.months == ALL_MONTHS else _named(MONTH, term.months, ["", *MONTHS]),
        "*" if term.weekdays is None else _weekdays(term.weekdays),
    ]
    if term.dates is not None and term.weekdays is not None:  # Only a crontab wants both to match.
        return f"crontab({' '.join([*fields, *filter(None, [zone_name])])})"
    if times.seconds != (0,):
        fields.append(f"seconds={write_field(SECOND, times.seconds, star=is_even(times.seconds, 60))}")
    return " ".join([f"{ZONE_PREFIX}{zone_name}", *fields] if zone_name else fields)


def _dates(dates: frozenset[Date]) -> str:
    plain = [each.n for each in dates if each.kind == "day" and each.n > 0]
    terms = [write_field(MONTHDAY, plain, star=False)] if plain else []
    for kind, n in sorted(dates, key=lambda each: (each.n < 0, abs(each.n), each.kind)):
        if kind != "day" or n < 0:
            day = str(n) if n > 0 else "L" if n == -1 else f"L-{-n - 1}"
            terms.append(day + {"day": "", "working day": "B"}.get(kind, "W"))
    return ",".join(dict.fromkeys(terms))


def _weekdays(weekdays: frozenset[Nth]) -> str:
    # Monday comes first, so Sunday is 7.
    plain = {day or 7 for day, n in weekdays if n == 0}
    terms = [_named(MONTHDAY, plain, [*WEEKDAYS, WEEKDAYS[0]])] if plain else []
    nth = [(day, n) for day, n in sorted(weekdays) if n and (day or 7) not in plain]
    return ",".join(terms + [WEEKDAYS[day][:3] + (f"#{n}" if n > 0 else "L") for day, n in nth])


def _named(field: Field, numbers: Iterable[int], names: list[str]) -> str:
    return re.sub("[0-9]+", lambda number: names[int(number[0])][:3], write_field(field, numbers, star=False))


def _rule(term: Term, times: Times, zone_name: str | None) -> str:
    parts = {
        "BYMONTH": () if term.months == ALL_MONTHS else sorted(term.months),
        "BYMONTHDAY": sorted(each.n for each in term.dates or ()),
        "BYDAY": [f"{n or ''}{DAY_CODES[day - 1]}" for day, n in sorted(term.weekdays or ())],
        "BYHOUR": times.hours,
        "BYMINUTE": times.minutes,
        "BYSECOND": () if times.seconds == (0,) else times.seconds,
    }
    rule = ";".join(f"{name}={','.join(map(str, values))}" for name, values in parts.items() if values)
    start = f"DTSTART;TZID={zone_name}:19700101T000000 " if zone_name else ""
    return f"{start}RRULE:FREQ=MONTHLY;{rule}"
