"""The `mongobeat_*` settings that only the web app reads."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

from ..errors import ConfigError
from ..jobs.checks import MAX_NAME
from ..settings import setting

ALGORITHMS = ("HS256", "RS256", "ES256")


@dataclass(frozen=True)
class WebSettings:
    status_path: str  # Empty if the routes are off.
    key: bytes | None = field(repr=False)
    algorithm: str
    audience: str | None
    issuer: str | None
    metrics_prefix: str | None
    editable_tasks: tuple[str, ...]  # Glob patterns.


def load_web_settings(app: Any) -> WebSettings:
    return WebSettings(
        status_path=_status_path(app),
        key=setting(app, "jwt_key", _key, None),
        algorithm=setting(app, "jwt_algorithm", _algorithm, "HS256"),
        audience=setting(app, "jwt_audience", _text, None),
        issuer=setting(app, "jwt_issuer", _text, None),
        metrics_prefix=setting(app, "metrics_prefix", _prefix, None),
        editable_tasks=setting(app, "editable_tasks", _patterns, ()),
    )


def _status_path(app: Any) -> str:
    # Not through `setting`, for which a blank value is unset. Here it means off.
    in_app = None if app is None else app.conf.get("mongobeat_status_path")
    value = os.environ.get("MONGOBEAT_STATUS_PATH", in_app)
    if value is None:
        return "/api/cron"
    if isinstance(value, str):
        if not value.strip():
            return ""
        path = "/" + value.strip().strip("/")
        if re.fullmatch(r"(/[\w~-][\w.~-]*)+", path, re.ASCII) and not re.match(r"/(_|metrics(/|$))", path):
            return path
    raise ConfigError(
        "mongobeat_status_path is invalid: use a path such as /api/cron, other than /metrics or /_..., "
        "or an empty string to turn the routes off"
    )


def _key(value: object) -> bytes:
    key = value if isinstance(value, bytes) else os.fsencode(_text(value))
    # An env file has one line for a variable, so a PEM key is often saved there with "\n" spelled out.
    return key.replace(b"\\r", b"").replace(b"\\n", b"\n") if key.startswith(b"-----BEGIN") else key


def _algorithm(value: object) -> str:
    if (name := _text(value).upper()) not in ALGORITHMS:
        raise ValueError(f"use one of {', '.join(ALGORITHMS)}")
    return name


def _prefix(value: object) -> str:
    prefix = _text(value)
    prefix.encode()
    if len(prefix) > MAX_NAME:
        raise ValueError(f"a job's name has {MAX_NAME} characters at most")
    return prefix


def _patterns(value: object) -> tuple[str, ...]:
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list | tuple | set | frozenset) or not all(isinstance(t, str) for t in texts):
        raise TypeError(
            'use a list of patterns such as "shop.reports.*", or one string with commas between them'
        )
    if isinstance(value, str) and re.match(r"""\[\s*["'\]]""", value):
        # A list as an env file has it. Read as a glob, its brackets would match tasks that nobody meant.
        texts = re.findall(r"""["']([^"']*)["']""", value)
    return tuple(pattern for text in texts for pattern in re.split(r"[\s,]+", text) if pattern)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"use a string, not {type(value).__name__}")
    return value
