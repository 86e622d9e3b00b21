"""The commands that need no server, and the ways in which any command is refused before it asks one."""

import re
import subprocess
import sys
from datetime import timedelta

import pytest
from celery import Celery, Task, signature
from celery.beat import BeatLazyFunc
from celery.schedules import crontab

from celery_mongobeat import install
from celery_mongobeat.cli.times import rough, took
from tests.command_line import document, mongobeat, prose

COMMANDS = [
    *(
        "status",
        "health",
        "test-alert",
        "history",
        "failures",
        "upcoming",
        "next",
        "check",
        "register",
        "update",
        "unregister",
    ),
    *("override", "revert", "pause", "resume", "run-now", "rerun", "backfill", "cancel", "release", "reset"),
]


def test_the_entry_point_loads_neither_the_driver_nor_the_cron_parser():
    code = (
        "import sys; from celery.bin.celery import celery; assert 'mongobeat' in celery.commands; "
        "print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "celery_mongobeat.cli" in loaded.split()
    assert not {"pymongo", "bson", "croniter", "flask", "celery_mongobeat.cli.common"} & set(loaded.split())


def test_the_help_lists_every_command_with_its_whole_summary():
    listed = mongobeat("--help").stdout.partition("Commands:\n")[2].splitlines()
    assert [line.split()[0] for line in listed] == [*COMMANDS, "export", "import", "adopt", "serve", "dev"]
    assert not [line for line in listed if line.endswith("...")]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_has_an_example_and_fits_the_screen(command):
    text = mongobeat(f"{command} --help").stdout
    assert f"celery -A proj mongobeat {command}" in text
    assert "--url" in text
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stauts", "Did you mean 'status'?"),
        ("status", "mongobeat_url is not set"),
        ("status --url localhost", "it must start with mongodb://"),
        ("status --url mongodb://bob:hunter2@@127.0.0.1:x/", "mongobeat_url is invalid"),
        ("status --url redis://bob:hunter2@127.0.0.1", "mongobeat_url is invalid"),
        ("status --url mongodb://127.0.0.1 --namespace a:b", "mongobeat_namespace is invalid"),
        ("status job mongodb://bob:hunter2@127.0.0.1", "extra argument (mongodb://bob:**@127.0.0.1)"),
        ("status job --state paused", "a NAME or filters"),
        ("status --state asleep", "'asleep' is not one of"),
        ("status --limit 0", "--limit"),
        ("health --succeeded-within 26h", "needs --job"),
        ("health --job a --succeeded-within 26", "ambiguous without a unit"),
        ("register a t 5m --args {}", "write JSON such as '[42]'"),
        ("register a t 5m --kwargs \"{'a': 1}\"", "double quotes"),
        ("register a t 5m --args " + "[" * 100_000, "write JSON"),
        ("""register a t 5m --args '[{"__type__": "decimal", "__value__": "x"}]'""", "write JSON"),
        ("unregister", "either a NAME or --prefix"),
        ("unregister a --prefix a", "either a NAME or --prefix"),
        ("unregister --prefix '' --yes", "would remove every job"),
        ("check", "needs your app: celery -A proj mongobeat check"),
    ],
    ids=lambda text: text[:40],
)
def test_a_usage_error_exits_with_2_and_shows_no_password(line, message):
    result = mongobeat(line, code=2)
    assert message in prose(result)
    assert "hunter2" not in result.output
    assert result.stdout == ""


def test_next_shows_an_expression_across_a_clock_change():
    result = mongobeat("next '0 8 * * MON' --timezone america/new_york --after 2095-03-01 --count 2")
    title, words, *lines = result.stdout.splitlines()
    assert "08:00" in words
    assert "Monday" in words
    assert title.lower() == "0 8 * * mon (america/new_york)"
    assert [line.partition("  in ")[0] for line in lines] == [
        "Mon 2095-03-07 08:00:00-05:00",
        "Mon 2095-03-14 08:00:00-04:00",
    ]


@pytest.mark.parametrize(
    "after",
    [
        *("2030-01-05", "20300105", "2030-01-05 0:00", " 2030-01-05t00:00:00.000 ", "2030-W01-6"),
        *("2030-01-04T15:00Z", "2030-01-04 15:00 UTC", "2030-01-04T16:00:00+0100"),
    ],
)
def test_a_date_in_any_usual_spelling_is_in_the_zone_unless_it_has_an_offset(after):
    result = mongobeat("next @hourly --timezone Asia/Tokyo --count 1 --json --after", after)
    assert document(result) == {
        "schedule": "@hourly",
        "timezone": "Asia/Tokyo",
        "ticks": ["2030-01-04T16:00:00.000Z"],
        "words": "At minute 0 of every hour",
        "warnings": [],
    }


def test_next_takes_the_zone_of_the_app_also_for_a_single_run():
    app = Celery(set_as_current=False)
    app.conf.timezone = "Asia/Tokyo"
    assert document(mongobeat("next '2090-01-01 9:00' --json", app=app))["ticks"] == [
        "2090-01-01T00:00:00.000Z"
    ]
    assert "No coming tick" in mongobeat("next 2020-01-01", app=app).stdout
    assert "No coming tick" in mongobeat("next 9999-12-31T23:00Z", app=app).stdout  # No job gets that far.


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("'0 8 * * mun'", "'mun' is not a valid day of week"),
        ("'* * *'", "field"),
        ("@dayly", "unknown shortcut"),
        ("5", "ambiguous without a unit"),
        ("5m --timezone Mars/Olympus", "--timezone: "),
        ("5m --after 05/01/2030", "--after: '05/01/2030' is not an ISO 8601 date"),
        ("5m --timezone Europe/Berlin --after '2030-10-27 02:30'", "comes twice"),
    ],
)
def test_next_names_what_is_wrong_in_one_line(line, message):
    (error,) = mongobeat(f"next {line}", code=1).stderr.splitlines()
    assert message in error


