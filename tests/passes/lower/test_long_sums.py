"""Sums in single precision stay accurate at any length.

Each sum is 1 and then many terms of 2^-24. Added in order, all of those are lost: the worst that rounding can do.
"""

import numpy as np
import pytest
import scipy.sparse

import sparsec
from tests.support import dense

TINY = 2.0**-24
MOST_LOST = 4200
LONG = {"cpu": 300_000, "sim": 4400, "gpu": 300_000}
"""The simulator is slow with few threads."""

SPMV = "(A: f32[M, K] csr, x: f32[K]) -> (y: f32[M]) { y[i] = A[i, j] * x[j] }"
SPMM = "(A: f32[M, K] csr, B: f32[K, N]) -> (C: f32[M, N]) { C[i, n] = A[i, j] * B[j, n] }"
GEMM = "(A: {0}[M, K], B: {0}[K, N]) -> (C: f32[M, N]) {{ C[i, j] = A[i, k] * B[k, j] }}"
PLAIN = "sparsification"
IN_ORDER = "sparsification{parallelization-strategy=none}"


def run(spec, target, pipeline=None, **inputs):
    return sparsec.compile(f"kernel k{spec}", target, pipeline=pipeline)(**inputs)


def terms(length):
    return np.r_[1, np.full(length, TINY)][:length].astype("f4")


def rows_of(lengths):
    indices = np.concatenate([np.arange(length) for length in lengths])
    values = np.concatenate([terms(length) for length in lengths])
    return scipy.sparse.csr_array((values, indices, np.cumsum([0, *lengths])), shape=(len(lengths), max(lengths)))


def ones(*shape):
    return np.ones(shape, "f4")


def assert_sums(result, lengths):
    exact = np.where(np.greater(lengths, 0), 1 + np.subtract(lengths, 1) * TINY, 0)
    np.testing.assert_allclose(dense(result), np.broadcast_to(exact, result.shape), rtol=0, atol=MOST_LOST * TINY)


@pytest.mark.parametrize("pipeline", [None, PLAIN, IN_ORDER])
def test_a_hub_row(target, pipeline):
    lengths = [3, LONG[target], 0]
    assert_sums(run(SPMV, target, pipeline, A=rows_of(lengths), x=ones(LONG[target])), lengths)


@pytest.mark.parametrize("pipeline", [None, PLAIN])
def test_no_term_is_lost_or_doubled_at_the_end_of_a_strip(pipeline):
    lengths = [size + extra for size in (1024, 2048, 4096, 8192) for extra in (-1, 0, 1, 4, 5)]
    a = rows_of(lengths)
    a.data[:] = a.indices % 7
    np.testing.assert_equal(run(SPMV, "cpu", pipeline, A=a, x=ones(max(lengths))), a.sum(1))


def test_a_hub_row_times_a_matrix():
    kernel, lengths = sparsec.compile(f"kernel k{SPMM}", "cpu", pipeline="sparsifier"), [2, 9000, 0] + [5] * 4000
    for width in (3, 127):
        assert_sums(kernel(A=rows_of(lengths), B=ones(9000, width)), np.c_[lengths])


def test_a_sum_over_many_short_rows(target):
    a = scipy.sparse.csr_array(terms(LONG[target]).reshape(-1, 10))
    assert_sums(run("(A: f32[M, K] csr) -> (s: f32) { s = A[i, j] }", target, IN_ORDER, A=a), a.nnz)


def test_a_sum_along_a_merge():
    spec = "(A: f32[M, K] csr, B: f32[M, K] csr) -> (y: f32[M]) { y[i] = sum(j: max(A[i, j], B[i, j])) }"
    assert_sums(run(spec, "cpu", A=rows_of([9000, 2]), B=rows_of([9000, 2])), [9000, 2])


@pytest.mark.parametrize(("given", "summed", "unit"), [("f32", "f32", 1), ("c64", "c64", 1j), ("f16", "f32", 1)])
def test_a_dense_sum_to_a_scalar(given, summed, unit):
    pipeline = "sparsification,sparse-cpu-codegen{num-threads=1},sparse-vectorization"
    result = run(f"(x: {given}[N]) -> (s: {summed}) {{ s = x[i] }}", "cpu", pipeline, x=terms(10**6) * unit)
    assert_sums(np.asarray(result / unit), 10**6)


def test_the_sums_of_dense_columns():
    eighths = np.outer(np.r_[1, np.full(99_999, TINY / 8)], ones(9))  # Eight rows are summed before they meet the 1.
    assert_sums(run("(A: f32[M, N]) -> (y: f32[N]) { y[j] = A[i, j] }", "cpu", A=eighths), 12_500)


