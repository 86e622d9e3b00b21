"""Puts the runs that a broker has lost back on their jobs' rows, where any node takes them over."""

from collections import defaultdict

from ...db.connection import Connection
from ...errors import StoreUnavailable
from ...log import fields, logger
from ...nodes.registry import Nodes
from ...runtime import Future
from ...states import SendStatus
from ...ticks.claims import Claims, Swap
from ...ticks.reading import Rows
from ...ticks.rows import Row
from ...timing import LOSS_KEPT_MS, MINUTE_MS, SECOND_MS
from ..membership import Membership
from ..pacing import Every
from ..publish import Publisher
from ..user_code.calls import UserCode
from .detector import LossDetector
from .plan import Loss, LostRun, plan
from .queries import BrokerRecords, LostRuns

_CLAIM_MS = 30 * SECOND_MS
_ROWS_PER_READ = 50
_BUSY_ROW_SECONDS = 0.5
_BUSY_ROW_ROUNDS = 100
#: A search reads every row. So it is repeated only this often, unless the workers have changed.
_SEARCH_MS = 5 * MINUTE_MS
_RETRY_MS = 2 * SECOND_MS


class Resender:
    """The loop calls `keep_up`. The search has a thread of its own, on one node at a time."""

    def __init__(
        self, db: Connection, membership: Membership, user_code: UserCode, publisher: Publisher
    ) -> None:
        self._db, self._membership, self._user_code = db, membership, user_code
        self._records, self._lost = BrokerRecords(db, publisher.identity), LostRuns(db)
        self._detector = LossDetector(self._records, publisher, membership, db.runtime)
        self._search: Future[bool] | None = None
        self._searched_with: object = None
        self._again, self._retry = Every(db.runtime, _SEARCH_MS), Every(db.runtime, _RETRY_MS)

    def keep_up(self) -> None:
        """While the broker takes writes."""
        if not self._user_code.guarded:
            return
        if self._search is not None and self._search.done.is_set():
            search, self._search = self._search, None
            self._detector.read_again()
            if not search.result():
                self._searched_with = None
        self._detector.keep_up()
        losses, coverage = self._detector.losses, self._membership.workers.coverage
        if self._search is not None or not (losses and coverage.live):
            return
        if self._membership.may_have_0_1_0:
            return  # Such a node would take the send, find `sent` in history, and publish nothing.
        circumstances = losses[-1].at, coverage.live, coverage.shared
        if (circumstances != self._searched_with or self._again.is_due()) and self._retry.is_due():
            self._searched_with = circumstances
            self._search = self._db.runtime.submit("resend", lambda: self._deal_with(losses))

    def _deal_with(self, losses: tuple[Loss, ...]) -> bool:
        """Returns False if the search has to be made again soon."""
        try:
            for loss in losses:
                is_over = self._membership.clock.now() - loss.at > LOSS_KEPT_MS
                if (is_done := is_over or self._search_jobs(loss)) is None:
                    return False
                if is_done:
                    self._records.end_loss(loss)
        except StoreUnavailable:
            return False
        return True

    def _search_jobs(self, loss: Loss) -> bool | None:
        """False if some runs wait for a guarded worker. None if this node has not finished the search."""
        busy: list[str] = []
        waiting: set[str] = set()
        for page in self._lost.suspect_jobs(loss):
            for start in range(0, len(page) + 1, _ROWS_PER_READ):
                if not self._is_this_nodes_turn():
                    return None
                busy += self._resend(page[start : start + _ROWS_PER_READ], loss, waiting)
        for _ in range(_BUSY_ROW_ROUNDS):
            if not busy:
                return not waiting
            self._db.runtime.sleep(_BUSY_ROW_SECONDS)
            busy = self._resend(busy[:_ROWS_PER_READ], loss, waiting) + busy[_ROWS_PER_READ:]
        return None

    def _is_this_nodes_turn(self) -> bool:
        membership = self._membership
        return Nodes(self._db).claim_task(
            self._records.name, membership.id, membership.clock.now(), _CLAIM_MS
        )

    def _resend(self, names: list[str], loss: Loss, waiting: set[str]) -> list[str]:
        """Returns the jobs whose rows were busy, and adds to `waiting` those without a guarded worker."""
        busy, declared = [], self._membership.declared
        for row in Rows(self._db).read(names).values():
            if not row.is_job or row.definition is None or row.unreadable:
                continue
            since = loss.covers_since(self._user_code.queues.of(row, declared))
            if not (lost := self._lost.of_job(row.name, since, loss)):
                continue
            if not self._membership.workers.drop_copies(row, declared):
                waiting.add(row.name)
            elif not self._put_back(row, lost, loss):
                busy.append(row.name)
        return busy

    def _put_back(self, row: Row, lost: list[LostRun], loss: Loss) -> bool:
        now, has_later_send = self._membership.clock.now(), self._lost.has_later_send(row.name, loss)
        deadline_ms, extra = self._db.settings.cron_deadline_ms, fields(row.name, node=self._membership.id)
        decision = plan(row, lost, now, has_later_send=has_later_send, cron_deadline_ms=deadline_ms)
        if decision.again:
            if Claims(self._db).swap([(row, decision.row)], now, guarded=True) != [Swap.WON]:
                return False
            self._lost.note_resent(decision.again, now)
            logger.warning("Sending %d lost runs of %r again.", len(decision.again), row.name, extra=extra)
        alike: dict[tuple[SendStatus, str], list[LostRun]] = defaultdict(list)
        for run, status, reason in decision.dropped:
            alike[status, reason].append(run)
        for (status, reason), runs in alike.items():
            self._lost.note_dropped(row.name, runs, status, reason)
            logger.warning("Not sending %d runs of %r again: %s.", len(runs), row.name, reason, extra=extra)
        return decision.is_finished
