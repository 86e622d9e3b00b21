"""The dashboard's page, and the private routes that feed it. They change with the files in static/."""

from collections.abc import Iterable
from datetime import datetime

from flask import Blueprint, Response, jsonify, request
from werkzeug.exceptions import BadRequest, Forbidden

from ..client.previews import preview
from ..client.reports import JobInfo
from ..client.status import cluster_warnings, job_warnings, to_json
from ..errors import InvalidJob
from ..jobs.options import JOB_OPTIONS
from ..schedules import parse_zone, zone
from .access import Access
from .api import history_page
from .board import MAX_COUNTED_BY_STATE, MAX_TROUBLED, Board
from .callers import ADMIN, caller
from .controls import act
from .documents import job_json, node_json
from .editable import Editable
from .editing import edit, where_declared
from .forms import as_typed, option_groups
from .inputs import Json, query_limit, read_body
from .timeline import RANGES

PAGE = 50
STRIP = 20
PLOT = 60


def page_routes(access: Access) -> Blueprint:
    """What comes before signing in. None of it tells anything about the jobs."""
    routes = Blueprint("page", __name__, static_folder="static", static_url_path="/_static")

    @routes.get("/")
    def index() -> Response:
        return routes.send_static_file("index.html")

    @routes.route("/_session", methods=["POST", "DELETE"])
    def session() -> Response:
        response = jsonify(ok=True)
        (access.sign_in if request.method == "POST" else access.sign_out)(response)
        return response

    return routes


def overview_routes(board: Board, access: Access, editable: Editable) -> Blueprint:
    routes = Blueprint("overview", __name__, url_prefix="/_data")

    @routes.get("/cluster")
    def cluster() -> Json:
        nodes = board.client.nodes()
        return {
            "now": board.reader.now().isoformat(),
            "namespace": board.settings.namespace,
            "timezone": board.settings.timezone,
            "optionGroups": option_groups(),
            "nodes": list(map(node_json, nodes)),
            "warnings": cluster_warnings(nodes) if nodes else [],
            "canSignOut": access.uses_cookie(),
            "caller": caller()._asdict(),
            "editableTasks": editable.patterns if caller().has(ADMIN) else [],
        }

    @routes.get("/census")
    def census() -> Json:
        found = board.census.get()
        return {
            "counts": found.counts,
            "mostCounted": MAX_COUNTED_BY_STATE,
            "troubled": list(map(job_json, found.troubled[:MAX_TROUBLED])),
            "hasMore": len(found.troubled) > MAX_TROUBLED,
            "troubleCounts": found.trouble_counts,
            "warnings": found.warnings,
        }

    @routes.get("/failures")
    def failures() -> Json:
        limit, before = query_limit(PAGE), request.args.get("before") or None
        found = board.client.failures(request.args.get("prefix") or None, None, limit + 1, before)
        return {
            "history": list(map(to_json, found[:limit])),
            "nextBefore": found[limit - 1].cursor if len(found) > limit else None,
        }

    @routes.get("/timeline")
    def timeline() -> Json:
        if (wanted := request.args.get("range") or None) not in board.timelines:
            raise BadRequest(f"range must be one of {', '.join(RANGES)}")
        return board.timelines[wanted].get()

    @routes.get("/jobs")
    def jobs() -> Json:
        state = request.args.get("state") or None
        troubled = state == "troubled"
        found = list(
            board.reader.jobs(
                limit=PAGE + 1,
                troubled=troubled,
                state=None if troubled else state,
                search=request.args.get("search", "").strip(),
                after=request.args.get("after") or None,
            )
        )
        shown = found[:PAGE]
        recent = board.reader.recent([job.name for job in shown], STRIP)
        fields = ("at", "status", "count", "duration_ms")
        return {
            "jobs": [
                job_json(job) | {"recent": [to_json(run, fields) for run in recent[job.name]]}
                for job in shown
            ],
            "warnings": job_warnings(shown, board.reader.now()),
            "nextAfter": shown[-1].name if len(found) > PAGE else None,
        }

    return routes


def job_routes(board: Board, editable: Editable) -> Blueprint:
    """Names go in the query here, since a browser would resolve a job called ".." out of a path."""
    routes = Blueprint("job", __name__, url_prefix="/_data")

    @routes.get("/job")
    def job() -> Json:
        found = board.client.job(request.args["name"])
        refusal = editable.refusal_of_job(found) if caller().has(ADMIN) else "only an admin may edit"
        timed = ("at", "started_at", "status", "duration_ms")
        return {
            **job_json(found),
            **history_page(board, found.name, PAGE),
            "durations": [to_json(entry, timed) for entry in board.client.history(found.name, PLOT)],
            "coming": _coming(board, found),
            "declaredIn": where_declared(board, found) if found.source == "declared" else None,
            "editRefusal": refusal,
            "arguments": None if refusal else to_json(found, ("args", "kwargs", "options")),
        }

    @routes.get("/definition")
    def definition() -> Json:
        """It has the arguments as they are, so it is only for someone who may change them."""
        if not caller().has(ADMIN):
            raise Forbidden("only an admin may edit a job")
        typed = as_typed(board.reader, request.args["name"])
        found = board.client.job(request.args["name"])
        if refusal := editable.refusal_of_job(found) or editable.refusal_of_task(typed.fields["task"]):
            raise Forbidden(refusal)
        return {"fields": typed.fields, "version": typed.version}

    @routes.route("/job", methods=["PUT", "PATCH", "DELETE"])
    def change() -> Response:
        return edit(board, editable, request.args["name"])

    @routes.post("/preview")
    def preview_schedule() -> Json:
        """Without a schedule in the body, it takes that of the job in the query."""
        body = read_body(("schedule", *sorted(JOB_OPTIONS)))
        if "name" in request.args and not body:
            found = board.client.job(request.args["name"])
            shown = {"words": found.words, "warnings": found.warnings, "timezone": found.timezone}
            return shown | {"coming": _coming(board, found)}
        if "name" in request.args and "schedule" not in body:
            body["schedule"] = as_typed(board.reader, request.args["name"]).schedule
        body["timezone"] = body.get("timezone") or board.settings.timezone
        seen = preview(body.pop("schedule", None), **body)
        zone_name = parse_zone(body["timezone"])
        shown = {"words": seen.words, "warnings": tuple(seen.warnings), "timezone": zone_name}
        return shown | {"coming": _in_zone(seen.ticks, zone_name)}

    @routes.post("/<action>")
    def control(action: str) -> Json:
        return act(board, request.args.get("name"), action)

    return routes


def _coming(board: Board, job: JobInfo) -> list[Json]:
    if job.timezone is None:
        return []
    try:
        return _in_zone(board.client.next_runs(job.name), job.timezone)
    except InvalidJob:  # The page shows the job's error.
        return []


def _in_zone(ticks: Iterable[datetime], zone_name: str) -> list[Json]:
    """With the wall-clock time worked out here: the browser's rules for the zone may be older."""
    return [{"at": tick.isoformat(), "local": tick.astimezone(zone(zone_name)).isoformat()} for tick in ticks]
