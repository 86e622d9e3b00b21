"""`run-now`, `rerun`, `backfill`, `cancel`, `release` and `reset`."""

from contextlib import suppress

import click

from ..client.reports import BackfillCount, JobInfo
from ..client.requesting import plan_backfill
from ..control.requests import ticks_of
from ..errors import JobNotFound
from ..jobs.checks import checked, instant
from ..schedules import from_ms
from .common import CommandError, Target, confirm, note, plural, say, with_target, yes_option
from .times import local, relative, when

_LARGE_BACKFILL = 100

dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")


@click.command("run-now")
@click.argument("name")
@with_target
def run_now(target: Target, name: str) -> None:
    """Ask the nodes for one extra run of a job.

    It works on a paused job too, and the schedule stays as it is. It is refused while a run holds the lease.

    \b
    Example:
      celery -A proj mongobeat run-now nightly-export
    """
    result = target.client.run_now(name)
    job = target.client.job(name)
    if not result.acquired:
        holder = job.lease.worker if job.lease else "a worker"
        raise CommandError(f"job {name!r} is locked by a run on {holder}: wait for its end, or release it")
    say(f"Requested a run of {name!r}, with task id {result.task_id}.")
    warn_if_unsent(target, job)


@click.command()
@click.argument("name")
@click.argument("tick")
@with_target
def rerun(target: Target, name: str, tick: str) -> None:
    """Ask for one more run for a past tick.

    TICK is an ISO 8601 time, in the job's zone if it has no offset, as the history command shows it. It need
    not be a tick of the job's present schedule.

    \b
    Example:
      celery -A proj mongobeat rerun nightly-export "2026-03-01 02:00"
    """
    result = target.client.rerun(name, tick)
    say(f"Requested a run of {name!r}, with task id {result.task_id}.")
    warn_if_unsent(target, target.client.job(name))


@click.command()
@click.argument("name")
@click.argument("start")
@click.argument("end")
@click.option("--again", is_flag=True, help="Also the ticks whose run is ok, sent or under way.")
@dry_run_option
@yes_option
@with_target
def backfill(target: Target, name: str, start: str, end: str, again: bool, dry_run: bool, yes: bool) -> None:
    """Ask for a run for each of a job's past ticks.

    It takes the ticks from START up to but not including END, and passes over those that history shows as
    ok, sent or under way. Both are ISO 8601 times, in the job's zone if they have no offset; END may be
    "now". It asks first for more than 100 runs.

    \b
    Example:
      celery -A proj mongobeat backfill nightly-export 2026-03-01 2026-03-08
    """
    job = target.client.job(name)
    zone = job.timezone or "UTC"
    since = from_ms(checked(name, "start", instant, start, zone))
    until = (
        target.reader.now()
        if end.strip().lower() == "now"
        else from_ms(checked(name, "end", instant, end, zone))
    )
    span = f"from {local(since, zone)} up to {local(until, zone)}"
    count, spans = plan_backfill(target.client, name, since, until, again=again, dry_run=True)
    if not count and not count.passed_over:
        raise CommandError(f"job {name!r} has no ticks {span}")
    if dry_run:
        for tick in ticks_of(spans):
            say(local(from_ms(tick), zone))
        note(f"This would request {plural(count, 'run')} of {name!r}.")
        if count.passed_over:
            note(f"It would pass over {_passed_over(count)}")
        return
    if count > _LARGE_BACKFILL:
        confirm(f"Request {plural(count, 'run')} of {name!r}, {span}?", yes)
    count = target.client.backfill(name, since, until, again=again)
    say(f"Requested {plural(count, 'run')} of {name!r},")
    say(f"{span}.")
    if count.passed_over:
        say(f"Passed over {_passed_over(count)}")
    if count:
        warn_if_unsent(target, job)


def _passed_over(count: BackfillCount) -> str:
    return f"{plural(count.passed_over, 'tick')} whose run is ok, sent or under way. --again runs those too."


@click.command()
@click.argument("name")
@with_target
def cancel(target: Target, name: str) -> None:
    """Stop a job's requested runs that have not started.

    Those are the runs of run-now, rerun, backfill and resume --catchup. The schedule goes on. A run that
    is in the broker can be stopped only with install(app).

    \b
    Example:
      celery -A proj mongobeat cancel nightly-export
    """
    if runs := target.client.cancel(name):
        say(f"Dropped {plural(runs, 'requested run')} of {name!r}.")
    else:
        say(f"Job {name!r} has no requested run that can still be stopped.")


@click.command()
@click.argument("name")
@click.option("--force", is_flag=True, help="Free the lease at once, though its holder may still be working.")
@with_target
def release(target: Target, name: str, force: bool) -> None:
    """Abort the run that holds a job's lease.

    The run sees `aborted` within seconds, and the lease passes on when it exits or the lease ends.

    \b
    Example:
      celery -A proj mongobeat release nightly-export
    """
    lease = None
    with suppress(JobNotFound):  # A run may outlast its job.
        lease = target.client.job(name).lease
    if not target.client.release(name, force):
        say(f"No run holds the lease of {name!r}.")
    elif force:
        say(f"The lease of {name!r} is free.")
        if lease:
            say(f"The run on {lease.worker} may go on until it sees that it is aborted.")
    else:
        say(f"The run of {name!r}{f' on {lease.worker}' if lease else ''} is told to abort.")
        if lease:
            expiry = relative(lease.expires_at, target.reader.now(), words=True)
            say(f"The lease is free when it exits, or {expiry}.")


@click.command()
@click.argument("name")
@click.option("--force", is_flag=True, help="Unregister a stored job that is beyond repair.")
@dry_run_option
@yes_option
@with_target
def reset(target: Target, name: str, force: bool, dry_run: bool, yes: bool) -> None:
    """Mend a job that is damaged or ahead of the clock.

    Its definition and its history stay. It asks first if ticks may be sent a second time.

    \b
    Example:
      celery -A proj mongobeat reset nightly-export
    """
    result = target.client.reset(name, force=force, dry_run=True)
    if not dry_run:
        if result.may_repeat_until:
            last = local(result.may_repeat_until, "UTC")
            confirm(f"Ticks up to {last} may have been sent, and would go out again. Reset {name!r}?", yes)
        result = target.client.reset(name, force=force)
    for change in result.changes:
        say(change)
    if not result.changes:
        say(f"The row of {name!r} is sound: there is nothing to reset.")
    else:
        say("This was a dry run: nothing was changed." if dry_run else f"Job {name!r} is reset.")


def say_next(target: Target, job: JobInfo) -> None:
    if job.next_run:
        say(f"Next run: {when(job.next_run, job.timezone, target.reader.now())}.")
    elif job.state == "paused":
        say("It is paused.")
    elif job.state == "finished":
        note("Warning: its schedule has no tick to come.")


def warn_if_unsent(target: Target, job: JobInfo) -> None:
    """After a change that only a node can act on."""
    nodes = target.client.nodes()
    if not nodes:
        note("Warning: no node is live, so nothing is sent until one starts.")
    elif job.source == "declared" and job.definer is None:
        note("Warning: no live node declares this job, so nothing is sent until one does.")
    elif job.error:
        note(f"Warning: nothing is sent for invalid {job.error}")
    elif job.overlap != "allow" and not any(node.installed for node in nodes):
        note(f"Warning: overlap {job.overlap!r} needs install(app), which no live node has.")
