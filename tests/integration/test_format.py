"""What a release has stored must open in every later one.

The fixture is a dump of a real cluster, with host names replaced and expiry put off. Never write it again:
a new format gets a fixture of its own.
"""

import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from bson import json_util
from celery.schedules import crontab
from pymongo import MongoClient

from celery_mongobeat import Client, InvalidJob, JobNotFound, lease
from harness import drain, wait_for

FIXTURE = Path(__file__).parents[1] / "fixtures" / "database-format-1.jsonl"


def at(milliseconds):
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=milliseconds)


@pytest.fixture
def database(mongo_url):
    with MongoClient(mongo_url) as connection:
        database = connection.get_default_database()
        for line in map(json_util.loads, FIXTURE.read_text(encoding="utf-8").splitlines()):
            database[line["collection"]].insert_one(line["document"])
        yield database


@pytest.fixture
def client(database, mongo_url):
    with Client(url=mongo_url, timeout=30) as client:
        yield client


def test_jobs_and_their_results_open(client):
    assert {job.name: (job.source, job.paused, job.last_status, job.run_count) for job in client.jobs()} == {
        "broken": ("declared", False, None, 0),
        "claimed": ("stored", False, None, 0),
        "dusk": ("declared", False, None, 0),
        "failing": ("stored", True, "error", 1),
        "hanging": ("stored", True, "lost", 1),
        "interval": ("stored", False, "ok", 1),
        "locking": ("stored", True, "ok", 1),
        "nightly": ("declared", False, "ok", 1),
        "once": ("stored", False, None, 0),
        "tenant/$1.é": ("stored", False, None, 0),
    }
    assert (client.job("failing").last_error, client.job("failing").fail_count) == ("KeyError: 'id'", 1)
    assert client.job("ledger").last_success == at(1798230779984)
    with pytest.raises(JobNotFound):
        client.job("gone")


def test_a_definition_opens_whole_and_equals_the_same_one_registered_now(client):
    call = {
        "args": [Decimal("1.10"), uuid.UUID(int=7)],
        "kwargs": {"a.b": datetime(2030, 1, 1, tzinfo=UTC)},
        "options": {"queue": "mail", "task_id": "fixed"},
    }
    job = client.register(
        "tenant/$1.é",
        "shop.work",
        crontab(minute=0, hour=8, day_of_month=13, day_of_week="fri"),
        timezone="Asia/Tokyo",
        overlap="wait",
        catchup="all",
        lease_seconds=30,
        max_hold="1h",
        deadline="5m",
        jitter="10s",
        start_at=datetime(2090, 1, 1, tzinfo=UTC),
        end_at=datetime(2099, 1, 1, tzinfo=UTC),
        **call,
    )
    assert {key: getattr(job, key) for key in call} == call


@pytest.mark.parametrize(
    ("name", "tick"),
    [
        ("interval", "2030-01-01T00:02:45Z"),
        ("nightly", "2030-01-01T07:00Z"),
        ("failing", "2030-01-02T00:00Z"),
        ("hanging", "2031-01-01T00:00Z"),
        ("tenant/$1.é", "2090-01-12T23:00Z"),
        ("once", "2099-01-01T00:00Z"),
    ],
)
def test_each_schedule_keeps_its_ticks(client, name, tick):
    assert client.next_runs(name, 1, datetime(2030, 1, 1, tzinfo=UTC)) == [datetime.fromisoformat(tick)]


def test_history_opens(client):
    assert [(entry.status, entry.tick, entry.count) for entry in client.history("interval")] == [
        ("resumed", None, 1),
        ("paused", None, 1),
        ("ok", at(1798228965000), 1),
        ("missed", at(1798225365000), 2),
    ]


def test_a_node_and_a_holder_carry_on_from_it(client, cluster, mongo_url, redis_url, monkeypatch):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    cluster.write_app("from celery import Celery\napp = Celery()")
    beat = cluster.beat()
    wait_for(lambda: client.job("claimed").last_status == "unconfirmed", what="the takeover")
    wait_for(lambda: client.job("failing").run_count == 3, what="the backfill")
    beat.terminate()
    sent = [(m.headers["mongobeat_job"], m.headers["mongobeat_tick"][:10]) for m in drain(redis_url)]
    assert [each for each in sent if each[0] in ("failing", "claimed")] == [
        ("failing", "2024-05-01"),
        ("failing", "2024-05-02"),
    ]
    monkeypatch.setenv("MONGOBEAT_URL", mongo_url)
    with lease("hanging") as run:
        assert run.token > 1798230779967


def test_a_row_of_a_newer_format_is_shown_and_never_written(client, database):
    database.cron_lock.update_one({"_id": "default:once"}, {"$set": {"v": 99, "def": "new"}})
    before = database.cron_lock.find_one("default:once")
    assert client.job("once").state == "invalid"
    for call in (client.pause, client.unregister, client.run_now):
        with pytest.raises(InvalidJob, match="upgrade mongobeat"):
            call("once")
    with pytest.raises(InvalidJob, match="upgrade mongobeat"):
        client.register("once", "shop.work", "1h", replace=True)
    assert database.cron_lock.find_one("default:once") == before
