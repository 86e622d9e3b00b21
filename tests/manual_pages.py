"""Reads the manual's Markdown: its pages, headings, links and blocks of code."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]

_BLOCK = r"^ *```(\w*)\n(.*?)^ *```$"
_HEADING = r"^#+ ([^\n]+)$"


class Block(NamedTuple):
    heading: str
    language: str
    text: str


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(markdown):
    found, heading = [], ""
    for match in re.finditer(f"{_BLOCK}|{_HEADING}", markdown, re.M | re.S):
        if match[3]:
            heading = match[3]
        else:
            found.append(Block(heading, match[1], textwrap.dedent(match[2])))
    return found


def prose(markdown):
    return re.sub(_BLOCK, "", markdown, flags=re.M | re.S)


def code_spans(markdown):
    return re.findall(r"`([^`]+)`", prose(markdown))


def links(markdown):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", prose(markdown)))


def anchors(markdown):
    """As GitHub makes them."""
    headings = re.findall(_HEADING, prose(markdown), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
