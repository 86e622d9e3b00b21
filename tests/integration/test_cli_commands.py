"""The commands against MongoDB, at moments that a stage sets up."""

import re
import socket
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from celery import Celery
from wcwidth import wcswidth

from celery_mongobeat.schedules import from_ms
from harness import Mongo
from tests.command_line import document, mongobeat, prose
from tests.stage import HOUR, MINUTE, Stage


@pytest.fixture(scope="module")
def shared_stage(mongo):
    with closing(Stage(mongo.fresh_url())) as stage:
        yield stage


@pytest.fixture
def stage(shared_stage):
    return shared_stage.cleared()


@pytest.fixture
def cli(stage):
    return lambda *args, **options: mongobeat(*args, url=stage.url, **options)


def cells(line):
    return re.split(r"  +", line.strip())


def test_status_shows_jobs_errors_nodes_and_warnings(stage, cli):
    stage.node(started=stage.now() - 3 * HOUR, skew_ms=-90_000)
    stage.declare("broken", "61 * * * *")
    stage.declare("export", timedelta(hours=5))
    stage.end(stage.start(stage.send("export", ago=47 * MINUTE)), duration=18_342)
    stage.store_job("flaky", "@daily", paused=True)
    stage.end(stage.start(stage.send("flaky", ago=3 * HOUR)), "error", error="KeyError: 'id'")
    stage.store_job("late", "1h")
    stage.change("late", due_at=stage.now() - 5 * HOUR, wake_at=stage.now() - 5 * HOUR)

    jobs, errors, nodes, warnings = cli("status").stdout.split("\n\n")
    assert jobs.splitlines() == [
        "JOB     SCHEDULE  NEXT RUN    LAST RUN  RESULT",
        "broken  -         invalid     -         -",
        "export  every 5h  in 5h       47m ago   ok 18s",
        "flaky   @daily    paused      3h ago    error",
        "late    1h        overdue 5h  -         -",
    ]
    assert errors.startswith("job 'broken': schedule:")
    assert errors.endswith("job 'flaky': KeyError: 'id'")
    assert cells(nodes.splitlines()[1]) == ["web-1:7:aaaa", "3h", "<1s ago", "-1m30s", "0.1.0", "-"]
    assert warnings.startswith("Warning: The clock of node web-1:7:aaaa is 1m30s behind")
    assert [job["name"] for job in document(cli("status --troubled --json"))["jobs"]] == [
        "broken",
        "flaky",
        "late",
    ]


@pytest.mark.parametrize("columns", [60, 80, 200])
def test_the_table_fits_and_lines_up_with_wide_characters_and_long_names(stage, cli, columns):
    stage.node("a-very-long-host-name-" * 3 + ":7:aaaa")
    long_name = "report:" + "x" * 50
    for name in ("plain", "請求書の送信", "cafe\u0301", "🚀 launch", long_name):
        stage.store_job(name, "0,5,10,15,20,25 1-23 * * mon-fri", timezone="America/New_York", paused=True)
    stage.run("請求書の送信", "error", error="請求" * 200)
    text = cli("status", env={"COLUMNS": str(columns)}).stdout
    lines = text.splitlines()
    assert max(map(wcswidth, lines)) <= max(columns, 73)
    starts = [wcswidth(line.partition("paused")[0]) for line in lines if "paused" in line]
    assert starts == [lines[0].index("NEXT RUN")] * 5
    assert long_name in text
    assert ("America/New_York" in text) == ("mon-fri" in text and columns == 200)
    assert max(map(wcswidth, cli("status 請求書の送信").stdout.splitlines())) <= 80
    assert max(map(wcswidth, cli("history 請求書の送信").stdout.splitlines())) <= 80


