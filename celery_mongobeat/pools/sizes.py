"""Which size a pool has while live nodes disagree on it. No I/O."""

from collections.abc import Sequence

from ..nodes.heartbeat import NodeHeartbeat


def sizes_in_force(nodes: Sequence[NodeHeartbeat]) -> dict[str, int]:
    """Each pool that a live node knows. As for a job, the highest deploy wins, and then the newest size."""
    working = [node for node in nodes if not node.stands_by] or nodes
    ranked = sorted(
        (node.deploy, pool.since, node.started, node.id, pool) for node in working for pool in node.pools
    )
    return dict(sorted({pool.name: pool.size for *_, pool in ranked}.items()))
