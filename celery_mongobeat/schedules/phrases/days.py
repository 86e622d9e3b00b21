"""The parts of a phrase that say on which days: weekdays, days of the month, dates and months.

A negative n counts from the end. Each reader gives None if the cursor is not at its part.
"""

from typing import NamedTuple

from ..pattern import MOST_WORKING_DAYS
from .terms import ALL_MONTHS, Date, Nth, Term
from .tokens import MONTHS, WEEKDAYS, Misread, TokenStream

_MONDAY_TO_FRIDAY = (1, 2, 3, 4, 5)
_MOST = {"day": 31, "nearest": 31, "weekday": MOST_WORKING_DAYS, "working day": MOST_WORKING_DAYS}
#: Beyond this, "25th to last day" is more likely a range, and "15th and last working day" two kinds of day.
_SMALL = 10
_OF = ("of", "in")
_ANY = ("the", "every", "a")


class ListedDays(NamedTuple):
    """One entry in a list of days."""

    term: Term
    typed: str
    #: What its numbers count in, if the phrase says: "month", "quarter", "year", or "named" months.
    period: str | None = None
    #: Whether it may be one date, as `6 April` may, or every nth day, as `every second Monday` may.
    is_date: bool = False
    follows_every: bool = False


def read_days(tokens: TokenStream) -> list[ListedDays] | None:
    """A list of days. What follows some of them, such as `of the month`, applies to those since the last."""
    items: list[ListedDays] = []
    waiting = 0  # The first item that no period has been applied to.
    while (found := tokens.attempt(_next_items if items else _items)) is not None:
        items += found
        if (period := tokens.attempt(_period)) is not None:
            name, months, is_of = period
            is_mixed = any(item.term.is_numbered for item in items[waiting:])
            for index, item in enumerate(items[waiting:], waiting):
                if item.period is None and (item.term.is_numbered or not (is_mixed and is_of)):
                    items[index] = in_period(item, name, months)
            waiting = len(items)
    if items and (weekdays := tokens.attempt(_condition)) is not None:
        if any(item.term.weekdays for item in items):
            return None
        items = [item._replace(term=item.term._replace(weekdays=weekdays)) for item in items]
    return items or None


def read_months(tokens: TokenStream) -> frozenset[int] | None:
    """`in March and June`, `from May to September`."""
    if tokens.take("between"):
        first, _, last = tokens.take(*MONTHS), tokens.take("and"), tokens.take(*MONTHS)
        return frozenset(n + 1 for n in _cycle(MONTHS, first, last)) if first and last else None
    if tokens.peek(2) == "to":  # Without an end, "from May" says when the job starts.
        tokens.take("from")
    tokens.take("only in", "in", "during", "throughout", "of", "for")
    tokens.take("every", "the month of")
    return _month_list(tokens)


def read_ordinals(tokens: TokenStream) -> list[int] | None:
    """`1st, 3rd to 5th and last`."""
    return [n for run in tokens.listed(_ordinal_run, "on the", "the") for n in run] or None


def in_period(item: ListedDays, period: str, months: frozenset[int] = ALL_MONTHS) -> ListedDays:
    """The nth day of a quarter or a year lies in its first month, or in its last if n counts from the end."""
    term = item.term
    if period in ("quarter", "year") and term.is_numbered:
        numbers = [(each.kind, each.n) for each in term.dates or ()] or [
            ("nth", each.n) for each in term.weekdays or ()
        ]
        # Beyond these, the day is in another month in some quarters.
        limits = {"nth": 4, "day": 30, "nearest": 28, "weekday": 20, "working day": 15}
        if any(abs(n) > limits[kind] for kind, n in numbers):
            raise Misread(
                f"{item.typed!r} may lie beyond one month of the {period}", "every 15 February at 9am"
            )
        first = (1, 4, 7, 10) if period == "quarter" else (1,)
        months = frozenset(first if numbers[0][1] > 0 else ((month - 2) % 12 + 1 for month in first))
    return item._replace(term=term._replace(months=months), period=period)


