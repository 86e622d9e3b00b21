"""What ran and what is coming, for the few jobs that matter most at the moment. It reads indexes alone."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from statistics import median_low

from ..client.client import Client
from ..client.reader import Reader
from ..client.reports import HistoryEntry, JobInfo
from ..errors import InvalidJob, JobNotFound
from .inputs import Json

#: How far it looks back. It looks half as far ahead.
RANGES = {
    "2m": timedelta(minutes=2),
    "1h": timedelta(hours=1),
    "24h": timedelta(days=1),
    "7d": timedelta(days=7),
}
MAX_LANES = 10
MAX_MARKS = 150  # Of one job, on each side of now.


def timeline(client: Client, reader: Reader, wanted: str | None) -> Json:
    """Without a range, it takes the shortest that shows a few ticks of most of the jobs."""
    now = reader.now()
    failures = client.failures(since=RANGES[wanted or "24h"], limit=MAX_MARKS)
    jobs, has_more = _jobs(client, failures)
    coming = {job.name: _coming(client, job) for job in jobs}
    if wanted is None:
        gaps = [ticks[1] - ticks[0] for ticks in coming.values() if len(ticks) > 1]
        usual = median_low(gaps or [timedelta(hours=1)])
        wanted = next((key for key, length in RANGES.items() if length >= 4 * usual), "7d")
    start, end = now - RANGES[wanted], now + RANGES[wanted] / 2
    recent = reader.recent(list(coming), MAX_MARKS)
    lanes = []
    for job in jobs:
        past, ticks = recent[job.name], coming[job.name]
        # A busy job's last entries may not reach back to its failures.
        entries = {each.cursor: each for each in (*failures, *past) if each.job == job.name}.values()
        runs = sorted(
            (each for each in entries if each.at >= start and (each.tick or each.started_at)),
            key=lambda e: e.at,
        )
        lanes.append(
            {
                "name": job.name,
                "trouble": job.trouble,
                "paused": job.paused,
                "runs": [[_ms(run.started_at or run.at), run.duration_ms, run.status] for run in runs],
                "coming": [_ms(tick) for tick in ticks if tick <= end],
                # Beyond these there are more, too many to draw.
                "cutBefore": _ms(past[-1].at) if len(past) == MAX_MARKS and past[-1].at > start else None,
                "cutAfter": _ms(ticks[-1]) if len(ticks) == MAX_MARKS and ticks[-1] < end else None,
            }
        )
    span = {"start": _ms(start), "now": _ms(now), "end": _ms(end)}
    return {"range": wanted, "ranges": list(RANGES), **span, "lanes": lanes, "hasMore": has_more}


def _jobs(client: Client, failures: Sequence[HistoryEntry]) -> tuple[list[JobInfo], bool]:
    """All, if they fit. Otherwise some in trouble, some that failed, and those that are due next."""
    first = list(client.jobs(limit=MAX_LANES + 1))
    if len(first) <= MAX_LANES:
        return sorted(first, key=_troubled_first), False
    chosen = {job.name: job for job in client.jobs(limit=MAX_LANES // 2, troubled=True)}
    failed = list(dict.fromkeys(entry.job for entry in failures))[:2]
    due = [run.job for run in client.upcoming(RANGES["7d"], limit=MAX_MARKS)]
    for name in dict.fromkeys([*failed, *due, *(job.name for job in first)]):
        if len(chosen) < MAX_LANES and name not in chosen:
            with suppress(JobNotFound):
                chosen[name] = client.job(name)
    return sorted(chosen.values(), key=_troubled_first), True


def _troubled_first(job: JobInfo) -> tuple[bool, str]:
    return job.trouble is None, job.name


def _coming(client: Client, job: JobInfo) -> list[datetime]:
    """Only the ticks that will be sent, as far as is known."""
    ends = [pause.until for pause in job.pauses if pause.until]
    if job.state in ("orphaned", "invalid") or (job.paused and len(ends) < max(len(job.pauses), 1)):
        return []
    try:
        return client.next_runs(job.name, MAX_MARKS, max(ends) - timedelta(milliseconds=1) if ends else None)
    except (InvalidJob, JobNotFound):
        return []


def _ms(time: datetime) -> int:
    return round(time.timestamp() * 1000)
