"""The scheduled ticks that a row has not claimed yet, across changes of its schedule."""

from ..jobs.definition import Definition
from ..states import Trigger
from ..timing import SECOND_MS
from .rows import Row
from .sends import TickRange
from .spans import span_of


class Owed:
    """Oldest first: the spans set aside in the backlog, then the present schedule from the watermark on."""

    def __init__(self, row: Row, definition: Definition) -> None:
        self.aside = [span for span in row.backlog if span.trigger == Trigger.SCHEDULE]
        self.watermark = row.watermark
        self.present = span_of(definition, row.anchor, row.watermark)
        if row.runs_left == 0:
            self.end()

    def end(self) -> None:
        """The job has had its `max_runs`, so it has no more ticks."""
        self.aside, self.present = [], self.present._replace(until=self.present.after)

    def first(self) -> int | None:
        return self.aside[0].first() if self.aside else self.present.first()

    def last(self, limit: int) -> int | None:
        for span in (self.present, *reversed(self.aside)):
            if (tick := span.last(limit)) is not None:
                return tick
        return None

    def count(self, after: int, limit: int) -> int:
        return sum(span.starting_after(after).count_to(limit) for span in (*self.aside, self.present))

    def advance(self, watermark: int) -> None:
        """Move the watermark alone. It never moves back."""
        if watermark > self.watermark:
            self.watermark = watermark
            self.present = self.present.starting_after(watermark)

    def drop(self, limit: int) -> None:
        """Forget the ticks at or before `limit`."""
        if self.aside:
            moved = (span.starting_after(limit) for span in self.aside)
            self.aside = [span for span in moved if span.first() is not None]
        self.advance(limit)

    def cut(self, limit: int) -> TickRange | None:
        """Drop the ticks at or before `limit`, and say which they were."""
        first = self.first()
        if first is None or first > limit or (last := self.last(limit)) is None:
            return None
        ticks = TickRange(first, last, 1 if first == last else self.count(first - 1, limit))
        self.drop(last)
        return ticks

    def keep_newest(self, keep: int, limit: int) -> TickRange | None:
        """Of the ticks at or before `limit`, cut all but the newest `keep`."""
        first, last = self.first(), self.last(limit)
        if first is None or last is None or first == last:
            return None
        if keep == 1:
            return self.cut(last - 1)
        # Search back from the end, so that a last run decades ago costs no more than a recent one.
        reach_ms = keep * SECOND_MS
        while self.count(last - reach_ms, last) <= keep:
            if last - reach_ms < first:
                return None
            reach_ms *= 8
        too_early, too_late = last - reach_ms, last
        while too_late - too_early > 1:
            middle = (too_early + too_late) // 2
            newer = self.count(middle, last)
            if newer == keep:
                return self.cut(middle)
            too_early, too_late = (middle, too_late) if newer > keep else (too_early, middle)
        return self.cut(too_late)

    def set_aside(self, limit: int) -> None:
        """Move the present schedule's ticks at or before `limit` to the backlog, where they stay owed."""
        span = self.present._replace(until=min(self.present.until, limit))
        if span.first() is not None:
            previous = self.aside[-1] if self.aside else None
            if previous and previous._replace(after=previous.until, until=span.until) == span:
                self.aside[-1] = previous._replace(until=span.until)
            else:
                self.aside.append(span)
        self.advance(limit)
