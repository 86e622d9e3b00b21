"""The HTTP routes and the metrics, on a real MongoDB."""

import re
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import quote

import jwt
import pytest
from celery import Celery
from prometheus_client.parser import text_string_to_metric_families
from pymongo import MongoClient
from werkzeug.test import Client as Browser

import celery_mongobeat as mongobeat
from celery_mongobeat.client.base import connection_of
from celery_mongobeat.client.reader import Reader
from celery_mongobeat.web import create_app, metrics, probe
from celery_mongobeat.web.paced import Paced
from harness import wait_for
from harness.binaries import ROOT
from tests.stage import Stage
from tests.watching import measured

KEY = "k" * 32
YEARLY = "0 0 1 1 *"
ODD_NAMES = [
    "two words",
    " padded ",
    "a/b",
    "/leading",
    "trailing/",
    "a//b",
    "a/pause",
    "pause",
    "..",
    "100%25 + ?#&",
    "夜間バッチ 🌙",
    "line\nbreak\n",
    "nul\0",
    '$where.{"a"}\\',
    "<b>bold</b>",
    "é" * 1000,
]


def open_web(url, role="admin", sub=None, **settings):
    app = Celery(set_as_current=False)
    app.conf.update({f"mongobeat_{name}": value for name, value in {"jwt_key": KEY, **settings}.items()})
    site, bearer = create_app(app, url=url), f"Bearer {jwt.encode({'role': role, 'sub': sub}, KEY)}"
    return Browser(lambda environ, start: site(environ | {"HTTP_AUTHORIZATION": bearer}, start))


@pytest.fixture
def web(mongo_url):
    return open_web(mongo_url)


@pytest.fixture
def run(mongo_url):
    """Runs a function under a job's lease, as a task of a worker would."""
    app = Celery(set_as_current=False)
    app.conf.mongobeat_url = mongo_url

    @app.task(shared=False)
    def task(name, body):
        with mongobeat.lease(name):
            return body()

    return lambda name, body: task.apply((name, body)).result


def register(client, names, **more):
    jobs = [{"name": name, "task": "shop.task", "schedule": YEARLY, **more} for name in names]
    assert not client.register_many(jobs).failures


def scrape(web):
    response = web.get("/metrics")
    assert response.status_code == 200
    samples = [
        sample for family in text_string_to_metric_families(response.text) for sample in family.samples
    ]
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


def test_list_is_filtered_and_paged(web, client):
    register(client, ["a1", "a2", "a3", "b1"])
    client.pause("a2")

    def page(**query):
        document = web.get("/api/cron", query_string=query).json
        return [job["name"] for job in document["jobs"]], document.get("nextAfter")

    assert page() == page(prefix="", state="", after="", limit="") == (["a1", "a2", "a3", "b1"], None)
    assert page(prefix="a", limit=2) == (["a1", "a2"], "a2")
    assert page(prefix="a", limit=2, after="a2") == (["a3"], None)
    assert page(prefix="a", limit=3) == (["a1", "a2", "a3"], None)
    assert page(state=" Paused ") == (["a2"], None)
    assert page(prefix=".*") == ([], None)


@pytest.mark.parametrize(
    "query", ["limit=0", "limit=-1", "limit=1001", "limit=x", "limit=" + "9" * 5000, "state=x"], ids=range(6)
)
def test_bad_parameter_is_a_400_that_names_it(web, query):
    response = web.get(f"/api/cron?{query}")
    assert response.status_code == 400
    assert query.partition("=")[0] in response.json["error"]


def test_odd_names_work_on_every_route(web, client):
    register(client, ODD_NAMES)
    for name in ODD_NAMES:
        path = "/api/cron/" + quote(name, safe="")
        assert web.post(f"{path}/pause").json == {"ok": True}
        assert [job.name for job in client.jobs(state="paused")] == [name]
        assert web.post(f"{path}/resume").json == {"ok": True}
        assert web.post(f"{path}/run-now").json == {"ok": True, "acquired": True}
        job = web.get(path).json
        assert (job["name"], job["state"], job["pending"][0]["trigger"]) == (name, "active", "manual")
        assert sorted(entry["status"] for entry in job["history"]) == ["paused", "resumed"]
        assert web.get("/_data/job", query_string={"name": name}).json["name"] == name
        assert name in [
            job["name"] for job in web.get("/_data/jobs", query_string={"search": name}).json["jobs"]
        ]


