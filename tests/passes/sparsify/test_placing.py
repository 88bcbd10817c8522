"""Computed subscripts on sparse operands and results, against SciPy and NumPy."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from scipy.sparse import coo_array

import sparsec
from sparsec.diagnostics import Error, Source, collecting_warnings
from sparsec.driver import Options, compile_source
from tests.support import SERIAL, dense, random_csr

BOUND_SCALAR = "sparsifier{repack vl=0}"
SCATTERS = """
kernel scatters(t: i32[E, 3], Ke: f64[E, 3, 3], r: i32[L], c: i64[L], w: f64[L], keep: bool[N])
    -> (A: f64[N, N] csr, G: f64[N, N] csc) {
  A[t[e, a], t[e, b]] = Ke[e, a, b] where keep[t[e, b]]
  G[r[e], c[e]] = w[e]
}
"""


def assert_same_entries(result, values, coordinates, shape):
    """Stored zeros count."""
    expected = coo_array((values, coordinates), shape)
    expected.sum_duplicates()
    order = np.lexsort(result.coords[::-1])
    np.testing.assert_array_equal(result.coords[:, order], expected.coords)
    np.testing.assert_allclose(result.values[order], expected.data, atol=1e-9)


@pytest.mark.parametrize("is_bound", [False, True])
def test_scatters_add_up_as_scipy_does(is_bound, use_threads):
    rng = np.random.default_rng(0)
    for threads, nodes, count in (1, 1, 0), (2, 1, 5), (2, 300, 9), (3, 40, 70), (7, 900, 70_000):
        use_threads(threads)
        kernel = sparsec.compile(SCATTERS, "cpu", pipeline=BOUND_SCALAR)
        t, keep = rng.integers(0, nodes, (count // 3, 3), dtype="i4"), rng.random(nodes) < 0.8
        r, c = rng.integers(0, nodes, count, dtype="i4"), rng.integers(0, nodes, count)
        subscripts = {"t": t, "r": r, "c": c, "keep": keep}
        kernel, subscripts = (kernel.bind(**subscripts), {}) if is_bound else (kernel, subscripts)
        for _ in range(2):
            elements, w = rng.normal(size=(len(t), 3, 3)), rng.integers(0, 3, count).astype(float)
            results, square = kernel.entries(Ke=elements, w=w, **subscripts), (nodes, nodes)
            rows, columns = np.repeat(t, 3, 1).ravel(), np.tile(t, 3).ravel()
            kept = keep[columns]
            assert_same_entries(results["A"], elements.ravel()[kept], (rows[kept], columns[kept]), square)
            assert_same_entries(results["G"], w, (r, c), square)


def test_gathers_and_affine_subscripts_match_numpy():
    spec = """
    kernel gathers(A: f64[N, N] csr, D: f64[N, N] dia, U: f64[P, Q] csr, p: i32[M], pad: i32[M], x: f64[N])
        -> (B: f64[M, M] csr, C: f64[N, M] coo, R: f64[M, N] csr, v: f64[M], y: f64[M], S: f64[N, H] csr,
            K: f64[V, W] csr) {
      B[i, j] = A[p[i], p[j]]
      C[i, j] = D[i, p[j]]
      R[i, j] = A[pad[i], j] where pad[i] >= 0
      v[i] = A[p[i], N - 1 - p[i]]
      y[i] = A[p[i], j] * x[j]
      S[i, j] = A[N - 1 - i, j + 5]
      K[i * P + k, j * Q + l] = A[i, j] * U[k, l]
    }
    """
    rng, kernel = np.random.default_rng(1), sparsec.compile(spec, "cpu", pipeline=SERIAL)
    for order, picks in (6, 0), (9, 20), (30, 7):
        matrix, small, x = random_csr(order, order, 0.3), random_csr(2, 3, 0.7), rng.random(order)
        p, pad, a = rng.integers(0, order, picks, "i4"), rng.integers(-2, order, picks, "i4"), matrix.toarray()
        results = kernel(matrix, matrix, small, p, pad, x, H=order - 5, V=2 * order, W=3 * order)
        padded = a[pad] * (pad >= 0)[:, None]
        expected = a[p][:, p], a[:, p], padded, a[p, order - 1 - p], a[p] @ x, a[::-1, 5:], np.kron(a, dense(small))
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(dense(result), wanted, atol=1e-12)


def planned(result, statement, target="cpu"):
    """What the passes say they did, and the warnings."""
    operands = "t: i32[E, K], Ke: f64[E, K, K], A: f64[N, N] csr, C: f64[M, M] dcsr, p: i32[M], g: i32[N], x: f64[M]"
    source = Source("job.spec", f"kernel job({operands}) -> (R: {result}) {{\n{statement}\n}}")
    passes = ",".join(f"{name}{{optional}}" for name in ("gathers", "canonicalize", "fill-values", "lookups"))
    with collecting_warnings() as messages:
        compilation = compile_source(source, Options(target, pipeline=f"{passes},sparsification"), complete=False)
    return "; ".join(each.text for each in compilation.remarks if each.applied), messages


@pytest.mark.parametrize(
    ("result", "statement", "target", "phrase", "tables"),
    [
        ("f32[N, N] csr", "R[t[e, a], t[e, b]] = Ke[e, a, b]", "cpu", "row by row", 1),
        ("f64[N, N] csr", "R[t[e, a], t[e, b]] = Ke[e, a, b]", "sim", "filled and sorted", 0),
        ("f64[M]", "R[i] = A[p[i], p[j]] * x[j]", "cpu", "built from its entries", 1),
        ("f64[N, N] csr", "R[i, j] = A[i, j] * C[g[i], g[j]]", "cpu", "loops i, j; R", 0),
        ("f64[M]", "R[i] = sum(j: exp(A[p[i], j]))", "cpu", "counts the gaps", 0),
        ("f64[V, V] csr", "R[i * M + k, j * M + l] = A[i, j] * C[k, l]", "cpu", "R is filled in order", 0),
    ],
)
def test_plans_follow_the_entries(result, statement, target, phrase, tables):
    done, warnings = planned(result, statement, target)
    assert phrase in done and done.count("grouped by") == tables and not warnings


def test_a_bad_subscript_waits_for_the_call_and_is_never_followed():
    t, none = np.array([[1, 2**31 - 1, -(2**31)]], "i4"), np.zeros(0, "i4")
    bound = sparsec.compile(SCATTERS, "cpu", pipeline=BOUND_SCALAR).bind(t=t, keep=np.ones(3, bool))
    with pytest.raises(Error, match=f"is {2**31 - 1} at e = 0, b = 1"):
        bound(Ke=np.ones((1, 3, 3)), r=none, c=none.astype("i8"), w=np.ones(0))


def test_a_gpu_shares_a_hot_entry_among_threads_and_keeps_its_map():
    spec = "kernel hot(c: i32[L], w: f64[M, L]) -> (A: f64[M, N] csr) { A[i, c[e]] = w[i, e] }"
    kernel, paths = sparsec.compile(spec, "sim", sizes={"M": 1, "N": 5000}, deterministic=True), []
    for count in 500, 4000:
        hot, w = np.full(count, 7, "i4"), np.ones((1, count))
        bound = kernel.bind(c=hot)
        assert bound(w=w)[0, 7] == count
        plain, again = sparsec.profile(partial(kernel, hot, w)), sparsec.profile(partial(bound, w=w))
        assert again["launches"] <= 3 < plain["launches"]
        paths.append(plain["critical_path"])
    assert paths[1] < 2 * paths[0]


def test_a_repeat_sorts_unchanged_subscripts_once():
    spec = """
    kernel rounds(r: i32[L], w: f64[L], n: i64) -> (v: f64[999] csf) {
      repeat n {
        s[e] = 7 - r[e]
        w[e] = 2 * w[e]
        v[s[e]] = w[e]
      }
    }
    """
    kernel, r, w = sparsec.compile(spec, "sim", sizes={"L": 20}), np.arange(20, dtype="i4") % 5, np.ones(20)
    np.testing.assert_array_equal(dense(kernel(r, w, 3))[:8], [0, 0, 0, 32, 32, 32, 32, 32])
    once, thrice = (sparsec.profile(partial(kernel, r, w, rounds))["launches"] for rounds in (1, 3))
    assert thrice - once <= 8 < once


def test_only_the_elements_that_a_skewed_scatter_reaches_get_wide_totals():
    spec = "kernel skewed(v: f32[M, E], c: i32[M, E]) -> (y: f32[M, N]) { y[i, c[i, e]] = v[i, e] }"
    kernel, v = sparsec.compile(spec, "cpu", sizes={"N": 400_001}), np.full((3, 30_000), 0.1, "f4")
    c = (-np.random.default_rng(0).zipf(1.3, v.shape) % 400_001).astype("i4")
    tracemalloc.start()
    y = kernel(v, c)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_allclose(y, [np.bincount(row, v[0], 400_001) for row in c], rtol=1e-6)
    assert peak < 1.5 * y.nbytes
