"""The lease on a row: one holder at a time. Each write can be repeated, since its reply may be lost."""

from collections.abc import Sequence
from contextlib import suppress

from ..db.codec import Damaged
from ..db.connection import NOW, Connection
from ..db.errors import StoreRefuses
from ..db.layout import FORMAT, READABLE, Doc
from ..db.pipelines import REMOVE, choose, counted, equals, literal, number, server_clock, set_if, upsert
from ..states import RunStatus, Source
from ..ticks.confirmations import WAKE_IF_WAITING
from ..ticks.schema import LEASE, read_row
from ..timing import START_MARK_MIN_MS
from .records import Attempt, LeaseAnswer, Outcome

# Only these keys are read back, so that damage elsewhere in the row stops no run.
_ANSWER = {"v": 1, "lease": 1, "token": 1, "cutoff": 1, "def.maxHold": 1, "purged": 1}


class Leases:
    def __init__(self, connection: Connection) -> None:
        self._db = connection

    def acquire(
        self,
        attempt: Attempt,
        length_ms: int | None,
        default_ms: int,
        *,
        earlier: Sequence[str] = (),
        replaceable: bool = False,
        waits: bool = False,
        resumes: bool = False,
    ) -> LeaseAnswer:
        """Take the lease if it is free, or held by one of the `earlier` attempts of this same message.

        Without `length_ms`, it lasts as long as the job says, or `default_ms`. A run that `waits` and is
        refused takes the reservation if that is vacant. Otherwise beat would send the next tick as soon as
        the lease is free, and a busy job would hold it again each time that the waiting run came back.
        So does a run that `resumes`: it has begun, and waits though its job's new ticks would be skipped.
        """
        db, now, held_until = self._db, self._clock(attempt), number("$lease.until")
        is_own = {"$in": ["$lease.holder", literal([attempt.id, *earlier])]}
        version = {"$ifNull": ["$v", FORMAT]}
        tests = [{"$in": [version, READABLE["$in"]]}, {"$or": [{"$lte": [held_until, now]}, is_own]}]
        if replaceable:
            tests.append({"$lte": [number("$cutoff"), attempt.tick]})
        length = length_ms or choose(number("$def.lease"), number("$def.lease"), default_ms)
        # A request that was given up on may land after its repeat, and must not shorten the lease.
        has_it = equals("$lease.holder", attempt.id)
        until = {"$max": [{"$add": [now, length]}, choose(has_it, held_until, 0)]}
        holder = {"holder": attempt.id, "run": attempt.run_id, "worker": attempt.worker, "tick": attempt.tick}
        holder |= {"turns": True} if waits else {}
        holder |= {} if attempt.is_live else {"backfill": True}
        # Beat counts the runs of a job. Those of a row that is only a lease are counted here.
        is_counted = {"$or": ["$source", equals("$lease.run", attempt.run_id)]}
        taken = {
            "v": version,
            "ns": literal(db.namespace),
            "rev": db.new_rev(),
            "lease": {"$mergeObjects": [literal(holder), {"since": now, "until": until}]},
            # The clock keeps tokens growing even if the row, and with it the last token, was lost.
            "token": choose(has_it, "$token", {"$max": [counted("$token", 1), now]}),
            "place": choose(equals("$place.run", attempt.run_id), REMOVE, "$place"),
            "runCount": choose(is_counted, "$runCount", counted("$runCount", 1)),
            "expiresAt": self._row_expiry(until),
        }
        stages = set_if({"$and": tests}, taken)
        if waits or resumes:
            is_refused = {"$and": [{"$ne": ["$lease.holder", literal(attempt.id)]}, tests[0]]}
            reserved = {"run": literal(attempt.run_id), "until": {"$add": [now, length]}}
            is_vacant = {"$lte": [number("$place.until"), now]}
            stages += set_if({"$and": [is_refused, is_vacant]}, {"place": reserved, "rev": taken["rev"]})
        with db.call():
            doc = upsert(db.locks, db.key(attempt.job_name), stages, _ANSWER)
        return _read_answer(attempt.job_name, doc)

    def renew(self, attempt: Attempt, length_ms: int) -> bool:
        update = self._renewal(attempt, length_ms)
        with self._db.call():
            return self._db.locks.update_one(self._held_by(attempt), update).matched_count == 1

    def renew_for_run(self, attempt: Attempt, length_ms: int) -> int | None:
        """Renew the lease that a run's steps share, whichever attempt took it. Returns its token, if held."""
        update = self._renewal(attempt, length_ms)
        with self._db.call():
            doc = self._db.locks.find_one_and_update(self._held_by_run(attempt), update, {"token": 1})
        return None if doc is None else _positive(doc.get("token"))

    def holder_for_run(self, attempt: Attempt) -> str | None:
        """The id under which the attempt's run holds the lease, if it does."""
        with self._db.call():
            doc = self._db.locks.find_one(self._held_by_run(attempt), {"lease.holder": 1})
        return None if doc is None else doc["lease"].get("holder")

    def pass_on(self, holder: Attempt, to: str) -> None:
        """Within one run. The token stays, since the run's steps may be using it."""
        values = {"lease.holder": to, "rev": self._db.new_rev()}
        with self._db.call():
            self._db.locks.update_one(self._held_by(holder), {"$set": values})

    def still_holds(self, attempt: Attempt) -> bool:
        with self._db.call():
            return self._db.locks.find_one(self._held_by(attempt), {"_id": 1}) is not None

    def _held_by(self, attempt: Attempt) -> Doc:
        key = self._db.key(attempt.job_name)
        return {"_id": key, "lease.holder": attempt.id, "revoked": {"$ne": attempt.id}}

    def _held_by_run(self, attempt: Attempt) -> Doc:
        is_not_revoked = {"$ne": ["$revoked", "$lease.holder"]}
        return {"_id": self._db.key(attempt.job_name), "lease.run": attempt.run_id, "$expr": is_not_revoked}

    def _renewal(self, attempt: Attempt, length_ms: int) -> list[Doc]:
        until = {"$max": [{"$add": [self._clock(attempt), length_ms]}, number("$lease.until")]}
        return [{"$set": {"lease.until": until, "expiresAt": self._row_expiry(until)}}]

    def _clock(self, attempt: Attempt) -> object:
        db = self._db
        new_row = {"v": FORMAT, "ns": db.namespace, "rev": db.new_rev()}
        return server_clock(db, db.locks, db.key(attempt.job_name), new_row)

    def _row_expiry(self, until: object) -> Doc:
        """A row that is only a lease goes some time after its last use. A job's row never does."""
        after = {"$toDate": {"$add": [until, max(self._db.settings.history_ms, START_MARK_MIN_MS)]}}
        is_job = {"$in": ["$source", [Source.DECLARED, Source.STORED]]}
        return choose(is_job, REMOVE, {"$max": ["$expiresAt", after]})


