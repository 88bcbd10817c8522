"""Reusing an operand changes no result: its stored zeros stay entries, and a copy's padding is none."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse

import sparsec
from tests.support import BOUND, random_csr

ROWS = 96
SPEC = """kernel k(A: f32[N, N] csr, x: f32[N], d: f32[N]) -> (y: f32[N]) {{ y[i] = {} }}"""
STATEMENTS = {
    "sum(j: A[i, j] * x[j]) * d[i]": lambda a, x, d: np.sum(a * x) * d if len(a) else 0,
    "min(j: A[i, j] + x[j] where stored(A[i, j]))": lambda a, x, d: np.min(a + x, initial=np.inf),
    "max(j: A[i, j] - x[j] where A[i, j])": lambda a, x, d: np.max((a - x)[a != 0], initial=-np.inf),
}
"""With what they make of a row's entries, the elements of x that those meet, and the row's element of d."""


@cache
def compiled(statement, target, pipeline=BOUND):
    return sparsec.compile(SPEC.format(statement), target, pipeline=pipeline)


def matrix(kind):
    """With holes for a copy to fill, and an empty row."""
    rng = np.random.default_rng(0)
    if kind == "blocks":
        pattern = np.kron(random_csr(ROWS // 3, ROWS // 3, 0.15).toarray() != 0, np.ones((3, 3)))
    else:
        pattern = sum(np.eye(ROWS, k=offset) for offset in (-9, -1, 0, 1, 9))
    pattern[7] = 0
    values = pattern * (rng.random(pattern.shape) < 0.95) * rng.uniform(0.5, 2, pattern.shape)
    return scipy.sparse.csr_array(values.astype(np.float32))


def with_zeros(A):
    """One alone in its row, a row of nothing else, and one with a sign."""
    A = A.copy()
    A.data[A.indptr[20]], A.data[A.indptr[30] : A.indptr[31]], A.data[-1] = 0, 0, -0.0
    return A


def operands(A):
    x, d = np.random.default_rng(1).uniform(0.5, 2, (2, ROWS)).astype(np.float32)
    x[A.indices[A.indptr[20]]], x[A.indices[-1]], x[50], d[[7, 30]] = np.nan, np.inf, np.nan, np.nan
    return {"x": x, "d": d}


def by_rows(of_row, A, x, d):
    rows = zip(np.split(A.data, A.indptr[1:-1]), np.split(x[A.indices], A.indptr[1:-1]), d, strict=True)
    with np.errstate(invalid="ignore"):
        return np.array([of_row(*row) for row in rows], np.float32)


@pytest.mark.slow
@pytest.mark.parametrize("statement", STATEMENTS)
def test_zeros_come_and_go_with_updates(statement, target):
    for kind in "diagonals", "blocks":
        plain = matrix(kind)
        given, zeroed = operands(plain), with_zeros(plain)
        for versions in (plain, zeroed, plain), (zeroed, plain):
            bound = compiled(statement, target).bind(A=versions[0])
            for number, A in enumerate(versions):
                if number:
                    bound.update(A=A.data)
                np.testing.assert_allclose(bound(**given), by_rows(STATEMENTS[statement], A, **given), rtol=1e-5)


@pytest.mark.slow
def test_zeros_beside_long_rows(target):
    statement, A = "sum(j: A[i, j] * x[j]) * d[i]", matrix("diagonals").tolil()
    A[[3, 60]] = 1
    for each in (A := A.tocsr()), with_zeros(A):
        given, kernel = operands(each), compiled(statement, target, "repack{long-rows=16}")
        for result in kernel(A=each, **given), kernel.bind(A=each)(**given):
            np.testing.assert_allclose(result, by_rows(STATEMENTS[statement], each, **given), rtol=1e-5)


def test_a_transposed_copy_keeps_its_zeros(target):
    A = with_zeros(matrix("diagonals"))
    given, bound = operands(A), compiled("A[j, i] * x[j]", target).bind(A=A.T.tocsr())
    np.testing.assert_allclose(bound(**given), A @ given["x"], rtol=1e-5)


def test_a_long_repeat_gives_what_a_short_one_does(target):
    spec = """kernel k(A: f32[N, N] csr, x: f32[N]) -> (y: f32[N]) {
      y[i] = 0
      repeat 32 { y[i] += A[i, j] * x[j] }
    }"""
    kernel = sparsec.compile(spec, target)
    for A in with_zeros(matrix("blocks")), with_zeros(matrix("diagonals")):
        x = operands(A)["x"]
        np.testing.assert_allclose(kernel(A=A, x=x), 32 * (A @ x), rtol=1e-5)


def test_a_constant_keeps_its_zeros():
    A = scipy.sparse.diags_array([1, 2, 3], offsets=[-1, 0, 1], shape=(4000, 4000), format="csr", dtype=np.float32)
    A.data[100], x = 0, np.ones(4000, np.float32)
    x[A.indices[100]] = np.nan
    np.testing.assert_array_equal(
        sparsec.compile(SPEC.format("A[i, j] * x[j]"), "cpu", const={"A": A})(x=x, d=x), A @ x
    )


@pytest.mark.parametrize("encoding", ["sell(4)", "coo", "bsr(2,2)", "dia", "dense"])
def test_stored_is_exact_whatever_encoding_is_asked_for(encoding, target):
    A = with_zeros(matrix("diagonals"))
    kernel = compiled("sum(j: 1 where stored(A[i, j]))", target, f"repack{{encoding={encoding} optional}}")
    np.testing.assert_array_equal(kernel(A=A, **operands(A)), np.diff(A.indptr))


def test_padding_that_is_asked_for_stays_out_of_a_sparse_result():
    spec, A = "kernel k(A: f32[N, N] csr) -> (B: f32[N, N] csr) { B[i, j] = 2 * A[i, j] }", matrix("diagonals")
    for encoding in "bsr(2,2)", "dense":
        assert sparsec.compile(spec, "cpu", pipeline=f"repack{{encoding={encoding}}}")(A=A).nnz == A.nnz
