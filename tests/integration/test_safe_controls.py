"""An operator's command undoes only what it was meant to, against MongoDB."""

from datetime import timedelta

import pytest

from celery_mongobeat import InvalidJob
from celery_mongobeat.control.request_queries import RequestQueries
from celery_mongobeat.control.stored_jobs import purge_again
from celery_mongobeat.runs.admission import Action, decide
from celery_mongobeat.runs.history import History
from celery_mongobeat.runs.records import Attempt
from celery_mongobeat.runs.start_marks import StartMarks
from celery_mongobeat.schedules import from_ms, iso
from celery_mongobeat.ticks import plan
from celery_mongobeat.ticks.claims import Claims
from celery_mongobeat.ticks.confirmations import Confirmations
from celery_mongobeat.ticks.queued import WINDOW
from celery_mongobeat.ticks.reading import Rows
from celery_mongobeat.ticks.rows import ClaimedSend
from celery_mongobeat.ticks.sends import run_id
from tests.command_line import mongobeat, prose
from tests.planning import context
from tests.stage import HOUR, MINUTE, Stage


@pytest.fixture(scope="module")
def shared_stage(mongo):
    stage = Stage(mongo.fresh_url())
    yield stage
    stage.close()


@pytest.fixture
def stage(shared_stage):
    return shared_stage.cleared()


def run(stage, line, **options):
    return prose(mongobeat(line, url=stage.url, env={"LOGNAME": "bob"}, **options))


def claim(stage, name="job"):
    """As a node with the guard would."""
    row, now = Rows(stage.connection).read([name])[name], stage.now()
    progress = RequestQueries(stage.connection).progress([row])
    planned = plan.decide(row, context(now, guarded=True, run_progress=progress), max_sends=99).row
    Claims(stage.connection).swap([(row, planned)], now)
    return tuple(
        ClaimedSend(planned, "mine", send.published() if send.is_pending else send)
        for send in planned.pending
    )


def confirm(stage, batch):
    """Returns an attempt for each message that is now in the broker."""
    History(stage.connection).write(batch, "node")
    Confirmations(stage.connection).write(batch)
    sent = [(run_id("default", "job", send.id), send) for _, _, send in batch if send.status == "sent"]
    return [Attempt(f"try-{run}", "job", run, send.tick, send.trigger, run, 0, "w") for run, send in sent]


def guard(stage, attempt):
    return decide(attempt, "allow", StartMarks(stage.connection).mark(attempt, HOUR)).action


class TestResume:
    def test_by_name_it_names_the_pause_that_it_does_not_lift(self, stage):
        stage.store_job("job")
        stage.client.acting_as("ann").pause("job", "legal hold")
        with pytest.raises(InvalidJob, match="stays paused, for 'legal hold' by ann"):
            stage.client.resume("job")
        assert stage.client.resume("job", "other") is False
        assert "'legal hold'" in run(stage, "resume job", code=1)
        assert "legal hold, by ann" in run(stage, "resume job --reason other", code=1)
        assert "leave it out" in run(stage, "resume job --reason x --all", code=1)
        assert "is resumed" in run(stage, "resume job --all")

    def test_by_prefix_it_counts_both_kinds_and_survives_an_export(self, stage, tmp_path):
        stage.store_job("m:out", paused=True)
        stage.store_job("m:held")
        stage.store_job("m:active")
        stage.client.pause("m:held", "legal hold")
        run(stage, "pause --prefix m: --yes")
        (tmp_path / "jobs").write_text(mongobeat("export", url=stage.url).stdout)
        run(stage.cleared(), f"import {tmp_path / 'jobs'}")
        assert "3 jobs: 1 running again, 2 still paused" in run(stage, "resume --prefix m: --yes")
        assert "0 running again, 2 still paused" in run(stage, "resume --prefix m: --yes", code=1)
        count = stage.client.resume_many("m:", all=True)
        assert (count, count.running_again, count.still_paused) == (2, 2, 0)
        assert "no job to resume" in run(stage, "resume --prefix m:")


