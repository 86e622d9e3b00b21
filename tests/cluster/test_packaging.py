"""The package as users install it, away from the checkout: its files, `dev`, and the pytest plugin."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import zipfile
from pathlib import Path
from urllib.request import Request, urlopen

import psutil
import pytest
from pymongo import MongoClient

from celery_mongobeat import Client
from harness import binaries, wait_for

ROOT = Path(__file__).parents[2]

#: It has never heard of mongobeat, and its settings name production in every way that Celery knows.
SHOP = """
import os
from celery import Celery, current_app

PRODUCTION = os.environ["PRODUCTION"]
os.environ["CELERY_BROKER_WRITE_URL"] = f"redis://{PRODUCTION}"  # As an env file would.

class Settings:
    CELERY_BROKER_URL = f"amqp://{PRODUCTION}"
    CELERY_BROKER_READ_URL = f"amqp://{PRODUCTION}"
    CELERY_BROKER_TRANSPORT = "redis"
    CELERY_BROKER_USE_SSL = True
    CELERY_BROKER_USER = "shop"
    CELERY_RESULT_BACKEND = f"mongodb://{PRODUCTION}/results"
    CELERY_MONGODB_BACKEND_SETTINGS = {"host": f"mongodb://{PRODUCTION}"}
    CELERY_TASK_ALWAYS_EAGER = True
    CELERY_TASK_ROUTES = {"shop.mail": {"queue": "mail"}}
    CELERY_BEAT_SCHEDULER = "redbeat.RedBeatScheduler"
    CELERY_REDBEAT_REDIS_URL = f"redis://{PRODUCTION}"
    CELERY_BEAT_SCHEDULE = {"poll": {"task": "shop.poll", "schedule": 1, "options": {"queue": "orders"}}}

app = Celery("shop")
app.config_from_object(Settings, namespace="CELERY")
app.backend  # An import may connect.

@app.task
def poll():
    mail.delay()

@app.task
def mail():
    import celery_mongobeat
    print("Mailed by " + celery_mongobeat.__file__)
    return "mailed"
"""
#: The same app after it has taken mongobeat up.
SHOP_WITH_MONGOBEAT = f"""{SHOP}
import celery_mongobeat as mongobeat

os.environ["MONGOBEAT_JWT_KEY"] = "k" * 32
app.conf.update(
    mongobeat_enabled=False,
    mongobeat_notify=f"json://{{PRODUCTION}}",
    mongobeat_ping_url=f"http://{{PRODUCTION}}",
    mongobeat_client_options={{"tls": True}},
)

@app.task
def charge():
    raise ConnectionError("declined")

@mongobeat.signals.job_alert.connect
def page(**_):
    print("Paged someone")

