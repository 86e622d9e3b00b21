"""`upcoming`: what will run soon, across jobs."""

import click

from ..client.status import to_json
from ..client.upcoming import MAX_UPCOMING
from . import terminal
from .common import Target, json_option, say, say_json, with_target
from .flags import label_filter
from .times import local, relative


@click.command()
@click.argument("within", default="1h")
@click.option("--prefix", metavar="TEXT", help="Only jobs whose name starts with this.")
@label_filter
@click.option(
    "--limit",
    type=click.IntRange(1, MAX_UPCOMING),
    default=50,
    metavar="N",
    help="The most runs. Default: 50.",
)
@json_option
@with_target
def upcoming(
    target: Target, within: str, prefix: str | None, labels: dict[str, str] | None, limit: int, as_json: bool
) -> None:
    """List what will run soon, across jobs.

    WITHIN is a duration, 1h by default. The times include jitter.

    \b
    Example:
      celery -A proj mongobeat upcoming 12h
    """
    runs = target.client.upcoming(within, prefix, min(limit + 1, MAX_UPCOMING), labels=labels)
    if as_json:
        say_json({"upcoming": [to_json(run) for run in runs[:limit]]})
        return
    if not runs:
        say(f"Nothing will run within {within}.")
        return
    zone, now = target.db.settings.timezone, target.reader.now()
    rows = [
        [local(run.send_at, zone, offset=False), relative(run.send_at, now), run.job, run.task]
        for run in runs[:limit]
    ]
    terminal.table([[f"TIME ({zone})", "WHEN", "JOB", "TASK"], *rows])
    if len(runs) > limit:
        say()
        say("There are more: raise --limit to see them.")
