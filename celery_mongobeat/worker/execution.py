"""One execution of a task's body, as MongoDB knows it: start mark, lease, heartbeats and outcome."""

import socket
import threading
import time
from collections.abc import Sequence
from typing import Any

from celery.exceptions import Ignore, Reject, Retry
from celery.utils.time import maybe_make_aware

from .. import signals
from ..errors import LeaseHeld, LeaseLost, StoreUnavailable
from ..facts import Attempt, Outcome
from ..log import fields, logger
from ..rows import Row
from ..schedules import from_ms
from ..store import Store
from ..store.work import Marked
from ..text import bounded, describe, printable
from .run import Run, uptime

_WATCH_SECONDS = 2.0  # How soon a holder learns that it was released or replaced.
_RETRY_SECONDS = 0.5
_FINISH_SECONDS = 3600


class PutOff(LeaseHeld):
    """The message has been published again, to start later."""


def worker_name(request: Any) -> str:
    return str(getattr(request, "hostname", None) or socket.gethostname())


class Execution:
    """Without `mark` it is only a lease, whose outcome the guard around it records."""

    def __init__(self, store: Store, attempt: Attempt, length: int) -> None:
        self.attempt, self.length = attempt, length
        self.run: Run | None = None
        self.inner: Run | None = None  # A lease that the task took on this job by itself.
        self._store = store
        self._started: int | None = None
        self._began = uptime()
        self._asked_for_lease = False
        self._renewed = 0.0
        self._done = threading.Event()
        self._extra = fields(attempt.job, attempt.tick)

    def mark(self, **how: Any) -> Marked:
        marked = self._store.work.start(self.attempt, self.length, **how)
        if marked.record.attempt == self.attempt.id:
            self._started = marked.record.started
        return marked

    def acquire(
        self,
        length: int | None,
        max_hold: int | None,
        *,
        earlier: Sequence[str] = (),
        replaceable: bool = False,
    ) -> Row:
        """Sets `run` if the lease was free. What is not given comes from the job's row."""
        attempt, asked, self._asked_for_lease = self.attempt, uptime(), True
        row, token = self._store.work.acquire(
            attempt, length, self.length, earlier=earlier, replaceable=replaceable
        )
        if row.unreadable:
            raise StoreUnavailable(row.error)
        if row.lease is None or row.lease.holder != attempt.id:
            self._asked_for_lease = False
            return row
        self.length, self._renewed = row.lease.until - row.lease.since, asked
        max_hold = max_hold or (row.definition.max_hold if row.definition else None)
        limit = asked + max_hold / 1000 if max_hold else float("inf")
        self.run = Run(
            attempt.job, token, attempt.tick, expires=self._expiry(asked), limit=limit, on_abort=self._lost
        )
        return row

    def begin(self) -> None:
        self._began = uptime()
        # Apart, so that a slow write of the mark never makes a renewal late.
        for needed, target in ((self.run, self._keep_lease), (self._started, self._keep_mark)):
            if needed is not None:
                threading.Thread(target=target, name="mongobeat-heartbeat", daemon=True).start()

    def end(self, result: object, error: BaseException | None, *, keeps_place: bool) -> None:
        """Record how the body ended, release the lease, and tell the signals."""
        run = self.run or self.inner
        lost = run._error() if run is not None and run.aborted else None
        outcome = _outcome(error, lost, self.length if keeps_place else None)
        self.finish(outcome._replace(duration=round((uptime() - self._began) * 1000)))
        if self._started is None:
            return
        if outcome.status == "ok":
            signals.run_succeeded.send(**self._about(), result=result)
        elif outcome.status in ("error", "aborted"):
            signals.run_failed.send(**self._about(), error=error or lost)

    def finish(self, outcome: Outcome | None) -> None:
        self._done.set()
        if self.run is not None:  # Whoever kept the object must not take it for a held lease.
            self.run._on_abort = lambda reason: None
            self.run._abort("it was released")
        outcome = outcome if self._started is not None else None
        if (outcome is not None or self._asked_for_lease) and not self._write_end(outcome):
            # The task's own result must not wait for MongoDB, nor be replaced by this error.
            logger.warning(
                "MongoDB is unavailable: the end of %r is recorded later.",
                self.attempt.job,
                extra=self._extra,
            )
            threading.Thread(target=self._write_end_later, args=(outcome,), daemon=True).start()

    def _write_end(self, outcome: Outcome | None) -> bool:
        try:
            self._store.work.finish(self.attempt, self._started or 0, outcome, self.attempt.id)
        except StoreUnavailable:
            return False
        return True

    def _write_end_later(self, outcome: Outcome | None) -> None:
        end = uptime() + _FINISH_SECONDS
        while uptime() < end and not self._write_end(outcome):
            time.sleep(_RETRY_SECONDS)

    def _expiry(self, asked: float) -> float:
        # Counted from before the request, so it is earlier than the server's. The rest is for clock drift.
        return asked + self.length * 0.98 / 1000 - 0.002

    def _keep_lease(self) -> None:
        run, third = self.run, self.length / 3000
        assert run is not None
        pause = 0.0
        while True:
            soonest = min(self._renewed + third, run._limit, uptime() + _WATCH_SECONDS) - uptime()
            if self._done.wait(max(soonest, pause)) or run.aborted:
                return
            asked, pause = uptime(), 0.0
            try:
                if asked < self._renewed + third:
                    held = self._store.work.still_holds(self.attempt)
                elif held := self._store.work.renew(self.attempt, self.length):
                    self._renewed = asked
                    run._extend(self._expiry(asked))
            except StoreUnavailable:
                pause = min(_RETRY_SECONDS, third / 3)
                continue
            if not held and not self._done.is_set():
                run._abort("it was released, replaced or deleted")

    def _keep_mark(self) -> None:
        pause = self.length / 3000
        while not self._done.wait(pause):
            try:
                self._store.work.beat(self.attempt, self.length)
                pause = self.length / 3000
            except StoreUnavailable:
                pause = min(_RETRY_SECONDS, self.length / 3000)

    def _lost(self, reason: str) -> None:
        logger.warning(
            "The run of %r is aborted: %s.", self.attempt.job, printable(reason), extra=self._extra
        )
        signals.lease_lost.send(**self._about(), reason=reason)

    def _about(self) -> dict[str, object]:
        attempt = self.attempt
        tick = None if attempt.tick is None else from_ms(attempt.tick)
        return {"sender": attempt.job, "job": attempt.job, "tick": tick, "task_id": attempt.task_id}


def _outcome(error: BaseException | None, lost: LeaseLost | None, place_for: int | None) -> Outcome:
    if isinstance(error, Retry):
        wait = round(_seconds_until(error.when) * 1000)
        cause = describe(error.exc) if isinstance(error.exc, BaseException) else None
        return Outcome("retrying", error=cause, place_for=None if place_for is None else place_for + wait)
    if isinstance(error, PutOff) or (isinstance(error, Reject) and error.requeue):
        return Outcome("sent", reason="it is queued again", place_for=place_for)
    if isinstance(error, LeaseHeld):
        return Outcome("skipped", reason=bounded(str(error)))
    if isinstance(error, LeaseLost) or (lost and (error is None or isinstance(error, Ignore))):
        return Outcome("aborted", error=describe(lost or error or LeaseLost()))
    if error is None or isinstance(error, Ignore):  # `replace()` ends in Ignore, and is no skip.
        return Outcome("ok")
    return Outcome("error", error=describe(error))


def _seconds_until(when: Any) -> float:
    if hasattr(when, "timestamp"):
        return max(0.0, float(maybe_make_aware(when).timestamp()) - time.time())
    return max(0.0, float(when)) if isinstance(when, int | float) else 0.0
