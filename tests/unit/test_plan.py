"""What a node decides about one row."""

import pytest

from celery_mongobeat import InvalidJob, JobExists
from celery_mongobeat.model import edits
from celery_mongobeat.model.jobs import define
from celery_mongobeat.model.plan import MAX_CATCHUP, MAX_TRIES, OWNERSHIP, Turn, decide, tidy
from celery_mongobeat.model.rows import MAX_BACKLOG, MAX_PENDING, Lease, Row, run_id
from celery_mongobeat.schedules import iso

SECOND, MINUTE, DAY = 1000, 60_000, 86_400_000
T = 1_800_000_000_000  # On the hour.


def definition(schedule, **options):
    return define("job", "app.task", schedule, None, options, "UTC")[0]


def register(row, schedule, now, *, last_run=None, replace=True, call="[[],{},{}]", **options):
    wanted = definition(schedule, **options)
    return edits.register(row, wanted, call, now, replace=replace, paused=False, last_run=last_run)


def job(schedule="1s", now=T, **options):
    return register(Row("job"), schedule, now, **options)


def turn(now, claim="mine", **facts):
    return Turn(now, claim, "default", lease=MINUTE, history=90 * DAY, **facts)


def look(row, now, *, room=100, **facts):
    return decide(row, turn(now, **facts), room=room).row


def items(row):
    return [(item.kind, item.tick - T, item.count_) for item in row.pending]


def confirmed(row):
    return row._replace(pending=())


def running(row, until):
    return confirmed(row)._replace(place=None, lease=Lease("holder", "run", until, T))


def test_a_tick_is_claimed_at_its_time_and_not_before():
    row = job()
    assert decide(row, turn(T + 999), room=1) == (row, T + SECOND)
    assert items(look(row, T + SECOND)) == [("send", SECOND, 1)]


def test_a_slow_node_finds_nothing_to_claim_once_the_tick_is_sent():
    row = confirmed(look(job(), T + SECOND))
    for now in (T - DAY, T + SECOND, T + 1999):
        assert look(row, now, claim="slow").pending == ()
        assert look(row, now, claim="slow").mark == T + SECOND


def test_a_late_claim_does_not_shift_an_interval():
    row = look(job(10, now=T + 7), T + 13_500)
    assert items(row) == [("send", 10_007, 1)]
    assert row.due == T + 20_007


