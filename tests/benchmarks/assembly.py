"""A stiffness matrix from 413,526 tetrahedra on the CPU. SciPy is handed its rows and columns ready made."""

from functools import partial
from itertools import permutations

import numpy as np
import scipy.sparse

from tests.benchmarks import matrices
from tests.benchmarks.goals import Ratio
from tests.benchmarks.harness import CPU, TOLERANCES, Case, Suite

SPEC = "kernel assemble(t: i32[E, 4], Ke: f64[E, 4, 4]) -> (A: f64[N, N] csr) { A[t[e, a], t[e, b]] = Ke[e, a, b] }"


def tetrahedra(side, is_shuffled):
    """Six to each cell of a cube, one for each way along its edges to the opposite corner."""
    nodes = np.arange((side + 1) ** 3, dtype=np.int32)
    corners = nodes.reshape((side + 1,) * 3)[:-1, :-1, :-1].reshape(-1, 1, 1)
    ways = [np.cumsum((0, *steps)) for steps in permutations((1, side + 1, (side + 1) ** 2))]
    t, rng = (corners + np.array(ways, np.int32)).reshape(-1, 4), np.random.default_rng(0)
    return (rng.permutation(nodes)[rng.permutation(t)] if is_shuffled else t), len(nodes)


def assemble(machine, is_shuffled):
    t, nodes = tetrahedra(machine.size(41, 3), is_shuffled)
    elements, probe = matrices.random(machine, (len(t), 4, 4), "f64"), matrices.random(machine, nodes, "f64")
    coordinates = np.repeat(t, 4, 1).ravel(), np.tile(t, 4).ravel()

    def listed():
        return scipy.sparse.coo_array((elements.ravel(), coordinates), (nodes, nodes))

    sides = {
        "sparsec": lambda: machine.baseline(partial(machine.compile(SPEC), t, elements, N=nodes)),
        "bound": lambda: machine.baseline(partial(machine.compile(SPEC).bind(t=t, N=nodes), Ke=elements)),
        "SciPy": lambda: machine.baseline(lambda: listed().tocsr()),
    }
    return machine.race(sides, listed() @ probe, TOLERANCES["f64"], lambda result: result @ probe)


def cases(machine):
    return [Case(name, "", partial(assemble, machine, name == "shuffled")) for name in ("ordered", "shuffled")]


_GOALS = Ratio("sparsec", "SciPy", each=1.5), Ratio("bound", "SciPy", each=5)
SUITES = (Suite("assembly", "a stiffness matrix from tetrahedra", CPU, cases, _GOALS),)
