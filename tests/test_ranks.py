"""`argmax`, `argmin` and `topk`, against NumPy. Values are drawn from few, so that most rows have ties."""

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec.diagnostics import SourceError
from tests.support import SAMPLES, SERIAL, assert_matches_reference, csr_with_lengths, dense

PLACES = """
kernel places(X: f32[M, N], I: i64[M, N], A: f64[M, N] csr, m: bool[N], P: i32[M, D], C: i32[N, D])
    -> (rows: i64[M], columns: i64[N], masked: i64[M], later: i64[M], listed: i64[N], near: i64[M]) {
  rows[i] = argmax(j: X[i, j])
  columns[j] = argmin(i: X[i, j])
  masked[i] = argmin(j: I[i, j] where m[j])
  later[i] = argmax(j: A[i, j] where j > i)
  listed[j] = argmin(i: A[i, j] where A[i, j])
  near[i] = argmin(j: sum(d: (P[i, d] - C[j, d]) * (P[i, d] - C[j, d])))
}"""
BEST = """
kernel best(X: f32[M, N], A: f64[M, N] csr, k: i64, each: i32[M])
    -> (rows: bool[M, N] csr, listed: f64[M, N], zeros: bool[M, N]) {
  rows[i, j] = topk(k, j: X[i, j])
  listed[i, j] = A[i, j] where topk(each[i], j: A[i, j] where stored(A[i, j]))
  zeros[i, j] = topk(k, i: A[i, j])
}"""


def drawn(rows, columns):
    rng = np.random.default_rng(rows)
    wild = rng.choice([-np.inf, -1, -0.0, 0, 1, 2, np.inf], (rows, columns)).astype(np.float32)
    wild[::2] = rng.normal(size=wild[::2].shape)
    wild[rng.random(wild.shape) < 1 / (columns + 1)] = np.nan
    signs = rng.integers(-3, 1 + np.arange(rows)[:, None] % 3, (rows, columns)) * (rng.random((rows, 1)) < 0.8)
    return rng, wild, scipy.sparse.csr_array(signs.astype(np.float64))


def first(function, values, where, axis):
    lines = zip(*(np.moveaxis(np.broadcast_to(each, values.shape), axis, 1) for each in (values, where)), strict=True)
    return [np.flatnonzero(keep)[function(line[keep])] if keep.any() else -1 for line, keep in lines]


def greatest(values, counts, where=True):
    order = np.lexsort((-values, ~np.isnan(values), ~np.broadcast_to(where, values.shape)))
    return (order.argsort() < np.reshape(counts, (-1, 1))) & where


def test_places():
    kernel = sparsec.compile(PLACES, "cpu")
    for shape in (11, 7), (0, 3), (3, 0), (70, 150), (2, 40_001):
        rng, wild, matrix = drawn(*shape)
        large, mask = rng.integers(-2, 2, shape) + 2**62, rng.random(shape[1]) < 0.5
        points, centres = (rng.integers(-3, 3, (count, 2), np.int32) for count in shape)
        inputs = {"X": wild, "I": large, "A": matrix, "m": mask, "P": points, "C": centres}
        found, full = kernel.entries(**inputs), matrix.toarray()
        expected = {
            "rows": first(np.argmax, wild, True, 1),
            "columns": first(np.argmin, wild, True, 0),
            "masked": first(np.argmin, large, mask, 1),
            "later": first(np.argmax, full, np.triu(np.ones(shape, bool), 1), 1),
            "listed": first(np.argmin, full, full != 0, 0),
            "near": first(np.argmin, ((points[:, None] - centres) ** 2).sum(axis=2), True, 1),
        }
        assert {name: list(value) for name, value in found.items()} == expected
        assert_matches_reference(found, PLACES, {}, inputs)


def test_the_greatest():
    """Long rows are shared among tasks, and a large count leaves them nothing to drop."""
    kernel = sparsec.compile(BEST, "cpu", pipeline=SERIAL)
    for shape, k in (
        ((11, 7), 3),
        ((5, 4), 9),
        ((4, 6), -1),
        ((0, 3), 1),
        ((3, 0), 1),
        ((3, 9001), 2),
        ((2, 14_000), 10_000),
    ):
        rng, wild, matrix = drawn(*shape)
        inputs = {"X": wild, "A": matrix, "k": k, "each": rng.integers(-1, 2 * abs(k), shape[0], np.int32)}
        rows, listed, zeros = map(dense, kernel(**inputs))
        full = matrix.toarray()
        np.testing.assert_array_equal(rows, greatest(wild, k))
        np.testing.assert_array_equal(listed, full * greatest(full, inputs["each"], full != 0))
        np.testing.assert_array_equal(zeros, greatest(full.T, k).T)
        assert_matches_reference(kernel.entries(**inputs), BEST, {}, inputs)


