"""A rule whose DTSTART is in UTC, in a job with another zone.

RFC 5545 repeats such a rule in UTC. Its author may as well mean the job's clock, in which it runs here.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from .base import Schedule
from .clock import wall_at
from .instants import RULES_AS_OF
from .rule_text import Stamp

_FIRST_TICKS = 100
# Four years hold each season and a leap day. The step moves through the weekdays and the hours.
_PROBES = range(0, 4 * 366 * 86_400_000, (17 * 24 + 5) * 3_600_000)


class ZoneReadings(NamedTuple):
    """A spelling for each."""

    in_utc: str
    in_job_zone: str


@lru_cache(maxsize=4096)
def two_readings(
    schedule: Schedule, start: Stamp | None, zone_name: str, read: Callable[[str], Schedule]
) -> ZoneReadings | None:
    """None, unless the schedule is such a mix and its readings differ. `read` parses its kind of text."""
    if start is None or not start.is_utc or zone_name == "UTC":
        return None
    head, _, rest = schedule.text.partition(" ")
    readings = ZoneReadings(
        f"DTSTART;TZID=UTC:{Stamp(start.wall)} {rest}",
        f"{head.removesuffix(str(start))}{Stamp(wall_at(zone_name, start.wall))} {rest}",
    )
    return None if _tick_alike(schedule, read(readings.in_utc), start.wall * 1000) else readings


def _tick_alike(one: Schedule, other: Schedule, start: int) -> bool:
    def sample(schedule: Schedule, origin: int) -> list[int | None]:
        first = islice(schedule.walk(origin, 0, 1), _FIRST_TICKS)
        return [*first, *(schedule.after(origin + step, 0) for step in _PROBES)]

    return all(
        sample(one, origin) == sample(other, origin) for origin in {start - 1, max(start - 1, RULES_AS_OF)}
    )
