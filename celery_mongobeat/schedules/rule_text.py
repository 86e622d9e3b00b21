"""Recurrence rules (RFC 5545), from text to their parts and back."""

import re
from datetime import datetime
from typing import NamedTuple

from .clock import reading_of, wall_at, wall_of
from .text import tidy
from .zones import parse_zone

#: The seconds in each frequency's unit. Those of a month and a year are only good for comparing.
UNITS = {
    "SECONDLY": 1,
    "MINUTELY": 60,
    "HOURLY": 3600,
    "DAILY": 86_400,
    "WEEKLY": 604_800,
    "MONTHLY": 2_629_746,
    "YEARLY": 31_556_952,
}
DAY_CODES = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")

_LIMITS = {
    "BYMONTH": (1, 12),
    "BYWEEKNO": (-53, 53),
    "BYYEARDAY": (-366, 366),
    "BYMONTHDAY": (-31, 31),
    "BYEASTER": (-80, 250),  # dateutil's addition. These offsets stay within Easter's year.
    "BYHOUR": (0, 23),
    "BYMINUTE": (0, 59),
    "BYSECOND": (0, 59),
    "BYSETPOS": (-366, 366),
}
_COUNT_FROM_ONE = ("BYWEEKNO", "BYYEARDAY", "BYMONTHDAY", "BYSETPOS")
_NAMES = ("FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", "BYDAY", *_LIMITS)
_MAX_COUNT = 1_000_000
_MAX_STEP = 100 * UNITS["YEARLY"]
_TIME = r"[0-9]{4}-?[0-9]{2}-?[0-9]{2}(?:T[0-9]{2}:?[0-9]{2}(?::?[0-9]{2})?Z?)?"
_START = re.compile(
    rf'DTSTART(?:;VALUE=DATE(?:-TIME)?|;TZID="?(?P<zone>[^;:"]+(?::[0-9]{{2}}(?=[:;"]))?)"?)*[:=](?P<time>{_TIME})'
)


class Stamp(NamedTuple):
    """The value of DTSTART or UNTIL, or one of RDATE or EXDATE."""

    wall: int
    is_utc: bool = False

    def __str__(self) -> str:
        return f"{reading_of(self.wall):%Y%m%dT%H%M%S}{'Z' * self.is_utc}"


class Parts(NamedTuple):
    """A rule as it was written. An empty tuple is a part that was left out."""

    freq: str
    start: Stamp | None = None
    own_zone: str | None = None
    interval: int = 1
    limit: int | None = None  # COUNT
    until: Stamp | None = None
    wkst: int = 0
    byday: tuple[tuple[int, int], ...] = ()  # Pairs of weekday, from Monday as 0, and n, which 0 leaves open.
    bymonth: tuple[int, ...] = ()
    byweekno: tuple[int, ...] = ()
    byyearday: tuple[int, ...] = ()
    bymonthday: tuple[int, ...] = ()
    byeaster: tuple[int, ...] = ()
    byhour: tuple[int, ...] = ()
    byminute: tuple[int, ...] = ()
    bysecond: tuple[int, ...] = ()
    bysetpos: tuple[int, ...] = ()

    @property
    def unit(self) -> int:
        return UNITS[self.freq]

    @property
    def names_days(self) -> bool:
        return any((self.byday, self.byweekno, self.byyearday, self.bymonthday, self.byeaster))

    @property
    def counts_in_month(self) -> bool:
        """Whether the n of `2TH` counts within the month, and not within the year."""
        return self.freq == "MONTHLY" or bool(self.bymonth)

    def __str__(self) -> str:
        """The normal spelling, on one line."""
        values = {
            "FREQ": self.freq,
            "INTERVAL": self.interval > 1 and self.interval,
            "COUNT": self.limit,
            "UNTIL": self.until,
            "WKST": self.wkst and DAY_CODES[self.wkst],
            "BYDAY": ",".join(f"{n or ''}{DAY_CODES[day]}" for day, n in self.byday),
            **{name: ",".join(map(str, getattr(self, name.lower()))) for name in _LIMITS},
        }
        rule = "RRULE:" + ";".join(f"{name}={value}" for name, value in values.items() if value)
        zone = f";TZID={self.own_zone}" if self.own_zone else ""
        return f"DTSTART{zone}:{self.start} {rule}" if self.start else rule


def is_rule(text: str) -> bool:
    return re.search(r"RRULE|DTSTART|RDATE|EXDATE|FREQ\s*=", text, re.IGNORECASE) is not None


def squeezed(text: str) -> str:
    """Without white space, folded lines, indented lines and every kind of line end read alike."""
    return re.sub(r"\s|\\[RN]", "", text.upper())


def take_start(text: str) -> tuple[Stamp | None, str | None, str]:
    """DTSTART's time and zone, and the rest of the squeezed text."""
    start, own_zone = None, None
    if match := _START.search(text):
        start = read_stamp("DTSTART", match["time"], "T000000")
        own_zone = parse_zone(match["zone"]) if match["zone"] else None
        text = f"{text[: match.start()]};{text[match.end() :]}"
    if "DTSTART" in text:
        raise ValueError("give DTSTART once, like 'DTSTART:20300107T090000'")
    return start, own_zone, text


