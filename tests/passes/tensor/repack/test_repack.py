"""Bound operands, in whichever encoding their pattern is given, against SciPy."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse

import sparsec
from tests.support import BOUND, assert_assembles, check, csr_with_lengths, for_gpu, on_targets, random_csr

SPMV = "kernel spmv(A: f32[M, K] {}, x: f32[K]) -> (y: f32[M]) {{ y[i] = A[i, j] * x[j] }}"
ROWS = 320


@cache
def compiled(spec, target):
    return sparsec.compile(spec, target)


def banded(offsets=(-9, -1, 0, 1, 9), shape=(ROWS, ROWS)):
    """Nearly full diagonals, and one empty row."""
    rng = np.random.default_rng(1)
    band = sum(np.eye(*shape, offset) for offset in offsets) * (rng.random(shape) < 0.95)
    band[7] = 0
    return scipy.sparse.csr_array((band * rng.uniform(0.5, 2, shape)).astype(np.float32))


PATTERNS = {
    "diagonals": banded,
    "tall diagonals": lambda: banded((-30, -20, 0), (ROWS + 3, ROWS - 20)),
    "offsets": lambda: csr_with_lengths([11, 12] * (ROWS // 2 - 1), ROWS, dtype=np.float32),
    "slices": lambda: csr_with_lengths([11, 12] * (ROWS // 2), 40_000, dtype=np.float32),
    "blocks": lambda: scipy.sparse.kron(random_csr(50, 50, 0.1), np.ones((3, 3)), "csr").astype(np.float32)[:-1, :-2],
    "short rows": lambda: csr_with_lengths([4] * ROWS, ROWS, dtype=np.float32),
    "skewed": lambda: csr_with_lengths([300] + [1] * ROWS, ROWS, dtype=np.float32),
    "empty": lambda: scipy.sparse.csr_array((ROWS, ROWS), dtype=np.float32),
    "no rows": lambda: scipy.sparse.csr_array((0, 0), dtype=np.float32),
}


def vector(length):
    return np.random.default_rng(2).uniform(0.5, 2, length).astype(np.float32)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_bound_products_and_updates(pattern, target):
    A = PATTERNS[pattern]()
    x, product = vector(A.shape[1]), compiled(SPMV.format("csr"), target).bind(A=A)
    np.testing.assert_allclose(product(x=x), A @ x, rtol=1e-5)
    product.update(A=-A.data)
    np.testing.assert_allclose(product(x=x), -A @ x, rtol=1e-5)


def counted(kernel, action):
    simulator = kernel.device.simulator
    simulator.statistics = type(simulator.statistics)()
    action()
    return simulator.statistics


@pytest.mark.parametrize(("pattern", "bytes_an_entry"), [("diagonals", 4), ("offsets", 6), ("slices", 8)])
def test_new_values_are_placed_by_one_kernel_and_read_by_one(pattern, bytes_an_entry):
    A = PATTERNS[pattern]()
    product = compiled(SPMV.format("csr"), "sim").bind(A=A)
    update = counted(product, lambda: product.update(A=A.data))
    assert update.launches == 1 + (pattern == "diagonals")  # A reduction looks for zeros among them.
    assert 4 * A.nnz <= update.global_bytes_written < 4.6 * A.nnz
    call = counted(product, lambda: product(x=vector(A.shape[1])))
    assert call.launches == 1
    # All threads read one list of diagonals, which counts for each of them, and each gathers from x.
    shared = 4 * (pattern == "diagonals") + 4
    assert bytes_an_entry <= call.global_bytes_read / A.nnz - shared < bytes_an_entry + 1.5


OTHERS = [
    ("f32[N, N] csr", "min(j: A[i, j] + x[j] where A[i, j])", lambda A, x: np.where(A, A + x, np.inf).min(1)),
    ("bool[N, N] coo", "A[j, i] * x[j]", lambda A, x: (A != 0).T @ x),
]
"""On the simulator, test_stored_zeros.py has the extremes."""


@pytest.mark.slow
@pytest.mark.parametrize(("target", "declared", "statement", "expected"), on_targets(OTHERS, sim=OTHERS[1:]))
def test_other_reductions_and_storage_orders(declared, statement, expected, target):
    spec = f"kernel k(A: {declared}, x: f32[N]) -> (y: f32[N]) {{ y[i] = {statement} }}"
    kernel = sparsec.compile(spec, target, pipeline=BOUND)
    for A in banded(), random_csr(ROWS, ROWS, 0.03, dtype=np.float32):
        x = vector(ROWS)
        np.testing.assert_allclose(kernel.bind(A=A)(x=x), expected(A.toarray(), x), rtol=1e-5)


def test_a_bound_transposed_product_scatters_nothing():
    spec = "kernel k(A: f32[K, M] csr, B: f32[K, 8]) -> (C: f32[M, 8]) { C[i, n] = A[k, i] * B[k, n] }"
    A, B = random_csr(40, 30, dtype=np.float32), vector(320).reshape(40, 8)
    product, results = sparsec.compile(spec, "sim", pipeline=BOUND).bind(A=A), []
    assert counted(product, lambda: results.append(product(B=B))).global_atomics == 0
    np.testing.assert_allclose(results[0], A.T @ B, rtol=1e-4, atol=1e-5)


def test_a_repeat_repacks_what_it_reads_in_every_round(target):
    spec = """kernel k(A: f64[N, N] csr, b: f64[N], n: i32) -> (x: f64[N]) {
      x[i] = b[i]
      repeat n { x[i] = b[i] + A[i, j] * x[j] / 20 }
    }"""
    check(spec, target, A=banded(), b=vector(ROWS), n=3)


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["sell(4)", "ELL", "dia", "bsr(2,3)", "csc", "coo", "dense"])
def test_an_encoding_can_be_asked_for(encoding, target):
    check(SPMV.format("csr"), target, f"repack{{encoding={encoding}}}", A=random_csr(13, 9), x=vector(9))


@pytest.mark.parametrize("encoding", ["sel(32)", "bsr(2)", "bsr(0,2)", "nm(5,4)", "csr(1)", "bsr(2,2"])
def test_a_wrong_encoding_is_refused(encoding):
    with pytest.raises(sparsec.Error, match=r"encoding|numbers"):
        sparsec.compile(SPMV.format("csr"), "cpu", pipeline=f"repack{{encoding={encoding}}}")


def test_it_says_why_it_declines():
    with pytest.warns(UserWarning, match="A is declared in a format of its own"):
        sparsec.compile(SPMV.format("bsr(2, 2)"), "cpu", pipeline="repack")


@pytest.mark.parametrize("picked", ["i == r", "i < 5"])
def test_picked_rows_are_read_where_they_lie(picked):
    spec = f"kernel k(A: f64[M, N] csr, r: i32) -> (y: f64[N]) {{ y[j] = sum(i: A[i, j] where {picked}) }}"
    with pytest.warns(UserWarning, match="picks some of A's rows"):
        sparsec.compile(spec, "cpu", pipeline="repack")


def test_ptxas_accepts_every_variant():
    assert_assembles(for_gpu(SPMV.format("csr"), may_bind=True).code.decode(), "sm_90")
