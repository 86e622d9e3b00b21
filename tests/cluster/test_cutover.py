"""The old beat runs and stops, the import follows, ours starts: no run is repeated or dropped.

The old beat's clock is 90 minutes behind, which makes the cut-over take that long.
"""

import textwrap
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from celery_mongobeat import Client
from harness import drain

GAP = timedelta(minutes=90)
WAY_BACK = Path(__file__).parents[2] / "examples" / "migration" / "way_back.py"

APP = """
    import os
    from datetime import datetime, timedelta
    from celery import Celery
    from celery.schedules import crontab, schedule

    app = Celery("app")
    app.conf.update(timezone="Asia/Kolkata", result_expires=None)
    app.conf.redbeat_redis_url = os.environ["CELERY_BROKER_URL"]
    app.conf.mongodb_scheduler_url = os.environ["MONGOBEAT_URL"]
    # Celery 5.4 reads a crontab in the zone of the last run.
    now = datetime.fromisoformat(os.environ["STARTED"]).astimezone(app.timezone)

    def daily(minutes_ago):
        local = now - timedelta(minutes=minutes_ago)
        return crontab(str(local.minute), str(local.hour))

    # Each job's schedule, and its last run before the old beat starts.
    JOBS = {
        "hourly": (schedule(3600), now - timedelta(hours=3)),
        "daily": (schedule(86400), now - timedelta(days=3)),
        "before": (daily(100), now - timedelta(hours=3)),
        "during": (daily(30), now - timedelta(hours=3)),
    }
"""
SETTINGS = """
    INSTALLED_APPS = ["django_celery_beat"]
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}}
    DATABASES["default"]["OPTIONS"] = {"init_command": "PRAGMA synchronous=0"}
    USE_TZ = True
"""
DECLARE = """
    app.conf.beat_schedule = {
        name: {"task": name, "schedule": when, "args": [7], "options": {"queue": "q"}}
        | ({"last_run_at": last} if "OLD" in os.environ else {})
        for name, (when, last) in JOBS.items()
    }
"""
#: The old scheduler's class, and the code that gives it the jobs.
SCHEDULERS = {
    "shelve": (None, None),
    "redbeat": (
        "redbeat.RedBeatScheduler",
        """
        from redbeat import RedBeatSchedulerEntry as Entry
        for name, (when, last) in JOBS.items():
            Entry(name, name, when, [7], options={"queue": "q"}, last_run_at=last, app=app).save()
        """,
    ),
    "django-celery-beat": (
        "django_celery_beat.schedulers.DatabaseScheduler",
        """
        import django
        from django.core.management import call_command
        django.setup()
        call_command("migrate", verbosity=0)
        from django_celery_beat.schedulers import ModelEntry
        for name, (when, last) in JOBS.items():
            fields = {"schedule": when, "args": [7], "options": {"queue": "q"}, "last_run_at": last}
            ModelEntry.from_entry(name, app, task=name, **fields)
        """,
    ),
    "celerybeat-mongo": (
        "celerybeatmongo.schedulers.MongoScheduler",
        """
        import mongoengine
        from celerybeatmongo.models import PeriodicTask
        mongoengine.connect(host=app.conf.mongodb_scheduler_url)
        for name, (when, last) in JOBS.items():
            task = PeriodicTask(name=name, task=name, args=[7], queue="q", enabled=True, last_run_at=last)
            if isinstance(when, crontab):
                task.crontab = PeriodicTask.Crontab(minute=when._orig_minute, hour=when._orig_hour)
            else:
                task.interval = PeriodicTask.Interval(every=when.seconds, period="seconds")
            task.save()
        """,
    ),
}
#: Prints what the old scheduler would send at once, before and after it is given the last runs.
GOING_BACK = """
    import sys
    from app import app
    from kombu.utils import symbol_by_name
    import way_back
    app.loader.import_default_modules()

    def print_due():
        scheduler = symbol_by_name(sys.argv[1])(app, schedule_filename="old.schedule")
        print("due:", sorted(name for name, entry in scheduler.schedule.items() if entry.is_due()[0]))
        scheduler.close()

    print_due()
    getattr(way_back, sys.argv[2])(app, *sys.argv[3:])
    print_due()
"""


def sent_by(beat, broker_url, names):
    """Stop the beat once it has sent these, and return all that it sent."""
    messages = []

    def arrived():
        messages.extend(drain(broker_url, "q"))
        return names <= {message.headers["task"] for message in messages}

    beat.wait_until(arrived, 120, f"it sent {sorted(names)}")
    beat.terminate()
    messages += drain(broker_url, "q")
    assert sorted(message.headers["task"] for message in messages) == sorted(names)
    return {message.headers["task"]: message for message in messages}


@pytest.mark.parametrize("source", SCHEDULERS)
def test_no_run_is_repeated_or_dropped(source, cluster, mongo_url, redis_url):
    scheduler, seed = SCHEDULERS[source]
    started = datetime.now(UTC)
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url, STARTED=started.isoformat())
    cluster.write_app(APP if seed else APP + DECLARE)
    if source == "django-celery-beat":
        cluster.write_app(SETTINGS, "settings")
        cluster.env["DJANGO_SETTINGS_MODULE"] = "settings"
    if seed:
        script = "from app import *" + textwrap.dedent(seed)
        assert cluster.python("-c", script, skew=-GAP.total_seconds()).wait(120) == 0
    command = ["import", source, *([] if seed else ["old.schedule"])]

    old = cluster.beat(name="old", scheduler=scheduler, skew=-GAP.total_seconds(), env={"OLD": "1"})
    before = sent_by(old, redis_url, {"hourly", "daily", "before"})
    stopped = datetime.now(UTC)
    assert cluster.mongobeat(*command, app="app").stdout == "4 created.\n"
    after = sent_by(cluster.beat(), redis_url, {"hourly", "during"})

    def tick(name):
        return datetime.fromisoformat(after[name].headers["mongobeat_tick"])

    assert started <= tick("hourly") - timedelta(hours=1) + GAP <= stopped
    assert tick("during") == (started - timedelta(minutes=30)).replace(second=0, microsecond=0)
    assert after["hourly"].body == before["hourly"].body
    periodic_task_name = before["hourly"].headers.get("periodic_task_name")
    assert after["hourly"].headers.get("periodic_task_name") == periodic_task_name
    # An import that is repeated by mistake must not make those two owed again.
    assert cluster.mongobeat(*command, app="app").stdout == "4 unchanged.\n"
    with Client(url=mongo_url) as client:
        assert started <= client.next_runs("daily")[0] - timedelta(days=1) + GAP <= stopped
        counts = {job.name: (job.run_count, job.missed_count) for job in client.jobs()}
    assert counts == {"before": (0, 0), "daily": (0, 0), "during": (1, 0), "hourly": (1, 0)}

    cluster.write_app(WAY_BACK.read_text(), "way_back")
    words = [scheduler or "celery.beat.PersistentScheduler", "to_" + source.replace("-", "_"), *command[2:]]
    back = cluster.python("-c", textwrap.dedent(GOING_BACK), *words)
    assert back.wait(120) == 0
    due = [line for line in back.log().splitlines() if line.startswith("due:")]
    assert due == ["due: ['during', 'hourly']", "due: []"]
