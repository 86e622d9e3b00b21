"""What tests of real beats share: the start of an app, and a check that every tick is accounted for."""

import textwrap
import time
from collections import Counter
from datetime import UTC, datetime
from typing import Any

from celery_mongobeat import Client
from harness.cluster import Cluster
from harness.messages import drain
from harness.process import Process
from harness.waiting import wait_for

#: Added to a promised deadline, for a machine that is busy with other tests.
SLACK = 4.0

_APP = """
import os, pathlib, signal, threading, time
from datetime import UTC, datetime, timedelta
from celery import Celery, signals
from celery.schedules import crontab, schedule
import celery_mongobeat as mongobeat
from harness import record

ME = os.environ["HARNESS_PROCESS"]
app = Celery("app")
app.conf.result_expires = None  # Or Celery declares its cleanup job.
if os.environ.get("GUARD"):
    mongobeat.install(app)


@app.task(name="ping")
def ping(*args, **kwargs):
    record(event="start", job=mongobeat.current_tick().job)


@signals.after_task_publish.connect
def published(headers, **_):
    record(event="publish", job=headers.get("mongobeat_job"), tick=headers.get("mongobeat_tick"))


@signals.beat_init.connect
def wait_at_the_gate(**_):
    if gate := os.environ.get("GATE"):
        record(event="gate")
        while not os.path.exists(gate):
            time.sleep(0.01)


def every(schedule, **more):
    return {"task": "ping", "schedule": schedule, **more}


def once(**more):
    "An entry that owes one tick, and then none for years."
    return every(timedelta(days=9000), last_run_at=datetime(2000, 1, 1, tzinfo=UTC), **more)

"""


def write_app(cluster: Cluster, source: str, module: str = "app") -> None:
    """Write an app with a task `ping` that records "start", and whose beats record "publish".

    `GUARD=1` in a process's environment calls `install`.
    """
    cluster.write_app(_APP + textwrap.dedent(source), module)


def gated_beat(cluster: Cluster, name: str, gate: str = "gate", **options: Any) -> Process:
    """Start a beat that loads everything, and then waits for `open_gate`."""
    return cluster.beat(name=name, env={**options.pop("env", {}), "GATE": gate}, **options)


def wait_at_gate(cluster: Cluster, *beats: Process) -> None:
    for beat in beats:
        beat.wait_until(lambda name=beat.name: cluster.records(event="gate", process=name), 90, "its gate")


def open_gate(cluster: Cluster, gate: str = "gate") -> None:
    (cluster.folder / gate).touch()


def publishes(cluster: Cluster, count: int = 1, timeout: float = 60, **wanted: object) -> list[Any]:
    """Wait for `count` publishes from now on, and return them."""
    since = time.monotonic()

    def enough() -> list[Any] | None:
        found = [line for line in cluster.records(event="publish", **wanted) if line["monotonic"] > since]
        return found if len(found) >= count else None

    return wait_for(enough, timeout, f"{count} publishes with {wanted}")


def tells_of_outage(log: str, server: str) -> bool:
    """The warning for a failed publish has the same cause, and comes while a batch may still be under way."""
    return any(f"{server} is unavailable" in line and "No tick is sent" in line for line in log.splitlines())


def milliseconds(tick: str | datetime) -> int:
    moment = datetime.fromisoformat(tick) if isinstance(tick, str) else tick
    return round(moment.astimezone(UTC).timestamp() * 1000)


def queued_ticks(broker_url: str) -> Counter[tuple[str, int]]:
    """Empty the queue, and count its messages by job and tick."""
    headers = (message.headers for message in drain(broker_url))
    return Counter((each["mongobeat_job"], milliseconds(each["mongobeat_tick"])) for each in headers)


def wait_until_confirmed(client: Client, *jobs: str) -> None:
    for job in jobs:
        wait_for(lambda job=job: not client.job(job).pending, what=f"{job} to have no pending send")


def account(client: Client, queued: Counter[tuple[str, int]], job: str, period: int) -> dict[int, str]:
    """Check a job's history against the broker's messages, and return what became of each tick.

    From the first tick to the last, history has each one exactly once, and the broker has those that were
    sent. Whether it has any twice is left to the caller.
    """
    fates: dict[int, str] = {}
    for entry in client.history(job, limit=10_000):
        if entry.tick is not None:
            last = milliseconds(entry.tick)
            ticks = range(milliseconds(entry.first_tick or entry.tick), last + 1, period)
            assert len(ticks) == entry.count, entry
            assert fates.keys().isdisjoint(ticks), f"history has a tick twice: {entry}"
            fates.update(dict.fromkeys(ticks, entry.status))
    assert sorted(fates) == list(range(min(fates), max(fates) + 1, period)), f"ticks of {job} vanished"
    on_broker = {tick for name, tick in queued if name == job}
    sent = {tick for tick, fate in fates.items() if fate == "sent"}
    unconfirmed = {tick for tick, fate in fates.items() if fate == "unconfirmed"}
    assert sent <= on_broker, f"{job}: not on the broker: {sent - on_broker}"
    assert on_broker <= sent | unconfirmed, f"{job}: on the broker only: {on_broker - sent - unconfirmed}"
    info, tally = client.job(job), Counter(fates.values())
    assert (info.run_count, info.missed_count) == (tally["sent"], tally["missed"]), (info, tally)
    return fates
