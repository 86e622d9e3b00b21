"""From what the database holds to a shared ``Schedule``. A stored form never changes its meaning."""

import json
import re
from fractions import Fraction
from functools import lru_cache

from .base import Schedule
from .combined import Several
from .cron import Cron
from .durations import parse_duration
from .excluding import SPARED_WEEKENDS, Excluding, excluding
from .exclusions import read_exclude, read_if_excluded
from .instants import parse_instant
from .rule import Rule
from .rule_set import RuleSet
from .rule_set_text import read_set, set_with_start
from .rule_text import read_rule, with_start
from .simple import Custom, Grid, Interval, Once, StartedInterval
from .text import tidy
from .triggered import read_triggered
from .zones import parse_zone

MAX_PARTS = 50
CACHE_SIZE = 8192
#: The length of an interval.
SECONDS = r"[0-9]{1,14}(?:\.[0-9]{1,6})?s"


@lru_cache(maxsize=CACHE_SIZE)
def load_schedule(spec: str, zone_name: str) -> Schedule:
    """The schedule whose ``spec`` this is."""
    kind, _, details = spec.partition(":")
    if kind == "cron":
        return Cron.from_string(spec, tidy(details, "a schedule"), zone_name)
    if kind == "crontab":
        return Cron.from_crontab(spec, tidy(details, "a schedule"), zone_name)
    if kind == "triggered" and (triggered := read_triggered(details)):
        return triggered
    if kind == "grid":
        return Grid.every(parse_duration(details))
    if kind == "interval" and (match := re.fullmatch(rf"({SECONDS})(?: from (.+))?", details)):
        interval = Interval.every(int(Fraction(match[1][:-1]) * 10**6))
        return StartedInterval.of(interval, parse_instant(match[2], "UTC")) if match[2] else interval
    if kind == "once":
        return Once.at(parse_instant(details, "UTC"))
    if kind == "custom":
        return Custom.described(details)
    if kind == "rrule":
        return Rule.of(with_start(read_rule(details), None, zone_name), zone_name)
    if kind == "ruleset":
        return RuleSet.of(set_with_start(read_set(details), None, zone_name), zone_name)
    match kind, _json_or_none(details):
        case "list", [*specs] if 0 < len(specs) <= MAX_PARTS and all(map(is_single, specs)):
            return Several.of(tuple(load_schedule(each, zone_name) for each in specs))
        case "except", [str(base), [first, *others], str(policy)] if not base.startswith("except:"):
            spares_weekends = first == SPARED_WEEKENDS and bool(others)
            return excluding(
                load_schedule(base, zone_name),
                read_exclude(others if spares_weekends else [first, *others]),
                read_if_excluded(policy),
                parse_zone(zone_name),
                spares_weekends=spares_weekends,
            )
    raise ValueError(
        f"unknown stored schedule {spec[:100]!r}: if a newer mongobeat wrote it, upgrade this one"
    )


def stored_exclude(schedule: Schedule) -> dict[str, list[str]]:
    """For an export, the option `exclude` as the spec has it, where that is more than the job gave."""
    if isinstance(schedule, Excluding) and schedule.spares_weekends:
        return {"exclude": [SPARED_WEEKENDS, *schedule.exclude]}
    return {}


def is_single(spec: object) -> bool:
    """Whether a list can hold it."""
    return isinstance(spec, str) and not spec.startswith(("list:", "except:", "custom:", "triggered:"))


def _json_or_none(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
