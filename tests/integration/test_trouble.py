"""What counts as trouble, what ends it, and which alerts the watch claims. Time moves by argument."""

import threading
from contextlib import closing
from datetime import timedelta

import pytest

from celery_mongobeat import InvalidJob
from celery_mongobeat.monitoring import monitor as monitoring
from celery_mongobeat.monitoring import monitor_queries, trouble_queries
from celery_mongobeat.monitoring.alerts.outbox import Outbox
from celery_mongobeat.monitoring.monitor import Monitor
from celery_mongobeat.nodes.schedule_hashes import ScheduleHashes
from celery_mongobeat.runs.workers import Workers
from celery_mongobeat.states import FAILURE_PAUSE
from celery_mongobeat.ticks.reading import Rows
from celery_mongobeat.transfer.jsonl import write_line
from celery_mongobeat.web import create_app
from tests.stage import HOUR, MINUTE, Stage
from tests.watching import events, look, problems, row, trouble


@pytest.fixture(scope="module")
def shared_stage(mongo):
    with closing(Stage(mongo.fresh_url(), guarded=True)) as stage:
        yield stage


@pytest.fixture
def stage(shared_stage):
    shared_stage.cleared().node()
    return shared_stage


def make_late(stage, name):
    late = stage.now() - 2 * MINUTE
    stage.change(name, due_at=late, wake_at=late if row(stage, name)["source"] == "stored" else None)


def test_a_failure_alerts_once_and_so_does_the_recovery(stage):
    stage.store_job("job")
    first = stage.run("job", "error", error="KeyError: 'total'")
    stage.run("job", "error", error="KeyError: 'total'")
    assert trouble(stage) == "failing"
    (alert,) = look(stage)
    assert "KeyError: 'total'" in alert.message
    assert "celery mongobeat history job" in alert.message
    ended = next(entry.ended_at for entry in stage.client.history("job") if entry.task_id == first.run_id)
    assert stage.client.job("job").trouble_since == ended
    assert not problems(stage)
    assert "job 'job' is failing" in problems(stage, failing=True)

    stage.run("job", "lost")
    assert events(stage) == []
    stage.run("job")
    assert trouble(stage) is None
    assert stage.client.job("job").trouble_since is None
    assert events(stage) == [("recovered", "failing")]
    assert events(stage) == events(stage, 2 * HOUR) == []
    assert not {"watch", "check", "stall", "untold"} & row(stage).keys()


def test_a_task_that_the_worker_does_not_know_is_unhealthy(stage):
    stage.store_job("job")
    stage.run("job", "error", error="NotRegistered: 'shop.wrok'", unknown_task=True)
    assert "Check the task's name" in problems(stage)
    assert stage.health.of_job("job")
    assert not stage.health.of_host("web-1").problems


@pytest.mark.parametrize("failure", ["run", "send"])
def test_alert_after_and_pause_after_failures_count_failures_in_a_row(stage, failure):
    def fail(times):
        for _ in range(times):
            stage.run("job", "error") if failure == "run" else stage.send("job", "error", reason="it hangs")
        return events(stage)

    stage.store_job("job", alert_after=2, pause_after_failures="3")
    assert fail(1) == []
    stage.run("job")
    assert fail(1) == []
    assert fail(1) == [("trouble", "failing")]
    assert not stage.client.job("job").paused
    assert fail(1) == [("paused", "failing")]
    job = stage.client.job("job")
    assert (job.state, trouble(stage)) == ("paused", "failing")
    assert "celery mongobeat resume job" in job.trouble_hint
    assert (stage.client.history("job")[0].status, stage.client.history("job")[0].reason) == (
        "paused",
        FAILURE_PAUSE,
    )
    assert events(stage) == []

    stage.client.resume("job")
    assert events(stage) == fail(2) == []
    assert not stage.client.job("job").paused
    assert fail(1) == [("paused", "failing")]


