"""`Tensor` takes entries as people hold them, and refuses what is not a tensor."""

import ml_dtypes
import numpy as np
import pytest

from sparsec.diagnostics import Error
from sparsec.tensor import Tensor


@pytest.mark.parametrize(
    "coords",
    [
        [[0, 1, 1], [2, 0, 0]],
        (np.array([0, 1, 1], np.int32), np.array([2, 0, 0])),
        np.array([[0, 1, 1], [2, 0, 0]], np.uint8),
        np.array([[0, 1, 1], [2, 0, 0]], ">i4"),
        np.array([[0.0, 1, 1], [2, 0, 0]]),
    ],
)
def test_forms_of_coords(coords):
    tensor = Tensor(coords, [1, 2, 3], np.array([2, 3]))
    assert (tensor.shape, tensor.ndim, tensor.nnz) == ((2, 3), 2, 3)
    assert tensor.coords.dtype in (np.int32, np.int64)
    assert tensor.toarray().tolist() == [[0, 0, 1], [5, 0, 0]]


def test_small_ranks_and_no_entries():
    assert Tensor([2], [7], (3,)).toarray().tolist() == [0, 0, 7]
    assert Tensor([], [1, 2], ()).toarray().tolist() == 3
    assert Tensor([], [], (1, 2)).toarray().tolist() == [[0, 0]]


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, ml_dtypes.bfloat16, np.complex64])
def test_toarray_keeps_the_type(dtype):
    dense = Tensor([[1]], np.ones(1, dtype), (2,)).toarray()
    assert (dense.dtype, dense.tolist()) == (dtype, [0, 1])


@pytest.mark.parametrize(
    ("coords", "values", "shape", "cause"),
    [
        ([[0.5]], [1], (2,), r"coords\[0\]\[0\] is 0.5, which is not a whole number"),
        ([[np.nan]], [1], (2,), "not a whole number"),
        ([[0, 0], [0, -1]], [1, 1], (2, 2), r"coords\[1\]\[1\] is -1, out of range"),
        ([[1, 2]], [1, 1], (2,), "count from 0"),
        ([[1e30]], [1], (2,), "out of range"),
        (np.array([[2**63]], np.uint64), [1], (2,), "out of range"),
        ([[0, 1], [0]], [1, 1], (2, 2), "ragged"),
        ([[0, 0], [0, 1], [1, 1]], [1, 1, 1], (2, 2), "transpose"),
        ([[0]], [1, 2], (2,), "one column an entry"),
        ([[True]], [1], (2,), "must be integers"),
        ([["0"]], [1], (2,), "must be numbers"),
        ([[0]], [None], (2,), "must be numbers"),
        ([[0]], 1, (2,), "one number an entry"),
        ([[0]], [1], 2, "sequence of integers"),
        ([[0]], [1], (2.0,), "sequence of integers"),
        ([], [], (-1,), "between 0 and"),
        ([], [], (1,) * 33, "at most 32"),
    ],
)
def test_refusals(coords, values, shape, cause):
    with pytest.raises(Error, match=cause):
        Tensor(coords, values, shape)