def test_status_json_is_the_documented_one(stage, cli):
    stage.node()
    stage.declare("export", "0 2 * * *", timezone="America/New_York")
    stage.run("export", duration=18_342)
    found = document(cli("status --json"))
    (job,), (node,) = found.pop("jobs"), found.pop("nodes")
    assert found == {"warnings": []}
    for time_ in (
        *map(job.pop, ("nextRun", "lastRun", "lastSuccess")),
        node.pop("startedAt"),
        node.pop("seenAt"),
    ):
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", time_)
    assert node == {"id": "web-1:7:aaaa", "clockSkewMs": 3, "version": "0.1.0", "delivery": None}
    assert job == {
        **{"name": "export", "task": "shop.work", "source": "declared", "state": "active"},
        **{"schedule": "0 2 * * *", "timezone": "America/New_York", "leaseSeconds": 300},
        **{"lastStatus": "ok", "lastDurationMs": 18_342, "lastError": None},
        **{"runCount": 1, "failCount": 0, "skippedCount": 0, "missedCount": 0},
        **{"trouble": None, "troubleSince": None, "troubleHint": None, "labels": {}, "override": None},
    }


def test_a_cut_list_says_so_and_counts_the_trouble_beyond_the_cut(stage, cli):
    stage.client.register_many({"name": f"t{n:03}", "task": "t", "schedule": "@yearly"} for n in range(101))
    stage.store_job("z", paused=True)
    stage.run("z", "error", error="Boom")
    result = cli("status")
    assert "t099" in result.stdout
    assert "t100" not in result.stdout
    assert "cut at 100 jobs. In all there are 102: 101 active, 1 paused; 1 failing." in prose(result)
    assert document(cli("status --json"))["nextAfter"] == "t099"
    assert [job["name"] for job in document(cli("status --json --after t099"))["jobs"]] == ["t100", "z"]
    assert "cut at 3 jobs. In all there are 10: 10 active." in prose(cli("status --prefix t05 --limit 3"))
    assert "cut" not in cli("status --state PAUSED --limit 1").stdout
    assert cli("status --prefix nothing").stdout.startswith("No job matches.")


def test_the_url_and_namespace_come_from_the_app_the_environment_or_the_options(stage):
    stage.store_job("found")
    app = Celery(set_as_current=False)
    app.conf.update(mongobeat_url=stage.url, mongobeat_namespace="other")
    empty = prose(mongobeat("status", app=app))
    assert empty.startswith("No jobs in namespace 'other' at mongodb://")
    assert f"in database {stage.db.name!r}." in empty
    assert "Warning: No node is live" in empty
    assert "found" in mongobeat("status --namespace default", app=app).stdout
    assert "found" in mongobeat("status", app=app, env={"MONGOBEAT_NAMESPACE": "default"}).stdout
    assert "found" in mongobeat("status --url", stage.url, url=stage.url + "_other").stdout


def test_colors_go_only_to_a_terminal_that_wants_them(stage, cli):
    stage.store_job("job", paused=True)
    assert "\x1b" not in cli("status").stdout
    assert "\x1b[33mpaused\x1b[0m" in cli("status", color=True).stdout
    assert "\x1b" not in cli("status", color=True, env={"NO_COLOR": "1"}).stdout


def test_control_characters_never_reach_the_terminal(stage, cli):
    name, escaped = "a\x1b[2J\n\x9b\u202eb", r"a\x1b[2J\n\x9b\u202eb"
    stage.node(name, warnings=(name,))
    assert escaped in cli("register", name, "shop.work", "@yearly", color=True).stdout
    stage.run(name, "error", error=name)
    stage.hold(stage.start(stage.send(name)._replace(worker=name)))
    for line, code in [
        *((line, 0) for line in ("status", "status --json", "history", "history --json", "pause", "next")),
        *(("run-now", 1), ("release", 0), ("health --succeeded-within 1h --job", 1), ("resume", 0)),
        *(("status --prefix", 0), ("unregister --prefix", 1), ("unregister", 0), ("status", 1)),
    ]:
        output = cli(line, name, code=code, color=True).output
        assert re.sub(r"\x1b\[(3\d|0)m|\n", "", output).isprintable(), line
        assert "\n\\x9b" not in output


def test_a_terminal_that_cannot_show_a_name_gets_it_escaped(stage, cli):
    stage.store_job("請求")
    assert r"\u8acb\u6c42" in cli("status", charset="latin-1").stdout


