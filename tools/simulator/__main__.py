"""The command behind `scripts/simulate`."""

import argparse
import gc
import hashlib
import itertools
import json
import os
import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from harness import Mongo
from harness.cluster import is_setting
from simulator.protections import NEEDS, PROTECTIONS
from simulator.rounds import Mode, Round, play
from simulator.trace import Line, moment

_VIOLATIONS_SHOWN = 10
_TRACE_LINES = 120
#: The trace of a violation starts this long before its tick, and ends this long after it shows.
_MARGIN_MS = 1000


def main() -> int:
    options = _parser().parse_args()
    gc.set_threshold(100_000)  # A round keeps all of its evidence, which the collector would walk in vain.
    fates: Counter[str] = Counter()
    faults: Counter[str] = Counter()
    digest, violations = hashlib.sha256(), 0
    # Documents expire by the virtual clock or not at all.
    with (
        Mongo(args=["--setParameter=ttlMonitorEnabled=false"]) as mongo,
        PROTECTIONS[options.without]() if options.without else nullcontext(),
        options.trace.open("w", encoding="utf-8") if options.trace else nullcontext() as trace_file,
    ):
        for number in [options.round] if options.round else itertools.count(1):
            played = play(mongo.database_url(f"round{number}"), options.seed, number, _mode(options))
            fates += played.verdict.fates
            faults.update(fault.kind for fault in played.evidence.faults)
            digest.update(played.trace.digest().encode())
            if trace_file:
                print(f"Round {number}", *played.trace.lines, sep="\n", file=trace_file)
            totals = f"{fates.total():,} ticks and {faults.total():,} faults so far"
            print(f"Round {number}, digest {played.trace.digest()[:12]}: {totals}", flush=True)
            if violations := len(played.verdict.violations):
                _explain(played, options, number)
            if violations or fates.total() >= options.ticks:
                break
    print("Ticks:", ", ".join(f"{fates[fate]:,} {fate}" for fate in ("started", "sent", "unsent")))
    print("Faults:", ", ".join(f"{count:,} {kind}" for kind, count in faults.most_common()))
    counts = {"ticks": fates.total(), "faults": faults.total(), "violations": violations}
    print(
        json.dumps(
            {"seed": options.seed, **counts, **dict(sorted(fates.items())), "digest": digest.hexdigest()}
        )
    )
    return 1 if violations else 0


def _mode(options: argparse.Namespace) -> Mode:
    needed = NEEDS.get(options.without, Mode())
    return Mode(
        needed.guarded if options.guard is None else options.guard == "on",
        needed.broker_keeps_receipts if options.receipts is None else options.receipts == "broker",
    )


def _explain(played: Round, options: argparse.Namespace, number: int) -> None:
    violations = played.verdict.violations
    first = violations[0]
    print(f"\nSeed {options.seed} fails in round {number}. Times are seconds into the round.\n")
    if job := played.evidence.jobs.get(first.job or ""):
        print(job, end="\n\n")
    start = first.since - _MARGIN_MS
    lines = [
        Line(fault.began, "FAULT", f"{fault.kind}: {fault.target}, until {moment(fault.ended)}", ())
        for fault in played.evidence.faults
        if fault.began < start < fault.ended
    ]
    lines += played.trace.about(first.job, start, first.seen_at + _MARGIN_MS)
    half = _TRACE_LINES // 2
    if len(lines) > _TRACE_LINES:
        lines = [*lines[:half], f"... {len(lines) - _TRACE_LINES} more lines ...", *lines[-half:]]
    print(played.trace.lines[0], *lines, "", sep="\n")
    for violation in violations[:_VIOLATIONS_SHOWN]:
        print(f"Violation of {violation.rule}: {violation.text}")
    given = {"guard": options.guard, "receipts": options.receipts, "without": options.without}
    flags = "".join(f" --{name} {value}" for name, value in given.items() if value)
    print(f"\nTo replay it: scripts/simulate --seed {options.seed} --round {number}{flags}\n")


def _count(text: str) -> int:
    try:
        if (count := int(text.replace(",", ""))) > 0:
            return count
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"use a whole number above zero, not {text!r}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "scripts/simulate", description="Runs nodes, workers and an operator through faults, on virtual time."
    )
    parser.add_argument("--seed", type=int, default=1, help="chooses the jobs, faults and interleaving (1)")
    parser.add_argument(
        "--ticks", type=_count, default=1000, help="play rounds until this many are judged (1000)"
    )
    parser.add_argument("--round", type=_count, help="play only the round with this number")
    parser.add_argument(
        "--without", choices=PROTECTIONS, help="take out one protection, to see the checks fail"
    )
    parser.add_argument(
        "--guard", type=str.lower, choices=["on", "off"], help="whether apps call install(app) (most rounds)"
    )
    parser.add_argument(
        "--receipts",
        type=str.lower,
        choices=["broker", "mongodb"],
        help="who keeps them: the broker, as Redis does, or MongoDB, as for SQS (either, by round)",
    )
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write the whole trace to this file")
    return parser


if __name__ == "__main__":
    if os.environ.get("PYTHONHASHSEED") != "0" or any(map(is_setting, os.environ)):
        # The order of a set of strings depends on the hash seed, and with it the order of some requests.
        clean = {name: value for name, value in os.environ.items() if not is_setting(name)}
        os.execve(sys.executable, sys.orig_argv, clean | {"PYTHONHASHSEED": "0"})
    sys.exit(main())
