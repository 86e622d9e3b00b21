"""What a chaos run is made of: its jobs, its faults and its options."""

from itertools import product

import pytest

from chaos.__main__ import main
from chaos.faults import plan
from chaos.jobs import Job, Window, jobs_for
from chaos.silence import MAX_SILENCE_SECONDS


def test_seed_decides_the_faults():
    assert plan(1, 120, 6) == plan(1, 120, 6) != plan(2, 120, 6)


@pytest.mark.parametrize("seed", range(5))
def test_one_deck_of_faults_holds_every_kind(seed):
    kinds = {*product(["kill", "freeze", "restart"], ["node", "worker", "mongodb", "broker"])}
    kinds |= {("step down", "mongodb"), ("slow", "link")}
    kinds |= {*product(["hang", "damage", "pause", "backfill"], ["job"])}
    assert {(f.kind, f.part) for f in plan(seed, 42, 2)} == kinds


def test_on_shards_chunks_move_and_no_primary_steps_down():
    faults = plan(1, 600, 2, sharded=True)
    assert {f.target for f in faults if f.kind == "move"} == {"cron_lock", "cron_run"}
    assert {f.target for f in faults if f.part == "mongodb"} == {
        "east",
        "west",
        "config",
        "router",
        "fast router",
    }


def test_only_the_chosen_kinds_are_planned():
    assert {fault.kind for fault in plan(1, 120, 6, ["hang", "step down"])} == {"hang", "step down"}


def test_a_fault_that_must_stop_no_other_job_outlasts_the_allowed_silence():
    assert (
        min(fault.seconds for fault in plan(1, 120, 6, ["slow", "hang", "damage"])) > MAX_SILENCE_SECONDS + 5
    )


def test_jobs_cover_every_policy_and_reach_the_rate():
    jobs = jobs_for(45)
    policies = product(["allow", "skip", "wait", "replace"], ["latest", "all"])
    assert {(job.overlap, job.catchup) for job in jobs} == set(policies)
    assert sum(len(job.ticks(Window(0, 4000, 1_204_000))) for job in jobs) >= 45 * 1200


def test_interval_counts_from_its_start_and_a_duration_from_the_epoch():
    window = Window(origin=0, start=1250, end=4000)
    assert list(Job("job", 1000).ticks(window)) == [2000, 3000, 4000]
    assert list(Job("job", 1000, "timedelta").ticks(window)) == [1250, 2250, 3250]


@pytest.mark.parametrize(
    "args",
    [
        ["--seconds", "4000"],
        ["--seconds", "nan"],
        ["--gap", "0"],
        ["--rate", "x"],
        ["--broker", "sqs"],
        ["--faults", "hang,fire"],
        ["--faults", ","],
        ["--faults", "move"],
        ["--faults", "step-down", "--mongodb", "sharded"],
    ],
)
def test_option_out_of_range_is_refused_by_name(args, capsys):
    with pytest.raises(SystemExit) as stopped:
        main(args)
    assert stopped.value.code == 2
    assert f"argument {args[0]}" in capsys.readouterr().err
