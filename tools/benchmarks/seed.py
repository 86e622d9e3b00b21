"""Stores mongobeat's jobs, many times faster than registering each would."""

import struct

import bson
from bson.raw_bson import RawBSONDocument
from pymongo import MongoClient

from benchmarks.rig import require
from benchmarks.workload import PERIOD, TASK, Workload, job_name, key, last_run
from celery_mongobeat import Client

_CHUNK = 10_000


def registration(number: int, due: float) -> dict[str, object]:
    return {
        "name": job_name(number),
        "task": TASK,
        "schedule": PERIOD,
        "args": [key(number)],
        "last_run_at": last_run(due),
    }


def store_jobs(url: str, jobs: int, due: int, *, spread: bool = False) -> None:
    """Register two jobs, see that the second's row is a copy of the first's, and copy it for the rest.

    With `spread`, the jobs fall due one after the other, evenly over the period that starts at `due`.
    """

    def due_ms(number: int) -> int:
        return due * 1000 + spread * (number * PERIOD * 1000 // jobs)

    registrations = [registration(number, due_ms(number) / 1000) for number in (0, 1)]
    failures = Client(url=url).register_many(registrations).failures
    require(not failures, f"the jobs were refused: {failures}")
    with MongoClient(url) as client:
        rows = client.get_default_database().cron_lock
        first, second = rows.find({"source": "stored"}, sort=[("_id", 1)])
        template, marker = bson.encode(first), key(0).encode()

        def copy(number: int) -> bytes:
            row = template.replace(marker, key(number).encode())
            for ago_ms in (0, PERIOD * 1000):  # A row holds its next tick, and its last.
                row = row.replace(_int64(due_ms(0) - ago_ms), _int64(due_ms(number) - ago_ms))
            return row

        require(
            {**bson.decode(copy(1)), "rev": None} == {**second, "rev": None},
            "rows differ by more than name, argument and times, so a copy is not what register would store",
        )
        for start in range(2, jobs, _CHUNK):
            numbers = range(start, min(start + _CHUNK, jobs))
            rows.insert_many((RawBSONDocument(copy(number)) for number in numbers), ordered=False)
        client.admin.command("fsync")  # Now, and not in the middle of a measurement.


def _int64(value: int) -> bytes:
    return struct.pack("<q", value)


if __name__ == "__main__":
    workload = Workload.inherited()
    store_jobs(workload.store, workload.jobs, workload.due)
