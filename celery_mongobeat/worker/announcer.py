"""Tells nodes and other workers that this worker has the guard, and for which queues and tasks.

It is a thread of the worker's main process, so no task ever waits for it.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from ..db.connection import Connection
from ..errors import StoreUnavailable
from ..log import logger
from ..nodes.registry import Nodes
from ..runs.workers import Workers
from ..text import describe, printable
from ..timing import HOUR_MS, SECOND_MS, WORKER_ANNOUNCE_MS

#: The queues of every worker on the broker, by its name. None if workers cannot be asked.
Survey = Callable[[], Mapping[str, Collection[str]] | None]

_RETRY_SECONDS = 1.0


class Announcer:
    def __init__(
        self,
        db: Connection,
        name: str,
        queues: Callable[[], Collection[str]],
        tasks: Callable[[], Collection[str]],
        survey: Survey,
    ) -> None:
        """A worker may gain queues and tasks while it runs, so both are asked for each time."""
        self._db, self._name, self._queues, self._tasks, self._survey = db, name, queues, tasks, survey
        self._stopped = db.runtime.event()
        self._recorded: tuple[object, float] | None = None  # The tasks and queues, and the uptime.

    def start(self) -> None:
        self._db.runtime.spawn("announce", self._work)

    def stop(self) -> None:
        """The next worker of this name may lack the guard."""
        self._stopped.set()
        with suppress(StoreUnavailable):
            Workers(self._db).leave(self._name)

    def _work(self) -> None:
        pause = 0.0
        while not self._stopped.wait(pause):
            pause = WORKER_ANNOUNCE_MS / SECOND_MS
            try:
                self._announce()
            except StoreUnavailable as error:
                logger.debug("Cannot record this worker's queues and tasks yet: %s", error)
                pause = _RETRY_SECONDS
            except Exception:
                logger.exception("Cannot record this worker's queues and tasks.")

    def _announce(self) -> None:
        db, workers = self._db, Workers(self._db)
        queues, tasks, now = frozenset(self._queues()), frozenset(self._tasks()), db.runtime.uptime()
        workers.announce(self._name, queues)
        # One worker asks for all. A new one asks too: its first workflow must know of the older workers.
        if self._recorded is None or Nodes(db).claim_task(
            "survey", self._name, db.now(), 2 * WORKER_ANNOUNCE_MS
        ):
            self._look_for_other_workers()
        what, at = self._recorded or (None, now)
        if what != (tasks, queues) or now - at > HOUR_MS / SECOND_MS:
            workers.record_tasks(tasks, queues)
            self._recorded = (tasks, queues), now

    def _look_for_other_workers(self) -> None:
        workers = Workers(self._db)
        guarded = workers.live_names()  # Before and after, since one may stop or start in between.
        try:
            answers = self._survey()
        except Exception as error:  # Each transport has its own. Celery reports a broker that is away.
            logger.debug("Cannot ask which workers there are: %s", printable(describe(error)))
            return
        if answers is not None and not self._stopped.is_set():
            workers.record_survey(answers, guarded | workers.live_names())
