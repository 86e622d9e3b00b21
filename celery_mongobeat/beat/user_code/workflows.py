"""The one message by which a node starts a workflow.

A worker sends the steps. So a tick stays one message however many steps it has, each run's steps get ids of
their own, and beat never waits for the result backend. The message is for one of Celery's built-in tasks,
which every worker has.
"""

from collections.abc import Mapping
from typing import Any

from ...jobs.arguments import TaskArguments
from ...jobs.workflows import CHORD, GROUP, steps_of
from ...ticks.headers import PREFIX

_ROUTE = ("queue", "exchange", "routing_key")
#: These are about the tick's own message. Any other option is the workflow's, as in `apply_async`.
_OF_THE_TICK = ("task_id", "countdown", "eta", "expires", "retry", "headers")
_OF_BOTH = (*_ROUTE, "priority", "serializer", "compression", "delivery_mode")


def leading_step(app: Any, task: str, call: TaskArguments) -> Mapping[str, Any] | None:
    """The step whose queue takes the workflow's message, unless the job names one.

    It is the first that the app knows. The default queue may have no worker, and another service's no guard.
    """
    if any(call.options.get(key) for key in _ROUTE):
        return None
    return next((step for step in steps_of(task, call.kwargs) if step["task"] in app.tasks), None)


def launch(app: Any, task: str, call: TaskArguments) -> dict[str, Any]:
    """The task and the arguments of the entry that starts the workflow."""
    route = {} if (step := leading_step(app, task, call)) is None else _route_of(app, step)
    if task == CHORD:
        return {"options": {**call.options, **route}}
    options = {key: value for key, value in call.options.items() if key not in _OF_THE_TICK}
    if headers := {k: v for k, v in call.options["headers"].items() if not k.startswith(PREFIX)}:
        options["headers"] = headers
    workflow = {"task": task, "args": call.args, "kwargs": call.kwargs, "options": options}
    workflow["subtask_type"] = task.removeprefix("celery.")
    own = {key: value for key, value in call.options.items() if key in (*_OF_THE_TICK, *_OF_BOTH)}
    # Celery's task `celery.group` applies each signature that it is given, and returns the given result.
    kwargs = {"tasks": [workflow], "result": [[own["task_id"], None], None], "group_id": None}
    kwargs |= {"partial_args": [], "add_to_parent": False}
    return {"task": GROUP, "args": (), "kwargs": kwargs, "options": {**own, **route, "ignore_result": True}}


def _route_of(app: Any, step: Mapping[str, Any]) -> dict[str, Any]:
    task = app.tasks[step["task"]]
    given = {key: value for key in _ROUTE if (value := step["options"].get(key) or getattr(task, key, None))}
    route = app.amqp.router.route(given, task.name, step["args"], step["kwargs"], task)
    return {key: route[key] for key in _ROUTE if route.get(key)}
