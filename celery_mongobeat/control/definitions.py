"""How a job's definition gets onto its row, as functions from row to row. No I/O."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from ..errors import InvalidJob, JobChanged, JobExists
from ..jobs.arguments import TaskArguments, revise_call, same_call
from ..jobs.checks import invalid
from ..jobs.definition import Definition
from ..jobs.overriding import applied
from ..jobs.revising import revise
from ..jobs.workflows import spelled_out
from ..schedules.simple import Interval
from ..schedules.starts import tick_at_creation
from ..schedules.triggered import Delay
from ..states import SendStatus, Source, Trigger
from ..ticks.owed_ticks import Owed
from ..ticks.plan import next_due
from ..ticks.rows import MAX_BACKLOG, Row, Upstream
from ..ticks.sends import Send, TickRange
from ..ticks.spans import Span, span_of
from ..timing import MINUTE_MS

#: Jobs that are this rare, or rarer, all queue together.
MAX_PACE_MS = MINUTE_MS
#: How long after its time a one-off job without a deadline may be defined, and still run.
ONE_OFF_GRACE_MS = MINUTE_MS
_NOT_UPDATED = {
    "paused": "pause and resume change that",
    "last_run_at": "it applies to a new job only",
    "replace": "an update needs none: leave it out",
}


def declare(
    row: Row,
    definition: Definition | None,
    error: str | None,
    schedule_hash: str,
    now: int,
    last_run: int | None,
) -> Row:
    """Make a node the definer. An invalid entry leaves the last good definition to the other nodes."""
    row = row._replace(source=Source.DECLARED, schedule_hash=schedule_hash, is_purged=False)
    if definition is None:
        return row._replace(error=error)
    if row.override is None:
        return redefine(row, definition, now, last_run)
    override = row.override._replace(declared=definition, misfit=None)
    try:
        definition = applied(row.name, definition, json.loads(override.values))
    except InvalidJob as refusal:
        misfit = f"{refusal}; its override no longer fits the code: change the override, or revert it"
        return row._replace(override=override._replace(misfit=misfit), error=misfit)
    return redefine(row._replace(override=override), definition, now, last_run)


def register(
    row: Row,
    definition: Definition,
    arguments: str,
    now: int,
    *,
    replace: bool,
    paused: bool,
    last_run: int | None,
) -> Row:
    if row.source == Source.DECLARED:
        raise JobExists(
            f"job {row.name!r} is declared in beat_schedule: choose another name, "
            "or remove the entry and unregister the job"
        )
    if row.source != Source.STORED:
        row = row._replace(source=Source.STORED, arguments=arguments, paused=paused)
        return redefine(row, definition, now, last_run)
    if row.definition == definition and same_call(row.arguments, arguments):
        return row
    if not replace:
        change = f" (this would change: {difference(row.definition, definition)})" if row.definition else ""
        raise JobExists(f"job {row.name!r} exists with another definition{change}: ask to replace it")
    return redefine(row._replace(arguments=arguments), definition, now)


def update(row: Row, changes: Mapping[str, Any], default_zone: str, now: int) -> Row:
    """Change what `changes` names: the task, the schedule, a part of the call, or job options."""
    if row.source != Source.STORED or row.definition is None or row.arguments is None:
        raise InvalidJob(f"job {row.name!r} is declared in beat_schedule: change it there, or use override")
    for key in sorted(changes.keys() & _NOT_UPDATED.keys()):
        raise invalid(row.name, key, _NOT_UPDATED[key])
    changes = spelled_out(row.name, changes)
    call = {part: changes[part] for part in TaskArguments._fields if part in changes}
    rest = {key: value for key, value in changes.items() if key not in ("args", "kwargs")}
    definition, options = revise(row.name, row.definition, rest, default_zone)
    check_storable(row.name, definition)
    arguments = revise_call(
        row.name, row.arguments, call | ({"options": options} if "options" in call else {})
    )
    return register(row, definition, arguments, now, replace=True, paused=row.paused, last_run=None)


def check_storable(name: str, definition: Definition) -> None:
    if definition.parsed_schedule.is_custom:
        raise invalid(
            name, "schedule", "one with its own is_due cannot be stored: declare it in beat_schedule"
        )


def version_of(row: Row) -> str | None:
    """A digest of definition, arguments and override, so that it follows the edits of any release."""
    if row.definition is None:
        return None
    terms = (row.override.reason, row.override.until) if row.override else ()
    text = repr((row.definition.fingerprint(), row.arguments, *terms))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def check_version(row: Row, expected: str | None) -> None:
    if expected is not None and version_of(row) != expected:
        what = "changed" if row.is_job else "removed"
        raise JobChanged(f"job {row.name!r} has been {what} since that version was read: read it again")


def redefine(row: Row, definition: Definition, now: int, last_run: int | None = None) -> Row:
    """Give a row its definition. Owed ticks stay owed, and the new schedule starts from now."""
    before, old = row, row.definition
    if old is None:
        start = now if last_run is None else last_run
        anchor = start
        if last_run is None or (definition.start_at or last_run) > last_run:
            anchor = anchor_for(definition, start)
        first = tick_at_creation(definition.parsed_schedule, definition.start_at, anchor, now)
        if first is not None and last_run is None and not row.paused:
            start = first - 1
        # A tombstone's watermark stays, so that registering a name again cannot repeat its ticks.
        row = row._replace(anchor=anchor, watermark=max(start, row.watermark), ask_again_at=0)
    elif _timing(old) != _timing(definition):
        row = _with_new_timing(row, old, definition, now)
    if old is not None and old.upstream != definition.upstream:
        row = with_upstream_runs_skipped(row, f"the job no longer runs after {old.upstream!r}", now)
    row = with_definition(row, definition)
    if old is None and last_run is None and definition.run_at_once:
        row = _with_first_run(row, definition, now)
    if last_run is None and (old is None or old.parsed_schedule != definition.parsed_schedule):
        row = _with_passed_one_off(row, before, definition, now)
    return with_times(row, now)


def with_definition(row: Row, definition: Definition) -> Row:
    """Runs count from when the job got a `max_runs`. The wait of `remove_after` starts again."""
    if row.definition is None or definition.max_runs is None:
        pending = tuple(send._replace(is_counted=False) for send in row.pending)
        backlog = tuple(span._replace(is_counted=False) for span in row.backlog)
        queued_runs = tuple(run._replace(is_counted=False) for run in row.queued_runs)
        row = row._replace(counted_runs=0, pending=pending, backlog=backlog, queued_runs=queued_runs)
    upstream = row.upstream if row.upstream and row.upstream.name == definition.upstream else None
    if upstream is None and definition.upstream is not None:
        upstream = Upstream(definition.upstream, look_at=0)
    return row._replace(definition=definition, error=None, remove_at=None, is_purged=False, upstream=upstream)


def anchor_for(definition: Definition, now: int) -> int:
    """The anchor of an interval that starts now: one of its ticks falls on `start_at`, if it has that.

    It is never in the future: an interval has no ticks before its anchor, and `start_at` may be taken off.
    """
    schedule, start_at = definition.parsed_schedule, definition.start_at
    if start_at is None or not isinstance(schedule, Interval):
        return now
    steps = max(0, (start_at - now) * 1000 // schedule.micros) + 1
    return start_at - steps * schedule.micros // 1000


def with_times(row: Row, now: int) -> Row:
    """Bring `due_at` and `wake_at` in line with a row that was edited, and let the nodes plan from there."""
    definition = row.definition
    if definition is None or not row.is_job:
        return row._replace(due_at=None, wake_at=None, waits_for_lease=False)
    due_at = next_due(row, definition, Owed(row, definition))
    wake_at = due_at if row.source == Source.STORED and not row.paused else None
    # The edit clears `waits_for_lease`, so no release will wake the row. A node must look at it now.
    if row.backlog or row.waits_for_lease or row.pool_wait or definition.parsed_schedule.is_triggered:
        wake_at = now
    if row.upstream is not None:  # The edit may be a resume, and the runs of the pause wait for it.
        row = row._replace(upstream=row.upstream._replace(look_at=min(row.upstream.look_at, now)))
    pace_ms = min(definition.parsed_schedule.period, MAX_PACE_MS)
    return row._replace(due_at=due_at, wake_at=wake_at, waits_for_lease=False, pace_ms=pace_ms)


def with_unsent(row: Row, status: SendStatus, ticks: TickRange | None, reason: str, now: int) -> Row:
    """Leave a record for a node to write. Like records merge, so that a row stays bounded without nodes."""
    if ticks is None:
        return row
    others = []
    for send in row.pending:
        if send.owner is None and send.status == status and send.reason == reason:
            ticks = TickRange(send.first_tick or send.tick, ticks.last, send.tick_count + ticks.tick_count)
        else:
            others.append(send)
    return row._replace(pending=(*others, Send.of_unsent(status, ticks, reason, now)))


def with_upstream_runs_skipped(row: Row, reason: str, now: int) -> Row:
    """Record the runs that a job with `@after` still owes as one skipped span."""
    if row.upstream is None or not (ticks := [run.tick for run in row.upstream.runs]):
        return row
    row = row._replace(upstream=row.upstream._replace(runs=()))
    return with_unsent(row, SendStatus.SKIPPED, TickRange(min(ticks), max(ticks), len(ticks)), reason, now)


def difference(old: Definition, new: Definition) -> str:
    """What a change did, for history."""
    changed = (field for field in Definition._fields if getattr(old, field) != getattr(new, field))
    parts = [field.removesuffix("_ms") for field in changed]
    if old.schedule != new.schedule:
        before, after = old.parsed_schedule, new.parsed_schedule
        details = [f"schedule from {old.schedule_text} to {new.schedule_text}"] * (before.text != after.text)
        details += [
            each for each in ("exclude", "if_excluded") if getattr(before, each) != getattr(after, each)
        ]
        parts[parts.index("schedule")] = ", ".join(details) or "schedule"
    return ", ".join(parts) or "arguments"


def _with_new_timing(row: Row, old: Definition, new: Definition, now: int) -> Row:
    anchor, switch_at = row.anchor, now
    # A declared `start_at` in the past may be the node's own start, which must not restart the count.
    has_own_start = new.start_at is not None and (row.source == Source.STORED or new.start_at > now)
    is_another = old.base_schedule.spec != new.base_schedule.spec  # Excluding a day moves no other tick.
    if has_own_start and (is_another or old.start_at != new.start_at):
        anchor = anchor_for(new, now)
    elif is_another:
        anchor = now
        if row.source == Source.DECLARED and isinstance(new.parsed_schedule, Interval):
            # As under stock beat, the interval counts from the last tick. Otherwise one that differs at
            # each start of a node would never come. If it has passed already, one tick is owed.
            anchor = _last_tick(row, old, now)
            passed = new.parsed_schedule.latest(now, anchor)
            switch_at = now if passed is None or row.paused else passed - 1
    owed = Owed(row, old)
    owed.set_aside(switch_at)
    if len(owed.aside) > MAX_BACKLOG // 2:
        oldest = owed.cut(owed.aside[0].until)
        row = with_unsent(row, SendStatus.MISSED, oldest, "its schedule was changed many times over", now)
    backlog = (*owed.aside, *row.requests)
    return row._replace(anchor=anchor, watermark=owed.watermark, ask_again_at=0, backlog=backlog)


def _last_tick(row: Row, definition: Definition, now: int) -> int:
    """The job's last tick, sent or owed. Before its first, the time from which it counts."""
    if definition.parsed_schedule.is_custom:
        return row.watermark
    if definition.parsed_schedule.is_triggered:  # The anchor of `@delay` is its next tick, in the future.
        return min(max(row.watermark, row.last_ended_at), now)
    tick = definition.parsed_schedule.latest(now, row.anchor)
    return row.anchor if tick is None else max(tick, row.anchor)


