"""The parts of a node that need no server."""

from datetime import timedelta
from random import Random
from types import SimpleNamespace

import pytest
from celery import Celery

from celery_mongobeat import Scheduler
from celery_mongobeat.beat.clock import ServerClock
from celery_mongobeat.beat.due_queue import DueQueue
from celery_mongobeat.beat.pacing import BatchLimit, BatchSizer
from celery_mongobeat.beat.poller import Poller
from celery_mongobeat.beat.user_code.is_due import ask
from celery_mongobeat.beat.user_code.questions import Question
from celery_mongobeat.jobs.declared import read_schedule
from celery_mongobeat.runtime import SYSTEM
from celery_mongobeat.states import Source
from celery_mongobeat.ticks.reading import Waking
from celery_mongobeat.ticks.rows import Row

NOW = 1_800_000_000_000


@pytest.fixture
def seconds(monkeypatch):
    """The uptime, as a list of one number."""
    value = [100.0]
    monkeypatch.setattr(SYSTEM, "uptime", lambda: value[0])
    return value


def test_clock_is_never_ahead_and_a_slow_answer_does_not_set_it_back(seconds):
    def answer_after(delay, reading):
        def read():
            seconds[0] += delay
            return reading

        return read

    clock = ServerClock(SYSTEM)
    clock.sync(answer_after(1, NOW))
    assert clock.now() == NOW
    clock.sync(answer_after(0, NOW + 1000))
    assert clock.now() == NOW + 1000
    stepped_back_ms = clock.sync(answer_after(2, NOW + 1000))
    assert (clock.now(), stepped_back_ms) == (NOW + 3000, 0)


def test_clock_follows_a_server_that_steps_back_and_says_so(seconds):
    clock = ServerClock(SYSTEM)
    clock.sync(lambda: NOW)
    assert clock.sync(lambda: NOW - 60_000) == pytest.approx(60_000, abs=1)
    assert clock.now() == NOW - 60_000


def test_due_queue_gives_what_is_due_once_and_frequent_jobs_first():
    due_queue = DueQueue(Random(0))
    due_queue.set("rare", 100, 60_000)
    due_queue.set("frequent", 500, 100)
    due_queue.set("frequent", 110, 100)
    due_queue.set("later", 2000, 100)
    due_queue.found([Waking(100, 1000, "stored"), Waking(100, 60_000, "rare")])
    assert due_queue.take(99, 10) == []
    assert due_queue.take(1000, 10) == ["frequent", "stored", "rare"]
    assert due_queue.next_time() == 2000


@pytest.mark.parametrize("limit", [1, 250])
@pytest.mark.parametrize(("crowd", "single"), [(60_000, 1000), (100, 60_000)])
def test_no_crowd_holds_up_a_job_of_another_pace(crowd, single, limit):
    due_queue = DueQueue(Random(0))
    due_queue.found(Waking(0, crowd, f"job{n}") for n in range(5000))
    due_queue.take(0, limit)
    due_queue.set("single", 3_600_000, single)
    batches = [due_queue.take(3_600_000, limit) for _ in range(2)]
    assert "single" in batches[0] + batches[1]
    assert list(map(len, batches)) == [limit, limit]


@pytest.mark.parametrize("limit", [32, 250])
def test_a_batch_has_a_send_for_each_row_when_ticks_and_the_reconciler_share_it(limit):
    membership = SimpleNamespace(clock=SimpleNamespace(now=lambda: NOW))
    poller = Poller(SimpleNamespace(runtime=SYSTEM), membership, pools=None, batch_limit=None)
    poller._declare({f"audited {number}": SimpleNamespace(definition=None) for number in range(1000)})
    for number in range(1000):
        poller._due_queue.set(f"due {number}", NOW, 1000)
    with poller.taking(limit) as names:
        assert len(names) == limit
        assert {name.split()[0] for name in names} == {"audited", "due"}


def test_nodes_start_on_different_names_and_a_new_page_replaces_the_last():
    page = [Waking(0, 60_000, f"job{n}") for n in range(900)]
    agendas = [DueQueue(Random(0)) for _ in range(3)]
    for rank, due_queue in enumerate(agendas):
        due_queue.share(rank, 3)
        due_queue.found(page)
    assert len({name for due_queue in agendas for name in due_queue.take(0, 250)}) == 750
    agendas[0].unfinished(["left"])
    agendas[0].found(page[:1])
    assert agendas[0].take(0, 250) == ["left", "job0"]
    assert agendas[0].next_time() is None


