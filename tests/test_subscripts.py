"""Subscripts that read data, on both sides: dense results against NumPy, and the errors where they stray."""

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec import reference
from sparsec.bench.baselines.array_program import ArrayProgram
from sparsec.bench.baselines.terms import ArrayLibrary
from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source
from sparsec.frontend import parse
from sparsec.ir.node import find
from sparsec.ir.subscripts import RangeCheck
from tests.frontend.kernels import program
from tests.support import SERIAL, as_operand, assert_assembles, assert_matches_reference, for_gpu

FORMS = """
kernel forms(x: f64[N], X: f64[N, D], v: f64[E], c: i32[E], s: i64[E], m: i8[E], t: i32[E, 2], p: i64[N], w: f64[D])
    -> (a: f64[E], b: f64[E, D], f: f64[E], g: f64[N, D], h: i32[N], x, u: f64[N, N], o: f64[N + D], z: bool[E, N]) {
  a[e] = x[p[c[e]]] + select(m[e] < 0, 2, x[m[e]])
  b[e, d] = X[t[e, l], d]
  f[e] = x[m[e]] where m[e] >= 0 and x[m[e]] > 0.5
  message[e, d] = v[e] * X[s[e], d]
  g[c[e], d] = message[e, d]
  h[m[e]] = 1 where m[e] >= 0
  x[c[e]] -= x[s[e]]
  u[t[e, i], t[e, j]] = v[e]
  o[i + d] = p[i] * w[d]
  z[e, c[e]] = true
}"""


def added(shape, places, values):
    np.add.at(totals := np.zeros(shape), places, values)
    return totals


def operands(rows, terms, width):
    rng = np.random.default_rng(terms)
    reals = {"x": rows, "X": (rows, width), "v": terms, "w": width}
    integers = {"c": (0, terms, "i4"), "s": (0, terms, "i8"), "m": (-1, terms, "i1"), "t": (0, (terms, 2), "i4")}
    given = {name: rng.integers(low, max(rows, 1), shape).astype(to) for name, (low, shape, to) in integers.items()}
    return given | {name: rng.random(shape) for name, shape in reals.items()} | {"p": rng.permutation(rows)}


def by_numpy(x, X, v, c, s, m, t, p, w):
    rows, kept = len(x), m >= 0
    return {
        "a": x[p[c]] + np.where(kept, x[m], 2),
        "b": X[t].sum(axis=1),
        "f": np.where(kept & (x[m] > 0.5), x[m], 0),
        "g": added(X.shape, c, v[:, None] * X[s]),
        "h": np.bincount(m[kept], minlength=rows),
        "x": x - added(rows, c, x[s]),
        "u": added((rows, rows), (t[:, :, None], t[:, None, :]), v[:, None, None]),
        "o": added(rows + len(w), np.add.outer(range(rows), range(len(w))).astype(int), np.outer(p, w)),
        "z": c[:, None] == np.arange(rows),
    }


@pytest.mark.parametrize("shape", [(13, 40, 5), (100, 9000, 1), (1, 7, 19), (6, 0, 3), (0, 0, 2)], ids=str)
def test_forms(shape):
    given = operands(*shape)
    results = sparsec.compile(FORMS, "cpu").entries(**given)
    for name, expected in by_numpy(**given).items():
        np.testing.assert_allclose(results[name], expected, atol=1e-9, err_msg=name)
    assert_matches_reference(results, FORMS, {}, given)


