"""Schedules and job options on a real MongoDB: read back, exported, counted and removed."""

import json
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import pytest
from celery.schedules import crontab

from celery_mongobeat.control.queries import ControlQueries
from celery_mongobeat.control.remove_after import remove_finished
from celery_mongobeat.states import Source
from celery_mongobeat.ticks.claims import Claims, Swap
from celery_mongobeat.ticks.reading import Rows
from celery_mongobeat.ticks.rows import Row
from tests.command_line import document, mongobeat, prose
from tests.stage import HOUR, MINUTE, Stage

RULE = "RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=TH;BYHOUR=7;BYMINUTE=15"


@pytest.fixture(scope="module")
def shared_stage(mongo):
    with closing(Stage(mongo.fresh_url())) as stage:
        yield stage


@pytest.fixture
def stage(shared_stage):
    return shared_stage.cleared()


def test_each_kind_of_schedule_comes_back_through_job_info_and_through_an_export(stage):
    own_zone = crontab(30, 1, "fri", 13)
    own_zone.tz = "Asia/Tokyo"
    schedules = ["@daily", "0 9 * * 5L", "0 8 LW * *", "CRON_TZ=Asia/Tokyo 0 8 * * *", "1h30m", "@every 90m"]
    schedules += [
        1 / 3,
        timedelta(days=400),
        crontab("*/5"),
        own_zone,
        datetime(2100, 1, 1, tzinfo=UTC),
        RULE,
    ]
    schedules += [
        ["0 8 * * mon", timedelta(days=3), RULE],
        f"DTSTART;TZID=America/Lima:20300101T090000\n{RULE}",
    ]
    extras = {"exclude": ["weekends", "holidays:US", date(2090, 3, 1)], "if_excluded": "skip", "max_runs": 9}
    for number, schedule in enumerate(schedules):
        for more in ({}, {**extras, "description": "Müller", "remove_after": "1d"}):
            if more and isinstance(schedule, datetime):
                more["if_excluded"] = "later"
            name = f"{number} {bool(more)}"
            job = stage.store_job(name, schedule, timezone="Europe/Berlin", start_at=date(2090, 1, 1), **more)
            same = {key: getattr(job, key) for key in ("timezone", "start_at", *more)}
            assert stage.store_job(name, job.schedule, **same) == job
            assert stage.client.update(name, schedule=job.schedule) == job == stage.client.update(name)

    exported = mongobeat("export", url=stage.url).stdout
    mongobeat("import - --namespace copy", url=stage.url, input=exported)
    assert mongobeat("export --namespace copy", url=stage.url).stdout == exported
    meaning = dict.fromkeys(("v", "def", "anchor", "mark", "due"), 1) | {"_id": 0}
    rows, copies = (
        list(stage.db.cron_lock.find({"ns": ns}, meaning).sort("_id")) for ns in ("default", "copy")
    )
    assert copies == rows
    assert [json.loads(line)["format"] for line in exported.splitlines()] == [row["v"] for row in rows]
    assert {row["v"] for row in rows} == {1, 2}


def test_a_rows_format_follows_its_job_both_ways(stage):
    stage.store_job("job", description="d")
    formats = [stage.db.cron_lock.find_one()["v"]]
    for change in ({"exclude": ["2090-01-01"]}, {"exclude": None}, {"max_runs": 2}):
        stage.client.update("job", **change)
        formats.append(stage.db.cron_lock.find_one()["v"])
    stage.client.unregister("job")
    assert [*formats, stage.db.cron_lock.find_one()["v"]] == [1, 2, 1, 2, 1]
    assert [entry.reason for entry in stage.client.history("job")].count("exclude, if_excluded") == 2


@pytest.mark.parametrize(
    ("ending", "runs_left"),
    [
        (lambda stage: stage.send("job", "missed", is_counted=True, reason="why"), 1),
        (lambda stage: stage.send("job", "skipped", is_counted=True, reason="why"), 1),
        (lambda stage: stage.end(stage.run("job", "skipped", reason="why"), "skipped", reason="why"), 1),
        (lambda stage: stage.send("job", "skipped", reason="it was never a send"), 0),
        (lambda stage: stage.send("job", "unconfirmed", is_counted=True), 0),
        (lambda stage: stage.run("job", "error"), 0),
    ],
)
def test_a_run_that_ends_skipped_or_missed_is_given_back_once(stage, ending, runs_left):
    stage.store_job("job", max_runs=3)
    stage.change("job", counted_runs=3, due_at=None, wake_at=None, remove_at=1)
    ending(stage)
    row = Rows(stage.connection).read(["job"])["job"]
    assert (row.runs_left, row.wake_at is not None, row.remove_at is None) == (
        runs_left,
        runs_left,
        runs_left,
    )
    assert len(stage.client.next_runs("job")) == runs_left


