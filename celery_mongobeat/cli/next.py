"""`next`: the coming ticks of a job or of an expression."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple, cast

import click

from ..client.inputs import MAX_NEXT_RUNS
from ..client.previews import preview, preview_of
from ..client.reports import JobInfo
from ..errors import ConfigError, InvalidJob, JobNotFound, StoreUnavailable
from ..jobs.checks import checked, instant
from ..jobs.declared import Declared, is_guarded, read_schedule
from ..jobs.types import JobOptions, ScheduleLike
from ..schedules import from_ms, iso, parse_zone, to_ms
from ..settings import load_settings
from . import terminal
from .common import CommandError, Target, json_option, note, say, say_json, with_target
from .flags import tick_options
from .times import in_zone, local, relative, typed_schedule

#: Text that is meant as a schedule even if it is a wrong one, so that no server is asked about it.
_CRON_LIKE = re.compile(r"\s*(@\w+\s*$|[\d*][\w*,/#?-]*(\s+[\w*,/#?-]+){3,}\s*$|\*|CRON_TZ=|(?is:.*FREQ=))")


class _Ticks(NamedTuple):
    schedule: str
    words: str
    warnings: Sequence[str]
    zone: str
    ticks: list[datetime]
    now: datetime


@click.command("next")
@click.argument("text", metavar="NAME|SCHEDULE")
@click.option(
    "--timezone", metavar="ZONE", help="The zone of a SCHEDULE, or the one to show a job's ticks in."
)
@click.option(
    "--count", type=click.IntRange(1, MAX_NEXT_RUNS), default=5, metavar="N", help="How many. Default: 5."
)
@click.option("--after", metavar="TIME", help="Start from this ISO 8601 time instead of now.")
@click.option(
    "--job", "is_name", is_flag=True, help="Take the argument as a name, even if it reads as a schedule."
)
@tick_options
@json_option
@with_target
def next_(
    target: Target,
    text: str,
    timezone: str | None,
    count: int,
    after: str | None,
    is_name: bool,
    as_json: bool,
    **flags: object,
) -> None:
    """Show the coming ticks of a job or a schedule.

    A SCHEDULE needs no server, nor with -A does a job in beat_schedule. Quote a SCHEDULE, or the shell will
    expand its stars.

    \b
    Examples:
      celery -A proj mongobeat next nightly-export
      celery mongobeat next "0 8 * * mon" --timezone Europe/Berlin
      celery mongobeat next "last friday of the month at 4pm"
    """
    try:
        shown = None if timezone is None else parse_zone(timezone)
    except ValueError as error:
        raise CommandError(f"--timezone: {error}") from None
    options = cast(JobOptions, {key: value for key, value in flags.items() if value})
    if is_name:
        found = _of_job(target, text, count, after, options)
    else:
        found = _of_either(target, text, shown, count, after, options)
    for warning in found.warnings:
        note(f"Warning: {warning}")
    if as_json:
        ticks = [iso(to_ms(tick)) for tick in found.ticks]
        document = {"schedule": found.schedule, "timezone": found.zone, "ticks": ticks}
        say_json({**document, "words": found.words, "warnings": list(found.warnings)})
        return
    terminal.paragraph(f"{found.schedule} ({found.zone})")
    terminal.paragraph(found.words)
    shown = shown or found.zone
    for tick in found.ticks:
        say(f"{in_zone(tick, shown):%a} {local(tick, shown)}  {relative(tick, found.now, words=True)}")
    if not found.ticks:
        say("No coming tick is known.")


def _of_either(
    target: Target, text: str, zone_name: str | None, count: int, after: str | None, options: JobOptions
) -> _Ticks:
    if text.strip().isalpha():  # A job may well be called "hourly".
        with suppress(JobNotFound, ConfigError):
            return _of_job(target, text, count, after, options)
    zone_name = zone_name or load_settings(target.app, need_url=False).timezone
    try:
        schedule = cast(ScheduleLike, typed_schedule(text, zone_name))
        found = preview(schedule, count=count, after=after, **options | {"timezone": zone_name})
    except InvalidJob as error:
        if error.field != "schedule":
            raise CommandError(f"--{str(error.field).replace('_', '-')}: {error.problem}") from None
        complaint = error.problem
    except ValueError as error:
        complaint = str(error)
    else:
        return _Ticks(found.schedule, found.words, found.warnings, zone_name, found.ticks, datetime.now(UTC))
    if _CRON_LIKE.match(text):
        raise CommandError(complaint)
    try:
        return _of_job(target, text, count, after, options)
    except (JobNotFound, ConfigError) as error:
        is_like_a_name = len(text.split()) == 1 and not text.lstrip()[0].isdigit()
        if isinstance(error, JobNotFound) and is_like_a_name:
            raise
        raise CommandError(f"{complaint} (as a job's name: {error})") from None


def _of_job(target: Target, name: str, count: int, after: str | None, options: JobOptions) -> _Ticks:
    job: JobInfo | Declared
    try:
        job = target.client.job(name)
    except (ConfigError, JobNotFound, StoreUnavailable) as error:
        if (declared := _declared(target).get(name)) is None:
            raise
        note(f"This is job {name!r} as beat_schedule has it, if it started afresh ({error}).")
        job = declared.settled(name, None)
    for option in options:
        raise click.UsageError(f"--{option.replace('_', '-')} is for a SCHEDULE: a job has its own")
    if isinstance(job, Declared):
        if job.definition is None:
            raise InvalidJob(job.error)
        found = preview_of(name, job.definition, count, after)
        return _Ticks(
            found.schedule, found.words, found.warnings, found.timezone, found.ticks, datetime.now(UTC)
        )
    zone_name = job.timezone or "UTC"
    start = None if after is None else from_ms(checked(name, "after", instant, after, zone_name))
    ticks = target.client.next_runs(name, count, start)
    if job.state in ("paused", "orphaned"):
        note(f"Job {name!r} is {job.state}: as long as it is, these are not sent.")
    return _Ticks(job.schedule or "", job.words or "", job.warnings, zone_name, ticks, target.reader.now())


def _declared(target: Target) -> dict[str, Declared]:
    if not target.ctx.find_root().params.get("app"):
        return {}
    app = target.app
    app.loader.import_default_modules()  # As beat does: task modules and signal receivers add entries.
    app.finalize()
    zone = load_settings(app, need_url=False).timezone
    return read_schedule(app.conf.beat_schedule or {}, zone, guarded=is_guarded(app))