def test_the_baseline_takes_them():
    given, library = operands(13, 40, 5), ArrayLibrary("NumPy", np, None, most_bytes=1 << 20, most_flops=1e9)
    results = ArrayProgram(library, parse(Source("k", FORMS)), given, {"N": 13, "E": 40, "D": 5}).results()
    for name, expected in by_numpy(**given).items():
        np.testing.assert_allclose(results[name], expected, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("deterministic", [False, True])
def test_each_costs_its_terms(deterministic):
    runs = compile_source(Source("k", FORMS), Options("cpu", pipeline=SERIAL, deterministic=deterministic)).runs
    costs = {label: cost for run in runs for label, cost in run.costs.items()}
    assert "message" not in costs or deterministic
    assert {"g", "h", "x", "u"} <= costs.keys()
    assert not any("E * N" in costs[label] for label in "ghxu")


def test_the_reference_follows_the_entries():
    """A sweep would have 10^10 points."""
    size, rng = 100_000, np.random.default_rng(0)
    matrix, p = scipy.sparse.random_array((size, size), density=1e-6, format="csr", rng=rng), rng.permutation(size)
    body = "B[i, j] = A[p[i], p[j]]; C[p[i], p[j]] = B[i, j]; D[i, j] = A[i, max(j - 5, 0)] where j >= 5"
    signature = "(A: f64[N, N] csr, p: i64[N]) -> (B: f64[N, N] csr, C: f64[N, N] csr, D: f64[N, N] csr)"
    results = reference.evaluate(program(signature, body), {"A": as_operand(matrix), "p": p})
    shifted = scipy.sparse.hstack([scipy.sparse.csr_array((size, 5)), matrix[:, :-5]], "csr")
    for name, expected in {"B": matrix[p][:, p].sorted_indices(), "C": matrix, "D": shifted}.items():
        table = results[name].table
        found = scipy.sparse.csr_array((table.values.value, table.pattern.columns), (size, size))
        assert (found != expected).nnz == 0, name


STRAYS = """kernel k(y: f64[N], q: i32[E], p: i64[N], t: i32[E, 2], keep: bool[E], k: i32, P: i32[E, E] csr) -> (y) {
  y[q[e]] += 1
  unused[e] = y[p[q[e]] - 1]
  y[t[e, a]] += 1 where keep[e]
  y[i] += y[k] + sum(e, f: y[P[e, f]])
}"""
FAULTS = {
    "q[e] of y is 4 at e = 1, outside a size of 4 (<spec>:2:5)": {"q": [0, 4, -1]},
    "q[e] of y is -2147483648 at e = 2, outside a size of 4": {"q": [0, 1, -(2**31)]},
    "p[q[e]] - 1 of y is -1 at e = 2, outside a size of 4 (<spec>:3:17)": {"p": [1, 1, 0, 0]},
    "p[q[e]] - 1 of y is 4294967296 at e = 0,": {"p": [2**32 + 1, 1, 1, 1]},
    "t[e, a] of y is 7 at e = 2, a = 1,": {"t": [[0, 0], [9, 9], [0, 7]]},
    "k of y is -3, outside a size of 4": {"k": -3},
    "P[e, f] of y is 5 at e = 1, f = 2,": {"P": [[0, 0, 0], [0, 0, 5], [6, 0, 0]]},
}


def valid(**changes):
    given = {"q": [0, 1, 2], "p": [1, 2, 3, 0], "t": [[0, 1], [-1, 99], [3, 3]], "k": 3, "P": np.eye(3)} | changes
    arrays = {name: np.array(value, "i8" if name == "p" else "i4") for name, value in given.items()}
    return arrays | {"y": np.arange(4.0), "keep": np.array([True, False, True])}


def test_a_subscript_out_of_range_is_reported(target):
    """The simulator would also catch a load or an update outside a tensor."""
    options = {"sizes": {"N": 4}}
    kernel = sparsec.compile(STRAYS, target, pipeline=SERIAL, **options)
    for message, changes in FAULTS.items():
        given = valid(**changes)
        with pytest.raises(sparsec.Error) as caught:
            kernel(**given, out=given["y"])
        assert f"the subscript {message}" in str(caught.value)
        assert given["y"].tolist() == [0, 1, 2, 3]
        with pytest.raises(sparsec.Error) as expected:
            reference.evaluate(parse(Source("<spec>", STRAYS)), given)
        assert str(caught.value) == str(expected.value)
    assert_matches_reference(kernel.entries(**valid()), STRAYS, options, valid())


def test_guards_keep_loads_out_of_an_empty_tensor():
    spec = "kernel k(X: f64[N, 4], m: i32[8]) -> (Y: f64[8, 4]) { Y[e, d] = X[m[e], d] where m[e] >= 0 }"
    assert not sparsec.compile(spec, "sim")(np.empty((0, 4)), np.full(8, -1, "i4")).any()


def test_no_gather_moves_above_its_check():
    spec = "kernel k(x: f64[8], c: i32[8]) -> (t: f64[8], y: f64[8]) { t[i] = 2 * x[i]; y[i] = x[c[i]] }"
    with pytest.raises(sparsec.Error, match="of x is 99999 at i = 0"):
        sparsec.compile(spec, "sim")(np.ones(8), np.full(8, 99999, "i4"))


def test_checks_share_one_wait():
    body = "y[e] = x[c[e]] + x[p[s[e]]]; z[f] = x[c[f]] * y[f]; w[e] = x[s[e]] where z[e] > 0"
    spec = f"kernel k(x: f64[9], c: i32[8], s: i64[8], p: i32[9]) -> (y: f64[8], z: f64[8], w: f64[8]) {{ {body} }}"
    kernel, (x, c) = sparsec.compile(spec, "sim"), (np.ones(9), np.arange(8))
    assert sparsec.profile(lambda: kernel(x, c, c, np.arange(9)))["host_reads"] == 1
    bound = kernel.bind(c=c, s=c, p=np.arange(9))
    assert sparsec.profile(lambda: bound(x=x))["host_reads"] == 0


@pytest.mark.parametrize(
    ("body", "checks"),
    [
        ("for k in range(1, N) { for m in range(k) { x[k] += x[k - 1] * x[N - 1 - m] } }", 0),
        ("for k in range(N - 1, -1, -1) { x[k] = x[max(k - 1, 0)] }", 0),
        ("for k in range(N) { x[k] = x[k + 1] }", 1),
        ("x[i] = two[i64(x[i] > 0)] + x[select(x[i] > 0, i, N - 1 - i)]", 0),
        ("x[i] = x[c[i] mod N] + x[i * i mod N]", 0),
        ("x[i] = x[min(c[i], N - 1)] + x[max(c[i], 0) + 1]", 2),
    ],
)
def test_ranges_prove_checks_needless(body, checks):
    assert len(find(program("(x: f64[N], c: i64[N], two: f64[2]) -> (x)", body), RangeCheck)) == checks


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y[i] = x[x[i]]", r"2:12: error: a subscript must be an integer, but x\[i\] is f64(.|\n)*write i64"),
        ("y[i] = x[c[i] > 0]", "but c.i. > 0 is bool"),
        ("y[i] = x[c[i] / 2]", "write floordiv"),
        ("t[c[i]] = x[i]; y[i] = t[i]", r"does not tell the shape of t(.|\n)*let t: f64\[N\]"),
        ("y[i + 1] = x[i]", "reaches N, outside a size of N"),
        ("y[i + j] = x[i]", "nothing gives index j its range"),
    ],
)
def test_faults_in_the_spec(body, message):
    with pytest.raises(sparsec.Error, match=message):
        program("(x: f64[N], c: i32[N]) -> (y: f64[N])", body)


