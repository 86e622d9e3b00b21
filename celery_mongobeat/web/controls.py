"""What a POST can do to one job, or to all the jobs that have a prefix or labels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from werkzeug.exceptions import Conflict, NotFound

from ..client.base import connection_of, editor_of
from ..client.client import Client
from ..client.inputs import argument, position_of
from ..client.status import to_json
from ..control import overrides
from ..control.change import Change
from ..control.release import release
from ..errors import InvalidJob, JobChanged
from ..jobs.checks import check_name
from ..jobs.options import JOB_OPTIONS
from ..runs.workflows.records import Workflows
from ..schedules import iso
from ..ticks.rows import Row
from .board import Board
from .callers import caller
from .documents import job_json
from .inputs import Json, body_flag, read_body, read_selection
from .lifting import lift

OVERRIDE_KEYS = ("schedule", "reason", "until", *sorted(JOB_OPTIONS))


def _run_now(client: Client, name: str) -> Json:
    result = client.run_now(name)
    return {"acquired": True} if result.acquired else {"acquired": False, "reason": result.reason}


def _pause(client: Client, name: str) -> Json:
    client.pause(name, **read_body(("reason", "until")))
    return {}


def _resume(client: Client, name: str) -> Json:
    body = read_body(("reason", "catchup", "all"))
    body["all"] = body_flag(body, "all")
    client.resume(name, **body)
    left = client.job(name).pauses
    return {"pauses": list(map(to_json, left))} if left else {}


def _rerun(client: Client, name: str) -> Json:
    return {"taskId": client.rerun(name, **read_body(("tick",), required=("tick",))).task_id}


def _backfill(client: Client, name: str) -> Json:
    body = read_body(("start", "end", "again", "dry_run"), required=("start", "end"))
    again, dry_run = body_flag(body, "again"), body_flag(body, "dry_run")
    count = client.backfill(name, body["start"], body["end"], again=again, dry_run=dry_run)
    return {"count": int(count), **({"passedOver": count.passed_over} if count.passed_over else {})}


def _cancel(client: Client, name: str) -> Json:
    read_body(())
    return {"count": client.cancel(name)}


def _release(client: Client, name: str) -> Json:
    return {"released": client.release(name, body_flag(read_body(("force",)), "force"))}


def _release_shown(client: Client, name: str | None) -> Json:
    body = read_body(("force", "acquired_at"), required=("acquired_at",))
    force, shown = body_flag(body, "force"), body["acquired_at"]

    def edit(row: Row, now: int) -> Change:
        if row.lease is None or not row.is_leased(now):
            return Change(row)
        if iso(row.lease.since) != shown:
            raise JobChanged("that run has ended, and a later one holds the lease now. Nothing was released")
        return Change(release(row, now, force=force), "released")

    edited = editor_of(client).edit_job(name or "", edit, leases_too=True)
    holder = edited.old.lease if edited.old.is_leased(edited.at) else None
    if holder:
        _abort_steps(client, edited.old.name, holder.run_id)
    return {"released": holder is not None}


def _abort_shown(client: Client, name: str | None) -> Json:
    """`release` would abort every run of the job that has steps."""
    cursor = read_body(("cursor",), required=("cursor",))["cursor"]
    run = argument("cursor", position_of, cursor, "UTC")
    return {"aborted": run is not None and _abort_steps(client, check_name(name), run.id)}


def _abort_steps(client: Client, name: str, run_id: str) -> bool:
    """Whether that run has steps, and was still under way."""
    db = connection_of(client)
    workflows, by = Workflows(db), caller().name
    if not workflows.find({"_id": run_id, "job": db.key(name), "flow": {"$exists": True}}):
        return False
    if workflow := workflows.abort(run_id, "it was released" + (f" by {by}" if by else "")):
        workflows.settle(workflow)
    return workflow is not None


def _override(client: Client, name: str) -> Json:
    return job_json(client.override(name, **read_body(OVERRIDE_KEYS)))


def _revert(client: Client, name: str) -> Json:
    read_body(())
    return {"reverted": client.revert(name)}


def _revert_shown(client: Client, name: str | None) -> Json:
    shown = read_body(("at",), required=("at",))["at"]

    def edit(row: Row, now: int) -> Change:
        if row.override is None:
            return Change(row)
        if iso(row.override.at) != shown:
            raise JobChanged("someone has changed the override meanwhile. Nothing was reverted")
        return Change(overrides.revert(overrides.lift_ended(row, now), now), "reverted", row.override.reason)

    return {"reverted": editor_of(client).edit_job(name or "", edit).has_changed}


def _pause_many(client: Client) -> Json:
    body = read_selection(("reason", "until", "dry_run"))
    body["dry_run"] = body_flag(body, "dry_run")
    return {"count": client.pause_many(**body)}


def _resume_many(client: Client) -> Json:
    body = read_selection(("reason", "catchup", "all", "dry_run"))
    body |= {flag: body_flag(body, flag) for flag in ("all", "dry_run")}
    count = client.resume_many(**body)
    left = {"runningAgain": count.running_again, "stillPaused": count.still_paused}
    return {"count": int(count), **(left if count.still_paused else {})}


_ON_ONE: dict[str, Callable[[Client, str], Json]] = {
    "run-now": _run_now,
    "pause": _pause,
    "resume": _resume,
    "rerun": _rerun,
    "backfill": _backfill,
    "cancel": _cancel,
    "release": _release,
    "override": _override,
    "revert": _revert,
}
_ON_MANY = {"pause": _pause_many, "resume": _resume_many}
#: The dashboard's own, which do only what its dialog showed.
_AS_SHOWN = {"lift": lift, "release": _release_shown, "abort": _abort_shown, "revert": _revert_shown}


def act(board: Board, name: str | None, action: str, *, for_dashboard: bool = False) -> Json:
    """Without a name, the request has a prefix or labels."""
    client = board.client.acting_as(caller().name)
    with conflicts():
        if for_dashboard and action in _AS_SHOWN:
            answer = _AS_SHOWN[action](client, name)
        elif name is None and action in _ON_MANY:
            answer = _ON_MANY[action](client)
        elif action in _ON_ONE:
            answer = _ON_ONE[action](client, name or "")
        else:
            raise NotFound(f"after the job's name comes one of /{', /'.join(_ON_ONE)}")
    board.forget()
    return {"ok": True, **answer}


@contextmanager
def conflicts() -> Iterator[None]:
    """A refusal that blames no field of the request is due to the job's state."""
    try:
        yield
    except InvalidJob as error:
        if error.field is None:
            raise Conflict(str(error)) from None
        raise
