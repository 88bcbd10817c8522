"""`pipeline`: rings of every depth on loops of every length, and that each of their waits is needed."""

import re

import numpy as np
import pytest

import sparsec
from sparsec.runtime.devices.simulator.errors import SimulationError
from sparsec.runtime.devices.simulator.statistics import Statistics
from tests.passes.tiles.products import Product, build, compiled, integers, passes, remarks
from tests.support import assert_assembles, csr_with_lengths, without_checksum

WAITS = re.compile(
    r"bar\.(warp\.)?sync\b.*;|cp\.async\.(wait|commit)_group.*;|\{.*mbarrier\.try_wait.*\}|mbarrier\.arrive.*;"
    r"|wgmma\.(fence|commit_group|wait_group).*;|fence\.proxy.*;"
)
SPMM = Product("f32", "csr")


def pipelined(options, sizes="j:32"):
    return passes(f"tile{{sizes={sizes}}}", "promote", "tensorize{optional}", f"pipeline{{{options}}}")


def assert_every_wait_is_needed(ptx, check):
    check(sparsec.compile(ptx, "sim"))
    waits = list(WAITS.finditer(ptx))
    assert waits
    for wait in waits:
        with pytest.raises(SimulationError):
            check(sparsec.compile(without_checksum(ptx[: wait.start()] + ptx[wait.end() :]), "sim"))
            pytest.fail(f"nothing missed {wait[0]}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chip", "side", "width", "options"),
    [
        ("sm_80", 32, 32, "g2s-stages=1 s2r-stages=2"),
        ("sm_80", 32, 32, "g2s-stages=2 s2r-stages=2"),
        ("sm_80", 32, 32, "g2s-stages=3 s2r-stages=1"),
        ("sm_90", 64, 64, "g2s-stages=2 producer-warps=1"),
        ("sm_90", 64, 128, "g2s-stages=2 warp-specialize=false consumer-warps=8"),
        ("sm_90", 64, 64, "g2s-stages=2 async-copy=false"),
        ("sm_90", 32, 32, "g2s-stages=1 warp-specialize swizzle=false"),
    ],
)
def test_every_wait_is_needed(chip, side, width, options):
    """Block rows of 0 to 4 steps, in more tiles than the simulator has multiprocessors."""
    product, sizes = Product("f16", f"bsr({side},{side})"), {"i": 5 * side, "j": width, "k": 4 * side}
    ptx = compiled(product.spec, chip, pipelined(options, f"j:{width}"), sizes={"J": width, "K": 4 * side}).ptx
    assert_every_wait_is_needed(ptx, lambda run: product.check(run, **sizes))


@pytest.mark.parametrize("options", ["g2s-stages=1", "g2s-stages=2 warp-specialize=false consumer-warps=8"])
def test_a_selector_is_read_before_its_stage_is_freed(options):
    product, pipeline = Product("f16", "nm(2,4)"), pipelined(options, "i:64,j:128")
    ptx = compiled(product.spec, "sm_90", pipeline, sizes={"I": 64, "J": 128, "K": 384}).ptx
    assert "wgmma.mma_async.sp" in ptx
    assert_every_wait_is_needed(ptx, lambda run: product.check(run, i=64, j=128, k=384))


@pytest.mark.parametrize(
    ("product", "pipeline", "reader"),
    [
        (Product("f16", "nm(2,4)"), None, "ld.shared"),
        (Product("f16"), pipelined("warp-specialize", "i:32,j:32"), "ldmatrix"),
        (Product("f32"), pipelined("warp-specialize", "i:32,j:32,k:128"), "ld.shared"),
    ],
    ids=["default 2:4", "mma", "fma"],
)
def test_tma_refills_a_stage_that_threads_read_only_after_a_proxy_fence(product, pipeline, reader):
    sizes = {"i": 64, "j": 64, "k": 768}
    ptx = compiled(product.spec, "sm_90", pipeline, sizes={index.upper(): size for index, size in sizes.items()}).ptx
    assert_assembles(ptx)
    product.check(sparsec.compile(ptx, "sim"), **sizes)
    unfenced = ptx.replace("fence.proxy.async.shared::cta;", "fence.mbarrier_init.release.cluster;")
    with pytest.raises(SimulationError, match=f"needs a fence.proxy.async after the read .* `{reader}"):
        product.check(sparsec.compile(without_checksum(unfenced), "sim"), **sizes)


@pytest.mark.parametrize(("chip", "side"), [("sm_80", 32), ("sm_90", 64)])
def test_every_loop_may_be_shorter_than_the_ring(chip, side):
    product = Product("f16", f"bsr({side},{side})")
    run = build(product.spec, chip, pipelined("g2s-stages=8", f"j:{side}"))
    product.check(run, i=6 * side, j=side, k=5 * side)


