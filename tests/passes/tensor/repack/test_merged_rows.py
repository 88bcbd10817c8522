"""Neighbouring rows of a bound matrix share the rows that they gather from a dense operand."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse

import sparsec
from tests.support import BOUND, assert_matches_reference, random_csr

SPMM = "kernel spmm(A: f32[M, K] {}, B: f32[K, N]) -> (C: f32[M, N]) {{ C[i, n] = A[i, k] * B[k, n] }}"


@cache
def spmm(encoding="csr"):
    return sparsec.compile(SPMM.format(encoding), "sim")


def with_values(pattern):
    A = scipy.sparse.csr_array(pattern.toarray().astype("f4"))
    A.data[:] = np.random.default_rng(0).uniform(0.5, 2, A.nnz)
    return A


def line(length):
    return scipy.sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(length, length))


def features(rows, width):
    return np.random.default_rng(1).uniform(0.5, 2, (rows, width)).astype("f4")


PATTERNS = {
    "5 points": (scipy.sparse.kronsum(line(11), line(11)), 0.85),
    "27 points": (scipy.sparse.kron(scipy.sparse.kron(line(5), line(3)), line(7)), 0.6),
    "blocks": (scipy.sparse.kron(random_csr(37, 37, 0.15), np.ones((3, 3))), 0.6),
    "random": (random_csr(101, 301, 0.03), 1),
}


def sectors(product, A, B):
    results = []
    counts = sparsec.profile(lambda: results.append(product(B=B)))
    np.testing.assert_allclose(results[0], A @ B, rtol=1e-5)
    return counts["sectors"]


@pytest.mark.parametrize("name", PATTERNS)
def test_sectors_against_one_gather_an_entry(name):
    pattern, most = PATTERNS[name]
    A, B = with_values(pattern), features(pattern.shape[1], 128)
    row = B[0].nbytes // 32
    assert sectors(spmm().bind(A=A), A, B) <= most * (A.nnz * (row + 2) + A.shape[0] * (row + 2))


def test_declared_blocks_share_too():
    A = with_values(PATTERNS["blocks"][0])
    B = features(A.shape[1], 128)
    assert sectors(lambda B: spmm("bsr(3, 3)")(A=A, B=B), A, B) < 0.6 * A.nnz * B[0].nbytes / 32


@pytest.mark.parametrize("width", [5, 32])
def test_padding_meets_no_nan_and_a_stored_zero_does(width):
    A, B = with_values(line(42)), features(42, width)
    B[[0, 9, 41]], B[20] = np.nan, np.inf
    product = spmm().bind(A=A)
    np.testing.assert_allclose(product(B=B), A @ B, rtol=1e-5)
    A.data[A.indices == 20] = 0
    product.update(A=A.data)
    np.testing.assert_allclose(product(B=B), A @ B, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("bool[M, M] csr", "max(k: B[k, n] where A[i, k])"),
        ("f32[M, M] csc", "relu(sum(k: A[i, k] * B[k, n]) - B[i, n]) + i"),
    ],
)
def test_other_statements(declared, value):
    spec = f"kernel k(A: {declared}, B: f32[M, N]) -> (C: f32[M, N]) {{ C[i, n] = {value} }}"
    A, B = with_values(PATTERNS["27 points"][0]), features(105, 128)
    A = A != 0 if "bool" in declared else A
    product, results = sparsec.compile(spec, "sim", pipeline=BOUND).bind(A=A), {}
    counts = sparsec.profile(lambda: results.update(product.entries(B=B)))
    assert_matches_reference(results, spec, {}, {"A": A, "B": B})
    assert counts["sectors"] < 0.8 * A.nnz * B[0].nbytes / 32
