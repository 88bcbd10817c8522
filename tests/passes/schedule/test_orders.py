"""What does not depend on a schedule's order: products, extremes, and all that is asked to be deterministic."""

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec.runtime.devices.targets import open_device
from tests.support import csr_with_lengths


def alternating(*shape):
    """Any order that takes like factors together overflows."""
    return np.resize(np.array([2.0**100, 2.0**-100], "f4"), shape)


@pytest.mark.parametrize("name", ["f32", "c64"])
def test_a_product_runs_from_left_to_right(target, name):
    spec = f"kernel k(x: {name}[N]) -> (p: {name}, s: {name}) {{ p = prod(i: x[i])\n s = x[i] }}"
    assert sparsec.compile(spec, target)(x=alternating(200_000 if target == "cpu" else 200))[0] == 1


def test_a_product_overflows_where_the_plain_reading_does(target):
    kernel = sparsec.compile("kernel k(x: f32[M, N]) -> (p: f32[M]) { p[i] = prod(j: x[i, j]) }", target)
    x = np.ones((3, 80), "f4")
    x[:, [0, 1, 32, 33]] = [[1e30, 1e30, 1e-30, 1e-30], [1e-30, 1e-30, 1e30, 1e30], [1e30, 1e30, 0, 1]]
    np.testing.assert_equal(kernel(x=x), [np.inf, 0, np.nan])


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["dense", "csr", "coo", "bsr(2, 2)"])
def test_a_product_against_the_order_of_storage(target, encoding):
    spec = f"""kernel k(A: f32[M, N] {encoding}) -> (y: f32[N], p: f32) {{
        y[j] = prod(i: A[i, j] where A[i, j])
        p = prod(j, i: A[i, j]) }}"""
    y, p = sparsec.compile(spec, target)(A=alternating(4, 12).T)
    assert (*y, p) == (1,) * 5


def test_a_product_over_a_union_and_over_long_rows():
    spec = "kernel k(a: f32[N] sparse, b: f32[N] sparse) -> (p: f32) { p = prod(i: a[i] + b[i]) }"
    x = alternating(8)
    assert sparsec.compile(spec, "cpu")(a=x * (x > 1), b=x * (x < 1)) == 1
    spec = "kernel k(A: bool[M, N] csr, x: f32[N]) -> (y: f32[M]) { y[i] = prod(j: x[j] where A[i, j]) }"
    kernel = sparsec.compile(spec, "cpu", pipeline="repack{long-rows=4},sparsification,sparse-vectorization{optional}")
    rows = scipy.sparse.csr_array(np.arange(5000) < np.c_[[2, 5000, 0, 6]])
    np.testing.assert_equal(kernel.bind(A=rows)(x=alternating(5000)), 1)


@pytest.mark.parametrize("name", ["f32", "f64"])
def test_extremes_order_zeros_by_sign_and_keep_nans(target, name):
    spec = f"""kernel k(x: {name}[M, N]) -> (least: {name}[M], most: {name}[M]) {{
        least[i] = min(j: x[i, j])
        most[i] = max(j: -x[i, j]) }}"""
    kernel, places = sparsec.compile(spec, target), np.eye(70, dtype=bool)
    for odd, others, least in (-0.0, 0.0, -0.0), (0.0, -0.0, -0.0), (np.nan, -np.inf, np.nan), (2.0, 3.0, 2.0):
        for result, expected in zip(kernel(x=np.where(places, odd, others)), (least, -least), strict=True):
            np.testing.assert_equal(result, expected)
            assert np.isnan(expected) or (np.signbit(result) == np.signbit(expected)).all()


def test_deterministic_bits_do_not_depend_on_the_number_of_processors(target, monkeypatch):
    spec = """kernel k(A: f32[M, N] csr, x: f32[N], B: f32[N, R]) -> (s: f32, y: f32[M], z: f32[N], C: f32[M, R]) {
        s = x[j]
        y[i] = A[i, j] * x[j]
        z[j] = A[i, j]
        C[i, r] = A[i, j] * B[j, r] }"""
    size, rng = (300_000 if target == "cpu" else 20_000), np.random.default_rng(0)
    a = csr_with_lengths([size, 3, size // 2] if target == "cpu" else [3000, 3], size, dtype="f4")
    inputs, device = {"A": a, "x": rng.random(size, "f4"), "B": rng.random((size, 4), "f4")}, open_device(target)

    def bits(processors, deterministic):
        monkeypatch.setattr(device, "processors", processors)
        kernel = sparsec.compile(spec, target, deterministic=deterministic, sizes={"R": 4})
        return b"".join(np.asarray(each).tobytes() for each in kernel(**inputs))

    counts = (1, 2, 3, 7) if target == "cpu" else (1, 3)
    assert len({bits(count, True) for count in counts}) == 1
