"""A beat process: the product's loop, on a real Celery app."""

from typing import Any

from celery import Celery
from celery.beat import BeatLazyFunc

from celery_mongobeat import Scheduler
from celery_mongobeat.beat.loop import Loop
from celery_mongobeat.beat.user_code.calls import UserCode
from celery_mongobeat.jobs.declared import read_schedule
from celery_mongobeat.timing import MONGO_CALL_MS
from simulator import workflows
from simulator.broker import SimulatedPublisher
from simulator.jobs import CROWD_QUEUE, Part
from simulator.trace import EVERY_JOB
from simulator.world import Member, World


class _App(Celery):
    def send_task(self, name: str, *args: Any, **options: Any) -> Any:
        """No worker reads the crowd's messages. Having Celery make them would add a third to their cost."""
        if options["queue"] != CROWD_QUEUE:
            return super().send_task(name, *args, **options)
        publish = options["producer"].publish
        return publish(b"", CROWD_QUEUE, content_type="application/data", headers=options["headers"])


class Node(Member):
    def __init__(self, world: World) -> None:
        super().__init__(world, "node", MONGO_CALL_MS / 1000)
        self.app = _App("simulated", set_as_current=False)
        self.configure(self.app)
        self.app.conf.mongobeat_enabled = False  # The scheduler only makes messages, and opens no store.
        self.broker = SimulatedPublisher(self.app, self.broker_link, world.queues, world.evidence)
        self._stopping = self.process.event()
        self._entries = workflows.entries() if world.evidence.has_workflows else {}
        for job in world.evidence.jobs.values():
            if job.is_declared:
                entry = job.entry(world.deployed_periods.get(job.name, job.period_ms))
                lazy = {"args": [BeatLazyFunc(self._maybe_hang, job.name)]}
                self._entries[job.name] = entry | (lazy if job.part in (Part.HANGS, Part.STOPPED) else {})
        self.process.spawn("beat", self._beat)

    def stop(self) -> None:
        """As SIGTERM does."""
        self.life.asked_to_stop = min(self.life.asked_to_stop, self.world.scheduler.now_ms)
        self._stopping.set()

    def _beat(self) -> None:
        scheduler = Scheduler(self.app, lazy=True)
        user_code = UserCode(scheduler, self.db.settings.namespace, self.process)
        user_code.executor.host(lambda: self._run(Loop(self.db, self.broker, user_code)))

    def _run(self, loop: Loop) -> None:
        loop.declare(read_schedule(self._entries, "UTC", guarded=self.world.evidence.guarded))
        while not self._stopping.is_set():
            self._stopping.wait(min(loop.run_once(self._stopping.is_set), Scheduler.max_interval))
        loop.close()
        self.world.trace.add(self.name, "has stopped", EVERY_JOB)
        self.life.ended = self.world.scheduler.now_ms
        self.process.end()

    def _maybe_hang(self, job: str) -> None:
        if job in self.world.hanging_in_beat:
            self.world.trace.add(self.name, f"hangs in the app's code for {job}", EVERY_JOB)
        while job in self.world.hanging_in_beat:
            self.process.sleep(0.25)
