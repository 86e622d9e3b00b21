"""Instants: milliseconds since the Unix epoch, to and from ``datetime`` and ISO 8601."""

import re
from datetime import UTC, date, datetime, timedelta, timezone
from functools import lru_cache

from .text import tidy
from .zones import zone

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MS = timedelta(milliseconds=1)

# The range of datetime, less a margin in which zones and searches can work without overflow.
FIRST = (datetime(1, 2, 1, tzinfo=UTC) - _EPOCH) // _MS
LAST = (datetime(9999, 12, 1, tzinfo=UTC) - _EPOCH) // _MS
#: Whether a schedule ever ticks is asked from this fixed date, so that all nodes agree, under today's rules.
RULES_AS_OF = (datetime(2030, 1, 1, tzinfo=UTC) - _EPOCH) // _MS
_READABLE = range(
    (datetime.min.replace(tzinfo=UTC) - _EPOCH) // _MS, (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MS + 1
)

# fromisoformat alone takes any character between date and time: "2027-01-05-08:00" would be 8 o'clock.
_ISO = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d|\d{8}|\d{4}-?W\d\d-?\d)"
    r"(?:[T ](?P<time>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?|\d{6}(?:[.,]\d+)?|\d{4}|\d\d)"
    r" ?(?P<offset>Z|UTC|[+-]\d\d(?::?[0-5]\d)?)?)?",
    re.ASCII,
)


def to_ms(dt: datetime) -> int:
    """The instant of an aware ``datetime``, rounded down to the millisecond."""
    if dt.utcoffset() is None:
        raise ValueError(
            f"{dt.isoformat()} is a naive datetime, so its time zone is unknown: "
            "give it a tzinfo, such as datetime.UTC"
        )
    ms = (dt - _EPOCH) // _MS
    if ms not in _READABLE:
        raise ValueError(f"{dt.isoformat()} is out of range: in UTC, the year must be 1 to 9999")
    return ms


def from_ms(ms: int) -> datetime:
    """The instant as a ``datetime`` in UTC."""
    return _EPOCH + _MS * ms


@lru_cache(maxsize=1024)
def iso(ms: int) -> str:
    """The instant as text such as ``2027-01-05T07:00:00.000Z``."""
    return from_ms(ms).isoformat(timespec="milliseconds")[:-6] + "Z"


def parse_instant(text: str, zone_name: str) -> int:
    """The instant that ISO 8601 text names. Without an offset, it is read in the given zone."""
    written, has_time = read_iso(text)
    if written.tzinfo is not None:
        return to_ms(written)
    first = written.replace(tzinfo=zone(zone_name))
    before, after = first.utcoffset(), first.replace(fold=1).utcoffset()
    # A date alone is the start of that day, which is one instant even if the clocks change at midnight.
    if has_time and before is not None and after is not None and before != after:
        fault = "comes twice" if before > after else "is skipped"
        choices = " or ".join(written.replace(tzinfo=timezone(each)).isoformat() for each in (before, after))
        raise ValueError(f"{text.strip()!r} {fault} in {zone_name}, as the clocks change: write {choices}")
    return to_ms(first)


def parse_end(text: str, zone_name: str) -> int:
    """Like `parse_instant`, but a date alone is the last instant of that day."""
    written, has_time = read_iso(text)
    if has_time:
        return parse_instant(text, zone_name)
    if written.date() == date.max:
        return max(LAST, parse_instant(text, zone_name))
    return parse_instant((written.date() + timedelta(days=1)).isoformat(), zone_name) - 1


def read_iso(text: str) -> tuple[datetime, bool]:
    """The text as a ``datetime``, naive if it has no offset, and whether it has a time of day."""
    text = tidy(text, "a date and time")
    fix = "write it like '2027-01-05', '2027-01-05 07:00' or '2027-01-05T07:00:00+01:00'"
    match = _ISO.fullmatch(text.upper())
    if match is None:
        raise ValueError(f"{text!r} is not an ISO 8601 date and time: {fix}")
    clock = re.sub(r"^(?=\d:)", "0", match["time"] or "00")
    offset = (match["offset"] or "").replace("UTC", "Z")
    try:
        return datetime.fromisoformat(f"{match['date']}T{clock}{offset}"), match["time"] is not None
    except ValueError as error:
        raise ValueError(f"{text!r} is not a real date and time ({error}): {fix}") from None
