"""The ticks of `@delay` and `@after`, which come from the ends of runs. No I/O."""

from ..jobs.definition import Definition
from ..schedules.triggered import Delay, Manual
from ..states import Catchup, SendStatus, Trigger
from .causes import with_cause
from .rows import Row, Upstream, UpstreamRun, too_late_reason
from .sends import Send, send_id
from .spans import FOREVER, Span
from .takeover import PlanContext

#: The `due_at` of a job whose next tick depends on a run. Without one, the job would count as finished.
WHEN_TRIGGERED = FOREVER


def next_send(row: Row, definition: Definition) -> int | None:
    """When a job with a triggered schedule is next due, jitter included. None if it is finished."""
    jitter_ms = definition.jitter_delay_ms(row.name)
    if row.runs_left == 0 and not isinstance(definition.parsed_schedule, Manual):
        return None
    if isinstance(definition.parsed_schedule, Delay):
        tick = _delayed_tick(row, definition)
        return None if tick is None else tick + jitter_ms
    return row.upstream.runs[0].ended + jitter_ms if row.upstream and row.upstream.runs else WHEN_TRIGGERED


def with_delayed_tick(row: Row, definition: Definition, now: int) -> Row:
    """Once the delay of a job with `@delay` has passed, put its tick into the backlog."""
    if not isinstance(definition.parsed_schedule, Delay) or row.paused or row.runs_left == 0:
        return row
    is_owed = any(span.trigger == Trigger.SCHEDULE for span in row.backlog)
    horizon, tick = now - definition.jitter_delay_ms(row.name), _delayed_tick(row, definition)
    if is_owed or tick is None or tick > horizon:
        return row
    if definition.deadline_ms is not None and horizon - tick > definition.deadline_ms:
        tick = min(
            horizon, definition.end_at or horizon
        )  # Or each tick of an outage would be missed in turn.
    return row._replace(
        backlog=(Span(Trigger.SCHEDULE, tick - 1, tick), *row.backlog),
        watermark=tick,
        ever_claimed=True,
        anchor=now + definition.parsed_schedule.period,
    )


def _delayed_tick(row: Row, definition: Definition) -> int | None:
    """The row's anchor is the earliest time of the next tick. It counts if the last tick never ran.

    A run that was lost, or whose message was, has ended when its lease or its reservation has run out.
    """
    after_last_run = max(row.last_ended_at, row.busy_until()) + definition.parsed_schedule.period
    tick = max(row.anchor, after_last_run, row.watermark + 1, definition.start_at or 0)
    return None if definition.end_at is not None and tick > definition.end_at else tick


def sort_out_upstream_runs(
    row: Row, upstream: Upstream, definition: Definition, context: PlanContext
) -> tuple[list[UpstreamRun], list[Send]]:
    """The upstream runs for which a run is still to be sent, and the records of those that get none."""
    now, delay_ms = context.now, definition.jitter_delay_ms(row.name)
    wanted, records = [], []
    for run in upstream.runs:
        if (refusal := _refusal(row, upstream, definition, run, now - delay_ms)) is None:
            wanted.append(run)
            continue
        status, reason = refusal
        if status is SendStatus.MISSED:
            reason = with_cause(reason, row, run.ended + delay_ms, context.outages)
        records.append(unsent(run, status, reason, now))
    return wanted, records


def unsent(run: UpstreamRun, status: SendStatus, reason: str, now: int) -> Send:
    return Send(send_id(run.tick, run.run_id), status, run.tick, now, reason=reason)


def _refusal(
    row: Row, upstream: Upstream, definition: Definition, run: UpstreamRun, horizon: int
) -> tuple[SendStatus, str] | None:
    is_newest = run is upstream.runs[-1] and not upstream.has_more
    if run.ended <= row.resumed_at:
        is_caught_up = upstream.catchup == Catchup.ALL or (upstream.catchup == Catchup.LATEST and is_newest)
        return None if is_caught_up else (SendStatus.SKIPPED, "the job was paused")
    if definition.deadline_ms is not None and horizon > run.ended + definition.deadline_ms:
        return SendStatus.MISSED, too_late_reason(row)
    if definition.catchup == Catchup.LATEST and not is_newest:
        return SendStatus.MISSED, "a later tick was already due"
    return None