@pytest.mark.parametrize("options", ["g2s-stages=1", "g2s-stages=3", "async-copy=false"])
def test_a_sparse_row_is_copied_ahead(options):
    """Rows of 0 to 6 strips."""
    pipeline = passes("tile{sizes=j:64,k:4}", "promote{operands=A}", f"pipeline{{{options}}}")
    ptx = compiled(SPMM.spec, "sm_80", pipeline).ptx
    assert ("cp.async" in ptx) == ("g2s" in options)
    assert_assembles(ptx)
    a, b = csr_with_lengths([0, 1, 4, 5, 23, 0, 13], 30, dtype=np.float32), integers((30, 50), "f32")
    assert_every_wait_is_needed(ptx, lambda run: np.testing.assert_allclose(run(A=a, B=b), a @ b, atol=1e-4))


def test_only_the_innermost_copies_run_ahead():
    pipeline = passes("tile{sizes=j:64,k:4}", "promote{operands=A,B}", "pipeline{g2s-stages=3}")
    said = remarks(SPMM.spec, "sm_80", "pipeline", pipeline)
    assert said.startswith("g2s-stages=3 by cp.async for B; A is not pipelined: its loop holds further copies")
    SPMM.check(build(SPMM.spec, "sm_80", pipeline), i=5, j=70, k=40)


def test_a_ragged_depth_may_end_within_an_unrolled_step():
    product = Product("f32", subscripts="ik,jk->ij")
    pipeline = passes("tile{sizes=i:16,j:16}", "promote{use-full-tiles=false}", "pipeline")
    product.check(build(product.spec, "sm_80", pipeline), i=5, j=6, k=21)


@pytest.mark.parametrize("buffers", [3, 4])
def test_slices_are_loaded_ahead(buffers):
    product = Product()
    pipeline = pipelined(f"s2r-stages={buffers} consumer-warps=2", "i:32,j:32,k:64")
    assert f"s2r-stages={buffers}, swizzled, 2 warps" in remarks(product.spec, "sm_80", "pipeline", pipeline)
    product.check(build(product.spec, "sm_80", pipeline), i=32, j=32, k=300)


def test_fmas_can_be_fed_by_a_producer():
    product = Product("f32")
    product.check(build(product.spec, "sm_90", pipelined("warp-specialize", "i:32,j:32")), i=70, j=70, k=70)


@pytest.mark.parametrize(
    "product", [Product(), Product(subscripts="ki,jk->ij"), Product("f32", subscripts="ik,jk->ij")]
)
def test_swizzling_removes_the_bank_conflicts(product):
    conflicts = []
    for swizzle in ("true", "false"):
        run = build(product.spec, "sm_80", pipelined(f"swizzle={swizzle}", "i:32,j:32,k:32"), sizes={"J": 64, "K": 64})
        run.device.simulator.statistics = Statistics()
        product.check(run, i=32, j=64, k=64)
        conflicts.append(run.device.simulator.statistics.bank_conflicts)
    assert conflicts[0] == 0 < conflicts[1]


@pytest.mark.parametrize(
    ("where", "pipeline", "reason"),
    [
        ("sm_80", "tile,tensorize,pipeline", "nothing is promoted"),
        ("sm_80", "tile,promote,pipeline{g2s-stages=1 async-copy=false},pipeline", "pipelined already"),
        ("cpu", "tile,promote,pipeline", "no asynchronous copies"),
    ],
)
def test_declines_with_a_reason(where, pipeline, reason):
    assert reason in remarks(Product().spec, where, "pipeline", passes(pipeline))


@pytest.mark.parametrize(
    ("chip", "options", "message"),
    [
        ("sm_90", "g2s-stages=5", r"245840 bytes of shared memory \(5 stages of 49152\), but sm_90 has 232448"),
        ("sm_80", "consumer-warps=2", r"needs \d+ registers a thread, but each of its 64 threads can have 255"),
        ("sm_80", "consumer-warps=3", "3 warps cannot share a tile of 128x128"),
        ("sm_80", "warp-specialize", "sm_80 has no bulk copies"),
        ("sm_80", "g2s-stages=9", "from 1 to 8"),
        ("sm_90", "warp-specialize async-copy=false", "needs async-copy"),
        ("sm_90", "warp-specialize=false producer-warps=2", "needs warp-specialize"),
    ],
)
def test_bad_options_are_errors(chip, options, message):
    with pytest.raises(sparsec.Error, match=message):
        compiled(Product().spec, chip, passes("tile", "promote", "tensorize", f"pipeline{{{options}}}"))


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        ("f16", "async-copy", "the elements of A are narrower than 4 bytes"),
        ("f32", "warp-specialize", "is for products of tiles"),
        ("f32", "g2s-stages=8", "262144 bytes of workgroup memory, but has 166912"),
    ],
)
def test_bad_options_for_plain_loops_are_errors(dtype, options, message):
    pipeline = passes("tile{sizes=j:64,k:4096}", "promote{operands=A}", f"pipeline{{{options}}}")
    with pytest.raises(sparsec.Error, match=message):
        compiled(Product(dtype, "csr").spec, "sm_80", pipeline)
