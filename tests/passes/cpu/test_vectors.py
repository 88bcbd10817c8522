"""Vectorisation for the host: right at every length, for every type and monoid, and without reading out of bounds."""

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source
from sparsec.ir.loop import Accumulator
from sparsec.ir.node import find
from sparsec.ir.types import DType
from tests.support import SAMPLES, check, csr_with_lengths, random_csr

SPMV = "kernel k(A: f64[M, K] {}, x: f64[K]) -> (y: f64[M]) {{ y[i] = {} }}"
SPMM = "kernel k(A: f32[M, K] {}, B: f32[K, N]) -> (C: f32[M, N]) {{ C[i, n] = A[i, k] * B[k, n] }}"
LENGTHS = [*range(19), 0, 37, 2, 0, 1]
WIDTHS = [*range(18), 24, 31, 32, 33, 48, 63, 64, 65, 127, 200]
RNG = np.random.default_rng(0)


def pipeline(vl="auto"):
    return f"sparsification,sparse-cpu-codegen{{balance=rows}},sparse-vectorization{{vl={vl}}}"


@pytest.mark.parametrize(
    ("encoding", "vl"), [("csr", "auto"), ("csr", 2), ("csr", 64), ("bsr(3, 2)", "auto"), ("sell(4)", "auto")]
)
def test_register_tiles_cover_any_width(encoding, vl):
    matrix = csr_with_lengths(LENGTHS[:-1], 41, dtype=np.float32)
    product = sparsec.compile(SPMM.format(encoding), "cpu", pipeline=pipeline(vl)).bind(A=matrix)
    for width in WIDTHS:
        dense = RNG.random((41, width), np.float32)
        np.testing.assert_allclose(product(B=dense), matrix @ dense, rtol=1e-5)


@pytest.mark.parametrize("width", [1, 3, 9, 24, 65, 100])
def test_register_tiles_of_a_fixed_width(width):
    operands = {"A": csr_with_lengths(LENGTHS, 41, dtype=np.float32), "B": RNG.random((41, width), np.float32)}
    check(SPMM.format("csr"), "cpu", options={"sizes": {"N": width}}, **operands)


def test_dense_reductions_cover_any_length():
    pattern = csr_with_lengths(LENGTHS, 41)
    sample = sparsec.compile(SAMPLES / "sddmm.spec", "cpu").bind(A=pattern.astype(bool))
    for width in WIDTHS:
        left, right = RNG.random((len(LENGTHS), width), np.float32), RNG.random((41, width), np.float32)
        expected = (left @ right.T) * (pattern.toarray() != 0)
        np.testing.assert_allclose(sample(U=left, V=right).toarray(), expected, rtol=1e-5)


@pytest.mark.parametrize("monoid", ["sum", "prod", "min", "max"])
@pytest.mark.parametrize("encoding", ["csr", "sell(8)", "dia"])
def test_lanes_outside_a_row_bring_nothing(encoding, monoid):
    matrix, x = csr_with_lengths(LENGTHS * 3, 61), RNG.standard_normal(61)
    matrix.data[::41], x[[0, 7]] = np.nan, (np.nan, np.inf)
    check(SPMV.format(encoding, f"{monoid}(j: A[i, j] + x[j] where A[i, j])"), "cpu", pipeline(), A=matrix, x=x)


@pytest.mark.parametrize(
    "encoding", ["csr", "bsr(1, 4)", "bsr(2, 2)", "bsr(5, 3)", "bsr(8, 16)", "sell(3)", "sell(32)", "ell", "dia"]
)
def test_adjacent_rows_run_together(encoding):
    kernel = sparsec.compile(SPMV.format(encoding, "A[i, j] * x[j]"), "cpu", pipeline=pipeline())
    for rows, columns in [(1, 1), (2, 3), (64, 48), (67, 131), (131, 35), (5, 0)]:
        matrix, x = random_csr(rows, columns, 0.3), RNG.random(columns)
        np.testing.assert_allclose(kernel(A=matrix, x=x), matrix @ x, atol=1e-12)


