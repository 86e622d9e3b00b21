"""Follows the README and each guide from start to end, against real servers."""

import re
import shelve
import shlex
import shutil
import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta
from urllib.request import urlopen

import pytest
import yaml
from pymongo import MongoClient

from celery_mongobeat import Client
from celery_mongobeat.cli import mongobeat as commands
from harness import drain, wait_for
from tests.command_line import mongobeat
from tests.manual_pages import ROOT, code_spans, read
from tests.manual_reader import Reader
from tests.receivers import Webhook

#: The app that a reader already has.
SHOP = """
    from celery import Celery

    app = Celery("shop", broker="{broker}")
    app.conf.beat_schedule = {{
        "poll": {{"task": "shop.poll", "schedule": 0.5}},
        "export": {{"task": "shop.export", "schedule": 3600}},
    }}

    @app.task
    def poll():
        pass

    @app.task
    def export():
        pass
"""


@pytest.fixture
def client(mongo_url):
    with Client(url=mongo_url) as client:
        yield client


@pytest.fixture
def open_page(cluster, client, mongo_url, redis_url):
    cluster.write_app(SHOP.format(broker=redis_url), "shop")
    servers = {"mongodb://localhost/shop": mongo_url, "redis://localhost": redis_url}
    return lambda page, addresses=(): Reader(page, cluster, client, servers | dict(addresses))


def test_the_readme_runs_an_existing_app(open_page, redis_url):
    reader = open_page("README.md")
    reader.follow("mongobeat")

    wait_for(lambda: drain(redis_url), what="a message")
    with urlopen(re.search(r"Dashboard: (\S+)", reader.started["serve"][0].log())[1], timeout=30) as page:
        assert b"mongobeat" in page.read()
    assert reader.unread == []


def test_an_app_moves_over_and_back(open_page, cluster, client):
    def stock_beats_last_runs():
        with shelve.open(cluster.folder / "celerybeat-schedule", "r") as shelf:
            return {name: entry.last_run_at for name, entry in shelf["entries"].items()}

    reader = open_page("docs/guides/move.md")
    stock = cluster.celery("-A", "shop", "beat", "-l", "info")
    reader.follow("1.")
    stock.wait_for_log("Sending due task")
    stock.terminate()
    left = stock_beats_last_runs()

    reader.follow("2.", "3.")
    assert abs(client.job("export").next_run - left["export"] - timedelta(hours=1)) < timedelta(seconds=0.01)
    reader.follow("4.")
    wait_for(lambda: client.job("poll").last_success, what="an outcome")

    reader.started["beat"][0].terminate()
    shutil.copy(ROOT / "examples/migration/way_back.py", cluster.folder)
    reader.follow("The way back")
    assert stock_beats_last_runs()["poll"] > left["poll"]
    assert reader.unread == []


def test_each_month_is_billed_once(open_page, client, mongo_url):
    def runs():
        return [(entry.tick.month, entry.status) for entry in client.history("invoices") if entry.tick]

    reader = open_page("docs/guides/never-twice.md")
    with MongoClient(mongo_url) as mongo:
        db = mongo.get_default_database()
        db.customers.insert_many([{"_id": "ada", "fee": 5}, {"_id": "bo", "fee": 7}])
        reader.follow("1.", "2.")
        assert (len(client.nodes()), runs()) == (2, [(2, "ok"), (1, "ok")])

        db.invoices.delete_one({"_id": "bo/2025-02"})  # As if the run had died halfway.
        reader.follow("3.")
        wait_for(lambda: runs() == [(2, "ok"), (2, "ok"), (1, "ok")], what="the rerun")
        assert sorted(db.invoices.distinct("_id")) == [
            "ada/2025-01",
            "ada/2025-02",
            "bo/2025-01",
            "bo/2025-02",
        ]
    assert reader.unread == []


def test_a_nightly_load_runs_its_steps(open_page, client):
    reader = open_page("docs/guides/workflows.md")
    reader.follow("1.", "2.")
    assert client.history("etl")[0].steps == {"ok": 4}
    assert reader.unread == []


def test_a_customer_gets_a_schedule(open_page, client):
    reader = open_page("docs/guides/customers.md")
    reader.follow("1.")
    reader.follow("2.", "3.", "4.")
    reader.started["worker"][0].wait_for_log(
        "Report for 42, from 2024-12-31 08:00:00+00:00 to 2025-01-31 08:00:00+00:00"
    )

    reader.follow("5.")
    assert [job.name for job in client.jobs(prefix="report/")] == ["report/43", "report/44"]
    assert reader.unread == []


def test_production_has_probes_and_alerts(open_page, cluster):
    with closing(Webhook()) as hook:
        addresses = {
            "slack://TOKEN_A/TOKEN_B/TOKEN_C": hook.url,
            "https://monitor.example": f"http://{hook.address}",
            "/tmp/heartbeat": str(cluster.folder / "heartbeat"),
        }
        reader = open_page("docs/guides/production.md", addresses)
        (pod,) = yaml.safe_load(reader.take("2.")[0].text)["containers"]
        liveness = pod["livenessProbe"]["exec"]["command"]
        assert subprocess.run(liveness, capture_output=True).returncode == 1

        cluster.env.update({variable["name"]: variable["value"] for variable in pod["env"]})
        reader.run(pod["args"])
        assert subprocess.run(liveness).returncode == 0
        assert "Healthy" in reader.run(pod["readinessProbe"]["exec"]["command"])

        reader.follow("3.", "On call")
        assert (len(hook.posts), hook.gets) == (1, [("/ping/shop", None)])
    assert reader.unread == []


def test_each_remedy_for_on_call_is_a_command_that_works(client, mongo_url):
    """Each gets a job of its own, which is paused and has been due."""
    section = read("docs/guides/production.md").partition("Below, commands")[2]
    remedies = [span for span in code_spans(section) if span.split()[0] in commands.list_commands(None)]
    assert len(remedies) > 15
    yesterday = datetime.now(UTC) - timedelta(days=1)
    for number, remedy in enumerate(remedies):
        name = f"job-{number}"
        client.register(name, "shop.typo", "@hourly", paused=True, last_run_at=yesterday)
        values = {"NAME": name, "TICK": "2025-01-01 02:00", "START": "2025-01-01", "END": "2025-01-02"}
        assert mongobeat(shlex.join(values.get(word, word) for word in remedy.split()), url=mongo_url).output


def test_an_export_is_imported_into_another_namespace(open_page, cluster, client, mongo_url):
    cluster.env["MONGOBEAT_URL"] = mongo_url
    reader = open_page("docs/export.md")
    (line,) = reader.take("The file")
    mongobeat("import -", url=mongo_url, input=line.text)

    reader.follow("Export and import")
    with Client(url=mongo_url, namespace="staging") as staging:
        assert staging.job("poll").schedule == client.job("poll").schedule == "30s"
    assert reader.unread == []


def test_the_example_of_a_command_prints_what_it_shows(open_page):
    open_page("docs/commands.md").follow("Preview a schedule")
