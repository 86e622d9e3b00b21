"""The cluster at one moment: what a job's state depends on, besides its row."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from ..db.connection import Connection
from ..nodes.heartbeat import NodeHeartbeat
from ..nodes.registry import Nodes


class ClusterSnapshot(NamedTuple):
    now: int
    nodes: Sequence[NodeHeartbeat]  # The live ones, in the order in which they started.

    @classmethod
    def read(cls, db: Connection) -> Self:
        now = db.now()
        return cls(now, Nodes(db).live(now))

    @property
    def schedule_hashes(self) -> list[str]:
        """A declared job is orphaned if its row has none of these."""
        return sorted({node.schedule_hash for node in self.nodes})
