"""What MongoDB examines, by its profiler, does not grow with failures, outages, tombstones or jobs."""

from contextlib import closing

import pytest

from celery_mongobeat import JobNotFound
from celery_mongobeat.beat.maintenance.probe import with_work
from celery_mongobeat.beat.maintenance.runner import TASKS
from celery_mongobeat.monitoring import counts
from celery_mongobeat.monitoring.listing import Filter, Listing
from celery_mongobeat.monitoring.monitor import Monitor
from celery_mongobeat.schedules import from_ms
from tests.command_line import mongobeat, prose
from tests.stage import HOUR, MINUTE, Stage
from tests.watching import events, look, measured, row, serve

MANY = 300
FEW = MANY // 5


@pytest.fixture(scope="module")
def crowd(mongo):
    """Many jobs of each kind, all reviewed, and behind them in name order one in each other state."""
    with closing(Stage(mongo.fresh_url(), guarded=True)) as stage:
        stage.node()
        stage.client.register_many(
            {"name": name, "task": "t", "schedule": "@yearly"} for name in ("a", "b", "c", "d")
        )
        stage.store_job("e", from_ms(stage.now() + MINUTE))
        stage.store_job("f", from_ms(stage.now() + MINUTE), deadline="1m")
        for name in ("a", "b"):
            stage.run(name, "error")
        stage.client.unregister("a"), stage.client.pause("b")
        stage.db.cron_lock.update_one({"_id": "default:d"}, {"$set": {"v": 3}})
        stage.end(stage.start(*serve(stage, "e", MINUTE)), "error")
        serve(stage, "f", HOUR)
        stage.db.cron_lock.update_one({"_id": "default:f"}, {"$set": {"miss.at": stage.now()}})
        for name in "abcdef":
            copies = [row(stage, name) | {"_id": f"default:{name}{n:03}"} for n in range(1, MANY)]
            stage.db.cron_lock.insert_many(copies)
        stage.db.cron_lock.insert_one(row(stage, "c") | {"_id": "other:job", "ns": "other"})
        stage.declare("x declared"), stage.declare("x orphaned", schedule_hash="gone")
        stage.declare("x invalid", "61 * * * *")
        while look(stage):
            pass
        stage.store_job("x overdue")
        stage.change("x overdue", due_at=stage.now() - HOUR, wake_at=stage.now() - HOUR)
        look(stage)
        yield stage


def test_an_idle_node_examines_none_of_the_jobs_that_stay_in_trouble(crowd):
    db, snapshot = crowd.connection, crowd.reader.snapshot()
    monitor, now = Monitor(db, "web-1", list), snapshot.now
    with measured(crowd) as cost:
        assert monitor.has_work(now)  # Its first survey.
        assert not monitor.look(snapshot.nodes, now)
        signs = {task.name: task.signs(db, now) for task in TASKS}
        signs["watch"] = [("cron_lock", where) for where in monitor.filters(snapshot.nodes, now)]
        assert with_work(db, signs) == set()
    assert max(cost["docsExamined"], cost["keysExamined"]) < FEW


def test_a_new_failure_is_told_in_one_look_and_heads_the_newest(crowd):
    crowd.run("c", "error")
    try:
        for _ in ("before the monitor has seen it", "and after"):
            with measured(crowd) as cost:
                assert crowd.reader.newest_troubled(3)[0].name == "c"
            assert max(cost["docsExamined"], cost["keysExamined"]) < FEW
            told = look(crowd)
        assert (told, crowd.db.cron_node.count_documents({"name": "c"})) == ([], 1)
    finally:
        crowd.run("c"), look(crowd)


@pytest.mark.parametrize(
    ("wanted", "first"),
    [
        ({}, "b"),
        ({"after": "a5"}, "b"),
        ({"troubled": True}, "e"),
        ({"troubled": True, "after": "e100"}, "e101"),
        ({"troubled": True, "or_failed": True}, "b"),
        ({"state": "paused"}, "b"),
        ({"state": "finished"}, "e"),
        ({"state": "overdue"}, "x overdue"),
        ({"state": "invalid"}, "x invalid"),
        ({"state": "orphaned"}, "x orphaned"),
        ({"source": "declared"}, "x declared"),
    ],
)
def test_a_page_examines_about_the_jobs_that_it_shows(crowd, wanted, first):
    with measured(crowd) as cost:
        assert next(crowd.reader.jobs(limit=5, **wanted)).name == first
    assert cost["docsExamined"] < FEW


