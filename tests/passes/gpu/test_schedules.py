"""Every schedule that `sparse-gpu-codegen` can choose, on rows that make it choose each."""

import numpy as np
import pytest

import sparsec
from tests.support import BOUND, assert_assembles, check, csr_with_lengths, for_gpu, random_csr

COLUMNS = 2600
RANDOM = np.random.default_rng(0)
ROWS = {
    "short": RANDOM.integers(0, 7, 300),
    "middling": RANDOM.integers(10, 40, 120),
    "wide": RANDOM.integers(50, 80, 37),
    "skewed": [3, 0, 2500, 1, 1024, 0, 0, 40, 700, 33, 2048, 5],
    "mostly empty": [70] + [0] * 7000 + [3, 90] + [0] * 4500,
    "no entries": [0] * 5,
    "no rows": [],
}
FEW_ROWS = ["short", "skewed", "no entries"]

SPMV = "kernel k(A: f32[M, K] csr, x: f32[K], b: f32[M]) -> (y: f32[M]) {{ y[i] = {} }}"
SPMM = "kernel k(A: f32[M, K] csr, B: f32[K, N], b: f32[N]) -> (C: f32[M, N]) {{ C[i, n] = {} }}"
PLAIN_SPMV = "kernel spmv(A: f32[M, K] csr, x: f32[K]) -> (y: f32[M]) { y[i] = A[i, j] * x[j] }"
PLAIN_SPMM = "kernel spmm(A: f32[M, K] csr, B: f32[K, N]) -> (C: f32[M, N]) { C[i, n] = A[i, k] * B[k, n] }"
SDDMM = """kernel k(A: f32[M, N] csr, U: f32[M, K], V: f32[N, K]) -> (S: f32[M, N] csr) {
  S[i, j] = U[i, k] * V[j, k] * A[i, j]
}"""
SOFTMAX = """kernel k(A: f32[M, N] csr) -> (P: f32[M, N] csr) {
  P[i, j] = exp(A[i, j] - max(k: A[i, k] where A[i, k])) / sum(l: exp(A[i, l]) where A[i, l]) where A[i, j]
}"""
WEIGHTED = """kernel k(A: bool[M, N] csr, Q: f32[M, D], K: f32[N, D]) -> (O: f32[M, D]) {
  O[i, d] = sum(j: tanh(sum(e: Q[i, e] * K[j, e])) * K[j, d] where A[i, j]) + max(l: K[l, 0] where A[i, l])
}"""


