"""`@after`, `@delay`, `@manual` and `run_at_once`: their spelling, and what the planner makes of them."""

import pytest

from celery_mongobeat import InvalidJob, preview
from celery_mongobeat.control import pauses
from celery_mongobeat.control.registration import read_registration
from celery_mongobeat.downstream.fetching import MAX_RUNS_ON_ROW, after_look
from celery_mongobeat.jobs.declared import read_schedule
from celery_mongobeat.jobs.revising import revise
from celery_mongobeat.states import Catchup
from celery_mongobeat.ticks.plan import decide
from celery_mongobeat.ticks.rows import Lease, Row, UpstreamRun
from celery_mongobeat.ticks.takeover import PlanContext
from celery_mongobeat.ticks.triggered import WHEN_TRIGGERED

NOW, SECOND, LEASE_MS = 1_800_000_000_000, 1000, 60_000


def registered(schedule, **options):
    job = {"name": "job", "task": "shop.work", "schedule": schedule, **options}
    return read_registration(job, "UTC").apply(Row("job"), NOW)


def step(row, now, turns=()):
    """One claim, confirmed at once. Returns the row, and the status and the tick of each send."""
    context = PlanContext(
        now, "claim", now + 5000, "default", LEASE_MS, 10**9, guarded=True, pool_turns=turns
    )
    row = decide(row, context, max_sends=20).row
    return row._replace(pending=()), [(str(send.status), send.tick) for send in row.pending]


def ended(row, at):
    return row._replace(lease=None, reservation=None, last_ended_at=at)


def runs(count, first=1):
    return [UpstreamRun(f"run-{n}", n * SECOND, NOW + n) for n in range(first, first + count)]


@pytest.mark.parametrize(
    ("typed", "shown", "words"),
    [
        (" @After  a | b ", "@after a | b", "After each run of 'a | b' that ends well"),
        ("@DELAY 90 s", "@delay 1m30s", "At once, and then 1 minute and 30 seconds after each run has ended"),
        ("@delay 1h", "@delay 1h", "At once, and then 1 hour after each run has ended"),
        ("@Manual\n", "@manual", "Only when someone asks for a run"),
    ],
)
def test_a_preview_has_words_and_makes_up_no_time(typed, shown, words):
    found = preview(typed)
    assert (found.schedule, found.words, found.ticks, found.warnings) == (shown, words, [], [])
    assert registered(shown).format == 3


@pytest.mark.parametrize(
    ("schedule", "options", "cause"),
    [
        ("@after", {}, "give the name"),
        ("@after job", {}, "cannot run after itself"),
        ("@delay", {}, "as in '@delay 30s'"),
        ("@manual daily", {}, "nothing may follow"),
        (["@daily", "@manual"], {}, "cannot be in a list"),
        ("@daily | @after etl", {}, "cannot be in a list"),
        ("@delay 1m", {"exclude": ["weekends"]}, "no days to exclude"),
        ("@daily", {"run_at_once": "soon"}, "use true or false"),
        ("@daily", {"pool": "a b"}, "name a pool"),
    ],
)
def test_what_cannot_work_is_refused(schedule, options, cause):
    with pytest.raises(InvalidJob, match=cause):
        registered(schedule, **options)


def test_a_declared_job_is_invalid_without_the_guard_or_its_pool_or_in_a_circle():
    schedules = {"a": "@after b", "b": "@after a", "c": "@after a", "d": "@delay 1s", "m": "@manual"}
    entries = {name: {"task": "t", "schedule": schedule} for name, schedule in schedules.items()}
    entries["p"] = {"task": "t", "schedule": "1h", "pool": "CRN", "run_at_once": True}

    def errors(**options):
        return {
            name: job.error for name, job in read_schedule(entries, "UTC", **options).items() if job.error
        }

    assert sorted(errors(guarded=False)) == ["a", "b", "c", "d", "p"]
    assert all("install(app)" in error for error in errors(guarded=False).values())
    found = errors(guarded=True, pools={"crm": 1})
    assert sorted(found) == ["a", "b", "p"]
    assert "circle ('a' after 'b' after 'a')" in found["a"]
    assert "did you mean 'crm'" in found["p"]


