"""What the default pipeline makes of whole products: ptxas takes it without spills or notes, and it is right."""

import pytest

import sparsec
from tests.passes.tiles.products import Product, compiled
from tests.support import SAMPLES, assert_assembles

HOPPER = ("cp.async.bulk.tensor", "setmaxnreg", "st.global.v4")


@pytest.mark.parametrize(
    ("product", "chip", "instructions"),
    [
        (Product(), "sm_90", ("m64n256k16", *HOPPER)),
        (Product("f16", "bsr(64,64)"), "sm_90", ("m64n256k16", "cp.async.bulk.tensor")),
        (Product("f16", "nm(2,4)"), "sm_90", ("wgmma.mma_async.sp", *HOPPER)),
        (Product("f16", "bsr(32,32)"), "sm_90", ("mma.sync", "cp.async.cg")),
        (Product("bf16"), "sm_80", ("mma.sync", "ldmatrix", "cp.async.cg", "st.global.v4")),
        (Product("f32", "bsr(32,32)"), "sm_86", ("fma.rn.f32", "cp.async.cg", "ld.shared.v4")),
    ],
    ids=str,
)
def test_default_schedules(product, chip, instructions):
    ptx = compiled(product.spec, chip).ptx
    assert [each for each in instructions if each not in ptx] == []
    assert_assembles(ptx)
    run = sparsec.compile(ptx, "sim")
    product.check(run, i=260, j=520, k=136)
    product.check(run, i=65, j=7, k=3)


def test_an_epilogue_does_not_make_the_largest_tile_spill():
    assert_assembles(compiled((SAMPLES / "matmul.spec").read_text(), "sm_90").ptx)


@pytest.mark.gpu
@pytest.mark.parametrize("subscripts", ["ik,kj->ij", "ik,jk->ji"])
@pytest.mark.parametrize("encoding", ["dense", "colmajor", "bsr(64,64)", "bsr(32,32)", "nm(2,4)"])
@pytest.mark.parametrize(("dtype", "result"), [("f16", ""), ("bf16", "f32"), ("f32", ""), ("i8", "i32")])
def test_on_hardware(dtype, result, encoding, subscripts):
    product = Product(dtype, encoding, subscripts, result)
    run = sparsec.compile(product.spec, "cuda")
    for i, j, k in [(2304, 2560, 704), (1001, 1003, 515), (65, 7, 3), (8, 8, 0)]:
        product.check(run, i=i, j=j, k=k)
