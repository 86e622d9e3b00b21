"""Warns of unnamed periodic tasks that share a task. Their names have a digest of their arguments, and so
differ wherever those do."""

import re
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime
from uuid import UUID

from ..jobs.declared import Declared
from ..nodes.heartbeat import NodeHeartbeat

_ADVICE = "each node would send its own copy. Give it a name: add_periodic_task(..., name=...)"
_MAX_TASKS_ANNOUNCED = 100
_RECENT_SECONDS = 15 * 3600  # The widest offset of a zone, and some time to start.
_TIME_OF_DAY = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\.\d+")


def unsteady_names(jobs: Mapping[str, Declared]) -> dict[str, str]:
    """A warning for each job whose arguments look like the time of import, or like a random value."""
    return {
        name: f"The unnamed periodic task {name[:200]!r} has an argument that seems to differ at each start. "
        f"If it does, {_ADVICE}."
        for name, job in _unnamed(jobs)
        if any(map(_looks_unsteady, (*job.call.args, *job.call.kwargs.values())))
    }


def digests(jobs: Mapping[str, Declared]) -> tuple[str, ...]:
    """For a node to announce: for each task, the number of its unnamed entries and a hash of their names."""
    names = defaultdict(list)
    for name, job in _unnamed(jobs):
        names[job.entry["task"]].append(name)
    tasks = sorted(names)[:_MAX_TASKS_ANNOUNCED]
    return tuple(
        f"{task} {len(names[task])} {zlib.crc32(repr(sorted(names[task])).encode())}" for task in tasks
    )


def disagreement(own: Sequence[str], others: Sequence[NodeHeartbeat]) -> str | None:
    """A warning if another node has as many unnamed entries for a task as this one, under other names."""
    by_task = dict(digest.rsplit(" ", 1) for digest in own)
    for node in (node for node in others if not node.is_of_0_1_0):  # That release has other names anyway.
        for task_and_count, _, names in (digest.rpartition(" ") for digest in node.unnamed):
            if by_task.get(task_and_count, names) != names:
                task = task_and_count.rpartition(" ")[0]
                return f"An unnamed entry for {task!r} has other arguments on node {node.id}, so {_ADVICE}."
    return None


def _unnamed(jobs: Mapping[str, Declared]) -> Iterator[tuple[str, Declared]]:
    for name, job in jobs.items():
        if (
            job.definition
            and job.unnamed
            and name != job.unnamed.task
            and isinstance(job.call.kwargs, Mapping)
        ):
            yield name, job


def _looks_unsteady(value: object) -> bool:
    if isinstance(value, datetime):
        return abs(value.timestamp() - time.time()) < _RECENT_SECONDS
    if isinstance(value, date):
        return abs(value.toordinal() - date.fromtimestamp(time.time()).toordinal()) <= 1  # noqa: DTZ012
    if isinstance(value, int | float):
        return abs(value - time.time()) < _RECENT_SECONDS or len(repr(value).partition(".")[2]) > 12
    return (isinstance(value, UUID) and value.version == 4) or bool(
        _TIME_OF_DAY.match(value) if isinstance(value, str) else False
    )
