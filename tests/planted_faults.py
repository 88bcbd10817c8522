"""Plants small faults in right results, and counts how many `--check` and `--expect` catch.

    python -m tests.planted_faults [TARGET...]

Every sample runs on a small drawn graph and on a Laplacian. On `cpu` it also runs on real matrices, if
SPARSEC_TEST_DATA names their folder, and so do some long f32 kernels. The status is 1 if a right result does not pass.
"""

import os
import sys
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import scipy.sparse

import sparsec
from sparsec import reference
from sparsec.cli.generated import generate
from sparsec.diagnostics import Source
from sparsec.driver import read_source
from sparsec.frontend import parse
from sparsec.ir.node import find
from sparsec.ir.scalar import Var, evaluate
from tests.support import SAMPLES, as_operand, random_csr

REAL = ("cora", "pubmed", "bcsstk13")
SIZES = {"assembly": 16, "matmul": 32, "block_sparse": 128, "two_four": 32, "mttkrp": 12, "convolution": 8, "kmeans": 8}
"""For the samples that take no graph, and so get drawn operands."""
SCALARS = {"cycles": 20, "tolerance": 1e-8, "limit": 200, "damping": 0.85, "k": 3}
LONG = {
    "sum": ("s: f32", "s = x[i]"),
    "dot": ("s: f32", "s = x[i] * y[i]"),
    "signed dot": ("s: f32", "s = x[i] * z[i]"),
    "norm": ("s: f32", "s = sqrt(sum(i: z[i] * z[i]))"),
    "variance": ("s: f32", "m = z[i] / N; s = sum(i: (z[i] - m) * (z[i] - m)) / N"),
    "softmax": ("p: f32[N]", "t = sum(i: exp(z[i])); p[i] = exp(z[i]) / t"),
}
FAULTS = {
    "dropped": lambda values, places: values[places] * 0,
    "doubled": lambda values, places: values[places] * 2,
    "misplaced": lambda values, places: values[(places + 1) % len(values)],
    "scaled by 1.001": lambda values, places: values[places].astype(np.float64) * 1.001,
}
CHECKS = ("--check", "--expect")


@dataclass(frozen=True)
class Case:
    name: str
    spec: str | Path
    inputs: dict


def program_of(spec):
    return parse(read_source(spec) if isinstance(spec, Path) else Source("planted.spec", spec))


def sample_case(path, graph_name, graph, rng):
    """Dense operands have both signs, so that sums cancel as they do in practice."""
    arguments, inputs = program_of(path).arguments, {}
    sizes = defaultdict(lambda: SIZES.get(path.stem, 8), {"R": 3, "S": 3})
    for tensor in arguments:
        if tensor.is_sparse and path.stem not in SIZES:
            inputs[tensor.name] = _suited(graph, path.stem)
            sizes |= {extent.name: graph.shape[0] for extent in tensor.shape}
    for tensor in arguments:
        shape = tuple(
            evaluate(extent, {var.name: sizes[var.name] for var in find(extent, Var)}) for extent in tensor.shape
        )
        if tensor.name == "source":
            inputs[tensor.name] = int(np.argmax(np.diff(graph.indptr)))
        elif not tensor.rank:
            inputs[tensor.name] = SCALARS[tensor.name]
        elif tensor.name == "t":  # A mesh, none of whose elements repeats a node.
            inputs["t"] = rng.random((shape[0], sizes["N"])).argsort()[:, : shape[1]].astype(tensor.dtype.numpy)
        elif tensor.name == "fixed":
            inputs["fixed"] = rng.random(shape) < 0.25
        elif not tensor.is_sparse:
            inputs[tensor.name] = rng.normal(size=shape).astype(tensor.dtype.numpy)
        elif tensor.name not in inputs:
            inputs[tensor.name] = generate("@random", tensor, shape, 0)
    return Case(f"{path.stem} on {graph_name}", path, inputs)


def _suited(matrix, sample):
    """With weights that are not negative, undirected, or positive definite, for the samples that need that."""
    if sample in ("cg", "gmres", "ilu0", "pcg"):
        edges = abs(matrix + matrix.T)
        return scipy.sparse.diags_array(edges.sum(axis=1) + edges.max()) - edges
    if sample == "truss":
        edges = scipy.sparse.triu(abs(matrix) + abs(matrix.T), 1)
        return scipy.sparse.csr_array(edges + edges.T)
    if sample == "mcl":  # Without ties, which rounding would decide.
        edges = scipy.sparse.triu(abs(matrix) + abs(matrix.T), 1)
        edges.data = np.random.default_rng(0).uniform(1, 2, edges.nnz)
        return scipy.sparse.csr_array(edges + edges.T)
    if sample == "gcn":
        return abs(matrix) + scipy.sparse.eye_array(matrix.shape[0])
    return abs(matrix) if sample == "shortest_paths" else matrix


