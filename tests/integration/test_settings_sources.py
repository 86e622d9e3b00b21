"""Settings are found where Celery's own are, and finding them never moves an installation that works."""

import random
import time
import uuid
from datetime import UTC, date, datetime

import pytest
from celery import Celery
from pymongo import MongoClient

from celery_mongobeat import Client
from celery_mongobeat.beat.unnamed import unsteady_names
from celery_mongobeat.jobs.declared import read_schedule
from celery_mongobeat.settings import load_settings, misspelled_settings
from harness import Mongo


def old_style_app(**settings):
    app = Celery(set_as_current=False)
    app.config_from_object(type("Settings", (), {"BROKER_URL": "memory://", **settings}))
    return app


def names(client):
    return [job.name for job in client.jobs()]


@pytest.mark.parametrize("prefix", ["", "CELERY_", "CELERYBEAT_"])
def test_upper_case_settings_without_a_namespace_are_found(prefix):
    given = {
        "URL": "mongodb://db/shop",
        "LEASE_SECONDS": 7,
        "ENABLED": False,
        "CLIENT_OPTIONS": {"tls": True},
    }
    app = old_style_app(**{f"{prefix}MONGOBEAT_{key}": value for key, value in given.items()})
    settings = load_settings(app)
    assert (settings.url, settings.lease_ms, settings.enabled) == ("mongodb://db/shop", 7000, False)
    assert (settings.client_options, misspelled_settings(app)) == ({"tls": True}, [])


def test_misspelled_setting_gets_the_nearest_name_in_its_own_spelling(monkeypatch):
    monkeypatch.setenv("MONGOBEAT_URI", "mongodb://user:secret@db")
    app = old_style_app(CELERY_MONGOBEAT_NAMSPACE="a")
    app.conf.update(mongobeat_lease=5, mongobeat_History="1d")
    meant = [warning.split()[-1] for warning in misspelled_settings(app)]
    assert meant == [
        "CELERY_MONGOBEAT_NAMESPACE?",
        "MONGOBEAT_URL?",
        "mongobeat_history?",
        "mongobeat_lease_seconds?",
    ]


def test_backend_settings_give_user_password_database_and_options():
    with Mongo(auth=True) as server:
        app = Celery(set_as_current=False, backend=f"mongodb://{server.address}/ignored")
        login = {"user": "root", "password": server.PASSWORD}
        app.conf.mongodb_backend_settings = {**login, "database": "shop", "options": {"appname": "till"}}
        app.backend.store_result("id", 1, "SUCCESS")
        Client(app).register("report", "task", "1h")
        assert load_settings(app).client_options["appname"] == "till"
        with MongoClient(server.url) as mongo:
            assert {"celery_taskmeta", "cron_lock"} <= set(mongo.shop.list_collection_names())


@pytest.mark.parametrize("moved_by", ["namespace", "url", "backend"])
def test_settings_alone_decide_where_the_jobs_are(mongo, mongo_url, moved_by):
    elsewhere = mongo.fresh_url()
    settings = {
        "namespace": {"MONGOBEAT_NAMESPACE": "shop"},
        "url": {"MONGOBEAT_URL": elsewhere},
        "backend": {"CELERY_MONGODB_BACKEND_SETTINGS": {"database": elsewhere.rpartition("/")[2]}},
    }[moved_by]
    app = old_style_app(CELERY_RESULT_BACKEND=mongo_url, **settings)

    Client(url=mongo_url).register("another app's", "task", "1h")
    Client(app).register("ours", "task", "1h")
    assert (names(Client(app)), names(Client(url=mongo_url))) == (["ours"], ["another app's"])


@pytest.mark.parametrize(
    ("argument", "is_unsteady"),
    [
        *((make, True) for make in (time.time, uuid.uuid4, random.Random(1).random, date.today)),
        (lambda: datetime.now(UTC), True),
        (lambda: datetime.now(UTC).replace(microsecond=1).isoformat(), True),
        *((lambda value=value: value, False) for value in ("eu", 7, 0.25, datetime(2020, 1, 1, tzinfo=UTC))),
    ],
)
def test_unnamed_task_whose_argument_differs_at_each_start_gets_a_warning(argument, is_unsteady):
    app = Celery(set_as_current=False)
    app.conf.beat_schedule = {}
    app.add_periodic_task(5, app.signature("poll", args=[argument()]))
    app.add_periodic_task(5, app.signature("poll"))
    app.add_periodic_task(5, app.signature("alone", args=[argument()]))
    app.add_periodic_task(5, app.signature("poll", args=[argument()]), name="named")
    warnings = unsteady_names(read_schedule(app.conf.beat_schedule, "UTC", guarded=False))
    assert ["Give it a name" in text for text in warnings.values()] == [True] * is_unsteady
