"""Job options, entries of `beat_schedule`, and stored arguments."""

import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from celery import Celery

from celery_mongobeat import InvalidJob
from celery_mongobeat.jobs.arguments import MAX_CALL_BYTES, MAX_NESTING, decode_call, encode_call
from celery_mongobeat.jobs.declared import read_schedule, schedule_hash_of
from celery_mongobeat.ticks.sends import run_id, send_id

ENTRY = {"task": "app.task", "schedule": "1m"}


def read(guarded=True, **entry):
    return read_schedule({"job": ENTRY | entry}, "UTC", guarded=guarded)["job"]


def test_options_mean_the_same_at_the_top_and_inside_options():
    options = {"overlap": "skip", "lease_seconds": 30, "jitter": "5s", "timezone": "Asia/Tokyo"}
    inner = read(options={**options, "queue": "slow"})
    assert inner.definition == read(**options).definition
    assert inner.call.options == {"queue": "slow"}


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ({"overlap": " SKIP "}, {"overlap": "skip"}),
        ({"catchup": "All"}, {"catchup": "all"}),
        ({"timezone": "europe/berlin "}, {"timezone": "Europe/Berlin"}),
        ({"lease_seconds": "90"}, {"lease_seconds": timedelta(seconds=90)}),
        ({"deadline": "1H 30m"}, {"deadline": 5400}),
        ({"deadline": None, "jitter": 0, "timezone": None}, {}),
        (
            {"start_at": "2030-01-01 09:00", "timezone": "Asia/Tokyo"},
            {"start_at": datetime(2030, 1, 1, tzinfo=UTC), "timezone": "Asia/Tokyo"},
        ),
    ],
)
def test_options_as_people_type_them(typed, clean):
    assert read(**typed).definition == read(**clean).definition is not None


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"task": None}, "task: give the task's name"),
        ({"schedule": None}, "schedule: it is missing"),
        ({"schedule": "5"}, "schedule: "),
        ({"schedule": "0 0 30 2 *"}, "schedule: "),
        ({"overlap": "skipp"}, "overlap: use 'allow' or 'skip'"),
        ({"overlaps": "skip"}, "overlaps: unknown option; did you mean 'overlap'?"),
        ({"queue": "slow"}, "queue: unknown option; those of Celery go inside options"),
        ({"timezone": "Mars/Olympus"}, "timezone: "),
        ({"jitter": -1}, "jitter: "),
        ({"deadline": 0}, "deadline: use a duration above zero"),
        ({"lease_seconds": 0.01}, "lease_seconds: a lease lasts at least 100 ms"),
        ({"start_at": datetime(2030, 1, 1)}, "start_at: "),  # noqa: DTZ001
        ({"start_at": "2031-01-01", "end_at": "2030-01-01"}, "end_at: it is before start_at"),
        ({"jitter": 1, "options": {"jitter": 2}}, "jitter: it has another value inside options"),
        ({"options": ["queue"]}, "options: use a dict"),
        ({"overlap": "skip", "guarded": False}, "add celery_mongobeat.install(app)"),
    ],
)
def test_an_invalid_entry_names_the_job_and_the_field(entry, message):
    job = read(**entry)
    assert job.definition is None
    assert job.error.startswith("job 'job': ")
    assert message in job.error


@pytest.mark.parametrize("name", ["", "  ", "\ud800"], ids=ascii)
def test_a_bad_name_costs_no_other_job(name):
    jobs = read_schedule({name: ENTRY, "odd": 5, "fine": ENTRY}, "UTC", guarded=False)
    assert [job.definition is not None for job in jobs.values()] == [False, False, True]


def unnamed(*arguments):
    app = Celery(set_as_current=False)
    for argument in arguments:
        app.add_periodic_task(10, app.signature("app.task", [argument]))
    return read_schedule(app.conf.beat_schedule, "UTC", guarded=False)


def test_unnamed_periodic_tasks_have_the_same_name_on_every_node():
    here, there = object(), object()
    assert list(unnamed(here)) == list(unnamed(there))
    assert schedule_hash_of(unnamed(here)) == schedule_hash_of(unnamed(there))


def test_names_that_differ_by_an_address_alone_are_invalid():
    (job,) = unnamed(object(), object()).values()
    assert "two entries have it" in job.error


def test_jitter_depends_on_the_name_alone_and_never_changes():
    definition = read(jitter="10m").definition
    assert definition.jitter_delay_ms("export") == 155_970
    offsets = [definition.jitter_delay_ms(f"tenant-{n}") for n in range(1000)]
    assert {offset // 60_000 for offset in offsets} == set(range(10))


def test_a_run_id_is_a_version_5_uuid_that_never_changes():
    root = uuid.UUID("6d6f6e67-6f62-6561-7400-000000000001")
    for tick in range(20):
        assert run_id("shop", "é", send_id(tick, "r")) == str(uuid.uuid5(root, f"shop:é:{tick}/r"))


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def test_arguments_come_back_as_they_went_in():
    args = [datetime.now(UTC), date(2030, 1, 1), Decimal("1.10"), uuid.uuid4(), b"\xff", 2**70, "\0é", None]
    kwargs = {"a.b": {"$set": 1, "": nested(MAX_NESTING - 2)}}
    call = decode_call(encode_call("job", args, kwargs, {"queue": "q"}))
    assert repr(tuple(call)) == repr((args, kwargs, {"queue": "q"}))


def circular():
    value = []
    value += [value] * 50
    return value


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("text", "use a list or a tuple"),
        ([object()], "cannot be stored as JSON"),
        ([{1: "one"}], "keys of a dict must be strings"),
        ([{"__type__": "uuid", "__value__": "x"}], "kombu reserves"),
        (["x" * MAX_CALL_BYTES], "pass an id instead"),
        (nested(100_000), "nested more than"),
        (circular(), "nested more than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_arguments_that_would_not_come_back_are_refused(args, message):
    with pytest.raises(InvalidJob, match=message):
        encode_call("job", args, {}, {})
