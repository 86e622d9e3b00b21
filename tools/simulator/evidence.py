"""What the checks go by. Times are true, in ms.

Only `history`, `alerts` and `handed_over` are the product's word.
"""

import math
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple

from celery_mongobeat.monitoring.alerts.rules import Alert
from celery_mongobeat.runs.records import Record
from simulator.jobs import Job, Part
from simulator.workflows import StepVisit

HUNG_JOB, DAMAGED_ROW = "hung job", "damaged row"
#: A receipt names a run by this many of its id's last characters.
RUN_ID_END = 12


class Harm(Enum):
    """What a fault does to the promises, which is all that the checks need to know of it."""

    PROCESS = "process"  # The target is dead, frozen, or cannot rely on a server.
    SLOWNESS = "slowness"  # The target's link works, slowly.
    MONGODB = "MongoDB"  # It is out, for everyone.
    BROKER = "broker"  # Likewise.
    JOB = "job"  # The target is a job that hangs, is damaged or is refused.
    NONE = "none"  # It excuses nothing.


@dataclass
class Fault:
    kind: str
    harm: Harm
    target: str
    began: float
    ended: float


@dataclass
class Life:
    """Of a node or a worker."""

    role: str
    began: float
    ended: float = math.inf
    asked_to_stop: float = math.inf
    has_crashed: bool = False


@dataclass
class Publish:
    """One try of a node to publish one message."""

    node: str
    job: str
    tick: int
    trigger: str
    run_id: str
    began: float
    arrived: float | None = None  # When the broker took it, if it did.
    is_acknowledged: bool = False  # The node was told so.


@dataclass
class Visit:
    """One message in one worker."""

    worker: str
    job: str
    tick: int
    run_id: str
    retries: int
    taken: float
    returned: float = math.inf  # From Celery's tracer.
    started: float | None = None  # The task's body.
    ended: float = math.inf
    outcome: str | None = None  # The body's own word: done, failed, retry, aborted, refused or put off.


@dataclass
class Hold:
    """The time for which a task saw its lease as not aborted."""

    lease: str
    token: int
    visit: Visit
    first_seen: float
    last_seen: float


class Act(NamedTuple):
    """A call of the operator's, with its repeats."""

    kind: str
    job: str
    began: float
    ended: float


@dataclass
class Request:
    """Runs that the operator asked for."""

    job: str
    trigger: str
    began: float
    ticks: tuple[int, ...] = ()  # Of a backfill.
    run_id: str | None = None  # Of a manual run.
    is_granted: bool = False  # If not, the call failed, and may have taken effect all the same.


@dataclass
class Stoppage:
    """A fault that stops a job's runs, and lasts until the operator has seen it or has waited long enough."""

    fault: Fault
    mended_at: float = math.inf
    #: When the operator first saw the job in trouble, and then well again.
    shown_at: float = math.inf
    cleared_at: float = math.inf


@dataclass
class Evidence:
    jobs: dict[str, Job]
    guarded: bool
    lease_ms: int
    #: As Redis and RabbitMQ do. If not, MongoDB keeps them.
    broker_keeps_receipts: bool = True
    #: The ends of the ids of the runs that a node told MongoDB it was about to publish.
    handed_over: set[str] = field(default_factory=set)
    lives: dict[str, Life] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    publishes: list[Publish] = field(default_factory=list)
    visits: list[Visit] = field(default_factory=list)
    holds: list[Hold] = field(default_factory=list)
    has_workflows: bool = False
    step_visits: list[StepVisit] = field(default_factory=list)
    workflow_history: list[Record] = field(default_factory=list)
    acts: list[Act] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    #: The time, the process and the traceback of each error that the product did not handle.
    escaped_errors: list[tuple[float, str, str]] = field(default_factory=list)
    #: The time, the job and the tick of each run that a node's log calls lost.
    called_lost: list[tuple[float, str, str]] = field(default_factory=list)
    history: list[Record] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)  # Oldest first.
    stoppage: Stoppage | None = None
    #: When the last fault was over.
    calm_at: float = math.inf
    #: The ticks up to here are judged.
    cutoff: float = math.inf
    #: What was still under way when the round had waited long enough, by job.
    unfinished: dict[str, str] = field(default_factory=dict)

    def on_calendars(self) -> "Evidence":
        """Without the jobs that wait for others, which have checks of their own."""
        jobs = {name: job for name, job in self.jobs.items() if job.part is not Part.WAITING}
        return replace(
            self,
            jobs=jobs,
            publishes=[each for each in self.publishes if each.job in jobs],
            visits=[each for each in self.visits if each.job in jobs],
            history=[each for each in self.history if each.job_name in jobs],
            called_lost=[each for each in self.called_lost if each[1] in jobs],
        )
