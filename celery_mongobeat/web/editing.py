"""`PUT`, `PATCH` and `DELETE` of a stored job."""

import json
from collections.abc import Callable
from contextlib import suppress

from flask import Response, jsonify, request
from kombu.utils import json as kombu_json
from werkzeug.exceptions import BadRequest, Conflict, Forbidden, PreconditionFailed

from ..client.reports import JobInfo
from ..errors import InvalidJob, JobChanged, JobExists, JobNotFound
from ..jobs.checks import invalid
from .board import Board
from .callers import caller
from .controls import conflicts
from .documents import job_json
from .editable import Editable
from .inputs import Json, body_flag, query_flag, read_body

_MAX_TRIES = 10


def edit(board: Board, editable: Editable, name: str) -> Response:
    """Judge the job as it was read, and write only if it is still at that version.

    So the checks hold for the very job that is changed, whatever someone else stores in between.
    """
    _refuse(editable.refusal_of_all())
    write = _writer(board, editable, name)
    for _ in range(_MAX_TRIES):
        before = _current(board, name)
        if before is not None:
            _check_stored(board, editable, before)
        _check_preconditions(name, before)
        with suppress(JobChanged), conflicts():
            write(before)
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


def _writer(board: Board, editable: Editable, name: str) -> Callable[[JobInfo | None], object]:
    """Checks what the request asks for. The function that it returns raises `JobChanged` to try again."""
    client = board.client.acting_as(caller().name)
    if request.method == "DELETE":
        purge = query_flag("purge")
        return lambda before: client.unregister(name, purge, if_version=_version(board, name, before))
    fields = _fields(editable, name)
    if request.method == "PATCH":
        return lambda before: client.update(name, if_version=_version(board, name, before), **fields)
    may_replace = fields.get("replace") is None or body_flag(fields, "replace")
    job: Json = {"task": None, "schedule": None, **fields, "replace": False}

    def put(before: JobInfo | None) -> None:
        try:
            client.register(name, if_version=before.version if before and may_replace else None, **job)
        except JobExists as error:
            if before is None:  # Someone else has just created it.
                raise JobChanged(str(error)) from None
            raise

    return put


def _fields(editable: Editable, name: str) -> Json:
    fields = read_body()
    if fields.pop("name", name) != name:
        raise BadRequest("the name in the body differs from the one in the path, and a job cannot be renamed")
    if "if_version" in fields:
        raise invalid(name, "if_version", "unknown option; give the version in the header If-Match")
    # The client refuses a task or options of any other type.
    if isinstance(task := fields.get("task"), str) and task.strip():
        _refuse(editable.refusal_of_task(task))
    for part in fields.keys() & {"args", "kwargs", "options"}:
        try:  # Kombu's spelling of datetimes, decimals and the like, as an export has it.
            fields[part] = kombu_json.loads(json.dumps(fields[part]))
        except (ValueError, TypeError, ArithmeticError, AttributeError, LookupError):
            problem = "a value with __type__ is not one that kombu can read"
            raise InvalidJob(f"{part}: {problem}", field=part, problem=problem) from None
    if isinstance(options := fields.get("options"), dict):
        _refuse(editable.refusal_of_options(options))
    return fields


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
    if job.version is None:
        raise Conflict(f"job {job.name!r} has no valid definition, so its task is not known: {job.error}")
    _refuse(editable.refusal_of_job(job))
    if job.source == "declared" and not (request.method == "DELETE" and job.definer is None):
        raise Conflict(f"job {job.name!r} is declared in {where_declared(board, job)}: change it there")


def _check_preconditions(name: str, job: JobInfo | None) -> None:
    # A proxy that compresses makes a tag weak. A header that holds no tag at all matches nothing.
    if "If-Match" in request.headers and not (job and request.if_match.contains_weak(job.version or "")):
        what = "changed" if job else "removed"
        raise PreconditionFailed(f"job {name!r} has been {what} since that version was read: read it again")
    if job and request.if_none_match.contains_weak(job.version or ""):
        raise PreconditionFailed(f"job {name!r} exists already")


def _refuse(refusal: str | None) -> None:
    if refusal:
        raise Forbidden(refusal)
