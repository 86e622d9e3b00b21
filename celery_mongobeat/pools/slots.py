"""A pool's slots. They are one document in `cron_node`, so that one write decides who gets the last.

A node takes a slot before it claims a run, and the run's worker keeps it alive until the run has ended. Each
write can be repeated, since its reply may be lost.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple

from ..db.codec import FLAG, NUMBER, TEXT, TIME, Codec, Damaged, Key, list_of, one_of
from ..db.connection import Connection
from ..db.layout import FORMAT, Doc
from ..db.pipelines import choose, date_in, equals, items, literal, number, server_clock, upsert
from ..timing import DAY_MS

_KEPT_MS = 7 * DAY_MS  # After the last slot has lapsed.


class SlotState(StrEnum):
    QUEUED = "queued"  # A node is claiming or has sent the run.
    RUNNING = "running"
    #: The run's slot had lapsed when its message came. It is next, so nodes leave a slot free for it.
    WAITING = "waiting"


class Slot(NamedTuple):
    run_id: str
    job_name: str
    state: SlotState
    since: int
    until: int
    #: The claim that took it. Two nodes may each have a slot for one run, and those count as one.
    claim: str = ""


class Pool(NamedTuple):
    name: str
    size: int = 0  # As the last node that took a slot had it.
    slots: tuple[Slot, ...] = ()
    is_stuck: bool = False  # An alert has said so, and none has yet told of the end.
    alerts: int = 0  # How many have gone out. It makes the id of the next.
    missed_at: int = 0  # When a tick last missed its deadline in the line.
    missed_told_at: int = 0

    def live_slots(self, now: int) -> list[Slot]:
        """One for each run."""
        return list({slot.run_id: slot for slot in self.slots if slot.until > now}.values())


SLOT = Codec(
    Slot,
    {
        "run": Key("run_id", TEXT),
        "job": Key("job_name", TEXT),
        "state": Key("state", one_of(SlotState)),
        "since": Key("since", TIME),
        "until": Key("until", TIME),
        "claim": Key("claim", TEXT, ""),
    },
)
POOL = Codec(
    Pool,
    {
        "size": Key("size", NUMBER, 0),
        "slots": Key("slots", list_of(SLOT.kind), ()),
        "stuck": Key("is_stuck", FLAG, False),
        "alerts": Key("alerts", NUMBER, 0),
        "missedAt": Key("missed_at", TIME, 0),
        "missedToldAt": Key("missed_told_at", TIME, 0),
    },
)


class Slots:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def read(self, names: Collection[str]) -> list[Pool]:
        with self._db.call():
            docs = {
                doc["_id"]: doc for doc in self._db.nodes.find({"_id": {"$in": list(map(self._key, names))}})
            }
        return [_read(name, docs.get(self._key(name), {})) for name in names]

    # In a node.

    def take(
        self, pool: str, size: int, runs: Sequence[tuple[str, str]], claim: str, for_ms: int
    ) -> set[str]:
        """Take a slot for each run and its job, in order, while there is room. Returns those runs."""
        now = self._clock(pool)
        slot = {
            "state": SlotState.QUEUED,
            "claim": literal(claim),
            "since": now,
            "until": {"$add": [now, for_ms]},
        }
        has_room = {"$or": [{"$in": ["$$this.run", "$$value.run"]}, {"$lt": [_count("$$value"), size]}]}
        added = {"$concatArrays": [[{"$mergeObjects": ["$$this", slot]}], "$$value"]}
        slots = {
            "$reduce": {
                "input": literal([{"run": run, "job": job} for run, job in runs]),
                "initialValue": _live(now),
                "in": choose(has_room, added, "$$value"),
            }
        }
        taken = self._write(pool, {"slots": slots, "size": size}, for_ms)
        return {slot.run_id for slot in taken.slots if slot.claim == claim}

    def settle(self, pool: str, claim: str, lengths_ms: dict[str, int]) -> None:
        """After the claim: the slots of these runs last so long, and the claim's other slots are free."""
        runs, now = literal(list(lengths_ms)), self._clock(pool)
        length = {"$arrayElemAt": [list(lengths_ms.values()), {"$indexOfArray": [runs, "$$this.run"]}]}
        is_own = equals("$$this.claim", claim)
        kept = _where(_live(now), {"$or": [{"$not": [is_own]}, {"$in": ["$$this.run", runs]}]})
        extended = {"$mergeObjects": ["$$this", {"until": {"$add": [now, length]}}]}
        slots = {"$map": {"input": kept, "in": choose(is_own, extended, "$$this")}}
        self._write(pool, {"slots": slots}, max(lengths_ms.values(), default=0))

    def note_missed(self, pool: str, at: int) -> None:
        with self._db.call():
            self._db.nodes.update_one({"_id": self._key(pool)}, {"$max": {"missedAt": at}})

    def note_alerts(self, old: Pool, new: Pool) -> None:
        """Unless another node has done so since the pool was read."""
        values = {"stuck": new.is_stuck, "alerts": new.alerts, "missedToldAt": new.missed_told_at}
        where = {"_id": self._key(old.name), "alerts": old.alerts or {"$in": [0, None]}}
        with self._db.call():
            self._db.nodes.update_one(where, {"$set": values})

    # In a worker.

    def hold(self, pool: str, run_id: str, job_name: str, for_ms: int, *, waits_for_ms: int = 0) -> bool:
        """Start or renew the run's slot, or take a free one if it has lapsed. Returns whether it has one.

        If none is free, the run keeps its place for `waits_for_ms`.
        """
        now, is_own = self._clock(pool), equals("$$this.run", run_id)
        holders = _where(_live(now), {"$ne": ["$$this.state", SlotState.WAITING]})
        own = _where(holders, is_own)
        # A pool whose document was deleted has no size until a node takes the next slot.
        may_run = {"$or": [{"$size": own}, {"$lt": [_count(holders), {"$max": [number("$size"), 1]}]}]}
        running_since = {
            "$min": {
                "$let": {
                    "vars": {"of": _where(own, equals("$$this.state", SlotState.RUNNING))},
                    "in": "$$of.since",
                }
            }
        }
        # A renewal that was given up on may land after its repeat, and must not shorten the slot.
        until = {
            "$max": [{"$add": [now, for_ms]}, {"$max": {"$let": {"vars": {"of": own}, "in": "$$of.until"}}}]
        }
        named = {"run": literal(run_id), "job": literal(job_name)}
        running = {
            **named,
            "state": SlotState.RUNNING,
            "since": {"$ifNull": [running_since, now]},
            "until": until,
        }
        waiting = {**named, "state": SlotState.WAITING, "since": now, "until": {"$add": [now, waits_for_ms]}}
        others = _where(_live(now), {"$not": [is_own]})
        slots = {"$concatArrays": [others, [choose(may_run, running, waiting)]]}
        written = self._write(pool, {"slots": slots}, max(for_ms, waits_for_ms))
        return any(slot.run_id == run_id and slot.state == SlotState.RUNNING for slot in written.slots)

    def keep_queued(self, pool: str, run_id: str, for_ms: int) -> None:
        """The run goes back to the broker, and keeps its slot for so long. A lapsed slot stays lapsed."""
        now = self._clock(pool)
        until = {"$max": ["$$this.until", {"$add": [now, for_ms]}]}
        is_own = {"$and": [equals("$$this.run", run_id), {"$ne": ["$$this.state", SlotState.WAITING]}]}
        slots = {
            "$map": {
                "input": _live(now),
                "in": choose(is_own, {"$mergeObjects": ["$$this", {"until": until}]}, "$$this"),
            }
        }
        self._write(pool, {"slots": slots}, for_ms)

    def free(self, pool: str, run_ids: Sequence[str]) -> None:
        slots = _where(items("$slots"), {"$not": [{"$in": ["$$this.run", literal(list(run_ids))]}]})
        with self._db.call():
            self._db.nodes.update_one({"_id": self._key(pool)}, [{"$set": {"slots": slots}}])

    def _write(self, pool: str, values: Doc, for_ms: int) -> Pool:
        expiry = {"v": FORMAT, "expiresAt": {"$max": ["$expiresAt", date_in(for_ms + _KEPT_MS)]}}
        with self._db.call():
            return _read(pool, upsert(self._db.nodes, self._key(pool), [{"$set": values | expiry}]))

    def _clock(self, pool: str) -> object:
        return server_clock(self._db, self._db.nodes, self._key(pool), {"v": FORMAT})

    def _key(self, pool: str) -> str:
        """The document has no `ns`, which would make it a node."""
        return f"pool:{self._db.key(pool)}"


def _read(name: str, doc: Doc) -> Pool:
    with suppress(Damaged):
        return POOL.read(doc, name=name)
    return Pool(name)  # MongoDB judges the slots by itself, and each write drops the damaged ones.


def _where(slots: object, test: object) -> Doc:
    return {"$filter": {"input": slots, "cond": test}}


def _live(now: object) -> Doc:
    return _where(items("$slots"), {"$gt": [number("$$this.until"), now]})


def _count(slots: object) -> Doc:
    """The number of runs among these slots."""
    return {"$size": {"$setUnion": [{"$map": {"input": slots, "in": "$$this.run"}}]}}
