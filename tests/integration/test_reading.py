"""The reading half of the client: states, results, counts, warnings and paging."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from celery_mongobeat import Client, InvalidJob, JobNotFound
from celery_mongobeat.client import reader as reading
from celery_mongobeat.client.status import to_json
from celery_mongobeat.monitoring import listing
from celery_mongobeat.runs.history import History
from celery_mongobeat.runs.outcomes import Outcomes
from celery_mongobeat.runs.records import Attempt
from celery_mongobeat.schedules import from_ms
from tests.stage import HOUR, MINUTE, Stage


@pytest.fixture(scope="module")
def shared_stage(mongo):
    with closing(Stage(mongo.fresh_url())) as stage:
        yield stage


@pytest.fixture
def stage(shared_stage):
    return shared_stage.cleared()


def names(jobs):
    return [job.name for job in jobs]


def news(stage, name="job"):
    job = stage.client.job(name)
    assert [job] == list(stage.client.jobs(prefix=name))
    return job.last_status, job.last_error


def test_a_job_its_filter_and_the_counts_agree_on_every_state(stage):
    stage.node()
    long_ago = stage.now() - 10 * MINUTE
    stage.store_job("active stored")
    stage.declare("active declared")
    stage.store_job("paused stored", paused=True)
    stage.declare("paused and undeclared", schedule_hash="gone")
    stage.client.pause("paused and undeclared")
    stage.store_job("overdue unclaimed", "1m", last_run_at=from_ms(long_ago))
    stage.store_job("overdue unsent")
    stage.claim("overdue unsent", ago=2 * MINUTE)
    stage.declare("orphaned", schedule_hash="gone")
    stage.declare("orphaned after its bad entry was taken out", "61 * * * *", schedule_hash="gone")
    stage.store_job("finished", "1m", end_at=from_ms(long_ago))
    stage.declare("invalid entry", "61 * * * *")
    stage.declare("invalid since an edit")
    stage.declare("invalid since an edit", "61 * * * *")
    stage.db.cron_lock.insert_one({"_id": "default:invalid format", "ns": "default", "v": 99})
    stage.store_job("removed")
    stage.client.unregister("removed")
    stage.hold(Attempt("a", "only a lease", "run", None, "manual", None, 0, "w"))

    jobs = list(stage.client.jobs())
    assert len(jobs) == 12
    for job in jobs:
        assert job.state == job.name.split()[0]
        assert job == stage.client.job(job.name)
        assert (job.next_run is not None) == (job.state in ("active", "overdue")), job.name
    counts = stage.reader.counts()
    for state in listing.STATES:
        expected = [job.name for job in jobs if job.state == state]
        assert names(stage.client.jobs(state=f" {state.upper()} ")) == expected
        assert counts[state] == len(expected) > 0


def test_a_tick_is_overdue_only_after_a_minute(stage):
    stage.store_job("job")
    stage.change("job", due_at=stage.now() - 1000)
    assert stage.client.job("job").state == "active"
    stage.change("job", due_at=stage.now() - MINUTE)
    assert stage.client.job("job").state == "overdue"


def test_a_job_that_waits_its_turn_is_not_overdue_even_just_after_the_release(stage):
    stage.store_job("job", overlap="wait")
    attempt = stage.hold(stage.start(stage.send("job")))
    stage.change("job", due_at=stage.now() - HOUR, waits_for_lease=True, wake_at=stage.now() - HOUR)
    assert stage.client.job("job").state == "active"
    stage.end(attempt)
    assert stage.client.job("job").state == "active"
    stage.change("job", wake_at=stage.now() - MINUTE)
    assert stage.client.job("job").state == "overdue"


def test_a_silent_node_is_not_listed_and_its_jobs_are_orphaned(stage):
    stage.declare("job")
    stage.node("b:1:a", lease_ms=45_000)
    stage.node("a:1:a", lease_ms=30_500)
    job = stage.client.job("job")
    assert [node.id for node in stage.client.nodes()] == ["b:1:a", "a:1:a"]
    assert (job.state, job.definer, job.lease_seconds) == ("active", "a:1:a", 30.5)
    stage.node("a:1:a", silent_for=15_000)
    assert stage.client.job("job").definer == "b:1:a"
    stage.node("b:1:a", silent_for=15_000)
    assert (stage.client.nodes(), stage.client.job("job").state) == ([], "orphaned")


def test_the_result_follows_a_run_from_send_to_end(stage):
    stage.store_job("job")
    assert news(stage) == (None, None)
    attempt = stage.send("job")
    assert news(stage) == ("sent", None)
    stage.start(attempt)
    assert news(stage) == ("running", None)
    stage.end(attempt, "retrying", error="Busy")
    assert news(stage) == ("running", "Busy")
    stage.end(stage.start(attempt._replace(id="second", retries=1)), duration=18_342)
    assert news(stage) == ("ok", None)
    job = stage.client.job("job")
    assert (job.last_run, job.last_duration_ms) == (from_ms(attempt.tick), 18_342)
    assert job.last_run < job.last_success <= stage.reader.now()
    assert (job.run_count, job.fail_count) == (1, 0)


@pytest.mark.parametrize("status", ["error", "aborted"])
def test_a_failure_shows_until_a_later_run_ends_well(stage, status):
    stage.store_job("job")
    stage.run("job")
    success = stage.client.job("job").last_success
    stage.run("job", status, error="Boom")
    assert news(stage) == (status, "Boom")
    attempt = stage.send("job")
    assert news(stage) == ("sent", "Boom")
    assert stage.client.job("job").last_success == success
    assert stage.reader.counts()["failing"] == 1
    assert names(stage.status(troubled=True).jobs) == ["job"]
    stage.end(stage.start(attempt))
    assert news(stage) == ("ok", None)
    assert (stage.reader.counts()["failing"], stage.status(troubled=True).jobs) == (0, [])
    job = stage.client.job("job")
    assert (job.run_count, job.fail_count) == (3, 1)


@pytest.mark.parametrize("kind", ["unconfirmed", "error"])
def test_a_send_that_went_wrong_is_a_failure(stage, kind):
    stage.store_job("job")
    stage.run("job")
    stage.send("job", kind, reason="why")
    assert news(stage) == (kind, "why")
    assert (stage.client.job("job").fail_count, stage.reader.counts()["failing"]) == (1, 1)


def test_a_run_whose_heartbeat_lapsed_is_lost_before_any_node_has_counted_it(stage):
    stage.store_job("job")
    stage.run("job", "error", error="an earlier error")
    stage.start(stage.send("job"), alive_for=0)
    lost = ("lost", "its worker, celery@work-1, stopped answering")
    assert news(stage) == lost
    entry = stage.client.history("job")[0]
    assert (entry.status, entry.error) == lost
    (record,) = History(stage.connection).lapsed(stage.now(), 10)
    Outcomes(stage.connection).lose(record)
    assert news(stage) == lost
    assert stage.client.job("job").fail_count == 2


def test_a_backfill_that_holds_the_lease_is_not_the_last_run(stage):
    stage.store_job("job")
    stage.run("job", "error", error="Busy")
    stage.hold(Attempt("a", "job", "run", 1000, "backfill", "run", 0, "celery@work-2"))
    assert news(stage) == ("error", "Busy")
    assert stage.client.job("job").lease.worker == "celery@work-2"


def test_a_lease_taken_by_hand_is_running_and_once_it_has_lapsed_lost(stage):
    stage.hold(Attempt("a", "mine", "run", None, "manual", None, 0, "celery@work-2"))
    job = stage.client.job("mine")
    assert (job.source, job.last_status, job.lease.worker) == ("lease", "running", "celery@work-2")
    assert (job.lease.expires_at - job.lease.acquired_at, job.lease.aborting) == (timedelta(hours=1), False)
    stage.client.release("mine")
    assert stage.client.job("mine").lease.aborting
    stage.db.cron_lock.update_one({}, {"$set": {"lease.until": stage.now() - 1}})
    job = stage.client.job("mine")
    assert (job.last_status, job.lease) == ("lost", None)
    assert job.last_error == "its worker, celery@work-2, stopped answering"


def test_skipped_and_missed_ticks_do_not_hide_the_last_real_run(stage):
    stage.store_job("job")
    attempt = stage.run("job")
    stage.send("job", "missed", reason="too late", tick_count=7, first_tick=1)
    stage.send("job", "skipped", reason="busy")
    stage.run("job", "skipped", reason="the lease is held")
    job = stage.client.job("job")
    assert (job.last_status, job.last_run) == ("ok", from_ms(attempt.tick))
    assert (job.skipped_count, job.missed_count, job.last_skip_reason) == (2, 7, "skipped: the lease is held")
    history = [(entry.status, entry.count) for entry in stage.client.history("job")]
    assert history == [("skipped", 1), ("skipped", 1), ("missed", 7), ("ok", 1)]


def test_a_first_run_that_its_worker_skipped_is_not_still_on_its_way(stage):
    stage.store_job("job")
    stage.run("job", "skipped", reason="the lease is held")
    assert news(stage) == (None, None)


def test_behind_a_queue_the_outcome_of_an_earlier_tick_is_the_news(stage):
    stage.store_job("job")
    first, _ = stage.send("job"), stage.send("job")
    stage.end(stage.start(first), "error", error="Boom")
    assert news(stage) == ("error", "Boom")
    assert stage.client.job("job").last_run == from_ms(first.tick)


def test_an_invalid_job_shows_why_and_not_the_error_of_its_last_run(stage):
    stage.node()
    stage.declare("job")
    stage.run("job", "error", error="Boom")
    stage.declare("job", "61 * * * *")
    assert "not a valid minute" in stage.client.job("job").last_error
    with pytest.raises(InvalidJob, match="not a valid minute"):
        stage.client.next_runs("job")


def test_pending_sends_show_their_node_their_error_and_their_number(stage):
    stage.store_job("job", "1h", paused=True)
    stage.claim("job")
    stage.claim("job", owner=None, reason="Connection refused")
    stage.client.backfill("job", datetime(2020, 1, 1, tzinfo=UTC), datetime(2020, 1, 2, tzinfo=UTC))
    assert [(p.trigger, p.node, p.count, p.error) for p in stage.client.job("job").pending] == [
        ("schedule", "web-1:7:aaaa", 1, None),
        ("schedule", None, 1, "Connection refused"),
        ("backfill", None, 24, None),
    ]


def test_the_next_run_is_the_tick_and_not_its_jittered_send(stage):
    job = stage.store_job("job", "0 2 29 2 *", timezone="America/New_York", jitter="1h")
    assert [job.next_run] == stage.client.next_runs("job", 1)
    assert stage.client.next_runs("job", 2, datetime(2030, 1, 1, tzinfo=UTC)) == [
        datetime(2032, 2, 29, 7, tzinfo=UTC),
        datetime(2036, 2, 29, 7, tzinfo=UTC),
    ]


def test_next_runs_keep_within_start_and_end(stage):
    stage.store_job("job", "1d", start_at="2090-01-01", end_at="2090-01-02")
    assert stage.client.next_runs("job") == [datetime(2090, 1, day, tzinfo=UTC) for day in (1, 2)]


def test_arguments_of_a_type_that_only_the_app_knows_do_not_stop_the_list(stage):
    stage.store_job("job", args=[Decimal("1.5")])
    assert stage.client.job("job").args == [Decimal("1.5")]
    stage.change("job", arguments='[[{"__type__": "money", "__value__": "5 EUR"}], {}, {}]')
    (job,) = stage.client.jobs()
    assert job.args == to_json(job)["args"] == [{"__type__": "money", "__value__": "5 EUR"}]


@pytest.mark.parametrize(
    "damage",
    [{"def.timezone": "Mars/Olympus"}, {"call": "[1"}, {"sent": {"at": 1}}, {"runCount": "x"}, {"mark": []}],
    ids=str,
)
def test_a_damaged_row_is_invalid_and_the_others_are_listed(stage, damage):
    stage.store_job("bad")
    stage.store_job("good")
    stage.db.cron_lock.update_one({"_id": "default:bad"}, {"$set": damage})
    bad, good = stage.client.jobs()
    assert (bad.state, good.state) == ("invalid", "active")
    assert "its row is damaged" in bad.error or "its row cannot be read" in bad.error


@pytest.mark.parametrize(
    ("second", "warning"),
    [
        ({}, None),
        ({"skew_ms": -2000}, None),
        ({"skew_ms": 90_012}, "The clock of node b:1:a is 1m30s ahead of MongoDB's"),
        ({"skew_ms": -2900}, "The clock of node b:1:a is 3s behind MongoDB's"),
        ({"app": "blog"}, "different apps: blog, shop. Give each app its own mongobeat_namespace."),
        ({"broker": "amqp://mq//"}, "different brokers: amqp://mq//, redis://queue:6379/0."),
        ({"guarded": False}, "Only some nodes have install(app)"),
        ({"warnings": ("its own word",)}, "its own word"),
    ],
)
def test_warnings_about_nodes(stage, second, warning):
    stage.node("a:1:a")
    stage.node("b:1:a", **second)
    warnings = stage.status().warnings
    assert [warning in each for each in warnings] == [True] * bool(warning)


def test_warnings_about_no_node_and_a_server_clock_that_stepped_back(stage):
    stage.store_job("job")
    stage.send("job", ago=-HOUR)
    no_node, stepped = stage.status().warnings
    assert no_node.startswith("No node is live")
    assert stepped.startswith("MongoDB's clock has stepped back: job 'job'")


ODD_NAMES = [
    " lead",
    "$a",
    "a",
    "a\x00b",
    "a.b",
    "a:b",
    "aXb",
    "a\ud7ff",
    "a\ue000",
    "a\U0010ffffz",
    "b",
    "請求",
]


def test_paging_and_prefixes_take_names_as_plain_text(stage, monkeypatch):
    monkeypatch.setattr(reading, "_PAGE", 3)
    stage.client.register_many({"name": name, "task": "t", "schedule": "@yearly"} for name in ODD_NAMES)
    for namespace in ("defaul", "default2"):
        with Client(url=stage.url, namespace=namespace) as other:
            other.register("a", "t", "1h")
    assert names(stage.client.jobs()) == ODD_NAMES
    for prefix in {name[:length] for name in ODD_NAMES for length in (1, 2)} | {".*", ""}:
        assert names(stage.client.jobs(prefix)) == [name for name in ODD_NAMES if name.startswith(prefix)]
    for index, name in enumerate(ODD_NAMES):
        assert names(stage.client.jobs(after=name, limit=4)) == ODD_NAMES[index + 1 : index + 5]
    assert names(stage.client.jobs(prefix="b", after="a")) == ["b"]
    assert names(stage.client.jobs(limit=0)) == []
    assert names(stage.status(search="A.B").jobs) == ["a.b"]
    assert names(stage.status(search="default").jobs) == []
    assert stage.status(limit=11).next_after == "b"
    assert stage.status(limit=12).next_after is None


@pytest.mark.parametrize("window", [1, 4, 5, 20, 21])
def test_filters_and_counts_are_the_same_in_windows_of_any_size(stage, monkeypatch, window):
    monkeypatch.setattr(listing, "_WINDOW", window)
    stage.client.register_many(
        {"name": f"{n:02}", "task": "t", "schedule": "@yearly", "paused": n % 3 == 1} for n in range(20)
    )
    assert names(stage.client.jobs(state="paused")) == ["01", "04", "07", "10", "13", "16", "19"]
    assert names(stage.client.jobs(state="paused", after="04", limit=3)) == ["07", "10", "13"]
    counts = stage.reader.counts()
    assert (counts["active"], counts["paused"], stage.reader.counts(prefix="1")["paused"]) == (13, 7, 4)


def test_a_page_and_a_history_read_only_what_they_return(stage):
    stage.client.register_many({"name": f"{n:04}", "task": "t", "schedule": "@yearly"} for n in range(500))
    stage.db.cron_run.insert_many(
        {"job": f"default:{n % 2:04}", "at": n, "sendStatus": "paused"} for n in range(500)
    )
    stage.db.command("profile", 2)
    assert len(list(stage.client.jobs(after="0250", limit=10))) == 10
    assert len(list(stage.client.jobs(prefix="042"))) == 10
    assert len(list(stage.client.jobs(state="active", limit=10))) == 10
    assert len(stage.client.history("0001", 10)) == 10
    stage.db.command("profile", 0)
    reads = list(stage.db.system.profile.find({"ns": {"$regex": "cron_(lock|run)$"}}))
    assert len(reads) >= 4
    for read in reads:
        assert "IXSCAN" in read["planSummary"]
        assert not read.get("hasSortStage")
        assert read["docsExamined"] <= 11, read["command"]


def test_an_unknown_name_suggests_the_nearest_among_many(stage):
    stage.client.register_many({"name": f"digest:{n}", "task": "t", "schedule": "1d"} for n in range(300))
    stage.store_job("Nightly-Export")
    stage.store_job("archive-orders")
    for typed, meant in [
        ("nightly-export", "Nightly-Export"),
        ("digest:142 ", "digest:142"),
        ("rchive-orders", "archive-orders"),
        ("ARCHIVE_ORDERS", "archive-orders"),
    ]:
        for read in (stage.client.job, stage.client.history, stage.client.next_runs):
            with pytest.raises(JobNotFound, match=f"did you mean '{meant}'"):
                read(typed)
    with pytest.raises(JobNotFound, match=r"there is no job 'zzz' in namespace 'default'$"):
        stage.client.job("zzz")


def test_an_unregistered_job_says_so_and_keeps_its_history(stage):
    stage.store_job("job")
    stage.run("job")
    stage.client.unregister("job")
    with pytest.raises(JobNotFound, match="has been unregistered"):
        stage.client.job("job")
    assert [entry.status for entry in stage.client.history("job")] == ["unregistered", "ok"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda client: client.jobs(state="asleep"), "unknown state 'asleep': use one of active"),
        (lambda client: client.jobs(prefix=5), "prefix must be Unicode text"),
        (lambda client: client.jobs(after="\udcff"), "after must be Unicode text"),
        (lambda client: client.jobs(prefix=" " * 1001), "prefix must be Unicode text of up to 1000"),
        (lambda client: client.jobs(limit=-1), "limit must be a whole number"),
        (lambda client: client.jobs(limit=10**30), "limit must be a whole number"),
        (lambda client: client.history("job", True), "limit must be a whole number from 1 to 100000"),
        (lambda client: client.next_runs("job", 10_001), "count must be a whole number from 1 to 10000"),
    ],
)
def test_a_bad_argument_is_refused_at_the_call(stage, call, message):
    with pytest.raises(InvalidJob, match=message):
        call(stage.client)