def test_the_option_pauses_a_job_that_was_failing_before_it_was_given(stage):
    stage.store_job("job")
    stage.run("job", "error")
    assert events(stage) == [("trouble", "failing")]
    stage.store_job("job", pause_after_failures=1, replace=True)
    assert events(stage) == [("paused", "failing")]


def test_the_options_are_checked_and_exported(stage):
    for option, value in [("stall_after", "0s"), ("alert_after", 0), ("pause_after_failures", True)]:
        with pytest.raises(InvalidJob, match=option):
            stage.store_job("job", **{option: value})
    job = stage.store_job("job", stall_after="90s", alert_after=" 2 ", pause_after_failures=5)
    assert (job.stall_after, job.alert_after, job.pause_after_failures) == (timedelta(seconds=90), 2, 5)
    line = write_line(Rows(stage.connection).read(["job"])["job"])
    assert '"stall_after": "1m30s", "alert_after": 2, "pause_after_failures": 5' in line
    assert row(stage)["v"] == 1


def test_a_flapping_job_makes_five_alerts_until_it_stays_well(stage):
    stage.store_job("job")
    seen = []
    for _ in range(6):
        for status in ("error", "ok"):
            stage.run("job", status)
            seen += look(stage)
    assert [alert.event for alert in seen] == ["trouble", "recovered"] * 2 + ["trouble"]
    assert "flapping" in seen[-1].message
    stage.run("job", "error"), stage.run("job")  # Between two looks.
    assert events(stage, 10 * MINUTE) == events(stage, 20 * MINUTE) == []
    assert events(stage, 26 * MINUTE) == [("recovered", "failing")]


def test_a_run_that_nobody_starts_stalls_its_job_until_one_starts(stage):
    stage.store_job("job", stall_after="2m")
    run = stage.send("job")
    assert events(stage, MINUTE) == []
    assert events(stage, 3 * MINUTE) == [("trouble", "stalled")]
    job = stage.client.job("job")
    assert (job.state, trouble(stage)) == ("active", "stalled")
    assert job.trouble_since == job.last_sent_at + timedelta(minutes=2)
    assert "has not started within 2m" in problems(stage)
    assert not stage.health.of_host("web-1").problems
    assert events(stage, 4 * MINUTE) == []
    stage.start(run)
    assert events(stage, 5 * MINUTE) == [("recovered", "stalled")]
    assert trouble(stage) is None


def test_a_run_that_ends_leaves_the_watch_nothing_to_check(stage):
    stage.store_job("job")
    first, second = stage.send("job"), stage.send("job")
    stage.end(stage.start(first))
    assert "check" in row(stage)
    stage.end(stage.start(second))
    assert "check" not in row(stage)


def test_the_watch_reads_history_before_it_accuses(stage):
    """A worker that knows only format 1 leaves `check` on the row."""
    stage.store_job("job")
    stage.run("job")
    stage.db.cron_lock.update_many({}, {"$set": {"check": 1}})
    assert events(stage, 10 * MINUTE) == []
    assert "check" not in row(stage)


def test_without_the_guard_nothing_stalls_and_status_says_so(stage):
    stage.store_job("job")
    stage.send("job")
    assert not stage.status().notes
    stage.node(guarded=False)
    assert events(stage, 10 * MINUTE) == []
    assert "install(app)" in stage.status().notes[0]
    assert not stage.status().warnings
    Workers(stage.connection).announce("celery@work-1", ["celery"])
    assert "Workers call install(app), and no node does" in stage.status().warnings[0]


@pytest.mark.parametrize("how", ["expired", "missed", "declined"])
def test_a_job_whose_ticks_are_all_dropped_is_stalled(stage, how):
    stage.store_job("job")
    stage.run("job")
    if how == "expired":
        stage.run("job", "skipped", reason="the message expired")
    else:
        for count in range(3):
            assert not count or events(stage, 10 * MINUTE) == []
            stage.send("job", "missed" if how == "missed" else "skipped", reason=f"it was {how}")
    (alert,) = look(stage, 10 * MINUTE)
    assert (alert.trouble, how in alert.message) == ("stalled", True)
    stage.run("job")
    assert trouble(stage) is None


