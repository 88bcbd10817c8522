"""One table of sums that meet no entry beside a NaN, under each way to compute a product."""

import numpy as np
import pytest

import sparsec
from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source

SIDE, COLUMNS, EMPTY = 32, 16, slice(16, None)
PRODUCT = "sum(k: A[i, k] * B[k, n])"

# With what the empty rows hold, where `d` is NaN, `z` is zero, and `c` is true.
CASES = {
    f"{PRODUCT} * d[i]": 0,
    f"-relu({PRODUCT}) / z[i]": 0,
    f"select(c[i], {PRODUCT}, 0) * d[i]": 0,
    f"select(c[i], {PRODUCT}, z[i]) * d[i]": np.nan,
    f"({PRODUCT} + z[i]) * d[i]": np.nan,
    f"exp({PRODUCT}) * d[i]": np.nan,
    "sum(k: d[i] * A[i, k] * B[k, n])": 0,
    f"1 / -{PRODUCT}": np.inf,
}
# The pass that must take the product, its target, A's encoding, and whether A is compiled in.
LOWERINGS = {
    "sparsification": ("sparsification", "cpu", "csr", False),
    "tile": ("sparsification,tile", "cpu", "bsr(16, 16)", False),
    "gpu-libgen": ("gpu-libgen", "sim", "csr", False),
    "specialize-pattern": ("specialize-pattern", "cpu", "csr", True),
}


def operands():
    rng = np.random.default_rng(0)
    A, B = (rng.integers(1, 4, (SIDE, side)).astype(np.float32) for side in (SIDE, COLUMNS))
    d, z = np.full(SIDE, 2, np.float32), np.ones(SIDE, np.float32)
    A[EMPTY], d[EMPTY], z[EMPTY] = 0, np.nan, 0
    return {"A": A, "B": B, "c": np.ones(SIDE, bool), "d": d, "z": z}


@pytest.mark.slow
@pytest.mark.parametrize("lowering", LOWERINGS)
def test_an_empty_row_gives_the_same_under_every_lowering(lowering):
    pipeline, target, encoding, is_constant = LOWERINGS[lowering]
    results = ", ".join(f"R{number}: f32[M, N]" for number in range(len(CASES)))
    body = "\n".join(f"R{number}[i, n] = {value}" for number, value in enumerate(CASES))
    arguments = f"A: f32[M, K] {encoding}, B: f32[K, N], c: bool[M], d: f32[M], z: f32[M]"
    spec = f"kernel k({arguments}) -> ({results}) {{\n{body}\n}}"
    inputs = operands()
    const = {"A": inputs.pop("A")} if is_constant else {}
    options = {"pipeline": pipeline, "const": const, "sizes": {"M": SIDE, "K": SIDE, "N": COLUMNS}}

    run = compile_source(Source("k.spec", spec), Options(target, **options), complete=False).runs[-1]
    assert {remark.label for remark in run.remarks if remark.applied} == {f"R{n}" for n in range(len(CASES))}
    found = sparsec.compile(spec, target, **options)(**inputs)
    for (value, expected), result in zip(CASES.items(), found, strict=True):
        np.testing.assert_array_equal(result[EMPTY], expected, err_msg=value)
        assert not np.isnan(result[: EMPTY.start]).any(), value


def test_tiles_leave_a_scale_that_may_be_absent():
    spec = """kernel k(X: f32[N, N], Z: f32[N, N]) -> (S: f32[N, N]) {
      S[i, j] = sum(k: select(i == j, 2, 0) * X[i, k] * X[k, j]) * Z[i, j]
    }"""
    found = sparsec.compile(spec, "cpu")(X=np.ones((32, 32)), Z=np.full((32, 32), np.nan))
    np.testing.assert_array_equal(found, np.diag(np.full(32, np.nan)))


def test_the_library_gets_no_dense_operand_with_gaps():
    spec = "kernel k(A: f64[N, N] csr, x: f64[N]) -> (y: f64[N]) { y[i] = sum(j: A[i, j] * select(j == 0, x[j], 0)) }"
    kernel = sparsec.compile(spec, "sim", pipeline="gpu-libgen{optional}")
    assert kernel(A=np.array([[1, np.nan], [0, np.nan]]), x=np.ones(2)).tolist() == [1, 0]


def test_a_sampled_product_of_the_library_without_terms_has_no_entries():
    spec = """kernel k(A: bool[N, N] csr, X: f32[N, D]) -> (C: f32[N, N] csr) {
      C[i, j] = sum(d: X[i, d] * X[j, d] where A[i, j])
    }"""
    kernel = sparsec.compile(spec, "sim", pipeline="gpu-libgen")
    assert [kernel(A=np.eye(2, dtype=bool), X=np.ones((2, depth))).nnz for depth in (0, 1)] == [0, 2]
