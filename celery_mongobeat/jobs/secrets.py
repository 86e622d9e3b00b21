"""Hides the values of a run's secret arguments in text about that run."""

import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self
from urllib.parse import quote, quote_plus

_SECRET_NAME = re.compile(
    r"pass(word|wd|phrase|code)|secret|token|credential|authorization|signature|cookie"
    r"|(api|access|private|signing|license|encryption|auth)_?key|(^|_)(key|pass|pwd|pin|auth|dsn|jwt|otp)($|_)"
)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]")
_SHORTEST = 4  # Hiding a shorter value would garble the text, and would keep little secret.
_MAX_DEPTH = 6
_MAX_VALUES = 10_000


class SecretArguments:
    """It looks at the arguments only when it is asked, which is when a run has failed."""

    def __init__(
        self, args: object = (), kwargs: object = None, function: Callable[..., Any] | None = None
    ) -> None:
        """`function` gives the positional arguments their names."""
        self._args, self._kwargs, self._function = args, kwargs, function
        self._spellings: list[str] | None = None

    @classmethod
    def of_task(cls, task: Any, args: object, kwargs: object) -> Self:
        """`task` is None if the app does not know it."""
        return cls(args, kwargs, getattr(task, "run", None))

    def hide(self, text: str) -> str:
        if self._spellings is None:
            values = _secret_values(self._named(), is_secret=False, depth=0)
            found = {
                each
                for value, _ in zip(values, range(_MAX_VALUES), strict=False)
                for each in _spellings(value)
            }
            self._spellings = sorted(found, key=len, reverse=True)  # One may be a part of another.
        for spelling in self._spellings:
            text = text.replace(spelling, "**")
        return text

    def _named(self) -> list[object]:
        args = self._args if isinstance(self._args, Sequence) else ()
        named: dict[str, object] = {}
        if self._function is not None:
            with suppress(TypeError, ValueError):  # It has no signature, or the arguments do not fit.
                named = dict(inspect.signature(self._function).bind_partial(*args).arguments)
        return [self._kwargs, named or args]


def _secret_values(value: object, *, is_secret: bool, depth: int) -> Iterator[str]:
    if depth > _MAX_DEPTH:
        return
    if isinstance(value, Mapping):
        for key, each in value.items():
            has_secret_name = bool(_SECRET_NAME.search(_WORD_BREAK.sub("_", str(key)[:200]).lower()))
            yield from _secret_values(each, is_secret=is_secret or has_secret_name, depth=depth + 1)
    elif isinstance(value, list | tuple | set):
        for each in value:
            yield from _secret_values(each, is_secret=is_secret, depth=depth + 1)
    elif is_secret and value is not None and not isinstance(value, bool):
        yield value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _spellings(value: str) -> set[str]:
    """As it is, and as a `repr`, JSON or a URL would quote it. Of "Bearer abc", an error may quote a part."""
    parts = {value, value.strip(), value.removeprefix("Bearer ").removeprefix("Basic ")}
    return {
        spelling
        for part in parts
        if len(part) >= _SHORTEST
        for raw in [part.encode(errors="replace")]
        for spelling in (
            part,
            repr(part)[1:-1],
            json.dumps(part)[1:-1],
            quote(raw),
            quote(raw, ""),
            quote_plus(raw),
        )
    }
