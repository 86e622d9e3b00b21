"""Recurrence sets (RFC 5545), from text to their lines and back: rules and dates, to add or take out."""

import re
from datetime import date
from typing import NamedTuple

from .clock import date_of, day_of, instant_at
from .offsets import DAY
from .rule_text import Parts, Stamp, read_rule, read_stamp, squeezed, take_start, with_start
from .text import MAX_LENGTH
from .zones import parse_zone

MAX_SET_LENGTH = 50_000
MAX_RULES = 20
MAX_DATES = 1000

_LINE_START = re.compile(r"(?=(?:RRULE|EXRULE):|(?:RDATE|EXDATE)[;:])")
_DATES = re.compile(
    r'(?P<name>RDATE|EXDATE)(?:;VALUE=[A-Z-]+|;TZID="?(?P<zone>[^;:"]+(?::[0-9]{2}(?=[:;"]))?)"?)*:(?P<values>.+)'
)
_RECURRENCE_LINE = re.compile(r"(?:DTSTART|RRULE|EXRULE|RDATE|EXDATE)[;:].*")
# The end of an event says how long it lasts, and nothing about when it comes.
_EVENT_END = re.compile(r"(?<!\S)(?:DTEND|DURATION)[;:]\S*")


class SetParts(NamedTuple):
    """A set as it was written. A time that is not in UTC is on the set's own clock."""

    start: Stamp | None
    own_zone: str | None
    rules: tuple[Parts, ...]
    exrules: tuple[Parts, ...]
    dates: tuple[Stamp, ...]
    exdates: tuple[Stamp, ...]
    #: Each EXDATE that has no time of day, and so takes out the whole day.
    exdays: tuple[int, ...]

    @property
    def only_rule(self) -> Parts | None:
        """The rule, if the set is no more than that."""
        has_more = len(self.rules) != 1 or self.exrules or self.dates or self.exdates or self.exdays
        return None if has_more else self.started(self.rules[0])

    def started(self, rule: Parts) -> Parts:
        return rule._replace(start=self.start, own_zone=self.own_zone)

    def __str__(self) -> str:
        """The normal spelling, on one line."""
        zone = f";TZID={self.own_zone}" if self.own_zone else ""
        lines = [f"DTSTART{zone}:{self.start}"] if self.start else []
        lines += map(str, self.rules)
        lines += (str(rule).replace("RRULE", "EXRULE") for rule in self.exrules)
        days = [f"{date_of(day):%Y%m%d}" for day in self.exdays]
        for name, values in (("RDATE", self.dates), ("EXDATE", self.exdates), ("EXDATE;VALUE=DATE", days)):
            lines += [f"{name}:{','.join(map(str, values))}"] if values else []
        return " ".join(lines)


def is_event(text: str) -> bool:
    """Whether this is a whole event from a calendar, whose other lines may hold any text."""
    return re.search("BEGIN:VEVENT", text[:MAX_SET_LENGTH], re.IGNORECASE) is not None


def read_set(text: str) -> SetParts:
    may_be_long = re.search("EXRULE|RDATE|EXDATE|VEVENT|RRULE.*RRULE", text[:MAX_SET_LENGTH], re.I | re.S)
    if len(text) > (limit := MAX_SET_LENGTH if may_be_long else MAX_LENGTH):
        raise ValueError(f"a schedule may have {limit} characters at most, and this has {len(text)}")
    text = _lines_of_event(text) if is_event(text) else _EVENT_END.sub("", text.upper())
    start, own_zone, rest = take_start(squeezed(text))
    lines = [line for each in _LINE_START.split(rest) if (line := each.strip(";"))]
    if not any(line.startswith(("EXRULE", "RDATE", "EXDATE")) for line in lines) and rest.count("RRULE:") < 2:
        return SetParts(start, own_zone, (read_rule(rest),), (), (), (), ())
    rules, exrules = [], []
    dates: dict[str, set[Stamp]] = {"RDATE": set(), "EXDATE": set()}
    exdays = set()
    for line in lines:
        if line.startswith("EXRULE:"):
            exrules.append(read_rule(line.removeprefix("EXRULE:")))
        elif not line.startswith(("RDATE", "EXDATE")):
            rules.append(read_rule(line))
        else:
            for value in _read_dates(line, own_zone):
                if isinstance(value, Stamp):
                    dates["RDATE" if line.startswith("RDATE") else "EXDATE"].add(value)
                elif line.startswith("EXDATE"):
                    exdays.add(day_of(value))
                elif start is None:
                    raise ValueError(
                        "an RDATE without a time of day takes it from DTSTART: give one of the two"
                    )
                else:
                    dates["RDATE"].add(start._replace(wall=day_of(value) * DAY + start.wall % DAY))
    if len(rules) + len(exrules) > MAX_RULES:
        raise ValueError(f"a set may have {MAX_RULES} lines of RRULE and EXRULE at most")
    if len(exdays) + sum(map(len, dates.values())) > MAX_DATES:
        raise ValueError(f"a set may have {MAX_DATES} dates in RDATE and EXDATE at most")
    if not rules and not dates["RDATE"]:
        raise ValueError("the set has nothing to tick on: give an RRULE or an RDATE line")
    added, taken = (tuple(sorted(each)) for each in dates.values())
    return SetParts(start, own_zone, tuple(rules), tuple(exrules), added, taken, tuple(sorted(exdays)))


def set_with_start(parts: SetParts, start_at: int | None, zone_name: str) -> SetParts:
    """As `with_start` does for one rule."""
    if parts.start is not None or not parts.rules:
        return parts
    starts = [with_start(rule, start_at, zone_name).start for rule in (*parts.rules, *parts.exrules)]
    return parts._replace(start=starts[0])


def _lines_of_event(text: str) -> str:
    """The lines that say when it comes. A calendar's VTIMEZONE has lines of the same names."""
    text = text.upper()
    if text.count("BEGIN:VEVENT") > 1:
        raise ValueError("the calendar has several events: give each one a job of its own")
    event = text.partition("BEGIN:VEVENT")[2].partition("END:VEVENT")[0]
    # The whole event may be indented. A line that starts further in than that goes on from the one before.
    lines = [line for line in event.splitlines()[1:] if line.strip()]
    margin = min((len(line) - len(line.lstrip()) for line in lines), default=0)
    unfolded = re.sub(r"\n[ \t]", "", "\n".join(line[margin:] for line in lines))
    found = " ".join(filter(_RECURRENCE_LINE.fullmatch, unfolded.splitlines()))
    if not re.search("RRULE|RDATE", found):
        raise ValueError("the event has no RRULE or RDATE on a line of its own, so it does not repeat")
    return found


def _read_dates(line: str, own_zone: str | None) -> list[Stamp | date]:
    match = _DATES.fullmatch(line)
    if match is None:
        raise ValueError(f"{line[:100]!r} is not a list of times: write it like 'EXDATE:20300107T090000'")
    zone_name = parse_zone(match["zone"]) if match["zone"] else own_zone
    values: list[Stamp | date] = []
    for period in filter(None, match["values"].split(",")):
        word = period.partition("/")[0][:100]  # Of a period, only the start is a tick.
        stamp = read_stamp(match["name"], word, "T000000")
        if "T" not in word:
            values.append(date_of(stamp.wall // DAY))
        elif zone_name and zone_name != own_zone and not stamp.is_utc:
            values.append(Stamp(instant_at(zone_name, stamp.wall), is_utc=True))
        else:
            values.append(stamp)
    return values
