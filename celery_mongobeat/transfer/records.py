"""Cuts a file into the JSON of each job. JSON Lines streams. An array, or indented objects, is read whole."""

import io
import json
import re
from collections.abc import Iterator
from typing import TextIO

from ..errors import InvalidJob
from ..jobs.arguments import MAX_CALL_BYTES

#: Both in characters: of one job, and of a file that is not JSON Lines.
MAX_RECORD = 4 * MAX_CALL_BYTES
MAX_DOCUMENT = 32 * 1024 * 1024

#: Where it is in the file, and its text. Of a line that is over `MAX_RECORD`, only the start.
Record = tuple[str, str]

_BLANK = " \t\n\ufeff"  # Files that were joined have a byte order mark in the middle.
_BETWEEN_VALUES = re.compile(f"[{_BLANK},]*")
_BINARY = re.compile(r"[\x00-\x08\x0e-\x1f]")
_DECODER = json.JSONDecoder()


def read_records(file: io.BufferedReader) -> Iterator[Record]:
    """Raises `InvalidJob` for a fault that keeps the rest of the file from being read."""
    text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors="replace")
    number, has_begun = 0, False
    while line := text.readline(MAX_RECORD + 1):
        number, content = number + 1, line.strip().lstrip(_BLANK)
        if not has_begun:  # A line that is no JSON, such as a comment, does not decide how the rest is read.
            if content.startswith("[") or content == "{":
                yield from _values(line + text.read(MAX_DOCUMENT + 1), number)
                return
            has_begun = content.startswith("{")
            if not has_begun and _BINARY.search(content):
                raise InvalidJob(
                    "the file is not text: give a file of JSON, and unpack one that is compressed"
                )
        if len(line) > MAX_RECORD:
            yield f"line {number}", line
            _skip_rest_of(line, text)
        elif content:
            yield f"line {number}", content


def _skip_rest_of(line: str, text: TextIO) -> None:
    while line and not line.endswith("\n"):
        line = text.readline(MAX_RECORD)


def _values(document: str, first_line: int) -> Iterator[Record]:
    """The items of arrays, and the values that stand outside any."""
    if len(document) > MAX_DOCUMENT:
        raise InvalidJob(
            f"the file is over {MAX_DOCUMENT:,} characters, and only JSON Lines may be: "
            "put one job on each line, as `jq -c '.[]'` does for an array"
        )
    end, count, is_in_array = 0, 0, False
    line, counted_to = first_line, 0
    while (start := _next_value(document, end)) < len(document):
        if document[start] == ("]" if is_in_array else "["):
            end, is_in_array = start + 1, not is_in_array
            continue
        count, line, counted_to = count + 1, line + document.count("\n", counted_to, start), start
        place = f"item {count}, line {line}"
        try:
            end = _DECODER.raw_decode(document, start)[1]
        except (ValueError, RecursionError) as error:
            raise InvalidJob(
                f"{place}: {_cause(error, first_line)}, so no job from there on was read"
            ) from None
        yield place, document[start:end]
    if is_in_array:
        raise InvalidJob("the file ends before its array does, so jobs may be missing: see that it is whole")


def _next_value(document: str, position: int) -> int:
    between = _BETWEEN_VALUES.match(document, position)
    return between.end() if between else position


def _cause(error: Exception, first_line: int) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"it is not JSON ({error.msg}: line {first_line + error.lineno - 1}, column {error.colno})"
    return "it is nested too deeply" if isinstance(error, RecursionError) else f"it cannot be read ({error})"
