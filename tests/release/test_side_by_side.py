"""A rolling upgrade and a rollback: the release and today's code share one database and one broker."""

import json
from collections import Counter
from itertools import product
from pathlib import Path

import redis
from pymongo import MongoClient

from celery_mongobeat import Client
from harness import release_env, unpack_release, wait_for
from harness.beats import milliseconds, wait_until_confirmed, write_app
from harness.binaries import ROOT

OLD, NEW = "old", "new"
PERIOD_MS = 500

APP = f"""
record(event="loaded", package=mongobeat.__file__)
mongobeat.install(app)
TICKING = {{"schedule": "{PERIOD_MS}ms", "catchup": "all"}}
app.conf.beat_schedule = {{
    "to old": every(**TICKING, options={{"queue": "old"}}),
    "to new": every(**TICKING, options={{"queue": "new"}}),
    "to either": every(**TICKING, jitter="200ms"),
    # Its row has format 2.
    "limited": every(**TICKING, max_runs=10**6, exclude=["2001-01-01"]),
    # No worker reads this queue. The test hands each of its messages to both.
    "copied": every(**TICKING, options={{"queue": "copied"}}),
}}

@signals.task_success.connect
def succeeded(sender, **_):
    request = sender.request
    if sender.name == "ping":
        record(event="ran", job=request.mongobeat_job, tick=request.mongobeat_tick)

@signals.task_postrun.connect
def returned(task_id, **_):
    record(event="returned", id=task_id)

@app.task(name="hold")
def hold(name):
    try:
        with mongobeat.lease(name) as run:
            record(event="holds", lease=name, token=run.token)
            record(event="lets go", lease=name, aborted=run.wait(120))
    except mongobeat.LeaseHeld:
        record(event="refused", lease=name)
"""


class Fleet:
    """A node and a worker of each version, named "old node", "new worker" and so on."""

    def __init__(self, cluster, client, redis_url):
        self.cluster, self.client, self.redis_url = cluster, client, redis_url
        self.env = {OLD: release_env(), NEW: {}}
        self.workers = [
            cluster.worker("-Q", f"celery,{version}", name=f"{version}-worker", env=env, wait=False)
            for version, env in self.env.items()
        ]

    def node(self, version):
        return self.cluster.beat(name=f"{version}-node", env=self.env[version])

    def old_command(self, *args):
        done = self.cluster.mongobeat(*args, env=self.env[OLD])
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def ticks(self, event, **wanted):
        lines = self.cluster.records(event=event, **wanted)
        return Counter((line["job"], milliseconds(line["tick"])) for line in lines if line["job"])

    def wait_until_both_workers_run_ticks_of(self, version, *jobs):
        earlier = self.ticks("publish").keys()

        def have_run():
            sent = self.ticks("publish", process=f"{version}-node").keys() - earlier
            by_worker = [sent & self.ticks("ran", process=f"{each}-worker").keys() for each in (OLD, NEW)]
            return all(by_worker) and {job for ran in by_worker for job, _ in ran} >= set(jobs)

        wait_for(have_run, 60, f"both workers to run ticks of the {version} node")

    def hand_over_a_message_twice(self, first, second):
        """The newest message of "copied" goes to one worker and then to the other. Returns who ran it."""
        with redis.Redis.from_url(self.redis_url) as broker:
            message = wait_for(lambda: broker.lpop("copied"), what="a message to copy")
            headers = json.loads(message)["headers"]
            for version in (first, second):
                broker.lpush(version, message)
                self.wait_for_record(version, event="returned", id=headers["id"])
        runs = self.cluster.records(event="ran", job="copied", tick=headers["mongobeat_tick"])
        return [run["process"] for run in runs]

    def ask_to_hold(self, version, lease):
        options = {"args": [lease], "options": {"queue": version}, "replace": True}
        self.client.register(f"{version} holder", "hold", "0 0 1 1 *", paused=True, **options)
        self.client.run_now(f"{version} holder")

    def wait_for_record(self, version, **wanted):
        process = f"{version}-worker"
        return wait_for(lambda: self.cluster.records(process=process, **wanted), 60, f"{process}: {wanted}")[
            0
        ]


def check_that_copies_are_dropped(fleet):
    for first, second in ((OLD, NEW), (NEW, OLD)):
        assert fleet.hand_over_a_message_twice(first, second) == [f"{first}-worker"]


