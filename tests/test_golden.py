"""What the compiler generates, pinned, to show what a change does. `pytest --update-golden` refreshes it.

A few small kernels are kept as text. Every sample's code under the default pipeline is kept as a hash.
"""

import hashlib
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from sparsec.codegen import code, host, toolchain
from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source, read_source
from sparsec.ir.printer import format_program
from sparsec.manifest.schema import MANIFEST
from tests.manifest.members import without_derived
from tests.support import SAMPLES, random_csr

SPECS = {
    "spmv": "kernel spmv(A: f32[M, K] csr, x: f32[K]) -> (y: f32[M]) { y[i] = A[i, j] * x[j] }",
    "add": "kernel add(A: f32[M, N] csr, B: f32[M, N] csr) -> (C: f32[M, N] csr) { C[i, j] = A[i, j] + B[i, j] }",
    "layer": """kernel layer(A: f32[M, K] csr, B: f32[K, 32], bias: f32[32]) -> (C: f32[M, 32]) {
      T[i, n] = A[i, k] * B[k, n]
      C[i, n] = relu(T[i, n] + bias[n])
    }""",
}
BY_ROWS = "fuse{optional},sparsification,sparse-gpu-codegen{balance=rows},sparse-vectorization{optional}"

AVX2 = toolchain.Machine("x86_64-unknown-linux-gnu", "haswell", "+sse,+avx,+avx2,+f16c")
HASHES = Path(__file__).with_name("golden") / "hashes.txt"
TARGETS = {"host": Options("cpu"), "sm_80": Options(chip="sm_80"), "sm_90": Options(chip="sm_90")}
OTHER_ENCODINGS = {
    "spmv": ["csc", "coo", "dcsr", "bsr(3,3)", "ell", "sell(8)", "dia"],
    "spmm": ["csc", "coo", "dcsr", "bsr(4,4)", "sell(8)"],
    "sddmm": ["coo"],
    "spgemm": ["csc"],
    "mttkrp": ["coo"],
}
"""These take the place of the encoding of a sample's first argument."""


@pytest.fixture(autouse=True)
def same_host_everywhere(monkeypatch):
    for module in code, host, toolchain:
        monkeypatch.setattr(module, "host_machine", lambda: AVX2)


def compiled(name, pipeline, complete, target="cuda"):
    return compile_source(Source(f"{name}.spec", SPECS[name]), Options(target, pipeline=pipeline), complete=complete)


@pytest.mark.parametrize("name", SPECS)
def test_loops(name, golden):
    golden(f"ir/{name}.txt", format_program(compiled(name, "fuse{optional},sparsification", complete=False).lowered))


@pytest.mark.parametrize("name", ["spmv", "layer"])
def test_threads(name, golden):
    golden(f"ir/{name}_threads.txt", format_program(compiled(name, BY_ROWS, complete=True).lowered))


@pytest.mark.parametrize("name", SPECS)
def test_tasks_and_vectors(name, golden):
    golden(f"ir/{name}_cpu.txt", format_program(compiled(name, None, complete=True, target="cpu").lowered))


def test_ptx(golden):
    golden("ptx/layer.ptx", compiled("layer", BY_ROWS, complete=True).assembly)


def renumbered(text, name):
    """The text, with a number for each match of the pattern `name`, in the order in which they first appear."""
    numbers = {}
    return re.sub(name, lambda found: f"#{numbers.setdefault(found[0], len(numbers))}", text)


def digest(spec, options, imports=None):
    """Of the steps and the LLVM IR before it is optimised. No name that the compiler made up counts."""
    compilation = compile_source(Source("sample.spec", spec, imports), options)
    written = json.loads(json.dumps(MANIFEST.write(compilation.manifest)["steps"]), object_hook=without_derived)
    steps = renumbered(json.dumps(written), r"[A-Za-z_][\w.]*\.\d+\b")
    functions = re.split("(?m)^(?=define )", compilation.code.unoptimized)
    local_names = r"(?m)(?<=%)[\w.]+|^[\w.]+(?=:)"
    text = "\n".join([steps, *(renumbered(each, local_names) for each in functions)])
    return hashlib.sha256(re.sub(r"\b\w+_(?=k\d+\b)", "", text).encode()).hexdigest()[:16]


def test_a_digest_follows_the_code_and_not_its_names():
    spec = "kernel k(A: f32[M, K] csr, x: f32[K]) -> (y: f32[M]) { y[i] = A[i, j] * x[j] * 2 }"
    renamed = spec.replace("kernel k", "kernel other").replace("j]", "column]")
    first, same, other = (digest(each, TARGETS["host"]) for each in (spec, renamed, spec.replace("* 2", "* 3")))
    assert first == same != other


@pytest.mark.filterwarnings("ignore:.* changed nothing")
def test_optional_changes_no_hash():
    """Two columns are too few to gain from a specialised pattern, so `when` does change it."""
    spec = "kernel k(W: f32[M, K] csr, X: f32[K, 2]) -> (Y: f32[M, 2]) { Y[i, n] = W[i, k] * X[k, n] }"
    options = replace(TARGETS["host"], const={"W": random_csr(64, 64, 0.1, dtype="f4")})
    quiet = compile_source(Source("sample.spec", spec), options).origin.pipeline
    loud = quiet.replace("optional=true", "optional=false")
    assert "optional=false" not in quiet
    faster, always = (
        {digest(spec, replace(options, pipeline=each.replace("when=faster", when))) for each in (quiet, loud)}
        for when in ("when=faster", "")
    )
    assert faster == {digest(spec, options)}
    assert len(always) == 1 and always != faster


@pytest.mark.slow
@pytest.mark.parametrize("sample", sorted(path.stem for path in SAMPLES.glob("*.spec")))
def test_hashes(sample, request):
    source = read_source(SAMPLES / f"{sample}.spec")
    text = source.text
    specs = {"as-written": text} | {
        encoding: re.sub(r"(?<=\] )cs[rf]\b", encoding, text, count=1) for encoding in OTHER_ENCODINGS.get(sample, ())
    }
    found = [
        f"{sample} {encoding} {target} {digest(spec, options, source.imports)}"
        for encoding, spec in specs.items()
        for target, options in TARGETS.items()
    ]
    if request.config.getoption("--update-golden"):
        others = [line for line in HASHES.read_text().splitlines() if line.split()[0] != sample]
        HASHES.write_text("".join(f"{line}\n" for line in sorted(others + found)))
    pinned = [line for line in HASHES.read_text().splitlines() if line.split()[0] == sample]
    assert sorted(found) == pinned, "if the change is meant, run pytest --update-golden, without -n"
