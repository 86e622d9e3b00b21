"""`update`, `sync` and `if_version`, and edits that race with the nodes."""

import pickle
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from celery import Celery

from celery_mongobeat import Client, ConfigError, InvalidJob, JobChanged, JobExists, JobNotFound
from celery_mongobeat.client.client import client_on
from celery_mongobeat.control import editor
from celery_mongobeat.db.connection import Connection
from celery_mongobeat.settings import load_settings
from celery_mongobeat.ticks.claims import Claims
from celery_mongobeat.ticks.reading import Rows
from harness import Link, wait_for
from tests.stage import Stage


@pytest.fixture(scope="module")
def shared_stage(mongo):
    stage = Stage(mongo.fresh_url())
    yield stage
    stage.close()


@pytest.fixture
def stage(shared_stage):
    return shared_stage.cleared()


@pytest.fixture
def client(stage):
    return stage.client


def dump(stage):
    return [list(stage.db[name].find()) for name in ("cron_lock", "cron_run")]


def entry(name, schedule="1h", **fields):
    return {"name": name, "task": "t", "schedule": schedule, **fields}


FULL = {
    "args": [Decimal("1.5")],
    "kwargs": {"a": 1},
    "options": {"queue": "mail", "task_id": "fixed"},
    "timezone": "Asia/Tokyo",
    "overlap": "wait",
    "catchup": "all",
    "lease_seconds": 30.5,
    "deadline": timedelta(minutes=5),
    "start_at": datetime(2090, 1, 1, tzinfo=UTC),
    "description": "Weekly report",
    "max_runs": 7,
    "remove_after": timedelta(days=1),
}


@pytest.mark.parametrize(
    "change",
    [
        {"task": "other"},
        {"schedule": "0 9 * * *"},
        {"args": [2]},
        {"kwargs": {}},
        {"options": {"queue": "slow"}},
        {"timezone": "America/Lima"},
        {"description": None},
        {"deadline": None, "max_runs": 9},
    ],
    ids=str,
)
def test_update_changes_only_what_is_named(client, change):
    before = client.register("job", "t", "0 8 * * *", paused=True, **FULL)
    job = client.update("job", **change)
    expected = {"task": "t", "schedule": "0 8 * * *", **FULL, **change}
    assert {key: getattr(job, key) for key in expected} == expected
    assert job.paused
    assert job.version != before.version
    assert client.register_many([{"name": "job", **expected}]).unchanged == 1
    assert [entry.status for entry in client.history("job")] == ["changed"]


def test_update_reads_times_in_the_jobs_zone_and_job_options_inside_options(client):
    client.register("job", "t", "1h", timezone="Asia/Tokyo", jitter="5s")
    job = client.update("job", start_at=date(2090, 1, 2), options={"jitter": "9s", "queue": "q"})
    assert job.start_at == datetime(2090, 1, 1, 15, tzinfo=UTC)
    assert (job.jitter, job.options) == (timedelta(seconds=9), {"queue": "q"})


def test_update_keeps_arguments_of_a_type_that_only_the_app_knows(client, stage):
    stage.store_job("job")
    money = {"__type__": "money", "__value__": "5 EUR"}
    stage.change("job", arguments='[[{"__type__": "money", "__value__": "5 EUR"}],{},{}]')
    job = client.update("job", kwargs={"a": 1})
    assert (job.args, job.kwargs) == ([money], {"a": 1})


def test_a_refused_or_empty_update_writes_nothing_and_names_its_field(client, stage):
    client.register("job", "t", "1h", start_at="2090-01-01")
    stage.declare("declared")
    before = dump(stage)
    client.update("job")
    client.update("job", schedule="60m", args=[])
    for field, value in [
        ("schedule", "61 * * * *"),
        ("schedule", None),
        ("task", None),
        ("end_at", "2080-01-01"),
        ("kwargs", {"a": "x" * 300_000}),
        ("paused", True),
        ("jiter", 1),
        ("max_runs", 0),
        ("description", "x" * 1001),
    ]:
        with pytest.raises(InvalidJob) as refusal:
            client.update("job", **{"deadline": "1m", field: value})
        error = pickle.loads(pickle.dumps(refusal.value))
        assert (error.field, str(error)) == (field, f"job 'job': {field}: {error.problem}")
    with pytest.raises(InvalidJob, match="declared in beat_schedule"):
        client.update("declared", deadline="1m")
    with pytest.raises(JobNotFound):
        client.update("none", deadline="1m")
    assert dump(stage) == before


def test_concurrent_updates_of_different_fields_all_hold_and_leave_no_node_waiting(client, stage):
    changes = {
        "task": "u",
        "args": [1],
        "kwargs": {"a": 1},
        "description": "d",
        "max_runs": 3,
        "catchup": "all",
    }
    for name in "abcde":
        client.register(name, "t", "1h")
        with ThreadPoolExecutor(12) as pool:
            twice = [*changes.items()] * 2
            list(pool.map(lambda change, name=name: client.update(name, **dict([change])), twice))
        assert {key: getattr(client.job(name), key) for key in changes} == changes
        assert Rows(stage.connection).read([name])[name].edit_priority_until == 0


