"""Checks what operators give to the controls."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import TypeVar

from ..errors import InvalidJob
from ..jobs.checks import choice, instant
from ..runs.records import Position
from ..schedules import iso, parse_duration
from ..states import Catchup
from ..text import mask_passwords, printable
from ..ticks.rows import Row
from .reports import HistoryEntry

T = TypeVar("T")

MAX_LABEL = 200

#: A time, or a duration that counts from now.
When = datetime | timedelta | str
#: A place in history: an entry, its cursor, or a time.
Before = HistoryEntry | str | datetime

_CURSOR = re.compile(r"(-?\d{1,15})_(-?\d{1,15})?_([\w/.:-]{1,200})", re.ASCII)
_DATE = re.compile(r"\s*(\d{4}[-/.]|\d{8}T)", re.IGNORECASE)


def label(text: object) -> str | None:
    """A reason or an actor's name, with its spaces tidied. A blank one is None."""
    if text is None:
        return None
    if not isinstance(text, str) or len(text) > MAX_LABEL:
        raise ValueError(f"use text of up to {MAX_LABEL} characters")
    text.encode()
    # Not `mask`: two reasons may differ only in the query of a ticket's URL.
    return mask_passwords(" ".join(text.split())) or None


def reason_to_lift(text: object) -> str | None:
    """A blank reason is refused: it may be a variable that was not set, and must lift no other pause."""
    if (reason := label(text)) is None and text is not None:
        raise ValueError("it is blank: give the pause's reason, or leave it out")
    return reason


def catchup_of(value: object) -> Catchup | None:
    return None if value is None else choice(Catchup, value)


def time_of(value: object, zone: str, now: int, direction: int) -> int:
    """A time, or a duration after `now` (direction 1) or before it (-1)."""
    if isinstance(value, timedelta) or (isinstance(value, str) and not _DATE.match(value)):
        try:
            return now + direction * parse_duration(value)
        except ValueError as error:
            raise ValueError(f"{error}; or give a time like '2027-01-05 07:00'") from None
    return instant(value, zone)


def end_of(until: object, zone: str, now: int) -> int:
    """When a pause or an override ends."""
    if (end := argument("until", time_of, until, zone, now, 1)) <= now:
        raise InvalidJob(f"until: {iso(end)} has passed: give a time that is still to come", field="until")
    return end


def cursor_of(position: Position) -> str:
    return f"{position.at}_{'' if position.tick is None else position.tick}_{position.id}"


def position_of(before: object, zone: str) -> Position | None:
    """Where in history an entry, its cursor or a time stands."""
    if isinstance(before, HistoryEntry):
        before = before.cursor or before.at
    if isinstance(before, str) and (match := _CURSOR.fullmatch(before.strip())):
        return Position(int(match[1]), None if match[2] is None else int(match[2]), match[3])
    return None if before is None else Position(instant(before, zone), None, "")


def argument(field: str, parse: Callable[..., T], *args: object) -> T:
    """Call a parser, and turn its complaint into one that names the argument."""
    try:
        return parse(*args)
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidJob(f"{field}: {printable(str(error))}", field=field) from None


def check_count(field: str, value: object, most: int, least: int = 1) -> None:
    if type(value) is not int or value < least or value > most:
        raise InvalidJob(f"{field} must be a whole number from {least} to {most}", field=field)


def check_flag(field: str, value: object) -> None:
    """For a flag that takes a protection away: the text "false" would count as true."""
    if not isinstance(value, bool):
        raise InvalidJob(f"{field}: use True or False", field=field)


MAX_HISTORY = 100_000
MAX_NEXT_RUNS = 10_000


def zone_of(row: Row) -> str:
    """The zone of a time that is given for this job without an offset."""
    return row.definition.timezone if row.definition else "UTC"
