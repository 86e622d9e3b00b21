"""The dashboard in headless Chromium, against real nodes, a worker and `serve`."""

# ruff: noqa: F811

import json
import re
import time
import urllib.request
from urllib.parse import urlencode

import jwt
import pytest
from celery import chain, signature
from playwright.sync_api import expect
from pymongo import MongoClient

from celery_mongobeat import Client
from harness import Cluster, Port, wait_for
from tests.browsing import browser, page  # noqa: F401

KEY = "k" * 32
HTML = '<img src="//127.0.0.1:1/x" onerror="document.title=1"><b>bold</b>'
APP = f"""
    from pathlib import Path

    from celery import Celery

    import celery_mongobeat as mongobeat
    from harness import record, wait_for

    app = Celery("app")
    app.conf.beat_schedule = {{
        "poll": {{"task": "app.note", "schedule": "500ms"}},
        "Nightly export": {{"task": "app.hold", "schedule": "0 2 1 1 *", "timezone": "Asia/Tokyo"}},
        "charge": {{"task": "app.charge", "schedule": "500ms"}},
        "typo": {{"task": "app.note", "schedule": "61 * * * *"}},
    }}
    mongobeat.install(app)

    @app.task
    def note():
        record(job=mongobeat.current_tick().job)

    @app.task
    def hold():
        with mongobeat.lease():
            record(job="held")
            wait_for(Path("let-go").exists, 240)

    @app.task
    def stuck():
        wait_for(Path("unstuck").exists, 240)

    @app.task
    def charge():
        if Path("fail").exists():
            raise ValueError({HTML!r})
"""


def serve(cluster, *args, env=None):
    """The process, and the link that it prints."""
    process = cluster.celery("mongobeat", "serve", *args, env=env)
    process.wait_for_log("Metrics:")
    return process, re.search(r"Dashboard: (\S+)", process.log())[1]


@pytest.fixture(scope="module")
def cluster(mongo, redis):
    with Cluster({"MONGOBEAT_URL": mongo.fresh_url(), "CELERY_BROKER_URL": redis.fresh_url()}) as cluster:
        cluster.write_app(APP)
        yield cluster


@pytest.fixture(scope="module")
def client(cluster):
    with Client(url=cluster.env["MONGOBEAT_URL"]) as client:
        yield client


@pytest.fixture(scope="module")
def link(cluster, client):
    cluster.beat()
    cluster.beat()
    cluster.worker(wait=False)
    _, link = serve(cluster, "--port", "0", env={"MONGOBEAT_EDITABLE_TASKS": "app.note"})
    wait_for(lambda: cluster.records(job="poll") and len(client.nodes()) == 2, what="two nodes and a run")
    return link


def open_job(page, link, name):
    page.goto(link)
    page.get_by_role("region", name="Jobs").get_by_role("link", name=name, exact=True).click()
    expect(page.get_by_role("heading", name=name)).to_be_visible()


def run_now(page):
    page.get_by_role("button", name="Run now").click()
    page.get_by_role("button", name="Send the run").click()


def test_sign_in_by_form_and_by_link_and_sign_out(page, link, cluster):
    server, link = serve(cluster, "--port", "0")  # Signing out would end the other tests' link.
    address, _, token = link.partition("#token=")
    page.goto(address)
    page.get_by_label("Token").fill(jwt.encode({"role": "admin"}, KEY))
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not that of the last link")
    page.get_by_label("Token").fill(f' "Bearer {token}" ')
    page.keyboard.press("Enter")
    expect(page.locator(".nodes tbody tr")).to_have_count(2)
    expect(page.locator(".nodes")).to_contain_text("redis://127.0.0.1")
    expect(page.get_by_role("region", name="Attention")).to_contain_text(re.compile("typo.*invalid.*minute"))

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("alert")).to_contain_text("link has ended")
    assert page.context.cookies() == []
    assert "poll" not in page.content()

    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("not that of the last link")
    page.goto(re.findall(r"Dashboard: (\S+)", server.log())[1])
    expect(page.locator(".jobs").get_by_role("link", name="poll")).to_be_visible()
    assert page.url == address
    page.reload()
    expect(page.locator(".jobs").get_by_role("link", name="poll")).to_be_visible()
    assert page.evaluate("document.cookie") == ""
    server.kill()