def test_a_version_outlasts_runs_and_pauses_and_lets_one_editor_win(client, stage):
    version = client.register("job", "t", "1h").version
    stage.run("job")
    client.pause("job")
    assert client.job("job").version == version

    def edit(number):
        try:
            return client.update("job", args=[number], if_version=version)
        except JobChanged:
            return None

    with ThreadPoolExecutor(6) as pool:
        (winner,) = filter(None, pool.map(edit, range(6)))
    with pytest.raises(JobExists, match="has been changed"):
        client.register("job", "t", "2h", replace=True, if_version=version)
    with pytest.raises(JobChanged):
        client.unregister("job", if_version=version)
    replaced = client.register("job", "t", "2h", if_version=winner.version)
    client.unregister("job", if_version=replaced.version)
    with pytest.raises(JobChanged, match="has been removed"):
        client.register("job", "t", "2h", if_version=replaced.version)


def test_search_finds_names_and_descriptions_as_plain_text(client):
    client.register_many(
        [entry("a", description=" Müller's (weekly)\r\nreport "), entry("weekly"), entry("c")]
    )
    assert client.job("a").description == "Müller's (weekly)\nreport"
    found = {text: [job.name for job in client.jobs(search=text)] for text in ("WEEKLY", "MÜLLER'S (", ".*")}
    assert found == {"WEEKLY": ["a", "weekly"], "MÜLLER'S (": ["a"], ".*": []}


def test_sync_creates_replaces_and_removes_under_its_prefix_alone(client, stage):
    client.register_many(
        map(entry, ["r/same", "r/changed", "r/gone", "r/refused", "r/twice", "r", "s/other"])
    )
    client.pause("r/changed")
    stage.declare("r/declared", schedule_hash="gone")
    wanted = [entry("r/same"), entry("r/changed", "2h"), entry("r/new"), entry("r/refused", "61 * * * *")]
    result = client.sync(
        "r/", iter([*wanted, entry("s/other", "3h"), entry("r/twice"), entry("r/twice", "4h")])
    )
    assert (result.created, result.replaced, result.unchanged, result.removed) == (1, 1, 2, 1)
    fields = {name: error.field for name, error in result.failures.items()}
    assert fields == {"r/refused": "schedule", "s/other": "name", "r/twice": "name"}
    assert {job.name: (job.schedule, job.paused) for job in client.jobs()} == {
        **dict.fromkeys(["r", "r/new", "r/refused", "r/same", "r/twice", "s/other"], ("1h", False)),
        "r/changed": ("2h", True),
        "r/declared": ("@yearly", False),
    }
    assert [entry.status for entry in client.history("r/gone")] == ["unregistered"]


def test_sync_removes_nothing_for_a_list_that_is_empty_cut_short_or_not_understood(client):
    def cut_short():
        yield entry("r/a")
        raise ConnectionError

    client.register_many(map(entry, ["r/a", "r/b"]))
    with pytest.raises(InvalidJob, match="allow_empty=True"):
        client.sync("r/", iter([]))
    with pytest.raises(ConnectionError):
        client.sync("r/", cut_short())
    assert list(client.sync("r/", [entry("r/a"), entry(None)]).failures) == ["#2"]
    assert list(client.sync("r/", [entry("other/a")]).failures) == ["other/a"]
    assert len(list(client.jobs())) == 2
    assert client.sync("r/", [], allow_empty=True).removed == 2


def test_a_sync_of_unchanged_jobs_writes_nothing_and_holds_one_batch(client, stage, monkeypatch):
    def jobs():
        return (entry(f"r/{number}", args=["x" * 20_000]) for number in range(1000))

    monkeypatch.setattr(editor, "BULK", 20)
    assert client.sync("r/", jobs()).created == 1000
    stage.db.command("profile", 2)
    tracemalloc.start()
    result = client.sync("r/", jobs())
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    stage.db.command("profile", 0)
    assert (result.unchanged, result.removed) == (1000, 0)
    assert set(stage.db.system.profile.distinct("op", {"ns": {"$regex": "cron_"}})) <= {"query", "getmore"}
    assert peak_bytes < 1000 * 20_000 / 4


def test_an_operator_far_away_wins_against_a_node_that_never_stops_claiming(stage, mongo):
    stage.store_job("job")
    done, claims = threading.Event(), []

    def claim_without_end():
        while not done.wait(0.005):
            row, now = Rows(stage.connection).read(["job"])["job"], stage.connection.now()
            if row.is_job and row.edit_priority_until <= now:
                claims.append(Claims(stage.connection).swap([(row, row._replace(watermark=now))], now))

    with ThreadPoolExecutor(1) as pool, Link(mongo.port, rtt_seconds=0.03) as link:
        node = pool.submit(claim_without_end)
        try:
            with client_on(Connection(load_settings(url=link.url(stage.url)), 10)) as far:
                far.job("job")
                for call in (far.pause, far.unregister):
                    claims.clear()
                    wait_for(lambda: claims, what="a claim")
                    began = time.monotonic()
                    call("job")
                    assert time.monotonic() - began < 4  # Two seconds are promised.
                    assert Rows(stage.connection).read(["job"])["job"].edit_priority_until == 0
        finally:
            done.set()
        node.result()


def test_a_client_needs_no_url_until_it_is_used(stage):
    app = Celery(set_as_current=False)
    Client(app).close()
    with Client(app) as client:
        with pytest.raises(ConfigError, match="mongobeat_url is not set"):
            client.nodes()
        app.conf.mongobeat_url = stage.url
        assert client.nodes() == []
