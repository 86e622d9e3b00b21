"""A job's labels. Each is kept as the one text "key=value", so that a user's key is never a field's name."""

import reprlib
from collections.abc import Iterable, Mapping

MAX_LABELS = 20
MAX_KEY, MAX_VALUE = 100, 200

#: In sorted order.
Labels = tuple[str, ...]


def parse_labels(given: object) -> Labels:
    """From a dict, or from a list of "key=value" as a command line or a form gives it."""
    if not isinstance(given, Mapping | list | tuple):
        raise ValueError('use a dict of text, such as {"plan": "free"}')
    if len(given) > MAX_LABELS:
        raise ValueError(f"use up to {MAX_LABELS}, not {len(given):,}")
    found: dict[str, str] = {}
    for pair in given.items() if isinstance(given, Mapping) else map(_split, given):
        key, value = _checked(*pair)
        if found.setdefault(key, value) != value:
            raise ValueError(f"the key {key!r} has two values: keep one of them")
    return tuple(sorted(f"{key}={value}" for key, value in found.items()))


def as_dict(labels: Iterable[str]) -> dict[str, str]:
    return {key: value for key, _, value in (label.partition("=") for label in labels)}


def _split(label: object) -> tuple[str, str]:
    if not isinstance(label, str) or "=" not in label:
        raise ValueError(f"write a label as key=value, not {reprlib.repr(label)}")
    key, _, value = label.partition("=")
    return key, value


def _checked(key: object, value: object) -> tuple[str, str]:
    if not _is_line(key, MAX_KEY) or not str(key).strip() or "=" in str(key):
        raise ValueError(
            f"a key is one line of 1 to {MAX_KEY} characters, without '=', not {reprlib.repr(key)}"
        )
    if not _is_line(value, MAX_VALUE):
        wanted = f"one line of text, of up to {MAX_VALUE} characters"
        raise ValueError(f"the value of {key!r} must be {wanted}, not {reprlib.repr(value)}")
    return str(key).strip(), str(value).strip()


def _is_line(text: object, most: int) -> bool:
    return isinstance(text, str) and len(text) <= most and text.strip().isprintable()
