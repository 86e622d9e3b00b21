"""Imports of data that RedBeat, django-celery-beat, celerybeat-mongo and stock beat wrote themselves.

Each package runs in a process of its own, since they all keep global state.
"""

import textwrap
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from celery import Celery
from pymongo import MongoClient
from redis import Redis

from celery_mongobeat import Client
from celery_mongobeat.importers.from_celerybeat_mongo import locate
from celery_mongobeat.schedules import from_ms

LAST = datetime(2025, 3, 4, 10, 20, 30, 456000, UTC)
FUTURE = datetime(2100, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)

IMPORTS = f"""
import datetime
from datetime import timedelta
from decimal import Decimal
from celery import Celery
from celery.schedules import crontab, schedule, solar
LAST, FUTURE = {LAST!r}, {FUTURE!r}
"""
APP = """
    app = Celery("app", broker="memory://")
    app.conf.timezone = "America/New_York"
    app.conf.mongobeat_timezone = "Asia/Tokyo"
    app.conf.beat_schedule = {"declared": {"task": "new.task", "schedule": 3600}}
"""


class Move:
    """An app, the old scheduler's data, and what an import made of it."""

    def __init__(self, cluster, client):
        self.cluster, self.client = cluster, client

    def app(self, *sources):
        self.cluster.write_app(IMPORTS + "".join(map(textwrap.dedent, sources)))

    def python(self, source):
        process = self.cluster.python("-c", "from app import *\n" + textwrap.dedent(source))
        assert process.wait() == 0

    def run(self, *words):
        return self.cluster.mongobeat("import", *words, app="app")

    def next(self, name):
        """The tick that a node would consider first, owed or still to come."""
        # Status shows none for a declared job until a node is live.
        due = self.client._reader.row(name).due_at
        return None if due is None else from_ms(due)

    def paused(self):
        return [job.name for job in self.client.jobs(state="paused")]


@pytest.fixture
def move(cluster, mongo_url):
    cluster.env["MONGOBEAT_URL"] = mongo_url
    with Client(url=mongo_url) as client:
        yield Move(cluster, client)


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def is_just_past(instant):
    return timedelta(0) <= datetime.now(UTC) - instant < timedelta(minutes=5)


def assert_said(result, **reasons):
    for name, reason in reasons.items():
        lines = [line for line in result.stderr.splitlines() if f"job '{name}'" in line]
        assert len(lines) == 1, result.stderr
        assert reason in lines[0]


def test_redbeat(move, redis_url):
    move.app(
        APP,
        f"""
        app.conf.update(redbeat_redis_url={redis_url!r}, redbeat_key_prefix="old:")

        @app.on_after_finalize.connect
        def late(sender, **_):
            sender.add_periodic_task(3600, sender.signature("t"), name="late")
        """,
    )
    move.python("""
        import json
        from redbeat import RedBeatScheduler, RedBeatSchedulerEntry
        from redbeat.schedulers import get_redis
        from redbeat.schedules import rrule

        def save(name, when, **more):
            return RedBeatSchedulerEntry(name, "t", when, last_run_at=LAST, app=app, **more).save()

        save("declared", 3600, args=["old"])
        save("late", 3600)
        app.conf.beat_schedule["dropped"] = {"task": "t", "schedule": 5}
        RedBeatScheduler(app)
        save("hourly", 3600, args=[1, LAST], kwargs={"a.b": 2}, options={"queue": "slow", "priority": 3})
        save("friday13", crontab(0, 8, "fri", "13"))
        save("disabled", 60, enabled=False)
        save("relative", schedule(7200, relative=True))
        save("midnight", schedule(86400, relative=True))
        save("weekly", rrule("WEEKLY", dtstart=LAST - timedelta(days=8)))
        save("once", rrule("SECONDLY", dtstart=FUTURE, count=1))
        save("done", rrule("SECONDLY", dtstart=LAST - timedelta(seconds=1), count=1))
        save("easter", rrule("YEARLY", dtstart=LAST, byeaster=0))
        save("uneven", schedule(5400, relative=True))
        redis = get_redis(app)
        redis.hdel(save("fresh", 3600).key, "meta")
        redis.zadd("old::schedule", {"old:fresh": 0, "old:dangling": 0})
        redis.hset(save("garbled", 60).key, "definition", "{")
    """)
    with Redis.from_url(redis_url) as redis:
        before = {key: redis.dump(key) for key in redis.scan_iter()}
        dry = move.run("redbeat", "--dry-run")
        assert list(move.client.jobs()) == []
        first = move.run("redbeat")
        redis.set("old::lock", "held")
        again = move.run("redbeat")
        redis.delete("old::lock")
        assert {key: redis.dump(key) for key in redis.scan_iter()} == before

    assert (first.returncode, first.stdout) == (1, "13 created, 2 left out, 2 failed.\n")
    assert (dry.returncode, dry.stderr) == (1, first.stderr)
    assert dry.stdout.endswith(first.stdout)
    assert again.stdout == "13 unchanged, 2 left out, 2 failed.\n"
    assert "may be running" in again.stderr
    assert "may be running" not in first.stderr
    assert_said(first, uneven="relative", garbled="JSON")
    assert_said(first, dropped="left out", dangling="left out")
    hourly, declared = move.client.job("hourly"), move.client.job("declared")
    assert (list(hourly.args), hourly.kwargs) == ([1, LAST], {"a.b": 2})
    assert hourly.options == {"queue": "slow", "priority": 3}
    assert (declared.source, declared.task) == ("declared", "new.task")
    assert move.client.job("late").source == "declared"
    assert move.next("hourly") == move.next("declared") == move.next("late") == LAST + HOUR
    assert move.next("friday13") == at("2025-06-13 12:00")
    assert move.next("relative") == at("2025-03-04 12:00")
    assert move.next("midnight") == at("2025-03-05 05:00")
    assert move.next("weekly") == at("2025-03-10 10:20:30")
    assert move.next("easter") == at("2025-04-20 10:20:30")
    assert (move.next("once"), move.next("done")) == (FUTURE, None)
    assert is_just_past(move.next("fresh"))
    assert move.paused() == ["disabled"]


