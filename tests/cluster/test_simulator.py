"""The simulator: a run without a violation, its replay, and proof that its checks can fail."""

import json
import math
import re

import pytest

from celery_mongobeat.monitoring.alerts.rules import Alert, AlertKind
from celery_mongobeat.runs.records import Record
from celery_mongobeat.schedules import iso
from simulator.checks import CHECKS
from simulator.checks.case import Case
from simulator.checks.guarantees import (
    GREEN_MEANS_WORK,
    ISOLATION,
    NO_GAP,
    NOTHING_VANISHES,
    ONE_CLAIM,
    ONE_HOLDER,
    ONE_MESSAGE,
    OUTLIVES_FAULTS,
    POOL_LIMIT,
)
from simulator.evidence import Evidence, Fault, Harm, Hold, Life, Publish, Stoppage, Visit
from simulator.jobs import Job, Setting
from simulator.scheduler import EPOCH_MS
from simulator.workflows import StepVisit

pytestmark = pytest.mark.timeout(900)


def simulate(cluster, *args, exit_code=0):
    run = cluster.python("-m", "simulator", *args)
    assert run.wait(840) == exit_code, run.log()
    return run.log(), json.loads(run.log().splitlines()[-1])


def test_no_guarantee_is_violated_and_a_round_replays_exactly(cluster):
    """This seed's third round has the smallest crowd."""
    output, result = simulate(cluster, "--seed", "6", "--ticks", "10000")
    assert result["violations"] == 0
    assert result["ticks"] >= 10_000
    assert result["faults"] >= 100
    assert result["started"] >= 500

    cluster.env["PYTHONHASHSEED"] = "7"
    replay, alone = simulate(cluster, "--seed", "6", "--round", "2")
    assert alone["digest"] != result["digest"]
    assert re.search(r"Round 2, digest \w+", replay)[0] in output


@pytest.mark.parametrize("receipts", ["broker", "mongodb"])
def test_without_the_guard_no_tick_gets_two_messages_or_is_lost(cluster, receipts):
    _, result = simulate(cluster, "--seed", "1", "--round", "1", "--guard", "off", "--receipts", receipts)
    assert result["violations"] == 0
    assert result["faults"] >= 30


# Each shows in the first round, where the simulator stops. A change may move it to the second or third.
@pytest.mark.parametrize(
    ("protection", "rule", "words"),
    [
        ("revision-check", ONE_CLAIM, "it was published by both"),
        ("start-mark", ONE_MESSAGE, "started on both"),
        ("history-first", NOTHING_VANISHES, "(it has no record|only a worker has recorded it)"),
        ("wait-after-outage", ONE_CLAIM, "it was published by both"),
        ("holders-deadline", ONE_HOLDER, "still saw it as its own"),
        ("receipts", ONE_MESSAGE, "the broker got a message from both"),
    ],
)
def test_a_missing_protection_is_found(cluster, protection, rule, words):
    output, result = simulate(cluster, "--seed", "1", "--ticks", "3000", "--without", protection, exit_code=1)
    assert result["violations"] > 0
    assert re.search(f"Violation of {rule}: .*{words}", output)
    assert re.search(rf"scripts/simulate --seed 1 --round \d+ --without {protection}", output)
    assert re.search(r"^ +\d+\.\d{3}  MongoDB +does ", output, re.MULTILINE)


def test_a_worker_that_ignores_a_lapsed_slot_is_found(cluster):
    """Only every third round has a pool."""
    options = ("--seed", "1", "--round", "2", "--guard", "on", "--without", "slot-check")
    output, _ = simulate(cluster, *options, exit_code=1)
    assert re.search(f"Violation of {POOL_LIMIT}: .*runs of the pool crm ran at", output)


def at(seconds):
    return EPOCH_MS + round(seconds * 1000)


def sound_evidence():
    """For a minute, one node sends a job each second, and one worker runs it under a lease."""
    job = Job("job", 1000, catchup="all")
    job.end_change(at(0))
    evidence = Evidence({"job": job}, guarded=True, lease_ms=3000, calm_at=at(50), cutoff=at(60))
    evidence.lives = {"node": Life("node", at(-10)), "worker": Life("worker", at(-10))}
    for second in range(1, 61):
        tick, run = at(second), f"run {second}"
        evidence.publishes.append(Publish("node", "job", tick, "schedule", run, tick + 5, tick + 6, True))
        visit = Visit("worker", "job", tick, run, 0, tick + 7, tick + 30, tick + 10, tick + 20, "done")
        evidence.visits.append(visit)
        evidence.holds.append(Hold("job", second, visit, tick + 10, tick + 20))
        evidence.history.append(Record(run, "job", tick, "ok", tick, "schedule", node="node", attempt="a"))
    return evidence


