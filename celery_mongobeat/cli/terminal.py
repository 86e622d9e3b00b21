"""Tables and paragraphs that fit the terminal. All text is escaped here, before it is measured."""

import shutil
import textwrap
import unicodedata
from collections.abc import Sequence

import click

from ..text import printable
from .common import emit

GAP = 2
_NARROWEST = 60
_FILLER = "\0"  # Escaped text never has one.
_COLORS = {
    **dict.fromkeys(("error", "aborted", "lost", "unconfirmed", "missed", "overdue", "invalid"), "red"),
    **dict.fromkeys(("paused", "orphaned", "skipped"), "yellow"),
    **dict.fromkeys(("ok", "running"), "green"),
}

Cells = Sequence[str]


def screen_width() -> int:
    return max(shutil.get_terminal_size().columns, _NARROWEST)


def width(text: str) -> int:
    return sum(map(_columns, printable(text)))


def widths(rows: Sequence[Cells]) -> list[int]:
    """What each column needs."""
    return [max(map(width, column)) for column in zip(*rows, strict=True)]


def spare(sizes: Sequence[int]) -> int:
    """What such columns leave of the screen. It is negative if they do not fit."""
    return screen_width() - sum(sizes) - GAP * (len(sizes) - 1)


def cut(text: str, room: int) -> str:
    text = printable(text)
    return text if width(text) <= room else _narrowed(_widened(text)[: room - 1]).rstrip() + "…"


def wrap(text: str, room: int) -> list[str]:
    wide = _widened(printable(text))
    # A break between a filler and its character makes the next line one column longer.
    lines = textwrap.wrap(wide, room - (_FILLER in wide), break_on_hyphens=False)
    return [_narrowed(line) for line in lines] or [""]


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
    shown = [cut(cell, size) for cell, size in zip(cells, sizes, strict=True)]
    shown = [cell + " " * (size - width(cell)) for cell, size in zip(shown, sizes, strict=True)]
    for index in colored:
        if color := _COLORS.get(cells[index].partition(" ")[0]):
            text = shown[index].rstrip()
            shown[index] = click.style(text, fg=color) + shown[index][len(text) :]
    emit((" " * GAP).join(shown).rstrip())


def _columns(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def _widened(text: str) -> str:
    """With a filler before each wide character, so that no piece of it is wider than it is long."""
    return "".join(_FILLER * (_columns(character) - 1) + character for character in text)


def _narrowed(text: str) -> str:
    return text.replace(_FILLER, "")
