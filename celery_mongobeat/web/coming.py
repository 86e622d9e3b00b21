"""The ticks that a job will really send, which for a paused one are those after its pauses have ended."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from ..client.client import Client
from ..client.reports import JobInfo
from ..control.pauses import lift_ended
from ..control.queries import ControlQueries
from ..db.connection import Connection
from ..errors import InvalidJob, JobNotFound
from ..schedules import from_ms, to_ms, zone
from ..ticks.triggered import WHEN_TRIGGERED
from .inputs import Json

_INSTANT = timedelta(milliseconds=1)


def next_runs_after_pauses(db: Connection, jobs: Sequence[JobInfo]) -> dict[str, datetime]:
    """By name, for those of the jobs whose pauses all end by themselves."""
    ends = {
        job.name: max(pause.until for pause in job.pauses if pause.until)
        for job in jobs
        if job.state == "paused" and job.pauses and all(pause.until for pause in job.pauses)
    }
    found = {}
    for name, paused in (ControlQueries(db).without_arguments(list(ends)) if ends else {}).items():
        row = lift_ended(paused, to_ms(ends[name]))
        if row.definition and not row.paused and row.due_at and row.due_at != WHEN_TRIGGERED:
            found[name] = from_ms(row.due_at - row.definition.jitter_delay_ms(name))
    return found


def coming_ticks(client: Client, job: JobInfo, count: int, after_pause: datetime | None) -> list[datetime]:
    """From `after_pause` on, if it has such a tick."""
    try:
        return client.next_runs(job.name, count, after_pause and after_pause - _INSTANT)
    except (InvalidJob, JobNotFound):  # The page shows the job's error.
        return []


def in_zone(ticks: Iterable[datetime], zone_name: str) -> list[Json]:
    """With the wall-clock time worked out here: the browser's rules for the zone may be older."""
    return [{"at": tick.isoformat(), "local": tick.astimezone(zone(zone_name)).isoformat()} for tick in ticks]
