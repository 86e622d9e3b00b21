"""`status NAME`: why one job did or did not run."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import takewhile

from ..client.reports import HistoryEntry, JobInfo, NodeInfo, PendingSend
from ..client.status import cluster_warnings, job_warnings, to_json
from ..jobs.options import OPTIONS
from . import terminal
from .common import Target, plural, say
from .overrides import describe_override
from .pauses import describe_pause
from .steps import describe_steps
from .times import exact, local, relative, took, when

_HISTORY = 1000
_QUEUED = timedelta(seconds=10)  # A run that was sent more recently may well be on its way.
_ARGUMENTS_SHOWN = 300
_ENDINGS = {
    "error": "The last run failed",
    "aborted": "The last run was aborted",
    "lost": "The last run was lost",
    "unconfirmed": "The last tick may not have reached the broker",
}


def explain(target: Target, name: str) -> None:
    job, nodes, history, now = (
        target.client.job(name),
        target.client.nodes(),
        target.client.history(name, _HISTORY),
        target.reader.now(),
    )
    terminal.table([(label, text) for label, text in _facts(job, history, now) if text])
    findings = [*_state(job, nodes, now), *_outcome(job, nodes, history, now)]
    if job.trouble_hint and job.trouble in ("stalled", "missed"):
        findings.insert(0, job.trouble_hint)
    elif job.trouble_hint and job.trouble == "failing" and job.paused:
        findings = [job.trouble_hint]  # It tells of both the failure and the pause.
    if job.source != "lease":
        warnings = target.reader.cluster.warnings(target.reader.snapshot()) + cluster_warnings(nodes)
        findings += [f"Warning: {text}" for text in dict.fromkeys(warnings + job_warnings([job], now))]
    findings += [f"Warning: {text}" for text in job.warnings]
    for finding in findings:
        say()
        terminal.paragraph(finding)


def _facts(job: JobInfo, history: Sequence[HistoryEntry], now: datetime) -> Iterator[tuple[str, str | None]]:
    zone = job.timezone
    yield "Job", job.name
    yield "Description", job.description and " ".join(job.description.split())
    if job.source == "lease":
        yield "Source", "a name that only lease() has used"
    else:
        yield "State", job.state + (", and paused" if job.paused and job.state != "paused" else "")
        for pause in job.pauses:
            yield "Pause", describe_pause(pause, zone, now)
        yield (
            "Trouble",
            job.trouble
            and job.trouble + (f" since {when(job.trouble_since, zone, now)}" if job.trouble_since else ""),
        )
        yield "Source", job.source + (f", defined by node {job.definer}" if job.definer else "")
    yield "Task", job.task
    plain = to_json(job, ["args", "kwargs", "options"])
    for label, value in zip(("Args", "Kwargs", "Send options"), plain.values(), strict=True):
        yield label, value and terminal.cut(json.dumps(value, ensure_ascii=False), _ARGUMENTS_SHOWN)
    if job.schedule:
        yield "Schedule", f"{job.schedule} ({zone})"
        yield "", job.words
        yield "Job options", ", ".join(_options(job))
    yield "Override", describe_override(job, now)
    yield "Labels", ", ".join(f"{key}={value}" for key, value in job.labels.items())
    yield "Next run", when(job.next_run, zone, now)
    yield "Last run", when(job.last_run, zone, now) or "never"
    if job.last_status in ("ok", "aborted") and job.last_duration_ms is not None:
        yield "Result", f"{job.last_status} after {took(job.last_duration_ms)}"
    else:
        yield "Result", job.last_status
    if run := next((entry for entry in history if entry.started_at and entry.status != "skipped"), None):
        yield "Steps", describe_steps(run)
    if job.last_status != "ok":
        yield "Last success", when(job.last_success, zone, now)
    if job.last_status not in _ENDINGS and not job.error:
        yield "Last error", job.last_error
    yield "Last skip", when(job.last_skip, zone, now)
    yield "", job.last_skip_reason
    if lease := job.lease:
        yield "Lease", f"held by {lease.worker} since {relative(lease.acquired_at, now, words=True)}"
        aborting = ", told to abort" if lease.aborting else " unless renewed"
        yield "", f"token {lease.token}, ends {relative(lease.expires_at, now, words=True)}{aborting}"
    for index, send in enumerate(job.pending):
        yield "" if index else "Pending", _pending(send, zone)
    yield (
        "Counts",
        f"{plural(job.run_count, 'run')}, {job.fail_count:,} failed, "
        f"{job.skipped_count:,} skipped, {job.missed_count:,} missed",
    )


def _options(job: JobInfo) -> Iterator[str]:
    for option in sorted(OPTIONS, key=lambda option: not option.always_shown):
        value = getattr(job, option.name)
        match option.name:
            case "description" | "labels" | "timezone" | "if_excluded":
                pass  # Each is shown with something else.
            case "lease_seconds":
                yield f"lease {exact(timedelta(seconds=value))}"
            case "exclude" if value:
                yield f"exclude {' '.join(value)}, if_excluded {job.if_excluded}"
            case _ if value is True:
                yield option.name
            case "max_runs" if value:
                yield f"max_runs {value:,} ({job.runs_left:,} left)"
            case _ if option.always_shown or (value and value != option.default):
                yield f"{option.name} {_shown(value, job.timezone)}"


def _shown(value: object, zone: str | None) -> str:
    if isinstance(value, timedelta):
        return exact(value)
    return local(value, zone) if isinstance(value, datetime) else str(value)


def _pending(send: PendingSend, zone: str | None) -> str:
    text = f"{send.trigger}: " + (f"{send.count:,} ticks from " if send.count > 1 else "")
    text += local(send.tick, zone) + (f", claimed by {send.node}" if send.node else "")
    return text + (f"; its publish failed: {send.error}" if send.error else "")


def _state(job: JobInfo, nodes: Sequence[NodeInfo], now: datetime) -> Iterator[str]:
    if job.state == "invalid":
        yield f"It is left out as invalid: {job.error}"
    elif job.state == "paused":
        yield "It is paused, so its ticks are not sent. The resume command ends that."
    elif job.state == "orphaned":
        fix = " Declare it again, or unregister it." if nodes else ""
        yield f"No live node declares it, so it is not sent.{fix}"
    elif job.state == "finished":
        yield "It has had its max_runs." if job.runs_left == 0 else "Its schedule has no more ticks."
    elif job.state == "overdue":
        cause = " Nodes are live, so see in their logs whether they reach the broker." if nodes else ""
        yield f"A tick has been due for over a minute and is not sent.{cause}"
    elif job.waiting_since:
        since = relative(job.waiting_since, now, words=True)
        yield f"It waits for a slot of the pool {job.pool!r}, and joined the line {since}."
    elif job.next_run and job.next_run < now and job.lease and job.overlap != "allow":
        yield "The next run waits for the one that holds the lease."
    if job.last_skip and (job.last_run is None or job.last_skip > job.last_run):
        yield f"The last tick was {job.last_skip_reason}."


def _outcome(
    job: JobInfo, nodes: Sequence[NodeInfo], history: Sequence[HistoryEntry], now: datetime
) -> Iterator[str]:
    if job.last_status in _ENDINGS:
        yield f"{_ENDINGS[job.last_status]}: {job.last_error}"
    if job.last_status != "sent" or job.last_sent_at is None:
        return
    if not any(node.installed for node in nodes) and not any(entry.worker for entry in history):
        yield "Whether a run starts, and how it ends, is recorded only with install(app) or lease()."
        return
    # A frequent job's last run is always fresh, so go back to the last one that a worker took.
    unseen = [e for e in takewhile(lambda e: not e.started_at, history) if e.status == "sent"]
    oldest = unseen[-1].at if unseen else job.last_sent_at
    if now - oldest < _QUEUED or job.trouble == "stalled":
        return
    sent = f"sent {relative(oldest, now, words=True)}, never started"
    later = f" Nor did the {plural(len(unseen) - 1, 'run')} after it." if len(unseen) > 1 else ""
    yield f"A run was {sent}.{later} See that a worker takes its queue and knows the task."
