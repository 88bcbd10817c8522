"""The `canonicalize` pass."""

import numpy as np
import pytest

import sparsec
from sparsec.ir.node import find
from sparsec.ir.steps import Allocate
from tests.passes.tensor.stages import SPARSIFIED, compiled, reasons, statements
from tests.support import check, random_csr

PASS = "canonicalize{optional}"
RNG = np.random.default_rng(0)


def vectors(body, dtype="f64"):
    return f"kernel k(x: {dtype}[N], a: {dtype}[N] sparse, n: i32) -> (y: {dtype}[N]) {{ {body} }}"


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("f64", "1 * x[i] / 1", "x[i]"),
        ("f64", "(0.5 + 0.25) * -(-x[i])", "0.75 * x[i]"),
        ("f64", "abs(abs(x[i]))", "abs(x[i])"),
        ("i32", "x[i] * 1 + 0", "x[i]"),
        ("f64", "0 * x[i]", "0.0 * x[i]"),
        ("f64", "x[i] + 0", "x[i] + 0.0"),
        ("f64", "x[i] - x[i]", "x[i] - x[i]"),
        ("f64", "f32(x[i])", "f64(f32(x[i]))"),
        ("i32", "i8(x[i])", "i32(i8(max(min(x[i], 127), -128)))"),
    ],
)
def test_only_exact_identities_are_used(dtype, value, expected):
    assert statements(vectors(f"y[i] = {value}", dtype), PASS) == [f"y[i] = {expected}"]


@pytest.mark.parametrize("value", ["(0.5 - 0.5) * x[i]", "min(a[i], 0.5 + 0.5) * x[i]", "x[i] * (0 / 0.0)"])
def test_folding_keeps_nans_where_they_are(value):
    inputs = {"x": np.array([np.nan, 1, np.inf]), "a": np.array([0.0, 2, 0]), "n": 0}
    spec = vectors(f"y[i] = {value}")
    folded, plain = (check(spec, "cpu", pipeline, **inputs)["y"] for pipeline in (PASS, "sparsification"))
    np.testing.assert_array_equal(folded, plain)


def test_the_two_zeros_are_not_taken_for_one_another():
    spec = "kernel f(x: f64[N], s: f64) -> (y: f64[N]) { y[i] = x[i] / (s * 0.0) - x[i] / (s * -0.0) }"
    assert sparsec.compile(spec, "cpu")(x=np.ones(2), s=1.0).tolist() == [np.inf, np.inf]


def test_dead_statements_and_copies_go():
    body = "t[i] = exp(x[i]); u[i] = x[i]; y[i] = 3; y[i] = u[i] * 2; repeat n { t[i] = t[i] + y[i] }"
    assert statements(vectors(body), PASS) == ["y[i] = x[i] * 2.0"]


def test_a_copy_outlives_its_original():
    body = "y[i] = x[i]; old[i] = y[i]; repeat n { t[i] = y[i]; y[i] = y[i] + old[i]; old[i] = t[i] }"
    results = check(vectors(body), "cpu", PASS, x=np.ones(2), a=np.ones(2), n=5)
    np.testing.assert_array_equal(results["y"], [13, 13])


def test_a_statement_left_alone_has_a_reason():
    assert "nothing in it folds" in reasons(vectors("y[i] = x[i] * a[i]"), PASS)["y"]


@pytest.mark.parametrize("encoding", ["dense", "csr", "csc", "dcsr"])
def test_a_chain_starts_from_its_vector(encoding):
    spec = f"""kernel k(A: f64[M, K] {encoding}, B: f64[K, L] {encoding}, x: f64[L]) -> (y: f64[M]) {{
      y[i] = A[i, j] * B[j, k] * x[k] }}"""
    assert statements(spec, PASS, M=900, K=800, L=700) == ["y[i] = sum(j: A[i, j] * sum(k: B[j, k] * x[k]))"]
    check(spec, "cpu", A=random_csr(6, 7), B=random_csr(7, 8, seed=1), x=RNG.random(8))


def test_a_long_chain_never_multiplies_two_matrices():
    spec = """kernel k(A: f64[N, N], x: f64[N]) -> (y: f64[N]) {
      y[i] = A[i, j] * A[j, k] * A[k, l] * A[l, m] * A[m, n] * x[n] }"""
    lengths = [step.length for step in find(compiled(spec, SPARSIFIED, N=300).lowered, Allocate)]
    assert [length.value for length in lengths] == [300] * 5
    check(spec, "cpu", A=RNG.random((5, 5)), x=RNG.random(5))


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"F": 512, "H": 8}, "sum(j: A[i, j] * sum(f: X[j, f] * W[f, h]))"),
        ({"F": 8, "H": 512}, "sum(f: sum(j: A[i, j] * X[j, f]) * W[f, h])"),
    ],
)
def test_known_sizes_decide(sizes, expected):
    spec = """kernel k(A: f32[N, N] csr, X: f32[N, F], W: f32[F, H]) -> (Y: f32[N, H]) {
      Y[i, h] = A[i, j] * X[j, f] * W[f, h] }"""
    assert statements(spec, PASS, **sizes) == [f"Y[i, h] = {expected}"]


def test_a_factor_leaves_the_sum_that_it_is_not_in():
    spec = "kernel k(u: f64[M], v: f64[N], x: f64[N]) -> (y: f64[M]) { y[i] = u[i] * v[j] * x[j] }"
    assert statements(spec, PASS, N=100) == ["y[i] = u[i] * sum(j: v[j] * x[j])"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "statement",
    [
        "S[i, j] = U[i, k] * V[j, k] * A[i, j]",
        "S[i, j] = U[i, k] * V[j, l] * W[k, l] where A[i, j]",
        "S[i, j] = A[i, k] * A[k, l] * A[l, j]",
        "S[i, j] = A[i, k] * A[k, l] * A[l, j] where A[i, j]",
    ],
)
def test_no_temporary_is_as_large_as_a_sparse_matrix_made_dense(statement):
    spec = f"""kernel k(A: f64[N, N] csr, U: f64[N, D], V: f64[N, D], W: f64[D, D]) -> (S: f64[N, N] csr) {{
      {statement} }}"""
    lengths = [step.length for step in find(compiled(spec, SPARSIFIED, N=10**6, D=16).lowered, Allocate)]
    assert max(getattr(length, "value", 0) for length in lengths) <= 16 * 10**6
    check(spec, "cpu", A=random_csr(9, 9), U=RNG.random((9, 3)), V=RNG.random((9, 3)), W=RNG.random((3, 3)))