def check_that_a_lease_passes_between_the_versions(fleet):
    tokens = []
    releases = {OLD: fleet.client.release, NEW: lambda name: fleet.old_command("release", name)}
    for holder, rival in ((OLD, NEW), (NEW, OLD)):
        fleet.ask_to_hold(holder, "ledger")
        tokens.append(fleet.wait_for_record(holder, event="holds")["token"])
        fleet.ask_to_hold(rival, "ledger")
        fleet.wait_for_record(rival, event="refused")
        releases[holder]("ledger")
        assert fleet.wait_for_record(holder, event="lets go")["aborted"]
        wait_for(lambda: not fleet.client.job("ledger").lease, what="the lease to be free")
    assert tokens[0] < tokens[1]


def check_that_pauses_pass_between_the_versions(fleet):
    client = fleet.client
    client.register("paused", "ping", "0 0 1 1 *")
    client.pause("paused", reason="by new", until="1h")
    fleet.old_command("pause", "paused", "--reason", "by old", "--until", "1h")
    assert [pause.reason for pause in client.job("paused").pauses] == ["by new", "by old"]
    fleet.old_command("resume", "paused", "--reason", "by new")
    assert [pause.reason for pause in client.job("paused").pauses] == ["by old"]
    client.pause("paused", reason="by old", until="1s")
    wait_for(lambda: not client.job("paused").paused, what="a node to lift the pause")


def check_that_every_tick_ran_once(fleet, job):
    def outcomes():
        return {
            milliseconds(each.tick): each.status for each in fleet.client.history(job, 10_000) if each.tick
        }

    wait_for(lambda: set(outcomes().values()) == {"ok"}, what=f"every run of {job} to end well")
    ticks = range(min(outcomes()), max(outcomes()) + 1, PERIOD_MS)
    once_each = Counter(product([job], ticks))
    assert sorted(outcomes()) == list(ticks)
    assert fleet.ticks("publish", job=job) == once_each
    wait_for(lambda: len(fleet.ticks("ran", job=job)) >= len(ticks), what=f"the workers to note {job}")
    assert fleet.ticks("ran", job=job) == once_each
    assert fleet.client.job(job).run_count == len(ticks)


def test_nodes_and_workers_of_both_versions_run_each_tick_once(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    write_app(cluster, APP)
    with Client(url=mongo_url, timeout=30) as client:
        fleet = Fleet(cluster, client, redis_url)
        old_node = fleet.node(OLD)
        client.register("stored by new", "ping", f"{PERIOD_MS}ms", catchup="all")
        fleet.old_command("register", "stored by old", "ping", f"{PERIOD_MS}ms", "--catchup", "all")
        jobs = ["to old", "to new", "to either", "limited", "stored by old", "stored by new"]
        fleet.wait_until_both_workers_run_ticks_of(OLD, *jobs)
        check_that_copies_are_dropped(fleet)
        check_that_pauses_pass_between_the_versions(fleet)

        new_node = fleet.node(NEW)
        wait_for(lambda: len(client.nodes()) == 2, 60, "both nodes")
        check_that_a_lease_passes_between_the_versions(fleet)
        seen_by_old = json.loads(fleet.old_command("status", "--json"))
        assert len(seen_by_old["nodes"]) == 2
        with MongoClient(mongo_url) as connection:
            assert len(connection.get_default_database().cron_node.distinct("roster")) == 1
        assert {job["name"]: job["state"] for job in seen_by_old["jobs"]} == {
            job.name: job.state for job in client.jobs()
        }

        assert old_node.terminate() == 0
        fleet.wait_until_both_workers_run_ticks_of(NEW, *jobs)
        check_that_copies_are_dropped(fleet)

        old_node.restart()
        assert new_node.terminate() == 0
        fleet.wait_until_both_workers_run_ticks_of(OLD, *jobs)
        assert old_node.terminate() == 0

        wait_until_confirmed(client, *jobs)
        for job in jobs:
            check_that_every_tick_ran_once(fleet, job)

    for line in cluster.records(event="loaded"):
        folder = unpack_release() if line["process"].startswith(OLD) else ROOT
        assert Path(line["package"]).is_relative_to(folder), line
    for process in cluster.processes:
        assert "Traceback" not in process.log(), process.name
