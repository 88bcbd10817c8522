"""No serial tail: a longer hub or axis makes the critical path no longer, and the results stay right."""

import re

import numpy as np
import pytest

import sparsec
from tests.support import assert_matches_reference, check

LONG = 2200
SIZES = {"L": 3, "M": 6, "D": 8, "H": 2, "W": 24}
"""They are compiled in, which spares the variants for others. `K` is the long side."""

SOFTMAX = """(A: f32[M, K] csr) -> (P: f32[M, K] csr) {
  m[i] = max(j: A[i, j] where stored(A[i, j]))
  E[i, j] = exp(A[i, j] - m[i]) where stored(A[i, j])
  z[i] = E[i, j]
  P[i, j] = E[i, j] / z[i]
}"""
HEADS = """(A: bool[M, K] csr, Q: f32[M, H, D], R: f32[K, H, D], V: f32[K, H, {0}]) -> (O: f32[M, H, {0}]) {{
  S[i, j, h] = Q[i, h, d] * R[j, h, d] where A[i, j]
  m[i, h] = max(j: S[i, j, h] where A[i, j])
  P[i, j, h] = exp(S[i, j, h] - m[i, h]) where A[i, j]
  z[i, h] = P[i, j, h]
  O[i, h, d] = sum(j: P[i, j, h] / z[i, h] * V[j, h, d] where A[i, j])
}}"""
MTTKRP = """(X: f32[L, {0}, {1}] csf, B: f32[{0}, D], C: f32[{1}, D]) -> (Y: f32[L, D]) {{
  Y[i, r] = X[i, j, k] * B[j, r] * C[k, r]
}}"""
WITH_A_HUB = {
    "softmax": SOFTMAX,
    "shares in a list": """(A: f32[M, K] coo) -> (P: f32[M, K] coo) {
      z[i] = A[i, j] * A[i, j]; P[i, j] = A[i, j] / z[i] }""",
    "two products": """(A: f32[M, K] csr, B: f32[M, K] dcsr, x: f32[K]) -> (y: f32[M]) {
      y[i] = relu(sum(j: A[i, j] * x[j]) + sum(j: B[i, j] * x[j])) }""",
    "rows under a condition": "(A: f32[M, K] csr, b: f32[M]) -> (y: f32[M]) { y[i] = A[i, j] where b[i] > -0.9 }",
    "a heavy fibre": MTTKRP.format("M", "K"),
    "a heavy slice": MTTKRP.format("K", "M"),
    "tensor times vector": "(X: f32[L, M, K] csf, v: f32[K]) -> (Y: f32[L, M]) { Y[i, j] = X[i, j, k] * v[k] }",
    "fibres' maxima": "(X: f32[L, M, K] csf) -> (Y: f32[L, M]) { Y[i, j] = max(k: X[i, j, k]) }",
    "a function of each fibre": "(X: f32[L, M, K] csf) -> (y: f32[L]) { y[i] = sum(j: tanh(sum(k: X[i, j, k]))) }",
    "slices' dots": """(A: f32[L, M, K] csf, B: f32[L, M, K] csf) -> (y: f32[L]) {
      y[i] = A[i, j, k] * B[i, j, k] }""",
    "a scatter of rows": "(A: f32[L, M] csr, B: f32[M, K] csr) -> (C: f32[L, K]) { C[i, j] = A[i, k] * B[k, j] }",
    "pooled rows": "(A: f32[M, K] csr, B: f32[K, D]) -> (y: f32[D]) { y[d] = max(i, j: B[j, d] where A[i, j]) }",
}
PRODUCT = """(A: {0}[K, {1}], B: {0}[K, {1}], b: f32[{1}]) -> (C: f32[{1}, {1}]) {{
  C[i, j] = relu(sum(k: A[k, i] * B[k, j]) + b[j])
}}"""
WITH_A_LONG_AXIS = {
    "sums of columns": "(A: f32[K, L]) -> (y: f32[L]) { y[i] = A[k, i] }",
    "maxima of rows": "(A: f32[M, K]) -> (y: f32[M]) { y[i] = max(k: A[i, k]) }",
    "sums around a middle axis": "(A: f32[L, M, K]) -> (y: f32[M]) { y[j] = A[i, j, k] }",
    "rows less their means": "(A: f32[M, K]) -> (Y: f32[M, K]) { m[i] = A[i, k] / K; Y[i, k] = A[i, k] - m[i] }",
    "spreads of columns": """(A: f32[K, D]) -> (y: f32[D]) {
      m[i] = max(k: A[k, i]); y[i] = sum(k: abs(A[k, i] - m[i])) }""",
    "a narrow product": PRODUCT.format("f32", "M"),
    "a product in tiles": PRODUCT.format("f32", "W"),
    "a product on tensor cores": PRODUCT.format("f16", "W"),
}