def change(items, index, **values):
    item = items[index]
    items[index] = item._replace(**values) if isinstance(item, tuple) else type(item)(**vars(item) | values)


def repeat(items, index, **values):
    items.append(items[index])
    change(items, -1, **values)
    items.insert(index + 1, items.pop())


def never_sent(evidence, start, end, **record):
    del evidence.publishes[start:end], evidence.visits[start:end]
    for index in range(start, end):
        change(evidence.history, index, attempt=None, **record)


def pause(evidence):
    evidence.jobs["job"].begin_change(at(59.1), Setting(1000, is_paused=True))
    evidence.jobs["job"].end_change(at(59.2))


def claim_late(evidence):
    evidence.jobs["job"].catchup = "latest"
    change(evidence.history, 9, at=at(12))


def stop(evidence, *events, shown_at=20, cleared_at=40):
    """The job is stopped from second 10 to 30. The alerts come at 20, 25, 30 and so on."""
    fault = Fault("failing task", Harm.JOB, "job", at(10), at(30))
    times = (math.inf if seconds is None else at(seconds) for seconds in (shown_at, cleared_at))
    evidence.stoppage = Stoppage(fault, at(30), *times)
    for index, event in enumerate(events):
        if event:
            evidence.alerts.append(
                Alert(str(index), "job", AlertKind(event), "failing", at(20 + 5 * index), "")
            )
    return evidence


def refusal_is_lost(evidence, overlap="skip", *, is_cut_off=True, has_crashed=True):
    """A worker gets a tick and does not start it. History calls it lost."""
    evidence.jobs["job"].overlap = overlap
    evidence.lives["other"] = Life(
        "worker", at(0), at(12) if has_crashed else math.inf, math.inf, has_crashed
    )
    if is_cut_off:
        evidence.faults.append(Fault("", Harm.PROCESS, "other", at(10), at(12)))
    change(evidence.visits, 9, worker="other", started=None, outcome=None)
    change(evidence.history, 9, status="lost")
    return evidence


def with_steps(evidence, index=None, **values):
    """Two runs of a workflow, at seconds 10 and 20. The step at `index`, of the six, differs."""
    for second in (10, 20):
        tick, job = at(second), "flow-children"
        evidence.workflow_history.append(Record("run", job, tick, "ok", tick, "schedule", ended=tick + 400))
        for name, began in zip("abc", (tick + 100, tick + 200, tick + 300), strict=True):
            times = {"started": began, "held": (began, began + 50), "done": began + 50}
            step = StepVisit("worker", job, f"{second} {name}", 0, began, name=name, tick=tick, **times)
            evidence.step_visits.append(step)
    if values:
        change(evidence.step_visits, index, **values)
    return evidence


def unguarded(evidence, **facts):
    vars(evidence).update(guarded=False, **facts)
    return evidence


def in_doubt(evidence, **facts):
    never_sent(unguarded(evidence, **facts), 9, 10, status="unconfirmed", reason="?")


