"""That something does happen, and in time."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

from simulator.checks.case import Case, Tick, Times, Violation
from simulator.checks.guarantees import ISOLATION, NO_GAP, OUTLIVES_FAULTS
from simulator.evidence import HUNG_JOB, Evidence, Harm
from simulator.jobs import Job, Part
from simulator.trace import moment

#: A node counts as well once it has reached both servers for this long.
WARM_UP_MS = 5000
#: A tick is claimed, and if its node is well published, within this time.
ON_TIME_MS = 1000
#: A tick whose node fails after the claim is published by another within this time.
TAKEOVER_MS = 10_000
#: The most by which a job that hangs may delay the others.
HUNG_DELAY_MS = 5000
#: The longest that a healthy job may send nothing while a node reaches both servers, however slowly.
SILENCE_MS = 20_000
#: A node ends within this time of SIGTERM.
STOP_MS = 10_000
#: Once the faults have stopped, every job sends a tick, and its task starts, within this time. It
#: covers the longest put-off, a dead worker's lease, and one run.
RECOVERY_MS = 60_000


def ticks_go_out_on_time(case: Case) -> Iterator[Violation]:
    has_well_node = cache(case.has_well_node)
    hangs = Times((fault.began, fault.ended) for fault in case.evidence.faults if fault.kind == HUNG_JOB)
    for tick in case.ticks:
        job, due = tick.job, tick.due
        if not (_is_free_running(job) and tick.records and tick.expected and tick.expected.is_certain):
            continue
        rule = ISOLATION if case.suffers(Harm.JOB, due - WARM_UP_MS, due + ON_TIME_MS) else NO_GAP
        slack_ms = HUNG_DELAY_MS if hangs.touch(due - HUNG_DELAY_MS, due + ON_TIME_MS) else 0
        limit = due + ON_TIME_MS + slack_ms
        if job.catchup == "latest" and tick.records[0].at > limit and has_well_node(due - WARM_UP_MS, limit):
            yield tick.violates(rule, "a node was well, and nobody claimed it on time")
        elif tick.publishes and tick.publishes[0].began > limit:
            limit += _allowance_ms(case, tick, limit)
            if tick.publishes[0].began > limit and has_well_node(due - WARM_UP_MS, limit):
                late_ms = tick.publishes[0].began - due
                yield tick.violates(rule, f"a node was well, and it was published {late_ms:.0f} ms late")


def _allowance_ms(case: Case, tick: Tick, limit: float) -> float:
    """How much later a tick may be because the node that claimed it, or the tick before it, was not well."""
    since = tick.due - (SILENCE_MS if tick.job.catchup == "all" else WARM_UP_MS)
    if not case.has_troubled_node(since, limit):
        return 0
    # A slow node owns its ticks for longer.
    is_bounded = not case.suffers(Harm.SLOWNESS, since, limit)
    return TAKEOVER_MS if is_bounded and tick.job.catchup == "latest" else math.inf


def _is_free_running(job: Job) -> bool:
    """Whether nothing but the nodes and the servers decides when its ticks go out."""
    return job.is_healthy and job.overlap == "allow"


def no_healthy_job_goes_silent(case: Case) -> Iterator[Violation]:
    arrivals: dict[str, list[float]] = defaultdict(list)
    for publish in case.evidence.publishes:
        if publish.arrived is not None:
            arrivals[publish.job].append(publish.arrived)
    # A well node must leave a tick to a troubled one that has claimed it. Its time starts again from there.
    for tick in case.ticks:
        if tick.records and tick.publishes:
            claimed, limit = tick.records[0].at, tick.records[0].at + ON_TIME_MS
            if tick.publishes[0].began > limit and case.has_troubled_node(claimed, limit):
                arrivals[tick.job.name].append(claimed)
    for job in case.evidence.jobs.values():
        if not _is_free_running(job) or job.deadline_ms is not None:
            continue
        times = sorted([job.timeline[0].start, *arrivals[job.name], case.evidence.cutoff])
        longest_ms = SILENCE_MS + job.period_ms
        for last, following in pairwise(times):
            for start in range(int(last), int(following) - longest_ms, 1000):
                if case.has_well_node(start, start + longest_ms, may_be_slow=True):
                    text = f"{job.name} sent nothing from {moment(last)} to {moment(following)}."
                    yield Violation(ISOLATION, job.name, text, last, following)
                    break


def processes_outlive_faults(case: Case) -> Iterator[Violation]:
    for at, process, traceback in case.evidence.escaped_errors:
        yield Violation(
            OUTLIVES_FAULTS, None, f"{process} met an error that it did not expect:\n{traceback}", at, at
        )
    for name, life in case.evidence.lives.items():
        asked, limit = life.asked_to_stop, life.asked_to_stop + STOP_MS
        if (
            life.ended > limit
            and not case.is_disturbed(name, asked, limit)
            and not case.has_outage(asked, limit)
        ):
            yield Violation(
                OUTLIVES_FAULTS, None, f"{name} did not end within {STOP_MS} ms of SIGTERM.", asked, limit
            )


def every_job_recovers(case: Case) -> Iterator[Violation]:
    evidence = case.evidence
    for name in silent_jobs(evidence):
        text = f"{name} did not run within {RECOVERY_MS} ms of the last fault, at {moment(evidence.calm_at)}."
        yield Violation("liveness", name, text, evidence.calm_at, evidence.calm_at + RECOVERY_MS)
    for name, what in evidence.unfinished.items():
        text = f"{name}: long after the last fault, {what}."
        yield Violation("liveness", name, text, evidence.calm_at, evidence.cutoff)


def silent_jobs(evidence: Evidence) -> list[str]:
    """The jobs that have not run in time since the last fault. The crowd need only reach the broker."""
    calm_at = evidence.calm_at
    limits = dict.fromkeys(evidence.jobs, calm_at + RECOVERY_MS)
    # Runs that piled up during the faults take turns at the lease, and the next tick rightly waits for them.
    for visit in evidence.visits:
        if visit.tick < calm_at and visit.started and evidence.jobs[visit.job].overlap == "wait":
            limits[visit.job] = max(limits[visit.job], visit.started + RECOVERY_MS)
    sent = {
        publish.run_id: publish.job
        for publish in evidence.publishes
        if publish.began > calm_at
        and publish.trigger == "schedule"
        and (publish.arrived or math.inf) <= limits[publish.job]
    }
    recovered = {name for name in sent.values() if evidence.jobs[name].part is Part.CROWD}
    recovered.update(
        visit.job
        for visit in evidence.visits
        if visit.run_id in sent and (visit.started or math.inf) <= limits[visit.job]
    )
    return [name for name in evidence.jobs if name not in recovered]
