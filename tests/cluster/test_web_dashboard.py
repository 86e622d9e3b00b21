"""The dashboard in headless Chromium, against real nodes, a worker and `serve`."""

import json
import re
import shutil
import urllib.request
from urllib.parse import urlencode

import jwt
import pytest
from playwright.sync_api import expect, sync_playwright

from celery_mongobeat import Client
from harness import Cluster, Port, wait_for

PATIENCE = 60_000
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
    _, link = serve(cluster, "--port", "0")
    wait_for(lambda: cluster.records(job="poll") and len(client.nodes()) == 2, what="two nodes and a run")
    return link


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on PATH"
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a breach of the content security policy or a request elsewhere."""
    faults, origins = [], set()
    with browser.new_context(locale="en-US") as context:
        context.set_default_timeout(PATIENCE)
        page = context.new_page()
        page.expose_function("reportFault", lambda text: faults.append(text))
        page.add_init_script(
            "addEventListener('securitypolicyviolation', e => reportFault(e.violatedDirective))"
        )
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: origins.add(request.url.split("/")[2]))
        yield page
        assert faults == []
        assert origins == {page.url.split("/")[2]}


def open_job(page, link, name):
    page.goto(link)
    page.get_by_role("region", name="Jobs").get_by_role("link", name=name, exact=True).click()
    expect(page.get_by_role("heading", name=name)).to_be_visible()


def run_now(page):
    page.get_by_role("button", name="Run now").click()
    page.get_by_role("button", name="Send the run").click()


def test_sign_in_by_form_and_by_link_and_sign_out(page, link):
    address, _, token = link.partition("#token=")
    page.goto(address)
    page.get_by_label("Token").fill(jwt.encode({"role": "admin"}, KEY))
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not signed with mongobeat_jwt_key")
    page.get_by_label("Token").fill(f' "Bearer {token}" ')
    page.keyboard.press("Enter")
    expect(page.locator(".nodes tbody tr")).to_have_count(2)
    expect(page.get_by_role("region", name="Attention")).to_contain_text(re.compile("typo.*invalid.*minute"))

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.context.cookies() == []
    assert "poll" not in page.content()

    page.goto(link)
    expect(page.get_by_role("link", name="poll")).to_be_visible()
    assert page.url == address
    page.reload()
    expect(page.get_by_role("link", name="poll")).to_be_visible()
    assert page.evaluate("document.cookie") == ""


def test_search_pause_and_resume_by_keyboard(page, link, cluster, client):
    page.goto(link)
    expect(page.get_by_role("link", name="poll")).to_be_visible()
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
    expect(page.get_by_role("status")).to_have_text("The job is paused.")
    assert client.job("poll").state == "paused"
    expect(page.get_by_role("button", name="Resume")).to_be_focused()
    runs = len(cluster.records(job="poll"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("The job is resumed.")
    wait_for(lambda: len(cluster.records(job="poll")) > runs + 2, what="more runs")

    page.get_by_role("link", name="All jobs").click()
    expect(page.get_by_role("searchbox")).to_have_value("POL")


def test_run_now_runs_once_and_is_refused_while_the_lease_is_held(page, link, cluster, client):
    open_job(page, link, "Nightly export")
    expect(page.locator(".ticks li").first).to_contain_text(re.compile(r"Jan 1, \d{4}.* 02:00:00"))
    page.get_by_role("button", name="Run now").click()
    page.get_by_role("button", name="Cancel").click()
    run_now(page)
    expect(page.get_by_role("region", name="Lease")).to_contain_text("worker1")
    run_now(page)
    expect(page.get_by_role("status")).to_have_text("Not requested: a run holds the lease.")
    (cluster.folder / "let-go").touch()
    expect(page.locator(".history tbody tr")).to_have_text([re.compile("ok.*manual")])
    assert len(cluster.records(job="held")) == client.job("Nightly export").run_count == 1


def test_failure_appears_and_clears_by_itself(page, link, cluster):
    page.goto(link)
    attention = page.get_by_role("region", name="Attention")
    expect(page.get_by_role("heading", level=1)).to_have_text("1 job invalid")
    (cluster.folder / "fail").touch()
    expect(attention).to_contain_text(f"ValueError: {HTML}")
    expect(page).to_have_title("1 job failing, 1 invalid · mongobeat")
    expect(page.locator(".strip .bad").first).to_be_visible()
    attention.get_by_role("link", name="charge").click()
    expect(page.locator(".history pre").first).to_have_text(f"ValueError: {HTML}")
    (cluster.folder / "fail").unlink()
    expect(page).to_have_title("1 job invalid · charge · mongobeat")


@pytest.mark.parametrize("name", [HTML, ".."], ids=["html", "dots"])
def test_odd_name_shows_as_text_fits_a_phone_and_runs(page, link, cluster, client, name):
    client.register(name, "app.note", "0 0 1 1 *")
    page.set_viewport_size({"width": 340, "height": 700})
    open_job(page, link, name)
    run_now(page)
    wait_for(lambda: cluster.records(job=name), what="its run")
    for _ in ("the job's page", "the front page"):
        expect(page.locator("main").get_by_text(name, exact=True)).to_be_visible()
        assert page.locator("main img, main b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
        page.get_by_role("link", name="mongobeat").click()
        expect(page.get_by_role("searchbox")).to_be_visible()


def test_page_on_another_port_cannot_post_with_the_cookie(page, link, cluster, client):
    client.register("target", "app.note", "0 0 1 1 *")
    page.goto(link)
    expect(page.get_by_role("link", name="target")).to_be_visible()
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
    expect(page.get_by_role("alert")).to_contain_text("MongoDB is unavailable")
    expect(headline).to_have_text("Status unknown")
    own_mongo.thaw()
    server.kill()
    expect(page.get_by_role("alert")).to_contain_text("Lost contact")
    expect(names).to_have_count(2)
    server.restart()
    expect(headline).to_have_text("No node is live")
    expect(page.get_by_role("alert")).to_have_count(0)

    page.goto(f"{address}#job=job5")
    expect(page.get_by_text("There is no job 'job5'")).to_be_visible()
