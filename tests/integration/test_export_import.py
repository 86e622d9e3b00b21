"""`export` and `import FILE` against a real MongoDB."""

import gzip
import json
import tracemalloc
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

import pytest
from celery import Celery
from celery.schedules import crontab
from click.testing import CliRunner
from pymongo import MongoClient

from celery_mongobeat import StoreUnavailable
from celery_mongobeat.cli import mongobeat
from celery_mongobeat.client.reader import Reader
from celery_mongobeat.transfer import records

# Written by release 0.1. Never regenerate it: every later release must read these very bytes.
FIXTURE = Path(__file__).parents[1] / "fixtures" / "export-format-1.jsonl"
SAMPLE = FIXTURE.read_text().replace("\r\n", "\n")
JOBS = [json.loads(each) for each in SAMPLE.splitlines()]


@pytest.fixture
def run(mongo_url):
    def invoke(*words, input=None):
        obj = SimpleNamespace(app=Celery(set_as_current=False))
        words = [*map(str, words), "--url", mongo_url]
        return CliRunner().invoke(mongobeat, words, input=input, obj=obj, catch_exceptions=False)

    return invoke


@pytest.fixture
def rows(mongo_url):
    with MongoClient(mongo_url) as opened:
        yield opened.get_default_database().cron_lock


def line(name="job", **fields):
    return json.dumps({"format": 1, "name": name, "task": "t", "schedule": "5m", **fields}) + "\n"


def test_format_1_is_read_with_its_meaning(run, client):
    assert run("import", FIXTURE).stdout == "5 created.\n"

    def coming(name, count=1):
        after = datetime(2025, 3, 4, 14, tzinfo=UTC)
        return [tick.isoformat() for tick in client.next_runs(name, count, after)]

    assert coming("digest:zürich") == ["2025-03-05T07:00:00+00:00"]
    assert coming("friday-13th", 2) == ["2025-06-13T06:00:00+00:00", "2026-02-13T06:00:00+00:00"]
    assert coming("invoice") == ["2025-03-04T14:50:30.456000+00:00"]
    assert coming("launch", 2) == ["2100-06-01T09:00:00+00:00"]
    assert coming("poll") == ["2025-03-04T14:00:30+00:00"]
    assert [job.name for job in client.jobs(state="paused")] == ["friday-13th"]
    invoice = client.job("invoice")
    assert list(invoice.args) == [Decimal("19.90"), UUID(int=7), b"\xff"]
    assert invoice.kwargs == {
        "since": datetime(2025, 1, 1, tzinfo=UTC),
        "day": date(2025, 1, 2),
        "a.b": {"$x": 1.5},
    }
    assert invoice.options == {"queue": "billing", "headers": {"team": "finance"}}
    assert run("export").stdout == SAMPLE


def test_round_trip_gives_the_same_bytes_and_the_same_rows(run, client, rows, tmp_path):
    own_zone = crontab(30, 1)
    own_zone.tz = "Asia/Tokyo"
    schedules = ["@daily", "0 0 L * * seconds=15", "0 9 * * 5L", "*/7 * 1,15 * fri#2", "1h30m", 0.0015, 1 / 3]
    schedules += [crontab("*/5"), own_zone, datetime(2100, 1, 1, tzinfo=UTC)]
    for number, schedule in enumerate(schedules):
        client.register(f"job {number}", "t", schedule, timezone="America/St_Johns", paused=number % 2 == 0)
    awkward = ["\u2028\x85\r\n\0\ufffd\ud800", 10**30, 1e-320, -0.0, None, {"z": 1, "a": []}]
    client.register(" $a.b\n\x1b😀 ", "t", "5m", args=awkward, options={"task_id": "fixed"}, jitter=0.001)
    first, second = tmp_path / "first.jsonl", tmp_path / "second.jsonl"

    assert run("export", first).exit_code == 0
    assert run("import", first, "--namespace", "copy").stdout == "11 created.\n"
    assert run("export", second, "--namespace", "copy").exit_code == 0

    assert first.read_bytes() == second.read_bytes()
    assert first.read_bytes().isascii()
    assert first.stat().st_mode & 0o777 == 0o600
    meaning = dict.fromkeys(("def", "call", "paused", "anchor", "mark", "due", "wake"), 1) | {"_id": 0}
    original, copy = (list(rows.find({"ns": ns}, meaning).sort("_id")) for ns in ("default", "copy"))
    assert copy == original
    for namespace in ("default", "copy"):
        assert run("import", first, "--namespace", namespace).stdout == "11 unchanged.\n"


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        SAMPLE.replace("\n", "\r\n").encode("utf-16"),
        SAMPLE.replace("\n", "\r").encode(),
        ("\n \n" + SAMPLE.replace("\n", " \t\n\n").rstrip()).encode(),
        b"".join(each.encode("utf-8-sig") for each in SAMPLE.splitlines(keepends=True)),
        SAMPLE.replace("\\u00fc", "ü").encode(),
        SAMPLE.replace('"format": 1', '"format": "1"').encode(),
        SAMPLE.replace("T10:20:30.456Z", " 15:50:30.456+05:30").encode(),
        SAMPLE.replace('"format": 1', '"format": 1.0').encode(),
        json.dumps(JOBS).encode("utf-16"),
        ("\n" + json.dumps(JOBS, indent=2)).replace("\n", "\r\n").encode("utf-8-sig"),
        "\n".join(json.dumps(job, indent=2) for job in JOBS).encode(),
    ],
    ids=[
        "notepad",
        "powershell",
        "bare-cr",
        "blank-lines",
        "joined",
        "unescaped",
        "quoted",
        "offset",
        "float",
        "array",
        "indented-array",
        "jq",
    ],
)
def test_a_file_saved_again_imports_the_same(run, saved):
    assert run("import", "-", input=saved).exit_code == 0
    assert run("export").stdout == SAMPLE


