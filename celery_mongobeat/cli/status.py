"""`status`: the jobs, the nodes and the warnings at a glance."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import click

from ..client.reports import JobInfo, NodeInfo, PoolInfo
from ..client.status import Status, read_status, status_document, to_json
from ..errors import StoreUnavailable
from ..monitoring.listing import STATES
from ..text import address
from . import terminal
from .common import Target, json_option, plural, say, say_json, with_target
from .explain import explain
from .flags import label_filter
from .overrides import describe_override
from .times import relative, rough, took

_FAILED = ("error", "aborted", "lost", "unconfirmed")
_ERRORS_SHOWN = 10
_LEAST_SCHEDULE = 16


@click.command()
@click.argument("name", required=False)
@click.option("--prefix", metavar="TEXT", help="Only jobs whose name starts with this.")
@label_filter
@click.option(
    "--state",
    type=click.Choice(STATES, case_sensitive=False),
    metavar="STATE",
    help=f"Only jobs in this state: {', '.join(STATES)}.",
)
@click.option("--troubled", is_flag=True, help="Only jobs in trouble, or whose last run failed.")
@click.option("--after", metavar="NAME", help="Go on from the last name of a list that was cut.")
@click.option(
    "--limit", type=click.IntRange(1), default=100, metavar="N", help="The most jobs. Default: 100."
)
@json_option
@with_target
def status(target: Target, name: str | None, limit: int, as_json: bool, **filters: Any) -> None:
    """Show the jobs and nodes, or one job in full.

    With a NAME it tells why that job did or did not run.

    \b
    Examples:
      celery -A proj mongobeat status
      celery -A proj mongobeat status nightly-export
      celery mongobeat status --url mongodb://localhost/shop --state overdue
    """
    if name is not None:
        if any(filters.values()):
            raise click.UsageError("give a NAME or filters for the list, not both")
        if as_json:
            say_json(to_json(target.client.job(name)))
        else:
            explain(target, name)
        return
    page = read_status(target.reader, limit=limit, or_failed=True, **filters)
    if as_json:
        say_json(status_document(page))
        return
    if page.jobs:
        _jobs(page.jobs, page.now)
        _errors(page.jobs)
        _overrides(page.jobs, page.now)
        if page.next_after is not None:
            _say_cut(target, page, filters)
    elif any(filters.values()):
        say("No job matches.")
    else:
        settings = target.db.settings
        place = f"at {address(settings.url)}, in database {target.db.locks.database.name!r}"
        terminal.paragraph(f"No jobs in namespace {settings.namespace!r} {place}.")
    if page.pools:
        say()
        _pools(page.pools)
    if page.nodes:
        say()
        _nodes(page.nodes, page.now)
    if page.warnings or page.notes:
        say()
    for warning in page.warnings:
        terminal.paragraph(f"Warning: {warning}")
    for note in page.notes:
        terminal.paragraph(f"Note: {note}")


def _jobs(jobs: Sequence[JobInfo], now: datetime) -> None:
    rows = [["JOB", "SCHEDULE", "ZONE", "NEXT RUN", "LAST RUN", "RESULT"]]
    for job in jobs:
        last_run = relative(job.last_run, now) if job.last_run else "-"
        rows.append(
            [job.name, job.schedule or "-", job.timezone or "-", _next(job, now), last_run, _result(job)]
        )
    sizes = terminal.widths(rows)
    if terminal.spare(sizes) < 0 or {job.timezone for job in jobs} <= {"UTC", None}:
        rows = [[*row[:2], *row[3:]] for row in rows]
        del sizes[2]
    if terminal.spare(sizes) < 0:
        # Schedules give way to the names that can then stay on their line, and to no others.
        room = terminal.spare(sizes) + sizes[0] + sizes[1]
        most = room - min(sizes[1], _LEAST_SCHEDULE)
        sizes[0] = max((size for row in rows if (size := terminal.width(row[0])) <= most), default=0)
        sizes[1] = min(sizes[1], room - sizes[0])
    terminal.named_table(rows, sizes, colored=(-3, -1))


def _next(job: JobInfo, now: datetime) -> str:
    if job.state == "overdue" and job.next_run and job.next_run < now:
        return f"overdue {rough(now - job.next_run)}"
    if job.state == "active" and job.waiting_since:
        return f"waits {rough(now - job.waiting_since)}"
    if job.state != "active" or job.next_run is None:
        return job.state
    return relative(job.next_run, now) if job.next_run > now else "due"


def _result(job: JobInfo) -> str:
    if job.trouble in ("stalled", "missed"):
        return job.trouble
    if job.last_status == "ok" and job.last_duration_ms is not None:
        return f"ok {took(job.last_duration_ms)}"
    return job.last_status or "-"


def _error(job: JobInfo) -> str | None:
    if job.state == "invalid":
        return job.error
    if job.trouble in ("stalled", "missed") or (job.trouble and job.paused):
        return f"job {job.name!r}: {job.trouble_hint}"
    # A job is failing while its next run is queued, too.
    has_failed = job.trouble == "failing" or job.last_status in _FAILED
    return f"job {job.name!r}: {job.last_error}" if has_failed and job.last_error else None


def _errors(jobs: Sequence[JobInfo]) -> None:
    errors = [error for job in jobs if (error := _error(job))]
    if errors:
        say()
    for error in errors[:_ERRORS_SHOWN]:
        terminal.paragraph(terminal.cut(error, 2 * terminal.screen_width() - 20))
    if len(errors) > _ERRORS_SHOWN:
        say(f"And {plural(len(errors) - _ERRORS_SHOWN, 'more error')}: see status NAME.")


def _overrides(jobs: Sequence[JobInfo], now: datetime) -> None:
    for job in (job for job in jobs if job.override):
        say()
        terminal.paragraph(f"Job {job.name!r} is overridden: {describe_override(job, now)}.")


def _say_cut(target: Target, page: Status, filters: Mapping[str, Any]) -> None:
    """Trouble may lie beyond the cut, so count all that the filters match."""
    text = f"The list is cut at {plural(len(page.jobs), 'job')}."
    if not filters["troubled"]:
        with suppress(StoreUnavailable):  # The list is worth having without its total.
            counts = target.reader.counts(prefix=filters["prefix"], labels=filters["labels"])
            if state := filters["state"]:
                counts = dict.fromkeys(counts, 0) | {state: counts[state]}
            states = ", ".join(f"{counts[state]:,} {state}" for state in STATES if counts[state])
            failing = f"; {counts['failing']:,} failing" if counts["failing"] else ""
            text += f" In all there are {sum(counts[state] for state in STATES):,}: {states}{failing}."
    say()
    terminal.paragraph(text)
    say("See others with --limit, --after, --prefix, --label, --state or --troubled.")


def _pools(pools: Sequence[PoolInfo]) -> None:
    rows = [["POOL", "SIZE", "RUNNING", "QUEUED", "WAITING"]]
    rows += [
        [each.name, *(f"{n:,}" for n in (each.size, each.running, each.queued, each.waiting))]
        for each in pools
    ]
    terminal.named_table(rows, terminal.widths(rows))


def _nodes(nodes: Sequence[NodeInfo], now: datetime) -> None:
    rows = [["NODE", "UP", "SEEN", "CLOCK", "VERSION", "DELIVERY"]]
    for node in nodes:
        skew = f"{'-' if node.clock_skew_ms < 0 else '+'}{took(abs(node.clock_skew_ms))}"
        seen = relative(min(node.seen_at, now), now)
        rows.append([node.id, rough(now - node.started_at), seen, skew, node.version, node.delivery or "-"])
    terminal.named_table(rows, terminal.widths(rows))
