"""A node's work besides ticks. Each task runs on a thread of its own, and on one node of the cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from ...control.pause_expiry import lift_ended_pauses
from ...control.queries import ControlQueries
from ...control.remove_after import remove_finished
from ...db.connection import Connection
from ...db.errors import StoreRefuses
from ...db.layout import LOCKS, RUNS
from ...downstream.task import pass_runs_on, signs_of_work
from ...errors import MongobeatError, StoreUnavailable
from ...log import fields, logger
from ...nodes.registry import Nodes
from ...runs.history import History
from ...runs.outcomes import Outcomes
from ...runs.workflows.maintenance import look_after_workflows, workflows_due
from ...runtime import Future
from ...timing import ANNOUNCE_MS, MONITOR_MS, POLL_MS, SECOND_MS, WORKFLOW_LOOK_MS
from ..membership import Membership
from ..pacing import Every
from ..report import report_lost
from .monitoring import NodeMonitoring
from .probe import Sign, with_work

_INDEX_CHECK_MS = 30 * SECOND_MS
#: How often a node asks for work. It asks at each poll while `_signs_for_haste` finds something.
_PROBE_MS = SECOND_MS
_HASTE = "haste"
_LOST_RUNS_PER_STEP = 50
_STEP_SECONDS = 1.0


class MaintenanceTask(NamedTuple):
    name: str
    every_ms: int
    #: Takes the store, the node's id and the time. It does a second or two of work at most, and returns
    #: whether there is more. Two nodes may overlap in it when one was frozen, so it must bear a repeat.
    step: Callable[[Connection, str, int], bool]
    #: Takes the store and the time. The task is claimed only if one of these finds a document,
    signs: Callable[[Connection, int], Sequence[Sign]]
    #: or if this says so.
    has_other_work: Callable[[int], bool] = lambda now: False
    #: How long a dead node keeps the task from the others, at least.
    shortest_hold_ms: int = 6 * SECOND_MS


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
    MaintenanceTask(
        "lost-runs", 2 * SECOND_MS, _record_lost_runs, lambda db, now: [(RUNS, History(db).lapsed_by(now))]
    ),
    MaintenanceTask(
        "pause-ends",
        POLL_MS,
        lift_ended_pauses,
        lambda db, now: [(LOCKS, ControlQueries(db).pause_ends_by(now))],
    ),
    MaintenanceTask(
        "workflows",
        WORKFLOW_LOOK_MS // 2,
        look_after_workflows,
        lambda db, now: [(RUNS, workflows_due(db, now))],
    ),
    MaintenanceTask("downstream", POLL_MS, pass_runs_on, signs_of_work, shortest_hold_ms=SECOND_MS),
    MaintenanceTask(
        "remove-finished",
        2 * SECOND_MS,
        remove_finished,
        lambda db, now: [(LOCKS, ControlQueries(db).removable_by(now))],
    ),
]


def _signs_for_haste(db: Connection, now: int) -> list[Sign]:
    """A tick is about to wait for one of the tasks: a pause ends soon, or some job runs after another."""
    return [
        (LOCKS, ControlQueries(db).pause_ends_by(now + 2 * _PROBE_MS)),
        (LOCKS, {"ns": db.namespace, "upstream.name": {"$exists": True}}),
    ]


class Maintenance:
    def __init__(self, db: Connection, membership: Membership) -> None:
        self._db, self._membership = db, membership
        self._monitoring, self._schedule_hash_timer = (
            NodeMonitoring(db, membership),
            Every(db.runtime, ANNOUNCE_MS),
        )
        monitoring = self._monitoring
        watch = MaintenanceTask("watch", MONITOR_MS, monitoring.look, monitoring.signs, monitoring.has_work)
        self._timers = {task: Every(db.runtime, task.every_ms) for task in (*TASKS, watch)}
        self._probe_timer = Every(db.runtime, _PROBE_MS)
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
        if self._membership.trusts_silence and self._is_due("probe", self._probe_timer):
            due = [task for task, timer in self._timers.items() if self._is_due(task.name, timer)]
            self._running["probe"] = self._db.runtime.submit("probe", partial(self._probe, due))

    def close(self) -> None:
        self._monitoring.close()

    def _start(self, name: str, timer: Every, work: Callable[[], None]) -> None:
        if self._is_due(name, timer):
            self._running[name] = self._db.runtime.submit(name, work)

    def _is_due(self, name: str, timer: Every) -> bool:
        last = self._running.get(name)
        return (last is None or last.done.is_set()) and timer.is_due()

    def _probe(self, due: Sequence[MaintenanceTask]) -> None:
        """Start those of the due tasks that have work."""
        db, now = self._db, self._membership.clock.now()
        with self._complaining("The search for maintenance work failed"):
            found = {task.name for task in due if task.has_other_work(now)}
            signs = {task.name: task.signs(db, now) for task in due if task.name not in found}
            found |= with_work(db, {**signs, _HASTE: _signs_for_haste(db, now)})
            self._probe_timer.every_ms = POLL_MS if _HASTE in found else _PROBE_MS
            for task in (task for task in due if task.name in found):
                self._running[task.name] = db.runtime.submit(task.name, partial(self._do, task))

    def _do(self, task: MaintenanceTask) -> None:
        db, node, clock = self._db, self._membership.id, self._membership.clock
        hold_ms = max(2 * task.every_ms, task.shortest_hold_ms)
        with self._complaining(f"The maintenance task {task.name} failed"):
            while Nodes(db).claim_task(task.name, node, clock.now(), hold_ms):
                now = clock.now()
                if not (self._membership.trusts_silence and task.step(db, node, now)):
                    return

    @contextmanager
    def _complaining(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # The loop logs an outage.
            if isinstance(error, StoreRefuses) or not isinstance(error, StoreUnavailable):
                self._complain(what, error)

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