def test_one_job_shows_its_definition_lease_pending_sends_and_last_skip(stage, cli):
    stage.node()
    stage.declare("job", "0 2 * * *", timezone="Asia/Tokyo", overlap="skip", end_at="9999-12-31T23:00Z")
    stage.hold(stage.start(stage.send("job")))
    stage.send("job", "skipped", reason="the last run was still running")
    stage.claim("job", owner=None, reason="Connection refused")
    text = prose(cli("status job"))
    for fact in (
        "Source declared, defined by node web-1:7:aaaa",
        "Schedule 0 2 * * * (Asia/Tokyo)",
        "overlap skip, catchup latest, lease 5m, end_at 9999-12-31 23:00:00+00:00",
        "02:00:00+09:00, in ",
        "Result running",
        "Lease held by celery@work-1",
        "its publish failed: Connection refused",
        "Counts 1 run, 0 failed, 1 skipped, 0 missed",
        "The last tick was skipped: the last run was still running.",
    ):
        assert fact in text
    job = document(cli("status job --json"))
    assert (job["lease"]["worker"], job["pending"][0]["error"]) == ("celery@work-1", "Connection refused")


def test_one_job_masks_passwords_in_its_arguments(stage, cli):
    stage.store_job("job", args=[Decimal(1)], kwargs={"to": [{"url": "amqp://bob:hunter2@mq"}]})
    for line in ("status job", "status job --json"):
        assert "amqp://bob:**@mq" in cli(line).stdout


@pytest.mark.parametrize(
    ("step", "answer"),
    [
        (lambda stage: stage.client.pause("job"), "It is paused"),
        (lambda stage: stage.change("job", schedule_hash="gone"), "No live node declares it"),
        (lambda stage: stage.declare("job", "61 * * * *"), "left out as invalid: job 'job': schedule"),
        (lambda stage: stage.declare("job", end_at="2020-01-01"), "no more ticks"),
        (lambda stage: stage.change("job", due_at=1), "due for over a minute and is not sent"),
        (lambda stage: stage.node(silent_for=MINUTE), "No node is live"),
        (lambda stage: stage.run("job", "error", error="Boom"), "The last run failed: Boom"),
        (lambda stage: stage.start(stage.send("job"), alive_for=0), "lost: its worker, celery@work-1"),
        (
            lambda stage: stage.send("job", "unconfirmed", reason="why"),
            "may not have reached the broker: why",
        ),
        (lambda stage: stage.send("job", "missed", reason="too late"), "The last tick was missed: too late."),
        (lambda stage: stage.send("job", ago=3 * HOUR), "A run was sent 3 hours ago, never started. See"),
    ],
)
def test_one_job_says_why_it_did_not_run(stage, cli, step, answer):
    stage.node()
    stage.declare("job")
    assert "\n\n" not in cli("status job").stdout
    step(stage)
    assert answer in prose(cli("status job"))


def test_fresh_sends_of_a_frequent_job_do_not_hide_that_none_starts(stage, cli):
    stage.node()
    stage.declare("job")
    stage.end(stage.start(stage.send("job", ago=9 * HOUR)))
    stage.send("job", ago=3 * HOUR)
    stage.send("job", ago=HOUR)
    stage.send("job")
    assert "sent 3 hours ago, never started. Nor did the 2 runs after it." in prose(cli("status job"))


def test_without_the_guard_a_sent_run_is_not_said_to_have_never_started(stage, cli):
    stage.node(guarded=False)
    stage.declare("job")
    stage.send("job", ago=HOUR)
    text = prose(cli("status job"))
    assert "never started" not in text
    assert "recorded only with install(app) or lease()" in text


def test_history_shows_runs_spans_and_changes_in_the_zone_of_the_job(stage, cli):
    stage.store_job("job", timezone="Asia/Tokyo")
    assert cli("history job").stdout == "Job 'job' has no history.\n"
    day = 1_577_836_800_000
    stage.end(stage.start(stage.send("job", tick=day, trigger="backfill")._replace(trigger="backfill")))
    stage.send("job", "missed", tick=day + 3 * HOUR, first_tick=day + HOUR, tick_count=3, reason="late")
    stage.client.pause("job")
    head, paused, *rest = cli("history job", env={"COLUMNS": "120"}).stdout.splitlines()
    assert (cells(head)[0], cells(paused)[1]) == ("TIME (Asia/Tokyo)", "paused")
    assert list(map(cells, rest)) == [
        ["2020-01-01 12:00:00", "missed", "3 ticks from 2020-01-01 10:00:00, late"],
        ["2020-01-01 09:00:00", "ok", "1.2s", "backfill, on celery@work-1"],
    ]
    assert "older entries" in cli("history job --limit 2").stdout
    entries = document(cli("history job --limit 2 --json"))["history"]
    assert [(entry["status"], entry["count"]) for entry in entries] == [("paused", 1), ("missed", 3)]
    stage.client.unregister("job")
    assert "unregistered" in cli("history job").stdout


