"""The headers by which beat tells a worker about a tick."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from ..jobs.definition import Definition
from ..jobs.workflows import WORKFLOWS
from ..schedules import from_ms, iso, to_ms
from ..states import Follow, Overlap, Trigger
from .rows import Row
from .sends import Send
from .spans import span_of

PREFIX = "mongobeat_"
#: Added by a worker that puts a message off: the attempts that gave up before the task's body.
EARLIER = "mongobeat_attempts"
#: Ends the id of one that gave up inside the body. Its mark may be taken over, but never its lease.
MARK_ONLY = "!"
#: Added when a broadcast is put off. It goes to every worker again, and is meant for this one alone.
RECIPIENT = "mongobeat_recipient"
#: Added when a message is put off. It comes back straight to its queue, and these say how it first came.
EXCHANGE, ROUTING_KEY = "mongobeat_exchange", "mongobeat_routing_key"
#: These end with the message that was put off. A retry does not have them.
PUT_OFF_HEADERS = (EARLIER, RECIPIENT, EXCHANGE, ROUTING_KEY)
#: A step has these in place of `mongobeat_run`, so a worker of 0.1.0 takes it for an ordinary task.
STEP = "mongobeat_step"
_STEP_OF, _STEP_TASK, _STEP_QUEUE = "mongobeat_step_of", "mongobeat_step_task", "mongobeat_step_queue"
STEP_HEADERS = (STEP, _STEP_OF, _STEP_TASK, _STEP_QUEUE)
#: In place of `mongobeat_overlap`. A worker of 0.1.0 cannot lease a row of a later format, and would put the
#: workflow off for ever. Its lease would not cover the steps anyway.
_WORKFLOW_OVERLAP = "mongobeat_workflow_overlap"
_LAST_RELEASES_FORMAT = 2


@dataclass(frozen=True)
class Tick:
    """The tick that a task was sent for. `trigger` is "schedule", "manual" or "backfill"."""

    job: str
    scheduled_at: datetime
    trigger: str
    #: The schedule's tick before this one, whether or not that ran.
    previous: datetime | None = field(default=None, compare=False)


class StepHeaders(NamedTuple):
    id: str
    queue: str


class TickHeaders(NamedTuple):
    job_name: str
    tick: int
    trigger: str
    run_id: str
    overlap: str
    lease_ms: int | None
    namespace: str | None = None  # Of the node that sent it. A message of format 1 does not say.
    previous: int | None = None
    request: str = ""  # Of a backfill.
    pool: str | None = None
    max_hold_ms: int | None = None
    follow: str = Follow.TASK  # A node of 0.1.0 does not say. It would not look after the run's steps either.
    step: StepHeaders | None = None  # If a task of the run has sent the message, and not a node.
    cancels: int | None = None  # Of a requested run: its row's count when it was sent.

    def public(self) -> Tick:
        previous = None if self.previous is None else from_ms(self.previous)
        return Tick(self.job_name, from_ms(self.tick), self.trigger, previous)


def write_tick_headers(namespace: str, row: Row, send: Send, run: str) -> dict[str, Any]:
    definition = row.definition
    assert definition is not None
    tick, previous = _tick_and_previous(definition, row.anchor, send.tick)
    headers: dict[str, Any] = {
        "mongobeat_job": row.name,
        "mongobeat_tick": tick,
        "mongobeat_trigger": str(send.trigger),
        "mongobeat_run": run,
        "mongobeat_namespace": namespace,
        "mongobeat_follow": str(definition.follow),
    }
    if previous is not None:
        headers["mongobeat_previous"] = previous
    if send.trigger == Trigger.BACKFILL:
        headers["mongobeat_request"] = send.request
    if send.trigger != Trigger.SCHEDULE:
        headers["mongobeat_cancels"] = row.cancels
    # These spare the guard a read of the job's row before each run.
    if send.overlap != Overlap.ALLOW:
        is_workflow = definition.task in WORKFLOWS and row.format > _LAST_RELEASES_FORMAT
        headers[_WORKFLOW_OVERLAP if is_workflow else "mongobeat_overlap"] = str(send.overlap)
    if definition.pool is not None:
        headers["mongobeat_pool"] = definition.pool
    if definition.lease_ms is not None:
        headers["mongobeat_lease_ms"] = definition.lease_ms
    if definition.max_hold_ms is not None:
        headers["mongobeat_max_hold_ms"] = definition.max_hold_ms
    return headers


def write_step_headers(run: TickHeaders, step: StepHeaders, task_id: str) -> dict[str, Any]:
    headers = {
        "mongobeat_job": run.job_name,
        "mongobeat_tick": iso(run.tick),
        "mongobeat_trigger": run.trigger,
        "mongobeat_namespace": run.namespace,
        "mongobeat_follow": str(run.follow),
        "mongobeat_previous": None if run.previous is None else iso(run.previous),
        "mongobeat_request": run.request or None,
        "mongobeat_overlap": str(run.overlap),
        "mongobeat_lease_ms": run.lease_ms,
        "mongobeat_max_hold_ms": run.max_hold_ms,
        "mongobeat_pool": run.pool,
        STEP: step.id,
        _STEP_OF: run.run_id,
        _STEP_TASK: task_id,
        _STEP_QUEUE: step.queue,
    }
    return {key: value for key, value in headers.items() if value is not None}


@lru_cache(maxsize=1024)  # The jobs of a burst share a few schedules.
def _tick_and_previous(definition: Definition, anchor: int, tick: int) -> tuple[str, str | None]:
    # A Celery interval has no ticks before its anchor, but a backfill extends its grid back.
    period = definition.parsed_schedule.period
    anchor -= ((anchor - tick) // period + 2) * period if tick <= anchor else 0
    previous = span_of(definition, anchor, -1).last(tick - 1)
    return iso(tick), None if previous is None else iso(previous)


def our_headers(request: Any) -> dict[str, Any]:
    """Protocol 2 makes headers attributes of the request; protocol 1 and eager calls keep them in a dict."""
    nested = _nested(request)
    # A task may pass all of its headers on, as for tracing. The guard must not drop its children as copies.
    if step_task := nested.get(_STEP_TASK) or getattr(request, _STEP_TASK, None):
        if step_task != request.id:
            return {}
    elif run := nested.get("mongobeat_run") or getattr(request, "mongobeat_run", None):
        is_child = request.id != run and request.parent_id not in (None, request.id)
        if is_child or getattr(request, "replaced_task_nesting", 0):
            return {}
    else:
        return {}
    return {key: value for key, value in (*vars(request).items(), *nested.items()) if key.startswith(PREFIX)}


def read_tick_headers(request: Any) -> TickHeaders | None:
    if not (headers := our_headers(request)):
        return None
    previous = headers.get("mongobeat_previous")
    return TickHeaders(
        headers["mongobeat_job"],
        to_ms(datetime.fromisoformat(headers["mongobeat_tick"])),
        headers["mongobeat_trigger"],
        headers.get(_STEP_OF) or headers["mongobeat_run"],
        headers.get("mongobeat_overlap") or headers.get(_WORKFLOW_OVERLAP, "allow"),
        headers.get("mongobeat_lease_ms"),
        headers.get("mongobeat_namespace"),
        to_ms(datetime.fromisoformat(previous)) if previous else None,
        headers.get("mongobeat_request", ""),
        headers.get("mongobeat_pool"),
        max_hold_ms=headers.get("mongobeat_max_hold_ms"),
        follow=headers.get("mongobeat_follow", Follow.TASK),
        step=StepHeaders(headers[STEP], headers.get(_STEP_QUEUE, "")) if STEP in headers else None,
        cancels=headers.get("mongobeat_cancels"),
    )


def earlier_attempts(request: Any) -> list[str]:
    """Any message may have been put off, since a task called by hand may take a lease."""
    return str(_nested(request).get(EARLIER) or getattr(request, EARLIER, "")).split()


def is_for_another_recipient(request: Any, recipient: str | None) -> bool:
    return recipient is not None and our_headers(request).get(RECIPIENT, recipient) != recipient


def _nested(request: Any) -> Mapping[str, Any]:
    return request.headers if isinstance(request.headers, Mapping) else {}