@pytest.fixture
def app():
    app = Celery("shop", set_as_current=False)

    @app.task(name="shop.add", shared=False)
    def add(x, y=0): ...

    @app.task(name="shop.bound", bind=True, autoretry_for=(OSError,), shared=False)
    def bound(self, x): ...

    @app.task(name="shop.unchecked", typing=False, shared=False)
    def unchecked(injected): ...

    @app.task(name="shop.awaits", shared=False)
    async def awaits(): ...

    class Classy(Task):
        name = "shop.classy"

        def run(self, x): ...

    app.register_task(Classy())
    return app


def test_check_passes_what_beat_would_send(app):
    app.conf.beat_schedule = {
        "a": {"task": "shop.add", "schedule": crontab(), "args": (1,), "kwargs": {"y": BeatLazyFunc(int)}},
        "b": {"task": "shop.bound", "schedule": 5, "args": [1], "overlap": "skip"},
        "c": {
            "task": "shop.unchecked",
            "schedule": "5m",
            "options": {"expires": 5, "jitter": 1, "tenant": 2},
        },
        "d": {
            "task": "shop.classy",
            "schedule": "5m",
            "args": [1],
            "options": {"time_limit": 5, "queue": "q"},
        },
        "e": {"task": "billing.charge", "schedule": "@daily"},
    }
    install(app)
    assert mongobeat("check --external 'billing.*'", app=app).stdout == "Checked 5 jobs: no problems.\n"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"schedule": "61 * * * *"}, "schedule: .* not a valid minute"),
        ({"task": "shop.ad"}, "task: the app has no task 'shop.ad'; did you mean 'shop.add'"),
        ({"task": "billing.charge"}, "task: .* pass --external"),
        ({"args": ()}, "arguments: they do not fit shop.add: .*'x'"),
        ({"kwargs": {"z": 1}}, "arguments: .*'z'"),
        ({"task": "shop.bound", "args": (1, 2)}, "arguments: they do not fit shop.bound"),
        ({"task": "shop.classy", "args": ()}, "arguments: they do not fit shop.classy"),
        ({"args": "a"}, "args: .* a tuple of one needs a comma"),
        ({"kwargs": [1]}, "kwargs: use a dict"),
        ({"overlaps": "skip"}, "overlaps: unknown option; did you mean 'overlap'"),
        ({"options": {"Time_Zone": "UTC"}}, "options: 'Time_Zone' .* did you mean 'timezone'"),
        ({"options": {"lease": 5}}, "options: .* did you mean 'lease_seconds'"),
        ({"options": {"expire": 5}}, "options: .* did you mean 'expires'"),
        ({"task": "shop.awaits", "args": ()}, "task: shop.awaits is an async def"),
        ({"task": signature("shop.add") | signature("shop.ad"), "args": ()}, "task: .*no task 'shop.ad'"),
        ({"options": {"expire_seconds": 5}}, "options: 'expire_seconds' is django-celery-beat's.*'expires'"),
        ({"args": [{1, 2}]}, "arguments: the serializer 'json' cannot write them: .*set"),
        ({"options": {"serializer": "own"}}, "arguments: the serializer 'own'"),
        ({"overlap": "skip"}, r"overlap: .*install\(app\)"),
    ],
    ids=str,
)
def test_check_names_the_job_the_field_and_the_fix(app, entry, message):
    good = {"task": "shop.add", "schedule": "5m", "args": (1,)}
    app.conf.beat_schedule = {"good": good, "bad": good | entry}
    report = document(mongobeat("check --json", app=app, code=1))
    (problem,) = report["problems"]
    assert (report["checked"], problem["job"]) == (2, "bad")
    assert re.match(f"job 'bad': {message}", problem["message"])


def test_check_sees_entries_that_are_added_when_the_app_is_finalized():
    app = Celery(set_as_current=False)

    def add_entries(sender, **_):
        sender.add_periodic_task(10, sender.signature("shop.add"), name="late")

    app.on_after_finalize.connect(add_entries)
    first, last = mongobeat("check", app=app, code=1).stdout.splitlines()
    assert first.startswith("job 'late': task")
    assert last == "Checked 1 job: 1 problem."


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mongobeat_history": "long"}, "mongobeat_history is invalid"),
        ({"mongobeat_url": "mongodb://bob:hunter2@127.0.0.1:x/"}, "mongobeat_url is invalid"),
        ({"imports": ["no_such_module"]}, "No module named 'no_such_module'"),
    ],
)
def test_check_reports_what_would_keep_beat_from_starting(app, settings, message):
    app.conf.update(settings)
    assert message in mongobeat("check", app=app, code=1).stdout


def test_lengths_of_time_are_short_and_keep_two_digits_or_so():
    lengths = [rough(timedelta(seconds=s)) for s in (0.2, 1, -90, 47 * 60, 3599.9, 26 * 3600, 3 * 86_400)]
    assert lengths == ["<1s", "1s", "90s", "47m", "60m", "26h", "3d"]
    assert list(map(took, (0, 999, 1234, 18_342, 61_900, 7_290_001))) == [
        *("0ms", "999ms", "1.2s", "18s", "1m2s", "2h2m")
    ]
