"""Judges a run. No I/O.

What ran is known from the tasks' journal, and what the broker had from its own log. Mongobeat's history is
never taken for what happened: it is what is being checked.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import pairwise
from typing import NamedTuple

from chaos import workflows
from chaos.evidence import Delivery, Entry, Evidence, Fault, Message
from chaos.jobs import CLOCK_SLACK_SECONDS, LEASE_SECONDS, Job, from_ms, series_name
from chaos.silence import find_silences, may_wait

_MAX_CATCHUP = 1000
#: A write that took this long may have timed out.
_SLOW_WRITE_SECONDS = 2
#: How long after MongoDB is whole again a driver may still fail to use it.
_RECOVERY_SECONDS = 10
#: A send is taken over within this time of its claim, unless the servers are down.
_TAKEOVER_SECONDS = 60
#: In history's reason for a claimed tick that a pause kept from being published.
_WITHDRAWN = "paused or unregistered before the send"
#: What history may say of a run, by the task's own word on it. A retry that cannot be published is an error.
_STATUSES = {
    "done": {"ok"},
    "failed": {"error"},
    "retry": {"error"},
    "aborted": {"aborted"},
    "refused": {"skipped"},
    None: set(),
}


class Rule(Enum):
    TWICE = "Ticks started twice"
    SECOND_MESSAGE = "Ticks with a second message, without the guard"
    LOST = "Ticks lost on a sound broker, without the guard"
    EARLY = "Ticks started early"
    STRAY = "Ticks that are on no schedule"
    OVERLAP = "Leases held by two unaborted runs"
    TOKEN = "Tokens that did not grow"
    VANISHED = "Ticks neither started nor accounted for"
    ABANDONED = "Retries and redeliveries that never came"
    DENIED = "Ticks started, yet recorded as skipped or missed"
    MISRECORDED = "Ticks wrongly recorded otherwise"
    PAUSED = "Ticks started despite a pause"
    SILENT = "Silences of a healthy job"
    STEP_TWICE = "Steps started twice"
    STEPS_OVERLAP = "Steps of two runs that held one lease"
    FALSE_OK = "Runs that are ok without all their steps"
    EXIT = "Processes that ended unasked"
    STALLED = "Failures to make progress"


class Fate(Enum):
    STARTED = "started"
    SKIPPED = "skipped"
    PAUSED = "skipped for a pause"
    MISSED = "missed"
    UNSENT = "unconfirmed, or failed to send"
    KILLED = "sent, and held by a worker that was killed"
    DROPPED = "sent, and lost between Redis and a worker"
    UNEXPLAINED = "unexplained"


class Violation(NamedTuple):
    rule: Rule
    detail: str


class Verdict(NamedTuple):
    fates: Counter[Fate]
    violations: list[Violation]


@dataclass
class _Tick:
    job: Job
    at: int
    deliveries: list[Delivery] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)

    @property
    def runs(self) -> list[Delivery]:
        return sorted((d for d in self.deliveries if d.started < math.inf), key=lambda run: run.started)


def check(evidence: Evidence) -> Verdict:
    return _Checker(evidence).verdict()


def _name(job: str, tick: int) -> str:
    return f"{job} at {from_ms(tick):%H:%M:%S}.{tick % 1000:03} ({tick})"


class _Checker:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.violations: list[Violation] = []
        self.killed = {f.process for f in evidence.faults if f.part == "worker" and f.kind == "kill"}

    def verdict(self) -> Verdict:
        fates: Counter[Fate] = Counter()
        for tick in self._ticks():
            if not self.evidence.guarded:
                # A damaged row may have lost the record of its last tick.
                if len(tick.messages) > 1 and tick.job.victim_of != "damage":
                    self._flag(Rule.SECOND_MESSAGE, tick, f"the broker got it {len(tick.messages)} times")
                if not tick.job.victim_of:
                    fates[self._judge_unguarded(tick)] += 1
            elif not tick.job.victim_of:
                fates[self._judge(tick)] += 1
            elif tick.runs:
                self._check_starts(tick, tick.runs)
        for job, since, seconds, unexcused in find_silences(self.evidence):
            detail = f"{_name(job, since)}: nothing for {seconds:.1f} s, {unexcused:.1f} s with no outage"
            self.violations.append(Violation(Rule.SILENT, detail))
        self.violations += _check_leases(self.evidence.journal.deliveries)
        for rule, find in (
            (Rule.STEP_TWICE, workflows.steps_started_twice),
            (Rule.STEPS_OVERLAP, workflows.overlaps),
            (Rule.FALSE_OK, workflows.false_successes),
        ):
            self.violations += [Violation(rule, detail) for detail in find(self.evidence.workflows)]
        self.violations += [Violation(Rule.EXIT, f.target) for f in self.evidence.faults if f.kind == "exit"]
        if not self.evidence.drained:
            self.violations.append(Violation(Rule.STALLED, "work was left long after the last fault"))
        # Otherwise a scheduler could pass by sending next to nothing, and saying so.
        if fates[Fate.STARTED] * 2 <= fates.total():
            detail = f"only {fates[Fate.STARTED]} of {fates.total()} ticks started"
            self.violations.append(Violation(Rule.STALLED, detail))
        return Verdict(fates, self.violations)

    def _ticks(self) -> Iterable[_Tick]:
        """The ticks that the schedules call for, each with all that is known of it."""
        evidence = self.evidence
        periods = {job.name: job.period for job in evidence.jobs}
        ticks = {(job.name, at): _Tick(job, at) for job in evidence.jobs for at in job.ticks(evidence.window)}
        periods |= {series_name(name, "backfill"): period for name, period in periods.items()}
        ticks |= {(tick.job.name, tick.at): tick for tick in self._backfilled_ticks()}
        strays: dict[tuple[str, int], _Tick] = {}

        def find(job: str, at: int) -> _Tick:
            return ticks.get((job, at)) or strays.setdefault((job, at), _Tick(Job(job, 0), at))

        for delivery in evidence.journal.deliveries:
            find(delivery.job, delivery.tick).deliveries.append(delivery)
        for message in evidence.messages:
            find(message.job, message.tick).messages.append(message)
        for entry in evidence.history:
            span = range(entry.first, entry.last + 1, periods[entry.job])
            if len(span) != entry.count:
                detail = f"{_name(entry.job, entry.first)}: a span of {len(span)} ticks counts {entry.count}"
                self.violations.append(Violation(Rule.MISRECORDED, detail))
            for at in span:
                find(entry.job, at).entries.append(entry)
        self.violations += [Violation(Rule.STRAY, _name(*key)) for key in strays]
        return ticks.values()

    def _backfilled_ticks(self) -> Iterator[_Tick]:
        """A request that got no answer counts in full if it left any trace, and otherwise not at all."""
        evidence = self.evidence
        jobs = {job.name: job for job in evidence.jobs}
        traces = {(each.job, each.tick) for each in (*evidence.messages, *evidence.journal.deliveries)}
        traces |= {(entry.job, entry.last) for entry in evidence.history}
        for name, ticks, answer in evidence.backfills:
            job = replace(jobs[name], name=series_name(name, "backfill"))
            if answer not in (None, len(ticks)):
                detail = f"{_name(job.name, ticks[0])}: the client counted {answer} of {len(ticks)} ticks"
                self.violations.append(Violation(Rule.MISRECORDED, detail))
            if answer is not None or any((job.name, at) in traces for at in ticks):
                yield from (_Tick(job, at) for at in ticks)

    def _flag(self, rule: Rule, tick: _Tick, problem: str) -> None:
        said = "; ".join(e.status + (f" ({e.reason})" if e.reason else "") for e in tick.entries) or "nothing"
        self.violations.append(
            Violation(rule, f"{_name(tick.job.name, tick.at)}: {problem}. History: {said}")
        )

    def _judge(self, tick: _Tick) -> Fate:
        if not (runs := tick.runs):
            fate = self._explain(tick)
        else:
            fate = Fate.STARTED
            self._check_starts(tick, runs)
            self._check_end(tick, runs)
            self._check_pauses(tick)
        if len(tick.entries) > 1:
            self._flag(Rule.MISRECORDED, tick, "it is in history more than once")
        return fate

    def _judge_unguarded(self, tick: _Tick) -> Fate:
        """History knows only of the send, and the broker may hand its one message out twice."""
        if len(tick.entries) > 1:
            self._flag(Rule.MISRECORDED, tick, "it is in history more than once")
        if not tick.messages:
            fate = self._explain(tick)
            if fate is Fate.UNSENT and not self._broker_restarted_after(tick.entries[0]):
                self._flag(Rule.LOST, tick, "the broker never got it")
            return fate
        if not tick.entries or tick.entries[0].status not in ("sent", "unconfirmed"):
            self._flag(Rule.MISRECORDED, tick, "the broker got it")
        self._check_pauses(tick)
        if runs := tick.runs:
            self._check_starts(tick, runs[:1])
            return Fate.STARTED
        if (fate := self._loss(tick, 0, marked=False)) is None:
            self._flag(Rule.VANISHED, tick, "the broker got it, and it never started")
        return fate or Fate.UNEXPLAINED

    def _broker_restarted_after(self, entry: Entry) -> bool:
        """Receipts prove nothing after that. An entry has the time of its tick's claim."""
        claimed = self.evidence.monotonic(entry.at)
        return any(
            fault.began - _TAKEOVER_SECONDS < claimed < fault.healed
            for fault in self.evidence.faults
            if fault.part == "broker" and fault.kind != "freeze"
        )

    def _explain(self, tick: _Tick) -> Fate:
        """Why a tick never started."""
        entry = tick.entries[0] if tick.entries else None
        fate = None
        if entry and entry.status in ("sent", "lost"):
            fate = self._loss(tick, 0, marked=entry.status == "lost")
        elif (
            entry
            and entry.reason
            and (self._is_skipped_for_a_pause(tick, entry) or self._is_withdrawn_by_a_pause(tick, entry))
        ):
            fate = Fate.PAUSED
        elif entry and entry.reason:
            fate = _excuse(tick, entry)
        if fate is None:
            seen = f"the broker got it {len(tick.messages)} times and the guard {len(tick.deliveries)}"
            self._flag(Rule.VANISHED, tick, f"it never started; {seen}")
        return fate or Fate.UNEXPLAINED

    def _is_skipped_for_a_pause(self, tick: _Tick, entry: Entry) -> bool:
        """A pause skips the ticks that pass during it, and those that were still owed when it began."""
        due, recorded = self.evidence.monotonic(tick.at), self.evidence.monotonic(entry.at)
        return entry.status == "skipped" and any(
            due <= pause.healed and recorded >= pause.began - CLOCK_SLACK_SECONDS
            for pause in self.evidence.pauses(tick.job.name)
        )

    def _is_withdrawn_by_a_pause(self, tick: _Tick, entry: Entry) -> bool:
        """A pause also skips a tick that was claimed earlier and still waits for its publish.

        Such an entry has the time of the claim. A tick waits like that behind another job's hung code.
        """
        if (
            entry.status != "skipped"
            or _WITHDRAWN not in (entry.reason or "")
            or tick.messages
            or tick.deliveries
        ):
            return False
        claimed = self.evidence.monotonic(entry.at)
        return any(
            claimed <= pause.healed and may_wait(self.evidence, (claimed, pause.began))
            for pause in self.evidence.pauses(tick.job.name)
        )

    def _check_pauses(self, tick: _Tick) -> None:
        due = self.evidence.monotonic(tick.at)
        for paused, resuming in (pause.in_force for pause in self.evidence.pauses(tick.job.name)):
            if paused < due < resuming - CLOCK_SLACK_SECONDS:
                self._flag(Rule.PAUSED, tick, f"it fell due {due - paused:.3f} s into a pause, and started")

    def _loss(self, tick: _Tick, retries: int, *, marked: bool) -> Fate | None:
        """How a message for this try, or a later one, was lost outside mongobeat, if one was."""
        messages = [message for message in tick.messages if message.retries >= retries]
        if any(message.place == "popped" for message in messages):
            return Fate.DROPPED
        if tick.job.acks_late:  # The broker hands out again what a dead worker held.
            return None
        deliveries = [delivery for delivery in tick.deliveries if delivery.retries >= retries]
        if marked and any(d.returned == math.inf and d.worker in self.killed for d in deliveries):
            return Fate.KILLED  # Between the start mark and the body. Any copy is rightly dropped.
        answered = {delivery.message for delivery in deliveries if delivery.returned < math.inf}
        receivers = self.evidence.journal.receivers
        held = (m for m in messages if m.place == "acknowledged" and m.id not in answered)
        return Fate.KILLED if any(self.killed.intersection(receivers.get(m.id, ())) for m in held) else None

    def _check_starts(self, tick: _Tick, runs: list[Delivery]) -> None:
        if (early := tick.at - runs[0].started_on_clock) > 0:
            self._flag(Rule.EARLY, tick, f"it started {early:.0f} ms before its time")
        tries: dict[int, list[Delivery]] = defaultdict(list)
        for run in runs:
            tries[run.retries].append(run)
        for retries, same in tries.items():
            if retries and not any(run.outcome == "retry" for run in tries.get(retries - 1, ())):
                self._flag(Rule.TWICE, tick, f"it started as retry {retries}, which the task never asked for")
            for index, (first, second) in enumerate(pairwise(same)):
                # `lease()` puts off a retry or a redelivery that meets its own run's lease.
                put_off = first.outcome == "refused" and (retries or index)
                if not put_off and not (tick.job.acks_late and self._is_redelivery(first, second)):
                    gap = second.started - first.started
                    self._flag(Rule.TWICE, tick, f"try {retries} started again after {gap:.3f} s")

    def _is_redelivery(self, one: Delivery, other: Delivery) -> bool:
        """Whether one of two runs followed the other when that was unfinished, and could pass for dead."""
        # Either way round: a worker can be frozen between its start mark and the body.
        return any(
            second.started - first.entered >= LEASE_SECONDS
            and (first.returned > second.entered or self._end_may_be_unwritten(first, by=second.started))
            for first, second in ((one, other), (other, one))
        )

    def _end_may_be_unwritten(self, run: Delivery, by: float = math.inf) -> bool:
        """Whether its worker was stopped before it could tell MongoDB that the run had ended."""
        faults = self.evidence.faults
        stops = [f for f in faults if f.process == run.worker and f.healed > run.entered and f.began < by]
        if by == math.inf:  # Given time, a worker that was only frozen catches up.
            stops = [fault for fault in stops if fault.kind != "freeze"]
        if not stops or run.returned == math.inf:
            return bool(stops)
        outages = (fault for fault in faults if fault.part == "mongodb")
        return run.returned - run.ended > _SLOW_WRITE_SECONDS or any(_touches(f, run) for f in outages)

    def _check_end(self, tick: _Tick, runs: list[Delivery]) -> None:
        """A run that began is carried through as far as Celery promises, and history says how it ended."""
        if not tick.entries:
            self._flag(Rule.MISRECORDED, tick, "it started")
            return
        status, retries = tick.entries[0].status, max(run.retries for run in runs)
        last = [run for run in runs if run.retries == retries]
        if status == "missed" or (status == "skipped" and all(run.outcome != "refused" for run in last)):
            self._flag(Rule.DENIED, tick, f"try {retries} started")
        elif (owed := _owed_try(tick, last, status)) is not None:
            replaced = tick.job.overlap == "replace" and status in ("aborted", "lost")
            if not replaced and not self._loss(tick, owed, marked=status == "lost"):
                self._flag(Rule.ABANDONED, tick, f"try {owed} was still to come")
        elif not any(status in self._statuses(tick, run) for run in last):
            self._flag(Rule.MISRECORDED, tick, f"the task's own word is {last[-1].outcome or 'missing'}")

    def _statuses(self, tick: _Tick, run: Delivery) -> set[str]:
        statuses = set(_STATUSES[run.outcome])
        if tick.job.leased and run.outcome:  # The lease can be lost after the body's last look at it.
            statuses.add("aborted")
        if self._end_may_be_unwritten(run):
            statuses |= {"lost", "retrying"} if run.outcome == "retry" else {"lost"}
        return statuses