@pytest.mark.parametrize("overlap", ["skip", "wait"])
def test_ticks_behind_a_run_stall_only_when_it_is_far_past_its_usual_time(stage, overlap):
    stage.store_job("job", overlap=overlap)
    stage.run("job", duration=10 * MINUTE)
    run = stage.hold(stage.start(stage.send("job")))
    assert events(stage, 50 * MINUTE) == []  # It holds up nothing.
    if overlap == "skip":
        stage.send("job", "skipped", reason="the last run was still queued or running")
    else:
        stage.change("job", waits_for_lease=True)
    assert events(stage, 29 * MINUTE) == []
    (alert,) = look(stage, 31 * MINUTE)
    assert "usually takes up to 10m" in alert.message
    assert "celery mongobeat release job" in alert.message
    stage.end(run)
    assert events(stage, 40 * MINUTE) == [("recovered", "stalled")]


@pytest.mark.parametrize("kind", ["failing", "stalled", "overdue"])
@pytest.mark.parametrize("action", ["pause", "unregister"])
def test_stopping_a_job_ends_its_trouble_at_once_and_claims_no_recovery(stage, kind, action):
    stage.store_job("job")
    {
        "failing": lambda: stage.run("job", "error"),
        "stalled": lambda: stage.send("job"),
        "overdue": lambda: make_late(stage, "job"),
    }[kind]()
    assert events(stage, 6 * MINUTE) == [("trouble", kind)]
    getattr(stage.client, action)("job")
    assert not list(stage.client.jobs(troubled=True))
    assert not problems(stage, failing=True)
    assert events(stage, 6 * MINUTE) == [("closed", kind)]
    stage.client.resume("job") if action == "pause" else stage.store_job("job")
    assert events(stage, 7 * MINUTE) == []
    # Its last run has failed all the same, until one ends well.
    assert trouble(stage) == ("failing" if (kind, action) == ("failing", "pause") else None)


def test_overdue_shows_with_no_node_live_and_a_job_taken_out_of_the_app_is_no_trouble(stage):
    (
        stage.store_job("stored"),
        stage.declare("declared"),
        stage.declare("dropped", schedule_hash="old"),
        stage.declare("unsent"),
    )
    for name in ("stored", "declared", "dropped"):
        make_late(stage, name)
    stage.claim("unsent", ago=2 * MINUTE, reason="the broker refused it")
    assert [trouble(stage, name) for name in ("stored", "declared", "unsent", "dropped")] == [
        "overdue"
    ] * 3 + [None]
    assert "the broker refused it" in stage.client.job("unsent").trouble_hint
    assert events(stage) == [("trouble", "overdue")] * 3
    stage.db.cron_node.delete_many({})
    assert trouble(stage, "stored") == trouble(stage, "declared") == "overdue"
    assert "No node is live" in stage.client.job("declared").trouble_hint


def test_an_invalid_entry_and_a_damaged_row_alert_until_they_are_mended(stage):
    stage.declare("job", "61 * * * *")
    assert events(stage) == [("trouble", "invalid")]
    assert stage.client.job("job").trouble_since
    stage.declare("job")
    assert events(stage) == [("recovered", "invalid")]

    stage.store_job("damaged")
    stage.db.cron_lock.update_one({"_id": "default:damaged"}, {"$set": {"mark": "x", "watch": 7, "check": 1}})
    (alert,) = look(stage, suspects=["damaged"])
    assert "celery mongobeat reset damaged" in alert.message
    assert (trouble(stage, "damaged"), events(stage)) == ("invalid", [])
    assert "damaged" in problems(stage)
    stage.db.cron_lock.update_one({"_id": "default:damaged"}, {"$set": {"mark": 0}})
    assert events(stage) == [("recovered", "invalid")]
    assert trouble(stage, "damaged") is None


