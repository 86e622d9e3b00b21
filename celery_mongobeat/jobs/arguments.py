"""What a job's task is called with, and the JSON in which a stored job keeps that."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from kombu.utils import json as kombu_json

from .checks import checked, invalid

MAX_CALL_BYTES = 256 * 1024
MAX_NESTING = 32

_TOO_LARGE = f"the arguments are over {MAX_CALL_BYTES} bytes: pass an id instead"
_ENCODER = kombu_json.JSONEncoder()
_DECODER = json.JSONDecoder(object_hook=kombu_json.object_hook)  # Kombu builds a new one for each message.


class TaskArguments(NamedTuple):
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    options: Mapping[str, Any]


def encode_call(name: str, args: object, kwargs: object, options: object) -> str:
    """Refuses whatever would not come back as it went in, apart from tuples, which become lists."""
    return _joined(
        name, _encode(name, "args", args), _encode(name, "kwargs", kwargs), _encode(name, "options", options)
    )


def revise_call(name: str, text: str, changes: Mapping[str, object]) -> str:
    """Replace the parts that `changes` names. The others keep their stored form, whatever types they hold."""
    if changes.keys() >= set(TaskArguments._fields):
        return encode_call(name, *(changes[part] for part in TaskArguments._fields))
    kept = checked(name, "args", plain_call, text)._asdict()
    parts = (
        _encode(name, part, changes[part]) if part in changes else json.dumps(kept[part]) for part in kept
    )
    return _joined(name, *parts)


def decode_call(text: str) -> TaskArguments:
    return TaskArguments(*_DECODER.decode(text))


def plain_call(text: str) -> TaskArguments:
    """The call with kombu's typed values left as they are stored. Raises ValueError for a damaged one."""
    with suppress(ValueError, RecursionError):
        match json.loads(text):
            case [list(args), dict(kwargs), dict(options)]:
                return TaskArguments(args, kwargs, options)
    raise ValueError("its field call is not the JSON of args, kwargs and options")


def same_call(one: str | None, other: str | None) -> bool:
    """Whether two stored calls differ in the order of their keys at most."""
    if one is None or other is None or one == other:
        return one == other
    try:
        return json.dumps(plain_call(one), sort_keys=True) == json.dumps(plain_call(other), sort_keys=True)
    except ValueError:  # So that replacing a job mends a damaged call.
        return False


def _encode(name: str, part: str, value: object) -> str:
    is_list = part == "args"
    if value is not None and not isinstance(value, list | tuple if is_list else Mapping):
        wanted = "a list or a tuple" if is_list else "a dict"
        raise invalid(name, part, f"use {wanted}, not {type(value).__name__}")
    if not value:
        return "[]" if is_list else "{}"
    try:
        if isinstance(value, Mapping) and not isinstance(value, dict):
            _spend(MAX_CALL_BYTES, len(value))
            value = dict(value)
        _measure(value, MAX_CALL_BYTES, 0)
        return str(kombu_json.dumps(value))
    except _TooLarge:
        raise invalid(name, part, _TOO_LARGE) from None
    except (TypeError, ValueError) as error:
        raise invalid(name, part, f"cannot be stored as JSON: {error}") from None


def _joined(name: str, *parts: str) -> str:
    text = f"[{','.join(parts)}]"
    if len(text) > MAX_CALL_BYTES:
        raise invalid(name, TaskArguments._fields[parts.index(max(parts, key=len))], _TOO_LARGE)
    return text


class _TooLarge(Exception):
    pass


def _measure(value: object, bytes_left: int, depth: int, *, is_encoded: bool = False) -> int:
    """Check a value's shape, and return what is left after the least that its JSON can take.

    It stops at the limit and copies nothing, since a small list can name one large string very many times.
    `is_encoded` is for what kombu has made of a type that JSON lacks, which has a nesting limit of its own.
    """
    if depth > MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep")
    if value is None or isinstance(value, float):
        return _spend(bytes_left, 3)
    if isinstance(value, int):
        return _spend(bytes_left, 1 + value.bit_length() // 4)
    if isinstance(value, str | bytes):
        return _spend(bytes_left, 2 + len(value))
    if isinstance(value, dict):
        if not is_encoded and value.keys() == {"__type__", "__value__"}:
            raise ValueError("kombu reserves a dict of just __type__ and __value__")
        for key, item in value.items():
            if not is_encoded and not isinstance(key, str):
                raise ValueError("the keys of a dict must be strings")
            bytes_left = _measure(key, bytes_left, depth, is_encoded=is_encoded)
            bytes_left = _measure(item, bytes_left, depth + 1, is_encoded=is_encoded)
    elif isinstance(value, list | tuple):
        for item in value:
            bytes_left = _measure(item, bytes_left, depth + 1, is_encoded=is_encoded)
    else:
        return _measure(_ENCODER.default(value), bytes_left, depth + 1 if is_encoded else 0, is_encoded=True)
    return _spend(bytes_left, 2)


def _spend(bytes_left: int, size: int) -> int:
    if size > bytes_left:
        raise _TooLarge
    return bytes_left - size