def test_gaps_are_not_visited():
    """A sweep of these rows would not end."""
    spec = """
    encoding wide = { map = (i, j) -> (i : dense, j : compressed), crdWidth = 64 }
    kernel gaps(A: f64[M, N] wide, B: f64[M, N] wide) -> (y: i64[M], s: i64[M], t: f64[M]) {
      y[i] = argmax(j: A[i, j])
      s[i] = sum(j: j where topk(2, j: A[i, j]))
      t[i] = sum(j: B[i, j] where topk(2, j: A[i, j]))
    }"""
    matrix = sparsec.Tensor(np.array([[0, 0, 0, 1], [0, 1, 3, 2**40]]), np.array([-1.0, -2, -1, 5]), (3, 2**50))
    other = sparsec.Tensor(np.array([[2, 2, 2], [1, 2, 9]]), np.array([1.0, 2, 4]), matrix.shape)
    found = sparsec.compile(spec, "cpu", pipeline=SERIAL).entries(A=matrix, B=other)
    assert list(found["t"]) == [0, 0, 1]  # In an empty row, only the first two gaps win.
    assert (list(found["y"]), list(found["s"])) == ([2, 2**40, 0], [2 + 4, 2**40, 0 + 1])
    assert_matches_reference(found, spec, {}, {"A": matrix, "B": other})


def test_in_conditions_and_subscripts_under_a_pipeline_that_names_no_lowering():
    spec = """
    kernel peel(x: f64[N]) -> (x, order: i64[3], rounds: i32) {
      for r in range(3) { order[r] = argmax(j: x[j]); x[order[r]] = -x[argmax(j: x[j])] }
      rounds = 0
      if sum(j: x[j] where topk(1, j: abs(x[j]) where x[j] > 9)) > 0 { rounds = 100 }
      repeat N while sum(j: x[j] where topk(2, j: x[j])) > 0 {
        x[j] = select(topk(1, j: x[j]), 0, x[j])
        rounds += 1
      }
    }"""
    x, order, rounds = sparsec.compile(spec, "cpu", pipeline="sparsification")(x=np.array([3.0, 9, 1, 7, 2, 8]))
    assert (list(x), list(order), rounds) == ([0, -9, 0, -7, 0, -8], [1, 5, 3], 3)


def test_a_gpu_shares_a_hub():
    spec = """
    kernel hub(A: f32[M, N] csr) -> (y: i64[M], s: f32[M]) {
      y[i] = argmin(j: A[i, j])
      s[i] = sum(j: A[i, j] where topk(3, j: A[i, j] where stored(A[i, j])))
    }"""
    kernel = sparsec.compile(spec, "sim", sizes={"M": 3, "N": 8000})

    def critical_path(length):
        matrix, found = csr_with_lengths([5, length, 2], 8000, dtype=np.float32), []
        matrix.data[:] = 1
        matrix.data[[0, 1, 2, 7, 8, 9]] = 2.0**40
        counts = sparsec.profile(lambda: found.extend(kernel(A=matrix)))
        np.testing.assert_array_equal(found, [matrix.toarray().argmin(axis=1), [3 * 2.0**40, 3 * 2.0**40, 2]])
        return counts["critical_path"]

    assert critical_path(7500) - critical_path(2500) < 5000 / 4


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("y[i] = argmax(i, j: A[i, j])", "argmax takes one index"),
        ("y[i] = argmin(j: A[i, j] * 1j)", "complex numbers have no order, so argmin"),
        ("y[i] = argmax(A[i, j])", "argmax needs an index"),
        ("y[i] = topk(2, j: A[i, j])", "j is not on the left, and topk does not bind it"),
        ("y[i] = A[i, i] where topk(i: A[i, i])", "topk takes a count, and then one index"),
        ("y[i] = 1 where topk(i, i: A[i, i])", "cannot depend on i"),
        ("y[i] = 1 where topk(N / 2, i: A[i, i])", "must be an integer"),
        ("y[i] = 1 where topk(2, N: A[i, i])", "N is no index of this statement"),
    ],
)
def test_errors(statement, message):
    with pytest.raises(SourceError, match=message):
        sparsec.compile(f"kernel k(A: f64[N, N]) -> (y: i64[N]) {{ {statement} }}", "cpu")


def test_markov_clustering():
    rng, groups = np.random.default_rng(0), np.arange(48) // 12
    edges = np.triu(
        rng.uniform(1, 2, (48, 48)) * (rng.random((48, 48)) < np.where(groups[:, None] == groups, 0.8, 0.02)), 1
    )
    edges += edges.T
    walk = edges + np.eye(48)
    for _ in range(40):
        walk /= walk.sum(axis=1, keepdims=True)
        walk = walk @ walk
        walk = walk**2 * greatest(walk, 8)
    found = sparsec.compile(SAMPLES / "mcl.spec", "cpu", pipeline=SERIAL)(
        A=scipy.sparse.csr_array(edges), k=8, limit=40
    )
    np.testing.assert_array_equal(found, walk.argmax(axis=1))
    np.testing.assert_array_equal(groups[found], groups)