DJANGO = """
    import os
    os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
"""
DJANGO_SETTINGS = """
INSTALLED_APPS = ["django_celery_beat"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}}
DATABASES["default"]["OPTIONS"] = {"init_command": "PRAGMA synchronous=0"}
TIME_ZONE = "Europe/Berlin"
"""
DJANGO_MODELS = """
import django
django.setup()
from django.core.management import call_command
call_command("migrate", verbosity=0)
from django_celery_beat.models import *
from django_celery_beat.schedulers import DatabaseScheduler, ModelEntry
hourly = IntervalSchedule.objects.create(every=1, period="hours")

def save(name, **fields):
    return PeriodicTask.objects.create(name=name, task="t", **fields)
"""


def test_django_celery_beat(move, cluster):
    move.app(
        DJANGO, APP, 'app.conf.beat_schedule["sunrise"] = {"task": "t", "schedule": solar("sunrise", 1, 2)}'
    )
    cluster.write_app(DJANGO_SETTINGS + "USE_TZ = True", "settings")
    rows = """
        from django.db import connection
        from kombu.utils.json import dumps

        def clocked(when):
            return {"clocked": ClockedSchedule.objects.create(clocked_time=when), "one_off": True}

        def cron(**fields):
            return CrontabSchedule.objects.create(**{"minute": "0", "hour": "8", **fields})

        DatabaseScheduler(app)
        PeriodicTask.objects.filter(name="declared").update(last_run_at=LAST, enabled=False)
        save("hourly", interval=hourly, last_run_at=LAST, args=dumps([Decimal("1.50")]), kwargs='{"k": 1}',
             headers='{"team": "a"}', queue="slow", priority=0, expire_seconds=30)
        save("friday13", crontab=cron(day_of_week="5", day_of_month="13", timezone="Asia/Kolkata"),
             last_run_at=LAST)
        save("new", interval=hourly)
        save("disabled", interval=hourly, enabled=False)
        save("starts", interval=hourly, start_time=FUTURE)
        save("started", interval=hourly, start_time=LAST - timedelta(days=9, minutes=7))
        save("cronstarts", crontab=cron(timezone="UTC"), start_time=FUTURE)
        save("expires", crontab=cron(hour="0", timezone="UTC"), expires=FUTURE, last_run_at=LAST)
        save("expired", interval=hourly, expires=LAST + timedelta(days=1), last_run_at=LAST)
        save("clocked", **clocked(FUTURE))
        save("late", **clocked(LAST - timedelta(days=1)))
        save("oneoff", interval=hourly, one_off=True)
        next(ModelEntry(save("ran", **clocked(LAST)), app)).save()
        save("solar", solar=SolarSchedule.objects.create(event="sunset", latitude=1, longitude=2))
        save("badargs", interval=hourly, args="['single quotes']")
        save("badcron", crontab=cron(minute="61"))
        save("badzone", crontab=cron(minute="7"))
        connection.cursor().execute(
            "update django_celery_beat_crontabschedule set timezone = 'Mars/Olympus' where minute = '7'"
        )
        PeriodicTask.objects.update(date_changed=LAST)
    """
    move.python(DJANGO_MODELS + textwrap.dedent(rows))
    before = (cluster.folder / "db").read_bytes()

    first, again = move.run("django-celery-beat"), move.run("django-celery-beat")

    assert (cluster.folder / "db").read_bytes() == before
    assert (first.returncode, first.stdout) == (1, "16 created, 4 failed.\n")
    assert again.stdout == "16 unchanged, 4 failed.\n"
    assert_said(first, solar="declare it", badargs="args", badcron="crontab", badzone="Mars/Olympus")
    assert_said(first, declared="it was disabled there")
    declared = {job.name for job in move.client.jobs() if job.source == "declared"}
    assert declared == {"declared", "sunrise", "celery.backend_cleanup"}
    hourly = move.client.job("hourly")
    assert (list(hourly.args), hourly.kwargs) == ([Decimal("1.50")], {"k": 1})
    headers = {"team": "a", "periodic_task_name": "hourly"}
    assert hourly.options == {"queue": "slow", "priority": 0, "expires": 30, "headers": headers}
    assert {move.next(name) for name in ("hourly", "declared", "new", "oneoff")} == {LAST + HOUR}
    assert move.next("friday13") == at("2025-06-13 02:30")
    assert move.client.next_runs("starts", 2) == [FUTURE, FUTURE + HOUR]
    assert move.next("started") == LAST
    assert move.next("cronstarts") == FUTURE + 8 * HOUR
    assert move.client.next_runs("expires", after=FUTURE - 25 * HOUR) == [FUTURE - 24 * HOUR]
    assert move.client.job("expires").options["expires"] == FUTURE
    assert move.client.next_runs("clocked") == [FUTURE]
    assert move.next("late") == LAST - 24 * HOUR
    assert move.client.next_runs("oneoff", after=LAST) == [LAST + HOUR]
    assert [job.name for job in move.client.jobs(state="finished")] == ["expired", "ran"]
    assert move.paused() == ["declared", "disabled"]


