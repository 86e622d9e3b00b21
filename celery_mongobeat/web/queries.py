"""The queries that only the dashboard makes. Each looks at a bounded stretch of an index."""

from typing import NamedTuple

from ..client.reporting import history_entry
from ..client.reports import HistoryEntry
from ..db.connection import Connection
from ..db.layout import Doc, successor
from ..runs.history import KINDS_OF_FAILURE, History, read_record
from ..states import RunStatus, SendStatus
from ..ticks.rows import Row

MAX_FAILED_JOBS = 10
_FAILURES_SEARCHED = 10_000
_ENTRIES_SEARCHED = 5000
_NEWEST_FIRST = {"at": -1, "tick": -1}


class LatestFailure(NamedTuple):
    entry: HistoryEntry
    earlier: int  # How many failures of its job came before it.
    is_cut: bool  # Whether there may be more than those.


class _FailedJob(NamedTuple):
    last_at: int
    last_id: str
    first_at: int
    failures: int


def latest_failures(db: Connection, until: int | None = None) -> list[LatestFailure]:
    """One for each of a few jobs, newest first.

    Half of the places go to the jobs that began to fail last, so that those which fail all the time cannot
    crowd them out.
    """
    jobs, is_cut = _failed_jobs(db, until)
    newcomers = sorted(jobs, key=lambda job: job.first_at, reverse=True)[: MAX_FAILED_JOBS // 2]
    chosen = list(dict.fromkeys([*newcomers, *sorted(jobs, reverse=True)]))[:MAX_FAILED_JOBS]
    records, now = History(db).get(job.last_id for job in chosen), db.now()
    return [
        LatestFailure(history_entry(records[job.last_id], now), job.failures - 1, is_cut)
        for job in sorted(chosen, reverse=True)
        if job.last_id in records
    ]


def _failed_jobs(db: Connection, until: int | None) -> tuple[list[_FailedJob], bool]:
    where: Doc = {"job": {"$gte": db.key(""), "$lt": successor(db.key(""))}}
    where |= {} if until is None else {"at": {"$lte": until}}
    by_job = {
        "last": {"$max": {"at": "$at", "id": "$_id"}},
        "first": {"$min": "$at"},
        "failures": {"$sum": 1},
    }
    jobs: dict[str, _FailedJob] = {}
    is_cut = False
    for kind in KINDS_OF_FAILURE:
        pipeline: list[Doc] = [
            {"$match": kind | where},
            {"$sort": _NEWEST_FIRST},
            {"$limit": _FAILURES_SEARCHED},
            {"$group": {"_id": "$job", **by_job}},
        ]
        with db.call():
            docs = list(db.runs.aggregate(pipeline))
        is_cut |= sum(doc["failures"] for doc in docs) == _FAILURES_SEARCHED
        for doc in docs:
            job = _FailedJob(doc["last"]["at"], doc["last"]["id"], doc["first"], doc["failures"])
            if other := jobs.get(doc["_id"]):
                first_at, failures = min(job.first_at, other.first_at), job.failures + other.failures
                job = max(job, other)._replace(first_at=first_at, failures=failures)
            jobs[doc["_id"]] = job
    return list(jobs.values()), is_cut


def queued_requests(db: Connection, row: Row) -> int:
    """How many requested runs wait in the broker, where `cancel` can still stop them."""
    records = History(db).get(run.run_id for run in row.queued_runs) if row.queued_runs else {}
    return sum(record.status == SendStatus.SENT for record in records.values())


def followers(db: Connection, name: str, limit: int) -> list[str]:
    """The names of the first jobs that run after this one."""
    where = {"ns": db.namespace, "upstream.name": name}
    with db.call():
        return [db.name(doc["_id"]) for doc in db.locks.find(where, {"_id": 1}, sort={"_id": 1}, limit=limit)]


def timed_runs(db: Connection, name: str, limit: int, *, is_timed: bool) -> list[HistoryEntry]:
    """A job's last runs that have a duration. Skips may lie between them, if it `is_timed` at all."""
    pipeline: list[Doc] = [
        {"$match": {"job": db.key(name)}},
        {"$sort": _NEWEST_FIRST},
        {"$limit": _ENTRIES_SEARCHED if is_timed else limit},
        {"$match": {"duration": {"$type": "number"}, "status": {"$ne": RunStatus.SKIPPED}}},
        {"$limit": limit},
        {"$unset": "traceback"},
    ]
    with db.call():
        docs = list(db.runs.aggregate(pipeline))
    now = db.now()
    return [history_entry(read_record(db, doc), now) for doc in docs]
