"""Restarted GMRES on the CPU beside SciPy's, for two cycles of 20 steps on convection and diffusion in a square."""

import warnings
from functools import partial

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import gmres

from tests.benchmarks import matrices
from tests.benchmarks.goals import Ratio
from tests.benchmarks.harness import CPU, Case, Suite

SIDES, CYCLES = (30, 100, 400), 2


def solve(machine, side):
    side = machine.size(side, 8)
    line = scipy.sparse.diags_array([-1.3, 2.1, -0.7], offsets=[-1, 0, 1], shape=(side, side))
    matrix, load = scipy.sparse.kronsum(line, line).tocsr(), np.random.default_rng(0).random(side * side)
    kernel = machine.compile(matrices.SAMPLES / "gmres.spec")

    def ours():
        with warnings.catch_warnings(action="ignore"):  # It runs out of cycles.
            return kernel(matrix, load, 0.0, CYCLES)[0]

    def theirs():
        return gmres(matrix, load, rtol=0, restart=20, maxiter=CYCLES)[0]

    return machine.race(
        {"sparsec": partial(machine.baseline, ours), "SciPy": partial(machine.baseline, theirs)}, theirs(), 1e-6
    )


def cases(machine):
    for side in machine.size(SIDES, SIDES[:1]):
        yield Case(f"grid {side}^2", "", partial(solve, machine, side))


SUITES = (Suite("gmres", "Restarted GMRES", CPU, cases, (Ratio("sparsec", "SciPy", mean=1),)),)
