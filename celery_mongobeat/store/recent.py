"""The latest history of many jobs at once."""

from collections.abc import Sequence

from ..model.facts import Record
from .connection import RUNS, Connection, Doc
from .runs import read_record


def recent_runs(db: Connection, names: Sequence[str], limit: int) -> dict[str, list[Record]]:
    """Each job's newest records, in one round trip. The history index ends each lookup at `limit`."""
    newest = [{"$sort": {"at": -1, "tick": -1}}, {"$limit": limit}]
    lookup = {"from": RUNS, "localField": "_id", "foreignField": "job", "pipeline": newest, "as": "runs"}
    pipeline: list[Doc] = [
        {"$match": {"_id": {"$in": list(map(db.key, names))}}},
        {"$project": {"_id": 1}},
        {"$lookup": lookup},
    ]
    with db.call():
        docs = list(db.locks.aggregate(pipeline))
    return {db.name(doc["_id"]): [read_record(db, run) for run in doc["runs"]] for doc in docs}
