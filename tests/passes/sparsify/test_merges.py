"""Results that come out in order on the CPU, at sizes that take many pieces and fill the table of marks."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source
from sparsec.ir.loop import For, Gallop, If, Kernel, Load, Probe, Search
from sparsec.ir.node import find
from sparsec.ir.steps import Prepare
from tests.support import assert_matches_reference, check, random_csr

ROWS, COLUMNS = 1500, 100_000


@cache
def matrix(seed):
    """Empty, short and long rows, runs that others share, and a hub, which only the first two have in one row."""
    shared, own = np.random.default_rng(0), np.random.default_rng(seed)
    lengths = own.choice([0, 1, 3, 20, 60], ROWS) * (np.arange(ROWS) < ROWS - 9)
    lengths[[700 + seed // 3, 900 + seed]] = 20_000, 6000
    rows = np.concatenate([np.repeat(np.arange(ROWS), lengths), np.repeat(np.arange(100, 600), 12)])
    scattered = own.integers(0, 300, lengths.sum()) + own.integers(0, 6, lengths.sum()) * (1 << 14)
    scattered = np.where(np.repeat(lengths, lengths) > 60, own.integers(0, COLUMNS, lengths.sum()), scattered)
    columns = np.concatenate([scattered, shared.integers(400, 420, 500 * 12)])
    return scipy.sparse.csr_array((own.standard_normal(len(rows)), (rows, columns)), (ROWS, COLUMNS))


def spec_of(value, operands="csr", result="f64[M, N] csr"):
    encodings = zip("ABD", (operands.split() * 3)[:3], strict=True)
    arguments = ", ".join(f"{name}: f64[M, N] {encoding}" for name, encoding in encodings if f"{name}[" in value)
    return f"kernel k({arguments}) -> (C: {result}) {{ {'C[i, j]' if '[' in result else 'C'} = {value} }}"


def inputs_of(spec):
    return {name: matrix(seed) for seed, name in enumerate("ABD", 1) if f"{name}:" in spec}


SUM, PRODUCT = "2 * A[i, j] - B[i, j]", "A[i, j] * B[i, j]"
BAND = spec_of("A[i, j] * i where j >= i - 50 and j < i + 200")
SPECS = [
    spec_of(SUM),
    spec_of(PRODUCT),
    spec_of("A[i, j] * B[i, j] + D[i, j] * j"),
    spec_of("A[i, j] + B[i, j] + D[i, j]", "dcsr csr coo"),
    spec_of("A[i, j] where not stored(B[i, j])", "dcsr"),
    spec_of("A[i, j] where A[i, j] > 0 and j > i"),
    BAND,
    spec_of("A[i, j] + select(i == j, 2.0, 0)"),
    spec_of("A[i, j] > B[i, j]", result="bool[M, N] csr"),
    spec_of(PRODUCT, "coo", "f64[M, N] coo"),
    spec_of(SUM, "dcsr", "f64[M, N] dcsr"),
    spec_of(PRODUCT, result="f64"),
]


@pytest.mark.parametrize("spec", SPECS)
def test_in_many_pieces(spec):
    check(spec, "cpu", options={"deterministic": True}, **inputs_of(spec))


@pytest.mark.slow
@pytest.mark.parametrize("spec", [*SPECS[:3], BAND])
def test_bound_operands_may_get_new_values(spec):
    inputs = inputs_of(spec)
    bound = sparsec.compile(spec, "cpu").bind(**inputs)
    assert_matches_reference(bound.entries(), spec, {}, inputs)
    inputs["A"] = inputs["A"] * 3
    bound.update(A=inputs["A"].data)
    assert_matches_reference(bound.entries(), spec, {}, inputs)


def test_rows_that_only_seem_alike():
    """They have the same length and the same ends."""
    A, B = (scipy.sparse.csr_array([[1.0, *row, 2]]) for row in ([3, 0, 4, 0, 5, 0], [0, 6, 0, 7, 8, 0]))
    check(spec_of(PRODUCT), "cpu", options={"deterministic": True}, A=A, B=B)


@pytest.mark.parametrize("value", ["x[i] + y[i]", "x[i] * y[i]"])
def test_long_sparse_vectors(value):
    x, y = (sparsec.Tensor(each.indices[None], each.data, (COLUMNS,)) for each in (matrix(1)[[700]], matrix(2)[[700]]))
    spec = f"kernel k(x: f64[N] sparse, y: f64[N] sparse) -> (z: f64[N] sparse) {{ z[i] = {value} }}"
    check(spec, "cpu", options={"deterministic": True}, x=x, y=y)


@pytest.mark.parametrize(
    ("result", "statement"),
    [
        ("f64[N, N] csr", "C[i, j] = A[i, j] * B[i, j] * (1 + sum(k: A[j, k] * D[j, k]))"),
        ("f64[N, W]", "C[i, w] = A[i, k] * B[i, k] * X[k, w]"),
    ],
)
def test_a_loop_that_probes_may_have_loops_within(result, statement):
    arguments = ", ".join(f"{name}: f64[N, N] csr" for name in "ABD")
    inputs = {name: random_csr(60, 60, 0.4, seed) for seed, name in enumerate("ABD")}
    check(
        f"kernel k({arguments}, X: f64[N, W]) -> (C: {result}) {{ {statement} }}", "cpu", X=np.ones((60, 5)), **inputs
    )


def lowered(spec, pipeline="sparsification"):
    return compile_source(Source("test.spec", spec), Options("cpu", pipeline=pipeline), complete=False).lowered


def test_a_filter_takes_one_pass_without_a_branch():
    program = lowered(spec_of("A[i, j] where A[i, j] > 0"))
    assert [kernel.name.split(".")[1] for kernel in find(program, Kernel)] == ["fill", "close_up"]
    assert not find(program, If)


def test_a_band_is_copied_by_vectors():
    assert any(load.lanes > 1 for load in find(lowered(BAND), Load))


def test_room_for_the_bound_is_never_more_than_the_operands_take():
    spec = "kernel k(A: bool[M, N] csr, x: f64[N]) -> (C: f64[M, N] csr) { C[i, j] = x[j] where A[i, j] and x[j] > 0 }"
    assert any(".count" in kernel.name for kernel in find(lowered(spec), Kernel))


def test_an_intersection_probes_and_a_run_is_found_by_galloping():
    assert find(lowered(spec_of(PRODUCT)), Probe)
    assert find(lowered(spec_of(PRODUCT, "coo"), "sparsification,lower-levels"), Gallop)


@pytest.mark.parametrize(("value", "is_prepared"), [(SUM, True), ("A[i, j] where B[i, j] > 0", False)])
def test_only_a_pattern_that_no_value_decides_is_prepared(value, is_prepared):
    assert bool(find(lowered(spec_of(value), "sparsification{bound=true}"), Prepare)) == is_prepared


def test_a_dense_result_searches_no_sparse_operand():
    spec = (
        "kernel k(A: f64[M, N] csr, B: f64[M, N] dcsr, X: f64[M, N]) -> (C: f64[M, N]) "
        "{ C[i, j] = max(A[i, j], X[i, j]) + B[i, j] * X[i, j] }"
    )
    check(spec, "cpu", A=random_csr(9, 40), B=random_csr(9, 40, 0.02, 1), X=random_csr(9, 40, 1, 2).toarray())
    assert not [loop for loop in find(lowered(spec), For) if loop.index == "j" and find(loop, Search)]
