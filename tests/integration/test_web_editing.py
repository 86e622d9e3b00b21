"""`PUT`, `PATCH` and `DELETE`, and the list of tasks that they may touch."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from celery import Celery, chain, signature
from pymongo import MongoClient
from werkzeug.test import Client as Browser

from celery_mongobeat import Client
from celery_mongobeat.web import create_app

JOB = {"task": "shop.report", "schedule": "0 8 * * *"}
OTHER = {"task": "admin.wipe", "args": [], "kwargs": {}, "options": {}}
NAMING_OPTIONS = [
    *({key: OTHER} for key in ("link", "link_error", "chord", "callbacks", "errbacks", "anything")),
    *({key: [OTHER]} for key in ("link", "chain")),
    *({key: "admin.wipe"} for key in ("link", "shadow", "route_name", "task_type", "task", "name")),
    *({"headers": {key: "admin.wipe"}} for key in ("task", "Task", "shadow", "errbacks", "chord", "chain")),
    {"headers": {"deep": [{"in": OTHER}]}},
    {"queue": OTHER},
    {"stamped_headers": ["x"], "x": 1},
]
RESHAPING_OPTIONS = [
    {"content_type": "application/json"},
    {"application_headers": {"a": 1}},
    {"headers": {"compression": "x"}},
    {"headers": {"mongobeat_job": "other"}},
]


def open_web(url, editable_tasks=("shop.*", "celery.*")):
    app = Celery(set_as_current=False)
    app.conf.mongobeat_editable_tasks = editable_tasks
    return Browser(create_app(app, url=url, authorize=lambda request: ("ann", "admin")))


@pytest.fixture
def web(mongo_url):
    return open_web(mongo_url)


def codes(web, name, **how):
    path = f"/api/cron/{name}"
    answers = (
        web.put(path, json=JOB, **how),
        web.patch(path, json={"jitter": "5s"}, **how),
        web.delete(path, **how),
    )
    return [answer.status_code for answer in answers]


def test_job_is_created_changed_replaced_and_removed(web, client):
    when = {"__type__": "datetime", "__value__": "2030-01-01T00:00:00+00:00"}
    options = {"queue": "mail", "headers": {"tenant": "7"}}
    body = JOB | {"args": [2**70, when], "options": options, "timezone": "asia/tokyo", "maxRuns": 3}
    created = web.put("/api/cron/a/b", json=body)
    job = client.job("a/b")
    assert (created.status_code, created.headers["ETag"]) == (201, f'"{job.version}"')
    assert (job.args, job.options) == ([2**70, datetime(2030, 1, 1, tzinfo=UTC)], options)
    assert (job.timezone, job.max_runs, "args" in created.json) == ("Asia/Tokyo", 3, False)
    assert web.put("/api/cron/a/b", json=body | {"name": "a/b"}).status_code == 200

    assert web.patch("/api/cron/a/b", json={"schedule": "5m", "max_runs": None}).json["schedule"] == "5m"
    assert (client.job("a/b").args, client.job("a/b").max_runs) == (job.args, None)
    assert web.put("/api/cron/a/b", json=JOB | {"replace": False}).status_code == 409
    assert web.put("/api/cron/a/b", json=JOB).status_code == 200
    assert (client.job("a/b").args, client.job("a/b").timezone) == ([], "Asia/Tokyo")

    assert web.delete("/api/cron/a/b").json == {"ok": True}
    assert [(entry.status, entry.by) for entry in client.history("a/b")] == [
        (status, "ann") for status in ("unregistered", "changed", "changed", "registered")
    ]
    assert web.delete("/api/cron/a/b").status_code == web.patch("/api/cron/a/b", json={}).status_code == 404
    assert web.put("/api/cron/a/b", json=JOB).status_code == 201


def test_nothing_is_editable_by_default(mongo_url, client):
    job = client.register("a", **JOB)
    assert codes(open_web(mongo_url, None), "a") == codes(open_web(mongo_url, None), "new") == [403] * 3
    assert list(client.jobs()) == [job]


def test_task_must_be_listed_before_and_after(web, client):
    jobs = [client.register("ours", **JOB), client.register("theirs", "admin.wipe", "@yearly")]
    assert codes(web, "theirs") == [403] * 3
    assert web.get("/_data/form?name=theirs").status_code == 403
    assert web.get("/_data/job?name=theirs").json["arguments"] is None
    for task in (
        "admin.wipe",
        "SHOP.report",
        " shop.report",
        "xshop.report",
        "celery.starmap",
        "celery.chain",
    ):
        assert web.put("/api/cron/new", json=JOB | {"task": task}).status_code == 403
        assert web.patch("/api/cron/ours", json={"task": task}).status_code == 403
    assert [job.version for job in client.jobs()] == [job.version for job in jobs]


def test_no_option_may_name_another_task(web, client):
    version = client.register("ours", **JOB).version
    for options in NAMING_OPTIONS + RESHAPING_OPTIONS:
        assert web.put("/api/cron/new", json=JOB | {"options": options}).status_code == 403, options
        assert web.patch("/api/cron/ours", json={"Options": options}).status_code == 403, options
    assert [job.version for job in client.jobs()] == [version]
    # Its arguments and its schedule would steer the other task. The client refuses such a queue.
    for options in (each for each in NAMING_OPTIONS if "queue" not in each):
        client.register("linked", **JOB, options=options, replace=True)
        assert codes(web, "linked") == [403] * 3, options


@pytest.mark.parametrize("method", ["PUT", "PATCH", "DELETE", "create"])
def test_task_that_changes_between_check_and_write_is_judged_again(web, client, monkeypatch, method):
    if method != "create":
        client.register("a", **JOB)
    call = {"PATCH": "update", "DELETE": "unregister"}.get(method, "register")
    write = getattr(Client, call)

    def write_too_late(*args, **options):
        monkeypatch.undo()
        client.register("a", "admin.wipe", "@yearly", replace=True)
        return write(*args, **options)

    monkeypatch.setattr(Client, call, write_too_late)
    assert web.open("/api/cron/a", method=method.replace("create", "PUT"), json=JOB).status_code == 403
    assert client.job("a").task == "admin.wipe"


def test_stale_version_is_a_412_and_of_two_editors_one_wins(web, client):
    client.register("a", **JOB)
    tag = web.get("/api/cron/a").headers["ETag"]
    client.pause("a")  # No change of the definition.

    def save(minutes):
        return web.patch(
            "/api/cron/a", json={"schedule": f"{minutes}m"}, headers={"If-Match": tag}
        ).status_code

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(save, range(1, 7)))
    assert sorted(answers) == [200] + [412] * 5
    for stale in (tag, "", "nonsense"):
        assert codes(web, "a", headers={"If-Match": stale}) == [412] * 3
    assert codes(web, "gone", headers={"If-Match": "*"}) == [412] * 3
    assert web.put("/api/cron/a", json=JOB, headers={"If-None-Match": "*"}).status_code == 412
    job = client.job("a")
    assert job.schedule == f"{answers.index(200) + 1}m"
    for good in (job.version, f'W/"{job.version}"', f'"x", "{job.version}"', "*"):
        assert web.patch("/api/cron/a", json={}, headers={"If-Match": good}).status_code == 200


def test_option_that_only_code_may_set_stays_as_it_is_and_blocks_no_edit(web, client):
    policy = {"retry_policy": {"max_retries": 3}}
    client.register("a", "shop.task", "@daily", options=policy)
    for options, kept in (
        (policy | {"queue": "x"}, {"queue": "x"}),
        ({"priority": 1}, {"priority": 1}),
        (None, {}),
    ):
        assert web.patch("/api/cron/a", json={"options": options}).status_code == 200
        assert client.job("a").options == policy | kept
    refusal = web.patch("/api/cron/a", json={"options": {"retry_policy": {"max_retries": 9}}})
    assert (refusal.status_code, refusal.json["field"]) == (403, "options")


def test_workflow_is_neither_created_nor_edited(web, client):
    steps = chain(signature("shop.build"), signature("shop.mail"))
    client.register("flow", steps, "@daily")
    assert web.patch("/api/cron/flow", json={"description": "x"}).status_code == 403
    assert web.get("/_data/form?name=flow").status_code == 403
    for job, code in (({"task": steps}, 400), ({"task": "celery.chain", "kwargs": steps.kwargs}, 403)):
        answer = web.put("/api/cron/new", data=json.dumps(job | {"schedule": "@daily"}))
        assert (answer.status_code, answer.json["field"]) == (code, "task")


def test_bad_definition_is_a_400_that_names_the_field(web, client):
    version = client.register("a", **JOB).version
    for field, value in [
        ("schedule", "61 * * * *"),
        ("schedule", {"a": 1}),
        ("task", ["shop.report"]),
        ("task", None),
        ("timezone", "Mars/Olympus"),
        ("args", "x"),
        ("args", ["x" * 300_000]),
        ("kwargs", {"a": {"__type__": "pickle", "__value__": ""}}),
        ("kwargs", {"a": {"__type__": "decimal", "__value__": "x"}}),
        ("options", [["link", "x"]]),
        ("link", OTHER),
        ("if_version", "x"),
    ]:
        for send in (web.put, web.patch):
            response = send("/api/cron/a", json=JOB | {field: value})
            assert (response.status_code, response.json["field"]) == (400, field)
    assert web.put("/api/cron/a", json=JOB | {"name": "b"}).status_code == 400
    assert [job.version for job in client.jobs()] == [version]


def test_declared_job_is_not_changed(web, client, mongo_url):
    client.register("a", **JOB)
    with MongoClient(mongo_url) as mongo:
        declared = {"$set": {"source": "declared", "roster": "gone"}, "$unset": {"call": 1}}
        mongo.get_default_database().cron_lock.update_one({"_id": "default:a"}, declared)
    assert "declared in beat_schedule" in web.patch("/api/cron/a", json={}).json["error"]
    assert codes(web, "a") == [409, 409, 200]  # No node declares it any more, so it may go.