def _next_items(tokens: TokenStream) -> list[ListedDays] | None:
    start, is_after_weekday = tokens.position, tokens.peek(-1) in WEEKDAYS
    separator = tokens.take(", and also", "and also", ", and", ",", "and", "/")
    if not separator and not (is_after_weekday and tokens.peek() in WEEKDAYS):  # "mon wed fri"
        return None
    items = _items(tokens)
    if items and separator == "," and is_after_weekday and items[0].term.dates:
        problem = f"{tokens.typed(start - 1)!r} may be the days that are both, or either"
        raise Misread(problem, "friday the 13th at 9am", "fridays and the 13th at 9am")
    return items


def _items(tokens: TokenStream) -> list[ListedDays] | None:
    tokens.take("only on", "on", "during", "at")
    follows_every = bool(tokens.take("every"))
    opening = tokens.take("from", "between")
    tokens.take("the", "all")
    start, period = tokens.position, None
    if opening == "between":
        terms = tokens.attempt(_between)
    elif (dates := tokens.attempt(_month_first) or tokens.attempt(_day_first)) is not None:
        terms, period = [dates], "named"
    else:
        terms = tokens.attempt(_counted_days) or tokens.attempt(_named_days) or tokens.attempt(_ordinal_days)
    # Without an end, "from Monday" says when the job starts.
    if terms is None or (opening == "from" and "to" not in tokens.words[start : tokens.position]):
        return None
    ends_in_date = period is not None or tokens.peek(-1)[:1].isdigit()
    is_date = ends_in_date and terms[0].weekdays is None
    typed = tokens.typed(start)
    return [
        ListedDays(term, typed, period, is_date and not follows_every, follows_every and not ends_in_date)
        for term in terms
    ]


def _between(tokens: TokenStream) -> list[Term] | None:
    if first := tokens.take(*WEEKDAYS):
        last = tokens.take("and") and tokens.take(*WEEKDAYS)
        return [_plain(_cycle(WEEKDAYS, first, last))] if last else None
    low, _, high = _ordinal(tokens), tokens.take("and the", "and"), _ordinal(tokens)
    if low is None or high is None or not 0 < low < high:
        return None
    return _numbered("day", list(range(low, high + 1)), tokens.typed(tokens.position - 1))


def _named_days(tokens: TokenStream) -> list[Term] | None:
    """`mon-fri`, `weekends`, `Friday the 13th`, `the weekday nearest the 15th`."""
    start = tokens.position
    if tokens.take("weekday nearest", "nearest weekday"):
        tokens.take("to the", "the", "to")
        number = _ordinal(tokens)
        tokens.take("day")
        return None if number is None else _numbered("nearest", [number], tokens.typed(start))
    if tokens.take("weekday", "week day", "working day", "day of the working week"):
        return [_plain(_MONDAY_TO_FRIDAY)]
    if tokens.take("weekend day", "weekend"):
        return [_plain((6, 0))]
    if (first := tokens.take(*WEEKDAYS)) is None:
        return None
    last = tokens.attempt(lambda each: each.take("to") and each.take(*WEEKDAYS))
    term = _plain(_cycle(WEEKDAYS, first, last or first))

    def day_of_month(each: TokenStream) -> int | None:
        each.take("the")
        number = _ordinal(each)
        return number if number and number > 0 and each.peek() not in WEEKDAYS else None

    if last is None and (number := tokens.attempt(day_of_month)):
        return [_numbered("day", [number], tokens.typed(start))[0]._replace(weekdays=term.weekdays)]
    return [term]


