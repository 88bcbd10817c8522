"""Everyday jobs on the CPU, in whole calls that give a fresh result, beside the fastest library for each."""

import time
from functools import partial

import numpy as np
import scipy.sparse

from tests.benchmarks import matrices
from tests.benchmarks.cpu_products import FEWEST_ENTRIES
from tests.benchmarks.everyday_jobs import JOBS, has_small_square, square
from tests.benchmarks.goals import Limit, Ratio
from tests.benchmarks.harness import CPU, SPINNING, TOLERANCES, Case, Suite
from tests.benchmarks.peak_memory import peak_of
from tests.benchmarks.peers import Peers, as_scipy, keep_freed_memory


def comparable(result):
    """A sparse result as its product with a vector of distinct weights, so that a misplaced entry shows."""
    if scipy.sparse.issparse(result):
        return result @ np.linspace(1, 2, result.shape[1])
    return np.asarray(result, float)


def bytes_in(value):
    if not scipy.sparse.issparse(value):
        return np.asarray(value).nbytes
    return value.data.nbytes + sum(each.nbytes for each in getattr(value, "coords", 0) or (value.indptr, value.indices))


def compare(machine, matrix, name):
    keep_freed_memory()
    peers = Peers(machine.device.processors)
    job = JOBS[name](scipy.sparse.csr_array(matrices.matrix(machine, matrix, "f64")), peers)
    kernel = machine.compile(job.spec)
    sparse = {key: value for key, value in job.inputs.items() if scipy.sparse.issparse(value)}
    others = {key: value for key, value in job.inputs.items() if key not in sparse}

    def view(result):
        return comparable(job.view(as_scipy(result)))

    def rival(library):
        time.sleep(machine.size(SPINNING if library == "PyTorch" else SPINNING / 10, 0))  # PyTorch follows MKL.
        return machine.baseline(job.rivals[library], algorithm=library, alone=True)

    sides = {
        "plain": lambda: machine.baseline(partial(kernel, **job.inputs)),
        "bound": lambda: machine.baseline(partial(kernel.bind(**sparse), **others)),
        "the fastest": lambda: machine.fastest(partial(rival, library) for library in job.rivals),
    }
    expected = view(job.rivals["SciPy"]()) if job.expected is None else job.expected
    is_single = any(value.dtype == np.float32 for value in sparse.values())
    tolerance = TOLERANCES["f32" if is_single else "f64"] if job.tolerance is None else job.tolerance
    row = machine.race(sides, expected, tolerance, view)
    row.absent |= peers.missing
    result, peak = peak_of(partial(kernel.bind(), **job.inputs))
    operands = sum(map(bytes_in, job.inputs.values()))
    row.figures["memory"] = (operands + peak) / (operands + bytes_in(result))
    return row


def cases(machine):
    for matrix in matrices.real_names(machine, machine.size(FEWEST_ENTRIES, 0)):
        for name, job in JOBS.items():
            if job is not square or has_small_square(matrices.matrix(machine, matrix, "f64")):
                yield Case(matrix, name, partial(compare, machine, matrix, name))


_GOALS = (
    Ratio("plain", "the fastest", mean=1.3, each=0.8, by_variant=True),
    Ratio("bound", "the fastest", mean=2, each=1, by_variant=True),
    Limit("memory", "x", 2),
)
SUITES = (
    Suite("everyday", "whole calls, beside the fastest of SciPy, MKL, GraphBLAS and PyTorch", CPU, cases, _GOALS),
)
