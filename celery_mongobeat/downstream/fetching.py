"""What a look at a job with `@after` does to its row. No I/O."""

from collections.abc import Sequence

from ..control.definitions import with_times
from ..jobs.checks import invalid
from ..ticks.rows import MAX_REQUESTS, Row, UpstreamRun
from ..timing import MINUTE_MS, SECOND_MS

#: The most upstream runs on a row. The others wait as notices.
MAX_RUNS_ON_ROW = MAX_REQUESTS
#: How often a job is looked at while it has no upstream job.
_MISSING_RECHECK_MS = 5 * SECOND_MS
#: And otherwise. A deploy can take the upstream job away without a write to any row.
_RECHECK_MS = 5 * MINUTE_MS


def after_look(row: Row, problem: str | None, waiting: Sequence[UpstreamRun], now: int) -> Row:
    """`problem` says why the job cannot run after its upstream job. `waiting` are its oldest notices."""
    upstream, definition = row.upstream, row.definition
    if upstream is None or definition is None:
        return row
    if problem is not None:
        error = (
            row.error
            if row.error and not upstream.has_problem
            else str(invalid(row.name, "schedule", problem))
        )
        has_problem = upstream.has_problem or not row.error
        return row._replace(
            error=error,
            upstream=upstream._replace(look_at=now + _MISSING_RECHECK_MS, has_problem=has_problem),
        )
    if upstream.has_problem:
        row = row._replace(error=None)
    new = [run for run in waiting if run.run_id not in upstream.fetched]
    # A resume asks for another look.
    room = 0 if row.paused else MAX_RUNS_ON_ROW - len(upstream.runs)
    taken, left = new[:room], new[room:]
    starts, ends = definition.start_at, definition.end_at
    owed = [
        run
        for run in taken
        if run.ended >= row.anchor
        and (starts is None or run.tick >= starts)
        and (ends is None or run.tick <= ends)
    ]
    fetched = upstream._replace(
        runs=(*upstream.runs, *owed),
        fetched=tuple(run.run_id for run in waiting if run not in left),
        has_more=bool(left),
        has_problem=False,
    )
    row = with_times(row._replace(upstream=fetched), now) if owed else row
    has_room_for_more = bool(left) and len(owed) < len(taken)
    return row._replace(upstream=fetched._replace(look_at=now if has_room_for_more else now + _RECHECK_MS))
