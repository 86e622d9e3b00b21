"""How each pool is doing, for status, health and alerts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..db.connection import Connection
from ..pools.line import Line
from ..pools.sizes import sizes_in_force
from ..pools.slots import Pool, Slots
from ..pools.trouble import MISSED_QUIET_MS, Patience, why_stuck
from ..runs.history import History
from ..states import RunStatus, Trouble
from ..ticks.reading import Rows
from .alerts.rules import Alert, AlertKind
from .snapshot import ClusterSnapshot
from .stalls import FAR_PAST

_RECORDS_READ = 20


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


def post_pool_alerts(
    db: Connection, snapshot: ClusterSnapshot, post: Callable[[Sequence[Alert]], object]
) -> None:
    """An alert's id comes from its pool's count of alerts, so the outbox takes it once from two nodes."""
    for pool, _, stuck_because in read_pools(db, snapshot):
        told = pool._replace(alerts=pool.alerts + 1)
        if bool(stuck_because) != pool.is_stuck:
            told = told._replace(is_stuck=not pool.is_stuck)
            kind, trouble = AlertKind.TROUBLE if stuck_because else AlertKind.RECOVERED, Trouble.STALLED
            message = stuck_because or "It is no longer stalled."
        elif pool.missed_at > pool.missed_told_at + MISSED_QUIET_MS:
            told = told._replace(missed_told_at=pool.missed_at)
            kind, trouble = AlertKind.TROUBLE, Trouble.MISSED
            message = (
                "Ticks miss their deadline while they wait for a slot. Make the pool larger, or its runs "
                "shorter. See the jobs with: celery mongobeat status --troubled"
            )
        else:
            continue
        alert_id = f"pool:{pool.alerts}:{db.key(pool.name)}"
        alert = Alert(alert_id, f"pool:{pool.name}", kind, trouble, snapshot.now, message, is_of_pool=True)
        post([alert])
        Slots(db).note_alerts(pool, told)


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
    """A run is slow when it is far past the longest of its job's last good runs, and past `stall_after`."""
    records, patience = History(db).recent(names, _RECORDS_READ), {}
    for name, row in Rows(db).read(names).items():
        stall_ms = (row.definition and row.definition.stall_after_ms) or db.settings.stall_ms
        good = [each.duration_ms or 0 for each in records.get(name, ()) if each.status == RunStatus.OK]
        patience[name] = Patience(stall_ms, max(stall_ms, FAR_PAST * max(good, default=0)))
    return patience
