"""`for`, `if`, `break` and slabs, against NumPy written out by hand and against the reference evaluator."""

import warnings

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec.diagnostics import Error, Source, SparsecWarning
from sparsec.driver import Options, compile_source
from sparsec.ir.node import find
from sparsec.ir.primitives import Scan
from tests.support import SERIAL, assert_matches_reference, dense, random_csr, reference_verdict

IN_ROUNDS = "lower-control,sparsifier"
"""Leaves no loop for a sweep."""


def run(spec, target, pipeline=IN_ROUNDS, **inputs):
    with warnings.catch_warnings(action="error"):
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


@pytest.mark.parametrize(("target", "pipeline"), [("cpu", f"lower-control,{SERIAL}"), ("sim", IN_ROUNDS)])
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


@pytest.mark.parametrize(("target", "sizes"), [("cpu", (1, 2, 13)), ("sim", (5,))])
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
    results = sparsec.compile(SPARSE, "cpu", pipeline="sparsification").entries(F=F, x=x, r=r)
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


def test_a_round_on_a_gpu_costs_its_slab_and_no_read():
    spec = """kernel stepping(U: f64[T, N]) -> (U) {
      for t in range(T - 1, 0, -1) {
        if t != 2 { U[t - 1, i] += U[t, i] } else { U[t, i] = U[t, N - 1 - i] }
        if 2 * t < 3 { break }
      }
    }"""
    kernel = sparsec.compile(spec, "sim", pipeline=IN_ROUNDS)
    few, many = (sparsec.profile(lambda rounds=rounds: kernel(np.ones((rounds, 64)))) for rounds in (8, 32))
    assert many["host_reads"] == 0
    assert many["launches"] - few["launches"] == 32 - 8
    assert many["sectors"] < 5 * few["sectors"]
    run(spec, "sim", U=np.arange(40.0).reshape(8, 5))


@pytest.mark.parametrize(
    "rounds",
    [
        "for d in range(1, limit + 1) { STEP; if not any(i: f[i]) { break }; level[i] = select(f[i], d, level[i]) }",
        "d = 0; repeat N while any(i: f[i]) { d += 1; if d > limit { break }; STEP; level[i] += d + 1 where f[i] }",
    ],
    ids=["for", "while"],
)
def test_a_search_with_a_break_keeps_its_frontier(rounds):
    spec = f"""kernel search(A: bool[N, N] csc, limit: i64) -> (level: i32[N]) {{
      let f: bool[N]
      f[0] = true; level[i] = -1; level[0] = 0
      {rounds.replace("STEP", "f[i] = any(j: A[j, i] and f[j]) where level[i] < 0")}
    }}"""
    path = scipy.sparse.eye_array(12, k=1, format="csc")
    with warnings.catch_warnings(action="error"):  # A pass that changes nothing warns.
        search = sparsec.compile(spec, "cpu", pipeline="frontiers,sparsification")
    for limit in (0, 1, 5, 11, 50):
        assert search(path, limit).tolist() == [level if level <= limit else -1 for level in range(12)]


def test_the_reference_allows_for_an_if_that_rounding_decides():
    spec = "kernel tie(x: f64[N]) -> (y: f64) { if sum(i: x[i]) > 0.6 { y = 1 } else { y = 2 } }"
    for x, is_wrong in ([0.1, 0.2, 0.3], False), ([0.1, 0.2, 0.4], True):
        verdict = reference_verdict({"y": np.asarray(2.0)}, spec, {}, {"x": np.array(x)})
        assert (verdict.finding.name == "WRONG") == is_wrong


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("break", "break is outside any loop"),
        ("else { y[i] = 1 }", "else follows the } of an if"),
        ("for k in N { y[k] = 1 }", "expected 'range'"),
        ("for k in range(0, N, 0) { y[k] = 1 }", "must not be 0"),
        ("for k in range(x[0]) { y[k] = 1 }", "range takes an integer"),
        ("for k in range(N) { k += 1 }", "cannot be assigned"),
        ("for k in range(N) { for k in range(N) { y[k] = 1 } }", "already the counter"),
        ("for N in range(3) { y[i] = 1 }", "N is a size"),
        ("for k in range(N) { y[k] = 1 }; y[0] = k", "unknown name k"),
        ("for k in range(N) { t[k + 1] = 1 }; y[0] = 1", "nothing gives t its size"),
        ("if x[i] > 0 { y[i] = 1 }", "if needs one value"),
        ("if x[0] > 0 { " * 33 + "}" * 33, "32 levels of if"),
        ("repeat 2 { " + "if x[0] > 0 { break };" * 33 + "}", "32 levels of if"),
        ("".join(f"for k{n} in range(2) {{" for n in range(9)) + "}" * 9, "8 levels of repeat and for"),
    ],
)
def test_errors(body, message):
    with pytest.raises(Error, match=message):
        sparsec.compile(f"kernel k(x: f64[N]) -> (y: f64[N]) {{ {body} }}", "cpu")


def test_no_round_takes_time_for_a_whole_tensor():
    """Neither to build a row of F, nor to copy p for the sake of a test of its range that no round can reuse."""
    spec = """kernel rows(F: f64[N, N] csr, x: f64[N]) -> (F, p: i64[N]) {
      for k in range(N - 1) { p[k] = k; F[k, j] -= F[k + 1, j] * x[p[k]] where stored(F[k, j]) }
    }"""
    compilation = compile_source(Source("rows.spec", spec), Options("cpu", pipeline="lower-control,sparsification"))
    assert not any(find(each.after, Scan) for each in compilation.runs)
    assert "p.values is never copied" in [remark.text for remark in compilation.remarks]


def test_a_row_goes_into_a_bound_matrix_that_lists_its_columns():
    """The columns of A are merged with a row of E, which must be found first."""
    spec = "kernel last_row(A: f64[N, N] dcsc, E: f64[N, N] csr) -> (A) { A[N - 1, j] = ceil(E[N - 1, j]) }"
    old, rows = random_csr(12, 12, 0.1), random_csr(12, 12, 0.6, seed=1)
    expected = np.vstack([old.toarray()[:-1], np.ceil(rows.toarray()[-1])])
    np.testing.assert_array_equal(dense(sparsec.compile(spec, "cpu", pipeline=SERIAL).bind(A=old, E=rows)()), expected)
