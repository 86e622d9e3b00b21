"""A worker: Celery's own tracer and the product's guard, around tasks that note what they do."""

from contextvars import ContextVar
from datetime import UTC, datetime
from functools import partial
from typing import Any

from celery import Celery
from celery.app.trace import build_tracer
from celery.exceptions import Retry
from kombu.exceptions import OperationalError
from kombu.serialization import loads

from celery_mongobeat import LeaseHeld, LeaseLost, Run, lease
from celery_mongobeat.beat.publish import PublishStatus
from celery_mongobeat.celery_compat.publishing import CapturingProducer, Message
from celery_mongobeat.timing import BROKER_CALL_MS, MONGO_CALL_MS
from celery_mongobeat.worker import apps
from celery_mongobeat.worker.announcer import Announcer
from celery_mongobeat.worker.endings import PutOff
from celery_mongobeat.worker.task_process import guard_task
from celery_mongobeat.worker.worker import Worker as WorkerState
from simulator import workflows
from simulator.broker import job_of, tick_of
from simulator.evidence import Hold, Visit
from simulator.jobs import SHARED_LEASE, Part
from simulator.network import NoAnswer, Step
from simulator.trace import moment
from simulator.world import Member, World

_LOOK_SECONDS = 0.1  # How often a task looks at `run.aborted`.
_MAX_RETRIES = 2
#: A task has just got the lease that two jobs compete for.
HOLDING = Step("worker", "after", "the task takes the shared lease")
#: The task's own word for each way in which its body can end. The first that fits counts.
_OUTCOMES = ((Retry, "retry"), (PutOff, "put off"), (LeaseHeld, "refused"), (LeaseLost, "aborted"))

_visit: ContextVar[Visit] = ContextVar("visit")


class TaskFailed(Exception):
    pass


class _App(Celery):
    """Retries, and messages that the guard puts off, go to the simulated broker."""

    worker: "Worker"

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.worker.world.scheduler.now_ms / 1000, UTC)

    def send_task(self, *args: Any, **options: Any) -> Any:
        return super().send_task(*args, **{**options, "producer": _Producer(self)})


class _Producer(CapturingProducer):
    """Publishes at once, so that Celery's `after_task_publish` comes only if the broker has the message."""

    def _publish(self, *args: Any, **options: Any) -> None:
        super()._publish(*args, **options)
        for message in self.take():
            # A step that its run does not follow has neither, and the broker's own side goes by both.
            message.headers.setdefault("mongobeat_job", workflows.QUEUE)
            message.headers.setdefault("mongobeat_tick", self._app.now().isoformat())
            self._app.worker.publish(message)


