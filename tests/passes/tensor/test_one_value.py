"""A named tensor has the same bits at every use, whether it is stored, fused or computed twice."""

import re

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source
from tests.passes.tensor.stages import kernels, reasons
from tests.support import SAMPLES, assert_assembles, csr_with_lengths, dense, for_gpu

RNG = np.random.default_rng(0)
LENGTHS = [0, 1, 2, 3, 4, 5, 7, 8, 9, 17, 33]
WIDTHS = [1, 3, 7, 8, 12, 16, 21, 32, 44, 64, 67, 128, 132]


def spec_of(body, of="f32", results="y: T[N]"):
    return f"kernel k(x: T[N], z: T[N]) -> ({results}) {{ {body} }}".replace("T[", f"{of}[")


def assembly(spec, target):
    return compile_source(Source("test.spec", spec), Options(target, may_bind=False)).assembly


@pytest.mark.parametrize("of", ["f32", "f64"])
@pytest.mark.parametrize("results", ["y: T[N]", "y: T[N], a: T[N], b: T[N]"], ids=["inlined", "swept"])
def test_a_named_product_is_rounded(target, of, results):
    spec = spec_of("a[i] = x[i] * x[i]; b[i] = z[i] * z[i]; y[i] = sqrt(a[i] - b[i])", of, results)
    x = RNG.uniform(0.1, 2, 37).astype(f"float{of[1:]}")
    assert len(kernels(spec)) == 1
    np.testing.assert_array_equal(sparsec.compile(spec, target).entries(x=x, z=x.copy())["y"], 0)


@pytest.mark.parametrize("of", ["f16", "bf16", "f32"])
@pytest.mark.parametrize("use", ["y[i] = t[i] - x[i] * z[i]", "s = t[i]; y[i] = t[i] - x[i] * z[i] + 0 * s"])
def test_a_narrow_temporary_is_rounded_to_its_type(target, of, use):
    spec = spec_of(f"let t: {of}[N]; t[i] = x[i] * z[i]; {use}", "f64")
    x, z = RNG.integers(1 << 20, 1 << 21, (2, 37)) / 2**20
    significand, exponent = np.frexp(x * z)
    bits = {"f16": 11, "bf16": 8, "f32": 24}[of]
    rounded = np.ldexp(np.rint(significand * 2**bits), exponent - bits)
    np.testing.assert_array_equal(sparsec.compile(spec, target)(x=x, z=z), rounded - x * z)


def test_a_sum_of_a_stored_product_sees_what_is_stored(target):
    spec = spec_of("y[i] = x[i] * z[i]; s = y[i]", "f64", "y: T[N], s: f64")
    x, z = np.zeros((2, 1 << 10))
    x[[0, 512]], z[[0, 512]] = 0.1, (0.1, -0.1)
    assert sparsec.compile(spec, target).entries(x=x, z=z)["s"] == 0


def test_elementwise_arithmetic_is_numpys(target):
    x, z = RNG.uniform(-2, 2, (2, 37)).astype(np.float32)
    y = sparsec.compile(spec_of("y[i] = (x[i] * z[i] + x[i]) / 3 - sqrt(abs(1 - z[i] * z[i]))"), target)(x=x, z=z)
    np.testing.assert_array_equal(y, (x * z + x) / 3 - np.sqrt(abs(1 - z * z)))


def test_a_complex_product_with_the_conjugate_is_real(target):
    x = (RNG.uniform(-2, 2, 37) + 1j * RNG.uniform(-2, 2, 37)).astype(np.complex64)
    y = sparsec.compile(spec_of("y[i] = x[i] * conj(z[i])", "c64"), target)(x=x, z=x.copy())
    np.testing.assert_array_equal(y, x.real * x.real + x.imag * x.imag)


@pytest.mark.parametrize("of", ["f32", "f64"])
def test_minus_zero_is_the_lesser_zero(target, of):
    spec = spec_of("a[i] = max(x[i], z[i]); b[i] = min(x[i], z[i]); y[i] = relu(x[i])", of, "a: T[N], b: T[N], y: T[N]")
    x = np.array([0.0, -0.0], f"float{of[1:]}")
    assert np.signbit(sparsec.compile(spec, target)(x=x, z=-x)).tolist() == [[False] * 2, [True] * 2, [False] * 2]