@pytest.mark.parametrize(("given", "kept"), [({}, Catchup.ALL), ({"catchup": "latest"}, Catchup.LATEST)])
def test_after_catches_up_with_all_unless_told_otherwise(given, kept):
    definition = registered("@after etl", **given).definition
    assert definition.catchup == kept
    assert revise("job", definition, {"description": "new"}, "UTC")[0].catchup == kept


def test_a_manual_job_never_ticks_and_is_not_finished():
    row, sends = step(registered("@manual", max_runs=1), NOW + 10**9)
    assert (sends, row.due_at) == ([], WHEN_TRIGGERED)


@pytest.mark.parametrize("schedule", ["@yearly", "@manual", "@delay 1h"])
def test_run_at_once_adds_one_run_and_none_when_the_job_is_given_again(schedule):
    job = {"name": "job", "task": "t", "schedule": schedule, "run_at_once": True, "replace": True}
    row, sends = step(read_registration(job, "UTC").apply(Row("job"), NOW), NOW + 5)
    assert [status for status, _ in sends] == ["send"]
    row = read_registration(job | {"description": "new"}, "UTC").apply(ended(row, NOW + 9), NOW + 10)
    assert step(row, NOW + 20)[1] == []


class TestDelay:
    def test_it_counts_from_the_end_of_each_run(self):
        row, sends = step(registered("@delay 30s"), NOW + 5)
        assert (sends, row.due_at, row.waits_for_lease) == ([("send", NOW + 1)], WHEN_TRIGGERED, True)
        running = row._replace(reservation=None, lease=Lease("holder", "run", NOW + 200 * SECOND, NOW))
        assert step(running, NOW + 100 * SECOND)[1] == []
        row, sends = step(ended(running, NOW + 100 * SECOND), NOW + 101 * SECOND)
        assert (sends, row.due_at, row.wake_at) == ([], NOW + 130 * SECOND, NOW + 130 * SECOND)
        assert step(row, NOW + 130 * SECOND)[1] == [("send", NOW + 130 * SECOND)]

    def test_a_lost_message_does_not_end_the_series(self):
        row, _ = step(registered("@delay 30s"), NOW + 5)
        assert row.wake_at == NOW + 5 + LEASE_MS
        row, _ = step(row, row.wake_at)
        assert step(row, row.wake_at)[1] == [("send", NOW + 5 + LEASE_MS + 30 * SECOND)]

    def test_a_tick_that_could_not_be_sent_is_not_repeated_at_once(self):
        row, _ = step(registered("@delay 30s"), NOW + 5)
        row, sends = step(row._replace(reservation=None), NOW + 10)
        assert (sends, row.due_at) == ([], NOW + 5 + 30 * SECOND)

    def test_a_pause_holds_it_and_does_not_start_the_delay_again(self):
        row = pauses.pause(ended(step(registered("@delay 30s"), NOW + 5)[0], NOW + SECOND), NOW + 2 * SECOND)
        assert step(row, NOW + 99 * SECOND)[1] == []
        assert pauses.resume(row, NOW + 20 * SECOND).due_at == NOW + 31 * SECOND
        assert len(step(pauses.resume(row, NOW + 99 * SECOND), NOW + 100 * SECOND)[1]) == 1

    def test_max_runs_ends_it(self):
        row, _ = step(registered("@delay 1s", max_runs=1), NOW + 5)
        assert (row.due_at, step(ended(row, NOW + 9), NOW + 99 * SECOND)[1]) == (None, [])


