"""Gives an old scheduler the last runs from mongobeat, so that going back to it repeats none.

Stop every beat, call the function for your scheduler with your app, then start the old beat.
"""

import shelve
from contextlib import suppress

import celery_mongobeat as mongobeat


def jobs_that_ran(app):
    with mongobeat.Client(app) as client:
        yield from (job for job in client.jobs() if job.last_run)


def to_shelve(app, path="celerybeat-schedule"):
    with shelve.open(path, "w", writeback=True) as shelf:
        for job in jobs_that_ran(app):
            if job.name in shelf["entries"]:
                shelf["entries"][job.name].last_run_at = job.last_run.astimezone(app.timezone)


def to_redbeat(app):
    from redbeat.schedulers import RedBeatSchedulerEntry, ensure_conf

    for job in jobs_that_ran(app):
        with suppress(KeyError):
            entry = RedBeatSchedulerEntry.from_key(ensure_conf(app).key_prefix + job.name, app=app)
            entry.reschedule(job.last_run.astimezone(app.timezone))


def to_django_celery_beat(app):
    from django_celery_beat.models import PeriodicTask

    for job in jobs_that_ran(app):
        rows = PeriodicTask.objects.filter(name=job.name)
        rows.update(last_run_at=job.last_run)
        rows.filter(one_off=True).update(enabled=False)


def to_celerybeat_mongo(app):
    import mongoengine
    from celerybeatmongo.models import PeriodicTask

    mongoengine.connect(app.conf.get("mongodb_scheduler_db", "celery"), host=app.conf.mongodb_scheduler_url)
    for job in jobs_that_ran(app):
        PeriodicTask.objects(name=job.name).update(
            last_run_at=job.last_run, inc__total_run_count=job.run_count
        )
