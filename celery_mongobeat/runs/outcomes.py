"""Writes the end of a run to its record and to its job's row. Each write can be repeated."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from celery.exceptions import SoftTimeLimitExceeded
from pymongo import UpdateOne
from pymongo.collection import Collection
from pymongo.errors import ClientBulkWriteException, PyMongoError

from ..db.connection import MAJORITY, NOW, Connection
from ..db.errors import StoreRefuses
from ..db.layout import READABLE, Doc
from ..db.pipelines import set_if
from ..pools.slots import Slots
from ..states import RunStatus
from .counters import failure_counts, is_of_this_job, last_run_key, run_given_back, tallied
from .history import History
from .leases import released
from .records import Attempt, Outcome, Record
from .start_marks import StartMarks, closed

_WIRE_VERSION_8_0 = 25
_BULK_AVOIDED_SECONDS = 600


class _Write(NamedTuple):
    collection: Collection[Doc]
    where: Doc
    stages: list[Doc]


class Outcomes:
    def __init__(self, connection: Connection) -> None:
        self._db, self._starts = connection, StartMarks(connection)
        self._avoid_bulk_until = float("-inf")

    def finish(self, attempt: Attempt, started: int, ended: int, outcome: Outcome) -> None:
        """Record the outcome, and release the lease if the attempt still has it."""
        at = {"$min": [NOW, ended]}  # An outage may have held this write up.
        record = {"_id": attempt.run_id, "attempt": attempt.id}
        close = _Write(self._db.runs, record, [{"$set": closed(attempt, outcome, at)}])
        if self._write(lambda: (close, self._end_on_row(attempt, started, at, outcome))):
            self.erase_if_purged(attempt)
        if attempt.pool is not None and not self._has_successor(attempt):
            self._leave_pool(attempt, outcome)

    def finish_on_row(self, attempt: Attempt, started: int, ended: int, outcome: Outcome) -> None:
        """The same for a run with steps, whose record is closed already."""
        if self._write_each(self._end_on_row(attempt, started, ended, outcome)):
            self.erase_if_purged(attempt)
        self._leave_pool(attempt, outcome)

    def note(self, attempt: Attempt, started: int, outcome: Outcome) -> None:
        """Count a failure of a run that goes on, or take that back. Its lease and its slot stay."""
        self._write_each(self._to_row(attempt, _counted(attempt, started, NOW, outcome)))

    def abort(self, attempt: Attempt, started: int, error: str) -> None:
        """The run has reached `max_hold`. If its task ever ends, `finish` follows."""
        if self._starts.abort(attempt, error):
            self.note(attempt, started, Outcome(RunStatus.ABORTED, error=error))

    def release(self, attempt: Attempt) -> None:
        """Release the lease if the attempt still has it, and record nothing."""
        self._write_each(self._to_row(attempt, released(attempt, None, self._db.new_rev())))

    def finish_unstarted(
        self, attempt: Attempt, earlier: Sequence[str], outcome: Outcome, age_ms: int
    ) -> None:
        """Record what became, `age_ms` ago, of a message that never reached the guard."""
        mark = self._starts.close_unstarted(attempt, earlier, outcome)
        if mark.record.attempt == attempt.id:
            at = mark.now - age_ms
            self.finish_on_row(attempt._replace(sent_at=mark.record.at), at, at, outcome)

    def lose(self, record: Record) -> bool:
        """In beat: count a run whose heartbeat lapsed. `aliveUntil` goes last, so a crash repeats this."""
        db = self._db
        lapsed = {"_id": record.id, "attempt": record.attempt, "aliveUntil": record.alive_until}
        outcome = Outcome(RunStatus.LOST, error=f"its worker, {record.worker}, stopped answering")
        attempt = record.as_attempt()
        started, key = record.started if isinstance(record.started, int) else 0, last_run_key(attempt)
        # Not if the run has ended after all, between the two writes.
        unended = [{f"{key}.run": {"$ne": record.id}}, {f"{key}.started": {"$lt": started}}]
        tally = self._to_row(attempt, _counted(attempt, started, started, outcome), {"$or": unended})
        with db.call():
            lost = {"$set": {"status": outcome.status, "error": outcome.error}}
            if not db.runs.update_one(lapsed, lost).matched_count:
                return False
            with suppress(StoreRefuses):  # Or this run would stay first in line, ahead of other jobs' runs.
                if self._write_each(tally):
                    self.erase_if_purged(attempt)
            if db.runs.update_one(lapsed, {"$unset": {"aliveUntil": 1}}).modified_count:
                return True
            # The row remembers only the last run that ended, so that test can miss. History knows.
            ended_well = {"_id": record.id, "status": {"$in": [RunStatus.OK, RunStatus.SKIPPED]}}
            if db.runs.find_one(ended_well, {"_id": 1}):
                self._write_each(
                    self._to_row(attempt, [{"$set": failure_counts(record.id, has_failed=False)}])
                )
            return False

    def _end_on_row(self, attempt: Attempt, started: int, ended: object, outcome: Outcome) -> _Write:
        stages = [
            *released(attempt, outcome, self._db.new_rev()),
            *_counted(attempt, started, ended, outcome),
        ]
        stages += run_given_back(attempt, outcome, self._db.new_rev())
        return self._to_row(attempt, stages)

    def erase_if_purged(self, attempt: Attempt) -> None:
        """The run's message was on its way when its job was purged, so its worker has made a new record."""
        db = self._db
        with db.call():
            is_purged = db.locks.find_one({"_id": db.key(attempt.job_name), "purged": True}, {"_id": 1})
        if is_purged and attempt.tick is not None:
            History(db).purge([attempt.job_name])

    def _has_successor(self, attempt: Attempt) -> bool:
        """Whether a redelivery has taken the run over, and its slot with it."""
        taken = {"_id": attempt.run_id, "attempt": {"$type": "string", "$ne": attempt.id}}
        with self._db.call():
            return self._db.runs.find_one(taken, {"_id": 1}) is not None

    def _leave_pool(self, attempt: Attempt, outcome: Outcome) -> None:
        """A run that comes back, for a retry or after it was put off, keeps its slot."""
        if attempt.pool is None:
            return
        if outcome.status in (RunStatus.RETRYING, RunStatus.QUEUED):
            Slots(self._db).keep_queued(attempt.pool, attempt.run_id, outcome.reserve_for_ms or 0)
        else:
            Slots(self._db).free(attempt.pool, [attempt.run_id])

    def _to_row(self, attempt: Attempt, stages: list[Doc], where: Doc | None = None) -> _Write:
        row = {"_id": self._db.key(attempt.job_name), "v": READABLE}
        return _Write(self._db.locks, row | (where or {}), stages)

    def _write(self, make_writes: Callable[[], Sequence[_Write]]) -> bool:
        """In one round trip, where the server has `bulkWrite`. Returns as `_write_each` does."""
        db = self._db
        if db.server().wire_version < _WIRE_VERSION_8_0 or db.runtime.uptime() < self._avoid_bulk_until:
            return self._write_each(*make_writes())
        models = [UpdateOne(where, stages, namespace=to.full_name) for to, where, stages in make_writes()]
        with db.call():
            try:
                result = db.locks.database.client.bulk_write(models, write_concern=MAJORITY)
                return result.modified_count < result.matched_count
            except PyMongoError as failure:
                # The driver wraps whatever is raised while it waits, and this one is the task's.
                if isinstance(failure, ClientBulkWriteException) and isinstance(
                    failure.error, SoftTimeLimitExceeded
                ):
                    raise failure.error from None
                # Some servers report MongoDB 8's wire version and refuse the command, each in its own words.
                # The first try may have been applied all the same, so the second takes new revisions.
                changed_nothing = self._write_each(*make_writes())
                self._avoid_bulk_until = db.runtime.uptime() + _BULK_AVOIDED_SECONDS
                return changed_nothing

    def _write_each(self, *writes: _Write) -> bool:
        """True if one of them left its document as it was. That is how a purge's tombstone shows."""
        with self._db.call():
            results = [collection.update_one(where, stages) for collection, where, stages in writes]
        return any(result.modified_count < result.matched_count for result in results)


def _counted(attempt: Attempt, started: object, ended: object, outcome: Outcome) -> list[Doc]:
    return set_if(is_of_this_job(attempt), tallied(attempt, started, ended, outcome)["$set"])
