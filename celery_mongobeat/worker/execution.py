"""One attempt at a run, as MongoDB knows it: start mark, lease, heartbeats and outcome."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Self

from celery.exceptions import SoftTimeLimitExceeded

from .. import signals
from ..db.errors import StoreRefuses
from ..errors import LeaseLost, StoreUnavailable
from ..jobs.secrets import SecretArguments
from ..log import fields, logger
from ..runs.leases import Leases
from ..runs.records import Attempt, LeaseAnswer, Mark, Outcome
from ..runs.start_marks import StartMarks
from ..runs.workflows.state import REACHED_MAX_HOLD
from ..schedules import from_ms
from ..states import FAILED_RUNS, Overlap, RunStatus
from ..text import describe, printable
from ..ticks.headers import TickHeaders
from ..timing import HEARTBEAT_RETRY_MS, LATE_OUTCOME_MS
from .broadcast import own_run
from .endings import outcome_of
from .heartbeats import keep_lease, keep_mark, own_deadline
from .lease_handle import Run
from .pool_slot import hold_slot
from .received import ReceivedMessage
from .worker import Worker

_TIME_TO_COME_BACK_MS = 5000  # For a message that was put off, after its countdown.
_TIME_TO_CONNECT_SECONDS = 1.0  # With less, a new connection might never be made.


class Execution:
    """Only an attempt that has won the start mark records an outcome. Any attempt may hold a lease."""

    def __init__(self, worker: Worker, attempt: Attempt, length_ms: int) -> None:
        self.worker, self.attempt, self.length_ms = worker, attempt, length_ms
        self.overlap: str = Overlap.ALLOW
        self.run: Run | None = None
        self.slot: Run | None = None  # In the job's pool.
        self.inner: Run | None = None  # A lease that the task took on this job by itself.
        self.flag: Run | None = None  # The run's abort flag. With a lease, it is `run`.
        #: Leases that the task holds on this job by itself. They are aborted with the run.
        self.joined: list[Run] = []
        self.max_hold_ms: int | None = None
        self.secrets = SecretArguments()
        self._marks = StartMarks(worker.db)
        self._news: RunStatus | None = None  # What the signals are to tell of the run.
        self._db, self._runtime = worker.db, worker.runtime
        self._recipient: str | None = None
        self._time_limits: Sequence[float] = ()  # The uptimes at which Celery's limits strike.
        self._started: int | None = None  # By MongoDB's clock, once the mark is this attempt's.
        self._marked_at = self._began_at = self._runtime.uptime()
        self._has_asked = self._is_purged = self._may_hold_lease = False
        self._end_of_body: tuple[int, LeaseLost | None] | None = None
        self._lease_done, self._mark_done = self._runtime.event(), self._runtime.event()
        self._extra = fields(attempt.job_name, attempt.tick)

    @classmethod
    def for_guard(
        cls, worker: Worker, received: ReceivedMessage, headers: TickHeaders, arrived: float
    ) -> Self:
        attempt = received.attempt(worker.runtime, headers.job_name, headers.run_id)
        execution = cls(worker, attempt, headers.lease_ms or worker.db.settings.lease_ms)
        execution.overlap, execution._recipient = headers.overlap, received.recipient
        execution.max_hold_ms = headers.max_hold_ms
        execution._time_limits = [arrived + limit for limit in received.time_limits_seconds]
        return execution

    @property
    def is_over(self) -> bool:
        return self._mark_done.is_set()

    @property
    def abort_reason(self) -> str | None:
        return self.flag._reason if self.flag is not None and self.flag.aborted else None

    def patience_seconds(self, at_least: float = 0.001) -> float:
        """How long to wait for MongoDB. The wait counts against the task's time limits."""
        now = self._runtime.uptime()
        shares = [max((limit - now) / 4, at_least) for limit in self._time_limits if limit > now]
        return min([self._db.timeout_seconds, *shares])

    # Before the body.

    def mark(self, *, once: bool = True, earlier: Sequence[str] = (), take_lapsed: bool = False) -> Mark:
        asked, db, self._has_asked = self._runtime.uptime(), self._db, True
        with db.call(self.patience_seconds(_TIME_TO_CONNECT_SECONDS)):
            self.attempt, self.overlap = own_run(db, self.attempt, self.overlap, self._recipient)
            self._recipient = None  # A second call must not derive another id from the derived one.
            mark = self._marks.mark(
                self.attempt, self.length_ms, once=once, earlier=earlier, take_lapsed=take_lapsed
            )
        if mark.record.attempt == self.attempt.id:
            self._started, self._marked_at = mark.record.started, asked
            self.attempt = self.attempt._replace(sent_at=mark.record.at)
        return mark

    def is_cancelled(self, cancels: int) -> bool:
        with self._db.call(self.patience_seconds(_TIME_TO_CONNECT_SECONDS)):
            return self._marks.is_cancelled(self.attempt, cancels)

    def acquire(
        self,
        length_ms: int | None,
        max_hold_ms: int | None,
        *,
        earlier: Sequence[str] = (),
        replaceable: bool = False,
        resumes: bool = False,
    ) -> LeaseAnswer:
        """Sets `run`, and renews it, if the lease was free. What is not given comes from the job's row."""
        attempt, db, asked = self.attempt, self._db, self._runtime.uptime()
        self.length_ms, self._may_hold_lease = length_ms or self.length_ms, True
        waits = self.overlap == Overlap.WAIT
        with db.call(self.patience_seconds(_TIME_TO_CONNECT_SECONDS)):
            answer = Leases(db).acquire(
                attempt,
                length_ms,
                self.length_ms,
                earlier=earlier,
                replaceable=replaceable,
                waits=waits,
                resumes=resumes,
            )
        self._is_purged = answer.is_purged
        if answer.lease is None or not answer.is_held_by(attempt):
            self._may_hold_lease = False
            return answer
        self.length_ms = answer.lease.until - answer.lease.since
        expires, max_hold_ms = own_deadline(asked, self.length_ms), max_hold_ms or answer.max_hold_ms
        if self._runtime.uptime() >= expires:
            raise StoreUnavailable("MongoDB is unavailable: it took longer to answer than the lease lasts")
        self.max_hold_ms = max_hold_ms
        self.run = self.flag = Run(
            attempt.job_name,
            answer.token,
            attempt.tick,
            runtime=self._runtime,
            expires=expires,
            limit=asked + max_hold_ms / 1000 if max_hold_ms else float("inf"),
            on_abort=self._announce_abort,
        )
        leases = Leases(db)
        renew, still_holds = (
            partial(leases.renew, attempt, self.length_ms),
            partial(leases.still_holds, attempt),
        )
        keep = partial(keep_lease, self.run, self.length_ms, asked, self._lease_done, renew, still_holds)
        self._runtime.spawn("lease", keep)
        return answer

    def hold_slot(self, back_in_seconds: float) -> bool:
        """Whether the run may start as far as its pool goes. If not, it keeps its place until it is back."""
        if (attempt := self._pool_attempt) is None or attempt.pool is None:
            return True
        waits_for_ms = round(back_in_seconds * 1000) + _TIME_TO_COME_BACK_MS
        with self._db.call(self.patience_seconds(_TIME_TO_CONNECT_SECONDS)):
            self.slot = hold_slot(self._db, attempt, self.length_ms, waits_for_ms, self._mark_done)
        if self.run is not None:
            self.run._slot = self.slot
        return self.slot is not None

    @property
    def _pool_attempt(self) -> Attempt | None:
        return self.attempt

    def withdraw_mark_later(self) -> None:
        """Its request got no answer, and may be applied yet. Without heartbeats, the run would seem lost."""

        def withdraw() -> None:
            if self.worker.outage.is_on:  # A server that has stood still must get to the mark first.
                raise StoreUnavailable("MongoDB is unavailable")
            self._marks.withdraw(self.attempt)

        if self._has_asked:
            self.worker.late_writes.add(withdraw, LATE_OUTCOME_MS / 1000)

    def begin(self) -> None:
        self._began_at = self._runtime.uptime()
        if self._is_purged:  # The end of a run that holds a lease would not find that out.
            self._write(partial(self.worker.outcomes.erase_if_purged, self.attempt), LATE_OUTCOME_MS)
        if self.flag is None and self.max_hold_ms:
            limit = self._began_at + self.max_hold_ms / 1000
            job, tick = self.attempt.job_name, self.attempt.tick
            self.flag = Run(job, 0, tick, runtime=self._runtime, limit=limit, on_abort=self._announce_abort)
        if self._started is not None:
            self._runtime.spawn("mark", self._keep_mark)

    # During the body.

    def _keep_mark(self) -> None:
        """At `max_hold` the run is aborted and its job is failing, though the task may hang on for ever."""
        flag, heartbeat = self.flag, partial(self._marks.heartbeat, self.attempt, self.length_ms)
        limit = float("inf") if flag is None else flag._limit
        if not keep_mark(self._runtime, self.length_ms, limit, self._mark_done, heartbeat):
            return
        while flag is not None and flag.aborted and self._end_of_body is None:
            with suppress(StoreUnavailable):
                self.worker.outcomes.abort(self.attempt, self._started or 0, describe(flag._error()))
                return
            if self._mark_done.wait(HEARTBEAT_RETRY_MS / 1000):
                return

    # After the body.

    def note_end_of_body(self) -> tuple[int, LeaseLost | None]:
        """How long the body took, and whether it was aborted. What happens later changes neither."""
        if self._end_of_body is None:
            lost = next((run._error() for run in (self.flag, self.inner) if run and run.aborted), None)
            self._end_of_body = self._ms_since(self._began_at), lost
        return self._end_of_body

    def end(self, result: object, error: BaseException | None) -> None:
        """Record how the run ended, release the lease, and tell the signals."""
        duration_ms, lost = self.note_end_of_body()
        outcome = self.outcome_of(error, lost)
        self._news = None if self._started is None else outcome.status
        try:
            self.finish(outcome._replace(duration_ms=duration_ms))
        finally:
            if self._news == RunStatus.OK:
                signals.run_succeeded.send(**self._about(), result=result)
            elif self._news in FAILED_RUNS and outcome.status in FAILED_RUNS:
                cause = (lost or error) if outcome.status == RunStatus.ABORTED else error
                signals.run_failed.send(**self._about(), error=cause or RuntimeError(outcome.error))

    def outcome_of(self, error: BaseException | None, lost: LeaseLost | None) -> Outcome:
        outcome = outcome_of(
            error,
            lost,
            reserve_for_ms=self._reserve_for_ms,
            acks_late=self.attempt.acks_late,
            now=self._runtime.wall_clock(),
            hide=self.secrets.hide,
        )
        if lost and outcome.status == RunStatus.ERROR and self.abort_reason == REACHED_MAX_HOLD:
            return outcome._replace(status=RunStatus.ABORTED, error=describe(lost))  # As its record says.
        return outcome

    @property
    def _reserve_for_ms(self) -> int | None:
        return None if self.overlap == Overlap.ALLOW and not self.slot else self.length_ms

    def end_task(self, result: object, error: BaseException | None) -> None:
        """Like `end`, for a task whose body is over: a soft time limit may only make its record late."""
        with suppress(SoftTimeLimitExceeded):
            self.end(result, error)

    def give_up(self, reason: str) -> None:
        """Record as aborted a run that was between two attempts."""
        self._announce_abort(reason)
        self.end(None, LeaseLost(reason))

    def finish(self, outcome: Outcome | None) -> None:
        """Stop both threads, record the outcome if there is one, and release the lease."""
        self._mark_done.set()
        if outcome is None or self._started is None:
            self.release()
            return
        self._stop_holding()
        ended = self._started + 1 + self._ms_since(self._marked_at)
        self._write(
            partial(self.worker.outcomes.finish, self.attempt, self._started, ended, outcome), LATE_OUTCOME_MS
        )

    def release(self) -> None:
        if self._stop_holding():  # Once the lease has run out, there is nothing left to release.
            self._write(partial(self.worker.outcomes.release, self.attempt), self.length_ms)

    def _stop_holding(self) -> bool:
        """Returns whether MongoDB may have the attempt down as the holder."""
        self._lease_done.set()
        if self.run is not None:  # Whoever kept the object must not take it for a held lease.
            self.run._on_abort = lambda reason: None
            self.run._abort("it was released")
        may_hold, self._may_hold_lease = self._may_hold_lease, False
        return may_hold

    def _write(self, write: Callable[[], None], repeat_for_ms: int, *, in_parts: bool = False) -> None:
        """The task's own result must not wait long for MongoDB, nor be replaced by its error.

        A write `in_parts` is many calls, and ends at the first that fails. Each has its own time limit.
        """
        try:
            with (
                nullcontext()
                if in_parts and not self._time_limits
                else self._db.call(self.patience_seconds())
            ):
                write()
        except BaseException as error:
            is_queued = self.worker.late_writes.add(write, repeat_for_ms / 1000)
            fate = "is recorded later" if is_queued else "is not recorded, as too many are waiting"
            cause = str(error) if isinstance(error, StoreRefuses) else "MongoDB is unavailable"
            is_news = self.worker.outage.refusals.is_news(error) or not is_queued
            log = logger.warning if is_news else logger.debug
            log("%s: the end of %r %s.", cause, self.attempt.job_name, fate, extra=self._extra)
            if not isinstance(error, StoreUnavailable):
                raise

    def _ms_since(self, uptime: float) -> int:
        return round((self._runtime.uptime() - uptime) * 1000)

    def _announce_abort(self, reason: str) -> None:
        if joined := list(self.joined):  # Each of these announces it.
            for run in joined:
                run._abort(reason)
            return
        logger.warning(
            "The run of %r is aborted: %s.", self.attempt.job_name, printable(reason), extra=self._extra
        )
        signals.lease_lost.send(**self._about(), reason=reason)

    def _about(self) -> dict[str, object]:
        attempt = self.attempt
        tick = None if attempt.tick is None else from_ms(attempt.tick)
        return {"sender": attempt.job_name, "job": attempt.job_name, "tick": tick, "task_id": attempt.task_id}
