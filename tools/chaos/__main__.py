"""Run three nodes with wrong clocks, two workers, a three-member replica set and a durable broker. Kill,
freeze and restart them at random, step the primary down, slow the nodes' links, and have the broker repeat
some messages. Hang a job, damage a row, pause and backfill. Then heal, drain, and check what the tasks wrote
against the schedules and against history, and that no healthy job went silent.
With `--mongodb sharded`, two shards take the replica set's place. Chunks move between them, and one of their
two routers is two minutes ahead.
Exits with 1 on a violation, and keeps the logs.
"""

import argparse
import os
import random
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from chaos.checker import check
from chaos.faults import KINDS, kinds_for, plan
from chaos.mongodb import MONGODBS
from chaos.report import report
from chaos.stage import BROKERS, Stage
from harness.cluster import is_setting

#: A frequent job's history is kept for an hour, and the checker needs all of it.
_MAX_SECONDS = 3000
#: A dead worker's heartbeat has to lapse, and a write that failed to be repeated, before history is final.
_SETTLING_SECONDS = 20


def _number(least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= float(text) <= most:
            raise argparse.ArgumentTypeError(f"use a number from {least} to {most}")
        return float(text)

    return number


def _kinds(text: str) -> str:
    kinds = [" ".join(kind.split()) for kind in text.lower().replace("-", " ").split(",") if kind.strip()]
    if not kinds or not set(kinds) <= set(KINDS):
        raise argparse.ArgumentTypeError(f"cannot read {text!r}: choose from {', '.join(KINDS)}")
    return ",".join(kinds)


def _parse(args: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    add = parser.add_argument
    add(
        "--seed",
        type=int,
        default=random.randrange(1_000_000),
        metavar="N",
        help="decides the faults and their times, but not the races that they meet (default: a random one)",
    )
    add(
        "--seconds",
        type=_number(10, _MAX_SECONDS),
        default=120,
        metavar="N",
        help=f"how long jobs tick and faults come, from 10 to {_MAX_SECONDS} (default: %(default)s)",
    )
    add(
        "--rate",
        type=_number(30, 1000),
        default=45,
        metavar="N",
        help="ticks per second, at least; from 30 to 1000 (default: %(default)s)",
    )
    add(
        "--gap",
        type=_number(1, _MAX_SECONDS),
        default=6,
        metavar="N",
        help="seconds between faults, on average (default: %(default)s)",
    )
    add("--mongodb", type=str.lower, choices=MONGODBS, default="replica-set", help="(default: %(default)s)")
    add("--broker", type=str.lower, choices=BROKERS, default="redis", help="(default: %(default)s)")
    add(
        "--guard",
        type=str.lower,
        choices=["on", "off"],
        default="on",
        help="with off, apps lack install(app), and a second message is a violation (default: %(default)s)",
    )
    add(
        "--faults",
        type=_kinds,
        metavar="KIND,...",
        help=f"only these kinds, out of {', '.join(KINDS)} (default: all)",
    )
    add(
        "--logs",
        type=Path,
        metavar="FOLDER",
        help="keep the logs here, even of a run that passes (default: a temporary folder, on failure)",
    )
    options = parser.parse_args(args)
    possible = kinds_for(sharded=options.mongodb == "sharded")
    if options.faults and (impossible := set(options.faults.split(",")) - possible):
        parser.error(f"argument --faults: --mongodb {options.mongodb} has no {min(impossible)!r}")
    if options.logs:
        try:
            options.logs.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            parser.error(f"argument --logs: {error}")
    return options


def _say(line: str) -> None:
    print(f"{line}\n", end="", flush=True)  # One write, since faults come from several threads.


def _command_line(options: argparse.Namespace) -> str:
    """The command that inflicts the same faults again."""
    words = ["scripts/chaos"]
    for name, value in vars(options).items():
        if name != "logs" and value is not None:
            words += [f"--{name}", value if isinstance(value, str) else f"{value:.15g}"]
    return shlex.join(words)


def _run(stage: Stage, options: argparse.Namespace) -> bool:
    stage.start(options.seconds)
    kinds = options.faults.split(",") if options.faults else KINDS
    stage.inflict(
        plan(options.seed, options.seconds, options.gap, kinds, sharded=options.mongodb == "sharded")
    )
    _say("Every fault is healed. Draining.")
    stage.drain()
    settled = time.monotonic() + _SETTLING_SECONDS
    while (verdict := check(evidence := stage.evidence())).violations and time.monotonic() < settled:
        time.sleep(2)
    _say(f"\n{report(evidence, verdict)}\n")
    return not verdict.violations


def main(args: Sequence[str] | None = None) -> int:
    options = _parse(args)
    for variable in list(filter(is_setting, os.environ)):
        del os.environ[variable]
    _say(_command_line(options))
    passed = False
    with Stage(options.rate, options.mongodb, options.broker, _say, guarded=options.guard == "on") as stage:
        try:
            passed = _run(stage, options)
            _say("PASSED" if passed else "FAILED")
        finally:
            if options.logs or not passed:
                folder = options.logs or Path(tempfile.mkdtemp(prefix=f"chaos-{options.seed}-"))
                stage.keep_logs(folder)
                _say(f"The logs are in {folder}")
    return 0 if passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
