"""Judges a round by its evidence. No I/O."""

from collections import Counter
from typing import NamedTuple

from simulator.checks import progress, runs, sends, trouble, waiting, workflows
from simulator.checks.case import Case, Violation
from simulator.evidence import Evidence

CHECKS = (
    sends.only_scheduled_ticks_go_out,
    sends.each_tick_has_one_claim,
    sends.each_tick_has_one_message,
    sends.history_accounts_for_each_tick,
    sends.backlogs_keep_their_order,
    sends.nothing_is_sent_without_mongodb,
    runs.each_run_starts_once,
    runs.history_agrees_with_the_task,
    runs.no_well_workers_run_is_called_lost,
    runs.each_lease_has_one_holder,
    workflows.each_step_starts_once,
    workflows.workflows_do_not_overlap,
    workflows.an_ok_run_has_done_every_step,
    progress.ticks_go_out_on_time,
    progress.no_healthy_job_goes_silent,
    progress.processes_outlive_faults,
    progress.every_job_recovers,
    trouble.a_stoppage_shows_and_is_told_once,
    trouble.alerts_take_turns,
)


class Verdict(NamedTuple):
    fates: Counter[str]  # How many ticks were started, only sent, or not sent.
    violations: list[Violation]


def judge(evidence: Evidence) -> Verdict:
    case = Case(evidence.on_calendars())
    violations = [violation for check in CHECKS for violation in check(case)]
    violations += [violation for check in waiting.CHECKS for violation in check(evidence)]
    fates = Counter(tick.fate for tick in case.ticks if tick.expected and (tick.records or tick.arrivals))
    return Verdict(fates, sorted(violations, key=lambda violation: violation.seen_at))
