"""The private routes behind the dashboard's form."""

from collections.abc import Iterator
from contextlib import contextmanager

from flask import Blueprint, Response, request
from werkzeug.exceptions import Forbidden

from ..control.definitions import version_of
from ..errors import InvalidJob, JobChanged, JobNotFound
from ..jobs.arguments import plain_call
from ..jobs.checks import invalid
from ..runs.workers import Workers
from ..ticks.rows import Row
from .board import Board
from .callers import ADMIN, caller
from .controls import OVERRIDE_KEYS, conflicts
from .editable import Editable
from .editing import edit, read_fields
from .forms import as_typed, from_typed, option_groups
from .inputs import Json, read_body
from .previewing import as_saved, preview
from .refusals import Refusal, forbid

_UNNAMED = "preview"


def editor_routes(board: Board, editable: Editable) -> Blueprint:
    """Without a name in the query, a route is about a new job."""
    routes = Blueprint("editor", __name__, url_prefix="/_data")

    @routes.get("/form")
    def form() -> Json:
        """It has the arguments as they are, so it is only for someone who may change them."""
        if not caller().has(ADMIN):
            raise Forbidden("only an admin may edit a job")
        recorded = Workers(board.db).step_coverage().tasks
        tasks = sorted(task for task in recorded if not editable.refusal_of_task(task))
        blank: Json = {"optionGroups": option_groups(), "tasks": tasks, "lockedOptions": [], "version": None}
        if "name" not in request.args:
            forbid(editable.refusal_of_all())
            return blank | {"fields": {"timezone": board.default_timezone()}}
        # One read, so that the checks, the fields and the version belong together.
        row = board.reader.row(request.args["name"])
        if row.definition is None:
            raise InvalidJob(f"job {row.name!r} has no valid definition: mend its entry in beat_schedule")
        if row.arguments is None:
            return blank | {"fields": as_typed(row), "version": version_of(row), "isOverride": True}
        options = plain_call(row.arguments).options
        forbid(editable.refusal_of_call(row.definition.task, options))
        locked = list(editable.locked_options(options))
        return blank | {"fields": as_typed(row, locked), "version": version_of(row), "lockedOptions": locked}

    @routes.post("/preview")
    def preview_job() -> Json:
        name, zone_name, now = request.args.get("name", _UNNAMED), board.default_timezone(), board.db.now()
        stored = board.reader.row(name) if "name" in request.args else None
        typed = read_fields(name) | ({} if stored else {"task": _UNNAMED})
        with _blaming_typed(typed):
            return preview(
                as_saved(name, from_typed(name, typed, stored, zone_name), stored, zone_name, now), now
            )

    @routes.route("/job", methods=["PUT", "PATCH", "DELETE"])
    def change() -> Response:
        name = request.args["name"]
        typed = read_fields(name)
        with _blaming_typed(typed):
            stored = _stored(board, name) if request.method == "PATCH" else None
            return edit(board, editable, name, from_typed(name, typed, stored, board.default_timezone()))

    @routes.post("/override-form")
    def override() -> Json:
        row, typed = board.reader.row(request.args["name"]), read_body(OVERRIDE_KEYS)
        if "schedule" in typed and typed["schedule"] is None:
            raise invalid(row.name, "schedule", "give one. To go back to the code's, use Revert")
        stale = Refusal(412, f"job {row.name!r} has been changed since it was read", conflict="changed")
        if not request.if_match.contains_weak(version := version_of(row) or ""):
            raise stale
        fields = from_typed(row.name, typed, row, board.default_timezone())
        try:
            with conflicts():
                board.client.acting_as(caller().name).override(row.name, if_version=version, **fields)
        except JobChanged:
            raise stale from None
        board.forget()
        return {"ok": True}

    return routes


def _stored(board: Board, name: str) -> Row | None:
    try:
        return board.reader.row(name)
    except (JobNotFound, InvalidJob):  # The edit says what has become of it.
        return None


@contextmanager
def _blaming_typed(typed: Json) -> Iterator[None]:
    """A job option may be typed among Celery's options. Its refusal then belongs beside those."""
    try:
        yield
    except InvalidJob as error:
        if isinstance(options := typed.get("options"), dict) and options.get(error.field) is not None:
            raise InvalidJob(str(error), field="options", problem=f"{error.field}: {error.problem}") from None
        raise
