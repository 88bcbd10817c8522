"""What a GPU learns about an operand's rows costs one pass and one read."""

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec.passes.gpu import row_census
from tests.support import csr_with_lengths

SPMM = "kernel spmm(A: f32[M, K] csr, B: f32[K, N]) -> (C: f32[M, N]) { C[i, n] = A[i, k] * B[k, n] }"


def skewed(rows=2500, columns=700):
    """Several blocks' worth of rows, in many classes, with cut ones side by side and at both ends."""
    lengths = np.minimum(np.random.default_rng(0).zipf(1.8, rows) - 1, columns)
    lengths[[0, 31, 32, 33, 1024, -1]] = 700, 65, 64, 129, 128, 300
    return csr_with_lengths(lengths, columns, dtype=np.float32)


def noise(*shape):
    return np.random.default_rng(shape).uniform(0.5, 1.5, shape).astype(np.float32)


def traffic(call, expected):
    counts = sparsec.profile(lambda: np.testing.assert_allclose(call(), expected, rtol=1e-4))
    return counts["launches"], counts["host_reads"]


@pytest.mark.slow
def test_one_read_sizes_the_list_and_it_serves_every_width():
    A, product = skewed(), sparsec.compile(SPMM, "sim")
    assert traffic(lambda: product(A=A, B=noise(700, 4)), A @ noise(700, 4)) == (4, 1)
    bound = product.bind(A=A)
    for B in noise(700, 4), noise(700, 5):
        assert traffic(lambda B=B: bound(B=B), A @ B) == (2, 0)


def test_figures_that_overflow_their_fields_are_read_apart(monkeypatch):
    monkeypatch.setattr(row_census, "_FIELD_BITS", (9, 4, 2))
    monkeypatch.setattr(row_census, "_MOST_BLOCKS", 2)
    A, B, product = skewed(), noise(700, 4), sparsec.compile(SPMM.replace("spmm(", "narrow("), "sim")
    assert traffic(lambda: product(A=A, B=B), A @ B) == (4, 4)


@pytest.mark.parametrize("width", [16, 64])
def test_positions_of_any_width(width):
    encoding = f"{{ map = (i, j) -> (i : dense, j : compressed), posWidth = {width} }}"
    A, B = scipy.sparse.csr_array(skewed()[:70]), noise(700, 4)
    np.testing.assert_allclose(sparsec.compile(SPMM.replace("csr", encoding), "sim")(A=A, B=B), A @ B, rtol=1e-4)


def test_statements_that_walk_one_operand_share_its_analysis():
    spec = """kernel k(A: f32[N, N] csr, X: f32[N, 4]) -> (Z: f32[N, 4]) {
      degree[i] = 1 + sum(j: A[i, j])
      Y[i, d] = sqrt(sum(j: A[i, j] * X[j, d] / degree[j]))
      Z[i, d] = A[i, j] * Y[j, d]
    }"""
    A, X, layers = skewed()[:700], noise(700, 4), sparsec.compile(spec, "sim")
    # The census, then a partition and a list, and two launches for each statement.
    assert traffic(lambda: layers(A=A, X=X), A @ np.sqrt(A @ (X / (1 + A.sum(1))[:, None]))) == (9, 1)


def test_an_operand_that_changes_is_analysed_again():
    spec = """kernel k(A: f32[N, N] csr, B: f32[N, N] csr, X: f32[N, 4], rounds: i32) -> (Z: f32[N, 4]) {
      T[i, j] = A[i, j]
      Y[i, d] = sqrt(sum(j: T[i, j] * X[j, d]))
      repeat rounds { T[i, j] = B[i, j] }
      Z[i, d] = T[i, j] * Y[j, d]
    }"""
    A, X, layers = skewed()[:700], noise(700, 4), sparsec.compile(spec, "sim")
    B = scipy.sparse.csr_array(A[::-1])
    for rounds, last in (0, A), (1, B):
        np.testing.assert_allclose(layers(A=A, B=B, X=X, rounds=rounds), last @ np.sqrt(A @ X), rtol=1e-4)
