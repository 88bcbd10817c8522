import os
import re
from pathlib import Path

import numpy as np
import pytest

import sparsec
from sparsec.diagnostics import Error
from sparsec.driver import read_source
from sparsec.frontend import parse
from tests.support import SERIAL, random_csr

SCALE = "kernel scale(v: f64[N]) -> (w: f64[N]) { w[i] = 2 * v[i] }\n"
MAIN = "kernel main(x: f64[N]) -> (y: f64[N]) { y = scale(x) }\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(**files):
        for name, text in files.items():
            path = Path(*name.split("_")).with_suffix(".spec")
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)

    return write


def test_paths_are_relative_to_each_file_and_a_diamond_is_one_file(write):
    write(
        lib_formats="encoding Rows = csr",
        lib_base='import "formats.spec" # "not.spec"\n' + SCALE,
        lib_product='import "base.spec"\nkernel spmv(A: f64[N, N] Rows, v: f64[N]) -> (v) { v[i] = A[i, j] * v[j] }',
        app_main="""import "../lib/product.spec"; import "../lib/base.spec"
                    kernel main(A: f64[N, N] Rows, x: f64[N]) -> (y: f64[N]) { t = scale(x); y = spmv(A, t) }""",
    )
    A, x = random_csr(4, 4, 0.5), np.arange(4.0)
    np.testing.assert_allclose(sparsec.compile("app/main.spec", "cpu", pipeline=SERIAL)(A, x), 2 * A @ x)
    assert len(read_source("app/main.spec").imported()) == 3
    assert parse(read_source("app/main.spec"), "scale").name == "scale"


def test_an_importer_s_encodings_do_not_reach_what_it_imports(write):
    write(
        lib="kernel copy(A: f64[N, N] csr) -> (B: f64[N, N] csr) { B[i, j] = A[i, j] }",
        main='import "lib.spec"\nencoding csr = csc\nkernel k(A: f64[N, N] csr) -> (A) { A = copy(A) }',
    )
    program = parse(read_source("main.spec"))
    assert program.steps[0].target.encoding != program.arguments[0].encoding


def test_the_cache_sees_imports_and_bind_uses_the_text_as_it_was(write):
    product = "kernel f(A: f64[N, N] csr, x: f64[N]) -> (y: f64[N]) { y[i] = %d * A[i, j] * x[j] }"
    text = 'import "lib.spec"\nkernel k(A: f64[N, N] csr, x: f64[N]) -> (y: f64[N]) { y = f(A, x) }'
    kernels = []
    for factor in (2, 3):
        write(lib=product % factor)
        kernels.append(sparsec.compile(text, "cpu", pipeline=SERIAL))
    Path("lib.spec").unlink()
    assert [kernel(np.eye(1), [1])[0] for kernel in kernels] == [2, 3]
    assert kernels[0].variant_for(["A"]) is not None
    assert kernels[0].bind(np.eye(1))([1])[0] == 2


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"main": 'import "scal.spec"\n' + MAIN, "scale": SCALE}, r"main.spec:1:8: .*no such file.*mean scale.spec"),
        ({"main": 'import "lib"\n' + MAIN, "lib_a": ""}, "main.spec:1:8: .*not a regular file"),
        ({"main": 'import "a\0b"\n' + MAIN}, "main.spec:1:8: .*no such file"),
        ({"main": f'import "{"a" * 5000}/b"\n' + MAIN}, "main.spec:1:8: .*no such file"),
        ({"main": 'import "main.spec"\n' + MAIN}, "main.spec:1:8: .*circular: main.spec imports main.spec"),
        (
            {"main": 'import "a.spec"\n' + MAIN, "a": 'import "b.spec"', "b": '\nimport "./a.spec"'},
            "b.spec:2:8: .*circular: a.spec imports b.spec imports a.spec",
        ),
        ({"main": 'import "a.spec"\n' + SCALE, "a": SCALE}, "main.spec:2:8: .*defined twice.*from a.spec:1:8"),
        (
            {"main": 'import "a.spec"\nimport "b.spec"\n' + MAIN, "a": SCALE, "b": SCALE},
            "main.spec:2:8: .*scale is defined twice: at a.spec:1:8 and b.spec:1:8",
        ),
        ({"main": "import a\n" + MAIN}, "main.spec:1:8: .*a path in double quotes"),
        ({"main": 'import "a.spec"', "a": SCALE}, "main.spec:1:16: .*has no kernel"),
        ({"main": 'import "a.spec"\n' + MAIN, "a": "kernel ("}, "a.spec:1:8: "),
        (
            {"main": 'import "a.spec"\n' + MAIN, "a": SCALE.replace("v[i] }", "u[i] }")},
            "a.spec:1:53: error: unknown name u.*called from main.spec:2:41",
        ),
        ({"main": 'import "a.spec"\n' + MAIN, "a": "#" * 1_000_001}, "main.spec:1:8: .*1,000,000 characters in all"),
        (
            {"main": 'import "0.spec"\n' + MAIN} | {str(at): f'import "{at + 1}.spec"' for at in range(70)},
            "63.spec:1:8: .*limit is 64 files",
        ),
    ],
)
def test_a_bad_import_gets_a_caret(write, files, message):
    write(**files)
    with pytest.raises(Error, match=re.compile(f"^{message}", re.S)):
        parse(read_source("main.spec"))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no pipes with names")
def test_a_pipe_is_not_waited_for(write):
    os.mkfifo("pipe.spec")
    write(main='import "pipe.spec"\n' + MAIN)
    with pytest.raises(Error, match="not a regular file"):
        read_source("main.spec")
