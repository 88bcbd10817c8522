"""`sparse-cpu-codegen`: every way of sharing work gives the right result, and the work is really shared."""

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source
from sparsec.ir.loop import Kernel
from sparsec.ir.node import find
from sparsec.ir.scalar import evaluate
from sparsec.passes.cpu import long_rows, partials, partitions, scheduler
from tests.support import SAMPLES, check, csr_with_lengths

SPMV = "kernel spmv(A: f64[M, K] {}, x: f64[K]) -> (y: f64[M]) {{ y[i] = A[i, j] * x[j] }}"
LENGTHS = [0, 0, 90, 3, 0, 1, 17, 8, 0, 64, 5, 5, 33, 2, 0, 7, 1, 1, 100, 0, 0]
RNG = np.random.default_rng(0)


@pytest.fixture
def eager(monkeypatch, tmp_path):
    """Have small operands shared as large ones are."""
    monkeypatch.setenv("SPARSEC_CACHE_DIR", str(tmp_path))
    for module in (partitions, partials, long_rows, scheduler):
        monkeypatch.setattr(module, "WORTH_A_TASK", 1)
    monkeypatch.setattr(partials, "_WORK_A_COPIED_ELEMENT", 0)
    monkeypatch.setattr(long_rows, "_SHORTEST_CHUNK", 2)


def pipeline(options="num-threads=7"):
    return f"sparsification,sparse-cpu-codegen{{{options}}},sparse-vectorization{{optional}}"


def scheduled(spec, passes="sparsification,sparse-cpu-codegen", target="cpu"):
    return compile_source(Source("test.spec", spec), Options(target, pipeline=passes), complete=False)


def check_spmv(kernel, matrices):
    for matrix in matrices:
        x = RNG.random(matrix.shape[1])
        np.testing.assert_allclose(kernel(A=matrix, x=x), matrix @ x, rtol=1e-12)


@pytest.mark.parametrize("options", ["num-threads=1", "num-threads=7 balance=rows", "num-threads=40 balance=nonzeros"])
@pytest.mark.parametrize("encoding", ["csr", "csc"])
def test_options(eager, encoding, options):
    kernel = sparsec.compile(SPMV.format(encoding), "cpu", pipeline=pipeline(options))
    shapes = [LENGTHS, [100], [0, 0, 0], [1], *(RNG.integers(0, 30, 9) for _ in range(20))]
    check_spmv(kernel, [*(csr_with_lengths(each, 100) for each in shapes), scipy.sparse.csr_array((0, 5))])


@pytest.mark.parametrize("encoding", ["coo", "dcsr", "dcsc", "bsr(3, 2)", "sell(4)", "ell", "dia", "dense", "colmajor"])
def test_encodings(eager, encoding):
    kernel = sparsec.compile(SPMV.format(encoding), "cpu", pipeline=pipeline())
    check_spmv(kernel, [csr_with_lengths(lengths, 101) for lengths in (LENGTHS, LENGTHS * 9, [0], [101])])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("result", "statement"),
    [
        ("f64", "y = A[i, j] * A[i, j]"),
        ("f64", "y = max(i: sum(j: A[i, j] * x[j])) - min(j: x[j])"),
        ("f64[K]", "y[j] = x[j] / sum(k: x[k])"),
        ("f64[M]", "y[i] = max(j: -A[i, j])"),
        ("f64[M]", "y[i] = min(j: A[i, j] + x[j] where A[i, j])"),
        ("f64[K]", "y[j] = min(i: A[i, j] where A[i, j])"),
        ("bool[K]", "y[j] = any(i: A[i, j] > 1.8)"),
        ("f64[M, N]", "y[i, n] = relu(sum(j: A[i, j] * B[j, n]) - 9)"),
        ("f64[M, K] csr", "y[i, j] = exp(A[i, j] * x[j]) where A[i, j]"),
        ("f64[M, K] csr", "y[i, j] = A[i, j] + Z[i, j]"),
        ("f64[M, K] csc", "y[i, j] = A[i, j] - Z[i, j]"),
        ("f64[M]", "y[i] = sum(j: abs(A[i, j] - Z[i, j]))"),
        ("f64[N, K]", "y[n, j] = B[j, n] + x[j]"),
        ("f64[M, N]", "y[i, n] = D[i, j] * B[j, n]"),
        ("f64[M, K]", "y[i, j] = D[i, j] * x[j]"),
    ],
)
def test_statements(eager, result, statement):
    operands = "A: f64[M, K] csr, Z: f64[M, K] csr, x: f64[K], B: f64[K, N], D: f64[M, K]"
    spec = f"kernel k({operands}) -> (y: {result}) {{ {statement} }}"
    for lengths in (LENGTHS, [290, 3]):
        sparse = {"A": csr_with_lengths(lengths, 300), "Z": csr_with_lengths(lengths[::-1], 300, seed=1)}
        dense = {"x": RNG.random(300), "B": RNG.random((300, 7)), "D": RNG.random((len(lengths), 300))}
        check(spec, "cpu", pipeline("num-threads=11 balance=nonzeros"), **sparse, **dense)


