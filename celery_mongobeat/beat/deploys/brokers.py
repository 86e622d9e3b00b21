"""Which nodes work where they have different brokers. No I/O."""

from collections.abc import Sequence

from ...nodes.heartbeat import BrokerMatch, NodeHeartbeat
from ...nodes.namespace import NamespaceRecord
from ...timing import SETTLING_MS


def nodes_ahead(
    own: BrokerMatch, record: NamespaceRecord, nodes: Sequence[NodeHeartbeat], now: int, *, is_settled: bool
) -> list[NodeHeartbeat]:
    """Those that this node stands by for: they can send, and more surely have the recorded broker.

    Just after an outage of MongoDB, nodes that work would look dead or unable. So all on record count then.
    """
    ahead = [node for node in nodes if _match(node, record) > own]
    if not is_settled:
        return ahead
    return [node for node in ahead if node.is_live(now) and node.could_send_within(SETTLING_MS, now)]


def _match(node: NodeHeartbeat, record: NamespaceRecord) -> int:
    if node.is_of_0_1_0:
        return BrokerMatch.ADDRESS if node.broker == record.broker else BrokerMatch.NONE
    return node.broker_match
