"""Turns what the store read into what `Client` returns. No I/O."""

import json
from collections import Counter
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple

from ..control.definitions import version_of
from ..control.overrides import changed_in_code, coming_ticks
from ..control.pauses import pauses_of
from ..jobs.arguments import TaskArguments, decode_call, plain_call
from ..jobs.definition import Definition
from ..jobs.options import FIELD_OPTIONS
from ..jobs.overriding import shown
from ..monitoring.pools import PoolState
from ..monitoring.snapshot import ClusterSnapshot
from ..monitoring.summaries import Summary
from ..monitoring.trouble import hint, troubled_since
from ..nodes.heartbeat import NodeHeartbeat
from ..pools.slots import SlotState
from ..runs.records import Position, Record
from ..schedules import from_ms, load_schedule
from ..ticks.rows import Override, Row
from ..ticks.sends import run_id
from ..ticks.spans import FOREVER
from ..ticks.triggered import WHEN_TRIGGERED
from .inputs import cursor_of
from .reports import (
    HistoryEntry,
    JobInfo,
    LeaseInfo,
    NodeInfo,
    OverrideInfo,
    PauseInfo,
    PendingSend,
    PoolInfo,
)

_NO_DEFINITION = Definition("", "", "")


class _Last(NamedTuple):
    tick: int | None
    status: str | None
    error: str | None


def open_run(summary: Summary, namespace: str) -> str | None:
    """The id of the last run sent, if only history can tell how it is doing."""
    if summary.results.last_send is None:
        return None
    run, ended = run_id(namespace, summary.row.name, summary.results.last_send.id), summary.results.last_run
    return None if ended and ended.run_id == run and ended.status != "lost" else run


def job_info(
    summary: Summary, snapshot: ClusterSnapshot, run: Record | None, default_lease_ms: int
) -> JobInfo:
    """`run` is the record of `open_run`."""
    row, ended, skip = summary.row, summary.results.last_run, summary.results.last_skip
    job = row.definition or _NO_DEFINITION
    schedule = job.parsed_schedule if row.definition else None
    call = _call(row.arguments) if row.arguments else None
    last = _last(summary, snapshot.now, run)
    definers = [node.id for node in snapshot.nodes if node.schedule_hash == row.schedule_hash]
    has_next = summary.state not in ("paused", "orphaned", "invalid")
    return JobInfo(
        name=row.name,
        task=job.task or None,
        source=_word(row.source) if row.source and row.is_job else "lease",
        state=_word(summary.state),
        paused=row.paused,
        error=row.error,
        trouble=_word(summary.trouble),
        trouble_since=_time(troubled_since(summary)),
        trouble_hint=hint(summary, has_nodes=bool(snapshot.nodes)),
        schedule=job.schedule_text if schedule else None,
        timezone=job.timezone or None,
        args=list(call.args) if call else None,
        kwargs=dict(call.kwargs) if call else None,
        options=dict(call.options) if call else None,
        **_option_values(job._replace(lease_ms=job.lease_ms or default_lease_ms)),
        definer=definers[-1] if definers else None,
        next_run=_time(_next_tick(row, job)) if has_next else None,
        last_run=_time(last.tick),
        last_status=_word(last.status),
        last_sent_at=_time(summary.results.last_send.claimed_at if summary.results.last_send else None),
        last_duration_ms=ended.duration_ms if ended else None,
        last_error=row.error or last.error,
        last_success=_time(summary.results.last_success),
        last_skip=_time(skip and (skip.tick or skip.at)),
        last_skip_reason=f"{skip.status}: {skip.reason}" if skip else None,
        run_count=summary.results.run_count,
        fail_count=summary.results.fail_count,
        skipped_count=summary.results.skipped_count,
        missed_count=summary.results.missed_count,
        lease=_lease(summary, snapshot.now),
        pending=_pending(row),
        words=schedule.words if schedule else None,
        warnings=schedule.warnings if schedule else (),
        exclude=schedule.exclude if schedule else (),
        if_excluded=_word((schedule and schedule.if_excluded) or "skip"),
        version=version_of(row),
        runs_left=row.runs_left,
        override=row.override and _override(row.override),
        waiting_since=_time(row.pool_wait.since if row.pool_wait else None),
        runs_after=row.definition.upstream if row.definition else None,
        pauses=tuple(
            PauseInfo(
                reason=pause.reason,
                by=pause.by,
                at=_time(pause.at),
                until=_time(pause.until),
                bulk=pause.is_bulk,
            )
            for pause in pauses_of(row)
        ),
    )


def node_info(node: NodeHeartbeat) -> NodeInfo:
    return NodeInfo(
        id=node.id,
        host=node.host,
        started_at=from_ms(node.started),
        seen_at=from_ms(node.seen),
        clock_skew_ms=int(node.skew_ms),
        version=node.version,
        app=node.app,
        broker=node.broker,
        installed=node.guarded,
        delivery=node.delivery,
        warnings=tuple(node.warnings),
    )


def pool_info(state: PoolState, waiting: int, now: int) -> PoolInfo:
    slots = Counter(slot.state for slot in state.pool.live_slots(now))
    return PoolInfo(
        name=state.pool.name,
        size=state.size,
        running=slots[SlotState.RUNNING],
        queued=slots[SlotState.QUEUED],
        waiting=waiting + slots[SlotState.WAITING],
        trouble=state.stuck_because,
    )


