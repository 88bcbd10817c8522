"""Results are made without SciPy's constructors, and must be just what those would make."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import sparsec
from tests.support import random_csr


def converted(encoding, matrix, given="csr"):
    spec = f"kernel convert(A: f64[M, N] {given}) -> (B: f64[M, N] {encoding}) {{ B[i, j] = A[i, j] }}"
    return sparsec.compile(spec, "cpu")(A=matrix)


@pytest.mark.parametrize(("encoding", "format"), [("csr", "csr"), ("csc", "csc"), ("coo", "coo"), ("bsr(2, 3)", "bsr")])
def test_a_result_is_what_the_constructor_makes(encoding, format):
    matrix = random_csr(8, 9)
    result, wanted = converted(encoding, matrix), matrix.tobsr((2, 3)) if format == "bsr" else matrix.asformat(format)
    wanted.sum_duplicates()
    assert type(result) is type(wanted) and vars(result).keys() == vars(wanted).keys()
    for name, value in vars(wanted).items():
        np.testing.assert_array_equal(getattr(result, name), value, strict=True)
    assert not (pickle.loads(pickle.dumps(result)) @ result.T != matrix @ matrix.T).nnz


def test_results_share_no_attributes():
    first, second = (converted("csr", random_csr(size, 9)) for size in (4, 5))
    first.has_sorted_indices = False
    assert (first.shape, second.shape, second.has_sorted_indices) == ((4, 9), (5, 9), True)


def test_indices_are_as_wide_as_the_sizes_need():
    matrix = scipy.sparse.csr_array(([2.0], [5], [0, 0, 1]), (2, 2**33))
    result = converted("csr", matrix)
    result.check_format()
    assert result.indices.dtype == result.indptr.dtype == np.int64 and result[1, 5] == 2
