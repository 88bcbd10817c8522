"""Code for other hosts than this one: their vector widths run here, and their back ends take it."""

import platform
import re

import numpy as np
import pytest

from sparsec.codegen import code, host, toolchain
from sparsec.codegen.toolchain import Machine
from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source
from sparsec.targets.host import host_target
from tests.support import SAMPLES, check, random_csr

SPEC = """
kernel k(A: f32[N, N] csr, S: f64[N, N] sell(8), D: f32[N, N] dia, B: f32[N, K], x: f32[N])
    -> (G: f32[K, K], T: f32[K, N], C: f32[N, K], E: f32[N, N] csr, u: f32[N], v: f64[N], w: f32[N]) {
  G[m, n] = B[i, m] * B[i, n]
  T[n, i] = B[i, n]
  C[i, n] = A[i, j] * B[j, n]
  E[i, j] = B[i, n] * B[j, n] where A[i, j]
  u[i] = min(j: A[i, j] + x[j] where A[i, j])
  v[i] = S[i, j] * x[j]
  w[i] = D[i, j] * x[j]
}"""
PIPELINE = "sparsification,tile,sparse-cpu-codegen,sparse-vectorization,promote,tensorize"
SSE2 = Machine("x86_64-unknown-linux-gnu", "x86-64", "+sse,+sse2")
NEON = Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")


@pytest.fixture
def compile_for(monkeypatch, tmp_path):
    monkeypatch.setenv("SPARSEC_CACHE_DIR", str(tmp_path))
    return lambda machine: [
        monkeypatch.setattr(each, "host_machine", lambda: machine) for each in (code, host, toolchain)
    ]


def check_spec():
    random, matrix = np.random.default_rng(0), random_csr(77, 77, 0.2, dtype=np.float32)
    for width in 3, 29, 251:
        dense = {"B": random.random((77, width), np.float32), "x": random.random(77, np.float32)}
        check(SPEC, "cpu", PIPELINE, A=matrix, S=matrix, D=matrix, **dense)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the code would not run here")
def test_plain_sse2(compile_for):
    compile_for(SSE2)
    check_spec()


def test_vectors_of_64_bytes(compile_for, monkeypatch):
    monkeypatch.setattr(code, "host_target", lambda *_: host_target("znver4", {"avx512f"}))
    check_spec()


def test_neon(compile_for):
    compile_for(NEON)
    assert ".4s" in compile_source(Source("test.spec", SPEC), Options("cpu")).assembly


@pytest.mark.parametrize(
    ("cpu", "sample", "register"),
    [("znver4", "spmm", "%zmm"), ("cascadelake", "sddmm", "%ymm")],
)
def test_avx512_is_as_wide_as_pays_and_spills_nothing(compile_for, cpu, sample, register):
    compile_for(Machine("x86_64-unknown-linux-gnu", cpu, "+sse,+avx,+fma,+avx512f,+f16c"))
    product = "kernel k(A: f32[M, K], B: f32[K, N]) -> (C: f32[M, N]) { C[i, j] = A[i, k] * B[k, j] }"
    for spec, wanted in ((SAMPLES / f"{sample}.spec").read_text(), register), (product, "%zmm"):
        blocks = re.split(r"^\.LBB", compile_source(Source("test.spec", spec), Options("cpu")).assembly, flags=re.M)
        busiest = max(blocks, key=lambda block: block.count("vfmadd"))
        assert max(re.findall("%[xyz]mm", busiest)) == wanted
        assert not re.search(r"\(%rsp\).*mm|mm.*\(%rsp\)", busiest)
