"""What ran and what is coming, for the few jobs that matter most at the moment. It reads indexes alone."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from statistics import median_low

from ..client.base import connection_of
from ..client.client import Client
from ..client.reader import Reader
from ..client.reports import HistoryEntry, JobInfo
from ..control.queries import ControlQueries
from ..errors import JobNotFound
from ..monitoring.snapshot import ClusterSnapshot
from ..ticks.spans import FOREVER
from .coming import coming_ticks, next_runs_after_pauses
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
_DECLARED_READ = 200  # Paused and orphaned ones come first in the index.
_RESTLESS = timedelta(seconds=30)


def timeline(
    client: Client, wanted: str | None, troubled: Sequence[str], latest_failures: Sequence[HistoryEntry]
) -> Json:
    """Without a range, it takes the shortest that shows a few ticks of most of the jobs."""
    db = connection_of(client)
    reader = Reader(db)
    now = reader.now()
    failed = [entry.job for entry in latest_failures if now - entry.at < RANGES[wanted or "24h"]]
    failures = [*latest_failures, *client.failures(since=RANGES[wanted or "24h"], limit=MAX_MARKS)]
    jobs, has_more = _jobs(client, troubled, failed)
    after_pauses = next_runs_after_pauses(db, jobs)
    coming = {
        job.name: coming_ticks(client, job, MAX_MARKS, after_pauses.get(job.name))
        if job.next_run or job.name in after_pauses
        else []
        for job in jobs
    }
    places = {name: place for place, name in enumerate(dict.fromkeys([*troubled, *failed]))}
    jobs.sort(key=lambda job: (places.get(job.name, len(places)), _turn(coming[job.name], now), job.name))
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


def _jobs(client: Client, troubled: Sequence[str], failed: Sequence[str]) -> tuple[list[JobInfo], bool]:
    """All, if they fit. Otherwise some in trouble, some that failed, and those that are due next."""
    first = list(client.jobs(limit=MAX_LANES + 1))
    if len(first) <= MAX_LANES:
        return first, False
    troubled = troubled[: MAX_LANES // 2]
    failed = [name for name in failed if name not in troubled][:2]
    chosen: list[JobInfo] = []
    for name in dict.fromkeys([*troubled, *failed, *_due_next(client), *(job.name for job in first)]):
        if len(chosen) < MAX_LANES:
            with suppress(JobNotFound):
                chosen.append(client.job(name))
    return chosen, True


def _due_next(client: Client) -> list[str]:
    """Each job once. `upcoming` lists ticks, and one busy job would fill that list."""
    db = connection_of(client)
    find, snapshot = ControlQueries(db), ClusterSnapshot.read(db)
    declared = find.declared_due("", FOREVER, _DECLARED_READ)
    rows = [row for row in declared if row.schedule_hash in snapshot.schedule_hashes]
    rows += find.stored_waking("", -1, FOREVER, 2 * MAX_LANES)
    due = [(row.due_at, row.name) for row in rows if row.due_at is not None and not (row.paused or row.error)]
    return [name for _, name in sorted(due)]


def _turn(coming: Sequence[datetime], now: datetime) -> timedelta:
    """How soon it is due. Jobs that tick many times a minute would swap lanes at each refresh."""
    if len(coming) > 1 and (gap := coming[1] - coming[0]) < _RESTLESS and coming[0] - now <= gap:
        return gap
    return coming[0] - now if coming else timedelta.max


def _ms(time: datetime) -> int:
    return round(time.timestamp() * 1000)
