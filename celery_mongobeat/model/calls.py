"""What a job's task is called with, and the JSON in which a stored job keeps that."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kombu.utils import json

from .jobs import invalid

MAX_CALL_BYTES = 256 * 1024
MAX_NESTING = 32


class Call(NamedTuple):
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    options: Mapping[str, Any]


def encode_call(name: str, args: object, kwargs: object, options: Mapping[str, Any]) -> str:
    """Refuses whatever would not come back as it went in, apart from tuples, which become lists."""
    args, kwargs = () if args is None else args, {} if kwargs is None else kwargs
    if not isinstance(args, list | tuple):
        raise invalid(name, "args", f"use a list or a tuple, not {type(args).__name__}")
    if not isinstance(kwargs, Mapping):
        raise invalid(name, "kwargs", f"use a dict, not {type(kwargs).__name__}")
    parts = []
    for field, value in (("args", args), ("kwargs", dict(kwargs)), ("options", dict(options))):
        try:
            _check_shape(value)
            parts.append(json.dumps(value) if value else "[]" if field == "args" else "{}")
        except (TypeError, ValueError) as error:
            raise invalid(name, field, f"cannot be stored as JSON: {error}") from None
    text = f"[{','.join(parts)}]"
    if len(text) > MAX_CALL_BYTES:
        raise invalid(name, "args", f"the arguments are over {MAX_CALL_BYTES} bytes: pass an id instead")
    return text


def decode_call(text: str) -> Call:
    return Call(*json.loads(text))


def same_call(one: str | None, other: str | None) -> bool:
    """Whether two stored calls differ in the order of their keys at most."""
    if one is None or other is None or one == other:
        return one == other
    return bool(json.dumps(json.loads(one), sort_keys=True) == json.dumps(json.loads(other), sort_keys=True))


def _check_shape(value: object) -> None:
    level, seen = [value], 0
    for _ in range(MAX_NESTING + 1):
        deeper: list[object] = []
        for item in level:
            if isinstance(item, dict):
                if not all(isinstance(key, str) for key in item):
                    raise ValueError("the keys of a dict must be strings")
                if item.keys() == {"__type__", "__value__"}:
                    raise ValueError("kombu reserves a dict of just __type__ and __value__")
                deeper.extend(item.values())
            elif isinstance(item, list | tuple):
                deeper.extend(item)
            if seen + len(deeper) > MAX_CALL_BYTES:
                raise ValueError(f"it is over {MAX_CALL_BYTES} bytes: pass an id instead")
        if not deeper:
            return
        level, seen = deeper, seen + len(deeper)
    raise ValueError(f"it is nested more than {MAX_NESTING} deep")
