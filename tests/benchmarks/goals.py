"""The targets that a suite's rows are held to. Each makes a column of its table."""

import statistics
from dataclasses import dataclass


@dataclass(frozen=True)
class Ratio:
    """How many times faster `ours` is than `baseline`: at least `mean` as a geometric mean, and `each` in every row.

    With `only`, it applies to the rows of those matrices. With `by_variant`, each variant's mean stands for its rows.
    """

    ours: str
    baseline: str
    mean: float | None = None
    each: float | None = None
    only: tuple[str, ...] | None = None
    by_variant: bool = False

    @property
    def name(self):
        return f"{self.ours} over {self.baseline}" + (f" on {', '.join(self.only)}" if self.only else "")

    @property
    def heading(self):
        return self.ours, f"over {self.baseline}"

    @property
    def target(self):
        bounds = {"mean": self.mean, "each": self.each}
        return ", ".join(f"{what} {bound:.3g}x" for what, bound in bounds.items() if bound)

    def applies_to(self, row):
        return self.only is None or row["matrix"] in self.only

    def value(self, row, statistic):
        ours, baseline = row["sides"].get(self.ours), row["sides"].get(self.baseline)
        return baseline[statistic] / ours[statistic] if ours and baseline else None

    def format(self, value):
        return f"{value:.2f}x"

    def mean_of(self, values):
        return statistics.geometric_mean(values)

    def is_met(self, values):
        return self.mean_of(values) >= (self.mean or 0) and min(values) >= (self.each or 0)


@dataclass(frozen=True)
class Limit:
    """One of a row's `figures`, which may be `most` at most."""

    figure: str
    unit: str
    most: float | None = None
    by_variant = False

    @property
    def name(self):
        return self.figure

    @property
    def heading(self):
        return self.figure, ""

    @property
    def target(self):
        return "" if self.most is None else f"at most {self.format(self.most)}"

    def applies_to(self, row):
        return True

    def value(self, row, statistic):
        return row["figures"].get(self.figure)

    def format(self, value):
        return f"{value:,.0f}{self.unit}" if value >= 100 else f"{value:.3g}{self.unit}"

    def mean_of(self, values):
        return None

    def is_met(self, values):
        return max(values) <= self.most


def outcome(goal, rows, statistic="median", judged=True):
    """The goal's mean and verdict. One that lacks a row, because a side failed or is absent, is never "met"."""
    values = [(row, goal.value(row, statistic)) for row in rows if goal.applies_to(row)]
    groups = {}
    for place, (row, value) in enumerate(values):
        groups.setdefault(row["variant"] if goal.by_variant else place, []).append(value)
    whole = [group for group in groups.values() if None not in group]
    found = [goal.mean_of(group) if goal.by_variant else group[0] for group in whole]
    if not goal.target or not judged:
        verdict = ""
    elif not found:
        verdict = "not measured"
    else:
        verdict = "MISSED" if not goal.is_met(found) else "met" if len(found) == len(groups) else "incomplete"
    return {
        "goal": goal.name,
        "target": goal.target,
        "mean": goal.mean_of(found) if found else None,
        "verdict": verdict,
    }
