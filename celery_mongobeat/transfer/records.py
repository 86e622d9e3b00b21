"""Cuts a file into the JSON of each job, in bounded memory: JSON Lines, an array, or indented objects."""

import io
import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

from ..errors import InvalidJob
from ..jobs.arguments import MAX_CALL_BYTES

MAX_RECORD = 4 * MAX_CALL_BYTES

#: Where it is in the file, and its text. Of one that is over `MAX_RECORD`, only the start.
Record = tuple[str, str]

_TOKEN = re.compile(r'\\.|[][{}",\n]', re.DOTALL)
_BLANK = " \t\n\ufeff"  # Files that were joined have a byte order mark in the middle.
_OTHER_FILES = {
    b"\x1f\x8b": "is compressed with gzip: unpack it, as in `gunzip -c FILE | celery mongobeat import -`",
    b"BZh": "is compressed with bzip2: unpack it first",
    b"\xfd7zXZ": "is compressed with xz: unpack it first",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd: unpack it first",
    b"PK\x03\x04": "is a zip archive or a spreadsheet: give a file of JSON, as `export` writes it",
}


def read_records(file: io.BufferedReader) -> Iterator[Record]:
    """Raises `InvalidJob` for a fault of the file as a whole."""
    start = file.peek(8)
    for magic, problem in _OTHER_FILES.items():
        if start.startswith(magic):
            raise InvalidJob(f"the file {problem}")
    pieces = _pieces(io.TextIOWrapper(file, json.detect_encoding(start), errors="replace"))
    line = 1
    for piece in pieces:
        first = piece.strip(_BLANK)
        if first.startswith(("[", "{")) or len(piece) > MAX_RECORD:
            is_spread = first.startswith("[") or first == "{"
            yield from (_values if is_spread else _lines)(chain([piece], pieces), line)
            return
        if first:  # Such as a comment, which must not decide how the rest is read.
            yield f"line {line}", first
        line += 1


def _pieces(text: TextIO) -> Iterator[str]:
    """Lines, and the parts of those that are too long. No piece ends in the middle of an escape."""
    while piece := text.readline(MAX_RECORD + 1):
        backslashes = len(piece) - len(piece.rstrip("\\"))
        yield piece + text.read(backslashes % 2)


def _lines(pieces: Iterator[str], first_line: int) -> Iterator[Record]:
    for line, piece in enumerate(pieces, first_line):
        if text := piece if len(piece) > MAX_RECORD else piece.strip().lstrip(_BLANK):
            yield f"line {line}", text
        while not piece.endswith("\n"):
            piece = next(pieces, "\n")


def _values(pieces: Iterator[str], first_line: int) -> Iterator[Record]:
    splitter = _Splitter()
    line = first_line
    for piece in pieces:
        yield from splitter.feed(piece, line)
        line += piece.endswith("\n")
    yield from splitter.cut()
    if splitter.is_in_array:
        raise InvalidJob("the file ends before its array does, so jobs may be missing: see that it is whole")


class _Splitter:
    """Follows only brackets and quotes, so that a mistake inside one value costs no other."""

    def __init__(self) -> None:
        self.is_in_array = self._is_in_string = False
        self._depth = self._count = self._line = self._size = 0
        self._parts: list[str] = []

    def feed(self, piece: str, line: int) -> Iterator[Record]:
        start = 0
        for match in _TOKEN.finditer(piece):
            token = match[0]
            if self._is_in_string:
                self._is_in_string = token not in ('"', "\n")
            elif token == '"':
                self._is_in_string = True
            elif self._depth == 0 and token in (",", "\n", "]", "" if self.is_in_array else "["):
                self._keep(piece[start : match.start()], line)
                yield from self.cut()
                start = match.end()
                self.is_in_array = token == "[" or (self.is_in_array and token != "]")
            elif token in ("{", "["):
                self._depth += 1
            elif token in ("}", "]") and self._depth:
                self._depth -= 1
        self._keep(piece[start:], line)

    def cut(self) -> Iterator[Record]:
        if self._parts:
            self._count += 1
            yield f"item {self._count}, line {self._line}", "".join(self._parts)
        self._parts, self._size = [], 0

    def _keep(self, text: str, line: int) -> None:
        if not self._parts:
            text, self._line = text.lstrip(_BLANK), line
        if text and self._size <= MAX_RECORD:
            self._parts.append(text)
            self._size += len(text)
