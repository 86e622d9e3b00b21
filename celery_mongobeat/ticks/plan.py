"""Decides what a node does about one row: which ticks to send, skip or miss, and what comes next. No I/O."""

from typing import NamedTuple

from ..jobs.definition import Definition
from ..schedules.triggered import Delay
from ..states import Catchup, Overlap, SendStatus, Source, Trigger
from ..timing import POLL_MS, SECOND_MS
from . import queued, triggered
from .causes import with_cause
from .misses import with_miss_noted
from .owed_ticks import Owed
from .rows import (
    MAX_BACKLOG,
    MAX_PENDING,
    Delayed,
    PoolWait,
    QueuedRun,
    Reservation,
    Row,
    Upstream,
    too_late_reason,
)
from .sends import Send, TickRange, run_id, send_id
from .spans import Span
from .takeover import PlanContext, is_free, judge, wind_up

MAX_CATCHUP = 1000
_SENDS_PER_CLAIM = 20
_RECORDS_PER_CLAIM = 4  # The most records of unsent ticks that one decision adds.
_CONFIRMATION_WAIT_MS = 20  # A healthy node confirms its send in about this time.
_STILL_BUSY = "the last run was still queued or running"


class Decision(NamedTuple):
    row: Row  # As it should be written. The sends that the context's claim owns are this node's to finish.
    look_again_at: int | None = None


def decide(row: Row, context: PlanContext, *, max_sends: int, holds_ticks: bool = False) -> Decision:
    """With `holds_ticks`, scheduled ticks stay owed: the app's own `is_due` has not let them go."""
    if row.definition is None or not row.is_job:
        return Decision(wind_up(row, context))
    definition, row = row.definition, queued.settled(row, context.run_progress, context.now)
    if definition.parsed_schedule.is_triggered:
        row = triggered.with_delayed_tick(row, definition, context.now)
    return _Planner(row, definition, context, max_sends).plan(holds_ticks=holds_ticks)


def next_due(row: Row, definition: Definition, owed: Owed) -> int | None:
    """When the next scheduled send is, or the next question to the app's own `is_due`."""
    tick = owed.first()
    if tick is None and definition.parsed_schedule.is_triggered:
        return triggered.next_send(row, definition)
    if not definition.parsed_schedule.is_custom:
        tick = None if tick is None else max(tick, row.ask_again_at or tick)
    elif tick is None:
        tick = max(row.ask_again_at, owed.present.after + 1)
        tick = tick if tick <= owed.present.until else None
    return None if tick is None else tick + definition.jitter_delay_ms(row.name)


def keeps_order(definition: Definition | None, trigger: Trigger) -> bool:
    """Backfills, and the ticks of `catchup: "all"`, reach the broker oldest first."""
    catches_up = definition is not None and definition.catchup == Catchup.ALL
    return trigger == Trigger.BACKFILL or (trigger == Trigger.SCHEDULE and catches_up)


