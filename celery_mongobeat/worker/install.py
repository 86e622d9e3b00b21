"""`install(app)`: puts the guard around the tasks of a worker."""

from typing import Any

from celery import bootsteps, current_app, signals

from ..celery_compat import consumer, tasks
from ..celery_compat.routing import queue_name
from ..errors import ConfigError
from ..jobs.declared import GUARD_MODULE
from ..settings import load_settings
from . import main_process
from .announcer import Announcer
from .apps import worker_for
from .task_process import after_task, guard_task


def install(app: Any) -> None:
    """Start each scheduled run exactly once, record its outcome, and allow overlap policies.

    Call it where the app is created, so that workers and nodes alike have it. It does no I/O, and costs
    messages that mongobeat did not send none either.
    """
    app.steps["worker"].add(_Guard)


class _Guard(bootsteps.StartStopStep):  # type: ignore[misc]
    """A bootstep sees every task, whenever it was defined, and runs before the pool builds its tracers."""

    guards_mongobeat = True
    #: These two fork when they start, which is safest while the announcer's thread is not there yet.
    requires = ("celery.worker.components:Pool", "celery.worker.components:Beat")

    def __init__(self, parent: Any, **options: Any) -> None:
        super().__init__(parent, **options)
        app = parent.app
        self._announcer: Announcer | None = None
        try:
            if load_settings(app, need_url=False).enabled:
                self._announcer = _announcer(app, parent.hostname)
        except ConfigError as error:  # At the start, and not by failing each scheduled run.
            raise SystemExit(f"mongobeat: {error}") from None
        # A process that is spawned gets the app's settings, but not its bootsteps.
        app.conf.include = (*app.conf.include, GUARD_MODULE)
        for task in list(app.tasks.values()):
            guard_task(task)
        signals.task_received.connect(_guard_late_task)
        signals.task_received.connect(main_process.on_received)
        signals.task_unknown.connect(main_process.on_unknown)
        signals.task_rejected.connect(main_process.on_rejected)
        signals.task_revoked.connect(main_process.on_revoked)

    def start(self, parent: Any) -> None:
        if self._announcer is not None:
            self._announcer.start()

    def stop(self, parent: Any) -> None:
        if self._announcer is not None:
            self._announcer.stop()

    terminate = stop


def _announcer(app: Any, name: str) -> Announcer:
    return Announcer(
        worker_for(app).db,
        name,
        queues=lambda: [queue_name(queue) for queue in list(app.amqp.queues.consume_from.values())],
        tasks=lambda: list(app.tasks),
        survey=lambda: consumer.queues_by_worker(app),
    )


def _guard_late_task(request: Any, **_: Any) -> None:
    """A task may be registered after the bootsteps are made."""
    _guard_traced(request.task, request.hostname)


def _guard_pool_process(sender: Any = None, **_: Any) -> None:
    """A pool process that was spawned, and not forked, has imported the tasks afresh."""
    for task in list(current_app.tasks.values()):
        _guard_traced(task, sender)


def _guard_traced(task: Any, hostname: str | None) -> None:
    if not tasks.is_wrapped(task) and GUARD_MODULE in task.app.conf.include:
        guard_task(task)
        tasks.rebuild_tracer(task, hostname)


signals.worker_process_init.connect(_guard_pool_process)
# On import, so that the outcome is written before most of the app's own receivers run.
signals.task_postrun.connect(after_task)
