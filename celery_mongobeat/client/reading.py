"""The client's calls that read jobs, nodes and history."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from itertools import islice

from ..control.overrides import coming_ticks
from ..control.queries import ControlQueries
from ..errors import InvalidJob, JobNotFound
from ..jobs.checks import check_name, checked, instant
from ..monitoring.listing import Listing
from ..runs.history import History
from ..schedules import from_ms, parse_duration
from ..states import Source
from ..ticks.reading import Rows
from ..ticks.spans import span_of
from .base import ClientBase
from .failures import find_failures
from .inputs import MAX_HISTORY, MAX_NEXT_RUNS, argument, check_count, position_of, time_of
from .reader import make_filter
from .reporting import history_entry, node_info
from .reports import HistoryEntry, JobInfo, NodeInfo, PoolInfo, State, UpcomingRun
from .upcoming import MAX_UPCOMING, upcoming


class ReadingCalls(ClientBase):
    def jobs(
        self,
        prefix: str | None = None,
        state: State | None = None,
        after: str | None = None,
        limit: int | None = None,
        *,
        search: str | None = None,
        troubled: bool = False,
        labels: Mapping[str, str] | None = None,
    ) -> Iterator[JobInfo]:
        """The jobs in name order, read a page at a time. `after` is the last name of an earlier call.

        `search` is text that the name or the description has, in any letter case. `troubled` keeps the jobs
        whose `trouble` is set, and `labels` those that have every pair. Both read an index.
        """
        return self._reader.jobs(
            prefix=prefix,
            state=state,
            after=after,
            search=search,
            troubled=troubled,
            labels=labels,
            limit=limit,
        )

    def job(self, name: str) -> JobInfo:
        """One job, or a name that only `lease()` has used. Raises `JobNotFound`."""
        snapshot = self._reader.snapshot()
        summary = Listing(self._db).one(check_name(name), snapshot)
        if summary is None:
            raise ControlQueries(self._db).not_found(name)
        if summary.row.source == Source.REMOVED:
            raise JobNotFound(f"job {name!r} has been unregistered")
        return self._reader.describe([summary], snapshot)[0]

    def nodes(self) -> list[NodeInfo]:
        """The live nodes, in the order in which they started."""
        return [node_info(node) for node in self._reader.snapshot().nodes]

    def pools(self) -> list[PoolInfo]:
        """The pools in name order, each with its size and how many runs hold or wait for a slot."""
        return self._reader.pools()

    def history(
        self,
        name: str,
        limit: int = 20,
        before: HistoryEntry | datetime | str | None = None,
        *,
        failures_only: bool = False,
    ) -> list[HistoryEntry]:
        """Newest first. It outlives `unregister`, unless that purged it.

        For the next page, pass the last entry or its `cursor` as `before`. A time there leaves out every
        entry of that time, and several can share one.
        """
        check_count("limit", limit, MAX_HISTORY)
        zone = self._db.settings.timezone
        if isinstance(before, str) and (job := Rows(self._db).read([check_name(name)])[name].definition):
            zone = job.timezone
        position = argument("before", position_of, before, zone)
        records = History(self._db).of_job(check_name(name), limit, position, failures_only=failures_only)
        if not records and Rows(self._db).read([name])[name].rev is None:
            raise ControlQueries(self._db).not_found(name)
        now = self._db.now()
        return [history_entry(record, now) for record in records]

    def failures(
        self,
        prefix: str | None = None,
        since: datetime | timedelta | str | None = None,
        limit: int = 100,
        before: HistoryEntry | datetime | str | None = None,
        *,
        labels: Mapping[str, str] | None = None,
    ) -> list[HistoryEntry]:
        """The failed runs and sends of all jobs, newest first. `since` may be a duration before now."""
        check_count("limit", limit, MAX_HISTORY)
        wanted, zone = make_filter(prefix=prefix, labels=labels), self._db.settings.timezone
        position, now = argument("before", position_of, before, zone), self._db.now()
        start = None if since is None else argument("since", time_of, since, zone, now, -1)
        records = find_failures(self._db, wanted.prefix, wanted.labels, start, position, limit)
        return [history_entry(record, now) for record in records]

    def upcoming(
        self,
        within: timedelta | float | str,
        prefix: str | None = None,
        limit: int = 1000,
        *,
        labels: Mapping[str, str] | None = None,
    ) -> list[UpcomingRun]:
        """The ticks of all jobs that are to be sent in the coming time, in that order."""
        check_count("limit", limit, MAX_UPCOMING)
        within_ms = argument("within", parse_duration, within)
        wanted = make_filter(prefix=prefix, labels=labels)
        return upcoming(self._db, within_ms, wanted.prefix, wanted.labels, limit)

    def next_runs(self, name: str, count: int = 5, after: datetime | None = None) -> list[datetime]:
        """The coming ticks, before jitter, paused or not. A custom schedule gives only its next check."""
        check_count("count", count, MAX_NEXT_RUNS)
        row = self._reader.row(name)
        if row.definition is None or row.error:
            raise InvalidJob(row.error)
        start = now = self._db.now()
        if after is not None:
            start = checked(name, "after", instant, after, row.definition.timezone)
        if row.definition.parsed_schedule.is_custom:
            return [from_ms(row.ask_again_at)] if row.due_at is not None and row.ask_again_at > start else []
        if row.runs_left is not None:
            count = min(count, row.runs_left - span_of(row.definition, row.anchor, now).count_to(start))
        return [from_ms(tick) for tick, _ in islice(coming_ticks(row, start), max(count, 0))]