def test_run_now_says_locked_while_the_lease_is_held(web, client, run):
    register(client, ["export"])
    answer = run("export", lambda: web.post("/api/cron/export/run-now").json)
    assert answer == {"ok": True, "acquired": False, "reason": "locked"}
    assert client.job("export").pending == ()


def test_too_many_requests_are_a_conflict(web, client):
    register(client, ["export"])
    codes = [web.post("/api/cron/export/run-now").status_code for _ in range(17)]
    assert codes == [200] * 16 + [409]


def test_unknown_job_is_404_and_no_route_makes_one(web, client):
    register(client, ["export", "gone"])
    client.unregister("gone")
    for name in ("exprot", "gone"):
        posts = [web.post(f"/api/cron/{name}/{action}") for action in ("run-now", "pause", "resume")]
        for response in (web.get(f"/api/cron/{name}"), *posts):
            assert (response.status_code, response.json["ok"]) == (404, False)
            assert name in response.json["error"]
    job = {"name": "new", "task": "shop.task", "schedule": "1s"}
    assert web.post("/api/cron", json=job).status_code == 405
    assert web.put("/api/cron/new", json=job).status_code == 403
    assert web.post("/api/cron/export/unregister").status_code == 404
    assert web.get("/api/cron/export/pause").status_code == 404
    assert [(job.name, job.state) for job in client.jobs()] == [("export", "active")]


def test_arguments_reach_no_answer(web, client, run):
    register(
        client, ["export"], args=["s3cret"], kwargs={"key": "s3cret"}, options={"headers": {"a": "s3cret"}}
    )
    run("export", lambda: 1 / 0)
    for path in ("/api/cron", "/api/cron/export", "/_data/jobs", "/_data/job?name=export", "/_data/census"):
        assert "export" in web.get(path).text
        assert "s3cret" not in web.get(path).text


def test_outage_is_a_quick_503_and_ends_by_itself(own_mongo):
    url = own_mongo.fresh_url()
    web = open_web(url)
    assert web.get("/metrics").status_code == 200
    own_mongo.freeze()
    for method, path in [("GET", "/metrics"), ("GET", "/api/cron"), ("POST", "/api/cron/a/pause")]:
        start = time.monotonic()
        response = web.open(path, method=method)
        assert time.monotonic() - start < 8  # Five seconds are promised, and then two.
        assert (response.status_code, response.json["ok"]) == (503, False)
    own_mongo.thaw()
    wait_for(lambda: web.get("/api/cron").status_code == 200, what="an answer")


def test_slow_first_connection_is_no_outage(own_mongo):
    url = own_mongo.fresh_url()
    own_mongo.freeze()
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(open_web(url).get, "/api/cron")
        assert not wait([answer], timeout=3).done
        own_mongo.thaw()
        assert answer.result().status_code == 200


def test_probe_is_hasty_only_in_a_known_outage_and_even_then_not_for_ever(monkeypatch):
    limits, clock, needed = [], SimpleNamespace(monotonic=lambda: 1), 3
    monkeypatch.setattr(probe, "time", clock)

    def ask(seconds):
        limits.append(seconds)
        if seconds < needed:
            raise mongobeat.StoreUnavailable

    check = probe.Probe(ask).check
    check()
    check()
    needed = 7
    for _ in range(2):
        with pytest.raises(mongobeat.StoreUnavailable):
            check()
    clock.monotonic = lambda: 32
    check()
    assert limits == [10, 5, 5, 2, 10]


def test_pauses_stack_end_and_record_who_asked(mongo_url, client):
    web = open_web(mongo_url, sub="ann")
    register(client, ["a:1", "a:2", "b"])
    assert web.post("/api/cron/b/pause", json={"reason": "move", "until": "2h"}).json == {"ok": True}
    assert web.post("/api/cron/b/pause", data='{"reason": "audit"}').json == {"ok": True}
    move, audit = client.job("b").pauses
    assert (move.reason, move.by, audit.until) == ("move", "ann", None)
    assert abs(move.until - move.at - timedelta(hours=2)) < timedelta(minutes=1)
    left = web.post("/api/cron/b/resume", json={"reason": "move"}).json["pauses"]
    assert [pause["reason"] for pause in left] == ["audit"]
    refusal = web.post("/api/cron/b/resume")
    assert (refusal.status_code, "'audit'" in refusal.json["error"]) == (409, True)
    idle = web.post("/api/cron/resume", json={"prefix": "b"}).json
    assert idle == {"ok": True, "count": 0, "runningAgain": 0, "stillPaused": 1}
    assert web.post("/api/cron/resume", json={"prefix": "b", "all": True, "dry_run": True}).json["count"] == 1
    assert client.job("b").pauses == (audit,)

    def paused():
        return [job.name for job in client.jobs(state="paused")]

    for action, before, after in (
        ("pause", ["b"], ["a:1", "a:2", "b"]),
        ("resume", ["a:1", "a:2", "b"], ["b"]),
    ):
        assert web.post(f"/api/cron/{action}", json={"prefix": "a:", "dryRun": True}).json["count"] == 2
        assert paused() == before
        assert web.post(f"/api/cron/{action}", json={"prefix": "a:"}).json == {"ok": True, "count": 2}
        assert paused() == after
    assert {entry.by for entry in client.history("a:1")} == {"ann"}
    assert web.post("/api/cron/b/resume", json={"all": True}).json == {"ok": True}
    assert paused() == []


