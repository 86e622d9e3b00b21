"""From a schedule in text to its spec: which notation it is in, and what that says."""

import re
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from .cron import ZONE_PREFIX
from .dialects import read_cron
from .durations import format_in_hours, parse_duration, unit_size
from .expression import parse_expression
from .instants import read_iso, to_ms
from .offsets import DAY
from .phrases import is_phrase, read_phrase
from .rule_set_text import MAX_SET_LENGTH, is_event, read_set, set_with_start
from .rule_text import is_rule, with_start
from .simple import Grid, Interval, Once, StartedInterval
from .stored import CACHE_SIZE, SECONDS, load_schedule
from .text import tidy
from .zones import parse_zone

KINDS = (
    "a phrase such as 'weekdays at 9am', a cron expression such as '*/5 * * * *', "
    "a shortcut such as '@daily', a duration such as '30s', an RRULE, a number of seconds, a timedelta, "
    "a crontab, an aware datetime or a list of these"
)

_DAY_MS, _WEEK_MS = DAY * 1000, 7 * DAY * 1000
_EVERY = re.compile(r"(?P<at>@?)every (?P<step>.+?)(?: from (?P<first>.+))?", re.IGNORECASE)
_ISO_START = re.compile(r"[0-9]{4}-[0-9W]|[0-9]{8}[Tt ][0-9]")


class Setting(NamedTuple):
    """What the meaning of a text depends on."""

    zone_name: str
    start_at: int | None
    as_before: bool


def text_specs(text: str, setting: Setting) -> tuple[str, ...]:
    if is_rule(text[:MAX_SET_LENGTH]) or is_event(text):
        parts = read_set(text)
        if rule := parts.only_rule:
            return (f"rrule:{with_start(rule, setting.start_at, setting.zone_name)}",)
        return (f"ruleset:{set_with_start(parts, setting.start_at, setting.zone_name)}",)
    specs, largest_unit = _read(text, setting.as_before)
    if largest_unit < _DAY_MS or setting.as_before:
        return specs
    return (_in_days(text, largest_unit, setting),)


def started(spec: str, start_at: int) -> str:
    """The spec of an interval with its first tick at `start_at`. Any other spec stays as it is."""
    if spec.startswith("interval:") and isinstance(interval := load_schedule(spec, "UTC"), Interval):
        return StartedInterval.of(interval, start_at).spec
    return spec


@lru_cache(maxsize=CACHE_SIZE)
def _read(text: str, as_before: bool) -> tuple[tuple[str, ...], int]:
    """The specs, and for a duration the size of its largest unit. Other notations have 0 for that."""
    text, own_zone = tidy(text, "a schedule"), None
    if match := re.fullmatch(r"(?:CRON_)?TZ ?= ?(\S*) ?(.*)", text, re.IGNORECASE):
        own_zone, text = parse_zone(match[1].strip("\"'")), match[2]
    elif spec := _crontab_or_once(text):
        return (spec,), 0
    if spec := _every(text):  # An interval is the same in every zone.
        return (spec,), 0
    if is_phrase(text):
        # A phrase stands for strings in the other notations. Their durations are all in hours.
        utc = Setting("UTC", None, as_before=False)
        return tuple(spec for each in read_phrase(text, own_zone) for spec in text_specs(each, utc)), 0
    if own_zone:
        prefix = f"{ZONE_PREFIX}{own_zone} "
        return (f"cron:{prefix}{read_cron(text, prefix, seconds_last=as_before)}",), 0
    if "*" not in text and re.match(r"-?[0-9.]+(?: ?[^\W\d_]|$)", text):
        spec = Grid.every(parse_duration(text)).spec
        return (spec,), max(unit_size(word) or 0 for word in _words(text))
    if re.match(r"@|.*\*|[0-9]\S* ", text) or text.count(" ") >= 4:
        return ("cron:" + read_cron(text, "", seconds_last=as_before),), 0
    raise ValueError(f"{text!r} is not a schedule: give {KINDS}")


def _in_days(text: str, largest_unit: int, setting: Setting) -> str:
    """People count days and weeks on a calendar, and none that starts on a Thursday at midnight UTC."""
    length = parse_duration(text)
    if setting.start_at is not None:
        return StartedInterval.of(Interval.every(length * 1000), setting.start_at).spec
    if largest_unit == _DAY_MS and setting.zone_name == "UTC":
        return Grid.every(length).spec
    on_calendar = {
        _DAY_MS: "; for each midnight on the job's clock, write '@daily'",
        _WEEK_MS: "; for each Sunday at midnight, write '@weekly'",
    }.get(
        length, "; for days of the calendar, write '@daily', '@weekly' or a phrase such as 'mondays at 9am'"
    )
    raise ValueError(
        f"{text.strip()!r} does not say when it starts: give start_at to count from{on_calendar}; "
        f"to count from 1 January 1970 at midnight UTC, write {format_in_hours(length)!r}"
    )


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text)


def _every(text: str) -> str | None:
    """`every <duration>`, with a first tick or without. None for a phrase that starts with the same word."""
    match = _EVERY.fullmatch(text)
    if match is None:
        return None
    step, first = match["step"], match["first"]
    is_duration = re.match("[-0-9.]", step) and all(unit_size(w) or w.lower() == "and" for w in _words(step))
    if not match["at"] and not (is_duration and (first is None or re.match(r"[0-9]{4}-?[0-9Ww]", first))):
        return None
    spec = _interval(step).spec
    return started(spec, _aware_instant(first)) if first else spec


def _interval(text: str) -> Interval:
    # An interval may be finer than a duration, or longer. Its text is then in these two forms.
    if re.fullmatch(SECONDS, text):
        return Interval.every(int(Fraction(text[:-1]) * 10**6))
    if match := re.fullmatch(r"([0-9]{5,9})d([0-9].*)?", text):
        return Interval.every((int(match[1]) * _DAY_MS + parse_duration(match[2] or 0)) * 1000)
    return Interval.every(parse_duration(text) * 1000)


def _crontab_or_once(text: str) -> str | None:
    if match := re.fullmatch(r"crontab ?\((.*)\)", text, re.IGNORECASE):
        words = match[1].split()
        if len(words) not in (5, 6) or "=" in match[1]:
            raise ValueError(
                "as text, a crontab has five fields in cron's order, as in 'crontab(0 9 13 * 5)'"
            )
        return "crontab:" + " ".join([parse_expression(" ".join(words[:5]))[0], *map(parse_zone, words[5:])])
    if match := re.fullmatch(r"once at ([0-9]{4}.*)", text, re.IGNORECASE):
        return Once.at(_aware_instant(match[1])).spec
    return Once.at(_aware_instant(text)).spec if _ISO_START.match(text) else None


def _aware_instant(text: str) -> int:
    written, _ = read_iso(text)
    if written.tzinfo is None:
        raise ValueError(
            f"{text!r} is a naive time, without an offset from UTC: "
            f"add one, as in '{written.isoformat()}Z' or '{written.isoformat()}+01:00'"
        )
    return to_ms(written)
