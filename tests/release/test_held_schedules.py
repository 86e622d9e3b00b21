"""Schedules that the release read in another way: a job that it stored keeps them, and a new one does not."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from pymongo import MongoClient

from celery_mongobeat import Client, InvalidJob
from harness import release_env, unpack_release, wait_for
from harness.beats import write_app

AFTER = datetime(2090, 1, 1, tzinfo=UTC)
REFUSED = {
    "six fields": {"schedule": "0 0 9 * * *"},
    "numbered weekday": {"schedule": ["0 18 ? * 2 *", "5h"], "exclude": ["weekend"], "if_excluded": "later"},
    "day": {"schedule": "1d", "timezone": "America/Los_Angeles"},
    "week": {"schedule": "1w"},
    "mixed zones": {"schedule": "DTSTART:20300101T020000Z RRULE:FREQ=MONTHLY", "timezone": "America/Chicago"},
}
REREAD = {
    "fortnight": {"schedule": "2w", "start_at": "2030-01-14 09:00"},
    "last day": {"schedule": "0 9 * * *", "options": {"end_at": "2090-01-03"}},
    "moved": {"schedule": "0 9 * * mon-fri", "exclude": ["2090-01-06"], "if_excluded": "later"},
}
WEEKLY = {"schedule": "every 7d", "exclude": ["2090-01-02/2090-01-06"], "if_excluded": "later"}
HELD = REFUSED | REREAD | {"weekly": WEEKLY}

#: Registers the jobs that it is given, and tells what it makes of every job.
RELEASE = """
import json, sys
from datetime import UTC, datetime
from celery_mongobeat import Client

with Client(url=sys.argv[1], timeout=30) as client:
    for name, job in json.loads(sys.argv[2]).items():
        client.register(name, "t", **job)
    seen = {}
    for job in client.jobs():
        ticks = job.schedule and client.next_runs(job.name, 12, datetime(2090, 1, 1, tzinfo=UTC))
        seen[job.name] = job.schedule and [job.version, [tick.isoformat() for tick in ticks]]
    print(json.dumps(seen))
"""


def in_release(url, jobs):
    command = [sys.executable, "-c", RELEASE, url, json.dumps(jobs)]
    done = subprocess.run(command, cwd=unpack_release(), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def seen(client, name):
    return [client.job(name).version, [tick.isoformat() for tick in client.next_runs(name, 12, AFTER)]]


def test_a_registered_job_keeps_its_ticks_and_the_release_serves_all_that_it_gets_right(mongo_url, cluster):
    before = in_release(mongo_url, HELD)
    with Client(url=mongo_url, timeout=30) as client:
        for name, job in HELD.items():
            client.register(name, "t", **job)
            client.update(name, description="x")
            client.update(name, description=None)
            client.register(name, "t", **job | {"schedule": client.job(name).schedule})
            assert seen(client, name) == before[name], name
        for name, job in REFUSED.items():
            with pytest.raises(InvalidJob, match="write '"):
                client.register(f"new {name}", "t", **job)
            client.register(f"respelled {name}", "t", **job | {"schedule": client.job(name).schedule})
            assert seen(client, f"respelled {name}")[1] == before[name][1], name
        for name, job in REREAD.items():
            client.register(f"new {name}", "t", **job)
            assert seen(client, f"new {name}")[1] != before[name][1], name
        assert ["add 'weekends'" in warning for warning in client.job("moved").warnings] == [True]
        client.register("phrase", "t", "every 45 minutes from 9am to 5pm on the 2nd to last friday UTC")
        client.register("seconds", "t", "0 9 * * mon seconds=30")
        too_new = {
            "working day": {"schedule": "0 9 3B * *"},
            "set": {"schedule": "DTSTART:20300107T090000 RRULE:FREQ=DAILY EXDATE:20900102"},
            "new weekly": WEEKLY,
        }
        for name, job in too_new.items():
            client.register(name, "t", **job)

        everything = {job.name: seen(client, job.name) for job in client.jobs()}
        assert in_release(mongo_url, {}) == everything | dict.fromkeys(too_new)
        cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL="memory://")
        write_app(cluster, "")
        lines = cluster.mongobeat("export").stdout
        assert {job["name"] for job in map(json.loads, lines.splitlines()) if job["format"] == 3} == set(
            too_new
        )
        with MongoClient(mongo_url) as mongo:
            rows = mongo.get_default_database().cron_lock
            assert rows.count_documents({"v": 3}) == len(too_new)
            rows.delete_many({})
        (path := cluster.folder / "jobs.jsonl").write_text(lines)
        assert cluster.mongobeat("import", str(path)).returncode == 0
        assert {name: seen(client, name) for name in everything} == everything

        with pytest.raises(InvalidJob, match="ambiguous"):
            client.register("six fields", "t", "0 0 10 * * *", replace=True)
        client.update("fortnight", schedule="2w", start_at="2090-01-02 09:00")
        assert client.next_runs("fortnight", 1, AFTER) == [datetime(2090, 1, 2, 9, tzinfo=UTC)]


def test_a_declared_job_keeps_its_ticks_and_the_schedule_hash(mongo_url, redis_url, cluster):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    entries = {name: {"task": "ping", **job} for name, job in HELD.items()}
    write_app(cluster, f"app.conf.beat_schedule = {entries!r}")
    with Client(url=mongo_url, timeout=30) as client, MongoClient(mongo_url) as mongo:
        nodes = mongo.get_default_database().cron_node
        old = cluster.beat(name="old", env=release_env())
        wait_for(lambda: {job.name for job in client.jobs()} >= HELD.keys(), 60, "the release's jobs")
        before = {name: seen(client, name) for name in HELD}
        new = cluster.beat(name="new")
        wait_for(lambda: len(client.nodes()) == 2, 60, "both nodes")
        assert len(nodes.distinct("roster", {"seen": {"$exists": True}, "roster": {"$exists": True}})) == 1
        new.wait_for_log("Job 'six fields' would be read in another way if it were new.")

        old.terminate()
        client.override("six fields", schedule="0 8 * * *")
        entries |= {f"new {name}": entry for name, entry in entries.items()}
        write_app(cluster, f"app.conf.beat_schedule = {entries!r}")
        cluster.beat(name="newer", env={"MONGOBEAT_DEPLOY": "1"})
        wait_for(lambda: {job.name for job in client.jobs()} >= entries.keys(), 60, "the new jobs")
        assert {job.name for job in client.jobs() if job.state == "invalid"} == {
            f"new {name}" for name in REFUSED
        }
        client.revert("six fields")
        assert {name: seen(client, name) for name in HELD} == before
        assert [name for name in REREAD if seen(client, f"new {name}")[1] == before[name][1]] == []

    checked = cluster.mongobeat("check", app="app")
    assert checked.returncode == 1
    assert [name for name in REFUSED if f"job {name!r}" not in checked.stdout] == []
    assert [name for name in REREAD if f"job {name!r}" not in checked.stderr] == []
