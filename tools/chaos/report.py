"""The table of figures."""

import math
from collections import Counter

from chaos.checker import Fate, Rule, Verdict
from chaos.evidence import Evidence

_SHOWN = 5  # Violations of each rule.


def report(evidence: Evidence, verdict: Verdict) -> str:
    rows = _figures(evidence, verdict)
    width = max(len(label) for label, _ in rows)
    lines = [f"{label:<{width}}  {value:>9,}" if label else "" for label, value in rows]
    for rule in Rule:
        if details := [violation.detail for violation in verdict.violations if violation.rule is rule]:
            lines += ["", f"{rule.value}:", *(f"  {detail}" for detail in details[:_SHOWN])]
            lines += [f"  and {len(details) - _SHOWN:,} more"] * (len(details) > _SHOWN)
    return "\n".join(lines)


def _figures(evidence: Evidence, verdict: Verdict) -> list[tuple[str, int]]:
    deliveries = evidence.journal.deliveries
    runs = [delivery for delivery in deliveries if delivery.started < math.inf]
    tries = {(run.job, run.tick, run.retries) for run in runs}
    faults = Counter(f"{fault.part}: {fault.kind}" for fault in evidence.faults if fault.kind != "exit")
    broken = Counter(violation.rule for violation in verdict.violations)
    return [
        ("Faults", faults.total()),
        *((f"  {name}", count) for name, count in sorted(faults.items())),
        ("Ticks", verdict.fates.total()),
        *((f"  {fate.value}", verdict.fates[fate]) for fate in Fate),
        ("Runs that a backfill asked for", sum(backfill.answer or 0 for backfill in evidence.backfills)),
        ("Starts of a task", len(runs)),
        ("  retries", sum(retries > 0 for _, _, retries in tries)),
        ("  repeats of a try, as after an acks_late redelivery", len(runs) - len(tries)),
        ("  held a lease", sum(bool(run.held) for run in runs)),
        ("  refused by lease()", sum(run.outcome == "refused" for run in runs)),
        ("  aborted", sum(run.outcome == "aborted" for run in runs)),
        ("  cut short by a kill", sum(run.outcome is None for run in runs)),
        ("Messages that the guard dropped, skipped or put off", len(deliveries) - len(runs)),
        ("Runs of workflows", len(evidence.workflows.runs)),
        ("  ok", sum(run.status == "ok" for run in evidence.workflows.runs)),
        ("", 0),
        *((rule.value, broken[rule]) for rule in Rule),
    ]
