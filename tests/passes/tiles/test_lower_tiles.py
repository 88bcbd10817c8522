"""What the default pipeline makes of whole products: ptxas takes it without spills or notes, and it is right."""

import re

import pytest

import sparsec
from tests.passes.tiles.products import Product, compiled, passes
from tests.support import SAMPLES, assert_assembles

HOPPER = ("cp.async.bulk.tensor", "setmaxnreg", "st.global.v4")


def assert_registers_suffice(ptx, report):
    """`setmaxnreg.inc` waits for ever unless the block was launched with the registers that its warps ask for."""
    for name, body in re.findall(r"\.entry (\w+)(.*?)^}", ptx, re.DOTALL | re.MULTILINE):
        if asked := dict(re.findall(r"setmaxnreg\.(inc|dec)\S+ (\d+)", body)):
            threads = int(re.search(r"\.maxntid (\d+)", body)[1])
            launched = int(re.search(rf"'{name}'.*?Used (\d+) registers", report, re.DOTALL)[1])
            assert (threads - 128) * int(asked["inc"]) + 128 * int(asked["dec"]) <= threads * launched


@pytest.mark.slow
@pytest.mark.parametrize(
    ("product", "chip", "instructions"),
    [
        (Product(), "sm_90", ("m64n256k16", *HOPPER)),
        (Product("f16", "bsr(64,64)"), "sm_90", ("m64n256k16", "cp.async.bulk.tensor")),
        (Product("f16", "nm(2,4)"), "sm_90", ("wgmma.mma_async.sp", *HOPPER)),
        (Product("f16", "bsr(32,32)"), "sm_90", ("mma.sync", "cp.async.cg")),
        (Product("bf16"), "sm_80", ("mma.sync", "ldmatrix", "cp.async.cg", "st.global.v4")),
        (Product("f32", "bsr(16,16)"), "sm_86", ("fma.rn.f32", "cp.async.cg", "ld.shared.v4")),
    ],
    ids=str,
)
def test_default_schedules(product, chip, instructions):
    ptx = compiled(product.spec, chip).ptx
    assert [each for each in instructions if each not in ptx] == []
    assert_registers_suffice(ptx, assert_assembles(ptx))
    run = sparsec.compile(ptx, "sim")
    product.check(run, i=260, j=520, k=136)
    product.check(run, i=65, j=7, k=3)
    product.check(run, i=8, j=8, k=0)


def test_an_epilogue_does_not_make_the_largest_tile_spill():
    pipeline = passes("tile{sizes=i:128,j:256}", "promote", "tensorize", "pipeline")
    assert_assembles(compiled((SAMPLES / "matmul.spec").read_text(), "sm_90", pipeline).ptx)


@pytest.mark.parametrize("subscripts", ["ik,jk->ij", "ik,jk->ji"])
def test_a_ragged_result_is_stored_wide_in_either_order(subscripts):
    product = Product("f16", "bsr(32,16)", subscripts)
    pipeline = passes("tile{sizes=j:128}", "promote", "tensorize")
    ptx = compiled(product.spec, "sm_80", pipeline, sizes={"I": 72, "J": 136, "K": 32}).ptx
    assert set(re.findall(r"st\.global\S*", ptx)) == {"st.global.v4.b32"}
    product.check(sparsec.compile(ptx, "sim"), i=72, j=136, k=32)


@pytest.mark.parametrize("chip", ["sm_75", "sm_120"])
def test_other_chips_get_what_they_have(chip):
    product, pipeline = Product("f16", "nm(2,4)"), passes("tile{sizes=i:16,j:16}", "promote", "pipeline")
    ptx = compiled(product.spec, chip, pipeline).ptx
    assert ("cp.async" in ptx) == (chip != "sm_75")
    assert_assembles(ptx)
    product.check(sparsec.compile(ptx, "sim"), i=20, j=20, k=70)


@pytest.mark.gpu
@pytest.mark.hardware
@pytest.mark.parametrize("subscripts", ["ik,kj->ij", "ik,jk->ji"])
@pytest.mark.parametrize("encoding", ["dense", "colmajor", "bsr(64,64)", "bsr(32,32)", "nm(2,4)"])
@pytest.mark.parametrize(("dtype", "result"), [("f16", ""), ("bf16", "f32"), ("f32", ""), ("i8", "i32")])
def test_on_hardware(dtype, result, encoding, subscripts):
    product = Product(dtype, encoding, subscripts, result)
    run = sparsec.compile(product.spec, "cuda")
    for i, j, k in [(2304, 2560, 704), (1001, 1003, 515), (65, 7, 3), (8, 8, 0)]:
        product.check(run, i=i, j=j, k=k)
