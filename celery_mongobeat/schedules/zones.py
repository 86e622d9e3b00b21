"""Time zones by name. Nodes share a zone through its name, so every ``tzinfo`` needs one."""

import os
import re
import time
from datetime import UTC, timedelta, timezone, tzinfo
from difflib import get_close_matches
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from ..celery_compat.schedules import is_machine_zone
from .offsets import DAY, OffsetAt, offsets_of, stretches
from .text import tidy

_UTC_NAMES = {"utc", "uct", "universal", "zulu", "z", "gmt", "gmt0", "gmt+0", "gmt-0", "greenwich"}
_FIXED = re.compile(r"(?:utc)?([+-])([01][0-9]|2[0-3]):([0-5][0-9])")
_REGIONS = ("Africa", "America", "Asia", "Atlantic", "Australia", "Europe", "Indian", "Pacific")
_FIX = "use an IANA name such as 'Europe/Berlin' or 'UTC'"


def parse_zone(value: object) -> str:
    """The IANA name of a zone given by name or as a ``tzinfo``; a fixed offset is like ``UTC+05:30``."""
    if isinstance(value, str):
        return _from_text(value)
    if not isinstance(value, tzinfo):
        raise ValueError(f"a time zone is a name or a tzinfo, not {type(value).__name__}: {_FIX}")
    if is_machine_zone(value):
        # Its own conversions are wrong near a clock change; the C library's are what it stands for.
        return _from_behaviour(lambda instant: time.localtime(instant).tm_gmtoff)
    label = getattr(value, "key", None) or getattr(value, "zone", None)  # zoneinfo, pytz
    if isinstance(label, str) and (name := _lookup(label)):
        return name
    offset = value.utcoffset(None)
    return _from_behaviour(offsets_of(value)) if offset is None else _fixed_name(offset)


@lru_cache(maxsize=1024)
def zone(name: str) -> tzinfo:
    """The zone of that name."""
    name = _from_text(name)
    if name == "UTC":
        return UTC
    offset = _fixed_offset(name)
    return ZoneInfo(name) if offset is None else timezone(offset)


def zone_of_city(city: str) -> str | None:
    """The zone that is named after a city, such as `new york`."""
    return next(filter(None, (_lookup(f"{region}/{city}") for region in _REGIONS)), None)


@lru_cache(maxsize=1024)
def _from_text(text: str) -> str:
    text = tidy(text, "a time zone")
    if (offset := _fixed_offset(text)) is not None:
        return _fixed_name(offset)
    if name := _lookup(text):
        return name
    nearest = _nearest(_key(text))
    raise ValueError(f"unknown time zone {text!r}: " + (f"did you mean {nearest!r}?" if nearest else _FIX))


def _key(text: str) -> str:
    return re.sub(" ?/ ?", "/", text.lower()).replace(" ", "_")


def _lookup(text: str) -> str | None:
    # ZoneInfo opens its argument as a path, in any letter case on some file systems, so only
    # names from a list reach it.
    key = _key(text)
    if key.removeprefix("etc/") in _UTC_NAMES:
        return "UTC"
    return _all_names().get(key)


@cache
def _all_names() -> dict[str, str]:
    # "localtime" would be a different zone on each node.
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime"})}


def _nearest(key: str) -> str | None:
    cities = {full.rpartition("/")[2]: name for full, name in _all_names().items() if "etc/" not in full}
    names = cities | {full: name for full, name in _all_names().items() if "etc/" not in full}
    # Abbreviations and offsets resemble one another and mean quite different times.
    if key not in names and (len(key) < 5 or re.search("[0-9]", key)):
        return None
    matches = get_close_matches(key, names, n=1, cutoff=0.75)
    return names[matches[0]] if matches else None


def _fixed_offset(text: str) -> timedelta | None:
    match = _FIXED.fullmatch(text.lower())
    if match is None:
        return None
    return timedelta(hours=int(match[2]), minutes=int(match[3])) * (-1 if match[1] == "-" else 1)


def _fixed_name(offset: timedelta) -> str:
    if offset % timedelta(minutes=1):
        raise ValueError(f"the offset {offset} is not a whole number of minutes: {_FIX}")
    return timezone(offset).tzname(None)


def _from_behaviour(offset_at: OffsetAt) -> str:
    """Name a nameless zone after one whose clocks do the same for the next two years."""
    start = int(time.time())
    end = start + 730 * DAY
    wanted = list(stretches(offset_at, start, end))

    def behaves_alike(name: str) -> bool:
        candidate = offsets_of(zone(name))
        return candidate(start) == wanted[0].offset and list(stretches(candidate, start, end)) == wanted

    # It is most often the machine's own zone.
    for hint in (os.environ.get("TZ", "").lstrip(":"), os.path.realpath("/etc/localtime")):
        name = _lookup(hint.rpartition("zoneinfo/")[2]) if hint else None
        if name and behaves_alike(name):
            return name
    if len(wanted) == 1:
        return _fixed_name(timedelta(seconds=wanted[0].offset))
    for name in _all_names().values():
        if behaves_alike(name):
            return name
    raise ValueError(f"this time zone has no name, and no known zone changes its clocks like it: {_FIX}")
