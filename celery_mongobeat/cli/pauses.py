"""`pause` and `resume`."""

from collections.abc import Callable
from datetime import datetime
from functools import partial

import click

from ..client.reports import JobInfo, PauseInfo, ResumeCount
from ..jobs.types import CatchupPolicy
from .common import REFUSED, CommandError, Target, confirm, plural, say, with_target, yes_option
from .control import dry_run_option, say_next, warn_if_unsent
from .flags import label_filter
from .times import when

_prefix_option = click.option("--prefix", metavar="TEXT", help="Every job whose name starts with this.")


@click.command()
@click.argument("name", required=False)
@click.option("--reason", metavar="TEXT", help="Why. Pauses with different reasons stack.")
@click.option("--until", metavar="TIME", help="When it lifts itself: a time, or a duration such as 2h.")
@_prefix_option
@label_filter
@dry_run_option
@yes_option
@with_target
def pause(
    target: Target,
    name: str | None,
    reason: str | None,
    until: str | None,
    prefix: str | None,
    labels: dict[str, str] | None,
    dry_run: bool,
    yes: bool,
) -> None:
    """Stop sending a job's ticks, on all nodes.

    A run that is queued or under way goes on.

    \b
    Examples:
      celery -A proj mongobeat pause nightly-export
      celery -A proj mongobeat pause --prefix digest/ --reason move --until 2h
    """
    _check_choice(name, prefix is not None or bool(labels), dry_run)
    if name is None:
        _pause_many(partial(target.client.pause_many, prefix, reason, until, labels=labels), dry_run, yes)
        return
    has_changed = target.client.pause(name, reason, until)
    job = target.client.job(name)
    say(f"Job {name!r} {'is paused' if has_changed else 'was paused already'}.")
    if until or any(each.reason or each.until for each in job.pauses):
        _say_pauses(target, job)
    if job.lease:
        say(f"Its run on {job.lease.worker} goes on. The release command aborts it.")


@click.command()
@click.argument("name", required=False)
@click.option("--reason", metavar="TEXT", help="Lift only the pause with this reason.")
@click.option("--all", "every", is_flag=True, help="Lift every pause, whoever set it.")
@click.option("--catchup", metavar="latest|all", help="Send the last tick of the paused time, or all.")
@_prefix_option
@label_filter
@dry_run_option
@yes_option
@with_target
def resume(
    target: Target,
    name: str | None,
    reason: str | None,
    every: bool,
    catchup: CatchupPolicy | None,
    prefix: str | None,
    labels: dict[str, str] | None,
    dry_run: bool,
    yes: bool,
) -> None:
    """Go on with a paused job, from its next tick.

    With neither --reason nor --all, a NAME lifts the pauses that have no reason and that of
    pause_after_failures, and --prefix or --label lifts what such a pause without a reason has set. It exits
    with 1 if it lifts nothing and a job stays paused. Without --catchup, the ticks of the paused time are
    recorded as skipped.

    \b
    Examples:
      celery -A proj mongobeat resume nightly-export --catchup latest
      celery -A proj mongobeat resume --prefix digest/ --reason move
    """
    _check_choice(name, prefix is not None or bool(labels), dry_run)
    if name is None:
        _resume_many(
            partial(target.client.resume_many, prefix, reason, catchup, labels=labels, all=every),
            dry_run,
            yes,
        )
        return
    has_changed = target.client.resume(name, reason, catchup, all=every)
    job = target.client.job(name)
    if job.paused:
        news = "That pause is lifted" if has_changed else f"No pause has the reason {reason!r}"
        say(f"{news}. Job {name!r} stays paused{', so nothing is caught up' if catchup else ''}.")
        _say_pauses(target, job)
        if not has_changed:
            target.ctx.exit(REFUSED)
        return
    say(f"Job {name!r} {'is resumed' if has_changed else 'was not paused'}.")
    say_next(target, job)
    warn_if_unsent(target, job)


def describe_pause(pause: PauseInfo, zone: str | None, now: datetime) -> str:
    by = f", by {pause.by}" if pause.by else ""
    until = f", until {when(pause.until, zone, now)}" if pause.until else ""
    return f"{pause.reason or 'No reason given'}{', set in bulk' * pause.bulk}{by}{until}"


def _check_choice(name: str | None, is_bulk: bool, dry_run: bool) -> None:
    if (name is not None) == is_bulk:
        raise click.UsageError("Give either a NAME or --prefix or --label.")
    if dry_run and not is_bulk:
        raise click.UsageError("--dry-run counts the jobs of a --prefix or a --label.")


def _pause_many(pause_many: Callable[..., int], dry_run: bool, yes: bool) -> None:
    if dry_run or not yes:
        count = pause_many(dry_run=True)
        if dry_run or not count:
            say(f"This would pause {plural(count, 'job')}." if dry_run else "There is no job to pause.")
            return
        confirm(f"Pause {plural(count, 'job')}?", yes)
    say(f"Paused {plural(pause_many(), 'job')}.")


def _resume_many(resume_many: Callable[..., ResumeCount], dry_run: bool, yes: bool) -> None:
    count = resume_many(dry_run=dry_run or not yes)
    if dry_run:
        say(f"This would lift pauses of {plural(count, 'job')}: {_afterwards(count)}.")
        return
    if count and not yes:
        confirm(f"Lift pauses of {plural(count, 'job')} ({_afterwards(count)})?", yes)
        count = resume_many()
    if count:
        say(f"Lifted pauses of {plural(count, 'job')}: {_afterwards(count)}.")
    elif count.still_paused:
        raise CommandError(
            f"no job has such a pause ({_afterwards(count)}): "
            "give the reason that status NAME shows with --reason, or lift every pause with --all"
        )
    else:
        say("There is no job to resume.")


def _afterwards(count: ResumeCount) -> str:
    return f"{count.running_again:,} running again, {count.still_paused:,} still paused"


def _say_pauses(target: Target, job: JobInfo) -> None:
    now = target.reader.now()
    for each in job.pauses:
        say(f"  {describe_pause(each, job.timezone, now)}")
