"""Runs the examples of the reference pages in this process, against a real MongoDB."""

import doctest
import re

import pytest
from celery import Celery

from celery_mongobeat import Client
from celery_mongobeat.jobs.declared import read_schedule
from tests.command_line import mongobeat, prose
from tests.manual_pages import blocks, read


def run_session(text, scope):
    session = doctest.DocTestParser().get_doctest(text, scope, "example", None, 0)
    assert doctest.DocTestRunner().run(session, clear_globs=False).failed == 0
    scope.update(session.globs)


@pytest.mark.parametrize(
    "page",
    ["alerts", "current-tick", "job-options", "overlap", "pools", "time-limits", "waiting", "workflows"],
)
def test_the_examples_define_valid_jobs(page, mongo_url):
    """These pages take an `app`, and a client called `jobs`, for granted."""
    app = Celery("shop", set_as_current=False)
    with Client(app, url=mongo_url) as jobs:
        scope = {"app": app, "jobs": jobs}
        for block in blocks(read(f"docs/{page}.md")):
            if block.language == "python":
                exec(block.text, scope)
            elif block.language == "pycon":
                run_session(block.text, scope)
        declared = read_schedule(app.conf.beat_schedule, "UTC", guarded=True)
        assert {job.error for job in (*declared.values(), *jobs.jobs())} == {None}


@pytest.mark.parametrize("page", ["client", "schedules"])
def test_the_sessions_print_what_they_show(page, mongo_url):
    text = read(f"docs/{page}.md").replace("mongodb://localhost/shop", mongo_url)
    sessions = [block.text for block in blocks(text) if block.language == "pycon"]
    assert sessions
    scope = {}
    try:
        run_session("\n".join(sessions), scope)
    finally:
        if "jobs" in scope:
            scope["jobs"].close()


def test_the_commands_print_what_they_show(mongo_url):
    """An ellipsis stands for anything."""
    text = "".join(block.text for block in blocks(read("docs/commands.md")) if block.language == "console")
    examples = text.split("$ celery mongobeat ")[1:]
    assert examples
    for example in examples:
        command, _, shown = example.partition("\n")
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("…"))
        printed = prose(mongobeat(command, url=mongo_url))
        assert re.fullmatch(pattern, printed), printed
