"""What requests need of `cron_run`: which ticks have run, which runs have started, and how to stop one."""

from collections.abc import Sequence

from ..db.connection import NOW, Connection
from ..db.layout import FORMAT, Doc
from ..db.pipelines import choose, date_in, equals, literal, set_if, upsert
from ..states import RunStatus, SendStatus, Trigger
from ..ticks.queued import RunProgress
from ..ticks.rows import Row
from ..ticks.sends import run_id

_UNSENT = [SendStatus.SKIPPED, SendStatus.MISSED, SendStatus.ERROR]
_HAS_NO_MARK = {"$eq": [{"$type": "$status"}, "missing"]}
#: A worker has sent it back to the broker, and no attempt has entered the task's body.
_IS_PUT_OFF = {
    "$and": [
        equals("$status", RunStatus.QUEUED),
        {"$not": ["$retries"]},
        {"$not": ["$begun"]},
        {"$not": [{"$isNumber": "$duration"}]},
    ]
}
_IS_WAITING = {"$or": [{"$and": [_HAS_NO_MARK, {"$not": [{"$in": ["$sendStatus", _UNSENT]}]}]}, _IS_PUT_OFF]}


class RequestQueries:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def good_ticks(self, name: str, after: int, until: int) -> set[int]:
        """The ticks in `(after, until]` for which history shows a run that is ok, sent or under way."""
        db = self._db
        is_good: list[Doc] = [
            {"status": {"$in": [RunStatus.OK, RunStatus.QUEUED, RunStatus.RETRYING]}},
            {"status": RunStatus.RUNNING, "aliveUntil": {"$not": {"$lt": db.now()}}},
            {"status": {"$exists": False}, "sendStatus": SendStatus.SENT},
        ]
        where: Doc = {"job": db.key(name), "at": {"$gt": after}, "tick": {"$gt": after, "$lte": until}}
        where |= {"trigger": {"$ne": Trigger.MANUAL}, "$or": is_good}
        with db.call():
            return {int(doc["tick"]) for doc in db.runs.find(where, {"tick": 1, "_id": 0})}

    def progress(self, rows: Sequence[Row]) -> RunProgress:
        """Of the rows' `queued_runs`. Read the rows first: a send is in history before it leaves its row."""
        db, rows = self._db, [row for row in rows if row.queued_runs]
        if not rows:
            return RunProgress()
        runs = {run.run_id for row in rows for run in row.queued_runs}
        fields = {"waits": _IS_WAITING, "outcome": {"$ifNull": ["$status", "$sendStatus"]}}
        with db.call():
            docs = list(db.runs.find({"_id": {"$in": list(runs)}}, fields, batch_size=len(runs) + 1))
        unrecorded = {run_id(db.namespace, row.name, send.id) for row in rows for send in row.pending}
        waiting = {doc["_id"] for doc in docs if doc["waits"]} | (unrecorded - {doc["_id"] for doc in docs})
        never_run = {doc["_id"] for doc in docs if doc.get("outcome") in ("skipped", "missed")}
        return RunProgress(runs - waiting - never_run, never_run)

    def stop(self, row: Row, runs: Sequence[str], reason: str) -> set[str]:
        """Take the start mark of each requested run that has not started. Returns the runs that it stopped.

        The guard then drops the run's message as a copy. One write decides between a worker and this call.
        """
        db, attempt = self._db, self._db.runtime.random_id()
        sends = {run_id(db.namespace, row.name, send.id): send for send in row.pending}
        kept = {key: {"$max": [f"${key}", date_in(db.settings.history_ms)]} for key in ("keep", "expiresAt")}
        mark: Doc = {
            "status": RunStatus.SKIPPED,
            "reason": literal(reason),
            "attempt": literal(attempt),
            **kept,
        }
        mark |= {"retries": 0, "ended": NOW}
        may_stop = {"$and": [_IS_WAITING, {"$ne": ["$trigger", Trigger.SCHEDULE]}]}
        scheduled = {run for run, send in sends.items() if send.trigger == Trigger.SCHEDULE}
        stopped = set()
        for run in (run for run in runs if run not in scheduled):
            with db.call():
                if send := sends.get(run):  # Its node may not have written the record yet.
                    record = {"v": FORMAT, "job": db.key(row.name), "at": send.claimed_at, "tick": send.tick}
                    record["trigger"] = send.trigger
                    values = {key: choose("$job", f"${key}", literal(each)) for key, each in record.items()}
                    doc: Doc | None = upsert(db.runs, run, set_if(may_stop, mark | values))
                else:
                    doc = db.runs.find_one_and_update(
                        {"_id": run}, set_if(may_stop, mark), return_document=True
                    )
            if doc and doc.get("attempt") == attempt:
                stopped.add(run)
        return stopped
