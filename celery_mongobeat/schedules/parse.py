"""From what a user wrote, or what the database holds, to a shared ``Schedule``."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import lru_cache

from .base import Schedule
from .celery_types import interval_spec, object_spec
from .cron import Cron
from .durations import parse_duration
from .expression import parse_expression
from .instants import parse_instant, read_iso, to_ms
from .simple import Custom, Grid, Interval, Once
from .text import tidy
from .zones import parse_zone

_CACHE_SIZE = 8192
_KINDS = (
    "a cron expression such as '*/5 * * * *', a shortcut such as '@daily', a duration such as '30s', "
    "a number of seconds, a timedelta, a crontab or an aware datetime"
)
# "Does it ever tick?" is asked from a fixed date, so that all nodes agree, under today's clock rules.
_RULES_AS_OF = to_ms(datetime(2030, 1, 1, tzinfo=UTC))


def parse_schedule(value: object, zone_name: str, *, relative: bool = False) -> Schedule:
    """The schedule that a job's ``schedule`` value stands for, in the job's zone.

    As in Celery, ``relative`` applies to a number or a ``timedelta`` only.
    """
    if isinstance(value, str):
        spec = _text_spec(value)
    elif isinstance(value, (int, float, timedelta)) and not isinstance(value, bool):
        spec = interval_spec(value, relative=relative)
    elif isinstance(value, datetime):
        spec = Once.at(to_ms(value)).spec
    elif isinstance(value, type):
        raise ValueError(f"{value.__name__} is a class: call it, to make a schedule")
    elif callable(getattr(value, "is_due", None)):
        spec = object_spec(value)
    else:
        raise ValueError(f"{type(value).__name__} is not a schedule: give {_KINDS}")
    return _load_ticking(spec, zone_name)


@lru_cache(maxsize=_CACHE_SIZE)
def load_schedule(spec: str, zone_name: str) -> Schedule:
    """The schedule whose ``spec`` this is."""
    kind, _, details = spec.partition(":")
    if kind == "cron":
        text, pattern = parse_expression(tidy(details, "a schedule"))
        return Cron.of(spec, text, pattern, parse_zone(zone_name))
    if kind == "crontab":
        words = tidy(details, "a schedule").split()
        pattern = parse_expression(" ".join(words[:5]))[1]
        pattern = replace(pattern, days=pattern.days._replace(either=False))
        own_zone = " ".join(words[5:])
        name = parse_zone(own_zone or zone_name)
        return Cron.of(spec, f"crontab({details})", pattern, name, uses_zone=not own_zone)
    if kind == "grid":
        return Grid.every(parse_duration(details))
    if kind == "interval" and re.fullmatch(r"[0-9]{1,14}(\.[0-9]{1,6})?s", details):
        return Interval.every(int(Fraction(details[:-1]) * 10**6))
    if kind == "once":
        return Once.at(parse_instant(details, "UTC"))
    if kind == "custom":
        return Custom.described(details)
    raise ValueError(
        f"unknown stored schedule {spec[:100]!r}: if a newer mongobeat wrote it, upgrade this one"
    )


@lru_cache(maxsize=_CACHE_SIZE)
def _load_ticking(spec: str, zone_name: str) -> Schedule:
    schedule = load_schedule(spec, zone_name)
    if isinstance(schedule, Cron) and schedule.after(_RULES_AS_OF, 0) is None:
        raise ValueError(
            f"{schedule.text!r} never ticks in {schedule.zone_name}, as the clocks skip all of its times: "
            "choose another hour"
        )
    return schedule


@lru_cache(maxsize=_CACHE_SIZE)
def _text_spec(text: str) -> str:
    text = tidy(text, "a schedule")
    if re.match(r"[0-9]{4}-[0-9W]|[0-9]{8}[Tt ][0-9]", text):
        written, _ = read_iso(text)
        if written.tzinfo is None:
            raise ValueError(
                f"{text!r} is a naive time, without an offset from UTC: "
                f"add one, as in '{written.isoformat()}Z' or '{written.isoformat()}+01:00'"
            )
        return Once.at(to_ms(written)).spec
    if "*" not in text and re.match(r"-?[0-9.]+(?: ?[^\W\d_]|$)", text):
        return Grid.every(parse_duration(text)).spec
    if re.match(r"@|.*\*|[0-9]\S* ", text) or text.count(" ") >= 4:
        spec = parse_expression(text)[0]
        return f"cron:{spec}"
    raise ValueError(f"{text!r} is not a schedule: give {_KINDS}")
