"""The records that guarded workers keep of themselves in `cron_node`.

None has an `ns`, so that no release takes one for a node. Each is found by its `_id`.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence

from ..db.connection import NOW, Connection
from ..db.layout import FORMAT, Doc, successor
from ..db.pipelines import date_in, items, literal
from ..timing import WORKER_ANNOUNCE_MS, WORKER_REMEMBERED_MS, WORKER_SILENCE_MS
from .coverage import Coverage, StepCoverage

#: What goes beyond these is not recorded, and so counts as unguarded.
MAX_QUEUES = 1000
MAX_TASKS = 10_000
MAX_OTHER_WORKERS = 200
_MAX_NAME = 255

_WORKER, _TASKS, _SURVEY = "worker", "tasks", "survey"
_IS_LIVE = {"$expr": {"$gt": ["$seen", {"$subtract": [NOW, WORKER_SILENCE_MS]}]}}


class Workers:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    # Written by workers.

    def announce(self, worker: str, queues: Iterable[str]) -> None:
        """Say that this guarded worker is live, and takes these queues."""
        values = {"name": literal(worker), "queues": literal(_fitted(queues, MAX_QUEUES))}
        self._write(self._id(_WORKER, worker), values, 2 * WORKER_SILENCE_MS)

    def leave(self, worker: str) -> None:
        with self._db.call(1):
            self._db.nodes.delete_one({"_id": self._id(_WORKER, worker)})

    def record_tasks(self, tasks: Iterable[str], queues: Iterable[str]) -> None:
        """Workers with the same tasks and queues share one record, which outlasts them."""
        names = {"tasks": _fitted(tasks, MAX_TASKS), "queues": _fitted(queues, MAX_QUEUES)}
        digest = hashlib.sha256(repr(names).encode()).hexdigest()[:16]
        values = {key: literal(value) for key, value in names.items()}
        self._write(self._id(_TASKS, digest), values, WORKER_REMEMBERED_MS)

    def live_names(self) -> set[str]:
        """In any namespace, since a guarded worker of another guards this one's messages too."""
        with self._db.call():
            live = self._db.nodes.find({"_id": _starts_with(f"{_WORKER}:"), **_IS_LIVE}, {"name": 1})
            return {str(doc.get("name")) for doc in live}

    def record_survey(
        self, queues_by_worker: Mapping[str, Collection[str]], guarded: Collection[str]
    ) -> None:
        """Of the workers that have answered over the broker, note those that are not `guarded`.

        One that is too busy to answer stays noted for a while.
        """
        others = [
            {
                "$mergeObjects": [
                    literal({"name": name, "queues": _fitted(queues, MAX_QUEUES)}),
                    {"seen": NOW, "since": _first_noted(name)},
                ]
            }
            for name, queues in sorted(queues_by_worker.items())
            if name not in guarded
        ]
        is_still_noted = [
            {"$gt": ["$$this.seen", {"$subtract": [NOW, WORKER_SILENCE_MS]}]},
            {"$not": [{"$in": ["$$this.name", literal([*guarded, *queues_by_worker])]}]},
        ]
        silent = {"$filter": {"input": items("$others"), "cond": {"$and": is_still_noted}}}
        noted = {"$slice": [{"$concatArrays": [others[:MAX_OTHER_WORKERS], silent]}, MAX_OTHER_WORKERS]}
        self._write(self._id(_SURVEY), {"others": noted}, 2 * WORKER_SILENCE_MS)

    # Read by nodes, workers and status.

    def coverage(self) -> Coverage:
        db = self._db
        where = {"$or": [{"_id": _starts_with(self._id(_WORKER))}, {"_id": self._id(_SURVEY)}], **_IS_LIVE}
        with db.call():
            docs = list(db.nodes.find(where, {"queues": 1, "others.queues": 1}))
        return Coverage(_names(docs, "queues"), _shared(docs), any("others" in doc for doc in docs))

    def step_coverage(self) -> StepCoverage:
        db = self._db
        survey = {"_id": self._id(_SURVEY), **_IS_LIVE}
        with db.call():
            docs = list(db.nodes.find({"$or": [{"_id": _starts_with(self._id(_TASKS))}, survey]}))
        is_surveyed = any("others" in doc for doc in docs)
        return StepCoverage(
            _names(docs, "tasks"), _names(docs, "queues"), _shared(docs) if is_surveyed else None
        )

    def long_shared(self) -> frozenset[str]:
        """The queues of the workers that surveys have found without the guard for some time.

        One survey is not enough: after an outage, a guarded worker may not have announced itself yet.
        """
        with self._db.call():
            survey = self._db.nodes.find_one({"_id": self._id(_SURVEY), **_IS_LIVE}) or {}
        others = [each for each in _list_of(survey, "others") if isinstance(each, dict)]
        return _names(filter(_has_lasted, others), "queues")

    def last_leased(self, jobs: Sequence[str]) -> dict[str, int]:
        """When a worker last took each job's lease. A token is MongoDB's time, in every release."""
        db = self._db
        where = {"_id": {"$in": list(map(db.key, jobs))}, "token": {"$type": "number"}}
        with db.call():
            return {db.name(doc["_id"]): doc["token"] for doc in db.locks.find(where, {"token": 1})}

    def _id(self, kind: str, name: str = "") -> str:
        return f"{kind}:{self._db.key(name)}"

    def _write(self, key: str, values: Doc, kept_ms: int) -> None:
        stamp = {"v": FORMAT, "seen": NOW, "expiresAt": date_in(kept_ms)}
        with self._db.call():
            self._db.nodes.update_one({"_id": key}, [{"$set": values | stamp}], upsert=True)


def _first_noted(name: str) -> Doc:
    noted = {"$filter": {"input": items("$others"), "cond": {"$eq": ["$$this.name", literal(name)]}}}
    return {"$ifNull": [{"$min": {"$map": {"input": noted, "in": "$$this.since"}}}, NOW]}


def _has_lasted(other: Doc) -> bool:
    seen, since = other.get("seen"), other.get("since")
    return isinstance(seen, int) and isinstance(since, int) and seen - since >= 2 * WORKER_ANNOUNCE_MS


def _starts_with(prefix: str) -> Doc:
    return {"$gte": prefix, "$lt": successor(prefix)}


def _fitted(names: Iterable[str], limit: int) -> list[str]:
    return sorted({name for name in names if len(name) <= _MAX_NAME})[:limit]


def _names(docs: Iterable[Doc], key: str) -> frozenset[str]:
    """A damaged record says nothing. Its worker writes it afresh."""
    return frozenset(name for doc in docs for name in _list_of(doc, key) if isinstance(name, str))


def _shared(docs: Iterable[Doc]) -> frozenset[str]:
    others = [each for doc in docs for each in _list_of(doc, "others") if isinstance(each, dict)]
    return _names(others, "queues")


def _list_of(doc: Doc, key: str) -> list[object]:
    return value if isinstance(value := doc.get(key), list) else []
