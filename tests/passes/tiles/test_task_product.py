"""Dense products on the CPU, whose tiles are cut to fit each shape and each number of threads."""

import numpy as np
import pytest

from sparsec.ir.loop import Kernel
from sparsec.ir.node import find
from sparsec.ir.tiles import TileCopy
from tests.passes.tiles.products import Product, build, compiled, integers, remarks

SHAPES = [(1, 1, 1), (5, 0, 3), (0, 4, 4), (7, 9, 17), (401, 263, 199), (900, 3, 8), (13, 2100, 6), (30, 5000, 200)]


@pytest.mark.parametrize(
    "product",
    [Product("f32"), Product("f64", subscripts="ki,kj->ij"), Product("f32", subscripts="bik,bjk->bji")],
    ids=str,
)
def test_every_shape(product):
    kernel = build(product.spec, "cpu")
    for i, k, j in SHAPES:
        product.check(kernel, i=i, j=j, k=k, b=2)


@pytest.mark.parametrize(("left", "right"), [("c128", "c128"), ("f32", "c64")])
def test_complex_products(left, right):
    spec = f"kernel k(A: {left}[M, K], B: {right}[N, K]) -> (C: {right}[M, N]) {{ C[i, j] = A[i, k] * B[j, k] }}"
    assert "multiplies tiles" in remarks(spec, "cpu", "tile")
    for depth in 300, 5000:
        a, b = (integers(shape, "f64") + 1j * integers(shape, "f64", 1) for shape in ((14, depth), (53, depth)))
        a = a.real if left == "f32" else a
        np.testing.assert_array_equal(build(spec, "cpu")(A=a, B=b), a @ b.T)


def test_a_deep_product_is_finished_once_with_the_same_bits_for_any_threads(use_threads):
    spec = "kernel k(X: f32[K, M], b: f32[M]) -> (G: f32[M, M]) { G[i, j] = relu(sum(k: X[k, i] * X[k, j]) + b[j]) }"
    random = np.random.default_rng(0)
    for shape in (9000, 11), (300, 150):
        x, b, results = random.standard_normal(shape, np.float32), random.standard_normal(shape[1], np.float32), []
        for threads in 1, 3, 7:
            use_threads(threads)
            results.append(build(spec, "cpu")(X=x, b=b))
        np.testing.assert_allclose(results[0], np.maximum(x.T.astype(float) @ x + b, 0), rtol=1e-4, atol=1e-2)
        assert all(np.array_equal(results[0], other) for other in results)


@pytest.mark.parametrize(("subscripts", "copied"), [("ik,kj->ij", {"B"}), ("ki,kj->ij", {"A", "B"})])
def test_rows_of_the_left_operand_are_read_where_they_lie(subscripts, copied):
    spec = Product("f32", subscripts=subscripts).spec
    program = compiled(spec, "cpu", "sparsification,tile,promote", complete=False).lowered
    assert {copy.source.tensor for copy in find(program, TileCopy)} == copied
    assert any("combine" in kernel.name for kernel in find(program, Kernel))
