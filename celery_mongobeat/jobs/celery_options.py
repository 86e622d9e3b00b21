"""Checks the values of those of Celery's options that mongobeat knows.

Celery checks few of them when it sends. A time limit that is text ends each worker that takes the message.
"""

import difflib
import reprlib
from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from numbers import Real
from typing import Any

from kombu import Exchange, Queue, serialization

from ..text import mask
from .arguments import decode_call, plain_call
from .checks import invalid

_MAX_SECONDS = 100 * 365 * 86_400  # Celery adds them to a datetime, and workers give them to timers.
_LIKE_A_TYPO = 0.75


def _is_seconds(value: Any, least: float = 0) -> bool:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return is_number and least <= value <= _MAX_SECONDS


def _is_time(value: object) -> bool:
    if not isinstance(value, str):
        return isinstance(value, datetime)
    try:
        datetime.fromisoformat(value)
    except ValueError:
        return False
    return True


def _is_priority(value: object) -> bool:
    """Redis reads one that is given in text."""
    if isinstance(value, str) and len(value) < 4 and value.isdecimal():
        value = int(value)
    return isinstance(value, int) and 0 <= value <= 255


def _is_codec(value: object, known: Collection[str]) -> bool:
    """The app may register a name that this process has never seen, so only a slip is refused."""
    if not isinstance(value, str):
        return False
    if not value or value in known:
        return True
    word = value[:100].strip().lower()
    close = difflib.get_close_matches(word, known, n=1, cutoff=_LIKE_A_TYPO)
    return not close or (close[0] in word and close[0] != word)


def _of_type(*types: type) -> Callable[[object], bool]:
    return lambda value: isinstance(value, types)


_SECONDS = _is_seconds, "a number of seconds, such as 300"
_TEXT = _of_type(str), "text"
_FLAG = _of_type(bool, int), "True or False"
#: For each option, the test of a value, and what passes it.
_CHECKS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "time_limit": _SECONDS,
    "soft_time_limit": _SECONDS,
    "timeout": _SECONDS,
    "confirm_timeout": _SECONDS,
    "countdown": (lambda value: _is_seconds(value, -_MAX_SECONDS), _SECONDS[1]),
    "eta": (_is_time, "a datetime, or ISO 8601 text"),
    "expires": (lambda value: _is_seconds(value) or _is_time(value), "a number of seconds, or a datetime"),
    "priority": (_is_priority, "a whole number from 0 to 255"),
    "queue": (_of_type(str, Queue), "the name of one queue"),
    "exchange": (_of_type(str, Exchange), "the name of one exchange"),
    "routing_key": _TEXT,
    "exchange_type": _TEXT,
    "shadow": _TEXT,
    "delivery_mode": (
        lambda value: value in (1, 2, "transient", "persistent"),
        "'transient' or 'persistent'",
    ),
    "ignore_result": _FLAG,
    "retry": _FLAG,
    "mandatory": _FLAG,
    "retry_policy": (_of_type(Mapping), "a dict"),
    "serializer": (
        lambda value: _is_codec(value, serialization.registry.name_to_type),
        "the name of a serializer, such as 'json'",
    ),
    "compression": (
        lambda value: _is_codec(value, ("gzip", "zlib", "bzip", "bzip2", "lzma", "xz", "brotli", "zstd")),
        "the name of a compression, such as 'gzip'",
    ),
}


def check_celery_options(name: str, options: Mapping[str, Any]) -> None:
    for key, value in options.items():
        if value is not None and (check := _CHECKS.get(key)) and not check[0](value):
            raise invalid(name, "options", f"its {key} must be {check[1]}, not {mask(reprlib.repr(value))}")


def check_stored_options(name: str, arguments: str) -> None:
    """For a job that an earlier release has stored unchecked. A node asks before each of its ticks."""
    if not arguments or arguments.endswith(",{}]"):
        return
    try:
        options = plain_call(arguments).options
        if any(isinstance(options.get(key), dict) for key in _CHECKS.keys() - {"retry_policy"}):
            options = decode_call(arguments).options  # Such as a datetime, in kombu's form.
    except (ValueError, TypeError):  # Making the message fails too, and history then says why.
        return
    check_celery_options(name, options)
