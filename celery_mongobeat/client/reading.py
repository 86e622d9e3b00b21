"""Reads jobs, nodes and history. `Client` documents the public calls."""

import re
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from ..errors import InvalidJob, JobNotFound
from ..jobs.definition import MAX_NAME, check_name, checked, instant, suggestion
from ..monitoring.cluster import Cluster
from ..monitoring.listing import DAMAGE, STATES, Filter, damaged
from ..monitoring.state_expressions import Moment
from ..monitoring.summaries import Summary
from ..schedules import from_ms, parse_duration
from ..states import Source, Trouble
from ..store import Store
from ..ticks.rows import Row
from ..ticks.spans import span_of
from .inputs import Before, When, argument, position_of, time_of
from .reporting import Scene, history_entry, job_info, node_info, open_run
from .reports import HistoryEntry, JobInfo, NodeInfo, UpcomingRun
from .upcoming import MAX_UPCOMING, upcoming

MAX_HISTORY = 100_000
MAX_NEXT_RUNS = 10_000
_PAGE = 1000
_PART_OF_NAME = re.compile(rf"[^\ud800-\udfff]{{0,{MAX_NAME}}}")


class Reader:
    """Wherever a method takes `filters`, they are the arguments of `make_filter`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.cluster = Cluster(store)

    def now(self, time_limit_seconds: float | None = None) -> datetime:
        """MongoDB's time."""
        with self._store.connection.call(time_limit_seconds):
            return from_ms(self._store.connection.now())

    def scene(self) -> Scene:
        now = self._store.connection.now()
        nodes = self._store.nodes.live(now)
        return Scene(now, nodes, nodes[-1].lease_ms if nodes else self._store.settings.lease_ms)

    def nodes(self) -> list[NodeInfo]:
        return [node_info(node) for node in self.scene().nodes]

    def job(self, name: str) -> JobInfo:
        scene = self.scene()
        summary = self._store.listing.one(check_name(name), moment(scene))
        if summary is None:
            raise not_found(self._store, name)
        if summary.row.source == Source.REMOVED:
            raise JobNotFound(f"job {name!r} has been unregistered")
        return self.describe([summary], scene)[0]

    def jobs(self, *, limit: int | None = None, **filters: Any) -> Iterator[JobInfo]:
        wanted = make_filter(**filters)
        if limit is not None:
            _check_count("limit", limit, sys.maxsize, least=0)
        pages = self.pages(wanted, min(limit or _PAGE, _PAGE))
        return islice((job for page, scene in pages for job in self.describe(page, scene)), limit)

    def counts(self, **filters: Any) -> dict[str, int]:
        """The number of jobs in each state, and under "failing" of those whose last result is a failure."""
        return self._store.listing.counts(make_filter(**filters), moment(self.scene()))

    def has_more_rows_than(self, count: int) -> bool:
        """Tells from an index whether `counts` would be slow."""
        return self._store.listing.has_more_rows_than(count)

    def trouble_counts(self) -> dict[str, int]:
        """The number of jobs in each kind of trouble, from indexes. Counting stops at `MAX_COUNTED`."""
        troubles, now = self._store.troubles, moment(self.scene())
        tallies = troubles.grave(now) | {Trouble.FAILING: troubles.failing(now)}
        return {str(kind): tallies[kind].jobs for kind in Trouble}

    def history(
        self, name: str, limit: int = 20, before: Before | None = None, *, failures_only: bool = False
    ) -> list[HistoryEntry]:
        _check_count("limit", limit, MAX_HISTORY)
        zone = self._store.settings.timezone
        if isinstance(before, str) and (job := self._store.rows.read([check_name(name)])[name].definition):
            zone = job.timezone
        position = argument("before", position_of, before, zone)
        records = self._store.history.of_job(check_name(name), limit, position, failures_only=failures_only)
        if not records and self._store.rows.read([name])[name].rev is None:
            raise not_found(self._store, name)
        now = self._store.connection.now()
        return [history_entry(record, now) for record in records]

    def failures(
        self,
        prefix: str | None = None,
        since: When | None = None,
        limit: int = 100,
        before: Before | None = None,
    ) -> list[HistoryEntry]:
        _check_count("limit", limit, MAX_HISTORY)
        prefix, zone = make_filter(prefix=prefix).prefix, self._store.settings.timezone
        position, now = argument("before", position_of, before, zone), self._store.connection.now()
        start = None if since is None else argument("since", time_of, since, zone, now, -1)
        records = self._store.history.failures(prefix, start, position, limit)
        return [history_entry(record, now) for record in records]

    def upcoming(
        self, within: timedelta | float | str, prefix: str | None = None, limit: int = 1000
    ) -> list[UpcomingRun]:
        _check_count("limit", limit, MAX_UPCOMING)
        within_ms = argument("within", parse_duration, within)
        return upcoming(self._store, within_ms, make_filter(prefix=prefix).prefix, limit)

    def recent(self, names: Sequence[str], limit: int) -> dict[str, list[HistoryEntry]]:
        """The start of each job's `history`."""
        found, now = self._store.history.recent(names, limit), self._store.connection.now()
        return {name: [history_entry(record, now) for record in found.get(name, ())] for name in names}

    def next_runs(self, name: str, count: int = 5, after: datetime | None = None) -> list[datetime]:
        _check_count("count", count, MAX_NEXT_RUNS)
        row = self.row(name)
        if row.definition is None or row.error:
            raise InvalidJob(row.error)
        start = now = self._store.connection.now()
        if after is not None:
            start = checked(name, "after", instant, after, row.definition.timezone)
        if row.definition.parsed_schedule.is_custom:
            return [from_ms(row.ask_again_at)] if row.due_at is not None and row.ask_again_at > start else []
        if row.runs_left is not None:
            count = min(count, row.runs_left - span_of(row.definition, row.anchor, now).count_to(start))
        span, ticks = span_of(row.definition, row.anchor, start), list[datetime]()
        while len(ticks) < count and (tick := span.first()) is not None:
            ticks.append(from_ms(tick))
            span = span._replace(after=tick)
        return ticks

    def row(self, name: str) -> Row:
        """The readable row of a job that exists."""
        row = self._store.rows.read([check_name(name)])[name]
        if not row.is_job:
            raise not_found(self._store, name)
        if row.unreadable:
            raise InvalidJob(row.error)
        return row

    def stored_rows(self, prefix: str | None = None) -> Iterator[Row]:
        """In name order, the unreadable ones included."""
        pages = self.pages(make_filter(prefix=prefix, source=Source.STORED))
        return (summary.row for page, _ in pages for summary in page)

    def pages(self, wanted: Filter, size: int = _PAGE) -> Iterator[tuple[list[Summary], Scene]]:
        while True:
            scene = self.scene()
            page = self._store.listing.page(wanted, moment(scene), size)
            yield page, scene
            if len(page) < size:
                return
            wanted = wanted._replace(after=page[-1].row.name)

    def describe(self, page: Sequence[Summary], scene: Scene) -> list[JobInfo]:
        runs = [open_run(summary, self._store.settings.namespace) for summary in page]
        records = self._store.history.get(filter(None, runs)) if any(runs) else {}
        jobs = []
        for summary, run in zip(page, runs, strict=True):
            try:
                jobs.append(job_info(summary, scene, records.get(run or "")))
            except DAMAGE as error:
                jobs.append(job_info(damaged(summary.row, error), scene, None))
        return jobs


