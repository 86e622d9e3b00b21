"""The burst where MongoDB is as in production, for today's code and the last release, as a Markdown table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple

from benchmarks.burst import Burst
from benchmarks.figures import Figure, Samples, number
from benchmarks.workload import LOOP, OURS
from harness import RELEASE


class Row(NamedTuple):
    label: str
    max_ratio: float  # The target, against the bare loop.
    options: dict[str, Any]  # Of its `Burst`.


ROWS = {
    "standalone": Row("Standalone", 0.9, {}),
    "info": Row("Standalone, at `-l info`", 1.1, {"loglevel": "INFO"}),
    "one-member": Row("A replica set of one", 1.1, {"members": 1}),
    "20ms": Row("20 ms away", 1.1, {"round_trip_ms": 20}),
    "70ms": Row("70 ms away", 1.5, {"round_trip_ms": 70}),
    "three-members": Row("Three members on this machine", 4, {"members": 3}),
}


class Comparison(NamedTuple):
    """The trials behind one row."""

    row: Row
    loop: Burst
    today: Burst
    release: Burst

    def figures(self, samples: Samples) -> list[Figure]:
        """In the order of the table's columns."""
        loop, today, release = map(samples.series, (self.loop, self.today, self.release))
        label = self.row.label
        return [
            Figure(f"{label}: {LOOP}", loop, "s"),
            Figure(f"{label}: {RELEASE}", release, "s"),
            Figure(f"{label}: {OURS}", today, "s"),
            Figure(f"{label}: {RELEASE} / {LOOP}", release / loop, "x"),
            Figure(f"{label}: {OURS} / {LOOP}", today / loop, "x", ("at most", self.row.max_ratio)),
        ]


_HEADINGS = ("Bare loop, s", f"{RELEASE}, s", "Today, s", f"{RELEASE} / loop", "Today / loop")


class Production:
    def __init__(self, jobs: int, rows: Sequence[str], *, with_release: bool) -> None:
        self._with_release = with_release
        self._comparisons = []
        for position, name in enumerate(dict.fromkeys(rows)):
            today = Burst(OURS, jobs, **ROWS[name].options)
            loop = Burst(LOOP, jobs, turn=1 + position // 2)
            self._comparisons.append(Comparison(ROWS[name], loop, today, replace(today, release=True)))

    def trials(self) -> list[Burst]:
        """The machine's speed drifts, so every two rows have a bare loop of their own, between them."""
        trials = []
        for each in self._comparisons:
            pair = [each.today, each.release] if self._with_release else [each.today]
            trials += pair if each.loop in trials else [*reversed(pair), each.loop]
        return trials

    def figures(self, samples: Samples) -> Iterator[Figure]:
        for comparison in self._comparisons:
            yield from comparison.figures(samples)
            for who, trial in ((RELEASE, comparison.release), (OURS, comparison.today)):
                label = f"{comparison.row.label}: {who}"
                yield Figure(f"{label}, the node's CPU", samples.series(trial, "cpu"), "s")
                yield Figure(f"{label}, MongoDB's CPU", samples.series(trial, "mongod_cpu"), "s")

    def table(self, samples: Samples) -> str:
        """A column for which nothing was measured is left out."""
        rows = [["MongoDB", *_HEADINGS, "Target"]]
        for comparison in self._comparisons:
            figures = comparison.figures(samples)
            rows.append([comparison.row.label, *map(_cell, figures), _verdict(figures[-1])])
        columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
        head, *body = (f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True))
        return "\n".join([head, "|---" * len(columns) + "|", *body])


def _cell(figure: Figure) -> str:
    """The median, and with several rounds the range."""
    if not (values := figure.values):
        return ""
    spread = f" ({number(min(values))} to {number(max(values))})" if len(values) > 1 else ""
    return f"{figure.bound}{number(median(values))}{spread}"


def _verdict(figure: Figure) -> str:
    return f"{figure.target[1]:g}, {'met' if figure.met else 'missed'}" if figure.values else ""
