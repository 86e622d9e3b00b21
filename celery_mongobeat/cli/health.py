"""`health`: an exit code for probes and alerts."""

import socket
from datetime import timedelta

import click

from ..client.health import Health, HealthReport
from ..client.reports import JobInfo
from ..errors import JobNotFound
from ..schedules import parse_duration
from .common import REFUSED, Target, json_option, say, say_json, with_target
from .times import exact, relative


def _duration(ctx: click.Context, parameter: click.Parameter, text: str | None) -> timedelta | None:
    try:
        return None if text is None else timedelta(milliseconds=parse_duration(text))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.option(
    "--node", is_flag=True, help="Check only that a node on this host is live, and can claim and send."
)
@click.option("--job", metavar="NAME", help="Check only that this job is not in trouble, or orphaned.")
@click.option("--failing", is_flag=True, help="Count any job in trouble, such as one whose last run failed.")
@click.option(
    "--succeeded-within",
    "within",
    metavar="DURATION",
    callback=_duration,
    help="With --job: also that a run has ended well within this time.",
)
@json_option
@with_target
def health(
    target: Target, node: bool, job: str | None, failing: bool, within: timedelta | None, as_json: bool
) -> None:
    """Exit with 1, and say why, if something is wrong.

    The cluster is healthy if a node is live, all nodes can claim and send, MongoDB's clock has not stepped
    back, and no job is stalled, overdue or invalid, has missed its newest tick, or has a task that the
    worker does not know.

    \b
    Examples:
      celery -A proj mongobeat health
      celery -A proj mongobeat health --node
      celery -A proj mongobeat health --job nightly-export --succeeded-within 26h
    """
    if within is not None and job is None:
        raise click.UsageError("--succeeded-within needs --job NAME")
    if failing and node and job is None:
        raise click.UsageError("--node never fails for a job's trouble: leave out --failing")
    verdicts = [Health(target.db).of_host(socket.gethostname())] if node else []
    if job is not None:
        verdicts.append(_one_job(target, job, within, failing))
    verdicts = verdicts or [Health(target.db).of_cluster(failing=failing)]
    problems = [problem for verdict in verdicts for problem in verdict.problems]
    if as_json:
        say_json({"healthy": not problems, "problems": problems})
    elif problems:
        for problem in problems:
            say(f"Unhealthy: {problem}")
    else:
        say(f"Healthy: {'; '.join(verdict.otherwise for verdict in verdicts)}")
    if problems:
        target.ctx.exit(REFUSED)


def _one_job(target: Target, name: str, within: timedelta | None, failing: bool) -> HealthReport:
    try:
        job, now = target.client.job(name), target.reader.now()
    except JobNotFound as error:
        return HealthReport([str(error)], "")
    problems = Health(target.db).of_job(name, failing=failing)
    if within is None:
        return HealthReport(problems, f"job {name!r} is {job.state}")
    if job.last_success is None:
        news = f"job {name!r} has no success on record"
    else:
        news = f"job {name!r} last succeeded {relative(job.last_success, now, words=True)}"
    if job.last_success is None or now - job.last_success > within:
        problems.append(news + (f", not within {exact(within)}" if job.last_success else "") + _since(job))
    return HealthReport(problems, news)


def _since(job: JobInfo) -> str:
    if job.paused:
        return "; it is paused"
    if job.last_error and not job.error:
        return f"; its last error: {job.last_error}"
    if job.last_status == "sent":
        return "; no worker has reported on its last run, which takes install(app) or lease()"
    return ""
