"""`PUT`, `PATCH` and `DELETE` of a stored job."""

import json
from contextlib import suppress

from flask import Response, jsonify, request
from kombu.utils import json as kombu_json
from werkzeug.exceptions import BadRequest, Conflict

from ..client.reports import JobInfo
from ..control.definitions import version_of
from ..control.registration import read_registration
from ..errors import InvalidJob, JobChanged, JobExists, JobNotFound, MongobeatError
from ..jobs.arguments import same_call
from ..jobs.checks import invalid
from .board import Board
from .callers import caller
from .controls import conflicts
from .documents import job_json
from .editable import Editable
from .inputs import Json, body_flag, query_flag, read_body
from .previewing import as_saved
from .refusals import Refusal, forbid

_MAX_TRIES = 10


def edit(board: Board, editable: Editable, name: str, fields: Json) -> Response:
    """Judge the job as it was read, and write only if it is still at that version.

    So the checks hold for the very job that is changed, whatever someone else stores in between.
    """
    forbid(editable.refusal_of_all())
    for _ in range(_MAX_TRIES):
        before = _current(board, name)
        if before is not None:
            _check_stored(board, editable, before)
        allowed = _allowed(editable, fields, before)
        _check_preconditions(board, name, allowed, before)
        with suppress(JobChanged), conflicts():
            _write(board, name, allowed, before)
            break
    else:
        raise Conflict(f"job {name!r} keeps being changed by someone else: try again")
    board.forget()
    if request.method == "DELETE":
        return jsonify(ok=True)
    response = with_version(jsonify({"ok": True} | job_json(after := board.client.job(name))), after)
    response.status_code = 200 if before else 201
    return response


def with_version(response: Response, job: JobInfo) -> Response:
    if job.version:
        response.set_etag(job.version)
    return response


def where_declared(board: Board, job: JobInfo) -> str:
    app = next((node.app for node in board.client.nodes() if node.id == job.definer), None)
    return f"beat_schedule of the app {app}, on node {job.definer}" if app else "beat_schedule"


def read_fields(name: str) -> Json:
    """The job's fields in the request's body."""
    fields = {} if request.method == "DELETE" else read_body()
    if fields.pop("name", name) != name:
        raise BadRequest("the name in the body differs from the one in the path, and a job cannot be renamed")
    for key in fields.keys() & {"if_version", "self"}:  # The client's calls have parameters of these names.
        raise invalid(name, key, "unknown option; a version goes in the header If-Match")
    for part in fields.keys() & {"args", "kwargs", "options"}:
        try:  # Kombu's spelling of datetimes, decimals and the like, as an export has it.
            fields[part] = kombu_json.loads(json.dumps(fields[part]))
        except (ValueError, TypeError, ArithmeticError, AttributeError, LookupError):
            problem = "a value with __type__ is not one that kombu can read"
            raise InvalidJob(f"{part}: {problem}", field=part, problem=problem) from None
    return fields


def _allowed(editable: Editable, fields: Json, before: JobInfo | None) -> Json:
    """Options that only code may set can stay as they are, and a `PATCH` that leaves them out keeps them."""
    task, options = fields.get("task"), fields.get("options")
    if isinstance(task, dict | list):
        raise Refusal(400, "a workflow cannot be created or edited here: give a task's name", field="task")
    if isinstance(task, str) and task.strip():  # The client refuses any other.
        forbid(editable.refusal_of_task(task), "task")
    locked = editable.locked_options(before.options or {}) if before else {}
    if isinstance(options, dict):
        new = {key: value for key, value in options.items() if key not in locked or locked[key] != value}
        forbid(editable.refusal_of_options(new), "options")
    if request.method == "PATCH" and locked and "options" in fields and isinstance(options, dict | None):
        return fields | {"options": locked | (options or {})}
    return fields


def _write(board: Board, name: str, fields: Json, before: JobInfo | None) -> None:
    """Raises `JobChanged` to try again."""
    client = board.client.acting_as(caller().name)
    if request.method == "DELETE":
        client.unregister(name, query_flag("purge"), if_version=_version(board, name, before))
    elif request.method == "PATCH":
        client.update(name, if_version=_version(board, name, before), **fields)
    else:
        may_replace = fields.get("replace") is None or body_flag(fields, "replace")
        job: Json = {"task": None, "schedule": None, **fields, "replace": False}
        try:
            client.register(name, if_version=before.version if before and may_replace else None, **job)
        except JobExists as error:
            if before is None:  # Someone else has just created it.
                raise JobChanged(str(error)) from None
            raise


def _current(board: Board, name: str) -> JobInfo | None:
    try:
        job = board.client.job(name)
    except JobNotFound:
        return None
    return None if job.source == "lease" and not job.error else job


def _version(board: Board, name: str, before: JobInfo | None) -> str | None:
    if before is None:
        raise JobNotFound(f"there is no job {name!r} in namespace {board.settings.namespace!r}")
    return before.version


def _check_stored(board: Board, editable: Editable, job: JobInfo) -> None:
    # Whoever meant to create a job needs to know first of all that the name is taken.
    conflict = "exists" if request.if_none_match.star_tag else None
    if job.version is None:
        problem = f"job {job.name!r} has no valid definition, so its task is not known: {job.error}"
        raise Refusal(409, problem, conflict=conflict)
    if refusal := editable.refusal_of_job(job):
        raise Refusal(403, refusal, conflict=conflict)
    if job.source == "declared" and not (request.method == "DELETE" and job.definer is None):
        problem = f"job {job.name!r} is declared in {where_declared(board, job)}: change it there"
        raise Refusal(409, problem, conflict=conflict)


def _check_preconditions(board: Board, name: str, fields: Json, job: JobInfo | None) -> None:
    # A proxy that compresses makes a tag weak. A header that holds no tag at all matches nothing.
    if "If-Match" in request.headers and not (job and request.if_match.contains_weak(job.version or "")):
        conflict = "changed" if job else "removed"
        problem = f"job {name!r} has been {conflict} since that version was read: read it again"
    elif job and request.if_none_match.contains_weak(job.version or ""):
        conflict, problem = "exists", f"job {name!r} exists already"
    else:
        return
    raise Refusal(412, problem, conflict="same" if job and _is_saved(board, name, fields) else conflict)


def _is_saved(board: Board, name: str, fields: Json) -> bool:
    """Whether the job is as the request would make it, as it is after a try whose answer was lost."""
    with suppress(MongobeatError):
        row, zone = board.reader.row(name), board.default_timezone()
        if request.method == "PATCH":
            return version_of(as_saved(name, fields, row, zone, board.db.now())) == version_of(row)
        if request.method == "PUT":
            wanted = read_registration(fields | {"name": name}, zone, keeps_zone=True).settled(row)
            return wanted.definition == row.definition and same_call(wanted.arguments, row.arguments)
    return False
