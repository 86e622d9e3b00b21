"""What the commands, the importers and the web pages need beyond `Client`. Not a public interface."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from ..errors import MongobeatError
from ..model import edits
from ..model.jobs import Definition
from ..model.rows import FOREVER
from ..schedules import from_ms
from ..settings import Settings
from .arrivals import Arrival
from .reader import make_filter, moment
from .registration import edit_rows
from .reporting import node_info
from .reports import JobInfo, NodeInfo
from .status import cluster_warnings, job_warnings
from .writer import BULK, Client, tick_range


class Status(NamedTuple):
    now: datetime  # The server's.
    jobs: list[JobInfo]
    nodes: list[NodeInfo]
    warnings: list[str]
    next_after: str | None  # The `after` of the next page, if there is one.


class Stored(NamedTuple):
    """A stored job with its place in time, for an exact copy."""

    name: str
    definition: Definition
    call: str
    paused: bool
    anchor: int  # Where the grid of a Celery interval starts.
    last_tick: int  # No tick up to here is sent.


class Admin(Client):
    @property
    def settings(self) -> Settings:
        return self._settings

    @property
    def database(self) -> str:
        return self._store.connection.locks.database.name

    def now(self) -> datetime:
        return from_ms(self._store.connection.now())

    def status(self, *, limit: int = 100, troubled: bool = False, **filters: Any) -> Status:
        """One page of jobs. `filters` are prefix, state, after and search.

        `troubled` keeps the jobs that are failing, overdue or invalid.
        """
        scene = self._scene()
        jobs = list(self._jobs(make_filter(**filters)._replace(troubled=troubled), limit + 1))
        nodes, now = [node_info(node) for node in scene.nodes], from_ms(scene.now)
        next_after = jobs[limit - 1].name if len(jobs) > limit > 0 else None
        jobs = jobs[:limit]
        return Status(now, jobs, nodes, cluster_warnings(nodes) + job_warnings(jobs, now), next_after)

    def select(
        self, *, source: str | None = None, limit: int | None = None, **filters: Any
    ) -> Iterator[JobInfo]:
        """`jobs`, of one source."""
        return self._jobs(make_filter(**filters)._replace(source=source), limit)

    def counts(self, *, source: str | None = None, **filters: Any) -> dict[str, int]:
        """The number of jobs in each state, and under "failing" of those whose last result is a failure."""
        return self._store.listing.counts(
            make_filter(**filters)._replace(source=source), moment(self._scene())
        )

    def backfill_count(self, name: str, start: datetime | str, end: datetime | str) -> int:
        """How many runs `backfill` would ask for. It refuses what `backfill` would."""
        row = self._row(name)
        return edits.backfill_span(row, *tick_range(row, start, end), self._store.connection.now()).count(
            FOREVER
        )

    def unregister_many(self, names: Sequence[str], *, purge: bool = False) -> dict[str, MongobeatError]:
        """Returns the refusals. A name that is no job is passed over."""
        refused: dict[str, MongobeatError] = {}
        rest = iter(names)
        while chunk := list(islice(rest, BULK)):
            results = dict(
                zip(chunk, edit_rows(self._store, [(n, self._unregister) for n in chunk]), strict=True)
            )
            refused |= {
                name: result for name, result in results.items() if isinstance(result, MongobeatError)
            }
            rows = (result[0] for result in results.values() if isinstance(result, tuple))
            self._close_histories([row for row in rows if row.is_job], purge)
        return refused

    def export(self, prefix: str | None = None) -> Iterator[Stored | MongobeatError]:
        """The stored jobs in name order, with an error in place of one that this release cannot read."""
        for page, _ in self._pages(make_filter(prefix=prefix)._replace(source="stored")):
            for row in (listed.row for listed in page):
                if row.definition is None or row.call is None:
                    yield MongobeatError(row.error)
                else:
                    yield Stored(row.name, row.definition, row.call, row.paused, row.anchor, row.mark)

    def take(self, arrivals: Sequence[Arrival], *, dry_run: bool = False) -> list[str | MongobeatError]:
        """Import a thousand or so jobs. Says of each whether it was created, replaced or unchanged."""
        return self._store_jobs([(each.name, each.apply) for each in arrivals], dry_run=dry_run)
