"""Makes the writes of nodes and workers one at a time, so that a test can read any moment between them."""

from pymongo import MongoClient

from celery_mongobeat.client.client import client_on
from celery_mongobeat.client.health import Health
from celery_mongobeat.client.reader import Reader
from celery_mongobeat.client.status import read_status
from celery_mongobeat.control import definitions
from celery_mongobeat.db.connection import Connection
from celery_mongobeat.jobs.declared import read_schedule
from celery_mongobeat.nodes.heartbeat import NodeHeartbeat
from celery_mongobeat.nodes.registry import Nodes
from celery_mongobeat.runs.history import History
from celery_mongobeat.runs.leases import Leases
from celery_mongobeat.runs.outcomes import Outcomes
from celery_mongobeat.runs.records import Attempt, Outcome
from celery_mongobeat.runs.start_marks import StartMarks
from celery_mongobeat.settings import load_settings
from celery_mongobeat.states import RunStatus, SendStatus
from celery_mongobeat.ticks.claims import Claims, Swap
from celery_mongobeat.ticks.confirmations import Confirmations
from celery_mongobeat.ticks.reading import Rows
from celery_mongobeat.ticks.rows import ClaimedSend
from celery_mongobeat.ticks.sends import Send, run_id, send_id
from harness import wait_for

MINUTE = 60_000
HOUR = 60 * MINUTE
CLAIM = "web-1:7:aaaa/1"


class Stage:
    def __init__(self, url, *, guarded=False):
        self.url, self._guarded = url, guarded
        self.connection = Connection(load_settings(url=url), 30)
        self.client = client_on(self.connection)
        self.reader, self.health = Reader(self.connection), Health(self.connection)
        self.db = MongoClient(url).get_default_database()
        self._started = {}
        self.connection.ensure_indexes()

    def cleared(self):
        """Tests share a database, since making one with its indexes takes longer than most of them."""
        for collection in ("cron_lock", "cron_run", "cron_node"):
            self.db[collection].delete_many({})
        return self

    def close(self):
        self.db.client.drop_database(self.db)
        self.connection.close()
        self.db.client.close()

    def now(self):
        """Later than every earlier write, so that the order of steps is that of their times."""
        start = self.connection.now()
        return wait_for(lambda: (now := self.connection.now()) > start and now, every=0.001)

    def status(self, **filters):
        return read_status(self.reader, **filters)

    def node(self, name="web-1:7:aaaa", *, silent_for=None, **fields):
        now = self.now()
        fields = {
            "host": name.partition(":")[0],
            "started": now,
            "skew_ms": 3,
            "version": "0.1.0",
            "app": "shop",
            "broker": "redis://queue:6379/0",
            "schedule_hash": "current",
            "definitions_written": 0,
            "guarded": True,
            "lease_ms": 300_000,
            "warnings": (),
            **fields,
        }
        Nodes(self.connection).announce(NodeHeartbeat(id=name, seen=now, **fields))
        # By default it stays live however slowly the test runs.
        seen = now + HOUR if silent_for is None else now - silent_for
        self.db.cron_node.update_one({"_id": name}, {"$set": {"seen": seen}})

    def declare(self, name, schedule="@yearly", *, schedule_hash="current", **options):
        entry = {"task": "shop.work", "schedule": schedule, **options}
        job = read_schedule({name: entry}, "UTC", guarded=True)[name]
        self.edit(
            name,
            lambda row, now: definitions.declare(row, job.definition, job.error, schedule_hash, now, None),
        )

    def store_job(self, name, schedule="@yearly", **options):
        return self.client.register(name, "shop.work", schedule, **options)

    def edit(self, name, change):
        row, now = Rows(self.connection).read([name])[name], self.now()
        assert Claims(self.connection).swap([(row, change(row, now))], now, guarded=self._guarded) == [
            Swap.WON
        ]

    def change(self, name, **fields):
        self.edit(name, lambda row, now: row._replace(**fields))

    def claim(self, name, *, ago=0, **fields):
        tick = self.now() - ago
        send = Send(send_id(tick), SendStatus.PENDING, tick, tick, owner=CLAIM, free_at=tick + 5000)
        send = send._replace(**fields)
        self.edit(name, lambda row, now: row._replace(pending=(*row.pending, send)))
        return send

    def send(self, name, status="sent", **fields):
        """Claim a tick and confirm it as `status`."""
        send = self.claim(name, **fields)._replace(status=SendStatus(status))
        run = run_id("default", name, send.id)
        batch = (ClaimedSend(Rows(self.connection).read([name])[name], CLAIM, send),)
        assert not History(self.connection).write(batch, "web-1:7:aaaa")
        assert not Confirmations(self.connection).write(batch)
        return Attempt(f"attempt-{send.id}", name, run, send.tick, "schedule", run, 0, "celery@work-1")

    def start(self, attempt, *, alive_for=HOUR):
        self.now()
        self._started[attempt] = StartMarks(self.connection).mark(attempt, alive_for).record.started
        self.now()
        return attempt

    def hold(self, attempt, *, length=HOUR):
        Leases(self.connection).acquire(attempt, length, length, earlier=(), replaceable=False)
        self.now()
        return attempt

    def end(self, attempt, status="ok", *, duration=1234, **fields):
        outcome = Outcome(RunStatus(status), duration, **fields)
        Outcomes(self.connection).finish(attempt, self._started[attempt], self.now(), outcome)
        return attempt

    def run(self, name, status="ok", **fields):
        return self.end(self.start(self.send(name)), status, **fields)
