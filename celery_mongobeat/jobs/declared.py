"""The jobs that an app declares in `beat_schedule`."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Mapping
from functools import partial
from typing import Any, NamedTuple

from celery.beat import BeatLazyFunc, ScheduleEntry
from celery.utils.time import maybe_make_aware
from kombu.utils.functional import reprcall

from ..errors import InvalidJob
from ..schedules import to_ms
from ..text import bounded, describe
from .arguments import TaskArguments
from .checks import MAX_NAME, check_name, invalid
from .definition import NEEDS_INSTALL, Definition, unknown_pool
from .readings import Earlier, define_both_ways, settle, with_held_start
from .upstream import circle_problem
from .workflows import spelled_out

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
#: Celery's own tasks, whose signatures print as the calls of their steps.
_WORKFLOWS = frozenset(f"celery.{each}" for each in ("chain", "group", "chord", "map", "starmap", "chunks"))
_CALL = re.compile(r"([^\s(]+)\((.*)\)", re.DOTALL)
_KEYED_DIGITS = 8


class Unnamed(NamedTuple):
    """An entry from `add_periodic_task` without a name. Celery names it by its call, arguments and all."""

    task: str
    former_name: str  # That name, which 0.1.0 gave the job. It may hold secrets.
    arguments: str  # As `spelled` gives them.


class Declared(NamedTuple):
    """One entry. It has either a definition or an error."""

    definition: Definition | None
    error: str | None
    entry: Mapping[str, Any]
    options: Mapping[str, Any] | None = None
    original: object = None  # The dict, or the `ScheduleEntry`, as the app gave it.
    unnamed: Unnamed | None = None
    earlier: Earlier | None = None  # If it has this, its row decides what it means: see `settled`.

    def settled(self, name: str, held: Definition | None) -> "Declared":
        """The entry for a job whose row has the definition `held`, or for a new job."""
        if self.definition is None:
            return self
        try:
            definition = with_held_start(settle(name, self.definition, self.earlier, held), held)
        except InvalidJob as error:
            return Declared(None, bounded(str(error)), {}, unnamed=self.unnamed)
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
    """Check each entry on its own: a bad one never costs the others. Without `pools`, any pool passes.

    A task's only unnamed entry takes the task's name. Several are numbered, until `with_keyed_names`.
    """
    jobs: dict[str, Declared] = {}
    unnamed = {key: found for key, entry in entries.items() if (found := _as_unnamed(key, entry))}
    names = _names_for(set(unnamed.values()), entries)
    for key, entry in entries.items():
        name = names[unnamed[key]] if key in unnamed else entry_name(key)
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
    jobs |= _in_circles(jobs)
    for each, name in names.items():
        jobs[name] = jobs[name]._replace(unnamed=each)
    return jobs


def _in_circles(jobs: Mapping[str, Declared]) -> dict[str, Declared]:
    """The entries whose `@after` leads back to themselves, as invalid ones."""

    def upstream_of(name: str) -> str | None:
        definition = jobs[name].definition if name in jobs else None
        return definition.upstream if definition else None

    return {
        name: Declared(None, bounded(str(invalid(name, "schedule", problem))), {})
        for name, job in jobs.items()
        if (upstream := job.definition and job.definition.upstream)
        and (problem := circle_problem(name, upstream, upstream_of))
    }


def with_keyed_names(
    jobs: Mapping[str, Declared], digest: Callable[[str], str], taken: Container[str] = ()
) -> dict[str, Declared]:
    """In the same order. An unnamed entry that cannot have its task's name adds a digest of its arguments."""
    alike = Counter((job.unnamed.task, job.unnamed.arguments) for job in jobs.values() if job.unnamed)
    named = {}
    for name, job in jobs.items():
        if (entry := job.unnamed) is None or (name == entry.task and name not in taken):
            named[name] = job
            continue
        # Two entries may differ in nothing but the order of their keywords.
        text = entry.arguments if alike[entry.task, entry.arguments] == 1 else entry.former_name
        keyed = f"{entry.task} #{digest(text)[:_KEYED_DIGITS]}"
        named[keyed] = job._replace(error=job.error and job.error.replace(repr(name), repr(keyed), 1))
    return named


def spelled(value: object) -> str:
    """Arguments as text that is the same in every process. It holds their secrets, so store only a digest."""
    try:
        return _spelled(value)
    except Exception as error:  # A `__repr__` has failed, or a list holds itself.
        return type(error).__name__


def schedule_hash_of(jobs: Mapping[str, Declared]) -> str:
    """A fingerprint that is equal on nodes that declare the same jobs in the same way."""
    digest = hashlib.sha256()
    for name in sorted(jobs):
        job = jobs[name]
        digest.update(repr((name, job.definition and job.definition.fingerprint(), job.error)).encode())
    return digest.hexdigest()[:16]


def _as_unnamed(key: object, entry: object) -> Unnamed | None:
    if not isinstance(key, str) or "(" not in key:
        return None
    fields = vars(entry) if isinstance(entry, ScheduleEntry) else entry if isinstance(entry, Mapping) else {}
    call, args, kwargs = _CALL.fullmatch(key), fields.get("args") or (), fields.get("kwargs") or {}
    task = fields.get("task", call and call[1])  # An entry that its class has refused has no fields.
    if not isinstance(task, str):
        return None
    if task in _WORKFLOWS:
        is_unnamed = re.search(r"\w\(", key) is not None and key.endswith((")", "]"))
    else:
        # A name such as "report(daily)" is someone's own. With quotes it is Celery's, even if an argument
        # has been changed since.
        is_unnamed = (
            call is not None and call[1] == task and ("'" in call[2] or _prints_as(key, task, args, kwargs))
        )
    return Unnamed(task[:_SHORTENED_NAME], entry_name(key), spelled((args, kwargs))) if is_unnamed else None


def _prints_as(key: str, task: str, args: object, kwargs: object) -> bool:
    is_call = isinstance(args, list | tuple) and isinstance(kwargs, Mapping)
    return is_call and _ADDRESS.sub("", key) == _ADDRESS.sub("", reprcall(task, args, kwargs))


def _names_for(unnamed: set[Unnamed], taken: Container[object]) -> dict[Unnamed, str]:
    counts, numbers, names = Counter(each.task for each in unnamed), Counter[str](), {}
    for each in sorted(unnamed):
        numbers[each.task] += 1
        is_alone = counts[each.task] == 1 and each.task not in taken
        names[each] = each.task if is_alone else f"{each.task} (unnamed {numbers[each.task]})"
    return names


def _spelled(value: object) -> str:
    if isinstance(value, Mapping):
        return (
            "{" + ",".join(sorted(f"{_spelled(key)}:{_spelled(item)}" for key, item in value.items())) + "}"
        )
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_spelled, value)) + "]"
    if isinstance(value, set | frozenset):
        return "{" + ",".join(sorted(map(_spelled, value))) + "}"
    if isinstance(value, BeatLazyFunc):
        return "lazy" + _spelled(vars(value))
    if isinstance(value, partial):
        return "partial" + _spelled((value.func, value.args, value.keywords))
    return repr(value) if isinstance(value, str) else _ADDRESS.sub("", repr(value))


def _read_entry(
    name: str, entry: object, zone: str, guarded: bool, pools: Collection[str] | None
) -> Declared:
    if isinstance(entry, Exception):  # The scheduler's own `Entry` class refused it.
        raise entry
    if isinstance(entry, ScheduleEntry):
        entry = dict(entry)
    if not isinstance(entry, Mapping):
        raise invalid(name, "entry", "use a dict with a task and a schedule")
    entry = spelled_out(name, entry)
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
