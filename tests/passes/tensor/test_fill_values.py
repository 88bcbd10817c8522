"""Expressions whose plain reading sweeps N x N cost their entries, and give what that reading gives."""

import functools
import re

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from tests.passes.tensor.stages import reasons
from tests.support import assert_matches_reference, dense

SERIAL = "canonicalize{optional},fill-values,sparsification{parallelization-strategy=none}"
"""It compiles several times faster than the default pipeline."""
SMALL, LARGE = 120, 200_000
HUB, FULL_ROW = 7, 2
DECLARED = {"A": "[N, N] {encoding}", "x": "[N]", "m": "[N]", "X": "[N, K]", "t": ""}
RESULTS = {"y": "[N]", "s": "", "Y": "[N, K]", "C": "[N, N] csr"}


def spec_of(body, dtype="f64", encoding="csr"):
    names = re.findall(r"\w+", body)
    arguments = ", ".join(f"{name}: {dtype}{shape}" for name, shape in DECLARED.items() if name in names)
    result = next(name for name in RESULTS if name in names)
    return f"kernel k({arguments.format(encoding=encoding)}) -> ({result}: {dtype}{RESULTS[result]}) {{ {body} }}"


def operands(n, trouble=None):
    """With trouble, most rows have an entry in one column, one row is full, and the next lacks only its first."""
    rng = np.random.default_rng(0)
    rows, columns = np.arange(6, n).repeat(2), rng.integers(0, n, 2 * (n - 6))
    if trouble:
        rows = np.r_[rows, np.arange(9, n), np.full(n, FULL_ROW), np.full(n - 1, FULL_ROW + 1)]
        columns = np.r_[columns, np.full(n - 9, HUB), np.arange(n), np.arange(1, n)]
    a = sp.csr_array((np.ones(len(rows)), (rows, columns)), (n, n))
    a.data = rng.uniform(0.1, 1, a.nnz)
    x, m, features, t = rng.uniform(-1, 1.5, n), rng.uniform(0.1, 0.5, n), rng.uniform(-1, 1, (n, 3)), 0.4
    if trouble == "huge":
        x[HUB], features[HUB, 1] = 1e30, 1e30
    elif trouble == "not finite":
        x[HUB], features[HUB, 1], m[FULL_ROW] = np.nan, np.inf, np.inf
    elif trouble == "negative":
        t, m[[4, 9]] = -0.1, -1
    return {"A": a, "x": x, "m": m, "X": features, "t": t}


def run(kernel, body, given):
    return kernel(**{name: value for name, value in given.items() if name in re.findall(r"\w+", body)})