@pytest.mark.parametrize("name", ["f16", "bf16", "f32", "c64", "c128", "i8", "i32", "i64", "bool"])
def test_types(name):
    monoid, times = ("any", "and") if name == "bool" else ("sum", "*")
    spec = f"""kernel k(A: T[M, K] csr, B: T[K, 21], x: T[K]) -> (C: T[M, 21], y: T[M], z: T) {{
      C[i, n] = {monoid}(k: A[i, k] {times} B[k, n])
      y[i] = {monoid}(k: A[i, k] {times} x[k])
      z = {monoid}(k: x[k] {times} x[k])
    }}""".replace("T", name)

    def made(*shape):
        numbers = RNG.integers(-2, 3, shape) * (RNG.random(shape) < 0.3)
        return (numbers * (1 + 2j if name[0] == "c" else 1)).astype(DType(name).numpy)

    check(spec, "cpu", pipeline(), A=made(13, 45), B=made(45, 21), x=made(45))


@pytest.mark.parametrize(
    ("result", "statement"),
    [
        ("f32[K, M]", "y[j, i] = D[i, j]"),
        ("f32[M, K] colmajor", "y[i, j] = D[i, j] * i + j"),
        ("f32[K]", "y[j] = max(i: D[i, j] where i < j)"),
        ("f32[M]", "y[i] = sum(j: exp(D[i, j] - max(k: D[i, k])))"),
        ("f32[M - 2, K - 2]", "y[i, j] = D[i + p, j + q] * W[p, q]"),
        ("i64[M]", "y[i] = sum(j: D[i, j] > 0.5)"),
    ],
)
def test_dense_statements(result, statement):
    spec = f"kernel k(D: f32[M, K], W: f32[3, 3]) -> (y: {result}) {{ {statement} }}"
    for shape in [(3, 3), (77, 139)]:
        check(spec, "cpu", pipeline(), D=RNG.random(shape, np.float32), W=RNG.random((3, 3), np.float32))


@pytest.mark.parametrize(
    "statement", ["y[j] = D[i, j] * x[i]", "y[j] = max(i: D[i, j] where x[i] > 0.5) + sum(i: D[i, j])"]
)
def test_columns_are_reduced_by_blocks(statement):
    spec = f"kernel k(D: f64[M, K], x: f64[M]) -> (y: f64[K]) {{ {statement} }}"
    for rows, columns in (0, 5), (8, 2049), (9, 3), (25, 4200), (9001, 3), (8192, 70):
        check(spec, "cpu", D=RNG.standard_normal((rows, columns)), x=RNG.random(rows))


def test_results_stored_across_the_lanes():
    spec = "kernel k(A: f32[M, N] csr, B: f32[K, N]) -> (C: f32[K, M]) { C[k, i] = B[k, j] * A[i, j] }"
    matrix = csr_with_lengths(LENGTHS * 2 + [3], 41, dtype=np.float32)
    product = sparsec.compile(spec, "cpu", pipeline=pipeline()).bind(A=matrix)
    for batch in 0, 1, 64, 331:
        dense = RNG.random((batch, 41), np.float32)
        np.testing.assert_allclose(product(B=dense), dense @ matrix.T, rtol=1e-5)


def test_results_written_past_the_caches_at_any_alignment():
    matrix = scipy.sparse.eye_array(33_000, 9, dtype=np.float32, format="csr")[RNG.permutation(33_000) % 10]
    product, dense = sparsec.compile(SPMM.format("csr"), "cpu").bind(A=matrix), RNG.random((9, 64), np.float32)
    room = np.empty(33_000 * 64 + 4, np.float32)
    for start in 0, 1, 4:
        out = room[start : start + 33_000 * 64].reshape(-1, 64)
        np.testing.assert_array_equal(product(B=dense, out=out), matrix @ dense)


def test_attention():
    dense = {name: RNG.random((24, 45), np.float32) for name in "QKV"}
    check(SAMPLES / "attention.spec", "cpu", A=random_csr(24, 24, 0.4).astype(bool), **dense)


def test_mttkrp():
    tensor = scipy.sparse.coo_array(RNG.random((6, 7, 9), np.float32) * (RNG.random((6, 7, 9)) < 0.2))
    check(
        SAMPLES / "mttkrp.spec", "cpu", X=tensor, B=RNG.random((7, 77), np.float32), C=RNG.random((9, 77), np.float32)
    )


@pytest.mark.parametrize(("vl", "lanes"), [(2, {2, 4, 8}), (4, {4, 8, 16})])
def test_the_output_row_is_held_in_vectors(vl, lanes):
    compiled = compile_source(Source("test.spec", SPMM.format("csr")), Options("cpu", pipeline=pipeline(vl)))
    assert {each.var.type.lanes for each in find(compiled.lowered, Accumulator)} == lanes


def test_one_lane_is_declined():
    with pytest.warns(UserWarning, match="two lanes"):
        sparsec.compile(SPMM.format("csr"), "cpu", pipeline=pipeline(1))
