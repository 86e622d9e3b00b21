"""One edit for all the jobs that have a prefix, labels, or both."""

from collections.abc import Sequence
from typing import NamedTuple

from ..errors import MongobeatError
from ..jobs.labels import Labels
from ..ticks.rows import Row
from .change import Change, Edit
from .editor import Edited, Editor, changed
from .queries import ControlQueries


class BulkResult(NamedTuple):
    changed: int
    running_again: int  # Jobs that were paused, and are no more.
    paused: int  # Jobs that are paused afterwards, changed or not.
    refusals: Sequence[MongobeatError]


def edit_many(
    editor: Editor, prefix: str, edit: Edit, *, labels: Labels = (), dry_run: bool = False
) -> BulkResult:
    """It is no transaction, and the edit must be one that can safely be made twice."""

    def edit_if_it_still_matches(row: Row, now: int) -> Change:
        still_matches = row.is_job and set(labels) <= set(row.definition.labels if row.definition else ())
        return edit(row, now) if still_matches else Change(row)

    def edit_piece(rows: Sequence[Row]) -> BulkResult:
        results = editor.edit_together(rows, edit_if_it_still_matches, dry_run=dry_run)
        edited = [each for each in results if isinstance(each, Edited)]
        return BulkResult(
            changed=len(changed(edited)),
            running_again=sum(each.old.paused and not each.new.paused for each in edited),
            paused=sum(each.new.paused for each in edited),
            refusals=[each for each in results if isinstance(each, MongobeatError)],
        )

    # MongoDB writes one piece while Python prepares the next.
    pieces = editor.db.runtime.map_overlapping(
        "edit", edit_piece, ControlQueries(editor.db).jobs_under(prefix, labels)
    )
    return BulkResult(
        changed=sum(piece.changed for piece in pieces),
        running_again=sum(piece.running_again for piece in pieces),
        paused=sum(piece.paused for piece in pieces),
        refusals=[each for piece in pieces for each in piece.refusals],
    )
