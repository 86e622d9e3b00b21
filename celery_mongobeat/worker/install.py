"""`install(app)`: puts the guard around the tasks of a worker."""

import os
from typing import Any

from celery import bootsteps, current_app, signals, states
from celery.app import trace

from ..declared import is_guarded
from ..errors import ConfigError
from ..message import EARLIER, our_headers, read_stamp
from . import context
from .guard import guarded


def install(app: Any) -> None:
    """Start each scheduled run exactly once, record its outcome, and allow overlap policies.

    Call it where the app is created, so that workers and nodes alike have it. It does no I/O, and costs
    messages that mongobeat did not send none either.
    """
    app.steps["worker"].add(_Guard)
    signals.worker_process_init.connect(_guard_spawned_child)


class _Guard(bootsteps.Step):  # type: ignore[misc]
    """A bootstep sees every task, whenever it was defined, and runs before the pool builds its tracers."""

    guards_mongobeat = True

    def __init__(self, parent: Any, **options: Any) -> None:
        super().__init__(parent, **options)
        app = parent.app
        try:
            if context.is_enabled(app):
                context.store_for(app)
        except ConfigError as error:  # Now, and not by failing each scheduled run.
            raise SystemExit(f"mongobeat: {error}") from None
        for task in list(app.tasks.values()):
            _wrap(task)


def _guard_spawned_child(sender: Any = None, **_: Any) -> None:
    """A pool process that was spawned, and not forked, has imported the tasks afresh."""
    app = current_app._get_current_object()
    if is_guarded(app):
        for name, task in list(app.tasks.items()):
            if _wrap(task):
                task.__trace__ = trace.build_tracer(name, task, app.loader, sender, app=app)


def _wrap(task: Any) -> bool:
    """Errors in `task_prerun` are swallowed, so the guard goes on the task's own class."""
    if "_mongobeat_tracks_start" in vars(task):
        return False
    # Celery stores STARTED before any hook, so a copy would overwrite the result of the run that it copies.
    task._mongobeat_tracks_start, task.track_started = task.track_started, False
    kind = type(task)
    if "_mongobeat_wrapped" in vars(kind):
        return True
    has_own_call = bool(trace.task_has_custom(task, "__call__"))
    call, before_start, from_request = kind.__call__, kind.before_start, kind.signature_from_request

    def guarded_before_start(self: Any, task_id: str, args: Any, kwargs: Any) -> Any:
        request = self.request
        if _awaits_guard(request):
            return None  # It is called below, once the run is admitted.
        _store_started(self, request)
        return before_start(self, task_id, args, kwargs)

    def guarded_call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        request = self.request
        from_tracer = not request.called_directly and not getattr(request, "_mongobeat_called", False)
        if not from_tracer:
            return call(self, *args, **kwargs)
        stamp = read_stamp(request) if _awaits_guard(request) else None
        request._mongobeat_called = True

        def body() -> Any:
            if stamp is not None:
                self.before_start(request.id, args, kwargs)
            # The tracer calls `run` itself unless there is a `__call__`, which would push an empty request.
            return call(self, *args, **kwargs) if has_own_call else self.run(*args, **kwargs)

        return body() if stamp is None else guarded(self, stamp, body)

    def signature_from_request(self: Any, request: Any = None, *args: Any, **options: Any) -> Any:
        signature = from_request(self, request, *args, **options)
        if ours := our_headers(request or self.request):  # `retry(headers=...)` would drop them.
            headers = {**(signature.options.get("headers") or {}), **ours}
            signature.options["headers"] = {key: value for key, value in headers.items() if key != EARLIER}
        return signature

    kind.__call__, kind.before_start = guarded_call, guarded_before_start
    kind.signature_from_request, kind._mongobeat_wrapped = signature_from_request, True
    return True


def _awaits_guard(request: Any) -> bool:
    return (
        not request.is_eager
        and not getattr(request, "_mongobeat_called", False)
        and bool(our_headers(request))
    )


def _store_started(task: Any, request: Any) -> None:
    if (
        not getattr(task, "_mongobeat_tracks_start", False)
        or request.is_eager
        or hasattr(request, "_mongobeat_stored")
    ):
        return
    request._mongobeat_stored = True
    ignores = getattr(trace, "get_actual_ignore_result", lambda task, request: task.ignore_result)
    if not ignores(task, request):
        meta = {"pid": os.getpid(), "hostname": request.hostname}
        task.backend.store_result(request.id, meta, states.STARTED, request=request)
