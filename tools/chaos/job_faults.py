"""What befalls a single job: its code hangs, its row is damaged, or an operator pauses or backfills it."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pymongo.collection import Collection

from celery_mongobeat import Client, StoreUnavailable
from chaos.evidence import Backfill, Fault
from chaos.faults import Planned
from chaos.jobs import Job, Window, from_ms
from chaos.patience import patiently

_MAX_BACKFILL_TICKS = 30


def hang_file(folder: Path, job: str) -> Path:
    """While it exists, that job's code does not return in any node."""
    return folder / f"{job}.hangs"


class JobFaults:
    def __init__(self, client: Client, rows: Collection, folder: Path, window: Window) -> None:
        self.backfills: list[Backfill] = []
        self._client, self._rows, self._folder, self._window = client, rows, folder, window

    def hit(self, fault: Planned, job: Job) -> Iterator[Fault]:
        """Returns when the fault is healed."""
        patiently(lambda: self._client.job(job.name))  # A declared job has no row until a node has started.
        began, in_force = time.monotonic(), None
        match fault.kind:
            case "hang":
                self._hang(job, fault.seconds)
            case "damage":
                self._damage(job, *fault.damage, fault.seconds)
            case "pause":
                in_force = self._pause(job, fault.seconds)
            case "backfill":
                self._backfill(job)
        yield Fault(fault.kind, fault.part, job.name, began, time.monotonic(), in_force=in_force)

    def _hang(self, job: Job, seconds: float) -> None:
        path = hang_file(self._folder, job.name)
        path.touch()
        time.sleep(seconds)
        path.unlink()

    def _damage(self, job: Job, field: str, value: Any, seconds: float) -> None:
        """Afterwards the field gets its old value back, unless a node has written a good one."""
        row = {"_id": {"$regex": f":{job.name}$"}}
        old = patiently(lambda: self._rows.find_one(row))
        for key in field.split("."):
            old = old.get(key) if isinstance(old, dict) else None
        patiently(lambda: self._rows.update_one(row, {"$set": {field: value}}))
        time.sleep(seconds)
        repair = {"$unset": {field: ""}} if old is None else {"$set": {field: old}}
        patiently(lambda: self._rows.update_one(row | {field: value}, repair))

    def _pause(self, job: Job, seconds: float) -> tuple[float, float]:
        patiently(lambda: self._client.pause(job.name))
        paused = time.monotonic()
        time.sleep(seconds)
        resuming = time.monotonic()
        patiently(lambda: self._client.resume(job.name))
        return paused, resuming

    def _backfill(self, job: Job) -> None:
        """The latest ticks that no other backfill has, so that each run belongs to one request."""
        taken = {tick for earlier in self.backfills if earlier.job == job.name for tick in earlier.ticks}
        now, after = time.time() * 1000, max(taken, default=0)
        ticks = [tick for tick in job.ticks(self._window) if after < tick < now][-_MAX_BACKFILL_TICKS:]
        if ticks:
            answer = None
            # Never repeated: the call may have gone through, and a second one would be a second request.
            with suppress(StoreUnavailable):
                start, end = from_ms(ticks[0]), from_ms(ticks[-1] + 1)
                answer = int(self._client.backfill(job.name, start, end, again=True))
            self.backfills.append(Backfill(job.name, ticks, answer))