def test_health_of_the_cluster(stage, cli):
    assert cli("health", code=1).stdout == "Unhealthy: no node is live\n"
    stage.node()
    stage.declare("gone", "61 * * * *", schedule_hash="gone")
    stage.store_job("failing")
    stage.run("failing", "error")
    assert cli("health").stdout == "Healthy: 1 live node, and no job is stalled, overdue or invalid\n"
    assert document(cli("health --json")) == {"healthy": True, "problems": []}
    stage.declare("broken", "61 * * * *")
    late = {"task": "t", "schedule": "1m", "last_run_at": from_ms(stage.now() - HOUR)}
    stage.client.register_many({"name": f"late{n:02}", **late} for n in range(12))
    report = document(cli("health --json", code=1))
    broken, *overdue, total = report["problems"]
    assert report["healthy"] is False
    assert broken.startswith("invalid job 'broken': schedule")
    assert (overdue[0], len(overdue), total) == ("job 'late00' is overdue", 10, "12 jobs in all are overdue")


def test_health_of_this_host_ignores_other_hosts_and_the_jobs(stage, cli):
    stage.node("elsewhere:1:a")
    stage.declare("broken", "61 * * * *")
    assert "no node on" in cli("health --node", code=1).stdout
    stage.node(f"{socket.gethostname()}:1:a")
    cli("health --node")


def test_health_of_one_job(stage, cli):
    stage.store_job("job")
    stage.declare("gone")
    cli("health --job job")
    assert "is orphaned" in cli("health --job gone", code=1).stdout
    report = document(cli("health --job jobb --json", code=1))
    assert report["healthy"] is False
    assert report["problems"][0].endswith("did you mean 'job'?")
    stage.send("job")
    assert "no success on record; no worker has reported" in prose(
        cli("health --job job --succeeded-within 26h", code=1)
    )
    stage.run("job")
    stage.run("job", "error", error="Boom")
    stage.db.cron_lock.update_one({"_id": "default:job"}, {"$inc": {"lastSuccess": -25 * HOUR}})
    cli("health --job job --succeeded-within 26h")
    assert cli("health --job job --succeeded-within '1 Day'", code=1).stdout == (
        "Unhealthy: job 'job' last succeeded 25 hours ago, not within 1d; its last error: Boom\n"
    )


def test_next_of_a_job(stage, cli):
    stage.store_job("2fa-cleanup", "0 8 * * *", timezone="Asia/Tokyo", paused=True)
    result = cli("next 2fa-cleanup --after '2090-01-01 08:00' --count 1 --timezone UTC")
    assert result.stdout.splitlines()[2].startswith("Sun 2090-01-01 23:00:00+00:00")
    assert "is paused" in result.stderr
    stage.store_job("5m", "@yearly")
    assert document(cli("next 5m --json"))["schedule"] == "5m"
    assert document(cli("next 5m --job --json"))["schedule"] == "@yearly"


