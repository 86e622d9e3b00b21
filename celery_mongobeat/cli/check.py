"""`check`: finds, without a server, what would go wrong with an app's declared jobs."""

import difflib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import click
from celery import Task
from celery.beat import BeatLazyFunc
from kombu import serialization
from kombu.exceptions import KombuError

from ..beat.unnamed import unsteady_names
from ..celery_compat.frames import overrides
from ..errors import ConfigError
from ..jobs.arguments import TaskArguments
from ..jobs.checks import invalid, suggestion
from ..jobs.declared import Declared, is_guarded, read_schedule
from ..jobs.options import JOB_OPTIONS
from ..jobs.readings import differences
from ..jobs.task_signatures import misfit
from ..jobs.workflows import WORKFLOWS, needs_result_backend, steps_of
from ..monitoring.alerts.receivers import url_receivers
from ..settings import load_settings, misspelled_settings
from ..text import describe
from .common import REFUSED, Target, json_option, note, plural, say, say_json, with_target

#: What `apply_async` takes besides the parameters that `send_task` names.
_PUBLISH_OPTIONS = frozenset(
    {"queue", "exchange", "exchange_type", "routing_key", "priority", "delivery_mode", "declare", "mandatory"}
    | {"serializer", "compression", "headers", "ignore_result", "expiration"}
    | {"retry", "retry_policy", "timeout", "confirm_timeout"}
)
_NEAR = 0.8


@click.command()
@click.option(
    "--external",
    metavar="PATTERN",
    multiple=True,
    help="Tasks that only another app knows, such as 'billing.*'. May be repeated.",
)
@json_option
@with_target
def check(target: Target, external: Sequence[str], as_json: bool) -> None:
    """Check the app's settings and jobs, with no server.

    It exits with 1 for an invalid job, a task that is unknown or an async def, arguments that do not fit
    their task or its serializer, a misspelled option, or an overlap policy without install(app).

    \b
    Example:
      celery -A proj mongobeat check
    """
    count, problems = _check(target, external)
    if as_json:
        listed = [{"job": job, "message": message} for job, message in problems]
        say_json({"checked": count, "problems": listed})
    else:
        for _, message in problems:
            say(message)
        found = plural(len(problems), "problem") if problems else "no problems"
        say(f"Checked {plural(count, 'job')}: {found}.")
    if problems:
        target.ctx.exit(REFUSED)


def _check(target: Target, external: Sequence[str]) -> tuple[int, list[tuple[str | None, str]]]:
    app = target.own_app()
    try:
        # As beat does before it reads the schedule: task modules and signal receivers add entries.
        app.loader.import_default_modules()
        app.finalize()
        entries = dict(app.conf.beat_schedule or {})
    except Exception as error:
        return 0, [(None, f"the app's tasks or beat_schedule cannot be loaded: {describe(error)}")]
    problems: list[tuple[str | None, str]] = []
    zone, pools = "UTC", None
    try:
        # A CI job seldom has the URL.
        settings = load_settings(app, url=target.url, namespace=target.namespace, need_url=False)
        zone, pools = settings.timezone, settings.pools
        url_receivers(settings.notify, settings.namespace)
        if settings.url:
            _ = target.db  # The driver checks the URL's form, and connects to nothing.
    except ConfigError as error:
        problems.append((None, str(error)))
    jobs = read_schedule(entries, zone, guarded=is_guarded(app), pools=pools)
    for warning in (*misspelled_settings(app), *unsteady_names(jobs).values()):
        note(f"Warning: {warning}")
    known = JOB_OPTIONS | _PUBLISH_OPTIONS | inspect.signature(app.send_task).parameters.keys()
    for name, job in jobs.items():
        if_held = " ".join(differences(job.definition, job.earlier) if job.definition else ())
        if refusal := job.settled(name, None).error:
            problems.append((name, f"{refusal}. {if_held}" if if_held else refusal))
        elif if_held:
            note(f"Warning: job {name!r}: {if_held}")
        for warning in job.definition.parsed_schedule.warnings if job.definition else ():
            note(f"Warning: job {name!r}: {warning}")
        for field, problem in (*_task_problems(app, job, external), *_near_misses(job, known)):
            problems.append((name, str(invalid(name, field, problem))))
    return len(jobs), problems


