"""What a node knows of the workers. Its own `install(app)` says nothing: they may get it later."""

from collections.abc import Mapping, Sequence

from ..db.connection import Connection
from ..jobs.declared import Declared
from ..runs.coverage import Coverage
from ..runs.workers import Workers
from ..states import Overlap
from ..ticks.queued import has_waited_long
from ..ticks.rows import Row
from ..timing import SECOND_MS, WORKER_ANNOUNCE_MS
from .user_code.calls import UserCode

_QUEUES_NAMED = 5


class GuardedWorkers:
    """Only the loop's thread changes it. Any may call `drop_copies`."""

    def __init__(self, db: Connection, user_code: UserCode) -> None:
        self._db, self._user_code = db, user_code
        self.coverage = Coverage()
        self._unguarded_since: dict[str, float] = {}

    def refresh(self) -> None:
        if self._user_code.guarded:
            self.coverage = Workers(self._db).coverage()

    def drop_copies(self, row: Row, declared: Mapping[str, Declared]) -> bool:
        """Whether a second message for one of this job's runs is sure to start nothing. No I/O."""
        return bool(self.coverage.live) and self.coverage.guards(self._user_code.queues.of(row, declared))

    def unguarded_queues(self) -> list[str]:
        """Of those that this node has sent to."""
        return sorted(each for each in self._user_code.queues.in_use() if not self.coverage.guards([each]))

    def unreported(self, rows: Sequence[Row], declared: Mapping[str, Declared]) -> set[str]:
        """Of the jobs with an overlap policy, those whose worker might never end a run's reservation.

        Workers of 0.1.0 end it, and so does `lease()` alone, but neither records itself. They show by taking
        the job's lease.
        """
        exclusive = [row for row in rows if row.definition and row.definition.overlap != Overlap.ALLOW]
        queues_of = self._user_code.queues.of
        queues = [(row, queues_of(row, declared)) for row in exclusive]
        if not all(self.coverage.reports(of_row) for _, of_row in queues):
            self.refresh()  # A worker may have started since this node's last heartbeat.
        unknown = [row for row, of_row in queues if not self.coverage.reports(of_row)]
        last_leased = Workers(self._db).last_leased([row.name for row in unknown]) if unknown else {}
        lease_ms = self._db.settings.lease_ms
        return {row.name for row in unknown if not _was_reported(row, last_leased.get(row.name), lease_ms)}

    def unmarked(self, rows: Sequence[Row], declared: Mapping[str, Declared], now: int) -> set[str]:
        """Of the jobs with requested runs, those whose worker may start one without a start mark."""
        found = set()
        for row in (row for row in rows if row.requests or row.queued_runs):
            queues = self._user_code.queues.of(row, declared)
            is_in_doubt = not self.coverage.reports(queues) and has_waited_long(row, now)
            if is_in_doubt or not self.coverage.shared.isdisjoint(queues):
                found.add(row.name)
        return found

    def disagreement(self) -> str | None:
        """For status: the queues that this node has sent to for a while, and that lack a guarded worker."""
        if not self._user_code.guarded:
            return None
        in_use, coverage = self._user_code.queues.in_use(), self.coverage
        now, since = self._db.runtime.uptime(), self._unguarded_since
        self._unguarded_since = {each: since.get(each, now) for each in in_use if not coverage.guards([each])}
        lasting = WORKER_ANNOUNCE_MS / SECOND_MS / 2  # Workers that start with the node have come by then.
        if not (queues := sorted(each for each, at in self._unguarded_since.items() if now - at > lasting)):
            return None
        more = f" and {len(queues) - _QUEUES_NAMED:,} more" if len(queues) > _QUEUES_NAMED else ""
        return (
            f"Nodes call install(app), but the queue{'s' if len(queues) > 1 else ''} "
            f"{', '.join(map(repr, queues[:_QUEUES_NAMED]))}{more} may reach no worker that does: none is "
            "live, or one has no guard or an older mongobeat. Runs there may overlap, or go unrecorded. "
            "Start the workers with this release and install(app)."
        )


def _was_reported(row: Row, last_leased: int | None, default_lease_ms: int) -> bool:
    """Whether a worker has taken the job's lease since its last run was sent, or has ended that run."""
    if last_leased is None:
        return False
    lease_ms = (row.definition and row.definition.lease_ms) or default_lease_ms
    return row.reservation is None or last_leased >= row.reservation.until - lease_ms
