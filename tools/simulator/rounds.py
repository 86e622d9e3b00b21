"""One round: a fresh cluster, a stretch of faults, then calm until all work is done, then the checks.

A round depends on nothing but the seed and its own number, so it can be replayed alone.
"""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from random import Random
from typing import NamedTuple
from unittest.mock import patch

from celery_mongobeat.db.connection import Connection
from celery_mongobeat.downstream.notices import Notices, inbox_of
from celery_mongobeat.log import logger
from celery_mongobeat.monitoring.alerts.outbox import Outbox
from celery_mongobeat.runs.history import History
from celery_mongobeat.runs.workflows.records import Workflows
from celery_mongobeat.runtime import SYSTEM
from celery_mongobeat.settings import load_settings
from celery_mongobeat.ticks.reading import Rows
from simulator import jobs, workflows
from simulator.broker import job_of, tick_of
from simulator.checks import Verdict, judge
from simulator.checks.progress import RECOVERY_MS, silent_jobs
from simulator.checks.waiting import silent_waiting_jobs
from simulator.database import Database, virtual_timeout
from simulator.evidence import RUN_ID_END, Evidence
from simulator.faults import Faults
from simulator.node import Node
from simulator.steering import Operator
from simulator.stoppage import Stopper
from simulator.trace import EVERY_JOB, Trace, moment
from simulator.worker import Worker
from simulator.world import World

#: Every so many rounds have a crowd of jobs besides the few, to fill batches.
CROWD_EVERY = 3
_SETUP_SECONDS = 4
_FAULT_SECONDS = 45
#: After the jobs have recovered, all earlier work must be done within this time.
_DRAIN_SECONDS = 180
_ALL_RECORDS = 100_000


class Round(NamedTuple):
    evidence: Evidence
    trace: Trace
    verdict: Verdict


class Mode(NamedTuple):
    """Where one is None, each round draws its own."""

    guarded: bool | None = None
    broker_keeps_receipts: bool | None = None


def play(url: str, seed: int, number: int, mode: Mode) -> Round:
    """`url` names an empty database."""
    random = Random(f"{seed}/{number}")
    drawn = random.random() < 0.75, Random(f"{seed}/{number}/receipts").random() < 0.7
    guarded, keeps_receipts = (
        own if given is None else given for own, given in zip(drawn, mode, strict=True)
    )
    cast = jobs.few_jobs(random, guarded=guarded)
    if number % CROWD_EVERY == 0:
        cast += jobs.crowd(random, random.choice([150, 300, 600]))
    elif guarded:
        cast.append(jobs.job_to_stop(random))
    if guarded and number % CROWD_EVERY == 2:
        cast += jobs.waiting_jobs(Random(f"{seed}/{number}/waiting"))
    lease_ms = random.choice([3000, 6000, 10_000])
    evidence = Evidence({job.name: job for job in cast}, guarded, lease_ms, keeps_receipts)
    evidence.has_workflows = guarded and number % CROWD_EVERY == 2
    settings = replace(load_settings(url=url, namespace="simulated"), lease_ms=evidence.lease_ms)
    if guarded and number % CROWD_EVERY == 2:
        settings = replace(settings, pools=jobs.POOLS)
    database = Database(settings, Connection(settings, 60, SYSTEM))
    try:
        world = World(random, database, evidence)
        with _surroundings(world):
            _Director(world).run()
    finally:
        database.drop()
    return Round(evidence, world.trace, judge(evidence))


@contextmanager
def _surroundings(world: World) -> Iterator[None]:
    """Stand in for the little that the product does not take from its `Runtime`, and catch its log."""
    scheduler = world.scheduler
    with ExitStack() as stack:
        stack.enter_context(patch("pymongo.timeout", virtual_timeout(lambda: scheduler.seconds)))
        stack.enter_context(patch.object(logger, "handlers", [world.trace]))
        stack.enter_context(patch.object(logger, "propagate", False))
        stack.enter_context(patch.object(logging.getLogger("celery"), "handlers", [logging.NullHandler()]))
        stack.enter_context(patch("celery._state._tls", workflows.CurrentApps()))
        # Celery copies the code of each frame of a task's error, for a pickle that nobody makes here.
        stack.enter_context(patch("billiard.einfo._Frame.Code", staticmethod(lambda code: code)))
        yield


