"""`for`, `if`, `break` and slabs, against NumPy written out by hand and against the reference evaluator."""

import warnings

import numpy as np
import pytest

import sparsec
from sparsec.diagnostics import Error, SparsecWarning
from tests.support import SERIAL, assert_matches_reference, dense, random_csr

IN_ROUNDS = "lower-control,sparsifier"
"""Leaves no loop for a sweep."""


def run(spec, target, pipeline=IN_ROUNDS, **inputs):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        results = sparsec.compile(spec, target, pipeline=pipeline).entries(**inputs)
    assert_matches_reference(results, spec, {}, inputs)
    return {name: dense(value) for name, value in results.items()}


BRANCHES = """kernel branches(x: f64[N], a: i64, b: i64, c: i64) -> (y: f64[N], seen: i64, last: i64, z: f64[N]) {
  y[i] = x[i]
  seen = 0
  for k in range(a, b, c) {
    if k == 7 { y[i] = y[i] * 2; break }
    else if k < 0 { t[i] = y[i] + k; seen += 100 }
    else { t[i] = y[i] - k }
    y[i] = t[i] where i != k
    if seen > 250 { if k < -2 { break } }
    if max(i: y[i]) > 0 { last = k } else { seen += 1000 }
    seen += 1
  }
  if seen > 5 { z[i] = y[i] }
}"""


def branches(x, a, b, c):
    y, seen, last = x.copy(), 0, 0
    for k in range(a, b, c):
        if k == 7:
            y *= 2
            break
        seen += 100 * (k < 0)
        y = np.where(np.arange(len(y)) != k, y - abs(k), 0)
        if seen > 250 and k < -2:
            break
        if y.max() > 0:
            last = k
        else:
            seen += 1000
        seen += 1
    return {"y": y, "seen": seen, "last": last, "z": y * (seen > 5)}


@pytest.mark.parametrize(("target", "pipeline"), [("cpu", IN_ROUNDS), ("cpu", "sparsification"), ("sim", IN_ROUNDS)])
def test_ranges_and_branches_are_pythons(target, pipeline):
    x, far = np.arange(11.0) * 3, 1 << 40
    for a, b, c in [
        (0, 5, 1),
        (0, 20, 1),
        (3, 3, 1),
        (5, 0, 1),
        (4, -9, -2),
        (-2, 9, 4),
        (-9, 0, 1),
        (far, 0, -far // 2),
    ]:
        results = run(BRANCHES, target, pipeline, x=x, a=a, b=b, c=c)
        for name, expected in branches(x, a, b, c).items():
            np.testing.assert_array_equal(results[name], expected, f"{name} for range({a}, {b}, {c})")
    with pytest.raises(Error, match="step of a range"):
        run(BRANCHES, target, pipeline, x=x, a=0, b=0, c=0)


SLABS = """kernel slabs(A: f64[N, N], x: f64[N], p: i64[N], s: i32)
    -> (A, x, old: f64[N, N], V: f64[N, N], U: f64[N, N], h: f64[N], q: f64[N], first: f64[N]) {
  old[i, j] = A[i, j]
  first[i] = x[i]
  x[s] = 0.5
  A[0, j] = A[j, 0] + A[0, N - 1 - j]
  U[0, i] = x[i]
  for k in range(N) {
    g[k] = sum(j: A[k, j] * x[j])
    V[k, j] = A[p[k], j] + sum(m: V[m, j] * g[m] where m < k) / 100
    A[i, k] += x[i] where i > k
    if k == 2 { old[i, j] = A[i, j] }
    q[p[k]] += k
    if k > 0 { U[k, i] = U[k - 1, i] + U[k - 1, min(i + 1, N - 1)] }
  }
  h[i] = g[i]
}"""


def slabs(A, x, p, s):
    A, old, x, first, n = A.copy(), A.copy(), x.copy(), x, len(x)
    V, U, h, q = np.zeros((n, n)), np.zeros((n, n)), np.zeros(n), np.zeros(n)
    x[s] = 0.5
    A[0] = A[:, 0] + A[0, ::-1]
    U[0] = x
    for k in range(n):
        h[k] = A[k] @ x
        V[k] = A[p[k]] + h[:k] @ V[:k] / 100
        A[k + 1 :, k] += x[k + 1 :]
        old = A.copy() if k == 2 else old
        q[p[k]] += k
        if k:
            U[k] = U[k - 1] + U[k - 1, np.minimum(np.arange(n) + 1, n - 1)]
    return {"A": A, "x": x, "old": old, "V": V, "U": U, "h": h, "q": q, "first": first}


@pytest.mark.parametrize(("target", "sizes"), [("cpu", (1, 2, 7, 21)), ("sim", (5,))])
def test_slabs_change_nothing_else(target, sizes):
    rng = np.random.default_rng(0)
    for n in sizes:
        inputs = {"A": rng.random((n, n)), "x": rng.random(n), "p": rng.integers(n, size=n), "s": n // 2}
        before = {name: np.copy(value) for name, value in inputs.items()}
        results = run(SLABS, target, **inputs)
        for name, expected in slabs(**before).items():
            np.testing.assert_allclose(results[name], expected, rtol=1e-12, err_msg=name)
        np.testing.assert_equal(inputs, before)
    with pytest.raises(Error, match=r"subscript s of x .*-1"):
        run(SLABS, target, **inputs | {"s": -1})


SPARSE = """kernel sparse_slabs(F: f64[N, N] csr, x: f64[N], r: i64) -> (F, G: f64[N, N] csr, v: f64[N] sparse) {
  G[i, j] = F[i, j]
  for k in range(N) {
    F[k, j] = F[k, j] * x[k] where stored(F[k, j])
    if stored(F[k, r]) { F[k, r] = 0; v[k] = x[k] }
  }
  G[r, j] = x[j] where j > r
  G[0, 0] = 0
}"""


def test_slabs_of_sparse_tensors():
    F, x, r = random_csr(9, 9, 0.4), np.arange(9.0), 3
    F.setdiag(1)
    results = sparsec.compile(SPARSE, "cpu", pipeline=f"lower-control,{SERIAL}").entries(F=F, x=x, r=r)
    assert_matches_reference(results, SPARSE, {}, {"F": F, "x": x, "r": r})
    G, scaled = F.toarray(), F.toarray() * x[:, None]
    G[r], G[0, 0], scaled[:, r] = x * (x > r), 0, 0
    assert (results["F"].nnz, results["G"].nnz) == (F.nnz, np.count_nonzero(G))
    np.testing.assert_array_equal(dense(results["F"]), scaled)
    np.testing.assert_array_equal(dense(results["G"]), G)
    np.testing.assert_array_equal(dense(results["v"]), x * (F.toarray()[:, r] != 0))


def test_only_a_while_that_still_holds_warns():
    spec = """kernel leaving(n: i64, at: i64) -> (s: i64, t: i64) {
      s = 0; t = 0
      repeat n { if t >= 100 { break }; t += 1 }
      repeat n while s < 5 { s += 1; if s == at { break } }
    }"""
    assert run(spec, "cpu", n=3, at=3) == {"s": 3, "t": 3}
    assert run(spec, "cpu", n=200, at=9) == {"s": 5, "t": 100}
    with pytest.raises(SparsecWarning, match="line 4"):
        run(spec, "cpu", n=3, at=9)
