"""Input far over a limit is refused before it is expanded."""

import subprocess
import sys

SCRIPT = """
import resource
from decimal import Decimal
from types import MappingProxyType

from celery_mongobeat import InvalidJob
from celery_mongobeat.jobs.definition import JOB_OPTIONS
from celery_mongobeat.control.registration import read_registration

resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
text = "\\u00e9" * 100_000
huge = "\\u00e9" * 300_000_000
doubled = [1]
for _ in range(30):
    doubled = [doubled, doubled]


class Expands:
    def __json__(self):
        return [text] * 100_000


values = [
    huge,
    doubled,
    [text] * 100_000,
    [text.encode()] * 100_000,
    [{text: 1}] * 50_000,
    [10**4000] * 200_000,
    [Decimal("1" * 100_000)] * 100_000,
    [Expands()],
]
cases = [(field, value) for field in ("name", "task", "schedule", "paused", *JOB_OPTIONS) for value in values]
cases += [("args", [value]) for value in values] + [("kwargs", MappingProxyType({"a": huge})), (huge, 1)]
cases += [("options", {key: value}) for key in ("task_id", "headers", "queue") for value in values]
for number, (field, value) in enumerate(cases):
    print(number, field[:20], flush=True)
    try:
        read_registration({"name": "job", "task": "t", "schedule": "1h", field: value}, "UTC")
    except InvalidJob as error:
        assert len(str(error)) < 2000
    else:
        raise AssertionError("it was accepted")
"""


def test_every_field_refuses_huge_and_repeated_values_within_a_gigabyte():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=60, check=False
    )
    assert done.returncode == 0, (done.stdout.splitlines()[-1:], done.stderr[-2000:])
