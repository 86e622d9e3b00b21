"""The sessions that MongoDB keeps, for brokers that cannot. Each is one document, and serves one claim."""

from bson import DatetimeMS
from pymongo import ReturnDocument
from pymongo.errors import DuplicateKeyError

from ..db.connection import Connection
from ..db.layout import FORMAT, Doc
from ..timing import RECEIPTS_KEPT_MS
from .receipts import Receipts


class Handovers:
    """The documents are in `cron_node`. They have no `ns`, so that no release takes them for nodes."""

    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def record(self, claim: str, receipt: str, now: int) -> bool:
        """Just before a publish. False if another node has closed the session: then publish nothing."""
        where = {"_id": f"handover:{claim}", "closed": {"$ne": True}}
        with self._db.call():
            try:
                self._db.nodes.update_one(where, {"$push": {"receipts": receipt}, **_kept(now)}, upsert=True)
            except DuplicateKeyError:
                return False
        return True

    def close(self, claim: str, now: int) -> Receipts:
        """The caller must know that the claim is younger than `RECEIPTS_KEPT_MS`."""
        with self._db.call():
            doc = self._db.nodes.find_one_and_update(
                {"_id": f"handover:{claim}"},
                {"$set": {"closed": True}, **_kept(now)},
                upsert=True,
                return_document=ReturnDocument.AFTER,
            )
        return Receipts((doc or {}).get("receipts", ()), is_complete=True)


def _kept(now: int) -> Doc:
    # Twice as long as anyone relies on it, since they count from the end of the claim's ownership.
    return {"$setOnInsert": {"v": FORMAT, "expiresAt": DatetimeMS(now + 2 * RECEIPTS_KEPT_MS)}}
