"""The times and the days that a clause stands for, if its parts agree and leave nothing open."""

from calendar import monthrange
from fractions import Fraction

from ..offsets import DAY
from .clauses import Clause
from .days import ListedDays, in_period
from .terms import ALL_MONTHS, Date, Nth, Term, without
from .times import HOUR, Clock, Marks, Window, times_of
from .tokens import Misread

_MONDAY_TO_FRIDAY = frozenset(Nth(day, 0) for day in range(1, 6))
_EXAMPLES = {
    "hour": "every hour at :15 and :45",
    "day": "every day at 9am",
    "week": "every monday at 9am",
    "month": "the 1st of the month at 9am",
    "quarter": "first day of each quarter at 9am",
    "year": "every 6 April at 9am",
}
_LEAP_YEAR = 2028


def clause_times(clause: Clause) -> set[int]:
    """Seconds since midnight. Those of a window that crosses midnight go on past the day's end."""
    if clause.step is not None and clause.step >= DAY:
        raise _too_long(clause.step, clause.typed["step"])
    if clause.times is not None:
        for part in sorted({"windows", "start", "step"}.intersection(clause.typed)):
            raise _misfit(clause, part, "times", "every 15 minutes from 9am to 5pm")
        times = times_of(clause.times, clause.day_part)
        is_at_night = clause.day_part == "night" or any(clock.day_part == "night" for clock in clause.times)
        if is_at_night and (clause.days or clause.except_days) and min(times) < 12 * HOUR:
            problem = (
                f"{clause.typed['times']!r} may be in the night before that day or in the night after it"
            )
            raise Misread(problem, "saturdays at 1am")
    else:
        times = _stepped(clause)
    if clause.except_times:
        taken = _taken(clause.except_times)
        left = {time for time in times if time % DAY not in taken}
        if not left or left == times:
            problem = f"{clause.typed['except_times']!r} takes out {'none' if left else 'all'} of its times"
            raise Misread(problem, "every hour except from 1am to 5am")
        times = left
    return times


def clause_days(clause: Clause, times: set[int]) -> list[Term]:
    items = _in_long_period(clause, clause.days or [])
    period = clause.repeat.period if clause.repeat else None
    if clause.positions:
        items = _at_positions(clause, items, times)
    for item in items:
        _check_item(item, clause, len(items))
    if period is None:
        is_daily = bool(clause.times is None or clause.day_part or clause.except_days)
    else:
        is_daily = period in ("day", "hour")
    if not items and not is_daily:
        typed = clause.typed.get("repeat") or clause.typed["times"]
        raise Misread(f"{typed!r} does not say on which days", _EXAMPLES[period or "day"])
    terms = [item.term for item in items] or [Term()]
    terms = [term._replace(months=term.months & (clause.months or ALL_MONTHS)) for term in terms]
    for item, term in zip(items, terms, strict=False):
        if not _ever_comes(term):
            raise Misread(
                f"{item.typed!r} never comes in the months that it names", "last day of february at 9am"
            )
    for taken in _in_long_period(clause, clause.except_days or []):
        terms = [
            left for term in terms for left in without(term, taken.term, taken.typed) if _ever_comes(left)
        ]
        if len(terms) > 500:
            raise Misread(
                f"{clause.typed['except_days']!r} is too long: the exclude option takes dates",
                _EXAMPLES["day"],
            )
    if not terms:
        raise Misread(f"{clause.typed['except_days']!r} leaves no day", "weekdays except fridays at 9am")
    _check_count(clause, terms, times)
    return terms