@pytest.mark.parametrize("of", ["f32", "f64", "c64"])
def test_functions_have_the_same_bits_in_scalars_and_vectors(of):
    spec = spec_of("y[i] = exp(x[i]) * log(x[i]) + tanh(x[i]) / sqrt(z[i]) - abs(z[i])", of)
    x, z = RNG.uniform(0.1, 4, (2, 203)) + (1j * RNG.uniform(-2, 2, (2, 203)) if of == "c64" else 0)
    dtype = {"f32": np.float32, "f64": np.float64, "c64": np.complex64}[of]
    given = {"x": x.astype(dtype), "z": z.astype(dtype)}
    vectors = sparsec.compile(spec, "cpu")(**given)
    np.testing.assert_array_equal(sparsec.compile(spec, "cpu", pipeline="sparsifier{vl=0}")(**given), vectors)
    if "fma" in compile_source(Source("test.spec", spec), Options("cpu")).llvm:
        np.testing.assert_array_equal(sparsec.compile(spec, "sim")(**given), vectors)


def test_ptxas_is_left_nothing_to_fuse():
    ptx = assembly(spec_of("y[i] = x[i] * z[i] + x[i] - z[i] * z[i]"), "sim")
    assert sorted(re.findall(r"\b(?:add|sub|mul|fma|mad)\S*\.f32", ptx)) == [
        f"{name}.rn.f32" for name in ("add", "mul", "mul", "sub")
    ]
    assert_assembles(ptx)


def test_no_instruction_approximates_or_flushes():
    ptx = assembly(spec_of("y[i] = sqrt(x[i]) / z[i] + 1 / sqrt(z[i]) + exp(x[i]) * log(z[i]) * tanh(x[i])"), "sim")
    assert "div.rn.f32" in ptx
    assert not re.search(r"\.(approx|full|ftz)\b", ptx)


@pytest.mark.parametrize("sample", ["spmv", "spmm", "sddmm"])
def test_sums_take_in_their_products_with_one_instruction(sample):
    ptx = for_gpu(SAMPLES / f"{sample}.spec").code.decode()
    assert len(re.findall(r"\bfma\.rn\.f", ptx)) > 2 * len(re.findall(r"\bmul\.rn\.f", ptx))


def test_an_entry_is_never_above_its_rows_maximum(target):
    spec = """kernel k(A: f32[M, N] csr, x: f32[N]) -> (y: f32[M]) {
      S[i, j] = A[i, j] * x[j]
      m[i] = max(j: S[i, j] where A[i, j])
      y[i] = min(j: sqrt(m[i] - S[i, j]) where A[i, j]) }"""
    matrix = csr_with_lengths(LENGTHS[1:] * 3, 40, dtype=np.float32)
    assert len(kernels(spec)) == 1
    np.testing.assert_array_equal(sparsec.compile(spec, target)(A=matrix, x=RNG.random(40, np.float32)), 0)


def scored(last, mask="bool[M, N] csr", result="O: f32[M, E]", keys="K: f32[N, D]", score="Q[i, d] * K[j, d]"):
    return f"""kernel k(A: {mask}, Q: f32[M, D], {keys}, V: f32[N, E]) -> ({result}) {{
      S[i, j] = {score} where A[i, j]
      m[i] = max(j: S[i, j] where A[i, j])
      {last} }}"""


TIES = "O[i, e] = sum(j: (S[i, j] == m[i]) * V[j, e] where A[i, j])"


def assert_each_row_meets_its_maximum(kernel, lengths, widths):
    """Random scores do not tie, so exactly one of a row's equals the greatest."""
    columns = max(lengths) + 3
    graph = csr_with_lengths(lengths, columns)
    for depth, width in widths:
        q, k = (RNG.standard_normal((rows, depth), np.float32) for rows in graph.shape)
        ties = kernel(A=graph, Q=q, K=k, V=np.ones((columns, width), np.float32)).reshape(len(lengths), -1)
        np.testing.assert_array_equal(ties, np.minimum(lengths, 1)[:, None] + 0 * ties, f"widths {depth}, {width}")


