"""The manual is short, its links lead somewhere, and it names all that users can set or call."""

import re

import pytest
from celery import Celery

import celery_mongobeat
from celery_mongobeat import Client, HistoryEntry, JobOptions, settings, signals
from celery_mongobeat.cli import mongobeat
from celery_mongobeat.client.status import _NODE, _SUMMARY, _camel
from celery_mongobeat.jobs.declared import read_schedule
from tests.manual_pages import PAGES, ROOT, anchors, blocks, code_spans, links, read


def broken_links(page):
    for link in links(read(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if "://" not in link and (not target.exists() or (anchor and anchor not in anchors(read(target)))):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_anchor_exists(page):
    assert list(broken_links(page)) == []


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `lease()`\n[a](#a-lease) [b](page.md#no) [c\nd](no.md)\n```sh\n# no\n```\n")
    assert list(broken_links(page)) == ["page.md#no", "no.md"]


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(read("README.md"))}
    assert set(PAGES[1:]) <= linked


@pytest.mark.parametrize(
    ("pages", "names"),
    [
        ("settings web", settings.NAMES),
        ("job-options", JobOptions.__annotations__),
        ("commands", mongobeat.list_commands(None)),
        ("client", [name for name in dir(Client) if not name.startswith("_")]),
        ("client", [name for name in vars(celery_mongobeat.errors) if name in celery_mongobeat.__all__]),
        ("signals", signals.__all__),
        ("status", [_camel(name) for name in (*_SUMMARY, *_NODE, *HistoryEntry.__annotations__)]),
    ],
    ids=["settings", "job options", "commands", "calls", "errors", "signals", "JSON"],
)
def test_the_reference_names_everything(pages, names):
    spans = [span for page in pages.split() for span in code_spans(read(f"docs/{page}.md"))]
    named = {span.replace("(", " ").split()[0].removeprefix("mongobeat_") for span in spans}
    assert set(names)
    assert set(names) - named == set()


def test_no_documented_setting_is_called_misspelled():
    tables = (read(f"docs/{page}.md").partition("| `mongobeat_…` |")[2] for page in ("settings", "web"))
    names = [
        name for table in tables for name in re.findall(r"^\| `(\w+)`", table.partition("\n\n")[0], re.M)
    ]
    app = Celery(set_as_current=False)
    app.conf.update({f"mongobeat_{name}": "" for name in names})
    assert {"url", "status_path"} <= set(names)
    assert settings.misspelled_settings(app) == []


def test_the_example_of_schedules_has_no_invalid_entry():
    app = Celery(set_as_current=False)
    exec(blocks(read("docs/schedules.md"))[0].text, {"app": app})
    jobs = read_schedule(app.conf.beat_schedule, "UTC", guarded=False)
    assert [job.error for job in jobs.values()] == [None] * 3
