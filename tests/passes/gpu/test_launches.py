"""Totals and scalar arithmetic take no launches of their own."""

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec.passes.gpu import totals
from tests.support import assert_assembles, check, csr_with_lengths, for_gpu

N = 300
RANDOM = np.random.default_rng(0)
b, X = RANDOM.uniform(0.5, 1.5, N), RANDOM.uniform(0.5, 1.5, (N, 8))
EVEN = csr_with_lengths([3] * N, N) / 10 + 4 * scipy.sparse.eye_array(N)
SKEWED = csr_with_lengths([2] * 40 + [290, 0, 0, 280] + [5] * (N - 44), N) / 100

SOLVER = "kernel k(A: f64[N, N] csr, b: f64[N], limit: i32) -> (x: f64[N]) {{\n x[i] = b[i]\n{}}}"
ROUNDS = {
    "jacobi": (
        """change = inf
        repeat limit while change > 0 {
          r[i] = b[i] - A[i, j] * x[j]
          x[i] += r[i] / 4
          change = sqrt(sum(i: r[i] * r[i]))
        }""",
        1,
    ),
    "power iteration": (
        """repeat limit {
          y[i] = A[i, j] * x[j]
          x[i] = y[i] / max(k: abs(y[k]))
        }""",
        2,
    ),
    "scalars before a product": (
        """weight = 0.3
        repeat limit {
          before = weight
          weight = 1 / (6 - weight)
          y[i] = A[i, j] * x[j]
          z[i] = A[i, j] * y[j] + y[i]
          x[i] = z[i] * weight + x[i] * before + z[i] * z[i] / 1000
        }""",
        2,
    ),
}


def launches(call):
    return sparsec.profile(call)["launches"]


@pytest.mark.filterwarnings("ignore:.*ran out of rounds")
@pytest.mark.parametrize("name", ROUNDS)
def test_launches_a_round(name):
    spec, expected = SOLVER.format(ROUNDS[name][0]), ROUNDS[name][1]
    solve = sparsec.compile(spec, "sim", pipeline="sparsifier{repack=false}")
    on_cpu = sparsec.compile(spec, "cpu", pipeline="sparsification{parallelization-strategy=none}")
    assert launches(lambda: solve(A=EVEN, b=b, limit=3)) - launches(lambda: solve(A=EVEN, b=b, limit=2)) == expected
    for A in EVEN, SKEWED:
        np.testing.assert_allclose(solve(A=A, b=b, limit=3), on_cpu(A=A, b=b, limit=3), rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("s = sqrt(sum(i: b[i] * b[i]))", 1),
        ("s = sqrt(sum(i, j: A[i, j] * A[i, j]))", 1),
        ("s = max(i: sum(j: abs(A[i, j])))", 4),
        ("s = sum(i, d: abs(sum(j: A[i, j] * X[j, d]) - X[i, d]))", 4),
        ("Y[i, d] = A[i, j] * X[j, d]\n s = sum(i, d: Y[i, d] * X[i, d]) / max(i, d: Y[i, d])", 4),
        ("s = sum(i: (b[i] - sum(k: b[k]) / N) * b[i])", 2),
    ],
)
def test_totals_end_in_their_producers(statements, expected):
    spec = f"kernel k(A: f32[N, N] csr, b: f32[N], X: f32[N, 8]) -> (s: f32) {{ {statements} }}"
    assert launches(lambda: check(spec, "sim", A=SKEWED.astype("f4"), b=b.astype("f4"), X=X.astype("f4"))) == expected
    check(spec, "sim", A=scipy.sparse.csr_array((0, 0), dtype="f4"), b=np.zeros(0, "f4"), X=np.zeros((0, 8), "f4"))


def test_large_grids_end_apart_and_give_the_same_bits_in_any_order(monkeypatch):
    monkeypatch.setattr(totals, "_MOST_BLOCKS", 2)
    spec = """kernel large(A: f32[M, N] csr, x: f32[N]) -> (s: f32, y: f32[M], all_large: bool) {
      y[i] = A[i, j] * x[j]
      s = y[i] * y[i]
      all_large = all(i: y[i] > 1)
    }"""
    inputs = {"A": csr_with_lengths([290, 0, 7] * 18, N, dtype=np.float32), "x": b.astype("f4")}
    assert launches(lambda: check(spec, "sim", **inputs)) == 5
    assert len({float(sparsec.compile(spec, "sim")(**inputs)[0]) for _ in range(4)}) == 1
    assert_assembles(for_gpu(spec).code.decode(), "sm_90")


def test_a_sweep_that_reads_other_elements_waits_for_all():
    spec = """kernel k(A: f64[N, N] csr, b: f64[N]) -> (y: f64[N], s: f64, first: f64) {
      y[i] = A[i, j] * b[j]
      s = y[i] * y[N - 1 - i]
      first = y[0] + s
    }"""
    check(spec, "sim", A=EVEN, b=b)
