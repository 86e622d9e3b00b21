"""What the steps of workflows did, against each other and against history."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from simulator.checks.case import Case, Violation
from simulator.checks.guarantees import GREEN_MEANS_WORK, ONE_HOLDER, ONE_MESSAGE
from simulator.evidence import Harm
from simulator.trace import moment
from simulator.workflows import STEPS, StepVisit


def each_step_starts_once(case: Case) -> Iterator[Violation]:
    """As its task is `acks_late`, a step starts again if its worker has been silent for a lease's length."""
    starts: dict[tuple[str, int], list[StepVisit]] = defaultdict(list)
    for visit in case.evidence.step_visits:
        if visit.started and visit.step_id:
            starts[visit.step_id, visit.retries].append(visit)
    for visits in starts.values():
        for first, second in combinations(visits, 2):
            since, until = first.taken, max(first.started, second.started)
            is_cut_off = case.suffers(Harm.MONGODB, since, until) or any(
                case.is_disturbed(visit.worker, since, until) for visit in (first, second)
            )
            if not is_cut_off or until - since < case.evidence.lease_ms:
                text = f"{_named(first)} started on both {first.worker} and {second.worker}."
                yield Violation(ONE_MESSAGE, first.job, text, since, until)


def workflows_do_not_overlap(case: Case) -> Iterator[Violation]:
    holding = sorted((visit for visit in case.evidence.step_visits if visit.held), key=lambda v: v.held)
    for first, second in combinations(holding, 2):
        if first.job == second.job and first.tick != second.tick and second.held[0] < first.held[1]:
            text = f"{_named(second)} held the lease at {moment(second.held[0])}, and so did {_named(first)}."
            yield Violation(ONE_HOLDER, first.job, text, first.taken, second.held[0])


def an_ok_run_has_done_every_step(case: Case) -> Iterator[Violation]:
    done: dict[tuple[str, int | None], set[str | None]] = defaultdict(set)
    for visit in case.evidence.step_visits:
        if visit.is_done:
            done[visit.job, visit.tick].add(visit.name)
    for run in case.evidence.workflow_history:
        missing = set(STEPS[run.job_name]) - done[run.job_name, run.tick]
        if run.status == "ok" and missing and not run.unfollowed:
            text = (
                f"{run.job_name}, tick {moment(run.tick)}: it is ok without {' and '.join(sorted(missing))}."
            )
            yield Violation(GREEN_MEANS_WORK, run.job_name, text, run.at, run.ended)


def _named(visit: StepVisit) -> str:
    return f"{visit.job}, tick {moment(visit.tick)}, step {visit.name}"
