"""Where zeros that are not stored meet NaNs and zero divisors."""

import numpy as np
import pytest

from tests.support import check

A = np.array([[0.0, 0.0, 2.0], [0.0, 0.0, 0.0], [3.0, 0.0, 0.0]])


@pytest.mark.parametrize("encoding", ["csr", "bsr(2, 2)", "dia", "nm(2, 4)"])
def test_the_zeros_that_fill_storage_are_not_divided(encoding, target):
    spec = f"kernel k(A: f64[N, N] {encoding}) -> (R: f64[N, N]) {{ R[i, j] = A[i, j] / A[i, j] }}"
    np.testing.assert_array_equal(check(spec, target, A=A)["R"], A != 0)


def test_a_sum_that_is_held_in_a_temporary_passes_the_check():
    spec = "kernel k(D: f64[M, N], A: f64[N, N] csr) -> (R: f64[M, N]) { R[m, j] = D[m, j] * sum(k: A[j, k]) }"
    result = check(spec, "cpu", D=np.array([[1, np.nan, 2]]), A=A)["R"]
    assert result[0, [0, 2]].tolist() == [2, 6]


def test_a_condition_that_a_fixed_size_makes_false(target):
    spec = "kernel k(A: f64[N, N] dcsr) -> (R: f64[N, N]) { R[i, j] = 5 where N == 2 or A[i, j] }"
    np.testing.assert_array_equal(check(spec, target, options={"sizes": {"N": 3}}, A=A)["R"], 5 * (A != 0))