def test_a_name_that_is_not_found_reads_no_tombstones(crowd):
    with measured(crowd) as cost, pytest.raises(JobNotFound):
        crowd.client.job("a150x")
    assert max(cost["docsExamined"], cost["keysExamined"]) < 2 * 100 + 10  # The neighbours, for the hint.


@pytest.mark.parametrize("few", [10, 20_000], ids=["from the collection's size", "key by key"])
def test_the_counts_read_few_jobs_and_agree_with_a_scan(crowd, monkeypatch, few):
    monkeypatch.setattr(counts, "_FEW", few)
    with measured(crowd) as cost:
        found, troubles = crowd.reader.counts(), crowd.reader.trouble_counts()
    assert cost["docsExamined"] < FEW
    others = {"overdue": 1, "orphaned": 1, "invalid": 1}
    assert found == {
        "active": 2 * MANY + 1,
        "paused": MANY,
        "finished": 2 * MANY,
        "failing": 2 * MANY,
        **others,
    }
    assert troubles == {"failing": MANY, "missed": MANY, "stalled": 0, "overdue": 1, "invalid": 1}
    for prefix in ("", "b1", "x"):
        scanned = Listing(crowd.connection)._count_by_scan(Filter(prefix), crowd.reader.snapshot())
        assert crowd.reader.counts(prefix=prefix) == {key: scanned[key] for key in found}


def test_status_and_health_read_few_jobs(crowd):
    with measured(crowd) as cost:
        assert f"In all there are {5 * MANY + 4:,}" in prose(mongobeat("status --limit 5", url=crowd.url))
        assert len(crowd.health.of_cluster().problems) == 2
        assert f"{MANY} jobs in all are failing" in crowd.health.of_cluster(failing=True).problems
    assert cost["docsExamined"] < 2 * FEW


@pytest.fixture(scope="module")
def shared_stage(mongo):
    with closing(Stage(mongo.fresh_url(), guarded=True)) as stage:
        yield stage


@pytest.fixture
def stage(shared_stage):
    shared_stage.cleared().node()
    return shared_stage


@pytest.mark.parametrize("status", ["sent", "skipped", "error"])
def test_the_stall_check_reads_the_records_of_an_outage_once(stage, status):
    stage.store_job("job")
    stage.run("job")
    record = stage.db.cron_run.find_one({"_id": stage.send("job", status, reason="why").run_id})
    copies = [record | {"_id": str(n), "at": record["at"] + n} for n in range(1, 2 * MANY)]
    stage.db.cron_run.insert_many(copies[:MANY])
    assert events(stage, 10 * MINUTE) == [("trouble", "failing" if status == "error" else "stalled")]
    if status == "sent":  # Behind a run that has not started, later ones need no reading at all.
        stage.db.cron_run.insert_many(copies[MANY:])
    stage.db.cron_lock.update_many({}, {"$set": {"check": 1}})
    with measured(stage) as cost:
        assert events(stage, 20 * MINUTE) == []
    assert max(cost["docsExamined"], cost["keysExamined"]) < 1.5 * FEW
    assert row(stage).get("check") != 1


def test_a_job_that_has_long_waited_for_a_worker_is_checked_seldom_and_recovers_at_once(stage):
    stage.store_job("job")
    first, second = stage.send("job"), stage.send("job")
    assert events(stage, 5 * HOUR) == [("trouble", "stalled")]
    assert row(stage)["check"] > stage.now() + 5 * HOUR + 9 * MINUTE
    stage.end(stage.start(first))
    assert row(stage)["check"] <= stage.now()
    assert events(stage, 5 * HOUR) == []
    stage.start(second)
    assert events(stage, 5 * HOUR) == [("recovered", "stalled")]


@pytest.mark.parametrize("options", [{}, {"remove_after": "1h"}])
def test_a_claim_writes_keys_only_to_the_indexes_of_waking_sends_and_checks(stage, options):
    stage.store_job("job", "1m", **options)
    with measured(stage) as cost:
        assert serve(stage, later=MINUTE)
    claim, confirmation = (
        each for each in cost.operations if each["op"] == "update" and "lock" in each["ns"]
    )
    assert (claim["keysInserted"], claim["keysDeleted"]) == (3, 1)
    assert (confirmation["keysInserted"], confirmation["keysDeleted"]) == (0, 1)