class _Planner:
    def __init__(self, row: Row, definition: Definition, context: PlanContext, max_sends: int) -> None:
        self.row, self.definition, self.context, self.now = row, definition, context, context.now
        self.sends_left = min(max_sends, _SENDS_PER_CLAIM)
        self.delay_ms = definition.jitter_delay_ms(row.name)
        self.horizon = context.now - self.delay_ms  # The ticks up to here are owed.
        self.deadline_ms = definition.deadline_ms
        if self.deadline_ms is None and definition.parsed_schedule.is_cron:
            self.deadline_ms = context.cron_deadline_ms
        self.overlap = definition.overlap_in_force
        self.busy_until = 0 if self.overlap == Overlap.ALLOW else row.busy_until()
        self.has_pool_turn = row.name in context.pool_turns
        self.blocked_until = 0  # Work is left, and cannot go on before this.
        # The parts of the row that the plan changes.
        self.owed = Owed(row, definition)
        # The ticks that catch up after one pause must not run on through the failures that caused the next.
        self.held = [span for span in row.requests if span.is_catchup and row.is_paused_by_failures]
        self.requests = [span for span in row.requests if span not in self.held]
        self.pending = list(row.pending)
        self.upstream_runs = list(row.upstream.runs) if row.upstream else []
        self.waits_for_lease = self.has_sent = False

    def plan(self, *, holds_ticks: bool) -> Decision:
        self._take_over()
        if len(self.pending) > MAX_PENDING - _RECORDS_PER_CLAIM:
            self.blocked_until = self.now + POLL_MS // 2
        else:
            if not (self.row.paused or holds_ticks) and self._is_owed():
                self._claim_scheduled()
            if self.upstream_runs and not self.row.paused:
                self._claim_after_upstream()
            self._claim_requested()

        row = self.row
        if row.upstream or row.pool_wait or self.definition.pool:
            row = self.row = row._replace(upstream=self._upstream(), pool_wait=self._pool_wait(holds_ticks))
        due_at = next_due(row, self.definition, self.owed)
        if self.busy_until > self.now and isinstance(self.definition.parsed_schedule, Delay):
            # The delay counts from the end of the run, which then wakes the row.
            self.waits_for_lease, due_at = True, due_at and triggered.WHEN_TRIGGERED
        look_again_at = self._next_look(due_at)
        planned = row._replace(
            watermark=self.owed.watermark,
            ever_claimed=row.ever_claimed or self.owed.watermark > row.watermark,
            backlog=(*self.owed.aside, *self.held, *self.requests),
            pending=tuple(self.pending),
            due_at=due_at,
            wake_at=self._wake_at(look_again_at),
            waits_for_lease=self.waits_for_lease,
        )
        return Decision(with_miss_noted(planned, self.definition, self.horizon), look_again_at)

    def _take_over(self) -> None:
        """Take the sends that other claims left unfinished."""
        context = self.context
        deadline_ms = None if self.deadline_ms is None else self.deadline_ms + self.delay_ms
        for index, send in enumerate(self.pending):
            if not is_free(self.row, send, context):
                continue
            # The tick of a job with `@after` is that of another job's run, and may be long past.
            waited_ms = send.claimed_at - send.tick if self.row.upstream else 0
            send = judge(self.row, send, context, deadline_ms and deadline_ms + waited_ms)
            if not send.is_pending:
                self.pending[index] = send.owned_by(context.claim, context.owned_until)
            elif self._has_room_to_send() and not self._would_overtake(send.trigger, self.pending[:index]):
                self.pending[index] = send.taken_over(context.claim, context.owned_until)
                self.sends_left, self.has_sent = self.sends_left - 1, True
                if self.row.reservation and self.row.reservation.run_id == self._run_id(send):
                    self._reserve(send)

    def _claim_scheduled(self) -> None:
        if not self._claim_delayed():
            return
        owed, horizon = self.owed, self.horizon
        if self.deadline_ms is not None:
            too_late = owed.cut(horizon - self.deadline_ms - 1)
            self._record(SendStatus.MISSED, too_late, too_late_reason(self.row))
        if self.definition.catchup == Catchup.ALL:
            too_many = owed.keep_newest(MAX_CATCHUP, horizon)
            self._record(SendStatus.MISSED, too_many, f"over {MAX_CATCHUP} ticks were owed")
            self._claim_all()
        elif self._is_owed():
            self._record(SendStatus.MISSED, owed.keep_newest(1, horizon), "a later tick was already due")
            self._claim_one()

    def _claim_delayed(self) -> bool:
        """Send in turn the ticks that waited for a backfill's run. Returns whether others are next."""
        owed, horizon = self.owed, self.horizon
        is_waiting = self.busy_until > self.now and self.definition.overlap != Overlap.REPLACE
        if is_waiting and self._meets_backfill():
            too_many = owed.keep_newest(MAX_CATCHUP, horizon)
            self._record(SendStatus.MISSED, too_many, f"over {MAX_CATCHUP} ticks were owed")
            self.row = self.row._replace(delayed=Delayed(owed.last(horizon) or 0, owed.count(-1, horizon)))
        while (tick := owed.first()) is not None and tick <= self.row.delayed.until:
            if not self._can_send_from_backlog(Trigger.SCHEDULE):
                return False
            self._send(tick, Overlap.WAIT)
            owed.drop(tick)
            delayed = self.row.delayed
            # The ticks that came meanwhile follow, unless the job is too slow ever to catch up.
            if tick == delayed.until and 0 < (came := owed.count(tick, horizon)) < delayed.tick_count:
                self.row = self.row._replace(delayed=Delayed(owed.last(horizon) or 0, came))
        return self._is_owed()

    def _claim_one(self) -> None:
        """Apply the overlap policy to the one tick that is owed."""
        tick, overlap, row = self.owed.first(), self.overlap, self.row
        assert tick is not None
        is_busy = self.busy_until > self.now
        if overlap == Overlap.SKIP and self._meets_backfill():
            overlap = Overlap.WAIT
        if is_busy and overlap == Overlap.SKIP:
            self._record(SendStatus.SKIPPED, self.owed.cut(tick), _STILL_BUSY)
        elif is_busy and overlap == Overlap.WAIT:
            self.waits_for_lease = True
        elif self._can_send(Trigger.SCHEDULE):  # A run is replaced only if its successor can be sent.
            if is_busy:
                holder = row.lease.holder if row.lease else row.revoked_holder
                self.row = row._replace(replaced_before=tick, revoked_holder=holder)
            if is_busy and row.is_leased(self.now):
                self.waits_for_lease = True
            else:
                self._send(tick, overlap)
                self.owed.drop(tick)

    def _claim_all(self) -> None:
        owed, overlap = self.owed, self.overlap
        fresh_ticks = owed.present.count_to(self.horizon)
        if fresh_ticks == 1 and not owed.aside:
            self._claim_one()
            return
        if overlap in (Overlap.SKIP, Overlap.REPLACE):
            # These policies are for a tick that comes on time. A backlog waits instead, so it is kept apart.
            meets_a_run = fresh_ticks == 1 and overlap == Overlap.SKIP and self.busy_until > self.now
            if meets_a_run and not self._meets_backfill() and (tick := owed.present.first()) is not None:
                self._record(SendStatus.SKIPPED, TickRange(tick, tick, 1), _STILL_BUSY)
                owed.advance(tick)
            elif fresh_ticks and len(owed.aside) < MAX_BACKLOG // 2:
                owed.set_aside(self.horizon)
        while (tick := owed.first()) is not None and tick <= self.horizon:
            if not self._can_send_from_backlog(Trigger.SCHEDULE):
                return
            self._send(tick, Overlap.WAIT)
            owed.drop(tick)

    def _claim_after_upstream(self) -> None:
        """One run for each upstream run. As in a backlog, only a run that comes alone may skip or replace."""
        row, upstream = self.row, self.row.upstream
        assert upstream is not None
        runs, records = triggered.sort_out_upstream_runs(row, upstream, self.definition, self.context)
        if len(self.pending) + len(records) >= MAX_PENDING:
            self.blocked_until = self.now + POLL_MS // 2
            return
        if len(runs) == 1 and runs[0].ended <= self.horizon and self.busy_until > self.now:
            if self.overlap == Overlap.SKIP and not (self.row.waits_for_lease or self._meets_backfill()):
                records.append(triggered.unsent(runs.pop(), SendStatus.SKIPPED, _STILL_BUSY, self.now))
            elif self.overlap == Overlap.REPLACE and row.lease:
                self.row = row._replace(revoked_holder=row.lease.holder)
        self.pending += [each.owned_by(self.context.claim, self.context.owned_until) for each in records]
        while runs and runs[0].ended <= self.horizon and self.row.runs_left != 0:
            if not self._can_send_from_backlog(Trigger.SCHEDULE):
                break
            run = runs.pop(0)
            self._send(
                run.tick, Overlap.WAIT, Span(Trigger.SCHEDULE, run.tick - 1, run.tick, request=run.run_id)
            )
        self.upstream_runs = [] if self.row.runs_left == 0 else runs

    def _upstream(self) -> Upstream | None:
        if (upstream := self.row.upstream) is None:
            return None
        wants_more = upstream.has_more and len(self.upstream_runs) < len(upstream.runs)
        return upstream._replace(
            runs=tuple(self.upstream_runs), look_at=self.now if wants_more else upstream.look_at
        )

    def _pool_wait(self, holds_ticks: bool) -> PoolWait | None:
        """A job keeps its place in the line until it has had a slot, whatever becomes of its ticks."""
        pool, old = self.definition.pool, self.row.pool_wait
        has_tick = self._is_owed() or any(run.ended <= self.horizon for run in self.upstream_runs)
        has_work = self.requests or (has_tick and not (self.row.paused or holds_ticks))
        if pool is None or self.waits_for_lease or not has_work:
            return None
        return old if old and old.pool == pool and not self.has_sent else PoolWait(pool, self.now)

    def _claim_requested(self) -> None:
        progress = self.context.run_progress
        self.requests.sort(key=lambda span: span.trigger != Trigger.MANUAL)
        while self.requests:
            span = self.requests[0]
            if (tick := span.first()) is not None:
                if not self._can_send_from_backlog(span.trigger):
                    return
                if span.trigger == Trigger.BACKFILL and (
                    wait_ms := queued.wait_ms(self.row, progress, self.now)
                ):
                    self.blocked_until = self.now + wait_ms
                    return
                self._send(tick, Overlap.WAIT, span)
                self.requests[0] = span.starting_after(tick)
            if self.requests[0].first() is None:
                del self.requests[0]

    def _is_owed(self) -> bool:
        tick = self.owed.first()
        return tick is not None and tick <= self.horizon

    def _meets_backfill(self) -> bool:
        """A backfill never costs a live tick. A run whose reservation has lapsed may still be queued."""
        row = self.row
        holders = (row.reservation, row.lease if row.is_leased(self.now) else None)
        return any(holder and holder.run_id == row.backfill_run_id for holder in holders)

    def _can_send_from_backlog(self, trigger: Trigger) -> bool:
        if self.busy_until > self.now:
            self.waits_for_lease = True
            return False
        return self._can_send(trigger)

    def _can_send(self, trigger: Trigger) -> bool:
        if self._would_overtake(trigger, self.pending):
            # Look again soon if the earlier send is new, and less often once its node seems to be gone.
            age_ms = self.now - max(send.claimed_at for send in self.pending)
            self.blocked_until = self.now + min(max(age_ms, _CONFIRMATION_WAIT_MS), POLL_MS // 2)
            return False
        if self.definition.pool and not self.has_pool_turn:
            return False
        return self._has_room_to_send() and len(self.pending) < MAX_PENDING

    def _has_room_to_send(self) -> bool:
        """A job in a pool sends one run for each claim, since the claim fails unless each run gets a slot."""
        return self.sends_left > 0 and not (self.definition.pool and self.has_sent)

    def _would_overtake(self, trigger: Trigger, earlier: list[Send]) -> bool:
        return keeps_order(self.definition, trigger) and any(
            send.is_pending and send.trigger == trigger and send.owner != self.context.claim
            for send in earlier
        )

    def _send(self, tick: int, overlap: Overlap, request: Span | None = None) -> None:
        is_exclusive = self.overlap != Overlap.ALLOW
        send = Send(
            id=send_id(tick, request.request if request else ""),
            status=SendStatus.PENDING,
            tick=tick,
            claimed_at=self.now,
            trigger=request.trigger if request else Trigger.SCHEDULE,
            owner=self.context.claim,
            free_at=self.context.owned_until,
            overlap=overlap if is_exclusive else Overlap.ALLOW,
            by=request.by if request else None,
        )
        if send.trigger == Trigger.SCHEDULE and self.row.runs_left is not None:
            send = self._counted(send)
        elif (
            request and self.context.guarded and self.row.name not in self.context.run_progress.unmarked_jobs
        ):
            in_window = request.trigger == Trigger.BACKFILL
            run = QueuedRun(self._run_id(send), self.now, in_window, request.is_counted)
            self.row = queued.with_run(self.row, run)
        elif request:
            send = send._replace(is_counted=request.is_counted)
        self.pending.append(send)
        self.sends_left, self.has_sent = self.sends_left - 1, True
        if is_exclusive:
            self._reserve(send)

    def _counted(self, send: Send) -> Send:
        """The count is written with the claim, so it is exact on any number of nodes."""
        self.row = self.row._replace(counted_runs=self.row.counted_runs + 1)
        if self.row.runs_left == 0:
            self.owed.end()
        return send._replace(is_counted=True)

    def _reserve(self, send: Send) -> None:
        until = self.now + (self.definition.lease_ms or self.context.lease_ms)
        if self.row.name in self.context.unreported_jobs:
            until = self.now  # It holds nothing back. A worker shows that it reports by taking it off.
        self.row = self.row._replace(reservation=Reservation(self._run_id(send), until))
        if send.trigger == Trigger.BACKFILL:
            self.row = self.row._replace(backfill_run_id=self._run_id(send))
        self.busy_until = max(self.busy_until, until)

    def _record(self, status: SendStatus, ticks: TickRange | None, reason: str) -> None:
        if ticks is not None:
            if status is SendStatus.MISSED:
                reason = with_cause(reason, self.row, ticks.last + self.delay_ms, self.context.outages)
            record = Send.of_unsent(status, ticks, reason, self.now)
            self.pending.append(record.owned_by(self.context.claim, self.context.owned_until))

    def _run_id(self, send: Send) -> str:
        return run_id(self.context.namespace, self.row.name, send.id)

    def _next_look(self, due_at: int | None) -> int | None:
        now, schedule = self.now, self.definition.parsed_schedule
        if self.row.pool_wait is not None:
            return self._next_look_in_line(due_at)
        if self.row.paused or (self.waits_for_lease and due_at is not None and due_at <= now):
            # Look at each coming tick anyway, so that every node is on time after a resume or a release.
            tick = schedule.after(self.horizon, self.row.anchor)
            due_at = now + SECOND_MS if schedule.is_custom else None if tick is None else tick + self.delay_ms
        times = []
        if due_at is not None:
            times.append(max(due_at, self.blocked_until) if due_at <= now else due_at)
        if self.waits_for_lease:
            times.append(self.busy_until)
        elif self.requests:
            times.append(max(now, self.blocked_until))
        return min(times, default=None)

    def _next_look_in_line(self, due_at: int | None) -> int | None:
        """The job's turn brings it back. Until then, nodes read it only when something else is due."""
        times = []
        if due_at is not None and due_at > self.now:
            times.append(due_at)
        elif due_at is not None and self.deadline_ms is not None:
            times.append(max(due_at + self.deadline_ms + 1, self.now + POLL_MS))
        if self.row.source == Source.DECLARED:  # Every node keeps a timer, whichever gives the job its turn.
            tick = self.definition.parsed_schedule.after(self.horizon, self.row.anchor)
            times += [] if tick is None else [tick + self.delay_ms]
        return min(times, default=None)

    def _wake_at(self, look_again_at: int | None) -> int | None:
        row = self.row
        # Nodes keep their own timers for the ticks of the jobs that they declare.
        has_timers = row.source != Source.STORED and not (
            self.definition.parsed_schedule.is_triggered or row.pool_wait
        )
        is_found_by_index = self.waits_for_lease if has_timers else not row.paused
        if look_again_at is None or not (is_found_by_index or self.requests):
            return None
        if row.wake_at is not None and max(look_again_at, row.wake_at) <= self.now:
            return row.wake_at  # The row is still due, so there is nothing to write.
        return look_again_at
