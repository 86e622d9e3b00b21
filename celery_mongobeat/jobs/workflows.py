"""A job's task as Python code may give it: a name, a task, a signature, a chain, a group or a chord.

Each becomes a name with arguments. A workflow takes the form that `add_periodic_task` gives it: Celery's name
for its kind, and its steps as plain data in `kwargs`.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from celery import Task
from celery.canvas import Signature

from .checks import invalid

CHAIN, GROUP, CHORD = "celery.chain", "celery.group", "celery.chord"
WORKFLOWS = (CHAIN, GROUP, CHORD)
#: No worker can run a message by these names, so a node of an earlier release must not send one.
LAUNCHED = (CHAIN, GROUP)

_MAX_NESTING = 50
#: What `freeze()` puts on a signature. If it stayed, every run would have the same ids.
_FROZEN = frozenset({"task_id", "group_id", "group_index", "root_id", "parent_id", "reply_to", "chord"})
_CALLBACKS = ("link", "link_error")


def spelled_out(name: str, job: Mapping[str, Any]) -> Mapping[str, Any]:
    """A job's fields, with `task` as a name. Those that the task brings along are added."""
    task = job.get("task")
    if isinstance(task, Signature):
        job = _with_signature(name, job, task)
    elif isinstance(task, Task):
        job = {**job, "task": task.name}
    if job.get("task") not in WORKFLOWS:
        return job
    if job.get("args") and job["task"] != CHAIN:
        raise invalid(name, "args", "a group or a chord takes none: give them to its steps")
    try:
        return {**job, "kwargs": _plain_steps(job["task"], job.get("kwargs") or {}, 0)}
    except ValueError as error:
        raise invalid(name, "task", str(error)) from None


def steps_of(task: str, kwargs: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The signatures of a workflow's tasks, the first one first. Callbacks are no part of this."""
    parts = [*kwargs.get("header", ()), kwargs.get("body")] if task == CHORD else kwargs.get("tasks", ())
    for part in filter(None, parts):
        if part["task"] in WORKFLOWS:
            yield from steps_of(part["task"], part["kwargs"])
        else:
            yield part


def needs_result_backend(task: str, kwargs: Mapping[str, Any]) -> bool:
    """Whether the workflow has a chord. Celery makes one of a group that another step follows."""
    parts = kwargs.get("tasks", ()) if task in LAUNCHED else ()
    has_joined_group = task == CHAIN and any(part["task"] == GROUP for part in parts[:-1])
    return (
        task == CHORD or has_joined_group or any(needs_result_backend(p["task"], p["kwargs"]) for p in parts)
    )


def _with_signature(name: str, job: Mapping[str, Any], signature: Any) -> Mapping[str, Any]:
    """The job's own arguments join the signature's, as they do in `add_periodic_task`."""
    args, kwargs, options = job.get("args") or (), job.get("kwargs") or {}, job.get("options") or {}
    for field, value, kind in (
        ("args", args, list | tuple),
        ("kwargs", kwargs, Mapping),
        ("options", options, Mapping),
    ):
        if not isinstance(value, kind):
            raise invalid(
                name, field, f"use a {'list' if field == 'args' else 'dict'}, not {type(value).__name__}"
            )
    is_workflow = signature.task in WORKFLOWS
    if is_workflow and kwargs:
        raise invalid(name, "kwargs", "a chain, a group or a chord takes none: give them to its steps")
    if signature.immutable and (args or kwargs):
        raise invalid(name, "args", "its task is an immutable signature, which takes no more arguments")
    try:
        plain = _plain(signature, 0)
    except ValueError as error:
        raise invalid(name, "task", str(error)) from None
    fields = {"task": plain["task"], "args": [*args, *plain["args"]], "kwargs": {**plain["kwargs"], **kwargs}}
    return {**job, **fields, **({"options": {**plain["options"], **options}} if plain["options"] else {})}


def _plain(signature: object, depth: int) -> dict[str, Any]:
    if not isinstance(signature, Mapping) or not isinstance(task := signature.get("task"), str):
        raise ValueError(f"a step must be a signature, such as load.s(), and not {type(signature).__name__}")
    if depth > _MAX_NESTING:
        raise ValueError(f"its steps are nested over {_MAX_NESTING} deep")
    options = dict(signature.get("options") or {})
    if "task_id" in options:
        options = {key: value for key, value in options.items() if key not in _FROZEN}
    for key in options.keys() & _CALLBACKS:
        callbacks = [options[key]] if isinstance(options[key], Mapping) else options[key] or ()
        options[key] = [_plain(each, depth + 1) for each in callbacks]
    kwargs = signature.get("kwargs") or {}
    if task in WORKFLOWS:
        kwargs = _plain_steps(task, kwargs, depth + 1)
    elif signature.get("subtask_type"):  # `chunks`, `map` and `starmap`, whose items may be a generator.
        kwargs = {**kwargs, "task": _plain(kwargs.get("task"), depth + 1), "it": list(kwargs.get("it") or ())}
    return {
        **signature,
        "args": list(signature.get("args") or ()),
        "kwargs": dict(kwargs),
        "options": options,
    }


def _plain_steps(task: str, kwargs: object, depth: int) -> dict[str, Any]:
    key = "header" if task == CHORD else "tasks"
    if not isinstance(kwargs, Mapping) or not isinstance(steps := kwargs.get(key), Iterable):
        raise ValueError(f"{task} is no task by itself: give the workflow, such as extract.s() | load.s()")
    if isinstance(steps, Mapping):  # A chord's header may be a group, or a single step.
        steps = steps["kwargs"]["tasks"] if steps.get("task") == GROUP else [steps]
    plain = {**kwargs, key: [_plain(step, depth) for step in steps]}
    if task == CHORD:
        if kwargs.get("body") is None:
            raise ValueError("its chord has no body: write chord(header, body)")
        return plain | {"body": _plain(kwargs["body"], depth)}
    if not plain[key] and not depth:
        raise ValueError("the workflow has no steps")
    return plain