def kernel_text(spec):
    return "kernel k" + re.sub(rf"\b[{''.join(SIZES)}]\b(?!\[|:)", lambda size: str(SIZES[size[0]]), spec)


def operands(spec, side, hub=0):
    """A sparse operand has a few scattered entries, and `hub` more along `K` at the end of its other dimensions."""
    rng, inputs = np.random.default_rng(0), {}
    for name, of, sizes, encoding in re.findall(r"(\w+): (\w+)\[(.*?)\] ?(\w*)", spec.split("->")[0]):
        shape = tuple((SIZES | {"K": side}).get(size) or int(size) for size in sizes.split(", "))
        if not encoding:
            inputs[name] = rng.uniform(-1, 1, shape).astype("f2" if of == "f16" else "f4")
            continue
        line = [np.arange(hub) % extent if extent == side else np.full(hub, extent - 1) for extent in shape]
        scattered = [rng.integers(0, min(extent - 1, 20), 30) for extent in shape]
        at = np.unique(np.hstack([line, scattered]), axis=1)
        values = np.ones(at.shape[1], bool) if of == "bool" else rng.uniform(-1, 1, at.shape[1]).astype("f4")
        inputs[name] = sparsec.Tensor(at, values, shape)
    return inputs


def counts(spec, inputs):
    """Of a call whose results must be right."""
    kernel, results = sparsec.compile(kernel_text(spec), "sim", gpu_chip="sm_90"), {}
    found = sparsec.profile(lambda: results.update(kernel.entries(**inputs)))
    assert_matches_reference(results, kernel_text(spec), {}, inputs)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("spec", WITH_A_HUB.values(), ids=WITH_A_HUB)
def test_a_hub_is_cut(spec):
    short, long = (counts(spec, operands(spec, LONG, hub))["critical_path"] for hub in (1100, 1100 + 1024))
    assert long - short < 1024 / 2


@pytest.mark.slow
@pytest.mark.parametrize("spec", WITH_A_LONG_AXIS.values(), ids=WITH_A_LONG_AXIS)
def test_a_long_axis_is_cut(spec):
    short, long = (counts(spec, operands(spec, side))["critical_path"] for side in (LONG, LONG + 2048))
    assert long - short < 2048 / 4


def test_the_rows_of_a_tall_image_run_at_once():
    spec = """(F: f32[L, H, L] csf, image: f32[K, D]) -> (result: f32[L, K - 1, D - 2]) {
      result[f, y, x] = F[f, r, s] * image[y + r, x + s] }"""
    short, long = (counts(spec, operands(spec, side))["critical_path"] for side in (100, 200))
    assert long == short


@pytest.mark.parametrize("name", ["sums of columns", "maxima of rows", "a product in tiles"])
def test_a_tall_operand_is_read_in_whole_lines(name):
    inputs = operands(spec := WITH_A_LONG_AXIS[name], LONG)
    found = counts(spec, inputs)
    assert (found["sectors"] + found["tma_sectors"]) * 32 < 2 * sum(each.nbytes for each in inputs.values())


def test_a_product_that_turns_out_narrow_takes_no_tiles():
    spec = "(A: f32[K, I], B: f32[K, J]) -> (C: f32[I, J]) { C[i, j] = A[k, i] * B[k, j] }"
    rng = np.random.default_rng(0)
    found = counts(spec, {name: rng.uniform(-1, 1, (LONG, 8)).astype("f4") for name in "AB"})
    assert found["warp_instructions"] < 16 * LONG


