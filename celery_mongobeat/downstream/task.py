"""The maintenance task that passes ended runs on to their downstream jobs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..control.change import Change
from ..control.circles import stored_circle
from ..control.editor import Edited, Editor
from ..control.followed_jobs import jobs_called, names_of, unmark_if_unfollowed
from ..control.queries import ControlQueries
from ..db.connection import Connection
from ..db.layout import LOCKS, RUNS, Doc
from ..nodes.registry import Nodes
from ..states import Source
from ..ticks.rows import Row, UpstreamRun
from .fetching import MAX_RUNS_ON_ROW, after_look
from .notices import Notices, inbox_of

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
    notices, has_downstream = Notices(db), False
    # A deploy may change the name in a job's `@after` between two searches, so each is made twice.
    names = names_of(db, jobs_called(db, [job])[job])
    for name in (*names, *names[:-1]):
        for jobs in notices.downstream_jobs(name):
            has_downstream = True
            notices.leave([(each.inbox, run) for each in jobs for run in runs if run.ended >= each.since])
            notices.ask_for_a_look([each.name for each in jobs], now)
    if not has_downstream:
        unmark_if_unfollowed(db, [job], now)


def _look_at(db: Connection, names: Sequence[str], now: int) -> bool:
    """Returns whether any row was written."""
    notices, queries = Notices(db), ControlQueries(db)
    # Rows before notices. Then a row that is still at its revision knows of every notice that it has had.
    found = queries.without_arguments(names).values()
    _tell_of_removals(db, [row for row in found if not (row.is_job or row.is_moving)], now)
    rows = {row.name: row for row in found if row.upstream and row.is_job}
    upstream_rows = jobs_called(db, {row.upstream.name for row in rows.values() if row.upstream})
    declared = {node.schedule_hash for node in Nodes(db).live(now)}
    problems = {
        row.name: _problem(db, row, upstream_rows[row.upstream.name], declared)
        for row in rows.values()
        if row.upstream
    }
    _mark_upstream_jobs(db, list(rows.values()), upstream_rows, problems, now)

    def look(row: Row, now: int) -> Change:
        assert row.upstream is not None
        # That job has its new row in a moment, and this one still wants its look.
        if upstream_rows[row.upstream.name].is_moving:
            return Change(row)
        waiting = notices.waiting_in(inbox_of(row), 2 * MAX_RUNS_ON_ROW + 1)
        return Change(after_look(row, problems[row.name], waiting, now))

    results = Editor(db, clock=lambda: now).edit(list(rows), look, retry=False, read=lambda _: dict(rows))
    written = [each.new for each in results if isinstance(each, Edited) and each.has_changed]
    notices.cross_off({inbox_of(row): row.upstream.fetched for row in written if row.upstream}, now)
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


def _mark_upstream_jobs(
    db: Connection,
    rows: Sequence[Row],
    found: Mapping[str, Row],
    problems: Mapping[str, str | None],
    now: int,
) -> None:
    """Have the nodes mark the runs of these jobs' upstream jobs from now on.

    `found` are the rows of those, by the names in the `@after`.
    """
    queries, notices = ControlQueries(db), Notices(db)
    since: dict[str, int] = {}
    unsure = set()  # Until a job has had a good look, a node may have died between the two steps below.
    unmarked = set()
    for row in rows:
        if row.upstream and row.followed_name and (followed := found[row.followed_name]).is_job:
            since[followed.name] = min(row.anchor, since.get(followed.name, row.anchor))
            # Not at each look while a problem lasts, since the second step reads all of a job's history.
            if row.upstream.look_at == 0 or (row.upstream.has_problem and problems[row.name] is None):
                unsure.add(followed.name)
            # A mark from before the downstream job's time may be about to go, so it is written again.
            if (followed.downstream_seen_at or 0) < since[followed.name]:
                unmarked.add(followed.name)

    def mark(row: Row, now: int) -> Change:
        return Change(row._replace(downstream_seen_at=max(now, since[row.name])) if row.is_job else row)

    Editor(db).edit(sorted(unmarked), mark, read=queries.without_arguments)
    if names := sorted(unsure | unmarked):
        notices.take_from_renamed_jobs(names)
        for name, marked in queries.without_arguments(names).items():
            notices.mark_recent_runs(marked, since[name])
    if of_orphans := {row.upstream.name for row in rows if row.upstream and row.orphaned_at}:
        unmark_if_unfollowed(db, of_orphans, now)


def _problem(db: Connection, row: Row, upstream_row: Row, declared: set[str]) -> str | None:
    name = upstream_row.name
    if not upstream_row.is_job:
        return f"it runs after {name!r}, and no job has that name"
    if upstream_row.source == Source.DECLARED and upstream_row.schedule_hash not in declared:
        return f"it runs after {name!r}, which no live node declares"
    return stored_circle(db, row.name, name) if upstream_row.upstream else None