ROWS = "kernel rows(X: f32[E, D], c: i32[E]) -> (Y: f32[N, D]) { Y[c[e], d] = X[e, d] }"


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_rows_on_any_threads(use_threads, threads):
    """Few rows get a copy for each thread, and many get owners. In f32, the terms after the first would be lost."""
    use_threads(threads)
    kernel = sparsec.compile(ROWS, "cpu")
    for rows, terms, width, hot in (5, 9000, 8, 0), (3000, 3000, 130, 0), (20_000, 30_000, 3, 29_000):
        rng = np.random.default_rng(rows)
        X, c = rng.random((terms, width), "f4"), rng.integers(0, rows, terms, "i4")
        c[:hot], X[0] = 2, 2**24 if hot else 1
        np.testing.assert_allclose(kernel(X, c, N=rows), added((rows, width), c, X), rtol=2e-5)


def test_bound_places_are_grouped_once_and_can_be_updated():
    X, c = np.random.default_rng(0).random((50, 3), "f4"), np.arange(50, dtype="i4") % 7
    bound = sparsec.compile(ROWS, "cpu", pipeline=SERIAL, sizes={"N": 7}).bind(c=c)
    np.testing.assert_allclose(bound(X=X), added((7, 3), c, X), rtol=1e-5)
    bound.update(c=c // 2)
    np.testing.assert_allclose(bound(X=X), added((7, 3), c // 2, X), rtol=1e-5)
    with pytest.raises(sparsec.Error, match="is 7 at e = 6"):
        bound.update(c=c + 1)
        bound(X=X)


def test_a_hot_element_has_no_serial_tail():
    """One is reduced without atomics. Two are sorted, which updates counters that are each tile's own."""
    spec = "kernel hot(v: f32[E], c: i32[E]) -> (y: f32[200]) { y[c[e]] = v[e] }"
    kernel = sparsec.compile(spec, "sim")
    assert_assembles(for_gpu(spec).code.decode())

    def counts(terms, places):
        rng, found = np.random.default_rng(0), []
        v, c = rng.random(terms, "f4"), rng.integers(200 - places, 200, terms, "i4")
        profile = sparsec.profile(lambda: found.append(kernel(v, c)))
        np.testing.assert_allclose(found[0], added(200, c, v), rtol=1e-5)
        return profile

    even, hot, hotter, two = counts(4096, 200), counts(4096, 1), counts(16384, 1), counts(4096, 2)
    assert hotter["atomics"] < 100 and hotter["critical_path"] < 1.3 * hot["critical_path"]
    assert hot["critical_path"] < 1.5 * even["critical_path"]
    assert two["launches"] > hot["launches"] > even["launches"]
