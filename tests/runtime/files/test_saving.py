"""What is saved reads back to the last bit, with our readers and with NumPy's and SciPy's."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from sparsec.diagnostics import Error
from sparsec.ir.types import ELEMENT_TYPES
from sparsec.runtime.files import check_format, load, save
from sparsec.tensor import Tensor

EXTENSIONS = [".npy", ".npz", ".mtx", ".tns", ".mtx.gz", ".tns.bz2"]


def random_array(dtype, shape):
    """Random bits, so subnormals and extremes too. The end is empty, so that the entries do not give the shape."""
    random = np.random.default_rng(len(shape))
    array = np.frombuffer(random.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape).copy()
    if dtype.kind == "b":
        array = np.array(array.view(np.uint8) > 100)
    with np.errstate(invalid="ignore"):
        array[array != array] = 1
    if shape:
        array[-1] = 0
    return array


def as_tensor(array):
    return Tensor(np.nonzero(array), array[np.nonzero(array)], array.shape)


def dense(data):
    return data.toarray() if hasattr(data, "toarray") else data


def assert_same(found, expected):
    found, wide = dense(found), {"b": int, "i": int, "c": complex}.get(expected.dtype.kind, float)
    assert found.shape == expected.shape
    assert found.astype(wide).tobytes() == expected.astype(wide).tobytes()


def holds(extension, array):
    if ".mtx" in extension:
        return array.ndim <= 2
    return extension == ".npy" or (array.ndim > 0 and (extension == ".npz" or array.dtype.kind != "c"))


@pytest.mark.parametrize("element", ELEMENT_TYPES, ids=str)
@pytest.mark.parametrize("extension", EXTENSIONS)
def test_round_trip(tmp_path, extension, element):
    path = tmp_path / f"a{extension}"
    for shape in [(), (9,), (5, 4), (3, 2, 4)]:
        array = random_array(element.numpy, shape)
        for value in (array, as_tensor(array)) if shape else (array,):
            if not holds(extension, array):
                with pytest.raises(Error, match="cannot hold"):
                    save(path, value)
                continue
            save(path, value)
            assert_same(load(path), array)
            if extension == ".npy":
                assert_same(np.load(path), array)
            elif extension == ".npz":
                assert_same(scipy.sparse.load_npz(path), array)
            elif ".mtx" in extension:
                assert_same(scipy.io.mmread(path), array.reshape((*shape, 1, 1)[:2]))


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_special_values_empty_tensors_and_scipy_arrays(tmp_path, extension):
    path = tmp_path / f"a{extension}"
    special = np.array([[-0.0, np.inf], [np.nan, 5e-324]])
    for value in (special, special.T, np.zeros((3, 4)), np.zeros((2, 0)), scipy.sparse.csc_array(np.tri(3))):
        save(path, value)
        assert_same(load(path), dense(value))


def test_scipy_reads_a_matrix_without_rows(tmp_path):
    save(tmp_path / "a.mtx", np.zeros((0, 2)))
    assert scipy.io.mmread(tmp_path / "a.mtx").shape == (0, 2)


@pytest.mark.parametrize("extension", [".npz", ".mtx", ".tns"])
def test_a_mask_lists_each_true_entry_once(tmp_path, extension):
    save(tmp_path / f"a{extension}", Tensor([[1, 0, 1], [0, 0, 0]], [True, False, True], (2, 2)))
    assert load(tmp_path / f"a{extension}").coords.tolist() == [[1], [0]]


@pytest.mark.parametrize("extension", [".npz", ".mtx", ".tns"])
def test_a_vast_matrix_stays_sparse_and_in_order(tmp_path, extension):
    tensor = Tensor([[10**12 - 1, 0, 0], [5, 2**31, 2**31]], [1.5, 0, 2], (10**12, 10**12))
    save(tmp_path / f"a{extension}", tensor)
    loaded = load(tmp_path / f"a{extension}")
    assert (loaded.shape, loaded.values.tolist()) == (tensor.shape, [1.5, 0, 2])
    assert loaded.coords.tolist() == tensor.coords.tolist()


def test_a_file_of_many_blocks(tmp_path):
    array = random_array(np.dtype(np.float64), (300, 250))
    save(tmp_path / "a.mtx", as_tensor(array))
    assert_same(load(tmp_path / "a.mtx"), array)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("a.npy", Tensor([], [], (10**9, 10**9)), "of memory"),
        ("a.npy", "text", "must be numbers"),
        ("a.npy", [[1, 2], [3]], "ragged"),
        ("a.mtx", np.array([2**63], np.uint64), "signed 64-bit"),
        ("a.smtx", np.eye(2), "must end in"),
        ("a.npy.gz", np.eye(2), "must end in"),
    ],
)
def test_refusals_leave_nothing(tmp_path, name, value, cause):
    with pytest.raises(Error, match=cause):
        save(tmp_path / name, value)
    assert not list(tmp_path.iterdir())


def test_check_format_names_the_formats_that_would_do():
    with pytest.raises(Error, match=r"rank 3; use \.npy or \.npz or \.tns"):
        check_format("a.MTX", 3)
