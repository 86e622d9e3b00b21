"""Goes once through the jobs that 0.1.0 has stored, and has the nodes look at those with a bad option.

A node then finds such a job invalid, as it would at its next tick, which may be months away.
"""

from ...db.connection import Connection
from ...db.layout import READABLE, Doc, successor
from ...db.many import update_all
from ...errors import InvalidJob
from ...jobs.celery_options import check_stored_options
from ...nodes.namespace_records import NamespaceRecords
from ...states import Source

_WINDOW = 2000
#: A finished job sends nothing more, and arguments that end like this have no options.
_MAY_BE_BAD = {
    "source": Source.STORED,
    "v": READABLE,
    "due": {"$exists": True},
    "call": {"$type": "string", "$not": {"$regex": r",\{\}\]$"}},
}


def check_next_jobs(db: Connection, now: int) -> None:
    """One step. The namespace's record says how far the nodes have come, so any node may take the next."""
    records = NamespaceRecords(db)
    if (after := records.read().unchecked_after) is None:
        return
    ids: Doc = {"$gt": db.key(after), "$lt": successor(db.key(""))}
    with db.call():
        last = db.locks.find_one({"_id": ids}, {"_id": 1}, sort=[("_id", 1)], skip=_WINDOW - 1)
        ids |= {"$lte": last["_id"]} if last else {}
        docs = db.locks.find({"_id": ids, **_MAY_BE_BAD}, {"call": 1}, hint=[("_id", 1)])
        if bad := [doc["_id"] for doc in docs if _is_refused(doc["call"])]:
            update_all(db, db.locks, {"_id": {"$in": bad}}, {"$set": {"wake": now, "rev": db.new_rev()}})
    reached = db.name(last["_id"]) if last else None
    records.update(lambda it: it._replace(unchecked_after=reached) if it.unchecked_after == after else it)


def _is_refused(arguments: str) -> bool:
    try:
        check_stored_options("", arguments)
    except InvalidJob:
        return True
    return False
