"""The headers by which beat tells a worker about a tick."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from ..schedules import from_ms, iso, to_ms
from .jobs import Definition
from .rows import Item

PREFIX = "mongobeat_"
#: Added by a worker that puts a message off: the attempts that gave up before the task's body.
EARLIER = "mongobeat_attempts"
#: Ends the id of one that gave up inside the body. Its mark may be taken over, but never its lease.
MARK_ONLY = "!"


@dataclass(frozen=True)
class Tick:
    """The tick that a task was sent for. `trigger` is "schedule", "manual" or "backfill"."""

    job: str
    scheduled_at: datetime
    trigger: str


class Stamp(NamedTuple):
    job: str
    tick: int
    trigger: str
    run: str
    overlap: str
    lease: int | None

    def public(self) -> Tick:
        return Tick(self.job, from_ms(self.tick), self.trigger)


def write_stamp(name: str, item: Item, run: str, definition: Definition) -> dict[str, Any]:
    headers: dict[str, Any] = {
        "mongobeat_job": name,
        "mongobeat_tick": iso(item.tick),
        "mongobeat_trigger": item.trigger,
        "mongobeat_run": run,
    }
    # These spare the guard a read of the job's row before each run.
    if item.overlap != "allow":
        headers["mongobeat_overlap"] = item.overlap
    if definition.lease is not None:
        headers["mongobeat_lease_ms"] = definition.lease
    return headers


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


def read_stamp(request: Any) -> Stamp | None:
    if not (headers := our_headers(request)):
        return None
    return Stamp(
        headers["mongobeat_job"],
        to_ms(datetime.fromisoformat(headers["mongobeat_tick"])),
        headers["mongobeat_trigger"],
        headers["mongobeat_run"],
        headers.get("mongobeat_overlap", "allow"),
        headers.get("mongobeat_lease_ms"),
    )


def earlier_attempts(request: Any) -> list[str]:
    """Any message may have been put off, since a task called by hand may take a lease."""
    return str(_nested(request).get(EARLIER) or getattr(request, EARLIER, "")).split()


def _nested(request: Any) -> Mapping[str, Any]:
    return request.headers if isinstance(request.headers, Mapping) else {}
