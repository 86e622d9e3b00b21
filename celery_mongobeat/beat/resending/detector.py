"""Notices that the broker has lost data: the nodes' marker is gone, or it has gone back to an older copy."""

from ...log import fields, logger
from ...runtime import Runtime
from ...timing import HOUR_MS, LOSS_MARKER_MS, SECOND_MS
from ..membership import Membership
from ..pacing import Every
from ..publish import Publisher
from .plan import Loss
from .queries import BrokerRecord, BrokerRecords

_CHECK_MS = 5 * SECOND_MS
#: For the losses that another node has noticed, and may not live to deal with.
_READ_MS = 30 * SECOND_MS
_ASKING_MS = 200


class LossDetector:
    """For the loop's thread."""

    def __init__(
        self, records: BrokerRecords, publisher: Publisher, membership: Membership, runtime: Runtime
    ) -> None:
        self._records, self._publisher, self._membership = records, publisher, membership
        self._runtime, self._check, self._read = runtime, Every(runtime, _CHECK_MS), Every(runtime, _READ_MS)
        self._record: BrokerRecord | None = None
        self._session: str | None = None
        self._rollbacks = 0
        self._depths: dict[str, int] = {}

    @property
    def losses(self) -> tuple[Loss, ...]:
        return self._record.losses if self._record else ()

    def read_again(self) -> None:
        self._check.hurry()
        self._read.hurry()

    def keep_up(self) -> None:
        """Before claims. A loss ends this node's session, so the runs of a new one come after its record."""
        if self._session != self._publisher.session:
            self._session = self._publisher.session
            self.read_again()
        if not self._check.is_due():
            return
        try:
            self._look()
        except Exception:
            self.read_again()
            raise

    def _look(self) -> None:
        publisher, records, now = self._publisher, self._records, self._membership.clock.now()
        if is_thorough := self._read.is_due():
            self._record = records.read()
            # Without nodes for that long, the marker may have expired.
            if self._record is None or now - self._record.renewed_at > LOSS_MARKER_MS / 2:
                self._begin(now)
        if (record := self._record) is None:
            return
        drained = self._drained_queues()  # First, since a loss empties them too.
        if not (is_thorough or drained or self._session is None):
            return  # The broker still has this node's session.
        is_there = publisher.has_marker(record.marker)
        if is_there is False or publisher.rollbacks > self._rollbacks:
            logger.warning("The broker has lost its data.", extra=fields(node=self._membership.id))
            records.note_loss(now)
            self._rollbacks = publisher.rollbacks
            publisher.put_marker(record.marker, LOSS_MARKER_MS)
            self._record = records.read()
        elif is_there and drained:
            records.note_drained(drained, now)
        if (
            is_there
            and now - record.renewed_at > HOUR_MS
            and publisher.put_marker(record.marker, LOSS_MARKER_MS)
        ):
            records.renew(now)
            self._record = record._replace(renewed_at=now)

    def _begin(self, now: int) -> None:
        # Of nodes that start together, each finds its own marker there until it has read the last one's.
        marker, self._record = f"data.{self._runtime.random_id()}", None
        if self._publisher.put_marker(marker, LOSS_MARKER_MS):
            self._records.begin(marker, now)
            self._record = self._records.read()

    def _drained_queues(self) -> list[str]:
        """The queues without a guarded worker that messages have left. Those runs have no start marks."""
        workers, before = self._membership.workers, self._depths
        queues = workers.unguarded_queues()
        # Asking holds up the loop. A queue counts as drained if there is no time, or it has another worker.
        affordable = int(_ASKING_MS / max(2 * self._publisher.round_trip_ms, 1))
        unknown = [queue for queue in queues if queue not in workers.coverage.shared]
        self._depths = {queue: self._publisher.depth(queue) or 0 for queue in unknown[:affordable]}
        return [queue for queue in queues if self._depths.get(queue, 0) < max(before.get(queue, 0), 1)]
