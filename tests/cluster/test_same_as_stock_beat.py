"""The same apps run under stock beat and under two of our nodes, and workers run the same tasks.

Every entry owes one tick, or is held back, so the two sides can be compared run for run.
"""

import json
import textwrap
from collections import Counter

import pytest

from celery_mongobeat import Client
from harness import wait_for
from harness.beats import gated_beat, open_gate, publishes, wait_at_gate, write_app

BASE = """
import celery.beat
from celery import Task
from celery.beat import BeatLazyFunc, ScheduleEntry

SIDE, tenant = os.environ["SIDE"], threading.local()
app.conf.task_default_queue = SIDE

@app.task(name="work", bind=True)
def work(self, *args, **kwargs):
    record(event="ran", side=SIDE, call=[args, kwargs, self.request.get("tenant")])

@signals.before_task_publish.connect
def add_the_tenant(headers, **_):
    headers["tenant"] = getattr(tenant, "name", None)

def owed(*args, **more):
    return {**once(), "task": "work", "args": args, **more}

class Mixin: ...
"""
SCHEDULERS = """
class Stock(Mixin, celery.beat.Scheduler): ...
class Ours(Mixin, mongobeat.Scheduler): ...
"""

#: Each app, with the number of runs that it makes.
APPS = {
    "plain entries and receivers": (
        7,
        """
        from celery.schedules import BaseSchedule

        class Overdue(BaseSchedule):
            def is_due(self, last_run_at):
                return last_run_at.year == 2000, 60

        class Declines(Task):
            def apply_async(self, *args, **options):
                return None

        class OwnProducer(Task):
            def apply_async(self, *args, producer=None, **options):
                return super().apply_async(*args, **options)

        for name, base in {"declines": Declines, "own producer": OwnProducer}.items():
            @app.task(name=name, base=base)
            def wrapped(label):
                record(event="ran", side=SIDE, call=label)

        app.conf.beat_schedule = {
            "plain": owed("plain", kwargs={"n": 1}),
            "lazy": owed(BeatLazyFunc(str.upper, "lazy")),
            "custom": owed("custom", schedule=Overdue()),
            "future": owed("future", schedule=1, last_run_at=datetime.now(UTC) + timedelta(days=1)),
            "declines": owed("declines", task="declines"),
            "own producer": owed("own producer", task="own producer"),
            "removed": owed("removed"),
            "x" * 2000: owed("long name"),
        }

        @signals.beat_init.connect
        def edit_now_and_later(sender, **_):
            entries, Entry = sender.scheduler.schedule, sender.scheduler.Entry
            del entries["removed"]
            sender.scheduler.add(name="added", **owed("added"))
            later = Entry(name="later", app=app, **owed("later"))
            threading.Timer(1, entries.update, [{"later": later}]).start()

        app.conf.beat_max_loop_interval = 0.5  # Or stock beat sleeps through the later edit.
        """,
    ),
    "a scheduler that holds jobs back": (
        3,
        """
        class Regional(ScheduleEntry):
            def __init__(self, *args, region=None, **kwargs):
                super().__init__(*args, **kwargs)
                self.region = region

            def is_due(self):
                return (False, 0.2) if self.region == "closed" else super().is_due()

        class Mixin:
            Entry = Regional

            def is_due(self, entry):
                asked.append(entry.name)
                is_held = asked.count(entry.name) < {"held": 10**9, "held at first": 3}.get(entry.name, 0)
                return (False, 0.2) if is_held else super().is_due(entry)

            def apply_entry(self, entry, producer=None):
                entry.kwargs = {"region": entry.region}
                super().apply_entry(entry, producer=producer)

        asked = []
        app.conf.beat_schedule = {
            "free": owed("free"),
            "held": owed("held", schedule=0.05),
            "held at first": owed("held at first"),
            "closed": owed("closed", region="closed", schedule=0.05),
            "open": owed("open", region="eu"),
        }
        """,
    ),
    # As tenant-schemas-celery does it: its own entry class, a rewritten schedule, and a send for each tenant.
    "a scheduler for tenants": (
        5,
        """
        class TenantEntry(ScheduleEntry):
            def __init__(self, *args, tenants=None, **kwargs):
                super().__init__(*args, **kwargs)
                self.tenants = tenants

        class Mixin:
            Entry = TenantEntry

            def merge_inplace(self, entries):
                each = {f"cleanup@{name}": owed("cleanup", tenants=[name]) for name in ("a", "b")}
                super().merge_inplace({**entries, **each})

            def apply_entry(self, entry, producer=None):
                for tenant.name in entry.tenants or ("a", "b", "c"):
                    self.apply_async(entry, producer=producer, advance=False)

        app.conf.beat_schedule = {"bill": owed("bill")}
        """,
    ),
}


