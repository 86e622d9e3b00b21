"""Prometheus metrics. They are read from MongoDB, so every instance gives the same answer."""

from collections.abc import Callable, Iterator
from datetime import datetime

from flask import Blueprint, Response
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import CollectorRegistry

from ..client.reports import PoolInfo
from .board import Board
from .measuring import Measured, measured

MAX_JOBS = 2000

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


def _timestamp(time: datetime | None) -> float | None:
    return None if time is None else time.timestamp()


def _seconds(length: int | None) -> float | None:
    return None if length is None else length / 1000


# The label is `name`, since Prometheus keeps `job` for the scrape. None leaves the series out.
_PER_JOB: dict[str, tuple[str, Callable[[Measured], float | None]]] = {
    "failing": ("1 if its latest result is a failure.", lambda m: m.failing),
    "last_success_timestamp_seconds": (
        "When a run last succeeded.",
        lambda m: _timestamp(m.job.last_success),
    ),
    "next_run_timestamp_seconds": ("Its next tick.", lambda m: _timestamp(m.job.next_run)),
    "lateness_seconds": (
        "How long its oldest due tick has waited to be sent.",
        lambda m: m.lateness_ms / 1000,
    ),
    "last_duration_seconds": ("How long its last run took.", lambda m: _seconds(m.job.last_duration_ms)),
    "runs_total": ("Runs sent.", lambda m: m.job.run_count),
    # No counter: it drops by one when a lost run ends well after all, which would look like a reset.
    "failures": ("Runs that failed, were aborted, lost or unconfirmed.", lambda m: m.job.fail_count),
    "skipped_total": ("Ticks skipped.", lambda m: m.job.skipped_count),
    "missed_total": ("Ticks missed.", lambda m: m.job.missed_count),
}
_PER_POOL: dict[str, tuple[str, Callable[[PoolInfo], float]]] = {
    "size": ("Its slots.", lambda pool: pool.size),
    "running": ("Runs that hold a slot and have started.", lambda pool: pool.running),
    "queued": ("Runs that hold a slot and wait for a worker.", lambda pool: pool.queued),
    "waiting": ("Jobs that wait for a slot.", lambda pool: pool.waiting),
    "trouble": ("1 if ticks wait and the pool makes no progress.", lambda pool: pool.trouble is not None),
}


class Collector:
    def __init__(self, board: Board, prefix: str | None) -> None:
        self._board = board
        self._prefix = prefix

    def collect(self) -> Iterator[Metric]:
        counts = dict(self._board.counts.get())
        failing = counts.pop("failing")
        yield GaugeMetricFamily(
            "mongobeat_live_nodes", "Live beat processes.", len(self._board.client.nodes())
        )
        by_state = GaugeMetricFamily("mongobeat_jobs", "All jobs, by state.", labels=["state"])
        for state, jobs_in_it in counts.items():
            by_state.add_metric([state], jobs_in_it)
        yield by_state
        yield GaugeMetricFamily(
            "mongobeat_failing_jobs", "All jobs whose latest result is a failure.", failing
        )
        by_trouble = GaugeMetricFamily(
            "mongobeat_troubled_jobs", "All jobs in trouble, by kind.", labels=["trouble"]
        )
        for trouble, jobs_in_it in self._board.reader.trouble_counts().items():
            by_trouble.add_metric([trouble], jobs_in_it)
        yield by_trouble
        is_healthy = not self._board.health.of_cluster().problems
        yield GaugeMetricFamily("mongobeat_healthy", "1 if the health command exits with 0.", is_healthy)

        yield from _per_pool(self._board.client.pools())

        jobs = measured(self._board.reader, MAX_JOBS + 1, source="declared")
        if self._prefix:
            jobs += measured(
                self._board.reader, MAX_JOBS + 1 - len(jobs), source="stored", prefix=self._prefix
            )
        yield GaugeMetricFamily(
            "mongobeat_series_truncated",
            f"1 if over {MAX_JOBS} jobs are chosen for series of their own, and the rest are left out.",
            len(jobs) > MAX_JOBS,
        )
        yield from _per_job(jobs[:MAX_JOBS])


def _per_pool(pools: list[PoolInfo]) -> Iterator[Metric]:
    for suffix, (description, read) in _PER_POOL.items():
        family = GaugeMetricFamily(f"mongobeat_pool_{suffix}", description, labels=["pool"])
        for pool in pools:
            family.add_metric([pool.name], read(pool))
        yield family


def _per_job(jobs: list[Measured]) -> Iterator[Metric]:
    states = GaugeMetricFamily(
        "mongobeat_job_state", "1 for the state that it is in.", labels=["name", "state"]
    )
    for each in jobs:
        states.add_metric([each.job.name, each.job.state], 1)
    yield states
    troubles = GaugeMetricFamily(
        "mongobeat_job_trouble", "1 for the trouble that it is in.", labels=["name", "trouble"]
    )
    for each in jobs:
        if each.job.trouble:
            troubles.add_metric([each.job.name, each.job.trouble], 1)
    yield troubles
    for suffix, (description, read) in _PER_JOB.items():
        kind = CounterMetricFamily if suffix.endswith("_total") else GaugeMetricFamily
        family = kind(f"mongobeat_job_{suffix}", description, labels=["name"])
        for each in jobs:
            if (value := read(each)) is not None:
                family.add_metric([each.job.name], value)
        yield family


def metrics_routes(board: Board, prefix: str | None) -> Blueprint:
    routes = Blueprint("metrics", __name__)
    registry = CollectorRegistry()  # Not the global one, which is the host app's.
    registry.register(Collector(board, prefix))  # type: ignore[arg-type, unused-ignore]

    @routes.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(registry), content_type=_TEXT_FORMAT)

    return routes
