"""Results are made without SciPy's constructors, and must be just what those would make."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec.api import sparse_results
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


@pytest.mark.parametrize("encoding", ["dcsc", "bsr(7, 7)", "dia"])
def test_a_large_result_in_an_encoding_that_scipy_lacks_is_listed_by_a_kernel(encoding, monkeypatch):
    monkeypatch.delattr(sparse_results, "unpack")
    matrix = random_csr(200, 410, density=0.9)
    result = converted(encoding, matrix)
    assert result.format == ("dia" if encoding == "dia" else "csr") and result.tocsr().nnz == matrix.nnz
    np.testing.assert_array_equal(result.toarray(), matrix.toarray())


def test_so_is_a_large_tensor(monkeypatch):
    monkeypatch.delattr(sparse_results, "unpack")
    array = random_csr(200, 410, density=0.9).toarray().reshape(20, 10, 410)
    spec = "kernel k(X: f64[L, M, N]) -> (Y: f64[L, M, N] csf) { Y[i, j, k] = X[i, j, k] }"
    result = sparsec.compile(spec, "cpu")(X=array)
    np.testing.assert_array_equal(result.coords, np.array(array.nonzero(), np.int32), strict=True)
    np.testing.assert_array_equal(result.values, array[array != 0])


@pytest.mark.parametrize(("shape", "values"), [((4, 6), [0, np.nan, 0, 2]), ((6, 4), [1, 0, 3, 0]), ((4, 4), [0] * 4)])
def test_a_diagonal_of_zeros_is_left_out(shape, values):
    rows, columns = np.array([[3, 1, 0, 0], [0, 1, 2, 3]])
    matrix = scipy.sparse.coo_array((np.array(values, float), (rows, columns)), shape)
    result = converted("dia", matrix, "dia")
    np.testing.assert_array_equal(result.offsets, (columns - rows)[matrix.data != 0])
    np.testing.assert_array_equal(result.toarray(), matrix.toarray())
