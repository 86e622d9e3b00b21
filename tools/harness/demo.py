"""Run three beats and a worker on a real MongoDB, kill two of the beats, and count what the worker ran."""

import argparse
import contextlib
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from celery_mongobeat import Client
from celery_mongobeat.dev import warden
from celery_mongobeat.dev.mongodb import LocalMongoDB
from harness import Cluster, Port, Process, binaries, journal, wait_for
from harness.binaries import ROOT

Line = dict[str, Any]

# The jobs of examples/demo/shop.py: two that must run on every tick, and one that must never overlap.
PERIODS_MS = {"poll-orders": 1000, "sample-prices": 200}
SHOWN = "poll-orders"
EXCLUSIVE = "export"

# What --serve adds, so that the dashboard has trouble to show and jobs to edit.
MORE_TASKS = """

@app.task(name="shop.charge_renewals")
def charge_renewals(plan):
    time.sleep(0.4)
    raise ConnectionError("the payment gateway answered 502 Bad Gateway")


@app.task(name="shop.send_report")
def send_report(customer):
    time.sleep(0.8)
"""
STORED_JOBS: list[dict[str, Any]] = [
    {"name": "charge-renewals", "task": "shop.charge_renewals", "schedule": "10s", "args": ["monthly"]},
    # No worker takes this queue, so it stalls.
    {"name": "sync-stock", "task": "shop.poll_orders", "schedule": "20s", "stall_after": "5s"}
    | {"options": {"queue": "warehouse"}, "description": "Copies stock levels from the warehouse"},
    {"name": "report:acme", "task": "shop.send_report", "schedule": "15s", "args": ["acme"]},
    {"name": "report:globex", "task": "shop.send_report", "schedule": "0 8 * * mon", "args": ["globex"]}
    | {"timezone": "Europe/Berlin"},
]
PAUSED = "report:globex"


@dataclass(frozen=True)
class Tally:
    ticks: int
    duplicates: int
    gaps: int


def tally(starts: Iterable[int], period: int, end: int) -> Tally:
    """Compare the due times of the runs that started with every tick from the first of them to `end`."""
    started = [due for due in starts if due <= end]
    expected = range(min(started, default=end), end + 1, period)
    return Tally(len(expected), len(started) - len(set(started)), len(set(expected) - set(started)))


def overlaps(events: Iterable[str]) -> int:
    """How many runs started before an earlier one had ended."""
    running = found = 0
    for event in events:
        if event == "start" and running:
            found += 1
        running += 1 if event == "start" else -1
    return found


