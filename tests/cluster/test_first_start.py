"""A beat that must not start ends with 1, and names the way out."""

from celery_mongobeat import Client
from harness.beats import publishes, write_app

APP = """
    app.main = os.environ.get("APP", "shop")
    app.conf.broker_url = os.environ["CELERY_BROKER_URL"]
    app.conf.beat_schedule = {"declared": every(0.1)}
"""
REDBEAT = """
from app import app
from redbeat import RedBeatSchedulerEntry
for name in ("declared", "digest:42"):
    RedBeatSchedulerEntry(name, "ping", 0.1, app=app).save()
"""
DJANGO = """
    import django
    from django.conf import settings
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}
    database["OPTIONS"] = {"init_command": "PRAGMA synchronous=0"}
    settings.configure(USE_TZ=True, INSTALLED_APPS=["django_celery_beat"], DATABASES={"default": database})
    django.setup()
"""
DJANGO_ROWS = """
import app
from django.core.management import call_command
from django_celery_beat.models import IntervalSchedule, PeriodicTask
call_command("migrate", verbosity=0)
every = IntervalSchedule.objects.create(every=1, period="days")
PeriodicTask.objects.create(name="invoices", task="ping", interval=every, description="Ask finance first.")
PeriodicTask.objects.create(name="declared", task="ping", interval=every, enabled=False, args="[1]")
"""


def test_entries_in_redbeat_and_another_app_each_end_beat_until_adopt(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    write_app(cluster, APP)
    assert cluster.python("-c", REDBEAT).wait() == 0

    refused = cluster.beat()
    assert refused.wait() == 1
    assert "such as 'digest:42'" in refused.log()
    assert "mongobeat import redbeat" in refused.log()
    assert list(Client(url=mongo_url).jobs()) == []

    assert "belongs to 'shop'" in cluster.mongobeat("adopt", app="app").stdout
    cluster.beat()
    other = cluster.beat(name="other", env={"APP": "blog"})
    publishes(cluster, job="declared")
    assert other.wait() == 1
    assert "belongs to the app 'shop'" in other.log()
    assert "Traceback" not in refused.log() + other.log()
    assert not cluster.records(event="publish", process="other")


def test_entries_in_django_end_beat_until_they_are_imported(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    write_app(cluster, APP + DJANGO)
    assert cluster.python("-c", DJANGO_ROWS).wait() == 0

    beat = cluster.beat()
    assert beat.wait() == 1
    assert "mongobeat import django-celery-beat" in beat.log()

    done = cluster.mongobeat("import", "django-celery-beat", app="app")
    assert (
        "paused; beat_schedule decides, so these are not carried over: its schedule, arguments" in done.stderr
    )
    client = Client(url=mongo_url)
    beat.restart()
    beat.wait_until(lambda: client.job("declared").definer, 60, "the node to define its job")
    assert (client.job("declared").paused, client.job("invoices").description) == (True, "Ask finance first.")
    assert not cluster.records(event="publish")
