"""The extra runs that operators request, as functions from row to row. No I/O."""

from ..errors import InvalidJob
from ..jobs.checks import invalid
from ..jobs.definition import Definition
from ..schedules import iso
from ..states import Trigger
from ..ticks.rows import MAX_BACKFILL, MAX_REQUESTS, Row
from ..ticks.spans import FOREVER, Span, span_of
from .definitions import with_times


def run_now(row: Row, request: str, now: int, *, by: str | None = None) -> Row:
    return _with_request(row, Span(Trigger.MANUAL, now - 1, now, request=request, by=by), now)


def rerun(row: Row, tick: int, request: str, now: int, *, by: str | None = None) -> Row:
    """A backfill of one instant, whether or not the schedule has a tick there."""
    if tick > now:
        raise invalid(row.name, "tick", f"{iso(tick)} is still to come: give a time in the past")
    if tick < 0:
        raise invalid(row.name, "tick", "it is before 1970")
    return _with_request(row, Span(Trigger.BACKFILL, tick - 1, tick, request=request, by=by), now)


def backfill(row: Row, start: int, end: int, request: str, now: int, *, by: str | None = None) -> Row:
    span = backfill_span(row, start, end, now)
    if span.first() is None:
        return row
    return _with_request(row, span._replace(trigger=Trigger.BACKFILL, request=request, by=by), now)


def backfill_span(row: Row, start: int, end: int, now: int) -> Span:
    """The ticks in `[start, end)`."""
    definition = _definition(row)
    if definition.parsed_schedule.is_custom:
        raise invalid(row.name, "schedule", "only its own is_due knows its ticks, so it cannot be backfilled")
    if end <= start:
        raise invalid(row.name, "end", "it must be after the start")
    # A Celery interval has no ticks before its anchor, so extend its grid back by whole periods.
    period = definition.parsed_schedule.period
    anchor = row.anchor - max(0, (row.anchor - start) // period + 1) * period
    span = span_of(definition, anchor, start - 1, end - 1)
    if span.starting_after(now).first() is not None:
        raise invalid(row.name, "end", "the range has ticks that are still to come: end it at now or earlier")
    if (count := span.count_to(end)) > MAX_BACKFILL:
        raise invalid(
            row.name, "end", f"the range has {count} ticks, over the {MAX_BACKFILL} of one backfill"
        )
    return span


def cancel(row: Row, now: int) -> Row:
    """Drop the requested runs that no node has claimed."""
    if not row.requests:
        return row
    scheduled = tuple(span for span in row.backlog if span.trigger == Trigger.SCHEDULE)
    return with_times(row._replace(backlog=scheduled), now)


def requested_runs(row: Row) -> int:
    return sum(span.count_to(FOREVER) for span in row.requests)


def describe_dropped(row: Row) -> str | None:
    """For history, when the row's requests are dropped."""
    runs = requested_runs(row)
    return f"requested runs that were dropped: {runs:,}" if runs else None


def _definition(row: Row) -> Definition:
    if row.definition is None:
        raise InvalidJob(row.error or f"job {row.name!r} has no valid definition")
    return row.definition


def _with_request(row: Row, span: Span, now: int) -> Row:
    _definition(row)
    if len(row.requests) >= MAX_REQUESTS:
        raise InvalidJob(
            f"job {row.name!r} has {MAX_REQUESTS} requests waiting: let the nodes send them first"
        )
    return with_times(row._replace(backlog=(*row.backlog, span), miss=None), now)
