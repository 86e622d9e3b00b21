"""What every kind of schedule offers."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, ClassVar

from celery.schedules import BaseSchedule, schedstate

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
    #: What status shows.
    text: str = field(compare=False, repr=False)
    #: A rough typical gap between ticks.
    period: int = field(compare=False, repr=False)
    #: Whether the job's zone affects the ticks.
    uses_zone: bool = field(default=False, kw_only=True, compare=False, repr=False)

    is_cron: ClassVar[bool] = False
    #: True if only the user's own object knows the ticks. This one then has none.
    is_custom: ClassVar[bool] = False

    def after(self, t: int, anchor: int) -> int | None:
        """The first tick strictly after ``t``."""
        raise NotImplementedError

    def latest(self, t: int, anchor: int) -> int | None:
        """The last tick at or before ``t``."""
        raise NotImplementedError

    def count(self, start: int, end: int, anchor: int) -> int:
        """The number of ticks in ``(start, end]``, found without visiting them."""
        raise NotImplementedError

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
