"""The benchmark counts right. Nothing here depends on speed."""

import pytest

from benchmarks.brokers import Pulse, Sent, lateness
from benchmarks.burst import Burst, check
from benchmarks.figures import Figure, Series
from benchmarks.rig import Invalid, Rig
from benchmarks.rounds import measure
from benchmarks.scenarios import Sizes, burst
from benchmarks.workload import OURS, key


def test_burst_scenario_counts_one_message_for_each_job(mongo):
    stored = Burst(OURS, 20)
    scenario = burst(Sizes(burst=20))
    assert stored in scenario.trials
    with Rig() as rig:
        rig.mongo = mongo
        samples, failed = measure(rig, [scenario._replace(trials=[stored])], repeats=1)

    assert not failed
    (sample,) = samples[stored]
    assert (sample["messages"], sample["cut_off"], sample["most_share"], sample["lost"]) == (20, False, 1, 0)
    figures = [figure.label for figure in scenario.figures(samples) if figure.values]
    assert figures == ["mongobeat, stored", "stored: first message"]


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