def _stepped(clause: Clause) -> set[int]:
    step = _step(clause)
    marks = clause.marks or Marks()
    # Beside a finer step, "on the hour" says only that the step follows the clock.
    is_on_the_clock = clause.typed.get("marks", "").startswith(("on the", "at the top"))
    minutes, seconds = marks.minutes, marks.seconds
    # Each step starts at a multiple of `unit`, and has its ticks at these offsets from there.
    unit, offsets = 1, [0]
    if minutes is not None and step % HOUR == 0:
        unit, offsets = HOUR, [minute * 60 + second for minute in minutes for second in seconds or (0,)]
    elif minutes is None and seconds is not None and step % 60 == 0:
        unit, offsets = 60, list(seconds)
    elif is_on_the_clock and (HOUR if minutes else 60) % step == 0 and 60 * max(minutes or [0]) % step == 0:
        unit, minutes = step, None
    elif clause.marks and not (step < 60 and seconds is None and marks.step):  # Seconds within some minutes.
        raise _misfit(clause, "marks", "step", "every hour at :15 and :45")
    times = {
        base + offset
        for start, end in clause.windows or [Window(_first_time(clause, step), DAY - 1)]
        for base in range(start - start % unit, end + 1, step)
        for offset in offsets
        if start <= base + offset <= end and (minutes is None or (base + offset) // 60 % 60 in minutes)
    }
    if not times:
        raise _misfit(clause, "marks", "windows", "every hour at :15 from 9am to 5pm")
    return times


def _step(clause: Clause) -> int:
    marks = clause.marks or Marks()
    is_hourly = marks.minutes and (clause.windows or (clause.repeat and clause.repeat.period == "hour"))
    step = clause.step or marks.step or (HOUR if is_hourly else None)
    if step is None:
        raise _no_times(clause)
    if clause.day_part:
        raise Misread(f"{clause.day_part!r} is too vague for a step", "every hour from 6am to 11am")
    typed = clause.typed.get("step") or clause.typed["marks"]
    if step % 1:
        raise Misread(
            f"{typed!r} is not in whole seconds, as a step with days or times is", "every second on weekdays"
        )
    if clause.windows and clause.start:
        raise _misfit(clause, "start", "windows", "every 15 minutes from 9am to 5pm")
    if not clause.windows and DAY % step:
        raise Misread(
            f"{typed!r} does not fit into a day evenly, so it may start again each day or go on counting",
            f"{typed} from midnight to 23:59",
            typed,
        )
    return int(step)


def _too_long(step: Fraction, typed: str) -> Misread:
    """For a step of a day or more that has days or times beside it."""
    if step in (DAY, 7 * DAY):
        problem = f"{typed!r} is an interval, which keeps to no day and no time"
        return Misread(problem, _EXAMPLES["day" if step == DAY else "week"])
    freq, interval = ("DAILY", step // DAY) if step % (7 * DAY) else ("WEEKLY", step // (7 * DAY))
    rule = f"DTSTART:20300107T090000 RRULE:FREQ={freq};INTERVAL={interval}"
    return Misread(f"{typed!r} needs a date to count from", rule)


def _first_time(clause: Clause, step: int) -> int:
    """The day's first tick, for a step without a window."""
    start = clause.start
    if start is None:
        return 0
    if isinstance(start, Clock):
        (time,) = times_of([start], None)
    elif (
        len(start.minutes or ()) + len(start.seconds or ()) == 1
        and (HOUR if start.minutes else 60) % min(step, HOUR) == 0
    ):
        time = 60 * sum(start.minutes or ()) + sum(start.seconds or ())
    else:
        raise _misfit(clause, "start", "step", "every 15 minutes starting at :05")
    if clause.marks or clause.step is None:
        raise _misfit(clause, "start", "marks", "every 15 minutes starting at :05")
    # "Every 6 hours starting at 9am" goes round the clock. With a short step or with days, it may not.
    has_days = clause.days or clause.repeat or clause.except_days
    if time >= step and (has_days or step < 2 * HOUR):
        problem = f"{clause.typed['start']!r} does not say when it ends"
        raise Misread(problem, f"{clause.typed['step']} from 9am to 11pm")
    return time % step


def _taken(exceptions: list[Clock] | list[Window]) -> set[int]:
    taken = times_of([each for each in exceptions if isinstance(each, Clock)], None)
    for each in exceptions:
        if isinstance(each, Window):
            taken.update(time % DAY for time in range(each.start, each.end + 1))
    return taken


def _no_times(clause: Clause) -> Misread:
    if not clause.typed:
        return Misread("a part of it is empty", _EXAMPLES["day"])
    typed = " ".join(clause.typed.values())
    if clause.marks or clause.windows or clause.start:
        return Misread(
            f"{typed!r} does not say how often", _EXAMPLES["hour"], "every 15 minutes from 9am to 5pm"
        )
    if clause.days:
        return Misread(
            f"{typed!r} does not say at what time", "every monday at 9am", "the 1st of the month at 9am"
        )
    period = clause.repeat.period if clause.repeat else "day"
    examples = [_EXAMPLES[period]]
    if clause.repeat and clause.repeat.times == 2 and period == "day":
        examples = ["twice a day at 8am and 8pm"]
    elif clause.day_part:
        examples = [f"every {clause.day_part} at {'7' if clause.day_part != 'afternoon' else '3'}"]
    elif period == "day":
        examples += ["@daily", "every 24 hours"]
    return Misread(f"{typed!r} does not say at what time", *examples)


def _in_long_period(clause: Clause, items: list[ListedDays]) -> list[ListedDays]:
    """In "quarterly on the 1st", the days count within the quarter."""
    if clause.repeat is None or clause.repeat.period != "quarter" or clause.months:
        return items
    return [in_period(item, "quarter") if item.period is None else item for item in items]


def _at_positions(clause: Clause, items: list[ListedDays], times: set[int]) -> list[ListedDays]:
    """A rule's words for the nth weekday: every month, on Monday to Friday, but only the nth of these."""
    is_monthly = clause.repeat is not None and clause.repeat.period == "month"
    if not is_monthly or len(times) > 1 or [item.term for item in items] != [Term(None, _MONDAY_TO_FRIDAY)]:
        raise Misread(f"{clause.typed['positions']!r} needs an RRULE", "second weekday of the month at 9am")
    dates = frozenset(Date("weekday", n) for n in clause.positions or ())
    return [ListedDays(Term(dates), clause.typed["positions"], "month")]


def _check_item(item: ListedDays, clause: Clause, count: int) -> None:
    period = clause.repeat.period if clause.repeat else None
    term, has_months = item.term, item.term.months != ALL_MONTHS or clause.months is not None
    numbers = [each.n for each in term.dates or term.weekdays or ()]
    # "Every second Sunday in May" is one day. "Every second day in May" is more likely many.
    is_within_month = item.period is not None and (item.period != "named" or term.dates is None)
    is_alone = count == 1 and period is None
    if is_alone and item.follows_every and not is_within_month and numbers[0] > 1:
        raise Misread(
            f"'every {item.typed}' may count within each month, or skip some in between",
            f"{item.typed} of the month at 9am",
            "DTSTART:20300107T090000 RRULE:FREQ=WEEKLY;INTERVAL=2",
        )
    is_one_date = item.is_date and len(numbers) == len(term.months & (clause.months or ALL_MONTHS)) == 1
    is_yearly = item.period == "year" or clause.typed.get("months", "").startswith(("every", "each"))
    if is_alone and is_one_date and not is_yearly and _ever_comes(term):
        raise Misread(f"{item.typed!r} may be one day or each year's", _EXAMPLES["year"], "2030-04-06T09:00Z")
    fits = {
        "week": not term.is_numbered,
        "month": term.is_numbered,
        "quarter": term.is_numbered and has_months,
        "year": term.is_numbered and has_months,
    }
    if period is not None and not fits.get(period, True):
        raise _misfit(clause, "days", "repeat", _EXAMPLES[period])


def _ever_comes(term: Term) -> bool:
    longest = max((monthrange(_LEAP_YEAR, month)[1] for month in term.months), default=0)
    return longest > 0 and (term.dates is None or any(abs(each.n) <= longest for each in term.dates))


def _check_count(clause: Clause, terms: list[Term], times: set[int]) -> None:
    """A count such as `twice a day` must agree with the times and the days."""
    if clause.repeat is None or clause.repeat.times is None:
        return
    period, wanted = clause.repeat
    days = {
        (month if period in ("quarter", "year") else 0, each)
        for term in terms
        for month in term.months
        for each in term.dates or term.weekdays or [None]
    }
    found = {
        "hour": len({time % HOUR for time in times}),
        "day": len(times),
        "quarter": len(times) * len(days) / 4,
    }.get(period, len(times) * len(days))
    if found != wanted:
        problem = f"{clause.typed['repeat']!r} does not agree with the rest, which makes {found:g}"
        raise Misread(problem, "twice a day at 8am and 8pm")


def _misfit(clause: Clause, part: str, other: str, example: str) -> Misread:
    rest = clause.typed.get(other) or next(iter(clause.typed.values()))
    return Misread(f"{clause.typed[part]!r} does not go with {rest!r}", example)