def runs(cluster, side):
    return Counter(json.dumps(line["call"]) for line in cluster.records(event="ran", side=side))


@pytest.mark.parametrize("name", APPS)
def test_workers_run_the_same_under_both(cluster, mongo, redis_url, name):
    count, source = APPS[name]
    write_app(cluster, BASE + textwrap.dedent(source) + SCHEDULERS)
    cluster.env.update(CELERY_BROKER_URL=redis_url)
    sides = {"stock": {}, "alone": {}, "installed": {"GUARD": "1"}}
    beats = []
    for side, env in sides.items():
        env.update(SIDE=side, MONGOBEAT_URL=mongo.fresh_url())
        cluster.worker(env=env, wait=False)
        for node in range(1 if side == "stock" else 2):
            scheduler = "app:Stock" if side == "stock" else "app:Ours"
            beats.append(gated_beat(cluster, f"{side}{node}", scheduler=scheduler, env=env))
    wait_at_gate(cluster, *beats)
    open_gate(cluster)
    for side in sides:
        wait_for(lambda side=side: runs(cluster, side).total() >= count, what=f"the runs of {side}")
    assert [beat.terminate() for beat in beats] == [0] * len(beats)

    assert runs(cluster, "stock").total() == count
    assert runs(cluster, "alone") == runs(cluster, "installed") == runs(cluster, "stock")
    client = Client(url=sides["alone"]["MONGOBEAT_URL"])
    statuses = {job.name: entry.status for job in client.jobs() for entry in client.history(job.name)}
    assert statuses.get("declines", "skipped") == "skipped"
    assert statuses.get("own producer", "sent") == "sent"


def test_beat_under_gevent_ends_cleanly_whichever_greenlet_takes_the_signal(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    write_app(
        cluster,
        """
        app.conf.beat_schedule = {ME: every("200ms", args=[ME])}

        def signal_between_turns():
            while not os.path.exists("gate") or signal.getsignal(signal.SIGTERM).__name__ == "<lambda>":
                time.sleep(0.01)
            signal.raise_signal(signal.SIGTERM)

        if ME == "thread":
            threading.Thread(target=signal_between_turns, daemon=True).start()
        """,
    )
    cluster.write_app("from gevent import monkey\nmonkey.patch_all()\nfrom app import app\n", "green")
    in_hub, in_thread = cluster.beat(name="hub", app="green"), cluster.beat(name="thread", app="green")
    for job in ("hub", "thread"):
        publishes(cluster, 2, job=job)
    open_gate(cluster)
    assert (in_hub.terminate(), in_thread.wait()) == (0, 0)
    assert "Traceback" not in in_hub.log() + in_thread.log()
    assert not Client(url=mongo_url).nodes()


def test_nodes_warn_of_an_unnamed_task_whose_name_differs_between_them(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    write_app(cluster, "for n in (1, 2): app.add_periodic_task(3600, ping.s(ME, n))")
    for beat in (cluster.beat(), cluster.beat()):
        beat.wait_for_log("each node would send its own copy. Give it a name")
