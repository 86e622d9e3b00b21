"""Knows a job that has a row under another name, and keeps it one job.

While a release that has the old name is live, this node serves the old row, as an alias of its own entry. So
the nodes of both releases claim on one row, and those with the old name need to know nothing. Then it moves.
"""

from collections.abc import Sequence

from ...control.followed_jobs import jobs_called
from ...db.connection import Connection
from ...nodes.declarations import Move
from ...runs.history import History
from ...states import Source
from ...ticks.reading import Rows
from ...ticks.rows import Row
from ...timing import HOUR_MS, OUTAGE_RETRY_MS, SILENCE_MS
from ..membership import Membership
from . import moves, orphans, ranking
from .mover import Mover
from .own_jobs import OwnJobs
from .queries import DeployQueries
from .upgrade_renames import find_revived_rows

#: A job whose runs always overlap, or whose message is gone, moves after this all the same.
_WAIT_FOR_RUNS_MS = HOUR_MS
_RUNS_READ = 20


class Renames:
    def __init__(self, db: Connection, membership: Membership) -> None:
        self._rows, self._queries, self._mover = Rows(db), DeployQueries(db), Mover(db)
        self._db, self._membership, self._history = db, membership, History(db)
        #: The rows that would move but for an open run, and since when.
        self._waiting_since: dict[str, int] = {}
        #: The unnamed entries that have had no row under their former name since a node of 0.1.0 was live.
        self._moved_for_good: set[str] = set()
        #: Jobs that had no row. For a moment, another release may be making one under its own name.
        self._new: set[str] = set()
        self._new_until = 0

    @property
    def _own(self) -> OwnJobs:
        return self._membership.own

    def review(self, rows: Sequence[Row], now: int) -> dict[str, int | None]:
        """Returns the rows that this node must neither define nor send, each with when to look again."""
        own, soon = self._own, now + OUTAGE_RETRY_MS
        self._review_upstream_jobs(rows, now)
        others = self._find_other_rows([row for row in rows if row.name in own.jobs], now)
        if news := {other.name: name for name, other in others.items() if _lacks_name(other, name)}:
            self._queries.note_other_names(news)
        withheld: dict[str, int | None] = {}
        departures: dict[str, tuple[Row, Move]] = {}
        under_way = []
        for row in rows:
            if move := moves.destination(row):
                under_way.append(row.name)
                withheld[row.name] = soon
                own.to_look_at.update({move.name} & own.served.keys())
            if other := others.get(row.name):
                withheld.setdefault(row.name, None)
                if moves.destination(other):
                    under_way.append(other.name)
                    withheld[row.name] = soon
                elif departure := self._join(row, other, now):
                    departures[departure[0].name], withheld[row.name] = departure, soon
            elif row.name in own.jobs:
                own.serve_as(row.name, None)
            elif (name := own.aliases.get(row.name)) is not None:
                if not self._is_same_job(row, name):
                    own.serve_as(name, None)
                    own.to_look_at.add(name)
                elif self._may_move(row, name) and self._is_quiet(row, now):
                    departures[row.name] = (
                        row,
                        Move(name, now, self._is_former(row, name) or _is_named_by_call(row)),
                    )
                    own.to_look_at.add(name)
        if departures or under_way:
            self._mover.move(list(departures.values()), under_way, now)
            self._membership.unfinished_moves.update(departures, under_way)
            self._membership.definitions_written += bool(departures)
        return withheld | dict.fromkeys(departures, soon)

    def is_renamed(self, row: Row) -> bool:
        """Whether this node serves the row as an alias, and not because 0.1.0 has named it."""
        name = self._own.aliases.get(row.name)
        return name is not None and not self._is_former(row, name)

    def waits_to_move(self, row: Row) -> bool:
        name = self._own.aliases.get(row.name)
        return name is not None and (self._may_move(row, name) or not self._membership.trusts_silence)

    def _review_upstream_jobs(self, rows: Sequence[Row], now: int) -> None:
        """Before a row gets a new name in its `@after`, find out whether that job has been renamed."""
        own, names = self._own, set()
        for row in rows:
            held = row.declared_definition
            entry = own.served.get(row.name)
            if entry is None or entry.definition is None or (row.is_job and row.upstream is None):
                continue
            name = entry.definition.upstream
            if name is not None and (held is None or held.upstream != name or orphans.is_marked(row)):
                names.add(name)
        if declared := sorted(names & own.jobs.keys()):  # Entries make no circle, so this ends.
            self.review(list(self._rows.read(declared).values()), now)
        for name, row in jobs_called(self._db, sorted(names)).items():
            own.upstream_names[name] = (row.name, *row.other_names)

    def _join(self, row: Row, other: Row, now: int) -> tuple[Row, Move] | None:
        """Serve an entry on the other row. If both rows are jobs, returns the one that must go, and where."""
        own, is_former = self._own, self._is_former(other, row.name)
        if row.is_job and is_former and not self._membership.may_have_0_1_0:
            return other, Move(row.name, now, is_of_unnamed=True)
        own.serve_as(row.name, other.name)
        own.to_look_at.add(other.name)
        return (row, Move(other.name, now, is_former)) if row.is_job else None

    def _may_move(self, row: Row, name: str) -> bool:
        membership = self._membership
        if self._is_former(row, name):
            return not membership.may_have_0_1_0
        if row.schedule_hash == self._own.schedule_hash:
            return True  # This release has taken the row over, and has waited for it to be quiet.
        return row.schedule_hash not in membership.releases.by_schedule_hash and membership.presumes_gone

    def _is_quiet(self, row: Row, now: int) -> bool:
        if not moves.is_quiet(row, now):
            return False
        if now - self._waiting_since.setdefault(row.name, now) < _WAIT_FOR_RUNS_MS and moves.has_open_run(
            row, self._history.of_job(row.name, _RUNS_READ)
        ):
            return False
        del self._waiting_since[row.name]
        return True

    def _is_same_job(self, row: Row, name: str) -> bool:
        is_declared = row.source == Source.DECLARED and not row.unreadable
        return is_declared and (self._is_former(row, name) or self._is_twin(row, name))

    def _is_former(self, row: Row, name: str) -> bool:
        """Whether 0.1.0 has named the row after an unnamed entry."""
        return self._own.former_names.get(row.name) == name

    def _is_twin(self, row: Row, name: str) -> bool:
        """Whether the row's job and the entry differ in their names alone."""
        own, held = self._own, row.declaration
        if held is None or held.identity not in own.identities(name):
            return False
        return ranking.declaration_of(row) is not None or row.declared_definition == own.jobs[name].definition

    def _find_other_rows(self, rows: Sequence[Row], now: int) -> dict[str, Row]:
        """For each of this node's entries whose job is on a row of another name, that row."""
        rows = [row for row in rows if row.source != Source.STORED and not row.unreadable]
        found = self._find_former_rows(rows, now) if self._own.former_names else {}
        found |= self._find_twins([row for row in rows if row.name not in found], now)
        if self._membership.releases.has_0_1_0:
            moved = [row for row in rows if row.is_job and row.other_names and row.name not in found]
            found |= find_revived_rows(self._db, moved, self._own.jobs, self._own.declarations)
        return found

    def _find_former_rows(self, rows: Sequence[Row], now: int) -> dict[str, Row]:
        own, membership = self._own, self._membership
        unnamed = [(row, entry) for row in rows if (entry := own.jobs[row.name].unnamed)]
        if any(row.backlog or (row.due_at is not None and row.due_at <= now) for row, _ in unnamed):
            # A node of 0.1.0 that has only just started would send this tick too, under the former name.
            membership.refresh()
        if membership.may_have_0_1_0:
            self._moved_for_good.clear()
        wanted = [
            (row, entry) for row, entry in unnamed if row.name not in self._moved_for_good or not row.is_job
        ]
        names = {row.name: own.alias_of(row.name) or entry.former_name for row, entry in wanted}
        read, found = self._rows.read(names.values()), {}
        for row, _ in wanted:
            if self._is_former(other := read[names[row.name]], row.name) and _holds_job_for(other, row):
                found[row.name] = other
            elif row.is_job and not membership.may_have_0_1_0 and not own.alias_of(row.name):
                self._moved_for_good.add(row.name)
        lacking = [row for row, entry in wanted if row.name == entry.task and not row.is_job]
        return found | self._find_by_task([row for row in lacking if row.name not in found])

    def _find_by_task(self, rows: Sequence[Row]) -> dict[str, Row]:
        """A task's only unnamed entry is one job, also where an argument differs from node to node."""
        own, found = self._own, {}
        names = self._queries.named_after([row.name for row in rows]) if rows else []
        candidates = self._rows.read(name for name in names if name.endswith(")") and name not in own.jobs)
        for other in sorted(candidates.values(), key=lambda each: each.watermark):
            name = other.name.partition("(")[0]
            if (
                other.definition
                and name in own.jobs
                and other.declared_definition == own.jobs[name].definition
            ):
                found[name] = other
        own.former_names.update({other.name: name for name, other in found.items()})
        return found

    def _find_twins(self, rows: Sequence[Row], now: int) -> dict[str, Row]:
        own = self._own
        if now > self._new_until:
            self._new.clear()
        wanted = [
            row
            for row in rows
            if own.jobs[row.name].definition
            and (not row.is_job or orphans.is_marked(row) or row.name in self._new)
        ]
        if not wanted:
            return {}
        names = self._queries.with_identities(
            {identity for row in wanted for identity in own.identities(row.name)}, own.release
        )
        twins: dict[str, list[Row]] = {}
        for other in self._rows.read(name for name in names if name not in own.jobs).values():
            if other.declaration:
                twins.setdefault(other.declaration.identity, []).append(other)
        found = {}
        for row in wanted:
            alike = next(filter(None, map(twins.get, own.identities(row.name))), [])
            fitting = (other for other in alike if self._takes_twin(row, other))
            if (
                twin := min(fitting, key=lambda other: other.name not in own.aliases, default=None)
            ) is not None:
                found[row.name] = twin
                alike.remove(twin)
            elif not row.is_job:
                self._new.add(row.name)
                self._new_until = now + SILENCE_MS
        return found

    def _takes_twin(self, row: Row, other: Row) -> bool:
        if self._own.aliases.get(other.name, row.name) != row.name or other.name in self._own.former_names:
            return False
        if not (self._is_twin(other, row.name) and _holds_job_for(other, row)):
            return False
        if not row.is_job:
            return True
        if not other.is_job or orphans.is_marked(other):
            return False
        # Of two rows that were made at one moment, the nodes of both releases keep the same one.
        is_younger = (ranking.first_seen(row), row.name) > (ranking.first_seen(other), other.name)
        return orphans.is_marked(row) or is_younger


def _is_named_by_call(row: Row) -> bool:
    """Whether 0.1.0 has put text arguments into the name, as for an entry that has since got a name."""
    return row.definition is not None and row.name.startswith(f"{row.definition.task}(") and "'" in row.name


def _lacks_name(row: Row, name: str) -> bool:
    return row.is_job and name not in row.other_names


def _holds_job_for(other: Row, row: Row) -> bool:
    """Whether `other` is a declared job, or a move is under way from it that has not reached `row`."""
    if move := moves.destination(other):
        return not moves.has_arrived(row, move)
    return other.source == Source.DECLARED and not other.unreadable
