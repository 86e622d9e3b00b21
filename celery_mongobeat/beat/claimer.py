"""The first three steps of the loop: read rows, decide about each, and claim."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..control.request_queries import RequestQueries
from ..db.connection import Connection
from ..errors import StoreUnavailable
from ..log import fields, logger
from ..runs.history import History
from ..states import SendStatus
from ..ticks.claims import Claims, Refused, Swap
from ..ticks.plan import Decision
from ..ticks.reading import Rows
from ..ticks.receipts import IN_MONGODB, claim_id
from ..ticks.rows import Batch, ClaimedSend, Row
from ..ticks.sends import run_id
from ..ticks.takeover import PlanContext, is_free
from ..timing import BATCH_MS, POLL_MS, REPEAT_WINDOW_MS, SECOND_MS, ownership_ms
from .eligibility import Eligibility
from .inquiry import Inquiry
from .membership import Membership
from .pacing import BatchLimit, BatchSizer, weight
from .pool_turns import PoolTurns
from .publish import Publisher
from .user_code.calls import UserCode

_UNANSWERED_CLAIMS_KEPT = 100


class Plan(NamedTuple):
    context: PlanContext
    decisions: Sequence[tuple[Row, Decision]]  # Each row as it was read, and what should become of it.


class Claim(NamedTuple):
    batch: Batch  # The sends that this node now owns.
    decisions: Mapping[str, Decision]  # By name: the row as far as this node knows, and its next look.
    has_new_rows: bool  # The row of a declared job was not there.


class Claimer:
    def __init__(
        self,
        db: Connection,
        membership: Membership,
        user_code: UserCode,
        publisher: Publisher,
        pools: PoolTurns,
        limit: BatchLimit,
    ) -> None:
        self._pools, self._limit = pools, limit
        self._db, self._membership, self._user_code, self._publisher = (
            db,
            membership,
            user_code,
            publisher,
        )
        self._eligibility = Eligibility(db, membership, user_code)
        self._inquiry = Inquiry(db, publisher)
        self._unanswered: deque[str] = deque(maxlen=_UNANSWERED_CLAIMS_KEPT)
        self.sizer = BatchSizer(db.runtime, limit)
        self.won = self.lost = 0

    @property
    def knows_all_its_claims(self) -> bool:
        return not self._unanswered

    def read(self, names: Sequence[str]) -> list[Row]:
        """Large rows that do not fit the link are left for a later batch."""
        with self.sizer.timing(self._membership.clock.round_trip_ms) as timing:
            rows = list(Rows(self._db).read_within(names, self.sizer.size).values())
            timing.count = weight(rows)
        return rows

    def decide(self, rows: Sequence[Row], max_sends: int) -> Plan:
        # Users' code may take seconds, so it is asked before the claim's time starts to run.
        prepared = self._eligibility.prepare(rows)
        unreported = self._membership.workers.unreported([p.row for p in prepared], self._membership.declared)
        context = self._context(rows)._replace(unreported_jobs=unreported)
        # Ticks that keep their order each take a round trip to the broker.
        max_per_row = max(1, int(BATCH_MS / max(self._publisher.round_trip_ms, 1)))
        is_due = [bool(row.backlog or row.pending) or (row.due_at or 0) <= context.now for row in rows]
        decisions, due_rows_left = [], sum(is_due)
        for row, ready, due in zip(rows, prepared, is_due, strict=True):
            due_rows_left -= due  # A backlog leaves one send to each row behind it.
            share = min(max_sends, max_per_row, max(1, max_sends - due_rows_left))
            decision = self._eligibility.decide(ready, context, share)
            max_sends -= sum(send.is_pending and send.owner == context.claim for send in decision.row.pending)
            decisions.append((row, decision))
        return Plan(context, decisions)

    def claim(self, plan: Plan) -> Claim:
        context = plan.context
        swaps = [(old, decision.row) for old, decision in plan.decisions if decision.row != old]
        without_slot = self._pools.take_slots(
            swaps, (decision.row for _, decision in plan.decisions), context
        )
        swaps = [(old, new) for old, new in swaps if old.name not in without_slot]
        began = self._db.runtime.uptime()
        try:
            results = Claims(self._db).swap(swaps, context.now, guarded=context.guarded)
        except StoreUnavailable:
            # The write may have been applied, or may yet be. A later read knows its sends by the claim's id.
            self._unanswered.append(context.claim)
            self.sizer.slow_down()
            raise
        took_ms = (self._db.runtime.uptime() - began) * SECOND_MS
        self._limit.note_claim([new for _, new in swaps], took_ms, self._membership.clock.round_trip_ms)
        batch: list[ClaimedSend] = []
        decisions = {old.name: decision for old, decision in plan.decisions}
        for old, _ in plan.decisions if without_slot else ():
            if old.name in without_slot:
                decisions[old.name] = Decision(old, look_again_at=context.now + POLL_MS)
        for (old, new), result in zip(swaps, results, strict=True):
            mine = [
                ClaimedSend(new, context.claim, send) for send in new.pending if send.owner == context.claim
            ]
            if result is Swap.WON:
                batch += mine
                self.won += bool(mine)
                self._eligibility.note_written(old, new)
            elif isinstance(result, Refused):
                decisions[old.name] = self._eligibility.set_aside(old, str(result), context.now)
            else:
                self.lost += bool(mine)
                decisions[old.name] = Decision(old, look_again_at=context.now)
                logger.debug(
                    "Lost the race for %r.", old.name, extra=fields(old.name, node=self._membership.id)
                )
        self._pools.after_claim(swaps, tuple(batch), context)
        self._eligibility.record_changes(context.now)
        has_new_rows = any(not old.source and decision.row.source for old, decision in plan.decisions)
        return Claim(tuple(batch), decisions, has_new_rows)

    def _context(self, rows: Sequence[Row]) -> PlanContext:
        context = self._bare_context()
        if unfinished := [row for row in rows if row.pending]:
            context = self._takeover_context(unfinished, context)
        unmarked = self._membership.workers.unmarked(rows, self._membership.declared, context.now)
        progress = RequestQueries(self._db).progress(rows)._replace(unmarked_jobs=unmarked)
        return context._replace(run_progress=progress)

    def _takeover_context(self, rows: Sequence[Row], context: PlanContext) -> PlanContext:
        workers, declared = self._membership.workers, self._membership.declared
        # Asking may take seconds, and may replace this node's own session. So the claim begins afterwards.
        receipts = self._inquiry.receipts(rows, context)
        unguarded = {row.name for row in rows if not workers.drop_copies(row, declared)}
        context = self._bare_context()._replace(receipts=receipts, unguarded_jobs=unguarded)
        return context._replace(delivered_runs=self._delivered_runs(rows, context))

    def _bare_context(self) -> PlanContext:
        settings, membership = self._db.settings, self._membership
        now = membership.clock.now()
        return PlanContext(
            now=now,
            claim=claim_id(
                membership.id, self._db.runtime.random_id(), self._publisher.session or IN_MONGODB
            ),
            owned_until=now + ownership_ms(membership.clock.round_trip_ms, self._publisher.round_trip_ms),
            namespace=settings.namespace,
            lease_ms=settings.lease_ms,
            history_ms=settings.history_ms,
            cron_deadline_ms=settings.cron_deadline_ms,
            guarded=self._user_code.guarded,
            trusts_silence=membership.trusts_silence,
            unanswered_claims=self._unanswered,
            has_sender=membership.has_sender,
            pool_turns=self._pools.turns,
            outages=membership.outage_log.outages(now),
        )

    def _delivered_runs(self, rows: Sequence[Row], context: PlanContext) -> set[str]:
        """Of the sends that other claims left unfinished, those that history shows to have gone out."""
        in_doubt = {
            run_id(context.namespace, row.name, send.id): send
            for row in rows
            for send in row.pending
            if send.is_pending and is_free(row, send, context)
        }
        if not in_doubt:
            return set()
        if context.guarded:
            History(self._db).keep_start_marks(list(in_doubt), context.now + REPEAT_WINDOW_MS)
        # Where a tick may be several messages, the start of the first says nothing of the others.
        start_is_proof = not self._user_code.may_fan_out
        records = History(self._db).get(in_doubt).values()
        sent = {r.id for r in records if r.send_status == SendStatus.SENT and not in_doubt[r.id].is_resend}
        return sent | {r.id for r in records if r.attempt and start_is_proof}
