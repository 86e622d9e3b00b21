"""What the stall check reads from history, and the keys `check`, `stall` and `checked` that it writes."""

from collections import defaultdict
from collections.abc import Sequence

from pymongo import UpdateOne

from ..db.connection import Connection
from ..db.layout import RUNS, Doc
from ..db.many import update_all
from ..runs.history import read_record
from ..runs.records import Record
from ..runs.workflows.maintenance import stalled_steps
from ..states import FAILED_RUNS, RunStatus, SendStatus, Source
from ..timing import OWNERSHIP_MS
from .monitor_queries import NOT_NEWER, update_of, write_rows
from .schema import PROGRESS, STALL
from .stalls import KEEPS_DROPPING, USUAL_RUNS, Evidence, Progress, StallCheck
from .summaries import Summary
from .trouble_queries import MAX_COUNTED

_STARTED = [RunStatus.RUNNING, RunStatus.RETRYING, RunStatus.OK, *FAILED_RUNS]
#: What happened before one of these records says nothing of the job as it is.
_FRESH_START = {
    "$or": [{"status": {"$in": _STARTED}}, {"sendStatus": {"$in": ["paused", "resumed", "unregistered"]}}]
}
_UNSTARTED = {"$or": [{"status": RunStatus.QUEUED}, {"sendStatus": SendStatus.SENT, "status": None}]}
#: A job's newest tick that was missed is a trouble of its own.
_DROPPED = {
    "$or": [
        {"status": RunStatus.SKIPPED},
        {"sendStatus": {"$in": [SendStatus.SKIPPED, SendStatus.MISSED]}, "missedNewest": None},
    ]
}
_SEARCHED_FOR_STARTS = 3
_SEARCHED_FOR_DROPS = 50


