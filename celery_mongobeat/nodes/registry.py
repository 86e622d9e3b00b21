"""`cron_node`: which nodes are there, and which of them does a maintenance task."""

from contextlib import suppress

from bson import DatetimeMS
from pymongo.errors import DuplicateKeyError

from ..db.codec import Damaged
from ..db.connection import NOW, Connection
from ..db.layout import FORMAT, Doc
from ..timing import HOUR_MS
from .heartbeat import NODE_HEARTBEAT, NodeHeartbeat

_KEPT_MS = HOUR_MS  # A node that died stays on record for this long.


class Nodes:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def announce(self, node: NodeHeartbeat) -> None:
        doc = NODE_HEARTBEAT.write(node) | {"v": FORMAT, "ns": self._db.namespace}
        doc["expiresAt"] = DatetimeMS(node.seen + _KEPT_MS)
        update: list[Doc] = [{"$replaceWith": {"$literal": doc}}, {"$set": {"seen": NOW}}]
        with self._db.call():
            self._db.nodes.update_one({"_id": node.id}, update, upsert=True)

    def leave(self, node: str) -> None:
        with self._db.call(1):
            self._db.nodes.delete_one({"_id": node})

    def live(self, now: int) -> list[NodeHeartbeat]:
        """In the order in which they started."""
        return [node for node in self.on_record() if node.is_live(now)]

    def on_record(self) -> list[NodeHeartbeat]:
        """The live nodes, and those that have fallen silent without leaving."""
        with self._db.call():
            docs = list(self._db.nodes.find({"ns": self._db.namespace}))
        nodes = []
        for doc in docs:
            with suppress(Damaged):  # Its node writes it afresh within seconds, if it is live.
                nodes.append(NODE_HEARTBEAT.read(doc))
        return sorted(nodes, key=lambda node: (node.started, node.id))

    def durably_seen(self) -> dict[str, int]:
        """When each node last announced itself, as far as a majority of MongoDB's members knows."""
        db = self._db
        with db.call():
            where = {"ns": db.namespace, "seen": {"$type": "number"}}
            return {doc["_id"]: doc["seen"] for doc in db.durable(db.nodes).find(where, {"seen": 1})}

    def claim_task(self, task: str, node: str, now: int, for_ms: int) -> bool:
        """Whether this node is to do a maintenance task for that long. The node that has it may renew it.

        The document has no `ns`, so that no release takes it for a node.
        """
        is_taken = {"node": {"$ne": node}, "until": {"$gt": now, "$lte": now + 2 * for_ms}}
        until = now + for_ms
        values = {"v": FORMAT, "node": node, "until": until, "expiresAt": DatetimeMS(until + _KEPT_MS)}
        where = {"_id": f"chore:{self._db.key(task)}", "$nor": [is_taken]}
        with self._db.call():
            try:
                self._db.nodes.update_one(where, {"$set": values}, upsert=True)
            except DuplicateKeyError:
                return False
        return True
