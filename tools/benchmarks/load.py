"""The load on MongoDB, in counts: what a tick writes and keeps, and what an idle node asks."""

import time
from collections import Counter
from dataclasses import dataclass

from benchmarks.brokers import Broker
from benchmarks.burst import check
from benchmarks.rig import PATIENCE, Rig, Sample, await_message, require, require_alive, seed, start_beat
from benchmarks.server_status import ServerStatus
from benchmarks.workload import JOBS, OURS, Workload
from harness import RELEASE, Cluster, Process, release_env, wait_for

_ROWS, _HISTORY = "cron_lock", "cron_run"
#: For the last confirmations, and for whatever the monitor writes about the ticks.
_AFTERMATH_SECONDS = 4


@dataclass(frozen=True)
class Load:
    """One node sends one tick of each job, and is then watched for `idle_seconds`."""

    jobs: int
    idle_seconds: float
    guarded: bool = False  # If so, a worker runs the ticks.
    release: bool = False
    contender: str = OURS

    def __str__(self) -> str:
        notes = {"with the guard": self.guarded, f"release {RELEASE}": self.release}
        return ", ".join([f"load of {self.jobs:,} ticks", *filter(notes.get, notes)])

    def run(self, rig: Rig) -> Sample:
        with (
            rig.database() as url,
            rig.broker() as broker,
            Cluster(release_env() if self.release else None) as cluster,
            ServerStatus(url) as server,
        ):
            workload = Workload(OURS, broker.url, url, self.jobs, int(time.time()) - 1, guarded=self.guarded)
            seed(cluster, "benchmarks.seed", workload)
            keys_before, connections_before = _index_keys(server), server.connections()
            before = server.counts()
            processes = self._tick(cluster, workload, broker)
            time.sleep(_AFTERMATH_SECONDS)
            keys, ticked = _index_keys(server) - keys_before, server.counts()
            time.sleep(self.idle_seconds)
            idle = server.counts() - ticked
            connections = server.connections() - connections_before
            require_alive(processes)
            row, record = server.stored(_ROWS), server.stored(_HISTORY)
            if not self.guarded:
                check(broker.sent(), self.jobs)
        busy = ticked - before
        ticks = busy - idle.over(busy.seconds)
        return {
            "documents": ticks.documents / self.jobs,
            "operations": ticks.operations / self.jobs,
            "index_keys": keys.total() / self.jobs,
            "keys_by_index": {name: count / self.jobs for name, count in keys.most_common()},
            "idle_operations": idle.operations / idle.seconds,
            "connections": connections,
            "row_bytes": row.document,
            "row_index_bytes": row.indexes,
            "record_bytes": record.document,
            "record_index_bytes": record.indexes,
        }

    def _tick(self, cluster: Cluster, workload: Workload, broker: Broker) -> list[Process]:
        """Start the processes, and return them when each job has had its tick."""
        if not self.guarded:
            beat = start_beat(cluster, workload)
            await_message(broker, JOBS, beat, self.jobs)
            return [beat]
        worker = cluster.worker(app="benchmarks.app", pool="solo", concurrency=1, env=workload.environment())
        processes = [worker, start_beat(cluster, workload)]

        def all_have_run() -> bool:
            require_alive(processes)
            return worker.log().count(" succeeded in ") >= self.jobs

        wait_for(all_have_run, PATIENCE, "every run", every=0.5)
        require(not broker.length(JOBS), "there are more messages than jobs")
        return processes


def _index_keys(server: ServerStatus) -> Counter[str]:
    return Counter(
        {
            f"{collection}.{index}": count
            for collection in (_ROWS, _HISTORY)
            for index, count in server.index_keys(collection).items()
        }
    )
