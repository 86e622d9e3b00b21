"""`register` and `unregister`: stored jobs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import click

from ..client.base import editor_of
from ..client.reports import JobInfo
from ..control.editor import BULK
from ..control.stored_jobs import NO_NODE, remove_jobs
from ..errors import JobExists, JobNotFound, MongobeatError
from ..jobs.checks import checked
from ..jobs.types import JobSpec
from ..nodes.namespace_records import default_timezone
from ..schedules import parse_zone
from ..states import Source
from .common import (
    REFUSED,
    CommandError,
    Target,
    confirm,
    counted,
    note,
    plural,
    progress,
    say,
    with_target,
    yes_option,
)
from .control import say_next, warn_if_unsent
from .flags import definition_options, unset_option
from .times import typed_schedule

_NAMES_SHOWN = 5


@click.command()
@click.argument("name")
@click.argument("task")
@click.argument("schedule")
@definition_options
@click.option("--last-run-at", metavar="TIME", help="A new job's last run under another scheduler.")
@click.option("--paused", is_flag=True, help="Start a new job paused.")
@click.option("--replace", is_flag=True, help="Replace the whole definition, if the name is taken.")
@with_target
def register(target: Target, name: str, **fields: Any) -> None:
    """Store a job, for the nodes to send.

    SCHEDULE is a cron expression, a shortcut such as @daily, a duration such as 5m, an RRULE, or the ISO 8601
    time of a single run. Put | between several. A time without an offset is in the job's zone.

    \b
    Example:
      celery -A proj mongobeat register digest:42 shop.digest "0 8 * * *" \\
          --kwargs '{"tenant": 42}' --timezone Europe/Berlin
    """
    target.import_tasks()
    try:
        given = _given(name, fields, lambda: _zone_of(target, name))
        result = target.client.register_many([cast(JobSpec, {"name": name, **given})])
        for failure in result.failures.values():
            raise failure
    except JobExists as error:
        if target.client.job(name).source == "stored":
            raise CommandError(f"{error} with --replace") from None
        raise
    _report(target, name, "registered" if result.created else "replaced" if result.replaced else "unchanged")


@click.command()
@click.argument("name")
@click.option("--task", metavar="NAME", help="Another task.")
@click.option("--schedule", metavar="SCHEDULE", help="As for register.")
@definition_options
@unset_option
@with_target
def update(target: Target, name: str, unset: Sequence[str], **fields: Any) -> None:
    """Change parts of a stored job, and keep the rest.

    \b
    Example:
      celery -A proj mongobeat update digest:42 --schedule "0 9 * * *"
    """
    before = target.client.job(name)
    if not (changes := read_changes(target, before, fields, unset)):
        raise click.UsageError("name what to change, such as --schedule")
    target.import_tasks()
    after = target.client.update(name, **changes)
    _report(target, name, "unchanged" if after.version == before.version else "updated")


def read_changes(
    target: Target, job: JobInfo, fields: Mapping[str, Any], unset: Sequence[str]
) -> dict[str, Any]:
    """The flags of a command that changes a job, as the client's arguments."""
    names = (option.strip().lower().lstrip("-").replace("-", "_") for option in unset)
    cleared = dict.fromkeys("labels" if name == "label" else name for name in names)
    zone = None if "timezone" in cleared else job.timezone
    changes = _given(job.name, fields, lambda: zone or default_timezone(target.db))
    for option in sorted(changes.keys() & cleared.keys()):
        raise click.UsageError(f"{option} is both set and unset: keep one of them")
    return changes | cleared


def _zone_of(target: Target, name: str) -> str:
    """The zone that `register` gives this job if it names none."""
    with suppress(JobNotFound):
        if zone := target.client.job(name).timezone:
            return zone
    return default_timezone(target.db)


