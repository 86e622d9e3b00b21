"""`history` and `failures`: runs, skipped ticks and changes."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import click

from ..client.inputs import MAX_HISTORY
from ..client.reports import HistoryEntry
from ..client.status import to_json
from ..errors import JobNotFound
from . import terminal
from .common import Target, json_option, plural, say, say_json, with_target
from .flags import label_filter
from .times import local, took

_limit_option = click.option(
    "--limit",
    type=click.IntRange(1, MAX_HISTORY),
    default=20,
    metavar="N",
    help="The most entries. Default: 20.",
)
_before_option = click.option("--before", metavar="CURSOR|TIME", help="Only entries older than this.")


@click.command()
@click.argument("name")
@_limit_option
@_before_option
@click.option("--failures", "failures_only", is_flag=True, help="Only runs and sends that failed.")
@json_option
@with_target
def history(
    target: Target, name: str, limit: int, before: str | None, failures_only: bool, as_json: bool
) -> None:
    """List a job's runs and changes, newest first.

    Skipped and missed ticks show with their reason. Times are in the job's zone.

    \b
    Example:
      celery -A proj mongobeat history nightly-export --limit 50
    """
    client = target.client
    entries = client.history(name, min(limit + 1, MAX_HISTORY), before, failures_only=failures_only)
    if as_json:
        say_json({"history": [to_json(entry) for entry in entries[:limit]]})
        return
    if not entries:
        say(f"Job {name!r} has no {'such entries' if before or failures_only else 'history'}.")
        return
    zone = "UTC"
    with suppress(JobNotFound):  # History outlives its job.
        zone = client.job(name).timezone or zone
    rows = [[f"TIME ({zone})", "STATUS", "TOOK", "DETAIL"]]
    for entry in entries[:limit]:
        duration = "" if entry.duration_ms is None else took(entry.duration_ms)
        rows.append([local(_time(entry), zone, offset=False), entry.status, duration, _detail(entry, zone)])
    terminal.table(rows, colored=(1,))
    _say_if_cut(entries, limit)


@click.command()
@click.option("--prefix", metavar="TEXT", help="Only jobs whose name starts with this.")
@label_filter
@click.option("--since", metavar="TIME", help="A time, or a duration before now such as 12h.")
@_limit_option
@_before_option
@json_option
@with_target
def failures(
    target: Target,
    prefix: str | None,
    labels: dict[str, str] | None,
    since: str | None,
    limit: int,
    before: str | None,
    as_json: bool,
) -> None:
    """List the failed runs of all jobs, newest first.

    \b
    Example:
      celery -A proj mongobeat failures --since 12h
    """
    entries = target.client.failures(prefix, since, min(limit + 1, MAX_HISTORY), before, labels=labels)
    if as_json:
        say_json({"failures": [to_json(entry) for entry in entries[:limit]]})
        return
    if not entries:
        say("No failure is recorded.")
        return
    # With its offset, a time can be pasted into `rerun` whatever the job's zone is.
    zone = target.db.settings.timezone
    rows = [
        [local(_time(each), zone), each.job, each.status, _detail(each, zone)] for each in entries[:limit]
    ]
    terminal.table([["TIME", "JOB", "STATUS", "DETAIL"], *rows], colored=(2,))
    _say_if_cut(entries, limit)


def _time(entry: HistoryEntry) -> datetime:
    """The instant of a change or a request is of no interest below the second."""
    return entry.tick if entry.tick and entry.trigger != "manual" else entry.at.replace(microsecond=0)


def _say_if_cut(entries: Sequence[HistoryEntry], limit: int) -> None:
    if len(entries) > limit:
        say()
        say("There are older entries: raise --limit to see them, or add")
        say(f"--before {entries[limit - 1].cursor}")


def _detail(entry: HistoryEntry, zone: str) -> str:
    parts = []
    if entry.count > 1 and entry.first_tick:
        parts.append(f"{plural(entry.count, 'tick')} from {local(entry.first_tick, zone, offset=False)}")
    if entry.trigger not in (None, "schedule"):
        parts.append(str(entry.trigger))
    if entry.by:
        parts.append(f"by {entry.by}")
    if entry.retries:
        parts.append(f"retry {entry.retries}")
    if cause := entry.error or entry.reason:
        parts.append(cause)
    elif entry.worker:
        parts.append(f"on {entry.worker}")
    elif entry.node:
        parts.append(f"{'from' if entry.by else 'by'} {entry.node}")
    return ", ".join(parts)
