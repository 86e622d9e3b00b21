"""Rows made and planned without a server, at times of the test's choosing."""

from celery_mongobeat.control import definitions
from celery_mongobeat.jobs.definition import define
from celery_mongobeat.ticks.plan import decide
from celery_mongobeat.ticks.rows import Lease, Row
from celery_mongobeat.ticks.takeover import PlanContext
from celery_mongobeat.timing import OWNERSHIP_MS

SECOND, MINUTE, DAY = 1000, 60_000, 86_400_000
T = 1_800_000_000_000  # On the hour.


def definition(schedule, **options):
    return define("job", "app.task", schedule, None, options, "UTC")[0]


def register(row, schedule, now, *, last_run=None, replace=True, call="[[],{},{}]", **options):
    wanted = definition(schedule, **options)
    return definitions.register(row, wanted, call, now, replace=replace, paused=False, last_run=last_run)


def declare(row, schedule, now, *, last_run=None, **options):
    return definitions.declare(row, definition(schedule, **options), None, "roster", now, last_run)


def job(schedule="1s", now=T, **options):
    return register(Row("job"), schedule, now, **options)


def context(now, claim="mine", **facts):
    return PlanContext(now, claim, now + OWNERSHIP_MS, "default", MINUTE, 90 * DAY, **facts)


def look(row, now, *, max_sends=100, **facts):
    return decide(row, context(now, **facts), max_sends=max_sends).row


def sends(row):
    return [(send.status, send.tick - T, send.tick_count) for send in row.pending]


def confirmed(row):
    return row._replace(pending=())


def running(row, until, run="run"):
    return confirmed(row)._replace(reservation=None, lease=Lease("holder", run, until, T))