def test_a_month_of_ticks_is_one_record_and_one_send():
    row = look(job("100ms"), T + 30 * DAY + 50)
    assert items(row) == [("missed", 30 * DAY - 100, 30 * DAY // 100 - 1), ("send", 30 * DAY, 1)]


def test_catchup_all_sends_the_newest_thousand_oldest_first():
    now, row, sent, missed = T + 5000 * SECOND, job(catchup="all"), [], []
    while (row := look(row, now)).pending:
        assert len(row.pending) <= MAX_PENDING
        sent += [tick for kind, tick, _ in items(row) if kind == "send"]
        missed += [count for kind, _, count in items(row) if kind == "missed"]
        row = confirmed(row)
    assert sent == list(range(4001 * SECOND, 5001 * SECOND, SECOND))
    assert missed == [5000 - MAX_CATCHUP]


def test_a_backlog_does_not_overtake_the_sends_of_another_node():
    row = look(job(catchup="all"), T + 10 * SECOND, room=2)
    assert look(row, T + 10 * SECOND, claim="other").pending == row.pending


@pytest.mark.parametrize(("late", "kind"), [(5 * SECOND, "send"), (5 * SECOND + 1, "missed")])
def test_a_deadline_is_counted_from_after_the_jitter(late, kind):
    row = job("1h", deadline="5s", jitter="10m")
    offset = row.definition.offset("job")
    assert 0 < offset < 10 * MINUTE
    assert look(row, T + 60 * MINUTE + offset - 1).pending == ()
    assert items(look(row, T + 60 * MINUTE + offset + late)) == [(kind, 60 * MINUTE, 1)]


@pytest.mark.parametrize(("schedule", "kind"), [("* * * * *", "missed"), ("1m", "send")])
def test_celerys_starting_deadline_is_for_cron_alone(schedule, kind):
    row = look(job(schedule), T + MINUTE + 30 * SECOND, cron_deadline=10 * SECOND)
    assert items(row) == [(kind, MINUTE, 1)]


def test_there_are_no_ticks_outside_start_and_end():
    row = look(job(catchup="all", start_at=iso(T + 3 * SECOND), end_at=iso(T + 5 * SECOND)), T + MINUTE)
    assert items(row) == [("send", n * SECOND, 1) for n in (3, 4, 5)]
    assert (row.due, row.wake) == (None, None)


def test_a_one_off_job_is_sent_once():
    row = look(job(iso(T + MINUTE)), T + DAY)
    assert items(row) == [("send", MINUTE, 1)]
    assert look(confirmed(row), T + 2 * DAY).pending == ()


def test_a_one_off_time_in_the_past_is_recorded_as_missed():
    for row in (job(iso(T - 1)), register(job("1h"), iso(T - 1), T + 5)):
        assert items(row) == [("missed", -1, 1)]
        assert "had passed" in row.pending[0].reason


def test_a_one_off_job_that_ran_is_not_missed_when_it_is_registered_again():
    ran = confirmed(look(job(iso(T + SECOND)), T + SECOND))
    assert register(edits.unregister(ran, T + MINUTE), iso(T + SECOND), T + DAY).pending == ()
    assert job(iso(T - SECOND), last_run=T - SECOND).pending == ()


def test_without_room_a_tick_stays_owed():
    row = look(job(), T + SECOND, room=0)
    assert (row.pending, row.mark, row.wake) == ((), T, T + SECOND)


class TestTakeover:
    claimed = look(job("1h"), T + 60 * MINUTE, claim="dead")
    expiry = T + 60 * MINUTE + OWNERSHIP

    def test_an_item_is_left_to_its_owner(self):
        assert look(self.claimed, self.expiry - 1, guarded=True) == self.claimed

    def test_nothing_is_taken_just_after_an_outage(self):
        assert look(self.claimed, self.expiry, guarded=True, settled=False) == self.claimed

    @pytest.mark.parametrize(("guarded", "kind"), [(True, "send"), (False, "unconfirmed")])
    def test_a_send_is_repeated_only_with_the_guard(self, guarded, kind):
        (item,) = look(self.claimed, self.expiry, guarded=guarded).pending
        assert (item.kind, item.owner, item.id) == (kind, "mine", self.claimed.pending[0].id)

    def test_a_node_may_send_what_it_claimed_without_an_answer(self):
        (item,) = look(self.claimed, self.expiry - 1, unanswered={"dead"}).pending
        assert (item.kind, item.owner, item.tries) == ("send", "mine", 0)

    def test_a_send_that_history_knows_is_not_repeated(self):
        run = run_id("default", "job", self.claimed.pending[0].id)
        assert look(self.claimed, self.expiry, guarded=True, delivered={run}).pending[0].kind == "sent"

    @pytest.mark.parametrize("stop", [edits.pause, edits.unregister])
    def test_a_send_is_not_repeated_after_pause_or_unregister(self, stop):
        row = stop(self.claimed, self.expiry - 1)
        assert look(row, self.expiry, guarded=True).pending[0].kind == "unconfirmed"

    @pytest.mark.parametrize(("tries", "kind"), [(0, "missed"), (1, "unconfirmed")])
    def test_a_send_is_missed_only_if_no_publish_began(self, tries, kind):
        row = look(job("1h", deadline=10), T + 60 * MINUTE)
        given_back = row._replace(pending=(row.pending[0]._replace(owner=None, tries=tries),))
        assert look(given_back, T + 61 * MINUTE).pending[0].kind == kind

    def test_a_send_that_kills_every_node_is_given_up(self):
        row = self.claimed
        for n in range(MAX_TRIES + 1):
            assert row.pending[0].kind == "send"
            row = look(row, self.expiry + n * OWNERSHIP, claim=str(n), guarded=True)
        assert row.pending[0].kind == "error"

    def test_a_node_without_the_job_waits_for_one_that_has_it(self):
        assert tidy(self.claimed, turn(self.expiry, guarded=True)).row == self.claimed
        served = turn(self.expiry + DAY, guarded=True, has_sender=lambda row: True)
        assert tidy(self.claimed, served).row == self.claimed
        assert tidy(self.claimed, turn(self.expiry + DAY, guarded=True)).row.pending[0].kind == "unconfirmed"


class TestOverlap:
    def test_skip_counts_a_queued_run(self):
        row = confirmed(look(job(overlap="skip"), T + SECOND))
        assert items(look(row, T + 2 * SECOND)) == [("skipped", 2 * SECOND, 1)]

    def test_a_queued_run_loses_its_place_after_the_lease_length(self):
        row = confirmed(look(job("5s", overlap="skip", lease_seconds=5), T + 5 * SECOND))
        assert items(look(row, T + 10 * SECOND)) == [("send", 10 * SECOND, 1)]

    def test_wait_keeps_the_tick_until_the_lease_is_free(self):
        row = look(running(job("1m", overlap="wait"), T + 70 * SECOND), T + MINUTE)
        assert (row.pending, row.waiting, row.wake) == ((), True, T + 70 * SECOND)
        assert items(look(row, T + 70 * SECOND)) == [("send", MINUTE, 1)]

    def test_replace_aborts_the_holder_and_sends_when_it_has_gone(self):
        row = look(running(job("1m", overlap="replace"), T + DAY), T + MINUTE)
        assert (row.pending, row.revoked) == ((), "holder")
        assert items(look(row._replace(lease=None), T + 61 * SECOND)) == [("send", MINUTE, 1)]

    def test_allow_ignores_the_lease(self):
        assert items(look(running(job(), T + DAY), T + SECOND)) == [("send", SECOND, 1)]

    @pytest.mark.parametrize("overlap", ["skip", "wait", "replace"])
    def test_a_backlog_goes_one_at_a_time_and_is_never_skipped(self, overlap):
        row, seen = job(overlap=overlap, catchup="all"), []
        while (row := look(row, T + 3 * SECOND)).pending:
            seen.append(items(row))
            row = confirmed(row)._replace(place=None)
        assert seen == [[("send", n * SECOND, 1)] for n in (1, 2, 3)]

    def test_ticks_that_no_node_could_send_are_not_skipped(self):
        row = job(overlap="skip", catchup="all")
        for n in range(1, 41):
            row = look(row, T + n * SECOND, room=0)
        assert (row.pending, row.backlog[0].count(T + DAY)) == ((), 40)

    def test_a_tick_that_meets_a_run_of_the_backlog_is_skipped(self):
        row = confirmed(look(job(overlap="skip", catchup="all"), T + 3 * SECOND))
        assert items(look(row, T + 4 * SECOND)) == [("skipped", 4 * SECOND, 1)]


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
            register(edits.declare(Row("job"), definition("1s"), None, "roster", T, None), "1s", T)

    def test_a_change_keeps_owed_ticks_and_makes_none_in_the_past(self):
        row = register(job("1m", catchup="all"), "10s", T + 125 * SECOND, catchup="all")
        assert [tick // SECOND for _, tick, _ in items(look(row, T + 135 * SECOND))] == [60, 120, 130]

    def test_only_a_change_of_schedule_moves_an_interval(self):
        assert register(job(60), 60, T + 7, jitter=0, deadline=5, timezone="Asia/Tokyo").due == T + MINUTE
        assert register(job(60), 30, T + 7).due == T + 30_007

    def test_resume_does_not_fire_the_paused_time(self):
        paused = edits.pause(job(), T + 10)
        assert look(paused, T + MINUTE).pending == ()
        assert items(look(edits.resume(paused, T + MINUTE + 10), T + 61 * SECOND)) == [("send", 61_000, 1)]

    @pytest.mark.parametrize("stop", [edits.pause, edits.unregister])
    def test_stopping_a_job_accounts_for_what_it_owed(self, stop):
        assert items(stop(job(), T + 3500)) == [("skipped", 3 * SECOND, 3)]

    def test_a_name_registered_again_repeats_no_tick(self):
        gone = edits.unregister(confirmed(look(job(), T + 9 * SECOND)), T + 9001)
        again = register(gone, "1s", T + 9002, last_run=T)
        assert look(again, T + 9999).pending == ()

    def test_a_row_stays_bounded_when_it_is_edited_with_no_node_live(self):
        row = job()
        for n in range(1, 300):
            row = register(row, f"{1 + n % 2}s", T + n * MINUTE)
            if n % 50 == 0:
                row = edits.resume(edits.pause(row, T + n * MINUTE + 9000), T + n * MINUTE + 9001)
            assert len(row.backlog) <= MAX_BACKLOG
            assert len(row.pending) <= 2

    def test_run_now_works_while_paused_and_leaves_the_cadence(self):
        row = look(edits.run_now(edits.pause(job("1h"), T), "r", T + 5), T + 9)
        assert [(item.trigger, item.tick) for item in row.pending] == [("manual", T + 5)]
        assert row.due == T + 60 * MINUTE

    def test_a_backfill_ignores_the_deadline_and_has_run_ids_of_its_own(self):
        row = edits.backfill(job(60, deadline=1), T - 3 * MINUTE, T, "r", T)
        row = look(row, T + 5)
        assert items(row) == [("send", -n * MINUTE, 1) for n in (3, 2, 1)]
        assert {(item.trigger, item.id[-2:]) for item in row.pending} == {("backfill", "/r")}

    @pytest.mark.parametrize(
        ("start", "end", "cause"),
        [(T, T, "after the start"), (T, T + MINUTE, "still to come"), (T - 2 * DAY, T, "172800 ticks")],
    )
    def test_a_backfill_is_refused_with_the_cause(self, start, end, cause):
        with pytest.raises(InvalidJob, match=cause):
            edits.backfill(job(), start, end, "r", T)

    def test_requests_are_bounded(self):
        row = job()
        for n in range(MAX_BACKLOG // 2):
            row = edits.run_now(row, str(n), T)
        with pytest.raises(InvalidJob, match="requests waiting"):
            edits.run_now(row, "one more", T)
