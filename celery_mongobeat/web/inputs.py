"""Reads a request's query and its JSON body, within stated limits."""

import json
import math
import re
from collections.abc import Collection
from typing import Any

from flask import request
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge

from ..client.inputs import argument
from ..jobs.labels import as_dict, parse_labels

Json = dict[str, Any]

MAX_LIMIT = 1000
MAX_BODY_BYTES = 1024 * 1024
MAX_NESTING = 40  # Leaves room for arguments that are nested as deep as the client allows.

_TOO_DEEP = f"the body is nested more than {MAX_NESTING} deep"


def query_limit(default: int) -> int:
    text = request.args.get("limit", "").strip() or str(default)
    if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= MAX_LIMIT:
        raise BadRequest(f"limit must be a whole number from 1 to {MAX_LIMIT}")
    return int(text)


def query_flag(key: str) -> bool:
    word = request.args.get(key, "").strip().lower()
    if word not in ("", "0", "1", "false", "true"):
        raise BadRequest(f"{key} must be true or false")
    return word in ("1", "true")


def query_labels() -> list[str]:
    """Each `label=key=value`. The dashboard sends several as the lines of one."""
    return [line for value in request.args.getlist("label") for line in value.splitlines() if line.strip()]


def body_flag(body: Json, key: str) -> bool:
    if not isinstance(value := body.get(key), bool | None):
        raise BadRequest(f"{key} must be true or false")
    return bool(value)


def read_body(keys: Collection[str] | None = None, required: Collection[str] = ()) -> Json:
    """A JSON object, whatever the content type says. No body is an empty object.

    Answers have their keys in camel case, so a key may come that way too. It is returned in snake case.
    """
    given = _parsed(_bytes())
    body = _object([(re.sub(r"(?<=[a-z])[A-Z]", r"_\g<0>", key).lower(), given[key]) for key in given])
    if keys is not None and (unknown := [key for key in body if key not in keys]):
        known = f"use {', '.join(keys)}" if keys else "this route takes none"
        raise BadRequest(f"unknown key {unknown[0][:100]!r}: {known}")
    if missing := [key for key in required if body.get(key) is None]:
        raise BadRequest(f"{missing[0]} is missing from the JSON body")
    return body


def read_selection(keys: Collection[str]) -> Json:
    """The body of a request about many jobs. Its `labels` has those of the query too."""
    body = read_body(("prefix", "labels", *keys))
    labels = argument("labels", parse_labels, () if body.get("labels") is None else body["labels"])
    body["labels"] = as_dict(argument("labels", parse_labels, [*labels, *query_labels()]))
    if body.get("prefix") is None and not body["labels"]:
        raise BadRequest('prefix is missing from the JSON body: give it, labels, or "" for every job')
    return body


def _bytes() -> bytes:
    data = b""
    is_too_large = (request.content_length or 0) > MAX_BODY_BYTES
    while not is_too_large and (piece := request.stream.read(65_536)):  # A chunked body states no length.
        data += piece
        is_too_large = len(data) > MAX_BODY_BYTES
    if is_too_large:
        raise RequestEntityTooLarge(f"the body is over {MAX_BODY_BYTES:,} bytes")
    return data


def _parsed(data: bytes) -> Json:
    if not data.strip():
        return {}
    try:
        value = json.loads(data, object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise BadRequest(_TOO_DEEP) from None
    except ValueError as error:
        raise BadRequest(f"the body is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise BadRequest("the body must be a JSON object")
    level: list[Any] = [value]
    for _ in range(MAX_NESTING):
        children = (child for each in level for child in (each.values() if isinstance(each, dict) else each))
        level = [child for child in children if isinstance(child, dict | list)]
    if level:
        raise BadRequest(_TOO_DEEP)
    return value


def _object(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        if key in found:
            raise BadRequest(f"the key {key[:100]!r} comes twice: keep one")
        found[key] = value
    return found


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("its numbers must be finite")
    return number
