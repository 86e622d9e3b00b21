"""The public routes, under `status_path`."""

from collections.abc import Callable

from flask import Blueprint, Response, jsonify, request

from ..client.reports import HistoryEntry
from ..client.status import read_status, status_document, to_json
from .board import Board
from .controls import act
from .documents import job_json
from .editable import Editable
from .editing import edit, read_fields, with_version
from .inputs import Json, query_flag, query_labels, query_limit


def api_routes(board: Board, editable: Editable, path: str) -> Blueprint:
    routes = Blueprint("api", __name__)

    @routes.get(path)
    @routes.get(f"{path}/")
    def status() -> Json:
        filters = {key: request.args.get(key) or None for key in ("prefix", "state", "after", "search")}
        troubled, labels = query_flag("troubled"), query_labels()
        page = read_status(board.reader, limit=query_limit(100), troubled=troubled, labels=labels, **filters)
        return status_document(page)

    @routes.get(f"{path}/<anything:name>")
    def job(name: str) -> Response:
        limit = query_limit(20)
        found = board.client.job(name)
        document = job_json(found) | history_page(board, name, limit)
        return with_version(jsonify(document), found)

    @routes.post(f"{path}/<anything:name>")
    def control(name: str) -> Json:
        # The last segment is always the action, so a job may be called "a/pause".
        name, has_name, action = name.removesuffix("/").rpartition("/")
        return act(board, name if has_name else None, action)

    @routes.route(f"{path}/<anything:name>", methods=["PUT", "PATCH", "DELETE"])
    def change(name: str) -> Response:
        return edit(board, editable, name, read_fields(name))

    return routes


def history_page(board: Board, name: str, limit: int) -> Json:
    only = query_flag("failures")
    return paged(lambda limit, before: board.client.history(name, limit, before, failures_only=only), limit)


def paged(read: Callable[[int, str | None], list[HistoryEntry]], limit: int) -> Json:
    """The entries after the query's `before`. `nextBefore` is there only if older ones are.

    The dashboard holds a page still with `upto`, the cursor of its first entry.
    """
    before, upto = request.args.get("before") or None, request.args.get("upto")
    # A cursor ends with its entry's id, so one with a longer id stands just before it.
    entries = read(limit + 1, f"{upto}-" if upto else before)
    page: Json = {"history": list(map(to_json, entries[:limit]))}
    if len(entries) > limit:
        page["nextBefore"] = entries[limit - 1].cursor
    if upto and not before:
        page["hasNewer"] = [entry.cursor for entry in read(1, None)] != [
            entry.cursor for entry in entries[:1]
        ]
    return page
