"""Asks a schedule that has its own `is_due`."""

import math
import time
from datetime import UTC, datetime
from numbers import Real
from typing import Any

from celery.schedules import maybe_schedule

from ..model.declared import Declared
from ..model.plan import Ask
from ..schedules import from_ms, to_ms

_NO_DELAY = 300_000  # Stock beat's longest sleep, for an answer without a delay.
_SHORTEST = 10
_LONGEST = 366 * 86_400_000  # "Never" is often spelled as infinity, or as a number that no row can hold.


def celery_schedule(job: Declared, app: Any) -> Any:
    """The object that stock beat would make of the entry's schedule."""
    return maybe_schedule(job.entry["schedule"], bool(job.entry.get("relative")), app=app)


def asker(job: Declared, app: Any) -> Ask:
    schedule = celery_schedule(job, app)

    def ask(last_run: int, now: int) -> tuple[bool, int]:
        own = schedule.now() if hasattr(schedule, "now") else app.now()
        # A `nowfun` may give another zone, or a shifted time. Keep both, on top of the server's clock.
        shift = round(to_ms(own if own.tzinfo else own.replace(tzinfo=UTC)) / 1000 - time.time()) * 1000

        def moment(instant: int) -> datetime:
            utc = from_ms(instant + shift)
            return utc.astimezone(own.tzinfo) if own.tzinfo else utc.replace(tzinfo=None)

        nowfun = getattr(schedule, "nowfun", None)
        schedule.nowfun = lambda: moment(now)
        try:
            due, delay = schedule.is_due(moment(last_run))
        finally:
            schedule.nowfun = nowfun
        return bool(due), _milliseconds(delay)

    return ask


def _milliseconds(delay: object) -> int:
    if not isinstance(delay, Real) or math.isnan(delay):
        return _NO_DELAY
    return round(max(_SHORTEST, min(float(delay) * 1000, _LONGEST)))
