"""Sets of days, as a phrase names them, and what "except" and a window past midnight do to them."""

from typing import NamedTuple

from .tokens import Misread

ALL_MONTHS = frozenset(range(1, 13))


class Date(NamedTuple):
    """A month's nth "day", "weekday" or "working day", or the weekday "nearest" to its nth day."""

    kind: str
    n: int


class Nth(NamedTuple):
    """Sunday is 0. With 0 for n, it is each such day of the month."""

    weekday: int
    n: int


class Term(NamedTuple):
    """The days that match all three. None leaves a part open."""

    dates: frozenset[Date] | None = None
    weekdays: frozenset[Nth] | None = None
    months: frozenset[int] = ALL_MONTHS

    @property
    def is_numbered(self) -> bool:
        return self.dates is not None or any(each.n for each in self.weekdays or ())


EACH_WEEKDAY = frozenset(Nth(day, 0) for day in range(7))


def without(term: Term, taken: Term, typed: str) -> list[Term]:
    """The days of `term` that are not in `taken`."""
    shared = term.months & taken.months
    if not shared:
        return [term]
    left = [term._replace(months=term.months - shared)]
    # A day stays if its date is another, or its weekday is.
    if taken.dates is not None:
        left.append(term._replace(dates=_dates_without(term.dates, taken.dates, typed), months=shared))
    if taken.weekdays is not None:
        weekdays = term.weekdays or EACH_WEEKDAY
        for each in taken.weekdays:
            weekdays = frozenset(kept for own in weekdays for kept in _weekday_without(own, each, typed))
        left.append(term._replace(weekdays=weekdays, months=shared))
    return [each for each in left if frozenset() not in each]


def day_after(term: Term) -> Term:
    if term.is_numbered or term.months != ALL_MONTHS:
        raise Misread(
            "a window that crosses midnight goes only with days of the week",
            "every hour from 10pm to 2am on fridays",
            "every hour from 10pm to 11pm on the 1st; every hour from midnight to 2am on the 2nd",
        )
    return term._replace(
        weekdays=term.weekdays and frozenset(Nth((day + 1) % 7, 0) for day, _ in term.weekdays)
    )


def _dates_without(own: frozenset[Date] | None, taken: frozenset[Date], typed: str) -> frozenset[Date]:
    if own is None:
        sign = 1 if min(taken).n > 0 else -1
        own = frozenset(Date("day", sign * n) for n in range(1, 32))
    # Only days that are counted in the same way can be told apart in every month.
    if len({(each.kind, each.n > 0) for each in own | taken}) > 1:
        raise _too_intricate(typed)
    return own - taken


def _weekday_without(own: Nth, taken: Nth, typed: str) -> list[Nth]:
    if own.weekday != taken.weekday:
        return [own]
    if taken.n in (0, own.n):
        return []
    if own.n == 0:
        sign = 1 if taken.n > 0 else -1
        return [own._replace(n=sign * n) for n in range(1, 6) if sign * n != taken.n]
    if own.n * taken.n < 0:
        raise _too_intricate(typed)
    return [own]


def _too_intricate(typed: str) -> Misread:
    return Misread(
        f"{typed!r} counts days in another way than the rest, so it cannot be taken out",
        "weekdays at 9am except the first monday of the month",
    )