def not_found(store: Store, name: str) -> JobNotFound:
    hint = suggestion(name, store.listing.names_near(name, 100))
    return JobNotFound(f"there is no job {name!r} in namespace {store.settings.namespace!r}{hint}")


def moment(scene: Scene) -> Moment:
    return Moment(scene.now, sorted({node.schedule_hash for node in scene.nodes}))


def make_filter(
    *,
    prefix: str | None = None,
    state: str | None = None,
    after: str | None = None,
    search: str | None = None,
    source: str | None = None,
    troubled: bool = False,
    or_failed: bool = False,
) -> Filter:
    for field, text in (("prefix", prefix), ("after", after), ("search", search)):
        if text is not None and not (isinstance(text, str) and _PART_OF_NAME.fullmatch(text)):
            raise InvalidJob(f"{field} must be Unicode text of up to {MAX_NAME} characters", field=field)
    states = [str(state).strip().lower()] if state else []
    if states and states[0] not in STATES:
        raise InvalidJob(f"unknown state {state!r}: use one of {', '.join(STATES)}")
    return Filter(prefix or "", after, states, source, search or "", troubled, or_failed)


def _check_count(field: str, value: object, most: int, least: int = 1) -> None:
    if type(value) is not int or value < least or value > most:
        raise InvalidJob(f"{field} must be a whole number from {least} to {most}", field=field)
