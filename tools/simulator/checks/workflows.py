"""What the steps of workflows did, against each other and against history."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from simulator.checks.case import Case, Violation
from simulator.checks.guarantees import GREEN_MEANS_WORK, ONE_HOLDER, ONE_MESSAGE
from simulator.checks.runs import may_pass_for_dead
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
            if not may_pass_for_dead(case, first, second):
                text = f"{_named(first)} started on both {first.worker} and {second.worker}."
                yield Violation(ONE_MESSAGE, first.job, text, first.taken, max(first.started, second.started))


def workflows_do_not_overlap(case: Case) -> Iterator[Violation]:
    holding = sorted((visit for visit in case.evidence.step_visits if visit.held), key=lambda v: v.held)
    for first, second in combinations(holding, 2):
        if first.job == second.job and first.tick != second.tick and second.held[0] < first.held[1]:
            text = f"{_named(second)} held the lease at {moment(second.held[0])}, and so did {_named(first)}."
            yield Violation(ONE_HOLDER, first.job, text, first.taken, second.held[0])


def an_ok_run_has_done_every_step(case: Case) -> Iterator[Violation]:
    """By the time of its end. A step that its run has forgotten still runs, as a task like any other."""
    done: dict[tuple[str, int | None, str | None], float] = defaultdict(lambda: math.inf)
    for visit in case.evidence.step_visits:
        step = visit.job, visit.tick, visit.name
        done[step] = min(done[step], visit.done)
    for run in case.evidence.workflow_history:
        if run.status != "ok" or run.unfollowed:
            continue
        for name in STEPS[run.job_name]:
            if (at := done[run.job_name, run.tick, name]) >= run.ended + 1:  # MongoDB has whole milliseconds.
                when = "never done" if at == math.inf else f"done only at {moment(at)}"
                text = f"{run.job_name}, tick {moment(run.tick)}: it was ok at {moment(run.ended)}"
                yield Violation(
                    GREEN_MEANS_WORK, run.job_name, f"{text}, and step {name} was {when}.", run.at, run.ended
                )


def _named(visit: StepVisit) -> str:
    return f"{visit.job}, tick {moment(visit.tick)}, step {visit.name}"