def test_labels_select_jobs_to_list_pause_and_resume(web, client):
    register(client, ["a", "b"], labels={"plan": "free", "$a.b": "x=y"})
    register(client, ["c"], labels={"plan": "free"})
    register(client, ["d"])

    def names(query):
        return [job["name"] for job in web.get(f"/api/cron?{query}").json["jobs"]]

    assert (names("label=plan=free"), names("label=plan=free&label=$a.b=x=y")) == (
        ["a", "b", "c"],
        ["a", "b"],
    )
    assert web.get("/api/cron?label=plan").json["field"] == "labels"
    assert web.post("/api/cron/pause?label=plan=free", json={"prefix": ""}).json["count"] == 3
    assert web.post("/api/cron/resume", json={"labels": {"$a.b": "x=y"}}).json["count"] == 2
    assert web.post("/api/cron/pause?label=", json={"labels": {}}).status_code == 400
    assert names("state=paused") == ["c"]


def test_backfill_rerun_cancel_and_release(web, client, run):
    register(client, ["a"])
    years = {"start": "2020-01-01", "end": "2023-01-01"}
    assert web.post("/api/cron/a/backfill", json=years | {"dry_run": True}).json == {"ok": True, "count": 3}
    assert client.job("a").pending == ()
    assert web.post("/api/cron/a/backfill", json=years).json["count"] == 3
    for again, counts in ((False, {"count": 0, "passedOver": 3}), (True, {"count": 3})):
        answer = web.post("/api/cron/a/backfill", json=years | {"again": again, "dry_run": True})
        assert answer.json == {"ok": True, **counts}
    assert web.post("/api/cron/a/rerun", json={"tick": "2024-05-05T00:00Z"}).json["taskId"]
    assert [web.post("/api/cron/a/cancel").json["count"] for _ in range(2)] == [4, 0]
    assert web.post("/api/cron/a/release").json == {"ok": True, "released": False}
    seen = []
    run("a", lambda: seen.extend([web.post("/api/cron/a/release").json, client.job("a").lease.aborting]))
    assert seen == [{"ok": True, "released": True}, True]


def test_bad_body_is_refused_with_its_cause_and_changes_nothing(web, client):
    register(client, ["a"])
    for path, body, code, cause in [
        ("a/pause", '{"resaon": "x"}', 400, "unknown key 'resaon'"),
        ("a/pause", '{"until": "soon"}', 400, "until"),
        ("a/pause", '{"until": "2020-01-01"}', 400, "has passed"),
        ("a/pause", '{"until": {"$gt": 1}}', 400, "until"),
        ("a/pause", '{"reason": ["x"]}', 400, "reason"),
        ("a/pause", '{"reason": "\\ud800"}', 400, "reason"),
        ("a/pause", '{"reason": "a", "reason": "b"}', 400, "twice"),
        ("a/pause", '{"until": NaN}', 400, "finite"),
        ("a/pause", "reason=x", 400, "not JSON"),
        ("a/pause", b"\xff{", 400, "not JSON"),
        ("a/pause", "[]", 400, "object"),
        ("a/pause", "[" * 500_000, 400, "nested"),
        ("a/pause", '{"reason": ' + "[" * 40 + "]" * 40 + "}", 400, "nested"),
        ("a/pause", " " * (2**20 + 1), 413, "1,048,576 bytes"),
        ("a/resume", '{"catchup": "some"}', 400, "catchup"),
        ("a/backfill", '{"start": "2020-01-01"}', 400, "end is missing"),
        ("a/backfill", '{"start": "2020-01-01", "end": "2022-01-01", "dry_run": "no"}', 400, "dry_run"),
        ("a/rerun", '{"tick": "2999-01-01"}', 400, "still to come"),
        ("a/cancel", '{"all": true}', 400, "unknown key"),
        ("a/release", '{"force": 1}', 400, "force"),
        ("pause", "", 400, "prefix is missing"),
        ("pause", '{"prefix": {"$ne": ""}}', 400, "prefix"),
        ("/pause", '{"prefix": ""}', 400, "unknown key"),
    ]:
        response = web.post(f"/api/cron/{path}", data=body)
        assert (response.status_code, cause in response.json["error"]) == (code, True), (path, body[:80])
    assert (client.job("a").state, client.job("a").pending, client.history("a")) == ("active", (), [])


