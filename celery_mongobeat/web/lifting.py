"""The dashboard's Resume. It lists the pauses that exist, and lifts only those that it has shown."""

from collections import Counter
from collections.abc import Collection, Sequence

from werkzeug.exceptions import BadRequest

from ..client.base import editor_of
from ..client.client import Client
from ..client.inputs import argument, catchup_of
from ..client.reader import Reader, make_filter
from ..control import pauses
from ..control.bulk import edit_many
from ..control.change import Change, Edit
from ..control.editor import Editor
from ..control.queries import ControlQueries
from ..control.requests import requested_runs
from ..errors import InvalidJob
from ..monitoring.listing import Filter
from ..schedules import iso
from ..states import Catchup
from ..ticks.rows import Pause, Row
from .inputs import Json, body_flag, read_body, read_selection

_MAX_LISTED = 30
_BULK = "bulk"


def lift(client: Client, name: str | None) -> Json:
    """Without a name, it takes a prefix or labels. A dry run gives the list, and the `as_of` to send back."""
    body = (read_body if name else read_selection)(("lift", "as_of", "catchup", "dry_run"))
    editor, keys, as_of = editor_of(client), body.get("lift"), body.get("as_of")
    wanted = make_filter(prefix=body.get("prefix"), labels=body.get("labels"))
    catchup = argument("catchup", catchup_of, body.get("catchup"))
    if not (keys is None or (isinstance(keys, list) and all(isinstance(key, str) for key in keys))):
        raise BadRequest("lift must be a list of the keys that a dry run gave")
    if body_flag(body, "dry_run"):
        return _dry_run(editor, name, wanted, keys, catchup)
    if keys is None or type(as_of) is not int:
        raise BadRequest("give lift and as_of, as a dry run gave them")
    edit = _lifting(editor, set(keys), as_of, catchup)
    if name:
        edited = editor.edit_job(name, edit)
        return _outcome(edited.old, edited.new)
    result = edit_many(editor, wanted.prefix, edit, labels=wanted.labels)
    if refusals := result.refusals:
        counts = f"jobs resumed: {result.running_again:,}; refused: {len(refusals):,}"
        raise InvalidJob(f"{counts}, the first as {refusals[0]}")
    return {"resumed": result.running_again, "stillPaused": result.paused}


def _dry_run(
    editor: Editor, name: str | None, wanted: Filter, keys: Sequence[str] | None, catchup: Catchup | None
) -> Json:
    now = editor.db.now()  # Before the rows are read, so that every pause up to this time is on the list.
    only = Reader(editor.db).row(name) if name else None
    pieces = [[only]] if only else ControlQueries(editor.db).jobs_under(wanted.prefix, wanted.labels)
    if keys is None:
        keys = _ticked_at_first(only) if only else [_BULK]
    edit = _lifting(editor, set(keys), now, catchup)
    examples, jobs, tally = dict[str, Pause](), Counter[str](), Counter(resumed=0, stillPaused=0, runs=0)
    for row in (row for rows in pieces for row in rows if row.paused):
        standing = {_key(pause): pause for pause in pauses.pauses_of(pauses.lift_ended(row, now))}
        examples |= standing
        jobs.update(standing.keys())
        tally.update(_outcome(row, edit(row, now).row))
    kept = set(sorted(jobs, key=lambda key: (key not in keys, -jobs[key], key))[:_MAX_LISTED])
    listed = sorted(kept, key=lambda key: (-jobs[key], key))
    return {
        "asOf": now,
        "pauses": [_listed(examples[key], jobs[key]) for key in listed],
        "unlisted": len(jobs) - len(listed),
        "lift": [key for key in listed if key in keys],
        **tally,
    }


def _ticked_at_first(row: Row) -> list[str]:
    """A job's only pause, or those that the command would lift without a reason."""
    standing = pauses.pauses_of(row)
    return [_key(pause) for pause in standing if len(standing) == 1 or pauses.lifted_by_name(pause)]


def _lifting(editor: Editor, keys: Collection[str], as_of: int, catchup: Catchup | None) -> Edit:
    request = editor.db.runtime.random_id()

    def lifts(pause: Pause) -> bool:
        return _key(pause) in keys and (pause.at or 0) <= as_of

    def edit(row: Row, now: int) -> Change:
        details = [pause.reason for pause in pauses.pauses_of(row) if lifts(pause)]
        detail = ", ".join(filter(None, [*details, catchup and f"catchup {catchup}"]))
        new = pauses.resume(row, now, lifts=lifts, catchup=catchup, request=request, by=editor.actor)
        return Change(new, "resumed", detail or None)

    return edit


def _outcome(old: Row, new: Row) -> dict[str, int]:
    return {
        "resumed": int(old.paused and not new.paused),
        "stillPaused": int(new.paused),
        "runs": requested_runs(new) - requested_runs(old),
    }


def _key(pause: Pause) -> str:
    """Pauses with one key are one line of the list."""
    return f"reason:{pause.reason.casefold()}" if pause.reason else _BULK if pause.is_bulk else "own"


def _listed(pause: Pause, jobs: int) -> Json:
    details = {"by": pause.by, "until": pause.until and iso(pause.until)} if jobs == 1 else {}
    return {"key": _key(pause), "reason": pause.reason, "bulk": pause.is_bulk, "jobs": jobs, **details}