def test_a_loop_that_stores_and_reduces_is_shared():
    spec = "kernel k(x: f64[N], a: f64) -> (y: f64[N], t: f64) { y[i] = a * x[i]; t = sqrt(sum(i: y[i] * y[i])) }"
    passes, x = f"fuse,{pipeline()}", RNG.random(100_003)
    assert "reduces in tasks" in " ".join(remark.text for remark in scheduled(spec, passes).remarks)
    y, t = sparsec.compile(spec, "cpu", pipeline=passes)(x=x, a=3)
    assert np.array_equal(y, 3 * x) and t == pytest.approx(np.linalg.norm(y), rel=1e-12)


@pytest.mark.parametrize("sizes", ["i:4", "i:4,n:3", "k:5"])
def test_strip_mined_loops(eager, sizes):
    passes = (
        f"sparsification,tile{{sizes={sizes}}},sparse-cpu-codegen{{num-threads=3}},sparse-vectorization{{optional}}"
    )
    operands = {"A": csr_with_lengths(LENGTHS, 100, dtype=np.float32), "B": RNG.random((100, 13), np.float32)}
    check(SAMPLES / "spmm.spec", "cpu", passes, **operands)


@pytest.mark.parametrize("encoding", ["csr", "csc"])
def test_large_work_gives_the_same_bits_on_every_run(encoding):
    matrix = csr_with_lengths([3, 200_000, 0, 150_001, 40], 200_000)
    matrix = matrix if encoding == "csr" else scipy.sparse.csc_array(matrix)
    x = RNG.standard_normal(200_000)
    product = sparsec.compile(SPMV.format(encoding), "cpu").bind(A=matrix)
    first = product(x=x)
    np.testing.assert_allclose(first, matrix @ x, rtol=1e-9)
    assert all(np.array_equal(product(x=x), first) for _ in range(20))


@pytest.mark.parametrize(
    ("options", "entries", "processors", "tasks"),
    [("", 1000, 8, 1), ("", 10**7, 1, 1), ("", 10**7, 8, 64), ("{num-threads=3}", 10**7, 8, 3)],
)
def test_number_of_tasks(options, entries, processors, tasks):
    kernel = find(scheduled(SPMV.format("csr"), f"sparsification,sparse-cpu-codegen{options}").lowered, Kernel)[-1]
    sizes = {"M": 100, "K": 10**6, "A.count1": entries, "device.processors": processors}
    assert evaluate(kernel.grid.blocks, sizes) == tasks


@pytest.mark.parametrize(
    ("passes", "target", "reason"),
    [
        ("sparsification,sparse-cpu-codegen{optional}", "sim", "the target is a GPU"),
        ("sparsification{parallelization-strategy=none},sparse-cpu-codegen{optional}", "cpu", "must run in order"),
        ("sparsification,sparse-cpu-codegen,sparse-cpu-codegen{optional}", "cpu", "has a schedule already"),
    ],
)
def test_declines_with_a_reason(passes, target, reason):
    remark = scheduled(SPMV.format("csr"), passes, target).remarks[-1]
    assert not remark.applied
    assert reason in remark.text


def test_refuses_a_negative_number_of_threads():
    with pytest.raises(sparsec.Error, match="num-threads"):
        scheduled(SPMV.format("csr"), pipeline("num-threads=-1"))
