"""Makes the writes of `moves.py`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from ...db.connection import Connection
from ...errors import StoreUnavailable
from ...log import fields, logger
from ...monitoring.alerts.outbox import Outbox
from ...monitoring.moved_alerts import carry_alerts
from ...nodes.declarations import Move
from ...runs.history import History
from ...states import Source
from ...ticks.claims import Claims, Pair, Swap
from ...ticks.reading import Rows
from ...ticks.rows import Row
from . import moves
from .queries import DeployQueries


class Mover:
    """A step that loses a race is left for the next look at the row."""

    def __init__(self, db: Connection) -> None:
        self._db, self._rows, self._queries = db, Rows(db), DeployQueries(db)

    def move(self, departures: Sequence[tuple[Row, Move]], under_way: Sequence[str], now: int) -> None:
        """Take the first step for `departures`, and the second for those and the rows `under_way`."""
        gone = self._swap([(row, moves.left(row, move)) for row, move in departures], now)
        writes: dict[str, Pair] = {}
        arrivals: dict[str, tuple[Row, Move]] = {}
        for source, move, target in self._ends([*under_way, *gone]):
            if moves.has_arrived(target, move) or moves.destination(target) or target.name in writes:
                continue
            if target.source == Source.STORED or target.unreadable:
                writes[source.name] = source, moves.returned(source, now)
            else:
                writes[target.name] = target, moves.arrived(target, source, move, now)
                arrivals[target.name] = source, move
        if won := [arrivals[name] for name in self._swap(list(writes.values()), now) if name in arrivals]:
            new_names = {source.name: move.name for source, move in won}
            carry_alerts(self._db, new_names, now)
            self._queries.copy_results(new_names)
            self._tell([(move.name, source.name) for source, move in won if not move.is_of_unnamed], now)

    def finish(self, names: Sequence[str], now: int) -> None:
        """Take the last step. It moves history too, which may take long."""
        ends = [
            (source, move) for source, move, target in self._ends(names) if moves.has_arrived(target, move)
        ]
        if not ends:
            return
        new_names = {source.name: move.name for source, move in ends}
        busy = carry_alerts(self._db, new_names, now)
        self._queries.copy_results(new_names)
        self._queries.move_history(new_names)
        ends = [(source, move) for source, move in ends if source.name not in busy]
        self._swap([(source, moves.cleared(source, now)) for source, _ in ends], now)
        self.erase({source.name: move.name for source, move in ends if move.is_of_unnamed}, now)

    def erase(self, new_names: Mapping[str, str], now: int) -> None:
        """Leave no trace of old names that no job has any more. A late run may have written one again."""
        rows = [
            row
            for row in self._rows.read(new_names).values()
            if not (row.is_job or moves.destination(row) or row.pending or row.is_leased(now))
        ]
        if rows:
            self._queries.move_history({row.name: new_names[row.name] for row in rows})
        if left_over := {row.name: row.rev for row in rows if row.rev is not None}:
            Outbox(self._db).erase_delivered(left_over)
            self._queries.erase(left_over)

    def _ends(self, names: Sequence[str]) -> list[tuple[Row, Move, Row]]:
        """Those of the rows that are moving, each with its move and the row that it moves to."""
        # A step must not rest on one that a failover could still undo: both rows might then be claimed.
        sources = self._rows.read(dict.fromkeys(names), durable=True).values()
        moving = [(source, move) for source in sources if (move := moves.destination(source))]
        targets = self._rows.read({move.name for _, move in moving}, durable=True)
        return [(source, move, targets[move.name]) for source, move in moving]

    def _swap(self, pairs: Sequence[Pair], now: int) -> list[str]:
        results = Claims(self._db).swap(pairs, now)
        return [new.name for (_, new), result in zip(pairs, results, strict=True) if result is Swap.WON]

    def _tell(self, renames: Sequence[tuple[str, str]], now: int) -> None:
        for new, old in renames:
            logger.info("Job %r is now named %r.", old, new, extra=fields(new))
        if renames:
            with suppress(StoreUnavailable):
                History(self._db).record_changes(
                    [(new, "changed", f"name, from {old!r}") for new, old in renames], now
                )
