"""The chores of the loop that concern no tick."""

import threading
import time
from contextlib import suppress

from ..errors import MongobeatError
from ..log import fields, logger
from ..store import Store
from .report import report_lost


class Every:
    """A timer on the monotonic clock that is due at first."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._next = 0.0

    def left(self) -> float:
        return self._next - time.monotonic()

    def is_due(self) -> bool:
        """If so, it starts again."""
        if self.left() > 0:
            return False
        self._next = time.monotonic() + self._seconds
        return True

    def hurry(self) -> None:
        self._next = 0.0


class Upkeep:
    def __init__(self, store: Store, node: str) -> None:
        self._store, self._node = store, node
        self._index, self._reap = Every(30), Every(2)
        self._builder: threading.Thread | None = None
        self._complained = False

    def collection_may_be_gone(self) -> None:
        self._index.hurry()

    def run(self, now: int, *, settled: bool) -> None:
        # On a thread, since a build over many rows is slow, and no guarantee waits for an index.
        if not (self._builder and self._builder.is_alive()) and self._index.is_due():
            self._builder = threading.Thread(
                target=self._build_indexes, name="mongobeat-indexes", daemon=True
            )
            self._builder.start()
        if settled and self._reap.is_due():
            for run in self._store.runs.lapsed(now, 100):
                if self._store.work.lose(run):
                    report_lost(run, self._node)

    def _build_indexes(self) -> None:
        connection = self._store.connection
        with suppress(MongobeatError):
            return connection.ensure_indexes()
        # An outage is logged by the loop. Only a server that answers, and refuses again, is news.
        with suppress(MongobeatError):
            connection.hello()
            try:
                connection.ensure_indexes()
            except MongobeatError as error:
                connection.hello()
                if not self._complained:
                    self._complained = True
                    logger.warning("Could not create the indexes: %s", error, extra=fields(node=self._node))
