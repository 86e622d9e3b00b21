"""The cluster of a run: start it, put it through the faults, let it drain, and gather the evidence."""

import json
import math
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from threading import Event
from typing import Self

from pymongo import MongoClient

from celery_mongobeat import Client, StoreUnavailable
from chaos import faults, workflows
from chaos.broker import RedisBroker
from chaos.evidence import Entry, Evidence, Fault, read_journal
from chaos.faults import NODES, WORKERS, Planned
from chaos.job_faults import JobFaults
from chaos.jobs import Window, jobs_for, series_name, to_ms
from chaos.mongodb import MONGODBS
from chaos.network import Network
from chaos.patience import PATIENCE_SECONDS, patiently
from chaos.rabbit import RabbitBroker
from harness import Cluster, Process

BROKERS = {"redis": RedisBroker, "rabbitmq": RabbitBroker}
_SKEWS = (90, -45, 0.7)
_POOLS = (("prefork", 6), ("threads", 16))
_LEAD_MS = 4000  # From fixing the window to its first tick.
_HISTORY_LIMIT = 100_000


class Stage:
    def __init__(
        self, rate: float, mongodb: str, broker: str, say: Callable[[str], None], *, guarded: bool
    ) -> None:
        self.jobs, self._guarded = jobs_for(rate, guarded=guarded), guarded
        self.faults: list[Fault] = []
        self._rate, self._mongodb_name, self._broker_name, self._say = rate, mongodb, broker, say
        self._processes: dict[str, Process] = {}
        self._drained = False
        self._evidence: Evidence | None = None
        self._ending = Event()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._mongodb = stack.enter_context(MONGODBS[self._mongodb_name]())
            self._broker = stack.enter_context(BROKERS[self._broker_name]())
            ports = {"mongodb": self._mongodb.ports, "broker": [self._broker.port]}
            self._network = stack.enter_context(Network(NODES, ports))
            url = self._mongodb.url_for(None)
            self._client = stack.enter_context(Client(url=url, timeout=30))
            self._rows = stack.enter_context(MongoClient(url, w="majority")).get_default_database().cron_lock
            self._cluster = stack.enter_context(Cluster({"CELERY_BROKER_URL": self._broker.url}))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    def start(self, seconds: float) -> None:
        """Start the nodes and workers, with jobs that tick for this long."""
        cluster, window_file = self._cluster, self._cluster.folder / "window.json"
        cluster.env.update(CHAOS_RATE=str(self._rate), CHAOS_WINDOW=str(window_file))
        cluster.env["CHAOS_GUARD"] = "on" if self._guarded else "off"
        for name, skew in zip(NODES, _SKEWS, strict=True):
            env = self._network.environment(name) | {"MONGOBEAT_URL": self._mongodb.url_for(name)}
            self._processes[name] = cluster.beat(name=name, app="chaos.app", env=env, skew=skew)
        for name, (pool, size) in zip(WORKERS, _POOLS, strict=True):
            env = {"MONGOBEAT_URL": self._mongodb.url_for(name)}
            self._processes[name] = cluster.worker(
                name=name, app="chaos.app", pool=pool, concurrency=size, env=env, wait=False
            )
        for name, process in self._processes.items():
            process.wait_until(lambda name=name: cluster.records(process=name), 180, "its imports")

        origin = int(time.time() * 1000)
        self.window = Window(origin, origin + _LEAD_MS, origin + _LEAD_MS + int(seconds * 1000))
        self._zero = time.monotonic() + _LEAD_MS / 1000
        self._job_faults = JobFaults(self._client, self._rows, cluster.folder, self.window)
        draft = window_file.with_suffix(".draft")
        draft.write_text(json.dumps(self.window))
        draft.rename(window_file)
        stored = [{"name": job.name, **job.entry(self.window)} for job in self.jobs if job.stored]
        for error in patiently(lambda: self._client.register_many(stored)).failures.values():
            raise error

    def inflict(self, plan: Sequence[Planned]) -> None:
        """Returns when the last tick is past and every fault is healed. A busy machine only delays faults."""
        lanes = {fault.lane for fault in plan}
        with ThreadPoolExecutor(len(lanes) + 1) as pool:
            try:
                running = [pool.submit(self._run_lane, [f for f in plan if f.lane == lane]) for lane in lanes]
                while time.time() * 1000 < self.window.end or not all(lane.done() for lane in running):
                    for lane in running:
                        if lane.done():
                            lane.result()
                    self._broker.restore_overdue()
                    if self._guarded:
                        self._broker.repeat_some()
                    time.sleep(1)
            finally:
                self._ending.set()
        for lane in running:
            lane.result()

    def drain(self) -> None:
        """Wait until no tick, message or run is left, or until nothing has started for a long time."""
        progress, deadline = 0, time.monotonic() + PATIENCE_SECONDS
        while True:
            for name, process in self._processes.items():
                self.faults += faults.revive("node" if name in NODES else "worker", process)
            self._broker.restore_overdue()
            # In the order in which work moves on.
            if self._all_sent() and self._broker.is_empty() and self._workers_are_idle():
                self._drained = True
                return
            if time.monotonic() > deadline:
                deliveries = read_journal(self._cluster.records()).deliveries
                started = len({(d.job, d.tick) for d in deliveries if d.started < math.inf})
                if started == progress:
                    return
                progress, deadline = started, time.monotonic() + PATIENCE_SECONDS
            time.sleep(1)

    def evidence(self) -> Evidence:
        history = [
            Entry(
                series_name(job.name, entry.trigger),
                entry.status,
                to_ms(entry.first_tick),
                to_ms(entry.tick),
                entry.count,
                to_ms(entry.at),
                entry.reason or entry.error,
            )
            for job in self.jobs
            if not job.victim_of
            for entry in patiently(lambda job=job: self._client.history(job.name, _HISTORY_LIMIT))
            if entry.tick is not None
        ]
        lines = self._cluster.records()
        journal = read_journal(lines)
        journal = journal._replace(
            deliveries=[each for each in journal.deliveries if not workflows.is_workflow(each.job)],
            publishes=[each for each in journal.publishes if not workflows.is_workflow(each.job)],
        )
        messages = [each for each in self._broker.messages() if not workflows.is_workflow(each.job)]
        workflow_runs = [
            workflows.WorkflowRun(
                name,
                to_ms(entry.tick),
                entry.status,
                entry.unfollowed,
                entry.ended_at and to_ms(entry.ended_at),
            )
            for name in (workflows.STEPS if self._guarded else ())
            for entry in patiently(lambda name=name: self._client.history(name, _HISTORY_LIMIT))
            if entry.started_at
        ]
        self._evidence = Evidence(
            self.jobs,
            self.window,
            journal,
            messages,
            self.faults,
            history,
            self._drained,
            self._job_faults.backfills,
            clock_offset=time.time() - time.monotonic(),
            guarded=self._guarded,
            workflows=workflows.Workflows(lines, workflow_runs),
        )
        return self._evidence

    def keep_logs(self, folder: Path) -> None:
        """Every log, the journal, and one JSON line for each fault, message and entry of history."""
        shutil.copytree(self._cluster.folder, folder, dirs_exist_ok=True)
        for name, server in self._mongodb.servers.items():
            shutil.copy(server.process.log_path, folder / f"{name.replace(' ', '-')}.log")
        shutil.copy(self._broker.process.log_path, folder / "broker.log")
        tables = {"faults": [fault._asdict() for fault in self.faults]}
        if self._evidence:
            tables["messages"] = [asdict(message) for message in self._evidence.messages]
            tables["history"] = [entry._asdict() for entry in self._evidence.history]
        for name, rows in tables.items():
            (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))

    def _run_lane(self, plan: Sequence[Planned]) -> None:
        for fault in plan:
            if self._ending.wait(self._zero + fault.at - time.monotonic()):
                return
            fault = fault.cut_short(self.window.end / 1000 - time.time())
            self._say(f"{time.monotonic() - self._zero:7.1f} s  {fault}")
            if fault.part in ("mongodb", "chunk"):
                happened = self._mongodb.hit(fault)
            elif fault.part == "broker":
                happened = faults.hit_broker(fault, self._broker)
            elif fault.part == "link":
                happened = faults.hit_link(fault, self._network)
            elif fault.part == "job":
                happened = self._job_faults.hit(fault, next(j for j in self.jobs if j.name == fault.target))
            else:
                happened = faults.hit_process(fault, self._processes[fault.target])
            self.faults.extend(list(happened))

    def _all_sent(self) -> bool:
        with suppress(StoreUnavailable):
            done = {job.name for job in self._client.jobs() if job.state == "finished" and not job.pending}
            return done >= {job.name for job in self.jobs if not job.victim_of}
        return False

    def _workers_are_idle(self) -> bool:
        lines = self._cluster.records()
        ends = {fault.process: fault.healed for fault in self.faults if fault.kind != "freeze"}
        unreturned = (d for d in read_journal(lines).deliveries if d.returned == math.inf)
        if any(d.entered > ends.get(d.worker, -math.inf) for d in unreturned):
            return False
        time.sleep(1)  # Then look again, for a retry, or a message that a worker has put off.
        return len(self._cluster.records()) == len(lines) and self._broker.is_empty()