@pytest.fixture(params=["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request):
    return request.param


def matrix(rows):
    return csr_with_lengths(ROWS[rows], COLUMNS, dtype=np.float32)


def noise(*shape):
    return np.random.default_rng(1).uniform(-1, 1, shape).astype(np.float32)


def vectors_for(A):
    return {"A": A, "x": noise(COLUMNS), "b": noise(A.shape[0])}


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize(
    "value",
    [
        "A[i, j] * x[j]",
        "min(j: A[i, j] + x[j] where A[i, j])",
        "relu(b[i] + max(j: A[i, j] * (x[j] - b[i])))",
    ],
)
def test_reductions_by_row(gpu, rows, value):
    check(SPMV.format(value), gpu, **vectors_for(matrix(rows)))


@pytest.mark.slow
@pytest.mark.parametrize("rows", ["middling", "skewed"])
@pytest.mark.parametrize(
    "options", ["balance=rows", "balance=nonzeros", "num-threads=32", "num-threads=96", "num-threads=1024"]
)
def test_options_change_no_result(gpu, rows, options):
    A, pipeline = matrix(rows), f"sparsification,sparse-gpu-codegen{{{options}}},sparse-vectorization{{optional}}"
    check(SPMV.format("A[i, j] * x[j]"), gpu, pipeline, **vectors_for(A))
    check(SPMM.format("A[i, k] * B[k, n]"), gpu, pipeline, A=A, B=noise(COLUMNS, 8), b=noise(8))


@pytest.mark.parametrize("rows", FEW_ROWS)
@pytest.mark.parametrize("columns", [0, 1, 7, 32, 132])
def test_products_with_an_epilogue(gpu, rows, columns):
    spec = SPMM.format("relu(sum(k: A[i, k] * B[k, n]) + b[n])")
    check(spec, gpu, A=matrix(rows), B=noise(COLUMNS, columns), b=noise(columns))


@pytest.mark.parametrize("rows", FEW_ROWS)
@pytest.mark.parametrize("depth", [0, 5, 8, 36, 128, 132])
def test_sampled_products(gpu, rows, depth):
    A = matrix(rows)
    check(SDDMM, gpu, A=A, U=noise(A.shape[0], depth), V=noise(COLUMNS, depth))


@pytest.mark.parametrize("rows", [*FEW_ROWS, "middling"])
def test_rows_that_are_walked_several_times(gpu, rows):
    check(SOFTMAX, gpu, A=matrix(rows))


@pytest.mark.parametrize("depth", [3, 32, 40, 136])
def test_lanes_share_a_reduction_inside_a_parallel_loop(gpu, depth):
    A = csr_with_lengths([3, 0, 520, 9, 1], 600, dtype=np.float32)
    check(WEIGHTED, gpu, A=A, Q=noise(5, depth), K=noise(600, depth))


@pytest.mark.parametrize("rows", FEW_ROWS)
def test_scattering(gpu, rows):
    spec = "kernel k(A: f32[M, K] csr, b: f32[M]) -> (y: f32[K]) { y[j] = A[i, j] * b[i] }"
    check(spec, gpu, A=(A := matrix(rows)), b=noise(A.shape[0]))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (5, 4100), (700, 9), (70, 70)])
def test_dense_reductions(gpu, shape):
    spec = """kernel k(X: f32[M, N]) -> (rows: f32[M], columns: f32[N], spread: f32) {
      rows[i] = X[i, j]
      columns[j] = max(i: X[i, j])
      spread = max(i, j: X[i, j]) - min(i: rows[i])
    }"""
    check(spec, gpu, X=noise(*shape))


@pytest.mark.parametrize("lengths", [ROWS["middling"], [3, 0, 1100, 1, 0, 40, 33, 5]], ids=["middling", "skewed"])
def test_row_products_use_no_atomics_once_bound(lengths):
    A = csr_with_lengths(lengths, COLUMNS, dtype=np.float32)
    for spec, inputs in (PLAIN_SPMV, {"x": noise(COLUMNS)}), (PLAIN_SPMM, {"B": noise(COLUMNS, 8)}):
        product = sparsec.compile(spec, "sim").bind(A=A)
        product(**inputs)
        statistics = product.device.simulator.statistics
        before = statistics.global_atomics
        product(**inputs)
        assert statistics.global_atomics == before


@pytest.mark.parametrize("spec", [PLAIN_SPMM, SDDMM, WEIGHTED], ids=["spmm", "sddmm", "weighted"])
def test_dense_rows_are_loaded_16_bytes_at_a_time(spec):
    ptx = for_gpu(spec).code.decode()
    assert "ld.global.nc.v4." in ptx or "ld.global.nc.v2.b64" in ptx
    assert_assembles(ptx, "sm_90")


@pytest.mark.parametrize("statement", ["C[n, i] = X[n, k] * A[i, k]", "C[n, k] = X[n, i] * A[i, k]"])
def test_dense_times_sparse_gathers_whole_lines(statement):
    spec = f"kernel k(A: f32[N, N] csr, X: f32[32, N]) -> (C: f32[32, N]) {{ {statement} }}"
    A, X = random_csr(128, 128, dtype=np.float32), np.random.default_rng(0).random((32, 128), np.float32)
    product = sparsec.compile(spec, "sim", pipeline=BOUND).bind(A=A)
    statistics = product.device.simulator.statistics
    before = statistics.global_sectors
    np.testing.assert_allclose(product(X=X), X @ (A.T if "C[n, i]" in statement else A), rtol=1e-3, atol=1e-4)
    assert statistics.global_sectors - before < 32 * A.nnz / 2  # Lone elements would take a sector each.
