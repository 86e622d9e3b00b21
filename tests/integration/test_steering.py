"""The operator's calls and commands, against MongoDB."""

from datetime import timedelta

import pytest

from celery_mongobeat import Client, ConfigError, InvalidJob, JobNotFound
from celery_mongobeat.control.pause_expiry import lift_ended_pauses
from celery_mongobeat.control.pauses import pause
from celery_mongobeat.control.queries import ControlQueries
from celery_mongobeat.runs.history import History
from celery_mongobeat.schedules import from_ms, iso, to_ms
from celery_mongobeat.ticks.claims import Claims, Swap
from celery_mongobeat.ticks.confirmations import Confirmations
from celery_mongobeat.ticks.plan import decide
from celery_mongobeat.ticks.reading import Rows
from celery_mongobeat.ticks.rows import ClaimedSend
from tests.command_line import document, mongobeat, prose
from tests.planning import DAY, context
from tests.stage import HOUR, MINUTE, Stage


@pytest.fixture(scope="module")
def shared_stage(mongo):
    stage = Stage(mongo.fresh_url())
    yield stage
    stage.close()


@pytest.fixture
def stage(shared_stage):
    return shared_stage.cleared()


@pytest.fixture
def ann(stage):
    with Client(url=stage.url, timeout=30, actor=" ann ") as client:
        yield client


def serve(stage, name, now=None):
    """Do what a node would, with a broker that takes everything."""
    row, now = Rows(stage.connection).read([name])[name], now or stage.now()
    planned = decide(row, context(now), max_sends=99).row
    Claims(stage.connection).swap([(row, planned)], now)
    done = [send.published() if send.is_pending else send for send in planned.pending]
    batch = tuple(ClaimedSend(planned, "mine", send) for send in done)
    History(stage.connection).write(batch, "node")
    Confirmations(stage.connection).write(batch)
    return done


def run(stage, line, *args, **options):
    return mongobeat(line, *args, url=stage.url, env={"LOGNAME": "bob"}, **options)


def examined(stage, call):
    """The most index keys and documents that any query of the call looked at."""
    stage.db["system.profile"].drop()
    stage.db.command("profile", 2)
    call()
    stage.db.command("profile", 0)
    queries = stage.db["system.profile"].find({"planSummary": {"$exists": True}})
    return max(max(query["keysExamined"], query["docsExamined"]) for query in queries)