def history_entry(record: Record, now: int) -> HistoryEntry:
    record = _as_of(record, now)
    return HistoryEntry(
        job=record.job_name,
        at=from_ms(record.at),
        status=_word(record.status),
        tick=_time(record.tick),
        first_tick=_time(record.first_tick or record.tick),
        count=int(record.tick_count),
        trigger=_word(record.trigger),
        task_id=record.task_id,
        node=record.node,
        worker=record.worker,
        started_at=_time(record.started),
        ended_at=_time(record.ended),
        duration_ms=record.duration_ms,
        retries=record.retries,
        error=record.error,
        reason=record.reason,
        traceback=record.traceback,
        sent_at=from_ms(record.at)
        if record.node and record.task_id and record.status != "unconfirmed"
        else None,
        by=record.by,
        steps=dict(record.steps or {}),
        unfollowed=record.unfollowed,
        cursor=cursor_of(Position.of(record)),
    )


def _option_values(job: Definition) -> dict[str, Any]:
    values = ((option, getattr(job, option.field)) for option in FIELD_OPTIONS.values())
    return {option.name: None if value is None else option.kind.report(value) for option, value in values}


def _next_tick(row: Row, job: Definition) -> int | None:
    due_at = None if row.due_at == WHEN_TRIGGERED else row.due_at
    tick = None if due_at is None else due_at - job.jitter_delay_ms(row.name)
    if row.override and (until := row.override.until) and (tick is None or tick >= until):
        return next((tick for tick, _ in coming_ticks(row, until - 1)), None)
    return tick


def _override(override: Override) -> OverrideInfo:
    values = json.loads(override.values)
    if "schedule" in values:
        zone = values.get("timezone") or override.declared.timezone
        values["schedule"] = load_schedule(values["schedule"], zone).text_in_job(
            zone, override.declared.start_at
        )
    return OverrideInfo(
        values=values,
        declared=shown(override.declared, values),
        changed_in_code=changed_in_code(override),
        reason=override.reason,
        by=override.by,
        at=from_ms(override.at),
        until=_time(override.until),
    )


def _call(text: str) -> TaskArguments:
    try:
        return decode_call(text)
    except (ValueError, TypeError):  # A type that only the app's own code registers stays as it is stored.
        return plain_call(text)


def _as_of(record: Record, now: int) -> Record:
    """A lapsed heartbeat shows at once, even if no node is there to count it."""
    if record.status == "running" and (record.alive_until or 0) < now:
        return record._replace(status="lost", error=_silence(record.worker))
    return record


def _silence(worker: str | None) -> str:
    return f"its worker, {worker}, stopped answering"


def _last(summary: Summary, now: int, run: Record | None) -> _Last:
    """Join beat's last word, the worker's, the lease and history into the news of the last real run."""
    sent, ended, lease = summary.results.last_send, summary.results.last_run, summary.row.lease
    lease = None if lease and lease.is_backfill else lease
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
    if lease and lease.since > max(sent.claimed_at if sent else 0, ended.started if ended else 0):
        return _Last(lease.tick or lease.since, "lost", _silence(lease.worker))
    if run and run.status == "skipped":  # By its worker, so it was no real run.
        sent = None
    # With a queue behind, an earlier tick may start after the last was sent. Its outcome is then the news.
    has_begun = run is not None and run.attempt is not None and run.status != "sent"
    if sent and not (ended and (ended.started >= sent.claimed_at or has_begun)):
        return _Last(sent.tick, sent.status, sent.error or earlier_error)
    if ended:
        return _Last(ended.tick or ended.started, ended.status, ended.error)
    return _Last(None, None, None)


def _lease(summary: Summary, now: int) -> LeaseInfo | None:
    lease = summary.row.lease
    if lease is None or lease.until <= now:
        return None
    return LeaseInfo(
        worker=lease.worker,
        token=int(summary.results.token or 0),
        acquired_at=from_ms(lease.since),
        expires_at=from_ms(lease.until),
        aborting=summary.row.revoked_holder == lease.holder,
    )


def _pending(row: Row) -> tuple[PendingSend, ...]:
    claimed = [
        PendingSend(
            tick=from_ms(send.tick),
            trigger=_word(send.trigger),
            node=send.owner.rpartition("/")[0] if send.owner else None,
            count=1,
            error=send.reason,
        )
        for send in row.pending
        if send.is_pending
    ]
    owed = []
    # A backfill has a span for each stretch between good runs.
    for _, group in groupby(row.backlog, lambda span: span.request or span):
        spans = list(group)
        if (tick := spans[0].first()) is not None:
            count, trigger = sum(span.count_to(FOREVER) for span in spans), _word(spans[0].trigger)
            owed.append(PendingSend(tick=from_ms(tick), trigger=trigger, node=None, count=count, error=None))
    return (*claimed, *owed)


def _word(state: str | None) -> Any:
    """A named state as plain text. The results type it as a `Literal`, which a test holds to the enum."""
    return None if state is None else str(state)


def _time(instant: int | None) -> datetime | None:
    return None if instant is None else from_ms(instant)
