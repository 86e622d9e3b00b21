"""The scheduled ticks that a row has not claimed yet, across changes of its schedule."""

from typing import NamedTuple

from .jobs import Definition
from .rows import FOREVER, Row, Span


class Cut(NamedTuple):
    first: int
    last: int
    ticks: int


def span_of(definition: Definition, anchor: int, after: int, until: int = FOREVER) -> Span:
    """A job's ticks in `(after, until]`, within its `start_at` and `end_at`."""
    if definition.start_at is not None:
        after = max(after, definition.start_at - 1)
    if definition.end_at is not None:
        until = min(until, definition.end_at)
    return Span("schedule", after, until, definition.schedule, definition.timezone, anchor)


class Owed:
    """Oldest first: the spans set aside in the backlog, then the present schedule from the watermark on."""

    def __init__(self, row: Row, definition: Definition) -> None:
        self.aside = [span for span in row.backlog if span.trigger == "schedule"]
        self.mark = row.mark
        self._definition = definition
        self._anchor = row.anchor
        self.present = span_of(definition, row.anchor, row.mark)

    def first(self) -> int | None:
        return self.aside[0].first() if self.aside else self.present.first()

    def last(self, limit: int) -> int | None:
        for span in (self.present, *reversed(self.aside)):
            if (tick := span.last(limit)) is not None:
                return tick
        return None

    def count(self, limit: int) -> int:
        return sum(span.count(limit) for span in (*self.aside, self.present))

    def drop(self, limit: int) -> None:
        """Forget the ticks at or before `limit`."""
        if self.aside:
            moved = (span._replace(after=max(span.after, limit)) for span in self.aside)
            self.aside = [span for span in moved if span.first() is not None]
        self.advance(limit)

    def advance(self, mark: int) -> None:
        """Move the watermark alone. It never moves back."""
        if mark > self.mark:
            self.mark = mark
            self.present = span_of(self._definition, self._anchor, mark)

    def cut(self, limit: int) -> Cut | None:
        """Drop the ticks at or before `limit`, and say which they were."""
        first = self.first()
        if first is None or first > limit or (last := self.last(limit)) is None:
            return None
        cut = Cut(first, last, 1 if first == last else self.count(limit))
        self.drop(last)
        return cut

    def keep_newest(self, keep: int, limit: int) -> Cut | None:
        """Of the ticks at or before `limit`, cut all but the newest."""
        if keep == 1:
            last = self.last(limit)
            return None if last is None else self.cut(last - 1)
        if self.count(limit) <= keep:
            return None
        # Bisect on the count, so that the cost does not grow with the length of the outage.
        total, low, high = self.count(limit), (self.first() or 0) - 1, limit
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if total - self.count(middle) > keep else (low, middle)
        return self.cut(high)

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
