"""Settings that win over the app's, the environment's and a caller's own, in the whole process.

`celery mongobeat dev` and the fixture `mongobeat_client` keep every client on their private server this way.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_current: Mapping[str, Any] = {}


def current() -> Mapping[str, Any]:
    """By field of `Settings`. It is the same object for as long as the values stay in force."""
    return _current


@contextmanager
def forcing(**values: Any) -> Iterator[None]:
    global _current
    outer, _current = _current, values
    try:
        yield
    finally:
        _current = outer