class TestBackfill:
    def test_it_passes_over_good_runs_unless_asked_again(self, stage):
        stage.store_job("job", "@yearly")
        stage.client.backfill("job", "2011-01-01", "2016-01-01")
        ok, failed, running, lost, _queued = confirm(stage, claim(stage))
        stage.end(stage.start(ok))
        stage.end(stage.start(failed), "error", error="no")
        stage.start(running)
        stage.start(lost, alive_for=0)
        line = "backfill job 2010-01-01 2017-01-01"
        listed = mongobeat(f"{line} --dry-run", url=stage.url)
        assert [tick[:4] for tick in listed.stdout.splitlines()] == ["2010", "2012", "2014", "2016"]
        assert "request 4 runs of 'job'. It would pass over 3 ticks" in prose(listed)
        assert "Requested 4 runs" in run(stage, line)
        assert [each.count for each in stage.client.job("job").pending] == [4]
        assert "Requested 0 runs" in run(stage, line)
        count = stage.client.backfill("job", "2010-01-01", "2017-01-01", again=True)
        assert (count, count.passed_over) == (7, 0)

    def test_cancel_stops_every_run_that_has_not_started(self, stage):
        stage.store_job("job", "@daily")
        stage.client.backfill("job", "2020-01-01", "2020-01-31")
        started, *queued = confirm(stage, claim(stage))
        assert (len(queued), claim(stage)) == (WINDOW - 1, ())
        assert guard(stage, started) is Action.START
        stage.client.run_now("job")
        being_sent = claim(stage)
        assert len(being_sent) == 2
        assert stage.client.cancel("job") == 30
        queued += confirm(stage, being_sent)
        assert {guard(stage, attempt) for attempt in queued} == {Action.DROP}
        assert (claim(stage), stage.client.cancel("job")) == ((), 0)
        statuses = [entry.status for entry in stage.client.history("job")]
        assert sorted(statuses) == ["cancelled", "running", *["skipped"] * (WINDOW + 1)]
        assert stage.client.backfill("job", "2020-01-01", "2020-01-31") == 29

    @pytest.mark.parametrize("overlap", ["allow", "skip"])
    def test_cancel_gives_back_catch_up_runs_and_the_queued_runs_place(self, stage, overlap):
        since = from_ms(stage.now() - 20 * HOUR)
        stage.store_job("job", "@hourly", max_runs=8, paused=True, last_run_at=since, overlap=overlap)
        stage.client.resume("job", catchup="all")
        assert confirm(stage, claim(stage))
        assert (stage.client.job("job").runs_left, stage.client.cancel("job")) == (0, 8)
        claim(stage)
        job = stage.client.job("job")
        assert (job.runs_left, job.state, stage.reader.row("job").reservation) == (8, "active", None)


class TestUnregister:
    def test_without_a_node_no_declared_job_is_taken_for_orphaned(self, stage):
        stage.declare("m:declared")
        stage.store_job("m:stored")
        assert "no node is live" in run(stage, "unregister --orphaned --yes", code=1)
        assert "Unregistered 1 job" in run(stage, "unregister --prefix m: --yes")
        assert [job.name for job in stage.client.jobs()] == ["m:declared"]

    @pytest.mark.parametrize("is_removed_first", [False, True])
    def test_a_purge_leaves_a_node_nothing_to_write(self, stage, is_removed_first):
        stage.store_job("job", "1m", last_run_at=from_ms(stage.now() - HOUR))
        stage.run("job", "error", error="ada@example.com")
        being_sent = claim(stage)
        if is_removed_first:
            stage.client.unregister("job")
        stage.client.unregister("job", purge=True)
        assert (claim(stage), "ada@" in str(stage.db.cron_lock.find_one())) == ((), False)
        History(stage.connection).write(being_sent, "node")
        assert stage.client.history("job") == []  # The node may die here.
        confirmations = Confirmations(stage.connection)
        confirmations.write(being_sent)
        assert confirmations.missed_a_send
        stage.db.cron_run.delete_many({})  # As for a node that has stood still for days.
        History(stage.connection).write(being_sent, "node")
        purge_again(stage.connection, ["job"])
        assert stage.client.history("job") == []
        stage.store_job("job")
        stage.run("job")
        purge_again(stage.connection, ["job"])
        assert len(stage.client.history("job")) == 1

    @pytest.mark.parametrize("other_node_has_recorded_it", [False, True])
    def test_a_purge_by_prefix_leaves_a_late_node_and_its_worker_no_record_to_name(
        self, stage, other_node_has_recorded_it
    ):
        stage.store_job("job", "1m", last_run_at=from_ms(stage.now() - HOUR))
        being_sent = claim(stage)
        if other_node_has_recorded_it:
            confirm(stage, being_sent)
        run(stage, "unregister --prefix job --purge --yes")
        (attempt,) = confirm(stage, being_sent)
        assert guard(stage, attempt) is Action.START
        assert "job" not in repr(list(stage.db.cron_run.find()))

    def test_a_new_job_records_a_tick_that_the_purged_one_had_skipped(self, stage):
        stage.store_job("job")
        skipped = stage.send("job", "skipped", ago=HOUR)
        stage.client.unregister("job", purge=True)
        stage.store_job("job")
        stage.send("job", id=str(skipped.tick), tick=skipped.tick)
        assert [entry.status for entry in stage.client.history("job")] == ["sent"]


def test_a_new_one_off_that_would_never_run_is_refused_but_imports(stage, tmp_path):
    time = stage.now() - 2 * MINUTE
    with pytest.raises(InvalidJob, match=r"passed 2m.* ago: .* deadline"):
        stage.store_job("job", from_ms(time))
    assert "deadline" in run(stage, f"register job shop.work {iso(time)}", code=1)
    stage.store_job("job", from_ms(time), deadline=timedelta(hours=1))
    assert [attempt.tick for attempt in confirm(stage, claim(stage))] == [time]
    stage.client.update("job", deadline=None)
    assert stage.store_job("job", from_ms(time)).state == "finished"
    (tmp_path / "jobs").write_text(mongobeat("export", url=stage.url).stdout)
    run(stage.cleared(), f"import {tmp_path / 'jobs'}")
    assert stage.client.job("job").state == "finished"


def test_a_bad_option_that_an_earlier_release_has_stored_shows_before_its_tick(stage):
    stage.store_job("job")
    stage.change("job", arguments='[[],{},{"time_limit": "5m"}]')
    job = stage.client.job("job")
    assert (job.state, job.trouble, job.next_run) == ("invalid", "invalid", None)
    assert "its time_limit must be a number of seconds" in job.error
    assert stage.client.update("job", options={"time_limit": 300}).state == "active"
