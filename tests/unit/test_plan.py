"""What a node decides about one row."""

import pytest

from celery_mongobeat import InvalidJob, JobExists
from celery_mongobeat.control.pauses import pause, resume
from celery_mongobeat.control.release import release
from celery_mongobeat.control.removal import unregistered
from celery_mongobeat.control.requests import backfill, requested_runs, rerun, run_now
from celery_mongobeat.schedules import iso
from celery_mongobeat.ticks.causes import Outage
from celery_mongobeat.ticks.plan import MAX_CATCHUP, decide
from celery_mongobeat.ticks.rows import MAX_BACKLOG, MAX_PENDING, Row
from celery_mongobeat.ticks.sends import MAX_TRIES, run_id
from celery_mongobeat.ticks.spans import Span
from celery_mongobeat.ticks.takeover import wind_up
from celery_mongobeat.timing import OWNERSHIP_MS
from tests.planning import (
    DAY,
    MINUTE,
    SECOND,
    T,
    confirmed,
    context,
    declare,
    job,
    look,
    register,
    running,
    sends,
)


def test_a_tick_is_claimed_at_its_time_and_not_before():
    row = job()
    assert decide(row, context(T + 999), max_sends=1) == (row, T + SECOND)
    assert sends(look(row, T + SECOND)) == [("send", SECOND, 1)]


def test_a_slow_node_finds_nothing_to_claim_once_the_tick_is_sent():
    row = confirmed(look(job(), T + SECOND))
    for now in (T - DAY, T + SECOND, T + 1999):
        assert look(row, now, claim="slow").pending == ()
        assert look(row, now, claim="slow").watermark == T + SECOND


def test_a_late_claim_does_not_shift_an_interval():
    row = look(job(10, now=T + 7), T + 13_500)
    assert sends(row) == [("send", 10_007, 1)]
    assert row.due_at == T + 20_007