class _Director:
    """A process that no fault strikes."""

    def __init__(self, world: World) -> None:
        self._world, self._evidence, self._scheduler = world, world.evidence, world.scheduler
        self._process = world.new_process("director")
        self._db = world.database.direct

    def run(self) -> None:
        story = self._process.submit("round", self._direct)
        try:
            self._scheduler.run(story.done.is_set)
            story.result()
        finally:
            for member in self._world.members:
                member.discard()

    def _direct(self) -> None:
        world, evidence, random = self._world, self._evidence, self._world.random
        guard = "with" if evidence.guarded else "without"
        keeper = "the broker" if evidence.broker_keeps_receipts else "MongoDB"
        setup = f"{guard} install(app), receipts in {keeper}, leases of {evidence.lease_ms} ms"
        world.trace.add("round", setup, EVERY_JOB)
        operator = Operator(world)
        operator.process.spawn("register", operator.register_all)
        has_crowd = any(job.part is jobs.Part.CROWD for job in evidence.jobs.values())
        node_count = random.choice([1, 2, 2] if has_crowd else [1, 2, 2, 3, 3, 4])
        for kind in [Node] * node_count + [Worker] * random.choice([2, 3]):
            kind(world)
        faults = Faults(world, operator, has_crowd=has_crowd)
        self._process.sleep(_SETUP_SECONDS)
        for job in evidence.jobs.values():
            job.end_change(self._scheduler.now_ms)

        stopper = Stopper(world, operator) if "stopped" in evidence.jobs else None
        for seconds in faults.opening():
            self._process.sleep(seconds)
        end = self._scheduler.seconds + _FAULT_SECONDS
        while self._scheduler.seconds < end:
            self._process.sleep(faults.add_one())
        faults.stop()
        self._wait_for(faults.are_over, _DRAIN_SECONDS)
        if stopper:
            self._have_done(operator, stopper.notice_and_mend)
        evidence.calm_at = self._scheduler.now_ms
        world.trace.add("round", "the faults are over", EVERY_JOB)

        self._wait_for(
            lambda: not (silent_jobs(evidence.on_calendars()) or silent_waiting_jobs(evidence)),
            RECOVERY_MS / 1000 + _DRAIN_SECONDS,
        )
        if stopper:
            self._have_done(operator, stopper.see_it_clear)
        evidence.cutoff = self._scheduler.now_ms
        self._wait_for(lambda: not any(self._unfinished()), _DRAIN_SECONDS)
        evidence.unfinished = dict(self._unfinished()) | dict.fromkeys(
            operator.busy, "the operator's call had not ended"
        )
        self._read_records()

    def _have_done(self, operator: Operator, call: Callable[[], None]) -> None:
        doing = operator.process.submit("on call", call)
        self._wait_for(doing.done.is_set, math.inf)
        doing.result()

    def _wait_for(self, condition: Callable[[], bool], seconds: float) -> None:
        end = self._scheduler.seconds + seconds
        while not condition() and self._scheduler.seconds < end:
            self._process.sleep(1)

    def _unfinished(self) -> Iterator[tuple[str, str]]:
        """Each job with what is still to do for its ticks up to the cutoff. The costly reads come last."""
        evidence, cutoff = self._evidence, self._evidence.cutoff
        for message in self._world.queues.waiting:
            if tick_of(message) <= cutoff:
                yield job_of(message), f"a message for {moment(tick_of(message))} was still going round"
        for visit in evidence.visits:
            if (
                visit.tick <= cutoff
                and visit.returned == math.inf
                and not evidence.lives[visit.worker].has_crashed
            ):
                yield visit.job, f"{visit.worker} was still busy with {moment(visit.tick)}"
        for record in History(self._db).lapsed(2**62, _ALL_RECORDS):
            if (record.tick or 0) <= cutoff:
                yield record.job_name, f"history still had {moment(record.tick or 0)} as running"
        for run in Workflows(self._db).find({"flow.lookAt": {"$exists": True}}):
            if (run.record.tick or 0) <= cutoff:
                yield run.record.job_name, f"the steps of {moment(run.record.tick or 0)} had not ended"
        for name, row in Rows(self._db).read(evidence.jobs).items():
            if row.requests or any((send.first_tick or send.tick) <= cutoff for send in row.pending):
                yield name, "its row still had a send or a request"
            elif row.due_at is None or row.due_at <= cutoff + evidence.jobs[name].delay_ms:
                yield name, "its row still owed a tick"
            elif row.upstream and Notices(self._db).waiting_in(inbox_of(row), 1):
                yield name, "an upstream run still waited for it"
        if Notices(self._db).ended_runs(1):
            yield "delayed", "a run had not been passed on"

    def _read_records(self) -> None:
        for receipt in self._db.nodes.distinct("receipts"):
            self._evidence.handed_over.update(entry[-RUN_ID_END:] for entry in receipt.split())
        self._evidence.alerts = Outbox(self._db).posted()
        for alert in self._evidence.alerts:
            self._world.trace.add("alerts", f"{alert.job_name}: {alert.event} at {moment(alert.at)}")
        for name in workflows.STEPS if self._evidence.has_workflows else ():
            runs = History(self._db).of_job(name, _ALL_RECORDS)
            self._evidence.workflow_history += runs
            statuses = " ".join(f"{moment(each.tick or each.at)}={each.status}" for each in reversed(runs))
            self._world.trace.add("history", f"{name}: {statuses}")
        for name in self._evidence.jobs:
            records = History(self._db).of_job(name, _ALL_RECORDS)
            self._evidence.history += records
            statuses = " ".join(f"{moment(each.tick or each.at)}={each.status}" for each in reversed(records))
            self._world.trace.add("history", f"{name}: {statuses}")
