"""A client, a node and a worker go through a fixed day's work, and this notes all that they store and say.

Ticks lie in the past or after 2070, so run ids and due times are the same whenever it runs.
"""

import base64
import json
import re
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from uuid import UUID

import redis
from celery import Celery
from celery.schedules import crontab
from prometheus_client.parser import text_string_to_metric_families
from pymongo import MongoClient
from werkzeug.test import Client as WebClient

from celery_mongobeat import Client
from celery_mongobeat.web import create_app
from harness import wait_for
from tests.command_line import mongobeat

NAMESPACE = "shop"

APP = """
import os
from datetime import UTC, datetime, timedelta
from celery import Celery, signals
from celery.schedules import crontab, solar
from pymongo import MongoClient
import celery_mongobeat as mongobeat
from harness import record

app = Celery("shop")
app.conf.result_expires = None
mongobeat.install(app)
LATER = datetime(2090, 1, 1, tzinfo=UTC)
app.conf.beat_schedule = {
    "declared": {
        "task": "work", "schedule": timedelta(days=20_000), "args": [1], "kwargs": {"a": 2},
        "last_run_at": datetime(1971, 1, 1, tzinfo=UTC), "options": {"headers": {"own": "kept"}},
    },
    "declared/all options é": {
        "task": "work", "schedule": "0 2 * * mon-fri", "timezone": "America/New_York", "overlap": "replace",
        "catchup": "all", "lease_seconds": 45, "max_hold": "2h", "deadline": "10m", "jitter": "1h",
        "start_at": LATER, "end_at": datetime(2095, 1, 1, tzinfo=UTC), "options": {"task_id": "own"},
    },
    "declared/crontab": {"task": "work", "schedule": crontab(minute="*/10", hour=3), "start_at": LATER},
    "declared/duration": {"task": "work", "schedule": "90 min", "start_at": LATER, "jitter": 30},
    "declared/once": {"task": "work", "schedule": LATER},
    "declared/calendar": {
        "task": "work", "schedule": "RRULE:FREQ=MONTHLY;BYMONTHDAY=-1;BYHOUR=17", "start_at": LATER,
        "exclude": ["weekends"], "if_excluded": "earlier", "description": "Payroll", "max_runs": 12,
        "stall_after": "1h", "alert_after": 2, "pause_after_failures": 3,
    },
    "declared/custom": {"task": "work", "schedule": solar("sunset", 52.5, 13.4), "start_at": LATER},
    # The text of its error is part of the roster's fingerprint.
    "declared/invalid": {"task": "work", "schedule": "5"},
}

@app.task(name="work")
def work(*args, **kwargs):
    pass

@app.task(name="fail")
def fail():
    raise KeyError("id")

@app.task(name="hold")
def hold():
    with mongobeat.lease() as run:
        run.wait(120)

@app.task(name="borrow")
def borrow(name):
    with mongobeat.lease(name):
        pass

@signals.before_task_publish.connect
def note_the_claim(headers, **_):
    if headers.get("mongobeat_job") in ("ok", "held"):
        with MongoClient(os.environ["MONGOBEAT_URL"]) as client:
            row = client.get_default_database().cron_lock.find_one("shop:" + headers["mongobeat_job"])
        record(event="claimed", row=row)
"""

#: Their values differ from run to run, or are sentences for people. Only their type is kept.
_VARYING = {
    *("rev", "owner", "holder", "revoked", "attempt", "request", "node", "definer", "host", "broker"),
    *("version", "skew", "clockSkewMs", "duration", "durationMs", "lastDurationMs", "hold"),
    *("reason", "sendReason", "lastSkipReason", "message", "warnings", "problems"),
    *("traceback", "cursor", "nextBefore", "hint", "troubleHint", "words", "changes"),
}
#: A node's monitor writes this key of a row in its own time, so only the step that waits for it notes it.
_MONITORS_KEY = "watch"
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_INSTANT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z")


def day(year, month=1, number=1):
    return datetime(year, month, number, tzinfo=UTC)


