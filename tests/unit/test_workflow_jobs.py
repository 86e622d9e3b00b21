"""A job's task in each form that Python code may give, and the secrets among its arguments."""

import pytest
from celery import chord, group, signature
from celery.app.task import Context

from celery_mongobeat import InvalidJob
from celery_mongobeat.control.registration import read_registration
from celery_mongobeat.jobs.arguments import decode_call
from celery_mongobeat.jobs.secrets import SecretArguments
from celery_mongobeat.jobs.workflows import steps_of
from celery_mongobeat.states import Overlap, SendStatus
from celery_mongobeat.text import MAX_ERROR, describe
from celery_mongobeat.ticks.headers import read_tick_headers, write_tick_headers
from celery_mongobeat.ticks.rows import Row
from celery_mongobeat.ticks.sends import Send
from celery_mongobeat.web.editable import Editable


def stored(task, **fields):
    job = read_registration({"name": "job", "task": task, "schedule": "1h", **fields}, "UTC")
    return job.definition, decode_call(job.arguments)


def test_a_signature_is_its_name_with_arguments():
    definition, call = stored(signature("build", [2], {"a": 1}, queue="q"), args=[1], kwargs={"b": 2})
    assert (definition.task, definition.format, call) == (
        "build",
        1,
        ([1, 2], {"a": 1, "b": 2}, {"queue": "q"}),
    )


@pytest.mark.parametrize(
    ("workflow", "task", "format_"),
    [
        (lambda a, b, c: a | b | c, "celery.chain", 3),
        (lambda a, b, c: group(each for each in (a, b, c)), "celery.group", 3),
        (lambda a, b, c: chord([a, b], c), "celery.chord", 1),
    ],
)
def test_a_workflow_is_stored_as_json_without_ids(workflow, task, format_):
    definition, call = stored(workflow(*(signature(name, task_id="fixed") for name in "abc")))
    assert (definition.task, definition.format) == (task, format_)
    assert [(step["task"], step["options"]) for step in steps_of(task, call.kwargs)] == [
        (n, {}) for n in "abc"
    ]
    assert stored(task, kwargs=call.kwargs) == (definition, call)  # As an export brings it back.
    assert Editable(["*"]).refusal_of_task(task)


@pytest.mark.parametrize(
    ("task", "fields", "words"),
    [
        (group([]), {}, "no steps"),
        (chord([signature("a")]), {}, "no body"),
        ("celery.chain", {}, "no task by itself"),
        (group(signature("a"), signature("b")), {"args": [1]}, "give them to its steps"),
        (signature("a", immutable=True), {"args": [1]}, "immutable"),
    ],
)
def test_what_could_never_run_is_refused(task, fields, words):
    with pytest.raises(InvalidJob, match=words):
        stored(task, **fields)


def test_secret_arguments_are_hidden_however_an_error_spells_them():
    def pull(shop, api_key, **more): ...

    more = {"headers": {"Authorization": "Bearer abc123"}, "dbPassword": "it's p/w", "monkey": "george"}
    hide = SecretArguments(["acme", "k-4711"], more, pull).hide
    assert hide("acme k-4711 abc123 it%27s%20p%2Fw it's p/w george") == "acme ** ** ** ** george"
    assert "k-" not in describe(OSError("x" * (MAX_ERROR - 13) + "k-4711" + "y" * 9), hide)


def test_the_last_release_does_not_see_the_overlap_of_a_workflow_whose_row_it_cannot_lease():
    definition, _ = stored(signature("a") | signature("b"), overlap="skip")
    send = Send("1", SendStatus.PENDING, 1, 1, overlap=Overlap.SKIP)
    headers = write_tick_headers("default", Row("job", definition=definition), send, "run")
    assert "mongobeat_overlap" not in headers
    assert read_tick_headers(Context(id="run", **headers)).overlap == "skip"
