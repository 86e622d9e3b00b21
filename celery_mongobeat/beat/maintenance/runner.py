"""A node's work besides ticks. Each task runs on a thread of its own, and on one node of the cluster."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ...control.pause_expiry import has_ended_pauses, lift_ended_pauses
from ...control.remove_after import has_finished_jobs, remove_finished
from ...db.connection import Connection
from ...db.errors import StoreRefuses
from ...downstream.task import has_runs_to_pass_on, pass_runs_on
from ...errors import MongobeatError, StoreUnavailable
from ...log import fields, logger
from ...nodes.registry import Nodes
from ...runs.history import History
from ...runs.outcomes import Outcomes
from ...runtime import Future
from ...timing import ANNOUNCE_MS, MONITOR_MS, POLL_MS, SECOND_MS
from ..membership import Membership
from ..pacing import Every
from ..report import report_lost
from .monitoring import NodeMonitoring

_INDEX_CHECK_MS = 30 * SECOND_MS
_LOST_RUNS_PER_STEP = 50
_STEP_SECONDS = 1.0
_SHORTEST_HOLD_MS = 6 * SECOND_MS


class MaintenanceTask(NamedTuple):
    name: str
    every_ms: int
    #: Takes the store, the node's id and the time. It does a second or two of work at most, and returns
    #: whether there is more. Two nodes may overlap in it when one was frozen, so it must bear a repeat.
    step: Callable[[Connection, str, int], bool]
    #: Takes the store and the time. For a frequent task that is mostly idle, this read spares the claim.
    has_work: Callable[[Connection, int], bool] = lambda db, now: True


def _record_lost_runs(db: Connection, node: str, now: int) -> bool:
    # Over a slow link, a whole step would outlast this node's claim on the maintenance task.
    end = db.runtime.uptime() + _STEP_SECONDS
    runs, has_lost_any = History(db).lapsed(now, _LOST_RUNS_PER_STEP), False
    for run in runs:
        if Outcomes(db).lose(run):
            has_lost_any = True
            report_lost(run, node)
            if db.runtime.uptime() > end:
                return True
    return has_lost_any and len(runs) == _LOST_RUNS_PER_STEP


TASKS = [
    MaintenanceTask("lost-runs", 2 * SECOND_MS, _record_lost_runs),
    MaintenanceTask("pause-ends", POLL_MS, lift_ended_pauses, has_ended_pauses),
    MaintenanceTask("downstream", POLL_MS, pass_runs_on, has_runs_to_pass_on),
    MaintenanceTask("remove-finished", 2 * SECOND_MS, remove_finished, has_finished_jobs),
]


class Maintenance:
    def __init__(self, db: Connection, membership: Membership) -> None:
        self._db, self._membership = db, membership
        self._monitoring, self._schedule_hash_timer = (
            NodeMonitoring(db, membership),
            Every(db.runtime, ANNOUNCE_MS),
        )
        tasks = [*TASKS, MaintenanceTask("watch", MONITOR_MS, self._monitoring.look)]
        self._timers = {task: Every(db.runtime, task.every_ms) for task in tasks}
        self._index_timer = Every(db.runtime, _INDEX_CHECK_MS)
        self._running: dict[str, Future[None]] = {}
        self._complaints: set[str] = set()

    def check_indexes_soon(self) -> None:
        """The collections may have been dropped."""
        self._index_timer.hurry()

    def start_due_tasks(self) -> None:
        self._start("indexes", self._index_timer, self._build_indexes)
        self._start("schedule-hash", self._schedule_hash_timer, self._monitoring.publish_schedule_hash)
        # After an outage, workers that were cut off as well would look dead.
        if self._membership.trusts_silence:
            for task, timer in self._timers.items():
                self._start(task.name, timer, partial(self._do, task))

    def close(self) -> None:
        self._monitoring.close()

    def _start(self, name: str, timer: Every, work: Callable[[], None]) -> None:
        last = self._running.get(name)
        if (last is None or last.done.is_set()) and timer.is_due():
            self._running[name] = self._db.runtime.submit(name, work)

    def _do(self, task: MaintenanceTask) -> None:
        db, node, clock = self._db, self._membership.id, self._membership.clock
        hold_ms = max(2 * task.every_ms, _SHORTEST_HOLD_MS)
        try:
            if not task.has_work(db, clock.now()):
                return
            while Nodes(db).claim_task(task.name, node, clock.now(), hold_ms):
                now = clock.now()
                if not (self._membership.trusts_silence and task.step(db, node, now)):
                    return
        except Exception as error:
            # The loop logs an outage.
            if isinstance(error, StoreRefuses) or not isinstance(error, StoreUnavailable):
                self._complain(f"The maintenance task {task.name} failed", error)

    def _build_indexes(self) -> None:
        connection = self._db
        with suppress(MongobeatError):
            return connection.ensure_indexes()
        # The loop logs an outage. Only a server that answers, and refuses again, is news.
        with suppress(MongobeatError):
            connection.hello()
            try:
                connection.ensure_indexes()
            except MongobeatError as error:
                connection.hello()
                self._complain("Could not create the indexes", error)

    def _complain(self, what: str, error: Exception) -> None:
        if isinstance(error, StoreRefuses) and self._membership.problem:
            return  # The loop has named a graver cause. If this one outlasts it, the task meets it again.
        if what not in self._complaints:
            self._complaints.add(what)
            is_a_bug = not isinstance(error, MongobeatError)
            logger.warning("%s: %s", what, error, exc_info=is_a_bug, extra=fields(node=self._membership.id))
