"""Tells a task's process which of the tasks that it sends will report back."""

from collections.abc import Collection
from typing import Any

from ...celery_compat.routing import queue_name
from ...db.connection import Connection
from ...errors import StoreUnavailable
from ...runs.coverage import StepCoverage
from ...runs.workers import Workers
from ..outage import Outage

_KEPT_SECONDS = 5.0
_KEPT_FOR_A_NO_SECONDS = 0.5  # A worker that has just started may know the task.
_OWN_RECORD_SECONDS = 4.0  # A new worker asks the others for a second, and then records its tasks.
_POLL_SECONDS = 0.1


class WorkerDirectory:
    def __init__(self, db: Connection, outage: Outage) -> None:
        self._db, self._outage, self._runtime = db, outage, db.runtime
        self._coverage: StepCoverage | None = None
        self._read_at = float("-inf")
        self._waits_until: float | None = None

    def reports(self, sender: Any, task: str, queues: Collection[str]) -> bool:
        """`sender` is the running task. Without MongoDB, the last answer holds, or else its own app's."""
        try:
            self._refresh(_KEPT_SECONDS)
            if self._coverage is not None and not self._coverage.reports(task, queues):
                self._refresh(_KEPT_FOR_A_NO_SECONDS)
                self._await_own_record(sender.name)
        except StoreUnavailable as error:
            self._outage.note(error)
            self._read_at = self._runtime.uptime()
        own_queues = sender.app.amqp.queues.consume_from.values()
        known = self._coverage or StepCoverage(
            frozenset(sender.app.tasks), frozenset(map(queue_name, own_queues))
        )
        return known.reports(task, queues)

    def _refresh(self, max_age_seconds: float) -> None:
        if self._runtime.uptime() - self._read_at >= max_age_seconds:
            self._outage.raise_if_on()
            self._coverage, self._read_at = Workers(self._db).step_coverage(), self._runtime.uptime()

    def _await_own_record(self, own_task: str) -> None:
        """Or a run that was in the queue when the first worker started would not be followed."""
        self._waits_until = self._waits_until or self._runtime.uptime() + _OWN_RECORD_SECONDS
        while (
            self._coverage
            and own_task not in self._coverage.tasks
            and self._runtime.uptime() < self._waits_until
        ):
            self._runtime.sleep(_POLL_SECONDS)
            self._refresh(0)
