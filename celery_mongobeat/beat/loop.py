"""One node's loop: read, decide, claim, send, confirm.

The loop's thread reads, decides and claims. It hands each claimed batch to other threads, which send and
confirm it while the next is claimed. Batches are immutable, so no two threads ever change a send. The
loop also reads hints from those threads: their pace, and whether the broker answered. These may be stale.
"""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress

from ..control.stored_jobs import purge_again
from ..db.connection import Connection
from ..errors import StoreUnavailable
from ..jobs.declared import Declared
from ..log import fields, logger
from ..nodes.registry import Nodes
from ..runs.history import History
from ..runtime import Future
from ..ticks.confirmations import Confirmations
from ..ticks.rows import Batch
from ..timing import OUTAGE_RETRY_MS, SECOND_MS
from .claimer import Claimer
from .deploys.housekeeping import Housekeeping
from .deploys.namespace_keeper import FirstStart
from .maintenance.runner import Maintenance
from .membership import Membership
from .outage import Outages
from .pacing import BatchLimit, BatchSizer
from .poller import Poller
from .pool_turns import PoolTurns
from .publish import Publisher
from .resending.resender import Resender
from .sender import Sender
from .user_code.calls import UserCode

#: One each is claimed, sent and confirmed. With their size, this bounds how many ticks a crash can delay.
BATCHES_IN_FLIGHT = 3
_LONGEST_TURN_SECONDS = 5.0
_LAST_SIGNALS_SECONDS = 1.0
_HEAD_START_SECONDS_PER_SEND = 0.00011
_RETRY_SECONDS = OUTAGE_RETRY_MS / SECOND_MS

#: The jobs whose documents MongoDB refused, each with its reason.
Refusals = Mapping[str, str]


