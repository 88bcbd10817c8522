"""Rounds that are replayed give what their steps would, wherever in a cycle the loop ends or turns aside."""

from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import sparsec
from sparsec.runtime.devices.host import HostDevice
from sparsec.runtime.executor.frame import Frame

pytestmark = pytest.mark.filterwarnings("ignore:.*ran out of rounds")

ROTATING = """kernel rotating(x: i64[N], rounds: i32, enough: i64) -> (a: i64[N], count: i64) {
  a[i] = x[i]; b[i] = 2 * x[i]; c[i] = 0 * x[i]; count = 0
  repeat rounds while count < enough {
    t[i] = a[i] + c[i] + count; a[i] = b[i]; b[i] = c[i]; c[i] = t[i]
    count += 1
  }
}"""
NESTED = """kernel nested(x: i64[N], rounds: i32, calm: i64) -> (a: i64[N]) {
  a[i] = x[i]; count = 0
  repeat rounds {
    count += 1; inner = 0
    repeat 30 while inner < select(count > calm, 20, 2) { a[i] = 3 * a[i] + inner; inner += 1 }
  }
}"""
SHRINKING = """kernel shrinking(A: i64[N, N] csr, x: i64[N], rounds: i32) -> (y: i64[N]) {
  B[i, j] = A[i, j]; y[i] = x[i]; count = 0
  repeat rounds {
    count += 1
    B[i, j] = B[i, j] where B[i, j] > count
    y[j] += B[i, j] * y[i]
  }
}"""
SUMMING = """kernel summing(x: i64[N], enough: i64) -> (a: i64[N]) {
  a[i] = x[i]; total = 0
  repeat 100 while total < enough { a[i] += 1; total = a[i] }
}"""
X = np.arange(1, 6)


@pytest.fixture(params=[True, False], ids=["native", "python"])
def either_executor(request, monkeypatch):
    """A GPU's executor can drive the CPU too, which is quicker than the simulator."""
    monkeypatch.setattr(HostDevice, "runs_steps", request.param)


def rotated(rounds):
    a, b, c = X, 2 * X, 0 * X
    for count in range(rounds):
        a, b, c = b, c, a + c + count
    return a


@pytest.mark.parametrize(
    ("target", "is_native", "lengths"),
    [("cpu", True, range(9)), ("cpu", False, range(60)), ("sim", False, range(19, 23))],
)
def test_a_loop_may_end_anywhere_in_its_cycle(target, is_native, lengths, monkeypatch):
    monkeypatch.setattr(HostDevice, "runs_steps", is_native)
    kernel = sparsec.compile(ROTATING, target)
    for length in lengths:
        for rounds, enough in (length, 100), (100, length):
            a, count = kernel(x=X, rounds=rounds, enough=enough)
            assert (a.tolist(), count) == (rotated(length).tolist(), length)


def test_an_inner_loop_may_change_its_length(either_executor):
    kernel = sparsec.compile(NESTED, "cpu")
    for calm in range(0, 45, 2):
        expected = X
        for count in range(1, 41):
            for inner in range(20 if count > calm else 2):
                expected = 3 * expected + inner
        assert_array_equal(kernel(x=X, rounds=40, calm=calm), expected)


def test_a_pattern_may_change_now_and_then(either_executor):
    weights = np.array([17, 18, 40, 41, 42, 75, 200, 200, 200])
    matrix = scipy.sparse.csr_array((weights, ([0, 0, 1, 1, 2, 3, 3, 4, 4], [1, 4, 0, 2, 2, 0, 3, 1, 2])))
    expected = X
    for count in range(1, 121):
        expected = expected + (matrix * (matrix > count)).T @ expected
    assert_array_equal(sparsec.compile(SHRINKING, "cpu")(A=matrix, x=X, rounds=120), expected)


def assignments(kernel, expected, **inputs):
    with mock.patch.object(Frame, "assign", autospec=True, side_effect=Frame.assign) as assign:
        assert_array_equal(kernel.entries(**inputs)["a"], expected)
    return assign.call_count


def test_more_rounds_take_no_more_steps(monkeypatch):
    monkeypatch.setattr(HostDevice, "runs_steps", False)
    kernel = sparsec.compile(ROTATING, "cpu")
    few, many = (assignments(kernel, rotated(n), x=X, rounds=10_000, enough=n) for n in (40, 2000))
    assert 0 < many < 2 * few


def test_rounds_with_a_total_over_the_grid_are_replayed():
    kernel = sparsec.compile(SUMMING, "sim")
    few, many = (assignments(kernel, X + n, x=X, enough=X.sum() + n * len(X)) for n in (12, 36))
    assert 0 < many < 2 * few
