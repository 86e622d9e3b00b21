"""A daily digest for each tenant, at 08:00 in the tenant's own zone.

Set CELERY_BROKER_URL and MONGOBEAT_URL, then, in this folder:

    python digest.py
    celery -A digest beat -S celery_mongobeat.Scheduler
    celery -A digest worker
    celery mongobeat run-now digest/tokyo-tea
"""

from zoneinfo import ZoneInfo

from celery import Celery

import celery_mongobeat as mongobeat

app = Celery("digest")
mongobeat.install(app)
jobs = mongobeat.Client(app)

TENANTS = {"berlin-bikes": "Europe/Berlin", "lima-looms": "America/Lima", "tokyo-tea": "Asia/Tokyo"}


@app.task(name="digest.send")
def send(tenant, zone):
    # The tick and not the clock, so that a late or backfilled run covers the right day.
    day = mongobeat.current_tick().scheduled_at.astimezone(ZoneInfo(zone)).date()
    print(f"Digest of {day} for {tenant}")


def job_of(tenant, zone):
    return {
        "name": f"digest/{tenant}",
        "task": "digest.send",
        "schedule": "0 8 * * *",
        "timezone": zone,
        "args": [tenant, zone],
        "replace": True,
    }


def tenant_saved(tenant, zone):
    jobs.register(**job_of(tenant, zone))


def tenant_deleted(tenant):
    jobs.unregister(f"digest/{tenant}", purge=True)


if __name__ == "__main__":
    result = jobs.register_many(job_of(tenant, zone) for tenant, zone in TENANTS.items())
    for error in result.failures.values():
        print(error)
    for job in jobs.jobs(prefix="digest/"):
        print(f"{job.name}: next at {job.next_run.astimezone(ZoneInfo(job.timezone))}")
