"""Turns what the store read into what `Client` returns. No I/O."""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from ..model.calls import Call, decode_call
from ..model.facts import Listed, Presence, Record
from ..model.jobs import Definition
from ..model.rows import FOREVER, Row, run_id
from ..schedules import from_ms
from .reports import HistoryEntry, JobInfo, LeaseInfo, NodeInfo, PendingSend

_NO_DEFINITION = Definition("", "", "")


class Scene(NamedTuple):
    """The cluster at one moment."""

    now: int
    nodes: Sequence[Presence]  # Live, in the order in which they started.
    lease: int  # The default length.


class _Last(NamedTuple):
    tick: int | None
    status: str | None
    error: str | None


def open_run(listed: Listed, namespace: str) -> str | None:
    """The id of the last run sent, if only history can tell how it is doing."""
    if listed.sent is None:
        return None
    run, ended = run_id(namespace, listed.row.name, listed.sent.id), listed.ended
    return None if ended and ended.run == run and ended.status != "lost" else run


def job_info(listed: Listed, scene: Scene, run: Record | None) -> JobInfo:
    """`run` is the record of `open_run`."""
    row, ended, skip = listed.row, listed.ended, listed.skip
    job = row.definition or _NO_DEFINITION
    call = _call(row.call) if row.call else None
    last = _last(listed, scene.now, run)
    definers = [node.id for node in scene.nodes if node.roster == row.roster]
    has_next = row.due is not None and listed.state not in ("paused", "orphaned", "invalid")
    return JobInfo(
        name=row.name,
        task=job.task or None,
        source=row.source if row.source and row.is_job else "lease",
        state=listed.state,
        paused=row.paused,
        error=row.error,
        schedule=job.ticks.text if row.definition else None,
        timezone=job.timezone or None,
        args=list(call.args) if call else None,
        kwargs=dict(call.kwargs) if call else None,
        options=dict(call.options) if call else None,
        overlap=job.overlap,
        catchup=job.catchup,
        lease_seconds=_seconds(job.lease or scene.lease),
        max_hold=_length(job.max_hold),
        deadline=_length(job.deadline),
        jitter=_length(job.jitter),
        start_at=_time(job.start_at),
        end_at=_time(job.end_at),
        definer=definers[-1] if definers else None,
        next_run=from_ms((row.due or 0) - job.offset(row.name)) if has_next else None,
        last_run=_time(last.tick),
        last_status=last.status,
        last_sent_at=_time(listed.sent.at if listed.sent else None),
        last_duration_ms=ended.duration if ended else None,
        last_error=row.error or last.error,
        last_success=_time(listed.last_success),
        last_skip=_time(skip and (skip.tick or skip.at)),
        last_skip_reason=f"{skip.status}: {skip.reason}" if skip else None,
        run_count=listed.runs,
        fail_count=listed.failures,
        skipped_count=listed.skipped,
        missed_count=listed.missed,
        lease=_lease(listed, scene.now),
        pending=_pending(row),
    )


def node_info(node: Presence) -> NodeInfo:
    return NodeInfo(
        id=node.id,
        host=node.host,
        started_at=from_ms(node.started),
        seen_at=from_ms(node.seen),
        clock_skew_ms=int(node.skew),
        version=node.version,
        app=node.app,
        broker=node.broker,
        installed=node.guarded,
        warnings=tuple(node.warnings),
    )


def history_entry(record: Record, now: int) -> HistoryEntry:
    record = _as_of(record, now)
    return HistoryEntry(
        job=record.job,
        at=from_ms(record.at),
        status=record.status,
        tick=_time(record.tick),
        first_tick=_time(record.first or record.tick),
        count=int(record.ticks),
        trigger=record.trigger,
        task_id=record.task_id,
        node=record.node,
        worker=record.worker,
        started_at=_time(record.started),
        ended_at=_time(record.ended),
        duration_ms=record.duration,
        retries=record.retries,
        error=record.error,
        reason=record.reason,
    )


def _call(text: str) -> Call:
    try:
        return decode_call(text)
    except ValueError:  # A type that only the app's own code registers with kombu stays as it is stored.
        return Call(*json.loads(text))


def _as_of(record: Record, now: int) -> Record:
    """A lapsed heartbeat shows at once, even if no node is there to count it."""
    if record.status == "running" and (record.alive_until or 0) < now:
        return record._replace(status="lost", error=_silence(record.worker))
    return record


def _silence(worker: str | None) -> str:
    return f"its worker, {worker}, stopped answering"


def _last(listed: Listed, now: int, run: Record | None) -> _Last:
    """Join beat's last word, the worker's, the lease and history into the news of the last real run."""
    sent, ended, lease = listed.sent, listed.ended, listed.row.lease
    earlier_error = ended.error if ended else None
    if lease and lease.until > now and not (ended and ended.started > lease.since):
        return _Last(lease.tick or lease.since, "running", earlier_error)
    if (
        run
        and run.status in ("running", "retrying")
        and (run.started or 0) >= (ended.started if ended else 0)
    ):
        run = _as_of(run, now)
        return _Last(run.tick, "lost" if run.status == "lost" else "running", run.error or earlier_error)
    if lease and lease.since > max(sent.at if sent else 0, ended.started if ended else 0):
        return _Last(lease.tick or lease.since, "lost", _silence(lease.worker))
    if run and run.status == "skipped":  # By its worker, so it was no real run.
        sent = None
    # With a queue behind, an earlier tick may start after the last was sent. Its outcome is then the news.
    has_begun = run is not None and run.attempt is not None and run.status != "sent"
    if sent and not (ended and (ended.started >= sent.at or has_begun)):
        return _Last(sent.tick, sent.status, sent.error or earlier_error)
    if ended:
        return _Last(ended.tick or ended.started, ended.status, ended.error)
    return _Last(None, None, None)


def _lease(listed: Listed, now: int) -> LeaseInfo | None:
    lease = listed.row.lease
    if lease is None or lease.until <= now:
        return None
    return LeaseInfo(
        worker=lease.worker,
        token=int(listed.token or 0),
        acquired_at=from_ms(lease.since),
        expires_at=from_ms(lease.until),
        aborting=listed.row.revoked == lease.holder,
    )


def _pending(row: Row) -> tuple[PendingSend, ...]:
    claimed = [
        PendingSend(
            tick=from_ms(item.tick),
            trigger=item.trigger,
            node=item.owner.rpartition("/")[0] if item.owner else None,
            count=1,
            error=item.reason,
        )
        for item in row.pending
        if item.kind == "send"
    ]
    owed = [
        PendingSend(
            tick=from_ms(tick), trigger=span.trigger, node=None, count=span.count(FOREVER), error=None
        )
        for span in row.backlog
        if (tick := span.first()) is not None
    ]
    return (*claimed, *owed)


def _time(instant: int | None) -> datetime | None:
    return None if instant is None else from_ms(instant)


def _length(length: int | None) -> timedelta | None:
    return timedelta(milliseconds=length) if length else None


def _seconds(length: int) -> float:
    return length / 1000 if length % 1000 else length // 1000
