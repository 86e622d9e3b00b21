"""Which size a pool has while live nodes disagree on it. No I/O."""

from collections.abc import Sequence

from ..nodes.heartbeat import NodeHeartbeat


def sizes_in_force(nodes: Sequence[NodeHeartbeat]) -> dict[str, int]:
    """Each pool that a live node knows, with the size of the newest deploy."""
    oldest_first = sorted(nodes, key=lambda node: (node.deploy, node.started, node.id))
    return dict(sorted({pool.name: pool.size for node in oldest_first for pool in node.pools}.items()))
