"""Pauses, as functions from row to row. No I/O.

A paused row keeps its watermark, so the ticks that pass stay owed. The end of the last pause decides about
all of them at once: it records them as skipped, or turns them into a backfill.
"""

from collections.abc import Callable, Iterable

from ..errors import InvalidJob
from ..jobs.checks import invalid
from ..states import FAILURE_PAUSE, Catchup, SendStatus, Source, Trigger
from ..ticks.owed_ticks import Owed
from ..ticks.rows import MAX_BACKFILL, MAX_BACKLOG, MAX_PAUSES, Pause, Row
from ..ticks.sends import CATCHUP
from ..ticks.spans import FOREVER, Span
from ..timing import LOOKAHEAD_MS
from .definitions import with_times, with_unsent
from .requests import has_room

SKIP_REASON = "the job was paused"

#: Says of a pause whether a resume lifts it.
Lifts = Callable[[Pause], bool]


def every_pause(pause: Pause) -> bool:
    return True


def lifted_by_name(pause: Pause) -> bool:
    """What a resume of one job lifts if it names no reason."""
    return pause.reason in (None, FAILURE_PAUSE)


def lifted_in_bulk(pause: Pause) -> bool:
    """What a resume by prefix or labels lifts if it names no reason."""
    return pause.is_bulk


def with_reason(reason: str | None) -> Lifts:
    return lambda pause: (pause.reason or "").casefold() == (reason or "").casefold()


def pauses_of(row: Row) -> tuple[Pause, ...]:
    """Oldest first. A job that was registered paused, or whose pause is of format 1, has no details."""
    return (row.pauses or (Pause(),)) if row.paused else ()


def pause(
    row: Row,
    now: int,
    *,
    reason: str | None = None,
    by: str | None = None,
    until: int | None = None,
    in_bulk: bool = False,
) -> Row:
    """Add a pause. If there is one with this reason already, only its end changes.

    A pause without a reason may be anybody's, so its end only ever moves later. One that is set in bulk is
    kept apart from one that is set by name.
    """
    if until is not None and until <= now:
        raise invalid(row.name, "until", "it has passed: give a time that is still to come")
    row = lift_ended(row, now)
    pauses, new = pauses_of(row), Pause(reason, by, now, until, is_bulk=in_bulk and reason is None)
    if not pauses:
        pending = tuple(send.cancel() if send.trigger == Trigger.SCHEDULE else send for send in row.pending)
        return with_times(row._replace(paused=True, pauses=(new,), pending=pending, ask_again_at=0), now)
    if same := next(
        (each for each in filter(with_reason(reason), pauses) if each.is_bulk == new.is_bulk), None
    ):
        if same.until == until or (reason is None and (until or FOREVER) < (same.until or FOREVER)):
            return row
        changed = same._replace(by=by, until=until)
        return row._replace(pauses=tuple(changed if each is same else each for each in pauses))
    if len(pauses) >= MAX_PAUSES:
        raise InvalidJob(f"job {row.name!r} has {MAX_PAUSES} pauses: resume one, or use one of their reasons")
    return row._replace(pauses=(*pauses, new._replace(is_stacked=True, paused_since=_paused_since(row))))


def resume(
    row: Row,
    now: int,
    *,
    lifts: Lifts = every_pause,
    catchup: Catchup | None = None,
    request: str = "resume",
    by: str | None = None,
) -> Row:
    """Lift some of the pauses. `catchup` counts only if that leaves none."""
    row = lift_ended(row, now)
    lifted = list(filter(lifts, pauses_of(row)))
    if not lifted:
        return row
    if left := tuple(each for each in pauses_of(row) if each not in lifted):
        return row._replace(pauses=left)
    row, unaffected = _set_unaffected_apart(row, now)
    if row.upstream is not None:
        row = row._replace(upstream=row.upstream._replace(catchup=catchup))
    elif catchup is not None:
        row = _caught_up(row, lifted[0], catchup, request, by, now)
    return _unpaused(row, unaffected, now, now)


def lift_ended(row: Row, now: int) -> Row:
    """Lift the pauses whose `until` has come. However late that happens, ticks from `until` on stay owed."""
    ends = [each.until for each in row.pauses if each.until is not None and each.until <= now]
    if not ends:
        return row
    if left := tuple(each for each in row.pauses if each.until not in ends):
        return row._replace(pauses=left)
    row, unaffected = _set_unaffected_apart(row, max(ends) - 1)
    if row.upstream is not None:  # What an earlier resume asked for does not hold for this pause.
        row = row._replace(upstream=row.upstream._replace(catchup=None))
    return _unpaused(row, unaffected, max(ends) - 1, now)


def with_owed_skipped(row: Row, limit: int, reason: str, now: int) -> Row:
    """Record the owed ticks at or before `limit` as one skipped span."""
    if row.definition is None:
        return row
    owed = Owed(row, row.definition)
    row = with_unsent(row, SendStatus.SKIPPED, owed.cut(limit), reason, now)
    return row._replace(watermark=owed.watermark, backlog=(*owed.aside, *row.requests))


def _paused_since(row: Row) -> int | None:
    oldest = pauses_of(row)[0]
    return oldest.paused_since if oldest.is_stacked else oldest.at


def _set_unaffected_apart(row: Row, last_paused_at: int) -> tuple[Row, list[Span]]:
    """Take off the row the ticks from before the pause whose jitter puts their send after it."""
    since = _paused_since(row)
    if row.definition is None or since is None:
        return row, []
    last_due = last_paused_at - row.definition.jitter_delay_ms(row.name)
    if since <= last_due:
        return row, []
    owed = Owed(row, row.definition)
    spans = (*owed.aside, owed.present)
    unaffected = _up_to((span.starting_after(last_due) for span in spans), since)
    if not unaffected or len(unaffected) > MAX_BACKLOG // 2:
        return row, []
    owed.drop(since)
    backlog = (*_up_to(spans, last_due), *owed.aside, *row.requests)
    return row._replace(watermark=owed.watermark, backlog=backlog), unaffected


def _up_to(spans: Iterable[Span], limit: int) -> list[Span]:
    return [span._replace(until=last) for span in spans if (last := span.last(limit)) is not None]


def _unpaused(row: Row, unaffected: list[Span], last_paused_at: int, now: int) -> Row:
    row = with_owed_skipped(row, last_paused_at, SKIP_REASON, now)
    row = row._replace(backlog=(*unaffected, *row.backlog))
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
    is_counted = row.runs_left is not None  # They stand in for scheduled runs, unlike any other backfill's.
    wanted = [
        span._replace(trigger=Trigger.BACKFILL, request=CATCHUP + request, by=by, is_counted=is_counted)
        for span in owed.aside
    ]
    if not has_room(row, wanted):
        raise invalid(
            row.name, "catchup", "too many requests are waiting: cancel them, or let the nodes send them"
        )
    if is_counted:
        row = row._replace(counted_runs=row.counted_runs + sum(span.count_to(now) for span in wanted))
    return row._replace(watermark=owed.watermark, backlog=(*row.requests, *wanted))
