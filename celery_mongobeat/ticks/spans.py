"""A stretch of a schedule's ticks, which can be counted without visiting them."""

from typing import NamedTuple

from ..jobs.definition import Definition
from ..schedules import load_schedule
from ..states import Trigger
from .sends import CATCHUP

FOREVER = 253_370_764_800_000  # The year 9999.


class Span(NamedTuple):
    """The ticks of a schedule in `(after, until]`. Without a schedule, the one tick at `until`."""

    trigger: Trigger
    after: int
    until: int
    schedule: str = ""
    timezone: str = "UTC"
    anchor: int = 0
    request: str = ""  # Sets the runs of a request apart from the scheduled run of the same tick.
    by: str | None = None  # Who made the request.
    is_counted: bool = False  # The requested runs stand in for scheduled ones, and count towards `max_runs`.

    @property
    def format(self) -> int:
        return load_schedule(self.schedule, self.timezone).format if self.schedule else 1

    @property
    def is_catchup(self) -> bool:
        """Whether `resume` has requested these ticks, in place of the scheduled runs of a pause."""
        return self.request.startswith(CATCHUP)

    def first(self) -> int | None:
        if self.after >= self.until:
            return None
        if not self.schedule:
            return self.until
        tick = load_schedule(self.schedule, self.timezone).after(self.after, self.anchor)
        return tick if tick is not None and tick <= self.until else None

    def last(self, limit: int) -> int | None:
        """The last tick at or before `limit`."""
        tick: int | None = self.until
        if self.schedule:
            tick = load_schedule(self.schedule, self.timezone).latest(min(limit, self.until), self.anchor)
        return tick if tick is not None and self.after < tick <= limit else None

    def count_to(self, limit: int) -> int:
        """The number of ticks at or before `limit`."""
        end = min(limit, self.until)
        if end <= self.after:
            return 0
        if not self.schedule:
            return int(end == self.until)
        return load_schedule(self.schedule, self.timezone).count(self.after, end, self.anchor)

    def starting_after(self, time: int) -> "Span":
        return self._replace(after=max(self.after, time))


def span_of(definition: Definition, anchor: int, after: int, until: int = FOREVER) -> Span:
    """A job's ticks in `(after, until]`, within its `start_at` and `end_at`."""
    if definition.start_at is not None:
        after = max(after, definition.start_at - 1)
    if definition.end_at is not None:
        until = min(until, definition.end_at)
    return Span(Trigger.SCHEDULE, after, until, definition.schedule, definition.timezone, anchor)
