"""For the tests of the worker side: messages as beat stamps them, and what became of their runs."""

import os
import uuid
from datetime import UTC, datetime

from pymongo import MongoClient, monitoring

from celery_mongobeat import JobNotFound
from celery_mongobeat.jobs.definition import Definition
from celery_mongobeat.states import Overlap, SendStatus
from celery_mongobeat.ticks.headers import write_tick_headers
from celery_mongobeat.ticks.rows import Row
from celery_mongobeat.ticks.sends import Send
from harness import wait_for

DAILY = "cron:0 0 * * *"
AT = datetime(2026, 1, 5, 7, 0, 0, 123000, UTC)
TICK = round(AT.timestamp() * 1000)


def stamped(job, *, overlap="allow", lease=None, tick=TICK, trigger="schedule", namespace=None, cancels=0):
    """The options that send one new run of a job. Sending them twice makes a copy."""
    run = str(uuid.uuid4())
    send = Send(str(tick), SendStatus.PENDING, tick, tick, trigger, overlap=Overlap(overlap))
    namespace = namespace or os.environ.get("MONGOBEAT_NAMESPACE", "default")
    definition = Definition("", DAILY, "UTC", lease_ms=lease and round(lease * 1000))
    headers = write_tick_headers(namespace, Row(job, definition=definition, cancels=cancels), send, run)
    return {"task_id": run, "headers": headers}


def history(client, job):
    """Oldest first."""
    try:
        return client.history(job, 10_000)[::-1]
    except JobNotFound:
        return []


def statuses(client, job):
    return [entry.status for entry in history(client, job)]


class Commands(monitoring.CommandListener):
    """The names of the commands that a MongoClient sends. `before` is called ahead of each."""

    def __init__(self):
        self.names = []
        self.before = lambda command: None

    def started(self, event):
        self.names.append(event.command_name)
        self.before(event.command)

    def succeeded(self, event):
        pass

    def failed(self, event):
        pass


def wait_for_survey(url):
    """Until a guarded worker has found out which queues other workers take, and has recorded its tasks."""
    with MongoClient(url) as client:
        nodes = client.get_default_database().cron_node
        wait_for(lambda: nodes.find_one({"tasks": {"$exists": True}}), what="a worker's record")
