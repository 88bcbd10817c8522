"""Loops that become one kernel, against the same loops in NumPy."""

import numpy as np
import pytest
import scipy.sparse
from scipy.linalg import solve_triangular

import sparsec
from sparsec.diagnostics import Error, Source, SparsecWarning
from sparsec.driver import Options, compile_source
from sparsec.ir.control import ForLoop
from sparsec.ir.loop import Kernel, Search
from sparsec.ir.node import find
from sparsec.passes.sweeps import in_order
from tests.support import dense, random_csr

IN_ORDER = "sweeps{together=false}"
ORDER = 13
WHOLE_ROW = "F[i, j] -= F[i, k] * F[k, j] where j > k and stored(F[i, j])"
ROW_BY_ENTRIES = "for j in range(k + 1, N) { F[i, j] -= F[i, k] * F[k, j] where stored(F[i, j]) }"
MATRIX = scipy.sparse.csr_array(random_csr(ORDER, ORDER, 0.3) + 6 * scipy.sparse.eye_array(ORDER))
FULL, RIGHT = MATRIX.toarray(), np.random.default_rng(0).normal(size=ORDER)

SOLVES = """
kernel solves(A: f64[N, N] csr, b: f64[N], p: i32[N]) -> (x: f64[N], y: f64[N], z: f64[N], w: f64[N], g: f64[N]) {
  for i in range(N) { x[i] = (b[i] - sum(j: A[i, j] * x[j] where j < i)) / A[i, i] }
  y[i] = b[i]
  for i in range(N - 1, -1, -1) { y[i] = y[i] / A[i, i]; y[j] -= A[j, i] * y[i] where j < i }
  z[i] = b[i]
  for i in range(N) { for k in range(i - 1, -1, -2) { z[i] -= A[i, k] * z[k] } }
  w[i] = 0; g[i] = 0
  for q in range(N) { w[p[q]] += 1.5 * (b[p[q]] - A[p[q], j] * w[j]) / A[p[q], p[q]] }
  for i in range(N) { a[j] = A[i, j]; g[j] += (b[i] - sum(k: a[k] * g[k])) / sum(k: a[k] * a[k]) * a[j] }
}
"""

FACTORS = """
kernel factors(A: f64[N, N] csr) -> (F: f64[N, N] csr, G: f64[N, N] csr, C: f64[N, N] csr) {
  F[i, j] = A[i, j]
  for k in range(N) {
    for i in range(k + 1, N) {
      F[i, k] = F[i, k] / F[k, k] where stored(F[i, k])
      for j in range(k + 1, N) { if stored(F[i, j]) { F[i, j] -= F[i, k] * F[k, j] } }
    }
  }
  G[i, j] = A[i, j]
  for k in range(N) {
    G[i, k] = select(i > k, G[i, k] / G[k, k], G[i, k]) where stored(G[i, k])
    G[i, j] -= G[i, k] * G[k, j] where i > k and j > k and stored(G[i, j])
  }
  C[i, j] = A[i, j] where j <= i
  for i in range(N) {
    for j in range(i) {
      C[i, j] = (C[i, j] - sum(k: C[i, k] * C[j, k] where k < j)) / C[j, j] where stored(C[i, j])
    }
    C[i, i] = sqrt(C[i, i] - sum(k: C[i, k] * C[i, k] where k < i)) where stored(C[i, i])
  }
}
"""


def swept(spec):
    """The run of the pass alone."""
    source = Source("test.spec", spec)
    return compile_source(source, Options("cpu", pipeline=IN_ORDER), complete=False).runs[0]


def test_solves_and_relaxations():
    order = np.random.default_rng(1).permutation(ORDER).astype(np.int32)
    x, y, z, w, g = sparsec.compile(SOLVES, "cpu", pipeline=IN_ORDER)(MATRIX, right := RIGHT.copy(), order)
    np.testing.assert_array_equal(right, RIGHT)
    np.testing.assert_allclose(x, solve_triangular(FULL, RIGHT, lower=True))
    np.testing.assert_allclose(y, solve_triangular(FULL, RIGHT))
    odd = FULL * (np.subtract.outer(range(ORDER), range(ORDER)) % 2)
    np.testing.assert_allclose(z, solve_triangular(odd, RIGHT, lower=True, unit_diagonal=True))
    relaxed, projected = np.zeros((2, ORDER))
    for i, row in enumerate(order):
        relaxed[row] += 1.5 * (RIGHT[row] - FULL[row] @ relaxed) / FULL[row, row]
        projected += (RIGHT[i] - FULL[i] @ projected) / (FULL[i] @ FULL[i]) * FULL[i]
    np.testing.assert_allclose(w, relaxed)
    np.testing.assert_allclose(g, projected)


