"""The evidence, sorted by tick, and the questions that several checks ask of it."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from celery_mongobeat.runs.records import Record
from simulator.evidence import DAMAGED_ROW, Evidence, Harm, Publish, Visit
from simulator.jobs import Expected, Job
from simulator.trace import moment


class Violation(NamedTuple):
    rule: str
    job: str | None
    text: str
    #: The stretch of the trace that shows it.
    since: float
    seen_at: float


@dataclass(slots=True)
class Tick:
    """A tick of a schedule, or a run that the operator asked for."""

    job: Job
    at: int
    trigger: str
    expected: Expected | None  # None if nothing calls for it.
    due: float  # With jitter. For a request, when it was made.
    publishes: list[Publish] = field(default_factory=list)
    arrivals: list[Publish] = field(default_factory=list)  # Those that the broker took, in that order.
    visits: list[Visit] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)

    @property
    def starts(self) -> list[Visit]:
        return sorted((visit for visit in self.visits if visit.started), key=lambda visit: visit.started)

    @property
    def fate(self) -> str:
        return "started" if self.starts else "sent" if self.arrivals else "unsent"

    def violates(self, rule: str, problem: str) -> Violation:
        said = "; ".join(_said(record) for record in self.records) or "nothing"
        times = [each.arrived or each.began for each in self.publishes]
        times += [min(visit.returned, visit.started or visit.taken) for visit in self.visits]
        times += [record.at for record in self.records]
        kind = "tick" if self.trigger == "schedule" else f"{self.trigger} run for"
        text = f"{self.job.name}, {kind} {moment(self.at)}: {problem}. History says: {said}."
        return Violation(rule, self.job.name, text, self.due, max([self.due, *times]))


def _said(record: Record) -> str:
    reason = record.reason or record.error
    return f"{record.status} at {moment(record.at)}" + (f" ({reason})" if reason else "")


class Times:
    """A set of stretches of time."""

    def __init__(self, stretches: Iterable[tuple[float, float]]) -> None:
        self.stretches: list[tuple[float, float]] = []
        for start, end in sorted(stretches):
            if self.stretches and start <= self.stretches[-1][1]:
                start, earlier_end = self.stretches.pop()
                end = max(end, earlier_end)
            self.stretches.append((start, end))
        self._starts = [start for start, _ in self.stretches]

    def touch(self, start: float, end: float) -> bool:
        index = bisect_right(self._starts, end)
        return index > 0 and self.stretches[index - 1][1] >= start


class Case:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        stretches = defaultdict(list)
        for fault in evidence.faults:
            target = fault.target if fault.harm in (Harm.PROCESS, Harm.SLOWNESS, Harm.JOB) else None
            for key in dict.fromkeys([(fault.harm, target), (fault.harm, None)]):
                stretches[key].append((fault.began, fault.ended))
        self._faults = {key: Times(each) for key, each in stretches.items()}
        self._damaged = {fault.target for fault in evidence.faults if fault.kind == DAMAGED_ROW}
        self._by_key: dict[tuple[str, str, int], Tick] = {}
        #: Records of several ticks whose count cannot be right.
        self.miscounted: list[Record] = []
        self._expect_ticks()
        self._file_messages()
        self._file_records()
        # A damaged row may have lost any part of its state, so its job's accounts cannot add up.
        self.ticks = [
            tick for tick in self._by_key.values() if tick.due <= evidence.cutoff + tick.job.delay_ms
        ]
        self.intact_ticks = [tick for tick in self.ticks if not self.was_damaged(tick.job)]

    def suffers(self, harm: Harm, start: float, end: float, target: str | None = None) -> bool:
        """Whether such a fault lasted at any time between the two. Without `target`, for anyone."""
        times = self._faults.get((harm, target))
        return times is not None and times.touch(start, end)

    def is_disturbed(self, process: str, start: float, end: float) -> bool:
        return self.suffers(Harm.PROCESS, start, end, process) or self.suffers(
            Harm.SLOWNESS, start, end, process
        )

    def has_outage(self, start: float, end: float) -> bool:
        return self.suffers(Harm.MONGODB, start, end) or self.suffers(Harm.BROKER, start, end)

    def has_troubled_node(self, start: float, end: float) -> bool:
        nodes = (name for name, life in self.evidence.lives.items() if life.role == "node")
        return self.has_outage(start, end) or any(self.is_disturbed(node, start, end) for node in nodes)

    def has_well_node(self, start: float, end: float, *, may_be_slow: bool = False) -> bool:
        """Whether one node ran, and reached MongoDB and the broker, for all of that time."""
        return not self.has_outage(start, end) and any(
            life.role == "node"
            and life.began <= start
            and end < min(life.ended, life.asked_to_stop)
            and not self.suffers(Harm.PROCESS, start, end, name)
            and (may_be_slow or not self.suffers(Harm.SLOWNESS, start, end, name))
            for name, life in self.evidence.lives.items()
        )

    def was_damaged(self, job: Job) -> bool:
        return job.name in self._damaged

    def operator_did(self, kinds: tuple[str, ...], job: str, start: float, end: float = math.inf) -> bool:
        return any(
            act.job == job and act.kind in kinds and act.ended >= start and act.began <= end
            for act in self.evidence.acts
        )

    def _expect_ticks(self) -> None:
        evidence = self.evidence
        self._scheduled: dict[str, list[int]] = {}
        for job in evidence.jobs.values():
            # Past the cutoff too, since one record may cover ticks on both sides of it.
            ticks = job.ticks(
                max([evidence.cutoff, *(each.began for each in evidence.publishes[-1:])]) + 5000
            )
            self._scheduled[job.name], delay_ms = list(ticks), job.delay_ms
            for at, expected in ticks.items():
                self._by_key[job.name, "schedule", at] = Tick(job, at, "schedule", expected, at + delay_ms)
        for request in evidence.requests:
            job = evidence.jobs[request.job]
            is_dropped = self.operator_did(("unregister",), job.name, request.began)
            expected = Expected(is_certain=request.is_granted and not is_dropped)
            # A manual run's tick is the moment at which the client read the clock.
            found = [each.tick for each in evidence.history if each.id == request.run_id and each.tick]
            for at in request.ticks or found or ([int(request.began)] if request.is_granted else []):
                self._by_key[job.name, request.trigger, at] = Tick(
                    job, at, request.trigger, expected, request.began
                )

    def _find(self, name: str, trigger: str, at: int) -> Tick:
        if (tick := self._by_key.get((name, trigger, at))) is None:
            is_asked_for = trigger == "manual" and self.operator_did(("run_now",), name, at, at + 1)
            expected = Expected(is_certain=False) if is_asked_for else None
            tick = self._by_key[name, trigger, at] = Tick(self.evidence.jobs[name], at, trigger, expected, at)
        return tick

    def _file_messages(self) -> None:
        by_run = {}
        for publish in self.evidence.publishes:
            tick = by_run[publish.run_id] = self._find(publish.job, publish.trigger, publish.tick)
            tick.publishes.append(publish)
        arrivals = (publish for publish in self.evidence.publishes if publish.arrived is not None)
        for publish in sorted(arrivals, key=lambda publish: publish.arrived):
            by_run[publish.run_id].arrivals.append(publish)
        for visit in self.evidence.visits:
            by_run[visit.run_id].visits.append(visit)

    def _file_records(self) -> None:
        unsent: dict[str, list[Record]] = defaultdict(list)
        for record in self.evidence.history:
            if record.tick is None or record.job_name not in self.evidence.jobs:
                continue  # A change to a job, or the record of a lease.
            trigger = record.trigger or "schedule"
            if record.first_tick or (
                record.status in ("skipped", "missed") and trigger == "schedule" and not record.attempt
            ):
                unsent[record.job_name].append(record)
            else:
                self._find(record.job_name, trigger, record.tick).records.append(record)
        for name, records in unsent.items():
            # While no node is there, a row merges its records by reason, so that their ranges interleave.
            for first, last in Times((_first(record), record.tick) for record in records).stretches:
                self._file_range(name, first, last, [each for each in records if first <= each.tick <= last])

    def _file_range(self, name: str, first: int, last: int, records: list[Record]) -> None:
        times, ends = self._scheduled[name], {at for each in records for at in (_first(each), each.tick)}
        inner = times[bisect_left(times, first) : bisect_right(times, last)]
        ticks = [self._find(name, "schedule", at) for at in sorted(ends.union(inner))]
        certain = [tick for tick in ticks if tick.at in ends or (tick.expected and tick.expected.is_certain)]
        count = sum(record.tick_count for record in records)
        if not len(certain) <= count <= len(ticks):
            self.miscounted.append(records[0]._replace(first_tick=first, tick=last, tick_count=count))
        for tick in certain:
            covering = (record for record in records if _first(record) <= tick.at <= record.tick)
            tick.records.append(min(covering, key=lambda record: record.tick - _first(record)))


def _first(record: Record) -> int:
    return record.first_tick or record.tick
