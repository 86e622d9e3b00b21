"""The changes that nodes and operators make to a job's row, as functions from row to row. No I/O."""

from ..errors import InvalidJob, JobExists
from .calls import same_call
from .jobs import Definition, invalid
from .owed import Cut, Owed, span_of
from .plan import unsent, with_times
from .rows import FOREVER, MAX_BACKLOG, Item, Row, Span

MAX_BACKFILL = 100_000
_TOO_LATE = "its time had passed when the job was defined"


def redefine(row: Row, definition: Definition, now: int, last_run: int | None = None) -> Row:
    """Give a row its definition. Owed ticks stay owed, and the new schedule starts from now."""
    old = row.definition
    if last_run is None and (old is None or old.ticks != definition.ticks):
        row = row._replace(
            pending=_with_note(row.pending, "missed", _passed(row, definition, now), _TOO_LATE, now)
        )
    if old is None:
        start = now if last_run is None else min(last_run, now)
        # A tombstone's watermark stays, so that registering a name again cannot repeat its ticks.
        row = row._replace(anchor=start, mark=max(start, row.mark), hold=0)
    elif _timing(old) != _timing(definition):
        owed = Owed(row, old)
        pending = row.pending
        if row.paused:
            owed.advance(now)
        else:
            owed.set_aside(now)
        if len(owed.aside) > MAX_BACKLOG // 2:
            lost = owed.cut(owed.aside[0].until)
            pending = _with_note(pending, "missed", lost, "its schedule was changed many times over", now)
        row = row._replace(
            anchor=row.anchor if old.schedule == definition.schedule else now,
            mark=owed.mark,
            hold=0,
            pending=pending,
            backlog=(*owed.aside, *_requests(row)),
        )
    return with_times(row._replace(definition=definition, error=None), now)


def declare(
    row: Row, definition: Definition | None, error: str | None, roster: str, now: int, last_run: int | None
) -> Row:
    """Make a node the definer. An invalid entry leaves the last good definition to the other nodes."""
    row = row._replace(source="declared", roster=roster)
    if definition is None:
        return row._replace(error=error)
    return redefine(row, definition, now, last_run)


def register(
    row: Row,
    definition: Definition,
    call: str,
    now: int,
    *,
    replace: bool,
    paused: bool,
    last_run: int | None,
) -> Row:
    if row.source == "declared":
        raise JobExists(
            f"job {row.name!r} is declared in beat_schedule: choose another name, "
            "or remove the entry and unregister the job"
        )
    if row.source != "stored":
        return redefine(row._replace(source="stored", call=call, paused=paused), definition, now, last_run)
    if row.definition == definition and same_call(row.call, call):
        return row
    if not replace:
        change = f" (this would change: {difference(row.definition, definition)})" if row.definition else ""
        raise JobExists(f"job {row.name!r} exists with another definition{change}: ask to replace it")
    return redefine(row._replace(call=call), definition, now)


def pause(row: Row, now: int) -> Row:
    if row.paused:
        return row
    return with_times(_stopped(row, now, "the job was paused")._replace(paused=True), now)


def resume(row: Row, now: int) -> Row:
    if not row.paused:
        return row
    return with_times(row._replace(paused=False, mark=max(row.mark, now), hold=0), now)


def unregister(row: Row, now: int) -> Row:
    """Leave a tombstone. Deleting the row would let a slow node's upsert bring it back."""
    stopped = _stopped(row, now, "the job was unregistered")
    pending = tuple(item._replace(cancelled=True) for item in stopped.pending)
    tombstone = Row(row.name, row.rev, "removed", mark=stopped.mark, claimed=row.claimed, pending=pending)
    return tombstone._replace(lease=row.lease, revoked=row.revoked)


def run_now(row: Row, request: str, now: int) -> Row:
    return _with_request(row, Span("manual", now - 1, now, request=request), now)


def backfill(row: Row, start: int, end: int, request: str, now: int) -> Row:
    span = backfill_span(row, start, end, now)
    if span.first() is None:
        return row
    return _with_request(row, span._replace(trigger="backfill", request=request), now)


