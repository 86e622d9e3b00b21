"""What a chaos run is made of: its jobs, its faults and its options."""

from itertools import product

import pytest

from chaos.__main__ import main
from chaos.faults import plan
from chaos.jobs import Job, Window, jobs_for


def test_seed_decides_the_faults():
    assert plan(1, 120, 6) == plan(1, 120, 6) != plan(2, 120, 6)


@pytest.mark.parametrize("seed", range(5))
def test_fifteen_faults_hold_every_kind(seed):
    kinds = {*product(["kill", "freeze", "restart"], ["node", "worker", "mongodb", "broker"])}
    assert {(f.kind, f.part) for f in plan(seed, 45, 3)} == kinds | {("step down", "mongodb")}


def test_jobs_cover_every_policy_and_reach_the_rate():
    jobs = jobs_for(45)
    policies = product(["allow", "skip", "wait", "replace"], ["latest", "all"])
    assert {(job.overlap, job.catchup) for job in jobs} == set(policies)
    assert sum(len(job.ticks(Window(0, 4000, 1_204_000))) for job in jobs) >= 45 * 1200


def test_interval_keeps_its_own_grid_and_a_duration_the_epochs():
    window = Window(origin=250, start=2000, end=4000)
    assert list(Job("job", 1000).ticks(window)) == [2000, 3000, 4000]
    assert list(Job("job", 1000, "timedelta").ticks(window)) == [2250, 3250]


@pytest.mark.parametrize(
    "args", [["--seconds", "4000"], ["--seconds", "nan"], ["--gap", "0"], ["--rate", "x"]]
)
def test_option_out_of_range_is_refused_by_name(args, capsys):
    with pytest.raises(SystemExit) as stopped:
        main(args)
    assert stopped.value.code == 2
    assert f"argument {args[0]}" in capsys.readouterr().err
