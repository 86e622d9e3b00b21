"""Values of Celery's options are refused where they are typed."""

from datetime import UTC, datetime, timedelta

import pytest
from kombu import Queue

from celery_mongobeat import InvalidJob
from celery_mongobeat.jobs.arguments import encode_call
from celery_mongobeat.jobs.celery_options import check_stored_options
from celery_mongobeat.jobs.declared import read_schedule


def error_of(options):
    entry = {"task": "t", "schedule": "1h", "options": options}
    return read_schedule({"job": entry}, "UTC", guarded=True)["job"].error


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("time_limit", "5m"),
        ("time_limit", "300"),
        ("time_limit", -1),
        ("time_limit", float("nan")),
        ("soft_time_limit", [30]),
        ("expires", "whenever"),
        ("countdown", "a while"),
        ("countdown", 1e300),
        ("eta", "teatime"),
        ("eta", 60),
        ("serializer", "jsno"),
        ("serializer", "JSON"),
        ("compression", "gzpi"),
        ("queue", ["a", "b"]),
        ("queue", {"name": "a"}),
        ("priority", "high"),
        ("ignore_result", "no"),
    ],
)
def test_a_bad_value_makes_a_declared_or_a_stored_job_invalid(key, value):
    assert f"options: its {key} must be" in error_of({key: value})
    with pytest.raises(InvalidJob, match=f"its {key} must be"):
        check_stored_options("job", encode_call("job", (), {}, {key: value}))


def test_a_timedelta_is_refused_since_celery_takes_none():
    assert "a number of seconds" in error_of({"expires": timedelta(minutes=5)})


def test_what_celery_takes_passes():
    options = {"time_limit": 300, "soft_time_limit": 2.5, "countdown": 0, "priority": 9, "routing_key": None}
    options |= {"eta": "2030-01-01T00:00:00+00:00", "expires": datetime(2030, 1, 2, tzinfo=UTC)}
    options |= {"serializer": "orjson", "compression": "gzip", "own_option": ["anything"]}
    check_stored_options("job", encode_call("job", (), {}, options))
    assert error_of({**options, "queue": Queue("mail")}) is None