def _counted_days(tokens: TokenStream) -> list[Term] | None:
    """`day 28`, `days 1 to 5`, `the first 3 days`, `the end of the month`."""
    start = tokens.position
    if (edge := tokens.take("start", "beginning", "end")) and tokens.peek() == "of":
        return _numbered("day", [-1 if edge == "end" else 1], tokens.typed(start))
    if tokens.take("month end"):
        return _numbered("day", [-1], tokens.typed(start))
    if kind := tokens.take("day", "working day"):
        numbers = [n for run in tokens.listed(_number_run) for n in run]
        return _numbered(kind, numbers, tokens.typed(start)) if numbers else None
    edge, count, kind = (
        tokens.take("1st", "last"),
        tokens.number(),
        tokens.take("day", "working day", "weekday"),
    )
    if not (edge and count and kind):
        return None
    sign = 1 if edge == "1st" else -1
    return _numbered(kind, [sign * n for n in range(1, min(count, 32) + 1)], tokens.typed(start))


def _ordinal_days(tokens: TokenStream) -> list[Term] | None:
    """`the 1st and 15th`, `the last working day`, `the first and third Monday`."""
    start = tokens.position
    if (numbers := read_ordinals(tokens)) is None:
        return None
    if tokens.peek() in ("week", "month", "quarter", "year", "weekend", "hour", "minute"):
        return None
    if name := tokens.take(*WEEKDAYS):
        # In "the first Monday and Friday", both are the first. "and Fridays" is each Friday.
        names = [name]
        while tokens.peek() in ("and", ",") and tokens.peek(1) in WEEKDAYS:
            tokens.position += 1
            if tokens.typed().endswith("days"):
                tokens.position -= 1
                break
            names.append(tokens.take(*WEEKDAYS) or "")
        if max(map(abs, numbers)) > 5:
            problem = f"{tokens.typed(start)!r} never comes, as a month has five at most"
            raise Misread(problem, f"last {name} of the month at 9am")
        return [Term(weekdays=frozenset(Nth(WEEKDAYS.index(each), n) for each in names)) for n in numbers]
    kind = tokens.take("day", "calendar day", "weekday", "working day")
    if kind in ("weekday", "working day") and max(numbers) > _SMALL and min(numbers) < 0:
        raise Misread(
            f"{tokens.typed(start)!r} may count {kind}s for all its numbers, or only for the last",
            f"the 15th day and the last {kind} of the month at 9am",
            f"the 15th {kind} and the last {kind} of the month at 9am",
        )
    return _numbered((kind or "day").removeprefix("calendar "), numbers, tokens.typed(start))


def _month_first(tokens: TokenStream) -> Term | None:
    """`April 6`, `January 1st and 15th`."""
    start, month = tokens.position, tokens.take(*MONTHS)
    tokens.take("the")
    numbers = [n for run in tokens.listed(_number_run) for n in run]
    if month is None or not numbers or tokens.peek() in (*WEEKDAYS, "day", "weekday", "working"):
        return None
    return _on_dates(numbers, frozenset([MONTHS.index(month) + 1]), tokens.typed(start))


def _day_first(tokens: TokenStream) -> Term | None:
    """`6 April`, `1st and 15th January`."""
    start = tokens.position
    numbers = [n for run in tokens.listed(_number_run) for n in run]
    if tokens.peek(-1).isdigit():  # After an ordinal, "of" starts a period.
        tokens.take("of")
    months = _month_list(tokens) if numbers else None
    return (months and _on_dates(numbers, months, tokens.typed(start))) or None


def _on_dates(numbers: list[int], months: frozenset[int], typed: str) -> Term:
    return Term(
        frozenset().union(*(term.dates or () for term in _numbered("day", numbers, typed))), None, months
    )


def _period(tokens: TokenStream) -> tuple[str, frozenset[int], bool] | None:
    """`of the month`, `of each quarter`, `in May`. It also says whether the first word was "of"."""
    if not (word := tokens.take(*_OF)):
        return None
    if month := tokens.attempt(_month_of_quarter):
        return "named", frozenset(range(month, 13, 3)), True
    tokens.take(*_ANY)
    if period := tokens.take("month", "quarter", "year"):
        if period == "month" and tokens.peek() == "of" and tokens.peek(1) in MONTHS:
            tokens.take("of")
        else:
            return period, ALL_MONTHS, word == "of"
    months = _month_list(tokens)
    return None if months is None else ("named", months, word == "of")


