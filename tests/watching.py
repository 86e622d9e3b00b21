"""For the tests of trouble: one turn of a node's loop and of its monitor, at a time that the test chooses."""

from contextlib import contextmanager

from celery_mongobeat.monitoring.alerts.outbox import Outbox
from celery_mongobeat.monitoring.monitor import Monitor
from celery_mongobeat.nodes.registry import Nodes
from celery_mongobeat.runs.history import History
from celery_mongobeat.runs.records import Attempt
from celery_mongobeat.ticks.claims import Claims, Swap
from celery_mongobeat.ticks.confirmations import Confirmations
from celery_mongobeat.ticks.plan import decide
from celery_mongobeat.ticks.reading import Rows
from celery_mongobeat.ticks.rows import ClaimedSend
from celery_mongobeat.ticks.sends import run_id
from celery_mongobeat.ticks.takeover import PlanContext
from tests.stage import CLAIM, HOUR, MINUTE


def look(stage, later=0, monitor=None, suspects=()):
    """One turn of the maintenance task. Returns the alerts that it has added to the outbox."""
    connection, now = stage.connection, stage.now()
    before = set(Outbox(connection).posted())
    (monitor or Monitor(connection, "web-1", lambda: ["hook"])).look(
        Nodes(connection).live(now), now + later, suspects
    )
    return [alert for alert in Outbox(connection).posted() if alert not in before]


def events(stage, later=0):
    return [(alert.event, alert.trouble) for alert in look(stage, later)]


def trouble(stage, name="job"):
    """Also checks that the filter and the counts, which come from indexes, agree with the job."""
    found = stage.client.job(name).trouble
    listed = {job.name: job.trouble for job in stage.client.jobs(troubled=True)}
    assert listed.get(name) == found
    counts = stage.reader.trouble_counts()
    assert counts == {kind: list(listed.values()).count(kind) for kind in counts}
    return found


def problems(stage, **options):
    return " ".join(stage.health.of_cluster(**options).problems)


def row(stage, name="job"):
    return stage.db.cron_lock.find_one({"_id": f"default:{name}"})


def serve(stage, name="job", later=0, outcome=lambda send: send.published()):
    """Claim what the planner decides, and confirm it. Returns an attempt for each run that was sent."""
    db, now = stage.connection, stage.now() + later
    old = Rows(db).read([name])[name]
    context = PlanContext(now, CLAIM, now + 5000, "default", 5 * MINUTE, 720 * HOUR, guarded=True)
    new = decide(old, context, max_sends=20).row
    assert Claims(db).swap([(old, new)], now, guarded=True) == [Swap.WON]
    sends = [send for send in new.pending if send.is_pending]
    batch = tuple(ClaimedSend(new, CLAIM, outcome(send) if send.is_pending else send) for send in new.pending)
    if batch:
        assert not History(db).write(batch, "web-1:7:aaaa")
        assert not Confirmations(db).write(batch)
    runs = [(send, run_id("default", name, send.id)) for send in sends]
    return [
        Attempt(f"attempt-{send.id}", name, run, send.tick, send.trigger, run, 0, "w1", request=send.request)
        for send, run in runs
    ]


class Cost:
    """What MongoDB did, by its profiler."""

    def __init__(self):
        self.operations = []

    def __repr__(self):
        costly = sorted(self.operations, key=lambda operation: -operation.get("keysExamined", 0))[:3]
        return str([(each.get("planSummary"), each.get("docsExamined")) for each in costly])

    def __getitem__(self, figure):
        return sum(operation.get(figure, 0) for operation in self.operations)


@contextmanager
def measured(stage):
    cost = Cost()
    stage.db.system.profile.drop()
    stage.db.create_collection("system.profile", capped=True, size=20_000_000)
    stage.db.command("profile", 2)
    try:
        yield cost
    finally:
        stage.db.command("profile", 0)
    cost.operations = list(stage.db.system.profile.find({"ns": {"$regex": r"\.cron_(lock|run)$"}}))
    assert cost.operations
