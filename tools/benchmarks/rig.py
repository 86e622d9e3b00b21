"""What trials share: the servers, data that is seeded once, and the ways to start and watch a beat."""

import re
import signal
import sys
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeVar

from pymongo import MongoClient

from benchmarks.brokers import Broker, RabbitBroker, RedisBroker
from benchmarks.workload import SCHEDULERS, Workload
from harness import Cluster, Mongo, Process, RabbitMQ, Redis, ReplicaSet, wait_for

T = TypeVar("T")

Sample = dict[str, Any]
CACHE_GB = 2  # A million jobs fit.
PATIENCE = 600  # Seconds, for what should take a few. A loaded machine is slow, not broken.


class Invalid(Exception):
    """The trial's figures would mean nothing."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Invalid(problem)


class Trial(Protocol):
    """A frozen dataclass, so that scenarios that name equal trials share the samples. `str` is its label."""

    contender: str

    def run(self, rig: "Rig") -> Sample: ...


class Rig(ExitStack):
    """A server starts when it is first asked for, and ends with the rig."""

    def __init__(self, profiles: Path | None = None) -> None:
        super().__init__()
        self._profiles = profiles
        self._kept: dict[Hashable, Any] = {}
        self.versions: dict[str, str] = {}
        #: How long a trial took to set up, and by what factor each set-up exceeded its estimate.
        self.set_up_seconds: dict[Trial, float] = {}
        self.overruns = [1.0]

    @cached_property
    def mongo(self) -> Mongo:
        server = self.enter_context(Mongo(cache_gb=CACHE_GB))
        self.versions["MongoDB"] = server.command("buildInfo")["version"]
        return server

    @cached_property
    def redis(self) -> Redis:
        return self.enter_context(Redis())

    @cached_property
    def rabbitmq(self) -> RabbitMQ:
        return self.enter_context(RabbitMQ())

    def broker(self, *, rabbitmq: bool = False) -> closing[Broker]:
        broker = RabbitBroker(self.rabbitmq.url) if rabbitmq else RedisBroker(self.redis.url)
        self.versions["RabbitMQ" if rabbitmq else "Redis"] = broker.version()
        return closing(broker)

    @contextmanager
    def database(self, server: Mongo | ReplicaSet | None = None) -> Iterator[str]:
        url = (server or self.mongo).fresh_url()
        try:
            yield url
        finally:
            with MongoClient(url) as client:
                client.drop_database(client.get_default_database())

    def kept(self, name: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave the first time."""
        if name not in self._kept:
            self._kept[name] = make()
        return self._kept[name]

    @contextmanager
    def profiling(self, trial: Trial, pid: int) -> Iterator[None]:
        """If profiles are wanted, sample that process during the block."""
        if self._profiles is None:
            yield
            return
        self._profiles.mkdir(parents=True, exist_ok=True)
        path = self._profiles.resolve() / (re.sub(r"\W+", "-", str(trial).replace(",", "")) + ".txt")
        command = [Path(sys.executable).with_name("py-spy"), "record", "--pid", pid, "--output", path]
        command += ["--format", "raw", "--rate", 200, "--threads", "--function", "--nonblocking"]
        with Cluster() as cluster:
            spy = Process("py-spy", command, cluster.folder / "py-spy.log")
            cluster.processes.append(spy)
            spy.wait_for_log("Sampling process")
            yield
            spy.signal(signal.SIGINT)
            require(spy.wait() == 0, f"py-spy failed:\n{spy.tail()}")


def seed(cluster: Cluster, module: str, workload: Workload) -> None:
    seeder = cluster.python("-m", module, env=workload.environment())
    require(seeder.wait(PATIENCE) == 0, f"the jobs could not be stored:\n{seeder.tail()}")


def start_beat(cluster: Cluster, workload: Workload, loglevel: str = "WARNING") -> Process:
    return cluster.beat(
        app="benchmarks.app",
        scheduler=SCHEDULERS[workload.contender],
        loglevel=loglevel,
        env=workload.environment(),
    )


def require_alive(processes: list[Process]) -> None:
    for process in processes:
        if not process.alive:
            raise Invalid(f"{process.name} ended with {process.returncode}:\n{process.tail()}")


def await_message(broker: Broker, queue: str, beat: Process, count: int = 1) -> float:
    """The time at which the queue has that many messages."""

    def arrived() -> bool:
        require_alive([beat])
        return broker.length(queue) >= count

    wait_for(arrived, PATIENCE, f"message {count} on the queue {queue!r}", every=0.02)
    return time.time()
