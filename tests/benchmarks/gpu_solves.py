"""A lower triangular solve on a GPU, beside cuSPARSE's SpSV. Both sides have analysed the matrix before the timing."""

from functools import partial

from tests.benchmarks import cusparse, matrices
from tests.benchmarks.goals import Ratio
from tests.benchmarks.harness import GPU, TOLERANCES, Case, Compiled, Suite

FORWARD = """kernel forward(L: f64[N, N] csr, b: f64[N]) -> (x: f64[N]) {
  x[i] = 0
  for i in range(N) { x[i] = (b[i] - sum(j: L[i, j] * x[j] where j < i)) / L[i, i] }
}"""


def lower_triangle(machine, name):
    """Its diagonal dominates, so that errors do not grow."""
    below = machine.sparse.tril(matrices.matrix(machine, name, "f64"), -1, format="csr")
    diagonal = below @ machine.xp.ones(below.shape[1]) * 2 + 1
    lower = (below + machine.sparse.diags(diagonal, format="csr")).tocsr()
    lower.sum_duplicates()
    return lower


def solve(machine, name):
    lower = lower_triangle(machine, name)
    x = matrices.random(machine, lower.shape[0], "f64")
    b = lower @ x
    sides = {
        "sparsec": lambda: machine.ours(machine.compile(FORWARD), {"L": lower, "b": b}),
        "cuSPARSE": lambda: cusparse.spsv(machine, lower, b),
    }
    return machine.race(sides, x, TOLERANCES["f64"])


def cases(machine):
    return [Case(name, "", partial(solve, machine, name), (Compiled(FORWARD),)) for name in matrices.LARGE]


SUITES = (Suite("spsv", "a triangular solve in f64", GPU, cases, (Ratio("sparsec", "cuSPARSE", mean=1),)),)