def read_rule(text: str) -> Parts:
    start, own_zone, text = take_start(squeezed(tidy(text, "a schedule")))
    values: dict[str, str] = {}
    for part in filter(None, text.replace("RRULE:", ";").split(";")):
        name, _, value = part.partition("=")
        name = "BYDAY" if name == "BYWEEKDAY" else name
        if name not in _NAMES:
            raise ValueError(f"{part!r} is not a part of a rule: use {', '.join(_NAMES)}")
        if values.setdefault(name, value) != value:
            raise ValueError(f"the rule has {name} twice: give it once")
    return _checked(_parts(values)._replace(start=start, own_zone=own_zone))


def with_start(parts: Parts, start_at: int | None, zone_name: str) -> Parts:
    """Give a rule that has no DTSTART the job's `start_at`. It needs one if any tick depends on it."""
    if parts.start is not None:
        return parts
    if start_at is not None:
        # Rounded up, or the first tick would come a moment before the job starts.
        reading = reading_of(wall_at(zone_name, -(-start_at // 1000)))
        return parts._replace(start=read_stamp("start_at", reading.isoformat(), ""))
    needs = {
        "INTERVAL counts": parts.interval > 1,
        "COUNT counts": parts.limit is not None,
        "day comes": parts.unit > UNITS["DAILY"] and not parts.names_days,
        "time of day comes": parts.unit >= UNITS["DAILY"] and not parts.byhour,
    }
    for what in filter(needs.get, needs):
        raise ValueError(
            f"the rule's {what} from its start, and it has none: "
            "give start_at, or a line such as 'DTSTART:20300107T090000'"
        )
    return parts


def _parts(values: dict[str, str]) -> Parts:
    if values.get("FREQ") not in UNITS:
        raise ValueError(f"a rule needs FREQ, as one of {', '.join(UNITS)}")
    freq = values["FREQ"]
    if values.get("WKST", "MO") not in DAY_CODES:
        raise ValueError(f"WKST is one of {', '.join(DAY_CODES)}, not {values['WKST']!r}")
    parts = Parts(
        freq,
        interval=_number("INTERVAL", values.get("INTERVAL", "1"), 1, _MAX_STEP // UNITS[freq]),
        limit=_number("COUNT", values["COUNT"], 1, _MAX_COUNT) if "COUNT" in values else None,
        until=read_stamp("UNTIL", values["UNTIL"], "T235959") if "UNTIL" in values else None,
        wkst=DAY_CODES.index(values.get("WKST", "MO")),
        byday=tuple(sorted(set(map(_weekday, values["BYDAY"].split(","))))) if "BYDAY" in values else (),
    )
    lists = {
        name.lower(): tuple(sorted({_number(name, word, *limits) for word in values[name].split(",")}))
        for name, limits in _LIMITS.items()
        if name in values
    }
    return parts._replace(**lists)  # type: ignore[arg-type]


def _checked(parts: Parts) -> Parts:
    for day, n in parts.byday:
        if n and parts.unit < UNITS["MONTHLY"]:
            raise ValueError(f"BYDAY={n}{DAY_CODES[day]} needs FREQ=MONTHLY or YEARLY: or drop the number")
        if abs(n) > (5 if parts.counts_in_month else 53):
            raise ValueError(f"BYDAY={n}{DAY_CODES[day]} never comes: a month has 5 at most, and a year 53")
    return parts


def _number(name: str, word: str, low: int, high: int) -> int:
    no_zero = name in _COUNT_FROM_ONE
    if re.fullmatch(r"[+-]?[0-9]+", word) and low <= int(word) <= high and (int(word) or not no_zero):
        return int(word)
    raise ValueError(f"{word!r} is not valid in {name}: use {low} to {high}{', but not 0' * no_zero}")


def _weekday(word: str) -> tuple[int, int]:
    match = re.fullmatch(rf"([+-]?0?[1-9][0-9]?)?({'|'.join(DAY_CODES)})", word)
    if match is None:
        raise ValueError(
            f"{word!r} is not valid in BYDAY: use {', '.join(DAY_CODES)}, or such as 2TH or -1FR"
        )
    return DAY_CODES.index(match[2]), int(match[1] or 0)


def read_stamp(name: str, word: str, time_of_a_date: str) -> Stamp:
    digits = re.sub("[-:Z]", "", word)
    try:
        reading = datetime.fromisoformat(digits if "T" in digits else digits + time_of_a_date)
    except ValueError:
        reading = None
    if reading is None or not re.fullmatch(_TIME, word):
        raise ValueError(f"{word!r} is not a real time for {name}: write it like 20300107T090000")
    if reading.year < 1900 or (reading.year > 9000 and name != "UNTIL"):
        raise ValueError(f"{name} is in the year {reading.year}: a rule may start from 1900 to 9000")
    return Stamp(wall_of(reading), word.endswith("Z"))