def test_incomplete_factors_keep_the_pattern():
    by_columns, by_steps, cholesky = map(dense, sparsec.compile(FACTORS, "cpu", pipeline=IN_ORDER)(MATRIX))
    for factors in by_columns, by_steps:
        product = (np.tril(factors, -1) + np.eye(ORDER)) @ np.triu(factors)
        np.testing.assert_allclose(product * (FULL != 0), FULL, atol=1e-12)
        assert not factors[FULL == 0].any()
    np.testing.assert_allclose(np.tril(cholesky @ cholesky.T) * (FULL != 0), np.tril(FULL), atol=1e-12)
    np.testing.assert_array_equal(MATRIX.toarray(), FULL)


@pytest.mark.parametrize("spec", [SOLVES, FACTORS], ids=["solves", "factors"])
def test_each_loop_is_one_kernel_that_costs_its_entries(spec):
    run = swept(spec)
    assert not find(run.after, ForLoop)
    assert run.costs and not any("N * N" in cost for cost in run.costs.values())


def test_a_solve_searches_for_nothing_in_its_turns():
    run = swept(SOLVES[: SOLVES.index("  y[i] =")] + "y[i] = 0; z[i] = 0; w[i] = 0; g[i] = 0 }")
    sweeps = [kernel for kernel in find(run.after, Kernel) if kernel.name.startswith("sweep")]
    assert sweeps and not find(tuple(sweeps), Search)


@pytest.mark.parametrize("row", [WHOLE_ROW, ROW_BY_ENTRIES], ids=["slab", "loop"])
@pytest.mark.parametrize("hub", [0, -1])
def test_a_hub_costs_its_entries(row, hub):
    """Each row of an arrow meets one that is as long as the matrix."""
    spec = f"""
    kernel hubs(F: f64[N, N] csr) -> (F) {{
      for i in range(N) {{ for k in range(i) {{ F[i, k] = F[i, k] / F[k, k]; {row} }} }}
    }}"""
    factor = sparsec.compile(spec, "sim", pipeline=IN_ORDER)

    def work(order):
        arrow = np.ones(order) * (np.arange(order) == hub % order)[:, None]
        arrow = arrow + arrow.T + 4 * order * np.eye(order)
        counts = sparsec.profile(lambda: factor(scipy.sparse.csr_array(arrow)))
        return counts["warp_instructions"], counts["launches"]

    (few, launches), (many, more_launches) = work(10), work(40)
    assert many < 6 * few and more_launches == launches


