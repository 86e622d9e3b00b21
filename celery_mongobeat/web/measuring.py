"""Jobs with the two figures that metrics need and `JobInfo` lacks."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from ..client.reader import Reader, make_filter
from ..client.reports import JobInfo
from ..monitoring.summaries import Summary


class Measured(NamedTuple):
    job: JobInfo
    failing: bool
    lateness_ms: int


def measured(reader: Reader, limit: int, **filters: Any) -> list[Measured]:
    """The first jobs that match, in name order. `filters` are the arguments of `make_filter`."""
    wanted = make_filter(**filters)

    def each() -> Iterator[Measured]:
        for page, scene in reader.pages(wanted, limit):
            for summary, job in zip(page, reader.describe(page, scene), strict=True):
                yield Measured(job, summary.failing, _lateness_ms(summary, scene.now))

    return list(islice(each(), limit))


def _lateness_ms(summary: Summary, now: int) -> int:
    """How long the oldest tick that is due, jitter included, has waited to be sent."""
    if summary.state in ("paused", "invalid") or summary.row.pool_wait:
        return 0
    row = summary.row
    waits = [send.claimed_at for send in row.pending if send.is_pending]
    return now - min([now, *waits, *([] if row.due_at is None else [row.due_at])])