class StallQueries:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def due_by(self, now: int) -> Doc:
        return {"ns": self._db.namespace, "check": {"$gte": 0, "$lte": now}, **NOT_NEWER}

    def due_checks(self, now: int, limit: int) -> list[str]:
        db = self._db
        with db.call():
            cursor = db.locks.find(self.due_by(now), {"_id": 1}, limit=limit, batch_size=limit + 1)
            return [db.name(doc["_id"]) for doc in cursor]

    def running(self) -> dict[str, list[Record]]:
        """By job, the runs that workers are busy with. There are no more of them than workers have slots."""
        db, found = self._db, defaultdict(list)
        where = {"ns": db.namespace, "aliveUntil": {"$exists": True}, "status": RunStatus.RUNNING}
        fields = dict.fromkeys(("job", "at", "status", "tick", "trigger", "started", "worker"), 1)
        with db.call():
            for doc in db.runs.find(where, fields, limit=MAX_COUNTED, batch_size=MAX_COUNTED + 1):
                if isinstance((record := read_record(db, doc)).started, int):
                    found[record.job_name].append(record)
        return found

    def ask_for_checks(self, names: Sequence[str], now: int) -> None:
        """Of jobs with a run under way: a later run's end has taken their check, or that run ends a stall."""
        db = self._db
        where = {
            "_id": {"$in": list(map(db.key, names))},
            "source": {"$in": [Source.DECLARED, Source.STORED]},
            "paused": None,
            "$or": [{"check": None}, {"stall": {"$exists": True}, "stall.run": None}],
            **NOT_NEWER,
        }
        if names:
            with db.call():
                update_all(db, db.locks, where, {"$set": {"check": now}})

    def evidence(
        self, summaries: Sequence[Summary], running: dict[str, list[Record]], now: int
    ) -> dict[str, Evidence]:
        """Each job's history is read on from where its last check stopped."""
        db, names = self._db, [each.row.name for each in summaries]
        latest_starts = [max((run.at for run in running.get(name, ())), default=0) for name in names]
        keys = list(map(db.key, names))
        latest_start = {"$arrayElemAt": [latest_starts, {"$indexOfArray": [{"$literal": keys}, "$_id"]}]}
        # A time that is still to come was written before the clock stepped back.
        is_sound = {"$and": [{"$isNumber": "$checked.settled"}, {"$lte": ["$checked.settled", now]}]}
        checked = {"$cond": [is_sound, "$checked", None]}
        found = [{"$first": f"${records}.at"} for records in ("fresh", "recent", "last", "next")]
        last_run = {"from": RUNS, "localField": "ended.run", "foreignField": "_id", "as": "last"}
        pipeline: list[Doc] = [
            {"$match": {"_id": {"$in": keys}}},
            {"$project": {"ended.at": 1, "ended.run": 1, "resumedAt": 1, "checked": checked}},
            # Only a job's first check searches its history for the latest start.
            {"$set": {"unchecked": _only_if({"$not": ["$checked"]})}},
            _lookup("fresh", [{"$match": _FRESH_START}, *_newest(1), _TIME], job="unchecked"),
            # A start since then shows among the newest records, the runs under way, the last run that has
            # ended, or at the head of the queue.
            _lookup("recent", [*_newest(_SEARCHED_FOR_STARTS), {"$match": _FRESH_START}, _TIME]),
            {"$lookup": {**last_run, "pipeline": [_TIME]}},
            _lookup("next", [*_oldest({}, 1), {"$match": _FRESH_START}, _TIME], after="$checked.settled"),
            {"$set": {"began": {"$max": ["$checked.began", "$resumedAt", latest_start, *found]}}},
            _lookup("unstarted", _oldest(_UNSTARTED, 1), after={"$max": ["$began", "$checked.settled"]}),
            {"$set": {"idle": _only_if({"$eq": ["$unstarted", []]})}},
            _lookup(
                "dropped",
                [*_oldest({}, _SEARCHED_FOR_DROPS), {"$match": _DROPPED}, {"$limit": KEEPS_DROPPING}],
                after={"$max": ["$began", "$ended.at"]},
                job="idle",
            ),
        ]
        with db.call():
            docs = {db.name(doc["_id"]): doc for doc in db.locks.aggregate(pipeline, batchSize=len(keys) + 1)}
        # Only a run under way is compared with the usual time, and only until it is found slow.
        unjudged = [each.row for each in summaries if not (each.stall and each.stall.run_id)]
        durations = self.durations([row.name for row in unjudged if row.lease or row.name in running])
        steps = stalled_steps(db, names)
        return {
            name: self._evidence(docs[name], each, running, now)._replace(
                durations=durations.get(name, ()), step=steps.get(name)
            )
            for name, each in zip(names, summaries, strict=True)
            if name in docs
        }

    def durations(self, names: Sequence[str]) -> dict[str, tuple[int, ...]]:
        """Of each job's last few runs that ended well."""
        db, good = self._db, [{"$match": {"status": RunStatus.OK}}, *_newest(USUAL_RUNS)]
        pipeline: list[Doc] = [
            {"$match": {"_id": {"$in": list(map(db.key, names))}}},
            _lookup("good", good),
            {"$project": {"good.duration": 1}},
        ]
        with db.call():
            docs = list(db.locks.aggregate(pipeline, batchSize=len(names) + 1)) if names else []
        return {db.name(doc["_id"]): tuple(run.get("duration", 0) for run in doc["good"]) for doc in docs}

    def write(self, checks: Sequence[tuple[Summary, StallCheck]]) -> None:
        """Each only if no outcome has come since the row was read."""
        writes = []
        for summary, (stall, check_at, progress) in checks:
            where: Doc = {"_id": self._db.key(summary.row.name)}
            if not summary.row.unreadable:
                where["check"] = summary.check_at
                # A claim since the read has left the earlier time in place, and counts on the check.
                where |= {} if stall else {"rev": summary.row.rev}
            values = {"stall": stall and STALL.write(stall), "checked": progress and PROGRESS.write(progress)}
            writes.append(UpdateOne(where, update_of(check=check_at, **values)))
        write_rows(self._db, writes)

    def _evidence(self, doc: Doc, summary: Summary, running: dict[str, list[Record]], now: int) -> Evidence:
        db = self._db
        unstarted = next((read_record(db, run) for run in doc["unstarted"]), None)
        # A record has its claim's time, and is written when its send leaves the row.
        open_times = [now - OWNERSHIP_MS, *(send.claimed_at for send in summary.row.pending)]
        settled = min([*open_times, *([unstarted.at] if unstarted else [])]) - 1
        return Evidence(
            unstarted,
            tuple(read_record(db, run) for run in doc["dropped"]),
            min(running.get(summary.row.name, ()), key=lambda run: run.started or 0, default=None),
            progress=Progress(doc["began"], settled),
        )


_AFTER = {"$match": {"$expr": {"$gt": ["$at", "$$after"]}}}
_TIME = {"$project": {"at": 1}}


def _only_if(test: object) -> Doc:
    """The job's key for a lookup, or one under which the lookup finds nothing and costs nothing."""
    return {"$cond": [test, "$_id", ""]}


def _lookup(name: str, stages: Sequence[object], *, after: object = 0, job: str = "_id") -> Doc:
    join = {"from": RUNS, "localField": job, "foreignField": "job", "as": name}
    return {"$lookup": {**join, "let": {"after": {"$ifNull": [after, 0]}}, "pipeline": stages}}


def _newest(count: int) -> list[Doc]:
    return [{"$sort": {"at": -1}}, {"$limit": count}]


def _oldest(where: Doc, count: int) -> list[Doc]:
    return [_AFTER, {"$match": where}, {"$sort": {"at": 1}}, {"$limit": count}]
