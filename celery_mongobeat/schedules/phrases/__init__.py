"""Schedules in English, translated into the other notations.

Every word must be understood, and a phrase that has two readings is refused. `tokens.py` cuts the text up.
`times.py` and `days.py` read its parts, and `clauses.py` groups them. `meaning.py` works out each clause's
times and days, and `writing.py` spells them.
"""

import re
from collections.abc import Iterator
from itertools import islice

from ..stored import MAX_PARTS
from .clauses import read_clauses
from .named_zones import split_zone
from .reach import check_reach
from .tokens import Misread, TokenStream
from .writing import write_clause

__all__ = ["is_phrase", "read_phrase"]

# No duration and no cron string has any of these.
_SIGNS = re.compile(
    r"\b(?:at|on|of|every|each|times|daily|nightly|noon|midnight|past|utc)\b|[0-9] ?[ap]\.?m\b|[0-9]:[0-9]"
    r"|[0-9](?:st|nd|rd|th)\b",
    re.IGNORECASE,
)


def is_phrase(text: str) -> bool:
    """Whether the text is meant as English, though it may be wrong."""
    return "*" not in text and not text.startswith("@") and (text[:1].isalpha() or bool(_SIGNS.search(text)))


def read_phrase(text: str, own_zone: str | None) -> list[str]:
    """Strings in the other notations, whose ticks together are those of the phrase."""
    try:
        texts = list(islice(_translate(text, own_zone), MAX_PARTS + 1))
        if len(texts) > MAX_PARTS:
            problem = f"it takes more than the {MAX_PARTS} cron strings or rules that a list may have"
            raise Misread(problem, "every 15 minutes from 9am to 5pm on weekdays")
        return texts
    except Misread as error:
        raise ValueError(f"{text!r} is not a schedule: {error}") from None


def _translate(text: str, own_zone: str | None) -> Iterator[str]:
    sentences = [
        split_zone(each.strip()) for each in re.split(r"; ?(?:and\b)?", text.rstrip(".,;! "), flags=re.I)
    ]
    is_loose = [each.zone_name is not None and not each.is_bracketed for each in sentences]
    if any(is_loose) and not all(each.zone_name for each in sentences):
        raise Misread("only some of its parts name a zone", "mondays at 9am and fridays at 5pm UTC")
    if own_zone and any(each.zone_name not in (None, own_zone) for each in sentences):
        raise Misread("it names two zones", "every day at 9am Europe/Berlin")
    for sentence in sentences:
        clauses = read_clauses(TokenStream(sentence.text), sentence.zone_name)
        check_reach(clauses)
        for clause in clauses:
            yield from write_clause(clause, sentence.zone_name or own_zone)