class Scenario:
    def __init__(self, cluster, mongo_url, redis_url):
        self.cluster, self.mongo_url, self.redis_url = cluster, mongo_url, redis_url
        cluster.env.update(
            MONGOBEAT_URL=mongo_url, MONGOBEAT_NAMESPACE=NAMESPACE, CELERY_BROKER_URL=redis_url
        )
        cluster.write_app(APP)
        self.seen = {"cron_lock": {}, "cron_run": {}, "cron_node": {}}

    def play(self):
        with (
            MongoClient(self.mongo_url) as connection,
            Client(url=self.mongo_url, namespace=NAMESPACE, timeout=30, actor="ann") as self.client,
        ):
            self.database = connection.get_default_database()
            self._store_jobs()
            self._store_calendars_and_pauses()
            self._note("stored")
            self._send()
            self._run()
            self._notice_trouble()
            self.seen["commands"] = self._commands()
            self.seen["routes"] = self._routes()
            self._abort()
            self.seen["indexes"] = self._indexes()
            self.seen["settings"] = self._effects_of_settings(connection)
        return json.loads(json.dumps(self.seen))

    def _store_jobs(self):
        register = self.client.register
        later = {"start_at": day(2090)}
        # One tick is owed, in 2025, and the next is in 2080.
        owed = {"schedule": timedelta(days=20_000), "last_run_at": day(1971)}
        register("ok", "work", **owed, args=[Decimal("1.10"), UUID(int=7)], kwargs={"a.b": day(2030)})
        register("own id", "work", **owed, options={"task_id": "fixed"})
        register("failed", "fail", **owed)
        register("held", "hold", **owed, overlap="skip", lease_seconds=600)
        register("borrows a free lease", "borrow", **owed, args=["ledger"])
        register("borrows a held lease", "borrow", **owed, args=["held"], options={"queue": "second"})
        register("too late", "work", **owed, deadline="1m")
        register("missed", "work", "0 0 * * *", last_run_at=day(2020), end_at=day(2020, 1, 5))
        register("caught up", "work", "1d", last_run_at=day(2020), end_at=day(2020, 1, 3), catchup="all")
        register("manual", "work", day(2090))
        self.client.run_now("manual")
        register("backfilled", "work", timedelta(days=20_000), last_run_at=day(1971), paused=True)
        self.client.backfill("backfilled", day(2025), day(2026))
        register("paused", "work", "@daily", **later)
        self.client.pause("paused")
        register("removed", "work", "1h", **later)
        self.client.unregister("removed")
        register("changed", "work", "1h", **later)
        register("changed", "work", "2h", **later, replace=True)
        register(
            "tenant/$1.é",
            "work",
            crontab(minute=0, hour=8, day_of_month=13, day_of_week="fri"),
            options={"queue": "mail"},
            **{"timezone": "Asia/Tokyo", "overlap": "wait", "catchup": "all", "lease_seconds": 30},
            **{"max_hold": "1h", "deadline": "5m", "jitter": "10s", "end_at": day(2099), **later},
        )
        for name, jitter in (("a", "1s"), ("tenant/42", "1h"), ("日本", "12h")):
            register(f"jitter/{name}", "work", "@daily", jitter=jitter, **later)

    def _store_calendars_and_pauses(self):
        client, later = self.client, {"start_at": day(2090)}
        client.register("rule", "work", "DTSTART:20900105T071500 RRULE:FREQ=WEEKLY;INTERVAL=2")
        client.register("list", "work", ["0 9 * * mon", "0 17 * * fri"], timezone="Europe/Berlin", **later)
        days = ["weekends", "2090-01-02/2090-01-04", "2090-01-06"]
        client.register("excluding", "work", "0 6 * * *", exclude=days, if_excluded="later", **later)
        limits = {"max_runs": 3, "remove_after": "7d", "description": "Zürich's trial"}
        limits |= {"stall_after": "30m", "alert_after": 2, "pause_after_failures": 5}
        client.register("limited", "work", timedelta(days=20_000), last_run_at=day(1971), **limits)
        client.register("paused twice", "work", "@daily", **later)
        client.pause("paused twice", reason="deploy", until=day(2091))
        client.pause("paused twice", reason="unpaid")
        client.register("resumed", "work", "@daily", **later)
        client.pause_many("resumed", reason="deploy")
        client.resume("resumed", reason="deploy")
        client.update("resumed", description="Back again")
        client.register("cancelled", "work", day(2090))
        client.rerun("cancelled", day(2020))
        client.cancel("cancelled")

    def _send(self):
        self.beat = self.cluster.beat()
        sends = dict.fromkeys(
            ["ok", "own id", "failed", "held", "missed", "manual", "backfilled", "declared"], 1
        )
        sends |= {"borrows a free lease": 1, "borrows a held lease": 1, "caught up": 2, "limited": 1}

        def is_done():
            jobs = list(self.client.jobs())
            counts = {job.name: job.run_count for job in jobs if job.run_count}
            is_declared = sum(job.source == "declared" for job in jobs) == APP.count('"schedule":')
            is_missed = any(job.name == "too late" and job.missed_count for job in jobs)
            return counts == sends and is_declared and is_missed and not any(job.pending for job in jobs)

        # Under catchup "all" the second tick may wait for a worker to take up the first.
        self.beat.wait_until(is_done, 60, "all sends")
        self._note("sent")
        for line in self.cluster.records(event="claimed"):
            self.seen["cron_lock"][f"claimed: {line['row']['_id']}"] = steady(line["row"])
        (node,) = self.database.cron_node.find({"ns": {"$exists": True}})
        self.seen["cron_node"]["node"] = steady(node | {"_id": re.sub(r"[^:]+", "x", node["_id"])})
        self.seen["messages"] = self._messages()

    def _run(self):
        # A row shows the run that started last, so the two runs of this job must not race.
        with redis.Redis.from_url(self.redis_url) as broker:
            later = next(each for each in broker.lrange("celery", 0, -1) if b'"2020-01-03T' in each)
            broker.lrem("celery", 1, later)
        self.cluster.worker("-Q", "celery")
        self._wait_for(ok=["ok", "own id", "missed", "manual", "declared", "ledger"])
        self._wait_for(
            ok=["borrows a free lease", "caught up", "limited"], error=["failed"], running=["held"]
        )
        wait_for(lambda: self.client.job("held").lease, what="the lease")
        # Only now that the lease is held may the task that wants it run.
        with redis.Redis.from_url(self.redis_url) as broker:
            broker.rpoplpush("second", "celery")
            broker.lpush("celery", later)
        wait_for(lambda: self.client.job("held").skipped_count, what="the skip")
        unfinished = {"$or": [{"status": "running"}, {"sendStatus": "sent", "status": None}]}
        wait_for(
            lambda: self.database.cron_run.count_documents(unfinished) == 1, what="all other runs to end"
        )
        wait_for(lambda: self.client.job("caught up").last_run == day(2020, 1, 3), what="the later run")
        self._wait_for(ok=["caught up"])
        self._note("ran")

    def _notice_trouble(self):
        # No worker reads this queue.
        stalling = {"options": {"queue": "nobody"}, "stall_after": "100ms", "last_run_at": day(1971)}
        self.client.register("stalled", "work", timedelta(days=20_000), **stalling)
        for name, trouble in (("failed", "failing"), ("stalled", "stalled")):
            # Until its alert is in the outbox, the row has it too.
            told = {"_id": f"{NAMESPACE}:{name}", "watch.told": trouble, "watch.news": {"$exists": False}}
            row = wait_for(partial(self.database.cron_lock.find_one, told), what=f"{name} to be noticed")
            row[_MONITORS_KEY]["id"] = "<str>"
            self.seen["cron_lock"][f"noticed: {row['_id']}"] = steady(row)

    def _abort(self):
        self.client.release("held")
        self._wait_for(aborted=["held"])
        self._note("aborted", only="held")

    def _wait_for(self, **jobs_by_status):
        for status, names in jobs_by_status.items():
            for name in names:
                wait_for(lambda: self._status(name) == status, what=f"{name} to be {status}")  # noqa: B023

    def _status(self, name):
        exists = self.database.cron_lock.find_one(f"{NAMESPACE}:{name}")
        return exists and self.client.job(name).last_status

    def _note(self, step, only=None):
        for collection, job_key in (("cron_lock", "_id"), ("cron_run", "job")):
            for document in self.database[collection].find({job_key: f"{NAMESPACE}:{only}"} if only else {}):
                document.pop(_MONITORS_KEY, None)
                document = steady(document, job=document.get(job_key, ""))
                label = [document.get(key) for key in (job_key, "sendStatus", "tick")]
                name = " ".join(str(part) for part in label if part is not None)
                self.seen[collection][f"{step}: {name}"] = document

    def _messages(self):
        with redis.Redis.from_url(self.redis_url) as broker:
            messages = [json.loads(each) for each in broker.lrange("celery", 0, -1)]
        found = {}
        for message in messages:
            headers = message["headers"]
            kept = {key: value for key, value in headers.items() if key.startswith(("mongobeat_", "own"))}
            args, kwargs, _ = json.loads(base64.b64decode(message["body"]))
            facts = {"task": headers["task"], "id": headers["id"], "args": args, "kwargs": kwargs}
            facts = steady(facts | kept, job=headers["mongobeat_job"])
            found[f"{facts['mongobeat_job']} {facts['mongobeat_tick']}"] = facts
        return found

    def _commands(self):
        app = Celery(set_as_current=False)
        app.conf.beat_schedule = {"unknown task": {"task": "nowhere", "schedule": "1h"}}

        def output(line, code=0, app=None):
            env = {"MONGOBEAT_NAMESPACE": NAMESPACE}
            return mongobeat(line, url=self.mongo_url, env=env, code=code, app=app).stdout

        exit_codes = {
            "status --json": 0,
            "status --json --prefix jitter/ --limit 1": 0,
            **{f"status --json '{name}'": 0 for name in ("ok", "held", "missed", "ledger", "tenant/$1.é")},
            "status --json 'declared/all options é'": 0,
            **{f"history --json {name}": 0 for name in ("ok", "failed", "missed", "paused", "changed")},
            **{f"status --json '{name}'": 0 for name in ("limited", "excluding", "paused twice", "stalled")},
            "failures --json": 0,
            "upcoming --json 36500d --prefix rule --limit 2": 0,
            "health --json": 1,
            "health --json --job ok --succeeded-within 1h": 0,
            "next --json 'tenant/$1.é' --count 2": 0,
            "next --json '0 8 * * mon' --timezone America/New_York --after 2090-03-01": 0,
        }
        found = {line: _keyed(steady(json.loads(output(line, code)))) for line, code in exit_codes.items()}
        found["check --json"] = json.loads(output("check --json", 1, app))
        found["check --json"]["problems"] = {
            each["job"]: steady(each) for each in found["check --json"]["problems"]
        }
        lines = [steady(json.loads(line)) for line in output("export").splitlines()]
        found["export"] = {line.get("name", "header"): line for line in lines}
        return found

    def _routes(self):
        celery_app = Celery(set_as_current=False)
        celery_app.conf.mongobeat_editable_tasks = ["work"]
        app = create_app(
            celery_app,
            url=self.mongo_url,
            namespace=NAMESPACE,
            authorize=lambda request: "refuse" not in request.args,
        )
        web, found = WebClient(app), {}
        for request in (
            "GET /api/cron",
            "GET /api/cron?prefix=jitter/&state=active&after=jitter/a&limit=1",
            "GET /api/cron/held",
            "GET /api/cron/failed?limit=1",
            "GET /api/cron/tenant/$1.%C3%A9",
            "GET /api/cron/nobody",
            "GET /api/cron?limit=0",
            "GET /api/cron?refuse",
            "POST /api/cron/held/run-now",
            "POST /api/cron/declared/invalid/run-now",
            "POST /api/cron/jitter/a/pause",
            "POST /api/cron/jitter/a/resume",
            "POST /api/cron/jitter/a/run-now",
            'POST /api/cron/pause {"prefix": "jitter/", "reason": "deploy", "dry_run": true}',
            'POST /api/cron/resume {"prefix": "paused", "dry_run": true}',
            'POST /api/cron/resume {"prefix": "paused", "reason": "unpaid", "dry_run": true}',
            'POST /api/cron/rule/backfill {"start": "2020-01-01", "end": "2020-02-01", "dry_run": true}',
            "POST /api/cron/rule/cancel",
            "POST /api/cron/rule/release",
            'PUT /api/cron/web {"task": "work", "schedule": "@daily", "start_at": "2090-01-01"}',
            'PUT /api/cron/web {"task": "fail", "schedule": "@daily"}',
            'PATCH /api/cron/web {"description": "From the web"}',
            "DELETE /api/cron/web?purge=true",
        ):
            method, path, *body = request.split(maxsplit=2)
            answer = web.open(path, method=method, json=json.loads(*body) if body else None)
            body = answer.json
            if answer.status_code >= 400:
                body["error"] = type(body["error"]).__name__
            found[request] = {
                "code": answer.status_code,
                "body": body if method == "POST" else _keyed(steady(body)),
            }
        found["GET /metrics"] = {
            sample.name: {"type": family.type, "labels": dict.fromkeys(sample.labels, True)}
            for family in text_string_to_metric_families(web.get("/metrics").text)
            for sample in family.samples
        }
        return found

    def _indexes(self):
        """The release builds these indexes at each start, and fails if one is defined otherwise."""

        def built():
            return {
                f"{collection} {name}": json.dumps(
                    {k: v for k, v in index.items() if k != "v"}, sort_keys=True
                )
                for collection in ("cron_lock", "cron_run", "cron_node")
                for name, index in self.database[collection].index_information().items()
            }

        return wait_for(lambda: "cron_node ttl" in (indexes := built()) and indexes, what="the indexes")

    def _effects_of_settings(self, connection):
        other = f"{self.database.name}_other"
        chosen = {"database": other, "namespace": "own", "timezone": "Asia/Tokyo", "history": "30d"}
        found = {}
        for label, settings in (("defaults", {}), ("chosen", chosen)):
            app = Celery(set_as_current=False)
            app.conf.update({f"mongobeat_{key}": value for key, value in settings.items()})
            app.conf.mongobeat_url = self.mongo_url
            with Client(app, timeout=30) as client:
                job = client.register("settings", "work", "@daily", start_at=day(2090))
                client.pause("settings")
            database = connection[settings.get("database", self.database.name)]
            pause = database.cron_run.find_one({"job": {"$regex": ":settings$"}, "sendStatus": "paused"})
            kept_seconds = pause["expiresAt"].replace(tzinfo=UTC).timestamp() - pause["at"] / 1000
            found[label] = {"job": pause["job"], "zone": job.timezone, "days": round(kept_seconds / 86_400)}
        connection.drop_database(other)
        return found


