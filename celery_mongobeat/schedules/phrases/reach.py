"""Refuses words that may belong to one part of a sentence, or to all of it."""

from .clauses import Clause
from .terms import ALL_MONTHS
from .tokens import Misread

#: After each kind of exception, these parts may narrow the exception or the clause.
_UNCLEAR_AFTER = {"except_times": ("days", "months"), "except_days": ("windows",)}


def check_reach(clauses: list[Clause]) -> None:
    for clause in clauses:
        _check_exceptions(clause)
    if len(clauses) == 1:
        return
    for clause in clauses:
        if set(clause.typed) == {"step"}:
            problem = f"{clause.typed['step']!r} may be an interval of its own, or belong to the rest"
            raise Misread(problem, "every 15 minutes from 9am to 5pm", "mondays at 9am; every 15 minutes")
    for clause in clauses:
        others = [each for each in clauses if each is not clause]
        for part, typed in clause.typed.items():
            if _may_reach_further(clause, part, others, is_last=clause is clauses[-1]):
                raise Misread(
                    f"{typed!r} may apply to one part of it or to all",
                    "mondays at 9am; fridays at 5pm in january",
                    "mondays at 9am in january and fridays at 5pm in january",
                )


def _check_exceptions(clause: Clause) -> None:
    parts = list(clause.typed)
    for index, part in enumerate(parts):
        for later in filter(_UNCLEAR_AFTER.get(part, ()).__contains__, parts[index:]):
            problem = f"{clause.typed[later]!r} may or may not belong to {clause.typed[part]!r}"
            raise Misread(problem, "every hour from 9am to 5pm on weekdays except fridays")


def _may_reach_further(clause: Clause, part: str, others: list[Clause], *, is_last: bool) -> bool:
    """Whether another clause lacks what this part says, so that it may be meant to share it."""
    is_long_period = clause.repeat is not None and clause.repeat.period in ("quarter", "year")
    if part == "months" or (part == "repeat" and is_long_period):
        return not all(map(_has_months, others))
    if part in ("days", "repeat"):
        return not all(each.has_days for each in others)
    if part in ("windows", "day_part"):
        return any(part not in each.typed and each.step and not each.has_days for each in others)
    return is_last and part in _UNCLEAR_AFTER and not all(part in each.typed for each in others)


def _has_months(clause: Clause) -> bool:
    return clause.months is not None or any(item.term.months != ALL_MONTHS for item in clause.days or ())
