"""Other programs' files, from the folder that SPARSEC_TEST_DATA names."""

import csv
import gzip
import os
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from sparsec.diagnostics import Error
from sparsec.runtime.files import load
from sparsec.tensor import Tensor

if "SPARSEC_TEST_DATA" not in os.environ:
    pytest.skip("SPARSEC_TEST_DATA is not set", allow_module_level=True)

DATA = Path(os.environ["SPARSEC_TEST_DATA"])
with (DATA / "formats/as-typed/EXPECTED.tsv").open() as table:
    AS_TYPED = dict(list(csv.reader(table, delimiter="\t"))[1:])


def files(*patterns):
    paths = sorted(path for pattern in patterns for path in DATA.glob(pattern))
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def lines_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return [line.replace(",", " ").split() for line in file if line.strip() and not line.startswith("#")]


def dense(data):
    return data.toarray() if isinstance(data, Tensor) else data


@files("formats/valid/*/*.mtx*", "real/[lpy]*.mtx.gz", "real/bcsstk13.mtx.gz")
@pytest.mark.filterwarnings("ignore::sparsec.diagnostics.SparsecWarning")
def test_matrix_market_as_scipy_reads_it(path):
    found, expected = load(path), scipy.io.mmread(path)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if isinstance(found, Tensor):
        assert (scipy.sparse.coo_array((found.values, tuple(found.coords)), found.shape) != expected).nnz == 0
    else:
        np.testing.assert_array_equal(found, expected)


@files("formats/valid/*/*.tns")
def test_frostt(path):
    lines, tensor = lines_of(path), load(path)
    extended = len(lines[0]) == 2
    entries = np.array(lines[2:] if extended else lines, float).T
    assert tensor.shape == tuple(map(int, lines[1] if extended else entries[:-1].max(axis=1)))
    np.testing.assert_array_equal(np.vstack([tensor.coords + 1, tensor.values]), entries)


@files("formats/valid/*/*.smtx", "real/*ffn1.smtx.gz")
def test_dlmc(path):
    sizes, offsets, columns, *_ = (np.array(line, int) for line in [*lines_of(path), []])
    expected = scipy.sparse.csr_array((np.ones(sizes[2]), columns, offsets), sizes[:2])
    np.testing.assert_array_equal(load(path).toarray(), expected.toarray())


@files("formats/invalid/*/*")
def test_invalid(path):
    with pytest.raises(Error, match=rf"{path.name}:\d+: "):
        load(path)


@pytest.mark.parametrize(("name", "expected"), AS_TYPED.items())
def test_as_typed(name, expected):
    path = DATA / "formats/as-typed" / name
    if expected.startswith("error"):
        # Made dense, as a shape too large for csr is no fault of the file's.
        with pytest.raises(Error, match="decimal comma" if "decimal comma" in expected else None):
            dense(load(path))
    elif expected.startswith("as scipy"):
        matrix = scipy.sparse.load_npz(path)
        matrix.data = matrix.data.astype(np.float64)
        np.testing.assert_array_equal(dense(load(path)), matrix.toarray())
    else:
        try:
            found = dense(load(path))
        except Error:
            assert expected.endswith("or error")
            return
        rows = [row.split(",") for row in expected.removesuffix(" or error").strip("[]").split("], [") if row]
        np.testing.assert_equal(found.tolist(), np.array(rows, float).tolist())
