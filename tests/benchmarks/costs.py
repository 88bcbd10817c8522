"""What a user pays beside the kernel's own time: calling, binding, compiling, and the device's memory."""

import gc
import statistics
import subprocess
import sys
import time
import tracemalloc
import weakref
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np

from sparsec.bench.trial import Trial
from tests.benchmarks import matrices, specs
from tests.benchmarks.cpu_products import FEWEST_ENTRIES
from tests.benchmarks.goals import Limit, Ratio
from tests.benchmarks.harness import CPU, GPU, LIBGEN, TOLERANCES, Case, Row, Suite, checked

LIBRARY_CALLS = 10_000
_SPMV = specs.SPMV.format("f32")


def call_overhead(machine):
    """The matrix is so small that a call's time is all overhead."""
    a = machine.sparse.csr_matrix(matrices.random(machine, (4, 4)))
    x, out = matrices.random(machine, 4), machine.xp.empty(4, np.float32)
    bound = machine.compile(_SPMV).bind(A=a)
    sides = {
        "with out": lambda: machine.baseline(lambda: bound(x=x, out=out), out),
        "new result": lambda: machine.baseline(lambda: bound(x=x)),
        "A @ x": lambda: machine.baseline(lambda: a @ x),
    }
    row = machine.race(sides, a.toarray() @ x, TOLERANCES["f32"])
    row.figures = {name: side["median"] * 1e6 for name, side in row.sides.items() if name != "A @ x"}
    return row


def bind_cost(machine, name):
    """The matrix is on the device already, so nothing is uploaded. Validating it and taking a snapshot do count."""
    a = matrices.matrix(machine, name, "f32")
    x, kernel = matrices.random(machine, a.shape[1]), machine.compile(_SPMV)
    row = machine.race({"product": lambda: machine.ours(kernel, {"A": a, "x": x})}, a @ x, TOLERANCES["f32"])
    if row.sides:
        seconds = statistics.median(Trial(kernel, {"A": a, "x": x}).preparation for _ in range(machine.size(5, 1)))
        row.figures["bind"] = seconds / row.sides["product"]["median"]
    return row


def cold_compile(machine):
    command = [sys.executable, "-m", "sparsec", "compile", matrices.SAMPLES / "spmv.spec"]
    seconds = []
    for _ in range(machine.size(5, 1)):
        start = time.perf_counter()
        done = subprocess.run(command, cwd=matrices.SAMPLES.parent, capture_output=True, text=True, check=False)
        seconds.append(time.perf_counter() - start)
        assert done.returncode == 0 and ".entry" in done.stdout, done.stderr
    return Row(figures={"compile": statistics.median(seconds)})


@contextmanager
def counting_memory(device):
    """Its `peak` is the most bytes that were held at once, of those that sparsec allocated meanwhile."""
    count, allocate = SimpleNamespace(held=0, peak=0), device.allocate
    if device.runs_steps:  # Its interpreter allocates by itself, and tells tracemalloc.
        tracemalloc.start()
        try:
            yield count
            count.peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        return

    def add(nbytes):
        count.held += nbytes
        count.peak = max(count.peak, count.held)

    def counted(nbytes):
        memory = allocate(nbytes)
        add(nbytes)
        weakref.finalize(memory, add, -nbytes)
        return memory

    with mock.patch.object(device, "allocate", counted):
        yield count


def memory_beyond_operands(machine, name):
    """In calls on the arrays as given. What CuPy takes for a moment, to validate them, is not counted."""
    a = matrices.matrix(machine, name, "f32")
    x, b = matrices.random(machine, a.shape[1]), matrices.random(machine, (a.shape[1], 32))
    pattern, row = a.indptr.nbytes + a.indices.nbytes, Row()
    kernels = {
        "SpMV": (_SPMV, {"x": x}, pattern + a.data.nbytes, x.nbytes),
        "SpMM": (specs.SPMM, {"B": b}, pattern + a.data.nbytes, b.nbytes),
        "SDDMM": (specs.SDDMM, {"U": b, "V": b}, pattern, pattern + a.data.nbytes),
    }
    for figure, (spec, dense, matrix_bytes, result_bytes) in kernels.items():
        kernel, inputs = machine.compile(spec), matrix_bytes + sum(array.nbytes for array in dense.values())
        with counting_memory(machine.device) as count:
            Trial(kernel, {"A": a, **dense}, bound=()).time(2)
        borrowed = inputs if machine.target == "cuda" else 0
        row.figures[figure] = 100 * ((count.peak + borrowed) / (inputs + result_bytes) - 1)
    return row


def memory_over_library_calls(machine):
    a = matrices.matrix(machine, "stencil27-64", "f32")
    x = matrices.random(machine, a.shape[1])
    bound, out = machine.compile(_SPMV, LIBGEN).bind(A=a), machine.xp.empty_like(x)

    def in_use_after(calls):
        for _ in range(calls):
            bound(x=x, out=out)
        gc.collect()
        machine.synchronize()
        return -machine.xp.cuda.runtime.memGetInfo()[0] if machine.target == "cuda" else machine.device.allocated_bytes

    before = in_use_after(3)
    growth = in_use_after(machine.size(LIBRARY_CALLS, 10)) - before
    checked(out, a @ x, TOLERANCES["f32"])
    return Row(figures={"growth": growth})


def one_case(name, run, machine):
    return [Case(name, "", partial(run, machine))]


def bind_cases(machine):
    names = matrices.real_names(machine, machine.size(FEWEST_ENTRIES, 0)) if machine.target in CPU else matrices.LARGE
    return [Case(name, "", partial(bind_cost, machine, name)) for name in names]


def memory_cases(machine):
    return [Case(name, "", partial(memory_beyond_operands, machine, name)) for name in matrices.LARGE]


def _overhead_suite(targets, baseline, wanted):
    goals = Limit("with out", " µs", 20), Limit("new result", " µs", 20), Ratio("new result", "A @ x", each=wanted)
    title = f"a bound call from Python, beside {baseline}'s product"
    return Suite("overhead", title, targets, partial(one_case, "4x4", call_overhead), goals)


SUITES = (
    _overhead_suite(GPU, "CuPy", 1),
    _overhead_suite(CPU, "SciPy", None),
    Suite("bind", "binding a matrix for SpMV in f32", GPU + CPU, bind_cases, (Limit("bind", " products", 100),)),
    Suite(
        "memory",
        "the device memory beyond the operands and the result",
        GPU,
        memory_cases,
        tuple(Limit(kernel, "%", 10) for kernel in ("SpMV", "SpMM", "SDDMM")),
    ),
    Suite(
        "library-memory",
        f"the device memory after {LIBRARY_CALLS:,} calls of cuSPARSE through gpu-libgen",
        GPU,
        partial(one_case, "stencil27-64", memory_over_library_calls),
        (Limit("growth", " bytes", 0),),
    ),
    Suite(
        "compile",
        "`sparsec compile` in a new process",
        CPU,
        partial(one_case, "spmv.spec", cold_compile),
        (Limit("compile", " s", 1),),
    ),
)
