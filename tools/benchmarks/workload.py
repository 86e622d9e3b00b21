"""The jobs that every contender is given, and how a child process is told about them."""

import json
import os
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Self

TASK, SLOW_TASK = "benchmarks.work", "benchmarks.slow"
POOL = "pool"
#: Jobs are hourly, and last ran an hour before the due instant. Every scheduler can express that.
PERIOD = 3600

JOBS, READY, PULSE = "celery", "ready", "pulse"  # The queues.

OURS = "mongobeat"
STOCK, DJANGO, MONGO, REDBEAT = "stock beat", "django-celery-beat", "celerybeat-mongo", "RedBeat"
LOOP, BATCH = "send_task loop", "send_task loop in a batch"

#: What follows `celery beat -S`.
SCHEDULERS = {
    OURS: "celery_mongobeat.Scheduler",
    STOCK: "celery.beat.PersistentScheduler",
    DJANGO: "django_celery_beat.schedulers.DatabaseScheduler",
    MONGO: "celerybeatmongo.schedulers.MongoScheduler",
    REDBEAT: "redbeat.RedBeatScheduler",
}


def key(number: int) -> str:
    """A job's only argument, by which its message is known. The width is fixed, so rows can be copied."""
    return f"k{number:07}"


def job_name(number: int) -> str:
    return f"job-{key(number)}"


def last_run(due: float) -> datetime:
    return datetime.fromtimestamp(due - PERIOD, UTC)


@dataclass(frozen=True)
class Workload:
    contender: str
    broker: str
    store: str = ""  # Where the contender keeps its jobs.
    jobs: int = 0
    due: int = 0
    declared: bool = False  # Whether the jobs are in `beat_schedule`.
    canary: str = ""  # The name of one more job, due from the start. Its message says that beat is ready.
    pulse: bool = False  # Whether there is a one-second job too.
    guarded: bool = False
    slots: int = 0  # Of the pool.
    logs_claims: bool = False  # Whether a node says at its exit how many claims it won and lost.
    failover: bool = False  # Whether RedBeat is tuned to hand over quickly.

    def environment(self) -> dict[str, str]:
        return {"BENCHMARK_WORKLOAD": json.dumps(asdict(self))}

    @classmethod
    def inherited(cls) -> Self:
        return cls(**json.loads(os.environ["BENCHMARK_WORKLOAD"]))
