"""How each pool is doing, for status and for alerts."""

from collections.abc import Sequence
from typing import NamedTuple

from ..db.connection import Connection
from ..pools.line import Line
from ..pools.sizes import sizes_in_force
from ..pools.slots import Pool, Slots
from ..pools.trouble import Patience, why_stuck
from ..ticks.reading import Rows
from .snapshot import ClusterSnapshot
from .stall_queries import StallQueries
from .stalls import FAR_PAST


class PoolState(NamedTuple):
    pool: Pool
    size: int
    stuck_because: str | None


def read_pools(db: Connection, snapshot: ClusterSnapshot) -> list[PoolState]:
    """Those that the live nodes know. With no node live, those of this process's settings."""
    sizes = sizes_in_force(snapshot.nodes) if snapshot.nodes else dict(sorted(db.settings.pools.items()))
    pools = Slots(db).read(sizes) if sizes else []
    return [
        PoolState(each, sizes[each.name], _why_stuck(db, each, sizes[each.name], snapshot.now))
        for each in pools
    ]


def _why_stuck(db: Connection, pool: Pool, size: int, now: int) -> str | None:
    slots = pool.live_slots(now)
    if len(slots) < size or not Line(db).first(pool.name, 1):
        return None
    # The newest holder is the likeliest to be well. If it is, the others need no look.
    for holders in ([max(slots, key=lambda slot: slot.since)], slots):
        patience = _patience(db, sorted({slot.job_name for slot in holders}))
        if not (cause := why_stuck(holders, patience, now)):
            return None
    return cause


def _patience(db: Connection, names: Sequence[str]) -> dict[str, Patience]:
    durations, patience = StallQueries(db).durations(names), {}
    for name, row in Rows(db).read(names).items():
        stall_ms = (row.definition and row.definition.stall_after_ms) or db.settings.stall_ms
        usual_ms = max(durations.get(name, ()), default=0)
        patience[name] = Patience(stall_ms, max(stall_ms, FAR_PAST * usual_ms))
    return patience
