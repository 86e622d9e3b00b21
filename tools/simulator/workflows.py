"""Jobs whose runs have steps. They have evidence and checks of their own, since a tick is many messages."""

import math
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from celery import Celery, group, signature

from celery_mongobeat import current_tick, lease
from celery_mongobeat.schedules import to_ms

QUEUE = "steps"
STEP = "step"
#: Celery's task by which a node starts a workflow.
LAUNCHER = "celery.group"
#: For each job, the steps that a run must have done to be ok.
STEPS = {"flow-declared": "abcd", "flow-replaces": "abc", "flow-children": "abc"}
_LOOK_SECONDS = 0.1

_visit: ContextVar["StepVisit"] = ContextVar("step_visit")
_app: ContextVar[Celery] = ContextVar("step_app")


class CurrentApps:
    """Stands in for Celery's thread-local current app, since simulated workers share a thread."""

    def __init__(self) -> None:
        self._last_set: Celery | None = None

    @property
    def current_app(self) -> Celery | None:
        return _app.get(self._last_set)

    @current_app.setter
    def current_app(self, app: Celery | None) -> None:
        self._last_set = app


@dataclass
class StepVisit:
    """One message of a workflow in one worker."""

    worker: str
    job: str
    step_id: str | None  # None if the run does not follow it.
    retries: int
    taken: float
    returned: float = math.inf
    name: str | None = None
    tick: int | None = None
    started: float | None = None
    #: When it first and last saw the run's lease as not aborted.
    held: tuple[float, float] | None = None
    done: float = math.inf  # When its work was.

    def make_current(self, app: Celery) -> None:
        _visit.set(self)
        _app.set(app)


class StepFailedError(Exception):
    pass


def _step(name: str, then: str = "", app: Celery | None = None) -> Any:
    return signature(STEP, (name, then), queue=QUEUE, immutable=True, app=app)


def entries() -> dict[str, dict[str, Any]]:
    """For `beat_schedule`."""
    declared = _step("a") | _step("b") | group(_step("c"), _step("d"))
    return {
        "flow-declared": {"task": declared, "schedule": "3s", "overlap": "skip", "options": {"queue": QUEUE}},
        "flow-replaces": {"task": _step("a", "replace"), "schedule": "4s", "overlap": "replace"},
        "flow-children": {
            "task": _step("a", "send"),
            "schedule": "3s",
            "overlap": "wait",
            "follow": "children",
        },
    }


def define_tasks(app: Celery, process: Any) -> list[str]:
    """Returns their names. The broker redelivers each, so a step that never comes is the product's fault."""

    def step(task: Any, name: str, then: str) -> None:
        visit, scheduler, random = _visit.get(), process.scheduler, process.random
        if (tick := current_tick()) is None:
            return
        visit.name, visit.tick, visit.started = name, to_ms(tick.scheduled_at), scheduler.now_ms
        with lease() as run:
            end = scheduler.seconds + random.choice([0, 0.3, 1.5])
            while True:
                run.check()
                visit.held = (visit.held[0] if visit.held else scheduler.now_ms, scheduler.now_ms)
                if scheduler.seconds >= end:
                    break
                process.sleep(_LOOK_SECONDS)
        if random.random() < 0.05:
            raise StepFailedError("as the seed chose")
        if then == "send":
            _step("b", app=app).delay()
            _step("c", app=app).delay()
        if not task.request.retries and random.random() < 0.1:
            task.retry(countdown=random.choice([0, 1]))
        process.check_alive()
        visit.done = scheduler.now_ms
        if then == "replace":
            task.replace(_step("b", app=app) | _step("c", app=app))

    app.conf.task_publish_retry = False  # Celery would sleep on the real clock.
    app.task(step, name=STEP, bind=True, acks_late=True, shared=False)
    app.tasks[LAUNCHER].acks_late = True
    return [STEP, LAUNCHER]