class TestAfter:
    def fetch(self, row, waiting, now=NOW + 100):
        return after_look(row, None, waiting, now)

    def test_each_upstream_run_gives_one_run_for_its_tick_however_often_it_is_fetched(self):
        rerun = UpstreamRun("rerun", SECOND, NOW + 3)
        row, sends = step(self.fetch(registered("@after etl"), [*runs(2), rerun]), NOW + 200)
        assert sends == [("send", SECOND), ("send", 2 * SECOND), ("send", SECOND)]
        assert step(self.fetch(row, [*runs(2), rerun]), NOW + 300)[1] == []

    def test_a_row_takes_no_more_than_it_has_room_for_and_asks_for_the_rest(self):
        row = self.fetch(registered("@after etl"), runs(MAX_RUNS_ON_ROW + 2))
        row, sends = step(row, NOW + 200)
        assert (len(sends), row.upstream.look_at) == (MAX_RUNS_ON_ROW, NOW + 200)
        assert len(step(self.fetch(row, runs(MAX_RUNS_ON_ROW + 2)), NOW + 300)[1]) == 2

    @pytest.mark.parametrize(
        ("options", "later_ms", "statuses"),
        [
            ({"catchup": "latest"}, 200, ["missed", "missed", "send"]),
            ({"deadline": "1s"}, 200, ["send"] * 3),
            ({"deadline": "1s"}, 2000, ["missed"] * 3),
            ({"max_runs": 2}, 200, ["send"] * 2),
            ({"overlap": "skip"}, 200, ["send"]),
            ({"start_at": "1970-01-01T00:00:03Z"}, 200, ["send"]),
        ],
    )
    def test_job_options_hold(self, options, later_ms, statuses):
        _, sends = step(self.fetch(registered("@after etl", **options), runs(3)), NOW + later_ms)
        assert [status for status, _ in sends] == statuses

    def test_under_skip_a_backlog_waits_its_turn_and_a_run_that_comes_alone_is_skipped(self):
        row, _ = step(self.fetch(registered("@after etl", overlap="skip"), runs(2)), NOW + 200)
        row, sends = step(self.fetch(row, [], NOW + 250), NOW + 300)
        assert sends == []
        row, sends = step(ended(row, NOW + 400), NOW + 500)
        assert sends == [("send", 2 * SECOND)]
        assert step(self.fetch(row, runs(1, first=3)), NOW + 600)[1] == [("skipped", 3 * SECOND)]

    @pytest.mark.parametrize(
        ("catchup", "statuses"),
        [(None, ["skipped"] * 2), (Catchup.LATEST, ["skipped", "send"]), (Catchup.ALL, ["send"] * 2)],
    )
    def test_the_runs_of_a_pause_wait_for_the_resume(self, catchup, statuses):
        row = self.fetch(pauses.pause(registered("@after etl"), NOW), runs(2))
        assert (step(row, NOW + 200)[1], row.upstream.fetched) == ([], ())
        row = pauses.resume(row, NOW + 300, catchup=catchup)
        assert row.upstream.look_at <= NOW + 300
        assert [status for status, _ in step(self.fetch(row, runs(2), NOW + 400), NOW + 500)[1]] == statuses


class TestPoolLine:
    def test_a_tick_waits_off_the_index_and_keeps_its_place_when_a_newer_one_comes(self):
        row, sends = step(registered("1s", pool="crm"), NOW + SECOND)
        assert (sends, row.pool_wait.since, row.wake_at) == ([], NOW + SECOND, None)
        row, sends = step(row, NOW + 3 * SECOND)
        assert (sends, row.pool_wait.since) == ([("missed", NOW + 2 * SECOND)], NOW + SECOND)
        row, sends = step(row, NOW + 3 * SECOND, turns={"job"})
        assert (sends, row.pool_wait, row.wake_at) == ([("send", NOW + 3 * SECOND)], None, NOW + 4 * SECOND)

    def test_a_backlog_gets_one_send_for_each_turn_and_goes_to_the_back(self):
        row, _ = step(registered("1s", pool="crm", catchup="all"), NOW + SECOND)
        row, sends = step(row, NOW + 3 * SECOND, turns={"job"})
        assert (sends, row.pool_wait.since) == ([("send", NOW + SECOND)], NOW + 3 * SECOND)

    def test_a_deadline_ends_the_wait(self):
        row, _ = step(registered("1h", pool="crm", deadline="10s"), NOW + 3600 * SECOND)
        row, sends = step(row, row.wake_at)
        assert (sends, row.pool_wait) == ([("missed", NOW + 3600 * SECOND)], None)
        assert "slot of the pool 'crm'" in row.miss.reason
