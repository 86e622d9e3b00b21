"""A node's part in noticing trouble: it gives the monitor what the node knows, and starts the notifiers."""

from contextlib import suppress

from ...db.connection import Connection
from ...db.layout import LOCKS
from ...errors import StoreUnavailable
from ...jobs.declared import schedule_hash_of
from ...monitoring.alerts.notifiers import Notifiers
from ...monitoring.monitor import Monitor
from ...nodes.schedule_hashes import ScheduleHashes
from ...timing import HOUR_MS
from ..membership import Membership
from ..pacing import Every
from .probe import Sign


class NodeMonitoring:
    def __init__(self, db: Connection, membership: Membership) -> None:
        self._db, self._membership = db, membership
        self._notifiers = Notifiers(db, membership.id)
        self._monitor = Monitor(db, membership.id, self._notifiers.receivers, self._notifiers.hurry)
        self._published_schedule_hash = ""
        self._republish = Every(db.runtime, HOUR_MS)
        self._notifiers.start(
            lambda: membership.trusts_silence and not (membership.problem or membership.stands_by)
        )

    def look(self, db: Connection, node: str, now: int) -> bool:
        """The step of a maintenance task."""
        damaged = self._membership.damaged_jobs
        suspects = [damaged.pop() for _ in range(len(damaged))]
        return self._monitor.look(self._membership.live, now, suspects)

    def has_work(self, now: int) -> bool:
        return self._monitor.has_work(now) or bool(self._membership.damaged_jobs)

    def signs(self, db: Connection, now: int) -> list[Sign]:
        return [(LOCKS, where) for where in self._monitor.filters(self._membership.live, now)]

    def publish_schedule_hash(self) -> None:
        """While nodes differ, tell status what this node declares, so that it can name the jobs."""
        membership, declared = self._membership, self._membership.own.jobs
        if all(node.schedule_hash == membership.schedule_hash for node in membership.live):
            return
        if self._republish.is_due() or self._published_schedule_hash != membership.schedule_hash:
            self._published_schedule_hash = ""
            digests = {name: schedule_hash_of({name: job}) for name, job in declared.items()}
            with suppress(StoreUnavailable):
                ScheduleHashes(self._db).publish(
                    schedule_hash := schedule_hash_of(declared), digests, membership.clock.now()
                )
                self._published_schedule_hash = schedule_hash

    def close(self) -> None:
        self._notifiers.stop()