def test_only_a_stored_job_that_has_stayed_finished_and_idle_is_removed(stage):
    def names_after_task(later_ms):
        remove_finished(stage.connection, "node", stage.now() + later_ms)
        return {job.name for job in stage.client.jobs()}

    ended = {"end_at": "2020-01-01", "remove_after": "1h"}
    for name in ("finished", "running", "paused", "revived", "edited"):
        stage.store_job(name, **ended, paused=name == "paused", args=["confidential"])
    stage.store_job("kept", end_at="2020-01-01")
    stage.store_job("active", remove_after="1h")
    stage.declare("declared", **ended)
    run = stage.hold(stage.start(stage.send("running")), length=HOUR + 30 * MINUTE)
    stale = Rows(stage.connection).read(["finished"])["finished"]
    everything = names_after_task(0)
    assert not ControlQueries(stage.connection).finished_to_remove(stage.now(), 1)
    stage.client.update("revived", end_at=None)
    stage.client.update("edited", remove_after="1d")

    assert len(everything) == 8
    assert names_after_task(HOUR - MINUTE) == everything
    assert names_after_task(HOUR) == everything - {"finished"}
    stage.end(run)
    assert names_after_task(2 * HOUR) == everything - {"finished", "running"}
    assert Claims(stage.connection).swap([(stale, stale._replace(watermark=1))], stage.now()) == [Swap.LOST]
    tombstone = Rows(stage.connection).read(["finished"])["finished"]
    assert tombstone == Row("finished", tombstone.rev, Source.REMOVED, watermark=stale.watermark)


def test_looking_for_jobs_to_remove_reads_none_that_still_wait(stage):
    job = {"task": "t", "schedule": "1h", "remove_after": "1h"}
    stage.client.register_many(
        {"name": f"{n}", "end_at": "2020-01-01" if n % 2 else None, **job} for n in range(500)
    )
    while remove_finished(stage.connection, "node", stage.now()):
        pass
    stage.db.command("profile", 2)
    assert not ControlQueries(stage.connection).finished_to_remove(stage.now(), 1)
    stage.db.command("profile", 0)
    read = stage.db.system.profile.find_one({"command.find": "cron_lock"})
    assert read["docsExamined"] == 0
    assert read["keysExamined"] < 10


def test_the_commands_take_and_show_the_options(stage):
    def cli(line, code=0):
        return mongobeat(line, url=stage.url, code=code)

    flags = "--start-at 2090-01-01 --exclude weekends --exclude 2090-01-12 --if-excluded Later --max-runs 3"
    registered = cli(
        f"register job t '{RULE}' {flags} --remove-after 1d --description 'For Acme' --jitter 5s"
    )
    job = stage.client.job("job")
    assert (job.exclude, job.if_excluded, job.max_runs) == (("weekends", "2090-01-12"), "later", 3)
    for result in (registered, cli("next job"), cli("status job")):
        assert job.words in prose(result)
    assert all(
        text in prose(cli("status job")) for text in ("For Acme", "max_runs 3 (3 left)", "remove_after 1d")
    )
    offline = document(mongobeat(f"next '{RULE}' {flags} --json"))
    assert offline == document(cli("next job --json"))
    assert len(offline["ticks"]) == 3

    updated = cli("update job --schedule '0 9 13 * fri' --unset exclude --unset Max-Runs")
    job = stage.client.job("job")
    assert (job.exclude, job.max_runs, job.description, job.jitter.seconds) == ((), None, "For Acme", 5)
    for result in (updated, cli("next job"), cli("status job"), mongobeat("next '0 9 13 * fri'")):
        assert f"Warning: {job.warnings[0]}" in prose(result)
    assert "is unchanged" in cli("update job --jitter 5s").stdout
    assert "did you mean 'jitter'" in cli("update job --unset jiter", 1).stderr
    assert "name what to change" in cli("update job", 2).stderr
    assert "both set and unset" in prose(cli("update job --jitter 1s --unset jitter", 2))
    assert "for a SCHEDULE" in prose(cli("next job --exclude weekends", 2))