def test_search_pause_and_resume_by_keyboard(page, link, cluster, client):
    page.goto(link)
    expect(page.locator(".jobs").get_by_role("link", name="poll")).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("POL")
    expect(page.locator(".jobs .job-link")).to_have_text(["poll"])
    expect(page.locator(".strip")).to_have_attribute("aria-label", re.compile(r"\d+ ok"))
    page.keyboard.press("ArrowDown")
    for _ in range(2):  # The first has been drawn by the time that the second comes.
        page.wait_for_event("requestfinished", lambda request: "_data/jobs" in request.url)
    page.keyboard.press("Enter")

    expect(page.get_by_role("heading", name="poll")).to_be_focused()
    expect(page.locator(".plot rect").first).to_be_attached()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.keyboard.type(HTML)
    page.keyboard.press("Tab")
    page.keyboard.type("2h\n")
    expect(page.get_by_role("status")).to_have_text("The job is paused.")
    assert [(pause.reason, bool(pause.until)) for pause in client.job("poll").pauses] == [(HTML, True)]
    expect(page.locator(".alert")).to_contain_text(f"Paused: {HTML}")
    expect(page.locator(".ticks time").first).to_have_text(re.compile("in (1 h 59 min|2 h)"))
    expect(page.get_by_role("region", name="Definition")).to_contain_text("beat_schedule of the app app")
    expect(page.get_by_role("button", name="Resume")).to_be_focused()
    runs = len(cluster.records(job="poll"))
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Resume the job").press("Enter")
    expect(page.get_by_role("status")).to_have_text("The job is resumed.")
    wait_for(lambda: len(cluster.records(job="poll")) > runs + 2, what="more runs")

    page.get_by_role("link", name="All jobs").click()
    expect(page.get_by_role("searchbox")).to_have_value("POL")


def test_run_now_runs_once_and_is_refused_while_the_lease_is_held(page, link, cluster, client):
    open_job(page, link, "Nightly export")
    expect(page.locator(".ticks li").first).to_contain_text(re.compile(r"Jan 1, \d{4}.* 02:00:00 \+09:00"))
    page.get_by_role("button", name="Run now").click()
    page.get_by_role("button", name="Cancel").click()
    run_now(page)
    expect(page.get_by_role("region", name="Lease")).to_contain_text("worker1")
    run_now(page)
    expect(page.get_by_role("status")).to_have_text("Not requested: a run holds the lease.")
    (cluster.folder / "let-go").touch()
    expect(page.locator(".history .run")).to_have_text([re.compile("ok.*manual")])
    expect(page.get_by_role("status")).to_be_empty()
    assert len(cluster.records(job="held")) == client.job("Nightly export").run_count == 1


def test_failure_appears_and_clears_by_itself(page, link, cluster, client):
    page.goto(link)
    attention = page.get_by_role("region", name="Attention")
    expect(page.get_by_role("heading", level=1)).to_have_text("1 job invalid")
    (cluster.folder / "fail").touch()
    expect(attention).to_contain_text(f"ValueError: {HTML}")
    expect(page).to_have_title("1 job failing, 1 invalid · mongobeat")
    expect(page.locator(".strip .bad").first).to_be_visible()
    attention.get_by_role("link", name="charge").click()
    page.get_by_role("link", name="failures", exact=True).click()
    expect(page.locator(".history[aria-busy]")).to_have_count(0)
    page.locator(".history summary").first.press("Enter")
    story = page.locator("[open] .story")
    expect(story).to_contain_text(re.compile("Tick.*Sent.*Started.*Ended.*worker1"))
    expect(story.get_by_label("Traceback")).to_contain_text(f"ValueError: {HTML}")
    (cluster.folder / "fail").unlink()
    story.get_by_role("button", name="Run again").click()
    page.get_by_role("button", name="Send the run").click()
    wait_for(lambda: "backfill" in [entry.trigger for entry in client.history("charge", 200)], what="a rerun")
    expect(page).to_have_title("1 job invalid · charge · mongobeat")


def test_run_shows_its_steps_and_can_be_aborted(page, link, cluster, client):
    steps = chain(signature(f"app.{task}", immutable=True) for task in ("note", "stuck", "note"))
    client.register("flow", steps, "@manual")
    open_job(page, link, "flow")
    run_now(page)
    run = page.locator(".history summary")
    expect(run).to_contain_text(re.compile("running.*1 of 3 steps"))
    run.click()
    expect(page.locator("[open] [data-key=Steps]")).to_contain_text("1 running")
    page.get_by_role("button", name="Abort the run").click()
    page.get_by_role("button", name="Abort it").click()
    expect(page.get_by_role("status")).to_have_text("The run is aborted.")
    (cluster.folder / "unstuck").touch()
    expect(run).to_contain_text("aborted")
    assert len(cluster.records(job="flow")) == 1
    client.unregister("flow")


