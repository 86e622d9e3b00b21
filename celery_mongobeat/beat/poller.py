"""Finds the rows that want a look: from the index, from timers, and from a walk over the declared jobs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from ..control.definitions import MAX_PACE_MS
from ..db.connection import Connection
from ..jobs.declared import Declared
from ..log import fields, logger
from ..ticks.reading import Rows
from ..ticks.rows import Row
from ..timing import ANNOUNCE_MS, LOOKAHEAD_MS, POLL_MS, SECOND_MS
from .claimer import Claim
from .due_queue import DueQueue
from .membership import Membership
from .pacing import BatchLimit, Every
from .pool_turns import PoolTurns
from .reconciler import Reconciler

_PAGE = 5000
_ROWS_PER_RECONCILED_ROW, _RECONCILED_ALONE = 5, 1000
_IGNORE_MS = 2 * SECOND_MS
_ROUND_TRIPS_PER_POLL = 12  # A node that is far away polls less often, which leaves it time for its claims.


class Poller:
    def __init__(
        self, db: Connection, membership: Membership, pools: PoolTurns, batch_limit: BatchLimit
    ) -> None:
        self._pools, self._batch_limit = pools, batch_limit
        self._rows, self._runtime, self._membership, self._clock = (
            Rows(db),
            db.runtime,
            membership,
            membership.clock,
        )
        self._due_queue, self._reconciler = DueQueue(db.runtime.random), Reconciler([], db.runtime)
        self._poll = Every(db.runtime, POLL_MS)
        self._ignored: dict[str, int] = {}  # Rows that this node can do nothing for, and until when.
        self._signature: object = None
        self._jobs: Mapping[str, Declared] = {}
        self._has_custom_jobs = self._has_more_pages = self._was_reconciling = False

    @property
    def is_reconciling(self) -> bool:
        return self._reconciler.running

    def _declare(self, jobs: Mapping[str, Declared]) -> None:
        self._jobs = jobs
        self._reconciler = Reconciler(list(jobs), self._runtime)
        self._has_custom_jobs = any(
            j.definition and j.definition.parsed_schedule.is_custom for j in jobs.values()
        )

    def has_work(self) -> bool:
        return self._is_due() or self._reconciler.is_due()

    def seconds_to_wait(self) -> float:
        if self._reconciler.running:
            return 0
        soonest, seconds = (
            self._due_queue.next_time(),
            min(self._poll.seconds_left(), self._pools.seconds_to_wait(), POLL_MS / SECOND_MS),
        )
        return max(
            0, seconds if soonest is None else min(seconds, (soonest - self._clock.exact()) / SECOND_MS)
        )

    def keep_up(self) -> None:
        membership = self._membership
        if membership.own.jobs is not self._jobs:
            self._declare(membership.own.jobs)
        while membership.own.to_look_at:
            self._due_queue.set(membership.own.to_look_at.pop(), 0, 0)
        others = [node.id for node in membership.live if node.id != membership.id]
        if (signature := (membership.signature(), self._has_custom_jobs and others)) != self._signature:
            if self._signature is not None:
                self._reconciler.request()
            self._signature = signature
        senders = [node.id for node in membership.live if node.id != membership.id and not node.problem]
        self._due_queue.share(sum(other < membership.id for other in senders), len(senders) + 1)
        self._poll.every_ms = min(
            max(POLL_MS, _ROUND_TRIPS_PER_POLL * self._clock.round_trip_ms), 2 * ANNOUNCE_MS
        )
        if self._has_more_pages and not self._is_due():
            self._poll.hurry()
        if self._poll.is_due():
            self._find_due_rows()
        for name in self._pools.give_turns():
            self._due_queue.set(name, 0, 0)

    @contextmanager
    def taking(self, limit: int) -> Iterator[list[str]]:
        """The names for one batch. If it fails, they are due again."""
        has_ticks, self._was_reconciling = limit > 0 and self._is_due(), self._reconciler.running
        reconciled = self._reconciler.take(
            limit // _ROWS_PER_RECONCILED_ROW if has_ticks else _RECONCILED_ALONE
        )
        # An reconciled row may be due as well. With no send left for it, the claim would only record misses.
        due = self._due_queue.take(self._clock.now(), limit - len(reconciled)) if has_ticks else []
        names = list(dict.fromkeys(due + reconciled))
        try:
            yield names
        except Exception:
            for name in names:
                self._due_queue.set(name, 0, 0)
            raise

    def plan_ahead(self, names: Sequence[str], claim: Claim) -> bool:
        """Set the next look at each row. Returns whether the row of a declared job had been deleted."""
        declared, due_queue, now = self._membership.declared, self._due_queue, self._clock.now()
        soon = now + self._lookahead_ms() + POLL_MS
        for name in names:
            if name not in claim.decisions:  # It was too large for this batch.
                due_queue.put_back(name, now)
                continue
            row, at = claim.decisions[name]
            pace_ms = row.pace_ms or MAX_PACE_MS
            if at is None:
                if row.unreadable or _wants_a_look(row, now):
                    self._ignored[name] = now + _IGNORE_MS
            # The index brings a stored job back, but only after all that were due before it. So a frequent
            # one keeps a timer too, as far as there is room.
            elif (
                name in declared
                or at < soon
                or (pace_ms < MAX_PACE_MS and due_queue.timers < len(declared) + _PAGE)
            ):
                due_queue.set(name, at, pace_ms)
        if claim.has_new_rows and not self._was_reconciling:
            logger.warning(
                "The row of a declared job was deleted. It starts afresh.",
                extra=fields(node=self._membership.id),
            )
            self._reconciler.request()
            return True
        return False

    def _find_due_rows(self) -> None:
        now = self._clock.now()
        self._ignored = {name: until for name, until in self._ignored.items() if until > now}
        limit = _PAGE + len(self._ignored)  # Rows that this node cannot serve must not crowd out the rest.
        # While much of the last page is left, the index would give the same rows again.
        wants_page = not (self._has_more_pages and self._due_queue.share_left > 2 * self._batch_limit.rows)
        until = now + self._lookahead_ms() if wants_page else None
        unfinished, page = self._rows.poll(now, limit, waking_until=until)
        self._due_queue.unfinished(name for name in unfinished if name not in self._ignored)
        if wants_page:
            self._has_more_pages = len(page) == limit and page[-1].at <= now
            self._due_queue.found(waking for waking in page if waking.name not in self._ignored)

    def _lookahead_ms(self) -> int:
        return round(LOOKAHEAD_MS * self._poll.every_ms / POLL_MS)

    def _is_due(self) -> bool:
        soonest = self._due_queue.next_time()
        return soonest is not None and soonest <= self._clock.now()


def _wants_a_look(row: Row, now: int) -> bool:
    return (row.wake_at is not None and row.wake_at <= now) or any(
        send.free_at <= now for send in row.pending
    )
