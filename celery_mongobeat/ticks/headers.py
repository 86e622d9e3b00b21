"""The headers by which beat tells a worker about a tick."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from ..jobs.definition import Definition
from ..schedules import from_ms, iso, to_ms
from ..states import Overlap, Trigger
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


@dataclass(frozen=True)
class Tick:
    """The tick that a task was sent for. `trigger` is "schedule", "manual" or "backfill"."""

    job: str
    scheduled_at: datetime
    trigger: str
    #: The schedule's tick before this one, whether or not that ran.
    previous: datetime | None = field(default=None, compare=False)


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
    }
    if previous is not None:
        headers["mongobeat_previous"] = previous
    if send.trigger == Trigger.BACKFILL:
        headers["mongobeat_request"] = send.request
    # These spare the guard a read of the job's row before each run.
    if send.overlap != Overlap.ALLOW:
        headers["mongobeat_overlap"] = str(send.overlap)
    if definition.pool is not None:
        headers["mongobeat_pool"] = definition.pool
    if definition.lease_ms is not None:
        headers["mongobeat_lease_ms"] = definition.lease_ms
    return headers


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
    if not (run := nested.get("mongobeat_run") or getattr(request, "mongobeat_run", None)):
        return {}
    # A task may pass all of its headers on, as for tracing. The guard must not drop its children as copies.
    is_child = request.id != run and request.parent_id not in (None, request.id)
    if is_child or getattr(request, "replaced_task_nesting", 0):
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
        headers["mongobeat_run"],
        headers.get("mongobeat_overlap", "allow"),
        headers.get("mongobeat_lease_ms"),
        headers.get("mongobeat_namespace"),
        to_ms(datetime.fromisoformat(previous)) if previous else None,
        headers.get("mongobeat_request", ""),
        headers.get("mongobeat_pool"),
    )


def earlier_attempts(request: Any) -> list[str]:
    """Any message may have been put off, since a task called by hand may take a lease."""
    return str(_nested(request).get(EARLIER) or getattr(request, EARLIER, "")).split()


def is_for_another_recipient(request: Any, recipient: str | None) -> bool:
    return recipient is not None and our_headers(request).get(RECIPIENT, recipient) != recipient


def _nested(request: Any) -> Mapping[str, Any]:
    return request.headers if isinstance(request.headers, Mapping) else {}
