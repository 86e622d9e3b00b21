"""`failures`: the failed runs across jobs. History has no labels, so a job's present ones count."""

from itertools import islice

from ..control.label_index import LabelIndex
from ..db.connection import Connection
from ..db.layout import successor
from ..jobs.labels import Labels
from ..runs.history import History
from ..runs.records import Position, Record

_PAGE = 1000
_MAX_WINDOWS = 10


def find_failures(
    db: Connection, prefix: str, labels: Labels, since: int | None, before: Position | None, limit: int
) -> list[Record]:
    history, index = History(db), LabelIndex(db)
    if not labels:
        return history.failures(prefix, since, before, limit)
    ids = {"$gte": db.key(prefix), "$lt": successor(db.key(prefix))}
    windows = list(islice(index.windows(labels, ids), _MAX_WINDOWS + 1))
    if len(windows) <= _MAX_WINDOWS:
        keys = index.among(labels, [key for keys in windows for key in keys])
        return history.failures(prefix, since, before, limit, among=keys)
    # So many jobs have the labels that it is quicker to go through the failures.
    found: list[Record] = []
    while len(found) < limit and (page := history.failures(prefix, since, before, _PAGE)):
        wanted = set(index.among(labels, list({db.key(record.job_name) for record in page})))
        found += [record for record in page if db.key(record.job_name) in wanted]
        before = Position.of(page[-1])
    return found[:limit]
