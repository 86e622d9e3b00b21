"""Whatever stops a job's runs, its trouble shows, and the cluster claims one alert for it."""

import math
from collections.abc import Iterator

from simulator.checks.case import Case, Violation
from simulator.checks.guarantees import GREEN_MEANS_WORK
from simulator.trace import moment

#: Trouble, and its end, show and are alerted within this time.
NOTICE_MS = 30_000


def a_stoppage_shows_and_is_told_once(case: Case) -> Iterator[Violation]:
    if (stoppage := case.evidence.stoppage) is None:
        return
    fault = stoppage.fault
    alerts = [alert for alert in case.evidence.alerts if alert.job_name == fault.target]
    during = [str(alert.event) for alert in alerts if alert.at < stoppage.mended_at]
    after = [str(alert.event) for alert in alerts if alert.at >= stoppage.mended_at]
    problems = {
        "its trouble never showed": stoppage.shown_at == math.inf,
        f"the alerts during that were {during}": during != ["trouble"],
        "its trouble still showed once it ran again": stoppage.cleared_at == math.inf,
        f"the alerts after its mending were {after}": after[:1] != ["recovered"],
    }
    for problem in filter(problems.get, problems):
        text = f"{fault.target} was stopped at {moment(fault.began)} ({fault.kind}), and {problem}."
        yield Violation(GREEN_MEANS_WORK, fault.target, text, fault.began, case.evidence.cutoff)


def alerts_take_turns(case: Case) -> Iterator[Violation]:
    """For every job: one alert when trouble begins, and one when it ends."""
    in_trouble: set[str] = set()
    for alert in case.evidence.alerts:
        if alert.backfill_tick is not None:  # It is about one request, and has no end.
            continue
        if alert.is_bad_news == (alert.job_name in in_trouble):
            text = f"{alert.job_name}: the alert {str(alert.event)!r} at {moment(alert.at)} told nothing new."
            yield Violation(GREEN_MEANS_WORK, alert.job_name, text, alert.at - NOTICE_MS, alert.at)
        (in_trouble.add if alert.is_bad_news else in_trouble.discard)(alert.job_name)
