"""Stops one job's runs for the whole stretch of faults, and has the operator watch for its trouble."""

import math
from collections.abc import Callable
from contextlib import suppress

from celery_mongobeat import StoreUnavailable
from celery_mongobeat.monitoring.alerts.outbox import Outbox
from simulator.checks.trouble import NOTICE_MS
from simulator.evidence import DAMAGED_ROW, HUNG_JOB, Harm, Stoppage
from simulator.steering import Operator
from simulator.trace import EVERY_JOB
from simulator.world import World

#: The documented time after which a tick that no node can send makes its job overdue.
_OVERDUE_MS = 60_000


class Stopper:
    def __init__(self, world: World, operator: Operator) -> None:
        self._world, self._operator = world, operator
        self._job = job = world.evidence.jobs["stopped"]
        # For each cause: the set that switches it on, and how long the product may take it for harmless.
        causes = {
            "queue without a worker": (world.queues.queues_without_workers, job.stall_after_ms),
            "failing task": (world.failing, 0),
            "refused queue": (world.queues.refused_queues, _OVERDUE_MS),
            HUNG_JOB: (world.hanging_in_beat, 0),
            DAMAGED_ROW: (set(), 0),
        }
        if job.overlap != "allow":
            causes["hung run"] = world.hanging_in_workers, job.stall_after_ms
        cause = world.random.choice(list(causes))
        self._switch, self._harmless_ms = causes[cause]
        self._switch.add(job.name)
        if cause == DAMAGED_ROW:
            direct = world.database.direct
            direct.locks.update_one({"_id": direct.key(job.name)}, {"$set": {"anchor": "text"}})
        fault = world.note_fault(cause, Harm.JOB, job.name, math.inf, ", until it is noticed")
        self._stoppage = world.evidence.stoppage = Stoppage(fault)

    def notice_and_mend(self) -> None:
        """Once the other faults are over."""
        stoppage, scheduler = self._stoppage, self._world.scheduler
        # Another fault may have started the job's wait afresh, as the crash of a worker does for a hung run.
        is_restartable = self._harmless_ms < _OVERDUE_MS
        since = scheduler.now_ms if is_restartable else stoppage.fault.began
        noticeable_at = max(scheduler.now_ms, since + self._job.period_ms + self._harmless_ms)
        stoppage.shown_at = self._watch(noticeable_at, lambda trouble: trouble is not None)
        self._watch(noticeable_at, lambda trouble: self._last_alert_is_bad())
        stoppage.mended_at = scheduler.now_ms
        self._switch.remove(self._job.name)
        if stoppage.fault.kind == DAMAGED_ROW:
            self._operator.client.reset(self._job.name)
        stoppage.fault.ended = scheduler.now_ms + 500  # Code that hangs looks at the switch now and then.
        self._world.trace.add("FAULT", f"the cause that stops {self._job.name} is mended", EVERY_JOB)

    def see_it_clear(self) -> None:
        """Once the job has run again."""
        now_ms = self._world.scheduler.now_ms
        self._stoppage.cleared_at = self._watch(now_ms, lambda trouble: trouble is None)
        self._watch(now_ms, lambda trouble: not self._last_alert_is_bad())

    def _watch(self, since_ms: float, is_seen: Callable[[str | None], bool]) -> float:
        """When it was seen. Infinite if that takes longer than is promised."""
        scheduler, name = self._world.scheduler, self._job.name
        while scheduler.now_ms <= since_ms + NOTICE_MS:
            with suppress(StoreUnavailable):
                trouble = self._operator.client.job(name).trouble
                self._world.trace.add(self._operator.name, f"sees the trouble of {name}: {trouble}", (name,))
                if is_seen(trouble):
                    return scheduler.now_ms
            self._operator.process.sleep(1)
        return math.inf

    def _last_alert_is_bad(self) -> bool:
        alerts = Outbox(self._world.database.direct).posted()
        news = [alert.is_bad_news for alert in alerts if alert.job_name == self._job.name]
        return bool(news) and news[-1]
