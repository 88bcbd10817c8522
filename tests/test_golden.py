"""What the compiler makes of three small kernels, to show what a change does. `pytest --update-golden` refreshes it."""

import pytest

from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source
from sparsec.ir.printer import format_program

SPECS = {
    "spmv": "kernel spmv(A: f32[M, K] csr, x: f32[K]) -> (y: f32[M]) { y[i] = A[i, j] * x[j] }",
    "add": "kernel add(A: f32[M, N] csr, B: f32[M, N] csr) -> (C: f32[M, N] csr) { C[i, j] = A[i, j] + B[i, j] }",
    "layer": """kernel layer(A: f32[M, K] csr, B: f32[K, 32], bias: f32[32]) -> (C: f32[M, 32]) {
      T[i, n] = A[i, k] * B[k, n]
      C[i, n] = relu(T[i, n] + bias[n])
    }""",
}
BY_ROWS = "fuse{optional},sparsification,sparse-gpu-codegen{balance=rows},sparse-vectorization{optional}"


def compiled(name, pipeline, complete):
    return compile_source(Source(f"{name}.spec", SPECS[name]), Options(pipeline=pipeline), complete=complete)


@pytest.mark.parametrize("name", SPECS)
def test_loops(name, golden):
    golden(f"ir/{name}.txt", format_program(compiled(name, "fuse{optional},sparsification", complete=False).lowered))


@pytest.mark.parametrize("name", ["spmv", "layer"])
def test_threads(name, golden):
    golden(f"ir/{name}_threads.txt", format_program(compiled(name, BY_ROWS, complete=True).lowered))


def test_ptx(golden):
    golden("ptx/layer.ptx", compiled("layer", BY_ROWS, complete=True).assembly)