def test_right_sides_read_old_values():
    spec = """
    kernel old(X: f32[M, R], c: i32[E, 3], v: f32[N]) -> (Y: f32[M, R], s: f32[N], t: f32[N], u: f32[N]) {
      Y[i, r] = X[i, r]
      for i in range(1, M) { Y[i, r] = Y[i, r] / Y[i, 0] + Y[i - 1, max(r - 1, 0)] / 2 }
      s[i] = v[i]; t[i] = v[i]; u[i] = v[i]
      for e in range(E) {
        s[i] = s[max(i - 1, 0)] + 1
        t[c[e, a]] += t[c[e, 2 - a]] / 4
        u[i] = u[i] / u[e] + sum(j: v[j])
      }
    }"""
    rng = np.random.default_rng(0)
    kernel = sparsec.compile(
        spec, "cpu", pipeline="sweeps{together=false most-work=1000000},sparsification,sparse-vectorization"
    )
    for width in 3, 19:
        rows, vector = rng.uniform(1, 2, (4, width)).astype("f4"), rng.uniform(1, 2, width).astype("f4")
        corners = rng.integers(0, 3, (3, 3), dtype="i4")
        y, (s, t, u) = rows.copy(), np.tile(vector, (3, 1))
        for i in range(1, 4):
            y[i] = y[i] / y[i, 0] + np.r_[y[i - 1, 0], y[i - 1, :-1]] / 2
        for e, triple in enumerate(corners):
            s, u = np.r_[s[0], s[:-1]] + 1, u / u[e] + vector.sum()
            np.add.at(t, triple, t[triple[::-1]] / 4)
        for actual, expected in zip(kernel(rows, corners, vector), (y, s, t, u), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_long_sums_stay_accurate():
    spec = """
    kernel sums(v: f32[E], c: i32[E]) -> (s: f32[2], t: f32[2]) {
      s[i] = 0; t[i] = 0
      for k in range(2) { s[k] = sum(e: v[e] + s[0] * 0); t[c[e]] += v[e] * k }
    }"""
    count = 1 << 20
    kernel = sparsec.compile(spec, "cpu", pipeline=f"sweeps{{together=false most-work={8 * count}}},sparsification")
    s, t = kernel(np.full(count, 0.1, "f4"), np.zeros(count, "i4"))
    np.testing.assert_allclose([*s, t[0]], 0.1 * count, rtol=1e-4)


def test_loops_that_data_ends():
    """A search from a queue, and union-find. The latter outlasts one launch."""
    spec = """
    kernel graph(A: bool[N, N] csr, u: i32[E], v: i32[E], limit: i32) -> (hops: i64[N], root: i64[N]) {
      let queue: i64[N]
      hops[i] = -1; hops[0] = 0; queue[0] = 0; head = 0; tail = 1
      repeat limit while head < tail {
        at = queue[head]; head += 1
        for j in range(N) { if A[at, j] and hops[j] < 0 { hops[j] = hops[at] + 1; queue[tail] = j; tail += 1 } }
      }
      root[i] = i
      for e in range(E) {
        a = i64(u[e]); b = i64(v[e])
        repeat limit while root[a] != a { a = root[a] }
        for turn in range(N) { if root[b] == b { break }; b = root[b] }
        root[max(a, b)] = min(a, b)
      }
    }"""
    assert sum("is one kernel" in remark.text for remark in swept(spec).remarks) == 2
    kernel, order = sparsec.compile(spec, "cpu", pipeline=IN_ORDER), 4000
    path = scipy.sparse.eye_array(order, k=1, dtype=bool, format="csr")
    chain = np.arange(order - 1, 0, -1, dtype="i4")
    ends = np.r_[chain, np.full(order, order - 1, "i4")], np.r_[chain - 1, np.zeros(order, "i4")]
    hops, root = kernel(path, *ends, order)
    np.testing.assert_array_equal(hops, range(order))
    np.testing.assert_array_equal(root, np.maximum(np.arange(order) - 1, 0))
    with pytest.warns(SparsecWarning) as caught:
        assert kernel(path, *ends, 5)[0].max() == 5
    assert [str(each.message).split(" ran out")[0][-7:] for each in caught] == [" line 5", "line 12"]


def test_the_first_fault_stops_a_sweep():
    """Also one in a turn that a walk of the entries would skip."""
    spec = """
    kernel faults(A: f64[N, N] csr, x: f64[N], p: i32[N], end: i32) -> (x) {
      for i in range(N) {
        for k in range(end) { x[i] += A[i, k] }
        x[i] += sum(j: A[i, j] * x[p[j]] where j <= i)
      }
    }"""
    kernel, right = sparsec.compile(spec, "cpu", pipeline=IN_ORDER), RIGHT.copy()
    places = np.arange(ORDER, dtype="i4")
    kernel(MATRIX, right, places, ORDER)
    with pytest.raises(Error, match=f"k of A is {ORDER} at"):
        kernel(MATRIX, right, places, ORDER + 2)
    places[[4, 9]] = -7, 99
    with pytest.raises(Error, match=r"p\[j\] of x is -7 at .*j = 4"):
        kernel(MATRIX, right, places, ORDER)
    np.testing.assert_array_equal(right, RIGHT)


def test_sizes_choose_between_a_sweep_and_threads():
    spec = """
    kernel running(X: f64[M, N]) -> (Y: f64[M, N]) {
      Y[i, j] = 0
      for i in range(1, M) { Y[i, j] = Y[i - 1, j] + X[i, j] }
    }"""
    kernel = sparsec.compile(spec, "sim", pipeline="sweeps{together=false most-work=8},sparsification")
    for width, is_swept in (4, True), (16, False):
        rows, results = np.ones((12, width)), []
        launches = sparsec.profile(lambda: results.append(kernel(rows)))["launches"]  # noqa: B023
        np.testing.assert_array_equal(results[0], rows.cumsum(axis=0) - 1)
        assert (launches < 11) == is_swept


def test_a_turn_goes_on_in_the_next_launch(monkeypatch):
    """Each launch is cut short, in any of the inner loops. Its scalar is set by a kernel that joins a copy's."""
    monkeypatch.setitem(in_order._WORK_A_LAUNCH, True, 5)
    spec = """
    kernel resumed(n: i64[N], limit: i64) -> (steps: i64[N], total: f64) {
      steps[i] = 0; total = 0
      for i in range(N) {
        weight = sum(j: n[j] where j <= i) / 2
        if i == 1 { steps[i] = -1 } else {
          for twice in range(2) {
            m = n[i] + twice
            repeat limit while m > 1 {
              for halved in range(limit) { if m mod 2 == 1 { break }; m = m floordiv 2; steps[i] += 1 }
              if m > 1 { m = 3 * m + 1; total += weight }
            }
          }
        }
      }
    }"""
    starts, steps, total = np.array([7, 5, 16]), [0, -1, 0], 0
    for i in 0, 2:
        for m in starts[i], starts[i] + 1:
            while m > 1:
                steps[i], total = steps[i] + (m % 2 == 0), total + m % 2 * starts[: i + 1].sum() / 2
                m = 3 * m + 1 if m % 2 else m // 2
    kernel, results = sparsec.compile(spec, "sim", pipeline=f"{IN_ORDER},sparsification,join-kernels"), []
    assert sparsec.profile(lambda: results.extend(kernel(starts, 1 << 62)))["launches"] > 10
    assert (list(results[0]), results[1]) == (steps, total)
