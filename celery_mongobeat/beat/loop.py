"""One node's loop: read, decide, claim, send, confirm."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from celery.beat import logger as beat_logger

from ..errors import StoreUnavailable
from ..log import fields, logger
from ..model.declared import Declared, is_guarded, roster_of
from ..model.plan import MAX_PACE
from ..store import Store
from .agenda import Agenda
from .audit import Audit
from .broker import Broker
from .claimer import Claimed, Claimer
from .clock import ServerClock
from .outage import Outage
from .peers import Peers
from .report import report_ticks
from .sender import Job, Sender
from .upkeep import Every, Upkeep

#: Two batches are in flight at most, which bounds what a crash can leave unconfirmed.
MAX_BATCH = 250
_FIRST_BATCH = 50
_BATCH_SECONDS = 0.5  # A batch is sized to be published in this time, well within its ownership.
_TURN_SECONDS = 5.0  # The end of a turn drains the two batches, so it should be rare.
_POLL_SECONDS = 0.5
_RETRY_SECONDS = 0.25
_LOOKAHEAD = 1500
_PAGE = 5000
_AUDIT_BATCH = 1000
_IGNORE = 2000


class Loop:
    def __init__(self, app: Any, store: Store, apply_entry: Callable[..., None]) -> None:
        guarded = is_guarded(app)
        self._store, self._namespace = store, store.connection.namespace
        self._clock = ServerClock()
        self._peers = Peers(app, store, self._clock, guarded=guarded)
        self._node = node = self._peers.id
        self._broker = Broker(app, node)
        self._claimer = Claimer(app, store, self._clock, self._peers, guarded=guarded)
        self._sender = Sender(
            app, apply_entry, self._broker, self._clock, node=node, namespace=self._namespace, guarded=guarded
        )
        self._agenda, self._audit = Agenda(), Audit([])
        self._upkeep, self._poll = Upkeep(store, node), Every(_POLL_SECONDS)
        self._outage = Outage("MongoDB", node)
        self._helper = ThreadPoolExecutor(1, "mongobeat-claims", app.set_current)
        self._finished: list[Job] = []  # Not confirmed yet. Nothing more is claimed until they are.
        self._ignored: dict[str, int] = {}
        self._signature: object = None
        self._more_pages = False
        self._batch = _FIRST_BATCH
        beat_logger.addFilter(self._sender)
        logger.info("Node %s joins namespace %r.", node, self._namespace, extra=fields(node=node))

    def declare(self, jobs: Mapping[str, Declared]) -> None:
        self._claimer.declared, self._audit = jobs, Audit(list(jobs))
        self._peers.declare(roster_of(jobs))

    def turn(self, stopping: Callable[[], bool]) -> float:
        """Send what is due. Returns the seconds to sleep."""
        try:
            self._keep_up()
            has_work = self._is_due() or self._audit.is_due()
            can_send = not (has_work or self._broker.problem) or self._broker.ready()
            self._peers.show_outage(self._broker.problem)
            if has_work and can_send and not stopping():
                self._work(stopping)
            elif not can_send:
                self._finish(self._claim([], room=0))  # Definitions need no broker.
                self._confirm()
        except StoreUnavailable as error:
            self._outage.begin(error)
            self._peers.lost_touch()
            return _RETRY_SECONDS
        if self._outage.active:
            self._upkeep.collection_may_be_gone()
        self._outage.end()
        if self._audit.running:
            return 0
        if not can_send:
            return _RETRY_SECONDS
        soonest = self._agenda.next_time()
        wait = _POLL_SECONDS if soonest is None else (soonest - self._clock.exact()) / 1000
        return max(0, min(wait, self._poll.left()))

    def close(self) -> None:
        self._helper.shutdown()
        beat_logger.removeFilter(self._sender)
        if self._finished or not self._outage.active:
            with suppress(StoreUnavailable):
                self._confirm()
                self._store.nodes.leave(self._node)
        self._broker.reset()
        self._store.connection.close()
        counts = self._node, self._claimer.won, self._claimer.lost
        logger.info("Node %s leaves. It won %d claims and lost %d.", *counts, extra=fields(node=self._node))

    def _work(self, stopping: Callable[[], bool]) -> None:
        end = time.monotonic() + _TURN_SECONDS
        jobs = self._claim_due()
        while jobs and self._is_due() and self._broker.producer and time.monotonic() < end and not stopping():
            # In a burst, MongoDB confirms the last batch and claims the next while this one is published.
            # Until the result is in, this thread touches nothing but the broker.
            following = self._helper.submit(self._next_batch)
            sent = self._send(jobs)
            try:
                jobs = following.result()
            finally:
                self._finished += sent
        self._finish(jobs)
        self._confirm()

    def _next_batch(self) -> list[Job]:
        self._keep_up()
        return self._claim_due()

    def _keep_up(self) -> None:
        self._confirm()
        peers = self._peers
        peers.keep_up()
        if (signature := peers.signature()) != self._signature:
            if self._signature is not None:
                self._audit.request()
            self._signature = signature
        others = [node.id for node in peers.live if node.id != self._node]
        self._agenda.share(sum(other < self._node for other in others), len(others) + 1)
        self._upkeep.run(self._clock.now(), settled=peers.settled)
        if self._more_pages and not self._is_due():
            self._poll.hurry()
        if self._poll.is_due():
            self._find_due_rows()

    def _find_due_rows(self) -> None:
        now, locks = self._clock.now(), self._store.locks
        self._ignored = {name: until for name, until in self._ignored.items() if until > now}
        limit = _PAGE + len(self._ignored)  # Rows that this node cannot serve must not crowd out the rest.
        self._agenda.unfinished(name for name in locks.unfinished(now, limit) if name not in self._ignored)
        if self._more_pages and self._agenda.share_left > 2 * MAX_BATCH:
            return  # The index would give the same rows again.
        page = locks.waking(now + _LOOKAHEAD, limit)
        self._more_pages = len(page) == limit and page[-1].at <= now
        self._agenda.found(waking for waking in page if waking.name not in self._ignored)

    def _is_due(self) -> bool:
        soonest = self._agenda.next_time()
        return soonest is not None and soonest <= self._clock.now()

    def _claim_due(self) -> list[Job]:
        return self._claim(self._agenda.take(self._clock.now(), self._batch), room=self._batch)

    def _claim(self, due: list[str], *, room: int) -> list[Job]:
        in_pass = self._audit.running
        names = due + self._audit.take(_FIRST_BATCH if due else _AUDIT_BATCH)
        if not names:
            return []
        try:
            claimed = self._claimer.claim(names, room)
        except StoreUnavailable:
            for name in names:
                self._agenda.set(name, 0, 0)
            raise
        self._plan_ahead(claimed, in_pass=in_pass)
        return claimed.jobs

    def _plan_ahead(self, claimed: Claimed, *, in_pass: bool) -> None:
        declared, agenda = self._claimer.declared, self._agenda
        soon = self._clock.now() + _LOOKAHEAD + 500
        for timer in claimed.timers:
            # The index brings a stored job back, but only after all that were due before it. So frequent
            # ones keep a timer too, as far as there is room.
            frequent = timer.pace < MAX_PACE and agenda.timers < len(declared) + _PAGE
            if timer.name in declared or timer.at < soon or frequent:
                agenda.set(timer.name, timer.at, timer.pace)
        self._ignored.update(dict.fromkeys(claimed.foreign, self._clock.now() + _IGNORE))
        if claimed.row_missing and not in_pass:
            logger.warning(
                "The row of a declared job was deleted. It starts afresh.", extra=fields(node=self._node)
            )
            self._audit.request()
            self._upkeep.collection_may_be_gone()

    def _finish(self, jobs: list[Job]) -> None:
        self._finished += self._send(jobs)

    def _send(self, jobs: list[Job]) -> list[Job]:
        sends = [job for job in jobs if job.item.kind == "send"]
        done = [job for job in jobs if job.item.kind != "send"]
        # Whoever published a tick that is found to be sent has told the signal already.
        report_ticks((job for job in done if job.item.kind != "sent"), self._namespace, self._node)
        if sends:
            began = time.monotonic()
            results = self._sender.send(sends, self._claimer.declared)
            report_ticks(results, self._namespace, self._node)  # A slow receiver slows the sends too.
            each = (time.monotonic() - began) / max(1, sum(job.item.kind != "send" for job in results))
            if len(sends) >= min(self._batch, 10) or each * len(sends) > _BATCH_SECONDS:
                self._batch = max(1, min(MAX_BATCH, int(_BATCH_SECONDS / max(each, 1e-6))))
            else:
                self._batch = max(self._batch, min(_FIRST_BATCH, 2 * self._batch))
            done += results
        return done

    def _confirm(self) -> None:
        self._claimer.confirm(self._finished)
        self._finished = []