def test_register_takes_every_option_and_reads_times_in_the_zone_of_the_job(stage, cli):
    line = """register job shop.work '0 8 * * *' --args '[{"__type__": "decimal", "__value__": "1.5"}]'
        --kwargs '{"$a.b": null}' --options '{"queue": "mail"}' --timezone asia/tokyo --overlap Skip
        --catchup all --lease-seconds 90 --max-hold 1h --deadline '10 min' --jitter 30s
        --start-at 2090-01-01 --end-at '2091-01-01 9:00'"""
    result = cli(line)
    assert result.stdout.startswith(
        "Job 'job' is registered: 0 8 * * * (Asia/Tokyo).\nNext run: 2090-01-01 08:00:00+09:00"
    )
    assert "no node is live" in result.stderr
    job = stage.client.job("job")
    assert (job.args, job.kwargs, job.options) == ([Decimal("1.5")], {"$a.b": None}, {"queue": "mail"})
    assert (job.overlap, job.catchup, job.lease_seconds) == ("skip", "all", 90)
    assert [length.seconds for length in (job.max_hold, job.deadline, job.jitter)] == [3600, 600, 30]
    assert job.end_at == datetime(2091, 1, 1, tzinfo=UTC)
    stage.node(guarded=False)
    result = cli(line)
    assert "is unchanged" in result.stdout
    assert "needs install(app)" in result.stderr
    cli("register once shop.work '2090-01-01 9:00' --timezone Asia/Tokyo")
    assert stage.client.job("once").next_run == datetime(2090, 1, 1, tzinfo=UTC)
    assert "no tick to come" in cli("register past shop.work @daily --end-at 2020-01-01").stderr
    assert "It is paused" in cli("register idle shop.work 1h --paused").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("register stored shop.work 5m", "replace it with --replace"),
        ("register stored shop.work @yearly --timezone Asia/Tokyo", "timezone"),
        ("register declared shop.work 5m --replace", "is declared in beat_schedule"),
        ("register new shop.work 5", "job 'new': schedule: '5' is ambiguous"),
        ("register new shop.work 5m --timezone Mars", "job 'new': timezone"),
        ("register new shop.work 5m --overlap never", "job 'new': overlap"),
        ("register new shop.work '2090-03-26 02:30' --timezone Europe/Berlin", "is skipped"),
        ("register '' shop.work 5m", "name: use 1 to 1000 characters"),
        ("register \udcff shop.work 5m", "name"),
        ("unregister declared", "is declared by a live node"),
        ("backfill stored 2020-01-02 2020-01-01", "end: it must be after the start"),
        ("backfill stored 2020-01-01 2090-01-01 --yes", "still to come"),
        ("backfill stored 2020-01-02 2020-01-03", "has no ticks from 2020-01-02 00:00:00+00:00"),
        ("backfill stored yesterday now", "start: 'yesterday' is not an ISO 8601 date"),
        ("backfill declared 2020-01-01 2021-01-01 --yes", "over the 100000"),
        (f"status --limit {10**30}", "limit must be"),
        *(
            (line.format("storde"), "did you mean 'stored'?")
            for line in (
                *("status {}", "history {}", "next {}", "pause {}", "resume {}"),
                *("run-now {}", "release {}", "unregister {}", "backfill {} 2020-01-01 now"),
            )
        ),
    ],
    ids=ascii,
)
def test_a_refusal_is_one_line_and_changes_nothing(stage, cli, line, message):
    stage.node()
    stage.store_job("stored")
    stage.declare("declared", "1m")
    before = list(stage.db.cron_lock.find())
    result = cli(line, code=1)
    (error,) = result.stderr.splitlines()
    assert message in error
    assert result.stdout == ""
    assert list(stage.db.cron_lock.find()) == before


def test_replace_pause_and_resume(stage, cli):
    stage.store_job("job")
    assert cli("pause job").stdout == "Job 'job' is paused.\n"
    assert "was paused already" in cli("pause job").stdout
    assert "is replaced" in cli("register job shop.work @monthly --replace").stdout
    job = stage.client.job("job")
    assert (job.state, job.schedule) == ("paused", "@monthly")
    assert cli("resume job").stdout.startswith("Job 'job' is resumed.\nNext run: ")
    assert "was not paused" in cli("resume job").stdout
    assert stage.client.job("job").state == "active"


def test_unregister_by_prefix_shows_the_count_and_asks(stage, cli):
    stage.node()
    stage.client.register_many({"name": f"t:{n}", "task": "t", "schedule": "@yearly"} for n in range(1001))
    stage.declare("t:orphan", schedule_hash="gone")
    stage.declare("t:declared")
    stage.store_job("u")
    stage.run("t:0")
    for answer in ("n\n", ""):
        result = cli("unregister --prefix t: --purge", input=answer, code=1)
        assert "Unregister 1,001 jobs ('t:0', " in result.stderr
        assert "nothing was changed" in result.stderr
    assert len(list(stage.client.jobs())) == 1004
    result = cli("unregister --prefix t: --purge", input="y\n")
    assert result.stdout.endswith("Unregistered 1,001 jobs.\n")
    assert "Leaving 2 declared jobs." in result.stderr
    assert cli("unregister --orphaned --yes").stdout == "Unregistered 1 job.\n"
    assert [job.name for job in stage.client.jobs()] == ["t:declared", "u"]
    assert stage.client.history("t:0") == []
    assert cli("unregister --prefix u --yes").stdout == "Unregistered 1 job.\n"
    assert [entry.status for entry in stage.client.history("u")] == ["unregistered"]
    assert "No stored job" in cli("unregister --prefix u").stdout


