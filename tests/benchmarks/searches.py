"""Breadth-first search on the CPU beside SciPy's, in whole calls, on social graphs and on meshes."""

from functools import partial, reduce

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph

from tests.benchmarks import matrices
from tests.benchmarks.goals import Ratio
from tests.benchmarks.harness import CPU, Absent, Case, Suite

REAL = ("email-Enron", "soc-Slashdot0902", "blogcatalog", "shallow_water1")
GRIDS = {"grid 1000^2": (1000, 2), "grid 100^3": (100, 3)}


def graph_of(machine, name):
    """Undirected, and in f64 csr, which SciPy takes without a copy."""
    if name in GRIDS:
        side, dimensions = GRIDS[name]
        line = scipy.sparse.eye_array(machine.size(side, 4), k=1)
        edges = reduce(scipy.sparse.kronsum, [line] * dimensions)
    elif name in matrices.real_names(machine):
        edges = matrices.matrix(machine, name, "f64")
    else:
        raise Absent(f"there is no {name} among the real matrices")
    return scipy.sparse.csr_array((edges + edges.T) != 0, dtype=np.float64)


def from_largest_hub(graph):
    """That vertex, the levels, and a view of any side's result as levels: SciPy gives an order and parents."""
    source = int(np.diff(graph.indptr).argmax())
    levels = np.nan_to_num(csgraph.dijkstra(graph, indices=source, unweighted=True), posinf=-1)

    def view(result):
        if not isinstance(result, tuple):
            return result
        order, parents = result
        found = np.full(len(parents), -1.0)
        found[order] = np.where(parents[order] < 0, 0, levels[np.maximum(parents[order], 0)] + 1)
        return found

    return source, levels, view


def search(machine, name):
    graph, kernel = graph_of(machine, name), machine.compile(matrices.SAMPLES / "bfs.spec")
    (source, levels, view), by_columns = from_largest_hub(graph), graph.tocsc()
    sides = {
        "plain": lambda: machine.baseline(partial(kernel, A=by_columns, source=source)),
        "bound": lambda: machine.baseline(partial(kernel.bind(A=by_columns), source=source)),
        "SciPy": lambda: machine.baseline(partial(csgraph.breadth_first_order, graph, source)),
    }
    return machine.race(sides, levels, 0, view)


def cases(machine):
    for name in machine.size((*REAL, *GRIDS), GRIDS):
        yield Case(name, "", partial(search, machine, name))


_GOALS = Ratio("plain", "SciPy", mean=1), Ratio("bound", "SciPy", mean=1)
SUITES = (Suite("bfs", "Breadth-first search", CPU, cases, _GOALS),)
