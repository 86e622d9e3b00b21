"""Pools, `@after` and `@delay`."""

import itertools
from collections import Counter
from collections.abc import Iterator

from celery_mongobeat.ticks.sends import run_id, send_id
from simulator.checks.case import Violation
from simulator.checks.guarantees import NO_GAP, NOTHING_VANISHES, ONE_HOLDER, ONE_MESSAGE, POOL_LIMIT
from simulator.evidence import Evidence
from simulator.jobs import POOLS, Job, Part
from simulator.trace import moment


def no_pool_runs_more_than_its_size(evidence: Evidence) -> Iterator[Violation]:
    """A task that has been told to abort no longer counts, as with a lease."""
    for pool, size in POOLS.items():
        holds = [hold for hold in evidence.holds if evidence.jobs[hold.visit.job].pool == pool]
        for hold in holds:
            runs = {
                each.visit.run_id for each in holds if each.first_seen <= hold.first_seen <= each.last_seen
            }
            if len(runs) > size:
                text = f"{len(runs)} runs of the pool {pool} ran at {moment(hold.first_seen)}."
                yield Violation(POOL_LIMIT, hold.visit.job, text, hold.visit.taken, hold.first_seen)


def each_good_run_is_followed_once(evidence: Evidence) -> Iterator[Violation]:
    for job in _waiting(evidence):
        if (upstream := job.upstream) is None:
            continue
        good = {
            run_id("simulated", job.name, send_id(each.tick or 0, each.id)): each
            for each in evidence.history
            if each.job_name == upstream and each.status == "ok"
        }
        recorded = {each.id for each in evidence.history if each.job_name == job.name}
        for run, record in good.items():
            if run not in recorded and (ended := record.ended or 0) <= evidence.cutoff:
                text = f"{job.name} has no record for the run of {upstream} that ended at {moment(ended)}."
                yield Violation(NOTHING_VANISHES, job.name, text, ended, ended)
        for each in evidence.publishes:
            if each.job == job.name and each.run_id not in good and each.began <= evidence.cutoff:
                text = (
                    f"{job.name} was sent for {moment(each.tick)}, and no such run of {upstream} ended well."
                )
                yield Violation(ONE_MESSAGE, job.name, text, each.tick, each.began)


def each_run_starts_once(evidence: Evidence) -> Iterator[Violation]:
    """With `acks_late`, a run whose worker was disturbed may rightly start again."""
    for job in (job for job in _waiting(evidence) if not job.acks_late):
        started = [
            each
            for each in evidence.visits
            if each.job == job.name and each.started and each.outcome != "put off"
        ]
        counts = Counter((each.run_id, each.retries) for each in started)
        for each in started:
            if counts.pop((each.run_id, each.retries), 0) > 1:
                text = f"{job.name} started twice for {moment(each.tick)}."
                yield Violation(ONE_MESSAGE, job.name, text, each.taken, each.taken)


def delayed_runs_never_overlap(evidence: Evidence) -> Iterator[Violation]:
    for job in (job for job in _waiting(evidence) if (job.schedule or "").startswith("@delay")):
        holds = sorted(
            (each for each in evidence.holds if each.visit.job == job.name), key=lambda each: each.first_seen
        )
        for earlier, later in itertools.pairwise(holds):
            if later.first_seen < earlier.last_seen:
                text = f"two runs of {job.name} ran at {moment(later.first_seen)}."
                yield Violation(ONE_HOLDER, job.name, text, earlier.first_seen, later.first_seen)


def every_job_goes_on(evidence: Evidence) -> Iterator[Violation]:
    for name in silent_waiting_jobs(evidence):
        text = f"{name} got no new run after the faults were over."
        yield Violation(NO_GAP, name, text, evidence.calm_at, evidence.cutoff)


def silent_waiting_jobs(evidence: Evidence) -> list[str]:
    fresh = {each.run_id for each in evidence.publishes if each.began > evidence.calm_at}
    started = {each.job for each in evidence.visits if each.started and each.run_id in fresh}
    return [job.name for job in _waiting(evidence) if job.name not in started]


def _waiting(evidence: Evidence) -> list[Job]:
    return [job for job in evidence.jobs.values() if job.part is Part.WAITING]


CHECKS = (
    no_pool_runs_more_than_its_size,
    each_good_run_is_followed_once,
    each_run_starts_once,
    delayed_runs_never_overlap,
    every_job_goes_on,
)
