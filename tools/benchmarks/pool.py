"""Many jobs wait for the few slots of a pool. For how much of the time is a task running in each slot?"""

import time
from dataclasses import dataclass
from itertools import accumulate

from benchmarks.rig import PATIENCE, Rig, Sample, require, require_alive
from benchmarks.seed import registration
from benchmarks.server_status import ServerStatus
from benchmarks.workload import OURS, POOL, SLOW_TASK, Workload, key
from celery_mongobeat import Client
from harness import Cluster, wait_for

_APP = "benchmarks.pool_app"


@dataclass(frozen=True)
class Pool:
    jobs: int
    slots: int
    seconds: float  # Of each run.
    contender: str = OURS

    def __str__(self) -> str:
        return f"{self.jobs:,} jobs of {self.seconds:g} s through {self.slots} slots"

    def run(self, rig: Rig) -> Sample:
        with rig.database() as url, rig.broker() as broker, Cluster() as cluster, ServerStatus(url) as server:
            self._store(url)
            env = Workload(OURS, broker.url, url, guarded=True, slots=self.slots).environment()
            # With threads to spare, only the pool holds the runs back.
            worker = cluster.worker(app=_APP, concurrency=2 * self.slots, env=env)
            before = server.counts()
            beat = cluster.beat(app=_APP, loglevel="WARNING", env=env)

            def all_have_run() -> bool:
                require_alive([beat, worker])
                return len(cluster.records()) >= self.jobs

            least = self.jobs * self.seconds / self.slots
            wait_for(all_have_run, 2 * least + PATIENCE, "every run", every=max(0.1, least / 100))
            counts = server.counts() - before
            beat.terminate()
            worker.terminate()
            runs = cluster.records()
        require(
            sorted(run["key"] for run in runs) == list(map(key, range(self.jobs))),
            "a job did not run exactly once",
        )
        return occupancy([(run["began"], run["ended"]) for run in runs], self.slots) | {
            "operations": counts.operations / self.jobs,
            "documents": counts.documents / self.jobs,
        }

    def _store(self, url: str) -> None:
        due = time.time() - 1
        with Client(url=url, timeout=60) as client:
            failures = client.register_many(
                registration(number, due)
                | {"task": SLOW_TASK, "args": [key(number), self.seconds], "pool": POOL}
                for number in range(self.jobs)
            ).failures
        require(not failures, f"the jobs were refused: {failures}")


def occupancy(runs: list[tuple[float, float]], slots: int) -> Sample:
    """From the first start to the last end. Each run is given by its start and its end."""
    changes = sorted(change for began, ended in runs for change in ((began, 1), (ended, -1)))
    most = max(accumulate(step for _, step in changes))
    require(most <= slots, f"{most} ran at once")
    elapsed = changes[-1][0] - changes[0][0]
    return {"elapsed": elapsed, "busy": sum(ended - began for began, ended in runs) / (slots * elapsed)}
