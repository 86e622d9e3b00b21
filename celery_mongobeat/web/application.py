"""Puts the routes together behind one gate, with the headers and the errors that they share."""

from typing import Any
from urllib.parse import quote
from wsgiref.types import WSGIApplication

from flask import Flask, Response, g, redirect, request
from flask.typing import ResponseReturnValue
from werkzeug.routing import BaseConverter

from ..errors import ConfigError
from . import health
from .access import Access, Authorize, HostAccess, TokenAccess
from .api import api_routes
from .board import Board
from .callers import ADMIN, METRICS, VIEWER
from .dashboard import job_routes, overview_routes, page_routes
from .editable import Editable
from .editor_routes import editor_routes
from .metrics import metrics_routes
from .refusals import answer_errors_in_json
from .settings import WebSettings, load_web_settings
from .viewers import filter_for_viewers

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Anything(BaseConverter):
    """Werkzeug's `path` takes neither a leading slash nor a line break, and a job's name may have both."""

    regex = r"[\s\S]+"
    part_isolating = False


def create_app(
    app: Any = None,
    *,
    url: str | None = None,
    namespace: str | None = None,
    authorize: Authorize | None = None,
    login_url: str | None = None,
) -> WSGIApplication:
    """A WSGI app that works under any prefix. Building it does no I/O, and it is safe across `fork`.

    The settings come from the Celery `app` and the environment; `url` and `namespace` win over both.
    `authorize` takes the place of tokens: it gets each Werkzeug request, and returns True for an admin,
    or `(name, role)`. With neither it nor `mongobeat_jwt_key`, this raises `ConfigError`. The page for
    someone whom `authorize` refuses links to `login_url`.
    """
    if login_url is not None and authorize is None:
        raise ConfigError("login_url needs authorize: with tokens, the dashboard has its own sign-in form")
    settings = load_web_settings(app)
    access = TokenAccess(settings) if authorize is None else HostAccess(authorize, login_url)
    return build(Board(app, url, namespace), settings, access)


def build(board: Board, settings: WebSettings, access: Access) -> Flask:
    site = Flask(__name__, static_folder=None)
    site.json.sort_keys = False  # type: ignore[attr-defined]
    site.url_map.merge_slashes = False
    site.url_map.converters["anything"] = _Anything

    site.register_blueprint(metrics_routes(board, settings.metrics_prefix))
    if settings.status_path != health.PATH:
        site.register_blueprint(health.health_routes(board))
    if settings.status_path:
        editable = Editable(settings.editable_tasks)
        site.register_blueprint(api_routes(board, editable, settings.status_path))
        site.register_blueprint(page_routes(access))
        site.register_blueprint(overview_routes(board, access, editable))
        site.register_blueprint(job_routes(board, editable))
        site.register_blueprint(editor_routes(board, editable))

    @site.before_request
    def add_slash() -> ResponseReturnValue | None:
        # Werkzeug would answer with a whole URL, which lacks any prefix that a proxy has taken off.
        if request.script_root and not request.environ.get("PATH_INFO") and settings.status_path:
            return redirect(f"./{quote(request.script_root.rpartition('/')[2])}/", 308)
        return None

    @site.before_request
    def gate() -> None:
        # Closed unless named here, so that a new route cannot be open by oversight.
        if request.routing_exception is None and request.blueprint not in ("page", "health"):
            to_read = METRICS if request.blueprint == "metrics" else VIEWER
            g.caller = access.check(to_read if request.method in ("GET", "HEAD", "OPTIONS") else ADMIN)
            board.probe()

    site.after_request(_with_headers)
    site.after_request(filter_for_viewers)
    answer_errors_in_json(site)
    return site


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