def test_a_clock_that_stepped_back_is_unhealthy_until_its_jobs_are_mended(stage):
    stage.store_job("job", "10m"), stage.store_job("yearly")
    look(stage)
    ahead = stage.now() + HOUR
    stage.db.cron_node.update_one({"_id": "clock:default"}, {"$set": {"latest": ahead}})
    for name in ("job", "yearly"):
        stage.change(name, watermark=ahead, ever_claimed=True, due_at=ahead + MINUTE, wake_at=ahead + MINUTE)
    assert "clock has stepped back by" in problems(stage)
    (alert,) = look(stage) + look(stage)
    assert (alert.job_name, "celery mongobeat reset job" in problems(stage)) == ("job", True)
    stage.change("job", watermark=stage.now())
    assert events(stage, 11_000) == [("recovered", "stalled")]
    assert not problems(stage)


def test_a_node_that_cannot_send_fails_health_its_probe_and_the_route(stage):
    def route():
        answer = create_app(url=stage.url, authorize=lambda request: False).test_client().get("/health")
        return answer.status_code, answer.json

    assert route() == (200, {"healthy": True})
    stage.node("web-2:7:bbbb", problem="The broker is unavailable")
    assert problems(stage) == "Node web-2:7:bbbb sends nothing. The broker is unavailable"
    assert stage.status().warnings == [problems(stage)]
    assert [bool(stage.health.of_host(host).problems) for host in ("web-1", "web-2")] == [False, True]
    assert route() == (503, {"healthy": False})


