"""The dashboard's Resume. It lists the pauses that exist, and lifts only those that it has shown."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from werkzeug.exceptions import BadRequest

from ..client.base import connection_of, editor_of
from ..client.client import Client
from ..client.inputs import argument, catchup_of
from ..client.reader import Reader, make_filter
from ..control import pauses
from ..control.change import Change, Edit
from ..control.editor import Edited
from ..control.queries import ControlQueries
from ..control.requests import requested_runs
from ..errors import InvalidJob, MongobeatError
from ..schedules import iso
from ..ticks.rows import Pause, Row
from .callers import caller
from .inputs import Json, body_flag, read_body

_MAX_LISTED = 30


class _Kind(NamedTuple):
    """Pauses that have one reason."""

    example: Pause
    jobs: int


def lift(client: Client, name: str | None) -> Json:
    """Without a name, the body has a prefix. A dry run gives the list, and the `as_of` to send back."""
    required = () if name else ("prefix",)
    body = read_body(("prefix", "lift", "as_of", "catchup", "dry_run"), required)
    keys, as_of = body.get("lift"), body.get("as_of")
    if not (keys is None or (isinstance(keys, list) and all(isinstance(key, str) for key in keys))):
        raise BadRequest("lift must be a list of the keys that a dry run gave")
    if body_flag(body, "dry_run"):
        return _dry_run(client, name, body)
    if keys is None or type(as_of) is not int:
        raise BadRequest("give lift and as_of, as a dry run gave them")
    edit = _lifting(client, body, lambda pause: _key(pause) in keys and (pause.at or 0) <= as_of)
    editor, tally, refusals = editor_of(client), Counter[str](), list[MongobeatError]()
    for rows in _paused_rows(client, name, body):
        for result in editor.edit_together(rows, edit):
            if isinstance(result, Edited):
                tally.update(_outcome(result.old, result.new))
            else:
                refusals.append(result)
    if refusals:
        counts = f"jobs resumed: {tally['resumed']:,}; refused: {len(refusals):,}, the first as {refusals[0]}"
        raise refusals[0] if name else InvalidJob(counts)
    return {key: tally[key] for key in ("resumed", "stillPaused", "runs")}


def _dry_run(client: Client, name: str | None, body: Json) -> Json:
    # Before the rows are read, so that every pause up to this time is on the list.
    now = connection_of(client).now()
    kinds: dict[str, _Kind] = {}
    tally = Counter[str]()
    for row in (row for rows in _paused_rows(client, name, body) for row in rows):
        standing = pauses.pauses_of(pauses.lift_ended(row, now))
        for key, pause in {_key(pause): pause for pause in standing}.items():
            kinds[key] = _Kind(pause, kinds[key].jobs + 1 if key in kinds else 1)
        if body.get("lift") is None and name and len(standing) == 1:
            body["lift"] = [_key(standing[0])]
        edit = _lifting(client, body, lambda pause: _key(pause) in (body.get("lift") or ()))
        tally.update(_outcome(row, edit(row, now).row))
    listed = sorted(kinds, key=lambda key: (key not in (body.get("lift") or ()), -kinds[key].jobs, key))
    shown = sorted(listed[:_MAX_LISTED], key=lambda key: (-kinds[key].jobs, key))
    return {
        "asOf": now,
        "pauses": [_kind_json(key, kinds[key]) for key in shown],
        "unlisted": len(kinds) - len(shown),
        "lift": [key for key in shown if key in (body.get("lift") or ())],
        **{key: tally[key] for key in ("resumed", "stillPaused", "runs")},
    }


def _paused_rows(client: Client, name: str | None, body: Json) -> Iterator[list[Row]]:
    db = connection_of(client)
    if name:
        pieces = iter([[Reader(db).row(name)]])
    else:
        pieces = ControlQueries(db).jobs_under(make_filter(prefix=body["prefix"]).prefix)
    return ([row for row in rows if row.paused] for rows in pieces)


def _lifting(client: Client, body: Json, is_chosen: Callable[[Pause], bool]) -> Edit:
    catchup = argument("catchup", catchup_of, body.get("catchup"))
    request, by = connection_of(client).runtime.random_id(), caller().name

    def edit(row: Row, now: int) -> Change:
        standing = pauses.lift_ended(row, now)
        reasons = [pause.reason for pause in pauses.pauses_of(standing) if is_chosen(pause) and pause.reason]
        left = tuple(pause for pause in pauses.pauses_of(standing) if not is_chosen(pause))
        if left:
            new = standing._replace(pauses=left) if left != pauses.pauses_of(standing) else row
        else:
            new = pauses.resume(row, now, catchup=catchup, request=request, by=by)
        return Change(
            new, "resumed", ", ".join(filter(None, [*reasons, catchup and f"catchup {catchup}"])) or None
        )

    return edit


def _outcome(old: Row, new: Row) -> dict[str, int]:
    runs = requested_runs(new) - requested_runs(old)
    return {"resumed": int(old.paused and not new.paused), "stillPaused": int(new.paused), "runs": runs}


def _key(pause: Pause) -> str:
    return f"reason:{pause.reason.casefold()}" if pause.reason else "none"


def _kind_json(key: str, kind: _Kind) -> Json:
    pause, is_alone = kind.example, kind.jobs == 1
    details = {"by": pause.by, "until": pause.until and iso(pause.until)} if is_alone else {}
    return {"key": key, "reason": pause.reason, "jobs": kind.jobs, **details}
