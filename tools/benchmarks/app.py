"""The Celery app of every measured process. A scheduler has its defaults, and is told where its store is."""

import logging
import time

from celery import Celery

from benchmarks.workload import (
    DJANGO,
    MONGO,
    OURS,
    PERIOD,
    PULSE,
    READY,
    REDBEAT,
    STOCK,
    TASK,
    Workload,
    job_name,
    key,
    last_run,
)

workload = Workload.inherited()

app = Celery("benchmarks", broker=workload.broker)
app.conf.result_expires = None  # Or a run at 04:00 would have a clean-up message among its own.


@app.task(name=TASK)
def work(key=None):
    pass


def _beat_schedule():
    entries = {}
    if workload.declared:
        hourly = {"task": TASK, "schedule": PERIOD, "last_run_at": last_run(workload.due)}
        entries = {job_name(number): {**hourly, "args": [key(number)]} for number in range(workload.jobs)}
    # These two come last, so that a scheduler that works through its entries has seen all the others.
    if workload.canary and workload.contender in (OURS, STOCK):
        entries[workload.canary] = {
            "task": TASK,
            "schedule": PERIOD,
            "args": [workload.canary],  # Or a node would take it for the last round's canary, renamed.
            "last_run_at": last_run(time.time() - 1),
            "options": {"queue": READY},
        }
    if workload.pulse:
        entries["pulse"] = {"task": TASK, "schedule": 1, "options": {"queue": PULSE}}
    return entries


app.conf.beat_schedule = _beat_schedule()

if workload.contender == OURS:
    import celery_mongobeat

    app.conf.mongobeat_url = workload.store
    if workload.logs_claims:  # It still logs no sends: Celery's own loggers keep their level.
        logging.getLogger("celery_mongobeat").setLevel(logging.INFO)
    if workload.guarded:
        celery_mongobeat.install(app)
elif workload.contender == REDBEAT:
    app.conf.redbeat_redis_url = workload.store
    if workload.failover:  # By default a dead node keeps the lock for 1,500 s.
        app.conf.update(beat_max_loop_interval=1, redbeat_lock_timeout=5)
elif workload.contender == MONGO:
    host, _, database = workload.store.rpartition("/")
    # Without tz_aware it ends when it saves: it compares a naive time with an aware one.
    app.conf.update(mongodb_scheduler_url=f"{host}/?tz_aware=true", mongodb_scheduler_db=database)
elif workload.contender == DJANGO:
    import django
    from django.conf import settings

    # SQLite is its best case: it asks the database for changes before each send, and this is no round trip.
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": workload.store, "CONN_MAX_AGE": None}
    settings.configure(
        INSTALLED_APPS=["django_celery_beat"], DATABASES={"default": database}, USE_TZ=True, TIME_ZONE="UTC"
    )
    django.setup()