def released(attempt: Attempt, outcome: Outcome | None, rev: int) -> list[Doc]:
    """Stages that free the attempt's lease, and end or extend its run's reservation.

    The holder's id is in the test, so a late release leaves the next holder alone.
    """
    holds, has_reserved = equals("$lease.holder", attempt.id), equals("$place.run", attempt.run_id)
    reservation: object
    if outcome is not None and outcome.reserve_for_ms is not None:
        until = {"$max": [{"$add": [NOW, outcome.reserve_for_ms]}, number("$place.until")]}
        # A run that has lost its lease must not take a later run's reservation.
        may_reserve = {"$or": [has_reserved, {"$lte": [number("$place.until"), NOW]}]}
        reservation = choose(may_reserve, {"run": literal(attempt.run_id), "until": until}, "$place")
    elif outcome is None or outcome.status == RunStatus.QUEUED:
        reservation = "$place"
    else:
        reservation = choose(has_reserved, REMOVE, "$place")
    values = {
        "lease": choose(holds, REMOVE, "$lease"),
        "place": reservation,
        "rev": rev,
        "wake": WAKE_IF_WAITING,
    }
    return set_if({"$or": [holds, has_reserved]}, values)


def _read_answer(name: str, doc: Doc) -> LeaseAnswer:
    if doc.get("v") not in READABLE["$in"]:
        raise StoreRefuses(read_row(name, doc).error)
    lease, definition = None, doc.get("def")
    with suppress(Damaged):  # Then it is someone else's, since the caller's would have been written whole.
        lease = LEASE.read(doc.get("lease"))
    max_hold_ms = _positive(definition.get("maxHold")) if isinstance(definition, dict) else 0
    token, replaced_before = _positive(doc.get("token")), _positive(doc.get("cutoff"))
    return LeaseAnswer(lease, token, replaced_before, max_hold_ms or None, doc.get("purged") is True)


def _positive(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 1 < value < 2**63 else 0
