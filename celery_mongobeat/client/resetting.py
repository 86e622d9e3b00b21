"""`reset`: gets a job going again whose row is damaged, or ahead of MongoDB's clock."""

from ..control.editor import Editor
from ..control.removal import unregistered
from ..control.repair_plan import rewind, woken
from ..errors import InvalidJob, StoreUnavailable
from ..jobs.definition import check_name
from ..schedules import from_ms, iso
from ..states import Source
from ..store import Store
from ..text import bounded
from ..ticks.rows import Row
from .reading import not_found
from .reports import ResetResult


def reset(store: Store, editor: Editor, name: str, *, force: bool, dry_run: bool) -> ResetResult:
    give_up_at = store.runtime.uptime() + store.connection.timeout_seconds
    while store.runtime.uptime() < give_up_at:
        salvage, now = store.mending.salvage(check_name(name))
        if salvage is None or not (salvage.row.is_job or salvage.notes):
            raise not_found(store, name)
        row, result = _mended(salvage.row, salvage.notes, now, force)
        if dry_run or not result.changes:
            return result
        if store.mending.write(salvage, row, now):
            editor.record([(name, "reset", bounded(" ".join(result.changes)))])
            return result
    raise StoreUnavailable(f"job {name!r} did not settle in time: try again")


def _mended(row: Row, notes: tuple[str, ...], now: int, force: bool) -> tuple[Row, ResetResult]:
    if row.unreadable:
        raise InvalidJob(row.error)
    changes, may_repeat_until = list(notes), None
    if row.watermark > now:
        changes.append(f"Its last tick, {iso(row.watermark)}, lay in the future: the job goes on from now.")
        if row.ever_claimed:
            may_repeat_until = from_ms(row.watermark)
            changes.append("Ticks up to that time may have been sent already, and are sent again.")
        row = rewind(row, now)
    if row.source == Source.STORED and None in (row.definition, row.arguments):
        if not force:
            part = "definition" if row.definition is None else "call"
            raise InvalidJob(
                f"job {row.name!r}: its {part} is beyond repair: "
                "reset it with force, which removes the job and keeps its history, and register it again"
            )
        changes.append("It was beyond repair, and is unregistered: register it again.")
        row = unregistered(row, now)
    mended = woken(row, now)
    is_forgotten = row.source == Source.STORED and row.wake_at is None and mended.wake_at is not None
    if not changes and (is_forgotten or mended.due_at != row.due_at):
        changes.append("The time of its next tick was wrong, and is set again.")
    return mended, ResetResult(changes=tuple(changes), may_repeat_until=may_repeat_until)
