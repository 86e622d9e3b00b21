"""Which runs that a broker has lost are sent again."""

import pytest

from celery_mongobeat.beat.resending.plan import Loss, LostRun, plan, queue_key
from celery_mongobeat.states import Trigger
from tests.planning import MINUTE, SECOND, T, job, look

LOST = [LostRun(str(n), T + n * SECOND, Trigger.SCHEDULE) for n in (1, 2, 3)]
NOW = T + 3500


def fates(row, lost=LOST, *, has_later_send=False):
    decision = plan(row, lost, NOW, has_later_send=has_later_send, cron_deadline_ms=None)
    found = {run.run_id: "again" for run in decision.again}
    found |= {run.run_id: status for run, status, _ in decision.dropped}
    return [found.get(run.run_id) for run in lost]


@pytest.mark.parametrize(
    ("options", "has_later_send", "expected"),
    [
        ({}, False, ["missed", "missed", "again"]),
        ({}, True, ["missed"] * 3),
        ({"catchup": "all"}, True, ["again"] * 3),
        ({"catchup": "all", "deadline": 2}, False, ["missed", "again", "again"]),
    ],
)
def test_lost_ticks_follow_catchup_and_deadline(options, has_later_send, expected):
    assert fates(job(**options), has_later_send=has_later_send) == expected


def test_a_pause_stops_ticks_and_an_expiry_stops_any_run():
    manual = LostRun("manual", T, Trigger.MANUAL, "request")
    expired = manual._replace(run_id="expired", tick=T + 1, expires=NOW - 1)
    assert fates(job()._replace(paused=True), [LOST[0], manual, expired]) == ["skipped", "again", "missed"]


def test_a_long_backlog_goes_in_parts_oldest_first():
    lost = [LostRun(str(n), T + n, Trigger.SCHEDULE) for n in range(100)]
    decision = plan(job(catchup="all"), lost, NOW, has_later_send=False, cron_deadline_ms=None)
    assert (decision.again, decision.is_finished) == (lost[:16], False)


@pytest.mark.parametrize(("unguarded", "status"), [((), "send"), (("job",), "unconfirmed")])
def test_a_run_goes_again_only_to_workers_that_drop_copies(unguarded, status):
    row = plan(job("1h"), LOST[:1], NOW, has_later_send=False, cron_deadline_ms=None).row
    (send,) = look(row, NOW, guarded=True, unguarded_jobs=unguarded).pending
    assert (send.status, send.id) == (status, str(LOST[0].tick))


def test_a_loss_covers_only_what_was_sent_since_its_queue_was_last_drained():
    loss = Loss(T + MINUTE, T, {queue_key("drained"): T + SECOND})
    assert (loss.covers_since(["other"]), loss.covers_since(["other", "drained"])) == (T, T + SECOND)
