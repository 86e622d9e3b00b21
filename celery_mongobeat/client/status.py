"""A page of status with its warnings, and the JSON that the commands and the HTTP routes share."""

import dataclasses
import json
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from kombu.utils import json as kombu_json

from ..schedules import format_duration, from_ms, iso, to_ms
from ..text import mask
from .reader import Reader
from .reporting import node_info
from .reports import JobInfo, NodeInfo, PoolInfo

MAX_SKEW_MS = 2000
UNGUARDED = "Without install(app), nobody knows whether a run starts or fails, so no job shows as stalled."

_SUMMARY = [
    "name",
    "task",
    "source",
    "state",
    "schedule",
    "timezone",
    "lease_seconds",
    "next_run",
    "last_run",
    "last_status",
    "last_duration_ms",
    "last_error",
    "last_success",
    "run_count",
    "fail_count",
    "skipped_count",
    "missed_count",
    "trouble",
    "trouble_since",
    "trouble_hint",
    "labels",
    "override",
]
_NODE = ["id", "started_at", "seen_at", "clock_skew_ms", "version", "delivery"]


class Status(NamedTuple):
    now: datetime  # The server's.
    jobs: list[JobInfo]
    nodes: list[NodeInfo]
    warnings: list[str]
    next_after: str | None  # The `after` of the next page, if there is one.
    notes: Sequence[str] = ()  # Worth knowing, and no fault.
    pools: Sequence[PoolInfo] = ()


def read_status(reader: Reader, *, limit: int = 100, **filters: Any) -> Status:
    """One page of jobs. `filters` are the arguments of `make_filter`."""
    snapshot = reader.snapshot()
    jobs = list(reader.jobs(limit=limit + 1, **filters))
    nodes, now = [node_info(node) for node in snapshot.nodes], from_ms(snapshot.now)
    next_after = jobs[limit - 1].name if len(jobs) > limit > 0 else None
    jobs = jobs[:limit]
    warnings = reader.cluster.warnings(snapshot) + cluster_warnings(nodes) + job_warnings(jobs, now)
    pools = reader.pools()
    warnings += [f"Pool {pool.name!r} is stalled. {pool.trouble}" for pool in pools if pool.trouble]
    notes = [UNGUARDED] if nodes and not any(node.installed for node in nodes) else []
    return Status(now, jobs, nodes, list(dict.fromkeys(warnings)), next_after, notes, pools)


def cluster_warnings(nodes: Sequence[NodeInfo]) -> list[str]:
    if not nodes:
        return [
            "No node is live, so nothing is sent. "
            "To start one, run your app's beat with -S celery_mongobeat.Scheduler."
        ]
    warnings = []
    for node in nodes:
        if abs(node.clock_skew_ms) > MAX_SKEW_MS:
            way = "ahead of" if node.clock_skew_ms > 0 else "behind"
            off = format_duration(round(abs(node.clock_skew_ms), -3))
            warnings.append(f"The clock of node {node.id} is {off} {way} MongoDB's, which ticks follow.")
    for what, values, fix in (
        ("apps", {node.app for node in nodes}, "Give each app its own mongobeat_namespace."),
        ("brokers", {node.broker for node in nodes}, "Each tick goes to only one of them."),
    ):
        # Later nodes check both at their start, and may well differ: after `adopt`, or by a broker's URL.
        if len(values) > 1 and any(node.version == "0.1.0" for node in nodes):
            warnings.append(
                f"Nodes in this namespace have different {what}: {', '.join(sorted(values))}. {fix}"
            )
    if len({node.installed for node in nodes}) > 1:
        warnings.append("Only some nodes have install(app), which all of them need.")
    return warnings + list(dict.fromkeys(warning for node in nodes for warning in node.warnings))


def job_warnings(jobs: Sequence[JobInfo], now: datetime) -> list[str]:
    outdated = [
        f"The code has changed the {', '.join(job.override.changed_in_code)} of job {job.name!r} since it "
        "was overridden. The override still wins: revert it, or set it again."
        for job in jobs
        if job.override and job.override.changed_in_code
    ]
    return outdated + _clock_warnings(jobs, now)


def _clock_warnings(jobs: Sequence[JobInfo], now: datetime) -> list[str]:
    ahead = [
        job
        for job in jobs
        if job.last_sent_at and job.last_sent_at > now + timedelta(milliseconds=MAX_SKEW_MS)
    ]
    if not ahead:
        return []
    return [
        f"MongoDB's clock has stepped back: job {ahead[0].name!r} was last sent in its future, and waits."
    ]


def status_document(page: Status) -> dict[str, Any]:
    """`nextAfter` is there only if the list is cut, and `notes` and `pools` only if there are any."""
    document: dict[str, Any] = {
        "jobs": [to_json(job, _SUMMARY) for job in page.jobs],
        "nodes": [to_json(node, _NODE) for node in page.nodes],
        "warnings": page.warnings,
        **({"notes": list(page.notes)} if page.notes else {}),
        **({"pools": [to_json(pool) for pool in page.pools]} if page.pools else {}),
    }
    return document if page.next_after is None else {**document, "nextAfter": page.next_after}


def to_json(report: Any, fields: Sequence[str] | None = None) -> dict[str, Any]:
    """Any of the client's results, with keys in camel case, times in ISO 8601 and durations in seconds."""
    names = fields or [field.name for field in dataclasses.fields(report)]
    return {_camel(name): _plain(name, getattr(report, name)) for name in names}


def _camel(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def _plain(name: str, value: Any) -> Any:
    if name in ("args", "kwargs", "options"):
        return _masked(json.loads(kombu_json.dumps(value)))
    if isinstance(value, datetime):
        return iso(to_ms(value))
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, tuple):
        return [_plain("", each) for each in value]
    return to_json(value) if dataclasses.is_dataclass(value) else value


def _masked(value: Any) -> Any:
    """A stored job's arguments may hold a URL with its password."""
    if isinstance(value, dict):
        return {key: _masked(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_masked(each) for each in value]
    return mask(value) if isinstance(value, str) else value
