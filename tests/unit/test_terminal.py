"""Text of any script fits its columns."""

import pytest
from wcwidth import wcswidth

from celery_mongobeat.cli.terminal import cut, width, wrap


@pytest.mark.parametrize("text", ["two words " * 5, "a" + "請求" * 20, "月次 の請求書x " * 6, "e\u0301" * 30])
def test_cut_and_wrapped_text_fits(text):
    assert width(text) == wcswidth(text)
    for room in range(10, 25):
        assert wcswidth(cut(text, room)) <= room
        lines = wrap(text, room)
        assert max(map(wcswidth, lines)) <= room
        assert "".join(lines).replace(" ", "") == text.replace(" ", "")
