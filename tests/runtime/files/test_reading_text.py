"""Reading .mtx, .tns and .smtx, through the quick parser, the careful one, and blocks that end anywhere."""

import bz2
import gzip
import io
import sys

import numpy as np
import pytest

from sparsec import progress
from sparsec.diagnostics import Error, SparsecWarning
from sparsec.runtime.files import load, read, text
from sparsec.tensor import Tensor

REAL = "%%MatrixMarket matrix coordinate real general\n"
INTEGER = REAL.replace("real", "integer")
SYMMETRIC = REAL.replace("general", "symmetric")
SKEW = REAL.replace("general", "skew-symmetric")
ARRAY = REAL.replace("coordinate", "array")


@pytest.fixture(autouse=True, params=["careful", "quick", "tiny blocks"])
def parser(request, monkeypatch):
    if request.param != "careful":
        monkeypatch.setattr(text, "QUICK_FROM_CHARACTERS", 0)
    if request.param == "tiny blocks":
        monkeypatch.setattr(text, "BLOCK_CHARACTERS", 3)


@pytest.fixture
def file(tmp_path):
    def write(name, contents):
        (tmp_path / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return tmp_path / name

    return write


def dense(data):
    return (data.toarray() if isinstance(data, Tensor) else data).tolist()


@pytest.mark.parametrize(
    ("name", "contents", "expected"),
    [
        ("a.mtx", REAL + "2 3 2\n1 3 4.5\n2 1 -1e1\n", [[0, 0, 4.5], [-10, 0, 0]]),
        ("my matrix.MTX", "\ufeff" + REAL.upper() + "% Größe\r\n1\t2\t1\r\n 1\t2\t+.5 ", [[0, 0.5]]),
        ("a.mtx", (REAL + "% Gr\xf6\xdfe\n1 1 1\n1 1 7\n").encode("latin-1"), [[7]]),
        ("a.mtx", (REAL + "1 1 1\n1 1 7\n").replace("\n", "\r"), [[7]]),
        ("a.mtx", REAL + "1 2 2\n\n1.0 2e0 2.5d-1 % why\n% more\n1 2 1.\n\n", [[0, 1.25]]),
        ("a.mtx", REAL + "1 2 2\n1 1 -Infinity\n1 2 1e-999\n", [[-np.inf, 0]]),
        ("a.mtx", SYMMETRIC + "3 3 3\n1 1 1\n2 1 2\n2 3 3\n", [[1, 2, 0], [2, 0, 3], [0, 3, 0]]),
        ("a.mtx", SYMMETRIC + "3 3 3\n2 1 1\n2 1 2\n2 3 4\n", [[0, 3, 0], [3, 0, 4], [0, 4, 0]]),
        ("a.mtx", SKEW + "2 2 2\n2 1 3\n1 1 0\n", [[0, -3], [3, 0]]),
        ("a.mtx", "%%MatrixMarket matrix coordinate complex hermitian\n2 2 1\n2 1 3 4\n", [[0, 3 - 4j], [3 + 4j, 0]]),
        ("a.mtx", SYMMETRIC.replace("real", "pattern") + "2 2 2\n2 1\n2 2\n", [[0, 1], [1, 1]]),
        ("a.mtx", INTEGER + "1 2 2\n1 1 9007199254740993\n1 2 3e2\n", [[2**53 + 1, 300]]),
        ("a.mtx", ARRAY + "2 3\n1\n2\n3\n4\n5\n6\n", [[1, 3, 5], [2, 4, 6]]),
        ("a.mtx", ARRAY.replace("general", "symmetric") + "2 2\n1\n2\n3\n", [[1, 2], [2, 3]]),
        ("a.mtx", ARRAY.replace("general", "skew-symmetric") + "3 3\n1\n2\n3\n", [[0, -1, -2], [1, 0, -3], [2, 3, 0]]),
        ("a.mtx", "%%MatrixMarket vector coordinate real general\n3 1\n2 8\n", [0, 8, 0]),
        ("a.mtx", "%%MatrixMarket vector array complex general\n1\n1 inf\n", [complex(1, np.inf)]),
        ("a.Mtx.GZ", gzip.compress((REAL + "1 1 1\n1 1 7\n").encode()), [[7]]),
        ("a.tns.bz2", bz2.compress(b"1 2 7\n"), [[0, 7]]),
        ("a.tns", "# note\n1 1 2 3\n\n# more\n2 1 1 4.5\n", [[[0, 3]], [[4.5, 0]]]),
        ("a.tns", "2 5\n3 6\n1 7\n", [7, 5, 6]),
        ("a.tns", "2 5\n3 6\n", [0, 5, 6]),
        ("a.tns", "1 1\n3\n2 9\n", [0, 9, 0]),
        ("a.tns", "2 1\n# sizes\n2 2\n1 1 9\n", [[9, 0], [0, 0]]),
        ("a.tns", "2 0\n1 2\n", [[0, 0]]),
        ("a.tns", "1 9007199254740993\n2 -1\n", [2**53 + 1, -1]),
        ("a.smtx", "2, 12, 2\r\n0 0 2 \r\n\r\n11 10", [[0] * 12, [0] * 10 + [1, 1]]),
        ("a.smtx", "1, 2, 0\n0 0\n\n", [[0, 0]]),
    ],
)
def test_reads(file, name, contents, expected):
    assert dense(load(file(name, contents))) == expected


@pytest.mark.parametrize(
    ("name", "contents", "line", "cause"),
    [
        *(
            ("a.mtx", REAL + f"2 2 2\n1 1 1\n\n2 2 {token}\n", 5, cause)
            for token, cause in [
                ("3,25", "decimal comma"),
                ("1e999", "too large for f64"),
                ("1e" + "9" * 30, "too large for f64"),
                ("2.5-101", "lacks the E"),
                ("\u22124", "not ASCII"),
                ("4 5", "expected 3 numbers"),
                ("", "expected 3 numbers"),
                *(
                    (bad, "not a number")
                    for bad in ("50%", "1.#INF", "1_000", "0x10", "2e", "1.2.3", "--1", ".", "1+2")
                ),
            ]
        ),
        ("a.mtx", "2 2 0\n", 1, "expected a banner"),
        ("a.mtx", REAL.replace("coordinate", "cordinate"), 1, "did you mean coordinate"),
        ("a.mtx", REAL.encode("utf-16"), 1, "UTF-16"),
        ("a.mtx", REAL + "2 2\n", 2, "number of entries"),
        ("a.mtx", REAL + "2 2 1\n0 1 1\n", 3, "counts from 1"),
        ("a.mtx", REAL + "2 2 1\n1 3 1\n", 3, "largest allowed is 2"),
        ("a.mtx", REAL + "2 2 1\n1.5 1 1\n", 3, "not a whole number"),
        ("a.mtx", REAL + "2 2 1\n1 1 1\n% more\n2 2 2\n", 5, "one entry too many"),
        ("a.mtx", REAL + "2 2 2\n1 1 1\n", 3, "after 1 of the 2 entries"),
        ("a.mtx", REAL + f"2 2 {10**15}\n", 2, "of memory"),
        ("a.mtx", ARRAY + f"{10**8} {10**8}\n", 2, "of memory"),
        ("a.mtx", INTEGER + "1 1 1\n1 1 0.5\n", 3, "not a whole number"),
        ("a.mtx", INTEGER + f"1 1 1\n1 1 {2**63}\n", 3, "does not fit in 64 bits"),
        ("a.mtx", INTEGER + "1 1 1\n1 1 1.2345678e18\n", 3, "plain digits"),
        ("a.mtx", SYMMETRIC + "2 3 0\n", 2, "must be square"),
        ("a.mtx", SYMMETRIC + "2 2 3\n2 1 1\n% more\n1 2 1\n1 1 1\n", 5, "both (2, 1) and (1, 2)"),
        ("a.mtx", SKEW + "2 2 1\n2 2 4\n", 3, "zeros on its diagonal"),
        ("a.mtx", SKEW.replace("real", "integer") + f"2 2 1\n2 1 {-(2**63)}\n", 3, "64 bits"),
        ("a.tns", "# note\n1 1 1\n1 1 1 1\n", 3, "expected 3 numbers"),
        ("a.tns", "# note\n1,1,1\n", 2, "spaces between"),
        ("a.tns", "1 1 1\n0 1 1\n", 2, "counts from 1"),
        ("a.tns", "2 1\n2 2\n3 1 1\n", 3, "largest allowed is 2"),
        ("a.tns", "2 2\n2 2\n1 1 1\n", 3, "after 1 of the 2"),
        ("a.tns", "1 " * 40, 1, "at most 32 dimensions"),
        ("a.smtx", "2, 2, 2\n0 3 2\n0 1\n", 2, "never decrease"),
        ("a.smtx", "2, 2, 2\n0 2\n0 1\n", 2, "but there are 2"),
        ("a.smtx", "2, 2, 2\n0 1 2\n0 2\n", 3, "largest allowed is 1"),
        ("a.smtx", "2, 2, 2\n0 1 2\n0 1 1\n", 3, "there are more"),
        ("a.smtx", "2, 2, 2\n0 1 2\n0 1\n0.5 0.5\n", 4, "end of the file"),
        ("a.smtx", f"{10**15}, 2, 0\n", 1, "of memory"),
    ],
)
def test_error_names_file_line_and_cause(file, name, contents, line, cause):
    path = file(name, contents)
    with pytest.raises(Error) as caught:
        read(path)
    assert str(caught.value).startswith(f"{path}:{line}: ")
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("a.mtx", "", "empty"),
        ("a.tns", "# only this\n", "no entries"),
        ("a.csv", "1,2\n", "unknown kind of file"),
        ("a.mtx.gz", gzip.compress(REAL.encode() + b"1 1 0\n")[:-6], "cut short"),
        ("a.mtx.bz2", REAL, "misnamed"),
        ("a.tns.gz", gzip.compress(b"1" * (3 << 20)), "line is longer"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refuses_whole_file(file, name, contents, cause):
    with pytest.raises(Error, match=f"{name}.*{cause}"):
        read(file(name, contents))


def test_keeps_order_zeros_and_duplicates(file):
    tensor = load(file("a.mtx", REAL + "2 2 3\n2 2 -0.0\n1 1 5\n1 1 6\n"))
    assert tensor.coords.tolist() == [[1, 0, 0], [1, 0, 0]]
    assert tensor.values.tobytes() == np.array([-0.0, 5, 6]).tobytes()


def test_a_vast_matrix_with_few_entries_loads(file):
    tensor = load(file("a.mtx", REAL + f"{10**9} {2**62} 2\n1 1 1\n{10**9} {2**62 - 1} 2\n"))
    assert tensor.shape == (10**9, 2**62)
    assert tensor.coords.tolist() == [[0, 10**9 - 1], [0, 2**62 - 2]]


def test_only_a_plain_tns_has_an_open_shape(file):
    assert read(file("a.tns", "1 1 1\n")).open_shape
    assert not read(file("a.tns", "2 1\n1 1\n1 1 1\n")).open_shape
    assert not read(file("a.mtx", REAL + "1 1 0\n")).open_shape


def test_a_diagonal_beside_a_skew_part_is_kept_with_a_warning(file):
    with pytest.warns(SparsecWarning, match=r"a\.mtx:4: .*diagonal"):
        assert dense(load(file("a.mtx", SKEW + "2 2 2\n2 1 3\n2 2 4\n"))) == [[0, -3], [3, 4]]


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_only(file, monkeypatch, terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    load(file("a.tns", "1 1 1\n"))
    assert "reading" in stderr.getvalue() if terminal else stderr.getvalue() == ""
