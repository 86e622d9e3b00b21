"""Hourly jobs that fall due one after the other, on two nodes. How late are they, and at what load?"""

import math
import time
from dataclasses import dataclass
from statistics import quantiles

from benchmarks.brokers import Pulses
from benchmarks.burst import cpu_seconds, share_of_claims_lost
from benchmarks.rig import PATIENCE, Rig, Sample, require, require_alive, start_beat
from benchmarks.seed import store_jobs
from benchmarks.server_status import ServerStatus
from benchmarks.workload import JOBS, OURS, PERIOD, Workload
from celery_mongobeat import Client
from harness import Cluster

NODES = 2
#: The first job's due time is chosen before the jobs are stored, so these allow for a slow machine.
_START_SECONDS, _STORING_SECONDS_PER_JOB = 15, 0.0001


@dataclass(frozen=True)
class Hourly:
    jobs: int
    seconds: int
    contender: str = OURS

    def __str__(self) -> str:
        return f"{self.jobs:,} hourly jobs on {NODES} nodes, for {self.seconds} s"

    def run(self, rig: Rig) -> Sample:
        with (
            rig.database() as url,
            rig.broker() as broker,
            Pulses(broker.url, JOBS) as arrivals,
            Cluster() as cluster,
            ServerStatus(url) as server,
        ):
            start = math.ceil(time.time() + _START_SECONDS + _STORING_SECONDS_PER_JOB * self.jobs)
            end, ticks = start + self.seconds, math.ceil(self.jobs * self.seconds / PERIOD)
            store_jobs(url, self.jobs, start, spread=True)
            nodes = [
                start_beat(cluster, Workload(OURS, broker.url, url, logs_claims=True)) for _ in range(NODES)
            ]
            client = Client(url=url)
            nodes[0].wait_until(lambda: len(client.nodes()) == NODES, PATIENCE, "all nodes")
            require(time.time() < start, "the first job was due before the nodes were ready")

            time.sleep(start - time.time())
            before = server.counts(), cpu_seconds(nodes), cpu_seconds([rig.mongo.process])
            with rig.profiling(self, nodes[0].pid):
                time.sleep(end - time.time())
            load = server.counts() - before[0]
            cpu, mongod_cpu = cpu_seconds(nodes) - before[1], cpu_seconds([rig.mongo.process]) - before[2]

            def have_all_come() -> bool:
                require_alive(nodes)
                return sum(each.tick < end for each in arrivals.seen) >= ticks

            nodes[0].wait_until(have_all_come, PATIENCE, "a message for each tick")
            for node in nodes:
                node.terminate()
            lost = share_of_claims_lost(nodes)
        # No two jobs share an instant, so a tick's time names its job.
        seen = [each for each in arrivals.seen if each.tick < end]
        require(len({each.tick for each in seen}) == len(seen) == ticks, "a tick was sent twice")
        lateness = [each.arrived - each.tick for each in seen]
        percentiles = quantiles(lateness, n=100, method="inclusive")
        return {
            "ticks": ticks,
            "p50": percentiles[49],
            "p99": percentiles[98],
            "worst": max(lateness),
            "operations": load.operations / load.seconds,
            "documents": load.documents / load.seconds,
            "cpu": cpu / load.seconds,
            "mongod_cpu": mongod_cpu / load.seconds,
            "lost": lost,
        }
