"""The jobs that an app declares in `beat_schedule`."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from celery.beat import ScheduleEntry

from ..errors import InvalidJob
from ..text import bounded, describe
from .calls import Call
from .jobs import MAX_NAME, NEEDS_INSTALL, Definition, check_name, define, invalid

_ENTRY_KEYS = frozenset(
    {
        "name",
        "task",
        "schedule",
        "args",
        "kwargs",
        "options",
        "relative",
        "last_run_at",
        "total_run_count",
        "app",
    }
)
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Declared(NamedTuple):
    """One entry. It has either a definition or an error."""

    definition: Definition | None
    error: str | None
    entry: Mapping[str, Any]
    options: Mapping[str, Any] | None = None

    @property
    def call(self) -> Call:
        return Call(self.entry.get("args") or (), self.entry.get("kwargs") or {}, self.options or {})


def is_guarded(app: Any) -> bool:
    """Whether `install(app)` was called."""
    return any(getattr(step, "guards_mongobeat", False) for step in app.steps["worker"])


def entry_name(key: object) -> str:
    # An unnamed periodic task is named by its signature's repr. An address in that differs from node to
    # node, and each would then send the job under a name of its own.
    return _ADDRESS.sub("", str(key))


def read_schedule(entries: Mapping[Any, Any], zone: str, *, guarded: bool) -> dict[str, Declared]:
    """Check each entry on its own: a bad one never costs the others."""
    jobs: dict[str, Declared] = {}
    for key, entry in entries.items():
        name = entry_name(key)
        try:
            if name in jobs:
                raise invalid(name, "name", "two entries have it: give each a name of its own")
            jobs[name] = _read_entry(check_name(name), entry, zone, guarded)
        except Exception as error:
            known = error if isinstance(error, InvalidJob) else invalid(name, "entry", describe(error))
            shown = name.encode(errors="backslashreplace").decode()[:MAX_NAME]
            jobs.setdefault(shown, Declared(None, bounded(str(known)), {}))
            if shown == name:
                jobs[name] = Declared(None, bounded(str(known)), {})
    return jobs


def roster_of(jobs: Mapping[str, Declared]) -> str:
    """A fingerprint that is equal on nodes that declare the same jobs in the same way."""
    digest = hashlib.sha256()
    for name in sorted(jobs):
        job = jobs[name]
        digest.update(repr((name, job.definition and tuple(job.definition), job.error)).encode())
    return digest.hexdigest()[:16]


def _read_entry(name: str, entry: object, zone: str, guarded: bool) -> Declared:
    if isinstance(entry, ScheduleEntry):
        entry = dict(entry)
    if not isinstance(entry, Mapping):
        raise invalid(name, "entry", "use a dict with a task and a schedule")
    definition, options = define(
        name,
        entry.get("task"),
        entry.get("schedule"),
        entry.get("options"),
        {key: entry[key] for key in entry.keys() - _ENTRY_KEYS},
        zone,
        relative=bool(entry.get("relative")),
    )
    if definition.overlap != "allow" and not guarded:
        raise invalid(name, "overlap", NEEDS_INSTALL)
    return Declared(definition, None, entry, options or None)
