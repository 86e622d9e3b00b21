"""Pauses, as functions from row to row. No I/O.

A paused row keeps its watermark, so the ticks that pass stay owed. The end of the last pause decides about
all of them at once: it records them as skipped, or turns them into a backfill.
"""

from ..errors import InvalidJob
from ..jobs.checks import invalid
from ..states import Catchup, SendStatus, Source, Trigger
from ..ticks.owed import Owed
from ..ticks.rows import MAX_BACKFILL, MAX_PAUSES, MAX_REQUESTS, Pause, Row
from ..ticks.sends import CATCHUP
from ..timing import LOOKAHEAD_MS
from .definitions import with_times, with_unsent

SKIP_REASON = "the job was paused"


def pauses_of(row: Row) -> tuple[Pause, ...]:
    """Oldest first. A job that was registered paused, or whose pause is of format 1, has no details."""
    return (row.pauses or (Pause(),)) if row.paused else ()


def pause(
    row: Row, now: int, *, reason: str | None = None, by: str | None = None, until: int | None = None
) -> Row:
    """Add a pause. If there is one with this reason already, only its end changes."""
    if until is not None and until <= now:
        raise invalid(row.name, "until", "it has passed: give a time that is still to come")
    row = lift_ended(row, now)
    pauses = pauses_of(row)
    if not pauses:
        pending = tuple(send.cancel() if send.trigger == Trigger.SCHEDULE else send for send in row.pending)
        first = Pause(reason, by, now, until)
        return with_times(row._replace(paused=True, pauses=(first,), pending=pending, ask_again_at=0), now)
    if same := next((each for each in pauses if _has_reason(each, reason)), None):
        if same.until == until:
            return row
        changed = same._replace(by=by, until=until)
        return row._replace(pauses=tuple(changed if each is same else each for each in pauses))
    if len(pauses) >= MAX_PAUSES:
        raise InvalidJob(f"job {row.name!r} has {MAX_PAUSES} pauses: resume one, or use one of their reasons")
    return row._replace(pauses=(*pauses, Pause(reason, by, now, until, is_stacked=True)))


def resume(
    row: Row,
    now: int,
    *,
    reason: str | None = None,
    catchup: Catchup | None = None,
    request: str = "resume",
    by: str | None = None,
) -> Row:
    """Lift the pause with this reason, or all. `catchup` counts only if that leaves no pause."""
    row = lift_ended(row, now)
    lifted = [each for each in pauses_of(row) if reason is None or _has_reason(each, reason)]
    if not lifted:
        return row
    if left := tuple(each for each in pauses_of(row) if each not in lifted):
        return row._replace(pauses=left)
    if catchup is not None:
        row = _caught_up(row, lifted[0], catchup, request, by, now)
    return _unpaused(row, now, now)


def lift_ended(row: Row, now: int) -> Row:
    """Lift the pauses whose `until` has come. However late that happens, ticks from `until` on stay owed."""
    ends = [each.until for each in row.pauses if each.until is not None and each.until <= now]
    if not ends:
        return row
    if left := tuple(each for each in row.pauses if each.until not in ends):
        return row._replace(pauses=left)
    return _unpaused(row, max(ends) - 1, now)


def with_owed_skipped(row: Row, limit: int, reason: str, now: int) -> Row:
    """Record the owed ticks at or before `limit` as one skipped span."""
    if row.definition is None:
        return row
    owed = Owed(row, row.definition)
    row = with_unsent(row, SendStatus.SKIPPED, owed.cut(limit), reason, now)
    return row._replace(watermark=owed.watermark, backlog=(*owed.aside, *row.requests))


def _has_reason(pause: Pause, reason: str | None) -> bool:
    return (pause.reason or "").casefold() == (reason or "").casefold()


def _unpaused(row: Row, last_paused_at: int, now: int) -> Row:
    row = with_owed_skipped(row, last_paused_at, SKIP_REASON, now)
    watermark = max(row.watermark, last_paused_at)
    row = row._replace(paused=False, pauses=(), resumed_at=now, watermark=watermark, ask_again_at=0)
    row = with_times(row, now)
    # The nodes' own timers may have fired for this tick while the row was still paused.
    if row.source == Source.DECLARED and row.due_at is not None and row.due_at <= now + LOOKAHEAD_MS:
        return row._replace(wake_at=now)
    return row


def _caught_up(row: Row, oldest: Pause, catchup: Catchup, request: str, by: str | None, now: int) -> Row:
    """Request the ticks as a backfill, which neither the job's own `catchup` nor its deadline thins out."""
    if oldest.is_stacked and oldest.at is not None:
        # The ticks before it fell to a pause that has been lifted without catching up.
        row = with_owed_skipped(row, oldest.at, SKIP_REASON, now)
    if row.definition is None:
        return row
    owed = Owed(row, row.definition)
    most = 1 if catchup == Catchup.LATEST else min(MAX_BACKFILL, row.runs_left or MAX_BACKFILL)
    too_old = owed.keep_newest(most, now)
    row = with_unsent(row, SendStatus.SKIPPED, too_old, SKIP_REASON, now)
    owed.set_aside(now)
    wanted = [
        span._replace(trigger=Trigger.BACKFILL, request=CATCHUP + request, by=by) for span in owed.aside
    ]
    if len(row.requests) + len(wanted) > MAX_REQUESTS:
        raise invalid(
            row.name, "catchup", "too many requests are waiting: cancel them, or let the nodes send them"
        )
    if row.runs_left is not None:  # They stand in for scheduled runs, unlike those of any other backfill.
        row = row._replace(counted_runs=row.counted_runs + sum(span.count_to(now) for span in wanted))
    return row._replace(watermark=owed.watermark, backlog=(*row.requests, *wanted))