#: The rule, some words of the complaint, and what to do to sound evidence to earn it.
BREACHES = [
    (ONE_CLAIM, "on no schedule", lambda e: change(e.publishes, 9, tick=at(10.5))),
    (ONE_CLAIM, "though the job was paused", pause),
    (ONE_CLAIM, "100 ms early", lambda e: change(e.publishes, 9, began=at(9.9))),
    (ONE_CLAIM, "published by both", lambda e: repeat(e.publishes, 9, began=at(20), arrived=at(20))),
    (ONE_CLAIM, "two run ids", lambda e: repeat(e.publishes, 9, run_id="other", is_acknowledged=False)),
    (NO_GAP, "nobody claimed it on time", claim_late),
    (NO_GAP, "2000 ms late", lambda e: change(e.publishes, 9, began=at(12))),
    (NOTHING_VANISHES, "it has no record", lambda e: e.history.pop(9)),
    (NOTHING_VANISHES, "only a worker", lambda e: change(e.history, 9, node=None)),
    (NOTHING_VANISHES, "more than once", lambda e: repeat(e.history, 9)),
    (NOTHING_VANISHES, "counts 5 ticks", lambda e: change(e.history, 9, first_tick=at(9), tick_count=5)),
    (NOTHING_VANISHES, "the broker never got it", lambda e: never_sent(e, 9, 10, status="sent")),
    (NOTHING_VANISHES, "gives no reason", lambda e: never_sent(e, 9, 10, status="missed")),
    (NOTHING_VANISHES, "options allows", lambda e: never_sent(e, 9, 10, status="missed", reason="late")),
    (NOTHING_VANISHES, "options allows", lambda e: never_sent(e, 9, 10, status="skipped", reason="busy")),
    (NOTHING_VANISHES, "options allows", lambda e: never_sent(e, 9, 10, status="error", reason="refused")),
    (
        NOTHING_VANISHES,
        "should have sent it again",
        lambda e: never_sent(e, 9, 10, status="unconfirmed", reason="?"),
    ),
    (
        NOTHING_VANISHES,
        "the broker got it",
        lambda e: change(e.history, 9, status="missed", attempt=None, reason="?"),
    ),
    (
        NOTHING_VANISHES,
        "still running knows",
        lambda e: change(e.history, 9, status="unconfirmed", attempt=None, reason="?"),
    ),
    (NOTHING_VANISHES, "own word on try 0 is failed", lambda e: change(e.visits, 9, outcome="failed")),
    (NOTHING_VANISHES, "its task never started", lambda e: change(e.visits, 9, started=None)),
    (NOTHING_VANISHES, "receipts show", in_doubt),
    (NOTHING_VANISHES, "never handed", lambda e: in_doubt(e, broker_keeps_receipts=False)),
    (ONE_MESSAGE, "a message from both", lambda e: repeat(unguarded(e).publishes, 9, is_acknowledged=False)),
    (ONE_MESSAGE, "started on both", lambda e: repeat(e.visits, 9, started=at(30))),
    (ONE_MESSAGE, "it never started", lambda e: change(e.visits, 9, started=None)),
    (ONE_MESSAGE, "it never started", lambda e: refusal_is_lost(e, "wait")),
    (ONE_MESSAGE, "it never started", lambda e: refusal_is_lost(e, is_cut_off=False)),
    (ONE_MESSAGE, "it never started", lambda e: refusal_is_lost(e, has_crashed=False)),
    (ONE_MESSAGE, "step b started on both", lambda e: repeat(with_steps(e).step_visits, 1, started=at(30))),
    (ONE_HOLDER, "and so did flow-children", lambda e: with_steps(e, 2, held=(at(10.3), at(21)))),
    (GREEN_MEANS_WORK, "step b was never done", lambda e: with_steps(e, 1, done=math.inf)),
    (GREEN_MEANS_WORK, "step c was done only at", lambda e: with_steps(e, 2, done=at(11))),
    (ONE_HOLDER, "still saw it as its own", lambda e: change(e.holds, 9, last_seen=at(11.5))),
    (ONE_HOLDER, "with token 3", lambda e: change(e.holds, 9, token=3)),
    (
        OUTLIVES_FAULTS,
        "while MongoDB was out",
        lambda e: e.faults.append(Fault("", Harm.MONGODB, "", at(5), at(9))),
    ),
    (OUTLIVES_FAULTS, "did not expect", lambda e: e.escaped_errors.append((at(5), "node", "KeyError"))),
    (OUTLIVES_FAULTS, "of SIGTERM", lambda e: e.lives.update(other=Life("node", at(0), math.inf, at(5)))),
    (ISOLATION, "sent nothing from", lambda e: never_sent(e, 9, 40, status="missed", reason="late")),
    (GREEN_MEANS_WORK, "called lost", lambda e: e.called_lost.append((at(15), "job", iso(at(10))))),
    (GREEN_MEANS_WORK, "never showed", lambda e: stop(e, "trouble", None, "recovered", shown_at=None)),
    (GREEN_MEANS_WORK, "still showed", lambda e: stop(e, "trouble", None, "recovered", cleared_at=None)),
    (GREEN_MEANS_WORK, "during that were []", lambda e: stop(e)),
    (
        GREEN_MEANS_WORK,
        "during that were ['trouble', 'recovered']",
        lambda e: stop(e, "trouble", "recovered"),
    ),
    (GREEN_MEANS_WORK, "after its mending were []", lambda e: stop(e, "trouble")),
    (GREEN_MEANS_WORK, "told nothing new", lambda e: stop(e, "trouble", "trouble", "recovered")),
    ("order", "reached the broker before it", lambda e: change(e.publishes, 9, arrived=at(11.5))),
    ("liveness", "did not run within", lambda e: never_sent(e, 49, 60, status="missed", reason="late")),
    ("liveness", "still owed", lambda e: e.unfinished.update(job="its row still owed a tick")),
]


def violations_of(evidence):
    case = Case(evidence)
    return [(check, violation) for check in CHECKS for violation in check(case)]


def test_each_check_passes_sound_evidence_and_fails_its_breaches():
    assert violations_of(sound_evidence()) == []
    assert violations_of(stop(sound_evidence(), "trouble", None, "recovered")) == []
    assert violations_of(refusal_is_lost(sound_evidence())) == []
    assert violations_of(with_steps(sound_evidence())) == []
    failed = set()
    for rule, words, breach in BREACHES:
        evidence = sound_evidence()
        breach(evidence)
        found = [check for check, each in violations_of(evidence) if each.rule == rule and words in each.text]
        assert found, f"no violation of {rule} says {words!r}"
        failed.update(found)
    assert failed == set(CHECKS)
