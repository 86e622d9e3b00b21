"""`testing` and `current_tick()`. The apps here have no MongoDB URL, so any I/O would fail."""

import logging
from datetime import UTC, datetime, timedelta

import pytest
from celery import Celery
from celery.beat import BeatLazyFunc

import celery_mongobeat as mongobeat
from celery_mongobeat.testing import fake_run, tick_once
from tests.runs import AT, stamped


@pytest.fixture
def app():
    app = Celery("shop", set_as_current=False)

    @app.task(name="export", bind=True, shared=False)
    def export(self, *args, **kwargs):
        with mongobeat.lease() as run:
            run.check()
            return args, kwargs, mongobeat.current_tick(), run, self.request

    @app.task(name="flaky", bind=True, max_retries=2, shared=False)
    def flaky(self, failures):
        if self.request.retries < failures:
            raise self.retry(exc=KeyError("not yet"))
        return self.request.retries, mongobeat.current_tick().job

    app.conf.beat_schedule = {
        "nightly": {
            "task": "export",
            "schedule": "0 2 * * *",
            "args": [1, BeatLazyFunc(lambda: 2)],
            "kwargs": {"k": BeatLazyFunc(lambda: 3)},
            "options": {"headers": {"tenant": "a"}},
        },
        "recovers": {"task": "flaky", "schedule": 5, "args": [2]},
        "never": {"task": "flaky", "schedule": 5, "args": [9]},
        "exclusive": {"task": "export", "schedule": 5, "overlap": "skip"},
        "typo": {"task": "exprot", "schedule": 5},
        "broken": {"task": "export", "schedule": "61 * * * *"},
    }
    return app


def test_tick_once_runs_the_task_as_beat_would_send_it(app):
    args, kwargs, tick, run, request = tick_once(app, "nightly", AT)
    assert (args, kwargs) == ((1, 2), {"k": 3})
    assert tick == mongobeat.Tick("nightly", AT, "schedule")
    assert tick.previous == AT.replace(hour=2, minute=0, second=0, microsecond=0)
    assert (run.name, run.scheduled_at, run.token) == ("nightly", AT, 1)
    assert request.headers["tenant"] == "a"
    assert request.headers["mongobeat_tick"] == "2026-01-05T07:00:00.123Z"
    assert request.id == request.headers["mongobeat_run"]
    assert mongobeat.current_tick() is None


def test_the_previous_tick_is_the_schedules_or_the_one_given(app):
    app.conf.beat_schedule["interval"] = {
        **app.conf.beat_schedule["nightly"],
        "schedule": timedelta(seconds=70),
    }
    assert tick_once(app, "interval", AT)[2].previous == AT - timedelta(seconds=70)
    for previous in (None, AT - timedelta(days=7)):
        with fake_run("nightly", AT, previous=previous):
            assert mongobeat.current_tick().previous == previous


def test_tick_once_defaults_to_now(app):
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    assert before <= tick_once(app, "nightly")[2].scheduled_at <= datetime.now(UTC)


@pytest.mark.parametrize("propagates", [False, True])
def test_tick_once_follows_retries_and_raises_the_last_error(app, propagates):
    app.conf.task_eager_propagates = propagates
    assert tick_once(app, "recovers") == (2, "recovers")
    with pytest.raises(KeyError, match="not yet"):
        tick_once(app, "never")


@pytest.mark.parametrize(
    ("name", "error", "words"),
    [
        ("nigthly", mongobeat.JobNotFound, "did you mean 'nightly'"),
        ("typo", mongobeat.InvalidJob, "no task 'exprot'"),
        ("broken", mongobeat.InvalidJob, "'broken': schedule"),
        ("exclusive", mongobeat.InvalidJob, r"install\(app\)"),
    ],
)
def test_tick_once_says_what_is_wrong_with_a_job(app, name, error, words):
    with pytest.raises(error, match=words):
        tick_once(app, name)


def test_tick_once_runs_an_exclusive_job_of_an_installed_app(app):
    mongobeat.install(app)
    assert tick_once(app, "exclusive")[3].name == "exclusive"


def test_a_naive_time_is_refused(app):
    with pytest.raises(mongobeat.InvalidJob, match="'nightly': at"):
        tick_once(app, "nightly", AT.replace(tzinfo=None))


def test_tick_once_takes_the_fake_run_around_it(app):
    with fake_run("nightly", AT) as run:
        assert tick_once(app, "nightly")[3] is run
        run.abort()
        with pytest.raises(mongobeat.LeaseLost):
            tick_once(app, "nightly")
    with fake_run("nightly", held=True), pytest.raises(mongobeat.LeaseHeld):
        tick_once(app, "nightly")


def test_fake_run_is_the_lease_and_can_be_aborted():
    with fake_run("export", AT) as fake, mongobeat.lease() as run:
        assert run is fake
        assert (run.aborted, run.wait(0.01), run.check()) == (False, False, None)
        fake.abort()
        assert (run.aborted, run.wait(3600)) == (True, True)
        with pytest.raises(mongobeat.LeaseLost, match="'export' is lost"):
            run.check()


def test_held_refuses_only_its_own_lease():
    with fake_run("export", AT, held=True):
        with pytest.raises(mongobeat.LeaseHeld), mongobeat.lease():
            pass
        with mongobeat.lease("other") as run:
            assert (run.name, run.scheduled_at) == ("other", AT)


def test_the_log_adds_job_and_tick_to_the_callers_fields(caplog):
    with caplog.at_level(logging.INFO), fake_run("export", AT) as run:
        run.log.info("wrote %d", 5, extra={"rows": 5})
    (line,) = caplog.records
    assert (line.message, line.job, line.tick, line.rows) == (
        "wrote 5",
        "export",
        "2026-01-05T07:00:00.123Z",
        5,
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "needs a name"),
        ({"name": ""}, "name"),
        ({"name": 5}, "string"),
        ({"name": "x" * 1001}, "1 to 1000"),
        ({"name": "a", "seconds": 0}, "seconds"),
        ({"name": "a", "seconds": "soon"}, "seconds"),
        ({"name": "a", "seconds": float("inf")}, "seconds"),
        ({"name": "a", "max_hold": -1}, "max_hold"),
    ],
)
def test_lease_refuses_bad_arguments_before_any_io(arguments, words):
    with pytest.raises(mongobeat.InvalidJob, match=words), mongobeat.lease(**arguments):
        pass


def test_lease_without_a_url_names_the_setting(app):
    with pytest.raises(mongobeat.ConfigError, match="mongobeat_url"):
        app.tasks["export"]()


def test_current_tick_reaches_what_a_task_calls_but_not_other_tasks(app):
    @app.task(shared=False)
    def inner():
        return mongobeat.current_tick()

    @app.task(shared=False)
    def outer():
        return mongobeat.current_tick(), inner(), inner.apply().result

    tick = mongobeat.Tick("job", AT, "schedule")
    assert outer.apply(**stamped("job")).result == (tick, tick, None)
    assert outer.apply().result == outer() == (None, None, None)
