"""The benchmark counts right. Nothing here depends on speed."""

import pytest

from benchmarks.brokers import Pulse, Sent, lateness
from benchmarks.burst import Burst, check
from benchmarks.figures import Figure, Samples, Series
from benchmarks.load import Load
from benchmarks.pool import Pool, occupancy
from benchmarks.rig import Invalid, Rig
from benchmarks.rounds import measure
from benchmarks.scenarios import Sizes, burst, production
from benchmarks.workload import LOOP, OURS, key


def test_burst_scenario_counts_one_message_for_each_job(mongo):
    stored = Burst(OURS, 20)
    scenario = burst(Sizes(burst=20))
    assert stored in scenario.trials
    with Rig() as rig:
        rig.mongo = mongo
        samples, failed = measure(rig, [scenario._replace(trials=[stored])], repeats=1)

    assert not failed
    (sample,) = samples[stored]
    assert (sample["messages"], sample["cut_off"]) == (20, False)
    figures = [figure.label for figure in scenario.figures(samples) if figure.values]
    assert figures == ["mongobeat, stored", "stored: first message"]


def test_release_is_measured_through_the_slow_link(mongo):
    trial = Burst(OURS, 20, round_trip_ms=70, release=True)
    assert trial in production(Sizes(burst=20)).trials
    with Rig() as rig:
        rig.mongo = mongo
        sample = trial.run(rig)
    assert sample["messages"] == 20
    assert sample["first"] >= 0.07  # No message leaves before its claim is answered.


def test_load_counts_what_a_tick_writes(mongo):
    with Rig() as rig:
        rig.mongo = mongo
        sample = Load(jobs=500, idle_seconds=1).run(rig)
    assert sample["keys_by_index"]["cron_run.history"] == 1
    assert sample["keys_by_index"]["cron_lock.wake"] == 2  # The old key goes, and a new one comes.
    assert sample["record_bytes"] > 0


def test_pool_runs_each_job_once(mongo):
    with Rig() as rig:
        rig.mongo = mongo
        sample = Pool(jobs=4, slots=2, seconds=0.1).run(rig)
    assert sample["elapsed"] >= 0.2


def test_slots_are_busy_only_while_a_task_runs():
    assert occupancy([(10, 12), (10, 11), (12, 14), (13, 14)], slots=2) == {"elapsed": 4, "busy": 0.75}
    with pytest.raises(Invalid, match="3 ran at once"):
        occupancy([(0, 3), (1, 3), (2, 3)], slots=2)


def test_production_table_takes_each_ratio_within_its_round():
    scenario = production(Sizes(), ["standalone", "70ms"])

    def rounds(trial):
        seconds = [5, 10] if trial.contender == LOOP else [20, 30] if trial.release else [6, 10]
        return [{"seconds": each, "cut_off": False} for each in seconds]

    figures = "7.5 (5 to 10) | 25 (20 to 30) | 8 (6 to 10) | 3.5 (3 to 4) | 1.1 (1 to 1.2)"
    assert scenario.table(Samples({trial: rounds(trial) for trial in scenario.trials})).splitlines()[2:] == [
        f"| Standalone | {figures} | 0.9, missed |",
        f"| 70 ms away | {figures} | 1.5, met |",
    ]


def test_production_without_the_release_has_no_column_for_it():
    scenario = production(Sizes(), ["info"], with_release=False)
    samples = Samples({trial: [{"seconds": 4, "cut_off": False}] for trial in scenario.trials})
    assert scenario.table(samples).splitlines() == [
        "| MongoDB | Bare loop, s | Today, s | Today / loop | Target |",
        "|---|---|---|---|---|",
        "| Standalone, at `-l info` | 4 | 4 | 1 | 1.1, met |",
    ]


@pytest.mark.parametrize(
    ("numbers", "ids", "problem"),
    [
        ([0, 1], "ab", "1 of the jobs have no message"),
        ([0, 1, 1], "abc", "1 of the messages repeat a job"),
        ([0, 1, 2], "abb", "share a task id"),
        ([0, 1, 7], "abc", "1 of the messages belong to no job"),
    ],
)
def test_wrong_messages_fail_the_trial(numbers, ids, problem):
    with pytest.raises(Invalid, match=problem):
        check([Sent(key(number), task_id, 1) for number, task_id in zip(numbers, ids, strict=True)], jobs=3)


def test_tick_that_was_passed_over_is_late_until_the_next_message():
    assert lateness([Pulse(10.25, 10, 1), Pulse(13.5, 13, 1)]) == {10: 0.25, 11: 2.5, 12: 1.5, 13: 0.5}


def test_cut_off_meets_only_the_targets_that_it_proves():
    cut, whole = Series((30,), may_be_more=True), Series((5,))
    assert Figure("peer / ours", cut / whole, "x", ("at least", 3)).met
    assert not Figure("ours / loop", cut / whole, "x", ("at most", 10)).met
    assert not Figure("peer / ours", whole / cut, "x", ("at least", 0.1)).met
