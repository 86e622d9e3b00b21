"""Many jobs fall due at one instant. How long until the broker has the last message?"""

import math
import re
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, replace
from statistics import median
from urllib.parse import urlsplit

import psutil
from pymongo import MongoClient

from benchmarks.brokers import Broker, Pulses, Sent, lateness
from benchmarks.rig import CACHE_GB, PATIENCE, Invalid, Rig, Sample, require, require_alive, seed, start_beat
from benchmarks.workload import (
    BATCH,
    DJANGO,
    JOBS,
    LOOP,
    MONGO,
    OURS,
    READY,
    REDBEAT,
    STOCK,
    Workload,
    key,
)
from celery_mongobeat import Client
from harness import RELEASE, Cluster, LinkProcess, Process, ReplicaSet, release_env

#: Rough seconds from nothing to ready, and more for each 10,000 jobs. They only save waiting.
_SET_UP = {
    LOOP: (0.6, 0),
    BATCH: (0.6, 0),
    OURS: (1, 1.2),
    STOCK: (0.6, 1.2),
    REDBEAT: (1.2, 0.5),
    MONGO: (1.3, 4),
    DJANGO: (2.8, 5),
}
_STORING = (1, 0.4)
_ATTEMPTS = 5


class _NotReady(Exception):
    """The due instant came too soon."""


@dataclass(frozen=True)
class Burst:
    contender: str
    jobs: int
    declared: bool = False  # Stock beat's jobs always are.
    nodes: int = 1
    pulse: bool = False
    members: int = 0  # Of a replica set. With none, MongoDB is standalone.
    round_trip_ms: int = 0  # Between the nodes and MongoDB.
    rabbitmq: bool = False
    loglevel: str = "WARNING"
    release: bool = False  # Whether the last release runs, and not today's code.
    turn: int = 0  # Tells apart measurements of the same thing in one round.
    limit: float = PATIENCE  # It is cut off after this many seconds.

    def __str__(self) -> str:
        notes = {
            "declared": self.declared,
            f"{self.nodes} nodes": self.nodes > 1,
            f"replica set of {self.members}": self.members,
            f"{self.round_trip_ms} ms away": self.round_trip_ms,
            "RabbitMQ": self.rabbitmq,
            f"at {self.loglevel}": self.loglevel != "WARNING",
            f"release {RELEASE}": self.release,
            f"turn {self.turn}": self.turn,
        }
        return ", ".join([f"burst of {self.jobs:,}", self.contender, *filter(notes.get, notes)])

    @property
    def _stored_late(self) -> bool:
        """Our stored jobs are added to running nodes, so that no guess at their start-up is needed."""
        return self.contender == OURS and not self.declared

    def run(self, rig: Rig) -> Sample:
        """The jobs carry their due instant, so it is chosen before the set-up, from earlier ones' times."""
        fixed, each = _STORING if self._stored_late else _SET_UP[self.contender]
        estimate = fixed + each * self.jobs / 10_000
        allowance = 1.25 * rig.set_up_seconds.get(self, estimate * max(1, median(rig.overruns[-5:])))
        with ExitStack() as stack:
            # For this trial alone: even idle, three members would disturb the others.
            servers = None
            if self.members:
                servers = stack.enter_context(ReplicaSet(members=self.members, cache_gb=CACHE_GB))
            mongods = [member.process for member in (servers.members if servers else [rig.mongo])]
            for _ in range(_ATTEMPTS):
                try:
                    with rig.database(servers) as database, rig.broker(rabbitmq=self.rabbitmq) as broker:
                        sample = self._attempt(rig, database, mongods, broker, allowance)
                except _NotReady:
                    allowance = 2 * allowance + 1
                else:
                    rig.set_up_seconds[self] = sample["set_up"]
                    rig.overruns.append(sample["set_up"] / estimate)
                    return sample
        raise Invalid(f"it was not ready in time in {_ATTEMPTS} attempts")

    def _attempt(
        self, rig: Rig, database: str, mongods: list[Process], broker: Broker, allowance: float
    ) -> Sample:
        # Between ready and due, for the start-up to die down. Nodes need longer, to learn of each other.
        calm = 2.5 if self.nodes > 1 else 0.5 if self.contender in (LOOP, BATCH) else 1
        with ExitStack() as stack:
            nodes_database = database
            if self.round_trip_ms:
                link = stack.enter_context(LinkProcess(urlsplit(database).port, self.round_trip_ms / 1000))
                nodes_database = link.url(database)
            cluster = stack.enter_context(Cluster(release_env() if self.release else None))
            pulses = stack.enter_context(Pulses(broker.url)) if self.pulse else None
            if self._stored_late:
                nodes = self._start(rig, cluster, nodes_database, broker, due=0)
                require(self._ready(nodes, database, broker, time.time() + PATIENCE), "it never got ready")
            began = time.time()
            due = math.ceil(began + allowance + calm)  # RedBeat keeps whole seconds.
            if self._stored_late:
                # In a process of the cluster, so that each version stores its own rows.
                seed(cluster, "benchmarks.seed", Workload(OURS, broker.url, database, self.jobs, due))
            else:
                nodes = self._start(rig, cluster, nodes_database, broker, due)
            if not self._ready(nodes, database, broker, due - calm):
                raise _NotReady
            sample: Sample = {"set_up": time.time() - began}
            with ExitStack() as profile:
                time.sleep(max(0, due - calm - time.time()))
                if self.contender == OURS and not self.release:
                    profile.enter_context(rig.profiling(self, nodes[0].pid))
                time.sleep(max(0, due - 0.2 - time.time()))
                require(not broker.length(JOBS) or time.time() > due - 0.1, "messages came too early")
                cpu_before = cpu_seconds(nodes), cpu_seconds(mongods)
                time.sleep(max(0, due - time.time()))
                sample |= self._watch(nodes, broker, due)
                if self.contender == OURS:
                    sample["cpu"] = cpu_seconds(nodes) - cpu_before[0]
                    sample["mongod_cpu"] = cpu_seconds(mongods) - cpu_before[1]
            if pulses:
                end = due + sample["seconds"]
                nodes[0].wait_until(lambda: any(p.tick > end for p in pulses.seen), PATIENCE, "a later tick")
                late = lateness(pulses.seen)
                sample["pulse_late"] = max(late[tick] for tick in late if due - 1 <= tick <= end)
            # Stop first, so that a message too many is seen.
            for node in nodes:
                node.terminate() if self.contender == OURS else node.kill()
            sent = broker.sent()
            check(sent, self.jobs, complete=not sample["cut_off"])
            sample["messages"] = len(sent)
            if self.contender == OURS:
                _check_history(sent, database)
            if self.nodes > 1:
                sample |= _shares(nodes, sent)
            return sample

    def _start(self, rig: Rig, cluster: Cluster, database: str, broker: Broker, due: int) -> list[Process]:
        store = database
        if self.contender == REDBEAT:
            store = rig.redis.fresh_url()
        elif self.contender == DJANGO:
            store = str(cluster.folder / "django.sqlite3")
        declared = self.declared or self.contender == STOCK
        workload = Workload(self.contender, broker.url, store, self.jobs, due, declared, "canary", self.pulse)
        workload = replace(workload, logs_claims=self.nodes > 1)
        if self.contender in (LOOP, BATCH):
            return [cluster.python("-m", "benchmarks.bare", env=workload.environment())]
        if self.contender != OURS and not declared:
            seed(cluster, "benchmarks.seed_peer", workload)
        return [start_beat(cluster, workload, self.loglevel) for _ in range(self.nodes)]

    def _ready(self, nodes: list[Process], database: str, broker: Broker, deadline: float) -> bool:
        client = Client(url=database) if self.nodes > 1 else None
        while time.time() < deadline:
            require_alive(nodes)
            if broker.length(READY) and (client is None or len(client.nodes()) == self.nodes):
                return True
            time.sleep(0.05)
        return False

    def _watch(self, nodes: list[Process], broker: Broker, due: int) -> Sample:
        """Ask for the queue's length ever less often: times are good to 1% or 2 ms, for little of a core."""
        sample: Sample = {}
        while True:
            ended = [node for node in nodes if not node.alive]
            count = broker.length(JOBS)
            elapsed = time.time() - due
            if count:
                sample.setdefault("first", elapsed)
            if count >= self.jobs:
                return sample | {"seconds": elapsed, "cut_off": False}
            if elapsed > self.limit:
                return sample | {"seconds": self.limit, "cut_off": True}
            # A bare loop ends by itself, maybe before RabbitMQ has queued all that it was sent.
            require_alive([node for node in ended if node.returncode or self.contender not in (LOOP, BATCH)])
            time.sleep(min(max(elapsed / 100, 0.002), 0.1))