class Loop:
    def __init__(
        self, db: Connection, publisher: Publisher, user_code: UserCode, first_start: FirstStart | None = None
    ) -> None:
        self._db, self._runtime, self._signals = db, db.runtime, user_code.signals
        self._membership = membership = Membership(db, user_code, publisher, first_start)
        self._outages = Outages(publisher, membership, user_code.executor, db.runtime)
        self._pools = PoolTurns(db, membership)
        limit = BatchLimit(db.runtime)
        self._poller = Poller(db, membership, self._pools, limit)
        self._claimer = Claimer(db, membership, user_code, publisher, self._pools, limit)
        self._sender = Sender(db, membership, user_code, publisher, limit)
        self._resender = Resender(db, membership, user_code, publisher)
        self._maintenance = Maintenance(db, membership)
        self._housekeeping = Housekeeping(db, membership)
        self._confirm_sizer = BatchSizer(db.runtime, limit)
        self._in_flight: deque[tuple[Future[Batch], Future[Refusals]]] = deque()
        self._unconfirmed: Batch = ()  # MongoDB was away. Nothing more is claimed until these are written.
        logger.info(
            "Node %s joins namespace %r.",
            membership.id,
            db.settings.namespace,
            extra=fields(node=membership.id),
        )

    def declare(self, jobs: Mapping[str, Declared]) -> None:
        """Between two turns, say which jobs this node's app declares."""
        self._membership.declare(jobs)

    def run_once(self, stopping: Callable[[], bool]) -> float:
        """One turn: send what is due. Returns the seconds to sleep. No outage makes it raise."""
        try:
            seconds = self._turn(stopping)
            self._outages.mongo_worked()
        except StoreUnavailable as error:
            seconds = _RETRY_SECONDS
            self._outages.mongo_failed(error)
            self._maintenance.check_indexes_soon()
        return seconds

    def close(self) -> None:
        membership = self._membership
        self._unconfirmed += self._sender.finish()
        if self._unconfirmed or not self._outages.is_mongo_away:
            with suppress(StoreUnavailable):
                self._confirm_leftovers()
                Nodes(self._db).leave(membership.id)
                if self._claimer.knows_all_its_claims:
                    self._sender.end_sessions()
        self._signals.flush(_LAST_SIGNALS_SECONDS)
        self._sender.close()
        self._maintenance.close()
        counts = membership.id, self._claimer.won, self._claimer.lost
        logger.info(
            "Node %s leaves. It won %d claims and lost %d.", *counts, extra=fields(node=membership.id)
        )

    def _turn(self, stopping: Callable[[], bool]) -> float:
        if not self._membership.join():
            return _RETRY_SECONDS
        self._confirm_leftovers()
        self._keep_up()
        if self._membership.stands_by:
            self._outages.can_send(has_work=False)  # So that its heartbeat says whether it could.
            return _RETRY_SECONDS
        has_work = self._poller.has_work() or self._sender.awaits_user_code
        can_send = self._outages.can_send(has_work=has_work)
        if can_send:
            self._resender.keep_up()
        if has_work and not stopping():
            self._work(stopping, can_send=can_send)
        if not can_send:
            return 0 if self._poller.is_reconciling else _RETRY_SECONDS
        seconds = self._poller.seconds_to_wait()
        return min(seconds, _RETRY_SECONDS) if self._sender.awaits_user_code else seconds

    def _work(self, stopping: Callable[[], bool], *, can_send: bool) -> None:
        end = self._runtime.uptime() + _LONGEST_TURN_SECONDS
        try:
            while True:
                self._run_batch(can_send=can_send)
                is_over = stopping() or self._runtime.uptime() > end
                if is_over or not (can_send and self._sender.is_well):
                    return
                self._keep_up()
                if self._membership.stands_by or not self._poller.has_work():
                    return
        finally:
            self._wait_for_batches(leave=0)

    def _run_batch(self, *, can_send: bool) -> None:
        # Without a broker a node claims no tick, so that the others send it. It still defines its jobs.
        sizers = self._claimer.sizer, self._sender.sizer, self._confirm_sizer
        max_sends = min(sizer.size for sizer in sizers) if can_send else 0
        with self._poller.taking(max_sends) as names:
            rows = self._claimer.read(names)
            self._wait_for_batches(leave=BATCHES_IN_FLIGHT - 1)
            plan = self._claimer.decide(rows, max_sends)
            claim = self._claimer.claim(plan)
        if self._in_flight:
            self._in_flight[-1][0].done.wait()  # The broker takes one batch at a time, in order.
        sending = self._runtime.submit(
            "send", lambda: self._send(claim.batch, is_full=len(names) >= max_sends)
        )
        confirming = self._runtime.submit("confirm", lambda: self._confirm(sending.result()))
        self._in_flight.append((sending, confirming))
        if self._poller.plan_ahead(names, claim):
            self._maintenance.check_indexes_soon()

    def _send(self, batch: Batch, *, is_full: bool) -> Batch:
        # Python runs one thread at a time. If the loop gets its next claim out first, MongoDB works on that
        # while this batch's messages are made.
        if batch and is_full:
            self._runtime.sleep(len(batch) * _HEAD_START_SECONDS_PER_SEND)
        return self._sender.send(batch)

    def _confirm(self, batch: Batch) -> Refusals:
        """History first: as long as a send is on its row, some node will come back to it."""
        if not batch:
            return {}
        with self._confirm_sizer.timing(self._membership.clock.round_trip_ms) as timing:
            timing.count = len(batch)
            self._pools.after_sending(batch)
            refusals = History(self._db).write(batch, self._membership.id)
            confirmations = Confirmations(self._db)
            refusals |= confirmations.write(batch)
            if confirmations.missed_a_send:  # A purge takes the sends off the row.
                purge_again(self._db, [claimed.row.name for claimed in batch])
            return refusals

    def _confirm_leftovers(self) -> None:
        """In parts, since an overloaded MongoDB might never get through all of them in one call."""
        while part := self._unconfirmed[: self._confirm_sizer.size]:
            self._membership.warn_of_refusals(self._confirm(part))
            self._unconfirmed = self._unconfirmed[len(part) :]

    def _wait_for_batches(self, *, leave: int) -> None:
        failure = None
        while len(self._in_flight) > leave:
            sending, confirming = self._in_flight.popleft()
            if (error := confirming.error()) is None:
                self._membership.warn_of_refusals(confirming.result())
                continue
            failure = error
            if isinstance(error, StoreUnavailable):
                self._unconfirmed += sending.result()
        if failure is not None:
            raise failure

    def _keep_up(self) -> None:
        self._membership.keep_up()
        if not self._membership.stands_by:
            self._poller.keep_up()
            self._maintenance.start_due_tasks()
            self._housekeeping.start_if_due(is_reconciling=self._poller.is_reconciling)