def test_history_pages_to_its_start_and_can_show_failures_alone(web, client, run):
    register(client, ["a"])
    for number in range(7):
        run("a", lambda: 1 / (number % 3))  # noqa: B023

    def every(path, **query):
        page = web.get(path, query_string=query | {"limit": 2}).json
        rest = every(path, **query | {"before": page["nextBefore"]}) if page.get("nextBefore") else []
        return [entry["status"] for entry in page["history"]] + rest

    assert every("/api/cron/a") == ["error", "ok", "ok"] * 2 + ["error"]
    assert every("/api/cron/a", failures="true") == every("/_data/failures") == ["error"] * 3
    assert web.get("/api/cron/a?before=x").status_code == 400


def test_viewer_sees_no_argument_even_when_an_error_quotes_it(mongo_url, client, run):
    settings = {"editable_tasks": "*", "metrics_prefix": "e"}
    admin, viewer = open_web(mongo_url, **settings), open_web(mongo_url, "viewer", **settings)
    register(client, ["export"], args=["s3cret-old"], options={"headers": {"a": "s3cret"}})
    client.update("export", args=[], kwargs={"s3cret": "s3cret"})
    run("export", lambda: int("s3cret-old"))
    data = ("jobs", "job?name=export", "census", "failures", "latest-failures", "timeline")
    for path in ("/api/cron", "/api/cron/export", "/metrics", *(f"/_data/{each}" for each in data)):
        response = viewer.get(path)
        assert "export" in response.text
        for secret in ("s3cret", client.job("export").version):
            assert secret not in response.text + str(response.headers), path
    assert viewer.get("/_data/form?name=export").status_code == 403
    assert viewer.get("/_data/jobs?search=s3cret").json["jobs"] == []
    job = viewer.get("/api/cron/export").json
    assert job["lastError"] == job["history"][0]["error"] == "ValueError"
    assert job["troubleHint"] == "Its last run failed: ValueError. An admin can see the details."
    assert "s3cret-old" in admin.get("/api/cron/export").json["history"][0]["traceback"]


def test_strips_read_only_the_runs_that_they_show(mongo_url, client, run):
    register(client, ["busy", "idle", "$odd"])
    for number in range(12):
        run("busy", lambda: 1 / (number % 2))  # noqa: B023
    run("$odd", list)
    names = ["busy", "idle", "$odd"]
    with mongobeat.Client(url=mongo_url, timeout=30) as client, MongoClient(mongo_url) as mongo:
        database = mongo.get_default_database()
        database.command("profile", 2)
        recent = Reader(connection_of(client)).recent(names, 3)
        database.command("profile", 0)
        examined = database.system.profile.find_one({"command.aggregate": "cron_lock"})["docsExamined"]
    assert recent == {name: client.history(name, 3) for name in names}
    assert [len(recent[name]) for name in names] == [3, 0, 1]
    assert examined <= 3 + 4


def test_attention_has_the_first_few_and_says_that_there_are_more(web, client, run):
    register(client, ["fine", "broken"])
    run("broken", lambda: 1 / 0)
    late = {"schedule": "1h", "last_run_at": datetime.now(UTC) - timedelta(hours=3)}
    register(client, [f"late{number}" for number in range(10)], **late)
    census = web.get("/_data/census").json
    assert [job["name"] for job in census["troubled"]] == ["broken", *(f"late{n}" for n in range(9))]
    assert (census["counts"]["failing"], census["counts"]["overdue"], census["hasMore"]) == (1, 10, True)
    web.post("/api/cron/late0/pause")
    assert web.get("/_data/census").json["hasMore"] is False
    listed = web.get("/_data/jobs?state=troubled").json["jobs"]
    assert [job["trouble"] for job in listed] == ["failing", *["overdue"] * 9]


