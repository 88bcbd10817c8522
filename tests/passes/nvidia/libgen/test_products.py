"""What the library is given, and that the results are the reference evaluator's."""

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec.ir.library import Call
from sparsec.ir.node import find
from sparsec.ir.steps import Branch, Launch
from tests.passes.nvidia.libgen.products import SIZES, analyses, compiled, operands_of, spec_of
from tests.support import SAMPLES, check, dense, random_csr

SPMV, SPMM = "y[i] = A[i, k] * x[k]", "C[i, n] = A[i, k] * B[k, n]"
SDDMM, SPGEMM = "C[i, n] = U[i, k] * B[k, n] where mask[i, n]", "C[i, n] = A[i, k] * T[k, n]"
Y, YT, C, SPARSE_C = "y: [M]", "y: [K]", "C: [M, N]", "C: [M, N] csr"
TWO_FOUR = {"element": "f16", "A": "[M, K] nm(2, 4)"}
LARGER = {"M": 16, "K": 32, "N": 8}

# The library does all of these, and no kernel is generated.
WHOLE = [
    (SPMV, Y, {}, "spmv csr_alg1 plain"),
    ("y[q] = -(x[p] * (0.5 * A[q, p]))", Y, {"element": "f32", "A": "[M, K] Wide"}, "spmv csr_alg1 plain"),
    ("y[k] = z[i] * A[i, k]", YT, {}, "spmv csr_alg1 transpose"),
    ("y[k] = z[i] * A[i, k]", YT, {"A": "[M, K] csc"}, "spmv csr_alg1 plain"),
    ("y[k] = conj(A[i, k]) * z[i]", YT, {"element": "c64"}, "spmv csr_alg1 adjoint"),
    ("y[i] = z[i] - A[i, k] * x[k]", Y, {"A": "[M, K] coo"}, "spmv coo_alg1 plain"),
    (SPMV, Y, {"A": "[M, K] ByColumns"}, "spmv coo_alg1 transpose"),
    (SPMV, Y, {"A": "[M, K] bsr(4, 4)", "sizes": SIZES}, "spmv bsr_alg1 plain"),
    (SPMV, Y, {"A": "[M, K] sell(5)", "sizes": SIZES}, "spmv sell_alg1 plain"),
    ("y[k] = z[i] * A[i, k]", YT, {"A": "[M, K] ell", "sizes": SIZES}, "spmv sell_alg1 transpose"),
    (SPMV, "y: i32[M]", {"element": "i8"}, "spmv csr_alg1 plain"),
    (SPMV, Y, {"element": "c128", "A": "f64[M, K] csr"}, "spmv csr_alg1 plain"),
    (SPMM, "C: f32[M, N]", {"element": "bf16"}, "spmm csr_alg2 plain"),
    (SPMM, "C: [M, N] colmajor", {"B": "[K, N] colmajor"}, "spmm csr_alg1 plain"),
    ("D[i, n] += Bt[n, k] * A[i, k] * 2", "D", {"A": "[M, K] coo"}, "spmm coo_alg4 plain"),
    ("C[n, k] = D[i, n] * A[i, k]", "C: [N, K]", {}, "spmm csr_alg1 transpose"),
    (SPMM, C, {"A": "[M, K] bsr(2, 2)", "sizes": SIZES}, "spmm bsr_alg1 plain"),
    ("C[i, n, l] = A[i, k] * B3[k, n, l]", "C: [M, N, L]", {}, "spmm csr_alg2 plain"),
    (SDDMM, SPARSE_C, {}, "sddmm default plain"),
    ("C[i, n] = Bt[n, k] * mask[i, n] * U[i, k]", "C: f32[M, N] csc", {"element": "f16", "mask": "bool[M, N] csc"},
     "sddmm default plain"),
    (SPGEMM, SPARSE_C, {}, "spgemm default plain"),
    ("C[i, n] = -T[k, n] * A[i, k]", "C: [M, N] csc", {"A": "[M, K] csc", "T": "[K, N] csc"}, "spgemm default plain"),
]  # fmt: skip

