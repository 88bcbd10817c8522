"""The `fuse` pass, and the kernels that sparsification makes of its steps."""

import random

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec.ir.loop import For, Kernel, is_segment
from sparsec.ir.node import find
from sparsec.ir.steps import Allocate, Loop
from tests.passes.tensor.stages import SPARSIFIED, compiled, kernels, reasons, statements
from tests.support import SAMPLES, SERIAL, check, dense, random_csr

PASS = "fuse{optional}"
RNG = np.random.default_rng(0)
ATTENTION = (SAMPLES / "attention.spec").read_text()
LAYER = """kernel layer(A: f32[M, K] csr, B: f32[K, N], bias: f32[N]) -> (C: f32[M, N]) {
  T[i, n] = A[i, k] * B[k, n]
  U[i, n] = T[i, n] + bias[n]
  C[i, n] = relu(U[i, n])
}"""


def spec_of(body, results="y: f64[N]", encoding="csr"):
    return f"kernel k(A: f64[N, N] {encoding}, x: f64[N], w: f64[N]) -> ({results}) {{ {body} }}"


def operands(size=9):
    return {"A": random_csr(size, size), "x": RNG.uniform(-1, 1, size), "w": RNG.uniform(-1, 1, size)}


def test_a_product_and_its_epilogue_are_one_kernel(target):
    assert [kernel.label for kernel in kernels(LAYER)] == ["C"]
    check(LAYER, target, A=random_csr(7, 9), B=RNG.uniform(-1, 1, (9, 5)), bias=RNG.uniform(-1, 1, 5))


def test_on_names_either_statement():
    assert [kernel.label for kernel in kernels(LAYER, "fuse{on=T},sparsification")] == ["U", "C"]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("t[j] = exp(x[j]); y[i] = A[i, j] * t[j]", "again for each i"),
        ("t[i] = A[i, j] * x[j]; y[i] = A[i, j] * t[j]", "again for each i"),
        (
            "y[i] = x[i]; t[i] = y[i] + 1; y[i] = A[i, j] * w[j]; y[i] = t[i] * sum(j: A[i, j] * y[j])",
            "y changes",
        ),
        ("t[i] = A[i, j] * x[j]; y[i] = 0; repeat 3 { y[i] += t[i] }", "a repeat reads it"),
        ("t[i] = A[i, j] * x[j]; s = t[i] * t[i]; y[i] = t[i] / s", "would each compute it"),
        ("t = x[i] * x[i]; y[i] = x[i] / t", "all the same"),
        ("t[i] = A[j, i] * x[j]; y[i] = t[i] * w[i]", ""),
        (
            "let t: i64[N]; t[i] = i64(A[i, i]); y[i] = sum(j: x[j] where j < t[i]) + sum(k, m: min(x[k], w[m] + i))",
            "it bounds a loop of y",
        ),
        ("let t: f64[N] sparse; t[i] = relu(x[i]); y[i] = t[i] * w[i]", "finds its entries"),
    ],
)
def test_what_stays_apart_has_a_reason(body, reason):
    remarks = compiled(spec_of(body), PASS).remarks
    assert any(each.startswith(("t[", "t =")) for each in statements(spec_of(body), PASS))
    assert reason in next(remark.text for remark in remarks if remark.label == "t" and not remark.applied)
    check(spec_of(body), "cpu", SERIAL, **operands())


def test_a_result_is_still_stored():
    spec = spec_of("t[i] = A[i, j] * x[j]; y[i] = t[i] + w[i]", "y: f64[N], t: f64[N]")
    assert "must be stored" in reasons(spec, PASS)["t"]


def test_a_declared_type_still_rounds():
    spec = spec_of("let t: f16[N]; t[i] = x[i]; y[i] = t[i] - x[i]")
    given = operands()
    assert len(kernels(spec)) == 1
    np.testing.assert_array_equal(sparsec.compile(spec, "cpu")(**given), given["x"].astype(np.float16) - given["x"])


def test_a_stored_zero_does_not_become_absent(target):
    spec = spec_of("t[i] = A[i, j] * x[j]; y[i] = t[i] / w[i]")
    assert len(kernels(spec)) == 1
    results = check(spec, target, A=scipy.sparse.csr_array([[0.0, 0], [0, 2]]), x=np.ones(2), w=np.array([0.0, 1]))
    np.testing.assert_array_equal(results["y"], [np.nan, 2])


def test_a_dense_product_is_computed_only_under_its_mask():
    spec = """kernel k(A: bool[N, N] csr, U: f32[N, D]) -> (S: f32[N, N] csr) {
      T[i, j] = U[i, d] * U[j, d]; S[i, j] = T[i, j] where A[i, j] }"""
    assert statements(spec, PASS) == ["S[i, j] = sum(d: U[i, d] * U[j, d]) where A[i, j]"]


def test_a_sparse_product_keeps_its_workspace():
    spec = spec_of("T[i, j] = A[i, k] * A[k, j]; C[i, j] = relu(T[i, j])", "C: f64[N, N] csr")
    assert len(statements(spec, PASS)) == 2


def test_attention_is_two_passes_over_a_row_and_stores_only_its_result():
    program = compiled(ATTENTION, SPARSIFIED).lowered
    (kernel,) = find(program, Kernel)
    assert [step.buffer.name for step in find(program, Allocate)] == ["O.values"]
    passes = [loop for loop in find(kernel, For) if is_segment(loop.domain)]
    assert [len(find(loop.body, For)) for loop in passes] == [1, 1]


