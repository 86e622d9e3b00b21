"""How operators steer a job, as functions from row to row. No I/O."""

from ..errors import InvalidJob
from ..jobs.definition import Definition, invalid
from ..schedules import iso
from ..states import Source, Trigger
from ..ticks.rows import MAX_BACKFILL, MAX_REQUESTS, Row
from ..ticks.spans import FOREVER, Span, span_of
from .edits import with_times
from .pauses import SKIP_REASON, lift_ended, with_owed_skipped
from .pauses import pause as pause
from .pauses import resume as resume


def unregister(row: Row, now: int) -> Row:
    """Leave a tombstone. Deleting the row would let a slow node's upsert bring it back."""
    row = lift_ended(row, now)
    stopped = with_owed_skipped(row, now, SKIP_REASON if row.paused else "the job was unregistered", now)
    return Row(
        row.name,
        row.rev,
        Source.REMOVED,
        watermark=stopped.watermark,
        ever_claimed=row.ever_claimed,
        pending=tuple(send.cancel() for send in stopped.pending),
        lease=row.lease,
        revoked_holder=row.revoked_holder,
    )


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


def rewind(row: Row, now: int) -> Row:
    """Bring back to the present whatever a wrong clock, or a wrong last run, has put in the future."""
    if row.watermark <= now:
        return row
    spans = (
        span._replace(until=min(span.until, now)) if span.trigger == Trigger.SCHEDULE else span
        for span in row.backlog
    )
    rewound = row._replace(
        watermark=now,
        anchor=min(row.anchor, now),
        backlog=tuple(span for span in spans if span.first() is not None),
        ask_again_at=0,
        right_of_way_until=0,
        replaced_before=min(row.replaced_before, now),
    )
    return woken(rewound, now)


def woken(row: Row, now: int) -> Row:
    """Have the nodes plan the row afresh, though their own timers for it are far off."""
    row = with_times(row, now)
    return row._replace(wake_at=now) if row.source == Source.DECLARED else row


def release(row: Row, now: int, *, force: bool) -> Row:
    if force and (row.lease or row.reservation):
        return with_times(row._replace(lease=None, reservation=None), now)
    if row.lease and row.is_leased(now):
        return row._replace(revoked_holder=row.lease.holder)
    return row


def requested_runs(row: Row) -> int:
    return sum(span.count_to(FOREVER) for span in row.requests)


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
    return with_times(row._replace(backlog=(*row.backlog, span)), now)
