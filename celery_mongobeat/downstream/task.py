"""The maintenance task that passes ended runs on to their downstream jobs."""

from collections import defaultdict
from collections.abc import Sequence

from ..control.change import Change
from ..control.circles import stored_circle
from ..control.editor import Edited, Editor
from ..control.queries import ControlQueries
from ..db.connection import Connection
from ..db.layout import LOCKS, RUNS, Doc
from ..nodes.registry import Nodes
from ..states import Source
from ..ticks.rows import Row, UpstreamRun
from .fetching import MAX_RUNS_ON_ROW, after_look
from .notices import Notices

_RUNS_PER_STEP = 100
_JOBS_PER_STEP = 200


def signs_of_work(db: Connection, now: int) -> list[tuple[str, Doc]]:
    notices = Notices(db)
    return [(LOCKS, notices.look_wanted_by(now)), (RUNS, notices.has_ended())]


def pass_runs_on(db: Connection, node: str, now: int) -> bool:
    """Returns whether there is more."""
    notices = Notices(db)
    runs = notices.ended_runs(_RUNS_PER_STEP)
    by_job: dict[str, list[UpstreamRun]] = defaultdict(list)
    for job, run in runs:
        by_job[job].append(run)
    for job, of_job in by_job.items():
        _leave_notices(db, job, of_job, now)
    if runs:
        notices.unmark([run.run_id for _, run in runs])
    names = notices.wanting_a_look(now, _JOBS_PER_STEP)
    has_fetched = bool(names) and _look_at(db, names, now)
    return len(runs) == _RUNS_PER_STEP or (has_fetched and len(names) == _JOBS_PER_STEP)


def _leave_notices(db: Connection, job: str, runs: Sequence[UpstreamRun], now: int) -> None:
    notices, queries = Notices(db), ControlQueries(db)
    # The row first. If a downstream job comes after the search below, its node changes this row's revision.
    row, has_downstream = queries.without_arguments([job]), False
    for jobs in notices.downstream_jobs(job):
        has_downstream = True
        notices.leave([(each.name, run) for each in jobs for run in runs if run.ended >= each.since])
        notices.ask_for_a_look([each.name for each in jobs], now)
    if not has_downstream:
        Editor(db, clock=lambda: now).edit(
            [job],
            lambda row, now: Change(row._replace(downstream_seen_at=None)),
            retry=False,
            read=lambda _: row,
        )


def _look_at(db: Connection, names: Sequence[str], now: int) -> bool:
    """Returns whether any row was written."""
    notices, queries = Notices(db), ControlQueries(db)
    # Rows before notices. Then a row that is still at its revision knows of every notice that it has had.
    found = queries.without_arguments(names).values()
    _tell_of_removals(db, [row for row in found if not row.is_job], now)
    rows = {row.name: row for row in found if row.upstream and row.is_job}
    upstream_rows = _mark_upstream_jobs(db, list(rows.values()), now)
    declared = {node.schedule_hash for node in Nodes(db).live(now)}

    def look(row: Row, now: int) -> Change:
        assert row.upstream is not None
        upstream_row = upstream_rows[row.upstream.name]
        problem = _problem(db, row, upstream_row, declared)
        waiting = notices.waiting_for(row.name, 2 * MAX_RUNS_ON_ROW + 1)
        return Change(after_look(row, problem, waiting, now))

    results = Editor(db, clock=lambda: now).edit(list(rows), look, retry=False, read=lambda _: dict(rows))
    written = [each.new for each in results if isinstance(each, Edited) and each.has_changed]
    notices.cross_off({row.name: row.upstream.fetched for row in written if row.upstream}, now)
    return bool(written)


def _tell_of_removals(db: Connection, tombstones: Sequence[Row], now: int) -> None:
    """The tombstone of an upstream job asks for one look, so that its downstream jobs get theirs."""
    notices, rows = Notices(db), {row.name: row for row in tombstones}
    for name in rows:
        for jobs in notices.downstream_jobs(name):
            notices.ask_for_a_look([each.name for each in jobs], now)
    editor = Editor(db, clock=lambda: now)
    editor.edit(
        list(rows), lambda row, now: Change(row._replace(upstream=None)), retry=False, read=lambda _: rows
    )


def _mark_upstream_jobs(db: Connection, rows: Sequence[Row], now: int) -> dict[str, Row]:
    """Have the nodes mark the runs of these jobs' upstream jobs from now on. Returns the rows of those."""
    queries = ControlQueries(db)
    since: dict[str, int] = {}
    for row in rows:
        assert row.upstream is not None
        since[row.upstream.name] = min(row.anchor, since.get(row.upstream.name, row.anchor))
    found = queries.without_arguments(list(since))
    # A mark from before the downstream job's time may be about to go, so it is written again.
    unmarked = [
        name for name, row in found.items() if row.is_job and (row.downstream_seen_at or 0) < since[name]
    ]

    def mark(row: Row, now: int) -> Change:
        return Change(row._replace(downstream_seen_at=max(now, since[row.name])) if row.is_job else row)

    Editor(db).edit(unmarked, mark, read=queries.without_arguments)
    # Until a job has had a good look, a node may have died between these two steps.
    unsure = {up.name for row in rows if (up := row.upstream) and (up.look_at == 0 or up.has_problem)}
    if names := sorted(name for name in unsure.union(unmarked) if found[name].is_job):
        for name, marked in queries.without_arguments(names).items():
            Notices(db).mark_recent_runs(marked, since[name])
    return found


def _problem(db: Connection, row: Row, upstream_row: Row, declared: set[str]) -> str | None:
    name = upstream_row.name
    if not upstream_row.is_job:
        return f"it runs after {name!r}, and no job has that name"
    if upstream_row.source == Source.DECLARED and upstream_row.schedule_hash not in declared:
        return f"it runs after {name!r}, which no live node declares"
    return stored_circle(db, row.name, name) if upstream_row.upstream else None
