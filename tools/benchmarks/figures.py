"""Samples as figures: a median with its spread, and whether it meets a target."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from benchmarks.rig import Sample, Trial

_SCALES = {"s": 1, "ms": 1000, "B": 1, "MB": 1e-6, "%": 100, "x": 1, "/s": 1, "": 1}
_COMPARISONS = {"at most": operator.le, "under": operator.lt, "at least": operator.ge}


@dataclass(frozen=True)
class Series:
    """One value from each round. After a cut-off the truth is only known to be above or below them."""

    values: tuple[float, ...]
    may_be_more: bool = False
    may_be_less: bool = False

    def __truediv__(self, other: "Series") -> "Series":
        return self._paired(operator.truediv, other)

    def __sub__(self, other: "Series") -> "Series":
        return self._paired(operator.sub, other)

    def _paired(self, combine: Callable[[float, float], float], other: "Series") -> "Series":
        """Round by round, so that a slow spell of the machine hits both sides."""
        return Series(
            tuple(map(combine, self.values, other.values)),
            self.may_be_more or other.may_be_less,
            self.may_be_less or other.may_be_more,
        )


class Samples(dict[Trial, list[Sample]]):
    def series(self, trial: Trial, name: str = "seconds") -> Series:
        """Empty if the trial was left out."""
        samples = [sample for sample in self.get(trial, []) if name in sample]
        cut_off = name == "seconds" and any(sample["cut_off"] for sample in samples)
        return Series(tuple(sample[name] for sample in samples), may_be_more=cut_off)

    def percentile(self, trial: Trial, name: str, percent: int) -> Series:
        """By nearest rank, over the lists of all rounds together, since one round has too few for a tail."""
        values = sorted(value for sample in self.get(trial, []) for value in sample[name])
        return Series((values[math.ceil(len(values) * percent / 100) - 1],) if values else ())


class Figure(NamedTuple):
    label: str
    series: Series
    unit: str
    target: tuple[str, float] | None = None  # A comparison, and a limit in the unit.
    note: str = ""

    @property
    def values(self) -> list[float]:
        return [value * _SCALES[self.unit] for value in self.series.values]

    @property
    def met(self) -> bool | None:
        if self.target is None:
            return None
        comparison, limit = self.target
        in_doubt = self.series.may_be_less if comparison == "at least" else self.series.may_be_more
        return not in_doubt and _COMPARISONS[comparison](median(self.values), limit)

    @property
    def bound(self) -> str:
        """The sign that goes before a value which a cut-off has left open."""
        return ">" * self.series.may_be_more + "<" * self.series.may_be_less

    def cells(self) -> list[str]:
        values = self.values
        spread = f"{number(min(values))} to {number(max(values))}" if len(values) > 1 else ""
        verdict = ""
        if self.target:
            comparison, limit = self.target
            verdict = f"{'met' if self.met else 'MISSED'}: {comparison} {limit:,g} {self.unit}"
        return [self.label, f"{self.bound}{number(median(values))} {self.unit}", spread, verdict or self.note]

    def document(self) -> Mapping[str, Any]:
        document = {
            "label": self.label,
            "unit": self.unit,
            "median": median(self.values),
            "values": self.values,
        }
        if self.series.may_be_more or self.series.may_be_less:
            document["cut_off"] = True
        if self.target:
            document |= {"target": f"{self.target[0]} {self.target[1]:g}", "met": self.met}
        return document | ({"note": self.note} if self.note else {})


def number(value: float) -> str:
    """Three significant digits, or all that are before the point."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{round(value, 3):.3g}"


def table(figures: Iterable[Figure]) -> str:
    rows = [["", "median", "spread", "target"], *(figure.cells() for figure in figures)]
    label, middle, spread = (max(len(row[column]) for row in rows) for column in range(3))
    return "\n".join(f"  {a:{label}}  {b:>{middle}}  {c:{spread}}  {d}".rstrip() for a, b, c, d in rows)