# Here something comes before or after the calls.
PARTS = [
    ("z[i] = alpha * A[i, k] * x[k] + beta * z[i]", "z", {}, "spmv"),
    ("y[i] = conj(A[i, k]) * x[k]", Y, {"element": "c128"}, "spmv"),
    ("y[i] = 2 * z[i] + sum(k: A[i, k] * (exp(x[k]) / x[k]))", Y, {"x": "f32[K]"}, "spmv"),
    ("s = z[i] * A[i, k] * x[k]", "s: f64", {}, "spmv"),
    ("repeat 3 { z[i] = Q[i, j] * z[j] - Q[j, i] * z[j] }", "z", {}, "spmv spmv"),
    ("C[i, l] = relu(sum(k, n: A[i, k] * B[k, n] * W[n, l]))", "C: [M, L]", {}, "spmm"),
    (SPMM, C, {"element": "f16"}, "spmm"),
    ("C[i, n] = S[i, n] * U[i, k] * B[k, n]", SPARSE_C, {"element": "c64"}, "sddmm"),
    ("S[i, n] += U[i, k] * Bt[n, k] where S[i, n]", "S", {}, "sddmm"),
    ("C[i, n] = S[i, n] * U[i, k] * B[k, n]", C, {"S": "[M, N] bsr(2, 2)"}, "sddmm"),
    ("C[i, l] = S[i, n] * U[i, k] * B[k, n] * W[n, l]", "C: [M, L]", {}, "sddmm spmm"),
    ("C[k, l] = conj(A[i, k]) * A[i, l]", "C: [K, K] csr", {"element": "c64"}, "spgemm"),
    ("C[i, n] = A[i, k] * T[k, n] + D[i, n]", C, {}, "spgemm"),
    ("y[i] = A[i, k] * x[k]\nw[i] = min(k: A[i, k] + y[i] where A[i, k])", "w: [M]", {}, "spmv"),
    (SPMM, C, TWO_FOUR, "two_four"),
    ("D[i, n] = 2 * D[i, n] - A[i, k] * Bt[n, k]", "D", TWO_FOUR, "two_four"),
]


def run(body, result, target, *, sizes=None, shapes=SIZES, pipeline="gpu-libgen", change=None, **declared):
    spec = spec_of(body, result, **declared)
    used = {name: size for name, size in (sizes or {}).items() if f"{name}]" in spec or f"[{name}" in spec}
    operands = operands_of(compiled(spec, "").parsed, shapes) | (change or {})
    results = check(spec, target, pipeline, options={"sizes": used}, **operands)
    return compiled(spec, sizes=used), results


@pytest.mark.parametrize(("body", "result", "declared", "expected"), WHOLE)
def test_the_library_does_it_all(body, result, declared, expected, gpu):
    compilation, _ = run(body, result, gpu, **declared)
    (step,) = analyses(compilation)
    assert f"{step.routine.value} {step.algorithm.value} {step.operation.value}" == expected
    kernel = sparsec.compile(compilation.origin.spec, gpu, pipeline="gpu-libgen", sizes=compilation.origin.sizes)
    # Kernels only stand by for sizes that the library does not take.
    fallbacks = tuple(branch.if_false for branch in find(kernel.manifest.steps, Branch) if find(branch.if_true, Call))
    assert find(kernel.manifest.steps, Launch) == [launch for each in fallbacks for launch in find(each, Launch)]


@pytest.mark.slow
@pytest.mark.parametrize(("body", "result", "declared", "expected"), PARTS)
def test_calls_and_kernels_share_a_statement(body, result, declared, expected, gpu):
    compilation, _ = run(body, result, gpu, shapes=LARGER if declared is TWO_FOUR else SIZES, **declared)
    assert " ".join(step.routine.value for step in analyses(compilation)) == expected


@pytest.mark.parametrize("declared", [{"A": "[M, K] bsr(5, 5)"}, TWO_FOUR])
def test_generated_code_serves_sizes_that_the_library_does_not_take(declared, gpu):
    compilation, _ = run(SPMM, C, gpu, **declared)
    assert "all is generated unless" in compilation.remarks[0].text


@pytest.mark.parametrize("encoding", ["csr", "sell(4)"])
def test_an_empty_row_still_silences_what_it_meets(encoding, gpu):
    change = {"z": np.arange(12.0) - 1, "alpha": np.inf}
    body = "y[i] = A[i, k] * x[k] / z[i]\nw[i] = alpha * abs(sum(k: A[i, k] * x[k]) - sum(k: A[i, k] * 2 * x[k]))"
    _, results = run(body, "y: [M], w: [M]", gpu, change=change, A=f"[M, K] {encoding}")
    assert (results["y"][1], results["w"][1], abs(results["w"][0])) == (0, 0, np.inf)