def check(sent: list[Sent], jobs: int, *, complete: bool = True) -> None:
    """Each job has one message, with a task id of its own. After a cut-off, one at most."""
    keys, wanted = {message.key for message in sent}, set(map(key, range(jobs)))
    require(len(keys) == len(sent), f"{len(sent) - len(keys)} of the messages repeat a job")
    require(len({message.task_id for message in sent}) == len(sent), "messages share a task id")
    require(keys <= wanted, f"{len(keys - wanted)} of the messages belong to no job")
    require(keys == wanted or not complete, f"{len(wanted - keys)} of the jobs have no message")


def cpu_seconds(processes: list[Process]) -> float:
    times = [psutil.Process(process.pid).cpu_times() for process in processes]
    return sum(each.user + each.system for each in times)


def _check_history(sent: list[Sent], database: str) -> None:
    """It counts the stored records, since the client reads history one job at a time."""
    with MongoClient(database) as client:
        recorded = client.get_default_database().cron_run.count_documents({"sendStatus": "sent"})
    require(recorded >= len(sent), f"history has {recorded} of the {len(sent)} sends")


def share_of_claims_lost(nodes: list[Process]) -> float:
    """By what each node logs as it leaves."""
    won = lost = 0
    for node in nodes:
        counts = re.search(r"It won (\d+) claims and lost (\d+)", node.log())
        require(counts, f"{node.name} did not log its claims:\n{node.tail()}")
        won, lost = won + int(counts[1]), lost + int(counts[2])
    return lost / (won + lost)


def _shares(nodes: list[Process], sent: list[Sent]) -> Sample:
    senders = Counter(message.pid for message in sent)
    shares = sorted(senders[node.pid] / max(1, len(sent)) for node in nodes)
    return {
        "lost": share_of_claims_lost(nodes),
        "least_share": shares[0],
        "middle_share": shares[len(shares) // 2],
        "most_share": shares[-1],
    }
