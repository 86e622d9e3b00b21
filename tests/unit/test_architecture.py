"""The page on the architecture stays true to the code."""

import re

from celery_mongobeat.states import RunStatus, SendStatus
from celery_mongobeat.ticks.schema import ROW
from harness.binaries import ROOT

PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
PACKAGE = ROOT / "celery_mongobeat"


def test_every_file_and_folder_that_the_page_names_exists():
    paths = re.findall(r"`([a-z_/]+(?:\.py|/))`", PAGE.replace("celery_mongobeat/", ""))
    assert len(paths) > 20
    assert [path for path in paths if not (PACKAGE / path).exists()] == []


def test_diagrams_have_every_state():
    of_sends, of_runs = (set(re.findall(r"--> (\w+)", each)) for each in PAGE.split("stateDiagram")[1:])
    assert of_sends == {*SendStatus, "owned", "back", "doubt"} - {SendStatus.PENDING}
    assert of_runs == set(RunStatus)


def test_example_row_has_only_keys_that_are_stored():
    example = re.sub(
        r"\[\{.*?\}\]|\{[^{}\n]*\}|\".*?\"|//.*?\n",
        "",
        PAGE.split("```js")[1].split("```")[0],
        flags=re.DOTALL,
    )
    keys = set(re.findall(r"(\w+):", example))
    assert keys - set(ROW.keys) == {"_id", "ns", "v", "check", "runCount"}
