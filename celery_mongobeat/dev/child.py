"""One process of `dev`: `python -m celery_mongobeat.dev.child APP URL COMMAND...`.

It runs that `celery` command on the app, with the guard, and with the server at URL for everything.
"""

import re
import sys
from typing import Any

from celery import maybe_patch_concurrency, signals
from celery.app.utils import find_app
from celery.bin.celery import celery
from kombu.utils.imports import symbol_by_name

from ..beat.scheduler import Scheduler
from ..signals import job_alert
from ..worker.install import install
from .isolation import isolated, reset_environment
from .queues import take_every_queue
from .supervisor import READY

#: These are not even imported: a laptop may lack them, and RedBeat's import hooks into every beat's start.
_OTHER_SCHEDULERS = re.compile(r"(redbeat|django|django_celery_beat|celerybeatmongo)\b")


def run(app_name: str, url: str, *command: str) -> None:
    maybe_patch_concurrency()
    with isolated(url):
        app = _load(app_name)
        reset_environment(url)
        app.backend_cls = None
        install(app)
        job_alert.receivers.clear()  # They may page someone.
        Scheduler.looks_at_other_schedulers = False  # Their entries are in production's servers.
        if command[0] == "beat":
            command += ("--scheduler", _scheduler_of(app))

        def on_worker_ready(sender: Any, **_: Any) -> None:
            take_every_queue(sender, url)
            _say_ready()

        signals.worker_ready.connect(on_worker_ready)
        signals.beat_init.connect(_say_ready)
        # With both URLs, or Celery would take them from the variables BROKER_URL and RESULT_BACKEND.
        options = ["--app", app_name, "--broker", url, "--result-backend", url, "--quiet"]
        celery.main([*options, *command], prog_name="celery")


def _load(app_name: str) -> Any:
    try:
        app = find_app(app_name)
    except ModuleNotFoundError as error:
        if error.name != app_name.partition(":")[0]:
            raise
        sys.exit(f"There is no module {error.name!r}. Run dev in the folder that has it, or pass --workdir.")
    # Task modules may connect receivers, and under Django this sets Django up.
    app.loader.import_default_modules()
    return app


def _scheduler_of(app: Any) -> str:
    """The app's own scheduler if that is built on mongobeat's. Any other would look for its own store."""
    name = app.conf.beat_scheduler
    if not _OTHER_SCHEDULERS.match(str(name)) and issubclass(named := symbol_by_name(name), Scheduler):
        return f"{named.__module__}:{named.__qualname__}"
    return "celery_mongobeat.Scheduler"


def _say_ready(**_: Any) -> None:
    print(READY, file=sys.__stdout__, flush=True)  # Celery has turned `sys.stdout` into a logger.


if __name__ == "__main__":
    run(*sys.argv[1:])
