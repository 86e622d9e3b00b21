"""The extra runs that operators request, as functions from row to row. No I/O."""

from collections.abc import Container, Iterable, Iterator, Sequence

from ..errors import InvalidJob
from ..jobs.checks import invalid
from ..jobs.definition import Definition
from ..runs.admission import CANCEL_REASON
from ..schedules import iso
from ..states import Catchup, SendStatus, Source, Trigger
from ..ticks.owed_ticks import Owed
from ..ticks.plan import MAX_CATCHUP
from ..ticks.queued import RunProgress, settled, with_runs_given_back
from ..ticks.rows import MAX_BACKFILL, MAX_REQUEST_SPANS, MAX_REQUESTS, Row
from ..ticks.sends import Send
from ..ticks.spans import FOREVER, Span, span_of
from .definitions import with_times


def run_now(row: Row, request: str, now: int, *, by: str | None = None) -> Row:
    return _with_request(row, [Span(Trigger.MANUAL, now - 1, now, request=request, by=by)], now)


def rerun(row: Row, tick: int, request: str, now: int, *, by: str | None = None) -> Row:
    """A backfill of one instant, whether or not the schedule has a tick there."""
    if tick > now:
        raise invalid(row.name, "tick", f"{iso(tick)} is still to come: give a time in the past")
    if tick < 0:
        raise invalid(row.name, "tick", "it is before 1970")
    return _with_request(row, [Span(Trigger.BACKFILL, tick - 1, tick, request=request, by=by)], now)


def backfill(
    row: Row,
    start: int,
    end: int,
    request: str,
    now: int,
    *,
    by: str | None = None,
    without: Iterable[int] = (),
) -> Row:
    """Request the ticks in `[start, end)`, but for those of `without`."""
    whole = backfill_span(row, start, end, now)._replace(trigger=Trigger.BACKFILL, request=request, by=by)
    spans = stretches(whole, without)
    if len(spans) > MAX_REQUEST_SPANS:
        problem = f"the range has {len(spans):,} gaps between good runs, over {MAX_REQUEST_SPANS:,}: split it"
        raise invalid(row.name, "end", problem)
    return _with_request(row, spans, now) if spans else row


def stretches(span: Span, without: Iterable[int]) -> list[Span]:
    """The parts of a span that lie between those of its ticks."""
    found = []
    for tick in sorted(without):
        if (first := span.first()) is not None and first <= tick and span.last(tick) == tick:
            found += [span._replace(until=tick - 1)] if first < tick else []
            span = span.starting_after(tick)
    return found if span.first() is None else [*found, span]


def ticks_of(spans: Iterable[Span]) -> Iterator[int]:
    for span in spans:
        while (tick := span.first()) is not None:
            yield tick
            span = span.starting_after(tick)


def ticks_on_their_way(row: Row, within: Span, now: int) -> set[int]:
    """The ticks in a range that are not in history yet, and that the nodes are going to send anyway."""
    definition = _definition(row)
    spans = [span for span in row.requests if span.trigger == Trigger.BACKFILL]
    if not row.paused:
        owed, horizon = Owed(row, definition), now - definition.jitter_delay_ms(row.name)
        if definition.catchup == Catchup.ALL and definition.deadline_ms is None and row.runs_left is None:
            owed.keep_newest(MAX_CATCHUP, horizon)
        elif (first := owed.first()) is not None and first > row.delayed.until:
            owed.drop(horizon)  # Whether one of these is sent depends on when a node gets to it.
        spans += [*owed.aside, owed.present]
    ticks = {
        send.tick
        for send in row.pending
        if send.status in (SendStatus.PENDING, SendStatus.SENT)
        and send.trigger != Trigger.MANUAL
        and not send.cancelled
    }
    for span in spans:
        if (last := span.last(within.until)) is not None:
            ticks.update(ticks_of([span._replace(until=last).starting_after(within.after)]))
    return ticks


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
    """Drop the requested runs that no node has claimed, and let no node repeat the send of the others.

    The guard skips a message that was sent under a lower count. That reaches the messages which no row lists:
    those of a tick that is fanned out, and each copy of a broadcast.
    """
    row = row._replace(cancels=row.cancels + 1)
    pending = tuple(_cancelled(send) for send in row.pending)
    if not row.requests and pending == row.pending:
        return row
    scheduled = tuple(span for span in row.backlog if span.trigger == Trigger.SCHEDULE)
    counted = sum(span.count_to(FOREVER) for span in row.requests if span.is_counted)
    return _replanned(with_runs_given_back(row._replace(backlog=scheduled, pending=pending), counted), now)


def after_stopping(row: Row, stopped: Container[str], now: int) -> Row:
    """Once runs in the broker have been stopped: they neither count nor keep other runs waiting."""
    freed = settled(row, RunProgress(never_run=stopped), now)
    if row.reservation and row.reservation.run_id in stopped:
        freed = freed._replace(reservation=None)
    return row if freed == row else _replanned(freed, now)


def has_room(row: Row, spans: Sequence[Span]) -> bool:
    """Whether the row can take one more request."""
    waiting = row.requests
    is_small = len(waiting) + len(spans) <= MAX_REQUEST_SPANS
    return is_small and len({span.request for span in waiting}) < MAX_REQUESTS


def requested_runs(row: Row) -> int:
    return sum(span.count_to(FOREVER) for span in row.requests)


def describe_dropped(runs: int) -> str | None:
    """For history, when requests are dropped."""
    return f"requested runs that were dropped: {runs:,}" if runs else None


def _definition(row: Row) -> Definition:
    if row.definition is None:
        raise InvalidJob(row.error or f"job {row.name!r} has no valid definition")
    return row.definition


def _replanned(row: Row, now: int) -> Row:
    """A declared job that had used up its `max_runs` has no timer on any node."""
    row = with_times(row, now)
    return row._replace(wake_at=now) if row.source == Source.DECLARED else row


def _cancelled(send: Send) -> Send:
    if send.trigger == Trigger.SCHEDULE or not send.is_pending:
        return send
    return send.cancel() if send.may_have_been_published else send.cancel().given_up(CANCEL_REASON)


def _with_request(row: Row, spans: Sequence[Span], now: int) -> Row:
    _definition(row)
    if not has_room(row, spans):
        waiting = len({span.request for span in row.requests})
        raise InvalidJob(f"job {row.name!r} has {waiting} requests waiting: let the nodes send them first")
    return with_times(row._replace(backlog=(*row.backlog, *spans), miss=None), now)