@pytest.mark.parametrize(
    ("body", "result"), [("z[i] += A[i, k] * x[k]", "z"), (SPMM, C), (SDDMM, SPARSE_C), (SPGEMM, SPARSE_C)]
)
def test_empty_operands_never_reach_the_library(body, result, gpu):
    spec = spec_of(body, result)
    program = compiled(spec).parsed
    for size in "MKN":
        check(spec, gpu, "gpu-libgen", **operands_of(program, SIZES | {size: 0}))
    operands = operands_of(program)
    check(spec, gpu, "gpu-libgen", **operands | {n: np.zeros_like(operands[n]) for n in {"A", "mask"} & set(operands)})


def test_an_empty_sum_is_zero_whatever_factor_left_it(gpu):
    body, change = "C[i, n] = sum(k: alpha * U[i, k] * B[k, n] where mask[i, n])", {"alpha": np.nan}
    _, results = run(body, C, gpu, shapes=SIZES | {"K": 0}, change=change)
    assert not results["C"].any()


def test_a_sparse_product_without_entries(gpu):
    operands = {"A": np.array([[1.0, 0]]), "T": np.array([[0.0], [1]])}
    assert check(spec_of(SPGEMM, SPARSE_C), gpu, "gpu-libgen", **operands)["C"].nnz == 0


@pytest.mark.parametrize(("layout", "result"), [("[K, N]", C), ("[K, N] colmajor", C), ("[K, N]", f"{C} colmajor")])
def test_more_than_a_million_columns_are_split(layout, result, gpu):
    matrix, wide = np.array([[1, 2], [0, 3]], np.float32), np.arange(2 * 1_048_563, dtype=np.float32).reshape(2, -1)
    spmm = sparsec.compile(spec_of(SPMM, result, "f32", B=layout), gpu, pipeline="gpu-libgen")
    assert np.array_equal(spmm(A=matrix, B=wide), matrix @ wide)


@pytest.mark.parametrize(
    ("body", "result", "encoding", "expected"),
    [
        (SPMV, Y, "csr", "csr_alg2"),
        (SPMV, Y, "coo", "coo_alg2"),
        (SPMM, C, "csr", "csr_alg3"),
        (SPMM, C, "coo", "coo_alg2"),
    ],
)
def test_deterministic_algorithms(body, result, encoding, expected, gpu):
    spec = spec_of(body, result, A=f"[M, K] {encoding}")
    compilation = compiled(spec, deterministic=True)
    assert [step.algorithm.value for step in analyses(compilation)] == [expected]
    check(spec, gpu, "gpu-libgen", options={"deterministic": True}, **operands_of(compilation.parsed))


def test_products_are_found_after_fusion(gpu):
    pipeline, rng = "fuse,gpu-libgen", np.random.default_rng(0)
    spec = (SAMPLES / "attention.spec").read_text()
    assert [step.routine.value for step in analyses(compiled(spec, pipeline))] == ["sddmm", "spmm"]
    features = {name: rng.random((9, 4), np.float32) for name in "QKV"}
    check(spec, gpu, pipeline, A=dense(random_csr(9, 9)) != 0, **features)


def test_a_solver_calls_the_library_in_each_round(gpu):
    matrix = scipy.sparse.diags_array([-1.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(10, 10)).tocsr()
    solve = sparsec.compile(SAMPLES / "cg.spec", gpu, pipeline="sparsifier{enable-gpu-libgen}")
    x, _ = solve(A=matrix, b=np.ones(10), tolerance=1e-12, limit=20)
    np.testing.assert_allclose(matrix @ x, 1)


@pytest.mark.gpu
@pytest.mark.hardware
def test_the_gpus_memory_stays_flat():
    from pycuda import driver

    def free_after(calls):
        for _ in range(calls):
            product(x=vector)
        product.device.enter()
        try:
            return driver.mem_get_info()[0]
        finally:
            product.device.leave()

    product = sparsec.compile(spec_of(SPMV, Y), "cuda", pipeline="gpu-libgen").bind(A=random_csr(500, 500))
    vector = np.ones(500)
    assert free_after(10) == free_after(10_000)
