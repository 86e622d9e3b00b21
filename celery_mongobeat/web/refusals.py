"""Turns every error into the same JSON, with what a form needs to show it in the right place."""

from flask import Flask, Response, jsonify
from werkzeug.exceptions import HTTPException

from ..errors import InvalidJob, JobExists, JobNotFound, MongobeatError, StoreUnavailable

_CODES = {InvalidJob: 400, JobNotFound: 404, JobExists: 409, StoreUnavailable: 503}


class Refusal(HTTPException):
    """`more` goes into the answer: `field` for the input at fault, `conflict` for what happened meanwhile."""

    def __init__(self, code: int, message: str, **more: str | None) -> None:
        super().__init__(message)
        self.code = code
        self.more = {key: value for key, value in more.items() if value}
        if "field" in self.more:
            self.more["problem"] = message


def forbid(refusal: str | None, field: str | None = None) -> None:
    """Answer 403, if there is a refusal."""
    if refusal:
        raise Refusal(403, refusal, field=field)


def answer_errors_in_json(site: Flask) -> None:
    site.register_error_handler(HTTPException, _http_error)
    for kind in _CODES:
        site.register_error_handler(kind, _our_error)


def _http_error(error: HTTPException) -> Response:
    more = error.more if isinstance(error, Refusal) else {}
    response = _failure(error.description or error.name, error.code or 500, **more)
    response.headers.extend(header for header in error.get_headers() if header[0] != "Content-Type")
    return response


def _our_error(error: MongobeatError) -> Response:
    code = next(code for kind, code in _CODES.items() if isinstance(error, kind))
    if isinstance(error, InvalidJob) and error.field:
        problem = error.problem.removeprefix(f"{error.field}: ")
        return _failure(str(error), code, field=error.field, problem=problem)
    return _failure(str(error), code)


def _failure(message: str, code: int, **more: str) -> Response:
    response = jsonify(ok=False, error=message, **more)
    response.status_code = code
    return response
