"""What this node does with the row of a job that it declares: define it, follow it, or keep off it."""

from collections.abc import Sequence
from typing import NamedTuple

from ...control import definitions
from ...db.connection import Connection
from ...jobs.declared import Declared
from ...nodes.declarations import Declaration
from ...states import Source
from ...ticks.rows import Row
from ...timing import SECOND_MS, SETTLING_MS, SILENCE_MS
from ..membership import Membership
from . import moves, orphans, ranking
from .renames import Renames

_AFTER_THE_SEND_MS = 30


class Followed(NamedTuple):
    row: Row
    may_send: bool
    look_again_at: int | None = None


class Definer:
    def __init__(self, db: Connection, membership: Membership) -> None:
        self._membership, self._renames = membership, Renames(db, membership)
        self._warned: set[str] = set()

    def review(self, rows: Sequence[Row]) -> dict[str, int | None]:
        """Before a batch. Returns the rows to leave as they are, each with when to look again."""
        if any(map(self._has_other_definer, rows)):
            # After the rows, never before: whoever defined one had announced itself first.
            self._membership.refresh()
        return self._renames.review(rows, self._membership.clock.now())

    def entry_for(self, row: Row) -> Declared | None:
        own = self._membership.own
        name = own.entry_name(row.name)
        return None if name is None else own.jobs[name]

    def follow(self, row: Row, job: Declared, now: int) -> Followed:
        membership, own = self._membership, self._declaration_for(row)
        was_orphaned, times = orphans.is_marked(row), []
        if not ranking.is_defined_as(row, own):
            if not self._outranks(row, own):
                row = ranking.with_sighting(row, own)
            elif self._awaits_last_send(row, own, now):
                times.append(now + _AFTER_THE_SEND_MS)
            else:
                new = self._with_upstream_renamed(row, job)
                new = definitions.declare(
                    new, job.definition, job.error, own.schedule_hash, now, job.last_run
                )
                row = ranking.with_declaration(row, new, own, now)
        if row.orphaned_at and row.upstream:  # The runs of its upstream job may have had no marks meanwhile.
            row = row._replace(upstream=row.upstream._replace(look_at=0))
        if was_orphaned:
            row = orphans.declared_again(row, membership.back_at, now)
        elif row.orphaned_at:
            row = row._replace(orphaned_at=0)
        if row.schedule_hash != own.schedule_hash and not membership.trusts_silence:
            times.append(now + SETTLING_MS)
        if self._renames.waits_to_move(row):
            times.append(now + SECOND_MS)
        if row.paused or self._warned:
            self._warn_of_carried_pause(row)
        return Followed(row, not ranking.conflicts(row, own), min(times, default=None))

    def _with_upstream_renamed(self, row: Row, job: Declared) -> Row:
        old, new = (each.upstream if each else None for each in (row.declared_definition, job.definition))
        is_overridden = row.upstream is None or row.upstream.name != old
        if new is None or is_overridden or old not in self._membership.own.upstream_names.get(new, ()):
            return row
        return moves.with_upstream_renamed(row, new)

    def _declaration_for(self, row: Row) -> Declaration:
        own = self._membership.own
        declaration = own.declarations[own.aliases.get(row.name, row.name)]
        return declaration._replace(release="") if self._renames.is_renamed(row) else declaration

    def _has_other_definer(self, row: Row) -> bool:
        own = self._membership.own
        if row.source != Source.DECLARED or own.entry_name(row.name) is None:
            return False
        if row.schedule_hash != own.schedule_hash:
            return True
        held = ranking.declaration_of(row)
        is_known = held is None or held.release in self._membership.releases.by_release
        return not (is_known or ranking.is_defined_as(row, self._declaration_for(row)))

    def _outranks(self, row: Row, own: Declaration) -> bool:
        releases = self._membership.releases
        if row.source != Source.DECLARED:
            return True
        if self._renames.is_renamed(row) and row.schedule_hash in releases.by_schedule_hash:
            return False  # While the row has that release's hash, this node knows that it must not move.
        return ranking.outranks(row, own, releases, trusts_silence=self._membership.presumes_gone)

    def _awaits_last_send(self, row: Row, own: Declaration, now: int) -> bool:
        """A tick that only the outgoing release may send is left to it, for a while."""
        membership = self._membership
        times = [send.claimed_at for send in row.pending] + [row.due_at or 0] * (not row.paused)
        return (
            any(0 <= now - time < SETTLING_MS for time in times)
            and ranking.conflicts(row, own)
            and row.schedule_hash in membership.releases.sending
            and now - membership.own.declared_at < SILENCE_MS
        )

    def _warn_of_carried_pause(self, row: Row) -> None:
        """The pause may have been meant for the old name alone, and would now stop the job for good."""
        if self._renames.is_renamed(row):
            old, new = row.name if row.paused else None, self._membership.own.aliases[row.name]
        else:
            old, new = moves.name_of_carried_pause(row), row.name
        if old is not None:
            self._warned.add(new)
            self._membership.warn(
                new,
                f"job {new!r} was renamed from {old!r}, and has kept the pause of that name. "
                f"If it should run, resume {row.name!r}.",
            )
        elif new in self._warned:
            self._warned.remove(new)
            self._membership.unwarn(new)
