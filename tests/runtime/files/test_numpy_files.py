"""Reading .npy and .npz."""

import io
import zipfile

import numpy as np
import pytest
import scipy.sparse

from sparsec.diagnostics import Error
from sparsec.runtime.files import load

DENSE = np.array([[1.0, 0, 2, 0], [0, 0, 3, 4]])
CSR = {"format": "csr", "shape": (2, 2), "indptr": [0, 1, 2], "indices": [0, 1], "data": [1.0, 2.0]}


def npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return file.getvalue()


@pytest.mark.parametrize("array", [DENSE, DENSE.T, DENSE.astype(">i4"), DENSE > 0, np.array(2j), np.empty((0, 3))])
def test_npy(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    loaded = load(tmp_path / "a.npy")
    np.testing.assert_array_equal(loaded, array.astype(array.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize(
    ("array", "cause"),
    [(np.array([{}]), "pickled"), (np.array(["1"]), "must be numbers"), (np.zeros(2, "V2"), "bfloat16")],
)
def test_npy_of_anything_but_numbers(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(Error, match=cause):
        load(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"1 2 3\n", "no valid .npy header"),
        (npy_header((2,)) + bytes(9), "cut short"),
        (npy_header((1,)) + bytes(9), "more data follows"),
        (npy_header((-1,)), "between 0 and"),
        (npy_header((10**8, 10**8)), "of memory"),
    ],
    ids=range(5),
)
def test_damaged_npy(tmp_path, contents, cause):
    (tmp_path / "a.npy").write_bytes(contents)
    with pytest.raises(Error, match=cause):
        load(tmp_path / "a.npy")


@pytest.mark.parametrize("format", ["csr", "csc", "bsr", "coo", "dia"])
def test_npz(tmp_path, format):
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.coo_array(DENSE).asformat(format))
    np.testing.assert_array_equal(load(tmp_path / "a.npz").toarray(), DENSE, strict=True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": "lil"}, "unknown sparse format"),
        ({"format": 3}, "one name"),
        ({"format": "coo"}, "no 'row' array"),
        ({"format": "coo", "coords": [[0, 1]]}, "1 rows for a shape"),
        ({"shape": (2.5, 2)}, "sequence of integers"),
        ({"shape": 2}, "sequence of integers"),
        ({"indptr": [0, 2, 0]}, "never decrease"),
        ({"indices": [0, 2]}, "out of range"),
        ({"data": np.array([{}, {}])}, "pickled"),
    ],
)
def test_damaged_npz(tmp_path, change, cause):
    np.savez(tmp_path / "a.npz", **CSR | change)
    with pytest.raises(Error, match=rf"a\.npz: .*{cause}"):
        load(tmp_path / "a.npz")


def test_npz_that_claims_more_than_memory_holds(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("format.npy", npy_header((10**15,)))
    with pytest.raises(Error, match="of memory"):
        load(tmp_path / "a.npz")