def test_django_celery_beat_without_time_zones(move, cluster):
    move.app(DJANGO, APP)
    cluster.write_app(DJANGO_SETTINGS + "USE_TZ = DJANGO_CELERY_BEAT_TZ_AWARE = False", "settings")
    unmigrated = move.run("django-celery-beat")
    rows = """
        next(ModelEntry(save("ran", interval=hourly), app)).save()
        save("new", interval=hourly)
        save("cron", crontab=CrontabSchedule.objects.create(minute="0", hour="8", timezone="Asia/Kolkata"))
    """
    move.python(DJANGO_MODELS + textwrap.dedent(rows))

    assert (unmigrated.returncode, unmigrated.stderr.count("\n")) == (1, 1)
    assert "no such table" in unmigrated.stderr
    assert move.run("django-celery-beat").returncode == 0
    assert is_just_past(move.next("ran") - HOUR)
    assert is_just_past(move.next("new") - HOUR)
    assert move.client.job("cron").timezone == "America/New_York"


def test_celerybeat_mongo(move, cluster, mongo_url):
    cluster.env["TZ"] = "Etc/GMT-2"
    move.app(APP, f"app.conf.update(mongodb_scheduler_url={mongo_url!r}, mongodb_scheduler_collection='old')")
    move.python("""
        import bson
        from celerybeatmongo.models import PeriodicTask
        from celerybeatmongo.schedulers import MongoScheduler
        scheduler = MongoScheduler(app, lazy=True)

        def save(name, **fields):
            if "crontab" not in fields:
                fields["interval"] = PeriodicTask.Interval(every=1, period="hours")
            PeriodicTask(name=name, task="t", **{"enabled": True, "last_run_at": LAST, **fields}).save()

        save("declared")
        save("hourly", args=[1], kwargs={"k": 2}, queue="slow", soft_time_limit=9, expires=FUTURE)
        fields = {"minute": "0", "hour": "8", "day_of_week": "5", "day_of_month": "13"}
        save("friday13", crontab=PeriodicTask.Crontab(**fields))
        save("disabled", enabled=False)
        save("new", last_run_at=None)
        save("starts", start_after=FUTURE.replace(tzinfo=None))
        save("immediately", run_immediately=True, last_run_at=datetime.datetime.now(datetime.UTC))
        save("last", max_run_count=3, total_run_count=2)
        save("spent", max_run_count=3, total_run_count=3)
        save("limited", max_run_count=3)
        save("objectid", args=[bson.ObjectId()])
        save(None)
        PeriodicTask._get_collection().insert_one({"name": "raw", "task": "t", "enabled": True})
        assert "raw" not in scheduler.schedule
    """)
    with MongoClient(mongo_url) as source:
        before = list(source.get_default_database().old.find())
        first, again = move.run("celerybeat-mongo"), move.run("celerybeat-mongo")
        assert list(source.get_default_database().old.find()) == before

    assert (first.returncode, first.stdout) == (1, "10 created, 1 left out, 2 failed.\n")
    assert again.stdout == "10 unchanged, 1 left out, 2 failed.\n"
    assert_said(first, objectid="ObjectId", raw="left out")
    assert "the document with this _id has none" in first.stderr
    hourly = move.client.job("hourly")
    assert (list(hourly.args), hourly.kwargs) == ([1], {"k": 2})
    assert hourly.options == {"queue": "slow", "soft_time_limit": 9, "expires": FUTURE}
    assert move.next("hourly") == move.next("declared") == LAST + HOUR
    assert move.next("friday13") == at("2025-06-13 12:00")
    assert is_just_past(move.next("new") - HOUR)
    assert is_just_past(move.next("immediately"))
    assert move.next("starts") == FUTURE - 2 * HOUR
    assert move.client.next_runs("last", after=LAST) == [LAST + HOUR]
    assert [move.client.job(name).runs_left for name in ("limited", "last", "spent")] == [3, 1, 0]
    assert move.client.job("spent").state == "finished"
    assert move.paused() == ["disabled"]