def test_each_bad_line_is_named_and_the_others_are_taken(run, client):
    bad = {
        line()[:30]: "not one JSON object",
        "# a comment": "starts with '# a comment'",
        '{"args": ' + "[" * 100_000: "nested too deeply",
        '{"args": ' + "9" * 5000: "cannot be read",
        '{"__type__": "decimal", "__value__": "1"}': "not a job",
        "x" * (records.MAX_RECORD + 5000): "characters, which no job is",
        line(format=99): "upgrade mongobeat",
        line(format=None): 'lacks "format": 1',
        line(format=True): "write 1",
        line().replace("}", ",}"): "take out the comma",
        line().replace('"', "'"): "straight double quotes",
        line().replace("}", "},"): "with no comma after it",
        line(queue="mail"): 'move it into "options"',
        line(counted_runs=-1): "counted_runs: use a whole number",
        line(name=None): 'lacks a "name"',
        line(task=""): "task",
        line(schedule="61 * * * *"): "schedule",
        line(schedule="custom:solar()"): "cannot be stored",
        line(schedule="interval:soon"): "schedule",
        line(timezone="Europe/Berln"): "did you mean 'Europe/Berlin'",
        line(lastTick="2025-01-01"): "did you mean 'last_tick'",
        line(replace=True): "unknown key",
        line(last_tick="01/02/2025"): "last_tick: '01/02/2025' is not an ISO 8601",
        line(last_tick="2999-01-01"): "is in the future",
        line(paused="no"): "paused",
        line(args="abc"): "args",
        line(args=[{"__type__": "decimal", "__value__": "x"}]): "type 'decimal' cannot be decoded",
        line(args=[{"__type__": "money", "__value__": 1}]): "pass -A",
        line().replace("{", '{"task": "other", '): "key 'task' twice",
        line("good 0", task="other"): "line 1 has it too",
        line("caf\xe9").replace("\\u00e9", "\xe9"): "not UTF-8",
        line("\x1b[2J", schedule="x"): "\\x1b[2J",
    }
    text = "".join(line(f"good {n}") + each.rstrip() + "\n" for n, each in enumerate(bad))

    result = run("import", "-", input=text.encode("latin-1"))

    assert (result.exit_code, result.stdout) == (1, f"{len(bad)} created, {len(bad)} failed.\n")
    for n, (message, expected) in enumerate(zip(result.stderr.splitlines(), bad.values(), strict=True)):
        assert message.startswith(f"line {2 * n + 2}: ")
        assert expected in message
    assert {job.name for job in client.jobs()} == {f"good {n}" for n in range(len(bad))}


