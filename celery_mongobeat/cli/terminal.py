"""Tables and paragraphs that fit the terminal. All text is escaped here, before it is measured."""

import shutil
from collections.abc import Sequence

import click
import wcwidth

from ..text import printable
from .common import emit

GAP = 2
_NARROWEST = 60
_COLORS = {
    **dict.fromkeys(("error", "aborted", "lost", "unconfirmed", "missed", "overdue", "invalid"), "red"),
    **dict.fromkeys(("paused", "orphaned", "skipped"), "yellow"),
    **dict.fromkeys(("ok", "running"), "green"),
}

Cells = Sequence[str]


def screen_width() -> int:
    return max(shutil.get_terminal_size().columns, _NARROWEST)


def width(text: str) -> int:
    return wcwidth.width(printable(text))


def widths(rows: Sequence[Cells]) -> list[int]:
    """What each column needs."""
    return [max(map(width, column)) for column in zip(*rows, strict=True)]


def spare(sizes: Sequence[int]) -> int:
    """What such columns leave of the screen. It is negative if they do not fit."""
    return screen_width() - sum(sizes) - GAP * (len(sizes) - 1)


def cut(text: str, room: int) -> str:
    text = printable(text)
    return text if width(text) <= room else wcwidth.clip(text, 0, room - 1).rstrip() + "…"


def wrap(text: str, room: int) -> list[str]:
    return wcwidth.wrap(printable(text), room, break_on_hyphens=False) or [""]


def table(rows: Sequence[Cells], *, colored: Sequence[int] = ()) -> None:
    """The last column takes the room that is left, and wraps."""
    sizes = widths(rows)
    sizes[-1] = max(sizes[-1] + min(spare(sizes), 0), 10)
    for *cells, last in rows:
        first, *rest = wrap(last, sizes[-1])
        _line([*cells, first], sizes, colored)
        for more in rest:
            _line([*[""] * len(cells), more], sizes)


def named_table(rows: Sequence[Cells], sizes: Sequence[int], *, colored: Sequence[int] = ()) -> None:
    """The first column holds names, which other commands need whole: a long one gets its own line."""
    sizes = [max(sizes[0] + min(spare(sizes), 0), width(rows[0][0])), *sizes[1:]]
    for name, *cells in rows:
        if width(name) > sizes[0]:
            emit(printable(name))
            name = ""
        _line([name, *cells], sizes, colored)


def paragraph(text: str) -> None:
    first, *rest = wrap(text, screen_width() - GAP)
    emit(first)
    for more in rest:
        emit(" " * GAP + more)


def _line(cells: Cells, sizes: Sequence[int], colored: Sequence[int] = ()) -> None:
    """One line of a table. A `colored` cell takes the color of its first word."""
    shown = [wcwidth.ljust(cut(cell, size), size) for cell, size in zip(cells, sizes, strict=True)]
    for index in colored:
        if color := _COLORS.get(cells[index].partition(" ")[0]):
            text = shown[index].rstrip()
            shown[index] = click.style(text, fg=color) + shown[index][len(text) :]
    emit((" " * GAP).join(shown).rstrip())
