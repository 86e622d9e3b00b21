"""The dashboard in headless Chromium. The tests make the writes of nodes and workers themselves."""

# ruff: noqa: F811

import json
import re
import threading
from datetime import UTC, datetime, timedelta

import jwt
import pytest
from celery import Celery
from playwright.sync_api import expect
from werkzeug.serving import make_server

from celery_mongobeat import InvalidJob, preview
from celery_mongobeat.client.overriding import OverridingCalls
from celery_mongobeat.nodes.heartbeat import PoolSize
from celery_mongobeat.runs.workers import Workers
from celery_mongobeat.ticks.rows import PoolWait
from celery_mongobeat.web import create_app
from harness import Port, wait_for
from tests.browsing import browser, page  # noqa: F401
from tests.stage import Stage
from tests.watching import serve

KEY = "k" * 32
LONG_ERROR = "ValueError: the gateway refused the charge\n" + "and gave a very long reason, " * 12 + "THE END"
PHONE = {"width": 340, "height": 700}


@pytest.fixture(scope="module")
def site(mongo):
    stage, port = Stage(mongo.fresh_url(), guarded=True), Port()
    app = Celery(set_as_current=False)
    app.conf.update(mongobeat_jwt_key=KEY, mongobeat_editable_tasks="shop.*")
    server = make_server("127.0.0.1", port.number, create_app(app, url=stage.url), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield stage, f"http://127.0.0.1:{port}/"
    server.shutdown()
    stage.close()


@pytest.fixture
def stage(site):
    stage = site[0].cleared()
    stage.node()
    return stage


class Screen:
    def __init__(self, page, address):
        self.page, self._address = page, address
        self.dialog, self.status = page.get_by_role("dialog"), page.get_by_role("status")
        self.headline, self.runs = page.get_by_role("heading", level=1), page.locator(".history .run")

    def open(self, place=""):
        token = jwt.encode({"role": "admin", "sub": "ann"}, KEY)
        headers = {"Authorization": f"Bearer {token}", "X-Mongobeat": "1"}
        assert self.page.request.post(f"{self._address}_session", headers=headers).ok
        self.page.goto(f"{self._address}#{place}")

    def refresh(self):
        """As when the tab is shown again, which saves the wait for the next poll."""
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def note(self, label):
        """The text beside a field."""
        return self.page.locator(f"#{self.field(label).get_attribute('aria-describedby')}")

    def region(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def hold(self, pattern):
        """Keeps back the requests that match, and returns the list that they go into."""
        held = []
        self.page.route(pattern, lambda route: held.append(route))
        return held

    def wait_until(self, condition):
        """Playwright runs its handlers only during a call."""
        wait_for(lambda: self.page.title() and condition())

    def expect_tab(self, title, icon):
        expect(self.page).to_have_title(f"{title}mongobeat")
        expect(self.page.locator("link[rel=icon]")).to_have_attribute("href", f"_static/{icon}.svg")


@pytest.fixture
def screen(page, site):
    return Screen(page, site[1])


def test_headline_is_never_calmer_than_health_and_live_means_fresh(screen, stage):
    page, pulse = screen.page, screen.page.locator(".pulse")
    stage.store_job("a")
    page.clock.install()
    screen.open()
    expect(screen.headline).to_have_text("Nothing needs attention")
    screen.expect_tab("", "icon")
    expect(pulse).to_have_text("Live")

    held = screen.hold("**/census?*")
    screen.wait_until(lambda: screen.refresh() or held)
    page.clock.fast_forward(9000)
    expect(pulse).to_have_text(re.compile(r"\d+ s old"))
    expect(screen.headline).to_have_text("Waiting for news")
    # That one slow answer must not put off the next.
    stage.client.pause("a")
    page.unroute("**/census?*")
    expect(screen.headline).to_have_text("Nothing runs: every job is paused")
    expect(pulse).to_have_text("Live")
    screen.expect_tab("Nothing runs: every job is paused · ", "icon-warning")

    stage.client.resume("a")
    stage.store_job(
        "b", timedelta(hours=1), deadline="1m", last_run_at=datetime.now(UTC) - timedelta(hours=1.5)
    )
    serve(stage, "b")
    screen.refresh()
    screen.expect_tab("1 job missed a tick · ", "icon-alert")
    expect(screen.region("Attention").locator(".step code")).to_contain_text("run-now b")
    expect(screen.region("Recent failures").locator(".badge")).to_have_text("missed")

    stage.client.unregister("b")
    stage.node(problem="The broker is unavailable: refused")
    screen.refresh()
    expect(screen.headline).to_have_text("Nothing is being sent")
    screen.expect_tab("Nothing is being sent · ", "icon-alert")
    expect(screen.region("Attention").locator(".alert")).to_have_text([re.compile("broker is unavailable")])


def test_newest_trouble_comes_first_and_lanes_go_by_what_is_due(screen, stage):
    page, noisy = screen.page, [f"noisy{number}" for number in range(6)]
    for name in [*noisy, "seventh"]:
        stage.store_job(name)
        stage.run(name, "error", error=LONG_ERROR)
    record = stage.db.cron_run.find_one()
    stage.db.cron_run.insert_many(
        record | {"_id": f"r{n}", "job": f"default:{noisy[n % 6]}", "at": stage.connection.now()}
        for n in range(200)
    )
    stage.store_job("busy", "100ms")
    for name, days in (("a-late", 5), ("b-later", 6), ("y-next", 2), ("z-first", 1)):
        stage.store_job(name, datetime.now(UTC) + timedelta(days=days))
    stage.client.pause("b-later", "legal hold, until the court has ruled on the matter")
    screen.open()
    expect(screen.region("Attention").locator(".job-link")).to_have_text(["seventh", *reversed(noisy)])
    expect(screen.region("Recent failures").locator(".subject")).to_have_count(7)
    lanes = page.locator(".timeline .job-link")
    expect(lanes.first).to_have_text("seventh")
    assert lanes.all_text_contents()[-3:] == ["busy", "z-first", "y-next"]
    assert "\\u000a" not in page.locator("main").inner_text()

    page.set_viewport_size(PHONE)
    expect(page.locator(".jobs").get_by_text("legal hold")).to_be_visible()
    assert page.evaluate(CUT_OFF, ".brief, .gist .error, .jobs td:nth-child(3) small") == []
    assert page.evaluate(OVERPRINTED) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


CUT_OFF = """(selector) => [...document.querySelectorAll(selector)]
    .filter((each) => each.scrollWidth > each.clientWidth + 1 || each.scrollHeight > each.clientHeight + 1)
    .map((each) => each.textContent)"""
OVERPRINTED = """() => {
    const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
    const boxes = [];
    while (walker.nextNode()) {
        const [node, range] = [walker.currentNode, new Range()];
        range.selectNode(node);
        if (node.data.trim() && node.parentElement.checkVisibility() && !node.parentElement.closest("thead"))
            for (const box of range.getClientRects()) boxes.push([node, box]);
    }
    const cross = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 4;
    return boxes.flatMap(([node, box], at) => boxes.slice(at + 1)
        .filter(([other, its]) => other !== node && cross(box, its))
        .map(([other]) => [node.data, other.data]));
}"""


def test_job_page_stays_true_while_history_moves_on(screen, stage):
    page, runs = screen.page, screen.runs
    stage.store_job("a", "@daily", args=[2**70])
    stage.run("a", "error", error=LONG_ERROR)
    attempt = stage.start(stage.send("a"))
    screen.open("job=a")
    expect(screen.region("Definition")).to_contain_text(str(2**70))
    expect(page.locator(".alert .cause")).to_contain_text("charge\nand gave", use_inner_text=True)
    expect(runs.first).to_contain_text(re.compile(r"\w+ \d+, \d{4}.*E[SD]Trunning"))

    runs.first.click()
    now = stage.now()
    stage.db.cron_run.insert_many(
        {"_id": f"s{n}", "v": 1, "job": "default:a", "at": now, "tick": now - 70 + n, "trigger": "schedule"}
        | {"sendStatus": "skipped", "sendReason": "the job was paused" if n < 60 else "a run held the lease"}
        for n in range(70)
    )
    stage.end(attempt)
    screen.refresh()
    expect(runs).to_have_text([re.compile("ok"), re.compile("error")])
    expect(page.get_by_role("link", name="Older")).to_have_count(0)
    expect(page.get_by_role("button", name="Show newer entries")).to_be_visible()
    expect(page.locator(".plot rect")).to_have_count(2)

    screen.press("Run again")
    screen.press("Send the run")
    expect(runs).to_have_text([re.compile("10 ticks.*held the lease"), re.compile("40 ticks.*was paused")])
    stage.send("a", trigger="backfill")
    stage.client.pause("a", until="1h")
    screen.refresh()
    expect(runs.nth(1)).to_contain_text("backfill")
    expect(runs.first).to_contain_text(re.compile(r"paused.*until \w+ \d+, \d{4}.*E[SD]T"))
    tick = stage.client.next_runs("a", 1, stage.client.job("a").pauses[0].until)[0]
    shown = page.locator("[data-key='Next run'] time").get_attribute("datetime")
    assert datetime.fromisoformat(shown) == tick
    expect(page.locator(".ticks time")).to_have_count(5)
    expect(screen.region("Coming ticks").locator(".footnote")).to_have_text(
        "These come after the pause has ended."
    )
    page.set_viewport_size(PHONE)
    assert page.evaluate(OVERPRINTED) == []


def test_older_goes_on_from_the_entries_that_an_opened_run_holds(screen, stage):
    def add_runs(numbers):
        stage.db.cron_run.insert_many(
            {
                "_id": f"r{n}",
                "v": 1,
                "job": "default:a",
                "at": start + n,
                "tick": start + n,
                "trigger": "schedule",
            }
            | {"status": "error", "error": f"failure {n}."}
            for n in numbers
        )

    start, runs = stage.now() - 1000, screen.runs
    stage.store_job("a")
    add_runs(range(52))
    screen.open("job=a")
    runs.first.click()
    add_runs(range(52, 120))
    screen.refresh()
    expect(screen.page.get_by_role("button", name="Show newer entries")).to_be_visible()
    screen.page.get_by_role("link", name="Older").click()
    expect(runs).to_have_text([re.compile("failure 1."), re.compile("failure 0.")])


def test_resume_lifts_what_was_shown_and_ticked(screen, stage):
    page, client, dialog = screen.page, stage.client, screen.dialog
    for name in ("m:1", "m:2", "m:3", "other"):
        stage.store_job(name, timedelta(hours=1), last_run_at=datetime.now(UTC) - timedelta(hours=3.5))
    client.pause_many("", "database move")
    client.pause("m:1", "legal hold")
    screen.open("search=m:")
    screen.press("Resume by prefix")
    expect(dialog.locator(".boxes label")).to_have_text(["database move · 3 jobs", "legal hold · 1 job"])
    expect(dialog).to_contain_text("Tick the pauses to lift.")
    dialog.get_by_label("database move").check()
    screen.field("Ticks of the paused time").select_option("all")
    expect(dialog).to_contain_text("2 jobs will run again, and 1 will stay paused. 6 runs will be sent")
    screen.press("Resume them")
    expect(screen.status).to_have_text("2 jobs resumed. 1 still paused.")
    assert [(job.paused, sum(send.count for send in job.pending)) for job in client.jobs()] == [
        *[(True, 0), (False, 3), (False, 3), (True, 0)]
    ]

    screen.open("job=other")
    screen.press("Resume")
    screen.field("Ticks of the paused time").select_option("all")
    expect(dialog).to_contain_text("The job will run again. 3 runs will be sent to catch up.")
    screen.press("Cancel")

    screen.open("job=m:1")
    expect(screen.headline).to_have_text("m:1")
    screen.press("Resume")
    expect(dialog).to_contain_text("The job will run again.")
    client.resume("m:1", "legal hold")
    stage.now()
    client.pause("m:1", "legal hold")
    screen.press("Resume the job")
    expect(screen.status).to_have_text("The job stays paused: it has another pause.")
    assert client.job("m:1").paused

    screen.open("job=m:2")
    expect(screen.headline).to_have_text("m:2")
    screen.press("Backfill")
    screen.field("Up to, not including").fill(f"{datetime.now(UTC):%F %T}")
    expect(dialog).to_contain_text("3 ticks with a good run will be passed over.")
    dialog.get_by_label("Also repeat ticks").check()
    expect(dialog.locator(".count")).to_have_text(re.compile(r"^2[45] runs will be requested.$"))
    screen.press("Cancel")
    screen.press("Pause")
    expect(dialog).to_contain_text("A pause alone does not stop them.")
    screen.press("Pause the job")
    expect(page.get_by_text("The pause does not stop requested runs")).to_be_visible()
    expect(page.get_by_role("button", name="Cancel the requests")).to_be_visible()
    screen.press("Resume")
    screen.press("Resume the job")
    screen.press("Pause")
    screen.field("Also cancel the 3 requested runs").check()
    screen.press("Pause the job")
    expect(screen.status).to_have_text("The job is paused. 3 requested runs cancelled.")
    assert client.job("m:2").pending == ()


def test_dialog_waits_for_its_answer_and_acts_on_what_it_showed(screen, stage):
    page, dialog = screen.page, screen.dialog
    stage.store_job("a", "0 * * * *", timezone="+05:30")
    stage.hold(stage.start(stage.send("a")))
    screen.open("job=a")
    screen.press("Release")
    # A second tap, wherever it lands, while the dialog is new.
    assert page.evaluate(
        """() => {
            document.querySelector("dialog [data-action]").click();
            document.querySelector("[data-action=release]").click();
            const { x, y } = document.querySelector("dialog .danger").getBoundingClientRect();
            return !document.elementFromPoint(x + 5, y + 5).closest("form");
        }"""
    )
    expect(dialog.get_by_role("button", name="Cancel")).to_be_focused()
    stage.client.release("a", force=True)
    stage.hold(stage.start(stage.send("a")))
    screen.press("Release the lease")
    expect(dialog).to_contain_text("a later one holds the lease")
    assert not stage.client.job("a").lease.aborting
    page.keyboard.press("Escape")

    page.route("**/backfill?*", lambda route: route.abort(), times=1)
    screen.press("Backfill")
    expect(dialog).to_contain_text("does not answer")
    expect(dialog).to_contain_text("24 runs will be requested.")
    page.route("**/backfill?*", lambda route: route.abort(), times=1)
    screen.press("Request the runs")
    expect(dialog).to_contain_text("It may or may not have been done.")
    held = screen.hold("**/backfill?*")
    screen.press("Request the runs")
    screen.wait_until(lambda: held)
    for _ in range(3):
        page.keyboard.press("Escape")
    dialog.get_by_role("button", name="Cancel").click(force=True)
    expect(dialog).to_contain_text("Working…")
    page.evaluate("location.hash = ''")
    expect(dialog).to_be_hidden()
    held[0].fulfill(status=409, json={"ok": False, "error": "too many requests"})
    expect(screen.status).to_contain_text("“Request the runs” was not done. Too many requests")

    page.route("**/_session", lambda route: route.abort())
    screen.press("Sign out")
    expect(screen.status).to_contain_text("you are still signed in")


def previewed(screen):
    times = screen.region("Preview").locator(".ticks li")
    expect(screen.page.locator("aside[aria-busy]")).to_have_count(0)
    return times.all_text_contents()


def test_picker_and_text_follow_each_other_and_typing_survives(screen, stage):
    page, field = screen.page, screen.field
    screen.open("page=new")
    field("Task").fill("shop.wrok")
    expect(screen.note("Task")).to_have_text("It must match shop.*")
    Workers(stage.connection).record_tasks(["shop.work", "shop.mail", "billing.charge"], ["celery"])
    page.reload()
    field("Name").fill("report")
    offered = field("Task").evaluate("input => [...input.list.options].map((each) => each.value)")
    assert offered == ["shop.mail", "shop.work"]
    field("Task").fill("shop.wrok")
    expect(screen.note("Task")).to_contain_text("No worker has recorded this task")
    field("Time zone").fill("Asia/Tokyo")
    for text, picked in (
        ("*/10 * * * *", {"How often": "minutes", "Every": "10"}),
        ("5 * * * *", {"How often": "hourly", "At minute": "5"}),
        ("0 7 L * *", {"How often": "monthly", "Which day": "last", "What time": "07:00"}),
        ("15m", {"How often": ""}),
        ("weekdays at 6pm", {"How often": "weekly", "What time": "18:00"}),
    ):
        field("Schedule").fill(text)
        for label, value in picked.items():
            expect(field(label)).to_have_value(value)
    field("Tue").uncheck()
    field("What time").fill("08:30")
    expect(field("Schedule")).to_have_value("every monday, wednesday, thursday and friday at 08:30")
    for often, words in (
        ("minutes", "10 minutes"),
        ("hourly", "5"),
        ("daily", "08:30"),
        ("monthly", "last day"),
    ):
        field("How often").select_option(often)
        assert len(previewed(screen)) == 5, field("Schedule").input_value()
        expect(screen.region("Preview").locator(".words")).to_contain_text(words)
    field("How often").select_option("once")
    field("Which day").fill("2040-01-07")

    page.reload()
    expect(page.get_by_text("What you typed earlier is back")).to_be_visible()
    page.get_by_role("link", name="All jobs").click()
    page.go_back()
    expect(field("Schedule")).to_have_value("2040-01-07 08:30")

    field("Task").fill("billing.charge")
    field("Description").press("Control+End")
    screen.press("Create the job")
    expect(screen.note("Task")).to_have_text(
        "task 'billing.charge' is not listed in mongobeat_editable_tasks"
    )
    expect(screen.note("Task")).to_be_in_viewport()
    field("Task").fill("shop.work")
    page.get_by_text("Trouble and alerts").click()
    field("Stalled after").fill("soon")
    page.get_by_text("Trouble and alerts").click()
    field("Name").press("Enter")
    expect(field("Stalled after")).to_be_focused()
    expect(screen.note("Stalled after")).to_be_in_viewport(ratio=1)
    field("Stalled after").fill("")
    field("Celery options").fill('{"overlap": "never"}')
    expect(screen.note("Celery options")).to_contain_text("overlap: use 'allow'")
    field("Celery options").fill("")
    with pytest.raises(InvalidJob) as refusal:
        preview("61 * * * *")
    field("Schedule").fill("61 * * * *")
    expect(screen.note("Schedule")).to_have_text(refusal.value.problem)
    field("Schedule").fill("schedule: x")
    expect(screen.note("Schedule")).to_contain_text("schedule:")
    field("Schedule").fill("2040-01-07 08:30")
    page.keyboard.press("Enter")
    expect(screen.status).to_have_text("The job was created.")
    assert stage.client.job("report").next_run == datetime(2040, 1, 6, 23, 30, tzinfo=UTC)
    screen.open("page=new")
    expect(field("Name")).to_have_value("")


def test_preview_is_the_job_that_is_saved_and_conflicts_say_what_happened(screen, stage):
    page, field, client = screen.page, screen.field, stage.client
    options = {"retry_policy": {"max_retries": 3}, "queue": "mail"}
    stage.store_job(
        "a",
        timedelta(hours=7),
        timezone="Europe/Berlin",
        start_at="2040-01-07 09:00",
        end_at="2040-12-31",
        options=options,
    )
    screen.open("edit=a")
    expect(field("Starts")).to_have_value("2040-01-07 09:00")
    expect(field("Ends")).to_have_value("2040-12-31")
    expect(screen.note("Celery options")).to_contain_text("retry_policy")
    field("Time zone").fill("Asia/Tokyo")
    field("Celery options").fill('{"queue": "slow"}')
    assert "09:00:00 +09:00" in previewed(screen)[0]
    field("Starts").fill("2040-02-01 10:15")
    ticks = previewed(screen)
    assert re.search(r"Feb 1, 2040.*10:15:00 \+09:00", ticks[0])

    for theirs, choice in (("fast", "Keep mine"), ("urgent", "Take theirs")):
        client.update("a", options=options | {"queue": theirs}, description=theirs)
        screen.press("Save changes")
        screen.press("Load their changes, and keep mine")
        expect(page.get_by_role("alert").first).to_contain_text(
            re.compile(f"both changed.*{theirs}.*slow", re.S)
        )
        screen.press("Save changes")
        expect(page.get_by_text("first choose between")).to_be_in_viewport()
        screen.press(choice)
    assert json.loads(field("Celery options").input_value()) == {"queue": "urgent"}
    field("Celery options").fill('{"queue": "urgent", "priority": 3}')

    def lose_answer(route):
        route.fetch()
        route.abort()

    page.route("**/_data/job?*", lose_answer, times=1)
    screen.press("Save changes")
    expect(page.get_by_text("It may or may not have been done")).to_be_in_viewport()
    screen.press("Save changes")
    expect(screen.status).to_contain_text("Only the answer was lost")
    expect(page.locator(".ticks li > span:first-child")).to_have_text(ticks)
    job = client.job("a")
    assert (job.description, job.options) == ("urgent", options | {"queue": "urgent", "priority": 3})

    page.get_by_role("link", name="Edit").click()
    field("Description").fill("mine")
    client.unregister("a")
    screen.press("Save changes")
    expect(page.get_by_text("this job has been removed")).to_be_in_viewport()
    screen.press("Create it again")
    expect(screen.status).to_have_text("The job was created.")
    assert client.job("a").description == "mine"

    client.update("a", options={"link": {"task": "billing.charge", "args": [], "kwargs": {}, "options": {}}})
    screen.refresh()
    expect(screen.region("Definition")).to_contain_text("Not editable: the option 'link' names another task")
    expect(page.get_by_role("link", name="Edit")).to_have_count(0)


def test_declared_job_is_overridden_and_reverted_and_found_by_its_labels(screen, stage, monkeypatch):
    page, client = screen.page, stage.client
    stage.declare("digest", "0 8 * * *", labels={"plan": "free"})
    stage.store_job("other")
    screen.open("job=digest")
    page.get_by_role("link", name="Override").click()
    screen.field("What time").fill("09:30")
    screen.field("Reason").fill("INC-42")
    assert "09:30:00" in previewed(screen)[0]
    screen.field("Until").fill("2020-01-01")
    expect(screen.note("Until")).to_contain_text("has passed")
    screen.field("Until").fill("48h")
    assert [re.search(r"\d\d:\d\d:00", tick)[0] for tick in previewed(screen)] == ["09:30:00"] * 2 + [
        "08:00:00"
    ] * 3
    expect(screen.region("Preview")).to_contain_text("The override ends at")

    def after_a_colleague(*args, **kwargs):
        monkeypatch.undo()
        client.override("digest", schedule="0 11 * * *")
        return OverridingCalls.override(*args, **kwargs)

    monkeypatch.setattr(OverridingCalls, "override", after_a_colleague)
    screen.press("Save changes")
    screen.press("Load their changes, and keep mine")
    screen.press("Keep mine")
    client.override("digest", until="1h")
    screen.press("Save changes")
    screen.press("Load their changes, and keep mine")
    expect(page.get_by_text("someone else has changed")).to_have_count(0)
    screen.press("Save changes")
    expect(page.locator(".alert")).to_contain_text(re.compile(r"INC-42by ann.*30 9 .* code has 0 8 "))

    screen.press("Revert")
    api = f"{page.url.partition('#')[0]}api/cron/digest"
    answer = page.request.post(f"{api}/override", data={"stallAfter": "1h"}, headers={"X-Mongobeat": "1"})
    assert answer.json()["override"]["values"] == {"schedule": "30 9 * * *", "stall_after": "1h"}
    screen.press("Revert it")
    expect(screen.dialog).to_contain_text("Nothing was reverted")
    screen.press("Cancel")
    screen.refresh()
    expect(page.locator(".alert")).to_contain_text("stall_after")
    screen.press("Revert")
    screen.press("Revert it")
    expect(screen.status).to_have_text("The job follows the code again.")
    assert client.job("digest").schedule == "0 8 * * *"
    assert page.request.post(f"{api}/revert", headers={"X-Mongobeat": "1"}).json()["reverted"] is False

    page.get_by_role("link", name="plan=free").click()
    expect(page.locator(".jobs .job-link")).to_have_text(["digest"])
    screen.press("Pause by prefix")
    expect(screen.dialog).to_contain_text("1 job will be paused.")
    screen.press("Pause them")
    expect(screen.status).to_have_text("1 job paused.")
    screen.press("Resume by prefix")
    expect(screen.dialog).to_contain_text("1 job will run again, and 0 will stay paused.")


def test_pools_and_the_jobs_that_follow_one_another_are_shown(screen, stage):
    page = screen.page
    stage.node(pools=(PoolSize("crm", 20),))
    stage.store_job("etl", pool="crm")
    stage.store_job("report", "@after etl", run_at_once=True, paused=True)
    stage.change("etl", pool_wait=PoolWait("crm", stage.now()))
    screen.open()
    expect(screen.region("Pools").get_by_role("cell")).to_have_text(["crm", "20", "0", "0", "1"])
    expect(page.locator(".jobs")).to_contain_text("waits for pool crm")
    screen.open("job=etl")
    expect(page.locator(".alert")).to_contain_text("Waits for a slot of the pool crm")
    screen.region("Other jobs").get_by_role("link", name="report").click()
    expect(screen.region("Other jobs")).to_contain_text("Runs afteretl")
    expect(page.get_by_role("button", name="Backfill")).to_have_count(0)
    page.get_by_role("link", name="Edit").click()
    expect(screen.region("Preview").locator(".words")).to_contain_text("etl")
    expect(screen.region("Preview")).not_to_contain_text("No tick")
    expect(screen.field("When the job is created")).to_have_value("true")
    expect(screen.field("After an outage").locator(":checked")).to_have_text("Send every tick")


def test_place_and_focus_survive_refreshes_back_and_reload(screen, stage):
    page, names = screen.page, screen.page.locator(".jobs .job-link")
    stage.client.register_many({"name": f"j{n:02}", "task": "t", "schedule": "@yearly"} for n in range(60))
    screen.open()
    search = page.get_by_role("searchbox")
    names.nth(30).focus()
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Next page")).to_be_focused()
    page.keyboard.press("n")
    expect(names).to_have_count(10)
    page.keyboard.press("p")
    expect(names).to_have_count(50)

    names.nth(29).focus()
    page.keyboard.press("ArrowDown")
    place = names.nth(30).bounding_box()
    page.keyboard.press("Enter")
    expect(screen.headline).to_have_text("j30")
    for name in ("j01", "j02"):
        stage.run(name, "error", error=LONG_ERROR)
    for leave in (page.go_back, page.reload):
        leave()
        expect(screen.headline).to_have_text("2 jobs failing")
        expect(screen.region("Recent failures")).to_be_attached()
        expect(page.locator(".timeline")).to_be_attached()
        expect(names.nth(30)).to_be_focused()
        assert names.nth(30).bounding_box() == pytest.approx(place, abs=1)

    page.keyboard.press("Enter")
    expect(screen.headline).to_have_text("j30")
    for name in ("j01", "j02"):
        stage.run(name)
    page.go_back()
    expect(screen.headline).to_have_text("Nothing needs attention")
    expect(names.nth(30)).to_be_focused()
    assert names.nth(30).bounding_box() == pytest.approx(place, abs=1)
    for name in ("j01", "j02"):
        stage.run(name, "error", error=LONG_ERROR)
    screen.refresh()
    expect(screen.headline).to_have_text("2 jobs failing")

    page.keyboard.press("/")
    place = search.bounding_box()
    page.keyboard.type("j59")
    stage.run("j02")
    expect(names).to_have_text(["j59"])
    screen.refresh()
    expect(screen.headline).to_have_text("1 job failing")
    assert search.bounding_box() == pytest.approx(place, abs=1)

    # Its row moves, and then goes.
    stage.run("j03", "error")
    cards = screen.region("Attention").locator(".job-link")
    screen.refresh()
    expect(cards).to_have_text(["j03", "j01"])
    cards.last.focus()
    stage.run("j01")
    stage.run("j01", "error")
    screen.refresh()
    expect(cards).to_have_text(["j01", "j03"])
    expect(cards.first).to_be_focused()
    stage.run("j01")
    screen.refresh()
    expect(screen.headline).to_be_focused()
