"""Entries are taken in one loop just where their rows do not matter."""

import numpy as np
import pytest
import scipy.sparse

import sparsec
from tests.passes.cpu.test_remarks import remarks

COLLAPSED = "whatever their rows"
MATRIX = scipy.sparse.csr_array(scipy.sparse.random_array((3000, 700), density=0.03, rng=0).toarray()[:, ::-1])
MATRIX.data[MATRIX.indptr[5] : MATRIX.indptr[90]] = 0
MATRIX.eliminate_zeros()


@pytest.mark.parametrize(
    ("encoding", "result", "statement", "expected"),
    [
        ("csr", "f64", "y = A[i, j] * A[i, j]", (MATRIX.data**2).sum()),
        ("dcsr", "f64", "y = min(i, j: -A[i, j])", -MATRIX.max()),
        ("csc", "f64[M, N] csc", "y[i, j] = 2 * A[i, j]", 2 * MATRIX.toarray()),
        ("csr", "f64[N]", "y[j] = A[i, j]", MATRIX.sum(0)),
    ],
)
def test_rows_that_do_not_matter(encoding, result, statement, expected):
    spec = f"(A: f64[M, N] {encoding}) -> (y: {result}) {{ {statement} }}"
    assert COLLAPSED in remarks(spec)
    found = sparsec.compile(f"kernel k{spec}", "cpu")(A=MATRIX)
    np.testing.assert_allclose(found.toarray() if scipy.sparse.issparse(found) else found, expected, rtol=1e-12)


@pytest.mark.parametrize("term", ["i * A[i, j]", "A[i, j] where i > 2", "A[i, j] where j < i"])
def test_rows_that_matter(term):
    assert COLLAPSED not in remarks(f"(A: f64[M, N] csr) -> (y: f64) {{ y = sum(i, j: {term}) }}")