def test_read_that_is_slow_twice_is_shared_until_a_change():
    reads = []

    def read():
        time.sleep(0.25)  # Which makes its result good for five seconds.
        reads.append(1)
        if len(reads) == 3:
            paced.forget()  # A change lands while this read is under way.
        return len(reads)

    paced = Paced(read, 30)
    assert [paced.get(), paced.get(), paced.get()] == [1, 2, 2]
    assert paced.get_with_age()[1] >= 250
    paced.forget()
    assert [paced.get(), paced.get(), paced.get()] == [3, 4, 4]


def test_metrics_tell_what_happened(mongo_url, client, run):
    register(client, ["m:good", "m:bad", "other"])
    hour = timedelta(hours=1)
    register(client, ["m:late", "m:paused"], schedule=hour, last_run_at=datetime.now(UTC) - 3 * hour)
    client.pause("m:paused")
    run("m:good", lambda: 1 / 0)
    run("m:good", list)
    run("m:bad", lambda: 1 / 0)
    found = scrape(open_web(mongo_url, "metrics", metrics_prefix="m:", pools={"crm": 20}))

    def each(metric):
        return {key[1]: value for key, value in found.items() if key[0] == f"mongobeat_{metric}"}

    good = client.job("m:good")
    assert (found["mongobeat_live_nodes",], found["mongobeat_failing_jobs",]) == (0, 1)
    assert each("jobs") == {
        "active": 3,
        "paused": 1,
        "overdue": 1,
        "orphaned": 0,
        "finished": 0,
        "invalid": 0,
    }
    assert each("troubled_jobs") == {"failing": 1, "missed": 0, "stalled": 0, "overdue": 1, "invalid": 0}
    assert (found["mongobeat_healthy",], found["mongobeat_job_trouble", "m:bad", "failing"]) == (0, 1)
    assert each("job_failing") == {"m:bad": 1, "m:good": 0, "m:late": 0, "m:paused": 0}
    assert each("job_failures") == {"m:bad": 1, "m:good": 1, "m:late": 0, "m:paused": 0}
    assert each("job_last_success_timestamp_seconds") == {"m:good": good.last_success.timestamp()}
    assert each("job_last_duration_seconds")["m:good"] == good.last_duration_ms / 1000
    assert each("job_next_run_timestamp_seconds")["m:good"] == good.next_run.timestamp()
    assert "m:paused" not in each("job_next_run_timestamp_seconds")
    late = pytest.approx(2 * 3600, abs=300)
    assert each("job_lateness_seconds") == {"m:bad": 0, "m:good": 0, "m:late": late, "m:paused": 0}
    assert (each("pool_size"), each("pool_waiting")) == ({"crm": 20}, {"crm": 0})
    assert found["mongobeat_job_state", "m:late", "overdue"] == 1

    names = {key[0] for key in found}
    rules = " ".join(re.findall(r"expr: (.*)", (ROOT / "examples" / "alerts.yml").read_text()))
    assert {"mongobeat_pool_trouble"} < set(re.findall(r"mongobeat_\w+", rules)) <= names
    assert (
        set(re.findall(r"^\| `(mongobeat_\w+)`", (ROOT / "docs" / "metrics.md").read_text(), re.M)) == names
    )


def test_series_are_bounded_and_names_stay_text(mongo_url, client, monkeypatch):
    names = ['m:"} 1\nmongobeat_live_nodes 9', "m:\\", "m:夜"]
    register(client, names)

    def series(**settings):
        found = scrape(open_web(mongo_url, **settings))
        assert found["mongobeat_live_nodes",] == 0
        return [key[1] for key in found if key[0] == "mongobeat_job_failing"], found[
            "mongobeat_series_truncated",
        ]

    assert series() == ([], 0)
    monkeypatch.setattr(metrics, "MAX_JOBS", 3)
    assert series(metrics_prefix="m:") == (names, 0)
    monkeypatch.setattr(metrics, "MAX_JOBS", 2)
    assert series(metrics_prefix="m:") == (names[:2], 1)


def test_a_scrape_and_the_front_page_read_few_of_the_stored_jobs(mongo_url):
    with closing(Stage(mongo_url)) as stage:
        stage.node()
        stage.declare("zz")
        register(stage.client, [f"job{number}" for number in range(2000)])
        web = open_web(mongo_url)
        with measured(stage) as of_scrape:
            found = scrape(web)
        with measured(stage) as of_page:
            for route in ("census", "latest-failures", "timeline"):
                assert web.get(f"/_data/{route}").status_code == 200
    assert (found["mongobeat_jobs", "active"], found["mongobeat_job_state", "zz", "active"]) == (2001, 1)
    assert of_scrape["docsExamined"] < 50, of_scrape
    assert of_page["docsExamined"] < 300, of_page
