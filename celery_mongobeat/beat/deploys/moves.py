"""How a job moves to another name, as functions from row to row. No I/O.

A move is three writes, each to one row. Whichever node meets a move that is not finished takes the next step.

    1. `left`      The old row becomes a tombstone that keeps all it had. Nobody claims on it or edits it.
    2. `arrived`   The new row takes that over, and notes the move, so that it does so only once.
    3. `cleared`   The tombstone drops what it kept.

So there is never a moment at which both rows can be claimed, or at which neither has the job's pauses.
"""

from collections.abc import Sequence

from ...control.definitions import with_times
from ...control.pauses import pauses_of
from ...control.removal import unregistered
from ...nodes.declarations import Move
from ...runs.records import Record
from ...states import RunStatus, Source
from ...ticks.rows import MAX_OTHER_NAMES, MAX_PAUSES, MAX_REQUEST_SPANS, Pause, Reservation, Row, inbox_name
from ...ticks.spans import FOREVER


def is_quiet(row: Row, now: int) -> bool:
    """Whether no send or run is under way that would come back to the row by its name."""
    has_notices = row.upstream is not None and row.upstream.has_more
    return not (row.pending or has_notices) and row.busy_until() <= now


def has_open_run(row: Row, newest_runs: Sequence[Record]) -> bool:
    """Whether a worker will yet report under this name. Without a lease, only history shows such a run."""
    workers_report = row.reservation is not None or any(run.attempt for run in newest_runs)
    is_open = (RunStatus.RUNNING, RunStatus.RETRYING, *([RunStatus.QUEUED] if workers_report else []))
    return any(run.status in is_open for run in newest_runs)


def destination(row: Row) -> Move | None:
    """Of a row between the first step and the last."""
    return row.moving_to if row.is_moving else None


def left(row: Row, move: Move) -> Row:
    """It stays awake, so that the index brings it to the other nodes if this one dies."""
    return row._replace(
        source=Source.REMOVED,
        moving_to=move,
        declaration=row.declaration and row.declaration._replace(release=""),
        due_at=None,
        wake_at=move.at,
        waits_for_lease=False,
        pool_wait=None,
    )


def has_arrived(target: Row, move: Move) -> bool:
    return target.moved_from is not None and target.moved_from.at == move.at


def arrived(target: Row, source: Row, move: Move, now: int) -> Row:
    """The target may be a job too, as after a rollback. Then the one that has run last says what is owed."""
    is_merge = target.source == Source.DECLARED
    is_ahead = target.ever_claimed and (target.watermark > source.watermark or not source.ever_claimed)
    base = target if is_merge and is_ahead else source
    definer = target if is_merge and target.definition == base.definition else base
    pauses = _merged(pauses_of(source) + pauses_of(target))
    scheduled = tuple(span for span in base.backlog if span not in base.requests)
    # The name that 0.1.0 gave an unnamed entry has its arguments in it.
    last_name = "" if move.is_of_unnamed else source.name
    names = dict.fromkeys((*target.other_names, *source.other_names, last_name))
    row = base._replace(
        cancels=target.cancels,  # A higher count would cancel the runs that were sent under this name.
        name=target.name,
        rev=target.rev,
        source=Source.DECLARED,
        schedule_hash=definer.schedule_hash,
        declaration=definer.declaration,
        paused=bool(pauses),
        pauses=() if pauses == (Pause(),) else pauses,
        watermark=base.watermark if is_merge else max(base.watermark, target.watermark),
        counted_runs=max(source.counted_runs, target.counted_runs),
        backlog=scheduled + (source.requests + target.requests)[:MAX_REQUEST_SPANS],
        pending=target.pending,
        lease=target.lease,
        reservation=_reservation(target, source, now),
        revoked_holder=target.revoked_holder,
        edit_priority_until=0,
        moving_to=None,
        moved_from=move._replace(name=last_name),
        other_names=tuple(name for name in names if name not in ("", target.name))[-MAX_OTHER_NAMES:],
        upstream=base.upstream and base.upstream._replace(inbox=base.upstream.inbox or inbox_name(base.name)),
        downstream_seen_at=source.downstream_seen_at or target.downstream_seen_at,
    )
    return with_times(row, now)._replace(wake_at=now)


def returned(source: Row, now: int) -> Row:
    """Undo the first step, if the new name cannot be had."""
    return with_times(source._replace(source=Source.DECLARED, moving_to=None), now)


def cleared(source: Row, now: int) -> Row:
    """A tombstone as `unregister` leaves one. It skips no ticks, since those have gone with the job."""
    emptied = source._replace(definition=None, paused=False, pauses=(), downstream_seen_at=None)
    return unregistered(emptied, now)._replace(
        watermark=source.watermark,
        pending=source.pending,
        moved_from=source.moved_from and source.moved_from._replace(name=""),
    )


def with_upstream_renamed(row: Row, name: str) -> Row:
    """It follows the same job under another name, so it keeps its anchor and the runs that it owes."""
    if row.definition is None or row.upstream is None:
        return row
    return row._replace(definition=row.definition.following(name), upstream=row.upstream._replace(name=name))


def name_of_carried_pause(row: Row) -> str | None:
    """The job's last name, if a pause from that time still holds it."""
    move = row.moved_from
    if move is not None and move.name and any((pause.at or 0) <= move.at for pause in pauses_of(row)):
        return move.name
    return None


def _merged(pauses: tuple[Pause, ...]) -> tuple[Pause, ...]:
    """Of two with one reason, the longer stays."""
    by_length = sorted(pauses, key=lambda pause: pause.until or FOREVER)
    longest = {((pause.reason or "").casefold(), pause.is_bulk): pause for pause in by_length}
    kept = list(longest.values())[-MAX_PAUSES:]
    return tuple(dict.fromkeys(pause for pause in pauses if pause in kept))


def _reservation(target: Row, source: Row, now: int) -> Reservation | None:
    """If the move could not wait for a run under the old name, the run counts as overlapping for a while."""
    holder = source.lease or source.reservation
    if holder is None or source.busy_until() <= max(now, target.busy_until()):
        return target.reservation
    return Reservation(holder.run_id, source.busy_until())
