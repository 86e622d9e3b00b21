"""What the scheduler takes for granted about `celery.beat`, and what it offers in return."""

import copy
import inspect
import pickle
from datetime import timedelta

import pytest
from celery import Celery, Task, beat

from celery_mongobeat import Scheduler
from celery_mongobeat.celery_compat.frames import overrides
from celery_mongobeat.celery_compat.publishing import CapturingProducer


@pytest.fixture
def app():
    app = Celery(broker="memory://", set_as_current=False)
    app.conf.update(mongobeat_enabled=False, result_expires=None)
    return app


def test_stock_scheduler_keeps_its_entries_in_data_and_makes_them_in_one_method(app):
    class Watched(beat.Scheduler):
        def _maybe_entry(self, name, entry):
            return f"made {name}"

    scheduler = Watched(app)
    scheduler.update_from_dict({"poll": {}})
    assert scheduler.data == {"poll": "made poll"}


def test_stock_entry_is_nothing_but_its_attributes_in_the_order_of_ours(app):
    entry = beat.ScheduleEntry("poll", "task", schedule=5, app=app)
    arguments = list(inspect.signature(beat.ScheduleEntry).parameters)
    assert vars(entry).keys() == set(arguments) - {"relative"}
    assert list(inspect.signature(Scheduler.Entry).parameters)[: len(arguments)] == arguments


def test_apply_entry_publishes_through_apply_async_and_the_given_producer(app):
    outbox, entry = CapturingProducer(app), beat.ScheduleEntry("poll", "task", schedule=5, app=app)
    beat.Scheduler(app).apply_entry(entry, producer=outbox)
    assert [message.headers["task"] for message in outbox.take()] == ["task"]


def test_apply_async_wraps_the_apps_error_and_keeps_it_as_context(app):
    entry = beat.ScheduleEntry("poll", "task", schedule=5, args=[beat.BeatLazyFunc(lambda: 1 / 0)], app=app)
    with pytest.raises(beat.SchedulingError) as raised:
        beat.Scheduler(app).apply_async(entry, advance=False)
    assert isinstance(raised.value.__context__, ZeroDivisionError)


def every_minute(): ...


def test_plain_task_and_scheduler_override_nothing(app):
    assert not overrides(app.task(name="plain")(every_minute), Task, "apply_async")
    assert not overrides(Scheduler(app), beat.Scheduler, "is_due")
    assert overrides(Scheduler(app), beat.Scheduler, "tick")


@pytest.mark.parametrize("schedule", [30, timedelta(minutes=5), "0 2 * * *", "5m"])
def test_our_entries_can_be_copied_pickled_compared_and_asked(app, schedule):
    app.conf.beat_schedule = {"poll": {"task": "poll", "schedule": schedule, "args": [1], "jitter": "1s"}}
    entry = Scheduler(app).schedule["poll"]
    for twin in (copy.copy(entry), copy.deepcopy(entry), pickle.loads(pickle.dumps(entry)), next(entry)):
        assert (twin, twin.jitter) == (entry, "1s")
    assert entry.is_due()[1] > 0
    assert entry.last_run_at.tzinfo is not None