class Worker(Member):
    def __init__(self, world: World) -> None:
        super().__init__(world, "worker", MONGO_CALL_MS / 1000)
        self.app = app = _App("simulated", set_as_current=False)
        app.worker = self
        self.configure(app)
        self._held: list[Message] = []
        #: A task that holds the shared lease has work until then at least, in the scheduler's seconds.
        self.works_until = 0.0

        def work(task: Any, *args: object) -> None:
            self._body(task)

        apps._workers[app] = {None: WorkerState(self.db)}
        self._tracers = {}
        for name, acks_late in (("work", False), ("work_acks_late", True)):
            app.task(work, name=name, bind=True, acks_late=acks_late, shared=False, max_retries=None)
            if world.evidence.guarded:
                guard_task(app.tasks[name])
            self._tracers[name] = build_tracer(name, app.tasks[name], app=app, hostname=self.name)
        for name in workflows.define_tasks(app, self.process) if world.evidence.has_workflows else ():
            guard_task(app.tasks[name])
            self._tracers[name] = build_tracer(name, app.tasks[name], app=app, hostname=self.name)
        if world.evidence.guarded:
            queues = [workflows.QUEUE, *(job.queue for job in world.evidence.jobs.values())]
            Announcer(self.db, self.name, lambda: queues, lambda: app.tasks, survey=lambda: None).start()
        world.queues.consumers.append(self._take)

    def crash(self) -> None:
        """The broker hands out again what was not acknowledged."""
        world = self.world
        world.queues.consumers.remove(self._take)
        for message in self._held:
            if message.routing_key == workflows.QUEUE or world.evidence.jobs[job_of(message)].acks_late:
                world.queues.hand_out(message, world.random.uniform(0.1, 10))
        super().crash()

    def discard(self) -> None:
        super().discard()
        del apps._workers[self.app]

    def publish(self, message: Message) -> None:
        def accept(share: float) -> bool:
            return self.world.queues.accept(message).status is PublishStatus.ACCEPTED

        try:
            is_accepted = self.broker_link.exchange(
                "publish", accept, BROKER_CALL_MS / 1000, (job_of(message),)
            )
        except NoAnswer as error:
            raise OperationalError(str(error)) from None
        if not is_accepted:
            raise OperationalError("the queue is refused")

    def _take(self, message: Message) -> None:
        headers, now_ms = message.headers, self.world.scheduler.now_ms
        if message.routing_key == workflows.QUEUE:
            step_id = headers.get("mongobeat_step") or headers.get("mongobeat_run")
            step = workflows.StepVisit(self.name, job_of(message), step_id, headers["retries"], now_ms)
            self.world.evidence.step_visits.append(step)
            self._held.append(message)
            self.process.spawn("pool", partial(self._execute, message, step))
            return
        visit = Visit(
            self.name, job_of(message), tick_of(message), headers["mongobeat_run"], headers["retries"], now_ms
        )
        self.world.evidence.visits.append(visit)
        self._held.append(message)
        self._tell(visit, "gets")
        self.process.spawn("pool", partial(self._execute, message, visit))

    def _execute(self, message: Message, visit: Visit | workflows.StepVisit) -> None:
        if isinstance(visit, Visit):
            _visit.set(visit)
        else:
            visit.make_current(self.app)
        args, kwargs, embedded = loads(message.body, message.content_type, message.content_encoding)
        request = {**message.headers, **embedded, "hostname": self.name, "is_eager": False}
        request["delivery_info"] = {"exchange": message.exchange, "routing_key": message.routing_key}
        self._tracers[message.headers["task"]](message.headers["id"], args, kwargs, request)
        self._step("after", "the task")
        visit.returned = self.world.scheduler.now_ms
        self._held.remove(message)

    def _body(self, task: Any) -> None:
        visit = _visit.get()
        self._step("before", "the task's body")
        visit.started = self.world.scheduler.now_ms
        self._tell(visit, "starts")
        try:
            self._work(task, visit)
        except Exception as error:
            self._end(visit, next((word for kind, word in _OUTCOMES if isinstance(error, kind)), "failed"))
            raise
        self._end(visit, "done")

    def _work(self, task: Any, visit: Visit) -> None:
        job, random = self.world.evidence.jobs[visit.job], self.process.random
        seconds = job.work_seconds * random.random()
        if job.part is Part.STEERED and visit.taken > self.world.evidence.calm_at:
            seconds = min(seconds, 0.2)  # A request never costs a live tick, so it needs a gap between runs.
        if job.part is Part.WAITING:  # A lease of its own, only to see the abort flag.
            has_lease = job.overlap != "allow" or job.name == "delayed"
            with lease(None if has_lease else f"{visit.run_id}/{visit.taken}") as run:
                self._hold(run, visit, seconds)
        elif job.takes_shared_lease or job.overlap != "allow":
            with lease(SHARED_LEASE if job.takes_shared_lease else None) as run:
                self._hold(run, visit, seconds)
        else:
            self.process.sleep(seconds)
        if visit.retries < _MAX_RETRIES and random.random() < job.retry_share:
            task.retry(countdown=random.choice([0, 0.5, 2]))
        if random.random() < job.failure_share or job.name in self.world.failing:
            raise TaskFailed("as the seed chose")

    def _hold(self, run: Run, visit: Visit, seconds: float) -> None:
        scheduler = self.world.scheduler
        run.check()
        hold = Hold(run.name, run.token, visit, scheduler.now_ms, scheduler.now_ms)
        self.world.evidence.holds.append(hold)
        self._tell(visit, f"holds the lease {run.name!r} with token {run.token}, for", run.name)
        end = scheduler.seconds + seconds
        if run.name == SHARED_LEASE:
            self._step(HOLDING.moment, HOLDING.call)
            end = max(end, self.works_until)
        while scheduler.seconds < end or visit.job in self.world.hanging_in_workers:
            self.process.sleep(_LOOK_SECONDS)
            run.check()
            hold.last_seen = scheduler.now_ms

    def _end(self, visit: Visit, outcome: str) -> None:
        self.process.check_alive()
        visit.ended, visit.outcome = self.world.scheduler.now_ms, outcome
        self._tell(visit, f"ends as {outcome}:")
        self._step("after", "the task's body")

    def _step(self, when: str, what: str) -> None:
        self.process.check_alive()
        self.world.network.on_step(Step("worker", when, what), self.mongodb_link)

    def _tell(self, visit: Visit, verb: str, *leases: str) -> None:
        which = f"{visit.job}, {moment(visit.tick)}" + (f", retry {visit.retries}" if visit.retries else "")
        jobs = (visit.job, *leases)
        if self.world.evidence.jobs[visit.job].takes_shared_lease:
            jobs += (SHARED_LEASE,)
        self.world.trace.add(self.name, f"{verb} {which}", jobs)
