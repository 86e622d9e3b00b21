"""What every kind of schedule offers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, ClassVar

from celery.schedules import BaseSchedule, schedstate

from .clock import DaysOff
from .instants import to_ms

# The period of a schedule that has no typical gap.
NO_PERIOD = 365 * 86_400_000


@dataclass(frozen=True, slots=True)
class Schedule:
    """A set of ticks. Two schedules are equal if their spec is, and their zone where they use one.

    ``anchor`` is when the cluster first saw the job. Only Celery's intervals depend on it.
    """

    #: The stored form, ``kind:details``. Databases hold it, so a spelling can be added but never changed.
    spec: str
    #: The normal spelling, without `exclude` and `if_excluded`. Users get it through `text_in_job`.
    text: str = field(compare=False, repr=False)
    #: A rough typical gap between ticks.
    period: int = field(compare=False, repr=False)
    #: Whether the job's zone affects the ticks.
    uses_zone: bool = field(default=False, kw_only=True, compare=False, repr=False)

    #: True if only the user's own object knows the ticks. This one then has none.
    is_custom: ClassVar[bool] = False
    #: True if its ticks come from runs, or from nothing. Then it has none here either.
    is_triggered: ClassVar[bool] = False

    @property
    def is_cron(self) -> bool:
        """Whether Celery's `beat_cron_starting_deadline` applies."""
        return False

    @property
    def format(self) -> int:
        """The oldest stored format whose releases get these ticks from the spec."""
        return 1

    @property
    def own_zone(self) -> str | None:
        """The zone that the schedule itself names, which wins over the job's."""
        return None

    @property
    def exclude(self) -> tuple[str, ...]:
        return ()

    @property
    def if_excluded(self) -> str | None:
        """None if no day is excluded."""
        return None

    @property
    def words(self) -> str:
        """The ticks in English."""
        raise NotImplementedError

    @property
    def warnings(self) -> tuple[str, ...]:
        """A sentence or two for each thing that the author most likely meant otherwise."""
        return ()

    def text_in_job(self, zone_name: str, start_at: int | None) -> str:
        """A spelling that gives these very ticks to a new job with this zone and this `start_at`."""
        return self.text

    def with_days_off(self, days_off: DaysOff) -> "Schedule":
        """The schedule for a job that excludes these days, which are then no working days."""
        return self

    def after(self, t: int, anchor: int) -> int | None:
        """The first tick strictly after ``t``."""
        raise NotImplementedError

    def latest(self, t: int, anchor: int) -> int | None:
        """The last tick at or before ``t``."""
        raise NotImplementedError

    def count(self, start: int, end: int, anchor: int) -> int:
        """The number of ticks in ``(start, end]``, at a cost that does not grow with their number."""
        raise NotImplementedError

    def rough_count(self, start: int, end: int, anchor: int) -> int:
        """Like `count`, but ticks that merge into one may be counted apart."""
        return self.count(start, end, anchor)

    def walk(self, t: int, anchor: int, step: int) -> Iterator[int]:
        """The ticks after `t` if `step` is 1. If it is -1, those before `t`, newest first."""
        while (tick := self.after(t, anchor) if step > 0 else self.latest(t - 1, anchor)) is not None:
            yield (t := tick)

    def celery(self, app: Any) -> object:
        """The nearest Celery schedule, for tools that read it from a beat entry."""
        return _for_app(self, app)

    def _to_celery(self, app: Any) -> object:
        return _Foreign(self, app)


@lru_cache(maxsize=4096)
def _for_app(schedule: Schedule, app: Any) -> object:
    return schedule._to_celery(app)


class _Foreign(BaseSchedule):  # type: ignore[misc]
    """Ticks that none of Celery's own classes can express."""

    def __init__(self, ticks: Schedule, app: Any) -> None:
        super().__init__(app=app)
        self._ticks = ticks

    def remaining_estimate(self, last_run_at: datetime) -> timedelta:
        tick = self._ticks.after(to_ms(self.maybe_make_aware(last_run_at)), 0)
        return timedelta(milliseconds=NO_PERIOD if tick is None else tick - to_ms(self.now()))

    def is_due(self, last_run_at: datetime) -> Any:
        wait = self.remaining_estimate(last_run_at).total_seconds()
        if wait > 0:
            return schedstate(False, wait)
        return schedstate(True, self.remaining_estimate(self.now()).total_seconds())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Foreign) and other._ticks == self._ticks

    def __repr__(self) -> str:
        return f"<schedule: {self._ticks.text}>"
