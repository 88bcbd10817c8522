"""Compiling an operand in changes no result, also beside NaN and infinity."""

import numpy as np
import pytest
from scipy import sparse

import sparsec
from sparsec.ir.decompositions import Decomposition, Method
from sparsec.ir.node import find
from sparsec.ir.steps import Read
from sparsec.passes.constants.spmm_search import SpmmSearch
from tests.passes.constants.networks import SPMM, TILE_PASSES, blocky, compiled, normal


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def only_tiles(monkeypatch, tmp_path):
    """Small patterns are cheapest without tiles. This leaves only the decompositions that large ones get."""
    monkeypatch.setenv("SPARSEC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(SpmmSearch, "_panels", lambda *_: ())


def tiled(spec, const, target):
    """The kernel, and whether it tests its operand."""
    pipeline = f"specialize-pattern,{TILE_PASSES}"
    program = compiled(spec, const, "specialize-pattern", target).lowered
    assert find(program, Decomposition)[0].groups[0].method is Method.TILES
    return sparsec.compile(spec, target, const=const, pipeline=pipeline), bool(find(program, Read))


@pytest.mark.slow
@pytest.mark.usefixtures("only_tiles")
@pytest.mark.parametrize("is_default", [True, False])
def test_the_one_hole_of_a_tile_meets_nothing(target, is_default):
    weights, spec = np.ones((128, 128), np.float32), SPMM.format("f16")
    weights[5, 9] = 0
    weights, x = sparse.csr_array(weights), np.ones((128, 16), np.float32)
    const = {"W": weights}
    kernel = sparsec.compile(spec, target, const=const) if is_default else tiled(spec, const, target)[0]
    for value in 2, np.inf, np.nan:
        x[9, ::2] = value
        np.testing.assert_array_equal(kernel(X=x), weights @ x)


@pytest.mark.usefixtures("only_tiles")
def test_full_tiles_need_no_test_and_keep_a_stored_zero(rng):
    weights, x = blocky(rng, [[1, 0, 1], [0, 1, 1], [1, 1, 0]], 64)[:-5, :-7], normal(rng, 185, 9)
    weights.data[0], x[0] = 0, np.nan
    kernel, tests = tiled(SPMM.format("f32"), {"W": weights}, "cpu")
    assert not tests
    np.testing.assert_allclose(kernel(X=x), weights @ x, atol=1e-4)


@pytest.mark.usefixtures("only_tiles")
@pytest.mark.parametrize("holes", [3, 300])
def test_reordered_ragged_tiles_of_a_computed_operand(rng, holes):
    spec = "kernel k(W: f32[M, K] csr, X: f32[K, N]) -> (Y: f32[M, N]) { Y[i, n] = W[i, k] * log(X[k, n]) }"
    weights = blocky(rng, np.eye(3), 64, shuffled=True)
    gone = rng.choice(weights.nnz, holes, replace=False)
    met, weights.data[gone] = weights.indices[gone], 0
    weights.eliminate_zeros()
    kernel, tests = tiled(spec, {"W": weights}, "cpu")
    assert tests
    for column in met[:3]:
        x = np.full((192, 9), 2, np.float32)
        x[column, 8] = 0
        with np.errstate(divide="ignore"):
            np.testing.assert_allclose(kernel(X=x), weights @ np.log(x), atol=1e-4)


SAMPLED = """kernel k(A: f32[M, N] csr, Q: f32[M, D], K: f32[N, D], b: f32[N]) -> (S: {}[M, N] csr) {{
  S[i, j] = {}
}}"""
DOT = "sum(d: Q[i, d] * K[j, d])"


@pytest.mark.parametrize(
    ("element", "statement", "expected"),
    [
        ("f32", f"{DOT} where A[i, j]", lambda a, dot, b: (a != 0, dot)),
        ("f32", f"{DOT} where stored(A[i, j])", lambda a, dot, b: (a == a, dot)),
        ("f32", f"A[i, j] * {DOT}", lambda a, dot, b: (a == a, a * dot)),
        ("f32", f"{DOT} where A[i, j] and b[j] > 0", lambda a, dot, b: ((a != 0) & (b > 0), dot)),
        ("bool", f"{DOT} > 0 where stored(A[i, j])", lambda a, dot, b: (dot > 0, dot > 0)),
    ],
)
def test_a_sampled_product_stores_what_is_present(target, rng, element, statement, expected):
    mask, spec = blocky(rng, [[1, 0], [1, 1]], 16, 0.03).tocoo(), SAMPLED.format(element, statement)
    mask.data[::7] = 0
    (q, k), b = rng.integers(-2, 3, (2, 32, 5)).astype(np.float32), normal(rng, 32)
    result = sparsec.compile(spec, target, const={"A": mask}, pipeline="specialize-pattern")(Q=q, K=k, b=b).tocoo()
    present, values = expected(mask.data, (q @ k.T)[mask.coords], b[mask.col])
    np.testing.assert_array_equal(result.coords, np.array(mask.coords)[:, present])
    np.testing.assert_allclose(result.data, values[present], rtol=1e-6)


def test_a_masked_sum_without_terms_stores_nothing(rng):
    spec = SAMPLED.format("f32", "sum(d: Q[i, d] * K[j, d] where A[i, j])")
    kernel = sparsec.compile(spec, "cpu", const={"A": blocky(rng, [[1]], 16)}, pipeline="specialize-pattern")
    counts = [kernel(Q=normal(rng, 16, depth), K=normal(rng, 16, depth), b=normal(rng, 16)).nnz for depth in (0, 2)]
    assert counts == [0, 256]


@pytest.mark.parametrize("term", ["W[i, h] * T[h, n]", "T[h, n] where stored(W[i, h])", "T[h, n] where W[i, h]"])
def test_stored_zeros_and_empty_rows_through_both_passes(target, rng, term):
    """Row 1 of V is empty, so that of T is folded. Row 0 of T is NaN, and a zero of W is all that reads it."""
    spec = f"""kernel k(V: f32[H, K] csr, W: f32[M, H] csr, X: f32[K, N], d: f32[M]) -> (Y: f32[M, N]) {{
      T[h, n] = sum(k: V[h, k] * X[k, n]) + 2
      Y[i, n] = sum(h: {term}) * d[i]
    }}"""
    V = sparse.coo_array(([0.0, 3, 5], ([0, 2, 3], [0, 1, 1])), shape=(4, 2))
    W = sparse.coo_array(([0.0, 2, 0, 4, 2], ([0, 0, 1, 3, 3], [0, 2, 1, 1, 2])), shape=(4, 4))
    x, d = np.array([[np.nan] * 4, [1] * 4], np.float32), np.array([1, np.nan, np.nan, 1], np.float32)
    expected = {"W": [np.nan, np.nan, 0, 18], "T": [np.nan, np.nan, 0, 7] if "stored" in term else [5, 0, 0, 7]}
    for pipeline in None, "specialize-pattern", "propagate-sparsity,specialize-pattern":
        kernel = sparsec.compile(spec, target, const={"V": V, "W": W}, pipeline=pipeline, sizes={"N": 4})
        np.testing.assert_array_equal(kernel(X=x, d=d).T, [expected[term[0]]] * 4)


def test_an_equation_of_indices_stays_absent_in_a_compacted_temporary():
    spec = """kernel k(W: f32[M, H] csr, x: f32[H], z: f32[H]) -> (y: f32[M]) {
      t[h] = select(h == 2, x[h], 0) * z[h]
      y[i] = W[i, h] * t[h]
    }"""
    W, x, z = sparse.csr_array([[0.0, 1, 1, 0]]), np.ones(4, np.float32), np.array([1, np.nan, 3, 1], np.float32)
    assert sparsec.compile(spec, "cpu", const={"W": W}, pipeline="propagate-sparsity{optional}")(x=x, z=z) == [3]