def backfill_span(row: Row, start: int, end: int, now: int) -> Span:
    """The ticks in `[start, end)`."""
    definition = _definition(row)
    if definition.ticks.is_custom:
        raise invalid(row.name, "schedule", "only its own is_due knows its ticks, so it cannot be backfilled")
    if end <= start:
        raise invalid(row.name, "end", "it must be after the start")
    # A Celery interval has no ticks before its anchor, so extend its grid back by whole periods.
    period = definition.ticks.period
    anchor = row.anchor - max(0, (row.anchor - start) // period + 1) * period
    span = span_of(definition, anchor, start - 1, end - 1)
    if span._replace(after=max(span.after, now)).first() is not None:
        raise invalid(row.name, "end", "the range has ticks that are still to come: end it at now or earlier")
    if (count := span.count(end)) > MAX_BACKFILL:
        raise invalid(
            row.name, "end", f"the range has {count} ticks, over the {MAX_BACKFILL} of one backfill"
        )
    return span


def release(row: Row, now: int, *, force: bool) -> Row:
    if force and (row.lease or row.place):
        return with_times(row._replace(lease=None, place=None), now)
    if row.lease and row.held(now):
        return row._replace(revoked=row.lease.holder)
    return row


def difference(old: Definition, new: Definition) -> str:
    """What a change did, for history."""
    parts = [field for field, a, b in zip(Definition._fields, old, new, strict=True) if a != b]
    if old.schedule != new.schedule:
        parts[parts.index("schedule")] = f"schedule from {old.ticks.text} to {new.ticks.text}"
    return ", ".join(parts) or "arguments"


def dropped(row: Row) -> str | None:
    """What unregistering this row does to its requests, for history."""
    runs = sum(span.count(FOREVER) for span in _requests(row))
    return f"requested runs that were dropped: {runs:,}" if runs else None


def _passed(row: Row, definition: Definition, now: int) -> Cut | None:
    """The tick of a one-off job that comes too late. Its owner expects a run, so history must say why not."""
    if definition.ticks.after(now, now) is not None:
        return None
    tick = definition.ticks.latest(now, now)
    # An old schedule may owe or have sent a tick at this very time, under the same id.
    taken = (
        row.definition is not None
        and tick is not None
        and row.definition.ticks.latest(tick, row.anchor) == tick
    )
    return (
        None if tick is None or taken or (row.definition is None and tick <= row.mark) else Cut(tick, tick, 1)
    )


def _timing(definition: Definition) -> tuple[object, ...]:
    return definition.ticks, definition.start_at, definition.end_at


def _definition(row: Row) -> Definition:
    if row.definition is None:
        raise InvalidJob(row.error or f"job {row.name!r} has no valid definition")
    return row.definition


def _requests(row: Row) -> tuple[Span, ...]:
    return tuple(span for span in row.backlog if span.trigger != "schedule")


def _with_request(row: Row, span: Span, now: int) -> Row:
    _definition(row)
    if len(_requests(row)) >= MAX_BACKLOG // 2:
        raise InvalidJob(
            f"job {row.name!r} has {MAX_BACKLOG // 2} requests waiting: let the nodes send them first"
        )
    return with_times(row._replace(backlog=(*row.backlog, span)), now)


def _stopped(row: Row, now: int, reason: str) -> Row:
    """Account for the ticks that are owed, and see that no scheduled send is repeated."""
    if row.definition is None or row.paused:
        return row
    owed = Owed(row, row.definition)
    pending = tuple(
        item._replace(cancelled=item.cancelled or item.trigger == "schedule") for item in row.pending
    )
    pending = _with_note(pending, "skipped", owed.cut(now), reason, now)
    return row._replace(mark=owed.mark, pending=pending, backlog=_requests(row))


def _with_note(
    pending: tuple[Item, ...], kind: str, cut: Cut | None, reason: str, now: int
) -> tuple[Item, ...]:
    """Leave a record for a node to write. Like records merge, so that a row stays bounded without nodes."""
    if cut is None:
        return pending
    for item in pending:
        if item.owner is None and item.reason == reason:
            cut = Cut(item.first or item.tick, cut.last, item.count_ + cut.ticks)
            pending = tuple(other for other in pending if other is not item)
    return (*pending, unsent(kind, cut, reason, now))
