"""What all the processes of a round share."""

import itertools
import math
from collections import defaultdict
from random import Random

from celery import Celery

import celery_mongobeat
from simulator.broker import Queues
from simulator.database import Database, SimulatedConnection
from simulator.evidence import Evidence, Fault, Harm, Life
from simulator.network import Link, Network
from simulator.scheduler import Process, Scheduler
from simulator.trace import EVERY_JOB, Trace


class World:
    def __init__(self, random: Random, database: Database, evidence: Evidence) -> None:
        self.random, self.database, self.evidence = random, database, evidence
        self.scheduler = Scheduler(random)
        self.trace = Trace(self.scheduler)
        self.network = Network(self.scheduler, self.trace)
        self.queues = Queues(self.network)
        evidence.called_lost = self.trace.called_lost
        evidence.escaped_errors = self.scheduler.escaped_errors
        self.members: list[Member] = []
        # The jobs whose code is at fault for the time being.
        self.hanging_in_beat: set[str] = set()
        self.hanging_in_workers: set[str] = set()
        self.failing: set[str] = set()
        #: The periods that a deploy has changed, for the nodes that start from then on.
        self.deployed_periods: dict[str, int] = {}
        self._numbers: dict[str, itertools.count[int]] = defaultdict(lambda: itertools.count(1))

    def new_process(self, role: str) -> Process:
        return Process(self.scheduler, f"{role}-{next(self._numbers[role])}", role)

    def living(self, *roles: str) -> list["Member"]:
        return [each for each in self.members if each.process.is_alive and each.process.role in roles]

    def note_fault(self, kind: str, harm: Harm, target: str, seconds: float, where: str = "") -> Fault:
        now_ms = self.scheduler.now_ms
        fault = Fault(kind, harm, target, now_ms, now_ms + seconds * 1000)
        self.evidence.faults.append(fault)
        length = f", for {seconds:.1f} s" if 0 < seconds < math.inf else ""
        self.trace.add("FAULT", f"{kind}: {target}{where}{length}", EVERY_JOB)
        return fault


class Member:
    """A process of the cluster, with its links."""

    def __init__(self, world: World, role: str, timeout_seconds: float) -> None:
        self.world, self.process = world, world.new_process(role)
        self.name = self.process.name
        self.mongodb_link = Link(world.network, self.process, world.network.mongodb)
        self.broker_link = Link(world.network, self.process, world.network.broker)
        self.db = SimulatedConnection(world.database, self.mongodb_link, timeout_seconds)
        self.life = world.evidence.lives[self.name] = Life(role, world.scheduler.now_ms)
        world.members.append(self)
        world.trace.add(self.name, "starts", EVERY_JOB)

    def crash(self) -> None:
        self.life.ended, self.life.has_crashed = self.world.scheduler.now_ms, True
        self.process.end()

    def discard(self) -> None:
        """At the end of the round."""
        self.process.unwind()

    def configure(self, app: Celery) -> None:
        app.conf.update(broker_url="memory://", task_ignore_result=True, result_expires=None)
        if self.world.evidence.guarded:
            celery_mongobeat.install(app)