class TestPauses:
    def test_they_stack_and_history_says_who_acted(self, stage, ann):
        ann.register("job", "shop.work", "1h", timezone="Asia/Tokyo")
        ann.pause("job", reason="  not   paid ")
        stage.client.acting_as("web").pause("job", "maintenance", "2999-01-01 09:00")
        ann.register("job", "shop.work", "2h", replace=True)
        unpaid, maintenance = ann.job("job").pauses
        assert (unpaid.reason, unpaid.by, unpaid.until) == ("not paid", "ann", None)
        assert (maintenance.by, maintenance.until.isoformat()) == ("web", "2999-01-01T00:00:00+00:00")
        ann.resume("job", reason="Maintenance")
        assert (ann.job("job").state, ann.job("job").pauses) == ("paused", (unpaid,))
        ann.resume("job", all=True)
        assert (ann.job("job").state, ann.job("job").pauses) == ("active", ())
        ann.unregister("job")
        assert [(entry.status, entry.by) for entry in reversed(ann.history("job"))] == [
            ("registered", "ann"),
            ("paused", "ann"),
            ("paused", "web"),
            ("changed", "ann"),
            ("resumed", "ann"),
            ("resumed", "ann"),
            ("unregistered", "ann"),
        ]

    @pytest.mark.parametrize(
        ("call", "arguments", "cause"),
        [
            ("pause", {"reason": "x" * 201}, "reason: use text of up to 200"),
            ("pause", {"reason": "\ud800"}, "reason: "),
            ("pause", {"until": "2020-01-01"}, "until: .* has passed"),
            ("pause", {"until": "tomorrow"}, "until: .* or give a time"),
            ("pause", {"until": from_ms(0).replace(year=2999, tzinfo=None)}, "until: "),
            ("resume", {"reason": " "}, "reason: it is blank"),
            ("resume", {"catchup": True}, "catchup: use 'latest' or 'all'"),
            ("history", {"before": "junk"}, "before: "),
        ],
    )
    def test_bad_input_is_refused_with_its_cause(self, stage, call, arguments, cause):
        stage.store_job("job")
        with pytest.raises(InvalidJob, match=cause):
            getattr(stage.client, call)("job", **arguments)

    def test_an_actor_is_text(self, stage):
        with pytest.raises(ConfigError, match="actor is invalid"):
            Client(url=stage.url, actor=7)

    @pytest.mark.parametrize("pauses_again", [False, True])
    def test_details_that_a_resume_of_format_1_has_left_behind_do_not_count(self, stage, pauses_again):
        stage.store_job("job")
        stage.client.pause("job", reason="maintenance", until="1h")
        assert stage.db.cron_lock.find_one({"v": 1, "paused": True})
        stage.db.cron_lock.update_one({}, {"$unset": {"paused": 1, "hold": 1}})
        if pauses_again:
            stage.db.cron_lock.update_one({}, {"$set": {"paused": True}})
        lift_ended_pauses(stage.connection, "node", stage.now() + DAY)
        job = stage.client.job("job")
        assert (job.paused, [each.reason for each in job.pauses]) == (pauses_again, [None] * pauses_again)

    def test_one_with_an_end_is_lifted_from_an_index(self, stage):
        stage.client.register_many({"name": f"other/{n}", "task": "t", "schedule": "1m"} for n in range(50))
        stage.client.pause_many("other/")
        stage.store_job("job/stored", "1m")
        stage.declare("job/declared", "1m")
        until = (stage.now() // MINUTE + 4) * MINUTE
        assert stage.client.pause_many("job/", "deploy", from_ms(until)) == 2
        assert examined(stage, lambda: lift_ended_pauses(stage.connection, "node", until - 1)) < 3
        assert stage.client.job("job/stored").paused
        lift_ended_pauses(stage.connection, "node", until + 400)
        assert len(Rows(stage.connection).poll(until, 9, waking_until=until + 400).waking) == 2
        for name in ("job/stored", "job/declared"):
            skipped, sent = serve(stage, name, until + 500)
            assert (skipped.status, skipped.tick) == ("skipped", until - MINUTE)
            assert (sent.status, sent.tick) == ("sent", until)
            assert "deploy, the pause reached its end" in [each.reason for each in stage.client.history(name)]

    def test_a_prefix_is_counted_paused_and_resumed(self, stage, ann):
        jobs = [{"name": f"a.*/{n}", "task": "t", "schedule": "@yearly", "args": [n]} for n in range(1003)]
        stage.client.register_many([*jobs, {**jobs[0], "name": "ab/0"}])
        ann.unregister("a.*/1")
        stage.db.cron_lock.update_one({"_id": "default:a.*/2"}, {"$set": {"mark": None}})
        ann.pause("a.*/3", reason="unpaid")
        assert ann.pause_many("a.*/", "move", dry_run=True) == 1001
        assert [job.name for job in ann.jobs(state="paused")] == ["a.*/3"]
        assert [ann.pause_many("a.*/", "move") for _ in range(2)] == [1001, 0]
        assert ann.resume_many("a.*/", "move") == 1001
        assert [job.name for job in ann.jobs(state="paused")] == ["a.*/3"]
        assert ann.job("a.*/999").args == [999]
        assert [(each.status, each.by) for each in ann.history("a.*/999")] == [
            ("resumed", "ann"),
            ("paused", "ann"),
        ]

    def test_a_shared_write_leaves_out_the_row_that_has_changed_since_it_was_read(self, stage):
        for name in "abc":
            stage.store_job(name)
        (rows,), now = ControlQueries(stage.connection).jobs_under(""), stage.now()
        stage.db.cron_lock.update_one({"_id": "default:b"}, {"$set": {"rev": rows[0].rev}})
        pairs = [(row, pause(row, now)) for row in rows]
        results = Claims(stage.connection).swap(pairs, now, together=True)
        assert results == [Swap.WON, Swap.UNKNOWN, Swap.WON]
        assert [job.paused for job in stage.client.jobs()] == [True, False, True]

    def test_the_commands(self, stage):
        stage.client.register("job", "shop.work", "1h", last_run_at=from_ms(stage.now() - 3 * HOUR))
        assert "move, by bob, until" in prose(run(stage, "pause job --reason move --until 2h"))
        assert "Pause move, by bob, until" in prose(run(stage, "status job"))
        assert "would pause 1 job" in prose(run(stage, "pause --prefix j --dry-run"))
        assert "nothing was changed" in prose(run(stage, "pause --prefix j", input="n\n", code=1))
        assert "Paused 1 job" in prose(run(stage, "pause --prefix j --reason unpaid", input="y\n"))
        assert "No pause has the reason 'mvoe'" in prose(run(stage, "resume job --reason mvoe", code=1))
        assert "stays paused. move, by bob" in prose(run(stage, "resume job --reason unpaid"))
        assert "either a NAME or --prefix" in prose(run(stage, "resume", code=2))
        assert "is resumed" in prose(run(stage, "resume job --reason move --catchup Latest"))
        assert [(send.status, send.tick_count) for send in serve(stage, "job")] == [
            ("skipped", 2),
            ("sent", 1),
        ]
        assert "resumed by bob, move, catchup latest" in prose(run(stage, "history job"))


class TestRequests:
    def test_each_requested_run_names_who_asked(self, stage, ann):
        stage.store_job("job")
        rerun, manual = ann.rerun("job", "2020-02-03 04:05"), ann.run_now("job")
        assert ann.backfill("job", "2021-01-01", "2022-01-01", dry_run=True) == 1
        assert ann.backfill("job", "2021-01-01", "2022-01-01") == 1
        serve(stage, "job")
        first, second, third = ann.history("job")
        assert (first.task_id, third.task_id) == (manual.task_id, rerun.task_id)
        assert (third.tick.isoformat(), second.tick.year) == ("2020-02-03T04:05:00+00:00", 2021)
        assert {(each.by, each.sent_at) for each in (first, second, third)} == {("ann", first.at)}

    def test_the_commands(self, stage):
        stage.store_job("job")
        listed = run(stage, "backfill job 2020-01-01 2022-01-01 --dry-run").stdout
        assert listed.splitlines() == ["2020-01-01 00:00:00+00:00", "2021-01-01 00:00:00+00:00"]
        assert "no requested run" in prose(run(stage, "cancel job"))
        assert "still to come" in prose(run(stage, "rerun job 2999-01-01", code=1))
        run(stage, "backfill job 2020-01-01 2022-01-01")
        run(stage, "rerun job 2020-06-01")
        assert "Dropped 3 requested runs" in prose(run(stage, "cancel job"))
        assert stage.client.job("job").pending == ()
        assert [(each.status, each.by) for each in stage.client.history("job")] == [("cancelled", "bob")]


def paged(read, size):
    entries = read(limit=size)
    while page := read(limit=size, before=entries[-1]):
        entries += page
    return entries


class TestHistory:
    @pytest.mark.parametrize("size", [1, 2, 3, 7])
    def test_pages_are_exact_among_equal_times_and_ticks(self, stage, size):
        stage.store_job("job")
        now = stage.now()
        for year in (2020, 2021, 2021, 2021, 2021, 2022):
            stage.client.rerun("job", f"{year}-01-01")
        serve(stage, "job", now)
        for time in (now - 1, now, now + 1):
            History(stage.connection).record_changes([("job", "paused", None)] * 3, time)
        whole = stage.client.history("job", 99)
        assert len(whole) == 15
        assert paged(lambda **page: stage.client.history("job", **page), size) == whole
        assert stage.client.history("job", before=from_ms(now)) == whole[-3:]

    def test_failures_of_all_jobs_come_from_an_index(self, stage):
        for name in ("a/1", "a/2", "b"):
            stage.store_job(name)
        stage.run("a/1", "error", error="boom")
        stage.end(stage.start(stage.send("a/1", "unconfirmed")))
        stage.send("b", "error", reason="refused")
        middle = from_ms(stage.now())
        stage.run("a/2", "lost")
        stage.send("a/2", "unconfirmed")
        stage.db.cron_run.insert_one({"job": "other:b", "at": stage.now(), "status": "error"})
        History(stage.connection).record_changes([("b", "paused", None)] * 100, stage.now())
        client, found = stage.client, stage.client.failures()
        expected = [("a/2", "unconfirmed"), ("a/2", "lost"), ("b", "error"), ("a/1", "error")]
        assert [(each.job, each.status) for each in found] == expected
        assert paged(client.failures, 1) == client.failures(since=timedelta(hours=1)) == found
        assert (client.failures("b"), client.failures(since=middle)) == (found[2:3], found[:2])
        assert client.history("a/1", failures_only=True) == found[3:]
        assert examined(stage, lambda: client.failures("a/", "1h", before=found[0])) < 10
        assert "a/1 error boom" in prose(run(stage, "failures --since 1h --prefix a/"))
        cursor = run(stage, "failures --limit 3").stdout.split()[-1]
        assert [
            each["job"] for each in document(run(stage, "failures --json --before", cursor))["failures"]
        ] == ["a/1"]
        assert len(document(run(stage, "history a/1 --failures --json"))["history"]) == 1


class TestUpcoming:
    def test_it_merges_the_jobs_that_will_run(self, stage):
        stage.node()
        start = stage.now() + HOUR

        def at(minutes):
            return iso(start + minutes * MINUTE)

        stage.store_job("stored", "10m", start_at=at(0), jitter="9m")
        stage.declare("declared", at(5))
        stage.declare("orphan", at(5), schedule_hash="gone")
        for name in ("paused", "resumes", "resumes late"):
            stage.store_job(name, at(7))
        stage.client.pause("paused")
        stage.client.pause("resumes", until=at(6))
        stage.client.pause("resumes late", until=at(8))
        stage.store_job("later", at(90))
        runs = stage.client.upcoming("2h")
        assert [each.job for each in runs if each.job != "stored"] == ["declared", "resumes"]
        assert [each.send_at for each in runs] == sorted(each.send_at for each in runs)
        ticks = [each.tick for each in runs if each.job == "stored"]
        assert len(ticks) >= 5
        assert ticks == stage.client.next_runs("stored", len(ticks))
        assert stage.client.upcoming(timedelta(hours=2), limit=3) == runs[:3]
        assert [
            each["job"] for each in document(run(stage, "upcoming 2h --prefix d --json"))["upcoming"]
        ] == ["declared"]
        assert "declared shop.work" in prose(run(stage, "upcoming 2h"))

    def test_it_reads_no_more_than_it_needs(self, stage):
        now = stage.now()
        jobs = ({"name": str(n), "task": "t", "schedule": iso(now + DAY - n * 1000)} for n in range(500))
        stage.client.register_many(jobs)
        assert [each.job for each in stage.client.upcoming("2d", limit=2)] == ["499", "498"]
        assert examined(stage, lambda: stage.client.upcoming("2d", limit=2)) < 110


class TestReset:
    def test_any_damaged_field_is_mended_or_the_job_can_be_registered_again(self, stage):
        stage.store_job("job", "1h", args=[7], overlap="skip", deadline="9h")
        stage.client.backfill("job", from_ms(stage.now() - 9 * HOUR), from_ms(stage.now() - HOUR))
        stage.run("job")
        stage.hold(stage.send("job"))
        stage.claim("job")
        stage.client.pause("job", reason="unpaid")
        locks, history = stage.db.cron_lock, stage.client.history("job")
        whole = locks.find_one()
        inner = ("def.task", "def.deadline", "pending.0.tick", "backlog.0.until", "ended.at", "pauses.0.at")
        mended = set()
        for field in (*whole.keys() - {"_id"}, *inner):
            locks.replace_one({}, whole)
            locks.update_one({}, {"$set": {field: {"a": 1}}})
            if stage.client.job("job").state != "invalid":
                continue
            if field in ("def", "def.task", "call"):
                with pytest.raises(InvalidJob, match="beyond repair"):
                    stage.client.reset("job")
                stage.client.reset("job", force=True)
                assert stage.store_job("job").state == "active"
                continue
            result, job = stage.client.reset("job"), stage.client.job("job")
            assert f"field {field.split('.')[0]}" in result.changes[0]
            assert (job.state, job.args, job.overlap, result.may_repeat_until) == (
                "paused",
                [7],
                "skip",
                None,
            ), field
            assert stage.client.reset("job").changes == ()
            mended.add(field)
        assert mended >= {"v", "ns", "rev", "source", "mark", "paused", "runCount", "lease", *inner[1:]}
        assert [each for each in stage.client.history("job", 99) if each.status != "reset"] == history

    def test_a_declared_job_is_left_for_its_nodes_to_define_again(self, stage):
        stage.declare("job")
        stage.db.cron_lock.update_one({}, {"$set": {"def.schedule": "junk"}})
        stage.client.reset("job")
        assert [each.name for each in Rows(stage.connection).poll(0, 9, waking_until=stage.now()).waking] == [
            "job"
        ]
        stage.declare("job", "1h")
        assert stage.client.job("job").schedule == stage.store_job("like", "1h").schedule

    def test_a_last_tick_in_the_future_is_repeated_only_after_a_warning(self, stage):
        stage.store_job("job", "1h")
        tick = serve(stage, "job", stage.now() + DAY)[-1].tick
        assert stage.client.reset("job", dry_run=True).may_repeat_until == from_ms(tick)
        assert "would go out again" in prose(run(stage, "reset job", input="n\n", code=1))
        assert to_ms(stage.client.job("job").next_run) == tick + HOUR
        assert "are sent again" in prose(run(stage, "reset job --yes"))
        job = stage.client.job("job")
        assert (to_ms(job.next_run) <= stage.now() + HOUR, job.last_sent_at) == (True, None)
        assert "nothing to reset" in prose(run(stage, "reset job"))

    def test_a_newer_format_and_an_unknown_name_are_refused(self, stage):
        stage.store_job("job")
        stage.db.cron_lock.update_one({}, {"$set": {"v": 99}})
        with pytest.raises(InvalidJob, match="upgrade"):
            stage.client.reset("job", force=True)
        with pytest.raises(JobNotFound):
            stage.client.reset("other")