def _month_of_quarter(tokens: TokenStream) -> int | None:
    tokens.take("the")
    number = _ordinal(tokens)
    if number is None or abs(number) > 3 or not tokens.take(*(f"month of {word} quarter" for word in _ANY)):
        return None
    return number if number > 0 else 4 + number


def _condition(tokens: TokenStream) -> frozenset[Nth] | None:
    """`, if that is Friday or Sunday`."""
    tokens.take(",")
    if not tokens.take("if", "when", "only if") or not tokens.take(
        "that is", "it is", "it falls on", "that falls on"
    ):
        return None
    weekdays: set[Nth] = set()
    while True:
        tokens.take("a", "the")
        terms = tokens.attempt(_named_days) or tokens.attempt(_ordinal_days)
        if terms is None or any(term.dates for term in terms):
            return None
        weekdays.update(*(term.weekdays or () for term in terms))
        tokens.take("of the month")
        goes_on = tokens.peek() == "or" or (tokens.peek() == "," and tokens.peek(1) in (*WEEKDAYS, "the"))
        if not goes_on:
            return frozenset(weekdays)
        tokens.take("or", ",")


def _month_list(tokens: TokenStream) -> frozenset[int] | None:
    start = tokens.position

    def run(each: TokenStream) -> list[int] | None:
        is_first = each.position == start
        if (first := each.take(*MONTHS)) is None:
            return None
        if not is_first and _number_run(each):  # It starts a date, as in "6 April and July 4".
            return None
        last = each.attempt(lambda rest: rest.take("to") and rest.take(*MONTHS))
        return _cycle(MONTHS, first, last or first)

    return frozenset(n + 1 for months in tokens.listed(run, "in") for n in months) or None


def _ordinal(tokens: TokenStream) -> int | None:
    if tokens.take("last"):
        return -1
    if tokens.take("next to last"):
        return -2
    match = tokens.match("([1-9][0-9]{0,2})(?:st|nd|rd|th)|second")
    if match is None:
        return None
    number, start = int(match[1] or 2), tokens.position - 1
    if not tokens.take("to last", "last", "from last"):
        return number
    if not 1 < number <= _SMALL:
        raise Misread(
            f"{tokens.typed(start)!r} may be one day or a range of days",
            "the 25th to the last day of the month at 9am",
            "0 9 L-24 * *",
        )
    return -number


def _ordinal_run(tokens: TokenStream) -> list[int] | None:
    if (first := _ordinal(tokens)) is None:
        return None
    if first > 0 and tokens.take("to the last", "to the end"):
        return list(range(first, 32))
    last = tokens.attempt(lambda each: _ordinal(each) if each.take("to the", "to") else None)
    if last is None:
        return [first]
    return list(range(first, last + 1)) if 0 < first < last else None


def _number_run(tokens: TokenStream) -> range | None:
    shape = "([0-9]{1,2})(?:st|nd|rd|th)?"
    if (first := tokens.match(shape)) is None:
        return None
    last = tokens.attempt(lambda each: each.match(shape) if each.take("to") else None) or first
    return range(int(first[1]), int(last[1]) + 1) or None


def _numbered(kind: str, numbers: list[int], typed: str) -> list[Term]:
    """A term for each, since those that count from the end of a quarter lie in another month."""
    if not all(0 < abs(n) <= _MOST[kind] for n in numbers):
        what = "day" if kind == "nearest" else kind
        problem = f"{typed!r} never comes, as a month has {_MOST[kind]} {what}s at most"
        raise Misread(problem, f"last {what} of the month at 9am")
    return [Term(dates=frozenset([Date(kind, n)])) for n in numbers]


def _plain(weekdays: tuple[int, ...] | list[int]) -> Term:
    return Term(weekdays=frozenset(Nth(day, 0) for day in weekdays))


def _cycle(names: list[str], first: str, last: str) -> list[int]:
    """From the first to the last, round the end if need be."""
    start = names.index(first)
    return [(start + step) % len(names) for step in range((names.index(last) - start) % len(names) + 1)]
