"""Triangular solves on the CPU, beside SciPy and MKL."""

from functools import partial

import scipy.sparse
from scipy.sparse.linalg import spsolve_triangular

from tests.benchmarks import matrices, mkl
from tests.benchmarks.goals import Ratio
from tests.benchmarks.harness import CPU, TOLERANCES, Case, Suite

FEWEST_ENTRIES = 250_000
STENCILS = ("laplace5", "stencil27-64")

FORWARD = """
kernel forward(L: f64[N, N] csr, b: f64[N]) -> (x: f64[N]) {
  x[i] = 0
  for i in range(N) {
    x[i] = (b[i] - sum(j: L[i, j] * x[j] where j < i)) / L[i, i]
  }
}
"""


def lower_triangle(machine, name):
    """With a diagonal that outweighs the rest of its row, so that errors do not grow."""
    pattern = matrices.matrix(machine, name, "f64")
    side = min(pattern.shape)
    below = scipy.sparse.tril(scipy.sparse.csr_array(pattern)[:side, :side], -1)
    lower = scipy.sparse.csr_array(scipy.sparse.diags_array(1 + below.sum(axis=1)) - below)
    lower.sort_indices()
    return lower


def solve(machine, name):
    lower = lower_triangle(machine, name)
    right = matrices.random(machine, lower.shape[0], "f64")
    sides = {
        "sparsec": lambda: machine.ours(machine.compile(FORWARD), {"L": lower, "b": right}),
        "SciPy": lambda: machine.baseline(lambda: spsolve_triangular(lower, right)),
        "MKL": lambda: mkl.forward_solve(machine, lower, right),
    }
    return machine.race(sides, spsolve_triangular(lower, right), TOLERANCES["f64"])


def cases(machine):
    for name in (*STENCILS, *matrices.real_names(machine, machine.size(FEWEST_ENTRIES, 0))):
        yield Case(name, "", partial(solve, machine, name))


SUITES = (
    Suite(
        "solve",
        f"A lower triangular solve in f64, bound, on stencils and the real matrices of over {FEWEST_ENTRIES:,} entries",
        CPU,
        cases,
        (Ratio("sparsec", "SciPy", mean=3), Ratio("sparsec", "MKL", mean=1)),
    ),
)
