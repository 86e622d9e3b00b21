"""Before a namespace is first used, looks at what the app's last scheduler has left behind."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from ...control.editor import Editor, batches
from ...control.imports import Arrival, DeclaredArrival, StoredArrival
from ...control.stored_jobs import store_jobs
from ...db.connection import Connection
from ...errors import ConfigError, MongobeatError, StoreUnavailable
from ...importers import from_django, from_redbeat, from_shelve
from ...importers.entries import ImportSource, SourceError, convert
from ...jobs.declared import Declared, with_keyed_names
from ...log import logger
from ...nodes.namespace_records import NamespaceRecords
from ...runtime import Future
from ...schedules import from_ms
from ...text import describe, mask, printable

_WAIT_SECONDS = 1.0
_PATIENCE_SECONDS = 10.0
_WAY_OUT = "To go on without them: celery -A APP mongobeat adopt"
#: By their names in the command `import`. Each gives None if the app does not use it.
_SCHEDULERS: Mapping[str, Callable[[Any, datetime], ImportSource | None]] = {
    "redbeat": from_redbeat.read_if_used,
    "django-celery-beat": from_django.read_if_used,
}


class OtherSchedulers:
    def __init__(self, db: Connection, app: Any, schedule_file: str | None) -> None:
        self._db, self._app, self._schedule_file = db, app, schedule_file
        self._records = NamespaceRecords(db)
        self.declared: Mapping[str, Declared] = {}
        self._search: Future[None] | None = None
        self._began, self._has_warned = db.runtime.uptime(), False

    def take_over(self) -> bool:
        """False while another scheduler cannot be read. Raises `ConfigError` if one has entries to import."""
        if self._records.has_traces_of_0_1_0():
            return True
        if not (self._records.read().is_adopted or self._has_searched()):
            return False
        self._take_last_runs()
        return True

    def _has_searched(self) -> bool:
        """On a thread of its own, since those schedulers' clients wait for ever. Beat must stay stoppable."""
        runtime = self._db.runtime
        self._search = search = self._search or runtime.submit("first-start", self._search_entries)
        if not search.done.wait(_WAIT_SECONDS):
            if runtime.uptime() - self._began > _PATIENCE_SECONDS:
                self._warn("The app's last scheduler does not answer")
            return False
        self._search = None
        try:
            search.result()
        except (ConfigError, StoreUnavailable):
            raise
        except Exception as error:  # The other scheduler's own code may raise anything.
            self._warn(str(error) if isinstance(error, SourceError) else describe(error))
            runtime.sleep(_WAIT_SECONDS)
            return False
        return True

    def _search_entries(self) -> None:
        now = from_ms(self._db.now())
        for command, read in _SCHEDULERS.items():
            if (source := read(self._app, now)) is None:
                continue
            items = convert(source, self._app, self.declared, now, replace=False)
            stored = (item.content for item in items if isinstance(item.content, StoredArrival))
            for batch in batches(stored, lambda arrival: len(arrival.job.arguments)):
                outcomes = self._store(batch, dry_run=True)
                if "created" in outcomes:
                    raise ConfigError(
                        printable(
                            f"{mask(source.description)} hold entries that would stop running, such as "
                            f"{batch[outcomes.index('created')].name!r}. To take them along, stop that "
                            f"scheduler and run: celery -A APP mongobeat import {command}. {_WAY_OUT}"
                        )
                    )

    def _take_last_runs(self) -> None:
        try:
            source = from_shelve.read_if_fresh(self._app, self._schedule_file, self._db.runtime.wall_clock())
        except SourceError as error:
            logger.warning("Jobs start afresh, and not from their last runs: %s", printable(str(error)))
            return
        if source is None:
            return
        declared = with_keyed_names(self.declared, self._records.update(lambda record: record).digest)
        items = convert(source, self._app, declared, from_ms(self._db.now()), replace=False)
        arrivals = [item.content for item in items if isinstance(item.content, DeclaredArrival)]
        outcomes = [each for batch in batches(arrivals, lambda _: 0) for each in self._store(batch)]
        for refusal in (each for each in outcomes if isinstance(each, MongobeatError)):
            logger.warning("A job starts afresh: %s", printable(str(refusal)))
        taken = sum(isinstance(each, str) for each in outcomes)
        logger.info("Took the last runs of %d jobs from %s.", taken, printable(source.description))

    def _store(self, arrivals: Sequence[Arrival], *, dry_run: bool = False) -> list[str | MongobeatError]:
        return store_jobs(Editor(self._db), [(each.name, each.apply) for each in arrivals], dry_run=dry_run)

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.error(
                "%s. It may have entries to import, so nothing is sent until it can be read. %s",
                printable(mask(cause)).removesuffix("."),
                _WAY_OUT,
            )
