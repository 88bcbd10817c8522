"""`pipeline`: rings of every depth on loops of every length, and that each of their waits is needed."""

import re

import pytest

import sparsec
from sparsec.runtime.simulator.errors import SimulationError
from sparsec.runtime.simulator.statistics import Statistics
from tests.passes.tiles.products import Product, build, compiled, passes, remarks

WAITS = re.compile(
    r"bar\.(warp\.)?sync\b.*;|cp\.async\.(wait|commit)_group.*;|\{.*mbarrier\.try_wait.*\}|mbarrier\.arrive.*;"
    r"|wgmma\.(fence|commit_group|wait_group).*;|fence\.proxy.*;"
)


def pipelined(options, sizes="j:32"):
    return passes(f"tile{{sizes={sizes}}}", "promote", "tensorize{optional}", f"pipeline{{{options}}}")


def blocks_for(chip, options):
    """Block rows of 0 to 5 steps, in more tiles than the simulator has multiprocessors."""
    side = 64 if chip == "sm_90" and "swizzle=false" not in options else 32
    width = 128 if "consumer-warps=8" in options else side
    sizes = {"i": 6 * side, "j": width, "k": 5 * side}
    return Product("f16", f"bsr({side},{side})"), pipelined(options, f"j:{width}"), sizes


@pytest.mark.parametrize(
    ("chip", "options"),
    [
        ("sm_80", "g2s-stages=1 s2r-stages=2"),
        ("sm_80", "g2s-stages=2 s2r-stages=2"),
        ("sm_80", "g2s-stages=3 s2r-stages=1"),
        ("sm_80", "g2s-stages=3 async-copy=false"),
        ("sm_80", "g2s-stages=8 s2r-stages=2"),
        ("sm_90", "g2s-stages=1"),
        ("sm_90", "g2s-stages=2 producer-warps=1"),
        ("sm_90", "g2s-stages=1 warp-specialize=false consumer-warps=8"),
        ("sm_90", "g2s-stages=3 warp-specialize=false consumer-warps=8"),
        ("sm_90", "g2s-stages=2 async-copy=false"),
        ("sm_90", "g2s-stages=2 warp-specialize swizzle=false"),
    ],
)
def test_every_wait_is_needed(chip, options):
    product, pipeline, sizes = blocks_for(chip, options)
    ptx = compiled(product.spec, chip, pipeline).ptx
    product.check(sparsec.compile(ptx, "sim"), **sizes)
    if "stages=8" in options:  # Its loops are all shorter than the ring, so no slot is used twice.
        return
    waits = list(WAITS.finditer(ptx))
    assert waits
    unnoticed = []
    for wait in waits:
        try:
            product.check(sparsec.compile(ptx[: wait.start()] + ptx[wait.end() :], "sim"), **sizes)
            unnoticed.append(wait[0])
        except SimulationError:
            pass
    assert not unnoticed


@pytest.mark.parametrize("buffers", [2, 3, 4])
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
        run = build(product.spec, "sm_80", pipelined(f"swizzle={swizzle}", "i:32,j:64,k:32"))
        run.device.simulator.statistics = Statistics()
        product.check(run, i=32, j=64, k=64)
        conflicts.append(run.device.simulator.statistics.bank_conflicts)
    assert conflicts[0] == 0 < conflicts[1]


@pytest.mark.parametrize(
    ("where", "pipeline", "reason"),
    [
        ("sm_80", "tile,tensorize,pipeline", "nothing is promoted"),
        ("sm_80", "tile,promote,pipeline,pipeline", "pipelined already"),
        ("sm_90", "tile,promote,tensorize,pipeline,pipeline", "pipelined already"),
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
        ("sm_80", "warp-specialize", "TMA needs sm_90"),
        ("sm_80", "g2s-stages=9", "from 1 to 8"),
        ("sm_90", "warp-specialize async-copy=false", "needs async-copy"),
    ],
)
def test_bad_options_are_errors(chip, options, message):
    with pytest.raises(sparsec.Error, match=message):
        compiled(Product().spec, chip, passes("tile", "promote", "tensorize", f"pipeline{{{options}}}"))
