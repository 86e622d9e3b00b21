"""Run scheduled tasks in a test's own process, with no node, broker or worker."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from typing import Any, Unpack

from celery.beat import BeatLazyFunc
from celery.exceptions import Retry

from .client.base import connection_of
from .client.client import Client
from .client.previews import preview
from .client.reader import Reader
from .errors import InvalidJob, JobNotFound
from .jobs.arguments import TaskArguments, decode_call
from .jobs.checks import check_name, checked, instant, invalid, suggestion
from .jobs.declared import entry_name, is_guarded, read_schedule
from .jobs.definition import Definition
from .jobs.types import JobOptions, ScheduleLike, Time
from .schedules import from_ms
from .settings import Settings, load_settings
from .states import SendStatus, Source
from .ticks.headers import Tick, write_tick_headers
from .ticks.rows import Row
from .ticks.sends import Send, run_id, send_id
from .worker import context
from .worker.lease_handle import Run

__all__ = ["FakeRun", "fake_run", "tick_once", "ticks"]


class FakeRun(Run):
    """A run whose lease a test can take away."""

    def abort(self) -> None:
        self._abort("the test aborted it")


@contextmanager
def fake_run(
    name: str, at: datetime | None = None, held: bool = False, *, previous: datetime | None = None
) -> Iterator[FakeRun]:
    """Inside, code runs as if job `name` had sent it for the tick `at`, which defaults to now.

    `lease()` gives the run that this yields. With `held`, it raises `LeaseHeld` instead. `previous` is for
    `current_tick().previous`.
    """
    tick = checked(check_name(name), "at", instant, at or datetime.now(UTC), "UTC")
    previous = previous and from_ms(checked(name, "previous", instant, previous, "UTC"))
    pretended = context.pretended.set(Tick(name, from_ms(tick), "schedule", previous))
    taken = context.pretended_taken.set(frozenset([name] if held else []))
    try:
        run = FakeRun(name, 1, tick)
        with context.holding(run):
            yield run
    finally:
        context.pretended_taken.reset(taken)
        context.pretended.reset(pretended)


def ticks(
    schedule: ScheduleLike, *, count: int = 5, after: Time | None = None, **job_options: Unpack[JobOptions]
) -> list[datetime]:
    """The ticks that `preview` gives, to assert a schedule with."""
    return preview(schedule, count=count, after=after, **job_options).ticks


def tick_once(app: Any, name: str, at: datetime | None = None) -> Any:
    """Run a job's task here, as for the tick `at`. Returns its result, or raises its error.

    A name that `beat_schedule` lacks is looked up among the stored jobs, if there is a MongoDB to ask.
    Inside a `fake_run` of the same job, and without `at`, the task gets that run.
    """
    app.loader.import_default_modules()
    app.finalize()
    settings = load_settings(app, need_url=False)
    definition, (args, kwargs, options) = _find_job(app, settings, name)
    if (task := app.tasks.get(definition.task)) is None:
        raise invalid(name, "task", f"the app has no task {definition.task!r}")
    outer = context.pretended.get()
    faked_at = outer.scheduled_at if outer and outer.job == name and at is None else None
    tick = checked(name, "at", instant, faked_at or at or datetime.now(UTC), "UTC")
    send = Send(send_id(tick), SendStatus.PENDING, tick, tick)
    run_uuid = run_id(settings.namespace, name, send.id)
    # With this anchor, a Celery interval has a tick at `at`.
    headers = write_tick_headers(
        settings.namespace, Row(name, definition=definition, anchor=tick), send, run_uuid
    )
    previous = (
        datetime.fromisoformat(headers["mongobeat_previous"]) if "mongobeat_previous" in headers else None
    )
    with nullcontext() if faked_at else fake_run(name, from_ms(tick), previous=previous):
        call = task.signature(
            [_evaluated(value) for value in args],
            {key: _evaluated(value) for key, value in kwargs.items()},
            task_id=definition.task_id or run_uuid,
            headers={**(options.get("headers") or {}), **headers},
        )
        result = _apply(call)
    if isinstance(result.result, BaseException) and not result.successful():
        raise result.result
    return result.result


def _find_job(app: Any, settings: Settings, name: str) -> tuple[Definition, TaskArguments]:
    declared = read_schedule(app.conf.beat_schedule or {}, settings.timezone, guarded=is_guarded(app))
    # `add_periodic_task` returns Celery's name for an unnamed entry.
    by_celerys_name = {job.unnamed.former_name: job for job in declared.values() if job.unnamed}
    if job := declared.get(name) or by_celerys_name.get(entry_name(name)):
        if job.definition is None:
            raise InvalidJob(job.error)
        return job.definition, job.call
    missing = f"beat_schedule has no job {name!r}{suggestion(name, declared)}"
    if not settings.url:
        raise JobNotFound(missing)
    try:
        with Client(app) as client:
            row = Reader(connection_of(client)).row(name)
    except JobNotFound as error:
        raise JobNotFound(f"{missing} (among the stored jobs: {error})") from None
    if row.source != Source.STORED or row.definition is None or row.arguments is None:
        raise JobNotFound(missing)  # Another version of the app declares it, and only that has its arguments.
    return row.definition, decode_call(row.arguments)


def _apply(call: Any) -> Any:
    while True:
        try:
            return call.apply(throw=False)
        except Retry as retry:  # Under `task_eager_propagates`, Celery follows only the first retry.
            call = retry.sig


def _evaluated(value: Any) -> Any:
    return value() if isinstance(value, BeatLazyFunc) else value