def test_a_bad_item_of_an_array_costs_no_other(run, client):
    awkward = ['\\"],{\\', "\\" * 5]
    good = [line(f"good {n}", args=awkward).strip() for n in range(3)]
    bad = ["7", '["a", "list"]', line(schedule="x").strip(), line(args=["x" * 2_000_000]).strip()]
    result = run("import", "-", input="\n[" + ",\n".join([good[0], *bad, *good[1:]]) + "]")
    assert result.stdout == "3 created, 4 failed.\n"
    assert [each.split(":")[0] for each in result.stderr.splitlines()] == [
        f"item {n}, line {n + 1}" for n in range(2, 6)
    ]
    assert [job.args for job in client.jobs()] == [awkward] * 3


def test_only_json_lines_may_be_of_any_size(run, monkeypatch):
    monkeypatch.setattr(records, "MAX_DOCUMENT", len(SAMPLE) // 2)
    refused = run("import", "-", input=json.dumps(JOBS, indent=1))
    assert (refused.stdout, "put one job on each line" in refused.stderr) == ("1 failed.\n", True)
    assert run("import", "-", input=SAMPLE).stdout == "5 created.\n"


@pytest.mark.parametrize(
    ("content", "summary", "message"),
    [
        (b"", "0 jobs", "the source is empty"),
        (b"[ ]", "0 jobs", "the source is empty"),
        (gzip.compress(SAMPLE.encode()), "1 failed", "the file is not text"),
        (f'[{line()}, {{"name": }}, {line("b")}]'.encode(), "1 created, 1 failed", "line 2, column 12"),
        (b"[" * 100_000, "1 failed", "nested too deeply"),
        (f"[{line()},".encode(), "1 created, 1 failed", "ends before its array does"),
        (
            f"// jobs\n{json.dumps(JOBS, indent=1)}".encode(),
            "5 created, 1 failed",
            "line 1: it starts with '//",
        ),
    ],
    ids=["empty", "empty-array", "gzip", "not-json", "deep", "cut-short", "comment"],
)
def test_a_fault_of_the_whole_file_gets_one_message(run, content, summary, message):
    result = run("import", "-", input=content)
    assert (result.exit_code, result.stdout) == ("failed" in summary, f"{summary}.\n")
    assert message in result.stderr


def test_the_count_of_max_runs_travels_and_never_moves_back(run, client):
    results = [run("import", "-", input=line(max_runs=5, counted_runs=n)).stdout for n in (2, 5, 2)]
    assert results == ["1 created.\n", "1 updated.\n", "1 unchanged.\n"]
    assert (client.job("job").state, client.job("job").runs_left) == ("finished", 0)
    exported = json.loads(run("export").stdout)
    assert (exported["format"], exported["max_runs"], exported["counted_runs"]) == (2, 5, 5)


def test_dry_run_lists_the_jobs_and_writes_nothing(run, rows):
    result = run("import", FIXTURE, "--dry-run")

    assert "created    digest:zürich  (0 8 * * mon-fri in Europe/Zurich)\n" in result.stdout
    assert result.stdout.endswith("Dry run, nothing written: 5 created.\n")
    assert rows.database.list_collection_names() == []


def test_a_job_that_differs_is_overwritten_only_on_request(run, client):
    run("import", FIXTURE)
    client.pause("poll")
    client.register("launch", "shop.launch", "@daily", replace=True)
    before = run("export").stdout

    refused = run("import", FIXTURE)
    assert (refused.exit_code, refused.stdout) == (1, "3 unchanged, 2 failed.\n")
    assert (
        "line 5: job 'poll' exists, and the import would change its pause: pass --replace" in refused.stderr
    )
    assert run("export").stdout == before

    assert run("import", FIXTURE, "--replace").stdout == "2 updated, 3 unchanged.\n"
    assert client.job("poll").state == "active"
    assert client.next_runs("launch") == [datetime(2100, 6, 1, 9, tzinfo=UTC)]


def test_last_tick_follows_a_newer_export_and_never_an_older(run):
    old, new = (line(schedule=3600, last_tick=f"2025-01-0{day}T00:10:00.000Z") for day in (1, 2))

    assert [run("import", "-", input=text).stdout for text in (old, new, old)] == [
        "1 created.\n",
        "1 updated.\n",
        "1 unchanged.\n",
    ]
    assert json.loads(run("export").stdout)["last_tick"] == "2025-01-02T00:10:00.000Z"


def test_a_job_registered_at_boot_takes_the_cadence_of_the_import(run, client):
    client.register("job", "t", timedelta(days=1))
    last = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=20)

    run("import", "-", input=line(schedule=86400, last_tick=last.isoformat()))

    assert client.next_runs("job", 1) == [last + timedelta(days=1)]


