"""A control changes what it was meant to, and nothing else: pauses and backfills."""

import pytest

from celery_mongobeat import InvalidJob
from celery_mongobeat.beat.deploys import moves
from celery_mongobeat.control.overrides import override
from celery_mongobeat.control.pauses import (
    lift_ended,
    lifted_by_name,
    lifted_in_bulk,
    pause,
    resume,
    with_reason,
)
from celery_mongobeat.control.requests import (
    backfill,
    cancel,
    requested_runs,
    rerun,
    ticks_of,
    ticks_on_their_way,
)
from celery_mongobeat.nodes.declarations import Move
from celery_mongobeat.states import FAILURE_PAUSE, Catchup, Trigger
from celery_mongobeat.ticks.queued import WINDOW, RunProgress
from celery_mongobeat.ticks.rows import MAX_REQUEST_SPANS, Row
from celery_mongobeat.ticks.spans import Span
from tests.planning import DAY, MINUTE, SECOND, T, confirmed, declare, job, look, running, sends


def kinds(row):
    return [(each.reason, each.is_bulk) for each in row.pauses]


class TestResume:
    @pytest.fixture
    def row(self):
        row = job()
        for reason in (None, "legal hold", FAILURE_PAUSE):
            row = pause(row, T, reason=reason)
        return pause(row, T, in_bulk=True)

    def test_by_name_it_leaves_the_pauses_that_someone_gave_a_reason(self, row):
        assert kinds(resume(row, T, lifts=lifted_by_name)) == [("legal hold", False)]

    def test_in_bulk_it_lifts_only_what_was_paused_in_bulk(self, row):
        assert resume(row, T, lifts=lifted_in_bulk).pauses == row.pauses[:3]

    @pytest.mark.parametrize("in_bulk", [False, True])
    @pytest.mark.parametrize(
        "first", [job()._replace(paused=True), pause(job(), T), pause(job(), T, in_bulk=True)]
    )
    def test_a_pause_without_a_reason_gives_no_other_an_end(self, first, in_bulk):
        assert lift_ended(pause(first, T, until=T + 5, in_bulk=in_bulk), T + DAY).paused

    def test_a_pause_without_a_reason_may_last_longer_than_one_before_it(self):
        row = pause(job(), T, until=T + 9)
        assert [pause(row, T, until=end).pauses[0].until for end in (T + 5, T + 20, None)] == [
            T + 9,
            T + 20,
            None,
        ]


def test_a_rename_keeps_both_kinds_of_pause_every_gap_of_a_backfill_and_the_override():
    row = override(pause(pause(declare(Row("job"), "1s", T), T), T, in_bulk=True), {"alert_after": 2}, T)
    row = backfill(row, T - 200 * SECOND, T, "r", T, without=range(T - DAY, T, 2 * SECOND))
    move = Move("new", T)
    moved = moves.arrived(Row("new"), moves.left(row, move), move, T)
    assert (moved.pauses, requested_runs(moved), moved.override) == (row.pauses, 100, row.override)