def sample_cases(graphs, rng):
    for path in sorted(SAMPLES.glob("*.spec")):
        for name in ["drawn operands"] if path.stem in SIZES else graphs:
            yield sample_case(path, name, graphs.get(name), rng)


def long_cases(length, rng):
    vectors = {"x": rng.random(length, np.float32), "y": rng.random(length, np.float32)}
    vectors["z"] = rng.standard_normal(length, np.float32)
    for name, (result, body) in LONG.items():
        yield Case(
            f"{name} of {length:,}", f"kernel k(x: f32[N], y: f32[N], z: f32[N]) -> ({result}) {{ {body} }}", vectors
        )


def _loaded(path):
    tensor = sparsec.load(path)
    return scipy.sparse.csr_array((tensor.values.astype(np.float64), tuple(tensor.coords)), tensor.shape)


def small_graphs():
    return {"a drawn graph": random_csr(24, 24), "a Laplacian": _loaded(SAMPLES / "laplace.mtx")[:40, :40]}


def real_graphs():
    folder = os.environ.get("SPARSEC_TEST_DATA")
    return {name: _loaded(Path(folder, "real", f"{name}.mtx.gz")) for name in REAL} if folder else {}


def planted(result, rng, singles):
    """Each fault in `singles` nonzero elements, one at a time, and then in all. One that changes no bit is left out."""
    is_sparse = isinstance(result, sparsec.Tensor)
    values = result.values if is_sparse else np.ravel(result)
    nonzeros = np.flatnonzero(values)
    chosen = [("one", place[np.newaxis]) for place in rng.permutation(nonzeros)[:singles]]
    for extent, places in [*chosen, ("all", nonzeros)]:
        for fault, change in FAULTS.items():
            faulty = values.copy()
            faulty[places] = change(values, places).astype(values.dtype)
            if not np.array_equal(faulty, values, equal_nan=True):
                whole = (
                    sparsec.Tensor(result.coords, faulty, result.shape) if is_sparse else faulty.reshape(result.shape)
                )
                yield (fault, extent), whole


@dataclass
class Score:
    right: int = 0
    false_alarms: list = field(default_factory=list)
    planted: Counter = field(default_factory=Counter)
    missed: list = field(default_factory=list)
    """The check, the fault, and the result's name and type."""

    def add(self, case, target, rng, singles):
        """The file for `--expect` holds the reference's result, rounded to the result's type."""
        with warnings.catch_warnings(action="ignore"):
            results = sparsec.compile(case.spec, target).entries(**case.inputs)
        given = {name: as_operand(value) for name, value in case.inputs.items()}
        for name, computed in reference.evaluate(program_of(case.spec), given).items():
            label, result = f"{case.name}: {name} ({computed.dtype.value})", results[name]
            checks = dict(
                zip(CHECKS, (computed, reference.expect(computed.value, computed.dtype, computed)), strict=True)
            )
            verdicts = [reference.compare(result, expected) for expected in checks.values()]
            self.right += 1
            if alarm := next((verdict for verdict in verdicts if not verdict.ok), None):
                self.false_alarms.append(f"{label} on {target}: {alarm.finding.name}: {alarm.message}")
                continue
            with np.errstate(all="ignore"):
                for fault, faulty in planted(result, rng, singles):
                    self.planted[fault] += 1
                    self.missed += [(at, fault, label) for at in CHECKS if reference.compare(faulty, checks[at]).ok]

    def text(self):
        missed = Counter((check, fault) for check, fault, _ in self.missed)
        lines = [f"{'Fault':18}{'In':5}{'Planted':>8}" + "".join(f"{check:>10}" for check in CHECKS)]
        for fault, count in sorted(self.planted.items()):
            shares = "".join(f"{1 - missed[check, fault] / count:10.1%}" for check in CHECKS)
            lines.append(f"{fault[0]:18}{fault[1]:5}{count:8}{shares}")
        for (check, (fault, extent), label), count in sorted(Counter(self.missed).items()):
            lines.append(f"{check} missed {count}: {fault} in {extent} of {label}")
        lines.append(f"{len(self.false_alarms)} false alarms in {self.right} right results")
        return "\n".join(lines + self.false_alarms)


def main(*targets):
    score, rng = Score(), np.random.default_rng(0)
    for target in targets or ("cpu", "sim"):
        graphs = small_graphs() | (real_graphs() if target == "cpu" else {})
        for case in (*sample_cases(graphs, rng), *long_cases(4_000_000 if target == "cpu" else 20_000, rng)):
            score.add(case, target, rng, singles=5)
    print(score.text())
    return int(bool(score.false_alarms))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