def test_of_many_nodes_that_look_at_once_one_claims_each_alert(stage, monkeypatch):
    for number in range(10):
        stage.store_job(f"job{number}")
        stage.send(f"job{number}", "error", reason="no")
    all_have_read, first_is_done = threading.Barrier(4), threading.Event()
    write = monitor_queries.MonitorQueries.write_alert_states

    def write_late(self, changes):
        all_have_read.wait(30)
        if threading.current_thread() is not threads[0]:
            first_is_done.wait(30)
        write(self, changes)

    monkeypatch.setattr(monitor_queries.MonitorQueries, "write_alert_states", write_late)
    threads = [threading.Thread(target=look, args=(stage,)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
        first_is_done.set()
    assert sorted(alert.job_name for alert in Outbox(stage.connection).posted()) == [
        f"job{n}" for n in range(10)
    ]


@pytest.mark.parametrize("step", [(Outbox, "post"), (monitor_queries.MonitorQueries, "drop_news")])
def test_a_node_that_dies_after_its_claim_neither_loses_nor_repeats_the_alert(stage, monkeypatch, step):
    stage.store_job("job")
    stage.run("job", "error")
    with monkeypatch.context() as patch:
        patch.setattr(*step, lambda *args: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            look(stage)
    stage.run("job")
    look(stage)
    assert [alert.event for alert in Outbox(stage.connection).owed_to("hook", 9)] == ["trouble", "recovered"]


def test_more_trouble_than_one_query_takes_is_all_listed_and_alerted(stage, monkeypatch):
    monkeypatch.setattr(monitoring, "_PER_LOOK", 3)
    for number in range(7):
        stage.store_job(f"job{number}")
        stage.send(f"job{number}", "error", reason="no")
    monitor = Monitor(stage.connection, "web-1", list)
    assert [len(look(stage, monitor=monitor)) for _ in range(4)] == [3, 3, 1, 0]
    for number in range(4):
        stage.store_job(f"late{number}")
        make_late(stage, f"late{number}")
    monkeypatch.setattr(trouble_queries, "MAX_COUNTED", 2)
    assert [job.name for job in stage.client.jobs(troubled=True, after="job5")] == [
        "job6",
        "late0",
        "late1",
        "late2",
        "late3",
    ]


def test_health_the_list_the_counts_and_the_watch_read_no_row_that_is_well(stage):
    for name in ("well", "failing", "late", "stalled"):
        stage.store_job(name)
    stage.run("well"), stage.run("failing", "error"), make_late(stage, "late"), stage.send("stalled")
    well, run = row(stage, "well"), stage.db.cron_run.find_one({"job": "default:well", "status": "ok"})
    stage.db.cron_lock.insert_many(well | {"_id": f"default:{n}"} for n in range(500))
    stage.db.cron_run.insert_many(run | {"_id": str(n), "job": f"default:{n}"} for n in range(500))
    stage.db.command("profile", 2)
    try:
        assert len(look(stage, 6 * MINUTE)) == 3
        assert len(stage.health.of_cluster(failing=True).problems) == 3
        assert len(stage.status(troubled=True).jobs) == len(stage.status(troubled=True, after="0").jobs) == 3
        assert sum(stage.reader.trouble_counts().values()) == 3
    finally:
        stage.db.command("profile", 0)
    costs = [
        max(op.get("docsExamined", 0), op.get("keysExamined", 0)) for op in stage.db.system.profile.find()
    ]
    assert len(costs) > 20
    assert max(costs) < 30


def test_before_the_indexes_are_built_status_answers_and_the_watch_waits(stage):
    stage.store_job("job")
    stage.run("job", "error")
    stage.db.cron_lock.drop_indexes()
    try:
        assert (trouble(stage), events(stage)) == ("failing", [])
    finally:
        stage.connection.ensure_indexes()
    assert events(stage) == [("trouble", "failing")]


def test_status_names_the_jobs_and_the_nodes_that_disagree(stage):
    stage.node("web-2:7:bbbb", schedule_hash="next", deploy=8)
    assert "web-1:7:aaaa against web-2:7:bbbb (deploy 8)" in stage.status().warnings[0]
    ScheduleHashes(stage.connection).publish("current", {"same": "1", "changed": "2"}, stage.now())
    ScheduleHashes(stage.connection).publish("next", {"same": "1", "changed": "3", "added": "4"}, stage.now())
    added, changed = stage.status().warnings
    assert "job 'added': declared by web-2:7:bbbb (deploy 8), and not by web-1:7:aaaa." in added
    assert "job 'changed': web-1:7:aaaa against web-2:7:bbbb (deploy 8)." in changed


@pytest.mark.parametrize("later_ticks", [0, 30])
def test_a_resume_stands_though_history_does_not_show_it(stage, later_ticks):
    stage.node()
    stage.store_job("job", pause_after_failures=2)
    for _ in range(2):
        stage.run("job", "error", error="boom")
    look(stage)
    assert stage.client.job("job").paused
    stage.client.resume("job")
    stage.db.cron_run.delete_many({"sendStatus": "resumed"})  # It is written after the row, or never.
    for _ in range(later_ticks):
        stage.send("job")
    look(stage)
    assert not stage.client.job("job").paused
    for is_paused in (False, True):
        stage.run("job", "error", error="boom")
        look(stage)
        assert stage.client.job("job").paused == is_paused


def test_the_log_does_not_call_a_paused_job_recovered(stage, caplog):
    caplog.set_level("INFO")
    stage.node()
    stage.store_job("job")
    stage.run("job", "error", error="boom")
    look(stage)
    stage.client.pause("job")
    look(stage)
    assert caplog.messages[-1].startswith("Job 'job' was failing. It was paused")


def test_pause_many_clears_a_stall_as_pause_does(stage):
    stage.store_job("job")
    stage.db.cron_lock.update_one({}, {"$set": {"stall": {"since": 1, "hint": "No worker."}}})
    assert stage.client.pause_many("") == 1
    assert "stall" not in stage.db.cron_lock.find_one()
