"""Gives the jobs that wait for a pool their turns, and takes a slot for each run before it is claimed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from ..db.connection import Connection
from ..errors import StoreUnavailable
from ..pools.line import Line
from ..pools.slots import Slots
from ..states import SendStatus
from ..ticks.claims import Pair
from ..ticks.rows import POOL_DEADLINE, Batch, Row
from ..ticks.sends import run_id
from ..ticks.takeover import PlanContext
from ..timing import OWNERSHIP_MS, POLL_MS, SECOND_MS
from .membership import Membership
from .pacing import USUAL_BATCH, Every

_BUSY_POLL_MS = 100  # While jobs wait.
#: A job that did not use its turn, perhaps because only another node can send it, gets the next after this.
_PASSED_OVER_MS = 2 * SECOND_MS
_NEVER_RUN = (SendStatus.SKIPPED, SendStatus.MISSED, SendStatus.ERROR)


class PoolTurns:
    """A turn only keeps the order. It is the slot that keeps the limit, so every node may give turns."""

    def __init__(self, db: Connection, membership: Membership) -> None:
        self._db, self._membership = db, membership
        self._slots, self._line = Slots(db), Line(db)
        self._poll = Every(db.runtime, POLL_MS)
        self._passed_over: dict[str, int] = {}
        self._known_pools: set[str] | None = None
        #: The jobs whose turn it is.
        self.turns: set[str] = set()

    def seconds_to_wait(self) -> float:
        return self._poll.seconds_left() if self._membership.pool_sizes else float("inf")

    def give_turns(self) -> set[str]:
        """The jobs to look at now. It reads as many of the waiting ones as there are free slots."""
        sizes, clock = self._membership.pool_sizes, self._membership.clock
        if set(sizes) != self._known_pools:
            self._line.wake_jobs_of_other_pools(sizes, clock.now())
            self._known_pools = set(sizes)
        if not sizes or not self._poll.is_due():
            return set()
        now, is_anyone_waiting = clock.now(), False
        self._passed_over = {name: until for name, until in self._passed_over.items() if until > now}
        self.turns = set()
        for pool in self._slots.read(sizes):
            free = min(max(sizes[pool.name] - len(pool.live_slots(now)), 0), USUAL_BATCH)
            waiting = self._line.first(pool.name, max(free, 1), self._passed_over)
            is_anyone_waiting = is_anyone_waiting or bool(waiting)
            self.turns.update(waiting[:free])
        self._poll.every_ms = max(_BUSY_POLL_MS if is_anyone_waiting else POLL_MS, 4 * clock.round_trip_ms)
        return self.turns

    def take_slots(self, swaps: Sequence[Pair], planned: Iterable[Row], context: PlanContext) -> set[str]:
        """Before a claim. Returns the jobs that got no slot for their run, and so must not be claimed.

        A slot lasts only a little longer than the claim's ownership at first, in case this node dies.
        """
        wanted: dict[str, list[tuple[str, str]]] = defaultdict(list)
        pooled = [(old, new) for old, new in swaps if new.definition and new.definition.pool]
        for _, new in sorted(pooled, key=lambda pair: pair[0].pool_wait.since if pair[0].pool_wait else 0):
            for pool, run in self._runs_of(new, context):
                wanted[pool].append((run, new.name))
        for row in planned:
            is_in_line = row.pool_wait or row.unreadable
            if row.name in self.turns and is_in_line and not self._runs_of(row, context):
                self._passed_over[row.name] = context.now + _PASSED_OVER_MS
                self._poll.hurry()  # The slot is still free, for the next job.
            self.turns.discard(row.name)
        refused = set()
        for pool, runs in wanted.items():
            size, for_ms = (
                self._membership.pool_sizes.get(pool, 0),
                context.owned_until - context.now + OWNERSHIP_MS,
            )
            taken = self._slots.take(pool, size, runs, context.claim, for_ms)
            refused |= {job for run, job in runs if run not in taken}
        return refused

    def after_claim(self, swaps: Sequence[Pair], batch: Batch, context: PlanContext) -> None:
        """Keep the slots of the runs that this node has won, and free the others."""
        won = {claimed.row.name for claimed in batch}
        lengths_ms: dict[str, dict[str, int]] = defaultdict(dict)
        for old, new in swaps:
            if new.pool_wait and not old.pool_wait:
                self._poll.hurry()  # It has just joined the line, and a slot may be free.
            for pool, run in self._runs_of(new, context):
                assert new.definition is not None
                kept = {run: new.definition.lease_ms or context.lease_ms} if new.name in won else {}
                lengths_ms[pool].update(kept)
        # The sends matter more. A run whose slot lapses early must win another in its worker.
        with suppress(StoreUnavailable):
            for pool, of_pool in lengths_ms.items():
                self._slots.settle(pool, context.claim, of_pool)

    def after_sending(self, batch: Batch) -> None:
        """On the thread that confirms: free the slots of runs that will never start, and note misses."""
        unsent: dict[str, list[str]] = defaultdict(list)
        missed_at: dict[str, int] = {}
        for row, _, send in batch:
            if send.status in _NEVER_RUN and row.definition and (pool := row.definition.pool):
                if (send.reason or "").startswith(POOL_DEADLINE):
                    missed_at[pool] = send.claimed_at
                elif send.tick_count == 1:
                    unsent[pool].append(run_id(self._db.namespace, row.name, send.id))
        for pool, runs in unsent.items():
            self._slots.free(pool, runs)
        for pool, at in missed_at.items():
            self._slots.note_missed(pool, at)

    def _runs_of(self, row: Row, context: PlanContext) -> list[tuple[str, str]]:
        """The pool and the id of each run that the claim would publish."""
        if row.definition is None or (pool := row.definition.pool) is None:
            return []
        sends = (send for send in row.pending if send.is_pending and send.owner == context.claim)
        return [(pool, run_id(context.namespace, row.name, send.id)) for send in sends]