def _with_passed_one_off(row: Row, before: Row, definition: Definition, now: int) -> Row:
    """A one-off job whose time has just passed runs. For one that is too late, history says why not."""
    schedule = definition.parsed_schedule
    if schedule.after(now, now) is not None or (tick := schedule.latest(now, now)) is None:
        return row
    # The row may owe or have sent a tick at this very time, under the same id.
    if before.definition and before.definition.parsed_schedule.latest(tick, before.anchor) == tick:
        return row
    is_unused = tick > before.watermark or not before.ever_claimed
    is_newest = (Owed(row, definition).last(now) or 0) < tick and all(
        send.tick != tick for send in row.pending
    )
    is_in_time = now - tick < (definition.deadline_ms or ONE_OFF_GRACE_MS)
    is_wanted = span_of(definition, now, tick - 1, tick).first() is not None and not row.paused
    if is_unused and is_newest and is_in_time and is_wanted:
        return row._replace(backlog=(*row.backlog, Span(Trigger.SCHEDULE, tick - 1, tick)), ever_claimed=True)
    if before.definition is None and tick <= before.watermark:
        return row
    reason = "its time had passed when the job was defined"
    return with_unsent(row, SendStatus.MISSED, TickRange(tick, tick, 1), reason, now)


def _with_first_run(row: Row, definition: Definition, now: int) -> Row:
    """`run_at_once`. A job that has a tick at this moment anyway gets no second one."""
    first = Owed(row, definition).first()
    if (
        (first is not None and first <= now)
        or row.watermark > now
        or isinstance(definition.parsed_schedule, Delay)
    ):
        return row
    return row._replace(backlog=(*row.backlog, Span(Trigger.SCHEDULE, now - 1, now)), ever_claimed=True)


def _timing(definition: Definition) -> tuple[object, ...]:
    return definition.parsed_schedule, definition.start_at, definition.end_at, definition.max_runs