@pytest.mark.parametrize("name", [HTML, ".."], ids=["html", "dots"])
def test_odd_name_shows_as_text_fits_a_phone_and_runs(page, link, cluster, client, name):
    client.register(name, "app.note", "0 0 1 1 *", description=HTML + "w" * 500)
    page.set_viewport_size({"width": 340, "height": 700})
    open_job(page, link, name)
    run_now(page)
    wait_for(lambda: cluster.records(job=name), what="its run")
    for _ in ("the job's page", "the front page"):
        expect(page.locator("main").get_by_text(name, exact=True).first).to_be_visible()
        assert page.locator("main img, main b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
        page.get_by_role("link", name="mongobeat").click()
        expect(page.get_by_role("searchbox")).to_be_visible()


def test_form_previews_creates_meets_another_editor_and_removes(page, link, client):
    page.goto(link)
    page.get_by_role("link", name="New job").click()
    typed = {
        "Name": "made",
        "Task": "app.hold",
        "Schedule": "0 8 13 1 fri",
        "Positional arguments": f"[{2**70}]",
    }
    for label, text in typed.items():
        page.get_by_label(label, exact=True).fill(text)
    expect(page.get_by_role("region", name="Preview")).to_contain_text(
        re.compile("At 08:00.*either day.*08:00:00")
    )
    page.get_by_role("button", name="Create the job").click()
    expect(page.get_by_text("is not listed in mongobeat_editable_tasks")).to_be_visible()
    page.get_by_label("Task", exact=True).fill("app.note")
    page.keyboard.press("Enter")

    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Schedule", exact=True).fill("61 * * * *")
    expect(page.get_by_label("Schedule", exact=True)).to_have_attribute("aria-invalid", "true")
    page.get_by_label("Schedule", exact=True).fill("@yearly")
    client.update("made", description="theirs")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Load their changes").click()
    expect(page.get_by_label("Description")).to_have_value("theirs")
    page.get_by_role("button", name="Save changes").click()
    expect(page.get_by_role("heading", name="made", exact=True)).to_be_visible()
    job = client.job("made")
    assert (job.description, job.args, job.next_run.day, job.next_run.hour) == ("theirs", [2**70], 1, 0)

    page.get_by_role("button", name="Remove").click()
    page.get_by_role("button", name="Remove the job").click()
    expect(page.get_by_role("searchbox")).to_be_visible()
    assert list(client.jobs(prefix="made")) == []


def test_100_000_jobs_and_no_node_on_a_phone(page, cluster, mongo_url):
    with Client(url=mongo_url) as client, MongoClient(mongo_url) as mongo:
        client.register("a", "t", "@yearly")
        database = mongo.get_default_database()
        row = database.cron_lock.find_one()
        database.cron_lock.insert_many(row | {"_id": f"default:job{n:06}"} for n in range(100_000))
        declared = {"$set": {"source": "declared", "roster": "gone"}, "$unset": {"call": 1}}
        database.cron_lock.update_one({"_id": "default:a"}, declared)
        start = round(time.time() * 1000) - 3_600_000
        statuses = ["error", *["skipped"] * 60, *["ok"] * 100]
        database.cron_run.insert_many(
            {"_id": f"r{n}", "v": 1, "job": "default:a", "at": start + n, "tick": start + n, "status": status}
            | {"trigger": "schedule", "duration": 37_800_000}
            for n, status in enumerate(statuses)
        )
    server, address = serve(
        cluster, "--port", "0", env={"MONGOBEAT_URL": mongo_url, "MONGOBEAT_JWT_KEY": KEY}
    )

    def sign_in_link(role="admin", **claims):
        return f"{address}#token={jwt.encode({'role': role, 'sub': 'ann', **claims}, KEY)}"

    def press(name):
        page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name, exact=True)).press(
            "Enter"
        )

    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(sign_in_link())
    names, heading = page.locator(".jobs .job-link"), page.get_by_role("heading", name="Jobs")
    expect(page.get_by_text("100,001 jobs")).to_be_visible()
    expect(page.locator(".timeline .job-link")).to_have_count(10)
    expect(page.locator(".jobs .badge").first).to_have_text("waiting for a node")
    assert min(each.bounding_box()["height"] for each in page.locator("a:visible").all()) >= 24
    for label, first in (
        ("Next page", "job000049"),
        ("Next page", "job000099"),
        ("Previous page", "job000049"),
    ):
        press(label)
        expect(names.first).to_have_text(first)
        expect(heading).to_be_focused()
        expect(heading).to_be_in_viewport()
    names.nth(30).focus()
    place = names.nth(30).bounding_box()
    page.keyboard.press("Enter")
    press("Backfill")
    page.get_by_label("From").fill("2020-01-01")
    page.get_by_label("Up to").fill("2023-01-01")
    expect(page.get_by_role("dialog")).to_contain_text("3 runs will be requested.")
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(names.nth(30)).to_be_focused()
    assert names.nth(30).bounding_box() == pytest.approx(place, abs=1)

    press("Pause by prefix")
    page.get_by_label("Names that start with").fill("job00005")
    expect(page.get_by_role("dialog")).to_contain_text("10 jobs will be paused.")
    page.keyboard.press("Enter")
    expect(page.locator(".jobs .badge", has_text="paused")).to_have_count(10)
    page.get_by_role("searchbox").fill("99999")
    expect(names).to_have_text(["job099999"])

    page.goto(f"{address}#job=a")
    run_now(page)
    expect(page.get_by_role("status")).to_contain_text("The request waits until a node is live")
    press("Cancel the requests")
    press("Drop them")
    expect(page.get_by_role("status")).to_have_text("1 run dropped.")
    runs = page.locator(".history .run")
    expect(runs.first).to_contain_text("by ann")
    expect(runs.last).to_contain_text("10 h 30 min")
    for _ in range(2):
        press("Older")
        expect(page.locator(".history[aria-busy]")).to_have_count(0)
    expect(runs.last).to_contain_text(re.compile(r"skipped.*4\d ticks"))
    press("Older")
    expect(runs.last).to_contain_text("error")

    (cookie,) = page.context.cookies()
    page.context.add_cookies([cookie | {"value": jwt.encode({"role": "admin", "exp": 1}, KEY)}])
    expect(page.get_by_role("alert")).to_contain_text("The token has expired")
    page.goto(sign_in_link("viewer"))
    expect(runs.last).to_contain_text("error")
    expect(page.locator("main button")).to_have_count(0)
    server.kill()


