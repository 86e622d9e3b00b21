"""`tick_once` for a stored job, `next` for a declared one, and the manual's examples of tests and asyncio."""

import inspect
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from celery import Celery

from celery_mongobeat import JobNotFound, current_tick
from celery_mongobeat.dev.fixture import client_on_emptied
from celery_mongobeat.testing import tick_once
from tests.command_line import document, mongobeat
from tests.manual_pages import blocks, read


@pytest.fixture
def app():
    app = Celery("shop", set_as_current=False)
    app.conf.timezone = "Europe/Berlin"
    app.conf.beat_schedule = {
        "nightly": {"task": "charge", "schedule": "0 2 * * *", "exclude": ["weekends"]},
        "broken": {"task": "charge", "schedule": "61 * * * *"},
    }

    @app.task(name="charge", bind=True, shared=False)
    def charge(self, *args, **kwargs):
        return args, kwargs, current_tick(), self.request.headers["tenant"]

    return app


@pytest.fixture
def client(mongo_url):
    """What the plugin's fixture gives, on the server that the tests share."""
    with client_on_emptied(mongo_url) as client:
        yield client


def test_tick_once_runs_a_stored_job_and_writes_nothing(app, client):
    call = {"args": [Decimal("1.10")], "kwargs": {"plan": "free"}, "options": {"headers": {"tenant": "acme"}}}
    stored = client.register("charge/acme", "charge", "@daily", paused=True, **call)
    at = datetime(2030, 1, 7, tzinfo=UTC)

    args, kwargs, tick, tenant = tick_once(app, "charge/acme", at)

    assert (args, kwargs, tenant) == ((Decimal("1.10"),), {"plan": "free"}, "acme")
    assert (tick.job, tick.scheduled_at, tick.previous) == ("charge/acme", at, at.replace(day=6))
    assert client.job("charge/acme") == stored
    for typo, meant in (("nigthly", "nightly"), ("charge/acne", "charge/acme")):
        with pytest.raises(JobNotFound, match=meant):
            tick_once(app, typo)


@pytest.mark.parametrize("has_server", [False, True])
def test_next_answers_for_a_declared_job_that_no_server_knows(app, mongo_url, has_server):
    options = {"app": app, "url": mongo_url if has_server else None}
    result = mongobeat("next nightly --json --count 2 --after 2030-01-04", **options)
    assert document(result)["ticks"] == ["2030-01-04T01:00:00.000Z", "2030-01-07T01:00:00.000Z"]
    assert "as beat_schedule has it" in result.stderr
    assert "job 'broken': schedule:" in mongobeat("next broken", code=1, **options).stderr
    cause = "there is no job 'nobody'" if has_server else "mongobeat_url is not set"
    assert cause in mongobeat("next nobody", code=1, **options).stderr


def test_the_examples_of_tests_pass(mongo_url):
    source = "\n".join(block.text for block in blocks(read("docs/testing.md")))
    source = source.replace("@app.task(", "@app.task(shared=False, ")  # Or later apps would get the task.
    source = source.replace("from shop import", "#").replace(
        'Celery("shop"', 'Celery("shop", set_as_current=False'
    )
    scope = {"__name__": "shop"}
    exec(source, scope)
    examples = [value for name, value in scope.items() if name.startswith("test_")]
    assert len(examples) == 4
    for example in examples:
        if inspect.signature(example).parameters:
            with client_on_emptied(mongo_url) as client:
                example(mongobeat_client=client)
        else:
            example()


def test_the_example_of_asyncio_prints_what_it_shows(mongo_url, capsys):
    (example,) = blocks(read("docs/asyncio.md"))
    exec(example.text.replace("mongodb://localhost/shop", mongo_url), {})
    assert f"# {capsys.readouterr().out}" in example.text
