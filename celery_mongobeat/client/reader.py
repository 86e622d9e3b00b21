"""The reading half of `Client`."""

import re
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from types import TracebackType
from typing import Any, Self

from ..errors import ConfigError, InvalidJob, JobNotFound
from ..model.facts import Listed
from ..model.jobs import MAX_NAME, check_name, checked, instant, suggestion
from ..model.owed import span_of
from ..model.rows import Row
from ..schedules import from_ms
from ..settings import load_settings
from ..store import Store
from ..store.listing import DAMAGE, STATES, Filter, Moment, damaged
from .reporting import Scene, history_entry, job_info, node_info, open_run
from .reports import HistoryEntry, JobInfo, NodeInfo

MAX_HISTORY = 100_000
MAX_NEXT_RUNS = 10_000
_PAGE = 1000
_PART_OF_NAME = re.compile(rf"[^\ud800-\udfff]{{0,{MAX_NAME}}}")


class Reader:
    def __init__(
        self, app: Any = None, *, url: str | None = None, namespace: str | None = None, timeout: float = 5.0
    ) -> None:
        """Take the settings from the app and the environment; `url` and `namespace` win over both.

        `timeout` is the seconds after which a request to MongoDB raises `StoreUnavailable`.
        """
        if isinstance(app, str):
            raise ConfigError("the first argument is the Celery app: pass a URL as url=...")
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise ConfigError("timeout is invalid: use a number of seconds above zero")
        self._settings = load_settings(app, url=url, namespace=namespace)
        self._store = Store(self._settings, timeout)

    def jobs(
        self,
        prefix: str | None = None,
        state: str | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> Iterator[JobInfo]:
        """The jobs in name order, read a page at a time. `after` is the last name of an earlier call."""
        return self._jobs(make_filter(prefix=prefix, state=state, after=after), limit)

    def job(self, name: str) -> JobInfo:
        """One job, or a name that only `lease()` has used. Raises `JobNotFound`."""
        scene = self._scene()
        listed = self._store.listing.one(check_name(name), moment(scene))
        if listed is None:
            raise self._not_found(name)
        if listed.row.source == "removed":
            raise JobNotFound(f"job {name!r} has been unregistered")
        return self._describe([listed], scene)[0]

    def nodes(self) -> list[NodeInfo]:
        """The live nodes, in the order in which they started."""
        return [node_info(node) for node in self._scene().nodes]

    def history(self, name: str, limit: int = 20) -> list[HistoryEntry]:
        """Newest first. It outlives `unregister`, unless that purged it."""
        _check_count("limit", limit, MAX_HISTORY)
        records = self._store.runs.history(check_name(name), limit)
        if not records and self._store.locks.read([name])[name].rev is None:
            raise self._not_found(name)
        now = self._store.connection.now()
        return [history_entry(record, now) for record in records]

    def next_runs(self, name: str, count: int = 5, after: datetime | None = None) -> list[datetime]:
        """The coming ticks, before jitter, paused or not. A custom schedule gives only its next check."""
        _check_count("count", count, MAX_NEXT_RUNS)
        row = self._row(name)
        if row.definition is None or row.error:
            raise InvalidJob(row.error)
        start = self._store.connection.now()
        if after is not None:
            start = checked(name, "after", instant, after, row.definition.timezone)
        if row.definition.ticks.is_custom:
            return [from_ms(row.hold)] if row.due is not None and row.hold > start else []
        span, ticks = span_of(row.definition, row.anchor, start), list[datetime]()
        while len(ticks) < count and (tick := span.first()) is not None:
            ticks.append(from_ms(tick))
            span = span._replace(after=tick)
        return ticks

    def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        self._store.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def _scene(self) -> Scene:
        now = self._store.connection.now()
        nodes = self._store.nodes.live(now)
        return Scene(now, nodes, nodes[-1].lease if nodes else self._settings.lease)

    def _jobs(self, wanted: Filter, limit: int | None) -> Iterator[JobInfo]:
        if limit is not None:
            _check_count("limit", limit, sys.maxsize, least=0)
        pages = self._pages(wanted, min(limit or _PAGE, _PAGE))
        return islice((job for page, scene in pages for job in self._describe(page, scene)), limit)

    def _pages(self, wanted: Filter, size: int = _PAGE) -> Iterator[tuple[list[Listed], Scene]]:
        while True:
            scene = self._scene()
            page = self._store.listing.page(wanted, moment(scene), size)
            yield page, scene
            if len(page) < size:
                return
            wanted = wanted._replace(after=page[-1].row.name)

    def _describe(self, page: Sequence[Listed], scene: Scene) -> list[JobInfo]:
        runs = [open_run(listed, self._settings.namespace) for listed in page]
        records = self._store.runs.get(filter(None, runs)) if any(runs) else {}
        jobs = []
        for listed, run in zip(page, runs, strict=True):
            try:
                jobs.append(job_info(listed, scene, records.get(run or "")))
            except DAMAGE as error:
                jobs.append(job_info(damaged(listed.row, error), scene, None))
        return jobs

    def _row(self, name: str, *, leases_too: bool = False) -> Row:
        row = self._store.locks.read([check_name(name)])[name]
        if not row.is_job and not (leases_too and row.rev is not None):
            raise self._not_found(name)
        if row.unreadable:
            raise InvalidJob(row.error)
        return row

    def _not_found(self, name: str) -> JobNotFound:
        hint = suggestion(name, self._store.listing.names_near(name, 100))
        return JobNotFound(f"there is no job {name!r} in namespace {self._settings.namespace!r}{hint}")


def moment(scene: Scene) -> Moment:
    return Moment(scene.now, sorted({node.roster for node in scene.nodes}))


def make_filter(
    *,
    prefix: str | None = None,
    state: str | None = None,
    after: str | None = None,
    search: str | None = None,
) -> Filter:
    for field, text in (("prefix", prefix), ("after", after), ("search", search)):
        if text is not None and not (isinstance(text, str) and _PART_OF_NAME.fullmatch(text)):
            raise InvalidJob(f"{field} must be Unicode text of up to {MAX_NAME} characters")
    states = [str(state).strip().lower()] if state else []
    if states and states[0] not in STATES:
        raise InvalidJob(f"unknown state {state!r}: use one of {', '.join(STATES)}")
    return Filter(prefix or "", after, states, search=search or "")


def _check_count(field: str, value: object, most: int, least: int = 1) -> None:
    if type(value) is not int or value < least or value > most:
        raise InvalidJob(f"{field} must be a whole number from {least} to {most}")