@pytest.mark.parametrize(
    "mask", ["bool[N, N] csr", "f32[N, N] csr", "bool[N, N] dcsr", "bool[N, N] coo", "bool[N, N] csc", "bool[N, N] ell"]
)
def test_attention_gives_zero_where_a_row_has_no_neighbours(mask):
    graph = random_csr(9, 9, 0.3, dtype=np.float32)
    if mask.startswith("f32"):
        graph.data[: graph.indptr[2]] = 0
    q, k, v = RNG.uniform(-1, 1, (3, 9, 6)).astype(np.float32)
    results = check(
        ATTENTION.replace("bool[N, N] csr", mask), "cpu", options={"sizes": {"D": 6}}, A=graph, Q=q, K=k, V=v
    )
    np.testing.assert_array_equal(results["O"].any(axis=1), graph.toarray().any(axis=1))


def test_weights_of_either_sign_are_divided_where_the_spec_says():
    body = "z[i] = sum(j: A[i, j] where A[i, j]); y[i] = sum(j: A[i, j] / z[i] * x[j] where A[i, j])"
    given = {"A": scipy.sparse.csr_array([[1.0, -1], [0, 2]]), "x": np.array([1.0, 2]), "w": np.ones(2)}
    np.testing.assert_array_equal(check(spec_of(body), "cpu", **given)["y"], [np.nan, 2])


@pytest.mark.parametrize("encoding", ["csr", "ell", "bsr(2, 2)", "dense"])
def test_sums_over_one_row_share_a_loop(encoding):
    spec, single = (
        spec_of(f"y[i] = A[i, j] * x[j]{more}", encoding=encoding)
        for more in (" + sum(k: A[i, k] * w[k] * w[k])", " + 1")
    )
    assert len(find(tuple(kernels(spec)), For)) == len(find(tuple(kernels(single)), For))
    check(spec, "cpu", **operands())


def test_a_round_of_conjugate_gradients_is_four_kernels():
    (loop,) = find(compiled((SAMPLES / "cg.spec").read_text(), SPARSIFIED).lowered, Loop)
    assert [kernel.label for kernel in find(loop, Kernel)] == ["q", "alpha", "next", "p.2"]


def test_statements_in_one_kernel_read_the_values_from_before_them(target):
    body = """y[i] = x[i] + 1; u[i] = w[i] * 2; s = 1
      repeat 2 { t[i] = y[i] * s; y[i] = u[i] - y[i]; u[i] = t[i] + y[i]; s = max(i: u[i]) + s }"""
    check(spec_of(body, "y: f64[N], u: f64[N], s: f64"), target, **operands())


def test_an_element_from_elsewhere_ends_a_shared_kernel():
    spec = spec_of("u[i] = x[i] * 2; y[i] = u[N - 1 - i] + w[i]", "y: f64[N], u: f64[N]")
    assert "all of u must be computed first" in reasons(spec, PASS)["y"]
    check(spec, "cpu", **operands())


FORMS = [
    "{u}[i] = {v}[i] * {s} + {w}[i]",
    "{u}[i] = tanh({v}[i] - {w}[i])",
    "{u}[i] = {v}[i]",
    "{u}[i] = {v}[N - 1 - i] where {w}[i] > 0",
    "{u}[i] = {M}[i, j] * {v}[j]",
    "{u}[i] = {M}[j, i] * {v}[j] - {w}[i]",
    "{u}[i] = {M}[i, j] * A[j, k] * {v}[k]",
    "{u}[i] = max(j: {M}[i, j] * {v}[j])",
    "{u}[i] = sum(j: {v}[j] * {w}[i] where A[i, j])",
    "{s} = tanh(sum(i: {v}[i] * {w}[i]))",
    "{s} = max(i: {v}[i]) - {t}",
    "{s} = {t} / 2",
    "{s} = {t}",
    "T[i, j] = {M}[i, j] * {v}[j]",
    "T[i, j] = {v}[i] + {w}[j] where A[i, j]",
    "T[i, j] = {M}[i, j] + A[j, i]",
]


def random_program(seed):
    rng = random.Random(seed)

    def some(count):
        choices = {"u": "abc", "v": "abcx", "w": "abcw", "s": "st", "t": "st", "M": "AT"}
        return "; ".join(
            rng.choice(FORMS).format(**{k: rng.choice(v) for k, v in choices.items()}) for _ in range(count)
        )

    start = "a[i] = x[i] + 1; b[i] = w[i]; c[i] = x[i] * w[i]; s = 0.5; t = 0.25; T[i, j] = 2 * A[i, j]"
    body = f"{start}; {some(4)}; repeat {rng.choice([0, 2, 3])} {{ {some(4)} }}; {some(4)}; y[i] = a[i] + b[i] * s"
    return spec_of(body, rng.choice(["y: f64[N]", "y: f64[N], c: f64[N], t: f64"]), rng.choice(["csr", "dcsr", "csc"]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_random_programs_keep_their_results(seed):
    results = check(random_program(seed), "cpu", "sparsifier{vl=0 repack=false}", **operands())
    assert np.isfinite(dense(results["y"])).all()
