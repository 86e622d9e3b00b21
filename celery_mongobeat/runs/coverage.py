"""What guarded workers have recorded of themselves, and what follows from it. No I/O."""

from collections.abc import Collection
from typing import NamedTuple


class Coverage(NamedTuple):
    """Which queues lead to a worker that has the guard."""

    live: frozenset[str] = frozenset()  # A guarded worker takes these now.
    #: Another worker takes these: one without the guard, or one of 0.1.0, which records nothing.
    shared: frozenset[str] = frozenset()
    is_surveyed: bool = False  # Workers were asked over the broker just now, so `shared` is complete.

    def guards(self, queues: Collection[str]) -> bool:
        """Whether a message in these queues is sure to meet the guard. False if no queue is known."""
        return bool(queues) and all(queue in self.live and queue not in self.shared for queue in queues)

    def reports(self, queues: Collection[str]) -> bool:
        """Whether a run in these queues is still there for as long as no worker has reported it."""
        return self.guards(queues) or (bool(queues) and self.is_surveyed and self.shared.isdisjoint(queues))


class StepCoverage(NamedTuple):
    """Which steps of a workflow will report back. A worker that has stopped counts, as it may return."""

    tasks: frozenset[str] = frozenset()
    queues: frozenset[str] = frozenset()
    #: As in `Coverage`. None where workers cannot be asked, as on SQS.
    shared: frozenset[str] | None = None

    def reports(self, task: str, queues: Collection[str]) -> bool:
        if task not in self.tasks:
            return False
        if self.shared is None:  # A queue that no guarded worker has recorded may have any other.
            return bool(queues) and self.queues.issuperset(queues)
        return self.shared.isdisjoint(queues)
