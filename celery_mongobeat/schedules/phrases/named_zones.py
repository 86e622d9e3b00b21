"""The time zone at the end of a phrase."""

import re
from typing import NamedTuple

from ..zones import parse_zone, zone_of_city
from .tokens import Misread

_BRACKETED = re.compile(r"(.*?) ?\(([^()]+?)(?: time)?\)", re.IGNORECASE)
_NAME = (
    r"(?:[a-z]+/)+[a-z_]{2}[a-z0-9_+-]*|[cew]et"  # Europe/Berlin, CET
    r"|(?:utc|gmt)(?: ?[+-] ?[0-9]{1,2}(?::?[0-9]{2})?)?|[+-][0-9]{2}:[0-9]{2}"  # UTC, UTC+2, +05:30
)
_PLAIN = re.compile(rf"(.*?),? (?:in )?({_NAME})(?: time(?: ?zone)?)?", re.IGNORECASE)
_OFFSET = re.compile(r"(?:utc|gmt) ?([+-]) ?([0-9]{1,2}):?([0-9]{2})?", re.IGNORECASE)
_REGION = re.compile(
    r"(?:africa|america|antarctica|arctic|asia|atlantic|australia|europe|indian|pacific|etc|us|canada)/", re.I
)
_LONGEST_CITY = 3  # In words.
#: Each of these names stands for several zones, or for a zone's clock in only one half of the year.
_LOOSE_NAMES = {
    "America/New_York": "et est edt eastern",
    "America/Chicago": "ct cst cdt central",
    "America/Denver": "mt mst mdt mountain",
    "America/Los_Angeles": "pt pst pdt pacific",
    "Europe/London": "bst uk",
    "Europe/Berlin": "cest",
    "Asia/Kolkata": "ist",
    "Asia/Tokyo": "jst",
    "Australia/Sydney": "aest aedt",
}


class Sentence(NamedTuple):
    text: str
    zone_name: str | None = None
    #: As in the words of a list, where each part has its own zone or none.
    is_bracketed: bool = False


def split_zone(text: str) -> Sentence:
    if match := _BRACKETED.fullmatch(text):
        # A schedule's own words spell its zone in this way, and that may be one such as `EST`.
        if not text.endswith(" time)"):
            _refuse_loose(match[2])
        return Sentence(match[1], zone_of_city(match[2]) or _zone(match[2]), is_bracketed=True)
    if (match := _PLAIN.fullmatch(text)) and ("/" not in match[2] or _REGION.match(match[2])):
        return Sentence(match[1], _zone(match[2]))
    words = text.split()
    has_time = text.lower().endswith(" time")
    words = words[:-1] if has_time else words
    for length in range(min(_LONGEST_CITY, len(words) - 1), 0, -1):
        rest, has_in = words[:-length], words[-length - 1].lower() == "in"
        if (has_time or has_in) and (name := zone_of_city(" ".join(words[-length:]))):
            return Sentence(" ".join(rest[:-1] if has_in else rest), name)
    for word in words[-1:]:
        _refuse_loose(word)
    return Sentence(text)


def _zone(name: str) -> str:
    if match := _OFFSET.fullmatch(name):
        name = f"UTC{match[1]}{int(match[2]):02}:{match[3] or '00'}"
    try:
        return parse_zone(name)
    except ValueError as error:
        raise Misread(str(error).rstrip("."), "every day at 9am Europe/Berlin") from None


def _refuse_loose(word: str) -> None:
    for name, words in _LOOSE_NAMES.items():
        if word.lower() in words.split():
            raise Misread(f"{word!r} does not name one zone for the whole year", f"every day at 9am {name}")
