"""What a deploy leaves to do besides ticks. It runs on a thread of its own, and bears a repeat."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial

from ...control.change import Change
from ...control.editor import Editor, batches
from ...db.connection import Connection
from ...errors import StoreUnavailable
from ...log import fields, logger
from ...runtime import Future
from ...timing import SECOND_MS
from ..membership import Membership
from ..pacing import Every
from . import orphans
from .mover import Mover
from .queries import DeployQueries
from .unchecked_jobs import check_next_jobs

_ERASE_MS = 30 * SECOND_MS


class Housekeeping:
    def __init__(self, db: Connection, membership: Membership) -> None:
        self._db, self._membership, self._mover = db, membership, Mover(db)
        self._erase_timer, self._timer = Every(db.runtime, _ERASE_MS), Every(db.runtime, SECOND_MS / 2)
        self._running: Future[None] | None = None
        self._marked_for: Collection[str | None] = ()  # The live schedule hashes when orphans were marked.

    def start_if_due(self, *, is_reconciling: bool) -> None:
        """Until a node has walked its jobs, it does not know which rows are theirs under another name."""
        membership = self._membership
        if (self._running is not None and not self._running.done.is_set()) or not self._timer.is_due():
            return
        moves, membership.unfinished_moves = membership.unfinished_moves, set()
        live = frozenset(membership.releases.by_schedule_hash)
        is_settled = membership.trusts_silence and not is_reconciling
        must_mark = is_settled and live != self._marked_for and membership.is_on_recorded_broker
        may_erase = is_settled and membership.own.former_names and not membership.may_have_0_1_0
        former_names = dict(membership.own.former_names) if may_erase and self._erase_timer.is_due() else {}
        # A node of 0.1.0 would find such a job valid again, and send it.
        must_check = is_settled and membership.has_unchecked_jobs and not membership.may_have_0_1_0
        if moves or must_mark or former_names or must_check:
            work = partial(self._work, moves, live if must_mark else None, former_names, must_check)
            self._running = self._db.runtime.submit("deploys", work)

    def _work(
        self,
        moves: Collection[str],
        live: Collection[str | None] | None,
        former_names: Mapping[str, str],
        must_check: bool,
    ) -> None:
        now = self._membership.clock.now
        try:
            with suppress(StoreUnavailable):  # The loop logs an outage. Each of these comes up again.
                for names in batches(sorted(moves), len):
                    self._mover.finish(names, now())
                if former_names:
                    self._mover.erase(former_names, now())
                if live is not None:
                    self._mark_orphans(live)
                if must_check:
                    check_next_jobs(self._db, now())
        except Exception:
            self._marked_for = live or self._marked_for
            logger.exception("Could not tidy up after a deploy.", extra=fields(node=self._membership.id))

    def _mark_orphans(self, live: Collection[str | None]) -> None:
        membership = self._membership
        found = DeployQueries(self._db).unmarked_orphans(live)
        names = [name for name in found if membership.own.entry_name(name) is None]
        editor = Editor(self._db, clock=membership.clock.now)
        for batch in batches(names, len):
            # With retries, since the rows are searched for only once. Nobody claims on them.
            editor.edit(batch, lambda row, now: Change(orphans.marked(row, live, now)))
        self._marked_for = live
