"""The releases that have a live node, and how they rank. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from ...nodes.heartbeat import NodeHeartbeat
from ...timing import SILENCE_MS


class Rank(NamedTuple):
    """That of a release's highest node. Nodes of 0.1.0 rank by this alone."""

    deploy: int
    started: int
    node: str


class Releases:
    def __init__(self, live: Sequence[NodeHeartbeat], now: int) -> None:
        self.has_0_1_0 = any(node.is_of_0_1_0 for node in live)
        # Nodes of 0.1.0 rank those that stand by as well. Any other order would have the two fight.
        nodes = sorted((node for node in live if self.has_0_1_0 or not node.stands_by), key=_rank)
        self.by_schedule_hash: dict[str | None, Rank] = {node.schedule_hash: _rank(node) for node in nodes}
        self.by_release = {node.release: _rank(node) for node in nodes}
        #: The schedule hashes of nodes that can send. A short outage must not move definitions to and fro.
        self.sending = {node.schedule_hash for node in nodes if node.could_send_within(SILENCE_MS, now)}
        self.highest = nodes[-1] if nodes else None

    def signature(self) -> object:
        """Changes whenever another node may have to define a job."""
        ranks = (self.by_schedule_hash, self.by_release)
        orders = [[key for key, _ in sorted(each.items(), key=lambda item: item[1])] for each in ranks]
        return self.has_0_1_0, orders, self.sending if len(self.by_schedule_hash) > 1 else None


def _rank(node: NodeHeartbeat) -> Rank:
    return Rank(node.deploy, node.started, node.id)