def _given(name: str, fields: Mapping[str, Any], default_zone: Callable[[], str]) -> dict[str, Any]:
    """The flags that were typed, as the client's arguments."""
    given = {key: value for key, value in fields.items() if value is not None and value != ()}
    if (zone := given.get("timezone") or given.get("options", {}).get("timezone")) is not None:
        zone = checked(name, "timezone", parse_zone, zone)
    if "schedule" in given:
        read = partial(checked, name, "schedule", typed_schedule, given["schedule"])
        if (schedule := read(zone or "UTC")) != given["schedule"]:  # Only then may the zone count.
            given["schedule"] = schedule if zone else read(default_zone())
    return given


def _report(target: Target, name: str, outcome: str) -> None:
    job = target.client.job(name)
    say(f"Job {name!r} is {outcome}: {job.schedule} ({job.timezone}).")
    say_next(target, job)
    say(f"Schedule: {job.words}.")
    for warning in job.warnings:
        note(f"Warning: {warning}")
    warn_if_unsent(target, job)


@click.command()
@click.argument("name", required=False)
@click.option("--prefix", metavar="TEXT", help="Remove the stored jobs whose name starts with this.")
@click.option("--orphaned", is_flag=True, help="Remove the jobs that are declared no more, and no others.")
@click.option("--purge", is_flag=True, help="Erase the history too.")
@yes_option
@with_target
def unregister(
    target: Target, name: str | None, prefix: str | None, orphaned: bool, purge: bool, yes: bool
) -> None:
    """Remove stored or orphaned jobs.

    With --prefix or --orphaned it shows the count and asks first. --orphaned needs a live node, and --prefix
    narrows it. A job that a live node declares cannot be removed.

    \b
    Examples:
      celery -A proj mongobeat unregister digest:42
      celery -A proj mongobeat unregister --prefix digest: --purge --yes
      celery -A proj mongobeat unregister --orphaned
    """
    if (name is not None) == (prefix is not None or orphaned):
        raise click.UsageError("give either a NAME or --prefix or --orphaned")
    if name is not None:
        target.client.unregister(name, purge)
        say(f"Job {name!r} is unregistered{', and its history is erased' if purge else ''}.")
    elif prefix == "":
        # Most likely a shell variable that is not set.
        raise click.UsageError("--prefix is empty, which would remove every job")
    elif orphaned and not target.client.nodes():
        raise CommandError(NO_NODE)
    elif not _unregister_all(target, prefix, Source.DECLARED if orphaned else Source.STORED, purge, yes):
        target.ctx.exit(REFUSED)


def _unregister_all(target: Target, prefix: str | None, source: Source, purge: bool, yes: bool) -> bool:
    """Returns whether all that it tried to remove are gone."""
    names, declared = list[str](), 0
    is_stored = source == Source.STORED
    for job in counted(target.reader.jobs(prefix=prefix, source=None if is_stored else source), "Reading"):
        if job.source == source and job.definer is None:
            names.append(job.name)
        else:
            declared += 1
    if declared and is_stored:
        note(f"Leaving {plural(declared, 'declared job')}. --orphaned removes those that no node declares.")
    if not names:
        kind = "stored" if is_stored else "orphaned"
        say(f"No {kind} job starts with {prefix!r}." if prefix else "No job is orphaned.")
        return True
    sample = ", ".join(map(repr, names[:_NAMES_SHOWN])) + (", ..." if len(names) > _NAMES_SHOWN else "")
    confirm(
        f"Unregister {plural(len(names), 'job')} ({sample}){' and erase the history' if purge else ''}?", yes
    )
    refused, removed = list[MongobeatError](), 0
    with progress("Unregistering", len(names)) as advance:
        for start in range(0, len(names), BULK):
            chunk = names[start : start + BULK]
            outcomes = remove_jobs(editor_of(target.client), chunk, purge=purge, only=source)
            refused += [each for each in outcomes if isinstance(each, MongobeatError)]
            removed += outcomes.count("removed")
            advance(len(chunk))
    for error in refused:
        note(f"Error: {error}")
    say(f"Unregistered {plural(removed, 'job')}.")
    return not refused