def test_a_month_of_ticks_is_one_record_and_one_send():
    row = look(job("100ms"), T + 30 * DAY + 50)
    assert sends(row) == [("missed", 30 * DAY - 100, 30 * DAY // 100 - 1), ("send", 30 * DAY, 1)]


def test_catchup_all_sends_the_newest_thousand_oldest_first():
    now, row, sent, missed = T + 5000 * SECOND, job(catchup="all"), [], []
    while (row := look(row, now)).pending:
        assert len(row.pending) <= MAX_PENDING
        sent += [tick for status, tick, _ in sends(row) if status == "send"]
        missed += [count for status, _, count in sends(row) if status == "missed"]
        row = confirmed(row)
    assert sent == list(range(4001 * SECOND, 5001 * SECOND, SECOND))
    assert missed == [5000 - MAX_CATCHUP]


def test_a_backlog_does_not_overtake_the_sends_of_another_node():
    row = look(job(catchup="all"), T + 10 * SECOND, max_sends=2)
    assert look(row, T + 10 * SECOND, claim="other").pending == row.pending


@pytest.mark.parametrize("earlier", ["under way", "in doubt", "given back"])
def test_under_catchup_all_no_tick_overtakes_one_that_is_unfinished(earlier):
    row = look(job("3s", catchup="all"), T + 3 * SECOND, claim="other")
    now = T + 6 * SECOND if earlier != "in doubt" else T + 8500
    if earlier == "given back":
        row = row._replace(pending=(row.pending[0]._replace(tries=5).unanswered("timeout", now),))
    decision = decide(row, context(now, guarded=True, trusts_silence=False), max_sends=9)
    assert decision.row.pending == row.pending
    assert now < decision.look_again_at <= now + SECOND
    row = look(row, T + 16 * SECOND, guarded=True)
    assert [(send.tick - T, send.owner) for send in row.pending] == [(n * 3000, "mine") for n in range(1, 6)]


def test_under_catchup_all_a_repeat_does_not_overtake_an_earlier_repeat():
    row = look(job(catchup="all"), T + 2 * SECOND, claim="other")
    first, second = row.pending
    row = row._replace(pending=(first.unanswered("timeout", T + 2100), second.given_back(T + 2100)))
    assert look(row, T + 2100, guarded=True).pending == row.pending


@pytest.mark.parametrize("schedule", ["1s", 7, "* * * * *", "0 9 * * mon-fri"])
def test_a_last_run_in_1970_is_counted_over_the_decades_only_once(schedule, monkeypatch):
    row, reaches, count_to = job(schedule, last_run=0, catchup="all"), [], Span.count_to

    def counted(span, limit):
        reaches.append(limit - span.after)
        return count_to(span, limit)

    monkeypatch.setattr(Span, "count_to", counted)
    missed, first, *_ = look(row, T + 1).pending
    assert len(reaches) < 50
    assert sum(reach > 20 * 365 * DAY for reach in reaches) == 1
    ticks = row.definition.parsed_schedule
    assert ticks.count(missed.tick, T + 1, 0) == MAX_CATCHUP
    assert (missed.status, first.tick) == ("missed", ticks.after(missed.tick, 0))


@pytest.mark.parametrize(("late", "status"), [(5 * SECOND, "send"), (5 * SECOND + 1, "missed")])
def test_a_deadline_is_counted_from_after_the_jitter(late, status):
    row = job("1h", deadline="5s", jitter="10m")
    offset = row.definition.jitter_delay_ms("job")
    assert 0 < offset < 10 * MINUTE
    assert look(row, T + 60 * MINUTE + offset - 1).pending == ()
    assert sends(look(row, T + 60 * MINUTE + offset + late)) == [(status, 60 * MINUTE, 1)]


@pytest.mark.parametrize(("schedule", "status"), [("* * * * *", "missed"), ("1m", "send")])
def test_celerys_starting_deadline_is_for_cron_alone(schedule, status):
    row = look(job(schedule), T + MINUTE + 30 * SECOND, cron_deadline_ms=10 * SECOND)
    assert sends(row) == [(status, MINUTE, 1)]


def test_there_are_no_ticks_outside_start_and_end():
    row = look(job(catchup="all", start_at=iso(T + 3 * SECOND), end_at=iso(T + 5 * SECOND)), T + MINUTE)
    assert sends(row) == [("send", n * SECOND, 1) for n in (3, 4, 5)]
    assert (row.due_at, row.wake_at) == (None, None)


def test_a_one_off_job_is_sent_once():
    row = look(job(iso(T + MINUTE)), T + DAY)
    assert sends(row) == [("send", MINUTE, 1)]
    assert look(confirmed(row), T + 2 * DAY).pending == ()


def test_a_one_off_time_in_the_past_is_recorded_as_missed():
    for row in (job(iso(T - MINUTE)), register(job("1h"), iso(T - MINUTE), T + 5)):
        assert sends(row) == [("missed", -MINUTE, 1)]
        assert "had passed" in row.pending[0].reason


def test_a_one_off_job_that_ran_is_not_missed_when_it_is_registered_again():
    ran = confirmed(look(job(iso(T + SECOND)), T + SECOND))
    assert register(unregistered(ran, T + MINUTE), iso(T + SECOND), T + DAY).pending == ()
    assert job(iso(T - SECOND), last_run=T - SECOND).pending == ()


def test_without_room_a_tick_stays_owed():
    row = look(job(), T + SECOND, max_sends=0)
    assert (row.pending, row.watermark, row.wake_at) == ((), T, T + SECOND)


class TestTakeover:
    claimed = look(job("1h"), T + 60 * MINUTE, claim="dead")
    expiry = T + 60 * MINUTE + OWNERSHIP_MS

    def test_a_send_is_left_to_its_owner(self):
        assert look(self.claimed, self.expiry - 1, guarded=True) == self.claimed

    def test_nothing_is_taken_just_after_an_outage(self):
        assert look(self.claimed, self.expiry, guarded=True, trusts_silence=False) == self.claimed

    @pytest.mark.parametrize(("guarded", "status"), [(True, "send"), (False, "unconfirmed")])
    def test_a_send_is_repeated_only_with_the_guard(self, guarded, status):
        (send,) = look(self.claimed, self.expiry, guarded=guarded).pending
        assert (send.status, send.owner, send.id) == (status, "mine", self.claimed.pending[0].id)

    def test_a_node_may_send_what_it_claimed_without_an_answer(self):
        (send,) = look(self.claimed, self.expiry - 1, unanswered_claims={"dead"}).pending
        assert (send.status, send.owner, send.tries) == ("send", "mine", 0)

    def test_a_send_that_history_knows_is_not_repeated(self):
        run = run_id("default", "job", self.claimed.pending[0].id)
        assert look(self.claimed, self.expiry, guarded=True, delivered_runs={run}).pending[0].status == "sent"

    @pytest.mark.parametrize("stop", [pause, unregistered])
    def test_a_send_is_not_repeated_after_pause_or_unregister(self, stop):
        row = stop(self.claimed, self.expiry - 1)
        assert look(row, self.expiry, guarded=True).pending[0].status == "unconfirmed"

    @pytest.mark.parametrize(("tries", "status"), [(0, "missed"), (1, "unconfirmed")])
    def test_a_send_is_missed_only_if_no_publish_began(self, tries, status):
        row = look(job("1h", deadline=10), T + 60 * MINUTE)
        given_back = row._replace(pending=(row.pending[0]._replace(owner=None, tries=tries),))
        assert look(given_back, T + 61 * MINUTE).pending[0].status == status

    def test_a_send_that_kills_every_node_is_given_up(self):
        row = self.claimed
        for n in range(MAX_TRIES + 1):
            assert row.pending[0].status == "send"
            row = look(row, self.expiry + n * OWNERSHIP_MS, claim=str(n), guarded=True)
        assert row.pending[0].status == "unconfirmed"

    @pytest.mark.parametrize(
        ("answers", "status"),
        [
            (["unanswered"] * 10, "unconfirmed"),
            (["refused"] * 10, "error"),
            (["unanswered"] + ["refused"] * 9, "unconfirmed"),
        ],
    )
    def test_ten_failed_publishes_are_an_error_only_if_the_broker_refused_each(self, answers, status):
        row, now = self.claimed, self.expiry
        for answer in answers:
            (send,) = row.pending
            assert send.is_pending
            send = getattr(send, answer)("the broker's words", now)
            now = send.free_at
            row = look(row._replace(pending=(send,)), now, guarded=True)
        assert row.pending[0].status == status
        assert "the broker's words" in row.pending[0].reason

    def test_a_node_without_the_job_waits_for_one_that_has_it(self):
        assert wind_up(self.claimed, context(self.expiry, guarded=True)) == self.claimed
        served = context(self.expiry + DAY, guarded=True, has_sender=lambda row: True)
        assert wind_up(self.claimed, served) == self.claimed
        assert (
            wind_up(self.claimed, context(self.expiry + DAY, guarded=True)).pending[0].status == "unconfirmed"
        )


class TestOverlap:
    def test_skip_counts_a_queued_run(self):
        row = confirmed(look(job(overlap="skip"), T + SECOND))
        assert sends(look(row, T + 2 * SECOND)) == [("skipped", 2 * SECOND, 1)]

    def test_a_queued_run_loses_its_place_after_the_lease_length(self):
        row = confirmed(look(job("5s", overlap="skip", lease_seconds=5), T + 5 * SECOND))
        assert sends(look(row, T + 10 * SECOND)) == [("send", 10 * SECOND, 1)]

    def test_wait_keeps_the_tick_until_the_lease_is_free(self):
        row = look(running(job("1m", overlap="wait"), T + 70 * SECOND), T + MINUTE)
        assert (row.pending, row.waits_for_lease, row.wake_at) == ((), True, T + 70 * SECOND)
        assert sends(look(row, T + 70 * SECOND)) == [("send", MINUTE, 1)]

    def test_replace_aborts_the_holder_and_sends_when_it_has_gone(self):
        row = look(running(job("1m", overlap="replace"), T + DAY), T + MINUTE)
        assert (row.pending, row.revoked_holder) == ((), "holder")
        assert sends(look(row._replace(lease=None), T + 61 * SECOND)) == [("send", MINUTE, 1)]

    def test_replace_aborts_nothing_while_the_successor_cannot_be_sent(self):
        row = look(running(declare(Row("job"), "1m", T, overlap="replace"), T + DAY), T + MINUTE, max_sends=0)
        assert (row.revoked_holder, row.replaced_before, row.pending) == (None, 0, ())
        assert look(row, T + 61 * SECOND).revoked_holder == "holder"

    def test_a_forced_release_wakes_a_declared_job_that_waits(self):
        row = look(running(declare(Row("job"), "1h", T, overlap="wait"), T + DAY), T + 60 * MINUTE)
        assert row.wake_at == T + 120 * MINUTE
        row = release(row, T + 61 * MINUTE, force=True)
        assert row.wake_at == T + 61 * MINUTE
        assert sends(look(row, row.wake_at)) == [("send", 60 * MINUTE, 1)]

    @pytest.mark.parametrize("catchup", ["latest", "all"])
    @pytest.mark.parametrize("has_started", [False, True])
    def test_a_live_tick_waits_for_a_backfills_run_and_then_goes_first(self, catchup, has_started):
        row = job("1m", overlap="skip", catchup=catchup)
        row = confirmed(look(backfill(row, T - 3 * MINUTE, T, "r", T), T + 50 * SECOND))
        if has_started:
            row = running(row, T + DAY, row.reservation.run_id)
        row = look(row, T + MINUTE)
        assert (row.pending, row.waits_for_lease) == ((), True)
        row = look(row._replace(lease=None, reservation=None), T + 65 * SECOND)
        assert [(send.trigger, send.tick) for send in row.pending] == [("schedule", T + MINUTE)]
        # The policy still holds between two live ticks, and the backfill is still there.
        row = look(running(row, T + DAY, row.reservation.run_id), T + 2 * MINUTE)
        assert (sends(row), requested_runs(row)) == ([("skipped", 2 * MINUTE, 1)], 2)

    def test_a_live_tick_behind_a_long_queued_rerun_is_not_skipped_by_the_worker(self):
        row = rerun(job("1m", overlap="skip", lease_seconds=5), T - 7, "r", T)
        (send,) = look(confirmed(look(row, T)), T + MINUTE).pending
        assert (send.status, send.trigger, send.overlap) == ("send", "schedule", "wait")

    def test_allow_ignores_the_lease(self):
        assert sends(look(running(job(), T + DAY), T + SECOND)) == [("send", SECOND, 1)]

    @pytest.mark.parametrize("overlap", ["skip", "wait", "replace"])
    def test_a_backlog_goes_one_at_a_time_and_is_never_skipped(self, overlap):
        row, seen = job(overlap=overlap, catchup="all"), []
        while (row := look(row, T + 3 * SECOND)).pending:
            seen.append(sends(row))
            row = confirmed(row)._replace(reservation=None)
        assert seen == [[("send", n * SECOND, 1)] for n in (1, 2, 3)]

    def test_ticks_that_no_node_could_send_are_not_skipped(self):
        row = job(overlap="skip", catchup="all")
        for n in range(1, 41):
            row = look(row, T + n * SECOND, max_sends=0)
        assert (row.pending, row.backlog[0].count_to(T + DAY)) == ((), 40)

    def test_a_tick_that_meets_a_run_of_the_backlog_is_skipped(self):
        row = confirmed(look(job(overlap="skip", catchup="all"), T + 3 * SECOND))
        assert sends(look(row, T + 4 * SECOND)) == [("skipped", 4 * SECOND, 1)]


class TestEdits:
    def test_the_same_definition_changes_nothing(self):
        row = job(call='[[],{"a":1,"b":2},{}]')
        assert register(row, "1s", T + DAY, replace=False, call='[[],{"b":2,"a":1},{}]') is row

    @pytest.mark.parametrize("change", [{"schedule": "2s"}, {"call": "[[1],{},{}]"}, {"jitter": 1}])
    def test_another_definition_needs_replace(self, change):
        with pytest.raises(JobExists):
            register(job(), **{"schedule": "1s", **change}, now=T, replace=False)

    def test_a_declared_name_cannot_be_stored(self):
        with pytest.raises(JobExists, match="declared"):
            register(declare(Row("job"), "1s", T), "1s", T)

    def test_a_change_keeps_owed_ticks_and_makes_none_in_the_past(self):
        row = register(job("1m", catchup="all"), "10s", T + 125 * SECOND, catchup="all")
        assert [tick // SECOND for _, tick, _ in sends(look(row, T + 135 * SECOND))] == [60, 120, 130]

    def test_only_a_change_of_schedule_moves_an_interval(self):
        assert register(job(60), 60, T + 7, jitter=0, deadline=5, timezone="Asia/Tokyo").due_at == T + MINUTE
        assert register(job(60), 30, T + 7).due_at == T + 30_007

    def test_a_declared_interval_that_keeps_changing_counts_from_its_first_appearance(self):
        row = declare(Row("job"), 60, T)
        for n in range(1, 6):
            row = look(declare(row, 60 + n, T + n * 10 * SECOND), T + n * 10 * SECOND)
        assert (row.pending, row.due_at) == ((), T + 65 * SECOND)

    @pytest.mark.parametrize(("seconds", "owed", "due"), [(90, [], 150), (20, [("send", 100_000, 1)], 120)])
    def test_a_declared_jobs_changed_interval_counts_from_its_last_tick(self, seconds, owed, due):
        row = confirmed(look(declare(Row("job"), 60, T), T + MINUTE))
        row = look(declare(row, seconds, T + 105 * SECOND), T + 105 * SECOND)
        assert (sends(row), row.due_at) == (owed, T + due * SECOND)

    @pytest.mark.parametrize("schedule", [60, "1m", "* * * * *"])
    def test_a_last_run_in_the_future_waits(self, schedule):
        for row in (job(schedule, last_run=T + DAY), declare(Row("job"), schedule, T, last_run=T + DAY)):
            assert look(row, T + DAY + 59 * SECOND).pending == ()
            assert sends(look(row, T + DAY + MINUTE)) == [("send", DAY + MINUTE, 1)]

    def test_unregistering_a_job_accounts_for_what_it_owed(self):
        assert sends(unregistered(job(), T + 3500)) == [("skipped", 3 * SECOND, 3)]

    def test_a_name_registered_again_repeats_no_tick(self):
        gone = unregistered(confirmed(look(job(), T + 9 * SECOND)), T + 9001)
        again = register(gone, "1s", T + 9002, last_run=T)
        assert look(again, T + 9999).pending == ()

    def test_a_row_stays_bounded_when_it_is_edited_with_no_node_live(self):
        row = job()
        for n in range(1, 300):
            row = register(row, f"{1 + n % 2}s", T + n * MINUTE)
            if n % 50 == 0:
                row = resume(pause(row, T + n * MINUTE + 9000), T + n * MINUTE + 9001)
            assert len(row.backlog) <= MAX_BACKLOG
            assert len(row.pending) <= 2

    def test_run_now_works_while_paused_and_leaves_the_cadence(self):
        row = look(run_now(pause(job("1h"), T), "r", T + 5), T + 9)
        assert [(send.trigger, send.tick) for send in row.pending] == [("manual", T + 5)]
        assert row.due_at == T + 60 * MINUTE

    def test_a_backfill_ignores_the_deadline_and_has_run_ids_of_its_own(self):
        row = backfill(job(60, deadline=1), T - 3 * MINUTE, T, "r", T)
        row = look(row, T + 5)
        assert sends(row) == [("send", -n * MINUTE, 1) for n in (3, 2, 1)]
        assert {(send.trigger, send.id[-2:]) for send in row.pending} == {("backfill", "/r")}

    @pytest.mark.parametrize(
        ("start", "end", "cause"),
        [(T, T, "after the start"), (T, T + MINUTE, "still to come"), (T - 2 * DAY, T, "172800 ticks")],
    )
    def test_a_backfill_is_refused_with_the_cause(self, start, end, cause):
        with pytest.raises(InvalidJob, match=cause):
            backfill(job(), start, end, "r", T)

    def test_requests_are_bounded(self):
        row = job()
        for n in range(MAX_BACKLOG // 2):
            row = run_now(row, str(n), T)
        with pytest.raises(InvalidJob, match="requests waiting"):
            run_now(row, "one more", T)


def test_a_missed_tick_names_what_held_it_up_and_no_outage_of_another_time():
    def reason(row, since):
        outages = [Outage("the broker was unavailable", T + since, T + 5400)]
        return look(row, T + 5500, outages=outages).pending[0].reason

    assert reason(job(), 500) == "the broker was unavailable, and a later tick was already due"
    assert reason(job(), 5200) == "a later tick was already due"
    waiting = look(running(job(overlap="wait"), T + MINUTE), T + SECOND)
    assert reason(waiting, 500) == "it waited for the last run to end, and a later tick was already due"
