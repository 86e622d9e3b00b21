"""What each schedule hash stands for, so that status can name the jobs on which live nodes disagree."""

from collections.abc import Iterable, Mapping

from bson import DatetimeMS

from ..db.connection import Connection
from ..db.layout import FORMAT
from ..timing import DAY_MS

_MAX_BYTES = 4_000_000


class ScheduleHashes:
    """The documents are in `cron_node`, without the `ns` that would make them nodes."""

    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def publish(self, schedule_hash: str, digests: Mapping[str, str], now: int) -> None:
        """`digests` has one for each job's definition. The document lasts a day from the last call."""
        if sum(len(name.encode()) + 50 for name in digests) > _MAX_BYTES:
            return
        doc = {"v": FORMAT, "jobs": list(digests.items()), "expiresAt": DatetimeMS(now + DAY_MS)}
        with self._db.call():
            self._db.nodes.replace_one({"_id": self._key(schedule_hash)}, doc, upsert=True)

    def read(self, schedule_hashes: Iterable[str]) -> dict[str, dict[str, str]]:
        """Without those that no node has published."""
        by_key = {self._key(schedule_hash): schedule_hash for schedule_hash in schedule_hashes}
        with self._db.call():
            docs = list(self._db.nodes.find({"_id": {"$in": list(by_key)}}))
        return {by_key[doc["_id"]]: dict(doc["jobs"]) for doc in docs}

    def _key(self, schedule_hash: str) -> str:
        return f"roster:{self._db.key(schedule_hash)}"
