"""The pause that `pause_after_failures` makes, as a function from row to row. No I/O.

The write that counts a failure sets `must_pause`. A node pauses the job in place of its next claim, unless
the monitor has done so first.
"""

from ..control.change import Change
from ..control.pauses import pause
from ..states import FAILURE_PAUSE
from ..ticks.rows import Row

ACTOR = "mongobeat"


def paused_after_failures(row: Row, now: int) -> Change:
    cleared = row._replace(must_pause=False)
    if row.paused or not (row.definition and row.definition.pause_after_failures):
        return Change(cleared)
    return Change(pause(cleared, now, reason=FAILURE_PAUSE, by=ACTOR), "paused", FAILURE_PAUSE)
