"""A type checker catches the mistakes that users make most, and passes what the manual teaches."""

import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from celery_mongobeat import states
from celery_mongobeat.client import reports
from celery_mongobeat.jobs import types

#: Each line that ends in `# wrong` must be an error, and no other.
PROGRAM = """
from datetime import UTC, datetime, timedelta

from celery.schedules import crontab

from celery_mongobeat import AsyncClient, BeatEntry, Client, JobSpec, preview

jobs = Client()
for schedule in ("0 8 * * *", "5m"):
    jobs.register("a", "t", schedule, overlap="skip", catchup="all", labels={"plan": "free"})
jobs.register("a", "t", [crontab(0, 2), timedelta(hours=1), 30, datetime.now(UTC)])
jobs.register("a", "t", "1h", overlap="skp")  # wrong
jobs.register("a", "t", object())  # wrong
jobs.register("a", "t", "1h", labels={"tenant": 42})  # wrong
jobs.update("a", schedule=object())  # wrong
jobs.override("a", schedule="1h", until="7d", stall_after="1h")
jobs.override("a", task="other")  # wrong
jobs.resume("a", catchup="everything")  # wrong
preview(object())  # wrong

jobs.jobs(state="paused")
jobs.jobs(state="pasued")  # wrong
print(jobs.job("a").last_status == "ok", jobs.job("a").trouble == "failing")
print(jobs.job("a").last_status == "success")  # wrong
print(jobs.history("a")[0].status == "failed")  # wrong

jobs.sync("r/", ({"name": f"r/{n}", "task": "t", "schedule": "1h", "args": [n]} for n in range(3)))
jobs.sync("r/", [{"name": "r/1", "task": "t", "schedule": "1h", "kwrags": {}}])  # wrong
jobs.register_many([{"name": "r/1", "schedule": "1h"}])  # wrong
spec: JobSpec = {"name": "a", "task": "t", "schedule": "1h", "paused": True}
entry: BeatEntry = {"task": "t", "schedule": crontab(0, 2), "overlap": "wait", "options": {"queue": "q"}}
entry = {"task": "t", "schedule": "1h", "overlapp": "wait"}  # wrong


async def view() -> None:
    await AsyncClient().register("a", "t", "1h", overlap="skp")  # wrong
"""


def test_mypy_finds_each_mistake_and_nothing_else(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    # From the project's folder, so that it shares the cache of the lint.
    command = [sys.executable, "-m", "mypy", "--strict", "--no-pretty", program]
    output = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True).stdout
    found = {int(line) for line in re.findall(r"program\.py:(\d+): error", output)}
    lines = enumerate(PROGRAM.split("\n"), 1)
    assert found == {number for number, line in lines if line.endswith("# wrong")}, output


def words(literal):
    return {word for part in get_args(literal) for word in ([part] if isinstance(part, str) else words(part))}


@pytest.mark.parametrize(
    ("literal", "enum"),
    [
        (types.OverlapPolicy, states.Overlap),
        (types.CatchupPolicy, states.Catchup),
        (reports.State, states.JobState),
        (reports.TroubleKind, states.Trouble),
        (reports.TriggerKind, states.Trigger),
    ],
)
def test_a_literal_has_the_values_of_its_enum(literal, enum):
    assert words(literal) >= set(enum)


def test_an_entry_of_history_may_have_any_final_status():
    assert {*states.RunStatus, *states.SendStatus} - words(reports.EntryStatus) == {states.SendStatus.PENDING}
