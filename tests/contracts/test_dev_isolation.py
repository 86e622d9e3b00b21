"""What `dev` assumes of Celery: where its command imports the app, and how it reads its settings.

Each change is for good, so each test has a process of its own.
"""

UNLOADED = """
import sys
sys.argv = ["celery", "-A", "shop.celery:app", "mongobeat", "dev"]
from celery.bin.celery import celery
from celery_mongobeat.cli.dev import dev
import click

dev.callback = lambda **_: print(repr(click.get_current_context().obj.app))
celery.main()
"""

PINNED = """
import os
from celery import Celery
from celery_mongobeat.dev.isolation import isolated

class Settings:
    CELERY_BROKER_WRITE_URL = "memory://"
    CELERY_BROKER_TRANSPORT = "memory"
    CELERY_BROKER_PORT = 1
    CELERY_TASK_ALWAYS_EAGER = True
    CELERY_MONGODB_BACKEND_SETTINGS = {"database": "production"}
    CELERY_TASK_DEFAULT_QUEUE = "kept"

with isolated(url := os.environ["PRIVATE"]):
    os.environ.update(CELERY_BROKER_URL="memory://", CELERY_RESULT_BACKEND="cache+memory://")
    app = Celery(broker="memory://", backend="cache+memory://")
    app.config_from_object(Settings, namespace="CELERY")
    app.conf.broker_transport_options["ssl"] = True
    for connection in (app.connection_for_read(), app.connection_for_write()):
        assert url.endswith(connection.default_channel.client.name)
    assert url.endswith(app.backend.database_name)
    assert (app.conf.task_always_eager, app.conf.task_default_queue) == (False, "kept")
"""


def test_the_command_gets_the_name_of_the_app_and_does_not_import_it(cluster):
    process = cluster.python("-c", UNLOADED)
    assert (process.wait(), "<UnloadedApp shop.celery:app " in process.log()) == (0, True), process.log()


def test_pinned_settings_win_over_the_apps_and_the_environments(cluster, mongo_url):
    process = cluster.python("-c", PINNED, env={"PRIVATE": mongo_url})
    assert process.wait() == 0, process.log()