class TestJitter:
    ROW = job("1m", jitter="50m")
    DELAY = ROW.definition.jitter_delay_ms("job")

    def outcomes(self, row, now):
        """Of the ticks up to T + 6m, with a node that looks whenever one is due."""
        found = []
        for minute in range(1, 7):
            row = look(row, max(now, T + minute * MINUTE + self.DELAY))
            found += sends(row)
            row = confirmed(row)
        return found

    @pytest.mark.parametrize("end", ["resume", "until", "stacked"])
    def test_a_tick_from_before_a_pause_whose_send_is_due_after_it_is_sent(self, end):
        assert self.DELAY > 6 * MINUTE
        now = T + 4 * MINUTE + 1
        row = pause(self.ROW, T + 2 * MINUTE + 1, reason="a", until=now if end == "until" else None)
        if end == "stacked":
            row = resume(pause(row, T + 3 * MINUTE + 1, reason="b"), now, lifts=with_reason("a"))
        row = lift_ended(row, now) if end == "until" else resume(row, now)
        sent = [("send", minute * MINUTE, 1) for minute in (1, 2, 5, 6)]
        assert self.outcomes(row, now) == [("skipped", 4 * MINUTE, 2), *sent]

    def test_one_whose_send_was_due_during_it_is_skipped(self):
        now = T + MINUTE + self.DELAY + 1
        row = resume(pause(self.ROW, T + 2 * MINUTE + 1), now)
        skipped, sent = self.outcomes(row, now)
        assert (skipped[0], skipped[2], sent) == ("skipped", self.DELAY // MINUTE, ("send", 2 * MINUTE, 1))

    def test_catching_up_the_latest_does_not_cost_it(self):
        now = T + 3 * MINUTE + 1
        row = resume(pause(self.ROW, T + MINUTE + 1), now, catchup=Catchup.LATEST)
        sent = sorted(tick // MINUTE for status, tick, _ in self.outcomes(row, now) if status == "send")
        assert sent == [1, 3, 4, 5, 6]


class TestBackfill:
    def test_it_requests_the_ticks_between_those_that_it_passes_over(self):
        good = [T - 9 * MINUTE, T - 6 * MINUTE, T - 5 * MINUTE, T - 90 * SECOND, T + MINUTE]
        row = backfill(job("1m"), T - 9 * MINUTE, T, "r", T, without=good)
        assert [(T - tick) // MINUTE for tick in ticks_of(row.requests)] == [8, 7, 4, 3, 2, 1]
        assert (len(row.requests), row.format) == (2, 1)

    def test_many_gaps_are_one_request_and_too_many_are_refused(self):
        row = backfill(job(), T - 200 * SECOND, T, "r", T, without=range(T - DAY, T, 2 * SECOND))
        assert requested_runs(rerun(row, T, "other", T)) == 101
        with pytest.raises(InvalidJob, match="gaps between good runs"):
            backfill(
                job(), T - DAY, T, "r", T, without=range(T - 4 * MAX_REQUEST_SPANS * SECOND, T, 2 * SECOND)
            )

    @pytest.mark.parametrize(("catchup", "owed"), [("latest", []), ("all", [1, 2])])
    def test_ticks_that_the_nodes_will_send_anyway_count_as_under_way(self, catchup, owed):
        row = look(backfill(job("1m", catchup=catchup), T - 2 * MINUTE, T, "r", T), T, max_sends=1)
        ticks = ticks_on_their_way(row, Span(Trigger.BACKFILL, T - DAY, T + 2 * MINUTE), T + 2 * MINUTE)
        assert sorted((tick - T) // MINUTE for tick in ticks) == [-2, -1, *owed]

    def test_with_the_guard_a_run_goes_out_for_each_that_starts(self):
        row = look(backfill(job("@yearly"), T - 9000 * DAY, T, "r", T), T, guarded=True)
        assert len(row.pending) == WINDOW
        row = look(confirmed(row), T + SECOND, guarded=True)
        assert (row.pending, row.wake_at) == ((), T + 1500)
        started = RunProgress({run.run_id for run in row.queued_runs[:2]})
        assert len(look(row, T + 2 * SECOND, guarded=True, run_progress=started).pending) == 2

    def test_messages_that_were_lost_do_not_block_it_for_ever(self):
        row = confirmed(look(backfill(job("@yearly"), T - 9000 * DAY, T, "r", T), T, guarded=True))
        row = look(row, T + 6 * MINUTE, guarded=True)
        assert len(row.pending) == 1
        started = RunProgress({row.queued_runs[-1].run_id})
        assert len(look(confirmed(row), T + 7 * MINUTE, guarded=True, run_progress=started).pending) == WINDOW

    def test_workers_without_the_guard_get_all_of_it(self):
        row = confirmed(look(backfill(job("@yearly"), T - 7000 * DAY, T, "r", T), T, guarded=True))
        facts = {"guarded": True, "run_progress": RunProgress(unmarked_jobs={"job"})}
        row = look(row, T + 1, **facts)
        assert (len(row.pending), row.requests) == (20 - WINDOW, ())
        assert look(confirmed(row), T + 2, **facts).queued_runs == ()

    def test_cancelled_catch_up_runs_do_not_count_towards_max_runs(self):
        now = T + 9 * MINUTE
        row = look(resume(pause(job("1m", max_runs=5), T), now, catchup=Catchup.ALL), now, max_sends=2)
        row = cancel(backfill(row, T - 9 * MINUTE, T, "uncounted", now), now)
        assert (row.runs_left, row.due_at) == (3, T + 10 * MINUTE)


@pytest.mark.parametrize(
    "options", [{"overlap": "skip"}, {"overlap": "wait"}, {"overlap": "skip", "deadline": 5}]
)
class TestLiveTicksBehindABackfill:
    def story(self, options, run_seconds):
        """A rerun takes 35 s. Returns what becomes of the ticks of the first five minutes."""
        row = look(rerun(job("10s", **options), T - DAY, "r", T), T)
        row, found = running(row, T + 35 * SECOND, row.reservation.run_id), []
        for now in range(T, T + 5 * MINUTE + 1, SECOND):
            row = look(row, now)
            found += sends(row)
            row = (
                running(row, now + run_seconds * SECOND, row.reservation.run_id)
                if row.reservation
                else confirmed(row)
            )
        return found

    def test_each_is_sent_in_turn(self, options):
        assert self.story(options, 3) == [("send", n * 10 * SECOND, 1) for n in range(1, 31)]

    def test_a_job_that_cannot_catch_up_goes_back_to_its_policy(self, options):
        found = self.story(options, 15)
        assert found[:3] == [("send", n * 10 * SECOND, 1) for n in (1, 2, 3)]
        assert max(tick for status, tick, _ in found if status == "send") >= 270 * SECOND
