"""The jobs that an app declares in `beat_schedule`."""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from celery.beat import ScheduleEntry
from celery.canvas import Signature
from celery.utils.time import maybe_make_aware

from ..errors import InvalidJob
from ..schedules import to_ms
from ..text import bounded, describe
from .arguments import TaskArguments
from .checks import MAX_NAME, check_name, invalid
from .definition import NEEDS_INSTALL, Definition, unknown_pool
from .readings import Earlier, define_both_ways, settle, with_held_start
from .upstream import circle_problem

ENTRY_KEYS = frozenset(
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
_SHORTENED_NAME = 200
#: A worker adds this to `conf.include`. A process that it spawns gets the settings, but not `app.steps`.
GUARD_MODULE = "celery_mongobeat.worker.install"
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Declared(NamedTuple):
    """One entry. It has either a definition or an error."""

    definition: Definition | None
    error: str | None
    entry: Mapping[str, Any]
    options: Mapping[str, Any] | None = None
    original: object = None  # The dict, or the `ScheduleEntry`, as the app gave it.
    earlier: Earlier | None = None  # If it has this, its row decides what it means: see `settled`.

    def settled(self, name: str, held: Definition | None) -> "Declared":
        """The entry for a job whose row has the definition `held`, or for a new job."""
        if self.definition is None:
            return self
        try:
            definition = with_held_start(settle(name, self.definition, self.earlier, held), held)
        except InvalidJob as error:
            return Declared(None, bounded(str(error)), {})
        return self._replace(definition=definition, earlier=None)

    @property
    def call(self) -> TaskArguments:
        return TaskArguments(self.entry.get("args") or (), self.entry.get("kwargs") or {}, self.options or {})

    @property
    def last_run(self) -> int | None:
        last_run_at = self.entry.get("last_run_at")
        return None if last_run_at is None else to_ms(maybe_make_aware(last_run_at))


def is_guarded(app: Any) -> bool:
    """Whether `install(app)` was called."""
    has_step = any(getattr(step, "guards_mongobeat", False) for step in app.steps["worker"])
    return has_step or GUARD_MODULE in (app.conf.include or ())


def entry_name(key: object) -> str:
    # An unnamed periodic task is named by its signature's repr. An address in that differs from node to
    # node, and each would then send the job under a name of its own.
    name = _ADDRESS.sub("", str(key))
    if len(name) <= MAX_NAME:
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:16]
    return f"{name[:_SHORTENED_NAME]}… {digest}"


def read_schedule(
    entries: Mapping[Any, Any],
    zone: str,
    *,
    guarded: bool,
    pools: Collection[str] | None = None,
    fields_of: Callable[[Any], Any] = lambda entry: entry,
) -> dict[str, Declared]:
    """Check each entry on its own: a bad one never costs the others. Without `pools`, any pool passes."""
    jobs: dict[str, Declared] = {}
    for key, entry in entries.items():
        name = entry_name(key)
        try:
            if name in jobs:
                raise invalid(name, "name", "two entries have it: give each a name of its own")
            jobs[name] = _read_entry(check_name(name), fields_of(entry), zone, guarded, pools)._replace(
                original=entry
            )
        except Exception as error:
            known = error if isinstance(error, InvalidJob) else invalid(name, "entry", describe(error))
            shown = name.encode(errors="backslashreplace").decode()[:MAX_NAME]
            jobs.setdefault(shown, Declared(None, bounded(str(known)), {}))
            if shown == name:
                jobs[name] = Declared(None, bounded(str(known)), {})
    return jobs | _in_circles(jobs)


def _in_circles(jobs: Mapping[str, Declared]) -> dict[str, Declared]:
    """The entries whose `@after` leads back to themselves, as invalid ones."""

    def definition_of(name: str) -> Definition | None:
        return jobs[name].definition if name in jobs else None

    return {
        name: Declared(None, bounded(str(invalid(name, "schedule", problem))), {})
        for name, job in jobs.items()
        if (upstream := job.definition and job.definition.upstream)
        and (problem := circle_problem(name, upstream, definition_of))
    }


def schedule_hash_of(jobs: Mapping[str, Declared]) -> str:
    """A fingerprint that is equal on nodes that declare the same jobs in the same way."""
    digest = hashlib.sha256()
    for name in sorted(jobs):
        job = jobs[name]
        digest.update(repr((name, job.definition and job.definition.fingerprint(), job.error)).encode())
    return digest.hexdigest()[:16]


def _read_entry(
    name: str, entry: object, zone: str, guarded: bool, pools: Collection[str] | None
) -> Declared:
    if isinstance(entry, Exception):  # The scheduler's own `Entry` class refused it.
        raise entry
    if isinstance(entry, ScheduleEntry):
        entry = dict(entry)
    if not isinstance(entry, Mapping):
        raise invalid(name, "entry", "use a dict with a task and a schedule")
    if isinstance(entry.get("task"), Signature):
        advice = "schedule a task that builds it and calls apply_async"
        raise invalid(name, "task", f"it is a chain, a group or another signature, and not a name: {advice}")
    definition, options, earlier = define_both_ways(
        name,
        entry.get("task"),
        entry.get("schedule"),
        entry.get("options"),
        {key: entry[key] for key in entry.keys() - ENTRY_KEYS},
        zone,
        relative=bool(entry.get("relative")),
    )
    if not guarded and (field := definition.field_that_needs_guard):
        raise invalid(name, field, NEEDS_INSTALL)
    if pools is not None and (refusal := unknown_pool(name, definition, pools)):
        raise refusal
    return Declared(definition, None, entry, options or None, earlier=earlier)
