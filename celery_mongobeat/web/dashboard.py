"""The dashboard's page, and the private routes that feed it. They change with the files in static/."""

from datetime import datetime

from flask import Blueprint, Response, jsonify, request
from werkzeug.exceptions import BadRequest

from ..client.inputs import argument, position_of
from ..client.reports import JobInfo
from ..client.status import job_warnings, to_json
from ..control.queries import ControlQueries
from ..schedules import iso, to_ms, zone
from .access import Access
from .api import history_page, paged
from .board import Board
from .callers import ADMIN, caller
from .coming import coming_ticks, in_zone, next_runs_after_pauses
from .controls import act
from .documents import job_json, node_json
from .editable import Editable
from .editing import where_declared
from .forms import as_json
from .inputs import Json, query_labels, query_limit
from .queries import followers, latest_failures, queued_requests, timed_runs
from .timeline import RANGES

PAGE = 50
STRIP = 20
PLOT = 60
COMING = 5
FOLLOWERS = 20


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
        return {
            "now": board.reader.now().isoformat(),
            "namespace": board.settings.namespace,
            "timezone": board.settings.timezone,
            "nodes": list(map(node_json, board.client.nodes())),
            "canSignOut": access.uses_cookie(),
            "caller": caller()._asdict(),
            "editableTasks": editable.patterns if caller().has(ADMIN) else [],
        }

    @routes.get("/census")
    def census() -> Json:
        found, age_ms = board.census.get_with_age()
        return found | {"ageMs": age_ms}

    @routes.get("/failures")
    def failures() -> Json:
        prefix = request.args.get("prefix") or None
        return paged(
            lambda limit, before: board.client.failures(prefix, None, limit, before), query_limit(PAGE)
        )

    @routes.get("/latest-failures")
    def latest() -> Json:
        found, age_ms = board.latest_failures.get_with_age()
        has_newer = False
        if held_at := argument("upto", position_of, request.args.get("upto") or None, "UTC"):
            has_newer = any(to_ms(each.entry.at) > held_at.at for each in found)
            found = latest_failures(board.db, held_at.at)
        entries = [to_json(each.entry) | {"earlier": each.earlier, "isCut": each.is_cut} for each in found]
        return {"history": entries, "hasNewer": has_newer, "ageMs": age_ms}

    @routes.get("/timeline")
    def timeline() -> Json:
        if (wanted := request.args.get("range") or None) not in board.timelines:
            raise BadRequest(f"range must be one of {', '.join(RANGES)}")
        found, age_ms = board.timelines[wanted].get_with_age()
        return found | {"ageMs": age_ms}

    @routes.get("/jobs")
    def jobs() -> Json:
        state = request.args.get("state") or None
        troubled = state == "troubled"
        found = list(
            board.reader.jobs(
                limit=PAGE + 1,
                troubled=troubled,
                state=None if troubled else state,
                labels=query_labels(),
                search=request.args.get("search", "").strip(),
                after=request.args.get("after") or None,
            )
        )
        shown = found[:PAGE]
        recent = board.reader.recent([job.name for job in shown], STRIP)
        after_pauses = next_runs_after_pauses(board.db, shown)
        fields = ("at", "status", "count", "duration_ms")
        return {
            "jobs": [
                _job_json(job, after_pauses) | {"recent": [to_json(run, fields) for run in recent[job.name]]}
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
        durations = timed_runs(board.db, found.name, PLOT, is_timed=found.last_duration_ms is not None)
        after_pauses, zone_name = next_runs_after_pauses(board.db, [found]), found.timezone or "UTC"
        row = ControlQueries(board.db).without_arguments([found.name])[found.name]
        after_it = followers(board.db, found.name, FOLLOWERS + 1)
        arguments = to_json(found, ("args", "kwargs", "options"))
        return {
            **_job_json(found, after_pauses),
            **history_page(board, found.name, PAGE),
            "durations": [to_json(run, ("at", "started_at", "status", "duration_ms")) for run in durations],
            "coming": in_zone(
                coming_ticks(board.client, found, COMING, after_pauses.get(found.name)), zone_name
            ),
            "queuedRequests": queued_requests(board.db, row),
            "isTriggered": bool(row.definition and row.definition.parsed_schedule.is_triggered),
            "followers": after_it[:FOLLOWERS],
            "hasMoreFollowers": len(after_it) > FOLLOWERS,
            "localNow": board.reader.now().astimezone(zone(zone_name)).isoformat(),
            "declaredIn": where_declared(board, found) if found.source == "declared" else None,
            "editRefusal": refusal,
            "arguments": None if refusal else {part: as_json(value) for part, value in arguments.items()},
        }

    @routes.post("/<action>")
    def control(action: str) -> Json:
        return act(board, request.args.get("name"), action, for_dashboard=True)

    return routes


def _job_json(job: JobInfo, after_pauses: dict[str, datetime]) -> Json:
    tick = after_pauses.get(job.name)
    return job_json(job) | {"nextRunAfterPause": tick and iso(to_ms(tick))}
