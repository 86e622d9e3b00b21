"""A pool's slots, its line and its trouble, one write at a time."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from celery_mongobeat.monitoring.pools import post_pool_alerts
from celery_mongobeat.nodes.heartbeat import PoolSize
from celery_mongobeat.pools.line import Line
from celery_mongobeat.pools.slots import Slots
from celery_mongobeat.ticks.rows import PoolWait
from harness import wait_for
from tests.stage import HOUR, Stage


@pytest.fixture(scope="module")
def shared_stage(mongo):
    stage = Stage(mongo.fresh_url(), guarded=True)
    yield stage
    stage.close()


@pytest.fixture
def stage(shared_stage):
    return shared_stage.cleared()


@pytest.fixture
def slots(stage):
    return Slots(stage.connection)


def take(slots, *runs, claim="claim", size=2, for_ms=HOUR):
    return slots.take("crm", size, [(run, f"job-{run}") for run in runs], claim, for_ms)


def test_of_many_nodes_that_take_slots_at_once_only_the_pools_size_get_one(slots):
    with ThreadPoolExecutor(8) as threads:
        taken = list(
            threads.map(lambda n: take(slots, f"{n}a", f"${n}b", claim=f"node-{n}", size=5), range(8))
        )
    assert sum(map(len, taken)) == 5


def test_two_claims_of_one_run_share_a_slot_and_the_loser_frees_only_its_own(stage, slots):
    assert take(slots, "a", "b", "c", claim="winner") == {"a", "b"}
    assert take(slots, "a", "c", claim="loser") == {"a"}
    slots.settle("crm", "loser", {})
    slots.settle("crm", "winner", {"a": HOUR})
    assert [slot.run_id for slot in slots.read(["crm"])[0].live_slots(stage.now())] == ["a"]


def test_a_message_whose_slot_has_lapsed_must_win_another_and_is_next(stage, slots):
    take(slots, "late", size=1, for_ms=1)
    wait_for(lambda: take(slots, "other", size=1), what="the slot to lapse")
    assert not slots.hold("crm", "late", "job", HOUR, waits_for_ms=HOUR)
    assert slots.hold("crm", "other", "job", HOUR)
    slots.free("crm", ["other"])
    assert take(slots, "newcomer", claim="next", size=1) == set()
    assert slots.hold("crm", "late", "job", HOUR)


def test_a_run_keeps_its_slot_when_the_pool_shrinks(slots):
    take(slots, "a", "b")
    assert take(slots, "c", claim="next", size=1) == set()
    assert [slots.hold("crm", run, "job", HOUR) for run in "abc"] == [True, True, False]


@pytest.mark.parametrize("damage", [None, "text", [1, {"until": "soon"}]])
def test_a_damaged_pool_goes_on(stage, slots, damage):
    take(slots, "a")
    stage.db.cron_node.update_one({}, {"$set": {"slots": damage}})
    assert take(slots, "b", "c", "d") == {"b", "c"}


def test_a_node_reads_no_more_of_a_long_line_than_it_has_slots_for(stage):
    stage.client.register_many({"name": f"job{n:03}", "task": "t", "schedule": "1h"} for n in range(300))
    stage.db.cron_lock.update_many({}, {"$set": {"poolWait": {"pool": "crm", "since": 9}}})
    stage.change("job200", pool_wait=PoolWait("crm", 5))
    stage.db.command("profile", 2)
    assert Line(stage.connection).first("crm", 3, without=["job000"]) == ["job200", "job001", "job002"]
    stage.db.command("profile", 0)
    assert 0 < sum(op.get("keysExamined", 0) for op in stage.db["system.profile"].find()) < 10


def test_waiting_is_no_trouble_until_each_holder_is_stuck_and_then_the_pool_alerts_once(stage, slots):
    def alerts():
        found = []
        post_pool_alerts(stage.connection, stage.reader.snapshot(), found.extend)
        return [(alert.subject, str(alert.event), str(alert.trouble)) for alert in found]

    stage.node("old:1:aaaa", pools=(PoolSize("crm", 9),))
    stage.node(pools=(PoolSize("crm", 2),))
    for name, stall_after in (("job-a", "1ms"), ("job-b", "1h"), ("waiter", "1ms")):
        stage.store_job(name, pool="crm", stall_after=stall_after)
    stage.change("waiter", pool_wait=PoolWait("crm", 5), due_at=5, wake_at=None)
    take(slots, "a", "b")
    slots.hold("crm", "b", "job-b", HOUR)
    (pool,), waiter = stage.client.pools(), stage.client.job("waiter")
    assert (pool.size, pool.running, pool.queued, pool.waiting, pool.trouble) == (2, 1, 1, 1, None)
    assert (waiter.state, waiter.trouble, waiter.pool, alerts()) == ("active", None, "crm", [])

    stage.client.update("job-b", stall_after="1ms")
    assert "'job-a' was sent at" in stage.client.pools()[0].trouble
    assert any("pool 'crm'" in problem for problem in stage.health.of_cluster().problems)
    assert (alerts(), alerts()) == ([("Pool 'crm'", "trouble", "stalled")], [])
    slots.free("crm", ["a"])
    assert alerts() == [("Pool 'crm'", "recovered", "stalled")]

    for _ in range(3):
        slots.note_missed("crm", stage.now())
    assert (alerts(), alerts()) == ([("Pool 'crm'", "trouble", "missed")], [])
