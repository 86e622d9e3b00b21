"""A server that denies a privilege or lacks a feature gets one line that names it, and is never an outage."""

import re
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from celery import Celery
from pymongo import MongoClient

from celery_mongobeat import Client, StoreUnavailable
from celery_mongobeat.beat.outage import Outages
from celery_mongobeat.beat.outage_log import OutageLog
from celery_mongobeat.db.errors import StoreRefuses
from harness import Mongo, wait_for
from harness.beats import publishes, write_app
from tests.command_line import mongobeat
from tests.runs import stamped

APP = """
    from celery_mongobeat.beat.loop import Loop

    app.conf.mongobeat_client_options = {"appname": ME.partition("-")[0]}
    if not os.environ.get("STORED_ONLY"):
        app.conf.beat_schedule = {"declared": every("200ms")}
    run_once = Loop.run_once

    def noted_turn(self, stopping):
        seconds = run_once(self, stopping)
        record(event="turn")
        return seconds

    Loop.run_once = noted_turn

    @signals.task_postrun.connect
    def handled(**_):
        record(event="handled")
"""
ACTIONS = {"find", "insert", "update", "remove", "createIndex"}
COLLECTIONS = ("cron_lock", "cron_run", "cron_node")
PRIVILEGE, FEATURE = "lacks a privilege", "This server lacks something"
OUTAGE_WORDS = re.compile("unavailable|is back|outage|Traceback", re.IGNORECASE)
NOT_SUPPORTED = 115  # For DocumentDB's own code, 303, a real MongoDB closes the connection.
WRITES = ["insert", "update", "findAndModify"]


@pytest.fixture(scope="module")
def server():
    with Mongo(auth=True) as started:
        yield started


@pytest.fixture(scope="module")
def root(server):
    with MongoClient(server.url) as connection:
        yield connection


def privileges(database, collection=None, action=None):
    """All that the manual asks for, but for one action on one collection."""
    return [
        {
            "resource": {"db": database, "collection": each},
            "actions": sorted(ACTIONS - {action} if each == collection else ACTIONS),
        }
        for each in COLLECTIONS
    ]


def user_url(server, root, database, *lacks, role="mongobeat"):
    """A database with a job that is always due, and a user of it."""
    with Client(url=server.database_url(database), timeout=30) as client:
        client.register("stored", "ping", "200ms")
    root[database].command("createRole", "mongobeat", privileges=privileges(database, *lacks), roles=[])
    root[database].command("createUser", "node", pwd="hunter2", roles=[role])
    return f"mongodb://node:hunter2@{server.address}/{database}"


def complaints(process):
    return re.findall(r"^\[.*: (?:WARNING|ERROR|CRITICAL)/\w+\] (.*)", process.log(), re.MULTILINE)


def check_one_line(process, *words):
    lines = [line for line in complaints(process) if re.search("MongoDB|server", line)]
    assert len(lines) == 1, (process.name, lines)
    assert all(word in lines[0] for word in words), (process.name, lines)
    assert not OUTAGE_WORDS.search(process.log()), process.name
    assert "hunter2" not in process.log()


def test_beat_and_the_guard_name_a_refusal_once(cluster, server, root, redis):
    write_app(cluster, APP)
    urls = {
        "viewer": user_url(server, root, "viewer", role="read"),
        "no_claims": user_url(server, root, "no_claims", "cron_lock", "update"),
        "no_history": user_url(server, root, "no_history", "cron_run", "insert"),
        "rented": user_url(server, root, "rented"),
    }
    words = {
        "viewer": [PRIVILEGE, "cron_"],
        "no_claims": [PRIVILEGE, "update", "cron_lock"],
        "no_history": [PRIVILEGE, "cron_run"],
        "rented": [FEATURE, "failCommand"],
    }
    envs = {
        name: {"MONGOBEAT_URL": url, "CELERY_BROKER_URL": redis.fresh_url(), "GUARD": "1"}
        for name, url in urls.items()
    }
    envs["no_claims"]["STORED_ONLY"] = "1"  # Between two reads of the index, such a node has idle turns.
    with server.fail_point(failCommands=WRITES, errorCode=NOT_SUPPORTED, appName="rented"):
        beats = {name: cluster.beat(name=f"{name}-beat", env=env) for name, env in envs.items()}
        workers = {
            name: cluster.worker(name=f"{name}-worker", env=envs[name], concurrency=1, wait=False)
            for name in ("viewer", "no_history", "rented")
        }
        for name in workers:
            with Celery(broker=envs[name]["CELERY_BROKER_URL"], set_as_current=False) as app:
                for _ in range(3):
                    app.send_task("ping", **stamped("by hand"))
        for name, worker in workers.items():
            worker.wait_until(
                lambda each=worker.name: len(cluster.records(event="handled", process=each)) >= 3, 60, "runs"
            )
            check_one_line(worker, *words[name])
        for name, beat in beats.items():
            beat.wait_until(
                lambda each=beat.name: len(cluster.records(event="turn", process=each)) >= 8, 60, "turns"
            )
            check_one_line(beat, *words[name])
        assert not cluster.records(event="start")
        assert "no longer refuses" not in cluster.logs(10_000)

    # Once that is mended, nothing needs a restart, and the runs that were put off start.
    root.no_claims.command("updateRole", "mongobeat", privileges=privileges("no_claims"))
    for name in ("no_claims", "rented"):
        publishes(cluster, process=f"{name}-beat")
    wait_for(lambda: len(cluster.records(event="start", job="by hand")) == 3, what="the runs")
    assert not OUTAGE_WORDS.search(cluster.logs(10_000))


@pytest.mark.parametrize("case", ["read_role", "one_collection", "feature"])
def test_the_client_and_a_command_name_a_refusal(server, root, case):
    lacks = ("cron_lock", "update") if case == "one_collection" else ()
    url = user_url(server, root, case, *lacks, role="read" if case == "read_role" else "mongobeat")
    wanted = FEATURE if case == "feature" else f"{PRIVILEGE}.*update.*cron_lock"
    fault = (
        server.fail_point(failCommands=WRITES, errorCode=NOT_SUPPORTED)
        if case == "feature"
        else nullcontext()
    )
    with fault:
        with Client(url=url, timeout=30) as client:
            with pytest.raises(StoreUnavailable, match=wanted) as refusal:
                client.pause("stored")
            assert not client.job("stored").paused
        result = mongobeat("pause stored", url=url, code=69)
    assert result.stderr.splitlines() == [f"Error: {refusal.value}"]
    assert not OUTAGE_WORDS.search(result.stderr)


def test_a_refusal_is_named_after_an_outage_and_outlasts_turns_that_work(caplog):
    clock = SimpleNamespace(seconds=0)
    runtime = SimpleNamespace(uptime=lambda: clock.seconds)
    peers = SimpleNamespace(id="node", lost_touch=lambda: None, outage_log=OutageLog(runtime))
    outages = Outages(SimpleNamespace(caveat=None, delivery=None), peers, None, runtime)
    outages.mongo_failed(StoreUnavailable("MongoDB is unavailable"))
    for clock.seconds in range(0, 60, 5):
        outages.mongo_failed(StoreRefuses("It lacks x"))
        outages.mongo_worked()
        assert peers.problem == "It lacks x"
    clock.seconds += 11
    outages.mongo_worked()
    assert peers.problem is None
    assert caplog.messages[2:] == [
        "It lacks x. No tick is sent until that is mended.",
        "MongoDB no longer refuses this node's requests.",
    ]