@pytest.mark.slow
def test_a_score_that_is_computed_twice_has_one_value(target):
    assert len(kernels(scored(TIES))) == 1
    kernel = sparsec.compile(scored(TIES), target)
    assert_each_row_meets_its_maximum(kernel, LENGTHS, zip(WIDTHS * 2, WIDTHS + WIDTHS[::-1], strict=True))
    assert_each_row_meets_its_maximum(kernel, [3, 600, 0, 9], [(8, 8), (21, 3), (44, 64)])
    assert_each_row_meets_its_maximum(kernel, [2, 5, 1], [(40_001, 9)])


@pytest.mark.parametrize(
    ("target", "mask"), [("cpu", "dcsr"), ("cpu", "csc"), ("cpu", "ell"), ("cpu", "sell(8)"), ("sim", "coo")]
)
def test_so_it_has_under_any_mask(target, mask):
    kernel = sparsec.compile(scored(TIES, f"bool[M, N] {mask}"), target, sizes={"D": 44, "E": 12})
    assert_each_row_meets_its_maximum(kernel, LENGTHS, [(44, 12)])


@pytest.mark.parametrize(
    ("target", "pipeline"),
    [
        ("cpu", "sparsifier{vl=0}"),
        ("cpu", "sparsifier{vl=4}"),
        ("cpu", "fuse,sparsification{order=e,i},sparse-cpu-codegen,sparse-vectorization"),
        ("sim", "sparsifier{vl=0}"),
        ("sim", "sparsifier{enable-gpu-libgen optional}"),
    ],
)
def test_so_it_has_in_any_pipeline(target, pipeline):
    kernel = sparsec.compile(scored(TIES), target, pipeline=pipeline, sizes={"D": 44, "E": 12})
    assert_each_row_meets_its_maximum(kernel, LENGTHS, [(44, 12)])


@pytest.mark.parametrize(
    ("last", "result"),
    [
        ("y[i] = sum(j: f32(S[i, j] == m[i]) where A[i, j])", "y: f32[M]"),
        ("O[i, e] = sum(j: (S[i, j] == m[i]) * V[j, e] where A[i, j] and V[j, e] > 0)", "O: f32[M, E]"),
    ],
)
def test_a_score_is_stored_if_its_loops_might_differ(last, result):
    spec = scored(last, result=result)
    assert "S" in reasons(spec, "fuse")
    assert_each_row_meets_its_maximum(sparsec.compile(spec, "cpu"), LENGTHS, [(21, 8), (64, 12)])


def test_a_score_is_not_computed_again_in_another_row():
    spec = """kernel k(A: bool[N, N] csr, Q: f32[N, D], K: f32[N, D]) -> (y: f32[N]) {
      S[i, j] = Q[i, d] * K[j, d]; y[i] = sum(j: S[i, j] - S[j, i] where A[i, j]) }"""
    assert "twice" in reasons(spec, "fuse{optional}")["S"]


def test_a_filter_keeps_just_the_entries_that_it_counted(target):
    """Each score is the threshold up to the order of its sum."""
    spec = """kernel k(A: bool[N, N] csr, Q: f32[N, D], t: f32) -> (C: f32[N, N] csr) {
      S[i, j] = Q[i, d] * Q[j, d] where A[i, j]
      C[i, j] = S[i, j] where S[i, j] > t }"""
    signs = np.resize(np.float32([1, -1]), 44)
    q = np.stack([RNG.permutation(signs * 1e-4 + 1) * np.float32(0.3) for _ in range(30)]).astype(np.float32)
    threshold = np.median(q @ q.T)
    kept = sparsec.compile(spec, target)(A=scipy.sparse.csr_array(np.ones((30, 30))), Q=q, t=threshold)
    assert kept.has_canonical_format
    assert (kept.data > threshold).all()


def test_a_product_takes_the_library_only_for_both_copies_or_for_neither():
    spec = scored(f"{TIES} + sum(j: A[i, j] * V[j, e])", "f32[M, N] csr", score="sum(d: tanh(Q[i, d] - K[j, d]))")
    remarks = compile_source(Source("test.spec", spec), Options("sim", pipeline="fuse,gpu-libgen{optional}")).remarks
    assert any("two values" in remark.text for remark in remarks)