jobs = mongobeat.Client(app, url=f"mongodb://{{PRODUCTION}}/shop", timeout=30)
jobs.register("charge", "shop.charge", "1s", options={{"queue": "billing"}})
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder into which the wheel is unpacked."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = folder.glob("mongobeat-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def production():
    """A port that takes connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


@pytest.fixture
def laptop(cluster, site, production):
    address = f"127.0.0.1:{production.getsockname()[1]}"
    cluster.env.update(
        PYTHONPATH=str(site),
        PATH=f"{binaries.mongod().parent}{os.pathsep}{os.environ['PATH']}",
        PRODUCTION=address,
        MONGOBEAT_URL=f"mongodb://{address}/shop",
        **dict.fromkeys(("CELERY_BROKER_URL", "BROKER_URL", "CELERY_RESULT_BACKEND"), f"redis://{address}"),
    )
    yield cluster
    with pytest.raises(BlockingIOError):
        production.accept()


def start_dev(laptop):
    dev = laptop.celery("-A", "shop", "mongobeat", "dev")
    dev.wait_for_log("Ctrl-C stops everything.", timeout=120)
    origin, token = re.search(r"^Dashboard: (\S+)/#token=(\S+)", dev.log(), re.MULTILINE).groups()
    with urlopen(
        Request(f"{origin}/api/cron", headers={"Authorization": f"Bearer {token}"}), timeout=30
    ) as page:
        assert page.status == 200
    return dev, re.search(r"^MongoDB: +(\S+)", dev.log(), re.MULTILINE)[1]


def wait_until_gone(processes):
    def is_running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert len(processes) >= 4
    wait_for(lambda: not any(map(is_running, processes)), what="every process of dev to end")


def test_the_wheel_has_every_file(site):
    def files(folder):
        found = (path for path in (folder / "celery_mongobeat").rglob("*.*") if path.suffix != ".pyc")
        return {path.relative_to(folder) for path in found}

    assert files(site) == files(ROOT)
    beside = {path.name for path in site.iterdir() if path.suffix != ".dist-info"} - {"__pycache__"}
    assert beside == {"celery_mongobeat", "pytest_mongobeat.py"}


def test_dev_runs_an_app_away_from_production_keeps_its_data_and_leaves_nothing_running(laptop, site):
    laptop.write_app(SHOP, "shop")
    dev, url = start_dev(laptop)
    with Client(url=url, timeout=30) as client, MongoClient(url) as connection:
        dev.wait_for_log(f"Mailed by {site}")
        wait_for(lambda: client.job("poll").last_success, what="the guard's record of a run")
        results = connection.get_default_database().celery_taskmeta
        wait_for(lambda: results.find_one({"result": '"mailed"'}), what="a result")
        client.pause("poll", reason="kept")
    assert f"export CELERY_BROKER_WRITE_URL={url}\n" in (laptop.folder / ".mongobeat" / "env").read_text()
    second = laptop.mongobeat("dev", app="shop")
    assert (second.returncode, "another dev is using" in second.stderr) == (1, True), second.stderr

    started = psutil.Process(dev.pid).children(recursive=True)
    dev.signal(signal.SIGINT)
    assert dev.wait() == 0
    assert "Traceback" not in dev.log()
    wait_until_gone(started)

    laptop.write_app(SHOP_WITH_MONGOBEAT, "shop")
    dev, url = start_dev(laptop)
    with Client(url=url, timeout=30) as client, MongoClient(url) as connection:
        assert [pause.reason for pause in client.job("poll").pauses] == ["kept"]
        delivered = {"name": "charge", "trouble": "failing", "owed": []}
        wait_for(lambda: connection.get_default_database().cron_node.find_one(delivered), what="the alert")
    assert "Paged someone" not in dev.log()

    started = psutil.Process(dev.pid).children(recursive=True)
    dev.signal(signal.SIGKILL)
    wait_until_gone(started)


def test_dev_ends_with_the_error_of_an_app_that_cannot_be_imported(laptop):
    laptop.write_app("import a_missing_package", "shop")
    done = laptop.mongobeat("dev", app="shop")
    assert done.returncode == 1
    assert done.stdout.count("No module named 'a_missing_package'") == 1
    assert "has ended with exit code 1" in done.stderr


FIXTURE_TESTS = """
import os, sys

def test_a_run_that_has_not_used_the_fixture_has_imported_nothing():
    assert "pytest_mongobeat" in sys.modules
    assert not {"celery_mongobeat", "celery", "pymongo"} & sys.modules.keys()

def test_an_app_builds_its_clients():
    global clients
    from celery_mongobeat import Client
    del os.environ["MONGOBEAT_URL"]
    clients = [Client(), Client(url=f"mongodb://{os.environ['PRODUCTION']}/shop", namespace="shop")]

def test_they_use_the_database_of_the_fixture(mongobeat_client):
    for number, client in enumerate(clients):
        client.register(f"job {number}", "shop.work", "1h")
    assert [job.name for job in mongobeat_client.jobs()] == ["job 0", "job 1"]

def test_the_next_test_finds_it_empty(mongobeat_client):
    assert list(clients[1].jobs()) == list(mongobeat_client.jobs()) == []

def test_without_the_fixture_a_client_has_its_own_settings_again():
    import pytest
    from celery_mongobeat import ConfigError
    with pytest.raises(ConfigError, match="mongobeat_url is not set"):
        clients[0].nodes()
"""


def test_the_plugin_is_free_until_used_and_then_takes_every_client_to_its_server(laptop):
    laptop.write_app(FIXTURE_TESTS, "test_fixture")
    run = laptop.python("-m", "pytest", "-q")
    assert (run.wait(120), "5 passed" in run.log()) == (0, True), run.log()


def test_the_tests_of_the_fastapi_example_pass(laptop):
    shutil.copytree(ROOT / "examples" / "fastapi_service", laptop.folder, dirs_exist_ok=True)
    run = laptop.python("-m", "pytest", "-q")
    assert (run.wait(120), "5 passed" in run.log()) == (0, True), run.log()
