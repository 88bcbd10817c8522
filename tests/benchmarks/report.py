"""Print results, and keep a JSON file of them, as they come."""

import json
from dataclasses import dataclass, field

from sparsec.cli.console import table
from sparsec.runtime.paths import replacing
from sparsec.wording import duration, prefixed
from tests.benchmarks.goals import outcome


@dataclass
class Report:
    """`statistic` is "median" or "best". Unless `judged`, targets are shown but nothing is held to them."""

    path: str | None = None
    statistic: str = "median"
    judged: bool = True
    machine: dict = field(default_factory=dict)
    suites: dict = field(default_factory=dict)

    @property
    def has_failed(self):
        return any(row["failed"] for suite in self.suites.values() for row in suite["rows"])

    @property
    def missed(self):
        goals = [(name, goal) for name, suite in self.suites.items() for goal in suite["goals"]]
        return [f"{name}: {goal['goal']}" for name, goal in goals if goal["verdict"] == "MISSED"]

    def introduce(self, machine):
        self.machine = machine
        ceiling = f"; a copy kernel moves {prefixed(machine['bandwidth'], 'B/s')}" if machine["bandwidth"] else ""
        _print(f"{machine['hardware']}{ceiling}")
        if machine["tiny"]:
            _print("The sizes are tiny: results are checked, but the figures mean nothing.")

    def add(self, suite, row):
        if suite.name not in self.suites:
            self.suites[suite.name] = {"title": suite.title, "rows": [], "goals": []}
            _print(f"\n== {suite.name}: {suite.title}")
        record = self.suites[suite.name]
        record["rows"].append(row)
        record["goals"] = [outcome(goal, record["rows"], self.statistic, self.judged) for goal in suite.goals]
        lines = [[name, *self._cells(side)] for name, side in row["sides"].items()]
        lines += [[name, f"{figure:.4g}", "", ""] for name, figure in row["figures"].items()]
        notes = [f"  {name} is absent: {why}" for name, why in row["absent"].items()]
        notes += [f"  {name} FAILED: {why}" for name, why in row["failed"].items()]
        _print("\n".join(filter(None, [_label(row), table(lines, "  "), *notes])))
        if self.path:
            with replacing(self.path) as file:
                contents = {**self.machine, "statistic": self.statistic, "suites": self.suites}
                file.write(json.dumps(contents, indent=1).encode())

    def summarize(self, suite):
        """The table of the suite's goals."""
        record = self.suites.get(suite.name, {"rows": []})
        rows = [row for row in record["rows"] if row["matrix"]]
        if not rows or not suite.goals:
            return
        lines = [["", *words] for words in zip(*(goal.heading for goal in suite.goals), strict=True)]
        lines += [[_label(row), *(self._value(goal, row) for goal in suite.goals)] for row in rows]
        variants = list(dict.fromkeys(row["variant"] for row in rows))
        for variant in variants if 1 < len(variants) < len(rows) else ():
            lines.append(self._means(f"mean, {variant}", suite, [row for row in rows if row["variant"] == variant]))
        lines.append(self._means("geometric mean", suite, rows))
        lines.append(["target", *(goal["target"] for goal in record["goals"])])
        lines.append(["", *(goal["verdict"] for goal in record["goals"])])
        _print(f"\n{table([line for line in lines if any(line[1:])], '  ')}")

    def _cells(self, side):
        prepared = side["preparation"] and f"prepared in {duration(side['preparation'])}"
        remarks = ", ".join(filter(None, [side["algorithm"], prepared]))
        return [duration(side[self.statistic]), f"error {side['error']:.1e}", remarks]

    def _value(self, goal, row):
        if not goal.applies_to(row):
            return ""
        value = goal.value(row, self.statistic)
        return "-" if value is None else goal.format(value)

    def _means(self, label, suite, rows):
        means = [(goal, outcome(goal, rows, self.statistic)["mean"]) for goal in suite.goals]
        return [label, *("" if mean is None else goal.format(mean) for goal, mean in means)]


def _label(row):
    return ", ".join(filter(None, [row["matrix"], row["variant"]]))


def _print(text):
    print(text, flush=True)
