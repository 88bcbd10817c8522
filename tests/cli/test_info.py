"""`info`."""

from pathlib import Path

import numpy as np
import pytest

BANNER = "%%MatrixMarket matrix coordinate real general\n"


def facts(text):
    return dict(map(str.strip, line.strip().split("  ", 1)) for line in text.splitlines()[1:])


def test_the_machine(sparsec):
    assert [line.split()[0] for line in sparsec("info").out.splitlines()[1:4]] == ["cuda", "cpu", "sim"]


def test_a_matrix(sparsec):
    found = facts(sparsec("info A.mtx").out)
    assert (found["shape"], found["entries"], found["empty rows"]) == ("3 x 3", "3", "1")
    assert found["row length"] == f"min 0, median 1, mean 1.00, max 2, deviation {np.std([1, 0, 2]):.2f}"
    assert found["diagonals"] == "3 in use, from -2 to 1"
    assert found["block fill"].startswith("25% at 2x2, 19% at 4x4")


@pytest.mark.parametrize(
    ("name", "text", "entries"),
    [
        ("empty.mtx", f"{BANNER}4 4 0\n", "0"),
        ("huge.mtx", f"{BANNER}{10**12} {10**12} 2\n5 6 1\n5 6 1\n", "1"),
        ("$cube^^$.tns", "1 2 3 1.5\n2 2 2 1\n", "2"),
    ],
    ids=["empty", "huge", "cube"],
)
def test_odd_files_are_described_and_drawn(sparsec, name, text, entries):
    Path(name).write_text(text)
    assert facts(sparsec("info --plot p.png", name).out)["entries"] == entries
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_dense_files(sparsec):
    np.save("scalar.npy", 2.5)
    assert facts(sparsec("info x.npy").out)["nonzeros"] == "3"
    assert facts(sparsec("info scalar.npy").out)["shape"] == "scalar"
    assert "no rows to draw" in sparsec("info scalar.npy --plot p.png", status=1).err
    assert "must end in .png" in sparsec("info x.npy --plot p.txt", status=1).err