def _task_problems(app: Any, job: Declared, external: Sequence[str]) -> Iterator[tuple[str, str]]:
    if job.definition is None:
        return
    name, call = job.definition.task, job.call
    if not isinstance(call.args, list | tuple):
        yield "args", f"use a list or a tuple, not {type(call.args).__name__}; a tuple of one needs a comma"
    elif not isinstance(call.kwargs, Mapping):
        yield "kwargs", f"use a dict, not {type(call.kwargs).__name__}"
    elif name in WORKFLOWS:
        yield from _workflow_problems(app, name, call, external)
    elif name in app.tasks:
        if problem := misfit(app.tasks[name], call):
            yield "arguments", f"they do not fit {name}: {problem}"
        if _is_async(app.tasks[name]):
            yield (
                "task",
                f"{name} is an async def, which Celery never awaits: call asyncio.run in a plain def",
            )
    elif not any(fnmatchcase(name, pattern) for pattern in external):
        hint = suggestion(name, (task for task in app.tasks if not task.startswith("celery.")))
        yield "task", f"the app has no task {name!r}{hint or '; if another app runs it, pass --external'}"
    if isinstance(call.args, list | tuple) and isinstance(call.kwargs, Mapping):
        yield from _unwritable(app, name, call)


def _workflow_problems(
    app: Any, kind: str, call: TaskArguments, external: Sequence[str]
) -> Iterator[tuple[str, str]]:
    for name in dict.fromkeys(step["task"] for step in steps_of(kind, call.kwargs)):
        if name not in app.tasks and not any(fnmatchcase(name, pattern) for pattern in external):
            yield "task", f"the app has no task {name!r}; if another app runs that step, pass --external"
        elif name in app.tasks and _is_async(app.tasks[name]):
            yield "task", f"its step {name} is an async def, which Celery never awaits"
    backend = str(app.backend_cls or app.conf.result_backend or "disabled")
    if needs_result_backend(kind, call.kwargs) and backend.startswith(("disabled", "rpc")):
        yield "task", "it has a chord, which needs a result_backend other than rpc"


def _is_async(task: Any) -> bool:
    """A task class that has its own `__call__` may well await it."""
    return inspect.iscoroutinefunction(task.run) and not overrides(task, Task, "__call__")


def _unwritable(app: Any, task: str, call: TaskArguments) -> Iterator[tuple[str, str]]:
    """A `BeatLazyFunc` is left uncalled, since it may do anything."""
    of_task = getattr(app.tasks.get(task), "serializer", None)
    serializer = call.options.get("serializer") or of_task or app.conf.task_serializer
    args = [each for each in call.args if not isinstance(each, BeatLazyFunc)]
    kwargs = {key: each for key, each in call.kwargs.items() if not isinstance(each, BeatLazyFunc)}
    try:
        serialization.dumps((args, kwargs), serializer)
    except KombuError as error:
        yield "arguments", f"the serializer {serializer!r} cannot write them: {describe(error)}"


def _near_misses(job: Declared, known: frozenset[str]) -> Iterator[tuple[str, str]]:
    """Celery ignores an option that it does not know, so a slip inside `options` shows nowhere else."""
    for key in map(str, job.options or ()):
        if key == "expire_seconds":
            yield "options", "'expire_seconds' is django-celery-beat's, and has no effect here: use 'expires'"
        elif key not in known:
            close = difflib.get_close_matches(key.lower(), known, n=1, cutoff=_NEAR)
            close += [option for option in JOB_OPTIONS if option.partition("_")[0] == key.lower()]
            if close:
                yield "options", f"{key!r} is unknown to mongobeat and Celery; did you mean {close[0]!r}?"