def weighted_mean(weight):
    return f"""kernel k(A: bool[M, N] csr, s: f32[M, N], v: f32[N, D]) -> (o: f32[M, D]) {{
      m[i] = max(j: s[i, j] where A[i, j])
      w[i, j] = {weight} where A[i, j]
      z[i] = w[i, j]
      o[i, d] = sum(j: w[i, j] / z[i] * v[j, d] where A[i, j]) }}"""


@pytest.mark.parametrize(
    ("weight", "cases"),
    [
        ("exp(s[i, j])", [(85, 100), (-85, 1e-9)]),
        ("abs(s[i, j])", [(1e30, 1e30), (1e-30, 1e-30)]),
        ("exp(s[i, j] - m[i])", [(85, 3e38), (-1e30, 1e-36)]),
    ],
)
def test_a_weighted_mean_neither_overflows_nor_underflows(target, weight, cases):
    kernel, graph = sparsec.compile(weighted_mean(weight), target, sizes={"D": 4}), csr_with_lengths([5, 1, 9], 9)
    for score, value in cases:
        mean = kernel(A=graph, s=np.full((3, 9), score, np.float32), v=np.full((9, 4), value, np.float32))
        np.testing.assert_allclose(mean, np.full((3, 4), value), rtol=1e-5)


def test_a_softmax_of_wild_scores_is_what_the_spec_says(target):
    inf, nan = np.inf, np.nan
    scores = np.float32([[-inf, -inf], [-inf, 3], [nan, 1], [inf, 1], [1, 1], [nan, nan]])
    graph, v = scipy.sparse.csr_array(np.float32([[1, 1]] * 5 + [[0, 0]])), np.float32([[2], [4]])
    mean = sparsec.compile(weighted_mean("exp((s[i, j] - m[i]) / 2)"), target)(A=graph, s=scores, v=v)
    np.testing.assert_array_equal(mean[:, 0], [nan, 4, nan, nan, 3, 0])


@pytest.mark.parametrize(
    ("encoding", "target", "pipeline"),
    [("dense", "cpu", None), ("bsr(16, 16)", "sim", None), ("csr", "sim", "sparsifier{enable-gpu-libgen optional}")],
)
def test_a_divisor_stays_inside_a_matrix_products_sum(encoding, target, pipeline):
    spec = f"""kernel k(A: f32[M, K] {encoding}, B: f32[K, N], s: f32) -> (C: f32[M, N]) {{
      C[i, n] = sum(k: A[i, k] * B[k, n] / s) }}"""
    kernel, ones = sparsec.compile(spec, target, pipeline=pipeline), np.ones((32, 32), np.float32)
    for element, divisor in [(2.0**63, 2.0**100), (2.0**-60, 2.0**-140)]:
        product = kernel(A=ones * element, B=ones * element, s=divisor)
        np.testing.assert_array_equal(dense(product), 32 * element**2 / divisor)


def test_a_function_of_a_constant_has_the_value_that_it_has_at_run_time():
    spec = """kernel k(V: f32[H, K] csr, b: f32[H], W: f32[H, H] csr, X: f32[K, N]) -> (Y: f32[H, N]) {
      T[h, n] = tanh(sum(k: V[h, k] * X[k, n]) + b[h]); Y[i, n] = W[i, h] * T[h, n] }"""
    const = {
        "V": csr_with_lengths([1] + [0] * 99, 2, dtype=np.float32),
        "b": RNG.uniform(-2, 2, 100).astype(np.float32),
        "W": scipy.sparse.eye_array(100, dtype=np.float32, format="csr"),
    }
    x = np.zeros((2, 3), np.float32)
    expected = sparsec.compile(spec, "cpu")(X=x, **const)
    np.testing.assert_array_equal(sparsec.compile(spec, "cpu", const=const)(X=x), expected)


@pytest.mark.parametrize("pipeline", [None, "fuse{optional},canonicalize{optional}"])
def test_no_factor_enters_a_named_sum(pipeline):
    spec = """kernel k(A: f64[N, N] csr, B: f64[N, N] csr, x: f64[N]) -> (y: f64[N]) {
      C[i, j] = A[i, k] * B[k, j]
      y[i] = C[i, j] * x[j]
    }"""
    kernel = sparsec.compile(spec, "cpu", pipeline=pipeline)
    assert kernel(A=[[-1, 2], [0, 0]], B=[[0, 1], [0, 1]], x=[1, np.inf]).tolist() == [np.inf, 0]
