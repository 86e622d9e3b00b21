"""The job that an `@after NAME` means, and the end of the mark on a job that none follows any more."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from ..db.connection import Connection
from ..errors import StoreUnavailable
from ..ticks.claims import Claims, Pair, Swap
from ..ticks.rows import Row
from .queries import ControlQueries

_TRIES = 20


def jobs_called(db: Connection, names: Collection[str]) -> dict[str, Row]:
    """The row of each name. A name that no job has stands for the renamed job that has had it, if any."""
    queries = ControlQueries(db)
    rows = queries.without_arguments(list(names))
    for row in queries.with_other_names([name for name, row in rows.items() if not row.is_job]):
        if row.is_job or row.is_moving:
            rows |= {name: row for name in row.other_names if name in rows and not rows[name].is_job}
    return rows


def names_of(db: Connection, row: Row) -> list[str]:
    """Each name by which a job may follow this one."""
    if row.moving_to is not None and row.is_moving:
        return list(dict.fromkeys((row.name, row.moving_to.name, *row.other_names)))
    others = ControlQueries(db).without_arguments(row.other_names)
    return [row.name, *(name for name, other in others.items() if not other.is_job)]


def no_longer_followed(writes: Iterable[Pair]) -> set[str]:
    """The names that have lost a follower through these writes."""
    return {name for old, new in writes if (name := old.followed_name) and name != new.followed_name}


def unmark_if_unfollowed(db: Connection, names: Collection[str], now: int) -> None:
    """The mark keeps a row in format 3, which would stop its job after a rollback.

    If this fails, the job's next good run has a node try again.
    """
    queries = ControlQueries(db)
    with suppress(StoreUnavailable):  # The caller's own write has been made.
        for _ in range(_TRIES):
            # The rows first. If a follower comes after the search, its node changes the row's revision.
            rows = {row.name: row for row in jobs_called(db, names).values()}.values()
            writes = [
                (row, row._replace(downstream_seen_at=None))
                for row in rows
                if row.downstream_seen_at is not None and not queries.has_follower(names_of(db, row))
            ]
            results = zip(writes, Claims(db).swap(writes, now), strict=True)
            if not (names := [row.name for (row, _), result in results if result is Swap.LOST]):
                return
