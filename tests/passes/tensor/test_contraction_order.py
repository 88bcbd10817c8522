"""Products cost their entries on a graph with a hub, and mean the same in whichever order they are contracted."""

import itertools
import random
from functools import cache, partial

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec.diagnostics import Source
from sparsec.frontend import parse
from sparsec.ir.loop import Lookup
from sparsec.ir.node import find
from sparsec.reference import evaluate
from tests.benchmarks.growth_cases import wheel
from tests.passes.tensor.stages import compiled
from tests.support import as_operand, assert_matches_reference, check, dense

REORDERED = "inline-products{optional},canonicalize{optional},fuse{optional}"
PLAIN = f"{REORDERED},sparsification"
SQUARE = "T[i, j] = A[i, k] * A[k, j]"
RNG = np.random.default_rng(0)


@cache
def unit_wheel(n):
    return {"A": scipy.sparse.csr_array(wheel(n) != 0, dtype=float), "x": np.full(n, 2.0)}


def total(results):
    return int(sum(np.sum(each.values if isinstance(each, sparsec.Tensor) else each) for each in results.values()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("matrix", "results", "body"),
    [
        ("f64[N, N] csr", "C: f64[N, N] csr", "C[i, j] = A[i, k] * A[k, j] where A[i, j]"),
        ("bool[N, N] csr", "s: i64", "s = sum(i, j, k: A[i, j] * A[j, k] * A[k, i] where i < j and j < k)"),
        ("f64[N, N] csr", "y: f64[N]", "y[i] = A[i, j] * (A[i, k] + A[k, i]) * A[j, k]"),
        ("bool[N, N] csr", "y: i64[N]", "y[i] = A[i, j] * A[i, k] * A[j, k] * A[i, l] * A[j, l] * A[k, l]"),
        ("bool[N, N] csr", "y: f64[N]", "y[i] = A[i, k] * A[k, j] * x[j] where x[j] > 1"),
        ("f64[N, N] csr", "t: f64", f"{SQUARE}; U[i, j] = T[i, k] * A[k, j]; t = U[i, i]"),
        ("f64[N, N] csr", "s: f64, t: f64", f"{SQUARE}; s = T[i, j] * A[i, j]; t = T[i, i]"),
        ("f64[N, N] csr", "y: f64[N]", f"{SQUARE}; y[i] = x[i] - T[i, j] * x[j]"),
        ("bool[N, N] csr", "s: i64, t: i64", f"{SQUARE}; s = T[i, j]; t = T[i, i]"),
    ],
)
def test_a_hub_costs_its_entries(matrix, results, body, n=200_000):
    """The square of the largest wheel's size would never end. Its total follows a parabola through three small ones."""
    spec = f"kernel k(A: {matrix}, x: f64[N]) -> ({results}) {{ {body} }}"
    kernel, small = sparsec.compile(spec, "cpu", pipeline=PLAIN), {"A": wheel(9), "x": RNG.uniform(0.5, 1.5, 9)}
    assert_matches_reference(kernel.entries(**small), spec, {}, small)
    first, second, third, last = (total(kernel.entries(**unit_wheel(10 + 2 * step))) for step in (0, 1, 2, n))
    assert last == first + n * (second - first) + n * (n - 1) // 2 * (third - 2 * second + first)


def test_a_gpu_walks_the_shorter_row_too():
    spec = "kernel k(A: f64[N, N] csr) -> (y: f64[N]) { y[i] = A[i, j] * A[i, k] * A[k, j] }"
    kernel = sparsec.compile(spec, "sim", pipeline=PLAIN)
    small, large = (dict(sparsec.profile(partial(kernel, A=wheel(n)))) for n in (16, 128))
    assert large["warp_instructions"] * large["active_lanes"] < 12 * small["warp_instructions"] * small["active_lanes"]
    check(spec, "sim", PLAIN, A=wheel(9))


def test_assembly_costs_its_elements():
    """A fan of triangles, which share their first corner."""
    spec = """kernel k(G: f64[E, 3, N] csf, K: f64[E, 3, 3]) -> (C: f64[N, N] csr) {
      C[i, j] = G[e, a, i] * K[e, a, b] * G[e, b, j] }"""
    elements = np.arange(count := 60_000)
    corners = np.stack([0 * elements, elements + 1, elements + 2], 1)
    places = [elements.repeat(3), np.tile(np.arange(3), count), corners.ravel()]
    gather, blocks = sparsec.Tensor(places, np.ones(3 * count), (count, 3, count + 2)), RNG.random((count, 3, 3))
    expected = scipy.sparse.csr_array((blocks.ravel(), (corners.repeat(3), corners.repeat(3, 0).ravel())))
    assert abs(sparsec.compile(spec, "cpu", pipeline=PLAIN)(G=gather, K=blocks) - expected).max() < 1e-6


@pytest.mark.parametrize(
    ("body", "oracle"),
    [
        ("Y[i, q] = U[i, r] * V[j, r] * W[j, q]", lambda u, v, w: u @ (v.T @ w)),
        ("T[i, j] = U[i, r] * V[j, r]; Y[i, q] = T[i, j] * W[j, q]", lambda u, v, w: u @ (v.T @ w)),
        ("T[i, j] = U[i, r] * V[j, r]; Y[i, q] = T[i, i] * W[i, q]", lambda u, v, w: (u * v).sum(1)[:, None] * w),
    ],
)
def test_a_matrix_of_low_rank_is_never_formed(body, oracle):
    spec = f"kernel k(U: f64[N, R], V: f64[N, R], W: f64[N, Q]) -> (Y: f64[N, Q]) {{ {body} }}"
    u, v, w = RNG.random((3, 400_000, 2))
    np.testing.assert_allclose(sparsec.compile(spec, "cpu", pipeline=PLAIN)(U=u, V=v, W=w), oracle(u, v, w))


@pytest.mark.parametrize("columns", [300, 10**9], ids=["in a bitmap", "searched"])
def test_a_reused_row_is_looked_up(columns):
    """Its entries crowd some words and leave others empty, and some rows are far shorter than others."""
    spec = """kernel k(M: bool[N, N] csr, A: f64[N, K] csr) -> (C: f64[N, N] csr) {
      C[i, j] = A[i, k] * A[j, k] where M[i, j] }"""
    rows = RNG.uniform(1, 2, (400, 300)) * (RNG.random((400, 300)) < RNG.choice([0, 0.005, 0.1, 0.9], (400, 1)))
    a, mask = scipy.sparse.csr_array(rows), RNG.random((400, 400)) < 0.2
    spread = scipy.sparse.csr_array((a.data, a.indices * (columns // 300), a.indptr), (400, columns))
    result = sparsec.compile(spec, "cpu", pipeline="sparsification,sparse-cpu-codegen")(
        M=scipy.sparse.csr_array(mask), A=spread
    )
    np.testing.assert_allclose(dense(result), rows @ rows.T * mask)
    assert result.data.all()
    assert find(compiled(spec, "sparsification").lowered, Lookup)


def test_a_row_that_is_not_stored_is_not_looked_up():
    """Its position lies past the end of the level, which only a test inside the loop finds out."""
    spec = """kernel k(M: bool[N, N] csr, A: f64[N, N] dcsr, B: f64[N, N] csr) -> (C: f64[N, N] csr) {
      C[i, j] = max(k: A[i, k] * select(j > k, B[j, k], B[k, j])) where M[i, j] }"""
    kernel, b = sparsec.compile(spec, "cpu", pipeline=PLAIN), RNG.random((9, 9))
    for rows in range(9):
        inputs = {"M": b > 0.3, "A": b * (np.arange(9) < rows)[:, None], "B": b * (b < 0.6)}
        assert_matches_reference(kernel.entries(**inputs), spec, {}, inputs)


def test_a_named_product_is_formed_if_the_order_would_show():
    spec = """kernel k(A: f32[N, N] csr, B: f32[N, N] csr, x: f32[N]) -> (x) {
      T[i, j] = A[i, k] * B[k, j]; x[i] = T[i, j] * x[j] }"""
    kernel = sparsec.compile(spec, "cpu", pipeline=PLAIN)
    for a, b, x in [(1e30, 1e30, 1e-30), (1e-30, 1e30, 1e30), (1e25, 1e-25, 1e-25), (2, 3, np.nan), (2, 3, 5)]:
        a, b, x = (np.full((1, 1), each, np.float32) for each in (a, b, x))
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(kernel(A=a, B=b, x=x[0]), (a * b * x)[0], rtol=1e-6)


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = U[i, r] * V[j, r] * x[j]",
        "y[i] = sum(j, r: U[i, r] * V[j, r] * x[j])",
        "y[i] = sum(j: sum(r: S[j, r] + V[j, r]) * x[j]) + sum(r: U[i, r])",
    ],
)
def test_an_empty_range_moves_no_nan(body):
    spec = f"kernel k(U: f64[M, R], V: f64[N, R], S: f64[N, R] csr, x: f64[N]) -> (y: f64[M]) {{ {body} }}"
    for rank, length in (0, 2), (2, 0), (2, 2):
        u, v, x = np.array([[np.nan] * rank, [1.0] * rank]), np.ones((length, rank)), np.full(length, np.nan)
        check(spec, "cpu", PLAIN, U=u, V=v, S=scipy.sparse.csr_array(v), x=x if rank == 0 else v[:, 0])


def random_product(rng):
    """A chain of three or four factors, bracketed, named and masked at random. Gives the spec and its operands."""
    chain = "ijkl"[: rng.choice([3, 4])]
    sizes = {index: rng.choice([index.upper()] * 3 + ["I"]) for index in chain}
    operands = {}

    def operand(indices, of=None):
        of = of or rng.choice(["f64", "f64", "bool"])
        encoding = rng.choice(["", "", "csr", "dcsr"] if len(indices) == 2 else ["", "", "sparse"])
        operands[name := f"a{len(operands)}"] = of, [sizes[index] for index in indices], encoding
        return f"{name}[{', '.join(indices)}]"

    factors = [operand(pair, None if place else "f64") for place, pair in enumerate(itertools.pairwise(chain))]
    factors += [operand(chain[-1])] * (rng.random() < 0.7)
    lines, form = [], rng.choice(["implicit", "flat", "named"])
    if form == "named":
        lines, factors = [f"T[i, k] = {factors[0]} * {factors[1]}"], [rng.choice(["T[i, k]", "-T[i, k]"]), *factors[2:]]
    summed = chain[2 if form == "named" else 1 :]
    rng.shuffle(factors)
    value = " * ".join(factors) + f" where {operand(rng.choice(summed + 'i'), 'bool')}" * (rng.random() < 0.4)
    lines.append(f"y[i] = sum({', '.join(summed)}: {value})" if form == "flat" else f"y[i] = {value}")
    declared = (f"{name}: {of}[{', '.join(shape)}] {encoding}" for name, (of, shape, encoding) in operands.items())
    result = f"y: f64[I] {rng.choice(['', 'sparse'])}"
    return f"kernel k({', '.join(declared)}) -> ({result}) {{ {'; '.join(lines)} }}", operands


def assert_reordering_keeps_meaning(seed):
    """By the reference evaluator, on small whole numbers, which no order rounds. Returns whether anything changed."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    spec, operands = random_product(rng)
    written, reordered = parse(Source("test.spec", spec), None, {}), compiled(spec, REORDERED).lowered
    for _ in range(6 * (written.steps != reordered.steps)):
        sizes = {name: rng.choice([0, 1, 3, 3]) for name in "JKL"} | {"I": 3}
        inputs = {}
        for name, (of, shape, _) in operands.items():
            values = numbers.choice([0, 0, 0, 1, 2, -1, 1, np.nan], [sizes[each] for each in shape])
            inputs[name] = as_operand(values > 0 if of == "bool" else values)
        expected, found = (evaluate(program, inputs)["y"].value for program in (written, reordered))
        for mine, theirs in zip(parts_of(found), parts_of(expected), strict=True):
            np.testing.assert_array_equal(mine, theirs, f"{spec}\n{inputs}")
    return written.steps != reordered.steps


def parts_of(value):
    return (value.coords, value.values) if isinstance(value, sparsec.Tensor) else (value,)


def test_random_products_keep_their_nans_and_entries():
    assert sum(map(assert_reordering_keeps_meaning, range(12))) > 5
