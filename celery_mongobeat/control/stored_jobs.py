"""Stores and removes jobs in bulk, for the client and for imports."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from ..db.connection import Connection
from ..errors import InvalidJob, MongobeatError, StoreUnavailable
from ..jobs.checks import invalid
from ..nodes.registry import Nodes
from ..runs.history import History
from ..states import Source
from ..ticks.rows import Row
from .change import Change, Edit
from .circles import stored_circle
from .definitions import difference
from .editor import Edited, Editor, changed
from .queries import ControlQueries
from .removal import purged, unregistered
from .requests import describe_dropped, requested_runs

NO_NODE = "no node is live, so every declared job looks orphaned: start one first"

#: Takes a row and the time, and gives the row with its new definition.
Define = Callable[[Row, int], Row]


def store_jobs(
    editor: Editor, wanted: Sequence[tuple[str, Define]], *, dry_run: bool = False
) -> list[str | MongobeatError]:
    """Says of each job whether it was created, replaced or unchanged."""
    results = editor.edit_each([(name, defining(define, editor)) for name, define in wanted], dry_run=dry_run)
    outcomes = [each if isinstance(each, MongobeatError) else _outcome(each) for each in results]
    if "created" in outcomes and not (dry_run or editor.db.has_tried_indexes):
        editor.db.has_tried_indexes = True
        with suppress(StoreUnavailable):  # A user without the privilege leaves the indexes to the nodes.
            editor.db.ensure_indexes_if_quick()
    return outcomes


def defining(define: Define, editor: Editor) -> Edit:
    """The edit that also refuses a circle of `@after`, and tells history how the job changed."""

    def edit(old: Row, now: int) -> Change:
        new = define(old, now)
        is_new_link = new.upstream and not (old.upstream and old.upstream.name == new.upstream.name)
        if (
            new.upstream
            and is_new_link
            and (problem := stored_circle(editor.db, new.name, new.upstream.name))
        ):
            raise invalid(new.name, "schedule", problem)
        if not old.is_job:  # With no actor to name, the entry would only slow a bulk registration down.
            return Change(new, "registered" if editor.actor else None)
        if (
            old.definition
            and new.definition
            and (old.definition, old.arguments) != (new.definition, new.arguments)
        ):
            return Change(new, "changed", difference(old.definition, new.definition))
        return Change(new)

    return edit


def remove_jobs(
    editor: Editor, names: Sequence[str], *, purge: bool = False, only: Source | None = None
) -> list[str | MongobeatError]:
    """Says of each name whether its job was removed, or was absent. `only` leaves other kinds of job."""
    remove = removing(editor, purge=purge, needs_a_node=only == Source.DECLARED)
    results = editor.edit(
        names, lambda row, now: Change(row) if only and row.source != only else remove(row, now)
    )
    if purge:
        rows = [each.old for each in changed(results)]
        History(editor.db).purge([row.name for row in rows], rows)
    return [
        each if isinstance(each, MongobeatError) else "removed" if each.has_changed else "absent"
        for each in results
    ]


def removing(editor: Editor, *, purge: bool, needs_a_node: bool = False) -> Edit:
    """The edit that removes a job, unless a live node declares it. Before a purge, history is not told."""

    def edit(row: Row, now: int) -> Change:
        if not row.is_job:
            return Change(purged(row) if purge and row.source == Source.REMOVED else row)
        if row.source == Source.DECLARED:
            nodes = Nodes(editor.db).live(now)
            if needs_a_node and not nodes:
                raise InvalidJob(f"job {row.name!r}: {NO_NODE}")
            if any(node.schedule_hash == row.schedule_hash for node in nodes):
                raise InvalidJob(
                    f"job {row.name!r} is declared by a live node: remove it from beat_schedule, or pause it"
                )
        if purge:
            return Change(purged(unregistered(row, now)))
        return Change(unregistered(row, now), "unregistered", describe_dropped(requested_runs(row)))

    return edit


def purge_again(db: Connection, names: Sequence[str]) -> None:
    """Of these jobs, erase the history of those that were purged while a node was writing to it."""
    if names and (gone := ControlQueries(db).purged_among(names)):
        History(db).purge(gone)


def _outcome(edited: Edited) -> str:
    return "unchanged" if not edited.has_changed else "replaced" if edited.old.is_job else "created"