@pytest.mark.parametrize(
    ("delay", "wait"),
    [
        (1.5, 1500),
        (0, 10),
        (float("-inf"), 10),
        (None, 300_000),
        (float("nan"), 300_000),
        (float("inf"), 366 * 86_400_000),
        (2**63, 366 * 86_400_000),
    ],
)
def test_any_delay_from_is_due_becomes_a_time_that_a_row_can_hold(delay, wait):
    class Own:
        def is_due(self, last_run_at):
            return False, delay

    app = Celery(set_as_current=False)
    app.conf.mongobeat_enabled = False
    declared = read_schedule({"own": {"task": "a", "schedule": Own()}}, "UTC", guarded=False)
    row = Row("own", source=Source.DECLARED, definition=declared["own"].definition)
    assert ask(Scheduler(app), row, declared, Question(NOW - 1, NOW), SYSTEM) == (False, wait)


def test_schedule_can_be_read_and_replaced_as_on_a_stock_scheduler():
    app = Celery(set_as_current=False)
    app.conf.update(mongobeat_enabled=False, result_expires=None)
    app.conf.beat_schedule = {"cron": {"task": "a", "schedule": "@daily", "jitter": "1m"}}
    scheduler = Scheduler(app)
    assert scheduler.schedule["cron"].schedule == "@daily"
    scheduler.schedule = {"number": {"task": "b", "schedule": 5}}
    assert {name: entry.schedule.run_every for name, entry in scheduler.schedule.items()} == {
        "number": timedelta(seconds=5)
    }


def test_nodes_take_a_stream_of_ticks_in_groups_and_leave_each_other_a_head_start():
    page = [Waking(1001 + 4 * n, 60_000, f"job{n}") for n in range(100)]
    queues = [DueQueue(Random(0)) for _ in range(2)]
    for rank, due_queue in enumerate(queues):
        due_queue.share(rank, 2)
        due_queue.found(page)
    assert [due_queue.next_time() for due_queue in queues] == [1050, 1050]
    first, second = (set(due_queue.take(1100, 250)) for due_queue in queues)
    assert not first & second
    assert first | second == {each.name for each in page if each.at <= 1100}
    # If the second node has died, the first sends its share too, 150 ms late at most.
    assert second <= set(queues[0].take(1200, 250))

    queues[0].found(page[:3])
    assert sorted(queues[0].take(1009, 250)) == ["job0", "job1", "job2"]  # A few are taken at once.


def test_a_row_with_a_timer_is_read_once_though_a_crowded_page_has_it_too():
    due_queue, page = DueQueue(Random(0)), [Waking(1010, 1000, f"job{n}") for n in range(100)]
    for each in page:
        due_queue.set(each.name, each.at, each.pace_ms)
    due_queue.found(page)
    assert [len(due_queue.take(now, 250)) for now in (1010, 1200)] == [100, 0]


HOURLY, EACH_SECOND = Row("hourly", pace_ms=60_000), Row("frequent", pace_ms=1000)


@pytest.mark.parametrize(
    ("rows", "took_ms", "round_trip_ms", "limit"),
    [
        (250, 50, 0, 250),
        (250, 70, 5, 450),
        (250, 120, 70, 1000),
        (1000, 270, 70, 1500),
        (1000, 1070, 70, 500),  # MongoDB is slow.
        (3, 71, 70, 250),  # The burst is over.
    ],
)
def test_batches_grow_with_the_round_trip_while_claims_are_quick(rows, took_ms, round_trip_ms, limit):
    batch_limit = BatchLimit(SYSTEM)
    batch_limit.note_claim([HOURLY] * rows, took_ms, round_trip_ms)
    assert batch_limit.rows == limit


def test_batches_stay_small_for_a_while_after_the_claim_of_a_frequent_job():
    uptime = [0]
    batch_limit = BatchLimit(SimpleNamespace(uptime=lambda: uptime[0]))
    for uptime[0], rows, limit in ((0, [EACH_SECOND], 250), (9, [], 250), (11, [], 1000)):
        batch_limit.note_claim([HOURLY] * 250 + rows, 120, 70)
        assert batch_limit.rows == limit


def test_a_step_that_fails_shrinks_the_batch_that_it_really_had():
    sizer = BatchSizer(SimpleNamespace(uptime=lambda: 0), BatchLimit(SYSTEM))
    for _ in range(5):
        with sizer.timing(0) as timing:
            timing.count = sizer.size
    assert sizer.size == 250
    sizer.slow_down()
    assert sizer.size == 62