def test_page_on_another_port_cannot_post_with_the_cookie(page, link, cluster, client):
    client.register("target", "app.note", "0 0 1 1 *")
    page.goto(link)
    expect(page.locator(".jobs").get_by_role("link", name="target")).to_be_visible()
    address, port = link.partition("#")[0], Port()
    (cluster.folder / "form.html").write_text(
        f'<form method="post" action="{address}api/cron/target/pause"><button>Go</button></form>'
    )
    cluster.python("-m", "http.server", str(port), "--bind", "127.0.0.1").wait_for_log("Serving")
    other = page.context.new_page()
    other.goto(f"http://127.0.0.1:{port}/form.html")
    with other.expect_response("**/pause") as answer:
        other.get_by_role("button").click()
    # 403 and not 401: to a browser another port is the same site, so SameSite let the cookie through.
    assert answer.value.status == 403
    assert client.job("target").state == "active"


def test_status_command_and_route_give_the_same_document(link, cluster, client):
    client.register("same", "app.note", "0 0 1 1 *")
    address, _, token = link.partition("#token=")

    def get(path):
        request = urllib.request.Request(address + path, headers={"Authorization": f"Bearer {token}"})
        with urllib.request.urlopen(request, timeout=60) as response:
            return response.read().decode()

    printed = json.loads(cluster.mongobeat("status", "--json", "--prefix", "same").stdout)
    served = json.loads(get("api/cron?" + urlencode({"prefix": "same"})))
    assert (served.keys(), served["jobs"]) == (printed.keys(), printed["jobs"])
    assert [node["id"] for node in served["nodes"]] == [node["id"] for node in printed["nodes"]]
    metrics = get("metrics")
    assert "mongobeat_live_nodes 2.0" in metrics
    assert 'mongobeat_job_runs_total{name="poll"}' in metrics
    assert 'name="same"' not in metrics


def test_empty_then_many_jobs_then_outages(page, cluster, own_mongo):
    url = own_mongo.fresh_url()
    server, address = serve(
        cluster, "--port", str(Port()), env={"MONGOBEAT_URL": url, "MONGOBEAT_JWT_KEY": KEY}
    )
    assert "token" not in address
    page.goto(f"{address}#token={jwt.encode({'role': 'admin'}, KEY)}")
    expect(page.get_by_text("No jobs in namespace")).to_be_visible()

    with Client(url=url) as client:
        client.register_many({"name": f"job{n:02}", "task": "t", "schedule": "@yearly"} for n in range(52))
    headline, names = page.get_by_role("heading", level=1), page.locator(".jobs .job-link")
    expect(headline).to_have_text("No node is live")
    expect(names).to_have_count(50)
    page.get_by_role("link", name="Next page").click()
    expect(names).to_have_text(["job50", "job51"])

    own_mongo.freeze()
    page.get_by_role("searchbox").fill("job5")
    expect(page.get_by_text("The search could not be made")).to_be_visible()
    expect(names).to_have_count(0)
    expect(page.get_by_role("alert")).to_contain_text("MongoDB is unavailable")
    expect(headline).to_have_text("Status unknown")
    own_mongo.thaw()
    expect(names).to_have_count(2)
    server.kill()
    expect(page.get_by_role("alert")).to_contain_text("Lost contact")
    expect(names).to_have_count(2)
    server.restart()
    expect(headline).to_have_text("No node is live")
    expect(page.get_by_role("alert")).to_have_count(0)

    page.goto(f"{address}#job=job5")
    expect(page.get_by_text("There is no job 'job5'")).to_be_visible()
