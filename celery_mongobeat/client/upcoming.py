"""`upcoming`: the coming ticks of all jobs, in the order in which they will be sent."""

import heapq
from collections.abc import Iterator
from itertools import islice

from ..control.overrides import coming_ticks
from ..control.pauses import lift_ended
from ..control.queries import ControlQueries
from ..db.connection import Connection
from ..jobs.labels import Labels
from ..nodes.registry import Nodes
from ..schedules import from_ms
from ..states import Source
from ..ticks.rows import Row
from .reports import UpcomingRun

MAX_UPCOMING = 10_000
#: The most rows to read of each kind that no index has in the order of their next tick.
_MAX_UNORDERED = 10_000
#: Some of the first rows in the index wake for a lease or a request, and not for a tick.
_SPARE_ROWS = 100


def upcoming(db: Connection, within_ms: int, prefix: str, labels: Labels, limit: int) -> list[UpcomingRun]:
    now = db.now()
    until, find = now + within_ms, ControlQueries(db)
    schedule_hashes = {node.schedule_hash for node in Nodes(db).live(now)}
    # A row that a node serves meanwhile moves forward in the index, so read the index front to back.
    behind = find.stored_waking(prefix, -1, now, _MAX_UNORDERED, labels)
    ahead = find.stored_waking(prefix, now, until, limit + _SPARE_ROWS, labels)
    others = find.declared_due(prefix, until, _MAX_UNORDERED, labels)
    others += find.resuming(prefix, until, _MAX_UNORDERED, labels)
    rows = {
        row.name: row
        for row in (*behind, *ahead, *others)
        if not row.error and (row.source == Source.STORED or row.schedule_hash in schedule_hashes)
    }
    merged = heapq.merge(
        *(islice(_sends(lift_ended(row, until), now, until), row.runs_left) for row in rows.values())
    )
    return [
        UpcomingRun(job=name, task=task, tick=from_ms(tick), send_at=from_ms(send_at))
        for send_at, name, tick, task in islice(merged, limit)
    ]


def _sends(row: Row, now: int, until: int) -> Iterator[tuple[int, str, int, str]]:
    if row.paused or row.definition is None:
        return
    delay_ms = row.definition.jitter_delay_ms(row.name)
    for tick, definition in coming_ticks(row, max(row.watermark, now - delay_ms)):
        if (send_at := tick + definition.jitter_delay_ms(row.name)) > until:
            return
        yield send_at, row.name, tick, definition.task