def test_a_loop_that_lanes_share_is_cut_with_its_walks():
    spec = """encoding Batched { map = (i, j, k) -> (i : dense, j : dense, k : compressed) }
    kernel k(X: i32[2, N, K] Batched, A: i32[2, K] csr, v: i32[N]) -> (y: i32[2]) {
      y[i] = sum(k: A[i, k]) + sum(j: abs(v[j] + sum(k: X[i, j, k])))
    }"""
    X = np.random.default_rng(0).integers(-3, 4, (2, 1100, 2), "i4")
    check(spec, "sim", X=X, A=X[:, 0], v=np.arange(1100, dtype="i4") % 7)


def test_without_a_hub_nothing_is_cut():
    found = counts(spec := WITH_A_HUB["a heavy fibre"], operands(spec, LONG))
    assert (found["launches"], found["host_reads"]) == (2, 1)


@pytest.mark.parametrize("name", ["softmax", "rows under a condition"])
def test_a_bound_hub_needs_neither_reads_nor_atomics(name):
    inputs = operands(spec := WITH_A_HUB[name], LONG, hub=2000)
    kernel = sparsec.compile(kernel_text(spec), "sim", gpu_chip="sm_90").bind(A=inputs.pop("A"))
    kernel(**inputs)
    found = sparsec.profile(lambda: kernel(**{name: value + 1 for name, value in inputs.items()}))
    assert (found["host_reads"], found["atomics"]) == (0, 0)


def test_the_phases_of_a_hub_agree_on_each_score():
    """Scores this large leave the best alone with a weight. The values' odd width rules out vectors in one phase."""
    inputs = operands(spec := HEADS.format(3).replace("H", "12"), LONG, hub=1500)
    inputs["Q"] *= 1e12
    result = sparsec.compile(kernel_text(spec), "sim")(**inputs)
    scores = np.einsum("hd,jhd->hj", inputs["Q"][-1].astype("f8"), inputs["R"][:1500].astype("f8"))
    np.testing.assert_allclose(result[-1], inputs["V"][scores.argmax(axis=1), range(12)], rtol=1e-5)


@pytest.mark.slow
def test_heads_take_one_kernel_and_a_dropped_weight_stays_absent():
    inputs = operands(spec := HEADS.format("D"), LONG, hub=3)
    inputs["Q"][-1], inputs["R"][:3], inputs["V"][1] = 1, np.array([1, -100, 1])[:, None, None], np.inf
    kernel, results = sparsec.compile(kernel_text(spec), "sim", gpu_chip="sm_90"), []
    assert sparsec.profile(lambda: results.append(kernel(**inputs)))["launches"] == 2
    for result in results[0], sparsec.compile(kernel_text(spec), "cpu")(**inputs):
        np.testing.assert_allclose(result[-1], (inputs["V"][0] + inputs["V"][2]) / 2, rtol=1e-5)


def test_a_dropped_zero_has_no_sign():
    spec = """kernel k(A: bool[2, 2] csr, x: f32[2, 2]) -> (y: f32[2, 2]) {
      S[i, j, h] = x[j, h] where A[i, j]
      y[i, h] = max(j: 1 / S[i, j, h] where A[i, j])
    }"""
    A, x = sparsec.Tensor([[0, 1], [0, 1]], np.ones(2, bool), (2, 2)), np.float32([[-0.0, 1], [2, 0]])
    assert sparsec.compile(spec, "cpu")(A=A, x=x).tolist() == [[np.inf, 1], [0.5, np.inf]]


def test_a_list_with_a_vast_side_is_reduced_by_rows(target):
    spec = "kernel k(A: f64[M, N] coo) -> (P: f64[M, N] coo) { z[i] = A[i, j]; P[i, j] = A[i, j] / z[i] }"
    A = sparsec.Tensor([[0, 0, 7, 2**30], [1, 5, 2, 3]], np.array([1.0, 3, 2, 5]), (2**30 + 1, 9))
    assert sparsec.compile(spec, target).entries(A=A)["P"].values.tolist() == [0.25, 0.75, 1, 1]
    check(spec, target, A=sparsec.Tensor(np.zeros((2, 0), int), np.zeros(0), (4, 4)))
