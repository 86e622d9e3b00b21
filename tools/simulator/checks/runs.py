"""What the tasks' bodies did, against each other and against history."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from celery_mongobeat.schedules import iso
from simulator.checks.case import Case, Tick, Times, Violation
from simulator.checks.guarantees import GREEN_MEANS_WORK, NOTHING_VANISHES, ONE_HOLDER, ONE_MESSAGE
from simulator.evidence import Harm, Hold, Visit
from simulator.trace import moment
from simulator.workflows import StepVisit

#: No call of a node's need fail in a shorter outage, so it cannot know that workers were cut off.
_NOTICED_MS = 5000
#: What history may say of a run, by the task's own word on its last try.
_STATUSES = {
    "done": {"ok"},
    "failed": {"error"},
    "retry": set(),
    "aborted": {"aborted"},
    "refused": {"skipped"},
    "put off": set(),
    None: set(),
}


def each_run_starts_once(case: Case) -> Iterator[Violation]:
    if not case.evidence.guarded:
        return
    for tick in case.ticks:
        for first, second in combinations(tick.starts, 2):
            if first.retries == second.retries and not _may_start_again(case, tick, first, second):
                when = " and ".join(f"{each.worker} at {moment(each.started)}" for each in (first, second))
                yield tick.violates(ONE_MESSAGE, f"it started on both {when}")
                break
    for tick in case.intact_ticks:
        if not tick.visits or tick.starts or _is_lost(tick, 0):
            continue
        if not (_is_turned_away(tick) or _refusal_died_with_its_worker(case, tick)):
            yield tick.violates(ONE_MESSAGE, "a worker got it, and it never started")


def _may_start_again(case: Case, tick: Tick, one: Visit, other: Visit) -> bool:
    """With `acks_late`, a run starts again if its worker has been silent for as long as a lease lasts."""
    if one.outcome == "put off":  # By `lease()`, before the task's own work.
        return True
    return tick.job.acks_late and may_pass_for_dead(case, one, other)


def may_pass_for_dead(case: Case, one: Visit | StepVisit, other: Visit | StepVisit) -> bool:
    """At the other's start. Either way round: a worker can freeze between its start mark and the body."""
    return any(
        second.started - first.taken >= case.evidence.lease_ms and _is_cut_off(case, first, second.started)
        for first, second in ((one, other), (other, one))
    )


def _is_cut_off(case: Case, visit: Visit | StepVisit, by: float) -> bool:
    """Whether its worker may have been unable to tell MongoDB that the run was alive, or had ended."""
    end = min(by, visit.returned)
    if case.is_disturbed(visit.worker, visit.taken, end):
        return True
    return case.suffers(Harm.MONGODB, visit.taken, end) and case.is_disturbed(visit.worker, visit.taken, by)


def _is_turned_away(tick: Tick) -> bool:
    statuses = {record.status for record in tick.records}
    return (statuses == {"skipped"} and tick.job.overlap in ("skip", "replace")) or (
        statuses == {"aborted"} and tick.job.overlap == "replace"
    )


def _refusal_died_with_its_worker(case: Case, tick: Tick) -> bool:
    """The guard turned the message away, and could not tell MongoDB. Its start mark is all that is left."""
    is_lost = {record.status for record in tick.records} == {"lost"}
    may_be_refused = tick.job.overlap in ("skip", "replace")
    return is_lost and may_be_refused and any(_died_before_recording(case, visit) for visit in tick.visits)


def _died_before_recording(case: Case, visit: Visit) -> bool:
    """Whether its worker may have died with the write of the end still in its queue."""
    is_dead = case.evidence.lives[visit.worker].has_crashed
    return is_dead and visit.returned < math.inf and _is_cut_off(case, visit, math.inf)


def _is_lost(tick: Tick, retries: int) -> bool:
    """Without `acks_late`, Celery itself loses the message that a worker holds when it dies."""
    held = (visit for visit in tick.visits if visit.retries >= retries and visit.returned == math.inf)
    return not tick.job.acks_late and any(held)


def history_agrees_with_the_task(case: Case) -> Iterator[Violation]:
    if not case.evidence.guarded:
        return
    for tick in case.intact_ticks:
        if not tick.visits or len(tick.records) != 1:
            continue
        status, starts = tick.records[0].status, tick.starts
        if not starts:
            if status in ("ok", "error"):
                yield tick.violates(NOTHING_VANISHES, "its task never started")
            continue
        retries = max(visit.retries for visit in starts)
        last = [visit for visit in starts if visit.retries == retries]
        if any(status in _statuses(case, tick, visit) for visit in last) or _is_lost(tick, retries):
            continue
        if not (_is_turned_away(tick) and status == "aborted"):
            words = " and ".join(visit.outcome or "missing" for visit in last)
            yield tick.violates(NOTHING_VANISHES, f"the task's own word on try {retries} is {words}")


def _statuses(case: Case, tick: Tick, visit: Visit) -> set[str]:
    statuses = set(_STATUSES[visit.outcome])
    if visit.outcome and tick.job.overlap != "allow":  # A lease can be lost after the body's last look at it.
        statuses.add("aborted")
    if _died_before_recording(case, visit):
        statuses.add("lost")
    return statuses


def no_well_workers_run_is_called_lost(case: Case) -> Iterator[Violation]:
    """History is put right when the run ends, but by then the job has shown as failing."""
    evidence = case.evidence
    outages = [fault for fault in evidence.faults if fault.harm is Harm.MONGODB]
    brief = Times((each.began, each.ended) for each in outages if each.ended - each.began < _NOTICED_MS)
    for at, job, tick in evidence.called_lost:
        visits = [visit for visit in evidence.visits if visit.job == job and iso(visit.tick) == tick]
        if any(case.is_disturbed(visit.worker, visit.taken, at) for visit in visits):
            continue
        for visit in visits:
            if visit.started and visit.started < at and not brief.touch(visit.taken, at):
                text = f"{job}, tick {moment(visit.tick)}: it was called lost at {moment(at)}"
                text += f", while {visit.worker} had started it and was well."
                yield Violation(GREEN_MEANS_WORK, job, text, visit.taken, at)


def each_lease_has_one_holder(case: Case) -> Iterator[Violation]:
    holds: dict[str, list[Hold]] = defaultdict(list)
    for hold in case.evidence.holds:
        holds[hold.lease].append(hold)
    for lease, in_order in holds.items():
        earlier: list[Hold] = []
        for hold in in_order:
            for other in earlier:
                if problem := _conflict(case, other, hold):
                    text = f"{hold.visit.worker} held {lease!r} at {moment(hold.first_seen)}, {problem}."
                    yield Violation(
                        ONE_HOLDER, lease, text, other.visit.taken, max(hold.first_seen, other.last_seen)
                    )
            earlier = [other for other in earlier if other.last_seen > hold.first_seen] + [hold]


def _conflict(case: Case, first: Hold, second: Hold) -> str | None:
    if first.token == second.token:
        return f"with the token that {first.visit.worker} had"
    if first.last_seen <= second.first_seen and first.token < second.token:
        return None
    # `release(force=True)` is documented to let the next holder in at once.
    ousted = min(first, second, key=lambda hold: hold.token)
    if case.operator_did(
        ("force",), first.lease, ousted.visit.taken, max(first.last_seen, second.first_seen)
    ):
        return None
    if first.last_seen > second.first_seen:
        return f"and {first.visit.worker} still saw it as its own at {moment(first.last_seen)}"
    return f"with token {second.token}, after {first.visit.worker} had {first.token}"