class Demo:
    def __init__(self, cluster: Cluster, url: str) -> None:
        self.cluster, self.url = cluster, url
        self.journal = cluster.folder / "shop.jsonl"
        self.journal.touch()
        self.shown = 0
        cluster.env.update(MONGOBEAT_URL=url, CELERY_BROKER_URL=url, SHOP_JOURNAL=str(self.journal))
        cluster.write_app((ROOT / "examples" / "demo" / "shop.py").read_text() + MORE_TASKS, "shop")
        print("Starting a worker and three beats on examples/demo/shop.py")
        self.worker = cluster.worker(app="shop")
        self.beats = [cluster.beat(app="shop") for _ in range(3)]
        for beat in self.beats:
            beat.wait_for_log("beat: Starting")

    def run(self) -> bool:
        """Return whether every tick ran exactly once."""
        print(f"\nRuns of {SHOWN}, and the ticks of all jobs that each beat has sent so far:")
        self.watch(5)
        for _ in range(2):
            busiest = max((beat for beat in self.beats if beat.alive), key=sent_by)
            print(f"Killing {busiest.name}, the busiest, with SIGKILL")
            busiest.kill()
            self.watch(5)
        end = round(time.time() * 1000)

        print("\n$ celery mongobeat status")
        status = self.cluster.mongobeat("status")
        print(status.stdout + status.stderr)
        print("A killed node stays in that list until it has been silent for 15 s. No tick waits for that.\n")

        # A tick that a beat claimed just before its death goes out again some seconds later.
        with contextlib.suppress(TimeoutError):
            wait_for(lambda: not any(count.gaps for count in self.tallies(end).values()), 15)
        return self.report(end) and status.returncode == 0

    def watch(self, runs: int) -> None:
        for _ in range(runs):
            line = self.worker.wait_until(lambda: self.lines(SHOWN)[self.shown :], 30, "the next tick")[0]
            self.shown += 1
            due = datetime.fromtimestamp(line["due_ms"] / 1000, UTC)
            sent = "  ".join(
                f"{beat.name} {sent_by(beat) if beat.alive else 'dead':<4}" for beat in self.beats
            )
            late = line["at_ms"] - line["due_ms"]
            print(f"  {due:%H:%M:%S} UTC  started {late:>4} ms later   {sent.rstrip()}")

    def report(self, end: int) -> bool:
        print("What the worker ran, by the tasks' own notes:")
        tallies = self.tallies(end)
        for job, count in tallies.items():
            print(f"  {job:<14} {count.ticks:>4} ticks, {count.duplicates} duplicates, {count.gaps} gaps")
        events = [line["event"] for line in self.lines(EXCLUSIVE)]
        runs, overlapping = events.count("start"), overlaps(events)
        print(f"  {EXCLUSIVE:<14} {runs:>4} runs, {overlapping} overlapping")
        once = not any(count.duplicates or count.gaps for count in tallies.values())
        return once and runs > 0 and not overlapping

    def serve(self) -> None:
        """Run the dashboard until Ctrl-C."""
        print("\nStarting the two beats again, and the dashboard. Ctrl-C stops everything.")
        for beat in self.beats:
            if not beat.alive:
                beat.restart()
        self.make_trouble()
        port, env = Port(), {"MONGOBEAT_EDITABLE_TASKS": "shop.*"}
        dashboard = self.cluster.celery("mongobeat", "serve", "--port", str(port), name="dashboard", env=env)
        printed = 0
        with contextlib.suppress(KeyboardInterrupt):
            while dashboard.alive:
                log = dashboard.log()
                print(log[printed:], end="", flush=True)
                printed = len(log)
                time.sleep(0.2)
            raise RuntimeError(f"The dashboard ended with {dashboard.returncode}")

    def make_trouble(self) -> None:
        print("Adding a job that fails, one that stalls and one that is paused")
        with Client(url=self.url, actor="demo") as client:
            for job in STORED_JOBS:
                client.register(**job)
                client.run_now(job["name"])
            client.pause(PAUSED, reason="contract under review", until="3d")
            wait_for(
                lambda: {job.trouble for job in client.jobs(troubled=True)} >= {"failing", "stalled"},
                60,
                what="a failing and a stalled job",
            )

    def lines(self, job: str) -> list[Line]:
        return [line for line in journal.read(self.journal) if line["job"] == job]

    def tallies(self, end: int) -> dict[str, Tally]:
        return {
            job: tally((line["due_ms"] for line in self.lines(job)), period, end)
            for job, period in PERIODS_MS.items()
        }


def sent_by(beat: Process) -> int:
    return beat.log().count("Sending due task")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--serve", action="store_true", help="then keep running, with the dashboard")
    serve = parser.parse_args().serve
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]

    print("Starting MongoDB, which is the broker too")
    with LocalMongoDB(binaries.mongod(), warden.temporary_folder("demo")) as mongo, Cluster() as cluster:
        try:
            demo = Demo(cluster, mongo.url("shop"))
            passed = demo.run()
            print("Two of three beats died, and every tick ran once." if passed else "The demo FAILED.")
            if not passed:
                print(cluster.logs(15), file=sys.stderr)
            elif serve:
                demo.serve()
        except (RuntimeError, TimeoutError) as error:
            print(f"{cluster.logs(15)}\n\nThe demo FAILED. {error}", file=sys.stderr)
            return 1
    return 0 if passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