def test_celerybeat_mongo_is_found_by_either_spelling_of_its_settings():
    old = Celery(set_as_current=False)
    old.conf.update(CELERY_MONGODB_SCHEDULER_URL="mongodb://db", CELERY_MONGODB_SCHEDULER_DB="jobs")

    assert locate(old) == ("mongodb://db", "jobs", "schedules")
    assert locate(Celery(set_as_current=False)) == ("mongodb://localhost", "celery", "schedules")


def test_shelve(move, cluster):
    move.app(APP)
    move.python("""
        from celery.beat import PersistentScheduler
        app.conf.beat_schedule["declared"]["last_run_at"] = LAST
        app.conf.beat_schedule["dropped"] = {"task": "t", "schedule": 5}
        PersistentScheduler(app, schedule_filename="beat.schedule").close()
    """)
    files = {path: path.read_bytes() for path in cluster.folder.glob("beat.schedule*")}

    first, again = move.run("shelve", "beat.schedule"), move.run("shelve", max(files).name)

    assert (first.returncode, first.stdout) == (0, "2 created, 1 left out.\n")
    assert again.stdout == "2 unchanged, 1 left out.\n"
    assert "is a pickle" in first.stderr
    assert_said(first, dropped="no longer in beat_schedule")
    assert move.next("declared") == LAST + HOUR
    assert {path: path.read_bytes() for path in cluster.folder.glob("beat.schedule*")} == files


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["redbeat"], 1, "RedBeat's Redis cannot be read"),
        (["django-celery-beat"], 2, "DJANGO_SETTINGS_MODULE"),
        (["shelve", "missing"], 1, "there is no file 'missing'"),
        (["shelve", "app.py"], 1, "cannot be read as stock beat's schedule file"),
    ],
)
def test_a_source_that_cannot_be_read_is_an_error_and_not_an_empty_import(move, redis, words, code, message):
    move.app(APP, f"app.conf.redbeat_redis_url = 'redis://nobody:hunter2@127.0.0.1:{redis.port}'")

    result = move.run(*words)

    assert (result.returncode, result.stdout) == (code, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert "hunter2" not in result.stderr
