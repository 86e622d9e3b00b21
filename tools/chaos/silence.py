"""Finds healthy jobs that went silent. No I/O.

A scheduler that stalls and then catches up, or records the ticks as missed, loses no tick. So the other
rules would not notice that one hung job, damaged row or slow link had stopped all the rest.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise, product
from typing import NamedTuple

from chaos.evidence import Evidence, Fault
from chaos.faults import ALL_NODES, NODES
from chaos.jobs import Job

#: Beyond its period. A dead node's claim has to run out, and over a slow link a claim lasts 10 s.
MAX_SILENCE_SECONDS = 15
#: More for a job with an overlap policy, which rightly sends nothing during a long run and its retries.
_LONGEST_RUN_SECONDS = 15
#: After an outage, for drivers to connect again and for a node to start.
RECOVERY_SECONDS = 5

Span = tuple[float, float]


class Silence(NamedTuple):
    job: str
    since: int  # On the wall clock, in milliseconds.
    seconds: float
    unexcused_seconds: float


def find_silences(evidence: Evidence) -> Iterator[Silence]:
    """Each stretch in which no node published for a healthy job, though a node and both servers were up."""
    arrived = {(each.job, each.tick) for each in (*evidence.messages, *evidence.journal.deliveries)}
    publishes: dict[str, list[float]] = defaultdict(list)
    for publish in evidence.journal.publishes:
        if (publish.job, publish.tick) in arrived:
            publishes[publish.job].append(publish.at)
    start, end = evidence.monotonic(evidence.window.start), evidence.monotonic(evidence.window.end)
    outages = _outages_with_recovery(evidence)
    all_slow = [
        (fault.began, fault.healed)
        for fault in evidence.faults
        if fault.kind == "slow" and fault.target.startswith(ALL_NODES)
    ]
    for job in evidence.jobs:
        if job.victim_of:
            continue
        excuses = outages + [(pause.began, pause.healed) for pause in evidence.pauses(job.name)]
        if job.deadline:  # Slow links make ticks late, and this job has asked for late ticks to be dropped.
            excuses += all_slow
        moments = sorted(at for at in publishes[job.name] if start < at < end)
        for before, after in pairwise([start, *moments, end]):
            if (unexcused := _uncovered_seconds((before, after), excuses)) > _limit_seconds(job):
                since = round((before + evidence.clock_offset) * 1000)
                yield Silence(job.name, since, after - before, unexcused)


def may_wait(evidence: Evidence, span: Span) -> bool:
    """Whether a healthy job's claimed tick may stay unpublished for all of this span."""
    return _uncovered_seconds(span, _outages_with_recovery(evidence)) <= MAX_SILENCE_SECONDS


def _outages_with_recovery(evidence: Evidence) -> list[Span]:
    return [(began, healed + RECOVERY_SECONDS) for began, healed in _outages(evidence.faults)]


def _limit_seconds(job: Job) -> float:
    return job.period / 1000 + MAX_SILENCE_SECONDS + (_LONGEST_RUN_SECONDS if job.overlap != "allow" else 0)


def _outages(faults: Iterable[Fault]) -> Iterator[Span]:
    """When nothing could be sent: without the broker, without a majority in MongoDB, or without any node."""
    downs: dict[str, list[Fault]] = {node: [] for node in NODES}
    for fault in faults:
        if fault.part == "broker" or (fault.part == "mongodb" and fault.target != "secondary"):
            yield fault.began, fault.healed
        elif fault.part == "node" and fault.kind != "exit":
            downs[fault.target].append(fault)
    for together in product(*downs.values()):
        began, healed = max(fault.began for fault in together), min(fault.healed for fault in together)
        if began < healed + RECOVERY_SECONDS:  # The first node to come back may still be starting.
            yield began, healed


def _uncovered_seconds(span: Span, covers: Iterable[Span]) -> float:
    (reached, end), seconds = span, 0.0
    for began, ended in [*sorted(covers), (math.inf, math.inf)]:
        seconds += max(0, min(began, end) - reached)
        reached = max(reached, ended)
    return seconds
