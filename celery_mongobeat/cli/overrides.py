"""`override` and `revert`: changes to declared jobs."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import click

from ..client.reports import JobInfo
from ..control.overrides import beside
from .common import Target, say, with_target
from .control import say_next, warn_if_unsent
from .flags import job_options, unset_option
from .register import read_changes
from .times import when


@click.command()
@click.argument("name")
@click.option("--schedule", metavar="SCHEDULE", help="As for register.")
@click.option("--reason", metavar="TEXT", help="Why.")
@click.option("--until", metavar="TIME", help="When it ends by itself: a time, or a duration such as 7d.")
@job_options
@unset_option
@with_target
def override(
    target: Target, name: str, reason: str | None, until: str | None, unset: Sequence[str], **fields: Any
) -> None:
    """Change a declared job without a deploy.

    The override holds the schedule and any job options. It outlives restarts and deploys, until the revert
    command or --until. Another call adds to it.

    \b
    Example:
      celery -A proj mongobeat override digest --schedule "30 9 * * *" \\
          --reason INC-42 --until 7d
    """
    before = target.client.job(name)
    changes = read_changes(target, before, fields, unset)
    if not changes and not (before.override and (reason or until)):
        raise click.UsageError("name what to override, such as --schedule")
    job = target.client.override(name, reason=reason, until=until, **changes)
    say(f"Job {name!r} is overridden: {describe_override(job, target.reader.now())}.")
    say_next(target, job)
    warn_if_unsent(target, job)


@click.command()
@click.argument("name")
@with_target
def revert(target: Target, name: str) -> None:
    """End a job's override, and follow the code again.

    \b
    Example:
      celery -A proj mongobeat revert digest
    """
    if not target.client.revert(name):
        say(f"Job {name!r} has no override.")
        return
    job = target.client.job(name)
    say(f"Job {name!r} follows the code again: {job.schedule} ({job.timezone}).")
    say_next(target, job)


def describe_override(job: JobInfo, now: datetime) -> str | None:
    if (found := job.override) is None:
        return None
    until = f"until {when(found.until, job.timezone, now)}" if found.until else None
    parts = beside(found.values, found.declared), found.reason, found.by and f"by {found.by}", until
    return ", ".join(filter(None, parts))
