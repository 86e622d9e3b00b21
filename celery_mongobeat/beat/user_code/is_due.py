"""Puts a question to the app's own `is_due`: that of a schedule, of an entry, or of the scheduler."""

import copy
import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from numbers import Real
from typing import Any, ClassVar

from celery.schedules import schedstate

from ...jobs.declared import Declared
from ...runtime import Runtime
from ...schedules import from_ms, to_ms
from ...ticks.rows import Row
from ...timing import DAY_MS, SECOND_MS
from .entries import entry_for
from .questions import LONGEST_HOLD_MS, Answer, Question

_SHORTEST_MS = 10
_LONGEST_MS = 366 * DAY_MS  # "Never" is often spelled as infinity, or as a number that no row can hold.


def ask(
    scheduler: Any, row: Row, declared: Mapping[str, Declared], question: Question, runtime: Runtime
) -> Answer:
    assert row.definition is not None
    entry, ticks = entry_for(scheduler, row, declared), row.definition.parsed_schedule
    if ticks.is_custom:
        is_due, delay = _ask_on_the_servers_clock(scheduler, entry, question, runtime)
    else:
        # The tick is due by the server's clock. Only a subclass's own objection can change that.
        entry.schedule, entry.last_run_at = copy.copy(entry.schedule), from_ms(question.last_run)
        entry.schedule.is_due = lambda last_run_at: schedstate(True, ticks.period / SECOND_MS)
        is_due, delay = scheduler.is_due(entry)
    if not isinstance(delay, Real) or math.isnan(delay):
        return Answer(bool(is_due), LONGEST_HOLD_MS)
    return Answer(bool(is_due), round(max(_SHORTEST_MS, min(float(delay) * SECOND_MS, _LONGEST_MS))))


def _ask_on_the_servers_clock(scheduler: Any, entry: Any, question: Question, runtime: Runtime) -> Any:
    schedule = entry.schedule
    own = schedule.now() if hasattr(schedule, "now") else scheduler.app.now()
    # A `nowfun` may give another zone, or a shifted time. Keep both, on top of the server's clock.
    own_ms = to_ms(own if own.tzinfo else own.replace(tzinfo=UTC))
    shift_ms = round(own_ms / SECOND_MS - runtime.wall_clock()) * SECOND_MS

    def moment(instant: int) -> datetime:
        utc = from_ms(instant + shift_ms)
        return utc.astimezone(own.tzinfo) if own.tzinfo else utc.replace(tzinfo=None)

    entry.last_run_at = moment(question.last_run)
    with _LentClock.showing(moment(question.now), schedule, scheduler.app):
        return scheduler.is_due(entry)


class _LentClock:
    """A schedule's `nowfun` while it is being asked. Jobs may share a schedule, and one may hang in it."""

    _shown: ClassVar[ContextVar[datetime | None]] = ContextVar("mongobeat_now", default=None)
    _lock = threading.Lock()

    def __init__(self, own: Any, app: Any) -> None:
        self._own, self._app, self._askers = own, app, 0

    def __call__(self) -> Any:
        return self._shown.get() or (self._own or self._app.now)()

    @classmethod
    @contextmanager
    def showing(cls, now: datetime, schedule: Any, app: Any) -> Iterator[None]:
        with cls._lock:
            nowfun = getattr(schedule, "nowfun", None)
            clock = schedule.nowfun = nowfun if isinstance(nowfun, cls) else cls(nowfun, app)
            clock._askers += 1
        token = cls._shown.set(now)
        try:
            yield
        finally:
            cls._shown.reset(token)
            with cls._lock:
                clock._askers -= 1
                if not clock._askers:
                    schedule.nowfun = clock._own
