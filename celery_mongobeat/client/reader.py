"""The reads behind status, for the client, the commands and the web."""

import re
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

from ..control.queries import ControlQueries
from ..db.connection import Connection
from ..errors import InvalidJob
from ..jobs.celery_options import check_stored_options
from ..jobs.checks import MAX_NAME, check_name
from ..jobs.labels import parse_labels
from ..monitoring.cluster import Cluster
from ..monitoring.listing import DAMAGE, STATES, Filter, Listing, damaged
from ..monitoring.pools import read_pools
from ..monitoring.snapshot import ClusterSnapshot
from ..monitoring.summaries import Summary
from ..monitoring.trouble_queries import TroubleQueries
from ..pools.line import Line
from ..runs.history import History
from ..schedules import from_ms
from ..states import JobState, Source, Trouble
from ..ticks.reading import Rows
from ..ticks.rows import Row
from .inputs import argument, check_count
from .reporting import history_entry, job_info, open_run, pool_info
from .reports import HistoryEntry, JobInfo, PoolInfo

_PAGE = 1000
_PART_OF_NAME = re.compile(rf"[^\ud800-\udfff]{{0,{MAX_NAME}}}")


class Reader:
    """Wherever a method takes `filters`, they are the arguments of `make_filter`."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self.cluster = Cluster(db)

    def now(self, time_limit_seconds: float | None = None) -> datetime:
        """MongoDB's time."""
        with self._db.call(time_limit_seconds):
            return from_ms(self._db.now())

    def snapshot(self) -> ClusterSnapshot:
        return ClusterSnapshot.read(self._db)

    def jobs(self, *, limit: int | None = None, **filters: Any) -> Iterator[JobInfo]:
        wanted = make_filter(**filters)
        if limit is not None:
            check_count("limit", limit, sys.maxsize, least=0)
        pages = self.pages(wanted, min(limit or _PAGE, _PAGE))
        return islice((job for page, snapshot in pages for job in self.describe(page, snapshot)), limit)

    def pools(self) -> list[PoolInfo]:
        snapshot = self.snapshot()
        return [
            pool_info(each, Line(self._db).length(each.pool.name), snapshot.now)
            for each in read_pools(self._db, snapshot)
        ]

    def counts(self, **filters: Any) -> dict[str, int]:
        """The number of jobs in each state, and under "failing" of those whose last result is a failure."""
        return Listing(self._db).counts(make_filter(**filters), self.snapshot())

    def trouble_counts(self) -> dict[str, int]:
        """The number of jobs in each kind of trouble, from indexes. Counting stops at `MAX_COUNTED`."""
        return {
            str(kind): each.jobs for kind, each in TroubleQueries(self._db).tallies(self.snapshot()).items()
        }

    def newest_troubled(self, limit: int) -> list[JobInfo]:
        """The jobs whose trouble began last, that one first, from indexes."""
        snapshot = self.snapshot()
        return self.describe(Listing(self._db).newest_troubled(snapshot, limit), snapshot)

    def recent(self, names: Sequence[str], limit: int) -> dict[str, list[HistoryEntry]]:
        """The start of each job's `history`."""
        found, now = History(self._db).recent(names, limit), self._db.now()
        return {name: [history_entry(record, now) for record in found.get(name, ())] for name in names}

    def row(self, name: str) -> Row:
        """The readable row of a job that exists."""
        row = Rows(self._db).read([check_name(name)])[name]
        if not row.is_job:
            raise ControlQueries(self._db).not_found(name)
        if row.unreadable:
            raise InvalidJob(row.error)
        return row

    def stored_rows(self, prefix: str | None = None) -> Iterator[Row]:
        """In name order, the unreadable ones included."""
        pages = self.pages(make_filter(prefix=prefix, source=Source.STORED))
        return (summary.row for page, _ in pages for summary in page)

    def pages(self, wanted: Filter, size: int = _PAGE) -> Iterator[tuple[list[Summary], ClusterSnapshot]]:
        while True:
            snapshot = self.snapshot()
            page = Listing(self._db).page(wanted, snapshot, size)
            yield page, snapshot
            if len(page) < size:
                return
            wanted = wanted._replace(after=page[-1].row.name)

    def describe(self, page: Sequence[Summary], snapshot: ClusterSnapshot) -> list[JobInfo]:
        runs = [open_run(summary, self._db.settings.namespace) for summary in page]
        records = History(self._db).get(filter(None, runs)) if any(runs) else {}
        jobs, lease_ms = [], snapshot.nodes[-1].lease_ms if snapshot.nodes else self._db.settings.lease_ms
        for summary, run in zip(page, runs, strict=True):
            try:
                jobs.append(
                    job_info(_with_options_checked(summary), snapshot, records.get(run or ""), lease_ms)
                )
            except DAMAGE as error:
                jobs.append(job_info(damaged(summary.row, error), snapshot, None, lease_ms))
        return jobs


def _with_options_checked(summary: Summary) -> Summary:
    """Nodes look for the bad options that 0.1.0 has stored only once its last node has gone."""
    try:
        check_stored_options(summary.row.name, summary.row.arguments or "")
    except InvalidJob as refusal:
        row = summary.row._replace(error=str(refusal))
        return summary._replace(row=row, state=JobState.INVALID, trouble=Trouble.INVALID)
    return summary


def make_filter(
    *,
    prefix: str | None = None,
    state: str | None = None,
    after: str | None = None,
    search: str | None = None,
    source: str | None = None,
    troubled: bool = False,
    or_failed: bool = False,
    labels: object = None,
) -> Filter:
    for field, text in (("prefix", prefix), ("after", after), ("search", search)):
        if text is not None and not (isinstance(text, str) and _PART_OF_NAME.fullmatch(text)):
            raise InvalidJob(f"{field} must be Unicode text of up to {MAX_NAME} characters", field=field)
    states = [str(state).strip().lower()] if state else []
    if states and states[0] not in STATES:
        raise InvalidJob(f"unknown state {state!r}: use one of {', '.join(STATES)}")
    wanted = () if labels is None else argument("labels", parse_labels, labels)
    return Filter(prefix or "", after, states, source, search or "", troubled, or_failed, labels=wanted)