def test_export_takes_stored_jobs_alone_and_names_those_it_cannot_read(run, client, rows):
    run("import", "-", input="".join(map(line, ("a:1", "a:declared", "a:gone", "a:newer", "b:1"))))
    client.unregister("a:gone")
    rows.update_one({"_id": "default:a:declared"}, {"$set": {"source": "declared"}})
    rows.update_one({"_id": "default:a:newer"}, {"$set": {"v": 99}})

    result = run("export", "--prefix", "a:")

    assert [json.loads(each)["name"] for each in result.stdout.splitlines()] == ["a:1"]
    assert result.exit_code == 1
    assert "Not exported: job 'a:newer'" in result.stderr
    assert "is declared" in run("import", "-", "--replace", input=line("a:declared")).stderr


def test_a_failed_export_leaves_the_last_good_file(run, tmp_path, monkeypatch):
    run("import", FIXTURE)
    target, export = tmp_path / "jobs.jsonl", Reader.stored_rows
    target.write_text("the last good export")

    def interrupted(self, prefix):
        yield next(export(self, prefix))
        raise StoreUnavailable("MongoDB went away")

    monkeypatch.setattr(Reader, "stored_rows", interrupted)

    assert run("export", target).exit_code == 69
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the last good export"]


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["import", "readbeat"], 2, "did you mean 'redbeat'?"),
        (["import", "."], 2, "Is a directory"),
        (["import", "shelve"], 2, "import shelve FILE"),
        (["import", "redbeat", "file"], 2, "give one SOURCE"),
        (["import", "Django_Celery_Beat"], 2, "needs your app"),
        (["export", "no/such/folder/jobs.jsonl"], 1, "cannot write"),
    ],
)
def test_wrong_arguments_are_explained(run, words, code, message):
    result = run(*words)
    assert result.exit_code == code
    assert message in result.stderr


def test_a_large_file_is_streamed_both_ways(run, tmp_path):
    source, copy = tmp_path / "source.jsonl", tmp_path / "copy.jsonl"
    with source.open("w") as file:
        file.writelines(line(f"job {n:05}", args=["x" * 20_000]) for n in range(2500))

    tracemalloc.start()
    try:
        assert run("import", source).stdout == "2,500 created.\n"
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    run("export", copy)

    assert peak < source.stat().st_size * 0.6
    with copy.open() as file:
        assert [json.loads(each)["name"] for each in file] == [f"job {n:05}" for n in range(2500)]


def pauses_line(*pauses, paused=True):
    return line(paused=paused, pauses=pauses)


def test_pauses_keep_their_reasons_and_ends(run, client):
    client.register("job", "t", "5m")
    client.pause("job", reason="deploy", until="1h")
    client.pause("job", reason="unpaid")
    pauses, exported = client.job("job").pauses, run("export").stdout
    assert run("import", "-", "--namespace", "copy", input=exported).stdout == "1 created.\n"
    assert run("export", "--namespace", "copy").stdout == exported
    assert run("import", "-", input=exported).stdout == "1 unchanged.\n"

    for reason in ("unpaid", None):
        client.resume("job", reason=reason, all=reason is None)
        assert "would change its pause" in run("import", "-", input=exported).stderr
        assert run("import", "-", "--replace", input=exported).stdout == "1 updated.\n"
        assert client.job("job").pauses == pauses


def test_a_pause_that_has_ended_since_the_export_stops_nothing(run, client):
    exported = pauses_line({"reason": "deploy", "until": "2020-01-01"})
    for outcome in ("created", "unchanged"):
        assert run("import", "-", input=exported).stdout == f"1 {outcome}.\n"
        assert not client.job("job").paused


@pytest.mark.parametrize(
    ("pauses", "cause"),
    [
        (pauses_line({}, paused=False), "not paused"),
        (pauses_line({"untill": "2100-01-01"}), "may have reason"),
        (pauses_line({"until": "soon"}), "pauses"),
        (pauses_line({"reason": "A"}, {"reason": "a"}), "same reason"),
    ],
)
def test_bad_pauses_are_named_and_their_job_is_not_taken(run, client, pauses, cause):
    result = run("import", "-", input=pauses)
    assert result.exit_code == 1
    assert cause in result.stderr
    assert list(client.jobs()) == []
