"""Rows of any width take one path each, whose vectors overlap or are masked, and touch nothing beside the row."""

import numpy as np
import pytest

import sparsec
from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source
from sparsec.ir.loop import Accumulator, For, Load, Reduce, Store
from sparsec.ir.node import find
from sparsec.ir.types import DType
from tests.support import csr_with_lengths

WIDTHS = [*range(20), 23, 24, 25, 32, 33, 48, 49, 64, 65, 100, 130]
SPEC = "kernel k(A: T[M, K] csr, B: T[K, N], D: T[M, N]) -> (C: {}) {{ {} }}"
SPMM = SPEC.format("T[M, N]", "C[i, n] = A[i, k] * B[k, n]")
CASES = {
    "c64": (SPMM, lambda a, b, d: a @ b),
    "f64": (SPEC.format("T[K, N]", "C[k, n] = A[i, k] * D[i, n]"), lambda a, b, d: a.T @ d),
    "i32": (
        SPEC.format("T[M, N]", "C[i, n] = max(0, max(k: B[k, n] + n where A[i, k])) - D[i, n]"),
        lambda a, b, d: np.where(a[..., None] != 0, b + np.arange(b.shape[1]), 0).max(1, initial=0) - d,
    ),
}
AS_STORED = "sparsification{order=i,k,n},sparse-cpu-codegen,sparse-vectorization"
RNG = np.random.default_rng(0)


def numbers(shape, name):
    return (RNG.integers(1, 9, shape) * (1 - 2j if name == "c64" else 1)).astype(DType(name).numpy)


@pytest.mark.parametrize("name", CASES)
def test_every_width(name):
    spec, oracle = CASES[name]
    kernel = sparsec.compile(spec.replace("T[", f"{name}["), "cpu", pipeline=AS_STORED if name == "f64" else None)
    matrix = csr_with_lengths([*range(9), 0, 13] * 4, 14).astype(DType(name).numpy)
    matrix.data[:] = numbers(matrix.nnz, name)
    for width in WIDTHS:
        b, d = numbers((14, width), name), numbers((44, width), name)
        expected = oracle(matrix.toarray(), b, d)
        room = np.full(expected.size + 2, 7, b.dtype)
        kernel(A=matrix, B=b, D=d, out=room[1:-1].reshape(expected.shape))
        np.testing.assert_array_equal(room, [7, *expected.flat, 7])


def test_a_short_reduction_takes_nothing_from_the_next_row():
    spec = "kernel k(B: f32[K, N], x: f32[N], s: f32) -> (y: f32[K], z: f32[K]) {{ {} }}"
    kernel = sparsec.compile(spec.format("y[k] = B[k, n] * x[n]; z[k] = sum(n: (B[k, n] + 1) * s)"), "cpu")
    for width in WIDTHS[1:]:
        b, x = numbers((7, width), "f32"), numbers(width, "f32")
        b[3, 0], b[5, -1] = np.nan, np.inf
        np.testing.assert_array_equal(kernel(B=b, x=x, s=2), [(b * x).sum(1), ((b + 1) * 2).sum(1)])


def test_narrow_rows_are_joined():
    spec = "kernel k(X: f32[M, N]) -> (Y: f32[M, N], s: f32) { Y[i, n] = 2 * X[i, n]; s = X[i, n] * X[i, n] }"
    remarks = compile_source(Source("test.spec", spec), Options("cpu")).remarks
    assert any("into the next" in remark.text for remark in remarks)
    kernel = sparsec.compile(spec, "cpu")
    for shape in (0, 3), (3, 0), (70_001, 3), (1, 300_001), (5, 33):
        x = numbers(shape, "f32")
        doubled, total = kernel(X=x)
        np.testing.assert_array_equal(doubled, 2 * x)
        np.testing.assert_allclose(total, (x.astype(float) ** 2).sum(), rtol=1e-6)


def test_a_tall_matrix_is_reduced_by_strips():
    spec = "kernel k(X: f32[M, N]) -> (y: f32[N]) { y[n] = sum(i: X[i, n]) / M }"
    remarks = compile_source(Source("test.spec", spec), Options("cpu")).remarks
    assert any("strips of a tall matrix" in remark.text for remark in remarks)
    x = np.full((3_000_001, 2), 0.1, np.float32)
    np.testing.assert_allclose(sparsec.compile(spec, "cpu")(X=x), x[0], rtol=1e-4)


@pytest.mark.parametrize("name", ["f32", "c64"])
def test_transposes_in_registers(name):
    spec = f"kernel k(X: {name}[M, N], D: {name}[N, M]) -> (Y: {name}[N, M]) {{ Y[j, i] = X[i, j] - D[j, i] * j }}"
    kernel = sparsec.compile(spec, "cpu")
    loads = find(compile_source(Source("test.spec", spec), Options("cpu")).lowered, Load)
    assert any(load.lanes > 1 for load in loads if load.buffer.name == "X.values")
    for rows, columns in (1, 9), (3, 70), (70, 3), (5, 5), (8, 4), (21, 131), (131, 66):
        x, d = numbers((rows, columns), name), numbers((columns, rows), name)
        np.testing.assert_array_equal(kernel(X=x, D=d), x.T - d * np.arange(columns)[:, None])


def test_each_path_walks_a_row_once_and_masks_no_store():
    program = compile_source(Source("test.spec", SPMM.replace("T[", "f64[")), Options("cpu")).lowered
    paths = [loop for loop in find(program, For) if loop.is_outlined]
    lanes = program.target.vector_bytes // 8
    totals = [find(path, Reduce)[0].accumulators for path in paths]
    assert [sum(each.var.type.lanes for each in own) / lanes for own in totals][-6:] == [1, 2, 3, 4, 6, 8]
    assert len(set(find(paths[0], Accumulator))) == 2, "a narrow path has an accumulator for every other entry"
    assert program.target.masks_stores or all(store.mask.type.lanes == 1 for store in find(program, Store))
