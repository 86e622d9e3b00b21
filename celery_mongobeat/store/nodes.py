"""`cron_node`: which nodes are there."""

from contextlib import suppress

from bson import DatetimeMS

from ..model.facts import Presence
from .connection import FORMAT, NOW, Connection, Doc
from .documents import Shape

_KEPT = 3_600_000  # A node that died stays on record for this long.
_PRESENCE = Shape(
    Presence, "_id host started seen skew version app broker roster revision guarded lease warnings"
)


class Nodes:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def announce(self, node: Presence) -> None:
        doc = _PRESENCE.write(node) | {"v": FORMAT, "ns": self._db.namespace}
        doc["expiresAt"] = DatetimeMS(node.seen + _KEPT)
        update: list[Doc] = [{"$replaceWith": {"$literal": doc}}, {"$set": {"seen": NOW}}]
        with self._db.call():
            self._db.nodes.update_one({"_id": node.id}, update, upsert=True)

    def leave(self, node: str) -> None:
        with self._db.call(1):
            self._db.nodes.delete_one({"_id": node})

    def live(self, now: int) -> list[Presence]:
        """In the order in which they started."""
        with self._db.call():
            docs = list(self._db.nodes.find({"ns": self._db.namespace}))
        nodes = []
        for doc in docs:
            with suppress(TypeError):  # A later format may lack a key. That must not stop this node.
                nodes.append(_PRESENCE.read(doc))
        return sorted((node for node in nodes if node.is_live(now)), key=lambda node: (node.started, node.id))