def steady(value, key="", job=""):
    """The value, with a mark in place of whatever differs from one run of the scenario to the next."""
    if key in _VARYING and value is not None:
        return f"<{'int' if isinstance(value, int) else type(value).__name__}>"
    if isinstance(value, dict):
        return {name: steady(each, name, job) for name, each in value.items()}
    if isinstance(value, list):
        return [steady(each, job=job) for each in value]
    if isinstance(value, datetime):
        return "<date>"
    if isinstance(value, int) and _is_about_now(value / 1000):
        return "<now>"
    if isinstance(value, str):
        if _INSTANT.fullmatch(value) and _is_about_now(datetime.fromisoformat(value).timestamp()):
            return "<now, as text>"
        # A request has a random part, and a run's id is derived from it.
        if _UUID.fullmatch(value) and (UUID(value).version == 4 or job.endswith(("manual", "backfilled"))):
            return "<uuid>"
        if re.fullmatch(r"\d{13}/[0-9a-f]{12}", value):
            return "<tick>/<request>"
    return value


def _is_about_now(timestamp):
    return abs(timestamp - time.time()) < 3600


def _keyed(document):
    """With dicts for the lists of jobs and of history, in which a new kind of entry is an addition."""
    if "jobs" in document:
        document["jobs"] = {job["name"]: job for job in document["jobs"]}
    for key in document.keys() & {"history", "failures"}:
        document[key] = {f"{each['job']} {each['status']} {each['tick']}": each for each in document[key]}
    for node in document.get("nodes", []):
        node["id"] = type(node["id"]).__name__
    return document
