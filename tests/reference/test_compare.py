"""`compare` passes what rounding explains, and nothing else."""

import numpy as np
import pytest

from sparsec.ir.types import DType
from sparsec.reference import compare, evaluate, expect
from sparsec.tensor import Tensor
from tests.frontend.kernels import expected, program
from tests.reference import brute_force

NAN = np.nan
SPMV = "y[i] = A[i, j] * x[j]"


def passes(actual, wanted, **tolerances):
    return compare(np.asarray(actual), wanted, **tolerances).ok


def test_cancellation_widens_only_its_own_element():
    matrix = np.array([[1e8, 1, -1e8, 1], [1, 1, 0, 0]])
    wanted = expected("(A: f32[M, K] csr, x: f32[K]) -> (y: f32[M])", SPMV, A=matrix, x=np.ones(4))
    assert passes([0, 2], wanted)
    assert not passes([0, 2], wanted, rtol=1e-3)
    assert passes([2, 2.1], wanted, atol=0.2)
    verdict = compare(np.array([2, 2.0001]), wanted)
    assert not verdict.ok and verdict.message.startswith("[1] is 2.0001, but 2.0 is expected")


def test_a_long_sum_may_drift_but_not_lose_terms():
    terms = np.full(20_000, 0.1, np.float32)
    wanted = expected("(a: f32[N]) -> (s: f32)", "s = a[i]", a=terms)
    assert passes(np.cumsum(terms)[-1], wanted)
    assert not passes(terms[32:].sum(), wanted)


def test_half_precision_results_may_round_either_way():
    wanted = expected("(a: f16[N]) -> (s: f16)", "s = a[i]", a=[2048, 1])
    assert [passes(value, wanted) for value in (2048, 2050, 2052)] == [True, True, False]


def test_integers_are_exact():
    wanted = expected("(a: i64) -> (s: i64)", "s = a + 1", a=2**62)
    assert passes(2**62 + 1, wanted) and not passes(2**62, wanted)


def test_a_condition_that_rounding_decides_may_go_either_way():
    wanted = expected("(a: f32[N]) -> (y: f32[N])", "y[i] = 5 where a[i] * 3 > 0.3", a=[0.1, 0.2])
    assert [passes(value, wanted) for value in ([0, 5], [5, 5], [5, 0])] == [True, True, False]


@pytest.mark.parametrize(
    ("encoding", "verdicts"),
    [("csr", [True, False, False]), ("bsr(2, 2)", [True, True, False]), ("nm(2, 4)", [True, True, True])],
)
def test_only_padding_leaves_a_nan_open(encoding, verdicts):
    wanted = expected(f"(A: f64[N, N] {encoding}, x: f64[N]) -> (y: f64[N])", SPMV, A=np.eye(3), x=[NAN, 1, 1])
    assert [passes(value, wanted) for value in ([NAN, 1, 1], [NAN, NAN, 1], [NAN, 1, NAN])] == verdicts
    assert not passes([0, 1, 1], wanted)


def test_a_temporary_may_store_its_zeros():
    signature, inputs = "(A: f64[N, N] csr, x: f64[N]) -> (y: f64[N])", {"A": np.zeros((1, 1)), "x": [0]}
    in_two = expected(signature, "t[i] = A[i, j]; y[i] = t[i] / x[i]", **inputs)
    in_one = expected(signature, "y[i] = A[i, j] / x[i]", **inputs)
    assert [passes([value], wanted) for wanted in (in_two, in_one) for value in (0, NAN)] == [True, True, True, False]


def test_sparse_results_compare_by_value():
    wanted = expected("(A: f64[N, N] csr) -> (B: f64[N, N] csr)", "B[i, j] = 2 * A[i, j]", A=np.eye(2))
    assert compare(Tensor([[0, 0, 1], [0, 1, 1]], [2, 0, 2], (2, 2)), wanted).ok
    assert compare(2 * np.eye(2), wanted).ok
    assert "[1, 1] is 0" in compare(Tensor([[0], [0]], [2.0], (2, 2)), wanted).message
    assert "[0, 1] is 1e-30" in compare(Tensor([[0, 0, 1], [0, 1, 1]], [2, 1e-30, 2], (2, 2)), wanted).message
    assert "shape" in compare(np.eye(3), wanted).message


@pytest.mark.parametrize(("dtype", "tolerance", "wrong"), [("f32", 1e-7, 1e-2), ("f64", 1e-20, 1e-8)])
def test_an_iteration_keeps_a_useful_bound(dtype, tolerance, wrong):
    conjugate_gradients = program(
        f"(A: {dtype}[N, N] csr, b: {dtype}[N]) -> (x: {dtype}[N])",
        f"""x[i] = 0; r[i] = b[i]; p[i] = b[i]; old = r[i] * r[i]
        repeat 60 while old > {tolerance} {{
          q[i] = A[i, j] * p[j]; step = old / sum(i: p[i] * q[i])
          x[i] += step * p[i]; r[i] -= step * q[i]
          new = r[i] * r[i]; p[i] = r[i] + new / old * p[i]; old = new
        }}""",
    )
    matrix = 2.1 * np.eye(24) - np.eye(24, k=1) - np.eye(24, k=-1)
    inputs = {"A": matrix, "b": np.random.default_rng(0).normal(size=24)}
    wanted = evaluate(conjugate_gradients, inputs)["x"]
    actual = brute_force.run(conjugate_gradients, inputs, {"N": 24})["x"]
    assert passes(actual, wanted)
    assert not passes(actual + wrong * np.eye(24)[7], wanted)


def test_a_known_value_gets_its_tolerance_from_the_type_and_the_terms():
    known = np.array([1 / 3, NAN])
    assert passes(known.astype(np.float32), expect(known, DType.F32))
    assert not passes(known.astype(np.float32), expect(known, DType.F64))
    assert not passes([0.3334, NAN], expect(known, DType.F32))
    computed = expected("(a: f32[N]) -> (s: f32)", "s = a[i]", a=[1e8, 1, -1e8])
    assert passes(0, expect(np.array(1.0), DType.F32, computed))
    assert not passes(0, expect(np.array(1000.0), DType.F32, computed))
