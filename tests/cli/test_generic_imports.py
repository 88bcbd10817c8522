"""Generic types and imports on the command line."""

from pathlib import Path

import numpy as np
import pytest

from sparsec.manifest.comment import from_ptx
from tests.support import SERIAL, without_checksum

LIBRARY = '# é " */ \\\nkernel last<T>(A: T[M, K], x: T[K]) -> (y: T[K]) { y[j] = A[M - 1, j] * x[j] }'
MAIN = 'import "lib/a b.spec"\nkernel apply<T>(A: T[N, N], x: T[N]) -> (x) { x = last(A, x) }'


@pytest.fixture(autouse=True)
def files(sparsec):
    Path("lib").mkdir()
    Path("lib/a b.spec").write_text(LIBRARY, encoding="utf-8")
    Path("main.spec").write_text(MAIN)
    np.save("x32.npy", np.array([3, 2, 1], np.float32))


@pytest.mark.parametrize(
    ("words", "dtype"),
    [("A=A.mtx x=x32.npy", "f4"), ("--const A=A.mtx x=@ones", "f8"), ("A=A.mtx x=x.npy --type T=f32", "f4")],
)
def test_types_come_from_the_files(sparsec, words, dtype):
    sparsec(f"run main.spec {words} --target cpu --check -o y.npy --pass-pipeline", SERIAL)
    assert np.load("y.npy").dtype == dtype


def test_what_gives_no_type_is_refused(sparsec):
    assert "--type T=f64" in sparsec("compile main.spec", status=1).err
    assert "nothing gives the type T" in sparsec("run main.spec A=@random x=@ones --size N=3", status=1).err
    assert "T must be one of" in sparsec("opt main.spec --type T=real", status=2).err
    assert "apply has no type U" in sparsec("opt main.spec --type T=f32,U=f32", status=1).err
    assert "one of the inputs" in sparsec("compile main.spec --type T=f32 -o 'lib/a b.spec'", status=1).err


def test_a_ptx_file_holds_its_imports_and_types(sparsec):
    sparsec("compile", str(Path("main.spec").resolve()), "--type", "T=f32", "-o", "k.ptx", "--pass-pipeline", SERIAL)
    ptx = Path("k.ptx").read_text()
    origin = from_ptx(ptx, "k.ptx").origin
    assert (origin.types, origin.imports["lib/a b.spec"].text) == ({"T": "f32"}, LIBRARY)
    assert ptx.isascii()
    assert str(Path.cwd()) not in ptx

    Path("lib/a b.spec").write_text(LIBRARY.replace("* x", "* 5 * x"), encoding="utf-8")
    for target in ("cpu", "sim"):
        sparsec(f"run k.ptx A=A.mtx x=x.npy --target {target} --check -o y.npy")
        assert np.load("y.npy").tolist() == [9, 0, 4]
    assert "--type cannot change" in sparsec("run k.ptx A=A.mtx x=x.npy --type T=f64", status=1).err

    Path("bare.ptx").write_text(without_checksum(ptx).replace('"imports": {"lib/a b.spec": 0}', '"imports": {}'))
    assert "did not come with this spec" in sparsec("run bare.ptx A=A.mtx x=x.npy --target cpu", status=1).err
    Path("loop.ptx").write_text(without_checksum(ptx).replace('"imports": {}', '"imports": {"itself": 0}'))
    assert "files that come earlier" in sparsec("run loop.ptx A=A.mtx x=x.npy --target cpu", status=1).err