def softmax(a):
    weights = np.exp(a - a.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def truss(a, t):
    kept = a + a.T > 0
    for _ in range(2):
        kept = (kept * 1.0 @ kept) * kept >= t
    return kept.sum(1)


def relu(value):
    return np.maximum(value, 0)


def lower(n):
    return np.tri(n, dtype=bool)


CASES = {
    "C[i, j] = log(1 + A[i, j])": lambda A, **_: np.log(1 + A),
    "C[i, j] = min(A[i, j], t)": lambda A, t, **_: np.minimum(A, t),
    "C[i, j] = A[i, j] > m[i]": lambda A, m, **_: m[:, None] < A,
    "C[i, j] = relu(A[i, j] - m[i] * m[j])": lambda A, m, **_: relu(A - np.outer(m, m)),
    "C[i, j] = max(k: -A[i, k] * A[j, k])": lambda A, **_: (-A[:, None] * A).max(2),
    "y[i] = sum(j: exp(A[i, j]) where j <= i)": lambda A, **_: (np.exp(A) * lower(len(A))).sum(1),
    "y[i] = min(j: A[i, j] where j != i)": lambda A, **_: (A + np.diag([np.inf] * len(A))).min(1),
    "y[i] = all(j: A[i, j] == A[j, i])": lambda A, **_: (A == A.T).all(1),
    "y[i] = any(j: A[i, j] < x[j] - 1.4)": lambda A, x, **_: (x - 1.4 > A).any(1),
    "y[i] = select(stored(A[i, j]), A[i, j], t) * select(stored(A[i, j]), 1, x[j])": (
        lambda A, x, t, **_: np.where(A != 0, A, t * x).sum(1)
    ),
    "Y[i, k] = (A[i, j] - m[i]) * X[j, k]": lambda A, m, X, **_: ((A - m[:, None])[..., None] * X).sum(1),
    "y[i] = (A[i, j] - m[i] * m[j] / t) * x[j]": lambda A, m, x, t, **_: ((A - np.outer(m, m) / t) * x).sum(1),
    "y[i] = min(j: select(stored(A[i, j]), 9, x[j]) + m[i])": (
        lambda A, x, m, **_: (np.where(A != 0, 9, x) + m[:, None]).min(1)
    ),
    "y[i] = prod(j: 0.999 - A[i, j] / 2)": lambda A, **_: (0.999 - A / 2).prod(1),
    "T[i, j] = log(1 + A[i, j]); y[i] = T[i, j] * x[j]": lambda A, x, **_: (np.log(1 + A) * x).sum(1),
    "T[i, j] = A[i, j] - m[j]; m[j] = 0; y[j] = max(i: T[i, j])": lambda A, m, **_: (A - m).max(0),
    "u[i] = max(j: A[i, j]); E[i, j] = exp(A[i, j] - u[i]); z[i] = E[i, j]; y[i] = E[i, j] / z[i] * x[j]": (
        lambda A, x, **_: (softmax(A) * x).sum(1)
    ),
}
WITHOUT_A_TREE = {
    "y[i] = (A[i, j] - m[i] - m[j]) * x[j]": lambda A, m, x, **_: ((A - m[:, None] - m) * x).sum(1),
    "s = sum(i, j: (A[i, j] - sum(k: X[i, k] * X[j, k])) * (A[i, j] - sum(k: X[i, k] * X[j, k])))": (
        lambda A, X, **_: ((A - (X[:, None] * X).sum(2)) ** 2).sum()
    ),
    "E[i, j] = A[i, j] - X[i, k] * X[j, k]; Y[i, k] = E[i, j] * X[j, k]": (
        lambda A, X, **_: ((A - (X[:, None] * X).sum(2))[..., None] * X).sum(1)
    ),
    "C[i, j] = max(k: min(A[i, k] * m[i], A[k, j]))": (
        lambda A, m, **_: np.minimum(np.where(A, A * m[:, None], 0)[..., None], A).max(1)
    ),
    "C[i, j] = sum(k: min(A[i, k] * t, A[j, k]))": lambda A, t, **_: np.minimum(A[:, None] * t, A).sum(2),
    "T[i, j] = relu(A[i, j] - t); y[i] = sum(j, k: T[i, j] * T[j, k] * T[i, k] * x[k])": (
        lambda A, t, x, **_: np.einsum("ij,jk,ik,k->i", *[relu(A - t)] * 3, x)
    ),
    (
        "W[i, j] = A[i, j] + A[j, i] > 0;"
        "repeat 2 { S[i, j] = W[i, k] * W[k, j] where W[i, j]; W[i, j] = S[i, j] >= t }; y[i] = W[i, j]"
    ): lambda A, t, **_: truss(A, t),
}


def assert_as_read(result, expected):
    """A factor that leaves a sum may turn an infinity into a NaN."""
    result, expected = (np.where(np.isfinite(each), each, np.nan) for each in (dense(result), expected * 1.0))
    np.testing.assert_allclose(result, expected, rtol=1e-10, atol=1e-13)


@pytest.mark.slow
@pytest.mark.parametrize(("body", "oracle"), (CASES | WITHOUT_A_TREE).items(), ids=CASES | WITHOUT_A_TREE)
def test_it_gives_the_plain_reading_at_the_cost_of_the_entries(body, oracle):
    kernel = sparsec.compile(spec_of(body), "cpu", pipeline=SERIAL)
    for trouble in (None, "huge", "not finite", "negative"):
        given = operands(SMALL, trouble)
        with np.errstate(all="ignore"):
            expected = oracle(**given | {"A": given["A"].toarray()})
        result = run(kernel, body, given)
        assert_as_read(result, expected)
        if sp.issparse(result):
            assert result.nnz == np.count_nonzero(expected)
    is_reduced = body in CASES and not body.startswith("C")
    result = run(kernel, body, large(is_reduced))
    assert result.shape in ((), (LARGE,), (LARGE, 3), (LARGE, LARGE))


@functools.cache
def large(is_troubled):
    return operands(LARGE, "huge" if is_troubled else None)


@pytest.mark.parametrize("encoding", ["csc", "dcsr", "coo", "bsr(2, 2)"])
def test_any_encoding_has_gaps(encoding):
    body, given = "y[i] = sum(j: (A[i, j] < m[j]) * j)", operands(SMALL, "huge")
    given |= {"A": (given["A"] * 9).astype(np.int64), "m": (given["m"] * 9).astype(np.int64)}
    result = run(sparsec.compile(spec_of(body, "i64", encoding), "cpu", pipeline=SERIAL), body, given)
    np.testing.assert_array_equal(result, (given["A"].toarray() < given["m"]) @ np.arange(SMALL))


def test_a_tensors_empty_fibres_share_one_result():
    spec = (
        "kernel k(G: i64[N, N, N] csf, u: i64[N], v: i64[N]) -> (y: i64[N]) { y[i] = (G[i, j, k] + 2) * u[j] * v[k] }"
    )
    rng = np.random.default_rng(0)
    (i, j, k), u, v = rng.integers(0, LARGE, (3, 1000)), rng.integers(0, 9, LARGE), rng.integers(0, 9, LARGE)
    result = sparsec.compile(spec, "cpu", pipeline=SERIAL)(G=sparsec.Tensor([i, j, k], k % 5, (LARGE,) * 3), u=u, v=v)
    np.testing.assert_array_equal(result, np.bincount(i, k % 5 * u[j] * v[k], LARGE) + 2 * u.sum() * v.sum())


def test_a_variance_does_not_cancel():
    body = "u[j] = A[i, j] / N; y[j] = sum(i: (A[i, j] - u[j]) * (A[i, j] - u[j])) / N"
    a = operands(SMALL, "huge")["A"].T.tocsr()
    a.data += 1e8
    result = sparsec.compile(spec_of(body), "cpu", pipeline=SERIAL)(A=a)
    np.testing.assert_allclose(result, a.toarray().var(0), rtol=1e-9)


def test_offsets_that_cancel_each_other_lose_nothing():
    body, given = "y[i] = sum(j: select(stored(A[i, j]), 0, m[i] + x[j]) * t * X[j, 0])", operands(SMALL)
    given |= {"m": given["m"] + 1e12, "x": given["x"] - 1e12}
    spec = spec_of(body).replace("X: f64[N, K]", "X: f64[N, 3]")
    terms = np.where(given["A"].toarray(), 0, given["m"][:, None] + given["x"]) * given["t"] * given["X"][:, 0]
    assert_as_read(run(sparsec.compile(spec, "cpu", pipeline=SERIAL), body, given), terms.sum(1))


def test_a_sparse_vector_is_walked_once_for_all_rows():
    spec = "kernel k(A: f64[N, N] csr, s: f64[N] sparse, m: f64[N]) -> (y: f64[N]) { y[i] = (A[i, j] + m[i]) * s[j] }"
    a, x, m = (large(False)[name] for name in "Axm")
    result = sparsec.compile(spec, "cpu", pipeline=SERIAL)(A=a, s=relu(x), m=m)
    assert_as_read(result, a @ relu(x) + m * relu(x).sum())


@pytest.mark.parametrize(
    "body", ["max(j: A[i, j] + x[j])", "(A[i, j] - m[i]) * x[j]", "sum(j: (A[i, j] - m[i]) * x[j] where j <= i)"]
)
def test_rows_without_points_and_infinite_factors(body):
    spec = f"kernel k(A: f64[M, N] csr, x: f64[N], m: f64[M]) -> (y: f64[M]) {{ y[i] = {body} }}"
    kernel, m = sparsec.compile(spec, "cpu", pipeline=SERIAL), np.array([np.inf, 1, -np.inf])
    for x in [], [2, -1, 1], [2, 0], [2, 1]:
        given = {"A": sp.csr_array((3, len(x))), "x": np.array(x, float), "m": m}
        assert_matches_reference(kernel.entries(**given), spec, {}, given)


def test_a_square_in_single_precision_loses_no_bits():
    body = "E[i, j] = A[i, j] - X[i, k] * X[j, k] * x[k]; y[i] = E[i, j] * E[i, j]"
    spec = spec_of(body, "f32").replace("x: f32[N]", "x: f32[K]")
    a, x = operands(SMALL)["A"].astype(np.float32) / 64, np.array([1, -1], np.float32)
    features = np.random.default_rng(0).uniform(0.8, 1.2, (SMALL, 2)).astype(np.float32)
    wide = features.astype(np.float64)
    result = sparsec.compile(spec, "cpu", pipeline=SERIAL)(A=a, X=features, x=x)
    np.testing.assert_allclose(result, ((a.toarray() - wide * x @ wide.T) ** 2).sum(1), rtol=3e-7)


@pytest.mark.slow
def test_the_default_pipeline_repairs_rows_on_every_target(target):
    body = "y[i] = sum(j: select(stored(A[i, j]), A[i, j], x[j]))"
    kernel = sparsec.compile(spec_of(body, "f32"), target)
    for trouble in ("huge", "not finite"):
        given = operands(SMALL, trouble)
        a, x = given["A"].astype(np.float32), given["x"].astype(np.float32)
        expected = np.where(a.toarray(), a.toarray(), x).sum(1, np.float64)
        np.testing.assert_allclose(kernel(A=a, x=x), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("body", "label", "reason"),
    [
        ("y[i] = sum(j: tanh(A[i, j] + x[j] * m[i]))", "y", "no sum of products"),
        ("C[i, j] = exp(A[i, j])", "C", "every element is an entry"),
        ("T[i, j] = exp(A[i, j]); y[i] = T[i, max(i - 1, 0)]", "T", "computed subscripts"),
        ("T[i, j] = A[i, j] - X[i, k] * X[j, k]; y[i] = max(j: T[i, j])", "T", "its fill at every point"),
    ],
)
def test_it_says_why_a_sweep_stays(body, label, reason):
    assert reason in reasons(spec_of(body), "fill-values{optional}")[label]