def _touches(outage: Fault, run: Delivery) -> bool:
    return outage.began < run.returned and run.ended < outage.healed + _RECOVERY_SECONDS


def _owed_try(tick: _Tick, last: list[Delivery], status: str) -> int | None:
    """The try that should have followed the last ones that started."""
    retries = last[0].retries
    if any(run.state == "RETRY" for run in last):
        return retries + 1
    is_open = status in ("sent", "lost", "retrying")
    cut_short = all(run.returned == math.inf and (is_open or run.outcome is None) for run in last)
    put_off = is_open and (retries or len(last) > 1) and any(run.outcome == "refused" for run in last)
    return retries if (cut_short and tick.job.acks_late) or put_off else None


def _excuse(tick: _Tick, entry: Entry) -> Fate | None:
    """What history says of a tick that never started, if the job's options allow for that."""
    job = tick.job
    if entry.status == "skipped" and job.overlap in ("skip", "replace"):
        return Fate.SKIPPED
    kept = job.period * (_MAX_CATCHUP if job.catchup == "all" else 1)
    if entry.status == "missed" and (job.deadline or entry.at - tick.at >= kept):
        return Fate.MISSED
    if entry.status in ("unconfirmed", "error") and not tick.deliveries:
        return Fate.UNSENT
    return None


def _check_leases(deliveries: Iterable[Delivery]) -> Iterator[Violation]:
    holders: dict[str, list[Delivery]] = defaultdict(list)
    for delivery in deliveries:
        if delivery.lease:
            holders[delivery.lease].append(delivery)
    for lease, runs in holders.items():
        runs.sort(key=lambda run: run.held[0])
        longest = runs[0]
        for before, run in pairwise(runs):
            longest = max(longest, before, key=lambda each: each.held[-1])
            name = _name(run.job, run.tick)
            if (shared := longest.held[-1] - run.held[0]) > 0:
                other = _name(longest.job, longest.tick)
                yield Violation(Rule.OVERLAP, f"{name} took {lease!r} {shared:.3f} s before {other} let go")
            elif run.token <= before.token:
                yield Violation(Rule.TOKEN, f"{name} got {lease!r} with {run.token}, after {before.token}")
