"""Checks that a job's arguments fit its task's signature."""

import inspect
from typing import Any

from celery import Task

from ..celery_compat.frames import overrides
from ..celery_compat.registry import known_task
from .arguments import TaskArguments, plain_call
from .checks import invalid


def misfit(task: Any, call: TaskArguments) -> str | None:
    if not task.typing:  # Its author has turned Celery's own check off.
        return None
    # `__header__` is what `apply_async` tries them on. A task that is written as a class has none.
    bind = getattr(task, "__header__", None) or inspect.signature(task.run, follow_wrapped=False).bind
    try:
        bind(*call.args, **call.kwargs)
    except TypeError as error:
        return str(error)
    return None


class TaskSignatures:
    """For one call of the client. A task that the app does not know may be another service's, and passes."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._tasks: dict[str, Any] = {}

    def check(self, name: str, task_name: str, arguments: str) -> None:
        if self._app is None:
            return
        if task_name not in self._tasks:
            self._tasks[task_name] = known_task(self._app, task_name)
        task = self._tasks[task_name]
        if task is None or any(overrides(task, Task, method) for method in ("apply_async", "__call__")):
            return  # Such a method may supply arguments of its own.
        call = plain_call(arguments)
        if problem := misfit(task, call):
            raise invalid(
                name, "kwargs" if call.kwargs else "args", f"they do not fit {task_name}: {problem}"
            )
