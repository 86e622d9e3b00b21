"""Values that every release must work out alike. Each literal is what release 7944066 gives.

If one differed, nodes of two releases would fight over a job's definition, `if_version` would refuse a job
that nobody has changed, or a tick that both send would start twice. Never update them.
"""

import pytest
from celery.schedules import crontab

from celery_mongobeat.control.definitions import version_of
from celery_mongobeat.jobs.declared import read_schedule, schedule_hash_of
from celery_mongobeat.ticks.rows import Row
from celery_mongobeat.ticks.sends import run_id, send_id
from celery_mongobeat.worker.received import derived_run_id

EVERY_OPTION = "every option é"
ENTRIES = {
    "plain": {"task": "shop.poll", "schedule": 30},
    "crontab": {"task": "shop.audit", "schedule": crontab(minute="*/10", hour=6, day_of_week="fri")},
    EVERY_OPTION: {
        "task": "shop.bill",
        "schedule": "0 2 * * mon-fri",
        "timezone": "America/New_York",
        "overlap": "replace",
        "lease_seconds": 45,
        "max_hold": "2h",
        "catchup": "all",
        "deadline": "10m",
        "jitter": "1h",
        "start_at": "2030-01-01",
        "end_at": "2040-01-01 00:00",
        "options": {"task_id": "own"},
        "description": "Zürich",
        "max_runs": 12,
        "remove_after": "7d",
        "stall_after": "30m",
        "alert_after": 2,
        "pause_after_failures": 3,
    },
    "one late option": {"task": "shop.poll", "schedule": "5m", "stall_after": "1h"},
    "calendar": {
        "task": "shop.pay",
        "schedule": ["RRULE:FREQ=MONTHLY;BYMONTHDAY=-1;BYHOUR=17", "0 9 15 * *"],
        "exclude": ["weekends", "2030-12-24"],
        "if_excluded": "earlier",
    },
    # The text of an invalid entry's error is hashed too.
    "bad schedule": {"task": "shop.poll", "schedule": "5"},
    "bad option": {"task": "shop.poll", "schedule": "5m", "overlap": "skp"},
    "unknown option": {"task": "shop.poll", "schedule": "5m", "jiter": 5},
}


@pytest.fixture(scope="module")
def jobs():
    return read_schedule(ENTRIES, "UTC", guarded=True)


def test_fingerprints(jobs):
    defaults = ("UTC", "allow", None, None, "latest", None, 0, None, None, None)
    expected = {
        "plain": ("shop.poll", "interval:30s", *defaults),
        "crontab": ("shop.audit", "crontab:*/10 6 * * 5", *defaults),
        "one late option": ("shop.poll", "grid:5m", *defaults, ("stall_after_ms", 3600000)),
        EVERY_OPTION: (
            *("shop.bill", "cron:0 2 * * mon-fri", "America/New_York", "replace", 45000, 7200000, "all"),
            *(600000, 3600000, 1893474000000, 2209006800000, "own"),
            *(("description", "Zürich"), ("max_runs", 12), ("remove_after_ms", 604800000)),
            *(("stall_after_ms", 1800000), ("alert_after", 2), ("pause_after_failures", 3)),
        ),
    }
    # As text, which is what is hashed: an enum equals its string, and prints otherwise.
    assert repr({name: jobs[name].definition.fingerprint() for name in expected}) == repr(expected)


def test_schedule_hashes(jobs):
    assert {name: schedule_hash_of({name: job}) for name, job in jobs.items()} == {
        "plain": "ecc1d49da2860816",
        "crontab": "1adef33062ee19a6",
        EVERY_OPTION: "b404e60df7bc6392",
        "one late option": "32993441dd067aba",
        "calendar": "04c39fd03d24859a",
        "bad schedule": "2d94a804c62651fc",
        "bad option": "f6b3873d99e57f2d",
        "unknown option": "f6c32534ae3a1075",
    }
    assert (schedule_hash_of(jobs), schedule_hash_of({})) == ("bd25b5914b35405f", "e3b0c44298fc1c14")


@pytest.mark.parametrize(
    ("name", "declared", "stored"),
    [
        ("plain", "2ab25422d9f2a581", "96b6ed61dd8c185a"),
        ("crontab", "406673fc8267f128", "f13a49cd05d65218"),
        (EVERY_OPTION, "cbf8bd255601169f", "f9deb149b08dd3ff"),
        ("one late option", "571da9d4311ffe61", "0c52f5169eec4eca"),
        ("calendar", "6bb14c3b79c8b1b9", "956cfa2c4c88fcd5"),
    ],
)
def test_versions(jobs, name, declared, stored):
    row = Row(name, definition=jobs[name].definition)
    assert version_of(row) == declared
    assert version_of(row._replace(arguments='[[42],{"a": "é"},{}]')) == stored


def test_ids_of_sends_and_runs():
    scheduled, requested = send_id(1798304400000), send_id(1798304400000, "9c41d0b27e55")
    assert (scheduled, requested) == ("1798304400000", "1798304400000/9c41d0b27e55")
    assert run_id("default", "invoices", scheduled) == "748348e6-b22b-5068-b83d-244bf6608149"
    assert run_id("shop é", "tenant/$1.é", requested) == "c99987ba-6df4-560d-8f05-fcb9b70f8562"
    assert derived_run_id("default", "ledger", "task-1") == "d69754b8-2618-5f3e-8459-e92fa0ebe94a"
    assert derived_run_id("é") == "4c9d8941-1dcb-56d3-9fe5-b5aef28ef637"


def test_jitter_of_an_hour(jobs):
    delay_ms = jobs[EVERY_OPTION].definition.jitter_delay_ms
    assert [delay_ms(name) for name in ("a", "tenant/42", "日本")] == [3272593, 1038846, 2808534]
