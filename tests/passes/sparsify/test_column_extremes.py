"""A maximum down the columns of a matrix that is stored by rows counts their terms, to find those with a gap."""

import tracemalloc

import numpy as np
import scipy.sparse

import sparsec


def test_the_counts_take_no_more_memory_than_the_result():
    columns = np.arange(0, 1 << 20, 64, dtype="i4")
    both = np.r_[columns, columns[::2]]
    A = scipy.sparse.csr_array((np.full(len(both), -1, "f4"), both, [0, len(columns), len(both)]), (2, 1 << 20))
    greatest = sparsec.compile("kernel k(A: f32[M, N] csr) -> (y: f32[N]) { y[j] = max(i: A[i, j]) }", "cpu")
    greatest(A=A[:, :1])
    tracemalloc.start()
    result = greatest(A=A)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_array_equal(result, A.toarray().max(0))
    assert peak < 2.5 * result.nbytes
