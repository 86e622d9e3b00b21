"""Takes finished sends off their rows and counts them, and gives back those that were not published."""

from collections import defaultdict

from pymongo import UpdateMany, UpdateOne
from pymongo.errors import BulkWriteError

from ..db.connection import NOW, Connection
from ..db.errors import refused_writes
from ..db.layout import Doc
from ..states import FAILED_SENDS, Overlap, SendStatus
from .failures import send_failure_noted
from .results import LastSend, LastSkip
from .rows import Batch, ClaimedSend
from .schema import COUNTERS, DOUBTED_SEND_IDS, LAST_SEND, LAST_SKIP
from .sends import REPEAT, Send, run_id

#: In a pipeline: bring the row to the nodes at once if work has been waiting for the lease or a reservation.
WAKE_IF_WAITING = {"$cond": ["$waiting", NOW, "$wake"]}

_Write = UpdateOne | UpdateMany

_DOUBTS_KEPT = 32
#: After this many, which takes about 8 s, the job shows as failing while its tick is still being tried.
_REFUSALS_SHOWN = 5


class Confirmations:
    def __init__(self, connection: Connection) -> None:
        self._db = connection
        #: After `write`: whether some send was no longer on its row.
        self.missed_a_send = False

    def write(self, batch: Batch) -> dict[str, str]:
        """Repeating this changes nothing. Returns MongoDB's reason for each job whose row it refuses."""
        with self._db.call():
            # A statement for many rows would miss those of a chunk that is moving to another shard.
            if not self._try(batch, row_by_row=self._db.is_sharded()):
                return {}
            # One statement covers many rows and stops at the first bad one. So go again, row by row.
            self._mend_counters(batch)
            return self._try(batch, row_by_row=True)

    def put_in_doubt(self, claimed: ClaimedSend) -> bool:
        """Count a try that will leave no receipt, before it begins. False if the claim has lost the send."""
        db, send = self._db, claimed.send
        still_owned = {"$elemMatch": {"id": send.id, "owner": claimed.claim}}
        values = {"rev": db.new_rev(), "pending.$.tries": send.tries + 1, "pending.$.repeat": None}
        with db.call():
            where = {"_id": db.key(claimed.row.name), "pending": still_owned}
            return db.locks.update_one(where, {"$set": values}).matched_count == 1

    def _try(self, batch: Batch, *, row_by_row: bool = False) -> dict[str, str]:
        # In a burst, the sends of one claim are equal on many rows. One statement serves them all.
        groups: dict[tuple[Send, str, str], list[str]] = defaultdict(list)
        for row, claim, send in batch:
            groups[send, claim, row.name if row_by_row else ""].append(row.name)
        # Reservations first: once the send is off its row, nobody would come back for one.
        writes: list[tuple[str, _Write]] = [
            (claimed.row.name, self._end_reservation(claimed))
            for claimed in batch
            if _never_runs(claimed.send)
        ]
        writes += [(each.row.name, self._give_run_back(each)) for each in batch if _is_owed_a_run(each.send)]
        writes += [
            (names[0], self._to_rows(names, {"pending.id": send.id}, send_failure_noted(send)))
            for (send, _, _), names in groups.items()
            if send.status in FAILED_SENDS
        ]
        expected_matches = len(batch)
        try:
            if writes:
                self._db.locks.bulk_write([write for _, write in writes], ordered=False)
            writes = [
                (names[0], self._confirm(send, claim, names)) for (send, claim, _), names in groups.items()
            ]
            result = self._db.locks.bulk_write([write for _, write in writes], ordered=False)
            if result.matched_count < expected_matches:
                self.missed_a_send = True
                writes = [
                    (names[0], self._correct(send, names))
                    for (send, _, _), names in groups.items()
                    if send.status == SendStatus.SENT
                ]
                if writes:
                    self._db.locks.bulk_write([write for _, write in writes], ordered=False)
        except BulkWriteError as error:
            return {writes[index][0]: reason for index, reason in refused_writes(error).items()}
        return {}

    def _confirm(self, send: Send, claim: str, names: list[str]) -> _Write:
        rev = self._db.new_rev()
        still_owned: Doc = {"pending": {"$elemMatch": {"id": send.id, "owner": claim}}}
        if send.is_pending:
            fields: Doc = {
                "owner": send.owner,
                "until": send.free_at,
                "tries": send.tries,
                "reason": send.reason,
            }
            fields |= {"refusals": send.refusals} if send.refusals else {}
            if send.tries > send.refusals:
                fields["repeat"] = send.repeat and REPEAT.write(send.repeat)
            update: Doc = {
                "$set": {"rev": rev, **{f"pending.$.{key}": value for key, value in fields.items()}}
            }
            if send.refusals >= _REFUSALS_SHOWN and send.reason and send.is_live:
                # If a later try works, its confirmation is greater, and takes this one's place.
                update["$max"] = {"sent": _last_send(send._replace(status=SendStatus.ERROR))}
            return self._to_rows(names, still_owned, update)
        update = {"$pull": {"pending": {"id": send.id}}, "$set": {"rev": rev}}
        # `$max`, so that a late confirmation cannot hide a later one.
        if send.status in (SendStatus.SKIPPED, SendStatus.MISSED):
            skip = LastSkip(send.claimed_at, send.tick, send.status, send.reason or "")
            update["$inc"] = {f"{send.status}Count": send.tick_count}
            update["$max"] = {"skip": LAST_SKIP.write(skip)}
        elif not (send.is_resend and send.status is SendStatus.SENT):
            update["$inc"] = {"failCount" if send.status in FAILED_SENDS else "runCount": 1}
            if send.is_live:  # Status tells of the live ticks.
                update["$max"] = {"sent": _last_send(send)}
        if send.status in FAILED_SENDS:
            update["$push"] = {DOUBTED_SEND_IDS: {"$each": [send.id], "$slice": -_DOUBTS_KEPT}}
        # A node that wakes late knows better than the one that took over only if it has sent.
        return self._to_rows(
            names, {"pending.id": send.id} if send.status is SendStatus.SENT else still_owned, update
        )

    def _correct(self, send: Send, names: list[str]) -> _Write:
        """The send was counted as a failure, and has reached the broker after all."""
        this_id = {"$literal": send.id}
        values = {
            "sent": {"$cond": [{"$eq": ["$sent.id", this_id]}, {"$literal": _last_send(send)}, "$sent"]},
            "runCount": {"$add": [{"$ifNull": ["$runCount", 0]}, 1]},
            "failCount": {"$max": [{"$add": ["$failCount", -1]}, 0]},
            DOUBTED_SEND_IDS: {
                "$filter": {"input": f"${DOUBTED_SEND_IDS}", "cond": {"$ne": ["$$this", this_id]}}
            },
        }
        return self._to_rows(names, {DOUBTED_SEND_IDS: send.id}, [{"$set": values}])

    def _end_reservation(self, claimed: ClaimedSend) -> UpdateOne:
        db, name = self._db, claimed.row.name
        freed = {"place": "$$REMOVE", "rev": db.new_rev(), "wake": WAKE_IF_WAITING}
        where = {"_id": db.key(name), "place.run": run_id(db.namespace, name, claimed.send.id)}
        return UpdateOne(where, [{"$set": freed}])

    def _give_run_back(self, claimed: ClaimedSend) -> UpdateOne:
        """The job may have seemed finished, so the nodes must plan it again."""
        send = {"$elemMatch": {"id": claimed.send.id, "counted": True}}
        values = {"pending.$.counted": False, "wake": claimed.send.claimed_at, "rev": self._db.new_rev()}
        return UpdateOne(
            {"_id": self._db.key(claimed.row.name), "countedRuns": {"$gt": 0}, "pending": send},
            {"$inc": {"countedRuns": -1}, "$set": values, "$unset": {"removeAt": 1}},
        )

    def _mend_counters(self, batch: Batch) -> None:
        """A counter that someone has set to null, or to text, starts again from zero."""
        values = {key: {"$cond": [{"$isNumber": f"${key}"}, f"${key}", "$$REMOVE"]} for key in COUNTERS}
        doubts = f"${DOUBTED_SEND_IDS}"
        values[DOUBTED_SEND_IDS] = {"$cond": [{"$isArray": doubts}, doubts, "$$REMOVE"]}
        writes = [UpdateOne({"_id": self._db.key(claimed.row.name)}, [{"$set": values}]) for claimed in batch]
        try:
            self._db.locks.bulk_write(writes, ordered=False)
        except BulkWriteError as error:
            refused_writes(error)  # It raises for an outage. A refusal comes again with the confirmation.

    def _to_rows(self, names: list[str], where: Doc, update: Doc | list[Doc]) -> _Write:
        """If a row's chunk has just moved, a router repeats an `UpdateOne`, and may fail an `UpdateMany`."""
        keys = list(map(self._db.key, names))
        if len(keys) == 1:
            return UpdateOne({"_id": keys[0], **where}, update)
        return UpdateMany({"_id": {"$in": keys}, **where}, update)


def _never_runs(send: Send) -> bool:
    return send.overlap != Overlap.ALLOW and send.status not in (SendStatus.PENDING, SendStatus.SENT)


def _is_owed_a_run(send: Send) -> bool:
    return send.is_counted and send.status in (SendStatus.SKIPPED, SendStatus.MISSED)


def _last_send(send: Send) -> Doc:
    return LAST_SEND.write(LastSend(send.claimed_at, send.tick, send.id, send.status, send.reason))