def test_the_long_dot_products_of_sampled_entries(target):
    spec = """(A: bool[M, N] csr, U: f32[M, K], V: f32[N, K]) -> (S: f32[M, N] csr) {
        S[i, j] = U[i, k] * V[j, k] where A[i, j] }"""
    depth = 300_000 if target == "cpu" else 9001
    u = (np.arange(depth) % 5).astype("f4")[None]
    assert run(spec, target, A=scipy.sparse.csr_array([[True]]), U=u, V=ones(1, depth)).data == [u.sum(dtype="f8")]


def test_infinities_and_nans_survive_a_flush():
    a = rows_of([5000] * 3)
    a.data[[7, 5007, 9000, 14999]] = np.inf, np.inf, -np.inf, -np.inf
    np.testing.assert_equal(run(SPMV, "cpu", IN_ORDER, A=a, x=ones(5000)), [np.inf, np.nan, -np.inf])


@pytest.mark.parametrize("encoding", ["csr", "coo"])
def test_a_scatter_into_a_hub_column(target, encoding):
    lengths = [2, 9000, 0]
    spec = f"(A: f32[M, N] {encoding}) -> (y: f32[N]) {{ y[j] = A[i, j] }}"
    assert_sums(run(spec, target, A=rows_of(lengths).T.tocsr()), lengths)


def test_a_scatter_of_features_into_a_hub_column(target):
    spec = "(A: f32[K, M] csr, B: f32[K, N]) -> (C: f32[M, N]) { C[i, n] = A[k, i] * B[k, n] }"
    kernel = sparsec.compile(f"kernel k{spec}", target, pipeline="sparsification{order=k,i,n},sparse-vectorization")
    for lengths in ([2, 9000, 0], [2, 3000, 0]):
        a = rows_of(lengths).T.tocsr()
        a.resize(9000, 3)
        assert_sums(kernel(A=a, B=ones(9000, 4)), np.c_[lengths])


def test_a_deep_product_of_tiles(target):
    depth, pipeline = LONG[target], None if target == "cpu" else "sparsification,tile{sizes=i:8,j:8,k:64}"
    assert_sums(run(GEMM.format("f32"), target, pipeline, A=np.outer(ones(8), terms(depth)), B=ones(depth, 8)), depth)


@pytest.mark.slow
@pytest.mark.parametrize(("encoding", "is_split"), [("", False), ("", True), ("bsr(16, 64)", False)])
def test_a_deep_product_on_tensor_cores(encoding, is_split):
    """After the first 16384, each instruction's 16 terms come to half a unit in the last place of the sum."""
    a = np.outer(ones(16), np.r_[ones(16384), np.full(2048, 2.0**-14)]).astype("f2")
    # With 256 results or fewer, the default pipeline would use no tiles.
    b = np.outer(np.r_[1, np.zeros(16383), np.full(2048, 2.0**-14)], ones(24)).astype("f2")
    spec = GEMM.format("f16").replace("]", f"] {encoding}", 1)
    # With sizes given, the sum is not split, and only its depth chooses between the kernels.
    pipeline = None if is_split else "sparsification,tile{sizes=j:128},promote,tensorize"
    np.testing.assert_equal(run(spec, "sim", pipeline, A=a, B=b), np.full((16, 24), 1 + 128 * TINY))


@pytest.mark.parametrize("columns", [2, 1 << 20])
def test_an_entry_of_a_sparse_product(target, columns):
    """So many columns take a hash table, and few a bitmap."""
    spec = "(A: f32[M, K] csr, B: f32[K, N] csr) -> (C: f32[M, N] csr) { C[i, j] = A[i, k] * B[k, j] }"
    lengths = [5, 6000, 4097]
    b = scipy.sparse.csr_array((ones(6000), (np.arange(6000), np.ones(6000, int))), (6000, columns))
    assert_sums(run(spec, target, A=rows_of(lengths), B=b).data, lengths)


def test_duplicates_that_meet_when_a_result_is_packed():
    spec = "(A: f32[M, N] csr) -> (y: f32[N] sparse) { y[j] = A[i, j] }"
    assert_sums(run(spec, "cpu", "sparsification{order=i,j}", A=rows_of([2, 9000]).T.tocsr()), [2, 9000])


def test_a_hub_row_of_a_constant():
    lengths = [9000, 2] + [300] * 30
    kernel = sparsec.compile(f"kernel k{SPMM}", "cpu", const={"A": rows_of(lengths)}, sizes={"N": 8})
    assert_sums(kernel(B=ones(9000, 8)), np.c_[lengths])
