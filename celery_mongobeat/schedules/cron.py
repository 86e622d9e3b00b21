"""Cron strings and Celery's crontab."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from celery.schedules import crontab

from ..celery_compat.schedules import set_zone
from . import english
from .base import Schedule
from .clock import DaysOff
from .dialects import plain_spelling
from .expression import HOUR, MINUTE, MONTH, MONTHDAY, WEEKDAY, parse_expression, write_field
from .pattern import LAST_ONE, Pattern
from .wall_schedule import WallSchedule
from .zones import parse_zone, zone

ZONE_PREFIX = "CRON_TZ="


@dataclass(frozen=True, slots=True)
class Cron(WallSchedule):
    pattern: Pattern = field(compare=False, repr=False)
    #: The pattern has them too. Here they keep caches from mixing up two jobs' working days.
    days_off: DaysOff = field(default=(), kw_only=True, repr=False)

    @classmethod
    def from_string(cls, spec: str, details: str, zone_name: str) -> Self:
        prefix, expression = "", details
        if details.startswith(ZONE_PREFIX):
            prefix, _, expression = details.partition(" ")
        text, pattern = parse_expression(expression)
        return cls._of(
            spec,
            f"{prefix} {plain_spelling(text)}".lstrip(),
            pattern,
            prefix.removeprefix(ZONE_PREFIX),
            zone_name,
        )

    @classmethod
    def from_crontab(cls, spec: str, details: str, zone_name: str) -> Self:
        words = details.split()
        pattern = parse_expression(" ".join(words[:5]))[1]
        pattern = replace(pattern, days=pattern.days._replace(either=False))
        return cls._of(spec, f"crontab({details})", pattern, " ".join(words[5:]), zone_name)

    @classmethod
    def _of(cls, spec: str, text: str, pattern: Pattern, own_zone: str, job_zone: str) -> Self:
        period = pattern.mean_gap()
        if period is None:
            raise ValueError(f"{text!r} never ticks, as none of its months has such a day: correct the date")
        return cls(spec, text, period, parse_zone(own_zone or job_zone), pattern, uses_zone=not own_zone)

    @property
    def is_cron(self) -> bool:
        return True

    @property
    def format(self) -> int:
        days = self.pattern.days
        if days.working_days:
            return 3
        counts_back = any(day < LAST_ONE for day in days.monthdays)
        return 2 if counts_back or days.nearest_workdays or self.text.startswith(ZONE_PREFIX) else 1

    @property
    def words(self) -> str:
        return english.sentence(english.cron(self.pattern, self.zone_name), self.own_zone)

    @property
    def warnings(self) -> tuple[str, ...]:
        if not self.pattern.days.either:
            return ()
        does = english.cron(self.pattern, self.zone_name)
        return (f"{self.text!r} ticks {does}, as either day field is enough. {self._for_both_days()}",)

    def with_days_off(self, days_off: DaysOff) -> Schedule:
        if not self.pattern.days.working_days:
            return self
        pattern = replace(self.pattern, days=self.pattern.days._replace(days_off=days_off))
        return replace(self, pattern=pattern, days_off=days_off)

    def _for_both_days(self) -> str:
        prefix = f"{ZONE_PREFIX}{self.own_zone} " if self.own_zone else ""
        fields = self.text.removeprefix(prefix).split()
        if fields[2] in ("L", "1") and self.pattern.days.weekdays == (1, 2, 3, 4, 5):
            meant = prefix + " ".join([*fields[:2], f"{fields[2]}W", fields[3], "*", *fields[5:]])
            return f"For the month's {'last' if fields[2] == 'L' else 'first'} weekday, write {meant!r}."
        if self.pattern.seconds != (0,):
            return "For the days that match both, write an RRULE with BYMONTHDAY and BYDAY."
        meant = " ".join([*fields[:5], *filter(None, [self.own_zone])])
        return f"For the days that match both, write 'crontab({meant})'."

    def _to_celery(self, app: Any) -> object:
        pattern, days = self.pattern, self.pattern.days
        if pattern.seconds != (0,) or not days.is_plain:
            return Schedule._to_celery(self, app)
        # A star in the hour or minute means something at a clock change, so it is not added for looks.
        star = pattern.real_time
        equivalent = crontab(
            minute=write_field(MINUTE, pattern.minutes, star=star and len(pattern.minutes) > 1),
            hour=write_field(HOUR, pattern.hours, star=star and len(pattern.hours) > 1),
            day_of_month=write_field(MONTHDAY, days.monthdays, star=len(days.monthdays) == MONTHDAY.size),
            month_of_year=write_field(MONTH, days.months, star=len(days.months) == MONTH.size),
            day_of_week=write_field(WEEKDAY, days.weekdays, star=len(days.weekdays) == WEEKDAY.size),
            app=app,
        )
        set_zone(equivalent, zone(self.zone_name))
        return equivalent
