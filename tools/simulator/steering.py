"""Someone who steers jobs through the product's `Client`, while everything else goes on."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from celery_mongobeat import JobNotFound, StoreUnavailable
from celery_mongobeat.client.base import TIMEOUT_SECONDS
from celery_mongobeat.client.client import client_on
from simulator.evidence import Act, Harm, Request
from simulator.jobs import SHARED_LEASE, Job, Setting
from simulator.scheduler import EPOCH_MS
from simulator.world import Member, World

_PAUSE_SECONDS = 0.3


class Operator(Member):
    def __init__(self, world: World) -> None:
        super().__init__(world, "operator", TIMEOUT_SECONDS)
        self.client = client_on(self.db)
        #: The jobs that are in the middle of a story, such as a pause and its resume.
        self.busy: set[str] = set()
        self._backfilled_from = EPOCH_MS  # Each backfill has ticks of its own, before those of the last.

    def register_all(self) -> None:
        stored = [job for job in self.world.evidence.jobs.values() if not job.is_declared]
        result = self.client.register_many({"name": job.name, **job.entry(job.period_ms)} for job in stored)
        assert not result.failures, result.failures

    def begin(self, kind: str, job: Job, story: Callable[[Job], None]) -> None:
        def tell() -> None:
            story(job)
            self.busy.remove(job.name)

        if job.name not in self.busy:
            self.busy.add(job.name)
            self.world.note_fault(kind, Harm.NONE, job.name, 0)
            self.process.spawn(kind, tell)

    # The stories.

    def pause_and_resume(self, job: Job) -> None:
        period_ms = job.setting.period_ms
        self._change("pause", job, Setting(period_ms, is_paused=True), partial(self.client.pause, job.name))
        self.process.sleep(self.process.random.uniform(0, 8))
        self._change("resume", job, Setting(period_ms), partial(self.client.resume, job.name))

    def change_schedule(self, job: Job) -> None:
        # Never a shorter period than the first, or a backlog of long runs could not drain.
        self._register("change", job, job.period_ms + self.process.random.choice([0, 500, 1000, 2000]))

    def unregister_and_register(self, job: Job) -> None:
        def unregister() -> None:
            with suppress(JobNotFound):  # An earlier try did it, and its reply was lost.
                self.client.unregister(job.name)

        self._change("unregister", job, Setting(None), unregister)
        self.process.sleep(self.process.random.uniform(0, 4))
        self._register("register", job, job.period_ms)

    def backfill(self, job: Job) -> None:
        period_ms, end = job.setting.period_ms, self._backfilled_from
        self._backfilled_from = start = end - period_ms * self.process.random.randint(1, 4)
        ticks = tuple(range(start + -start % period_ms, end, period_ms))
        request = self._request(job, "backfill", ticks)
        with suppress(StoreUnavailable):
            count = self.client.backfill(job.name, _datetime(start), _datetime(end))
            assert count == len(ticks), f"backfill says {count} runs, and the range has {len(ticks)} ticks"
            request.is_granted = True

    def run_now(self, job: Job) -> None:
        request = self._request(job, "manual")
        with suppress(StoreUnavailable):
            result = self.client.run_now(job.name)
            request.run_id, request.is_granted = result.task_id, result.acquired
        self._note("run_now", job.name, request.began)

    def release(self, job: Job, *, force: bool) -> None:
        name, began = SHARED_LEASE if job.takes_shared_lease else job.name, self.world.scheduler.now_ms
        with suppress(JobNotFound):  # Nobody has taken that lease yet.
            self._until_answered(lambda: self.client.release(name, force=force))
        self._note("force" if force else "release", name, began)

    # Their parts.

    def _register(self, kind: str, job: Job, period_ms: int) -> None:
        call = partial(self.client.register, job.name, **job.entry(period_ms), replace=True)
        self._change(kind, job, Setting(period_ms), call)

    def _change(self, kind: str, job: Job, setting: Setting, call: Callable[[], object]) -> None:
        began = self.world.scheduler.now_ms
        job.begin_change(began, setting)
        self._until_answered(call)
        job.end_change(self.world.scheduler.now_ms)
        self._note(kind, job.name, began)

    def _request(self, job: Job, trigger: str, ticks: tuple[int, ...] = ()) -> Request:
        request = Request(job.name, trigger, self.world.scheduler.now_ms, ticks)
        self.world.evidence.requests.append(request)
        return request

    def _until_answered(self, call: Callable[[], object]) -> None:
        while True:
            with suppress(StoreUnavailable):
                call()
                return
            self.process.sleep(_PAUSE_SECONDS)

    def _note(self, kind: str, name: str, began: float) -> None:
        self.world.evidence.acts.append(Act(kind, name, began, self.world.scheduler.now_ms))
        self.world.trace.add(self.name, f"has done {kind} for {name}", (name,))


def _datetime(time_ms: int) -> datetime:
    return datetime.fromtimestamp(time_ms / 1000, UTC)