@pytest.mark.parametrize("command", ["unregister job", "unregister --prefix job --yes"])
def test_history_counts_the_requested_runs_that_unregister_dropped(stage, cli, command):
    stage.store_job("job", "@daily")
    cli("run-now job")
    cli("backfill job 2020-01-01 2020-01-04")
    cli(command)
    (entry,) = stage.client.history("job")
    assert (entry.status, entry.reason) == ("unregistered", "requested runs that were dropped: 4")


def test_unregister_by_prefix_reports_a_job_that_it_must_leave(stage, cli):
    stage.store_job("t:old")
    stage.db.cron_lock.insert_one({"_id": "default:t:new", "v": 99})
    result = cli("unregister --prefix t: --yes", code=1)
    assert result.stdout == "Unregistered 1 job.\n"
    assert "upgrade mongobeat" in result.stderr


def test_run_now_says_when_nobody_will_send_it(stage, cli):
    stage.declare("job")
    result = cli("run-now job")
    assert re.fullmatch(r"Requested a run of 'job', with task id [0-9a-f-]{36}\.\n", result.stdout)
    assert "no node is live" in result.stderr
    stage.node(schedule_hash="another")
    assert "no live node declares this job" in cli("run-now job").stderr
    stage.node()
    assert cli("run-now job").stderr == ""
    stage.hold(stage.start(stage.send("job")))
    assert "locked by a run on celery@work-1" in cli("run-now job", code=1).stderr
    assert [send.trigger for send in stage.client.job("job").pending] == ["manual"] * 3


def test_a_backfill_is_in_the_zone_of_the_job_and_a_large_one_asks(stage, cli):
    stage.store_job("job", "@daily", timezone="Asia/Tokyo", paused=True)
    assert (
        "Request 366 runs of 'job'" in cli("backfill job 2020-01-01 2021-01-01", input="n\n", code=1).stderr
    )
    assert "Requested 2 runs" in cli("backfill job 2020-01-01 20200103").stdout
    assert "Requested 366 runs" in cli("backfill job 2020-01-01 2021-01-01 --again --yes").stdout
    first = datetime(2019, 12, 31, 15, tzinfo=UTC)
    assert [(send.tick, send.count) for send in stage.client.job("job").pending] == [(first, 2), (first, 366)]
    assert (
        "Requested 1 run " in cli("backfill job", from_ms(stage.now() - 24 * HOUR).isoformat(), "NOW").stdout
    )


def test_release_aborts_the_holder_and_force_frees_the_lease_even_of_a_removed_job(stage, cli):
    stage.store_job("job")
    assert cli("release job").stdout == "No run holds the lease of 'job'.\n"
    attempt = stage.hold(stage.start(stage.send("job")))
    assert "on celery@work-1 is told to abort" in cli("release job").stdout
    assert stage.client.job("job").lease.aborting
    assert "is free" in cli("release job --force").stdout
    assert stage.client.job("job").lease is None
    stage.hold(attempt._replace(id="next"))
    cli("unregister job")
    assert "is told to abort" in cli("release job").stdout


def test_a_wrong_password_and_a_frozen_server_give_69_in_time_and_show_no_password():
    with Mongo(auth=True) as server:
        url = server.fresh_url()
        assert "mongodb://root:**@" in "".join(mongobeat("status", url=url).stdout.split())
        wrong = mongobeat("status", url=url.replace(server.PASSWORD, "hunter2"), code=69)
        server.freeze()
        start = time.monotonic()
        frozen = mongobeat("health --json", url=url, code=69)
        assert time.monotonic() - start < 10
    assert "Authentication failed" in wrong.stderr
    for result in (wrong, frozen):
        (error,) = result.output.splitlines()
        assert error.startswith(("Error: MongoDB is unavailable", "Error: MongoDB refuses the user"))
        assert "hunter2" not in error
        assert server.PASSWORD not in error
