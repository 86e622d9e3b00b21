"""Nodes in the test's own process, which take a turn only when the test says so."""

import time
from contextlib import contextmanager

from celery import Celery
from pymongo import MongoClient

from celery_mongobeat import Client, Scheduler
from celery_mongobeat.timing import ANNOUNCE_MS
from harness import drain, wait_for
from harness.beats import milliseconds


def every(schedule, *args, **more):
    return {"task": "ping", "schedule": schedule, "args": args, **more}


class Nodes:
    def __init__(self, mongo_url, broker_url):
        self.mongo_url, self.broker_url = mongo_url, broker_url
        self.client, self.db = (
            Client(url=mongo_url, timeout=30),
            MongoClient(mongo_url).get_default_database(),
        )
        self.running = []

    def app(self, jobs=None, *, name="shop", broker=None, **settings):
        app = Celery(name, broker=broker or self.broker_url, set_as_current=False)
        app.conf.update(mongobeat_url=self.mongo_url, result_expires=None, beat_schedule=dict(jobs or {}))
        app.conf.update(settings)
        return app

    def start(self, jobs=None, *, app=None, schedule_file=None, **settings):
        node = Scheduler(app or self.app(jobs, **settings), schedule_filename=schedule_file)
        self.running.append(node)
        try:
            wait_for(lambda: node.tick() is not None and self.membership(node).live, what="a node to join")
        except Exception:
            self.stop(node)
            raise
        return node

    def stop(self, *nodes):
        for node in nodes:
            self.running.remove(node)
            node.close()

    def kill(self, node):
        """As if it had died a minute ago."""
        own = {"_id": self.membership(node).id}
        heartbeat = self.db.cron_node.find_one(own)
        self.stop(node)
        self.db.cron_node.replace_one(own, heartbeat | {"seen": heartbeat["seen"] - 60_000}, upsert=True)

    def membership(self, node):
        return node._node[0]._membership

    def turn(self, *nodes):
        """Each with a heartbeat first, so that no test waits for one."""
        for node in nodes or self.running:
            if (membership := self.membership(node))._announced is not None:
                membership._announced = membership._uptime_ms() - ANNOUNCE_MS
            node.tick()

    def until(self, condition, *nodes):
        return wait_for(lambda: self.turn(*nodes) or condition(), every=0.01, what="the nodes")

    def run(self, seconds, *nodes):
        """For what must not happen: at least that long, and at least five turns each."""
        turns, end = iter(range(4)), time.monotonic() + seconds
        self.until(lambda: next(turns, None) is None and time.monotonic() > end, *nodes)

    def sent(self, broker=None):
        """Empties the queue. Gives each message's job, tick and arguments."""
        return [
            (each.headers["mongobeat_job"], milliseconds(each.headers["mongobeat_tick"]), each.body[0])
            for each in drain(broker or self.broker_url)
        ]

    def until_sent(self, count, *nodes, broker=None):
        sent = []
        self.until(lambda: sent.extend(self.sent(broker)) or len(sent) >= count, *nodes)
        return sent

    def names(self):
        return [job.name for job in self.client.jobs()]

    def dump(self):
        return repr([list(self.db[name].find()) for name in self.db.list_collection_names()])

    def close(self):
        self.stop(*self.running)
        self.client.close()
        self.db.client.close()


@contextmanager
def stepped_nodes(mongo_url, broker_url, monkeypatch):
    # No outage cuts these nodes off, so they need no time to hear from each other again.
    monkeypatch.setattr("celery_mongobeat.beat.membership.SETTLING_MS", 0)
    nodes = Nodes(mongo_url, broker_url)
    try:
        yield nodes
    finally:
        nodes.close()
