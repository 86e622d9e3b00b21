"""What an edit makes of a row. `editor.py` writes it."""

from collections.abc import Callable
from typing import NamedTuple

from ..ticks.rows import Row


class Change(NamedTuple):
    row: Row
    #: What history says of it, if the row differs from the one that the edit was given.
    event: str | None = None
    detail: str | None = None


#: Takes a row and the time. It may be called several times, and refuses by raising a `MongobeatError`.
Edit = Callable[[Row, int], Change]
