"""What `release` does to a job's lease, as a function from row to row. No I/O."""

from ..ticks.rows import Row
from .definitions import with_times


def release(row: Row, now: int, *, force: bool) -> Row:
    if force and (row.lease or row.reservation):
        return with_times(row._replace(lease=None, reservation=None), now)
    if row.lease and row.is_leased(now):
        return row._replace(revoked_holder=row.lease.holder)
    return row
